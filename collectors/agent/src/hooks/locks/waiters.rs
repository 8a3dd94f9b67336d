//! Which locks have a thread waiting. A slot holds part of a lock's address, and the number of waiters.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const COUNT_BITS: u32 = 20;
const COUNT: u64 = (1 << COUNT_BITS) - 1;
/// In place of the address, once two locks share the slot. That costs needless stack copies until it empties.
const SHARED: u64 = !COUNT;

const SLOT_BITS: u32 = 12;
static SLOTS: [AtomicU64; 1 << SLOT_BITS] = [const { AtomicU64::new(0) }; 1 << SLOT_BITS];

/// Spreads addresses over `bits` bits.
#[inline(always)]
pub fn hash(lock: usize, bits: u32) -> usize {
    ((lock as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits)) as usize
}

#[inline(always)]
fn slot_and_tag(lock: usize) -> (&'static AtomicU64, u64) {
    (&SLOTS[hash(lock, SLOT_BITS)], (lock as u64) << COUNT_BITS)
}

#[inline(always)]
pub fn any(lock: usize) -> bool {
    let (slot, tag) = slot_and_tag(lock);
    let word = slot.load(Relaxed);
    word != 0 && [tag, SHARED].contains(&(word & !COUNT))
}

pub fn enter(lock: usize) {
    let (slot, tag) = slot_and_tag(lock);
    let more = |word: u64| Some(if word == 0 || word & !COUNT == tag { tag } else { SHARED } | ((word + 1) & COUNT));
    _ = slot.fetch_update(Relaxed, Relaxed, more);
}

pub fn leave(lock: usize) {
    _ = slot_and_tag(lock).0.fetch_update(Relaxed, Relaxed, |word| Some(if word & COUNT > 1 { word - 1 } else { 0 }));
}

/// In a forked child, the waiting threads do not exist.
pub fn forget_all() {
    SLOTS.iter().filter(|slot| slot.load(Relaxed) != 0).for_each(|slot| slot.store(0, Relaxed));
}
