//! The GPU collectors, and what they share.

mod counters;
mod dispatch;
mod pc_sampling;
mod telemetry;
mod thread_trace;

mod backend;
mod background;
mod in_kernel;
mod rocm;
mod selection;

use backend::{Backend, Vendor, explain};
pub use counters::list as list_counters;
pub use tracebus_agent::gpu::probe::Lack;

use tracebus_agent::gpu::cuda;
use tracebus_plugin_api::{Role, Sink, Track, TrackId};

/// For `tracebus doctor`: what each collector would use, or what it lacks.
pub fn findings() -> [(&'static str, Result<String, Lack>); 4] {
    let [counting, sampling, tracing] = match Backend::Auto.vendor() {
        Ok(Vendor::Rocm) => rocm::findings(),
        _ => [counters::finding(), pc_sampling::finding(), thread_trace::finding()],
    };
    [
        ("gpu-telemetry", telemetry::finding()),
        ("gpu-counters", counting),
        ("pc-sampling", sampling),
        ("thread-trace", tracing),
    ]
}

/// A track for values of a whole device, whichever process uses it.
fn whole_device(host: TrackId, index: u32, product: &str, what: &str, sink: &mut Sink) -> TrackId {
    sink.track(Track::new(host, format!("GPU {index} ({product}) {what}"), Role::Device { index: index.into() }))
}

/// The CUDA devices, if this user may use their profiling hardware.
fn cuda_devices_to_profile() -> Result<Vec<cuda::driver::Device>, Lack> {
    const CAP_SYS_ADMIN: u64 = 1 << 21;
    const CAP_PERFMON: u64 = 1 << 38;
    let (_, devices) = cuda::driver::devices()?;
    let value = |file, key| {
        let text = std::fs::read_to_string(file).ok()?;
        u64::from_str_radix(text.lines().find_map(|line| line.strip_prefix(key))?.trim(), 16).ok()
    };
    let is_restricted = value("/proc/driver/nvidia/params", "RmProfilingAdminOnly:") == Some(1);
    if is_restricted && value("/proc/self/status", "CapEff:").is_some_and(|it| it & (CAP_SYS_ADMIN | CAP_PERFMON) == 0)
    {
        return Err((
            "the driver lets only administrators profile (RmProfilingAdminOnly: 1)".into(),
            cuda::PERMISSION_REMEDY,
        ));
    }
    Ok(devices)
}
