//! CUDA, through CUPTI: attaching to it, and yielding it to the program's own profiler.

mod activity;
mod calls;
mod chosen;
pub mod counters;
mod cupti;
pub mod driver;
mod inspection;
mod parameters;
mod pc_sampling;
pub mod thread_trace;

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::flusher::{Flusher, Runtime};
use super::request::Request;
use super::{Entry, guarded, library, report_note, report_problem};
use crate::config::{self, Config, GpuCalls};
use crate::hooks::libraries;
use crate::protocol::channel;
use crate::sys;
use cupti::{Cupti, Status};
use inspection::Inspection;

pub use cupti::PERMISSION_REMEDY;

pub(super) static FLUSHER: Flusher = Flusher::new();
static SESSION: OnceLock<Session> = OnceLock::new();
/// A profiler that only takes buffers need not subscribe, so CUPTI would let us replace it.
static PROGRAM_TAKES_BUFFERS: AtomicBool = AtomicBool::new(false);

struct Session {
    api: &'static Cupti,
    subscriber: usize,
    calls: GpuCalls,
    inspection: Option<Inspection>,
}

/// The driver calls this as `InitializeInjection` when CUDA starts.
pub extern "C" fn initialize() -> c_int {
    if let Some(config) = config::get().filter(|_| SESSION.get().is_none()) {
        guarded(|| {
            if let Err(reason) = sys::with_signals_blocked(|| attach(config)) {
                report_problem(&format!("CUDA is not traced: {reason}"), 0);
            }
        });
    }
    1
}

/// The CUPTI that a CUDA program which brings none would get, or why there is none.
pub fn find_cupti() -> Result<String, String> {
    Cupti::shared().map(Cupti::describe)
}

/// The dictionary entry of a device's product name.
fn device_name(device: u32) -> u32 {
    static DEVICES: [Entry; 256] = [const { Entry::new() }; 256];
    DEVICES.get(device as usize).map_or(0, |entry| entry.get(|| driver::device(device).name))
}

fn attach(config: &'static Config) -> Result<(), String> {
    if let Some(request) = Request::of(channel::THREAD_TRACE, "cuda") {
        return thread_trace::attach(request);
    }
    if PROGRAM_TAKES_BUFFERS.load(Relaxed) {
        return Err("the program's own profiler has CUPTI; turn that profiler off, or convert its trace".to_owned());
    }
    let api = Cupti::shared().map_err(|why| format!("{why}; set collectors.gpu-dispatch.cupti to the path of one"))?;
    libraries::mark_as_tool_code(api.cuptiSubscribe as usize);
    let mut subscriber = null_mut();
    // SAFETY: the callback lives as long as the process.
    api.check("cuptiSubscribe", unsafe { (api.cuptiSubscribe)(&mut subscriber, calls::on_call, null_mut()) })
        .map_err(|reason| format!("{reason}; another profiler, such as the program's own torch.profiler, has it"))?;
    let (subscriber, inspection) = (subscriber as usize, Inspection::start(api, subscriber));
    let session = SESSION.get_or_init(|| Session { api, subscriber, calls: config.gpu_calls, inspection });
    calls::survey(session);
    if session.calls != GpuCalls::Off {
        activity::prepare(api)?;
    }
    if session.inspection.is_some() {
        // CUPTI refuses to start tracing once it profiles, so tracing stays on between windows.
        session.trace(true);
    }
    retire_at_exit();
    report_note(&format!("CUDA was traced with {}", session.api.describe()));
    FLUSHER.start(session, config)
}

impl Session {
    /// Calls are traced only while work is, so that each one's work comes.
    fn trace(&self, on: bool) {
        if self.calls == GpuCalls::Off {
            return;
        }
        if !on {
            calls::switch(self, false);
        }
        match activity::switch(self.api, on) {
            Ok(()) if on => calls::switch(self, true),
            Ok(()) => {}
            Err(reason) => report_problem(&format!("CUDA is not traced: {reason}"), 0),
        }
    }
}

impl Runtime for Session {
    fn place(&self) -> usize {
        0
    }

    fn switch(&self, on: bool) {
        if self.inspection.is_none() {
            self.trace(on);
        }
    }

    fn flush(&self, forced: bool) -> u64 {
        let running = if self.calls == GpuCalls::Off { 0 } else { activity::flush(self.api, forced) };
        self.inspection.iter().for_each(|inspection| inspection.flush(forced));
        running
    }
}

/// Call this after starting each part of CUPTI, so that the last drain comes before that part's destructors.
fn retire_at_exit() {
    extern "C" fn at_exit() {
        FLUSHER.retire();
    }
    // SAFETY: the handler lives as long as the process.
    unsafe { libc::atexit(at_exit) };
}

/// CUPTI serves one tool at a time, and the program's own profiler must work as it does without us.
fn yield_to_program() {
    guarded(|| {
        if let Some(session) = SESSION.get().filter(|_| FLUSHER.retire()) {
            session.trace(false);
            activity::restore_clock(session.api);
            // SAFETY: the handle is ours, and is not used again.
            unsafe { (session.api.cuptiUnsubscribe)(session.subscriber as *mut c_void) };
            let reason = "the program's own profiler, such as torch.profiler, took over CUPTI, so later CUDA work is \
                missing; turn that profiler off, or convert its trace";
            report_problem(reason, 0);
        }
    });
}

unsafe fn pass_on(caller: usize, name: &CStr, [a, b, c, d]: [usize; 4]) -> Status {
    yield_to_program();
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
