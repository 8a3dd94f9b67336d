//! Records of the `locks` channel. The op is a [`Function`]. The head's own bits hold the call's result in the
//! low half, then the flags below, and the record's [`stage`] in the top byte.

/// The call found the lock taken.
pub const CONTENDED: u32 = 1 << 16;
/// A hold begins at the end of the call.
pub const ACQUIRED: u32 = 1 << 17;
/// A hold ends at the start of the call.
pub const RELEASED: u32 = 1 << 18;
/// The call itself is not wanted, if it returns.
pub const UNTRACED: u32 = 1 << 19;
/// The call has a time limit.
pub const TIMED: u32 = 1 << 20;
/// A semaphore is posted by a thread that had taken it, as a lock is.
pub const RETURNS_PERMIT: u32 = 1 << 21;
pub const RESULT: u32 = 0xffff;

/// What a record says, and so what follows its `[lock, ticks]`. A stack is a [`StackCopy`](super::stack::StackCopy).
pub mod stage {
    pub const MASK: u32 = 0xff << 24;
    /// The call returned: `[end]`, then the lock's number if it was acquired, or a thread call's further arguments.
    pub const RETURNED: u32 = 0;
    /// The call is about to sleep until it is signalled: `[tid]` of the thread that it joins, or 0.
    pub const SLEEPING: u32 = 1 << 24;
    /// The call is about to wait for a lock: `[number, origin, owner, stack...]`. The origin is the code that made
    /// the lock, or 0. For a futex, the value that is waited on stands in for the owner.
    pub const WAITING: u32 = 2 << 24;
    /// The lock is about to be released while a thread waits for it: `[stack...]`, or nothing for the same stack as
    /// in the thread's last such record.
    pub const HANDING_OVER: u32 = 3 << 24;
    /// Nothing but the flags.
    pub const FLAGS_ONLY: u32 = 4 << 24;
}

/// What a function works on, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Mutex,
    Reading,
    Writing,
    Spin,
    Semaphore,
    Futex,
    /// The lock of a condition wait is its mutex.
    Condition,
    Barrier,
    Thread,
}

impl Family {
    /// Where glibc keeps the tid of the exclusive holder, in bytes. That is part of its ABI.
    pub fn owner_offset(self) -> Option<usize> {
        match self {
            Family::Mutex => Some(8),
            Family::Reading | Family::Writing => Some(24),
            _ => None,
        }
    }
}

macro_rules! functions {
    ($($family:ident: $($name:ident)*;)*) => {
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Function { $($($name,)*)* }

        /// In the order of [`Function`].
        pub const FUNCTIONS: &[(&str, Family)] = &[$($((stringify!($name), Family::$family),)*)*];
    };
}

functions! {
    Mutex: pthread_mutex_lock pthread_mutex_trylock pthread_mutex_timedlock pthread_mutex_clocklock pthread_mutex_unlock
        mtx_lock mtx_trylock mtx_timedlock mtx_unlock;
    Reading: pthread_rwlock_rdlock pthread_rwlock_tryrdlock pthread_rwlock_timedrdlock pthread_rwlock_clockrdlock
        pthread_rwlock_unlock;
    Writing: pthread_rwlock_wrlock pthread_rwlock_trywrlock pthread_rwlock_timedwrlock pthread_rwlock_clockwrlock;
    Spin: pthread_spin_lock pthread_spin_trylock pthread_spin_unlock;
    Semaphore: sem_wait sem_trywait sem_timedwait sem_clockwait sem_post;
    Futex: futex_wait futex_wake;
    Condition: pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait pthread_cond_signal
        pthread_cond_broadcast cnd_wait cnd_timedwait cnd_signal cnd_broadcast;
    Barrier: pthread_barrier_wait;
    Thread: pthread_create pthread_join thrd_create thrd_join;
}

impl Function {
    #[inline(always)]
    pub fn family(self) -> Family {
        FUNCTIONS[self as usize].1
    }
}
