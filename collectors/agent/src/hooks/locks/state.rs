//! What the lock hooks remember of a thread.

use std::cell::Cell;

use super::waiters;

pub struct ThreadState {
    /// The locks whose holds by this thread are being traced, so that their ends are too, in any mode.
    pub(super) count: Cell<usize>,
    held: [Cell<usize>; 8],
    /// The lock that it has announced a wait for.
    pub(super) announced: Cell<usize>,
    /// The semaphores that it took last.
    pub(super) permits: Cell<[usize; 4]>,
    /// The caller and the stack pointer, and the time, of its last copy at a release.
    pub(super) last_copy: Cell<([usize; 2], u64)>,
}

impl ThreadState {
    #[inline(always)]
    pub(super) fn remember(&self, lock: usize) -> bool {
        let Some(place) = self.held.get(self.count.get()) else { return false };
        place.set(lock);
        self.count.set(self.count.get() + 1);
        true
    }

    #[inline(always)]
    pub(super) fn forget(&self, lock: usize) -> bool {
        // Nearly always, the newest hold ends first.
        let newest = self.count.get().wrapping_sub(1);
        if self.held.get(newest).is_some_and(|place| place.get() == lock) {
            self.count.set(newest);
            return true;
        }
        let held = self.held.get(..self.count.get()).unwrap_or_default();
        let Some(place) = held.iter().rfind(|place| place.get() == lock) else { return false };
        place.set(held[held.len() - 1].get());
        self.count.set(held.len() - 1);
        true
    }

    /// Also for a thread that was cancelled in its wait, or jumped out of it.
    pub fn stop_waiting(&self) {
        if let lock @ 1.. = self.announced.take() {
            waiters::leave(lock);
        }
    }
}
