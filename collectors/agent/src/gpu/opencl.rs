//! OpenCL, as a layer of the ICD loader.
//!
//! Every queue gets profiling, and every kernel an event whose callback reads its times. The program sees
//! neither.

use std::ffi::c_void;
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};
use std::sync::{LazyLock, Mutex, Once, OnceLock};

use foldhash::HashMap;

use super::{guarded, intern, lock, report_problem, wait_for_kernels, write};
use crate::protocol::gpu::{Expect, Kernel, Launch, Runtime};
use crate::{config, sys};

type Handle = *mut c_void;
type Status = i32;
type GetInfo = unsafe extern "C" fn(Handle, u32, usize, *mut c_void, *mut usize) -> Status;
type EventCallback = unsafe extern "C" fn(Handle, Status, *mut c_void);
type Sizes = *const usize;

const SUCCESS: Status = 0;
const PROFILING_INFO_NOT_AVAILABLE: Status = -7;
const INVALID_VALUE: Status = -30;
const LAYER_API_VERSION: u32 = 0x4240;
const DEVICE_NAME: u32 = 0x102b;
const QUEUE_PROPERTIES: u32 = 0x1093;
const QUEUE_PROPERTIES_ARRAY: u32 = 0x1098;
const KERNEL_FUNCTION_NAME: u32 = 0x1190;
const EVENT_COMMAND_QUEUE: u32 = 0x11d0;
/// Queued, start and end.
const PROFILING_TIMES: [u32; 3] = [0x1280, 0x1282, 0x1283];
const QUEUE_PROFILING_ENABLE: u64 = 2;
const COMPLETE: Status = 0;

/// Declares the entries of `cl_icd_dispatch` that we call, by index, and the hooks that replace some.
macro_rules! dispatch_table {
    ($($index:literal $name:ident: $type:ty $(=> $hook:ident)?;)*) => {
        struct Next {
            $($name: $type,)*
        }

        impl Next {
            unsafe fn read(table: &[*const c_void]) -> Option<Next> {
                // SAFETY: each entry has the signature that `CL/cl_icd.h` gives it.
                unsafe { Some(Next { $($name: std::mem::transmute::<*const c_void, Option<$type>>(*table.get($index)?)?,)* }) }
            }
        }

        fn install_hooks(table: &mut [*const c_void]) {
            $($(table[$index] = $hook as $type as *const c_void;)?)*
        }
    };
}

dispatch_table! {
    3 device_info: GetInfo;
    9 create_queue: unsafe extern "C" fn(Handle, Handle, u64, *mut Status) -> Handle => create_queue;
    12 queue_info: GetInfo => queue_info;
    39 kernel_info: GetInfo;
    42 event_info: GetInfo;
    43 retain_event: unsafe extern "C" fn(Handle) -> Status;
    44 release_event: unsafe extern "C" fn(Handle) -> Status;
    45 profiling_info: GetInfo => profiling_info;
    59 enqueue_kernel: unsafe extern "C" fn(Handle, Handle, u32, Sizes, Sizes, Sizes, u32, *const Handle, *mut Handle) -> Status => enqueue_kernel;
    60 enqueue_task: unsafe extern "C" fn(Handle, Handle, u32, *const Handle, *mut Handle) -> Status => enqueue_task;
    81 set_event_callback: unsafe extern "C" fn(Handle, Status, EventCallback, *mut c_void) -> Status;
    123 create_queue_with: unsafe extern "C" fn(Handle, Handle, *const u64, *mut Status) -> Handle => create_queue_with;
}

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

static NEXT: OnceLock<Next> = OnceLock::new();
static OBJECTS: LazyLock<Mutex<Objects>> = LazyLock::new(Mutex::default);
static CORRELATION: AtomicU32 = AtomicU32::new(1);
/// Two counters, so that the launching and the completing thread do not share a cache line each time.
static LAUNCHED: Counter = Counter(AtomicU64::new(0));
static COMPLETED: Counter = Counter(AtomicU64::new(0));
static OWNER_PID: AtomicI32 = AtomicI32::new(0);

#[repr(align(64))]
struct Counter(AtomicU64);

fn next() -> &'static Next {
    NEXT.get().expect("hooks are installed only after the table is read")
}

/// Answers a `clGet*Info` query with `bytes`.
unsafe fn answer(bytes: &[u8], size: usize, value: *mut c_void, size_out: *mut usize) -> Status {
    if !value.is_null() && size < bytes.len() {
        return INVALID_VALUE;
    }
    // SAFETY: each pointer is null or valid, and the size was checked.
    unsafe {
        size_out.as_mut().into_iter().for_each(|size| *size = bytes.len());
        if !value.is_null() {
            ptr::copy_nonoverlapping(bytes.as_ptr(), value.cast(), bytes.len());
        }
    }
    SUCCESS
}

/// `clGetLayerInfo`.
pub unsafe extern "C" fn layer_info(name: u32, size: usize, value: *mut c_void, size_out: *mut usize) -> Status {
    if name != LAYER_API_VERSION {
        return INVALID_VALUE;
    }
    // SAFETY: the loader's arguments are passed on.
    unsafe { answer(&100u32.to_ne_bytes(), size, value, size_out) }
}

/// `clInitLayer`.
pub unsafe extern "C" fn initialize(
    entries: u32,
    table: *const *const c_void,
    entries_out: *mut u32,
    table_out: *mut *const *const c_void,
) -> Status {
    // SAFETY: the loader passes a table of that length, and two valid pointers.
    unsafe {
        let table = std::slice::from_raw_parts(table, entries as usize);
        let ours = table.to_vec().leak();
        if config::get().is_some() {
            match Next::read(table) {
                // A second loader in the same process would need a second `NEXT`.
                Some(next) if NEXT.get().is_none() => {
                    NEXT.get_or_init(|| next);
                    install_hooks(ours);
                    OWNER_PID.store(sys::pid(), Relaxed);
                }
                _ => guarded(|| report_problem("an OpenCL loader is not traced: it is too old, or a second one", 0)),
            }
        }
        (*entries_out, *table_out) = (entries, ours.as_ptr());
    }
    SUCCESS
}

/// The dictionary entry for a string property.
unsafe fn intern_info(get: GetInfo, object: Handle, name: u32) -> u32 {
    let (mut short, mut size) = ([0u8; 128], 0);
    let text = |bytes: &[u8]| intern(bytes.split(|&byte| byte == 0).next().unwrap_or_default());
    // SAFETY: each call writes at most the size given.
    unsafe {
        if get(object, name, short.len(), short.as_mut_ptr().cast(), null_mut()) == SUCCESS {
            return text(&short);
        }
        get(object, name, 0, null_mut(), &mut size);
        let mut long = vec![0u8; size];
        get(object, name, size, long.as_mut_ptr().cast(), null_mut());
        text(&long)
    }
}

unsafe fn register_queue(queue: Handle, device: Handle, asked_without_profiling: Option<Vec<u64>>) -> Handle {
    if !queue.is_null() {
        guarded(|| {
            // SAFETY: the queue was just made for this device.
            let device_name = unsafe { intern_info(next().device_info, device, DEVICE_NAME) };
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

unsafe extern "C" fn create_queue(context: Handle, device: Handle, properties: u64, status: *mut Status) -> Handle {
    // SAFETY: the program's arguments are passed on; every device supports profiling.
    unsafe {
        let queue = (next().create_queue)(context, device, properties | QUEUE_PROFILING_ENABLE, status);
        register_queue(queue, device, (properties & QUEUE_PROFILING_ENABLE == 0).then(Vec::new))
    }
}

unsafe extern "C" fn create_queue_with(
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
        let queue = (next().create_queue_with)(context, device, pairs.as_ptr().cast(), status);
        register_queue(queue, device, (flags & QUEUE_PROFILING_ENABLE == 0).then(|| asked.to_vec()))
    }
}

fn asked_without_profiling(queue: Handle) -> Option<Vec<u64>> {
    lock(&OBJECTS).queues.get(&(queue as usize))?.asked_without_profiling.clone()
}

unsafe extern "C" fn queue_info(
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
        let query = |size, value, size_out| (next().queue_info)(queue, name, size, value, size_out);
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

unsafe extern "C" fn profiling_info(
    event: Handle,
    name: u32,
    size: usize,
    value: *mut c_void,
    size_out: *mut usize,
) -> Status {
    let mut queue: Handle = null_mut();
    // SAFETY: the program's arguments are passed on.
    unsafe {
        (next().event_info)(event, EVENT_COMMAND_QUEUE, size_of::<Handle>(), (&raw mut queue).cast(), null_mut());
        match asked_without_profiling(queue) {
            Some(_) => PROFILING_INFO_NOT_AVAILABLE,
            None => (next().profiling_info)(event, name, size, value, size_out),
        }
    }
}

unsafe extern "C" fn enqueue_kernel(
    queue: Handle,
    kernel: Handle,
    dimensions: u32,
    offset: Sizes,
    global: Sizes,
    local: Sizes,
    waits: u32,
    wait_list: *const Handle,
    event: *mut Handle,
) -> Status {
    static NAME: LazyLock<u32> = LazyLock::new(|| intern(b"clEnqueueNDRangeKernel"));
    // SAFETY: the program's arguments are passed on. The sizes are read only after the runtime accepted them.
    unsafe {
        let sizes = |sizes: Sizes| match sizes.is_null() {
            true => [0; 3],
            false => [0, 1, 2].map(|axis| if axis < dimensions { *sizes.add(axis as usize) as u64 } else { 1 }),
        };
        let real =
            |event| (next().enqueue_kernel)(queue, kernel, dimensions, offset, global, local, waits, wait_list, event);
        launch(*NAME, queue, kernel, event, real, || (sizes(global), sizes(local)))
    }
}

unsafe extern "C" fn enqueue_task(
    queue: Handle,
    kernel: Handle,
    waits: u32,
    wait_list: *const Handle,
    event: *mut Handle,
) -> Status {
    static NAME: LazyLock<u32> = LazyLock::new(|| intern(b"clEnqueueTask"));
    // SAFETY: the program's arguments are passed on.
    unsafe {
        let real = |event| (next().enqueue_task)(queue, kernel, waits, wait_list, event);
        launch(*NAME, queue, kernel, event, real, || ([1; 3], [1; 3]))
    }
}

unsafe fn launch(
    function: u32,
    queue: Handle,
    kernel: Handle,
    programs_event: *mut Handle,
    real: impl FnOnce(*mut Handle) -> Status,
    sizes: impl FnOnce() -> ([u64; 3], [u64; 3]),
) -> Status {
    let Some(config) = config::get() else { return real(programs_event) };
    let mut event = null_mut();
    let start_ticks = config.clock.ticks();
    let status = real(&mut event);
    let end_ticks = config.clock.ticks();
    let (correlation, result) = (CORRELATION.fetch_add(1, Relaxed), status as i16);
    let expect = if status == SUCCESS { Expect::One } else { Expect::Nothing };
    write(Launch { runtime: Runtime::OpenCl, correlation, function, expect, result, start_ticks, end_ticks }.encode());
    if status != SUCCESS {
        return status;
    }
    // SAFETY: the runtime accepted these handles and made the event. One reference to it is ours, and the
    // callback releases that and the box.
    guarded(|| unsafe {
        if let Some(programs_event) = programs_event.as_mut() {
            (next().retain_event)(event);
            *programs_event = event;
        }
        let place =
            lock(&OBJECTS).queues.get(&(queue as usize)).map(|queue| (queue.id, queue.device, queue.device_name));
        let (queue, device, device_name) = place.unwrap_or_default();
        let (grid, workgroup) = sizes();
        let pending = Box::into_raw(Box::new(Kernel {
            runtime: Runtime::OpenCl,
            correlation,
            name: intern_info(next().kernel_info, kernel, KERNEL_FUNCTION_NAME),
            device_name,
            device,
            queue,
            queued_ns: 0,
            start_ns: 0,
            end_ns: 0,
            grid,
            workgroup: workgroup.map(|size| size as u32),
            shared_bytes: 0,
            scratch_bytes: 0,
            registers: 0,
        }));
        // Registered after the runtime has started, it runs before the runtime's own exit handlers.
        static AT_EXIT: Once = Once::new();
        AT_EXIT.call_once(|| _ = libc::atexit(at_exit));
        LAUNCHED.0.fetch_add(1, Relaxed);
        let status = (next().set_event_callback)(event, COMPLETE, on_complete, pending.cast());
        if status != SUCCESS {
            on_complete(event, status, pending.cast());
        }
    });
    status
}

/// A kernel whose times cannot be read gets no record; the recorder counts its launch as a loss.
unsafe extern "C" fn on_complete(event: Handle, status: Status, pending: *mut c_void) {
    // SAFETY: `launch` passed this box and one reference to the event, and the runtime calls back once.
    guarded(|| unsafe {
        let kernel = Box::from_raw(pending.cast::<Kernel>());
        let times = PROFILING_TIMES.map(|name| {
            let mut time_ns = 0u64;
            ((next().profiling_info)(event, name, 8, (&raw mut time_ns).cast(), null_mut()) == SUCCESS)
                .then_some(time_ns)
        });
        if let (COMPLETE, [Some(queued_ns), Some(start_ns), Some(end_ns)]) = (status, times) {
            write(Kernel { queued_ns, start_ns, end_ns, ..*kernel }.encode());
        }
        (next().release_event)(event);
    });
    COMPLETED.0.fetch_add(1, Relaxed);
}

extern "C" fn at_exit() {
    sys::keeping_errno(drain);
    OWNER_PID.store(0, Relaxed);
}

/// Callbacks may trail the `clFinish` that the program waited in.
pub(super) fn drain() {
    if OWNER_PID.load(Relaxed) == sys::pid() {
        wait_for_kernels(50, || LAUNCHED.0.load(Relaxed).saturating_sub(COMPLETED.0.load(Relaxed)));
    }
}
