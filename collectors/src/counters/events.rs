//! Perf events, counted over the whole process tree.

use std::fs::File;
use std::io::Read;

use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracebus_plugin_api::anyhow::Context;
use tracebus_plugin_api::{Result, Sink};

use super::series::{PERF, Series};
use super::{Group, now_ns};
use crate::perf::{self, OpenError, bindings as abi};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PerfEvent {
    Cycles,
    Instructions,
    CacheReferences,
    CacheMisses,
    Branches,
    BranchMisses,
    TaskClock,
    PageFaults,
}

impl PerfEvent {
    /// The name of its series, and how the kernel knows it.
    fn describe(self) -> (&'static str, u32, u32) {
        use abi::{PERF_TYPE_HARDWARE as HARDWARE, PERF_TYPE_SOFTWARE as SOFTWARE};
        match self {
            PerfEvent::Cycles => ("perf.cycles", HARDWARE, abi::PERF_COUNT_HW_CPU_CYCLES),
            PerfEvent::Instructions => ("perf.instructions", HARDWARE, abi::PERF_COUNT_HW_INSTRUCTIONS),
            PerfEvent::CacheReferences => ("perf.cache-references", HARDWARE, abi::PERF_COUNT_HW_CACHE_REFERENCES),
            PerfEvent::CacheMisses => ("perf.cache-misses", HARDWARE, abi::PERF_COUNT_HW_CACHE_MISSES),
            PerfEvent::Branches => ("perf.branches", HARDWARE, abi::PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
            PerfEvent::BranchMisses => ("perf.branch-misses", HARDWARE, abi::PERF_COUNT_HW_BRANCH_MISSES),
            PerfEvent::TaskClock => ("perf.task-clock", SOFTWARE, abi::PERF_COUNT_SW_TASK_CLOCK),
            PerfEvent::PageFaults => ("perf.page-faults", SOFTWARE, abi::PERF_COUNT_SW_PAGE_FAULTS),
        }
    }
}

pub struct Events(Vec<Open>);

struct Open {
    file: File,
    series: Series,
    /// The count, and for how long the event was enabled and was counting.
    last: [u64; 3],
    /// Since then it has been enabled, but has had no counter.
    waits: bool,
}

impl Open {
    fn new(event: PerfEvent, start_ns: i64) -> Result<Self, OpenError> {
        let (name, family, config) = event.describe();
        let mut attributes = perf::whole_tree(family, config.into());
        attributes.read_format = (abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
        Ok(Open {
            file: perf::open(attributes, 0, None)?,
            series: Series::new(PERF, name, start_ns),
            last: [0; 3],
            waits: false,
        })
    }
}

impl Events {
    /// An event that the user chose must open.
    pub fn open(chosen: Option<&[PerfEvent]>, start_ns: i64, sink: &mut Sink) -> Result<Self> {
        if let Some(chosen) = chosen {
            let open =
                |&event| Open::new(event, start_ns).with_context(|| format!("cannot count {}", event.describe().0));
            return IndexSet::<_>::from_iter(chosen).into_iter().map(open).collect::<Result<_>>().map(Events);
        }
        let usual = [PerfEvent::Cycles, PerfEvent::Instructions].into_iter().map(|event| Open::new(event, start_ns));
        let usual: Result<Vec<_>, _> = usual.collect();
        Ok(Events(usual.inspect_err(|error| sink.note(format!("no hardware counters: {error}"))).unwrap_or_default()))
    }

    pub fn read(&mut self, group: &mut Group, sink: &mut Sink) -> Result<()> {
        for open in &mut self.0 {
            let mut words = [[0; 8]; 3];
            open.file.read_exact(words.as_flattened_mut()).context("cannot read a perf event")?;
            let reading = words.map(u64::from_ne_bytes);
            let total = open.series.total() + advance(&mut open.last, reading);
            open.waits = open.last != reading;
            open.series.count(total, now_ns(), sink, |sink| Some(group.track(sink)));
        }
        Ok(())
    }

    pub fn finish(&mut self, group: &mut Group, sink: &mut Sink) -> Result<()> {
        self.read(group, sink)?;
        if self.0.iter().any(|open| open.waits && open.last == [0; 3]) {
            sink.note("some perf events have no series, since the processor never had a free counter for them");
        }
        self.0.iter_mut().for_each(|open| open.series.close(sink));
        Ok(())
    }
}

/// The count between two readings. With more events than the processor has counters, they take turns. Time
/// without a turn is left for the next reading that has one.
fn advance(last: &mut [u64; 3], after: [u64; 3]) -> u64 {
    if after[2] == last[2] {
        return 0;
    }
    let before = std::mem::replace(last, after);
    let [count, enabled_ns, running_ns] = std::array::from_fn(|at| u128::from(after[at].saturating_sub(before[at])));
    (count * enabled_ns).checked_div(running_ns).unwrap_or(0) as u64
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_event_that_counted_for_part_of_the_time_is_scaled_up() {
        let mut last = [10, 100, 100];
        let readings = [[40, 400, 200], [40, 500, 200], [50, 600, 300]];
        assert_eq!(readings.map(|reading| super::advance(&mut last, reading)), [90, 0, 20]);
    }
}
