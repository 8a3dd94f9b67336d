//! What was wrong with a stream, gathered into a few gaps.

use indexmap::IndexMap;
use tracebus_plugin_api::Sink;

/// Past this many faults the rest of a stream is noise.
const MAX_FAULTS: u64 = 100_000;
const LOSSES_LISTED: u64 = 100;

#[derive(Default)]
pub struct Faults {
    /// How often each came, and the cycle and time of the first.
    found: IndexMap<&'static str, (u64, i64, i64)>,
    damaged: u64,
    pub losses: u64,
}

impl Faults {
    /// Something that a sound stream may hold too.
    pub fn add(&mut self, what: &'static str, cycle: i64, time_ns: i64) {
        self.found.entry(what).or_insert((0, cycle, time_ns)).0 += 1;
    }

    pub fn add_damage(&mut self, what: &'static str, cycle: i64, time_ns: i64) {
        self.damaged += 1;
        self.add(what, cycle, time_ns);
    }

    /// The first losses get a gap each, so that the timeline shows where they are.
    pub fn add_loss(&mut self, label: &str, cycle: i64, time_ns: i64, sink: &mut Sink) {
        self.losses += 1;
        if self.losses <= LOSSES_LISTED {
            let reason = "the GPU lost packets; trace fewer SIMDs or counters, or only occupancy";
            sink.gap(format!("{label}, cycle {cycle}: {reason}"), 0, Some(time_ns));
        } else {
            self.add("the GPU lost further packets", cycle, time_ns);
        }
    }

    #[inline(always)]
    pub fn are_too_many(&self) -> bool {
        self.damaged > MAX_FAULTS
    }

    pub fn report(self, label: &str, sink: &mut Sink) {
        for (what, (count, cycle, time_ns)) in self.found {
            sink.gap(format!("{label}, cycle {cycle}: {what} ({count} in all)"), count, Some(time_ns));
        }
    }
}
