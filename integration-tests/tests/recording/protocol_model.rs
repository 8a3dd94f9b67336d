//! A model of the shared-memory protocol, which loom runs in every order of its steps and with every stale value that
//! the memory model allows.
//!
//! The real code works on raw memory, where loom cannot follow. So each step here is that of `Thread::open_chunk`,
//! `Thread::append`, `Link::take_free`, `Image::due_chunks` or `Image::read_chunk`, with its ordering.

use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

use loom::sync::atomic::{AtomicU32, AtomicUsize};
use tracebus_agent::protocol::chunk_state::{FREE, FULL, OPEN};

const CHUNKS: usize = 2;
const CHUNK_WORDS: usize = 1;

/// A release store that a run may turn into a relaxed one, to show that the model notices.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Store {
    Commit,
    Claim,
    Open,
    Close,
    Free,
}

#[derive(Default)]
struct Chunk {
    state: AtomicU32,
    committed: AtomicUsize,
    order: AtomicUsize,
    tid: AtomicUsize,
    words: [AtomicUsize; CHUNK_WORDS],
}

#[derive(Default)]
struct Region {
    weakened: Option<Store>,
    claims: AtomicUsize,
    used: AtomicUsize,
    free: AtomicUsize,
    chunks: [Chunk; CHUNKS],
}

impl Region {
    fn release(&self, store: Store) -> Ordering {
        if self.weakened == Some(store) { Relaxed } else { Release }
    }

    fn open(&self, tid: usize) -> Option<&Chunk> {
        let free = self.free.fetch_update(Acquire, Relaxed, |bits| (bits != 0).then(|| bits & (bits - 1)));
        let fresh = || self.used.fetch_update(Relaxed, Relaxed, |used| (used < CHUNKS).then_some(used + 1));
        let chunk = &self.chunks[free.map(|bits| bits.trailing_zeros() as usize).or_else(|_| fresh()).ok()?];
        chunk.order.store(self.claims.fetch_add(1, self.release(Store::Claim)) + 1, Relaxed);
        chunk.tid.store(tid, Relaxed);
        chunk.committed.store(0, Relaxed);
        chunk.state.store(OPEN, self.release(Store::Open));
        Some(chunk)
    }

    /// Returns the records that were not dropped. The last chunk stays open, as if the program were killed.
    fn write(&self, tid: usize, records: usize) -> Vec<(usize, usize)> {
        let (mut open, mut used, mut written) = (None::<&Chunk>, 0, Vec::new());
        for record in 1..=records {
            if open.is_none() || used == CHUNK_WORDS {
                open.inspect(|chunk| chunk.state.store(FULL, self.release(Store::Close)));
                (open, used) = (self.open(tid), 0);
            }
            let Some(chunk) = open else { continue };
            chunk.words[used].store(record, Relaxed);
            used += 1;
            chunk.committed.store(used, self.release(Store::Commit));
            written.push((tid, record));
        }
        written
    }

    /// `progress` has the order, the words read and the thread of each chunk.
    fn pass(&self, progress: &mut [[usize; 3]; CHUNKS], read: &mut Vec<(usize, usize)>) {
        let (claims, mut due) = (self.claims.load(Acquire), Vec::new());
        for (index, chunk) in self.chunks.iter().enumerate().take(self.used.load(Relaxed)) {
            let (state, order, committed) =
                (chunk.state.load(Acquire), chunk.order.load(Relaxed), chunk.committed.load(Acquire));
            if state != FREE && order <= claims && (state == FULL || [order, committed] != progress[index][..2]) {
                due.push((order, index, committed, state == FULL));
            }
        }
        due.sort_unstable();
        for (order, index, committed, is_full) in due {
            let chunk = &self.chunks[index];
            if progress[index][0] != order {
                progress[index] = [order, 0, chunk.tid.load(Relaxed)];
            }
            let [_, from, tid] = progress[index];
            read.extend((from..committed).map(|at| (tid, chunk.words[at].load(Relaxed))));
            progress[index][1] = committed;
            if is_full {
                chunk.state.store(FREE, Relaxed);
                self.free.fetch_or(1 << index, self.release(Store::Free));
            }
        }
    }
}

/// Whether the recorder always reads exactly what was written, in each thread's order. It makes `passes` while the
/// threads run, and one after.
fn always_holds(records_of_threads: &'static [usize], passes: usize, weakened: Option<Store>) -> bool {
    let run = move || {
        let region = Arc::new(Region { weakened, ..Region::default() });
        let start = |(&records, tid): (&usize, usize)| {
            let region = region.clone();
            loom::thread::spawn(move || region.write(tid, records))
        };
        let threads: Vec<_> = records_of_threads.iter().zip(1..).map(start).collect();
        let (mut progress, mut read) = (Default::default(), Vec::new());
        (0..passes).for_each(|_| region.pass(&mut progress, &mut read));
        let written: Vec<_> = threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
        region.pass(&mut progress, &mut read);
        read.sort_by_key(|&(tid, _)| tid);
        if read != written {
            std::panic::resume_unwind(Box::new(Violation));
        }
    };
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| model.check(run)));
    outcome.map_err(|panic| assert!(panic.is::<Violation>())).is_ok()
}

struct Violation;

#[test]
fn no_record_is_lost_repeated_or_reordered_as_chunks_are_reused() {
    assert!(always_holds(&[3], 2, None) && always_holds(&[1, 1], 1, None));
}

#[test]
fn the_model_fails_without_any_one_of_the_release_stores() {
    for store in [Store::Commit, Store::Claim, Store::Open, Store::Close, Store::Free] {
        assert!(!always_holds(&[3], 1, Some(store)), "{store:?}");
    }
}
