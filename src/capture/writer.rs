//! Writes the bus to a capture. Frames are encoded as they pass, then compressed and written on a thread,
//! each as soon as it is whole: a killed recorder loses only what was still on the bus.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow, ensure};
use crossbeam_channel::{Receiver, Sender, bounded};
use tracebus_plugin_api::{Batch, Catalog, Message, Row, Spans};
use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter;

use super::columns::Codec;
use super::ring::{Limits, Ring};
use super::{DEFINITIONS, END, EVENTS, HEAD_BYTES, MAGIC, MAX_PAYLOAD_BYTES, USUAL_PAYLOAD_BYTES, VERSION};
use crate::bus::Tap;

/// Frames that may wait for a slow disk.
const QUEUE_LENGTH: usize = 64;

enum Job {
    /// With `held`, it goes to the flight recorder's ring.
    Frame {
        frame_type: u32,
        range_ns: [i64; 2],
        payload: Vec<u8>,
        held: bool,
    },
    Dump {
        from_ns: i64,
    },
    Call(Box<dyn FnOnce() + Send>),
}

pub struct Writer {
    codec: Codec,
    payload: Vec<u8>,
    remote: Remote,
    thread: JoinHandle<Result<()>>,
}

/// Steers a writer that is on the bus.
#[derive(Clone)]
pub struct Remote {
    jobs: Sender<Job>,
    /// For a flight recorder: the times that have been dumped, and the last time that its ring let go.
    flight: Option<(Arc<Mutex<Spans>>, Arc<AtomicI64>)>,
}

impl Remote {
    /// Writes what the ring holds of a span. Events that touch it and come later are written too. Returns the
    /// last time that the ring had no room for.
    pub fn dump(&self, [from_ns, to_ns]: [i64; 2]) -> i64 {
        let Some((dumped, lost_until_ns)) = &self.flight else { return i64::MIN };
        let mut dumped = dumped.lock().unwrap_or_else(PoisonError::into_inner);
        dumped.open(from_ns);
        dumped.close(to_ns);
        // Only the writing thread knows what its queue will push out of the ring.
        let (done, wait) = bounded::<()>(0);
        self.after_writing(|| drop(done));
        _ = wait.recv();
        self.queue(Job::Dump { from_ns });
        lost_until_ns.load(Relaxed)
    }

    /// Calls `then` once the frames so far are in the file, or drops it if they never will be.
    pub fn after_writing(&self, then: impl FnOnce() + Send + 'static) {
        self.queue(Job::Call(Box::new(then)));
    }

    fn queue(&self, job: Job) {
        // An error of the thread is reported by `finish`.
        _ = self.jobs.send(job);
    }
}

impl Writer {
    pub fn start(file: File) -> Result<Self> {
        Writer::start_holding(file, None)
    }

    /// With limits, it is a flight recorder.
    pub fn start_holding(mut file: File, limits: Option<Limits>) -> Result<Self> {
        file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        let ((jobs, queue), ring) = (bounded(QUEUE_LENGTH), limits.map(Ring::new));
        let remote = Remote { jobs, flight: ring.as_ref().map(|ring| (Arc::default(), ring.lost_until_ns.clone())) };
        let work = move || {
            // After an error, jobs are still taken, so that no one waits for them.
            write_frames(&queue, file, ring).inspect_err(|_| queue.iter().for_each(drop))
        };
        let thread = thread::Builder::new().name("capture".into()).spawn(work)?;
        Ok(Writer { codec: Codec::default(), payload: Vec::new(), remote, thread })
    }

    pub fn remote(&self) -> Remote {
        self.remote.clone()
    }

    /// Ends the file, once no remote is left. After a failed write, the frames before it stay readable.
    pub fn finish(mut self) -> Result<()> {
        self.send(END, [0; 2], false);
        drop(self.remote);
        self.thread.join().map_err(|_| anyhow!("the writing thread panicked"))?
    }

    fn send(&mut self, frame_type: u32, range_ns: [i64; 2], held: bool) {
        self.remote.queue(Job::Frame { frame_type, range_ns, payload: self.payload.clone(), held });
        self.payload.clear();
    }

    fn send_batch(&mut self, batch: &Batch, held: bool) {
        if !batch.is_empty() {
            self.codec.encode(batch, &mut self.payload);
            self.send(EVENTS, time_range(batch), held);
        }
    }

    fn hold(&mut self, dumped: &Spans, catalog: &Catalog, batch: &Batch) {
        let is_late = |row: Row| !row.event().timed || dumped.touches(row.event().start_ns, row.event().end_ns());
        let kind = catalog.kind(batch.kind);
        if !batch.rows(kind).any(is_late) {
            return self.send_batch(batch, true);
        }
        for held in [false, true] {
            let mut part = batch.clone();
            part.retain(kind, |row| is_late(row) != held);
            self.send_batch(&part, held);
        }
    }
}

impl Tap for Writer {
    fn take(&mut self, catalog: &Catalog, message: &Message) {
        match message {
            Message::Definitions(definitions) => {
                for (index, definition) in definitions.iter().enumerate() {
                    serde_json::to_writer(&mut self.payload, definition).expect("a definition is plain data");
                    if self.payload.len() >= USUAL_PAYLOAD_BYTES || index + 1 == definitions.len() {
                        self.send(DEFINITIONS, [0; 2], false);
                    }
                }
            }
            Message::Batch(batch) => match self.remote.flight.clone() {
                Some((dumped, _)) => self.hold(&dumped.lock().unwrap_or_else(PoisonError::into_inner), catalog, batch),
                None => self.send_batch(batch, false),
            },
        }
    }
}

fn time_range(batch: &Batch) -> [i64; 2] {
    batch.words.chunks_exact(batch.stride).fold([i64::MAX, i64::MIN], |[first, last], row| {
        let start_ns = row[Batch::START] as i64;
        [first.min(start_ns), last.max(start_ns.wrapping_add_unsigned(row[Batch::DURATION]))]
    })
}

fn write_frames(queue: &Receiver<Job>, mut file: File, mut ring: Option<Ring>) -> Result<()> {
    let mut compressor = Compressor::new(1)?;
    // Timestamp planes are noise with few symbols: chance matches there cost time and save nothing.
    compressor.set_parameter(CParameter::MinMatch(7))?;
    compressor.set_parameter(CParameter::HashLog(10))?;
    let mut buffer = Vec::new();
    for job in queue {
        let (frame_type, range_ns, payload, held) = match job {
            Job::Frame { frame_type, range_ns, payload, held } => (frame_type, range_ns, payload, held),
            Job::Dump { from_ns } => {
                ring.iter_mut().try_for_each(|ring| ring.dump(from_ns, &mut file))?;
                continue;
            }
            Job::Call(then) => {
                then();
                continue;
            }
        };
        ensure!(payload.len() <= MAX_PAYLOAD_BYTES, "one definition is larger than the limit of 16 MiB");
        buffer.resize(buffer.len().max(HEAD_BYTES + zstd::zstd_safe::compress_bound(payload.len())), 0);
        let stored_bytes = compressor.compress_to_buffer(&payload, &mut buffer[HEAD_BYTES..])?;
        let frame = &mut buffer[..HEAD_BYTES + stored_bytes];
        frame[4..16].copy_from_slice(
            [frame_type, stored_bytes as u32, payload.len() as u32].map(u32::to_le_bytes).as_flattened(),
        );
        frame[16..HEAD_BYTES].copy_from_slice(range_ns.map(i64::to_le_bytes).as_flattened());
        let checksum = crc32fast::hash(&frame[4..]);
        frame[..4].copy_from_slice(&checksum.to_le_bytes());
        match &mut ring {
            Some(ring) if held => ring.push(range_ns[1], frame),
            _ => file.write_all(frame)?,
        }
    }
    Ok(())
}
