//! The `gpu-telemetry` collector.

use std::num::NonZeroU32;
use std::time::Duration;

use foldhash::HashMap;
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

type Reader = fn(&Device) -> Result<f64, NvmlError>;

/// Energy and PCIe traffic are left out: each such call blocks for milliseconds.
const FIELDS: [(&str, &str, Reader); 6] = [
    ("power", "W", |device| Ok(f64::from(device.power_usage()?) / 1000.0)),
    ("sm_clock", "MHz", |device| Ok(device.clock_info(Clock::SM)?.into())),
    ("memory_clock", "MHz", |device| Ok(device.clock_info(Clock::Memory)?.into())),
    ("temperature", "°C", |device| Ok(device.temperature(TemperatureSensor::Gpu)?.into())),
    ("memory_used", "bytes", |device| Ok(device.memory_info()?.used as f64)),
    ("utilization", "%", |device| Ok(device.utilization_rates()?.gpu.into())),
];

/// NVML, and the number and name of each device that this process may use.
fn open() -> Result<(Nvml, Vec<(u32, String)>), Lack> {
    let remedy = "on a machine with an NVIDIA GPU, install its driver; give a container the GPU, as with --gpus";
    let nvml = Nvml::init().map_err(|error| match error {
        NvmlError::LibloadingError(_) => ("libnvidia-ml.so.1 was not found".to_owned(), remedy),
        error => (format!("NVML does not start: {error}"), remedy),
    })?;
    let named = |index| Some((index, nvml.device_by_index(index).ok()?.name().ok()?));
    let devices: Vec<_> = (0..nvml.device_count().unwrap_or(0)).filter_map(named).collect();
    if devices.is_empty() { Err(("NVML finds no device".to_owned(), "check nvidia-smi")) } else { Ok((nvml, devices)) }
}

pub fn finding() -> Result<String, Lack> {
    let (nvml, devices) = open()?;
    Ok(format!("NVML {}, devices: {}", nvml.sys_nvml_version().unwrap_or_default(), devices.len()))
}

impl CollectorConfig for Settings {
    fn start(&self, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
        if self.backend == Backend::Rocm {
            return Err(Vendor::Rocm.unsupported());
        }
        let (nvml, devices) = open().map_err(|lack| if launch.required { explain(lack) } else { anyhow!(lack.0) })?;
        if nvml.device_count().is_ok_and(|count| count as usize > devices.len()) {
            sink.note("some GPUs have no telemetry, since NVML cannot open them; check nvidia-smi");
        }
        let track = |(index, name): (u32, String)| (index, whole_device(launch.host, index, &name, "telemetry", sink));
        let tracks: Vec<_> = devices.into_iter().map(track).collect();
        let readings = Background::start(Duration::from_millis(self.period_ms.get().into()), move |send| {
            for &(index, track) in &tracks {
                let device = nvml.device_by_index(index).ok();
                let values = FIELDS.map(|(_, _, read)| read(device.as_ref()?).ok());
                send((track, boottime_ns() as i64, values));
            }
            true
        })?;
        let kind = Kind::new("gpu.telemetry", Shape::Counter);
        let kind = FIELDS.iter().fold(kind, |kind, &(name, unit, _)| kind.field(name, Type::Float).unit(unit));
        Ok(Box::new(Telemetry {
            kind: sink.kind(kind),
            name: sink.name("gpu"),
            readings,
            most_values: HashMap::default(),
            unanswered: 0,
        }))
    }
}

struct Telemetry {
    kind: KindId,
    name: NameId,
    /// A device may lack any of the values.
    readings: Background<(TrackId, i64, [Option<f64>; FIELDS.len()])>,
    /// By device. A reading with fewer values has lost some.
    most_values: HashMap<TrackId, usize>,
    unanswered: u64,
}

impl Collector for Telemetry {
    fn poll(&mut self, _: &Run, sink: &mut Sink) -> Result<()> {
        for (track, time_ns, values) in self.readings.results() {
            let (count, most) = (values.iter().flatten().count(), self.most_values.entry(track).or_insert(1));
            *most = count.max(*most);
            self.unanswered += u64::from(count < *most);
            if count == 0 {
                continue;
            }
            sink.emit(
                self.kind,
                Event::at(track, self.name, time_ns),
                &values.map(|it| it.map_or(Value::Absent, Value::Float)),
            );
        }
        Ok(())
    }

    fn stop(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        self.readings.stop();
        self.poll(run, sink)?;
        if self.unanswered > 0 {
            sink.gap("a GPU did not answer NVML, or only in part; check nvidia-smi", self.unanswered, None);
        }
        Ok(())
    }
}
