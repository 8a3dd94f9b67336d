//! The times at which a GPU had nothing to do, and what the host did meanwhile.

use std::cmp::Reverse;

use crate::{HostSlice, Interval, Lane, Launch, Work};

pub struct Gap {
    pub interval: Interval,
    /// The work that came next, and its call.
    pub next: Option<Work>,
    pub launch: Option<Launch>,
    /// The innermost slice that covers half of the gap, or else the one that covers most.
    pub doing: Option<HostSlice>,
    /// The innermost marker that covers half of it.
    pub range: Option<HostSlice>,
}

impl Lane<'_> {
    /// The longest stretches in a window that [`Lane::split`] counts as idle, longest first.
    pub fn longest_gaps(&self, window: Interval, count: usize) -> Vec<Interval> {
        let mut holes: Vec<_> = self.busy[2].holes(window).filter(|_| self.device.is_some()).collect();
        holes.sort_by_key(|hole| Reverse(hole.duration_ns()));
        holes.truncate(count);
        holes
    }

    /// This reads all slices of the process.
    pub fn explain(&self, gap: Interval) -> Gap {
        let timeline = self.timeline;
        let next = self.work.get(self.work.partition_point(|work| work.interval.start_ns < gap.end_ns)).copied();
        let launch = next.and_then(|work| timeline.launch_of(work.flow));
        // Other threads, such as one that always sleeps, would cover every gap.
        let launcher = launch.map(|launch| launch.thread);
        let threads = [launcher, timeline.step_at(gap.start_ns).map(|step| step.thread)];
        let covered_ns = |slice: &HostSlice| slice.interval.within(gap).duration_ns();
        let covers_half = |slice: &HostSlice| covered_ns(slice) >= gap.duration_ns().div_ceil(2);
        let is_relevant = |slice: &&HostSlice| threads == [None; 2] || threads.contains(&Some(slice.thread));
        let slices: Vec<_> = timeline.slices.iter().filter(|it| covered_ns(it) > 0).filter(is_relevant).collect();
        let innermost = |markers_only: bool| {
            let covering = slices.iter().filter(|slice| covers_half(slice) && (slice.is_marker || !markers_only));
            covering.min_by_key(|slice| (Some(slice.thread) != launcher, slice.interval.duration_ns())).copied()
        };
        let widest = || slices.iter().copied().max_by_key(|it| (covered_ns(it), Reverse(it.interval.duration_ns())));
        Gap {
            interval: gap,
            next,
            launch,
            doing: innermost(false).or_else(widest).copied(),
            range: innermost(true).copied(),
        }
    }
}
