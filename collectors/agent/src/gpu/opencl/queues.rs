//! Queues: each gets profiling, and the program's questions are answered as if it had not.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex};

use foldhash::HashMap;

use super::{Handle, SUCCESS, Status, answer, intern_info, next};
use crate::gpu::{guarded, lock};

const PROFILING_INFO_NOT_AVAILABLE: Status = -7;
const DEVICE_NAME: u32 = 0x102b;
const QUEUE_PROPERTIES: u32 = 0x1093;
const QUEUE_PROPERTIES_ARRAY: u32 = 0x1098;
const EVENT_COMMAND_QUEUE: u32 = 0x11d0;
const QUEUE_PROFILING_ENABLE: u64 = 2;

struct Queue {
    id: u32,
    device: u32,
    device_name: u32,
    /// If the program did not ask for profiling: the property list that it did give.
    asked_without_profiling: Option<Vec<u64>>,
}

#[derive(Default)]
struct Objects {
    /// By handle. A reused handle replaces its entry.
    queues: HashMap<usize, Queue>,
    queues_made: u32,
    devices: Vec<usize>,
}

static OBJECTS: LazyLock<Mutex<Objects>> = LazyLock::new(Mutex::default);

/// The number of a queue, that of its device, and the dictionary entry of the device's name.
pub fn place(queue: Handle) -> (u32, u32, u32) {
    let objects = lock(&OBJECTS);
    objects.queues.get(&(queue as usize)).map(|queue| (queue.id, queue.device, queue.device_name)).unwrap_or_default()
}

unsafe fn register_queue(queue: Handle, device: Handle, asked_without_profiling: Option<Vec<u64>>) -> Handle {
    if !queue.is_null() {
        guarded(|| {
            // SAFETY: the queue was just made for this device.
            let device_name = unsafe { intern_info(next().clGetDeviceInfo, device, DEVICE_NAME) };
            let mut objects = lock(&OBJECTS);
            if !objects.devices.contains(&(device as usize)) {
                objects.devices.push(device as usize);
            }
            let device = objects.devices.iter().take_while(|&&known| known != device as usize).count() as u32;
            objects.queues_made += 1;
            let id = objects.queues_made;
            objects.queues.insert(queue as usize, Queue { id, device, device_name, asked_without_profiling });
        });
    }
    queue
}

pub unsafe extern "C" fn create_queue(context: Handle, device: Handle, properties: u64, status: *mut Status) -> Handle {
    // SAFETY: the program's arguments are passed on; every device supports profiling.
    unsafe {
        let queue = (next().clCreateCommandQueue)(context, device, properties | QUEUE_PROFILING_ENABLE, status);
        register_queue(queue, device, (properties & QUEUE_PROFILING_ENABLE == 0).then(Vec::new))
    }
}

pub unsafe extern "C" fn create_queue_with(
    context: Handle,
    device: Handle,
    list: *const u64,
    status: *mut Status,
) -> Handle {
    // SAFETY: the list is null, or pairs of key and value that end in a 0 key.
    unsafe {
        let asked = match list.is_null() {
            true => &[][..],
            false => std::slice::from_raw_parts(
                list,
                (0..).step_by(2).take_while(|&key| *list.add(key) != 0).count() * 2 + 1,
            ),
        };
        let is_flags = |pair: &[u64; 2]| pair[0] == u64::from(QUEUE_PROPERTIES);
        let mut pairs = asked.as_chunks::<2>().0.to_vec();
        let flags = pairs.extract_if(.., |pair| is_flags(pair)).fold(0, |flags, pair| flags | pair[1]);
        pairs.extend([[QUEUE_PROPERTIES.into(), flags | QUEUE_PROFILING_ENABLE], [0, 0]]);
        let queue = (next().clCreateCommandQueueWithProperties)(context, device, pairs.as_ptr().cast(), status);
        register_queue(queue, device, (flags & QUEUE_PROFILING_ENABLE == 0).then(|| asked.to_vec()))
    }
}

fn asked_without_profiling(queue: Handle) -> Option<Vec<u64>> {
    lock(&OBJECTS).queues.get(&(queue as usize))?.asked_without_profiling.clone()
}

pub unsafe extern "C" fn queue_info(
    queue: Handle,
    name: u32,
    size: usize,
    value: *mut c_void,
    size_out: *mut usize,
) -> Status {
    let asked =
        matches!(name, QUEUE_PROPERTIES | QUEUE_PROPERTIES_ARRAY).then(|| asked_without_profiling(queue)).flatten();
    // SAFETY: the program's arguments are passed on; a successful query for the flags wrote a 64-bit word.
    unsafe {
        let query = |size, value, size_out| (next().clGetCommandQueueInfo)(queue, name, size, value, size_out);
        match asked {
            Some(list) if name == QUEUE_PROPERTIES_ARRAY && query(0, null_mut(), null_mut()) == SUCCESS => {
                answer(&list.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>(), size, value, size_out)
            }
            Some(_) => {
                let status = query(size, value, size_out);
                if status == SUCCESS && name == QUEUE_PROPERTIES && !value.is_null() {
                    let flags = value.cast::<u64>();
                    flags.write_unaligned(flags.read_unaligned() & !QUEUE_PROFILING_ENABLE);
                }
                status
            }
            None => query(size, value, size_out),
        }
    }
}

pub unsafe extern "C" fn profiling_info(
    event: Handle,
    name: u32,
    size: usize,
    value: *mut c_void,
    size_out: *mut usize,
) -> Status {
    let mut queue: Handle = null_mut();
    // SAFETY: the program's arguments are passed on.
    unsafe {
        (next().clGetEventInfo)(event, EVENT_COMMAND_QUEUE, size_of::<Handle>(), (&raw mut queue).cast(), null_mut());
        match asked_without_profiling(queue) {
            Some(_) => PROFILING_INFO_NOT_AVAILABLE,
            None => (next().clGetEventProfilingInfo)(event, name, size, value, size_out),
        }
    }
}
