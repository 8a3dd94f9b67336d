//! The part of NVIDIA's CUPTI that tracing needs, the same in CUDA 12 and 13.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::offset_of;

use crate::gpu::library::{function_table, open, shown_path_of};
use crate::protocol::variables;
use crate::sys;

pub type Status = c_int;
pub const SUCCESS: Status = 0;
pub const NOT_INITIALIZED: Status = 15;
pub const DOMAIN_DRIVER_API: u32 = 1;
pub const DOMAIN_RUNTIME_API: u32 = 2;
pub const API_ENTER: u32 = 0;
pub const KIND_COPY: u32 = 1;
pub const KIND_MEMSET: u32 = 2;
pub const KIND_CONCURRENT_KERNEL: u32 = 10;
pub const KIND_PEER_COPY: u32 = 22;
pub const FLUSH_FORCED: u32 = 1;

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

function_table!(Cupti {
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

function_table!(Driver {
    cuDeviceGetName(*mut c_char, c_int, c_int);
});

impl Cupti {
    /// Prefers the copy that the program has loaded: a second one in the same process cannot work.
    pub fn load() -> Result<Self, String> {
        const NAMES: [&CStr; 2] = [c"libcupti.so.13", c"libcupti.so.12"];
        let in_toolkit = || {
            let roots = [c"CUDA_HOME", c"CUDA_PATH"].into_iter().filter_map(sys::variable).chain([c"/usr/local/cuda"]);
            let folders = roots.flat_map(|root| ["/lib64/", "/extras/CUPTI/lib64/"].map(|folder| (root, folder)));
            folders.flat_map(|place| NAMES.map(|name| (place, name))).find_map(|((root, folder), name)| {
                open(&CString::new([root.to_bytes(), folder.as_bytes(), name.to_bytes()].concat()).ok()?, 0)
            })
        };
        let library = match (NAMES.iter().find_map(|name| open(name, libc::RTLD_NOLOAD)), sys::variable(variables::CUPTI)) {
            (Some(loaded), _) => loaded,
            (None, Some(path)) => open(path, 0).ok_or(format!("{} cannot be loaded", path.to_string_lossy()))?,
            (None, None) => NAMES.iter().find_map(|name| open(name, 0)).or_else(in_toolkit).ok_or(
                "libcupti.so.13 and libcupti.so.12 were not found; set collectors.gpu-dispatch.cupti to the path of one",
            )?,
        };
        Cupti::from_library(library)
    }

    pub fn describe(&self) -> String {
        let mut version = 0;
        // SAFETY: a valid pointer.
        unsafe { (self.cuptiGetVersion)(&mut version) };
        let path = shown_path_of(self.cuptiGetVersion as usize);
        format!("CUPTI API version {version}, from {path}")
    }

    /// Turns a status into an error that names the call.
    pub fn check(&self, call: &str, status: Status) -> Result<(), String> {
        if status == SUCCESS {
            return Ok(());
        }
        let mut text = c"unknown error".as_ptr();
        // SAFETY: CUPTI stores a static C string, or leaves ours.
        let text = unsafe {
            (self.cuptiGetResultString)(status, &mut text);
            CStr::from_ptr(text)
        };
        Err(format!("{call} failed with {} ({status})", text.to_string_lossy()))
    }
}

/// The product name of a device; empty if the driver does not say.
pub fn device_name(ordinal: u32) -> Vec<u8> {
    let mut name = [0u8; 256];
    if let Some(Ok(driver)) = open(c"libcuda.so.1", libc::RTLD_NOLOAD).map(Driver::from_library) {
        // SAFETY: the driver writes at most the length given.
        unsafe { (driver.cuDeviceGetName)(name.as_mut_ptr().cast(), 255, ordinal as c_int) };
    }
    name.into_iter().take_while(|&byte| byte != 0).collect()
}
