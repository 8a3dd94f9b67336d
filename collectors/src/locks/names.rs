//! What a stack says about a lock that has no symbol.

use tracebus_agent::protocol::locks::Family;
use tracebus_plugin_api::{Catalog, StackId};

use super::kinds::Call;

/// The value that the usual mutex on a futex has while threads wait for it.
pub const FUTEX_MUTEX_WAITED: u64 = 2;

/// Parts of the names of the functions that block, in Rust's standard library, parking_lot and Abseil.
const LOCKING: [&str; 4] = ["lock_contended", "read_contended", "write_contended", "Mutex::LockSlow"];
const PARKING: [&str; 5] =
    ["lock_slow", "lock_shared_slow", "lock_exclusive_slow", "lock_upgradable_slow", "wait_for_readers"];
const SIGNALLING: [&str; 7] = ["Condvar", "CondVar", "park", "Once", "atomic_wait", "futex_wait_until", "Semaphore"];
/// Such a function is among this many inner frames.
const DEPTH: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub enum FutexUse {
    Lock,
    /// The futex is the thread's own, on which it waits for a lock elsewhere.
    Parking,
    Signal,
    Unknown,
}

impl FutexUse {
    pub fn of(catalog: &Catalog, stack: StackId) -> Self {
        let inner = || catalog.stack(stack).take(DEPTH).map(|(_, frame)| &frame.function);
        let has = |parts: &[&str]| inner().any(|function| parts.iter().any(|part| function.contains(part)));
        let uses = [(&PARKING[..], FutexUse::Parking), (&LOCKING, FutexUse::Lock), (&SIGNALLING, FutexUse::Signal)];
        uses.into_iter().find(|(parts, _)| has(parts)).map_or(FutexUse::Unknown, |it| it.1)
    }
}

/// Such as `mutex made in cache_new (cache.c:12)`.
pub fn describe(call: Call, origin: Option<StackId>, waiter: Option<StackId>, catalog: &Catalog) -> String {
    let noun = match call.family() {
        Family::Reading | Family::Writing => "rwlock",
        Family::Spin => "spin lock",
        Family::Semaphore => "semaphore",
        Family::Futex => "futex",
        _ => "mutex",
    };
    match (origin, waiter) {
        (Some(stack), _) => format!("{noun} made in {}", catalog.call_site(stack)),
        (_, Some(stack)) => {
            // If the program's own code was inlined into a library's, the kind of lock is all that tells them apart.
            let mut frames = catalog.stack(stack).map(|(_, frame)| frame);
            let locking = frames.find(|frame| LOCKING.iter().any(|part| frame.function.contains(part)));
            let site = catalog.call_site(stack);
            format!("{noun} taken in {}", locking.filter(|_| site.is_library()).unwrap_or(site))
        }
        _ => format!("{noun} at {:#x}", call.lock),
    }
}
