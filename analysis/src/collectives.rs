//! Gives each collective an identity that is the same on every rank, with no look at another rank or at a clock.

use std::fmt;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tracebus_plugin_api::{FlowId, NameId, TrackId};

use crate::intervals::keep_outermost;
use crate::{Interval, Timeline};

/// Sequences start again in each step, so a rank whose trace starts late or lacks a kernel is out of line in one
/// step only; and there its count differs, so that it matches nothing rather than the wrong thing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    /// PyTorch's process group. Where the trace names none, each operation is a group of its own.
    pub group: Arc<str>,
    pub operation: Arc<str>,
    /// The step that launched it.
    pub step: Option<u64>,
    /// Its place among those of its group and step, from 0.
    pub sequence: u32,
    /// How many those are. A trace with no steps has no such count, since it may end anywhere.
    pub count: Option<u32>,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.operation, u64::from(self.sequence) + 1)?;
        self.count.map_or(Ok(()), |count| write!(f, " of {count}"))?;
        self.step.map_or(Ok(()), |step| write!(f, " in step {step}"))?;
        if self.group == self.operation { Ok(()) } else { write!(f, " of group {}", self.group) }
    }
}

#[derive(Clone, Debug)]
pub struct Collective {
    pub identity: Identity,
    pub name: NameId,
    pub interval: Interval,
    pub track: TrackId,
    /// `None` for a marker.
    pub device: Option<TrackId>,
    /// It ended, and could not have before every rank had come. So it ends at about the same time on all ranks.
    pub synchronizing: bool,
    pub(crate) flow: Option<FlowId>,
}

impl Timeline {
    /// Completes the identities, once the steps and launches are in order.
    pub(crate) fn number_collectives(&mut self) {
        let mut all = std::mem::take(&mut self.collectives);
        // A range around a traced call of MPI is one collective, not two.
        let mut markers: Vec<_> = all.extract_if(.., |it| it.device.is_none()).collect();
        keep_outermost(&mut markers, |it| it.interval);
        all.append(&mut markers);
        all.sort_by_key(|it| it.interval);
        let key = |it: &Collective| (it.device, it.identity.group.clone(), it.identity.step);
        let mut counts = HashMap::<_, u32>::default();
        for it in &mut all {
            // A GPU lags behind its host, and on each rank by another time.
            let has_launch = it.flow.is_some() && !self.launches.is_empty();
            let time_ns =
                if has_launch { self.launch_of(it.flow).map(|call| call.time_ns) } else { Some(it.interval.start_ns) };
            it.identity.step = time_ns.and_then(|time_ns| self.step_at(time_ns)).map(|step| step.number);
            let count = counts.entry(key(it)).or_default();
            it.identity.sequence = *count;
            *count += 1;
        }
        if !self.steps.is_empty() {
            all.iter_mut().for_each(|it| it.identity.count = Some(counts[&key(it)]));
        }
        self.collectives = all;
    }
}

/// Gives each that has no rank the lowest number that is still free.
pub fn number_ranks(ranks: &[Option<u32>]) -> Vec<u32> {
    let taken: HashSet<u32> = ranks.iter().flatten().copied().collect();
    let mut free = (0..).filter(|number| !taken.contains(number));
    ranks.iter().filter_map(|rank| rank.or_else(|| free.next())).collect()
}
