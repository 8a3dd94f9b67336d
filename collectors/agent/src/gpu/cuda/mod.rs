//! CUDA, through CUPTI: attaching to it, and following the capture windows.

mod activity;
mod calls;
mod chosen;
pub mod counters;
mod cupti;
pub mod driver;
pub mod handover;
mod inspection;
mod parameters;
mod pc_sampling;
pub mod thread_trace;

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::flusher::{Flusher, Runtime};
use super::request::Request;
use super::{Entry, guarded, report_note, report_problem};
use crate::config::{self, Config, GpuCalls, Trigger};
use crate::hooks::libraries;
use crate::protocol::channel;
use crate::sys;
use crate::transport::Thread;
use cupti::Cupti;
use inspection::Inspection;
use parameters::Handle;

pub use cupti::PERMISSION_REMEDY;

pub(super) static FLUSHER: Flusher = Flusher::new();
static SESSION: OnceLock<Session> = OnceLock::new();

struct Session {
    api: &'static Cupti,
    /// Empty until CUPTI is first needed.
    subscriber: OnceLock<Result<usize, String>>,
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
    let api = Cupti::shared().map_err(|why| format!("{why}; set collectors.gpu-dispatch.cupti to the path of one"))?;
    libraries::mark_as_tool_code(api.cuptiSubscribe as usize);
    let (subscriber, inspection) = (OnceLock::new(), Inspection::requested(api));
    let session = SESSION.get_or_init(|| Session { api, subscriber, calls: config.gpu_calls, inspection });
    // Once CUPTI has started, each launch is slower for good. So it waits for the first window, unless it must see
    // each context from its creation, or the call that opens that window.
    if session.inspection.is_some() || config.trigger == Trigger::Api {
        session.subscribe()?;
    }
    if session.inspection.is_some() {
        // CUPTI refuses to start tracing once it profiles, so tracing stays on between windows.
        session.trace(true);
    }
    retire_at_exit();
    FLUSHER.start(session, config)
}

impl Session {
    /// Starts CUPTI, the first time.
    fn subscribe(&self) -> Result<Handle, String> {
        let start = || {
            handover::check_that_cupti_is_free()?;
            let (api, mut subscriber) = (self.api, null_mut());
            // SAFETY: the callback lives as long as the process.
            api.check("cuptiSubscribe", unsafe { (api.cuptiSubscribe)(&mut subscriber, calls::on_call, null_mut()) })
                .map_err(|reason| {
                format!("{reason}; another profiler, such as the program's own torch.profiler, has it")
            })?;
            self.inspection.iter().for_each(|_| Inspection::watch_resources(api, subscriber));
            calls::survey(api, subscriber);
            if self.calls != GpuCalls::Off {
                activity::prepare(api)?;
            }
            retire_at_exit();
            report_note(&format!("CUDA was traced with {}", api.describe()));
            Ok(subscriber as usize)
        };
        let started = self.subscriber.get_or_init(|| sys::with_signals_blocked(|| Thread::current().as_tool(start)));
        started.clone().map(|subscriber| subscriber as Handle)
    }

    fn is_tracing_possible(&self) -> bool {
        self.calls != GpuCalls::Off && self.subscriber.get().is_some_and(Result::is_ok)
    }

    /// Calls are traced only while work is, so that each one's work comes.
    fn trace(&self, on: bool) {
        let switch = |subscriber| {
            if !on {
                calls::switch(self, subscriber, false);
            }
            activity::switch(self.api, on)?;
            if on {
                calls::switch(self, subscriber, true);
            }
            Ok(())
        };
        if self.calls != GpuCalls::Off
            && let Err(reason) = self.subscribe().and_then(switch)
        {
            report_problem(&format!("CUDA is not traced: {reason}"), 0);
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
        let running = if self.is_tracing_possible() { activity::flush(self.api, forced) } else { 0 };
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
