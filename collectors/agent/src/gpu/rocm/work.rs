//! What the devices did, from the SDK's buffer, with the names that its ids stand for.

use std::ffi::c_void;
use std::sync::{LazyLock, Mutex};

use foldhash::HashMap;
use tracebus_abi::{array, bytes};

use super::inspection::{self, Symbol};
use super::sdk::{
    self, CallbackRecord, CodeObject, Dispatch, DispatchInfo, Gpu, Handle, KernelSymbol, RecordHeader, Timed,
};
use super::thread_trace;
use crate::gpu::{guarded, intern, lock, report_problem, write};
use crate::protocol::gpu::{Kernel, Runtime, Task, Timing, Work};
use crate::transport::Thread;

#[derive(Default)]
struct Known {
    /// The index and the dictionary entry of the name.
    gpus: HashMap<Handle, (u32, u32)>,
    /// The dictionary entry of the name, and the vector registers.
    kernels: HashMap<u64, (u32, u32)>,
    /// Numbered from 1 as they appear; copies, which have no queue, take 0.
    queues: HashMap<Handle, u32>,
}

static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);

pub fn learn(gpus: &[Gpu]) {
    lock(&KNOWN).gpus.extend(gpus.iter().map(|gpu| (gpu.agent, (gpu.index, intern(gpu.name.as_bytes())))));
}

/// The index, and the dictionary entry of the name.
pub fn device(agent: Handle) -> (u32, u32) {
    lock(&KNOWN).gpus.get(&agent).copied().unwrap_or_default()
}

/// A dictionary entry.
pub fn kernel_name(kernel: u64) -> u32 {
    lock(&KNOWN).kernels.get(&kernel).map_or(0, |&(name, _)| name)
}

pub unsafe extern "C" fn on_code_object(record: CallbackRecord, _: *mut u64, _: *mut c_void) {
    // SAFETY: each operation has its payload.
    guarded(|| unsafe {
        match (record.phase, record.operation) {
            (sdk::PHASE_ENTER, sdk::OPERATION_CODE_OBJECT) => {
                let object = &*record.payload.cast::<CodeObject>();
                inspection::load(|loaded| _ = loaded.deltas.insert(object.id, object.delta));
            }
            (sdk::PHASE_ENTER, sdk::OPERATION_KERNEL_SYMBOL) => {
                let &KernelSymbol { id, name, vector_registers, code_object, address, .. } = &*record.payload.cast();
                let text = bytes(name).strip_suffix(b".kd").unwrap_or(bytes(name));
                let name = intern(text);
                lock(&KNOWN).kernels.insert(id, (name, vector_registers));
                inspection::load(|loaded| {
                    _ = loaded.symbols.insert(id, Symbol { text: text.into(), code_object, address })
                });
            }
            _ => {}
        }
    });
}

pub unsafe extern "C" fn on_buffer(
    _: Handle,
    _: Handle,
    headers: *const *const RecordHeader,
    count: usize,
    _: *mut c_void,
    dropped: u64,
) {
    Thread::current().hide_if_unknown();
    // SAFETY: the SDK passes that many headers. The kind and the leading size of each payload are checked.
    guarded(|| unsafe {
        let mut unreadable = 0;
        for header in array(headers, count).iter().filter_map(|header| header.as_ref()) {
            let Some(timed) = header.payload.cast::<Timed>().as_ref() else { continue };
            let work = match (header.category, header.kind) {
                (sdk::CATEGORY_TRACING, sdk::BUFFER_DISPATCHES) if timed.size as usize >= size_of::<Dispatch>() => {
                    dispatch(timed, &*header.payload.cast())
                }
                (sdk::CATEGORY_TRACING, sdk::BUFFER_COPIES) if timed.size as usize >= size_of::<sdk::Copy>() => {
                    copy(timed, &*header.payload.cast())
                }
                _ => {
                    unreadable += 1;
                    continue;
                }
            };
            write(work.encode());
        }
        if dropped + unreadable > 0 {
            report_problem("rocprofiler-sdk dropped records, or wrote ones of an unknown layout", dropped + unreadable);
        }
    });
}

fn dispatch(timed: &Timed, Dispatch { info, .. }: &Dispatch) -> Work {
    let timing = if inspection::was_serialized(info.id) { Timing::Serialized } else { Timing::Undisturbed };
    let work =
        Work { tid: timed.thread as u32, ..kernel(timed.correlation, [timed.start_ns, timed.end_ns], info, timing) };
    thread_trace::describe(&work, info);
    work
}

pub fn kernel(correlation: u64, times_ns: [u64; 2], info: &DispatchInfo, timing: Timing) -> Work {
    let mut known = lock(&KNOWN);
    let (name, registers) = known.kernels.get(&info.kernel).copied().unwrap_or_default();
    let &DispatchInfo { workgroup, shared_bytes, scratch_bytes, .. } = info;
    let kernel = Kernel { grid: info.grid.map(u64::from), workgroup, shared_bytes, scratch_bytes, registers, timing };
    let next = known.queues.len() as u32 + 1;
    let queue = *known.queues.entry(info.queue).or_insert(next);
    work(
        correlation,
        times_ns,
        name,
        known.gpus.get(&info.agent).copied().unwrap_or_default(),
        queue,
        Task::Kernel(kernel),
    )
}

fn work(
    correlation: u64,
    [start_ns, end_ns]: [u64; 2],
    name: u32,
    (device, device_name): (u32, u32),
    queue: u32,
    task: Task,
) -> Work {
    let (runtime, correlation) = (Runtime::Rocm, correlation as u32);
    Work { runtime, correlation, name, device_name, device, queue, tid: 0, queued_ns: 0, start_ns, end_ns, task }
}

fn copy(timed: &Timed, record: &sdk::Copy) -> Work {
    let [source, target] = [record.source, record.target].map(|agent| lock(&KNOWN).gpus.get(&agent).copied());
    let name = match timed.operation {
        1 => "Memcpy HtoH",
        2 => "Memcpy HtoD",
        3 => "Memcpy DtoH",
        _ => "Memcpy DtoD",
    };
    let peers = source.zip(target).map(|(from, to)| [from.0, to.0]);
    let task = Task::Copy { bytes: record.bytes, peers };
    let (times_ns, device) = ([timed.start_ns, timed.end_ns], source.or(target).unwrap_or_default());
    Work { tid: timed.thread as u32, ..work(timed.correlation, times_ns, intern(name.as_bytes()), device, 0, task) }
}
