//! Taking chunks from the region, and what happens when the recorder falls behind.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::Link;
use crate::clock::boottime_ns;
use crate::protocol::{CHUNK_BYTES, Descriptor, chunk_state};
use crate::sys;

/// A recorder whose heartbeat stands still this long is taken for dead, until it beats again.
const PATIENCE_NS: u64 = 2_000_000_000;

pub struct Claim {
    pub index: usize,
    /// When the thread began and stopped waiting; 0 if it did not.
    pub stall_ticks: [u64; 2],
}

/// The chunk that a thread filled last, and the order that it had then.
pub type Previous = Option<(&'static Descriptor, u64)>;

impl Link {
    /// Takes a chunk, waiting for one if the profile says so. `None` means that the record must be dropped.
    pub(super) fn claim(&self, previous: Previous) -> Option<Claim> {
        let header = self.region.header();
        if header.closed.load(Relaxed) != 0 {
            return None;
        }
        if let Some(index) = self.try_claim(previous) {
            return Some(Claim { index, stall_ticks: [0; 2] });
        }
        let mut heartbeat = header.heartbeat.load(Relaxed);
        // With no backlog, every chunk belongs to a live thread, and waiting would not end.
        let hopeless = || self.backlog() == 0 || header.closed.load(Relaxed) != 0;
        if self.config.drop_when_full || self.abandoned_at.load(Relaxed) == heartbeat.wrapping_add(1) {
            return None;
        }
        let start_ticks = self.config.clock.ticks();
        let mut deadline_ns = boottime_ns() + PATIENCE_NS;
        loop {
            let last_try = hopeless();
            if let Some(index) = self.try_claim(previous) {
                return Some(Claim { index, stall_ticks: [start_ticks, self.config.clock.ticks()] });
            }
            let latest = header.heartbeat.load(Relaxed);
            if last_try {
                return None;
            } else if latest != heartbeat {
                (heartbeat, deadline_ns) = (latest, boottime_ns() + PATIENCE_NS);
            } else if boottime_ns() > deadline_ns {
                self.abandoned_at.store(heartbeat.wrapping_add(1), Relaxed);
                return None;
            }
            sys::sleep_us(100);
        }
    }

    fn backlog(&self) -> u64 {
        let header = self.region.header();
        let drained = header.drained.load(Acquire);
        header.filled.load(Relaxed).saturating_sub(drained)
    }

    fn try_claim(&self, previous: Previous) -> Option<usize> {
        // A thread with nothing in the backlog gets extra room, so that a flooding one cannot starve it.
        let waiting = previous.is_some_and(|(chunk, order)| {
            chunk.state.load(Acquire) == chunk_state::FULL && chunk.order.load(Relaxed) == order
        });
        let limit = self.config.backlog_chunks;
        if self.backlog() >= if waiting { limit } else { 2 * limit + 64 } {
            return None;
        }
        self.take_free().or_else(|| self.take_fresh())
    }

    fn take_free(&self) -> Option<usize> {
        let header = self.region.header();
        let used = (header.chunks_used.load(Relaxed) as usize).min(self.region.geometry.chunks);
        header.free[..used.div_ceil(64)].iter().enumerate().find_map(|(word, bits)| {
            let before = bits.fetch_update(Acquire, Relaxed, |bits| (bits != 0).then(|| bits & (bits - 1))).ok()?;
            Some(word * 64 + before.trailing_zeros() as usize)
        })
    }

    fn take_fresh(&self) -> Option<usize> {
        let chunks = self.region.geometry.chunks as u64;
        let used = &self.region.header().chunks_used;
        let index = used.fetch_update(Relaxed, Relaxed, |used| (used < chunks).then_some(used + 1)).ok()? as usize;
        // SAFETY: both ranges lie in the region.
        unsafe {
            sys::commit(std::ptr::from_ref(self.region.descriptor(index)).cast(), size_of::<Descriptor>())?;
            sys::commit(self.region.chunk(index).cast(), CHUNK_BYTES)?;
        }
        Some(index)
    }
}
