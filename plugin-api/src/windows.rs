//! The parts of a run that the user wants.

use foldhash::HashMap;

use crate::{Catalog, TrackId};

/// Intervals of trace time, in order. The last may still be open.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spans(Vec<[i64; 2]>);

impl Spans {
    /// Starts an interval, unless one is open. A time before the last one's end continues that one.
    pub fn open(&mut self, time_ns: i64) {
        match self.0.last_mut() {
            Some([_, end_ns]) if *end_ns >= time_ns => *end_ns = i64::MAX,
            _ => self.0.push([time_ns, i64::MAX]),
        }
    }

    /// Ends the open interval, if there is one, and returns it.
    pub fn close(&mut self, time_ns: i64) -> Option<[i64; 2]> {
        let span = self.0.last_mut().filter(|span| span[1] == i64::MAX)?;
        span[1] = time_ns.max(span[0]);
        Some(*span)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn touches(&self, start_ns: i64, end_ns: i64) -> bool {
        self.first_reaching(start_ns).is_some_and(|span| span[0] <= end_ns)
    }

    pub fn contains(&self, start_ns: i64, end_ns: i64) -> bool {
        self.first_reaching(end_ns).is_some_and(|span| span[0] <= start_ns)
    }

    fn first_reaching(&self, time_ns: i64) -> Option<&[i64; 2]> {
        self.0.get(self.0.partition_point(|span| span[1] < time_ns))
    }
}

/// When the recording is on. The host keeps this up to date; by default it is always on.
#[derive(Clone, Debug)]
pub struct Windows {
    pub open: Spans,
    /// By process and tid, with 0 for all its threads.
    pub pauses: HashMap<(TrackId, i64), Spans>,
}

impl Default for Windows {
    fn default() -> Self {
        Windows { open: Spans(vec![[i64::MIN, i64::MAX]]), pauses: HashMap::default() }
    }
}

impl Windows {
    pub fn is_everything(&self) -> bool {
        self.pauses.is_empty() && self.open.contains(i64::MIN, i64::MAX)
    }

    /// Whether any part of an interval on a track is wanted.
    pub fn wants(&self, catalog: &Catalog, track: TrackId, start_ns: i64, end_ns: i64) -> bool {
        let paused = |(process, _): (TrackId, i64)| {
            let tids = [0].into_iter().chain(catalog.thread_of(track).map(|(_, tid)| tid));
            tids.filter_map(|tid| self.pauses.get(&(process, tid))).any(|spans| spans.contains(start_ns, end_ns))
        };
        self.open.touches(start_ns, end_ns)
            && (self.pauses.is_empty() || !catalog.process_of(track).is_some_and(paused))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_merge_and_answer_by_time() {
        let mut spans = Spans::default();
        for [start, end] in [[10, 20], [15, 30], [50, 60]] {
            spans.open(start);
            spans.close(end);
        }
        assert_eq!(spans, Spans(vec![[10, 30], [50, 60]]));
        assert_eq!([[0, 9], [0, 10], [31, 49], [0, 99]].map(|[a, b]| spans.touches(a, b)), [false, true, false, true]);
        assert_eq!([[10, 30], [25, 55], [9, 11]].map(|[a, b]| spans.contains(a, b)), [true, false, false]);
    }
}
