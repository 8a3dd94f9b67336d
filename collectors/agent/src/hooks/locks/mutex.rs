//! pthread and C11 mutexes.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use libc::{clockid_t, timespec};

use super::{Lock, acquire, c11_result, destroyed, hooks, is_bad_deadline, made, release, try_acquire};
use crate::protocol::locks::{Function, TIMED};
use crate::sys::next_functions;

/// The start of glibc's `pthread_mutex_t`, which is part of its ABI.
#[repr(C)]
pub struct Fields {
    word: AtomicU32,
    recursion: AtomicU32,
    owner: AtomicU32,
    users: AtomicU32,
    kind: AtomicU32,
}

pub type Mutex = *const Fields;
const ROBUST: u32 = 16;

next_functions! {
    fn pthread_mutex_init(mutex: Mutex, attributes: *const c_void) -> c_int;
    fn pthread_mutex_destroy(mutex: Mutex) -> c_int;
    fn pthread_mutex_lock(mutex: Mutex) -> c_int;
    fn pthread_mutex_trylock(mutex: Mutex) -> c_int;
    fn pthread_mutex_unlock(mutex: Mutex) -> c_int;
    fn pthread_mutex_timedlock(mutex: Mutex, until: *const timespec) -> c_int;
    fn pthread_mutex_clocklock(mutex: Mutex, clock: clockid_t, until: *const timespec) -> c_int;
    fn mtx_init(mutex: Mutex, kind: c_int) -> c_int;
}

impl Lock for Mutex {
    #[inline(always)]
    fn address(self) -> usize {
        self as usize
    }

    /// A recursive mutex that its owner holds more than once.
    #[inline(always)]
    unsafe fn is_nested(self) -> bool {
        // SAFETY: the pointer is a mutex.
        let fields = unsafe { &*self };
        fields.kind.load(Relaxed) & 3 == libc::PTHREAD_MUTEX_RECURSIVE as u32 && fields.recursion.load(Relaxed) > 1
    }

    /// So a stack is copied only where the unlock makes a system call anyway.
    #[inline(always)]
    unsafe fn may_have_waiters(self) -> bool {
        // SAFETY: the pointer is a mutex.
        unsafe { &*self }.word.load(Relaxed) > 1
    }
}

#[inline(always)]
unsafe fn lock(call: (Function, u32), mutex: Mutex, caller: usize, block: impl Fn() -> c_int + Copy) -> c_int {
    // SAFETY: the pointer is a mutex.
    unsafe {
        let attempt = move || {
            if (*mutex).kind.load(Relaxed) & ROBUST == 0 {
                next::pthread_mutex_trylock(mutex)
            } else if (*mutex).word.load(Relaxed) == 0 {
                // glibc's trylock leaves an unrecoverable robust mutex locked, which would hang the next caller.
                block()
            } else {
                libc::EBUSY
            }
        };
        acquire(call, mutex, caller, attempt, block)
    }
}

hooks! {
    fn pthread_mutex_init(mutex: Mutex, attributes: *const c_void, caller: usize) {
        made(mutex.address(), caller, next::pthread_mutex_init(mutex, attributes))
    }

    fn pthread_mutex_destroy(mutex: Mutex) {
        destroyed(mutex.address(), next::pthread_mutex_destroy(mutex))
    }

    fn pthread_mutex_lock(mutex: Mutex, caller: usize) {
        lock((Function::pthread_mutex_lock, 0), mutex, caller, move || next::pthread_mutex_lock(mutex))
    }

    fn pthread_mutex_timedlock(mutex: Mutex, until: *const timespec, caller: usize) {
        let block = move || next::pthread_mutex_timedlock(mutex, until);
        lock((Function::pthread_mutex_timedlock, TIMED), mutex, caller, block)
    }

    fn pthread_mutex_clocklock(mutex: Mutex, clock: clockid_t, until: *const timespec, caller: usize) {
        let block = move || next::pthread_mutex_clocklock(mutex, clock, until);
        let call = (Function::pthread_mutex_clocklock, TIMED);
        if is_bad_deadline(clock, until) { block() } else { lock(call, mutex, caller, block) }
    }

    fn pthread_mutex_trylock(mutex: Mutex, caller: usize) {
        try_acquire(Function::pthread_mutex_trylock, mutex, caller, move || next::pthread_mutex_trylock(mutex))
    }

    fn pthread_mutex_unlock(mutex: Mutex, caller: usize) {
        release(Function::pthread_mutex_unlock, mutex, caller, move || next::pthread_mutex_unlock(mutex))
    }

    fn mtx_init(mutex: Mutex, kind: c_int, caller: usize) {
        made(mutex.address(), caller, next::mtx_init(mutex, kind))
    }

    fn mtx_lock(mutex: Mutex, caller: usize) {
        c11_result(lock((Function::mtx_lock, 0), mutex, caller, move || next::pthread_mutex_lock(mutex)))
    }

    fn mtx_timedlock(mutex: Mutex, until: *const timespec, caller: usize) {
        let block = move || next::pthread_mutex_timedlock(mutex, until);
        c11_result(lock((Function::mtx_timedlock, TIMED), mutex, caller, block))
    }

    fn mtx_trylock(mutex: Mutex, caller: usize) {
        c11_result(try_acquire(Function::mtx_trylock, mutex, caller, move || next::pthread_mutex_trylock(mutex)))
    }

    fn mtx_unlock(mutex: Mutex, caller: usize) {
        c11_result(release(Function::mtx_unlock, mutex, caller, move || next::pthread_mutex_unlock(mutex)))
    }
}
