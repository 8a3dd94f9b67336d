//! The `rocprofv3-json` source.
//!
//! rocprofv3 writes each process's tables of names before its records, so one pass reads all. A file that was saved
//! again may have its keys in any order: an array that comes before what it refers to is left for a further pass.

mod pc_samples;
mod process;
mod schema;

use std::io::Read;

use serde::de::IgnoredAny;
use tracebus_plugin_api::{Input, Plugin, Result, Sink, Source, register, settings};

use super::import::Import;
use super::json::{End, JsonStream, contains, first_byte, with_serde};
use process::Process;
use schema::{Agent, MarkerText, Operations, Symbol};

settings! {
    /// What rocprofv3 writes for `--output-format json`.
    struct RocprofJson {}
}

register!(Plugin::source::<RocprofJson>("rocprofv3-json"));

const TABLES: [&str; 4] = ["metadata", "agents", "strings", "kernel_symbols"];
/// The object of the records; and among the strings, the array that names their operations.
const BUFFERS: &str = "buffer_records";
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

impl Source for RocprofJson {
    fn recognizes(&self, input: &dyn Input) -> bool {
        first_byte(input.head()) == Some(b'{') && contains(input.head(), "\"rocprofiler-sdk-tool\"")
    }

    fn read(&self, input: &dyn Input, sink: &mut Sink) -> Result<()> {
        let keys = [&TABLES[..], &RECORDS, &pc_samples::TEXTS, &pc_samples::SAMPLES, &[BUFFERS, UNREAD]].concat();
        let (import, processes) = (Import::new(input, sink), vec![Process::default()]);
        let mut reader = Reader { keys: &keys, import, processes, in_records: false, postponed: Vec::new(), unread: 0 };
        let (mut stream, mut last_array) = (JsonStream::new(input.open()?), None);
        while let Some(key) = stream.find_key(&keys) {
            last_array = reader.value(key, &mut stream).or(last_array);
        }
        stream.expect_ending(b"}]}", last_array);
        stream.damage.report(input.path(), reader.import.sink);
        // Samples refer to dispatches.
        let passes: (Vec<_>, Vec<_>) = reader.postponed.drain(..).partition(|it| RECORDS.contains(&it.key));
        for pass in [passes.0, passes.1].into_iter().filter(|pass| !pass.is_empty()) {
            let mut stream = JsonStream::new(input.open()?);
            for Postponed { key, offset, process } in pass {
                stream.seek(offset);
                reader.events(key, process, &mut stream);
            }
            stream.damage.report(input.path(), reader.import.sink);
        }
        let Reader { mut import, processes, unread, .. } = reader;
        processes.iter().for_each(|process| process.name_devices(&mut import));
        let file = input.path().display();
        if unread > 0 {
            sink.gap(
                format!("{file}: {UNREAD} is not read from JSON; convert rocprofv3's CSV or database"),
                unread,
                None,
            );
        }
        if let unnamed @ 1.. = processes.iter().map(|process| process.unnamed).sum::<u64>() {
            sink.gap(format!("{file}: {unnamed} kernels have no name, since `kernel_symbols` lacks them"), 0, None);
        }
        Ok(())
    }
}

struct Postponed {
    key: &'static str,
    offset: u64,
    process: usize,
}

struct Reader<'a> {
    keys: &'a [&'static str],
    import: Import<'a>,
    processes: Vec<Process>,
    /// As against among the strings, which have some of the same keys.
    in_records: bool,
    postponed: Vec<Postponed>,
    unread: u64,
}

impl Reader<'_> {
    /// Reads the value of a key. The same words are also keys of the tool's configuration, with plain values.
    fn value(&mut self, key: &'static str, stream: &mut JsonStream<impl Read>) -> Option<End> {
        let is_object = stream.peek().filter(|first| b"[{".contains(first))? == b'{';
        let metadata = if key == "metadata" { Some(stream.value()?) } else { None };
        if TABLES.contains(&key) || (key == BUFFERS && is_object) {
            // A key that comes again belongs to the next process.
            if self.processes.last()?.seen.contains(&key) {
                self.processes.push(Process::default());
            }
            self.processes.last_mut()?.seen.push(key);
            self.in_records = key == BUFFERS;
        }
        let (number, keys) = (self.processes.len() - 1, self.keys);
        let process = &mut self.processes[number];
        metadata.inspect(|metadata| process.describe(metadata, &mut self.import));
        match key {
            _ if is_object || key == "metadata" || key == "strings" => None,
            "agents" => stream.elements(keys, with_serde(|it: Agent| _ = process.agents.insert(it.id.handle, it))),
            "kernel_symbols" => {
                stream.elements(keys, with_serde(|it: Symbol| _ = process.symbols.insert(it.kernel_id, it)))
            }
            BUFFERS => stream.elements(keys, with_serde(|it: Operations| process.operations.push(it.operations))),
            "marker_api" if !self.in_records => {
                stream.elements(keys, with_serde(|it: MarkerText| _ = process.marker_texts.insert(it.key, it.value)))
            }
            UNREAD => stream.elements(keys, with_serde(|IgnoredAny| self.unread += 1)),
            _ if pc_samples::TEXTS.contains(&key) => process.samples.read_texts(key, stream, keys),
            _ => {
                let has = |key: &&str| process.seen.contains(key);
                if TABLES.iter().all(has) && (RECORDS.contains(&key) || has(&"kernel_dispatch")) {
                    return self.events(key, number, stream);
                }
                self.postponed.push(Postponed { key, offset: stream.offset(), process: number });
                None
            }
        }
    }

    fn events(&mut self, key: &'static str, process: usize, stream: &mut JsonStream<impl Read>) -> Option<End> {
        let (process, import) = (&mut self.processes[process], &mut self.import);
        if !RECORDS.contains(&key) {
            return process.samples.read(stream, self.keys, process.pid, import);
        }
        process.seen.extend((!process.seen.contains(&key)).then_some(key));
        stream.elements(self.keys, with_serde(|record| process.emit(key, &record, import)))
    }
}
