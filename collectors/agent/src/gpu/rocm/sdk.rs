//! The part of AMD's rocprofiler-sdk 1.x that tracing needs.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;

use tracebus_abi::{array, bytes};

use crate::gpu::library::{self, function_table};

pub type Handle = u64;
pub const SUCCESS: c_int = 0;
const POLICY_LOSSLESS: u32 = 2;
const BUFFER_BYTES: usize = 1 << 20;
pub const CATEGORY_TRACING: u32 = 1;
pub const AGENT_GPU: u32 = 2;
pub const PHASE_ENTER: u32 = 1;

/// The first is a kind of both callbacks and buffers.
pub const HIP_CALLS: u32 = 5;
pub const CALLBACK_MARKERS: u32 = 7;
pub const CALLBACK_MARKER_CONTROL: u32 = 8;
pub const CALLBACK_MARKER_NAMES: u32 = 9;
pub const CALLBACK_CODE_OBJECTS: u32 = 10;
pub const BUFFER_COPIES: u32 = 10;
pub const BUFFER_DISPATCHES: u32 = 11;
pub const OPERATION_CODE_OBJECT: i32 = 1;
pub const OPERATION_KERNEL_SYMBOL: i32 = 2;

#[repr(C)]
pub struct ClientId {
    size: usize,
    pub name: *const c_char,
}

/// `rocprofiler_tool_configure_result_t`.
#[repr(C)]
pub struct Tool {
    pub size: usize,
    pub initialize: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
    pub finalize: extern "C" fn(*mut c_void),
    pub data: usize,
}

#[repr(C)]
pub struct CallbackRecord {
    context: Handle,
    thread: u64,
    pub correlation: u64,
    more_correlation: [u64; 2],
    pub kind: u32,
    pub operation: i32,
    pub phase: u32,
    pub payload: *const c_void,
}

#[repr(C)]
pub struct MarkerArguments {
    size: u64,
    pub first: u64,
    second: u64,
    pub result: u64,
}

#[repr(C)]
pub struct KernelSymbol {
    size: u64,
    pub id: u64,
    pub code_object: u64,
    pub name: *const c_char,
    unused: [u32; 7],
    pub vector_registers: u32,
    more: [u64; 2],
    pub address: u64,
}

#[repr(C)]
pub struct CodeObject {
    size: u64,
    pub id: u64,
    unused: [u64; 5],
    /// What was added to its addresses.
    pub delta: u64,
}

#[repr(C)]
pub struct RecordHeader {
    pub category: u32,
    pub kind: u32,
    pub payload: *const c_void,
}

/// What dispatch and copy records start with.
#[repr(C)]
pub struct Timed {
    pub size: u64,
    kind: u32,
    pub operation: u32,
    pub correlation: u64,
    external_correlation: u64,
    pub thread: u64,
    pub start_ns: u64,
    pub end_ns: u64,
}

#[repr(C)]
pub struct Dispatch {
    timed: Timed,
    pub info: DispatchInfo,
}

#[repr(C)]
pub struct DispatchInfo {
    size: u64,
    pub agent: Handle,
    pub queue: Handle,
    pub kernel: u64,
    pub id: u64,
    pub scratch_bytes: u32,
    pub shared_bytes: u32,
    pub workgroup: [u32; 3],
    pub grid: [u32; 3],
    reserved: [u64; 7],
}

#[repr(C)]
pub struct Copy {
    timed: Timed,
    pub target: Handle,
    pub source: Handle,
    pub bytes: u64,
}

#[repr(C)]
pub struct Agent {
    size: u64,
    pub id: Handle,
    pub kind: u32,
    unused: [u32; 61],
    pub product_name: *const c_char,
    model_name: *const c_char,
    nodes: [u32; 2],
    pub index_in_kind: u32,
    more: [u32; 5],
}

const _: () = assert!(size_of::<CallbackRecord>() == 64 && offset_of!(KernelSymbol, vector_registers) == 60);
const _: () = assert!(offset_of!(KernelSymbol, address) == 80 && offset_of!(CodeObject, delta) == 56);
const _: () =
    assert!(size_of::<Dispatch>() == 184 && offset_of!(Dispatch, info.grid) == 116 && offset_of!(Copy, bytes) == 72);
const _: () = assert!(size_of::<Agent>() == 312 && offset_of!(Agent, index_in_kind) == 288);

pub type Callback = unsafe extern "C" fn(CallbackRecord, *mut u64, *mut c_void);
pub type BufferCallback = unsafe extern "C" fn(Handle, Handle, *const *const RecordHeader, usize, *mut c_void, u64);
pub type AgentsCallback = unsafe extern "C" fn(u32, *const *const Agent, usize, *mut c_void) -> c_int;

function_table!(Sdk {
    rocprofiler_create_context(*mut Handle);
    rocprofiler_start_context(Handle);
    rocprofiler_stop_context(Handle);
    rocprofiler_create_buffer(Handle, usize, usize, u32, BufferCallback, *mut c_void, *mut Handle);
    rocprofiler_flush_buffer(Handle);
    rocprofiler_configure_buffer_tracing_service(Handle, u32, *const i32, usize, Handle);
    rocprofiler_configure_callback_tracing_service(Handle, u32, *const i32, usize, Callback, *mut c_void);
    rocprofiler_query_buffer_tracing_kind_operation_name(u32, i32, *mut *const c_char, *mut u64);
    rocprofiler_query_available_agents(u32, AgentsCallback, usize, *mut c_void);
});

function_table!(Versioned {
    rocprofiler_get_version(*mut u32, *mut u32, *mut u32);
});

pub struct Gpu {
    pub agent: Handle,
    pub index: u32,
    pub name: String,
}

pub struct Library {
    pub api: Sdk,
    /// Its version and path.
    pub about: String,
    handle: usize,
    minor: u32,
}

impl Library {
    /// The library that holds `address`, or else the one that is loaded.
    pub(in crate::gpu) fn at(address: usize) -> Result<Self, String> {
        let loaded = |name| library::open(name, libc::RTLD_NOLOAD);
        let library = library::path_of(address).and_then(loaded).or_else(|| loaded(c"librocprofiler-sdk.so.1"));
        let library = library.ok_or("librocprofiler-sdk.so.1 is not loaded")?;
        let [mut major, mut minor, mut patch] = [0; 3];
        let get_version = Versioned::from_library(library)?.rocprofiler_get_version;
        // SAFETY: three valid pointers.
        unsafe { get_version(&mut major, &mut minor, &mut patch) };
        let path = library::shown_path_of(get_version as usize);
        let about = format!("rocprofiler-sdk {major}.{minor}.{patch}, from {path}");
        if major != 1 {
            return Err(format!("{about}, has other records than 1.x; use ROCm 7"));
        }
        Ok(Library { api: Sdk::from_library(library)?, about, handle: library as usize, minor })
    }

    pub(super) fn handle(&self) -> *mut c_void {
        self.handle as *mut c_void
    }

    /// That interface is experimental, and its callback has changed since 1.0 with no size to tell by.
    pub fn check_thread_trace(&self) -> Result<(), String> {
        let remedy = "use ROCm 7.0, or record with `rocprofv3 --att` and convert its files";
        match self.minor {
            0 => Ok(()),
            _ => Err(format!("{}, may have another thread-trace interface than 1.0; {remedy}", self.about)),
        }
    }
}

impl Sdk {
    pub fn gpus(&self) -> Result<Vec<Gpu>, String> {
        unsafe extern "C" fn collect(_: u32, agents: *const *const Agent, count: usize, gpus: *mut c_void) -> c_int {
            // SAFETY: the SDK passes that many agents, each with a C string or null as its name, and the vector below.
            unsafe {
                for agent in array(agents, count).iter().filter_map(|it| it.as_ref()).filter(|it| it.kind == AGENT_GPU)
                {
                    let name = String::from_utf8_lossy(bytes(agent.product_name)).into();
                    (*gpus.cast::<Vec<Gpu>>()).push(Gpu { agent: agent.id, index: agent.index_in_kind, name });
                }
            }
            SUCCESS
        }
        let mut gpus = Vec::new();
        // SAFETY: the callback runs during the call.
        let status = unsafe {
            (self.rocprofiler_query_available_agents)(1, collect, size_of::<Agent>(), (&raw mut gpus).cast())
        };
        check("query_available_agents", status).map(|()| gpus)
    }

    pub(super) fn new_context(&self) -> Result<Handle, String> {
        let mut context = 0;
        // SAFETY: a valid pointer.
        check("create_context", unsafe { (self.rocprofiler_create_context)(&mut context) }).map(|()| context)
    }

    /// The callback gets `tag` as its pointer.
    pub(super) fn new_buffer(&self, context: Handle, callback: BufferCallback, tag: u64) -> Result<Handle, String> {
        let (create, mut buffer) = (self.rocprofiler_create_buffer, 0);
        // SAFETY: a valid pointer, and a callback that lives as long as the process.
        let status = unsafe {
            create(context, BUFFER_BYTES, BUFFER_BYTES / 2, POLICY_LOSSLESS, callback, tag as _, &mut buffer)
        };
        check("create_buffer", status).map(|()| buffer)
    }
}

pub fn check(call: &str, status: c_int) -> Result<(), String> {
    if status == SUCCESS { Ok(()) } else { Err(format!("rocprofiler_{call} failed with status {status}")) }
}
