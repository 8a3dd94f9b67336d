//! `thread-trace` on ROCm. Each engine's stream goes to a file in the recorder's folder as it is, since it can be
//! gigabytes long and is of use only whole.

use std::ffi::c_void;
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use foldhash::HashSet;
use tracebus_abi::array;

use super::inspection::{self, LOADED, STARTED_NS, Setup};
use super::sdk::{DispatchInfo, Handle, check};
use crate::clock::boottime_ns;
use crate::gpu::library::function_table;
use crate::gpu::request::Request;
use crate::gpu::selection::Selection;
use crate::gpu::{guarded, lock};
use crate::protocol::gpu::Work;
use crate::protocol::in_kernel::{self, TraceFile};
use crate::sys;
use crate::transport::Thread;

const TARGET_CU: u32 = 0;
const ENGINE_MASK: u32 = 1;
const BUFFER_SIZE: u32 = 2;
const NO_DETAIL: u32 = 8;
const SKIP: u32 = 0;
const TRACE: u32 = 3;

#[repr(C)]
pub struct Parameter {
    kind: u32,
    value: u64,
    simd_mask: u64,
}

#[repr(C)]
pub struct Correlation([u64; 2]);

const _: () = assert!(size_of::<Parameter>() == 24);

type OnLaunch = unsafe extern "C" fn(Handle, Handle, Correlation, u64, u64, *mut c_void, *mut u64) -> u32;
type OnData = unsafe extern "C" fn(Handle, i64, *const u8, usize, u64);

function_table!(Api {
    rocprofiler_configure_dispatch_thread_trace_service(Handle, Handle, *const Parameter, usize, OnLaunch, OnData, *mut c_void);
    rocprofiler_configure_device_thread_trace_service(Handle, Handle, *const Parameter, usize, OnData, u64);
});

struct Tracing {
    request: Request,
    folder: PathBuf,
    /// `None` for the whole device.
    selection: Option<Mutex<Selection>>,
    /// The chosen dispatches that have not ended; for the whole device, the kernels that were described.
    known: Mutex<HashSet<u64>>,
}

static TRACING: OnceLock<Tracing> = OnceLock::new();

pub(super) fn start(setup @ Setup { request, library, gpus }: Setup) -> Result<(), String> {
    library.check_thread_trace()?;
    let (api, is_whole_device) = (Api::from_library(library.handle())?, request.setting::<bool>("whole_device")?);
    let mut parameters = Vec::new();
    for (kind, setting) in [(TARGET_CU, "unit"), (ENGINE_MASK, "engines"), (BUFFER_SIZE, "buffer")] {
        parameters.push(Parameter { kind, value: request.setting(setting)?, simd_mask: 0 });
    }
    let required = parameters.len();
    parameters.extend((!request.setting::<bool>("detailed")?).then_some(Parameter {
        kind: NO_DETAIL,
        value: 1,
        simd_mask: 0,
    }));
    let (folder, selection) =
        (request.setting("folder")?, (!is_whole_device).then_some(Mutex::new(request.selection()?)));
    TRACING.get_or_init(|| Tracing { request, folder, selection, known: Mutex::default() });
    let context = library.api.new_context()?;
    for gpu in gpus {
        // SAFETY: there are that many parameters, and the callbacks live as long as the process.
        let configure = |count: usize| unsafe {
            let (agent, parameters) = (gpu.agent, parameters.as_ptr());
            if is_whole_device {
                let status = (api.rocprofiler_configure_device_thread_trace_service)(
                    context, agent, parameters, count, on_data, 0,
                );
                check("configure_device_thread_trace_service", status)
            } else {
                let configure = api.rocprofiler_configure_dispatch_thread_trace_service;
                check(
                    "configure_dispatch_thread_trace_service",
                    configure(context, agent, parameters, count, on_launch, on_data, null_mut()),
                )
            }
        };
        // Early builds of 1.0 do not know NO_DETAIL. The recorder then skips the instructions.
        configure(parameters.len())
            .or_else(|error| if parameters.len() > required { configure(required) } else { Err(error) })?;
    }
    if !is_whole_device {
        return setup.run_always(context);
    }
    setup.run_in_windows(context);
    Ok(())
}

unsafe extern "C" fn on_launch(
    _: Handle,
    _: Handle,
    _: Correlation,
    kernel: u64,
    dispatch: u64,
    _: *mut c_void,
    tag: *mut u64,
) -> u32 {
    let (Some(Tracing { selection: Some(selection), known, .. }), mut answer) = (TRACING.get(), SKIP) else {
        return SKIP;
    };
    guarded(|| {
        if inspection::ask(selection, kernel, Selection::chooses) {
            lock(known).insert(dispatch);
            inspection::serialize(dispatch);
            // SAFETY: the SDK passes a place for what it will hand to `on_data`.
            unsafe { *tag = dispatch };
            answer = TRACE;
        }
    });
    answer
}

unsafe extern "C" fn on_data(agent: Handle, engine: i64, data: *const u8, size: usize, dispatch: u64) {
    let Some(Tracing { request, folder, selection, .. }) = TRACING.get() else { return };
    Thread::current().hide_if_unknown();
    guarded(|| {
        let file = TraceFile { pid: sys::pid() as u64, stamp: boottime_ns(), engine: engine as u64, dispatch };
        let path = folder.join(file.name());
        // SAFETY: the SDK passes that many bytes.
        if let Err(error) = std::fs::write(&path, unsafe { array(data, size) }) {
            _ = std::fs::remove_file(path);
            return request
                .problem(&format!("a thread trace could not be saved: {error}; set TMPDIR to a folder with room"), 0);
        }
        inspection::introduce_device(
            *request,
            agent,
            if selection.is_some() { file.stamp } else { STARTED_NS.load(Relaxed) },
        );
        request.write(in_kernel::TRACE_FILE, 0, &file.encode(), 1);
    });
}

/// Sees each kernel that has ended, and describes those that the trace needs to name and place its waves.
pub fn describe(kernel: &Work, info: &DispatchInfo) {
    let Some(Tracing { request, selection, known, .. }) = TRACING.get() else { return };
    let is_needed = if selection.is_some() { lock(known).remove(&info.id) } else { lock(known).insert(info.kernel) };
    if is_needed {
        let loaded = lock(&LOADED);
        let entry = loaded.symbols.get(&info.kernel).map(|symbol| {
            [
                symbol.code_object,
                symbol.address.wrapping_sub(loaded.deltas.get(&symbol.code_object).copied().unwrap_or(0)),
            ]
        });
        let [code_object, offset] = entry.unwrap_or_default();
        drop(loaded);
        request.introduce(kernel);
        request.write(in_kernel::TRACED_KERNEL, kernel.correlation, &[info.id, code_object, offset], 0);
    }
}
