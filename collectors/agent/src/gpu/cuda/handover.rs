//! CUPTI serves one tool at a time, and the program's own profiler must work as it does without us. These hooks
//! give CUPTI up when that profiler starts.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::cupti::{self, Status};
use super::{FLUSHER, SESSION, activity};
use crate::gpu::{guarded, library, report_problem};
use crate::transport::Thread;

const TAKEN: &str = "the program's own profiler has CUPTI; turn off torch.profiler or its like, or convert its trace";

/// A profiler that only takes buffers need not subscribe, so CUPTI would let us replace it.
static PROGRAM_TAKES_BUFFERS: AtomicBool = AtomicBool::new(false);

pub(super) fn check_that_cupti_is_free() -> Result<(), String> {
    if PROGRAM_TAKES_BUFFERS.load(Relaxed) { Err(TAKEN.to_owned()) } else { Ok(()) }
}

fn yield_to_program() {
    guarded(|| {
        let Some(session) = SESSION.get() else { return };
        // If no window has opened yet, nothing is missing until one does.
        let &Ok(subscriber) = session.subscriber.get_or_init(|| Err(TAKEN.to_owned())) else { return };
        if FLUSHER.retire() {
            session.trace(false);
            activity::restore_clock(session.api);
            // SAFETY: the handle is ours, and is not used again.
            unsafe { (session.api.cuptiUnsubscribe)(subscriber as *mut c_void) };
            let reason = "the program's own profiler, such as torch.profiler, took over CUPTI, so later CUDA work is \
                missing; turn that profiler off, or convert its trace";
            report_problem(reason, 0);
        }
    });
}

unsafe fn pass_on(caller: usize, name: &CStr, [a, b, c, d]: [usize; 4]) -> Status {
    // CUPTI may call these itself, while it is being started for us.
    if !Thread::current().inside_tool.get() {
        yield_to_program();
    }
    let Some(function) = library::meant_by(caller, name) else { return cupti::NOT_INITIALIZED };
    // SAFETY: each of these functions takes at most four pointers.
    unsafe {
        std::mem::transmute::<*mut c_void, unsafe extern "C" fn(usize, usize, usize, usize) -> Status>(function)(
            a, b, c, d,
        )
    }
}

/// `cuptiSubscribe`, as the program calls it.
pub unsafe extern "C" fn subscribe(handle: usize, callback: usize, data: usize, caller: usize) -> Status {
    // SAFETY: the program's arguments are passed on.
    unsafe { pass_on(caller, c"cuptiSubscribe", [handle, callback, data, 0]) }
}

/// `cuptiSubscribe_v2`, as the program calls it.
pub unsafe extern "C" fn subscribe_v2(
    handle: usize,
    callback: usize,
    data: usize,
    more: usize,
    caller: usize,
) -> Status {
    // SAFETY: the program's arguments are passed on.
    unsafe { pass_on(caller, c"cuptiSubscribe_v2", [handle, callback, data, more]) }
}

/// `cuptiActivityRegisterTimestampCallback`, as the program calls it.
pub unsafe extern "C" fn register_clock(clock: usize, caller: usize) -> Status {
    // SAFETY: the program's argument is passed on.
    unsafe { pass_on(caller, c"cuptiActivityRegisterTimestampCallback", [clock, 0, 0, 0]) }
}

/// `cuptiActivityRegisterCallbacks`, as the program calls it.
pub unsafe extern "C" fn register_callbacks(requested: usize, completed: usize, caller: usize) -> Status {
    PROGRAM_TAKES_BUFFERS.store(true, Relaxed);
    // SAFETY: the program's arguments are passed on.
    unsafe { pass_on(caller, c"cuptiActivityRegisterCallbacks", [requested, completed, 0, 0]) }
}
