//! The library that works for tracebus on the program's own threads, and whose locks must not be reported.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static START: AtomicUsize = AtomicUsize::new(0);
static LENGTH: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
pub fn contains(address: usize) -> bool {
    address.wrapping_sub(START.load(Relaxed)) < LENGTH.load(Relaxed)
}

/// Marks the loaded segment that holds this function.
pub fn mark(function: *const c_void) {
    unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, function: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, with that many program headers.
        let (object, segments) =
            unsafe { (&*object, std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into())) };
        for segment in segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD) {
            let start = object.dlpi_addr.wrapping_add(segment.p_vaddr) as usize;
            if (function as usize).wrapping_sub(start) < segment.p_memsz as usize {
                START.store(start, Relaxed);
                LENGTH.store(segment.p_memsz as usize, Relaxed);
                return 1;
            }
        }
        0
    }
    // SAFETY: the callback only compares the pointer that it is given.
    unsafe { libc::dl_iterate_phdr(Some(visit), function.cast_mut()) };
}
