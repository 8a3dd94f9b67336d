//! OpenCL, as a layer of the ICD loader.
//!
//! Every queue gets profiling, and every command an event whose callback reads its times. The program sees
//! neither.

mod pending;
mod queues;
mod table;
mod work;

use std::ffi::c_void;
use std::ptr::{self, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use super::{guarded, intern, report_problem};
use crate::config::{self, GpuCalls};
use crate::sys;
use table::Next;

type Handle = *mut c_void;
type Status = i32;
type GetInfo = unsafe extern "C" fn(Handle, u32, usize, *mut c_void, *mut usize) -> Status;
type Sizes = *const usize;

const SUCCESS: Status = 0;
const INVALID_VALUE: Status = -30;
const LAYER_API_VERSION: u32 = 0x4240;

static NEXT: OnceLock<Next> = OnceLock::new();
static RUNTIME_PID: AtomicI32 = AtomicI32::new(0);

fn next() -> &'static Next {
    NEXT.get().expect("hooks are installed only after the table is read")
}

/// Answers a `clGet*Info` query with `bytes`.
unsafe fn answer(bytes: &[u8], size: usize, value: *mut c_void, size_out: *mut usize) -> Status {
    if !value.is_null() && size < bytes.len() {
        return INVALID_VALUE;
    }
    // SAFETY: each pointer is null or valid, and the size was checked.
    unsafe {
        size_out.as_mut().into_iter().for_each(|size| *size = bytes.len());
        if !value.is_null() {
            ptr::copy_nonoverlapping(bytes.as_ptr(), value.cast(), bytes.len());
        }
    }
    SUCCESS
}

/// `clGetLayerInfo`.
pub unsafe extern "C" fn layer_info(name: u32, size: usize, value: *mut c_void, size_out: *mut usize) -> Status {
    if name != LAYER_API_VERSION {
        return INVALID_VALUE;
    }
    // SAFETY: the loader's arguments are passed on.
    unsafe { answer(&100u32.to_ne_bytes(), size, value, size_out) }
}

/// `clDeinitLayer`, without which newer loaders refuse a layer.
pub extern "C" fn finalize() -> Status {
    pending::at_exit();
    SUCCESS
}

/// A library is starting a thread. If it is an OpenCL runtime, its loader must have loaded us by the end.
pub(crate) fn notice_thread_of(library: &[u8]) {
    const RUNTIMES: [&[u8]; 5] = [b"libpocl", b"libnvidia-opencl", b"libamdocl", b"libigdrcl", b"libintelocl"];
    if RUNTIMES.iter().any(|name| library.starts_with(name)) {
        RUNTIME_PID.store(sys::pid(), Relaxed);
    }
}

pub(super) fn drain() {
    pending::drain();
    let wanted = config::get().is_some_and(|config| config.gpu_calls != GpuCalls::Off);
    if wanted && NEXT.get().is_none() && RUNTIME_PID.load(Relaxed) == sys::pid() {
        guarded(|| report_problem("OpenCL is not traced: its loader takes no layers; see `tracebus doctor`", 0));
    }
}

/// `clInitLayer`, and `clInitLayerWithProperties`, whose last argument is of no concern.
pub unsafe extern "C" fn initialize(
    entries: u32,
    table: *const *const c_void,
    entries_out: *mut u32,
    table_out: *mut *const *const c_void,
) -> Status {
    // SAFETY: the loader passes a table of that length, and two valid pointers.
    unsafe {
        let table = std::slice::from_raw_parts(table, entries as usize);
        let ours = table.to_vec().leak();
        if config::get().is_some() {
            match Next::read(table) {
                // A second loader in the same process would need a second `NEXT`.
                Some(next) if NEXT.get().is_none() => {
                    NEXT.get_or_init(|| next);
                    table::install_hooks(ours);
                }
                _ => guarded(|| report_problem("an OpenCL loader is not traced: it is too old, or a second one", 0)),
            }
        }
        (*entries_out, *table_out) = (entries, ours.as_ptr());
    }
    SUCCESS
}

/// The dictionary entry for a string property.
unsafe fn intern_info(get: GetInfo, object: Handle, name: u32) -> u32 {
    let (mut short, mut size) = ([0u8; 128], 0);
    let text = |bytes: &[u8]| intern(bytes.split(|&byte| byte == 0).next().unwrap_or_default());
    // SAFETY: each call writes at most the size given.
    unsafe {
        if get(object, name, short.len(), short.as_mut_ptr().cast(), null_mut()) == SUCCESS {
            return text(&short);
        }
        get(object, name, 0, null_mut(), &mut size);
        let mut long = vec![0u8; size];
        get(object, name, size, long.as_mut_ptr().cast(), null_mut());
        text(&long)
    }
}
