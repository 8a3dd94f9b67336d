//! Stretches of time, and how much of one a set of others covers.

use tracebus_plugin_api::{Batch, Event, Kind};

/// From its start up to, but not including, its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    pub start_ns: i64,
    pub end_ns: i64,
}

impl Interval {
    /// An end before the start counts as the start.
    #[inline]
    pub fn new(start_ns: i64, end_ns: i64) -> Self {
        Interval { start_ns, end_ns: end_ns.max(start_ns) }
    }

    #[inline]
    pub fn of(event: Event) -> Self {
        Interval::new(event.start_ns, event.end_ns())
    }

    /// From the first to the last time of a batch's events, and of `so_far`.
    pub fn spanning(so_far: Option<Interval>, kind: &Kind, batch: &Batch) -> Option<Self> {
        let timed = batch.rows(kind).map(|row| row.event()).filter(|event| event.timed);
        timed.map(Interval::of).chain(so_far).reduce(Interval::hull)
    }

    pub fn duration_ns(self) -> u64 {
        self.end_ns.abs_diff(self.start_ns)
    }

    /// The part that lies within another.
    pub fn within(self, other: Interval) -> Interval {
        Interval::new(self.start_ns.max(other.start_ns), self.end_ns.min(other.end_ns))
    }

    /// The shortest that holds both.
    pub fn hull(self, other: Interval) -> Interval {
        Interval::new(self.start_ns.min(other.start_ns), self.end_ns.max(other.end_ns))
    }
}

/// Sorts by start, and removes each item that lies inside another.
pub fn keep_outermost<T>(items: &mut Vec<T>, interval: impl Fn(&T) -> Interval) {
    items.sort_by_key(|item| (interval(item).start_ns, std::cmp::Reverse(interval(item).end_ns)));
    items.dedup_by(|later, kept| {
        interval(later).start_ns < interval(kept).end_ns && interval(later).end_ns <= interval(kept).end_ns
    });
}

/// The times that lie in at least one of some intervals.
pub struct Union {
    /// In order and apart, each with the length of all before it.
    parts: Vec<(Interval, u64)>,
}

impl Union {
    pub fn of(intervals: impl Iterator<Item = Interval>) -> Self {
        let mut sorted: Vec<_> = intervals.collect();
        sorted.sort_unstable();
        let mut parts: Vec<(Interval, u64)> = Vec::new();
        for next in sorted {
            match parts.last_mut() {
                Some((last, _)) if next.start_ns <= last.end_ns => *last = last.hull(next),
                Some(&mut (last, before_ns)) => parts.push((next, before_ns + last.duration_ns())),
                None => parts.push((next, 0)),
            }
        }
        Union { parts }
    }

    pub fn covered_ns(&self, window: Interval) -> u64 {
        let until = |time_ns: i64| {
            let begun = self.parts.partition_point(|(part, _)| part.start_ns < time_ns);
            self.parts[..begun]
                .last()
                .map_or(0, |(last, before_ns)| before_ns + last.end_ns.min(time_ns).abs_diff(last.start_ns))
        };
        until(window.end_ns) - until(window.start_ns)
    }

    /// The stretches of a window that it does not cover.
    pub fn holes(&self, window: Interval) -> impl Iterator<Item = Interval> {
        let starts = [i64::MIN].into_iter().chain(self.parts.iter().map(|(part, _)| part.end_ns));
        let ends = self.parts.iter().map(|(part, _)| part.start_ns).chain([i64::MAX]);
        let holes = starts.zip(ends).map(move |(start_ns, end_ns)| Interval::new(start_ns, end_ns).within(window));
        holes.filter(|hole| hole.duration_ns() > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_union_covers_what_a_count_of_single_nanoseconds_finds() {
        let intervals =
            [(5, 9), (0, 2), (6, 7), (9, 11), (14, 14), (8, 10), (-4, -3)].map(|(a, b)| Interval::new(a, b));
        let union = Union::of(intervals.into_iter());
        for window in (-6..16).flat_map(|start| (start..16).map(move |end| Interval::new(start, end))) {
            let is_covered = |time: &i64| intervals.iter().any(|it| (it.start_ns..it.end_ns).contains(time));
            let covered = (window.start_ns..window.end_ns).filter(is_covered).count() as u64;
            assert_eq!(union.covered_ns(window), covered);
            assert_eq!(union.holes(window).map(Interval::duration_ns).sum::<u64>(), window.duration_ns() - covered);
        }
        let all = Interval::new(i64::MIN, i64::MAX);
        assert_eq!(Union::of([all].into_iter()).covered_ns(all), u64::MAX);
    }
}
