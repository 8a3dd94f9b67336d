//! What the devices did, from the SDK's buffer, with the names that its ids stand for.

use std::ffi::{c_int, c_void};
use std::sync::{LazyLock, Mutex};

use foldhash::HashMap;
use tracebus_abi::{array, bytes};

use super::sdk::{self, Agent, CallbackRecord, Dispatch, Handle, KernelSymbol, RecordHeader, Timed};
use crate::gpu::{guarded, intern, lock, report_problem, write};
use crate::protocol::gpu::{Kernel, Runtime, Task, Work};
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

pub unsafe extern "C" fn on_agents(_: u32, agents: *const *const Agent, count: usize, _: *mut c_void) -> c_int {
    // SAFETY: the SDK passes that many agents, each with a C string or null as its name.
    unsafe {
        let gpus =
            array(agents, count).iter().filter_map(|agent| agent.as_ref()).filter(|it| it.kind == sdk::AGENT_GPU);
        lock(&KNOWN).gpus.extend(gpus.map(|gpu| (gpu.id, (gpu.index_in_kind, intern(bytes(gpu.product_name))))));
    }
    sdk::SUCCESS
}

pub unsafe extern "C" fn on_code_object(record: CallbackRecord, _: *mut u64, _: *mut c_void) {
    if record.operation == sdk::OPERATION_KERNEL_SYMBOL && record.phase == sdk::PHASE_ENTER {
        // SAFETY: this is the payload of that operation.
        guarded(|| unsafe {
            let symbol = &*record.payload.cast::<KernelSymbol>();
            let name = bytes(symbol.name);
            let name = intern(name.strip_suffix(b".kd").unwrap_or(name));
            lock(&KNOWN).kernels.insert(symbol.id, (name, symbol.vector_registers));
        });
    }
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

fn work(timed: &Timed, name: u32, (device, device_name): (u32, u32), queue: u32, task: Task) -> Work {
    let (correlation, tid, &Timed { start_ns, end_ns, .. }) = (timed.correlation as u32, timed.thread as u32, timed);
    Work {
        runtime: Runtime::Rocm,
        correlation,
        name,
        device_name,
        device,
        queue,
        tid,
        queued_ns: 0,
        start_ns,
        end_ns,
        task,
    }
}

fn dispatch(timed: &Timed, record: &Dispatch) -> Work {
    let mut known = lock(&KNOWN);
    let (name, registers) = known.kernels.get(&record.kernel).copied().unwrap_or_default();
    let &Dispatch { workgroup, shared_bytes, scratch_bytes, .. } = record;
    let kernel = Kernel {
        grid: record.grid.map(u64::from),
        workgroup,
        shared_bytes,
        scratch_bytes,
        registers,
        ..Kernel::default()
    };
    let next = known.queues.len() as u32 + 1;
    let queue = *known.queues.entry(record.queue).or_insert(next);
    work(timed, name, known.gpus.get(&record.agent).copied().unwrap_or_default(), queue, Task::Kernel(kernel))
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
    work(timed, intern(name.as_bytes()), source.or(target).unwrap_or_default(), 0, task)
}
