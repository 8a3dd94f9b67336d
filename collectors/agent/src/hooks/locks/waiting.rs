//! Waits that are no contention: on conditions, at barriers, and for a thread to end. Mode `contended` keeps
//! those on conditions and at barriers only if they never return.

use std::ffi::{c_int, c_void};

use libc::{clockid_t, pthread_t, timespec};

use super::mutex::Mutex;
use super::{Call, c11_result, hand_over_if_awaited, hooks, plain};
use crate::config::{self, LockMode};
use crate::hooks::threads;
use crate::protocol::locks::{Function, RELEASED, UNTRACED, stage};
use crate::sys::next_functions;

type Condition = *mut libc::pthread_cond_t;
type Time = *const timespec;

next_functions! {
    fn pthread_cond_wait(condition: Condition, mutex: Mutex) -> c_int;
    fn pthread_cond_timedwait(condition: Condition, mutex: Mutex, until: Time) -> c_int;
    fn pthread_cond_clockwait(condition: Condition, mutex: Mutex, clock: clockid_t, until: Time) -> c_int;
    fn pthread_cond_signal(condition: Condition) -> c_int;
    fn pthread_cond_broadcast(condition: Condition) -> c_int;
    fn pthread_barrier_wait(barrier: *mut c_void) -> c_int;
    fn pthread_join(thread: pthread_t, result: *mut c_void) -> c_int;
    fn thrd_join(thread: pthread_t, result: *mut c_void) -> c_int;
}

impl Call {
    fn sleep(self, flags: u32, joined_tid: u32) {
        let body = [self.lock as u64, self.start_ticks, joined_tid.into()];
        self.thread.write(self.head(stage::SLEEPING | flags), &body, u64::from(flags & RELEASED != 0));
    }

    /// `flags` are asked for in mode `all` alone.
    fn wake(self, result: c_int, flags: impl FnOnce() -> u32) {
        if config::get().is_some_and(|config| config.locks == LockMode::All) {
            self.end(result, flags());
        } else {
            self.thread.write(self.head(UNTRACED), &[self.lock as u64, self.start_ticks, self.start_ticks], 0);
        }
    }
}

unsafe fn condition_wait(function: Function, mutex: Mutex, caller: usize, block: impl Fn() -> c_int) -> c_int {
    // SAFETY: the pointer is a mutex.
    unsafe { hand_over_if_awaited(function, mutex, caller) };
    let Some(call) = Call::begin_if_on(function, mutex as usize, caller) else { return block() };
    call.sleep(call.release(), 0);
    let result = block();
    call.wake(result, || if matches!(result, libc::EPERM | libc::ENOTRECOVERABLE) { 0 } else { call.hold() });
    result
}

unsafe fn join(function: Function, thread: pthread_t, out: usize, caller: usize, block: impl Fn() -> c_int) -> c_int {
    let Some(call) = Call::begin_if_on(function, thread as usize, caller) else { return block() };
    // SAFETY: the program passed it as a thread that can be joined. glibc answers a null one with an error.
    call.sleep(0, if thread == 0 { 0 } else { unsafe { threads::tid_of(thread) }.unwrap_or(0) });
    call.end_with(block(), [out, 0, 0])
}

hooks! {
    fn pthread_cond_wait(condition: Condition, mutex: Mutex, caller: usize) {
        condition_wait(Function::pthread_cond_wait, mutex, caller, || next::pthread_cond_wait(condition, mutex))
    }

    fn pthread_cond_timedwait(condition: Condition, mutex: Mutex, until: Time, caller: usize) {
        let block = || next::pthread_cond_timedwait(condition, mutex, until);
        condition_wait(Function::pthread_cond_timedwait, mutex, caller, block)
    }

    fn pthread_cond_clockwait(condition: Condition, mutex: Mutex, clock: clockid_t, until: Time, caller: usize) {
        let block = || next::pthread_cond_clockwait(condition, mutex, clock, until);
        condition_wait(Function::pthread_cond_clockwait, mutex, caller, block)
    }

    fn pthread_cond_signal(condition: Condition, caller: usize) {
        plain(Function::pthread_cond_signal, condition as usize, caller, || next::pthread_cond_signal(condition))
    }

    fn pthread_cond_broadcast(condition: Condition, caller: usize) {
        plain(Function::pthread_cond_broadcast, condition as usize, caller, || next::pthread_cond_broadcast(condition))
    }

    fn cnd_wait(condition: Condition, mutex: Mutex, caller: usize) {
        c11_result(condition_wait(Function::cnd_wait, mutex, caller, || next::pthread_cond_wait(condition, mutex)))
    }

    fn cnd_timedwait(condition: Condition, mutex: Mutex, until: Time, caller: usize) {
        let block = || next::pthread_cond_timedwait(condition, mutex, until);
        c11_result(condition_wait(Function::cnd_timedwait, mutex, caller, block))
    }

    fn cnd_signal(condition: Condition, caller: usize) {
        c11_result(plain(Function::cnd_signal, condition as usize, caller, || next::pthread_cond_signal(condition)))
    }

    fn cnd_broadcast(condition: Condition, caller: usize) {
        let real = || next::pthread_cond_broadcast(condition);
        c11_result(plain(Function::cnd_broadcast, condition as usize, caller, real))
    }

    fn pthread_barrier_wait(barrier: *mut c_void, caller: usize) {
        let call = Call::begin_if_on(Function::pthread_barrier_wait, barrier as usize, caller);
        call.inspect(|call| call.sleep(0, 0));
        let result = next::pthread_barrier_wait(barrier);
        // One thread gets -1, which is no error.
        call.inspect(|call| call.wake(result.max(0), || 0));
        result
    }

    fn pthread_join(thread: pthread_t, result: *mut c_void, caller: usize) {
        join(Function::pthread_join, thread, result as usize, caller, || next::pthread_join(thread, result))
    }

    fn thrd_join(thread: pthread_t, result: *mut c_void, caller: usize) {
        join(Function::thrd_join, thread, result as usize, caller, || next::thrd_join(thread, result))
    }
}
