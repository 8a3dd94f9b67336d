//! The part of NVIDIA's CUPTI that tracing needs, the same in CUDA 12 and 13.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::offset_of;
use std::ops::Deref;
use std::sync::OnceLock;

use super::driver::toolkit_library;
use crate::clock::boottime_ns;
use crate::gpu::library::{self, function_table, open, shown_path_of};
use crate::protocol::variables;
use crate::sys;

pub type Status = c_int;
pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 8;
pub const NO_MORE_RECORDS: Status = 12;
pub const NOT_INITIALIZED: Status = 15;
const HARDWARE_BUSY: Status = 26;
const INSUFFICIENT_PRIVILEGES: Status = 35;
pub const DOMAIN_DRIVER_API: u32 = 1;
pub const DOMAIN_RUNTIME_API: u32 = 2;
pub const DOMAIN_RESOURCE: u32 = 3;
pub const DOMAIN_STATE: u32 = 6;
pub const FATAL_ERROR: u32 = 1;
pub const CONTEXT_CREATED: u32 = 1;
pub const CONTEXT_ENDS: u32 = 2;
pub const MODULE_LOADED: u32 = 6;
pub const API_ENTER: u32 = 0;
pub const KIND_COPY: u32 = 1;
pub const KIND_MEMSET: u32 = 2;
pub const KIND_CONCURRENT_KERNEL: u32 = 10;
pub const KIND_PEER_COPY: u32 = 22;
pub const FLUSH_FORCED: u32 = 1;

pub const PERMISSION_REMEDY: &str =
    "run as root, or load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0; give a container CAP_SYS_ADMIN";

/// `CUpti_ResourceData`.
#[repr(C)]
pub struct ResourceData {
    pub context: *mut c_void,
    stream: *mut c_void,
    pub module: *const ModuleData,
}

/// `CUpti_ModuleResourceData`.
#[repr(C)]
pub struct ModuleData {
    id: u32,
    pub bytes: usize,
    pub cubin: *const u8,
}

/// `CUpti_StateData`.
#[repr(C)]
pub struct StateData {
    pub status: Status,
    pub message: *const c_char,
}

/// `CUpti_CallbackData`.
#[repr(C)]
pub struct CallbackData {
    pub site: u32,
    pub function_name: *const c_char,
    pub parameters: *const c_void,
    pub result: *const c_int,
    pub symbol_name: *const c_char,
    pub context: *mut c_void,
    pub context_uid: u32,
    /// Kept from the enter callback to the exit callback.
    pub correlation_data: *mut u64,
    pub correlation: u32,
}

/// The prefix that `CUpti_ActivityKernel9` and all later versions share.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct KernelRecord {
    pub kind: u32,
    configuration: u16,
    pub registers: u16,
    cache_configuration: [u32; 2],
    pub start_ns: u64,
    pub end_ns: u64,
    completed_ns: u64,
    pub device: u32,
    context: u32,
    pub stream: u32,
    pub blocks: [u32; 3],
    pub block: [u32; 3],
    pub static_shared_bytes: u32,
    pub dynamic_shared_bytes: u32,
    pub local_bytes_per_thread: u32,
    local_bytes: u32,
    pub correlation: u32,
    grid_id: i64,
    pub name: *const c_char,
    unused: [u32; 11],
    pub graph: u32,
}

/// The prefix of the records of copies, copies between devices, and memsets.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TransferRecord {
    pub kind: u32,
    /// Not for a memset.
    pub direction: u8,
    pub bytes: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    pub device: u32,
    context: u32,
    pub stream: u32,
    /// The correlation id comes first; between devices, after the device and context of both ends.
    pub rest: [u32; 5],
}

const _: () = assert!(offset_of!(TransferRecord, rest) == 44);
const _: () = assert!(offset_of!(CallbackData, correlation) == 64 && offset_of!(KernelRecord, graph) == 156);

pub type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const c_void);
pub type BufferRequested = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
pub type BufferCompleted = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

function_table!(Tracing {
    cuptiGetTimestamp(*mut u64);
    cuptiGetDeviceId(*mut c_void, *mut u32);
    cuptiGetVersion(*mut u32);
    cuptiGetResultString(Status, *mut *const c_char);
    cuptiSubscribe(*mut *mut c_void, Callback, *mut c_void);
    cuptiUnsubscribe(*mut c_void);
    cuptiGetCallbackName(u32, u32, *mut *const c_char);
    cuptiEnableDomain(u32, *mut c_void, u32);
    cuptiEnableCallback(u32, *mut c_void, u32, u32);
    cuptiActivityRegisterTimestampCallback(extern "C" fn() -> u64);
    cuptiActivityRegisterCallbacks(BufferRequested, BufferCompleted);
    cuptiActivityEnable(u32);
    cuptiActivityDisable(u32);
    cuptiActivityFlushAll(u32);
    cuptiActivityGetNextRecord(*mut u8, usize, *mut *mut u32);
    cuptiActivityGetNumDroppedRecords(*mut c_void, u32, *mut usize);
});

pub struct Cupti {
    pub library: usize,
    tracing: Tracing,
}

impl Deref for Cupti {
    type Target = Tracing;

    fn deref(&self) -> &Tracing {
        &self.tracing
    }
}

impl Cupti {
    pub fn shared() -> Result<&'static Self, String> {
        static SHARED: OnceLock<Result<Cupti, String>> = OnceLock::new();
        SHARED.get_or_init(Cupti::load).as_ref().map_err(String::clone)
    }

    /// Prefers the copy that the program has loaded: a second one in the same process cannot work.
    fn load() -> Result<Self, String> {
        const NAMES: [&CStr; 2] = [c"libcupti.so.13", c"libcupti.so.12"];
        let library =
            match (NAMES.iter().find_map(|name| open(name, libc::RTLD_NOLOAD)), sys::variable(variables::CUPTI)) {
                (Some(loaded), _) => loaded,
                (None, Some(path)) => open(path, 0).ok_or(format!("{} cannot be loaded", path.to_string_lossy()))?,
                (None, None) => toolkit_library(&NAMES).ok_or("libcupti.so.13 and libcupti.so.12 were not found")?,
            };
        Ok(Cupti { library: library as usize, tracing: Tracing::from_library(library)? })
    }

    pub fn describe(&self) -> String {
        let mut version = 0;
        // SAFETY: a valid pointer.
        unsafe { (self.cuptiGetVersion)(&mut version) };
        let path = shown_path_of(self.cuptiGetVersion as usize);
        format!("CUPTI API version {version}, from {path}")
    }

    /// Turns a status into an error that names the call, and the remedy if there is one.
    pub fn check(&self, call: &str, status: Status) -> Result<(), String> {
        library::check(call, status, self.cuptiGetResultString).map_err(|reason| match status {
            INSUFFICIENT_PRIVILEGES => format!("{reason}; {PERMISSION_REMEDY}"),
            HARDWARE_BUSY => {
                format!("{reason}; stop the other profiler that uses this GPU, or `dcgmi profile --pause`")
            }
            _ => reason,
        })
    }

    pub fn device_of(&self, context: *mut c_void) -> Result<u32, String> {
        let mut device = 0;
        // SAFETY: a valid pointer. CUPTI refuses a context that it does not know.
        self.check("cuptiGetDeviceId", unsafe { (self.cuptiGetDeviceId)(context, &mut device) }).map(|()| device)
    }

    /// Trace time minus CUPTI's.
    pub fn clock_offset_ns(&self) -> i64 {
        let attempt = || {
            let (before_ns, mut time_ns) = (boottime_ns(), 0);
            // SAFETY: a valid pointer.
            unsafe { (self.cuptiGetTimestamp)(&mut time_ns) };
            let after_ns = boottime_ns();
            (after_ns - before_ns, before_ns.midpoint(after_ns).wrapping_sub(time_ns) as i64)
        };
        attempt().min(attempt()).min(attempt()).1
    }
}
