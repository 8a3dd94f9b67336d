//! What ran on the streams.

use foldhash::HashMap;
use tracebus_plugin_api::kinds::{GPU_COPY, GPU_KERNEL, GPU_MEMSET};
use tracebus_plugin_api::{NameId, Result, Shape};

use super::{COPIES, GRAPHS, KERNELS, MEMSETS, Reader, WAITS, pid};
use crate::sources::import::{Arg, cuda_geometry};
use crate::sources::sqlite::Cell;

/// The columns that all work on a stream starts with.
const WORK: &str = "start end deviceId streamId correlationId globalPid";

impl Reader<'_> {
    /// Emits something that ran on a stream, from its [`WORK`] columns.
    fn work<'b>(
        &mut self,
        kind: &str,
        name: NameId,
        common: [Cell; 6],
        more: impl IntoIterator<Item = (&'b str, Arg<'b>)>,
    ) {
        let [start, end, device, stream, id, global] = common;
        let (process, stream) = (self.import.process(pid(global.or_zero())), stream.or_zero());
        let is_work = kind != "gpu.sync";
        let track = if is_work {
            self.import.queue(process, device.or_zero(), stream, stream)
        } else {
            let device = self.import.device(process, device.or_zero());
            self.import.group(device, "Waits")
        };
        let flow = id.int().filter(|_| is_work).map(|id| self.import.flow(pid(global.or_zero()) as u64, id as u64));
        let link =
            [("correlation", flow.into()), ("launch_tid", flow.and_then(|flow| self.launchers.tid(flow.0)).into())];
        let kind = self.import.kind(kind, Shape::Slice);
        self.span(track, name, start, end)
            .inspect(|&event| self.import.emit(kind, event, link.into_iter().chain(more)));
    }

    pub fn gpu_work(&mut self) -> Result<()> {
        let columns = "demangledName shortName mangledName gridX gridY gridZ blockX blockY blockZ registersPerThread \
            staticSharedMemory dynamicSharedMemory localMemoryPerThread graphNodeId";
        self.database.scan(KERNELS, &format!("{columns} {WORK}"), |row: [Cell; 20]| {
            let [demangled, short, mangled, x, y, z, bx, by, bz, registers, fixed, dynamic, local, node, common @ ..] =
                row;
            let name = self.name(if demangled.int().is_some() { demangled } else { short });
            let more = [
                (
                    "symbol",
                    self.string(mangled).filter(|_| mangled.int() != demangled.int()).map_or(Arg::Absent, Arg::Text),
                ),
                ("shared_bytes", fixed.int().map(|bytes| bytes.saturating_add(dynamic.or_zero())).into()),
                ("scratch_bytes", local.arg()),
                ("registers", registers.arg()),
                ("graph_node", node.arg()),
            ];
            self.work(
                GPU_KERNEL,
                name,
                common,
                cuda_geometry([x, y, z].map(Cell::int), [bx, by, bz].map(Cell::int)).chain(more),
            );
        })?;
        let (directions, waits) = (self.labels("ENUM_CUDA_MEMCPY_OPER")?, self.labels("ENUM_CUPTI_SYNC_TYPE")?);
        self.database.scan(COPIES, &format!("bytes copyKind {WORK}"), |[bytes, code, common @ ..]: [Cell; 8]| {
            let usual = [(1, "HtoD"), (2, "DtoH"), (8, "DtoD"), (9, "HtoH"), (10, "PtoP")]
                .into_iter()
                .find(|it| Some(it.0) == code.int());
            let direction =
                usual.map(|it| it.1).or(directions.get(&code.or_zero()).map(String::as_str)).unwrap_or_default();
            let name = self.import.sink.name(format!("Memcpy {direction}").trim_end());
            self.work(GPU_COPY, name, common, [("bytes", bytes.arg())]);
        })?;
        let (memset, graph) = (self.import.sink.name("Memset"), self.import.sink.name("CUDA graph"));
        self.database.scan(MEMSETS, &format!("bytes value {WORK}"), |[bytes, value, common @ ..]: [Cell; 8]| {
            self.work(GPU_MEMSET, memset, common, [("bytes", bytes.arg()), ("value", value.arg())]);
        })?;
        self.database.scan(GRAPHS, &format!("graphId {WORK}"), |[id, common @ ..]: [Cell; 7]| {
            self.work("gpu.graph", graph, common, [("graph", id.arg())])
        })?;
        self.database.scan(WAITS, &format!("syncType {WORK}"), |[code, common @ ..]: [Cell; 7]| {
            let name = self.import.sink.name(waits.get(&code.or_zero()).map_or("Sync", String::as_str));
            self.work("gpu.sync", name, common, [("stream", common[3].arg())]);
        })
    }

    fn labels(&self, table: &str) -> Result<HashMap<i64, String>> {
        let mut labels = HashMap::default();
        self.database
            .scan(table, "id label", |[id, label]| _ = labels.insert(id.or_zero(), label.text().to_owned()))?;
        Ok(labels)
    }
}
