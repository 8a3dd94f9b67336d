//! Deals the events of a trace out to its parts in one pass, through a temporary file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use tracebus_analysis::Interval;
use tracebus_plugin_api::{Batch, Catalog, Definition, Message, Relay, Sink, StackId, Track, TrackId, Value};

use super::windows::Windows;
use crate::bus::Tap;
use crate::capture::Codec;

#[derive(Default)]
struct Part {
    /// The offset and length of each of its batches in the file.
    pieces: Vec<(u64, usize)>,
    tracks: HashSet<TrackId>,
}

pub struct Spool {
    /// The first time of each part. Rows with no time go into the first.
    firsts: Vec<i64>,
    parts: Vec<Part>,
    file: File,
    length: u64,
    written: Result<()>,
    codec: Codec,
    /// The definitions that every part gets, and the hosts.
    shared: Vec<Definition>,
    hosts: BTreeSet<TrackId>,
    windows: Windows,
    whole: Option<Interval>,
}

impl Tap for Spool {
    fn take(&mut self, catalog: &Catalog, message: &Message) {
        match message {
            Message::Definitions(definitions) => definitions.iter().for_each(|definition| match definition {
                Definition::Track(id, track) if track.parent.is_none() => _ = self.hosts.insert(*id),
                Definition::Track(..) | Definition::Name(_) | Definition::Frame(_) | Definition::Stack(..) => {}
                _ => self.shared.push(definition.clone()),
            }),
            Message::Batch(batch) if self.written.is_ok() => self.written = self.deal(catalog, Batch::clone(batch)),
            Message::Batch(_) => {}
        }
    }
}

impl Spool {
    pub fn new(firsts: Vec<i64>, file: File) -> Self {
        let parts = firsts.iter().map(|_| Part::default()).collect();
        let (codec, shared, hosts, windows) = Default::default();
        Spool { firsts, parts, file, length: 0, written: Ok(()), codec, shared, hosts, windows, whole: None }
    }

    fn deal(&mut self, catalog: &Catalog, mut batch: Batch) -> Result<()> {
        let (kind, mut pieces, mut values) = (catalog.kind(batch.kind), BTreeMap::new(), Vec::new());
        self.whole = Interval::spanning(self.whole, kind, &batch);
        self.windows.take(catalog, kind, &mut batch);
        for row in batch.rows(kind) {
            let event = row.event();
            let part = self.firsts[1..].partition_point(|&first_ns| event.timed && first_ns <= event.start_ns);
            self.parts[part].tracks.insert(event.track);
            values.clear();
            values.extend(row.values());
            pieces.entry(part).or_insert_with(|| Batch::new(batch.kind, kind)).push(kind, event, &values);
        }
        for (part, piece) in pieces {
            let mut payload = Vec::new();
            self.codec.encode(&piece, &mut payload);
            let stored = zstd::bulk::compress(&payload, 1)?;
            self.file.write_all(&stored)?;
            self.parts[part].pieces.push((self.length, stored.len()));
            self.length += stored.len() as u64;
        }
        Ok(())
    }

    /// Fails if the file could not be written.
    pub fn checked(mut self) -> Result<Self> {
        std::mem::replace(&mut self.written, Ok(())).map(|()| self)
    }

    /// Writes a part into a new sink, with only the tracks, names and stacks that it uses.
    pub fn replay(&mut self, part: usize, catalog: &Catalog, sink: &mut Sink) -> Result<()> {
        // The kinds keep their numbers.
        let mut relay = Relay::default();
        self.shared.iter().try_for_each(|definition| relay.define(definition.clone(), sink))?;
        let Part { pieces, tracks: used } = std::mem::take(&mut self.parts[part]);
        let used = used.into_iter().flat_map(|track| catalog.ancestry(track).map(|(id, _)| id));
        let mut tracks = HashMap::default();
        for id in used.chain(self.hosts.iter().copied()).collect::<BTreeSet<_>>() {
            let track = catalog.track(id);
            tracks
                .insert(id, sink.track(Track { parent: track.parent.map(|parent| tracks[&parent]), ..track.clone() }));
        }
        let mut stacks = HashMap::<StackId, StackId>::default();
        for (offset, length) in pieces {
            let mut stored = vec![0; length];
            self.file.read_exact_at(&mut stored, offset)?;
            let batch = self.codec.decode(&zstd::decode_all(&stored[..])?, |kind| relay.empty_batch(kind, sink))?;
            let mut values = Vec::new();
            for row in batch.rows(catalog.kind(batch.kind)) {
                let mut event = row.event();
                (event.track, event.name) = (tracks[&event.track], sink.name(catalog.name(event.name)));
                values.clear();
                values.extend(row.values().map(|value| match value {
                    Value::Name(name) => Value::Name(sink.name(catalog.name(name))),
                    Value::Stack(stack) => Value::Stack(*stacks.entry(stack).or_insert_with(|| {
                        let frames: Vec<_> = catalog.stack(stack).map(|(_, frame)| sink.frame(frame)).collect();
                        sink.stack_of(frames.into_iter().rev())
                    })),
                    other => other,
                }));
                sink.emit(batch.kind, event, &values);
            }
        }
        let own = Interval::new(self.firsts[part], self.firsts.get(part + 1).copied().unwrap_or(i64::MAX));
        if let Some(kept) = self.whole.map(|whole| whole.within(own)) {
            self.hosts.iter().for_each(|host| self.windows.write(*host, kept, (tracks[host], 0), sink));
        }
        Ok(())
    }
}
