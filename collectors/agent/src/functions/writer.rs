//! The records that the hooks cannot append themselves.
//!
//! A traced program spends much of its time writing records, so a signal often interrupts a write. The handler's
//! calls are then set aside, and follow once the thread's chunk is free again.

use super::memory;
use crate::protocol::functions::{Failure, op};
use crate::protocol::{Head, channel};
use crate::transport::{Link, Thread};
use crate::{config, sys};

/// Touched only as far as it is used.
pub struct Deferred {
    count: usize,
    records: [(Head, [u64; 2]); 1 << 20],
}

/// For `tracebus_slowly`.
pub extern "C" fn write(subject: u64, head: u64) {
    write_now((head >> 8) as u8, (head >> 32) as u32, subject);
}

pub fn ticks() -> u64 {
    config::get().map_or(0, |config| config.clock.ticks())
}

/// The caller has blocked signals, or runs before any function is patched.
pub fn write_now(op: u8, small: u32, subject: u64) {
    let (thread, head) = (Thread::current(), Head { channel: channel::FUNCTIONS, op, small });
    let body = [subject, ticks()];
    sys::keeping_errno(|| {
        if !thread.busy.get() {
            flush(thread);
        } else if defer(thread, head, body).is_some() {
            return;
        }
        commit(thread, head, body);
    });
}

fn commit(thread: &Thread, head: Head, body: [u64; 2]) {
    thread.write(head, &body, matches!(head.op, op::ENTER | op::TAIL | op::REPORTED_ENTER).into());
}

fn defer(thread: &Thread, head: Head, body: [u64; 2]) -> Option<()> {
    if thread.functions.deferred.get().is_null() {
        thread.functions.deferred.set(sys::allocate(true)?);
    }
    // SAFETY: this thread's own mapping, and no signal can interrupt.
    let deferred = unsafe { &mut *thread.functions.deferred.get() };
    *deferred.records.get_mut(deferred.count)? = (head, body);
    deferred.count += 1;
    Some(())
}

fn flush(thread: &Thread) {
    // SAFETY: null, or this thread's own mapping, which nothing else refers to from here on.
    unsafe {
        if let Some(deferred) = thread.functions.deferred.take().as_ref() {
            deferred.records[..deferred.count].iter().for_each(|&(head, body)| commit(thread, head, body));
            memory::unmap(std::ptr::from_ref(deferred) as usize, size_of::<Deferred>());
        }
    }
}

/// The thread or its process ends, perhaps inside a signal handler. An interrupted write never goes on.
pub fn flush_at_end(thread: &Thread) {
    if !thread.functions.deferred.get().is_null() {
        thread.busy.set(false);
        sys::keeping_errno(|| sys::with_signals_blocked(|| thread.as_tool(|| flush(thread))));
    }
}

pub fn report(failure: Failure, path: &[u8]) {
    let entry = Thread::current().connect().map_or(0, |link: &Link| link.add_entry(path));
    write_now(op::FAILED, failure as u32, entry.into());
}
