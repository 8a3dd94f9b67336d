//! The intervals for which locks were held.

use std::collections::BTreeSet;

use foldhash::HashMap;
use tracebus_agent::protocol::locks::Family;
use tracebus_plugin_api::{Event, Role, Sink, Track, TrackId, Value};

use super::kinds::{Kinds, lock_id};

#[derive(Clone, Copy)]
pub struct Hold {
    pub lock: u64,
    pub number: u64,
    pub family: Family,
    pub start_ns: i64,
    /// A thread may take a read lock again, and has one hold until it has released each.
    pub depth: u32,
}

impl Hold {
    #[inline(always)]
    fn emit(self, track: TrackId, end_ns: i64, unfinished: bool, kinds: &Kinds, sink: &mut Sink) {
        let event = Event::span(track, kinds.name_of_hold(self.family), self.start_ns, end_ns).unfinished(unfinished);
        sink.emit(kinds.held, event, &[Value::Address(self.lock), lock_id(self.number)]);
    }
}

/// What one thread holds.
#[derive(Default)]
pub struct Holds {
    track: Option<TrackId>,
    /// Nearly always the next one released, which spares a table lookup.
    newest: Option<Hold>,
    older: HashMap<u64, Hold>,
}

impl Holds {
    #[inline(always)]
    pub fn track(&mut self, thread: TrackId, sink: &mut Sink) -> TrackId {
        *self.track.get_or_insert_with(|| sink.track(Track::new(thread, "locks held", Role::Group)))
    }

    #[inline(always)]
    fn take(&mut self, lock: u64) -> Option<Hold> {
        let newest = self.newest.take_if(|hold| hold.lock == lock);
        if newest.is_some() || self.older.is_empty() { newest } else { self.older.remove(&lock) }
    }

    /// Returns an earlier hold of the same lock, which this thread can no longer end.
    #[inline(always)]
    pub fn acquire(&mut self, hold: Hold) -> Option<Hold> {
        let mut earlier = self.take(hold.lock);
        let again = earlier.take_if(|earlier| [earlier.family, hold.family] == [Family::Reading; 2]);
        let hold = again.map_or(hold, |earlier| Hold { depth: earlier.depth.saturating_add(1), ..earlier });
        if let Some(older) = self.newest.replace(hold) {
            self.older.insert(older.lock, older);
        }
        earlier
    }

    /// False if the thread does not hold the lock.
    #[inline(always)]
    pub fn release(&mut self, lock: u64, time_ns: i64, thread: TrackId, kinds: &Kinds, sink: &mut Sink) -> bool {
        match self.take(lock) {
            Some(hold @ Hold { depth: 1, .. }) => hold.emit(self.track(thread, sink), time_ns, false, kinds, sink),
            Some(hold) => _ = self.older.insert(lock, Hold { depth: hold.depth - 1, ..hold }),
            None => return false,
        }
        true
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Hold> + use<> {
        std::mem::take(&mut self.older).into_values().chain(self.newest.take())
    }

    pub fn emptied(&self) -> Holds {
        Holds { track: self.track, ..Holds::default() }
    }
}

/// Programs use a mutex as a semaphore, and unlock it on another thread. The two threads' records come in no
/// order, so such holds are joined to their ends when the process is over.
#[derive(Default)]
pub struct Handovers {
    /// Holds that their own thread never ended, each with its track and its latest end.
    holds: Vec<(TrackId, Hold, i64)>,
    /// The lock and time of each release that ended no hold of its thread.
    releases: BTreeSet<(u64, i64)>,
}

impl Handovers {
    pub fn leave(&mut self, track: TrackId, hold: Hold, latest_ns: i64) {
        self.holds.push((track, hold, latest_ns));
    }

    #[cold]
    pub fn release(&mut self, lock: u64, time_ns: i64) {
        self.releases.insert((lock, time_ns));
    }

    /// Returns the tids that hold each lock in the end.
    pub fn finish(self, kinds: &Kinds, sink: &mut Sink) -> HashMap<u64, Vec<i64>> {
        let mut holders = HashMap::<u64, Vec<i64>>::default();
        for (track, hold, latest_ns) in self.holds {
            let during = (hold.lock, hold.start_ns)..=(hold.lock, latest_ns.max(hold.start_ns));
            let end_ns = self.releases.range(during).next().map(|release| release.1);
            hold.emit(track, end_ns.unwrap_or(latest_ns), end_ns.is_none(), kinds, sink);
            if end_ns.is_none() {
                holders.entry(hold.lock).or_default().extend(sink.catalog().thread_of(track).map(|(_, tid)| tid));
            }
        }
        holders
    }
}
