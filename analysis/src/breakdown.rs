//! Splits a stretch of time by what a GPU did in it.

use serde::Serialize;
use tracebus_plugin_api::TrackId;

use crate::intervals::Union;
use crate::{Activity, Interval, Timeline, Work};

/// The four parts add up to the duration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Breakdown {
    pub duration_ns: u64,
    pub compute_ns: u64,
    /// That which no compute hides.
    pub communication_ns: u64,
    /// Those which neither hides.
    pub copy_ns: u64,
    pub idle_ns: u64,
}

impl std::ops::Add for Breakdown {
    type Output = Breakdown;

    fn add(self, other: Breakdown) -> Breakdown {
        Breakdown {
            duration_ns: self.duration_ns.saturating_add(other.duration_ns),
            compute_ns: self.compute_ns.saturating_add(other.compute_ns),
            communication_ns: self.communication_ns.saturating_add(other.communication_ns),
            copy_ns: self.copy_ns.saturating_add(other.copy_ns),
            idle_ns: self.idle_ns.saturating_add(other.idle_ns),
        }
    }
}

/// One GPU of a process, or the host of a process that has none.
pub struct Lane<'a> {
    pub timeline: &'a Timeline,
    pub device: Option<TrackId>,
    /// By start.
    pub work: &'a [Work],
    /// For each activity, the times of it and of those that hide it.
    pub(crate) busy: [Union; 3],
}

impl Timeline {
    pub fn lanes(&self) -> impl Iterator<Item = Lane<'_>> {
        let devices = self.work.chunk_by(|a, b| a.device == b.device);
        devices.chain(self.work.is_empty().then_some(&self.work[..])).map(|work| {
            let busy = [Activity::Compute, Activity::Communication, Activity::Copy].map(|last| {
                let messages = self.messages.iter().copied().filter(|_| last != Activity::Compute);
                Union::of(work.iter().filter(|it| it.activity <= last).map(|it| it.interval).chain(messages))
            });
            Lane { timeline: self, device: work.first().map(|it| it.device), work, busy }
        })
    }
}

impl Lane<'_> {
    /// From the start of its first work to the end of its last.
    pub fn span(&self) -> Option<Interval> {
        self.work.iter().map(|work| work.interval).reduce(Interval::hull)
    }

    pub fn split(&self, window: Interval) -> Breakdown {
        let [compute_ns, with_communication_ns, busy_ns] = self.busy.each_ref().map(|union| union.covered_ns(window));
        let (duration_ns, rest_ns) = (window.duration_ns(), window.duration_ns() - busy_ns);
        // With no GPU, it is the host that computes.
        let (host_ns, idle_ns) = if self.device.is_none() { (rest_ns, 0) } else { (0, rest_ns) };
        Breakdown {
            duration_ns,
            compute_ns: compute_ns + host_ns,
            communication_ns: with_communication_ns - compute_ns,
            copy_ns: busy_ns - with_communication_ns,
            idle_ns,
        }
    }
}
