//! The next library may be loaded at the same addresses, and must not inherit this one's locks or symbols.

use std::ffi::{c_int, c_void};

use super::origins;
use crate::hooks::libraries;
use crate::stack;
use crate::sys::next_functions;

/// The start of glibc's `link_map`, which a handle points to.
#[repr(C)]
pub struct Library {
    bias: usize,
    name: *const c_void,
    dynamic_section: usize,
}

next_functions! {
    fn dlclose(library: *const Library) -> c_int;
}

pub unsafe extern "C-unwind" fn dlclose(library: *const Library) -> c_int {
    // SAFETY: the program passed a handle, which is read before it is closed.
    unsafe {
        let inside = library.as_ref().map_or(0, |library| library.dynamic_section);
        let (span, result) = (libraries::span_of(inside), next::dlclose(library));
        if let Some(span) = span.filter(|_| libraries::span_of(inside).is_none()) {
            origins::remove_within(span);
            stack::forget_maps();
        }
        result
    }
}
