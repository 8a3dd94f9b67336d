//! Carries another bus's messages into a sink, which numbers things its own way.

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;

use crate::{Batch, Definition, FlowId, FlowScope, FrameId, Kind, KindId, Sink, StackId, Track, TrackId, Type};

/// Translates ids, and checks everything, since the messages may come from a damaged file.
#[derive(Default)]
pub struct Relay {
    kinds: Vec<KindId>,
    tracks: Vec<u64>,
    names: Vec<u64>,
    frames: Vec<FrameId>,
    stacks: Vec<u64>,
    scopes: HashMap<FlowScope, FlowScope>,
    /// The collector that owns everything, if the other bus is a plugin's.
    plugin: Option<String>,
}

impl Relay {
    /// For the bus inside a loaded collector, whose first track stands for `root`.
    pub fn for_plugin(name: &str, root: TrackId) -> Self {
        Relay { tracks: vec![root.0.into()], plugin: Some(name.to_owned()), ..Relay::default() }
    }

    pub fn define(&mut self, definition: Definition, sink: &mut Sink) -> Result<()> {
        match definition {
            Definition::Collector(name) => sink.introduce(&name),
            Definition::Kind { collector, kind } => {
                ensure!(kind.fields.len() <= Kind::MAX_FIELDS, "the kind {} has too many fields", kind.name);
                sink.speak_for(self.plugin.as_ref().unwrap_or(&collector));
                self.kinds.push(sink.kind(kind));
            }
            Definition::Track(TrackId(0), _) if self.plugin.is_some() => {}
            Definition::Track(id, track) => self.define_track(id, track, sink)?,
            Definition::Name(name) => self.names.push(sink.name(&name).0.into()),
            Definition::Frame(frame) => self.frames.push(sink.frame(&frame)),
            Definition::Stack(caller, frame) => {
                let caller = caller.map(|it| self.stacks.get(it.index()).context("a stack's caller is not defined"));
                let frame = self.frames.get(frame.index()).context("a stack's frame is not defined")?;
                self.stacks.push(sink.call(caller.transpose()?.map(|&it| StackId(it as u32)), *frame).0.into());
            }
            Definition::Gap(gap) => {
                sink.speak_for(self.plugin.as_ref().unwrap_or(&gap.collector));
                sink.gap(gap.reason, gap.dropped, gap.time_ns);
            }
            Definition::Note(note) => sink.note(note),
        }
        Ok(())
    }

    fn define_track(&mut self, id: TrackId, mut track: Track, sink: &mut Sink) -> Result<()> {
        let ours = |id: TrackId| self.tracks.get(id.index()).map(|&ours| TrackId(ours as u32));
        if let Some(known) = ours(id) {
            sink.update_track(known, |earlier| *earlier = track);
        } else if id.index() == self.tracks.len() {
            track.parent =
                track.parent.map(|parent| ours(parent).context("a track's parent is not defined")).transpose()?;
            let depth = track.parent.map_or(0, |parent| sink.catalog().ancestry(parent).count());
            ensure!(depth < Track::MAX_DEPTH, "tracks are nested deeper than {}", Track::MAX_DEPTH);
            self.tracks.push(sink.track(track).0.into());
        } else {
            bail!("track {} is defined out of order", id.0);
        }
        Ok(())
    }

    /// An empty batch for the other bus's kind with this number, to be filled with its ids and passed.
    pub fn empty_batch(&self, kind: u32, sink: &Sink) -> Option<Batch> {
        self.kinds.get(kind as usize).map(|&id| Batch::new(id, sink.catalog().kind(id)))
    }

    /// Translates and writes a batch that came from [`Relay::empty_batch`].
    pub fn pass(&mut self, mut batch: Batch, sink: &mut Sink) -> Result<()> {
        let stride = batch.stride;
        let translate = |word: &mut u64, table: &[u64]| table.get(*word as usize).map(|&ours| *word = ours);
        for row in batch.words.chunks_exact_mut(stride) {
            translate(&mut row[Batch::TRACK], &self.tracks).context("an event's track is not defined")?;
            translate(&mut row[Batch::NAME], &self.names).context("an event's name is not defined")?;
        }
        let types: Vec<Type> = sink.catalog().kind(batch.kind).fields.iter().map(|field| field.ty).collect();
        for (position, ty) in types.into_iter().enumerate() {
            let present = batch.words.chunks_exact_mut(stride).filter(|row| row[Batch::FLAGS] & (1 << position) == 0);
            let mut words = present.map(|row| &mut row[Batch::FIELDS + position]);
            match ty {
                Type::Name => {
                    words.try_for_each(|word| translate(word, &self.names)).context("a name is not defined")?
                }
                Type::Stack => {
                    words.try_for_each(|word| translate(word, &self.stacks)).context("a stack is not defined")?
                }
                Type::FlowOut | Type::FlowIn => words.for_each(|word| {
                    *word = self.scopes.entry(FlowId(*word).scope()).or_insert_with(|| sink.flow_scope()).flow(*word).0;
                }),
                _ => {}
            }
        }
        sink.emit_batch(batch);
        Ok(())
    }
}
