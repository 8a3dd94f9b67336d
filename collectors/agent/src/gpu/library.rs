//! Vendors' libraries, which are never linked.

use std::ffi::{CStr, c_char, c_int, c_void};

/// Declares a struct of functions that each return a status, and `from_library` to find them.
macro_rules! function_table {
    ($table:ident { $($name:ident($($type:ty),*);)* }) => {
        #[allow(non_snake_case)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($type),*) -> std::ffi::c_int,)*
        }

        impl $table {
            pub(crate) fn from_library(library: *mut std::ffi::c_void) -> Result<Self, String> {
                // SAFETY: each symbol has the signature that its vendor's header gives it.
                unsafe {
                    Ok($table {
                        $($name: std::mem::transmute::<*mut std::ffi::c_void, Option<unsafe extern "C" fn($($type),*) -> std::ffi::c_int>>(
                            libc::dlsym(library, $crate::sys::c_name!($name).as_ptr()),
                        ).ok_or(concat!("the library is too old to have ", stringify!($name)))?,)*
                    })
                }
            }
        }
    };
}

pub(super) use function_table;

/// Turns the status of one of NVIDIA's functions into an error that names it.
pub fn check(
    call: &str,
    status: c_int,
    describe: unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int,
) -> Result<(), String> {
    if status == 0 {
        return Ok(());
    }
    let mut text = c"unknown error".as_ptr();
    // SAFETY: the library stores a static C string, or leaves ours.
    let text = unsafe {
        describe(status, &mut text);
        tracebus_abi::bytes(text)
    };
    Err(format!("{call} failed with {} ({status})", String::from_utf8_lossy(text)))
}

pub fn open(name: &CStr, flags: c_int) -> Option<*mut c_void> {
    // SAFETY: the name is a C string. The library stays loaded.
    Some(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags) }).filter(|library| !library.is_null())
}

/// The file that holds the code at an address.
pub fn path_of(address: usize) -> Option<&'static CStr> {
    // SAFETY: all zeros is a valid `Dl_info`, and the loader fills in a C string of its own.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(address as *const c_void, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| CStr::from_ptr(info.dli_fname))
    }
}

/// The same for a message; empty if unknown.
pub fn shown_path_of(address: usize) -> String {
    path_of(address).unwrap_or_default().to_string_lossy().into_owned()
}

/// The function that `caller` would have reached without the agent, even in a library that it loaded privately.
pub fn meant_by(caller: usize, name: &CStr) -> Option<*mut c_void> {
    let own_library = || path_of(caller).and_then(|path| open(path, libc::RTLD_NOLOAD));
    // SAFETY: the name is a C string, and each handle is valid.
    let find = |library| Some(unsafe { libc::dlsym(library, name.as_ptr()) }).filter(|it| !it.is_null());
    let is_ours = |function: &*mut c_void| path_of(*function as usize) == path_of(meant_by as *const () as usize);
    find(libc::RTLD_NEXT).or_else(|| find(own_library()?)).filter(|function| !is_ours(function))
}
