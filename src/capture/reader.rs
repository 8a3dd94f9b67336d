//! Reads a capture onto the bus. Nothing in the file is trusted.

use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tracebus_plugin_api::{Batch, Catalog, Definition, Input, Kind, Plugin, Relay, Sink, Source, register, settings};
use zstd::bulk::Decompressor;

use super::columns::Codec;
use super::{DEFINITIONS, END, EVENTS, HEAD_BYTES, MAGIC, MAX_PAYLOAD_BYTES, SOURCE, VERSION};

settings! {
    /// A capture of tracebus, or an output folder that holds one.
    struct Capture {}
}

register!(Plugin::source::<Capture>(SOURCE));

impl Source for Capture {
    fn recognizes(&self, input: &dyn Input) -> bool {
        input.head().starts_with(MAGIC)
    }

    fn read(&self, input: &dyn Input, sink: &mut Sink) -> Result<()> {
        read(input.open()?, input.path(), sink)
    }
}

/// Keeps everything before a torn or damaged frame, and reports the rest as a gap. `path` is for messages.
pub fn read(file: impl Read, path: &Path, sink: &mut Sink) -> Result<()> {
    read_with(file, path, sink, None)
}

/// Chooses among the events of a capture that this process wrote. It sees the capture's own ids.
pub trait Filter {
    fn edit(&mut self, catalog: &Catalog, kind: &Kind, batch: &mut Batch);
}

pub fn read_filtered(file: impl Read, path: &Path, sink: &mut Sink, filter: &mut dyn Filter) -> Result<()> {
    read_with(file, path, sink, Some((filter, Catalog::default())))
}

fn read_with(
    mut file: impl Read,
    path: &Path,
    sink: &mut Sink,
    filter: Option<(&mut dyn Filter, Catalog)>,
) -> Result<()> {
    let mut header = [0; 12];
    let whole = file.read_exact(&mut header).is_ok();
    ensure!(whole && header.starts_with(MAGIC), "this is not a tracebus capture");
    let version = u32::from_le_bytes(header[8..].try_into()?);
    ensure!(
        version == VERSION,
        "this capture has format version {version}, and this tracebus reads {VERSION}; upgrade tracebus"
    );
    let mut reader = Reader {
        file,
        offset: header.len() as u64,
        decompressor: Decompressor::new()?,
        stored: Vec::new(),
        payload: Vec::new(),
        codec: Codec::default(),
        relay: Relay::default(),
        filter,
    };
    loop {
        match reader.frame(sink) {
            Ok(END) => return Ok(()),
            Ok(_) => {}
            Err(error) => {
                sink.speak_for(SOURCE);
                sink.gap(format!("{} is lost from byte {} on: {error:#}", path.display(), reader.offset), 0, None);
                return Ok(());
            }
        }
    }
}

struct Reader<'a, R> {
    file: R,
    /// Where the current frame starts.
    offset: u64,
    decompressor: Decompressor<'static>,
    stored: Vec<u8>,
    payload: Vec<u8>,
    codec: Codec,
    relay: Relay,
    filter: Option<(&'a mut dyn Filter, Catalog)>,
}

impl<R: Read> Reader<'_, R> {
    /// Passes on one frame, and returns its type.
    fn frame(&mut self, sink: &mut Sink) -> Result<u32> {
        self.read_stored(0, HEAD_BYTES)?;
        let [checksum, frame_type, stored_bytes, raw_bytes] =
            std::array::from_fn(|index| u32::from_le_bytes(self.stored.as_chunks().0[index]));
        ensure!(stored_bytes.max(raw_bytes) as usize <= MAX_PAYLOAD_BYTES + (1 << 20), "a frame is too large");
        self.read_stored(HEAD_BYTES, stored_bytes as usize)?;
        ensure!(crc32fast::hash(&self.stored[4..]) == checksum, "a frame's checksum is wrong");
        self.payload.clear();
        self.payload.reserve(raw_bytes as usize);
        self.decompressor.decompress_to_buffer(&self.stored[HEAD_BYTES..], &mut self.payload)?;
        match frame_type {
            DEFINITIONS => {
                for definition in serde_json::Deserializer::from_slice(&self.payload).into_iter() {
                    let definition: Definition = definition.context("a definition is damaged")?;
                    self.filter.iter_mut().for_each(|(_, catalog)| catalog.define(definition.clone()));
                    self.relay.define(definition, sink)?;
                }
            }
            EVENTS => {
                let mut batch = self.codec.decode(&self.payload, |kind| self.relay.empty_batch(kind, sink))?;
                if let Some((filter, catalog)) = &mut self.filter {
                    filter.edit(catalog, sink.catalog().kind(batch.kind), &mut batch);
                }
                if !batch.is_empty() {
                    self.relay.pass(batch, sink)?;
                }
            }
            END => {}
            _ => bail!("a frame has the unknown type {frame_type}"),
        }
        self.offset += self.stored.len() as u64;
        Ok(frame_type)
    }

    fn read_stored(&mut self, at: usize, bytes: usize) -> Result<()> {
        self.stored.resize(at + bytes, 0);
        self.file.read_exact(&mut self.stored[at..]).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => anyhow!("the recorder did not finish it: it was killed, or is still running"),
            _ => error.into(),
        })
    }
}
