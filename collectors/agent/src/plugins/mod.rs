//! Starts the loaded collectors that run inside the program.

mod host;

use std::ffi::{CString, c_int, c_void};
use std::ptr::null_mut;

use tracebus_abi as abi;

pub use host::{Host, Outlet};

use crate::clock::Clock;
use crate::protocol::plugins::{unpack, variable};
use crate::protocol::{CHANNELS, Head, channel};
use crate::transport::{Thread, intern};
use crate::{config, sys};

unsafe extern "C" {
    fn __cxa_atexit(function: unsafe extern "C" fn(*mut c_void), argument: *mut c_void, library: *mut c_void) -> c_int;
}

struct SharedMemory {
    channel: u8,
    clock: Clock,
}

impl Outlet for SharedMemory {
    fn intern(&self, entry: &[u8]) -> u32 {
        sys::keeping_errno(|| intern(entry))
    }

    #[inline(always)]
    fn write(&self, op: u8, small: u32, body_words: usize, fill: impl FnOnce(&mut [u64])) {
        Thread::current().write_with(Head { channel: self.channel, op, small }, body_words, 1, fill);
    }

    fn ticks(&self) -> u64 {
        self.clock.ticks()
    }

    fn pid(&self) -> i32 {
        sys::pid()
    }
}

struct Started {
    host: &'static Host<SharedMemory>,
    stop: abi::Step,
    state: *mut c_void,
}

/// Channels are given out in order, so the first without a variable ends the list.
pub(crate) fn start_all() {
    let Some(config) = config::get() else { return };
    for channel in channel::FIRST_PLUGIN..CHANNELS as u8 {
        let Some(order) = CString::new(variable(channel)).ok().and_then(|name| sys::variable(&name)) else { return };
        let parts: Vec<_> = unpack(order.to_bytes()).collect();
        let [path, index, settings @ ..] = &parts[..] else { return };
        let host = Host::new(
            SharedMemory { channel, clock: config.clock },
            settings.as_chunks().0.iter().map(|&[name, value]| (name, value)),
        );
        // SAFETY: the recorder loaded the same file and checked its table.
        unsafe {
            match find(path, index) {
                Some(collector) => start(collector, host),
                None => host.report_gap(b"its library could not be loaded into a process", 0),
            }
        }
    }
}

unsafe fn find(path: &[u8], index: &[u8]) -> Option<&'static abi::Collector> {
    let (path, index) = (CString::new(path).ok()?, std::str::from_utf8(index).ok()?.parse().ok()?);
    // SAFETY: the library stays loaded, and its entry symbol has the signature in the header.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY).as_mut()?;
        let entry =
            std::mem::transmute::<*mut c_void, Option<abi::Entry>>(libc::dlsym(library, abi::ENTRY_SYMBOL.as_ptr()))?;
        entry(index).as_ref()
    }
}

unsafe fn start(collector: &abi::Collector, host: &'static Host<SharedMemory>) {
    let mut state = null_mut();
    // SAFETY: the calls follow the header, and `stop` takes the box.
    unsafe {
        if collector.start.is_none_or(|start| succeeded(host, "start", start(host.table(), &mut state)))
            && let Some(stop) = collector.stop
        {
            __cxa_atexit(self::stop, Box::into_raw(Box::new(Started { host, stop, state })).cast(), null_mut());
        }
    }
}

unsafe extern "C" fn stop(started: *mut c_void) {
    // SAFETY: `start` passed this box, and exit handlers run once.
    unsafe {
        let Started { host, stop, state } = *Box::from_raw(started.cast::<Started>());
        succeeded(host, "stop", stop(host.table(), state));
    }
}

unsafe fn succeeded(host: &Host<SharedMemory>, step: &str, failure: abi::Text) -> bool {
    if !failure.is_null() {
        // SAFETY: a failure is a C string.
        host.report_gap(
            &[format!("the collector failed to {step} in a process: ").as_bytes(), unsafe { abi::bytes(failure) }]
                .concat(),
            0,
        );
    }
    failure.is_null()
}
