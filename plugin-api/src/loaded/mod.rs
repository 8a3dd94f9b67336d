//! A Rust plugin's side of the C interface.

#![allow(unsafe_code)]

mod emitter;
mod export;

pub use emitter::{Emitter, EmitterKind, ProgramCollector, Ticks};
pub use export::collector_table;

/// Makes a `cdylib` a plugin that a profile can load: it offers every collector that the crate registers.
#[macro_export]
macro_rules! export_plugin {
    () => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        extern "C" fn tracebus_plugin(index: u32) -> *const $crate::abi::Collector {
            $crate::collector_table(index)
        }
    };
}

/// The text up to any NUL, as C takes it.
fn c_text(text: impl AsRef<[u8]>) -> std::ffi::CString {
    std::ffi::CString::new(text.as_ref().split(|&byte| byte == 0).next().unwrap_or_default()).unwrap_or_default()
}
