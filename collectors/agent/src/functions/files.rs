//! Follows the files that the process loads, and has each patched before its code runs on a second thread.
//!
//! A hook on `dlopen` would change whose search path it uses, and come after the library's constructors. Instead
//! this replaces the empty function that the loader calls, for debuggers, whenever its list has changed.

use std::cell::UnsafeCell;
use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tracebus_abi::bytes;

use super::memory::{self, ANY_ACCESS, CODE};
use super::patch::{Loaded, Patched};
use super::{hooks, jumps, reported, stubs, writer};
use crate::config::{self, Config, FunctionScope};
use crate::protocol::functions::{Failure, PATCH_BYTES, Subject, jump};
use crate::sys;
use crate::transport::Thread;

/// Only `start` and the holder of the loader's lock write one.
struct File {
    /// The address of its program headers; 0 if the place is free.
    key: AtomicUsize,
    still_loaded: AtomicBool,
    /// Its addresses in memory, if it has functions that report their calls. Only its own code looks further.
    reporting: [AtomicUsize; 2],
    patched: UnsafeCell<Option<Patched>>,
}

// SAFETY: `patched` is written only while none of the file's code can run, and read only for that code.
unsafe impl Sync for File {}

static FILES: [File; 4096] = [const {
    File {
        key: AtomicUsize::new(0),
        still_loaded: AtomicBool::new(false),
        reporting: [const { AtomicUsize::new(0) }; 2],
        patched: UnsafeCell::new(None),
    }
}; 4096];
/// No place at or past this one has been used.
static PLACES: AtomicUsize = AtomicUsize::new(0);

/// glibc's `r_debug`.
#[repr(C)]
struct LoaderState {
    version: c_int,
    files: *const c_void,
    on_change: usize,
    /// 0 when the list is consistent.
    state: c_int,
}

unsafe extern "C" {
    static _r_debug: LoaderState;
    static program_invocation_name: *const c_char;
}

/// Called by the constructor, and before the first thread starts, which a library's constructor may do earlier.
pub fn start() {
    static STARTED: AtomicBool = AtomicBool::new(false);
    if STARTED.load(Relaxed) || !sys::has_environment() || STARTED.swap(true, Relaxed) {
        return;
    }
    jumps::next::resolve_all();
    reported::next::resolve_all();
    if let Some(config) = config::get() {
        scan(config);
        if config.function_scope == FunctionScope::Libraries && watch_loader().is_none() {
            writer::report(Failure::Loader, b"a program");
        }
    }
}

/// A forked child has its parent's patches, and the recorder knows it as a new process.
pub fn after_fork() {
    if stubs::are_in_use() {
        // SAFETY: no other thread exists.
        let patched = used().iter().filter_map(|file| unsafe { (*file.patched.get()).as_ref() });
        sys::with_signals_blocked(|| {
            Thread::current().as_tool(|| {
                stubs::announce();
                patched.for_each(Patched::announce);
            });
        });
    }
}

fn watch_loader() -> Option<()> {
    // SAFETY: the loader defines the variable, and the function lies in its code. No other thread exists yet.
    unsafe {
        let at = (&raw const _r_debug.on_change).read_volatile();
        let code = Some(at).filter(|at| *at != 0 && at % 16 == 0).map(|at| &*(at as *const [u8; 16]))?;
        // Nothing but a return, perhaps after `endbr64`, and then padding.
        let (endbr64, padding) = ([0xf3, 0x0f, 0x1e, 0xfa], [0x66, 0x0f, 0x90, 0xcc]);
        matches!(code.strip_prefix(&endbr64).unwrap_or(code), [0xc3, next, ..] if padding.contains(next))
            .then_some(())?;
        let patch = jump(at as u64, on_change as *const () as u64)?;
        memory::protect(at..at + PATCH_BYTES, ANY_ACCESS).ok()?;
        *(at as *mut [u8; PATCH_BYTES]) = patch;
        memory::protect(at..at + PATCH_BYTES, CODE).ok()
    }
}

extern "C" fn on_change() {
    // SAFETY: the loader defines the variable, and calls this with its lock held.
    if let (0, Some(config)) = (unsafe { (&raw const _r_debug.state).read_volatile() }, config::get()) {
        scan(config);
    }
}

fn used() -> &'static [File] {
    &FILES[..PLACES.load(Acquire)]
}

fn scan(config: &Config) {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, config: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, with that many program headers, and our pointer.
        let (file, name, config) = unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            (Loaded { bias: (*info).dlpi_addr as usize, headers }, bytes((*info).dlpi_name), &*config.cast::<Config>())
        };
        match used().iter().find(|known| known.key.load(Relaxed) == file.headers.as_ptr() as usize) {
            Some(known) => known.still_loaded.store(true, Relaxed),
            None if config.function_scope == FunctionScope::Rewritten && file.own_area().is_none() => {}
            None => sys::with_signals_blocked(|| add(&file, name, config)),
        }
        // The program comes first.
        (config.function_scope != FunctionScope::Libraries).into()
    }
    used().iter().for_each(|file| file.still_loaded.store(false, Relaxed));
    // SAFETY: the callback takes the pointer as this type.
    let visit_all = || unsafe { libc::dl_iterate_phdr(Some(visit), std::ptr::from_ref(config).cast_mut().cast()) };
    sys::keeping_errno(|| {
        Thread::current().as_tool(visit_all);
        for file in used().iter().filter(|file| !file.still_loaded.load(Relaxed)) {
            file.key.store(0, Relaxed);
            file.reporting[1].store(0, Release);
            // SAFETY: the file is gone.
            unsafe { (*file.patched.get()).take().into_iter().for_each(|patched| patched.free()) };
        }
    });
}

/// The program's path if the loader was run as a command, and so is the process's executable; or else empty.
fn loaders_argument() -> &'static [u8] {
    // SAFETY: libc defines the variable, as a C string. The loader has a base unless the kernel took it for the program.
    unsafe { if libc::getauxval(libc::AT_BASE) == 0 { bytes(program_invocation_name) } else { &[] } }
}

fn add(file: &Loaded, name: &[u8], config: &Config) {
    let (Some(planner), mut buffer) = (&config.planner, [0; libc::PATH_MAX as usize]) else { return };
    let mut link = |path| memory::read_link(path, &mut buffer).map_or(0, <[u8]>::len);
    let (subject, name) =
        if name.is_empty() { (Subject::Program, loaders_argument()) } else { (Subject::Library, name) };
    let (length, separator) = match name {
        [] => (link(c"/proc/thread-self/exe"), &b""[..]),
        [b'/', ..] => (0, &b""[..]),
        _ => (link(c"/proc/thread-self/cwd"), &b"/"[..]),
    };
    let report = |failure| writer::report(failure, if name.is_empty() { &buffer[..length] } else { name });
    let Some(place) = FILES.iter().position(|file| file.key.load(Relaxed) == 0) else {
        return report(Failure::TooManyFiles);
    };
    hooks::configure(config);
    let known = &FILES[place];
    known.key.store(file.headers.as_ptr() as usize, Relaxed);
    known.still_loaded.store(true, Relaxed);
    PLACES.fetch_max(place + 1, Release);
    match file.patch(subject, [&buffer[..length], separator, name], planner) {
        Ok(patched) => {
            patched.announce();
            let reporters = patched.reporters;
            // SAFETY: the place was free, so `reporting` is empty and no one reads this.
            unsafe { *known.patched.get() = Some(patched) };
            if let (Some(first), Some(last)) = (reporters.first(), reporters.last()) {
                known.reporting[0].store(file.bias.wrapping_add(*first as usize), Release);
                known.reporting[1].store(file.bias.wrapping_add(*last as usize) + 1, Release);
            }
        }
        Err(failure) => report(failure),
    }
}

/// The id of a function that reports its own calls, if it was chosen.
#[inline]
pub fn reporter_id(function: usize) -> Option<u32> {
    let holds =
        |file: &&File| function < file.reporting[1].load(Acquire) && function >= file.reporting[0].load(Acquire);
    // SAFETY: the caller is that file's code, so the file stays loaded.
    let patched = unsafe { (*used().iter().find(holds)?.patched.get()).as_ref()? };
    Some(patched.first_id + patched.reporters.binary_search(&(function.wrapping_sub(patched.bias) as u64)).ok()? as u32)
}
