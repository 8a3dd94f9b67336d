//! From shader cycles to nanoseconds.

use tracebus_plugin_api::ClockMap;

use super::stream::{Anchor, Stream};

/// Near the clock of current chips under load. It also turns gfx9's steps of 4 cycles into whole nanoseconds.
const ASSUMED_MHZ: u32 = 2000;
const USUAL_REALTIME_HZ: u64 = 100_000_000;
/// Cycles in a microsecond. A pair that implies another rate is damaged.
const PLAUSIBLE_MHZ: std::ops::RangeInclusive<i128> = 1..=20_000;
const MAX_PAIRS: usize = 1 << 16;

/// Readings of the shader clock, each with one of the GPU's clock of constant rate.
#[derive(Default)]
pub struct Realtime {
    pub pairs: Vec<(i64, u64)>,
    pub hertz: Option<u64>,
}

impl Realtime {
    pub fn add(&mut self, cycle: i64, ticks: u64) {
        self.pairs.truncate(MAX_PAIRS - 1);
        self.pairs.push((cycle, ticks));
    }

    /// Tells the user of all that it has to assume.
    pub(super) fn into_map(self, stream: &mut Stream) -> ClockMap {
        let hertz = self.hertz.filter(|&hertz| hertz > 0);
        let to_ns = |ticks: u64| u128::from(ticks) * 1_000_000_000 / u128::from(hertz.unwrap_or(USUAL_REALTIME_HZ));
        let pairs = self.pairs.iter().filter(|_| stream.clock_mhz.is_none());
        let mut readings: Vec<(u64, i64)> = pairs
            .filter_map(|&(cycle, ticks)| Some((cycle.try_into().ok()?, i64::try_from(2 * to_ns(ticks)).ok()? / 2)))
            .collect();
        readings.dedup_by(|next, last| {
            let (cycles, ns) = (i128::from(next.0) - i128::from(last.0), i128::from(next.1 - last.1));
            ns <= 0 || !PLAUSIBLE_MHZ.contains(&(cycles * 1000 / ns))
        });
        if !readings.is_empty() && hertz.is_none() {
            stream.sink.note("the thread trace does not give the rate of its realtime clock; 100 MHz was assumed");
        }
        if readings.len() < 2 {
            let mhz = stream.clock_mhz.unwrap_or(ASSUMED_MHZ);
            let why = if stream.clock_mhz.is_some() { "as set" } else { "for want of realtime records" };
            stream.sink.note(format!("the thread trace's times assume a shader clock of {mhz} MHz, {why}"));
            let (Anchor::Realtime(start_ns) | Anchor::Start(start_ns) | Anchor::FirstWave(start_ns)) = stream.anchor;
            let (cycle, ns) = readings.first().copied().unwrap_or((0, start_ns));
            // A long line, whose slope loses nothing to rounding.
            readings = vec![(cycle, ns), (cycle + (u64::from(mhz) << 20), ns.saturating_add(1000 << 20))];
        }
        let mut map = ClockMap::new(readings[0].0, readings[0].1);
        readings.iter().for_each(|&(cycle, ns)| map.add(cycle, ns));
        // The map is slow past its last reading.
        let far = readings[readings.len() - 1].0 + (1 << 40);
        map.add(far, map.to_ns(far));
        map
    }
}
