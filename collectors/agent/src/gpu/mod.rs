//! GPU tracing: a layer for each runtime, and what they share.

pub mod cuda;
mod flusher;
pub(crate) mod library;
pub mod opencl;
pub mod probe;
mod request;
pub mod rocm;
pub mod selection;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::clock::boottime_ns;
use crate::config::Config;
use crate::protocol::{Head, channel, gpu};
use crate::transport::{Thread, intern};
use crate::{sys, window};

/// Collects what the runtimes still hold, before the process exits or calls exec.
pub(crate) fn drain() {
    [&cuda::FLUSHER, &rocm::FLUSHER].into_iter().for_each(flusher::Flusher::drain);
    opencl::drain();
}

/// Starts the runtimes' tracing at once, for a window that this thread has opened.
pub(crate) fn follow_gate() {
    guarded(|| [&cuda::FLUSHER, &rocm::FLUSHER].into_iter().for_each(flusher::Flusher::wake_runtime));
}

/// The dictionary entry of a name that never changes, made on first use.
struct Entry(AtomicU32);

impl Entry {
    const fn new() -> Self {
        Entry(AtomicU32::new(0))
    }

    #[inline]
    fn get<T: AsRef<[u8]>>(&self, name: impl FnOnce() -> T) -> u32 {
        if self.0.load(Acquire) == 0 {
            guarded(|| self.0.store(intern(name().as_ref()), Release));
        }
        self.0.load(Acquire)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn write<const WORDS: usize>((head, body): (Head, [u64; WORDS])) {
    Thread::current().write(head, &body, 1);
}

/// Says that a call will block, so that the trace shows it even if it never returns.
fn report_blocking(function: u32, start_ticks: u64) {
    Thread::current().write(Head { channel: channel::GPU, op: gpu::BLOCKING, small: function }, &[start_ticks], 0);
}

/// For a runtime that calls back on entry: the call's start, or 0 outside a window.
#[inline]
fn enter_call(config: &Config, function: u32, blocks: bool) -> u64 {
    let start_ticks = if window::is_open(config) { config.clock.ticks() } else { 0 };
    if blocks && start_ticks != 0 {
        report_blocking(function, start_ticks);
    }
    start_ticks
}

/// Tells the recorder that events are missing, and why.
fn report_problem(reason: &str, dropped: u64) {
    write((Head { channel: channel::GPU, op: gpu::PROBLEM, small: intern(reason.as_bytes()) }, [dropped]));
}

fn report_note(note: &str) {
    write((Head { channel: channel::GPU, op: gpu::NOTE, small: intern(note.as_bytes()) }, []));
}

/// Runs the tool's part of a callback: unseen by the other hooks, and harmless to the program if it panics.
#[inline]
fn guarded(work: impl FnOnce()) {
    sys::keeping_errno(|| {
        Thread::current().as_tool(|| {
            if catch_unwind(AssertUnwindSafe(work)).is_err() {
                report_problem("the agent failed while tracing a GPU call", 0);
            }
        });
    });
}

/// Polls `outstanding` until it is 0, has not changed for `patience_ms`, or two seconds have passed.
fn wait_for_work(patience_ms: u64, mut outstanding: impl FnMut() -> u64) {
    let start_ns = boottime_ns();
    let (mut last, mut changed_ns) = (u64::MAX, start_ns);
    loop {
        let (count, now_ns) = (outstanding(), boottime_ns());
        if count != last {
            (last, changed_ns) = (count, now_ns);
        }
        if count == 0 || now_ns - changed_ns > patience_ms * 1_000_000 || now_ns - start_ns > 2_000_000_000 {
            return;
        }
        sys::sleep_us(500);
    }
}
