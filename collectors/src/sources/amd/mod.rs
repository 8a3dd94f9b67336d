//! What the formats of AMD's tools have in common, and the readers of what its hardware writes.

mod pc_packets;
mod thread_trace;

use foldhash::HashMap;
use tracebus_plugin_api::kinds::{Direction, GPU_API, MARKER};
use tracebus_plugin_api::{Event, NameId, TrackId};

use super::import::Import;
use crate::amd::pc_samples::UNKNOWN_KERNEL;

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

pub fn pc_sample_track(import: &mut Import, process: TrackId, device: i64) -> TrackId {
    let device = import.device(process, device);
    import.group(device, "PC samples")
}

/// The kernel, process and device of each dispatch. A PC sample has only the dispatch's number.
#[derive(Default)]
pub struct Dispatches(HashMap<i64, (NameId, TrackId, i64)>);

impl Dispatches {
    pub fn add(&mut self, dispatch: i64, kernel: NameId, process: TrackId, device: i64) {
        self.0.insert(dispatch, (kernel, process, device));
    }

    /// The event of a sample. One of an unknown dispatch goes to the first device of the process `pid`.
    pub fn sample(&self, import: &mut Import, dispatch: Option<i64>, pid: i64, time_ns: i64) -> Event {
        let known = dispatch.and_then(|dispatch| self.0.get(&dispatch).copied());
        let (kernel, process, device) =
            known.unwrap_or_else(|| (import.sink.name(UNKNOWN_KERNEL), import.process(pid), 0));
        Event::at(pc_sample_track(import, process, device), kernel, time_ns)
    }
}
