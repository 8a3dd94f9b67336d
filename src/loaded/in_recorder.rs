//! A loaded collector that runs in the recorder. Its calls, from whatever thread, fill a queue that is emptied
//! onto the bus at each poll.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use indexmap::IndexSet;
use tracebus_agent::clock::boottime_ns;
use tracebus_agent::plugins::{Host, Outlet};
use tracebus_agent::protocol::Head;
use tracebus_plugin_api::{ClockMap, Collector, Definition, Launch, Relay, Run, Sink, Stream, TrackId};

use super::Config;
use super::decoder::Decoder;
use super::library::Started;

/// 64 MiB. Past it, events are dropped and counted: the call may come from the thread that would empty the queue.
const MAX_QUEUED_WORDS: usize = 8 << 20;

enum Relayed {
    Definitions(Vec<u8>),
    Batch(u32, Vec<u64>, Vec<u8>),
}

#[derive(Default)]
struct Pending {
    records: Vec<u64>,
    relayed: Vec<Relayed>,
    variables: Vec<(String, OsString)>,
}

#[derive(Default)]
struct Queue {
    pending: Mutex<Pending>,
    /// An entry's number is its position, plus one.
    entries: Mutex<IndexSet<Vec<u8>>>,
    dropped: Mutex<u64>,
    pid: AtomicI32,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Outlet for Queue {
    fn intern(&self, entry: &[u8]) -> u32 {
        lock(&self.entries).insert_full(entry.to_vec()).0 as u32 + 1
    }

    fn write(&self, op: u8, small: u32, body_words: usize, fill: impl FnOnce(&mut [u64])) {
        let records = &mut lock(&self.pending).records;
        if records.len() >= MAX_QUEUED_WORDS {
            *lock(&self.dropped) += 1;
            return;
        }
        records.push(Head { channel: 0, op, small }.word(body_words));
        let body = records.len();
        records.resize(body + body_words, 0);
        fill(&mut records[body..]);
    }

    fn ticks(&self) -> u64 {
        boottime_ns()
    }

    fn pid(&self) -> i32 {
        self.pid.load(Relaxed)
    }

    fn set_variable(&self, name: &[u8], value: &[u8]) {
        lock(&self.pending)
            .variables
            .push((String::from_utf8_lossy(name).into_owned(), OsString::from_vec(value.to_vec())));
    }

    fn relay_definitions(&self, json: &[u8]) {
        lock(&self.pending).relayed.push(Relayed::Definitions(json.to_vec()));
    }

    fn relay_batch(&self, kind: u32, words: &[u64], text: &[u8]) {
        lock(&self.pending).relayed.push(Relayed::Batch(kind, words.to_vec(), text.to_vec()));
    }
}

struct InRecorder {
    /// `None` once it has stopped or failed.
    started: Option<Started>,
    queue: &'static Queue,
    root: TrackId,
    period_ns: i64,
    next_poll_ns: i64,
    decoder: Decoder,
    relay: Relay,
}

pub fn start(config: &Config, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
    let host =
        Host::new(Queue::default(), config.settings.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
    let mut collector = InRecorder {
        started: Some(config.collector.start(host)?),
        queue: &host.outlet,
        root: launch.host,
        period_ns: config.collector.poll_period_ns,
        next_poll_ns: 0,
        decoder: Decoder::default(),
        relay: Relay::for_plugin(&config.collector.name, launch.host),
    };
    launch.environment.append(&mut lock(&host.outlet.pending).variables);
    collector.drain(sink)?;
    Ok(Box::new(collector))
}

impl InRecorder {
    fn drain(&mut self, sink: &mut Sink) -> Result<()> {
        let pending = std::mem::take(&mut *lock(&self.queue.pending));
        let entry = |entry: u32| {
            lock(&self.queue.entries).get_index((entry as usize).wrapping_sub(1)).cloned().unwrap_or_default()
        };
        let (clock, range) = (&ClockMap::new(0, 0), &Default::default());
        let stream = Stream { process: self.root, thread: self.root, clock, range, dictionary: &entry };
        self.decoder.decode(&stream, &pending.records, sink);
        pending.relayed.into_iter().try_for_each(|message| match message {
            Relayed::Definitions(json) => serde_json::from_slice::<Vec<Definition>>(&json)?
                .into_iter()
                .try_for_each(|it| self.relay.define(it, sink)),
            Relayed::Batch(kind, words, text) => {
                let mut batch = self.relay.empty_batch(kind, sink).context("a batch's kind is not defined")?;
                ensure!(words.len() % batch.stride == 0, "a batch ends inside an event");
                (batch.words, batch.text) = (words, String::from_utf8(text)?);
                self.relay.pass(batch, sink)
            }
        })
    }

    /// Passes on the last events, whether or not the collector ended well.
    fn finish(&mut self, outcome: Result<()>, time_ns: i64, sink: &mut Sink) -> Result<()> {
        let drained = self.drain(sink);
        std::mem::take(&mut self.decoder).finish(time_ns, sink);
        if let dropped @ 1.. = *lock(&self.queue.dropped) {
            sink.gap("the collector emitted more than 64 MiB between two polls", dropped, Some(time_ns));
        }
        outcome.and(drained)
    }
}

impl Collector for InRecorder {
    fn poll(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        self.queue.pid.store(run.pid, Relaxed);
        if let Some(started) = self.started.as_mut().filter(|_| run.now_ns >= self.next_poll_ns) {
            // Keeps the rhythm when a poll is a little late, without a burst after a long delay.
            let on_schedule = self.next_poll_ns + self.period_ns;
            self.next_poll_ns = if on_schedule > run.now_ns { on_schedule } else { run.now_ns + self.period_ns };
            if let Err(error) = started.poll() {
                return self.finish(Err(error), run.now_ns, sink);
            }
        }
        self.drain(sink)
    }

    fn stop(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        let outcome = self.started.take().map_or(Ok(()), Started::stop);
        self.finish(outcome, run.now_ns, sink)
    }
}
