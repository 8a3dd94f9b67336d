//! The real functions behind the hooks.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::keeping_errno;

/// The function that a hook stands in front of, found on first use.
#[repr(C)]
pub struct Next {
    /// First, so that an export can jump through it.
    address: AtomicPtr<c_void>,
    name: &'static CStr,
}

impl Next {
    pub const fn new(name: &'static CStr) -> Self {
        Next { name, address: AtomicPtr::new(ptr::null_mut()) }
    }

    #[inline(always)]
    pub fn address(&self) -> *mut c_void {
        let address = self.address.load(Relaxed);
        if address.is_null() { self.resolve() } else { address }
    }

    /// Null before the first lookup.
    pub fn if_found(&self) -> *mut c_void {
        self.address.load(Relaxed)
    }

    #[cold]
    fn resolve(&self) -> *mut c_void {
        // SAFETY: both arguments are C strings.
        let address = keeping_errno(|| unsafe {
            // Before glibc 2.36, `dlsym` returns the old condition variables, whose objects differ.
            let name = self.name.to_bytes();
            if cfg!(target_arch = "x86_64") && name.starts_with(b"pthread_cond_") && !name.ends_with(b"clockwait") {
                libc::dlvsym(libc::RTLD_NEXT, self.name.as_ptr(), c"GLIBC_2.3.2".as_ptr())
            } else {
                libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr())
            }
        });
        self.address.store(address, Relaxed);
        address
    }
}

/// Declares a module `next` with the real function for each signature, and `next::resolve_all`.
///
/// The calls may unwind, since that is how glibc cancels a thread.
macro_rules! next_functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        #[allow(non_upper_case_globals)]
        pub mod next {
            use super::*;

            mod found {
                $(pub static $name: $crate::sys::Next = $crate::sys::Next::new($crate::sys::c_name!($name));)*
            }

            $(
                #[inline(always)]
                pub unsafe fn $name($($argument: $type),*) -> $result {
                    type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
                    // SAFETY: the symbol has this signature, and the caller keeps its contract.
                    unsafe { std::mem::transmute::<*mut std::ffi::c_void, Function>(found::$name.address())($($argument),*) }
                }
            )*

            /// Looks everything up now, since `dlsym` is not safe in a signal handler or after `vfork`.
            pub fn resolve_all() {
                $(found::$name.address();)*
            }
        }
    };
}

macro_rules! c_name {
    ($name:ident) => {
        match std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
            Ok(name) => name,
            Err(_) => unreachable!(),
        }
    };
}

pub(crate) use {c_name, next_functions};
