//! Runs tracebus in a scratch folder, and reads what it wrote.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use rusqlite::types::ValueRef;
use serde_json::Value as Json;
use tempfile::TempDir;
use tracebus_plugin_api::{Role, Sink, Track, TrackId};

pub use crate::support::samples;
use crate::support::{TRACE_PROCESSOR, TRACEBUS, output_of, write_capture};

pub const ALL_FORMATS: &str = "--format perfetto,sqlite,csv";

/// A working folder.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Scratch(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// `words` are split at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(TRACEBUS);
        command.current_dir(self.0.path()).args(words.split_whitespace());
        command
    }

    /// Runs tracebus; the result's files are looked for in the folder after `-o`.
    pub fn run(&self, words: &str, more: &[&str]) -> Run {
        self.finish(words, self.command(words).args(more).output().unwrap())
    }

    pub fn finish(&self, words: &str, output: Output) -> Run {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let folder = self.path(words.split_whitespace().skip_while(|&word| word != "-o").nth(1).unwrap_or("out"));
        Run { status: output.status.code().or(output.status.signal().map(|it| -it)).unwrap(), stdout, stderr, folder }
    }

    /// What a command prints with `--json`.
    #[track_caller]
    pub fn json(&self, words: &str, more: &[&str]) -> Json {
        serde_json::from_str(&self.run(&format!("{words} --json"), more).expect(0).stdout).unwrap()
    }

    pub fn record(&self, options: &str, program: &[&str]) -> Run {
        self.run(&format!("record -o out --force {options} --"), program)
    }

    /// What `report` says of the folder `out`, as JSON.
    #[track_caller]
    pub fn view(&self, options: &str) -> Json {
        self.json(&format!("report out --view {options}"), &[])
    }

    /// What `report` prints, as text and as JSON.
    #[track_caller]
    pub fn report(&self, arguments: &str) -> (String, Json) {
        let words = format!("report {arguments}");
        (self.run(&words, &[]).expect(0).stdout, self.json(&words, &[]))
    }

    /// Converts the inputs to all formats in `folder`.
    pub fn convert(&self, folder: &str, options: &str, inputs: &[&dyn AsRef<Path>]) -> Run {
        let words = format!("convert -o {folder} --force {ALL_FORMATS} {options}");
        self.finish(&words, self.command(&words).args(inputs.iter().map(|input| input.as_ref())).output().unwrap())
    }

    /// Exports what `produce` emits, given the track of a thread.
    pub fn export(&self, options: &str, produce: impl FnOnce(&mut Sink, TrackId)) -> Run {
        write_capture(&self.path("made.tbus"), |sink| {
            let host = sink.track(Track::new(None, "host", Role::HOST));
            let process =
                sink.track(Track::new(host, "app", Role::Process { pid: 10, parent_pid: None, command: "app".into() }));
            let thread = sink.track(Track::new(process, "main", Role::Thread { tid: 10 }));
            produce(sink, thread);
        });
        self.run(&format!("convert made.tbus -o out --force {options}"), &[]).expect(0)
    }
}

pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub folder: PathBuf,
}

impl Run {
    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        self
    }

    /// Ended with 0, and lost nothing.
    #[track_caller]
    pub fn complete(self) -> Self {
        assert_eq!(self.status, 0, "{}", self.stderr);
        assert_eq!(self.summary()["complete"], true, "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        parts.iter().for_each(|part| assert!(self.stderr.contains(part), "no {part:?} in:\n{}", self.stderr));
        self
    }

    #[track_caller]
    pub fn prints(self, parts: &[&str]) -> Self {
        parts.iter().for_each(|part| assert!(self.stdout.contains(part), "no {part:?} in:\n{}", self.stdout));
        self
    }

    pub fn summary(&self) -> Json {
        read_json(&self.folder.join("summary.json"))
    }

    /// The rows of `SELECT columns FROM rest` in trace_processor, as arrays.
    #[track_caller]
    pub fn perfetto(&self, columns: &str, rest: &str) -> Json {
        query_perfetto(&self.folder.join("trace.pftrace"), columns, rest)
    }

    #[track_caller]
    pub fn assert_no_perfetto_errors(&self) {
        let faults =
            self.perfetto("name, value", "stats WHERE value > 0 AND (severity != 'info' OR name LIKE '%skipped%')");
        assert_eq!(faults, serde_json::json!([]));
    }

    #[track_caller]
    pub fn sqlite(&self, query: &str) -> Json {
        query_sqlite(&rusqlite::Connection::open(self.folder.join("trace.db")).unwrap(), query)
    }

    /// The number of kernels and their total time, after checking that the three formats agree on them.
    #[track_caller]
    pub fn kernels(&self) -> (i64, i64) {
        let rows =
            if self.folder.join("csv/kernel_trace.csv").exists() { self.csv("kernel_trace") } else { Vec::new() };
        let time = |row: &HashMap<String, String>, column: &str| row[column].parse::<i64>().unwrap();
        let totals =
            (rows.len() as i64, rows.iter().map(|row| time(row, "End_Timestamp") - time(row, "Start_Timestamp")).sum());
        let expected = serde_json::json!([totals]);
        assert_eq!(self.sqlite("SELECT count(*), ifnull(sum(duration), 0) FROM kernels"), expected);
        assert_eq!(self.perfetto("count(*), ifnull(sum(dur), 0)", "slice WHERE category = 'gpu.kernel'"), expected);
        totals
    }

    /// No file of the run holds this text. The Perfetto trace must be uncompressed.
    #[track_caller]
    pub fn assert_nowhere(&self, secret: &str) {
        for file in self.summary()["files"].as_array().unwrap() {
            let bytes = std::fs::read(self.folder.join(file.as_str().unwrap())).unwrap();
            let mut contents = bytes.clone();
            // The frames of a capture.
            for at in (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"\x28\xb5\x2f\xfd")) {
                _ = std::io::copy(&mut zstd::Decoder::new(&bytes[at..]).unwrap().single_frame(), &mut contents);
            }
            assert!(!String::from_utf8_lossy(&contents).contains(secret), "{file}");
        }
    }

    pub fn csv(&self, stem: &str) -> Vec<HashMap<String, String>> {
        read_csv(&self.folder.join(format!("csv/{stem}.csv")))
    }
}

pub fn read_json(path: &Path) -> Json {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// The named members of each object in a list.
pub fn columns(list: &Json, names: &str) -> Json {
    let row = |object: &Json| names.split(' ').map(|name| object[name].clone()).collect::<Json>();
    list.as_array().unwrap().iter().map(row).collect()
}

pub fn read_csv(path: &Path) -> Vec<HashMap<String, String>> {
    csv::Reader::from_path(path).unwrap().deserialize().collect::<Result<_, _>>().unwrap()
}

/// The shell's own CSV does not escape text, so each row travels as JSON in hexadecimal.
#[track_caller]
pub fn query_perfetto(trace: &Path, columns: &str, rest: &str) -> Json {
    let query = format!("SELECT hex(json_array({columns})) AS row FROM {rest}");
    let output = output_of(Command::new(&*TRACE_PROCESSOR).args(["-Q", &query]).arg(trace));
    let rows = output.split_whitespace().skip(1).map(|line| {
        let digits = line.trim_matches('"');
        let bytes: Vec<u8> =
            (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect();
        serde_json::from_slice::<Json>(&bytes).unwrap()
    });
    rows.collect()
}

#[track_caller]
pub fn query_sqlite(database: &rusqlite::Connection, query: &str) -> Json {
    let mut statement = database.prepare(query).unwrap();
    let columns = statement.column_count();
    let cell = |value: ValueRef| match value {
        ValueRef::Null => Json::Null,
        ValueRef::Integer(value) => value.into(),
        ValueRef::Real(value) => value.into(),
        ValueRef::Text(text) | ValueRef::Blob(text) => std::str::from_utf8(text).unwrap().into(),
    };
    let rows = statement.query_map([], |row| Ok((0..columns).map(|at| cell(row.get_ref_unwrap(at))).collect::<Json>()));
    rows.unwrap().map(Result::unwrap).collect()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
