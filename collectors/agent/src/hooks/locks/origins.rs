//! Gives each lock a number, and knows the code that made it. Making or destroying a lock ends the number of the
//! one that was at its address. A lock whose bucket is full has neither.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use super::waiters::hash;

const WAYS: usize = 3;
const BUCKET_BITS: u32 = 15;

#[repr(align(64))]
struct Bucket {
    locks: [AtomicUsize; WAYS],
    origins: [AtomicUsize; WAYS],
    /// 0 until one is asked for.
    numbers: [AtomicU32; WAYS],
    /// The thread that last began a traced hold of one of these locks.
    last_holder: AtomicU32,
}

static BUCKETS: [Bucket; 1 << BUCKET_BITS] = [const {
    Bucket {
        locks: [const { AtomicUsize::new(0) }; WAYS],
        origins: [const { AtomicUsize::new(0) }; WAYS],
        numbers: [const { AtomicU32::new(0) }; WAYS],
        last_holder: AtomicU32::new(0),
    }
}; 1 << BUCKET_BITS];

static LAST_NUMBER: AtomicU32 = AtomicU32::new(0);

impl Bucket {
    #[inline(always)]
    fn of(lock: usize) -> &'static Bucket {
        &BUCKETS[hash(lock, BUCKET_BITS)]
    }

    #[inline(always)]
    fn find(&self, lock: usize) -> Option<usize> {
        self.locks.iter().position(|known| known.load(Relaxed) == lock)
    }

    fn find_or_add(&self, lock: usize) -> Option<usize> {
        let claim = |way: &AtomicUsize| {
            way.fetch_update(Relaxed, Relaxed, |known| (known == 0 || known == lock).then_some(lock)).is_ok()
        };
        self.find(lock).or_else(|| self.locks.iter().position(claim))
    }

    fn reset(&self, way: usize, origin: usize) {
        self.origins[way].store(origin, Relaxed);
        self.numbers[way].store(0, Relaxed);
    }
}

pub fn register(lock: usize, origin: usize) {
    let bucket = Bucket::of(lock);
    bucket.find_or_add(lock).into_iter().for_each(|way| bucket.reset(way, origin));
}

pub fn remove(lock: usize) {
    let bucket = Bucket::of(lock);
    if let Some(way) = bucket.find(lock) {
        bucket.reset(way, 0);
        bucket.locks[way].store(0, Relaxed);
    }
}

/// For the static locks of a library that is gone.
pub fn remove_within(addresses: Range<usize>) {
    if LAST_NUMBER.load(Relaxed) != 0 {
        let locks = BUCKETS.iter().flat_map(|bucket| &bucket.locks).map(|lock| lock.load(Relaxed));
        locks.filter(|lock| addresses.contains(lock)).for_each(remove);
    }
}

/// Notes who holds a lock now, and says whether another thread may have held it last.
#[inline(always)]
pub fn changed_hands(lock: usize, holder: u32) -> bool {
    let last_holder = &Bucket::of(lock).last_holder;
    let changed = last_holder.load(Relaxed) != holder;
    if changed {
        last_holder.store(holder, Relaxed);
    }
    changed
}

#[inline(always)]
pub fn number_of(lock: usize) -> u32 {
    let bucket = Bucket::of(lock);
    match bucket.find(lock).map_or(0, |way| bucket.numbers[way].load(Relaxed)) {
        0 => identify(lock).0,
        number => number,
    }
}

/// The lock's number and origin; 0 for what is unknown.
#[cold]
#[inline(never)]
pub fn identify(lock: usize) -> (u32, usize) {
    let bucket = Bucket::of(lock);
    let Some(way) = bucket.find_or_add(lock) else { return (0, 0) };
    let assign = |number: u32| (number == 0).then(|| LAST_NUMBER.fetch_add(1, Relaxed).wrapping_add(1));
    _ = bucket.numbers[way].fetch_update(Relaxed, Relaxed, assign);
    (bucket.numbers[way].load(Relaxed), bucket.origins[way].load(Relaxed))
}
