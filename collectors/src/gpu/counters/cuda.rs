//! CUDA's counters. Names and passes are checked here, before the program starts.

use std::collections::BTreeMap;
use std::fmt::Write;

use indexmap::IndexSet;
use tracebus_agent::gpu::cuda::counters::{Metrics, Sampler, Scope};
use tracebus_agent::gpu::cuda::driver::Device;
use tracebus_agent::gpu::cuda::find_cupti;
use tracebus_agent::protocol::channel;
use tracebus_plugin_api::anyhow::{Error, bail, ensure};
use tracebus_plugin_api::{Collector, Launch, Result, Sink, suggest};

use super::over_time::OverTime;
use super::{Mode, Settings, per_kernel};
use crate::gpu::{Lack, Vendor, cuda_devices_to_profile, explain, in_kernel, whole_device};

/// They fit one pass on an H100.
const OVER_TIME: &[&str] = &[
    "sm__cycles_active.avg.pct_of_peak_sustained_elapsed",
    "sm__warps_active_realtime.avg.pct_of_peak_sustained_elapsed",
    "sm__pipe_tensor_cycles_active_realtime.avg.pct_of_peak_sustained_elapsed",
    "dram__read_throughput.avg.pct_of_peak_sustained_elapsed",
    "dram__write_throughput.avg.pct_of_peak_sustained_elapsed",
    "pcie__read_bytes.sum",
    "pcie__write_bytes.sum",
];

const PER_KERNEL: &[&str] = &[
    "sm__cycles_active.avg.pct_of_peak_sustained_elapsed",
    "sm__warps_active.avg.pct_of_peak_sustained_active",
    "sm__inst_executed.sum",
    "dram__bytes_read.sum",
    "dram__bytes_write.sum",
];

fn devices() -> Result<(Vec<Device>, String), Lack> {
    let remedy = "install the CUDA toolkit and set CUDA_HOME, or `pip install nvidia-cuda-cupti`";
    Ok((cuda_devices_to_profile()?, find_cupti().map_err(|why| (why, remedy))?))
}

pub fn finding() -> Result<String, Lack> {
    let (devices, cupti) = devices()?;
    let count = |scope| Metrics::of(devices[0].index, scope)?.base_names().map(|names| names.len());
    let count = |scope| count(scope).map_err(|why| (why, "use a whole GPU of the Turing generation or later"));
    Ok(format!("{} over time and {} per kernel, with {cupti}", count(Scope::OverTime)?, count(Scope::PerKernel)?))
}

pub(super) fn start(settings: &Settings, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
    let (devices, _) = devices().map_err(explain)?;
    let (scope, usual) =
        if settings.mode == Mode::Time { (Scope::OverTime, OVER_TIME) } else { (Scope::PerKernel, PER_KERNEL) };
    let names: IndexSet<&str> = settings.counters.iter().map(String::as_str).collect();
    let names = if names.is_empty() { usual.to_vec() } else { names.into_iter().collect() };
    let plan = |device: &Device| {
        let metrics = Metrics::of(device.index, scope).map_err(Error::msg)?;
        check_names(&metrics, &names, device)?;
        metrics.plan(&names).map_err(Error::msg)
    };
    if settings.mode == Mode::Kernel {
        plan(&devices[0])?;
        let selection = (&settings.kernels, &settings.launches);
        in_kernel::request(
            launch,
            (channel::GPU_COUNTERS, Vendor::Cuda),
            selection,
            [("counters", names.join(" ").into())],
        );
        return Ok(per_kernel::collector(sink));
    }
    let mut collector = OverTime::new(&names, settings.interval_us * 1000, sink);
    for device in &devices {
        let plan = plan(device)?;
        let passes = plan.passes;
        ensure!(
            passes == 1,
            "these counters need {passes} passes, and time allows one; use fewer, or set mode = \"kernel\""
        );
        let mut sampler = Sampler::start(plan, settings.interval_us * 1000).map_err(Error::msg)?;
        let track = whole_device(launch.host, device.index, &device.name, "counters", sink);
        collector.follow(track, move || sampler.read())?;
    }
    Ok(Box::new(collector))
}

fn check_names(metrics: &Metrics, names: &[&str], device: &Device) -> Result<()> {
    let bases = metrics.base_names().map_err(Error::msg)?;
    for name in names {
        // Some base names have dots of their own.
        let is_base =
            |base: &&String| name.strip_prefix(*base).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let advice = match bases.iter().filter(is_base).max_by_key(|base| base.len()) {
            Some(base) => {
                let suffixes = metrics.suffixes(base).map_err(Error::msg)?;
                let whole: Vec<_> = suffixes.iter().map(|suffix| format!("{base}{suffix}")).collect();
                if whole.iter().any(|known| known == name) {
                    continue;
                }
                let wanted = if name == base { format!("{base}.sum") } else { name.to_string() };
                suggest(&wanted, whole.iter().map(String::as_str))
            }
            None => {
                let (base, suffix) = name.split_at(name.find('.').unwrap_or(name.len()));
                let nearest = bases.iter().min_by_key(|known| strsim::damerau_levenshtein(base, known));
                nearest.map_or(String::new(), |nearest| format!("did you mean `{nearest}{suffix}`?"))
            }
        };
        bail!("the {} has no counter `{name}` in this mode; {advice} See `tracebus list counters`", device.name);
    }
    Ok(())
}

pub fn list() -> Result<String> {
    let (mut devices, _) = devices().map_err(explain)?;
    let mut out = String::new();
    devices.dedup_by(|later, earlier| later.name == earlier.name);
    for device in devices {
        writeln!(out, "counters of the {}, with their modes; add a suffix, as in dram__bytes_read.sum:", device.name)?;
        let (mut counters, mut suffix_lists) = (BTreeMap::<_, (Vec<_>, _, _)>::new(), IndexSet::new());
        for (mode, scope) in [("time", Scope::OverTime), ("kernel", Scope::PerKernel)] {
            let metrics = Metrics::of(device.index, scope).map_err(Error::msg)?;
            for base in metrics.base_names().map_err(Error::msg)? {
                let (list, _) = suffix_lists.insert_full(metrics.suffixes(&base).map_err(Error::msg)?.join(" "));
                let description = metrics.description(&base).map_err(Error::msg)?;
                counters.entry(base).or_insert((Vec::new(), list + 1, description)).0.push(mode);
            }
        }
        for (base, (modes, list, description)) in counters {
            writeln!(out, "  {base:<60} {:<12} suffixes {list}  {description}", modes.join(","))?;
        }
        (1..).zip(suffix_lists).try_for_each(|(list, suffixes)| writeln!(out, "suffixes {list}: {suffixes}"))?;
    }
    Ok(out)
}
