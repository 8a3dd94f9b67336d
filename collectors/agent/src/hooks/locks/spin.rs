//! Spin locks.

use std::ffi::c_int;

use super::{Lock, acquire, destroyed, hooks, made, release, try_acquire};
use crate::protocol::locks::Function;
use crate::sys::next_functions;

type Spin = *mut libc::pthread_spinlock_t;

next_functions! {
    fn pthread_spin_init(lock: Spin, shared: c_int) -> c_int;
    fn pthread_spin_destroy(lock: Spin) -> c_int;
    fn pthread_spin_lock(lock: Spin) -> c_int;
    fn pthread_spin_trylock(lock: Spin) -> c_int;
    fn pthread_spin_unlock(lock: Spin) -> c_int;
}

impl Lock for Spin {
    #[inline(always)]
    fn address(self) -> usize {
        self as usize
    }
}

hooks! {
    fn pthread_spin_init(lock: Spin, shared: c_int, caller: usize) {
        made(lock.address(), caller, next::pthread_spin_init(lock, shared))
    }

    fn pthread_spin_destroy(lock: Spin) {
        destroyed(lock.address(), next::pthread_spin_destroy(lock))
    }

    fn pthread_spin_lock(lock: Spin, caller: usize) {
        let attempt = move || next::pthread_spin_trylock(lock);
        acquire((Function::pthread_spin_lock, 0), lock, caller, attempt, move || next::pthread_spin_lock(lock))
    }

    fn pthread_spin_trylock(lock: Spin, caller: usize) {
        try_acquire(Function::pthread_spin_trylock, lock, caller, move || next::pthread_spin_trylock(lock))
    }

    fn pthread_spin_unlock(lock: Spin, caller: usize) {
        release(Function::pthread_spin_unlock, lock, caller, move || next::pthread_spin_unlock(lock))
    }
}
