//! Records of the `locks` channel. The op is a [`Function`], and the length tells the rest:
//!
//! | body | meaning |
//! |---|---|
//! | `[mutex, start]` | the call is about to block |
//! | `[mutex, start, end]` | the call returned |
//!
//! The head's own bits hold the call's result in the low half, and the flags below.

/// The call found the mutex taken.
pub const CONTENDED: u32 = 1 << 16;
/// A hold of the mutex begins at the end of the call.
pub const ACQUIRED: u32 = 1 << 17;
/// A hold of the mutex ends at the start of the call.
pub const RELEASED: u32 = 1 << 18;
/// The record only ends a hold; the call itself is not traced.
pub const UNTRACED: u32 = 1 << 19;
pub const RESULT: u32 = 0xffff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Lock,
    TryLock,
    Unlock,
    TimedLock,
    ClockLock,
    CondWait,
    CondTimedWait,
    CondClockWait,
}

/// In the order of [`Function`].
pub const FUNCTION_NAMES: [&str; 8] = [
    "pthread_mutex_lock",
    "pthread_mutex_trylock",
    "pthread_mutex_unlock",
    "pthread_mutex_timedlock",
    "pthread_mutex_clocklock",
    "pthread_cond_wait",
    "pthread_cond_timedwait",
    "pthread_cond_clockwait",
];
