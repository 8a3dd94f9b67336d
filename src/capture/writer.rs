//! Writes the bus to a capture. Frames are encoded as they pass, then compressed and written on a thread,
//! each as soon as it is whole: a killed recorder loses only what was still on the bus.

use std::fs::File;
use std::io::Write;
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow, ensure};
use crossbeam_channel::{Receiver, Sender, bounded};
use tracebus_plugin_api::{Batch, Catalog, Message};
use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter;

use super::columns::Codec;
use super::{DEFINITIONS, END, EVENTS, HEAD_BYTES, MAGIC, MAX_PAYLOAD_BYTES, USUAL_PAYLOAD_BYTES, VERSION};
use crate::bus::Tap;

/// Frames that may wait for a slow disk.
const QUEUE_LENGTH: usize = 64;

struct Frame {
    frame_type: u32,
    range_ns: [i64; 2],
    payload: Vec<u8>,
}

pub struct Writer {
    codec: Codec,
    payload: Vec<u8>,
    frames: Sender<Frame>,
    thread: JoinHandle<Result<()>>,
}

impl Writer {
    pub fn start(mut file: File) -> Result<Self> {
        file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        let (frames, queue) = bounded(QUEUE_LENGTH);
        let thread = thread::Builder::new().name("capture".into()).spawn(move || write_frames(queue, file))?;
        Ok(Writer { codec: Codec::default(), payload: Vec::new(), frames, thread })
    }

    /// Ends the file. After a failed write, the frames before it stay readable.
    pub fn finish(mut self) -> Result<()> {
        self.send(END, [0; 2]);
        drop(self.frames);
        self.thread.join().map_err(|_| anyhow!("the writing thread panicked"))?
    }

    fn send(&mut self, frame_type: u32, range_ns: [i64; 2]) {
        // The thread hangs up only after an error, which `finish` reports.
        _ = self.frames.send(Frame { frame_type, range_ns, payload: self.payload.clone() });
        self.payload.clear();
    }
}

impl Tap for Writer {
    fn take(&mut self, _: &Catalog, message: &Message) {
        match message {
            Message::Definitions(definitions) => {
                for (index, definition) in definitions.iter().enumerate() {
                    serde_json::to_writer(&mut self.payload, definition).expect("a definition is plain data");
                    if self.payload.len() >= USUAL_PAYLOAD_BYTES || index + 1 == definitions.len() {
                        self.send(DEFINITIONS, [0; 2]);
                    }
                }
            }
            Message::Batch(batch) => {
                self.codec.encode(batch, &mut self.payload);
                self.send(EVENTS, time_range(batch));
            }
        }
    }
}

fn time_range(batch: &Batch) -> [i64; 2] {
    batch.words.chunks_exact(batch.stride).fold([i64::MAX, i64::MIN], |[first, last], row| {
        let start_ns = row[Batch::START] as i64;
        [first.min(start_ns), last.max(start_ns.wrapping_add_unsigned(row[Batch::DURATION]))]
    })
}

fn write_frames(queue: Receiver<Frame>, mut file: File) -> Result<()> {
    let mut compressor = Compressor::new(1)?;
    // Timestamp planes are noise with few symbols: chance matches there cost time and save nothing.
    compressor.set_parameter(CParameter::MinMatch(7))?;
    compressor.set_parameter(CParameter::HashLog(10))?;
    let mut buffer = Vec::new();
    for Frame { frame_type, range_ns, payload } in queue {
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
        file.write_all(frame)?;
    }
    Ok(())
}
