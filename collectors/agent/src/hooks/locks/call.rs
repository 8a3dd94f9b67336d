//! The records of one call.

use std::ffi::c_int;

use super::{Lock, origins, waiters};
use crate::clock::Clock;
use crate::config::{self, Config, LockMode};
use crate::hooks::libraries;
use crate::protocol::locks::{ACQUIRED, Family, Function, RELEASED, RESULT, stage};
use crate::protocol::{Head, channel};
use crate::transport::Thread;
use crate::{stack, window};

/// A call that is being traced.
#[derive(Clone, Copy)]
pub(in crate::hooks) struct Call {
    pub thread: &'static Thread,
    pub clock: Clock,
    pub function: Function,
    pub lock: usize,
    pub caller: usize,
    pub start_ticks: u64,
}

/// Outside a window only waits are traced: that costs next to nothing, and one may last into the next window.
#[inline(always)]
fn if_all() -> Option<&'static Config> {
    config::get().filter(|config| config.locks == LockMode::All && window::is_open(config))
}

pub(super) fn in_window() -> bool {
    config::get().is_some_and(window::is_open)
}

impl Call {
    /// `None` if the call is the tool's own.
    #[inline(always)]
    pub(super) fn begin(function: Function, lock: usize, caller: usize) -> Option<Call> {
        Call::begin_with(config::get()?, function, lock, caller)
    }

    #[inline(always)]
    fn begin_with(config: &Config, function: Function, lock: usize, caller: usize) -> Option<Call> {
        let (thread, clock) = (Thread::current(), config.clock);
        if thread.inside_tool.get() || libraries::is_tool_code(caller) {
            return None;
        }
        Some(Call { thread, clock, function, lock, caller, start_ticks: clock.ticks() })
    }

    #[inline(always)]
    pub(super) fn begin_if_all(function: Function, lock: usize, caller: usize) -> Option<Call> {
        Call::begin_with(if_all()?, function, lock, caller)
    }

    #[inline(always)]
    pub(in crate::hooks) fn begin_if_on(function: Function, lock: usize, caller: usize) -> Option<Call> {
        Call::begin_with(config::get().filter(|config| config.locks != LockMode::Off)?, function, lock, caller)
    }

    #[inline(always)]
    pub(super) fn head(self, small: u32) -> Head {
        Head { channel: channel::LOCKS, op: self.function as u8, small }
    }

    #[inline(always)]
    pub(super) fn end(self, result: c_int, flags: u32) -> c_int {
        let head = self.head((result as u32 & RESULT) | flags);
        if flags & ACQUIRED == 0 {
            // A release also completes a `lock.held` event.
            let events = 1 + u64::from(flags & RELEASED != 0);
            self.thread.write(head, &[self.lock as u64, self.start_ticks, self.clock.ticks()], events);
        } else {
            // Or the hold could seem to begin before that of another thread ended.
            if origins::changed_hands(self.lock, (std::ptr::from_ref(self.thread) as usize >> 6) as u32) {
                crate::clock::settle();
            }
            let body = [self.lock as u64, self.start_ticks, self.clock.ticks(), origins::number_of(self.lock).into()];
            self.thread.write(head, &body, 1);
        }
        result
    }

    /// Ends a call that starts or joins a thread.
    pub(in crate::hooks) fn end_with(self, result: c_int, [second, third, fourth]: [usize; 3]) -> c_int {
        let body = [self.lock as u64, self.start_ticks, self.clock.ticks(), second as u64, third as u64, fourth as u64];
        self.thread.write(self.head(result as u32 & RESULT), &body, 1);
        result
    }

    #[inline(always)]
    pub(super) fn hold(self) -> u32 {
        if self.thread.locks.remember(self.lock) || if_all().is_some() { ACQUIRED } else { 0 }
    }

    #[inline(always)]
    pub(super) fn release(self) -> u32 {
        if self.thread.locks.forget(self.lock) || if_all().is_some() { RELEASED } else { 0 }
    }

    /// `ACQUIRED` if a call with this result began a hold.
    #[inline(always)]
    pub(super) unsafe fn acquired(self, lock: impl Lock, result: c_int) -> u32 {
        // SAFETY: the pointer is such a lock.
        if matches!(result, 0 | libc::EOWNERDEAD) && !unsafe { lock.is_nested() } { self.hold() } else { 0 }
    }

    /// Says that the call will block, so that the trace shows it even if it never returns. Then blocks.
    pub(super) fn wait<T>(self, flags: u32, owner: u32, block: impl FnOnce() -> T) -> T {
        let (number, origin) =
            if self.function.family() == Family::Futex { (0, 0) } else { origins::identify(self.lock) };
        let body = [self.lock as u64, self.start_ticks, number.into(), origin as u64, owner.into()];
        let head = self.head(stage::WAITING | flags);
        if in_window() {
            stack::write(self.thread, head, &body, 0, self.caller);
        } else {
            self.thread.write(head, &body, 0);
        }
        self.thread.locks.stop_waiting();
        waiters::enter(self.lock);
        self.thread.locks.announced.set(self.lock);
        let result = block();
        self.thread.locks.stop_waiting();
        result
    }
}
