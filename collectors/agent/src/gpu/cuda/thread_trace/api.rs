//! The part of NVIDIA's Sanitizer API that patching needs.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::offset_of;

use crate::gpu::cuda::cupti::{Callback, Status};
use crate::gpu::cuda::parameters::Handle;
use crate::gpu::library::function_table;

pub const DRIVER_API: u32 = 1;
pub const RESOURCE: u32 = 3;
pub const LAUNCH: u32 = 5;
pub const GRAPHS: u32 = 10;

/// Domains with the id of a callback.
pub const CONTEXT_CREATED: (u32, u32) = (RESOURCE, 3);
pub const CONTEXT_ENDS: (u32, u32) = (RESOURCE, 4);
pub const MODULE_LOADED: (u32, u32) = (RESOURCE, 9);
pub const MODULE_ENDS: (u32, u32) = (RESOURCE, 10);
pub const LAUNCH_BEGINS: (u32, u32) = (LAUNCH, 1);
pub const LAUNCH_ENDS: (u32, u32) = (LAUNCH, 3);
pub const NODE_BEGINS: (u32, u32) = (GRAPHS, 4);
pub const GRAPH_BEGINS: (u32, u32) = (GRAPHS, 6);
pub const GRAPH_ENDS: (u32, u32) = (GRAPHS, 7);

pub const ALREADY_SUBSCRIBED: Status = 10;
pub const KERNEL_NODE: u32 = 0;

/// Instruction ids, each with its function in `patch.cu`.
pub const WAVE_PATCHES: [(u32, &CStr); 2] = [(1, c"tracebus_enter"), (2, c"tracebus_exit")];
pub const DETAIL_PATCHES: [(u32, &CStr); 4] =
    [(3, c"tracebus_global"), (4, c"tracebus_shared"), (6, c"tracebus_arrive"), (29, c"tracebus_release")];

/// `Sanitizer_CallbackData`.
#[repr(C)]
pub struct CallData {
    pub site: u32,
    pub function_name: *const c_char,
    parameters: *const c_void,
    pub result: *const c_int,
}

/// `Sanitizer_ResourceContextData`.
#[repr(C)]
pub struct ContextData {
    pub context: Handle,
    pub device: u32,
}

/// `Sanitizer_ResourceModuleData`.
#[repr(C)]
pub struct ModuleData {
    pub context: Handle,
    pub module: Handle,
    pub bytes: usize,
    pub cubin: *const u8,
}

/// `Sanitizer_LaunchData`.
#[repr(C)]
pub struct LaunchData {
    pub context: Handle,
    cuda_stream: Handle,
    pub stream: Handle,
    pub module: Handle,
    pub function: Handle,
    pub symbol: *const c_char,
    pub blocks: [u32; 3],
    pub block: [u32; 3],
    cluster: [u32; 3],
    pub grid_id: u64,
    pub launch: Handle,
    pub device: u32,
    /// Only for a node: the context and the stream that its graph was launched in.
    pub graph_context: Handle,
    graph_cuda_stream: Handle,
    pub graph_stream: Handle,
}

/// `Sanitizer_GraphNodeLaunchData`.
#[repr(C)]
pub struct NodeData {
    graph: Handle,
    launch_id: u32,
    node: Handle,
    pub node_type: u32,
    pub launch: LaunchData,
}

/// `Sanitizer_GraphLaunchData`. A node has the flag too, but at a place that moved in CUDA 12.4.
#[repr(C)]
pub struct GraphData {
    handles: [Handle; 4],
    pub is_upload: u32,
}

const _: () = assert!(offset_of!(LaunchData, graph_stream) == 128 && offset_of!(NodeData, launch) == 32);

function_table!(Sanitizer {
    sanitizerGetResultString(Status, *mut *const c_char);
    sanitizerSubscribe(*mut Handle, Callback, Handle);
    sanitizerEnableDomain(u32, Handle, u32);
    sanitizerEnableCallback(u32, Handle, u32, u32);
    sanitizerAddPatches(*const u8, Handle);
    sanitizerPatchInstructions(u32, Handle, *const c_char);
    sanitizerPatchModule(Handle);
    sanitizerSetLaunchCallbackData(Handle, Handle, Handle, u64);
    sanitizerGetFunctionPcAndSize(Handle, *const c_char, *mut u64, *mut u64);
    sanitizerAlloc(Handle, *mut u64, usize);
    sanitizerAllocHost(Handle, *mut *mut u64, usize);
    sanitizerMemset(u64, c_int, usize, Handle);
    sanitizerMemcpyHostToDeviceAsync(u64, *const u64, usize, Handle);
    sanitizerMemcpyDeviceToHost(*mut u64, u64, usize, Handle);
    sanitizerStreamSynchronize(Handle);
});

/// Calls a function of the table, and turns its status into an error that names it.
macro_rules! checked {
    ($api:expr, $function:ident($($argument:expr),*)) => {
        $crate::gpu::library::check(stringify!($function), ($api.$function)($($argument),*), $api.sanitizerGetResultString)
    };
}

pub(super) use checked;
