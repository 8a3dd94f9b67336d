//! Traces a command: writes its call at once, and its work when its event completes.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

use super::{Handle, SUCCESS, Status, next, queues};
use crate::config::{self, Config};
use crate::gpu::{guarded, report_blocking, report_problem, wait_for_work, write};
use crate::protocol::gpu::{Call, Expect, Runtime, Task, Work};
use crate::{sys, window};

/// Queued, start and end.
const PROFILING_TIMES: [u32; 3] = [0x1280, 0x1282, 0x1283];
const COMPLETE: Status = 0;

static CORRELATION: AtomicU32 = AtomicU32::new(1);
/// Two counters, so that the enqueuing and the completing thread do not share a cache line each time.
static ENQUEUED: Counter = Counter(AtomicU64::new(0));
static COMPLETED: Counter = Counter(AtomicU64::new(0));
static OWNER_PID: AtomicI32 = AtomicI32::new(0);

#[repr(align(64))]
struct Counter(AtomicU64);

/// Makes a call and writes its record. Returns its status and correlation id.
#[inline]
fn timed(config: &Config, function: u32, blocks: bool, expect: Expect, real: impl FnOnce() -> Status) -> (Status, u32) {
    let start_ticks = config.clock.ticks();
    if blocks {
        report_blocking(function, start_ticks);
    }
    let status = real();
    let end_ticks = config.clock.ticks();
    let (correlation, result) = (CORRELATION.fetch_add(1, Relaxed), status as i16);
    let expect = if status == SUCCESS { expect } else { Expect::Nothing };
    write(Call { runtime: Runtime::OpenCl, correlation, function, expect, result, start_ticks, end_ticks }.encode());
    (status, correlation)
}

pub fn wait(function: u32, real: impl FnOnce() -> Status) -> Status {
    match config::get().filter(|config| window::is_open(config)) {
        Some(config) => timed(config, function, true, Expect::Nothing, real).0,
        None => real(),
    }
}

/// `describe` gives the dictionary entry of the work's name. It is called only if the runtime accepted the command.
#[inline]
pub unsafe fn enqueue(
    (function, blocks): (u32, bool),
    queue: Handle,
    programs_event: *mut Handle,
    real: impl FnOnce(*mut Handle) -> Status,
    describe: impl FnOnce() -> (u32, Task),
) -> Status {
    let Some(config) = config::get().filter(|config| window::is_open(config)) else { return real(programs_event) };
    let mut event = null_mut();
    let (status, correlation) = timed(config, function, blocks, Expect::One, || real(&mut event));
    if event.is_null() {
        return status;
    }
    // SAFETY: the runtime made the event. One reference to it is ours, and the callback releases that and the box.
    guarded(|| unsafe {
        if let Some(programs_event) = programs_event.as_mut() {
            (next().clRetainEvent)(event);
            *programs_event = event;
        }
        if status != SUCCESS {
            (next().clReleaseEvent)(event);
            return;
        }
        let ((queue, device, device_name), (name, task)) = (queues::place(queue), describe());
        let (runtime, [queued_ns, start_ns, end_ns]) = (Runtime::OpenCl, [0; 3]);
        let work =
            Work { runtime, correlation, name, device_name, device, queue, tid: 0, queued_ns, start_ns, end_ns, task };
        let pending = Box::into_raw(Box::new(work)).cast();
        // Registered after the runtime has started, it runs before the runtime's own exit handlers.
        static AT_EXIT: Once = Once::new();
        AT_EXIT.call_once(|| {
            OWNER_PID.store(sys::pid(), Relaxed);
            libc::atexit(at_exit);
        });
        ENQUEUED.0.fetch_add(1, Relaxed);
        let status = (next().clSetEventCallback)(event, COMPLETE, on_complete, pending);
        if status != SUCCESS {
            on_complete(event, status, pending);
        }
    });
    status
}

/// Work whose times cannot be read gets no record; the recorder counts its call as a loss.
unsafe extern "C" fn on_complete(event: Handle, status: Status, pending: *mut c_void) {
    // SAFETY: `enqueue` passed this box and one reference to the event, and the runtime calls back once.
    guarded(|| unsafe {
        let work = Box::from_raw(pending.cast::<Work>());
        let times = PROFILING_TIMES.map(|name| {
            let mut time_ns = 0u64;
            ((next().clGetEventProfilingInfo)(event, name, 8, (&raw mut time_ns).cast(), null_mut()) == SUCCESS)
                .then_some(time_ns)
        });
        match (status, times) {
            (COMPLETE, [Some(queued_ns), Some(start_ns), Some(end_ns)]) => {
                write(Work { queued_ns, start_ns, end_ns, ..*work }.encode());
            }
            (COMPLETE, _) => {
                report_problem("OpenCL gave no times for a command, as on a queue made by an extension", 0)
            }
            _ => report_problem(&format!("an OpenCL command has no times, because of error {status}"), 0),
        }
        (next().clReleaseEvent)(event);
    });
    COMPLETED.0.fetch_add(1, Relaxed);
}

pub extern "C" fn at_exit() {
    sys::keeping_errno(drain);
    OWNER_PID.store(0, Relaxed);
}

/// Callbacks may trail the `clFinish` that the program waited in.
pub fn drain() {
    if OWNER_PID.load(Relaxed) == sys::pid() {
        wait_for_work(50, || ENQUEUED.0.load(Relaxed).saturating_sub(COMPLETED.0.load(Relaxed)));
    }
}
