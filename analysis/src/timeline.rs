//! What one process did, in the order of time.

use tracebus_plugin_api::{FlowId, NameId, TrackId};

use crate::{Collective, Interval};

#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// That in its name, or else its place among the steps, from 0.
    pub number: u64,
    pub name: NameId,
    pub thread: TrackId,
    pub interval: Interval,
    pub unfinished: bool,
    /// Its interval is only the part that a cut or a window of the recording left.
    pub cut: bool,
}

/// Where several run at once, the time counts for the first of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Compute,
    Communication,
    Copy,
}

/// A kernel, copy or memset.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub interval: Interval,
    pub name: NameId,
    pub device: TrackId,
    pub activity: Activity,
    /// The work-items of a kernel; 0 if unknown.
    pub items: u64,
    pub flow: Option<FlowId>,
}

/// The call that queued some work.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub flow: FlowId,
    pub time_ns: i64,
    pub thread: TrackId,
}

/// A slice of the host that is no step.
#[derive(Clone, Copy, Debug)]
pub struct HostSlice {
    pub interval: Interval,
    pub name: NameId,
    pub thread: TrackId,
    /// The program's own name for what it does, as against a call.
    pub is_marker: bool,
    /// Those of a PyTorch operator's inputs.
    pub shapes: Option<NameId>,
}

/// A list is empty if the [`Detail`](crate::Detail) left it out.
pub struct Timeline {
    pub host: TrackId,
    /// The host, for what lies in no process.
    pub process: TrackId,
    /// By start.
    pub steps: Vec<Step>,
    /// By start.
    pub collectives: Vec<Collective>,
    /// By device, then start.
    pub work: Vec<Work>,
    pub slices: Vec<HostSlice>,
    /// When the host was in a collective or another call of MPI.
    pub(crate) messages: Vec<Interval>,
    /// By flow.
    pub(crate) launches: Vec<Launch>,
}

impl Timeline {
    pub(crate) fn new(host: TrackId, process: TrackId) -> Self {
        let (steps, collectives, work, slices, messages, launches) = Default::default();
        Timeline { host, process, steps, collectives, work, slices, messages, launches }
    }

    pub fn step_at(&self, time_ns: i64) -> Option<&Step> {
        let begun = self.steps.partition_point(|step| step.interval.start_ns <= time_ns);
        self.steps[..begun].last().filter(|step| time_ns < step.interval.end_ns)
    }

    pub fn launch_of(&self, flow: Option<FlowId>) -> Option<Launch> {
        let at = self.launches.binary_search_by_key(&flow?.0, |launch| launch.flow.0).ok()?;
        Some(self.launches[at])
    }
}
