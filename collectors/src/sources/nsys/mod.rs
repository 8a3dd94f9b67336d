//! The `nsys` source: its ids, names and warnings. The events are read in `host` and `gpu`.

mod gpu;
mod host;

use foldhash::HashMap;
use tracebus_plugin_api::{Event, Input, NameId, Plugin, Result, Sink, Source, TrackId, register, settings};

use super::import::{Import, Launchers};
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
            .scan("StringIds", "id value", |[id, value]| _ = strings.insert(id.or_zero(), value.text().to_owned()))?;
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
                .for_each(|process| self.import.rename(process, name.text()));
        })?;
        let mut gpus = HashMap::default();
        self.database
            .scan("TARGET_INFO_GPU", "id name", |[id, name]| _ = gpus.insert(id.or_zero(), name.text().to_owned()))?;
        self.database.scan("TARGET_INFO_CUDA_DEVICE", "pid cudaId gpuId", |[pid, ordinal, gpu]| {
            if let (Some(process), Some(name)) = (self.import.known_process(pid.or_zero()), gpus.get(&gpu.or_zero())) {
                self.import.name_device(Some(process), ordinal.or_zero(), name);
            }
        })?;
        self.database.scan_with("TARGET_INFO_SYSTEM_ENV", "value", "WHERE name = 'Hostname'", |[name]| {
            self.import.rename(self.import.host, name.text())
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
        // The columns of a virtual table cannot be listed without its module.
        let timed = "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c \
            WHERE t.type = 'table' AND t.rootpage > 0 AND c.name = 'start'";
        let mut others = Vec::new();
        for table in self.database.texts(timed, [])? {
            if !READ.contains(&table.as_str()) && self.database.count(&table)? > 0 {
                others.push(table);
            }
        }
        if !others.is_empty() {
            sink.note(format!("{file}: tracebus does not read the tables {}", others.join(", ")));
        }
        Ok(())
    }
}
