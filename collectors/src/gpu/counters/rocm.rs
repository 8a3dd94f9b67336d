//! ROCm's counters. Their names are checked here, and the agent reads them.

use std::fmt::Write;

use indexmap::IndexSet;
use tracebus_agent::gpu::rocm::{Counter, Gpu, supported_counters};
use tracebus_agent::protocol::{Record, channel, in_kernel};
use tracebus_plugin_api::anyhow::{Error, bail};
use tracebus_plugin_api::{Collector, Event, KindId, Launch, Result, Sink, Value, suggest};

use super::{Mode, Settings, over_time, per_kernel};
use crate::gpu::in_kernel::{Decoder, InKernel, Names, Subject, request};
use crate::gpu::{Vendor, explain, rocm};

/// Every chip from the MI200 on has them, and they fit one pass.
const USUAL: [&str; 4] = ["GRBM_GUI_ACTIVE", "SQ_WAVES", "SQ_BUSY_CYCLES", "SQ_INSTS_VALU"];

/// One GPU of each model, with its counters.
fn models() -> Result<Vec<(Gpu, Vec<Counter>)>> {
    let (library, mut gpus) = rocm::devices().map_err(explain)?;
    gpus.dedup_by(|later, earlier| later.name == earlier.name);
    gpus.into_iter()
        .map(|gpu| supported_counters(&library, gpu.agent).map(|it| (gpu, it)).map_err(Error::msg))
        .collect()
}

pub(super) fn start(settings: &Settings, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
    let names: IndexSet<&str> = settings.counters.iter().map(String::as_str).collect();
    let names = if names.is_empty() { USUAL.to_vec() } else { names.into_iter().collect() };
    for (gpu, counters) in models()? {
        let known = || counters.iter().map(|counter| counter.name.as_str());
        if let Some(name) = names.iter().find(|&&name| !known().any(|known| known == name)) {
            let advice = Some(suggest(name, known())).filter(|advice| advice.ends_with('?')).unwrap_or_default();
            bail!("the {} has no counter `{name}`; {advice} See `tracebus list counters`", gpu.name);
        }
    }
    let interval = (settings.mode == Mode::Time).then(|| ("interval_us", settings.interval_us.to_string().into()));
    let more = interval.into_iter().chain([("counters", names.join(" ").into())]);
    request(launch, (channel::GPU_COUNTERS, Vendor::Rocm), (&settings.kernels, &settings.launches), more);
    Ok(match settings.mode {
        Mode::Kernel => per_kernel::collector(sink),
        Mode::Time => InKernel::boxed(OverTime(over_time::kind(sink)), None),
    })
}

#[derive(Clone)]
struct OverTime(KindId);

impl Decoder for OverTime {
    fn decode(&mut self, record: Record, subject: Option<Subject>, names: &mut Names, sink: &mut Sink) {
        let (in_kernel::COUNTERS, Some(Subject { device, time_ns, .. })) = (record.head.op, subject) else { return };
        for &[name, value] in record.body.as_chunks().0 {
            let event = Event::at(device, names.get(name as u32, sink), time_ns);
            sink.emit(self.0, event, &[Value::Float(f64::from_bits(value))]);
        }
    }
}

pub fn list() -> Result<String> {
    let mut out = String::new();
    for (gpu, counters) in models()? {
        writeln!(out, "counters of the {}, for both modes:", gpu.name)?;
        counters.iter().try_for_each(|it| writeln!(out, "  {:<40} {}", it.name, it.description))?;
    }
    Ok(out)
}
