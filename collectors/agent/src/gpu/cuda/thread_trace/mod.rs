//! The life of each warp, from code that NVIDIA's Sanitizer API patches into kernels. CUPTI cannot run beside it,
//! so this also does the work of `gpu-dispatch`: it writes the calls and the kernels.

mod api;
mod buffer;
pub mod tools;
mod tracer;

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock};

use tracebus_abi::{array, bytes};

use super::calls::{self, Purpose};
use super::cupti::API_ENTER;
use crate::config::{self, GpuCalls};
use crate::gpu::library::{check, open};
use crate::gpu::request::Request;
use crate::gpu::{Entry, enter_call, guarded, lock};
use crate::hooks::libraries;
use crate::transport::Thread;
use crate::window;
use api::*;
use tracer::Tracer;

static TRACER: OnceLock<Mutex<Tracer>> = OnceLock::new();
static CORRELATIONS: AtomicU32 = AtomicU32::new(1);

thread_local! {
    /// Inside a call that is traced: its correlation id, and its start, which is 0 outside a window.
    static CALL: Cell<Option<(u32, u64)>> = const { Cell::new(None) };
    /// The graph whose nodes come next is only being sent to the device.
    static IS_UPLOAD: Cell<bool> = const { Cell::new(false) };
    /// Inside a launch. Launches take turns, since they share a buffer.
    static TURN: RefCell<Option<MutexGuard<'static, Tracer>>> = const { RefCell::new(None) };
}

pub fn attach(request: Request) -> Result<(), String> {
    let path: String = request.setting("sanitizer")?;
    let library =
        CString::new(&*path).ok().and_then(|path| open(&path, 0)).ok_or(format!("{path} cannot be loaded"))?;
    let api: &Sanitizer = Box::leak(Box::new(Sanitizer::from_library(library)?));
    libraries::mark_as_tool_code(api.sanitizerSubscribe as usize);
    if TRACER.set(Mutex::new(Tracer::new(api, request)?)).is_err() {
        return Ok(());
    }
    let mut subscriber = null_mut();
    // SAFETY: the callback lives as long as the process, and the handle is ours.
    unsafe {
        match (api.sanitizerSubscribe)(&mut subscriber, on_event, null_mut()) {
            ALREADY_SUBSCRIBED => return Err("another tool, such as compute-sanitizer, has the Sanitizer API".into()),
            status => check("sanitizerSubscribe", status, api.sanitizerGetResultString)?,
        }
        checked!(api, sanitizerEnableDomain(1, subscriber, DRIVER_API))?;
        for (domain, id) in [
            CONTEXT_CREATED,
            CONTEXT_ENDS,
            MODULE_LOADED,
            MODULE_ENDS,
            LAUNCH_BEGINS,
            LAUNCH_ENDS,
            NODE_BEGINS,
            GRAPH_BEGINS,
            GRAPH_ENDS,
        ] {
            checked!(api, sanitizerEnableCallback(1, subscriber, domain, id))?;
        }
    }
    Ok(())
}

unsafe extern "C" fn on_event(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    let Some(tracer) = TRACER.get().filter(|_| !Thread::current().inside_tool.get()) else { return };
    // SAFETY: each event comes with data of this type.
    guarded(|| unsafe {
        match (domain, id) {
            (DRIVER_API, _) => on_call(id as usize, &*data.cast()),
            CONTEXT_CREATED => {
                let ContextData { context, device } = data.cast::<ContextData>().read();
                with(tracer, |tracer| tracer.add_context(context, device));
            }
            CONTEXT_ENDS => with(tracer, |tracer| tracer.forget_context((*data.cast::<ContextData>()).context)),
            MODULE_LOADED => {
                let ModuleData { context, module, bytes, cubin } = data.cast::<ModuleData>().read();
                with(tracer, |tracer| tracer.add_module(context, module, array(cubin, bytes)));
            }
            MODULE_ENDS => with(tracer, |tracer| tracer.forget_module((*data.cast::<ModuleData>()).module)),
            LAUNCH_BEGINS => begin(tracer, &*data.cast(), false),
            GRAPH_BEGINS => IS_UPLOAD.set((*data.cast::<GraphData>()).is_upload != 0),
            NODE_BEGINS => {
                let node = &*data.cast::<NodeData>();
                if node.node_type == KERNEL_NODE && !IS_UPLOAD.get() {
                    begin(tracer, &node.launch, true);
                }
            }
            LAUNCH_ENDS | GRAPH_ENDS => end(),
            _ => {}
        }
    });
}

/// This thread may have the turn already.
fn with(tracer: &'static Mutex<Tracer>, work: impl FnOnce(&mut Tracer)) {
    _ = TURN.try_with(|turn| match turn.borrow_mut().as_mut() {
        Some(held) => work(held),
        None => work(&mut lock(tracer)),
    });
}

fn begin(tracer: &'static Mutex<Tracer>, launch: &LaunchData, in_graph: bool) {
    let stream = if in_graph { launch.graph_stream } else { launch.stream };
    let is_open = || config::get().is_some_and(window::is_open);
    let (correlation, is_wanted) =
        CALL.get().map_or_else(|| (CORRELATIONS.fetch_add(1, Relaxed), is_open()), |(id, start)| (id, start != 0));
    if !is_wanted {
        return with(tracer, |tracer| tracer.pass_over(launch, stream));
    }
    _ = TURN.try_with(|turn| {
        turn.borrow_mut().get_or_insert_with(|| lock(tracer)).begin(launch, stream, correlation, in_graph)
    });
}

fn end() {
    if let Ok(Some(mut tracer)) = TURN.try_with(RefCell::take) {
        tracer.end();
    }
}

unsafe fn on_call(id: usize, call: &CallData) {
    static KNOWN: [(Entry, OnceLock<Purpose>); calls::IDS] = [const { (Entry::new(), OnceLock::new()) }; calls::IDS];
    let (Some(config), Some((entry, purpose))) = (config::get(), KNOWN.get(id)) else { return };
    // SAFETY: the name is a C string.
    let name = || unsafe { bytes(call.function_name) };
    let purpose = *purpose.get_or_init(|| Purpose::of(name()));
    if purpose == Purpose::Other && config.gpu_calls != GpuCalls::All {
        return;
    }
    let function = entry.get(name);
    if call.site == API_ENTER {
        let correlation = CORRELATIONS.fetch_add(1, Relaxed);
        return CALL.set(Some((correlation, enter_call(config, function, purpose == Purpose::Wait))));
    }
    // A launch that fails may have begun, and not ended.
    end();
    if let Some((correlation, start_ticks)) = CALL.take() {
        // SAFETY: at exit, each call of the driver has a status.
        calls::leave(config, purpose, function, correlation, unsafe { *call.result }, start_ticks);
    }
}
