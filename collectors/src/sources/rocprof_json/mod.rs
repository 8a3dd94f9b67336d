//! The `rocprofv3-json` source. In each process's object, the tables of names come before the records.

mod pc_samples;

use foldhash::HashMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tracebus_plugin_api::kinds::{GPU_API, GPU_COPY, GPU_KERNEL, MARKER};
use tracebus_plugin_api::{Input, Plugin, Result, Sink, Source, register, settings};

use super::amd::{self, GPU_ALLOCATION};
use super::import::{Arg, Import, geometry};
use super::json::{JsonStream, contains, first_byte, with_serde};

settings! {
    /// What rocprofv3 writes for `--output-format json`.
    struct RocprofJson {}
}

register!(Plugin::source::<RocprofJson>("rocprofv3-json"));

const TABLES: [&str; 4] = ["metadata", "agents", "buffer_records", "kernel_symbols"];
const RECORDS: [&str; 10] = [
    "kernel_dispatch",
    "memory_copy",
    "memory_allocation",
    "scratch_memory",
    "marker_api",
    "hip_api",
    "hsa_api",
    "rccl_api",
    "rocdecode_api",
    "rocjpeg_api",
];
const UNREAD: &str = "counter_collection";

#[derive(Clone, Copy, Default, Deserialize)]
struct Handle {
    handle: u64,
}

#[derive(Deserialize)]
struct Metadata {
    pid: i64,
    #[serde(default)]
    node: Node,
    #[serde(default)]
    command: Vec<String>,
}

#[derive(Default, Deserialize)]
struct Node {
    hostname: String,
}

#[derive(Deserialize)]
struct Agent {
    id: Handle,
    logical_node_id: i64,
    #[serde(default)]
    product_name: String,
}

#[derive(Deserialize)]
struct Operations {
    operations: Vec<String>,
}

#[derive(Deserialize)]
struct Symbol {
    kernel_id: u64,
    kernel_name: String,
    formatted_kernel_name: Option<String>,
    arch_vgpr_count: Option<i64>,
    accum_vgpr_count: Option<i64>,
    sgpr_count: Option<i64>,
}

#[derive(Deserialize)]
struct MarkerText {
    key: u64,
    value: String,
}

#[derive(Clone, Copy, Deserialize)]
struct Size {
    x: i64,
    y: i64,
    z: i64,
}

#[derive(Deserialize)]
struct Dispatch {
    agent_id: Handle,
    queue_id: Handle,
    kernel_id: u64,
    dispatch_id: Option<i64>,
    private_segment_size: Option<i64>,
    group_segment_size: Option<i64>,
    workgroup_size: Size,
    grid_size: Size,
}

#[derive(Deserialize)]
struct Correlation {
    internal: u64,
}

#[derive(Deserialize)]
struct Record {
    kind: usize,
    #[serde(default)]
    operation: usize,
    thread_id: i64,
    correlation_id: Correlation,
    start_timestamp: i64,
    end_timestamp: i64,
    dispatch_info: Option<Dispatch>,
    stream_id: Option<Handle>,
    src_agent_id: Option<Handle>,
    dst_agent_id: Option<Handle>,
    #[serde(alias = "allocation_size")]
    bytes: Option<i64>,
}

impl Source for RocprofJson {
    fn recognizes(&self, input: &dyn Input) -> bool {
        first_byte(input.head()) == Some(b'{') && contains(input.head(), "\"rocprofiler-sdk-tool\"")
    }

    fn read(&self, input: &dyn Input, sink: &mut Sink) -> Result<()> {
        let (mut stream, mut import) = (JsonStream::new(input.open()?), Import::new(input, sink));
        let keys = [&TABLES[..], &RECORDS, &pc_samples::KEYS, &[UNREAD]].concat();
        let (mut process, mut last_array) = (Process::default(), None);
        while let Some(key) = stream.find_key(&keys) {
            // The same words are also keys of the tool's configuration, whose values are no arrays.
            let end = match key {
                "metadata" => {
                    if let Some(metadata) = stream.value::<Metadata>() {
                        std::mem::replace(&mut process, Process::new(&metadata, &mut import)).finish(&mut import);
                    }
                    None
                }
                "agents" => {
                    stream.elements(&keys, with_serde(|agent: Agent| _ = process.agents.insert(agent.id.handle, agent)))
                }
                "kernel_symbols" => stream
                    .elements(&keys, with_serde(|symbol: Symbol| _ = process.symbols.insert(symbol.kernel_id, symbol))),
                "buffer_records" => {
                    process.in_records = stream.peek() == Some(b'{');
                    stream.elements(&keys, with_serde(|names: Operations| process.operations.push(names.operations)))
                }
                "marker_api" if !process.in_records => stream.elements(
                    &keys,
                    with_serde(|text: MarkerText| _ = process.marker_texts.insert(text.key, text.value)),
                ),
                _ if pc_samples::KEYS.contains(&key) => {
                    process.samples.read(key, &mut stream, &keys, process.pid, &mut import)
                }
                UNREAD => {
                    let mut count = 0;
                    let end = stream.elements(&keys, with_serde(|IgnoredAny| count += 1));
                    if count > 0 {
                        let why = "is not read from JSON; convert rocprofv3's CSV or database";
                        import.sink.gap(format!("{}: {key} {why}", input.path().display()), count, None);
                    }
                    end
                }
                _ => stream.elements(&keys, with_serde(|record| process.emit(key, &record, &mut import))),
            };
            last_array = end.or(last_array);
        }
        stream.expect_ending(b"}]}", last_array);
        process.finish(&mut import);
        stream.damage.report(input.path(), sink);
        Ok(())
    }
}

#[derive(Default)]
struct Process {
    pid: i64,
    agents: HashMap<u64, Agent>,
    symbols: HashMap<u64, Symbol>,
    /// The names of each kind's operations.
    operations: Vec<Vec<String>>,
    /// By correlation id.
    marker_texts: HashMap<u64, String>,
    in_records: bool,
    samples: pc_samples::Reader,
}

impl Process {
    fn new(metadata: &Metadata, import: &mut Import) -> Self {
        let track = import.process(metadata.pid);
        import.set_command(track, &metadata.command.join(" "));
        import.rename(import.host, &metadata.node.hostname);
        Process { pid: metadata.pid, ..Process::default() }
    }

    fn finish(self, import: &mut Import) {
        let process = import.known_process(self.pid);
        self.agents.values().for_each(|agent| import.name_device(process, agent.logical_node_id, &agent.product_name));
    }

    fn agent(&self, id: Option<Handle>) -> Option<i64> {
        self.agents.get(&id?.handle).map(|agent| agent.logical_node_id)
    }

    fn emit(&mut self, key: &str, record: &Record, import: &mut Import) {
        let (process, id) = (import.process(self.pid), record.correlation_id.internal);
        let times_ns = (record.start_timestamp, record.end_timestamp);
        let operation =
            self.operations.get(record.kind).and_then(|names| names.get(record.operation)).map_or(key, String::as_str);
        let link =
            [("correlation", Arg::Flow(import.flow(process.0.into(), id))), ("launch_tid", Arg::Int(record.thread_id))];
        if let Some(dispatch) = &record.dispatch_info {
            let (device, stream) =
                (self.agent(Some(dispatch.agent_id)).unwrap_or(0), record.stream_id.unwrap_or_default().handle);
            let track = import.queue(process, device, dispatch.queue_id.handle as i64, stream as i64);
            let symbol = self.symbols.get(&dispatch.kernel_id);
            let name = symbol.map_or("(unnamed)", |it| it.formatted_kernel_name.as_ref().unwrap_or(&it.kernel_name));
            if let Some(id) = dispatch.dispatch_id.filter(|_| self.samples.are_expected()) {
                self.samples.dispatches.add(id, import.sink.name(name), process, device);
            }
            let details = [
                ("symbol", symbol.map_or(Arg::Absent, |it| Arg::Text(&it.kernel_name))),
                ("shared_bytes", dispatch.group_segment_size.into()),
                ("scratch_bytes", dispatch.private_segment_size.into()),
                ("registers", symbol.and_then(|it| it.arch_vgpr_count).into()),
                ("accumulator_registers", symbol.and_then(|it| it.accum_vgpr_count).into()),
                ("scalar_registers", symbol.and_then(|it| it.sgpr_count).into()),
                ("dispatch_id", dispatch.dispatch_id.into()),
                ("kernel_id", Arg::Uint(dispatch.kernel_id)),
            ];
            let [grid, workgroup] =
                [dispatch.grid_size, dispatch.workgroup_size].map(|size| [size.x, size.y, size.z].map(Some));
            return import.slice(
                GPU_KERNEL,
                track,
                name,
                times_ns,
                link.into_iter().chain(geometry(grid, workgroup)).chain(details),
            );
        }
        let bytes = ("bytes", record.bytes.into());
        if key == "memory_copy" {
            let (source, target) = (self.agent(record.src_agent_id), self.agent(record.dst_agent_id));
            let (track, details) = (
                amd::copy_track(import, process, operation, source, target),
                [bytes, ("source_agent", source.into()), ("target_agent", target.into())],
            );
            return import.slice(GPU_COPY, track, operation, times_ns, link.into_iter().chain(details));
        }
        let thread = import.thread(process, record.thread_id);
        match key {
            "marker_api" => {
                import.slice(MARKER, thread, self.marker_texts.get(&id).map_or(operation, String::as_str), times_ns, [])
            }
            "memory_allocation" | "scratch_memory" => {
                import.slice(GPU_ALLOCATION, thread, operation, times_ns, [bytes])
            }
            _ => import.slice(GPU_API, thread, operation, times_ns, link.into_iter().take(1)),
        }
    }
}
