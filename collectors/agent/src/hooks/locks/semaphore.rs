//! POSIX semaphores. One serves as a lock if the thread that posts it had taken it, and else as a signal.

use std::ffi::{c_int, c_uint};

use libc::{CLOCK_REALTIME, clockid_t, timespec};

use super::{Call, destroyed, hand_over, hooks, is_bad_deadline, made, plain, waiters};
use crate::protocol::locks::{CONTENDED, Function, RETURNS_PERMIT, TIMED};
use crate::sys::{self, next_functions};
use crate::transport::Thread;

type Semaphore = *mut libc::sem_t;

next_functions! {
    fn sem_init(semaphore: Semaphore, shared: c_int, value: c_uint) -> c_int;
    fn sem_destroy(semaphore: Semaphore) -> c_int;
    fn sem_wait(semaphore: Semaphore) -> c_int;
    fn sem_trywait(semaphore: Semaphore) -> c_int;
    fn sem_timedwait(semaphore: Semaphore, until: *const timespec) -> c_int;
    fn sem_clockwait(semaphore: Semaphore, clock: clockid_t, until: *const timespec) -> c_int;
    fn sem_post(semaphore: Semaphore) -> c_int;
    fn pthread_testcancel() -> ();
}

/// These functions fail with -1 and `errno`, which the hooks keep.
fn error_of(result: c_int) -> c_int {
    if result == 0 { 0 } else { sys::errno() }
}

fn result_of(error: c_int) -> c_int {
    if error == 0 { 0 } else { -1 }
}

fn taken(semaphore: Semaphore, error: c_int) -> c_int {
    let permits = &Thread::current().locks.permits;
    if let (0, [first, second, third, _]) = (error, permits.get()) {
        permits.set([semaphore as usize, first, second, third]);
    }
    result_of(error)
}

unsafe fn take(
    (function, flags): (Function, u32),
    semaphore: Semaphore,
    caller: usize,
    block: impl Fn() -> c_int,
) -> c_int {
    let traced = Call::begin_if_all(function, semaphore as usize, caller);
    // SAFETY: the pointer is a semaphore. Waiting is a cancellation point, and trying is not.
    let is_free = unsafe {
        next::pthread_testcancel();
        sys::keeping_errno(|| next::sem_trywait(semaphore)) == 0
    };
    let error = if is_free {
        traced.map_or(0, |call| call.end(0, 0))
    } else if let Some(call) = traced.or_else(|| Call::begin_if_on(function, semaphore as usize, caller)) {
        call.end(call.wait(flags, 0, || error_of(block())), CONTENDED)
    } else {
        error_of(block())
    };
    taken(semaphore, error)
}

hooks! {
    fn sem_init(semaphore: Semaphore, shared: c_int, value: c_uint, caller: usize) {
        made(semaphore as usize, caller, next::sem_init(semaphore, shared, value))
    }

    fn sem_destroy(semaphore: Semaphore) {
        destroyed(semaphore as usize, next::sem_destroy(semaphore))
    }

    fn sem_wait(semaphore: Semaphore, caller: usize) {
        take((Function::sem_wait, 0), semaphore, caller, || next::sem_wait(semaphore))
    }

    fn sem_timedwait(semaphore: Semaphore, until: *const timespec, caller: usize) {
        let (call, block) = ((Function::sem_timedwait, TIMED), || next::sem_timedwait(semaphore, until));
        if is_bad_deadline(CLOCK_REALTIME, until) { block() } else { take(call, semaphore, caller, block) }
    }

    fn sem_clockwait(semaphore: Semaphore, clock: clockid_t, until: *const timespec, caller: usize) {
        let (call, block) = ((Function::sem_clockwait, TIMED), || next::sem_clockwait(semaphore, clock, until));
        if is_bad_deadline(clock, until) { block() } else { take(call, semaphore, caller, block) }
    }

    fn sem_trywait(semaphore: Semaphore, caller: usize) {
        let attempt = || error_of(next::sem_trywait(semaphore));
        taken(semaphore, plain(Function::sem_trywait, semaphore as usize, caller, attempt))
    }

    fn sem_post(semaphore: Semaphore, caller: usize) {
        let (address, permits) = (semaphore as usize, &Thread::current().locks.permits);
        let had_permit = permits.get().contains(&address);
        permits.set(permits.get().map(|permit| if permit == address { 0 } else { permit }));
        if waiters::any(address) {
            hand_over(Function::sem_post, address, u32::from(had_permit) * RETURNS_PERMIT, caller);
        }
        result_of(plain(Function::sem_post, address, caller, || error_of(next::sem_post(semaphore))))
    }
}
