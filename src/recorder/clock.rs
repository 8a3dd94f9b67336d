//! Trace time, and the readings that tie the agent's ticks to it.

use std::time::SystemTime;

use tracebus_agent::clock::{Clock, boottime_ns};
use tracebus_plugin_api::ClockMap;

pub fn now_ns() -> i64 {
    boottime_ns() as i64
}

/// The wall-clock time at which trace time is 0.
pub fn origin_ns() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64 - now_ns()
}

pub struct Timebase {
    pub source: Clock,
    pub map: ClockMap,
}

impl Timebase {
    /// The kernel uses the TSC only after finding it steady and the same on all processors.
    pub fn new() -> Self {
        let kernels = std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        let source = if kernels.is_ok_and(|name| name.trim() == "tsc") { Clock::Tsc } else { Clock::Boottime };
        let (ticks, time_ns) = reading(source);
        Timebase { source, map: ClockMap::new(ticks, time_ns) }
    }

    /// Call this after seeing records and before converting their ticks, so that no tick is extrapolated.
    pub fn update(&mut self) {
        let (ticks, time_ns) = reading(self.source);
        self.map.add(ticks, time_ns);
    }
}

fn reading(source: Clock) -> (u64, i64) {
    let (ticks, time_ns) = ClockMap::reading(|| source.ticks(), now_ns);
    (if source == Clock::Boottime { time_ns as u64 } else { ticks }, time_ns)
}
