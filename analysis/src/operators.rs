//! Ties GPU work to the operator or range that launched it.

use std::cmp::Reverse;

use crate::{HostSlice, Timeline, Work};

impl Timeline {
    /// Each piece of work, with the innermost operator or marker that its launch lies in.
    pub fn operators(&self) -> impl Iterator<Item = (&Work, Option<&HostSlice>)> {
        let mut slices: Vec<_> = self.slices.iter().collect();
        slices.sort_by_key(|it| (it.thread, it.interval.start_ns, Reverse(it.interval.end_ns)));
        let launch = |work: &Work| self.launch_of(work.flow).map(|launch| (launch.thread, launch.time_ns));
        let mut launched: Vec<_> = self.work.iter().map(|work| (launch(work), work)).collect();
        launched.sort_by_key(|(launch, _)| *launch);
        let (mut slices, mut open) = (slices.into_iter().peekable(), Vec::<&HostSlice>::new());
        launched.into_iter().map(move |(launch, work)| {
            let Some((thread, time_ns)) = launch else { return (work, None) };
            open.extend(std::iter::from_fn(|| {
                slices.next_if(|it| (it.thread, it.interval.start_ns) <= (thread, time_ns))
            }));
            while open.pop_if(|it| it.thread != thread || it.interval.end_ns <= time_ns).is_some() {}
            (work, open.last().copied())
        })
    }
}
