//! What the formats of AMD's tools have in common.

use tracebus_plugin_api::TrackId;
use tracebus_plugin_api::kinds::{Direction, GPU_API, MARKER};

use super::import::Import;

/// A value of a hardware counter for one kernel, as a row of that kernel.
pub const GPU_COUNTER: &str = "gpu.counter";
pub const GPU_ALLOCATION: &str = "gpu.allocation";

/// The kind for a domain or category such as `HIP_RUNTIME_API_EXT` or `rocm_marker_api`. Any other names itself.
pub fn kind_of(domain: &str) -> &str {
    let upper = domain.to_ascii_uppercase();
    let runtimes = ["HIP", "HSA", "RCCL", "ROCDECODE", "ROCJPEG", "CUDA", "OPENCL", "GPU"];
    match upper.trim_start_matches("ROCM_").split_once('_') {
        Some(("MARKER", rest)) if rest.contains("API") => MARKER,
        Some((runtime, rest)) if runtimes.contains(&runtime) && rest.contains("API") => GPU_API,
        _ => domain,
    }
}

/// Copies have no queue here, so they get a row under the GPU that takes part.
pub fn copy_track(
    import: &mut Import,
    process: TrackId,
    name: &str,
    source: Option<i64>,
    target: Option<i64>,
) -> TrackId {
    let gpu = if Direction::of(name).to_host { source.or(target) } else { target.or(source) };
    let device = import.device(process, gpu.unwrap_or(0));
    import.group(device, "Copies")
}
