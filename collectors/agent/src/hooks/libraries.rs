//! Libraries whose threads or locks are not the program's.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tracebus_abi::bytes;

/// The library that works for tracebus on the program's own threads.
static TOOL_START: AtomicUsize = AtomicUsize::new(0);
static TOOL_LENGTH: AtomicUsize = AtomicUsize::new(0);
static MAY_SEARCH: AtomicBool = AtomicBool::new(true);

#[inline(always)]
pub fn is_tool_code(address: usize) -> bool {
    address.wrapping_sub(TOOL_START.load(Relaxed)) < TOOL_LENGTH.load(Relaxed)
}

unsafe extern "C" {
    // The linker defines these for each library.
    static __ehdr_start: u8;
    static _etext: u8;
    static _end: u8;
}

pub fn is_agent_code(address: usize) -> bool {
    (agent_span().start..(&raw const _etext) as usize).contains(&address)
}

/// The agent's code and data.
pub fn agent_span() -> Range<usize> {
    (&raw const __ehdr_start) as usize..(&raw const _end) as usize
}

pub fn mark_as_tool_code(function: usize) {
    if let Some(Loaded { segment, .. }) = find(function) {
        TOOL_START.store(segment.start, Relaxed);
        TOOL_LENGTH.store(segment.len(), Relaxed);
    }
}

/// The name of the file that holds the code at an address; empty if that is unknown.
pub fn file_of(address: usize) -> &'static [u8] {
    let path = find_if_safe(address).map_or(&[][..], |file| file.path);
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

/// All addresses of the file that is loaded at an address.
pub fn span_of(address: usize) -> Option<Range<usize>> {
    find_if_safe(address).map(|file| file.span)
}

/// ROCm's endless threads crash TensorFlow if a tool wraps them.
pub fn is_rocm_runtime(file: &[u8]) -> bool {
    [&b"libhsa-runtime64"[..], b"librocprofiler-sdk", b"libamdhip64"].iter().any(|name| file.starts_with(name))
}

/// In a forked child, the loader's list may be locked for good. One that has loaded ROCm has shown that it is not.
pub fn allow_search(allowed: bool) {
    MAY_SEARCH.store(allowed, Relaxed);
}

struct Loaded {
    path: &'static [u8],
    /// The one that holds the address.
    segment: Range<usize>,
    span: Range<usize>,
}

type Found = Option<Loaded>;

fn find_if_safe(address: usize) -> Found {
    MAY_SEARCH.load(Relaxed).then(|| find(address)).flatten()
}

/// Unlike `dladdr`, this does not wait for the constructors that another thread runs.
fn find(address: usize) -> Found {
    unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, with that many program headers, and our pointer.
        unsafe {
            let (object, (address, found)) = (&*object, &mut *search.cast::<(usize, Found)>());
            let segments = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
            let ranges = segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD).map(|segment| {
                let start = object.dlpi_addr.wrapping_add(segment.p_vaddr) as usize;
                start..start + segment.p_memsz as usize
            });
            *found = ranges.clone().find(|range| range.contains(address)).map(|segment| {
                let span = ranges.fold(segment.clone(), |all, it| all.start.min(it.start)..all.end.max(it.end));
                Loaded { path: bytes(object.dlpi_name), segment, span }
            });
            found.is_some().into()
        }
    }
    let mut search: (usize, Found) = (address, None);
    // SAFETY: the callback takes the pointer as this type.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}
