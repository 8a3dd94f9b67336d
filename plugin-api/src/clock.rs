//! Converting another clock's ticks to trace time.

use std::cell::Cell;

/// Past this many segments the older half is thinned, so a long run needs bounded memory.
const MAX_SEGMENTS: usize = 8192;

/// Maps ticks to nanoseconds by straight lines between readings of both clocks.
///
/// The map never runs backwards. A tick keeps its time as long as it is converted only after a later
/// reading was added.
#[derive(Clone, Debug)]
pub struct ClockMap {
    segments: Vec<Segment>,
    last: (u64, i64),
    /// Events come in runs, so the segment used last is nearly always the right one.
    recent: Cell<Segment>,
}

#[derive(Clone, Copy, Debug)]
struct Segment {
    start_ticks: u64,
    length_ticks: u64,
    start_ns: i64,
    /// Nanoseconds per tick, times 2^32.
    rate: u64,
}

impl Segment {
    fn between(from: (u64, i64), to: (u64, i64)) -> Self {
        let length_ticks = to.0 - from.0;
        let rate = (u128::from(to.1.abs_diff(from.1)) << 32) / u128::from(length_ticks);
        Segment { start_ticks: from.0, length_ticks, start_ns: from.1, rate: rate as u64 }
    }

    #[inline]
    fn scale(&self, ticks: u64) -> i64 {
        ((u128::from(ticks) * u128::from(self.rate)) >> 32) as i64
    }
}

impl ClockMap {
    /// Starts from one reading. Until there is another, a tick counts as a nanosecond.
    pub fn new(ticks: u64, time_ns: i64) -> Self {
        let unit = Segment { start_ticks: ticks, length_ticks: 0, start_ns: time_ns, rate: 1 << 32 };
        ClockMap { segments: Vec::new(), last: (ticks, time_ns), recent: Cell::new(unit) }
    }

    /// Both clocks at one moment: the tightest of a few tries, since any one may be interrupted.
    pub fn reading(ticks: impl Fn() -> u64, now_ns: impl Fn() -> i64) -> (u64, i64) {
        let attempt = || {
            let (before, time_ns, after) = (ticks(), now_ns(), ticks());
            (after.abs_diff(before), (before.midpoint(after), time_ns))
        };
        attempt().min(attempt()).min(attempt()).1
    }

    /// Adds a reading of both clocks. One that is not later than the last is ignored.
    pub fn add(&mut self, ticks: u64, time_ns: i64) {
        if ticks <= self.last.0 || time_ns < self.last.1 {
            return;
        }
        self.segments.push(Segment::between(self.last, (ticks, time_ns)));
        self.last = (ticks, time_ns);
        if self.segments.len() > MAX_SEGMENTS {
            let knot = |index: usize| (self.segments[index].start_ticks, self.segments[index].start_ns);
            let merged: Vec<_> =
                (0..MAX_SEGMENTS / 2).step_by(2).map(|index| Segment::between(knot(index), knot(index + 2))).collect();
            self.segments.splice(..MAX_SEGMENTS / 2, merged);
        }
    }

    #[inline]
    pub fn to_ns(&self, ticks: u64) -> i64 {
        let segment = self.recent.get();
        let offset = ticks.wrapping_sub(segment.start_ticks);
        if offset < segment.length_ticks { segment.start_ns + segment.scale(offset) } else { self.search(ticks) }
    }

    #[cold]
    fn search(&self, ticks: u64) -> i64 {
        let index = self.segments.partition_point(|segment| segment.start_ticks <= ticks).saturating_sub(1);
        let segment = self.segments.get(index).copied().unwrap_or(self.recent.get());
        self.recent.set(segment);
        match ticks.checked_sub(segment.start_ticks) {
            Some(after) => segment.start_ns.saturating_add(segment.scale(after)),
            None => segment.start_ns.saturating_sub(segment.scale(segment.start_ticks - ticks)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_a_clock_that_drifts_by_50_ppm_through_a_long_run() {
        let truth = |ticks: u64| (ticks as f64 / 2.5 * (1.0 + 50e-6 * (ticks as f64 / 1e11))) as i64;
        let mut map = ClockMap::new(0, 0);
        (1..40_000).for_each(|step| map.add(step * 2_500_000, truth(step * 2_500_000)));
        assert!(map.segments.len() <= MAX_SEGMENTS);
        let mut previous = i64::MIN;
        for ticks in (90_000_000_000..99_000_000_000).step_by(1_000_003) {
            let time_ns = map.to_ns(ticks);
            assert!((time_ns - truth(ticks)).abs() <= 2 && time_ns >= previous);
            previous = time_ns;
        }
    }

    #[test]
    fn extends_the_nearest_line_outside_the_readings() {
        let mut map = ClockMap::new(1000, 500);
        assert_eq!(map.to_ns(1010), 510);
        map.add(3000, 1500);
        assert_eq!([0, 2000, 5000].map(|ticks| map.to_ns(ticks)), [0, 1000, 2500]);
    }
}
