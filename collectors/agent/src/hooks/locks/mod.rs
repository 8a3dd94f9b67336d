//! What is recorded of taking, releasing and waiting for a lock. Each kind of lock has a module with its hooks.
//!
//! A hook takes the address that it was called from as its last argument. Finding a holder costs nothing while
//! nobody waits: a waiter announces itself, and only a thread that sees that copies its stack as it releases.

#[cfg(target_arch = "x86_64")]
pub mod futex;
pub mod mutex;
mod origins;
pub mod rwlock;
pub mod semaphore;
pub mod spin;
mod waiters;
pub mod waiting;

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use libc::{clockid_t, timespec};

use super::libraries;
use crate::clock::Clock;
use crate::config::{self, LockMode};
use crate::protocol::locks::{ACQUIRED, CONTENDED, Family, Function, RELEASED, RESULT, stage};
use crate::protocol::{Head, channel};
use crate::transport::Thread;
use crate::{stack, window};

pub(super) use waiters::forget_all as forget_waiters;

/// Readers and spinning threads can release millions of times past one waiter. Within this many ticks of its last
/// copy, a thread that releases from the same place is taken to have the same stack.
const SAME_STACK_TICKS: u64 = 30_000;

pub(super) fn resolve_all() {
    #[cfg(target_arch = "x86_64")]
    futex::resolve();
    mutex::next::resolve_all();
    rwlock::next::resolve_all();
    semaphore::next::resolve_all();
    spin::next::resolve_all();
    waiting::next::resolve_all();
}

pub struct ThreadState {
    /// The locks whose holds by this thread are being traced, so that their ends are too, in any mode.
    count: Cell<usize>,
    held: [Cell<usize>; 8],
    /// The lock that it has announced a wait for.
    announced: Cell<usize>,
    /// The semaphores that it took last.
    permits: Cell<[usize; 4]>,
    /// The caller and the stack pointer, and the time, of its last copy at a release.
    last_copy: Cell<([usize; 2], u64)>,
}

impl ThreadState {
    #[inline(always)]
    fn remember(&self, lock: usize) -> bool {
        let Some(place) = self.held.get(self.count.get()) else { return false };
        place.set(lock);
        self.count.set(self.count.get() + 1);
        true
    }

    #[inline(always)]
    fn forget(&self, lock: usize) -> bool {
        let held = self.held.get(..self.count.get()).unwrap_or_default();
        let Some(place) = held.iter().rfind(|place| place.get() == lock) else { return false };
        place.set(held[held.len() - 1].get());
        self.count.set(held.len() - 1);
        true
    }

    /// Also for a thread that was cancelled in its wait, or jumped out of it.
    pub fn stop_waiting(&self) {
        if let lock @ 1.. = self.announced.take() {
            waiters::leave(lock);
        }
    }
}

/// A lock that threads hold. Each method needs a pointer that the program passed as such a lock.
trait Lock: Copy {
    fn address(self) -> usize;

    /// This call neither begins nor ends a hold.
    #[inline(always)]
    unsafe fn is_nested(self) -> bool {
        false
    }

    /// False if the lock itself says that no thread sleeps on it.
    #[inline(always)]
    unsafe fn may_have_waiters(self) -> bool {
        true
    }
}

/// A call that is being traced.
#[derive(Clone, Copy)]
pub(super) struct Call {
    thread: &'static Thread,
    clock: Clock,
    function: Function,
    lock: usize,
    caller: usize,
    start_ticks: u64,
}

/// Outside a window only waits are traced: that costs next to nothing, and one may last into the next window.
#[inline(always)]
fn mode() -> LockMode {
    match config::get() {
        Some(config) if config.locks == LockMode::All && !window::is_open(config) => LockMode::Contended,
        config => config.map_or(LockMode::Off, |config| config.locks),
    }
}

fn in_window() -> bool {
    config::get().is_some_and(window::is_open)
}

impl Call {
    /// `None` if the call is the tool's own.
    #[inline(always)]
    fn begin(function: Function, lock: usize, caller: usize) -> Option<Call> {
        let (thread, clock) = (Thread::current(), config::get()?.clock);
        if thread.inside_tool.get() || libraries::is_tool_code(caller) {
            return None;
        }
        Some(Call { thread, clock, function, lock, caller, start_ticks: clock.ticks() })
    }

    #[inline(always)]
    fn begin_if_all(function: Function, lock: usize, caller: usize) -> Option<Call> {
        if mode() == LockMode::All { Call::begin(function, lock, caller) } else { None }
    }

    #[inline(always)]
    pub(super) fn begin_if_on(function: Function, lock: usize, caller: usize) -> Option<Call> {
        if mode() == LockMode::Off { None } else { Call::begin(function, lock, caller) }
    }

    #[inline(always)]
    fn head(self, small: u32) -> Head {
        Head { channel: channel::LOCKS, op: self.function as u8, small }
    }

    #[inline(always)]
    fn end(self, result: c_int, flags: u32) -> c_int {
        let head = self.head((result as u32 & RESULT) | flags);
        if flags & ACQUIRED == 0 {
            // A release also completes a `lock.held` event.
            let events = 1 + u64::from(flags & RELEASED != 0);
            self.thread.write(head, &[self.lock as u64, self.start_ticks, self.clock.ticks()], events);
        } else {
            // Or the hold could seem to begin before the last one ended.
            crate::clock::settle();
            let body = [self.lock as u64, self.start_ticks, self.clock.ticks(), origins::number_of(self.lock).into()];
            self.thread.write(head, &body, 1);
        }
        result
    }

    /// Ends a call that starts or joins a thread.
    pub(super) fn end_with(self, result: c_int, [second, third, fourth]: [usize; 3]) -> c_int {
        let body = [self.lock as u64, self.start_ticks, self.clock.ticks(), second as u64, third as u64, fourth as u64];
        self.thread.write(self.head(result as u32 & RESULT), &body, 1);
        result
    }

    #[inline(always)]
    fn hold(self) -> u32 {
        if self.thread.locks.remember(self.lock) || mode() == LockMode::All { ACQUIRED } else { 0 }
    }

    #[inline(always)]
    fn release(self) -> u32 {
        if self.thread.locks.forget(self.lock) || mode() == LockMode::All { RELEASED } else { 0 }
    }

    /// `ACQUIRED` if a call with this result began a hold.
    #[inline(always)]
    unsafe fn acquired(self, lock: impl Lock, result: c_int) -> u32 {
        // SAFETY: the pointer is such a lock.
        if matches!(result, 0 | libc::EOWNERDEAD) && !unsafe { lock.is_nested() } { self.hold() } else { 0 }
    }

    /// Says that the call will block, so that the trace shows it even if it never returns. Then blocks.
    fn wait<T>(self, flags: u32, owner: u32, block: impl FnOnce() -> T) -> T {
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

/// `attempt` takes the lock if it is free, and gives `EBUSY` if the caller has to `block`.
#[inline(always)]
unsafe fn acquire(
    (function, flags): (Function, u32),
    lock: impl Lock,
    caller: usize,
    attempt: impl Fn() -> c_int,
    block: impl Fn() -> c_int,
) -> c_int {
    if !config::traces_only_waits() {
        // SAFETY: the pointer is such a lock.
        return apart(move || unsafe {
            let call = Call::begin_if_all(function, lock.address(), caller);
            match (attempt(), call) {
                (libc::EBUSY, _) => contend((function, flags), lock, caller, call.map(|it| it.start_ticks), block),
                (result, Some(call)) => call.end(result, call.acquired(lock, result)),
                (result, None) => result,
            }
        });
    }
    match attempt() {
        // SAFETY: the pointer is such a lock.
        libc::EBUSY => unsafe { contend((function, flags), lock, caller, None, block) },
        result => result,
    }
}

/// Keeps `work` out of its caller, which then has few registers to save.
#[inline(never)]
fn apart(work: impl FnOnce() -> c_int) -> c_int {
    work()
}

#[cold]
#[inline(never)]
unsafe fn contend(
    (function, flags): (Function, u32),
    lock: impl Lock,
    caller: usize,
    since_ticks: Option<u64>,
    block: impl Fn() -> c_int,
) -> c_int {
    let Some(call) = Call::begin_if_on(function, lock.address(), caller) else { return block() };
    let call = Call { start_ticks: since_ticks.unwrap_or(call.start_ticks), ..call };
    // SAFETY: the pointer is such a lock, which has its owner at that offset.
    unsafe {
        let owner = function.family().owner_offset().map(|offset| &*((call.lock + offset) as *const AtomicU32));
        let result = call.wait(flags, owner.map_or(0, |owner| owner.load(Relaxed)), block);
        call.end(result, call.acquired(lock, result) | if result == libc::EDEADLK { 0 } else { CONTENDED })
    }
}

#[inline(always)]
unsafe fn try_acquire(function: Function, lock: impl Lock, caller: usize, attempt: impl Fn() -> c_int) -> c_int {
    let Some(call) = Call::begin_if_all(function, lock.address(), caller) else { return attempt() };
    let result = attempt();
    // SAFETY: the pointer is such a lock.
    call.end(result, unsafe { call.acquired(lock, result) })
}

/// The lock is read only before `unlock`, since another thread may free it at once.
#[inline(always)]
unsafe fn release(function: Function, lock: impl Lock, caller: usize, unlock: impl Fn() -> c_int) -> c_int {
    let holds_traced = || Thread::current().locks.count.get() != 0;
    // SAFETY: the pointer is such a lock.
    if config::traces_only_waits() && !holds_traced() && !unsafe { is_awaited(lock) } {
        return unlock();
    }
    // SAFETY: as above.
    apart(move || unsafe {
        hand_over_if_awaited(function, lock, caller);
        let Some(call) = Call::begin_if_all(function, lock.address(), caller) else {
            if holds_traced() {
                release_if_remembered(function, lock);
            }
            return unlock();
        };
        let nested = lock.is_nested();
        let result = unlock();
        call.end(result, if result == 0 && !nested { call.release() } else { 0 })
    })
}

/// For a call that is not traced itself, ends a hold that is.
#[cold]
#[inline(never)]
unsafe fn release_if_remembered(function: Function, lock: impl Lock) {
    // SAFETY: the pointer is such a lock.
    if !unsafe { lock.is_nested() }
        && Thread::current().locks.forget(lock.address())
        && let Some(call) = Call::begin(function, lock.address(), 0)
    {
        call.thread.write(call.head(stage::FLAGS_ONLY | RELEASED), &[call.lock as u64, call.start_ticks], 1);
    }
}

#[inline(always)]
unsafe fn is_awaited(lock: impl Lock) -> bool {
    // SAFETY: the pointer is such a lock.
    unsafe { lock.may_have_waiters() && waiters::any(lock.address()) }
}

#[inline(always)]
unsafe fn hand_over_if_awaited(function: Function, lock: impl Lock, caller: usize) {
    // SAFETY: the pointer is such a lock.
    if unsafe { is_awaited(lock) && !lock.is_nested() } {
        hand_over(function, lock.address(), 0, caller);
    }
}

/// Comes before the release, so that the recorder has this record by the time that it has the waiter's return.
#[cold]
#[inline(never)]
fn hand_over(function: Function, lock: usize, flags: u32, caller: usize) {
    crate::clock::settle();
    let Some(call) = Call::begin(function, lock, caller).filter(|_| in_window()) else { return };
    let (head, body) = (call.head(stage::HANDING_OVER | flags), [lock as u64, call.start_ticks]);
    let (place, last_copy) = ([caller, stack::registers().sp as usize], &call.thread.locks.last_copy);
    let is_repeat = last_copy.get().0 == place && call.start_ticks.wrapping_sub(last_copy.get().1) < SAME_STACK_TICKS;
    if is_repeat && matches!(function.family(), Family::Reading | Family::Spin) {
        call.thread.write(head, &body, 1);
    } else {
        stack::write(call.thread, head, &body, 1, caller);
        last_copy.set((place, call.clock.ticks()));
    }
}

/// A call that neither holds nor waits, which only mode `all` records. `real` gives 0 or an error number.
#[inline(always)]
fn plain(function: Function, object: usize, caller: usize, real: impl FnOnce() -> c_int) -> c_int {
    match Call::begin_if_all(function, object, caller) {
        Some(call) => call.end(real(), 0),
        None => real(),
    }
}

/// Notes where a lock was made, if `result` says that it was.
fn made(lock: usize, caller: usize, result: c_int) -> c_int {
    if result == 0 {
        origins::register(lock, crate::functions::original(caller as u64) as usize);
    }
    result
}

fn destroyed(lock: usize, result: c_int) -> c_int {
    if result == 0 {
        origins::remove(lock);
    }
    result
}

/// glibc refuses these even if the lock is free, so they must reach the real function.
unsafe fn is_bad_deadline(clock: clockid_t, until: *const timespec) -> bool {
    // SAFETY: the program passed it as a time.
    let bad_time = unsafe { until.as_ref() }.is_some_and(|until| !(0..1_000_000_000).contains(&until.tv_nsec));
    bad_time || !matches!(clock, libc::CLOCK_REALTIME | libc::CLOCK_MONOTONIC)
}

/// Defines hooks, with their `SAFETY` reason given once: each passes the program's own arguments on.
macro_rules! hooks {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        pub unsafe extern "C-unwind" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: the program's arguments are passed on.
            unsafe { $body }
        }
    )*};
}

use hooks;

/// A C11 function is its pthread twin, with these results.
fn c11_result(error: c_int) -> c_int {
    match error {
        0 => 0,
        libc::EBUSY => 1,
        libc::ENOMEM => 3,
        libc::ETIMEDOUT => 4,
        _ => 2,
    }
}
