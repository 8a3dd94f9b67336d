//! Kernel tracing: a layer for each runtime, and what they share.

pub mod cuda;
mod cupti;
pub mod opencl;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::clock::boottime_ns;
use crate::protocol::{Head, channel, gpu};
use crate::sys;
use crate::transport::{Thread, intern};

/// Collects what the runtimes still hold, before the process exits or calls exec.
pub(crate) fn drain() {
    cuda::drain();
    opencl::drain();
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn write<const WORDS: usize>((head, body): (Head, [u64; WORDS])) {
    Thread::current().write(head, &body, 1);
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
fn wait_for_kernels(patience_ms: u64, mut outstanding: impl FnMut() -> u64) {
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
