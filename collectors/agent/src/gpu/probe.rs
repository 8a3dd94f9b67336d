//! What `tracebus doctor` asks of the vendors' libraries. This runs in its process, never in a program.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

use super::library::{function_table, open, shown_path_of};
use crate::sys;

pub use super::cuda::find_cupti;

/// What is missing, and what to do about it.
pub type Lack = (String, &'static str);

function_table!(OpenCl {
    clGetPlatformIDs(u32, *mut c_void, *mut u32);
});

/// The path of the OpenCL loader, and its number of platforms.
pub fn opencl_loader() -> Option<(String, u32)> {
    let (api, mut platforms) = (OpenCl::from_library(open(c"libOpenCL.so.1", 0)?).ok()?, 0);
    // SAFETY: a valid pointer, and no list is asked for.
    unsafe { (api.clGetPlatformIDs)(0, null_mut(), &mut platforms) };
    Some((shown_path_of(api.clGetPlatformIDs as usize), platforms))
}

/// rocprofiler-sdk, or why it is of no use.
pub fn rocm_library() -> Result<super::rocm::Library, String> {
    const NAME: &CStr = c"librocprofiler-sdk.so.1";
    let roots = sys::variable(c"ROCM_PATH").into_iter().chain([c"/opt/rocm"]);
    let mut paths = roots.filter_map(|root| CString::new([root.to_bytes(), b"/lib/", NAME.to_bytes()].concat()).ok());
    open(NAME, 0).or_else(|| paths.find_map(|path| open(&path, 0))).ok_or("librocprofiler-sdk.so.1 was not found")?;
    super::rocm::Library::at(0)
}
