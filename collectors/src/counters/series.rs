//! One line of a chart, which has no track until it has something to show.

use tracebus_plugin_api::{Event, Kind, KindId, NameId, Shape, Sink, TrackId, Type, Value};

use super::now_ns;

/// What is measured: a kind, with its one field.
#[derive(Clone, Copy)]
pub struct Quantity {
    kind: &'static str,
    unit: &'static str,
    /// What one count in each nanosecond comes to, in that unit.
    scale: f64,
}

pub const CPU: Quantity = Quantity { kind: "counters.cpu", unit: "%", scale: 100.0 };
pub const MEMORY: Quantity = Quantity { kind: "counters.memory", unit: "bytes", scale: 1.0 };
pub const FAULTS: Quantity = Quantity { kind: "counters.faults", unit: "faults/s", scale: 1e9 };
pub const SWITCHES: Quantity = Quantity { kind: "counters.switches", unit: "switches/s", scale: 1e9 };
pub const IO: Quantity = Quantity { kind: "counters.io", unit: "bytes/s", scale: 1e9 };
pub const NETWORK: Quantity = Quantity { kind: "counters.network", unit: "bytes/s", scale: 1e9 };
pub const PERF: Quantity = Quantity { kind: "counters.perf", unit: "1/s", scale: 1e9 };

pub struct Series {
    quantity: Quantity,
    name: &'static str,
    /// The least value that earns it a track.
    floor: f64,
    shown: Option<(KindId, TrackId, NameId)>,
    value: f64,
    /// The last reading of a running total, and its time.
    total: u64,
    read_ns: i64,
}

impl Series {
    /// Its running total is 0 at `start_ns`.
    pub fn new(quantity: Quantity, name: &'static str, start_ns: i64) -> Self {
        Series { quantity, name, floor: f64::MIN_POSITIVE, shown: None, value: 0.0, total: 0, read_ns: start_ns }
    }

    pub fn with_floor(self, floor: f64) -> Self {
        Series { floor, ..self }
    }

    /// For a total that was running before the start.
    pub fn start_at(&mut self, total: u64) {
        self.total = total;
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// Takes a reading of a running total, and writes its rate at the start of the interval that it covers.
    pub fn count(
        &mut self,
        total: u64,
        now_ns: i64,
        sink: &mut Sink,
        track: impl FnOnce(&mut Sink) -> Option<TrackId>,
    ) {
        if now_ns > self.read_ns {
            let rate = self.quantity.scale * total.saturating_sub(self.total) as f64 / (now_ns - self.read_ns) as f64;
            self.set(rate, self.read_ns, sink, track);
            (self.total, self.read_ns) = (total, now_ns);
        }
    }

    /// Writes a value. `track` is asked only when the series is first worth showing, and may refuse.
    pub fn set(&mut self, value: f64, time_ns: i64, sink: &mut Sink, track: impl FnOnce(&mut Sink) -> Option<TrackId>) {
        if self.shown.is_none() && value >= self.floor {
            let kind = Kind::new(self.quantity.kind, Shape::Counter).field("value", Type::Float);
            self.shown =
                track(sink).map(|track| (sink.kind(kind.unit(self.quantity.unit)), track, sink.name(self.name)));
        }
        if let Some((kind, track, name)) = self.shown.filter(|_| value != 0.0 || self.value != 0.0) {
            sink.emit(kind, Event::at(track, name, time_ns), &[Value::Float(value)]);
            (self.value, self.read_ns) = (value, time_ns);
        }
    }

    /// Falls to 0 where its task ended.
    pub fn close(&mut self, sink: &mut Sink) {
        if let Some((_, track, _)) = self.shown {
            let end_ns = sink.catalog().track(track).end_ns.unwrap_or_else(now_ns);
            self.set(0.0, end_ns.max(self.read_ns + 1), sink, |_| None);
        }
    }
}

#[cfg(test)]
mod tests {
    use tracebus_plugin_api::testing::TestSink;
    use tracebus_plugin_api::{Role, Track};

    use super::*;

    #[test]
    fn a_rate_starts_at_its_floor_lies_at_the_start_of_its_interval_and_says_zero_once() {
        let mut sink = TestSink::new();
        let track = sink.track(Track { end_ns: Some(750), ..Track::new(None, "task", Role::Group) });
        let mut series = Series::new(CPU, "cpu", 0).with_floor(5.0);
        for (total, now_ns) in [(1, 100), (51, 200), (52, 300), (52, 400), (52, 500), (252, 700)] {
            series.count(total, now_ns, &mut sink, |_| Some(track));
        }
        series.close(&mut sink);
        let points: Vec<_> = sink.events().iter().map(|it| format!("{} {}", it.start_ns, it.fields["value"])).collect();
        assert_eq!(points, ["100 50.0", "200 1.0", "300 0.0", "500 100.0", "750 0.0"]);
    }
}
