//! CUDA, through CUPTI.
//!
//! Only the driver's launch calls get a callback: PyTorch makes about 15 other calls for each kernel, and
//! tracing those is what makes other tools slow. Kernel times come from CUPTI's buffers, which a thread of
//! ours collects, since what is in them dies with the process.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use super::cupti::{self, CallbackData, Cupti, KernelRecord};
use super::{guarded, intern, lock, report_note, report_problem, wait_for_kernels, write};
use crate::clock::boottime_ns;
use crate::hooks::tool_code;
use crate::protocol::gpu::{Expect, Kernel, Launch, Runtime};
use crate::{config, sys};

const FLUSH_PERIOD: Duration = Duration::from_millis(100);
/// CUPTI hands back a buffer only when all its kernels have ended, so small ones lose less to a crash.
const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
enum Purpose {
    Launch(Expect),
    BeginCapture,
    EndCapture,
}

/// Driver calls by callback id, with their `_ptsz` twins.
const CALLS: [(&[u32], Purpose); 6] = [
    (&[307, 442], Purpose::Launch(Expect::One)),      // cuLaunchKernel
    (&[652, 653], Purpose::Launch(Expect::One)),      // cuLaunchKernelEx
    (&[477, 478], Purpose::Launch(Expect::One)),      // cuLaunchCooperativeKernel
    (&[514, 515, 480], Purpose::Launch(Expect::Any)), // cuGraphLaunch, cuLaunchCooperativeKernelMultiDevice
    (&[495, 496, 539, 540, 720, 721], Purpose::BeginCapture),
    (&[497, 498], Purpose::EndCapture),
];

static CUPTI: OnceLock<Cupti> = OnceLock::new();
/// The collecting thread, and the process that it runs in.
static COLLECTOR: OnceLock<(std::thread::Thread, i32)> = OnceLock::new();
static DRAIN_REQUESTED: AtomicBool = AtomicBool::new(false);
/// Set by `exit`, after which CUPTI is torn down and must not be called.
static EXITING: AtomicBool = AtomicBool::new(false);
/// Dictionary entries of the calls' names, by callback id.
static FUNCTION_NAMES: [AtomicU32; 1024] = [const { AtomicU32::new(0) }; 1024];
/// Streams being captured into a graph: a launch on one runs no kernel.
static CAPTURES: AtomicI64 = AtomicI64::new(0);
/// Direct launches, and the kernels that came of them.
static LAUNCHED: AtomicU64 = AtomicU64::new(0);
static DELIVERED: AtomicU64 = AtomicU64::new(0);
static SPARE_BUFFERS: Mutex<Vec<Box<[u64]>>> = Mutex::new(Vec::new());

/// The driver calls this as `InitializeInjection` when CUDA starts.
pub extern "C" fn initialize() -> c_int {
    if config::get().is_some() && CUPTI.get().is_none() {
        guarded(|| {
            if let Err(reason) = sys::with_signals_blocked(attach) {
                report_problem(&format!("CUDA kernels are not traced: {reason}"), 0);
            }
        });
    }
    1
}

fn attach() -> Result<(), String> {
    let loaded = Cupti::load()?;
    let api = CUPTI.get_or_init(|| loaded);
    tool_code::mark(api.cuptiSubscribe as *const c_void);
    let (mut subscriber, mut version) = (null_mut(), 0);
    // SAFETY: the calls follow CUPTI's documented order, with callbacks that live as long as the process.
    unsafe {
        api.check("cuptiSubscribe", (api.cuptiSubscribe)(&mut subscriber, on_call, null_mut()))
            .map_err(|reason| format!("{reason}; is another profiler attached?"))?;
        for &id in CALLS.iter().flat_map(|(ids, _)| *ids) {
            // A call that this version does not know is one that the program cannot make.
            (api.cuptiEnableCallback)(1, subscriber, cupti::DOMAIN_DRIVER_API, id);
        }
        api.check("cuptiActivityRegisterTimestampCallback", (api.cuptiActivityRegisterTimestampCallback)(trace_time))?;
        api.check("cuptiActivityRegisterCallbacks", (api.cuptiActivityRegisterCallbacks)(lend_buffer, take_buffer))?;
        api.check("cuptiActivityEnable", (api.cuptiActivityEnable)(cupti::KIND_CONCURRENT_KERNEL))?;
        (api.cuptiGetVersion)(&mut version);
        // Registered now, it runs before the destructors of CUPTI and the driver.
        libc::atexit(at_exit);
    }
    let collector = std::thread::Builder::new().name("tracebus".into()).spawn(|| collect(api));
    _ = COLLECTOR.set((collector.map_err(|error| error.to_string())?.thread().clone(), sys::pid()));
    report_note(&format!("CUDA was traced with CUPTI API version {version}"));
    Ok(())
}

extern "C" fn trace_time() -> u64 {
    boottime_ns()
}

unsafe extern "C" fn on_call(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    let Some(config) = config::get().filter(|_| domain == cupti::DOMAIN_DRIVER_API) else { return };
    // SAFETY: this is the type that CUPTI passes in this domain. Its slot lasts from enter to exit, and the
    // result is valid at exit.
    let (data, start_ticks, result) = unsafe {
        let data = &*data.cast::<CallbackData>();
        if data.site == cupti::API_ENTER {
            return data.correlation_data.write(config.clock.ticks());
        }
        (data, *data.correlation_data, *data.result)
    };
    let end_ticks = config.clock.ticks();
    let expect = match CALLS.iter().find(|(ids, _)| ids.contains(&id)).map(|call| call.1) {
        Some(Purpose::Launch(_)) if result != 0 || CAPTURES.load(Relaxed) > 0 => Expect::Nothing,
        Some(Purpose::Launch(expect)) => expect,
        Some(Purpose::BeginCapture) if result == 0 => return count_captures(1),
        // Whatever the result: an invalidated capture ends with an error.
        Some(Purpose::EndCapture) => return count_captures(-1),
        _ => return,
    };
    LAUNCHED.fetch_add(u64::from(expect == Expect::One), Relaxed);
    let name = &FUNCTION_NAMES[id as usize];
    if name.load(Acquire) == 0 {
        // SAFETY: CUPTI passes the name as a C string.
        guarded(|| name.store(intern(unsafe { CStr::from_ptr(data.function_name) }.to_bytes()), Release));
    }
    let (function, correlation, result) = (name.load(Acquire), data.correlation, result as i16);
    write(Launch { runtime: Runtime::Cuda, correlation, function, expect, result, start_ticks, end_ticks }.encode());
}

fn count_captures(change: i64) {
    _ = CAPTURES.fetch_update(Relaxed, Relaxed, |open| Some((open + change).max(0)));
}

unsafe extern "C" fn lend_buffer(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    let spare = lock(&SPARE_BUFFERS).pop().unwrap_or_else(|| vec![0; BUFFER_BYTES / 8].into());
    // SAFETY: CUPTI passes three valid pointers.
    unsafe { (*buffer, *size, *max_records) = (Box::into_raw(spare).cast(), BUFFER_BYTES, 0) };
}

unsafe extern "C" fn take_buffer(context: *mut c_void, stream: u32, buffer: *mut u8, _: usize, valid_bytes: usize) {
    let Some(api) = CUPTI.get().filter(|_| !buffer.is_null()) else { return };
    // SAFETY: the buffer is one that `lend_buffer` gave out, and CUPTI finds the records in it.
    guarded(|| unsafe {
        let (mut record, mut dropped) = (null_mut(), 0);
        while (api.cuptiActivityGetNextRecord)(buffer, valid_bytes, &mut record) == cupti::SUCCESS {
            if *record == cupti::KIND_CONCURRENT_KERNEL {
                write_kernel(&record.cast::<KernelRecord>().read_unaligned());
            }
        }
        if (api.cuptiActivityGetNumDroppedRecords)(context, stream, &mut dropped) == cupti::SUCCESS && dropped > 0 {
            // The recorder counts them, as launches without a kernel.
            report_problem("CUPTI dropped kernel records", 0);
        }
        lock(&SPARE_BUFFERS).push(Box::from_raw(std::ptr::slice_from_raw_parts_mut(buffer.cast(), BUFFER_BYTES / 8)));
    });
}

unsafe fn write_kernel(record: &KernelRecord) {
    DELIVERED.fetch_add(u64::from(record.graph == 0), Relaxed);
    // SAFETY: CUPTI keeps the name for the life of the process.
    let name = if record.name.is_null() { c"" } else { unsafe { CStr::from_ptr(record.name) } };
    let kernel = Kernel {
        runtime: Runtime::Cuda,
        correlation: record.correlation,
        name: intern(name.to_bytes()),
        device_name: device_name(record.device),
        device: record.device,
        queue: record.stream,
        queued_ns: 0,
        start_ns: record.start_ns,
        end_ns: record.end_ns,
        grid: [0, 1, 2].map(|axis| u64::from(record.blocks[axis]) * u64::from(record.block[axis])),
        workgroup: record.block,
        shared_bytes: record.static_shared_bytes.saturating_add(record.dynamic_shared_bytes),
        scratch_bytes: record.local_bytes_per_thread,
        registers: record.registers,
    };
    write(kernel.encode());
}

fn device_name(ordinal: u32) -> u32 {
    static ENTRIES: [OnceLock<u32>; 256] = [const { OnceLock::new() }; 256];
    ENTRIES.get(ordinal as usize).map_or(0, |entry| *entry.get_or_init(|| intern(&cupti::device_name(ordinal))))
}

fn collect(api: &Cupti) {
    // SAFETY: may be called from any thread that is not in a CUPTI callback.
    let flush = |flags| unsafe { (api.cuptiActivityFlushAll)(flags) };
    loop {
        std::thread::park_timeout(FLUSH_PERIOD);
        if DRAIN_REQUESTED.load(Acquire) {
            wait_for_kernels(250, || {
                flush(0);
                LAUNCHED.load(Relaxed).saturating_sub(DELIVERED.load(Relaxed))
            });
            flush(cupti::FLUSH_FORCED);
            let exiting = EXITING.load(Relaxed);
            DRAIN_REQUESTED.store(false, Release);
            if exiting {
                return;
            }
        } else {
            flush(0);
        }
    }
}

extern "C" fn at_exit() {
    EXITING.store(true, Relaxed);
    sys::keeping_errno(request_drain);
}

pub(super) fn drain() {
    if !EXITING.load(Relaxed) {
        request_drain();
    }
}

/// The collecting thread does the work: this one may be in a signal handler, holding CUPTI's locks.
fn request_drain() {
    let Some((collector, _)) = COLLECTOR.get().filter(|(_, pid)| *pid == sys::pid()) else { return };
    DRAIN_REQUESTED.store(true, Release);
    collector.unpark();
    let deadline_ns = boottime_ns() + 5_000_000_000;
    while DRAIN_REQUESTED.load(Acquire) && boottime_ns() < deadline_ns {
        sys::sleep_us(200);
    }
}
