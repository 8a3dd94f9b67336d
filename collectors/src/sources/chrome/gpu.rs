//! The GPU work in PyTorch's and TensorFlow's files, as the standard kinds.

use foldhash::HashMap;
use tracebus_plugin_api::kinds::{GPU_API, GPU_COPY, GPU_KERNEL, GPU_MEMSET};
use tracebus_plugin_api::{Event, Shape, TrackId};

use super::parse::{Block, RawEvent};
use crate::sources::import::{Arg, Import, Launchers, OpenKind, cuda_geometry, three_numbers};

/// What Kineto's categories mean, in their spellings of 2021 and of today.
#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    /// Runs on the stream that its `pid` and `tid` name.
    Work(&'static str),
    /// Sits on a stream's row, but is no work.
    BesideStream,
    Call,
    /// The flow from a call to its work. These are unreliable, and correlation ids say the same.
    LaunchFlow,
    Plain,
}

/// The meaning of a category, and the name of its kind.
pub fn meaning(category: &str) -> (Meaning, &str) {
    match category {
        _ if category.eq_ignore_ascii_case("kernel") => (Meaning::Work(GPU_KERNEL), GPU_KERNEL),
        "gpu_memcpy" | "Memcpy" => (Meaning::Work(GPU_COPY), GPU_COPY),
        "gpu_memset" | "Memset" => (Meaning::Work(GPU_MEMSET), GPU_MEMSET),
        "gpu_user_annotation" | "cuda_sync" | "cuda_profiler_range" => (Meaning::BesideStream, category),
        "cuda_runtime" | "cuda_driver" | "xpu_runtime" | "xpu_driver" | "Runtime" => (Meaning::Call, GPU_API),
        "ac2g" | "async" | "async_cpu_to_gpu" | "async_gpu" => (Meaning::LaunchFlow, category),
        "user_annotation" => (Meaning::Plain, "marker"),
        "Operator" => (Meaning::Plain, "cpu_op"),
        _ => (Meaning::Plain, category),
    }
}

/// The kind of GPU work whose category does not tell.
pub fn kind_by_name(name: &str) -> &'static str {
    match name.get(..6) {
        Some(start) if start.eq_ignore_ascii_case("memcpy") => GPU_COPY,
        Some(start) if start.eq_ignore_ascii_case("memset") => GPU_MEMSET,
        _ => GPU_KERNEL,
    }
}

fn is_correlation(key: &str) -> bool {
    matches!(key, "correlation" | "correlation_id")
}

#[inline]
pub fn has_gpu_argument(block: &Block, raw: &RawEvent) -> bool {
    block.arguments(raw).any(|(key, _)| is_correlation(key) || matches!(key, "device" | "stream" | "grid" | "grid_x"))
}

pub fn correlation(block: &Block, raw: &RawEvent) -> Option<u64> {
    block.arguments(raw).find(|(key, _)| is_correlation(key))?.1.integer().map(|id| id as u64)
}

#[derive(Default)]
pub struct Gpu {
    pub launchers: Launchers,
    /// For files whose memory events have only the change: times and changes, by track and counter.
    memory_changes: HashMap<(TrackId, String), Vec<(i64, i64)>>,
}

impl Gpu {
    pub fn call(&self, kind: OpenKind, event: Event, block: &Block, raw: &RawEvent, import: &mut Import) {
        let flow = correlation(block, raw).map(|id| import.flow(0, id));
        import.emit(
            kind,
            event,
            [("correlation", flow.into())].into_iter().chain(block.arguments(raw).filter(|it| !is_correlation(it.0))),
        );
    }

    pub fn work(&self, kind: &str, event: Event, block: &Block, raw: &RawEvent, import: &mut Import) {
        let id = correlation(block, raw);
        let link = [
            ("correlation", id.map(|id| import.flow(0, id)).into()),
            ("launch_tid", id.and_then(|id| self.launchers.tid(id)).into()),
        ];
        // TensorFlow packs these into one text, such as "regs:16 grid:8,1,1 block:256,1,1".
        let details =
            block.arguments(raw).find(|it| it.0.ends_with("_details")).and_then(|it| it.1.text()).unwrap_or_default();
        let detail = |key: &str| details.split_whitespace().find_map(|item| item.strip_prefix(key)?.strip_prefix(':'));
        // ONNX Runtime has an argument for each axis.
        let axes = |keys: [&str; 3]| {
            let [x, y, z] = keys.map(|key| block.argument(raw, key).integer().filter(|&size| size > 0));
            [x, x.and(y.or(Some(1))), x.and(z.or(Some(1)))]
        };
        let sizes = |key, keys| match block.argument(raw, key).text().or_else(|| detail(key)) {
            Some(text) => three_numbers(text),
            None if kind == GPU_KERNEL => axes(keys),
            None => [None; 3],
        };
        let blocks = sizes("grid", ["grid_x", "grid_y", "grid_z"]);
        let threads = sizes("block", ["block_x", "block_y", "block_z"]);
        let rest = block.arguments(raw).filter_map(|(key, value)| match key {
            "registers per thread" => Some(("registers", value)),
            "shared memory" => Some(("shared_bytes", value)),
            _ => (!is_correlation(key)).then_some((key, value)),
        });
        let numbers = [("registers", "regs"), ("bytes", "size")]
            .map(|(name, key)| (name, detail(key).and_then(|it| it.parse::<i64>().ok()).into()));
        let kind = import.kind(kind, Shape::Slice);
        import.emit(kind, event, link.into_iter().chain(cuda_geometry(blocks, threads)).chain(rest).chain(numbers));
    }

    /// Makes counters of one of PyTorch's `[memory]` events.
    pub fn memory(&mut self, process: TrackId, time_ns: i64, block: &Block, raw: &RawEvent, import: &mut Import) {
        let number = |key| block.argument(raw, key).integer();
        let device = match (number("Device Type"), number("Device Id")) {
            (Some(1..), Some(index)) => format!("GPU {index}"),
            _ => "CPU".to_owned(),
        };
        for (key, what) in [("Total Allocated", "allocated"), ("Total Reserved", "reserved")] {
            number(key)
                .into_iter()
                .for_each(|bytes| import.count(process, &format!("{device} memory {what}"), time_ns, Arg::Int(bytes)));
        }
        if let (None, Some(change)) = (number("Total Allocated"), number("Bytes")) {
            self.memory_changes
                .entry((process, format!("{device} memory allocated since the start")))
                .or_default()
                .push((time_ns, change));
        }
    }

    pub fn finish(self, import: &mut Import) {
        let mut counters = Vec::from_iter(self.memory_changes);
        counters.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        for ((process, name), mut changes) in counters {
            changes.sort_by_key(|change| change.0);
            let mut total = 0i64;
            for (time_ns, change) in changes {
                total = total.saturating_add(change);
                import.count(process, &name, time_ns, Arg::Int(total));
            }
        }
    }
}
