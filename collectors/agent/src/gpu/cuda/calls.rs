//! Calls into CUDA. By default only the driver's that launch, copy or wait get a callback: PyTorch makes about
//! 15 others for each kernel, and tracing those is what makes other tools slow.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use tracebus_abi::bytes;

use super::cupti::{
    API_ENTER, CallbackData, Cupti, DOMAIN_DRIVER_API, DOMAIN_RESOURCE, DOMAIN_RUNTIME_API, DOMAIN_STATE, FATAL_ERROR,
    SUCCESS, StateData,
};
use super::parameters::Handle;
use super::{SESSION, Session, activity};
use crate::config::{self, Config, GpuCalls};
use crate::gpu::{Entry, enter_call, guarded, report_problem, write};
use crate::protocol::gpu::{self, Call, Expect, Runtime};
use crate::protocol::{Head, channel};
use crate::transport::Thread;
use crate::window;

/// Above the highest callback id of either domain.
pub const IDS: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Exactly one kernel, unless a stream is being captured.
    Launch,
    /// Any amount of work.
    Submit,
    Graph,
    Wait,
    /// With the change to the number of streams being captured into a graph.
    Capture(i64),
    Profiler {
        on: bool,
    },
    Other,
}

/// By the start of the driver's name, first match first.
const PURPOSES: [(&str, Purpose); 15] = [
    ("cuLaunchCooperativeKernelMultiDevice", Purpose::Submit),
    ("cuLaunchCooperativeKernel", Purpose::Launch),
    ("cuLaunchKernel", Purpose::Launch),
    ("cuLaunch", Purpose::Submit),
    ("cuGraphLaunch", Purpose::Graph),
    ("cuMemcpy", Purpose::Submit),
    ("cuMemset", Purpose::Submit),
    ("cuCtxSynchronize", Purpose::Wait),
    ("cuStreamSynchronize", Purpose::Wait),
    ("cuEventSynchronize", Purpose::Wait),
    ("cuStreamWait", Purpose::Wait),
    ("cuStreamBeginCapture", Purpose::Capture(1)),
    ("cuStreamEndCapture", Purpose::Capture(-1)),
    ("cuProfilerStart", Purpose::Profiler { on: true }),
    ("cuProfilerStop", Purpose::Profiler { on: false }),
];

impl Purpose {
    pub fn of(name: &[u8]) -> Self {
        PURPOSES.iter().find(|(start, _)| name.starts_with(start.as_bytes())).map_or(Purpose::Other, |it| it.1)
    }

    fn has_work(self) -> bool {
        matches!(self, Purpose::Launch | Purpose::Submit | Purpose::Graph)
    }
}

static DRIVER_PURPOSES: OnceLock<Vec<Purpose>> = OnceLock::new();
static NAMES: [[Entry; IDS]; 2] = [const { [const { Entry::new() }; IDS] }; 2];
static CAPTURES: AtomicI64 = AtomicI64::new(0);

/// Learns the calls of this version, and subscribes to those that matter between windows too.
pub fn survey(api: &Cupti, subscriber: Handle) {
    let purpose = |id: usize| {
        let mut name = std::ptr::null();
        // SAFETY: CUPTI stores a static C string, or fails.
        let name = unsafe {
            let known = (api.cuptiGetCallbackName)(DOMAIN_DRIVER_API, id as u32, &mut name) == SUCCESS;
            if known { bytes(name) } else { b"" }
        };
        Purpose::of(name)
    };
    DRIVER_PURPOSES.get_or_init(|| (0..IDS).map(purpose).collect());
    enable(api, subscriber, true, |purpose| matches!(purpose, Purpose::Capture(_) | Purpose::Profiler { .. }));
    // SAFETY: the handle is ours. A version without this domain refuses it.
    unsafe { (api.cuptiEnableCallback)(1, subscriber, DOMAIN_STATE, FATAL_ERROR) };
}

/// After a fatal error CUPTI detaches itself. Calls end together with their work, so nothing else shows the loss.
unsafe fn report_fatal_error(StateData { status, message }: &StateData) {
    guarded(|| {
        // SAFETY: the message is null or a C string.
        let message = String::from_utf8_lossy(unsafe { bytes(*message) });
        report_problem(&format!("CUPTI stopped with error {status}, so later CUDA work is missing: {message}"), 0);
    });
}

pub fn switch(session: &Session, subscriber: Handle, on: bool) {
    let all = session.calls == GpuCalls::All;
    enable(session.api, subscriber, on, |it| it.has_work() || it == Purpose::Wait || (all && it == Purpose::Other));
    if all {
        // SAFETY: the handle is ours.
        unsafe { (session.api.cuptiEnableDomain)(on.into(), subscriber, DOMAIN_RUNTIME_API) };
    }
}

fn enable(api: &Cupti, subscriber: Handle, on: bool, wanted: impl Fn(Purpose) -> bool) {
    for (id, _) in DRIVER_PURPOSES.get().into_iter().flatten().enumerate().filter(|(_, purpose)| wanted(**purpose)) {
        // SAFETY: the handle is ours. An id that this version does not know is refused.
        unsafe { (api.cuptiEnableCallback)(on.into(), subscriber, DOMAIN_DRIVER_API, id as u32) };
    }
}

pub fn is_capturing() -> bool {
    CAPTURES.load(Relaxed) != 0
}

pub unsafe extern "C" fn on_call(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    let (Some(config), Some(purposes)) = (config::get(), DRIVER_PURPOSES.get()) else { return };
    let inspection = SESSION.get().and_then(|session| session.inspection.as_ref());
    match inspection {
        // SAFETY: this is the type that CUPTI passes in this domain.
        _ if domain == DOMAIN_STATE => return unsafe { report_fatal_error(&*data.cast()) },
        Some(_) if Thread::current().inside_tool.get() => return,
        // SAFETY: this is the type that CUPTI passes in this domain.
        Some(inspection) if domain == DOMAIN_RESOURCE => return unsafe { inspection.on_resource(id, &*data.cast()) },
        _ => {}
    }
    let (id, is_driver) = (id as usize, domain == DOMAIN_DRIVER_API);
    if id >= IDS || !(is_driver || domain == DOMAIN_RUNTIME_API) {
        return;
    }
    let purpose = if is_driver { purposes[id] } else { Purpose::Other };
    let inspection = inspection.filter(|_| matches!(purpose, Purpose::Launch | Purpose::Graph | Purpose::Capture(1)));
    // SAFETY: this is the type that CUPTI passes in these domains. Its slot lasts from enter to exit.
    let (data, slot) =
        unsafe { (&*data.cast::<CallbackData>(), &mut *(*data.cast::<CallbackData>()).correlation_data) };
    // SAFETY: CUPTI passes the name as a C string.
    let function = NAMES[usize::from(is_driver)][id].get(|| unsafe { bytes(data.function_name) });
    if data.site == API_ENTER {
        *slot = enter_call(config, function, purpose == Purpose::Wait);
        return inspection.into_iter().for_each(|inspection| inspection.before_launch(purpose, data, *slot != 0));
    }
    // SAFETY: at exit, each call of the driver has a status. The runtime's results are of many types.
    let result = if is_driver { unsafe { *data.result } } else { 0 };
    inspection.into_iter().for_each(|inspection| inspection.after_launch(data, result == 0));
    if leave(config, purpose, function, data.correlation, result, *slot) {
        activity::expect_kernel();
    }
}

/// Writes a call that is returning. True if exactly one kernel must come of it.
#[inline]
pub fn leave(
    config: &Config,
    purpose: Purpose,
    function: u32,
    correlation: u32,
    result: i32,
    start_ticks: u64,
) -> bool {
    let end_ticks = config.clock.ticks();
    match purpose {
        // Whatever the result of an end: an invalidated capture ends with an error.
        Purpose::Capture(change) if result == 0 || change < 0 => {
            let counted = CAPTURES.fetch_update(Relaxed, Relaxed, |open| Some(open + change).filter(|&it| it >= 0));
            if counted.is_err() && result == 0 {
                activity::expect_none();
                write((Head { channel: channel::GPU, op: gpu::UNSEEN_CAPTURE, small: 0 }, [end_ticks]));
            }
        }
        Purpose::Profiler { on } => window::set_by_api(on),
        _ => {}
    }
    let expect = match purpose {
        _ if purpose.has_work() && start_ticks == 0 => Expect::Unwanted,
        Purpose::Capture(_) | Purpose::Profiler { .. } if config.gpu_calls != GpuCalls::All => return false,
        _ if start_ticks == 0 => return false,
        Purpose::Launch if result == 0 && !is_capturing() => Expect::One,
        _ if purpose.has_work() => Expect::Any,
        _ => Expect::Nothing,
    };
    let result = result as i16;
    write(Call { runtime: Runtime::Cuda, correlation, function, expect, result, start_ticks, end_ticks }.encode());
    expect == Expect::One
}
