//! Futex calls made through libc's `syscall`, which is how Rust's locks and parking_lot block.

use std::ffi::{c_int, c_long};

use super::{Call, hand_over, waiters};
use crate::hooks::libraries;
use crate::protocol::locks::{CONTENDED, Function, TIMED};
use crate::sys::{self, Next};

pub const NUMBER: c_long = libc::SYS_futex;

/// Other system calls jump straight here, since some, such as `clone`, cannot return through a hook.
pub static SYSCALL: Next = Next::new(c"syscall");

pub(super) fn resolve() {
    SYSCALL.address();
}

/// An allocator may call this as it starts, when `dlsym` is not safe. Until the lookup, the call is made directly.
pub unsafe extern "C-unwind" fn syscall(
    number: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    type Syscall = unsafe extern "C-unwind" fn(c_long, ...) -> c_long;
    // SAFETY: the symbol has this signature, and the program's arguments are passed on.
    unsafe {
        match std::mem::transmute::<*mut std::ffi::c_void, Option<Syscall>>(SYSCALL.if_found()) {
            Some(real) => real(number, a, b, c, d, e, f),
            None => sys::raw_syscall(number, [a, b, c, d, e, f]),
        }
    }
}

/// `syscall`, with the caller in place of the number.
pub unsafe extern "C-unwind" fn futex(
    caller: usize,
    word: c_long,
    operation: c_long,
    value: c_long,
    timeout: c_long,
    other: c_long,
    mask: c_long,
) -> c_long {
    // SAFETY: the program's arguments are passed on.
    let real = || unsafe { syscall(NUMBER, word, operation, value, timeout, other, mask) };
    if libraries::is_agent_code(caller) {
        return real();
    }
    let address = word as usize;
    let with_error = || {
        let result = real();
        (result, if result == -1 { sys::errno() } else { 0 })
    };
    let (call, (result, error), flags) = match operation as c_int & libc::FUTEX_CMD_MASK {
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => {
            let Some(call) = Call::begin_if_on(Function::futex_wait, address, caller) else { return real() };
            (call, call.wait(if timeout == 0 { 0 } else { TIMED }, value as u32, with_error), CONTENDED)
        }
        libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => {
            if waiters::any(address) {
                hand_over(Function::futex_wake, address, 0, caller);
            }
            let Some(call) = Call::begin_if_all(Function::futex_wake, address, caller) else { return real() };
            (call, with_error(), 0)
        }
        _ => return real(),
    };
    call.end(error, flags);
    result
}
