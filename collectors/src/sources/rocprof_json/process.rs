//! The tables of one process, and what its records become.

use foldhash::HashMap;
use tracebus_plugin_api::kinds::{GPU_API, GPU_COPY, GPU_KERNEL, MARKER};

use super::pc_samples;
use super::schema::{Agent, Handle, Metadata, Record, Symbol};
use crate::sources::amd::{self, GPU_ALLOCATION};
use crate::sources::import::{Arg, Import, geometry};

#[derive(Default)]
pub struct Process {
    pub pid: i64,
    pub agents: HashMap<u64, Agent>,
    pub symbols: HashMap<u64, Symbol>,
    /// The names of each kind's operations.
    pub operations: Vec<Vec<String>>,
    /// By correlation id.
    pub marker_texts: HashMap<u64, String>,
    pub samples: pc_samples::Reader,
    /// The keys that have been read.
    pub seen: Vec<&'static str>,
    /// Kernels that have no symbol.
    pub unnamed: u64,
}

impl Process {
    pub fn describe(&mut self, metadata: &Metadata, import: &mut Import) {
        let track = import.process(metadata.pid);
        import.set_command(track, &metadata.command.join(" "));
        import.rename(import.host, &metadata.node.hostname);
        self.pid = metadata.pid;
    }

    pub fn name_devices(&self, import: &mut Import) {
        let process = import.known_process(self.pid);
        self.agents.values().for_each(|agent| import.name_device(process, agent.logical_node_id, &agent.product_name));
    }

    fn agent(&self, id: Option<Handle>) -> Option<i64> {
        self.agents.get(&id?.handle).map(|agent| agent.logical_node_id)
    }

    pub fn emit(&mut self, key: &str, record: &Record, import: &mut Import) {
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
            self.unnamed += u64::from(symbol.is_none());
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
