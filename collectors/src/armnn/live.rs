//! One runtime's stream, as it arrives.

use std::time::Duration;

use nix::time::ClockId;
use tracebus_agent::clock::boottime_ns;
use tracebus_plugin_api::{ClockMap, Sink, Tasks, TrackId};

use super::FORCE;
use super::listener::Connection;
use super::packets::Metadata;
use super::stream::{Decoder, Origin};

// The stream does not name its clock, so the library's ABI version must tell. It is the raw clock in 20.08, and
// `CLOCK_MONOTONIC` in 23.08; the change came during 2022.
const RAW_CLOCK_KNOWN: u32 = 22;
const MONOTONIC_KNOWN: u32 = 33;
const MONOTONIC_ASSUMED: u32 = 29;

pub struct Live {
    connection: Connection,
    /// `None` once the stream has ended or is damaged.
    decoder: Option<Decoder>,
    process: Process,
    /// The period to ask for, until that is done.
    period_us: Option<u32>,
    has_overflowed: bool,
}

struct Process {
    pid: i32,
    tasks: Tasks,
    clock: ClockId,
    map: ClockMap,
}

fn reading(clock: ClockId) -> (u64, i64) {
    let ticks = || clock.now().map_or(0, |time| Duration::from(time).as_nanos() as u64);
    ClockMap::reading(ticks, || boottime_ns() as i64)
}

fn map_of(clock: ClockId) -> ClockMap {
    let (ticks, time_ns) = reading(clock);
    ClockMap::new(ticks, time_ns)
}

impl Live {
    pub fn new(connection: Connection, tasks: Tasks, period_us: Option<u32>) -> Self {
        let clock = ClockId::CLOCK_MONOTONIC_RAW;
        let process = Process { pid: connection.pid, tasks, clock, map: map_of(clock) };
        Live { connection, decoder: Some(Decoder::default()), process, period_us, has_overflowed: false }
    }

    pub fn pid(&self) -> i32 {
        self.process.pid
    }

    /// Decodes what has come, and says whether more can follow.
    pub fn poll(&mut self, sink: &mut Sink) -> bool {
        let pieces = self.connection.pieces.try_iter().collect();
        self.take(pieces, sink);
        if let Some(selection) = self.period_us.and_then(|period_us| self.decoder.as_ref()?.selection(period_us)) {
            self.connection.send(&selection);
            self.period_us = None;
        }
        self.decoder.is_some()
    }

    /// Decodes the rest, even if the program still runs.
    pub fn stop(&mut self, sink: &mut Sink) {
        self.connection.stop();
        let pieces = self.connection.pieces.iter().collect();
        self.take(pieces, sink);
    }

    fn take(&mut self, pieces: Vec<(Vec<u8>, i64)>, sink: &mut Sink) {
        let (ticks, time_ns) = reading(self.process.clock);
        self.process.map.add(ticks, time_ns);
        for (bytes, time_ns) in pieces {
            let Some(decoder) = &mut self.decoder else { return };
            let fed = decoder.feed(&bytes, &mut self.process, sink);
            match fed {
                Ok(packets) if !bytes.is_empty() => self.check_backlog(bytes.len(), packets, time_ns, sink),
                _ => self.finish(fed.err().map(|fault| fault.to_string()), time_ns, sink),
            }
        }
    }

    fn name(&self) -> String {
        format!("the Arm NN stream of process {}", self.process.pid)
    }

    /// A full socket is the only sign of what Arm NN drops. The kernel charges it for each packet's bookkeeping, and
    /// rounds the bytes up to a power of two.
    fn check_backlog(&mut self, bytes: usize, packets: usize, time_ns: i64, sink: &mut Sink) {
        let charged_bytes = bytes * 3 / 2 + packets * 700;
        if charged_bytes > self.connection.capacity_bytes * 3 / 4 && !std::mem::replace(&mut self.has_overflowed, true)
        {
            let remedy = "leave the recorder a free processor, or raise net.core.wmem_max";
            sink.gap(
                format!("{} filled its socket, so events may be missing; {remedy}", self.name()),
                0,
                Some(time_ns),
            );
        }
    }

    fn finish(&mut self, fault: Option<String>, time_ns: i64, sink: &mut Sink) {
        let (Some(decoder), name) = (self.decoder.take(), self.name()) else { return };
        if fault.is_none() && !decoder.has_timeline() {
            sink.note(format!("{name} has no timeline: the program does not set m_TimelineEnabled; {FORCE}"));
        }
        let last_fault = decoder.finish(&name, Some(time_ns), &mut self.process, sink).err();
        if let Some(fault) = fault.or(last_fault.map(|fault| fault.to_string())) {
            sink.gap(format!("{name} is lost from {fault}"), 0, Some(time_ns));
        }
    }
}

impl Origin for Process {
    fn process(&mut self, metadata: &Metadata, sink: &mut Sink) -> TrackId {
        let software = &metadata.software;
        let version = software.split([' ', '.']).nth(1).and_then(|major| major.parse().ok());
        if version.is_none_or(|version| version >= MONOTONIC_ASSUMED) {
            (self.clock, self.map) = (ClockId::CLOCK_MONOTONIC, map_of(ClockId::CLOCK_MONOTONIC));
        }
        if version.is_none_or(|version: u32| version > RAW_CLOCK_KNOWN && version < MONOTONIC_KNOWN) {
            sink.note(format!("the clock of {software} is not known, so its events may be shifted against others"));
        }
        self.tasks.process_track(self.pid, sink)
    }

    fn thread(&mut self, tid: i64, sink: &mut Sink) -> TrackId {
        self.tasks.thread_track(self.pid, tid as i32, sink)
    }

    fn time_ns(&self, ticks: u64) -> i64 {
        self.map.to_ns(ticks)
    }
}
