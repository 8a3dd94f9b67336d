//! Gives each string one dictionary entry. This allocates, so it is not for the libc hooks.

use std::sync::{LazyLock, Mutex};

use foldhash::HashMap;

use super::Thread;

static ENTRIES: LazyLock<Mutex<HashMap<Box<[u8]>, u32>>> = LazyLock::new(Mutex::default);

/// Tries for the lock this often. In a forked child, the thread that holds it may no longer exist.
const TRIES: usize = 1000;

/// The entry for these bytes, added on first use.
pub fn intern(bytes: &[u8]) -> u32 {
    let add = || Thread::current().connect().map_or(0, |link| link.add_entry(bytes));
    let Some(mut entries) = (0..TRIES).find_map(|_| ENTRIES.try_lock().inspect_err(|_| std::thread::yield_now()).ok())
    else {
        return add();
    };
    match entries.get(bytes) {
        Some(&entry) => entry,
        None => *entries.entry(bytes.into()).or_insert_with(add),
    }
}
