//! CUPTI's profiling functions, which each take one struct that starts with its size and a null pointer. They are
//! looked up on first use, so that a CUPTI which lacks them can still trace.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::cupti::{Cupti, OUT_OF_MEMORY, Status};

pub type Handle = *mut c_void;

pub trait Parameters: Sized {
    const FUNCTION: &'static CStr;
    /// Up to the end of the last field, which is how CUPTI tells versions apart.
    const BYTES: usize;

    fn address() -> &'static OnceLock<usize>;

    fn name() -> &'static str {
        Self::FUNCTION.to_str().unwrap_or_default()
    }
}

/// Declares the struct of each function, without its first two fields.
macro_rules! parameters {
    ($($function:ident($name:ident { $($field:ident: $type:ty),* $(,)? });)*) => {$(
        #[repr(C)]
        #[derive(Default)]
        pub struct $name { $(pub $field: $type,)* }

        impl $crate::gpu::cuda::parameters::Parameters for $name {
            const FUNCTION: &std::ffi::CStr = $crate::sys::c_name!($function);
            const BYTES: usize = *[0, $(std::mem::offset_of!($name, $field) + size_of::<$type>()),*].last().unwrap();

            fn address() -> &'static std::sync::OnceLock<usize> {
                static ADDRESS: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
                &ADDRESS
            }
        }
    )*};
}

pub(super) use parameters;

#[repr(C)]
struct Headed<P> {
    bytes: usize,
    private: Handle,
    parameters: P,
}

impl Cupti {
    /// Returns the struct as the function left it.
    ///
    /// # Safety
    /// The fields must be what CUPTI's header asks for.
    pub(super) unsafe fn call<P: Parameters>(&self, parameters: P) -> Result<P, String> {
        // SAFETY: as the caller promises.
        let (parameters, status) = unsafe { self.attempt(parameters)? };
        self.check(P::name(), status).map(|()| parameters)
    }

    /// The same for a function that empties a buffer of the hardware's. Also returns whether that overflowed, which
    /// these functions report as a lack of memory.
    pub(super) unsafe fn drain<P: Parameters>(&self, parameters: P) -> Result<(P, bool), String> {
        // SAFETY: as the caller promises.
        match unsafe { self.attempt(parameters)? } {
            (parameters, OUT_OF_MEMORY) => Ok((parameters, true)),
            (parameters, status) => self.check(P::name(), status).map(|()| (parameters, false)),
        }
    }

    unsafe fn attempt<P: Parameters>(&self, parameters: P) -> Result<(P, Status), String> {
        // SAFETY: the library stays loaded, and the name is a C string.
        let address =
            *P::address().get_or_init(|| unsafe { libc::dlsym(self.library as Handle, P::FUNCTION.as_ptr()) as usize });
        if address == 0 {
            return Err(format!("CUPTI is too old to have {}; use that of CUDA 12.6 or later", P::name()));
        }
        let mut headed = Headed { bytes: size_of::<Headed<()>>() + P::BYTES, private: null_mut(), parameters };
        // SAFETY: this is the signature of each such function.
        let status = unsafe {
            std::mem::transmute::<usize, unsafe extern "C" fn(*mut Headed<P>) -> Status>(address)(&mut headed)
        };
        Ok((headed.parameters, status))
    }
}
