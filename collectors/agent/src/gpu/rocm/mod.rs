//! ROCm, as a client of rocprofiler-sdk.

mod calls;
mod counters;
mod inspection;
mod pc_sampling;
mod sdk;
mod thread_trace;
mod work;

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use super::flusher::{Flusher, Runtime};
use super::{guarded, report_note, report_problem};
use crate::config::{self, Config, GpuCalls};
use crate::hooks::libraries;
pub use counters::{Counter, supported as supported_counters};
use sdk::{ClientId, Handle, Sdk, Tool, check};
pub use sdk::{Gpu, Library};

pub(super) static FLUSHER: Flusher = Flusher::new();
static SESSION: OnceLock<Session> = OnceLock::new();

struct Session {
    api: &'static Sdk,
    /// The context that runs only during windows, and its buffer.
    context: Handle,
    buffer: Handle,
}

/// `rocprofiler_configure`. The SDK may find it twice: preloaded, and by its variable.
pub unsafe extern "C" fn configure(_: u32, _: *const c_char, _: u32, client: *mut ClientId) -> *const Tool {
    static TOOL: Tool = Tool { size: size_of::<Tool>(), initialize, finalize, data: 0 };
    static OFFERED: OnceLock<()> = OnceLock::new();
    libraries::allow_search(true);
    let wanted = config::get().is_some_and(|it| it.gpu_calls != GpuCalls::Off || it.markers);
    if !wanted || OFFERED.set(()).is_err() {
        return null();
    }
    // SAFETY: the SDK passes null or a valid id.
    unsafe { client.as_mut() }.into_iter().for_each(|client| client.name = c"tracebus".as_ptr());
    &TOOL
}

/// The first argument is a function of the SDK, which tells us where that is.
extern "C" fn initialize(function_of_sdk: *mut c_void, _: *mut c_void) -> c_int {
    guarded(|| {
        if let Some(Err(reason)) = config::get().map(|config| attach(function_of_sdk as usize, config)) {
            report_problem(&format!("ROCm is not traced: {reason}"), 0);
        }
    });
    0
}

extern "C" fn finalize(_: *mut c_void) {
    FLUSHER.retire();
}

fn attach(function_of_sdk: usize, config: &'static Config) -> Result<(), String> {
    let library @ Library { api, about, .. }: &'static Library = Box::leak(Box::new(Library::at(function_of_sdk)?));
    libraries::mark_as_tool_code(api.rocprofiler_create_context as usize);
    let (always, context, buffer);
    // SAFETY: the calls follow the SDK's documented order, with callbacks that live as long as the process.
    unsafe {
        let listen = |context, kind, operations: &[i32], callback: sdk::Callback| {
            let (list, count) = (if operations.is_empty() { null() } else { operations.as_ptr() }, operations.len());
            let status =
                (api.rocprofiler_configure_callback_tracing_service)(context, kind, list, count, callback, null_mut());
            check("configure_callback_tracing_service", status)
        };
        always = api.new_context()?;
        for kind in [sdk::CALLBACK_MARKERS, sdk::CALLBACK_MARKER_CONTROL, sdk::CALLBACK_MARKER_NAMES] {
            listen(always, kind, &[], calls::on_marker)?;
        }
        if config.gpu_calls == GpuCalls::Off {
            return check("start_context", (api.rocprofiler_start_context)(always));
        }
        listen(always, sdk::CALLBACK_CODE_OBJECTS, &[], work::on_code_object)?;
        let gpus = api.gpus()?;
        work::learn(&gpus);
        inspection::start(library, &gpus);
        context = api.new_context()?;
        listen(context, sdk::HIP_CALLS, &calls::survey(api, config.gpu_calls), calls::on_hip_call)?;
        buffer = api.new_buffer(context, work::on_buffer, 0)?;
        for kind in [sdk::BUFFER_DISPATCHES, sdk::BUFFER_COPIES] {
            let status = (api.rocprofiler_configure_buffer_tracing_service)(context, kind, null(), 0, buffer);
            check("configure_buffer_tracing_service", status)?;
        }
        check("start_context", (api.rocprofiler_start_context)(always))?;
    }
    report_note(&format!("ROCm was traced with {about}"));
    FLUSHER.start(SESSION.get_or_init(|| Session { api, context, buffer }), config)
}

impl Runtime for Session {
    fn place(&self) -> usize {
        1
    }

    fn switch(&self, on: bool) {
        inspection::switch(on);
        let call = if on { self.api.rocprofiler_start_context } else { self.api.rocprofiler_stop_context };
        // SAFETY: the context is ours.
        if let (true, Err(reason)) = (on, check("start_context", unsafe { call(self.context) })) {
            report_problem(&format!("ROCm is not traced: {reason}"), 0);
        }
    }

    /// The SDK waits for running work itself before it finalizes its tools.
    fn flush(&self, forced: bool) -> u64 {
        inspection::flush(forced);
        // SAFETY: the buffer is ours.
        unsafe { (self.api.rocprofiler_flush_buffer)(self.buffer) };
        0
    }
}
