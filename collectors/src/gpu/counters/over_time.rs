//! Counters of whole devices, sampled by the recorder.

use std::time::Duration;

use tracebus_agent::gpu::cuda::counters::Reading;
use tracebus_plugin_api::kinds::GPU_COUNTER_SAMPLE;
use tracebus_plugin_api::{Collector, Event, Kind, KindId, NameId, Result, Run, Shape, Sink, TrackId, Type, Value};

use crate::gpu::background::Background;

const READ_PERIOD: Duration = Duration::from_millis(50);

type Readings = Result<Vec<Reading>, String>;

pub struct OverTime {
    kind: KindId,
    names: Vec<NameId>,
    interval_ns: u64,
    devices: Vec<Device>,
}

struct Device {
    track: TrackId,
    readings: Background<Readings>,
    /// The end of the last sample.
    covered_ns: Option<i64>,
    missing: u64,
}

pub fn kind(sink: &mut Sink) -> KindId {
    sink.kind(Kind::new(GPU_COUNTER_SAMPLE, Shape::Counter).field("value", Type::Float))
}

impl OverTime {
    pub fn new(names: &[&str], interval_ns: u64, sink: &mut Sink) -> Self {
        let kind = kind(sink);
        OverTime { kind, names: names.iter().map(|name| sink.name(name)).collect(), interval_ns, devices: Vec::new() }
    }

    /// `read` gives a device's readings since it was last called.
    pub fn follow(&mut self, track: TrackId, mut read: impl FnMut() -> Readings + Send + 'static) -> Result<()> {
        let readings = Background::start(READ_PERIOD, move |send| {
            let readings = read();
            let goes_on = readings.is_ok();
            send(readings);
            goes_on
        })?;
        self.devices.push(Device { track, readings, covered_ns: None, missing: 0 });
        Ok(())
    }
}

impl Collector for OverTime {
    fn poll(&mut self, _: &Run, sink: &mut Sink) -> Result<()> {
        for Device { track, readings, covered_ns, missing } in &mut self.devices {
            for result in readings.results() {
                let stopped = |reason| sink.gap(format!("sampling stopped early: {reason}"), 0, *covered_ns);
                for Reading { start_ns, end_ns, values } in result.map_err(stopped).unwrap_or_default() {
                    // The first sample reaches back to whenever the counters were last cleared.
                    let Some(before_ns) = covered_ns.replace(end_ns) else { continue };
                    *missing +=
                        (start_ns.saturating_sub(before_ns).max(0) as u64 + self.interval_ns / 2) / self.interval_ns;
                    for (&name, value) in self.names.iter().zip(values).filter(|(_, value)| value.is_finite()) {
                        sink.emit(self.kind, Event::at(*track, name, start_ns), &[Value::Float(value)]);
                    }
                }
            }
        }
        Ok(())
    }

    fn stop(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        self.devices.iter_mut().for_each(|device| device.readings.stop());
        self.poll(run, sink)?;
        for device in self.devices.iter().filter(|device| device.missing > 0) {
            let reason = format!("{} lacks samples; use a longer interval_us", sink.catalog().track(device.track).name);
            sink.gap(reason, device.missing * self.names.len() as u64, None);
        }
        Ok(())
    }
}
