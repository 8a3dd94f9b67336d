//! Writes the bus to a capture.

use std::io::Write;

use anyhow::{Result, ensure};
use tracebus_plugin_api::{Batch, Message};
use zstd::bulk::Compressor;

use super::columns::Codec;
use super::{DEFINITIONS, END, EVENTS, HEAD_BYTES, MAGIC, MAX_PAYLOAD_BYTES, USUAL_PAYLOAD_BYTES, VERSION};
use crate::bus::Feed;

/// Writes each frame as soon as it is whole, so that a killed recorder loses only what was still on the bus.
pub fn write(feed: &mut Feed, mut file: impl Write) -> Result<()> {
    file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
    let mut frames = Frames { file, compressor: Compressor::new(1)?, payload: Vec::new(), stored: Vec::new() };
    let mut codec = Codec::default();
    while let Some(message) = feed.receive()? {
        match message {
            Message::Definitions(definitions) => {
                for (index, definition) in definitions.iter().enumerate() {
                    serde_json::to_writer(&mut frames.payload, definition)?;
                    if frames.payload.len() >= USUAL_PAYLOAD_BYTES || index + 1 == definitions.len() {
                        frames.write(DEFINITIONS, (0, 0))?;
                    }
                }
            }
            Message::Batch(batch) => {
                codec.encode(&batch, &mut frames.payload);
                frames.write(EVENTS, time_range(&batch))?;
            }
        }
    }
    frames.write(END, (0, 0))
}

fn time_range(batch: &Batch) -> (i64, i64) {
    batch.words.chunks_exact(batch.stride).fold((i64::MAX, i64::MIN), |(first, last), row| {
        let start_ns = row[Batch::START] as i64;
        (first.min(start_ns), last.max(start_ns.wrapping_add_unsigned(row[Batch::DURATION])))
    })
}

struct Frames<W> {
    file: W,
    compressor: Compressor<'static>,
    payload: Vec<u8>,
    stored: Vec<u8>,
}

impl<W: Write> Frames<W> {
    fn write(&mut self, frame_type: u32, (first_ns, last_ns): (i64, i64)) -> Result<()> {
        ensure!(self.payload.len() <= MAX_PAYLOAD_BYTES, "one definition is larger than the limit of 16 MiB");
        self.stored.resize(self.stored.len().max(HEAD_BYTES + zstd::zstd_safe::compress_bound(self.payload.len())), 0);
        let stored_bytes = self.compressor.compress_to_buffer(&self.payload, &mut self.stored[HEAD_BYTES..])?;
        let frame = &mut self.stored[..HEAD_BYTES + stored_bytes];
        frame[4..16].copy_from_slice(
            [frame_type, stored_bytes as u32, self.payload.len() as u32].map(u32::to_le_bytes).as_flattened(),
        );
        frame[16..HEAD_BYTES].copy_from_slice([first_ns, last_ns].map(i64::to_le_bytes).as_flattened());
        let checksum = crc32fast::hash(&frame[4..]);
        frame[..4].copy_from_slice(&checksum.to_le_bytes());
        self.payload.clear();
        Ok(self.file.write_all(frame)?)
    }
}
