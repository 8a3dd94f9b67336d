//! The `armnn` source.

use std::io::{BufRead, BufReader};

use foldhash::HashMap;
use tracebus_plugin_api::anyhow::anyhow;
use tracebus_plugin_api::{Input, Plugin, Result, Role, Sink, Source, Track, TrackId, register, settings};

use super::packets::{MAGIC, Metadata};
use super::stream::{Decoder, Origin};
use super::wire::Fault;

settings! {
    /// Arm NN's file-only captures, and streams saved from its profiling socket.
    struct Settings {}
}

register!(Plugin::source::<Settings>("armnn"));

const BLOCK_BYTES: usize = 64 << 10;
/// Where Arm NN puts its name, after the fixed part of the metadata.
const NAME_OFFSET: usize = 48;

impl Source for Settings {
    /// Either mark is enough, so that a bad magic gets an error that says so.
    fn recognizes(&self, input: &dyn Input) -> bool {
        let has = |offset: usize, mark: &[u8]| input.head().get(offset..).is_some_and(|rest| rest.starts_with(mark));
        has(0, &[0; 4]) && (has(8, &MAGIC.to_le_bytes()) || has(NAME_OFFSET, b"ArmNN\0"))
    }

    fn read(&self, input: &dyn Input, sink: &mut Sink) -> Result<()> {
        let mut origin = File { parent: input.add_host(sink), threads: HashMap::default() };
        let (mut reader, mut decoder) = (BufReader::with_capacity(BLOCK_BYTES, input.open()?), Decoder::default());
        let damaged = |fault: Box<Fault>| {
            anyhow!("{fault}; record it again, or convert what precedes the damage: head -c {}", fault.offset)
        };
        let name = input.path().display().to_string();
        loop {
            let block = match reader.fill_buf() {
                Ok([]) => break,
                Ok(block) => block,
                Err(error) => break sink.gap(format!("{name} cannot be read to its end: {error}"), 0, None),
            };
            decoder.feed(block, &mut origin, sink).map_err(damaged)?;
            let length = block.len();
            reader.consume(length);
        }
        decoder.finish(&name, None, &mut origin, sink).map_err(damaged)
    }
}

struct File {
    /// The host, and then the process.
    parent: TrackId,
    threads: HashMap<i64, TrackId>,
}

impl Origin for File {
    fn process(&mut self, metadata: &Metadata, sink: &mut Sink) -> TrackId {
        let name = metadata.process_name.trim_end();
        let role = Role::Process { pid: metadata.pid.into(), parent_pid: None, command: name.into() };
        self.parent = sink.track(Track::new(self.parent, name, role));
        self.parent
    }

    fn thread(&mut self, tid: i64, sink: &mut Sink) -> TrackId {
        *self.threads.entry(tid).or_insert_with(|| sink.track(Track::new(self.parent, "", Role::Thread { tid })))
    }

    fn time_ns(&self, ticks: u64) -> i64 {
        ticks as i64
    }
}
