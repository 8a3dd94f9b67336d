//! What is recorded of taking, releasing and waiting for a lock. Each kind of lock has a module with its hooks.
//!
//! A hook takes the address that it was called from as its last argument. Finding a holder costs nothing while
//! nobody waits: a waiter announces itself, and only a thread that sees that copies its stack as it releases.

mod call;
#[cfg(target_arch = "x86_64")]
pub mod futex;
pub mod mutex;
mod origins;
pub mod rwlock;
pub mod semaphore;
pub mod spin;
mod state;
pub mod unloading;
mod waiters;
pub mod waiting;

use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use libc::{clockid_t, timespec};

use crate::protocol::locks::{CONTENDED, Family, Function, RELEASED, stage};
use crate::transport::Thread;
use crate::{config, stack};
use call::in_window;

pub(super) use call::Call;
pub use state::ThreadState;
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
    unloading::next::resolve_all();
    waiting::next::resolve_all();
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
