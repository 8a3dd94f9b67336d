//! pthread mutexes, and the condition waits that release and retake them.
//!
//! Each hook takes the address that it was called from as its last argument.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use libc::{clockid_t, pthread_cond_t, pthread_mutex_t, timespec};

use super::libraries;
use crate::clock::Clock;
use crate::config::{self, LockMode};
use crate::protocol::locks::{ACQUIRED, CONTENDED, Function, RELEASED, RESULT, UNTRACED};
use crate::protocol::{Head, channel};
use crate::sys::next_functions;
use crate::transport::Thread;
use crate::window;

type Mutex = *mut pthread_mutex_t;
type Condition = *mut pthread_cond_t;

next_functions! {
    fn pthread_mutex_lock(mutex: Mutex) -> c_int;
    fn pthread_mutex_trylock(mutex: Mutex) -> c_int;
    fn pthread_mutex_unlock(mutex: Mutex) -> c_int;
    fn pthread_mutex_timedlock(mutex: Mutex, until: *const timespec) -> c_int;
    fn pthread_mutex_clocklock(mutex: Mutex, clock: clockid_t, until: *const timespec) -> c_int;
    fn pthread_cond_wait(condition: Condition, mutex: Mutex) -> c_int;
    fn pthread_cond_timedwait(condition: Condition, mutex: Mutex, until: *const timespec) -> c_int;
    fn pthread_cond_clockwait(condition: Condition, mutex: Mutex, clock: clockid_t, until: *const timespec) -> c_int;
}

/// The mutexes whose holds by this thread are being traced, so that their ends are too, in any mode.
pub struct ThreadState {
    count: Cell<usize>,
    held: [Cell<usize>; 8],
}

impl ThreadState {
    #[inline(always)]
    fn remember(&self, mutex: Mutex) -> bool {
        let Some(place) = self.held.get(self.count.get()) else { return false };
        place.set(mutex as usize);
        self.count.set(self.count.get() + 1);
        true
    }

    #[inline(always)]
    fn forget(&self, mutex: Mutex) -> bool {
        let held = self.held.get(..self.count.get()).unwrap_or_default();
        let Some(place) = held.iter().rfind(|place| place.get() == mutex as usize) else { return false };
        place.set(held[held.len() - 1].get());
        self.count.set(held.len() - 1);
        true
    }
}

/// The start of glibc's `pthread_mutex_t`, which is part of its ABI.
#[repr(C)]
struct MutexFields {
    word: AtomicU32,
    recursion: AtomicU32,
    owner: AtomicU32,
    users: AtomicU32,
    kind: AtomicU32,
}

impl MutexFields {
    #[inline(always)]
    unsafe fn of<'a>(mutex: Mutex) -> &'a Self {
        // SAFETY: the program passed this pointer as a mutex.
        unsafe { &*mutex.cast() }
    }

    /// A recursive mutex that its owner holds more than once: this call neither begins nor ends a hold.
    #[inline(always)]
    fn is_nested(&self) -> bool {
        self.kind.load(Relaxed) & 3 == libc::PTHREAD_MUTEX_RECURSIVE as u32 && self.recursion.load(Relaxed) > 1
    }

    #[inline(always)]
    fn is_robust(&self) -> bool {
        self.kind.load(Relaxed) & 16 != 0
    }
}

/// A call that is being traced.
#[derive(Clone, Copy)]
struct Call {
    thread: &'static Thread,
    clock: Clock,
    function: Function,
    mutex: Mutex,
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

impl Call {
    /// `None` if the call is the tool's own.
    #[inline(always)]
    fn begin(function: Function, mutex: Mutex, caller: usize) -> Option<Call> {
        let (thread, clock) = (Thread::current(), config::get()?.clock);
        if thread.inside_tool.get() || libraries::is_tool_code(caller) {
            return None;
        }
        Some(Call { thread, clock, function, mutex, start_ticks: clock.ticks() })
    }

    #[inline(always)]
    fn head(self, small: u32) -> Head {
        Head { channel: channel::LOCKS, op: self.function as u8, small }
    }

    /// Says that the call will block, so that the trace shows it even if it never returns.
    fn publish(self, flags: u32) {
        self.thread.write(self.head(flags), &[self.mutex as u64, self.start_ticks], 0);
    }

    #[inline(always)]
    fn end(self, result: c_int, flags: u32) -> c_int {
        if flags & ACQUIRED != 0 {
            // Or the hold could seem to begin before the last one ended.
            crate::clock::settle();
        }
        let body = [self.mutex as u64, self.start_ticks, self.clock.ticks()];
        // A release also completes a `lock.held` event.
        let events = 1 + u64::from(flags & RELEASED != 0);
        self.thread.write(self.head((result as u32 & RESULT) | flags), &body, events);
        result
    }

    /// `ACQUIRED` if a call with this result began a hold.
    #[inline(always)]
    unsafe fn acquired(self, result: c_int) -> u32 {
        // SAFETY: the pointer is a mutex.
        let began = matches!(result, 0 | libc::EOWNERDEAD) && !unsafe { MutexFields::of(self.mutex) }.is_nested();
        if began { self.hold() } else { 0 }
    }

    #[inline(always)]
    fn hold(self) -> u32 {
        if self.thread.locks.remember(self.mutex) || mode() == LockMode::All { ACQUIRED } else { 0 }
    }

    #[inline(always)]
    fn release(self) -> u32 {
        if self.thread.locks.forget(self.mutex) || mode() == LockMode::All { RELEASED } else { 0 }
    }
}

/// Takes the mutex if it is free; `EBUSY` if the caller has to wait.
#[inline(always)]
unsafe fn attempt(mutex: Mutex, block: impl Fn() -> c_int) -> c_int {
    // SAFETY: the pointer is a mutex.
    unsafe {
        let fields = MutexFields::of(mutex);
        if !fields.is_robust() {
            next::pthread_mutex_trylock(mutex)
        } else if fields.word.load(Relaxed) == 0 {
            // glibc's trylock leaves an unrecoverable robust mutex locked, which would hang the next caller.
            block()
        } else {
            libc::EBUSY
        }
    }
}

#[inline(always)]
unsafe fn acquire(function: Function, mutex: Mutex, caller: usize, block: impl Fn() -> c_int + Copy) -> c_int {
    // SAFETY: the pointer is a mutex.
    unsafe {
        match mode() {
            LockMode::Off => block(),
            LockMode::Contended => match attempt(mutex, block) {
                libc::EBUSY => wait(Call::begin(function, mutex, caller), block),
                result => result,
            },
            LockMode::All => {
                let Some(call) = Call::begin(function, mutex, caller) else { return block() };
                match attempt(mutex, block) {
                    libc::EBUSY => wait(Some(call), block),
                    result => call.end(result, call.acquired(result)),
                }
            }
        }
    }
}

#[cold]
#[inline(never)]
unsafe fn wait(call: Option<Call>, block: impl Fn() -> c_int) -> c_int {
    let Some(call) = call else { return block() };
    call.publish(CONTENDED);
    let result = block();
    // SAFETY: the pointer is a mutex.
    let acquired = unsafe { call.acquired(result) };
    call.end(result, acquired | if result == libc::EDEADLK { 0 } else { CONTENDED })
}

/// For a call that is not traced itself, ends a hold that is.
#[inline(always)]
unsafe fn release_if_remembered(function: Function, mutex: Mutex) {
    #[cold]
    #[inline(never)]
    unsafe fn release(function: Function, mutex: Mutex) {
        // SAFETY: the pointer is a mutex.
        if !unsafe { MutexFields::of(mutex) }.is_nested()
            && Thread::current().locks.forget(mutex)
            && let Some(call) = Call::begin(function, mutex, 0)
        {
            call.thread.write(call.head(RELEASED | UNTRACED), &[mutex as u64, call.start_ticks], 1);
        }
    }
    if Thread::current().locks.count.get() != 0 {
        // SAFETY: the pointer is a mutex.
        unsafe { release(function, mutex) };
    }
}

/// A traced call in mode `all`; `None` in the others.
#[inline(always)]
fn begin_if_all(function: Function, mutex: Mutex, caller: usize) -> Option<Call> {
    if mode() == LockMode::All { Call::begin(function, mutex, caller) } else { None }
}

unsafe fn condition_wait(function: Function, mutex: Mutex, caller: usize, block: impl Fn() -> c_int) -> c_int {
    let traced = config::get().filter(|config| config.locks == LockMode::All);
    let Some(call) = traced.and_then(|_| Call::begin(function, mutex, caller)) else {
        // SAFETY: the pointer is a mutex.
        unsafe { release_if_remembered(function, mutex) };
        return block();
    };
    call.publish(call.release());
    let result = block();
    call.end(result, if matches!(result, libc::EPERM | libc::ENOTRECOVERABLE) { 0 } else { call.hold() })
}

pub unsafe extern "C-unwind" fn pthread_mutex_lock(mutex: Mutex, caller: usize) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe { acquire(Function::Lock, mutex, caller, move || next::pthread_mutex_lock(mutex)) }
}

pub unsafe extern "C-unwind" fn pthread_mutex_timedlock(mutex: Mutex, until: *const timespec, caller: usize) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe { acquire(Function::TimedLock, mutex, caller, move || next::pthread_mutex_timedlock(mutex, until)) }
}

pub unsafe extern "C-unwind" fn pthread_mutex_clocklock(
    mutex: Mutex,
    clock: clockid_t,
    until: *const timespec,
    caller: usize,
) -> c_int {
    // SAFETY: the program's arguments are passed on.
    let block = move || unsafe { next::pthread_mutex_clocklock(mutex, clock, until) };
    if !matches!(clock, libc::CLOCK_REALTIME | libc::CLOCK_MONOTONIC) {
        // Refused even if the mutex is free.
        return block();
    }
    // SAFETY: as above.
    unsafe { acquire(Function::ClockLock, mutex, caller, block) }
}

pub unsafe extern "C-unwind" fn pthread_mutex_trylock(mutex: Mutex, caller: usize) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe {
        let Some(call) = begin_if_all(Function::TryLock, mutex, caller) else {
            return next::pthread_mutex_trylock(mutex);
        };
        let result = next::pthread_mutex_trylock(mutex);
        call.end(result, call.acquired(result))
    }
}

pub unsafe extern "C-unwind" fn pthread_mutex_unlock(mutex: Mutex, caller: usize) -> c_int {
    // SAFETY: the program's arguments are passed on. The mutex is read only before it is unlocked, since
    // another thread may free it at once.
    unsafe {
        let Some(call) = begin_if_all(Function::Unlock, mutex, caller) else {
            release_if_remembered(Function::Unlock, mutex);
            return next::pthread_mutex_unlock(mutex);
        };
        let nested = MutexFields::of(mutex).is_nested();
        let result = next::pthread_mutex_unlock(mutex);
        call.end(result, if result == 0 && !nested { call.release() } else { 0 })
    }
}

pub unsafe extern "C-unwind" fn pthread_cond_wait(condition: Condition, mutex: Mutex, caller: usize) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe { condition_wait(Function::CondWait, mutex, caller, || next::pthread_cond_wait(condition, mutex)) }
}

pub unsafe extern "C-unwind" fn pthread_cond_timedwait(
    condition: Condition,
    mutex: Mutex,
    until: *const timespec,
    caller: usize,
) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe {
        condition_wait(Function::CondTimedWait, mutex, caller, || next::pthread_cond_timedwait(condition, mutex, until))
    }
}

pub unsafe extern "C-unwind" fn pthread_cond_clockwait(
    condition: Condition,
    mutex: Mutex,
    clock: clockid_t,
    until: *const timespec,
    caller: usize,
) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe {
        let block = || next::pthread_cond_clockwait(condition, mutex, clock, until);
        condition_wait(Function::CondClockWait, mutex, caller, block)
    }
}
