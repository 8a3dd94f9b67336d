//! The `nsys` source.

use foldhash::HashMap;
use tracebus_plugin_api::kinds::{GPU_API, GPU_COPY, GPU_KERNEL, GPU_MEMSET, MARKER};
use tracebus_plugin_api::{
    Event, Frame, Input, NameId, Plugin, Result, Shape, Sink, Source, StackId, TrackId, register, settings,
};

use super::import::{Arg, Import, Launchers, cuda_geometry};
use super::sqlite::{Cell, Database};

settings! {
    /// What Nsight Systems writes for `nsys export --type sqlite`.
    struct Nsys {}
}

register!(Plugin::source::<Nsys>("nsys"));

const KERNELS: &str = "CUPTI_ACTIVITY_KIND_KERNEL";
const COPIES: &str = "CUPTI_ACTIVITY_KIND_MEMCPY";
const MEMSETS: &str = "CUPTI_ACTIVITY_KIND_MEMSET";
const WAITS: &str = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION";
const GRAPHS: &str = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE";
const CALLS: &str = "CUPTI_ACTIVITY_KIND_RUNTIME";
const MARKERS: &str = "NVTX_EVENTS";
const OS_CALLS: &str = "OSRT_API";
const SAMPLES: &str = "COMPOSITE_EVENTS";
const READ: [&str; 9] = [KERNELS, COPIES, MEMSETS, WAITS, GRAPHS, CALLS, MARKERS, OS_CALLS, SAMPLES];

/// The columns that all work on a stream starts with.
const WORK: &str = "start end deviceId streamId correlationId globalPid";

/// NVTX event types.
const MARKS: [i64; 2] = [34, 35];
const RANGES: [i64; 4] = [59, 60, 70, 71];
const THREAD_NAME: i64 = 39;
const DOMAIN_CREATED: i64 = 75;

/// Severities of diagnostics.
const WARNING: i64 = 2;
const ERROR: i64 = 3;

impl Source for Nsys {
    fn recognizes(&self, input: &dyn Input) -> bool {
        // An export that was cut down by hand may have lost its other tables.
        Database::has_tables(input, &["StringIds"])
    }

    fn read(&self, input: &dyn Input, sink: &mut Sink) -> Result<()> {
        let (database, mut strings) = (Database::open(input)?, HashMap::default());
        database
            .scan("StringIds", "id value", |[id, value]| _ = strings.insert(id.or_zero(), value.text().into_owned()))?;
        let (names, threads, launchers) = Default::default();
        let import = Import::new(input, sink);
        let mut reader = Reader {
            database: &database,
            strings: &strings,
            import,
            names,
            threads,
            launchers,
            latest_ns: i64::MIN,
            untimed: 0,
        };
        reader.calls()?;
        reader.gpu_work()?;
        reader.samples()?;
        reader.markers()?;
        reader.names()?;
        reader.warnings(&input.path().display().to_string())
    }
}

struct Reader<'a> {
    database: &'a Database,
    /// Some hold the environment, so a string is interned only when an event uses it.
    strings: &'a HashMap<i64, String>,
    import: Import<'a>,
    names: HashMap<i64, NameId>,
    /// By global id.
    threads: HashMap<i64, TrackId>,
    launchers: Launchers,
    latest_ns: i64,
    untimed: u64,
}

/// A global id packs other things above these.
fn pid(global: i64) -> i64 {
    (global >> 24) & 0xff_ffff
}

fn tid(global: i64) -> i64 {
    global & 0xff_ffff
}

impl<'a> Reader<'a> {
    fn string(&self, id: Cell) -> Option<&'a str> {
        self.strings.get(&id.int()?).map(String::as_str)
    }

    fn name(&mut self, id: Cell) -> NameId {
        let text = self.string(id).unwrap_or("(unnamed)");
        // The runtime's calls end in the version that introduced them, as in cudaLaunchKernel_v7000.
        let plain = || {
            text.rsplit_once("_v")
                .filter(|(call, version)| call.starts_with("cuda") && version.parse::<u32>().is_ok_and(|it| it >= 1000))
        };
        *self
            .names
            .entry(id.int().unwrap_or(-1))
            .or_insert_with(|| self.import.sink.name(plain().map_or(text, |it| it.0)))
    }

    fn thread(&mut self, global: Cell) -> TrackId {
        *self.threads.entry(global.or_zero()).or_insert_with_key(|&global| {
            let process = self.import.process(pid(global));
            self.import.thread(process, tid(global))
        })
    }

    fn span(&mut self, track: TrackId, name: NameId, start: Cell, end: Cell) -> Option<Event> {
        self.untimed += u64::from(start.int().is_none());
        self.latest_ns = self.latest_ns.max(end.int().or(start.int())?);
        Some(
            Event::span(track, name, start.int()?, end.int().unwrap_or(self.latest_ns)).unfinished(end.int().is_none()),
        )
    }

    fn calls(&mut self) -> Result<()> {
        let (call, os_call) = (self.import.kind(GPU_API, Shape::Slice), self.import.kind("os.call", Shape::Slice));
        let result = |value: Cell| ("result", value.int().filter(|&code| code != 0).into());
        self.database.scan(
            CALLS,
            "start end globalTid nameId correlationId returnValue",
            |[start, end, global, name, id, code]| {
                let (thread, name) = (self.thread(global), self.name(name));
                let flow = id.int().map(|id| self.import.flow(pid(global.or_zero()) as u64, id as u64));
                flow.inspect(|flow| self.launchers.add(flow.0, tid(global.or_zero())));
                self.span(thread, name, start, end)
                    .inspect(|&event| self.import.emit(call, event, [("correlation", flow.into()), result(code)]));
            },
        )?;
        let stacks = self.stacks("OSRT_CALLCHAINS")?;
        self.database.scan(
            OS_CALLS,
            "start end globalTid nameId callchainId returnValue",
            |[start, end, global, name, chain, code]| {
                let (thread, name) = (self.thread(global), self.name(name));
                let stack = stacks.get(&chain.or_zero()).map_or(Arg::Absent, |&stack| Arg::Stack(stack));
                self.span(thread, name, start, end)
                    .inspect(|&event| self.import.emit(os_call, event, [("stack", stack), result(code)]));
            },
        )
    }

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

    fn gpu_work(&mut self) -> Result<()> {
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
            .scan(table, "id label", |[id, label]| _ = labels.insert(id.or_zero(), label.text().into_owned()))?;
        Ok(labels)
    }

    /// The stacks of a table of call chains, by id. Depth 0 is the leaf.
    fn stacks(&mut self, table: &str) -> Result<HashMap<i64, StackId>> {
        let (mut stacks, mut frames, mut current) = (HashMap::default(), Vec::new(), 0);
        self.database.scan_with(
            table,
            "id symbol module",
            "ORDER BY id, stackDepth DESC",
            |[id, symbol, module]| {
                if id.or_zero() != current && !frames.is_empty() {
                    stacks.insert(current, self.import.sink.stack(&std::mem::take(&mut frames)));
                }
                let [function, module] = [symbol, module].map(|id| self.string(id).unwrap_or_default().to_owned());
                frames.push(Frame { function, module, ..Frame::default() });
                current = id.or_zero();
            },
        )?;
        stacks.extend((!frames.is_empty()).then(|| (current, self.import.sink.stack(&frames))));
        Ok(stacks)
    }

    fn samples(&mut self) -> Result<()> {
        let (stacks, kind) = (self.stacks("SAMPLING_CALLCHAINS")?, self.import.kind("cpu.sample", Shape::Sample));
        self.database.scan(SAMPLES, "id start cpu globalTid", |[id, start, cpu, global]| {
            let stack = stacks.get(&id.or_zero()).copied();
            let leaf = stack.map_or("sample".to_owned(), |it| self.import.sink.catalog().leaf(it).function.clone());
            let (thread, name) = (self.thread(global), self.import.sink.name(&leaf));
            let fields = [("stack", stack.map_or(Arg::Absent, Arg::Stack)), ("cpu", cpu.arg())];
            self.span(thread, name, start, start).inspect(|&event| self.import.emit(kind, event, fields));
        })
    }

    /// Last, so that a range with no end can be closed at the end of everything else.
    fn markers(&mut self) -> Result<()> {
        let (range, mark) = (self.import.kind(MARKER, Shape::Slice), self.import.kind(MARKER, Shape::Instant));
        let mut domains = HashMap::default();
        let columns = "start end eventType text textId globalTid domainId int64Value uint64Value doubleValue";
        let order = format!("ORDER BY eventType != {DOMAIN_CREATED}, \"end\" IS NULL");
        self.database.scan_with(
            MARKERS,
            columns,
            &order,
            |[start, end, code, text, text_id, global, domain, payload @ ..]: [Cell; 10]| {
                let (own_text, code) = (text.text(), code.or_zero());
                let text = if own_text.is_empty() { self.string(text_id).unwrap_or_default() } else { &own_text };
                let domain = (pid(global.or_zero()), domain.or_zero());
                if code == DOMAIN_CREATED {
                    domains.insert(domain, text.to_owned());
                } else if code == THREAD_NAME {
                    let thread = self.thread(global);
                    self.import.rename(thread, text);
                } else if MARKS.contains(&code) || RANGES.contains(&code) {
                    let (thread, name) = (self.thread(global), self.import.sink.name(text));
                    let (kind, end) = if MARKS.contains(&code) { (mark, start) } else { (range, end) };
                    let fields = [("domain", domains.get(&domain).map_or(Arg::Absent, |name| Arg::Text(name)))];
                    let fields = fields.into_iter().chain(payload.map(|value| ("payload", value.arg())));
                    self.span(thread, name, start, end).inspect(|&event| self.import.emit(kind, event, fields));
                }
            },
        )
    }

    /// The tables list every process of the machine; only those with events have tracks.
    fn names(&mut self) -> Result<()> {
        self.database.scan("ThreadNames", "globalTid nameId", |[global, name]| {
            let unnamed =
                self.threads.get(&global.or_zero()).filter(|&&it| self.import.sink.catalog().track(it).name.is_empty());
            unnamed.zip(self.string(name)).into_iter().for_each(|(&thread, name)| self.import.rename(thread, name));
        })?;
        self.database.scan("PROCESSES", "pid name", |[pid, name]| {
            self.import
                .known_process(pid.or_zero())
                .into_iter()
                .for_each(|process| self.import.rename(process, &name.text()));
        })?;
        let mut gpus = HashMap::default();
        self.database
            .scan("TARGET_INFO_GPU", "id name", |[id, name]| _ = gpus.insert(id.or_zero(), name.text().into_owned()))?;
        self.database.scan("TARGET_INFO_CUDA_DEVICE", "pid cudaId gpuId", |[pid, ordinal, gpu]| {
            if let (Some(process), Some(name)) = (self.import.known_process(pid.or_zero()), gpus.get(&gpu.or_zero())) {
                self.import.name_device(Some(process), ordinal.or_zero(), name);
            }
        })?;
        self.database.scan_with("TARGET_INFO_SYSTEM_ENV", "value", "WHERE name = 'Hostname'", |[name]| {
            self.import.rename(self.import.host, &name.text())
        })?;
        self.database.scan("TARGET_INFO_SESSION_START_TIME", "utcEpochNs", |[origin]| {
            self.import.describe_host(None, None, origin.int())
        })
    }

    fn warnings(self, file: &str) -> Result<()> {
        let sink = self.import.sink;
        if self.untimed > 0 {
            sink.gap(format!("{file}: some rows have no start time"), self.untimed, None);
        }
        if self.database.count(GRAPHS)? > 0 {
            sink.gap(
                format!("{file} has whole CUDA graphs, not their kernels; record with nsys --cuda-graph-trace=node"),
                0,
                None,
            );
        }
        let serious = format!("WHERE severity IN ({WARNING}, {ERROR})");
        self.database.scan_with("DIAGNOSTIC_EVENT", "severity text", &serious, |[severity, text]| {
            // Nearly every report warns that not all events might have been collected.
            let text = text.text();
            if severity.or_zero() == ERROR || text.contains("dropped") {
                sink.gap(format!("{file}: Nsight Systems: {text}"), 0, None);
            } else {
                sink.note(format!("Nsight Systems: {text}"));
            }
        })?;
        let mut others = Vec::new();
        let timed = "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table' AND c.name = 'start'";
        self.database.query(timed, |[table]| others.push(table.text().into_owned()))?;
        others.retain(|table| !READ.contains(&table.as_str()) && self.database.count(table).is_ok_and(|rows| rows > 0));
        if !others.is_empty() {
            sink.note(format!("{file}: tracebus does not read the tables {}", others.join(", ")));
        }
        Ok(())
    }
}
