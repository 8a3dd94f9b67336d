//! Read-write locks.

use std::ffi::{c_int, c_void};

use libc::{CLOCK_REALTIME, clockid_t, timespec};

use super::{Lock, acquire, destroyed, hooks, is_bad_deadline, made, release, try_acquire};
use crate::protocol::locks::{Family, Function, TIMED};
use crate::sys::next_functions;

type RwLock = *mut libc::pthread_rwlock_t;
type Time = *const timespec;

next_functions! {
    fn pthread_rwlock_init(lock: RwLock, attributes: *const c_void) -> c_int;
    fn pthread_rwlock_destroy(lock: RwLock) -> c_int;
    fn pthread_rwlock_rdlock(lock: RwLock) -> c_int;
    fn pthread_rwlock_wrlock(lock: RwLock) -> c_int;
    fn pthread_rwlock_tryrdlock(lock: RwLock) -> c_int;
    fn pthread_rwlock_trywrlock(lock: RwLock) -> c_int;
    fn pthread_rwlock_timedrdlock(lock: RwLock, until: Time) -> c_int;
    fn pthread_rwlock_timedwrlock(lock: RwLock, until: Time) -> c_int;
    fn pthread_rwlock_clockrdlock(lock: RwLock, clock: clockid_t, until: Time) -> c_int;
    fn pthread_rwlock_clockwrlock(lock: RwLock, clock: clockid_t, until: Time) -> c_int;
    fn pthread_rwlock_unlock(lock: RwLock) -> c_int;
}

impl Lock for RwLock {
    #[inline(always)]
    fn address(self) -> usize {
        self as usize
    }
}

#[inline(always)]
unsafe fn take(
    function: Function,
    lock: RwLock,
    deadline: Option<(clockid_t, Time)>,
    caller: usize,
    block: impl Fn() -> c_int,
) -> c_int {
    // SAFETY: the pointers are a read-write lock and a time.
    unsafe {
        if deadline.is_some_and(|(clock, until)| is_bad_deadline(clock, until)) {
            return block();
        }
        let attempt = move || match function.family() {
            Family::Reading => next::pthread_rwlock_tryrdlock(lock),
            _ => next::pthread_rwlock_trywrlock(lock),
        };
        acquire((function, deadline.map_or(0, |_| TIMED)), lock, caller, attempt, block)
    }
}

hooks! {
    fn pthread_rwlock_init(lock: RwLock, attributes: *const c_void, caller: usize) {
        made(lock.address(), caller, next::pthread_rwlock_init(lock, attributes))
    }

    fn pthread_rwlock_destroy(lock: RwLock) {
        destroyed(lock.address(), next::pthread_rwlock_destroy(lock))
    }

    fn pthread_rwlock_rdlock(lock: RwLock, caller: usize) {
        take(Function::pthread_rwlock_rdlock, lock, None, caller, move || next::pthread_rwlock_rdlock(lock))
    }

    fn pthread_rwlock_wrlock(lock: RwLock, caller: usize) {
        take(Function::pthread_rwlock_wrlock, lock, None, caller, move || next::pthread_rwlock_wrlock(lock))
    }

    fn pthread_rwlock_timedrdlock(lock: RwLock, until: Time, caller: usize) {
        let block = move || next::pthread_rwlock_timedrdlock(lock, until);
        take(Function::pthread_rwlock_timedrdlock, lock, Some((CLOCK_REALTIME, until)), caller, block)
    }

    fn pthread_rwlock_timedwrlock(lock: RwLock, until: Time, caller: usize) {
        let block = move || next::pthread_rwlock_timedwrlock(lock, until);
        take(Function::pthread_rwlock_timedwrlock, lock, Some((CLOCK_REALTIME, until)), caller, block)
    }

    fn pthread_rwlock_clockrdlock(lock: RwLock, clock: clockid_t, until: Time, caller: usize) {
        let block = move || next::pthread_rwlock_clockrdlock(lock, clock, until);
        take(Function::pthread_rwlock_clockrdlock, lock, Some((clock, until)), caller, block)
    }

    fn pthread_rwlock_clockwrlock(lock: RwLock, clock: clockid_t, until: Time, caller: usize) {
        let block = move || next::pthread_rwlock_clockwrlock(lock, clock, until);
        take(Function::pthread_rwlock_clockwrlock, lock, Some((clock, until)), caller, block)
    }

    fn pthread_rwlock_tryrdlock(lock: RwLock, caller: usize) {
        try_acquire(Function::pthread_rwlock_tryrdlock, lock, caller, move || next::pthread_rwlock_tryrdlock(lock))
    }

    fn pthread_rwlock_trywrlock(lock: RwLock, caller: usize) {
        try_acquire(Function::pthread_rwlock_trywrlock, lock, caller, move || next::pthread_rwlock_trywrlock(lock))
    }

    fn pthread_rwlock_unlock(lock: RwLock, caller: usize) {
        release(Function::pthread_rwlock_unlock, lock, caller, move || next::pthread_rwlock_unlock(lock))
    }
}
