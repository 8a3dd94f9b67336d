//! System calls, made directly: the libc wrappers may be cancellation points, or be replaced by the program.

mod files;
mod memory;
mod next;
mod socket;

use std::ffi::{CStr, c_char, c_int, c_long};
use std::{mem, ptr};

pub use files::*;
pub use memory::*;
pub use next::Next;
pub(crate) use next::{c_name, next_functions};
pub use socket::*;

/// Makes a system call whose arguments are integers or pointers; `None` if it failed.
macro_rules! syscall {
    ($number:ident $(, $argument:expr)*) => {
        Some(libc::syscall(libc::$number $(, $argument as libc::c_long)*)).filter(|&result| result != -1)
    };
}

pub(crate) use syscall;

unsafe extern "C" {
    static environ: *const *const c_char;
}

pub fn has_environment() -> bool {
    // SAFETY: libc defines the variable, and only its value is read.
    unsafe { !environ.is_null() }
}

/// Looks through `environ` itself, since bash replaces `getenv` with one that is not ready this early.
pub fn variable(name: &CStr) -> Option<&'static CStr> {
    // SAFETY: `environ` is null, or a null-terminated array of C strings that libc never frees.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            if let Some([b'=', value @ ..]) = CStr::from_ptr(*entry).to_bytes_with_nul().strip_prefix(name.to_bytes()) {
                return CStr::from_bytes_with_nul(value).ok();
            }
            entry = entry.add(1);
        }
        None
    }
}

/// Runs `work` and puts `errno` back as it was.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the location belongs to this thread and lives as long as it does.
    unsafe {
        let saved = *libc::__errno_location();
        let result = work();
        *libc::__errno_location() = saved;
        result
    }
}

pub fn errno() -> c_int {
    // SAFETY: the location belongs to this thread.
    unsafe { *libc::__errno_location() }
}

/// What libc's `syscall` does.
///
/// # Safety
/// That of the system call.
#[cfg(target_arch = "x86_64")]
pub unsafe fn raw_syscall(number: c_long, [a, b, c, d, e, f]: [c_long; 6]) -> c_long {
    let result: c_long;
    // SAFETY: the kernel's calling convention; `errno` belongs to this thread.
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") number => result, out("rcx") _, out("r11") _,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            options(nostack),
        );
        if (-4095..0).contains(&result) {
            *libc::__errno_location() = -result as c_int;
            return -1;
        }
    }
    result
}

pub fn pid() -> i32 {
    // SAFETY: takes no argument.
    unsafe { syscall!(SYS_getpid) }.unwrap_or(0) as i32
}

pub fn parent_pid() -> i32 {
    // SAFETY: takes no argument.
    unsafe { syscall!(SYS_getppid) }.unwrap_or(0) as i32
}

pub fn tid() -> u32 {
    // SAFETY: takes no argument.
    unsafe { syscall!(SYS_gettid) }.unwrap_or(0) as u32
}

pub fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { syscall!(SYS_prctl, libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

pub fn sleep_us(microseconds: i64) {
    let time = libc::timespec { tv_sec: 0, tv_nsec: microseconds * 1000 };
    // SAFETY: the first pointer is valid, and the second may be null.
    unsafe { syscall!(SYS_nanosleep, &raw const time, 0) };
}

/// Sleeps while a word in shared memory has this value, for less than a second.
pub fn futex_wait(word: *const u32, value: u32, timeout_ms: i64) {
    let time = libc::timespec { tv_sec: 0, tv_nsec: timeout_ms * 1_000_000 };
    // SAFETY: the kernel checks the first pointer, and the second is valid.
    unsafe { syscall!(SYS_futex, word, libc::FUTEX_WAIT, value, &raw const time) };
}

pub fn futex_wake(word: *const u32) {
    // SAFETY: the kernel checks the pointer.
    unsafe { syscall!(SYS_futex, word, libc::FUTEX_WAKE, c_int::MAX) };
}

/// A soft resource limit.
pub fn limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limit = libc::rlimit64 { rlim_cur: u64::MAX, rlim_max: u64::MAX };
    // SAFETY: the call only writes `limit`.
    unsafe { syscall!(SYS_prlimit64, 0, resource, 0, &raw mut limit) };
    limit.rlim_cur
}

/// Runs `work` with all signals blocked, so that threads it starts never take the program's signals.
pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are valid for the calls.
    unsafe {
        let (mut all, mut before): (libc::sigset_t, libc::sigset_t) = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        result
    }
}
