//! The `gpu-telemetry` collector.

use std::num::NonZeroU32;
use std::time::Duration;

use indexmap::IndexMap;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use tracebus_agent::clock::boottime_ns;
use tracebus_plugin_api::anyhow::anyhow;
use tracebus_plugin_api::{
    Collector, CollectorConfig, Event, Kind, KindId, Launch, NameId, Plugin, Result, Run, Shape, Sink, TrackId, Type,
    Value, register, settings,
};

use crate::gpu::background::Background;
use crate::gpu::{Backend, Lack, Vendor, explain, whole_device};

settings! {
    /// The power, clocks, temperature, memory and utilisation of each GPU.
    struct Settings {
        /// Whose GPUs to read. Only CUDA's can be.
        backend: Backend = Backend::Auto,
        /// How often to read them.
        period_ms: NonZeroU32 = NonZeroU32::new(100).unwrap(),
    }
}

register!(Plugin::collector::<Settings>("gpu-telemetry"));

type Reading = Result<f64, NvmlError>;
type Reader = fn(&Device) -> Reading;

/// Energy and PCIe traffic are left out: each such call blocks for milliseconds.
const FIELDS: [(&str, &str, Reader); 6] = [
    ("power", "W", |device| Ok(f64::from(device.power_usage()?) / 1000.0)),
    ("sm_clock", "MHz", |device| Ok(device.clock_info(Clock::SM)?.into())),
    ("memory_clock", "MHz", |device| Ok(device.clock_info(Clock::Memory)?.into())),
    ("temperature", "°C", |device| Ok(device.temperature(TemperatureSensor::Gpu)?.into())),
    ("memory_used", "bytes", |device| Ok(device.memory_info()?.used as f64)),
    ("utilization", "%", |device| Ok(device.utilization_rates()?.gpu.into())),
];

/// The GPUs that this process may use.
struct Gpus {
    nvml: Nvml,
    /// The number and name of each.
    usable: Vec<(u32, String)>,
    /// Why each of the others is not.
    faults: Vec<String>,
}

fn open() -> Result<Gpus, Lack> {
    let install = "on a machine with an NVIDIA GPU, install its driver; give a container the GPU, as with --gpus";
    let explain = |error| match error {
        NvmlError::LibloadingError(_) => ("libnvidia-ml.so.1 was not found".to_owned(), install),
        error => {
            let remedy = match error {
                NvmlError::NoPermission => "get access to /dev/nvidiactl, as through the group video",
                NvmlError::LibRmVersionMismatch => "the driver was updated while it was loaded, so reboot",
                NvmlError::DriverNotLoaded => install,
                _ => "check nvidia-smi",
            };
            (format!("NVML does not start: {error}"), remedy)
        }
    };
    let (nvml, mut usable, mut faults) = (Nvml::init().map_err(explain)?, Vec::new(), Vec::new());
    for index in 0..nvml.device_count().map_err(explain)? {
        match nvml.device_by_index(index).and_then(|device| device.name()) {
            Ok(name) => usable.push((index, name)),
            Err(error) => faults.push(format!("NVML cannot open GPU {index}: {error}")),
        }
    }
    if usable.is_empty() {
        return Err((faults.into_iter().next().unwrap_or("NVML finds no device".into()), "check nvidia-smi"));
    }
    Ok(Gpus { nvml, usable, faults })
}

pub fn finding() -> Result<String, Lack> {
    let Gpus { nvml, usable, .. } = open()?;
    Ok(format!("NVML {}, devices: {}", nvml.sys_nvml_version().unwrap_or_default(), usable.len()))
}

impl CollectorConfig for Settings {
    fn start(&self, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
        if self.backend == Backend::Rocm {
            return Err(Vendor::Rocm.unsupported());
        }
        let Gpus { nvml, usable, faults } =
            open().map_err(|lack| if launch.required { explain(lack) } else { anyhow!(lack.0) })?;
        faults.into_iter().for_each(|fault| sink.note(format!("{fault}; it has no telemetry")));
        let track = |(index, name): (u32, String)| (index, whole_device(launch.host, index, &name, "telemetry", sink));
        let tracks: Vec<_> = usable.into_iter().map(track).collect();
        let readings = Background::start(Duration::from_millis(self.period_ms.get().into()), move |send| {
            for &(index, track) in &tracks {
                let values = FIELDS.map(|(_, _, read)| read(&nvml.device_by_index(index)?));
                send((track, boottime_ns() as i64, values));
            }
            true
        })?;
        let kind = Kind::new("gpu.telemetry", Shape::Counter);
        let kind = FIELDS.iter().fold(kind, |kind, &(name, unit, _)| kind.field(name, Type::Float).unit(unit));
        Ok(Box::new(Telemetry { kind: sink.kind(kind), name: sink.name("gpu"), readings, histories: IndexMap::new() }))
    }
}

struct Telemetry {
    kind: KindId,
    name: NameId,
    readings: Background<(TrackId, i64, [Reading; FIELDS.len()])>,
    /// By device, for each field.
    histories: IndexMap<TrackId, [History; FIELDS.len()]>,
}

#[derive(Default)]
struct History {
    was_given: bool,
    failures: u64,
    last_error: Option<NvmlError>,
}

impl History {
    fn add(&mut self, reading: Reading) -> Value<'static> {
        self.was_given |= reading.is_ok();
        self.failures += u64::from(reading.is_err());
        reading.map_err(|error| self.last_error = Some(error)).map_or(Value::Absent, Value::Float)
    }

    /// A value that never came is one that this device or driver lacks, whichever error it answers with.
    fn report(&self, what: &str, sink: &mut Sink) {
        match &self.last_error {
            Some(error) if self.was_given => {
                sink.gap(format!("NVML did not always give {what}: {error}; check nvidia-smi"), self.failures, None)
            }
            None | Some(NvmlError::NotSupported) => {}
            Some(error) => sink.note(format!("NVML does not give {what}: {error}")),
        }
    }
}

impl Collector for Telemetry {
    fn poll(&mut self, _: &Run, sink: &mut Sink) -> Result<()> {
        for (track, time_ns, readings) in self.readings.results() {
            let (histories, has_any) = (self.histories.entry(track).or_default(), readings.iter().any(Result::is_ok));
            let values: Vec<_> = histories.iter_mut().zip(readings).map(|(history, it)| history.add(it)).collect();
            if has_any {
                sink.emit(self.kind, Event::at(track, self.name, time_ns), &values);
            }
        }
        Ok(())
    }

    fn stop(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        self.readings.stop();
        self.poll(run, sink)?;
        for (&track, histories) in &self.histories {
            for (history, (field, ..)) in histories.iter().zip(FIELDS) {
                history.report(&format!("the {field} of {}", sink.catalog().track(track).name), sink);
            }
        }
        Ok(())
    }
}
