//! The writing end of the bus.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::value::clean;
use crate::{
    Batch, Catalog, Definition, Event, FlowScope, Frame, FrameId, Gap, Kind, KindId, Message, NameId, StackId, Track,
    TrackId, Value, Windows,
};

/// Definitions are sent on at this count, even if no batch needs them yet.
const MAX_PENDING_DEFINITIONS: usize = 4096;

type Outlet = dyn FnMut(&Catalog, Message) + Send;

/// Interns names, packs events into batches, and sends definitions ahead of their uses.
pub struct Sink {
    send: Box<Outlet>,
    catalog: Catalog,
    pending: Vec<Definition>,
    /// The open batch of each kind.
    batches: Vec<Batch>,
    kinds: HashMap<(String, Kind), KindId>,
    names: HashMap<Arc<str>, NameId>,
    frames: HashMap<Arc<Frame>, FrameId>,
    stacks: HashMap<(Option<StackId>, FrameId), StackId>,
    flow_scopes: u32,
    collector: String,
    windows: Windows,
    beyond_windows: HashSet<KindId>,
}

impl Sink {
    pub fn new(send: impl FnMut(&Catalog, Message) + Send + 'static) -> Self {
        Sink {
            send: Box::new(send),
            catalog: Catalog::default(),
            pending: Vec::new(),
            batches: Vec::new(),
            kinds: HashMap::default(),
            names: HashMap::default(),
            frames: HashMap::default(),
            stacks: HashMap::default(),
            flow_scopes: 0,
            collector: String::new(),
            windows: Windows::default(),
            beyond_windows: HashSet::default(),
        }
    }

    /// Everything defined so far. Its event counts cover the batches already sent.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn into_catalog(self) -> Catalog {
        self.catalog
    }

    /// Declares a kind. Declaring the same again returns the same id.
    ///
    /// # Panics
    /// If it has more than [`Kind::MAX_FIELDS`] fields.
    pub fn kind(&mut self, mut kind: Kind) -> KindId {
        assert!(kind.fields.len() <= Kind::MAX_FIELDS, "{} has more than {} fields", kind.name, Kind::MAX_FIELDS);
        kind.name = clean(&kind.name).into();
        kind.fields.iter_mut().for_each(|field| field.name = clean(&field.name).into());
        let key = (self.collector.clone(), kind);
        if let Some(&id) = self.kinds.get(&key) {
            return id;
        }
        let id = KindId(self.batches.len() as u32);
        self.batches.push(Batch::new(id, &key.1));
        self.kinds.insert(key.clone(), id);
        self.define(Definition::Kind { collector: key.0, kind: key.1 });
        id
    }

    /// Declares a kind whose events are kept wherever they lie. Those of other kinds must touch a capture window.
    pub fn kind_beyond_windows(&mut self, kind: Kind) -> KindId {
        let id = self.kind(kind);
        self.beyond_windows.insert(id);
        id
    }

    /// Whether an interval on a track touches a capture window.
    pub fn wants(&self, track: TrackId, start_ns: i64, end_ns: i64) -> bool {
        self.windows.wants(&self.catalog, track, start_ns, end_ns)
    }

    /// The host calls this, not plugins.
    pub fn windows_mut(&mut self) -> &mut Windows {
        &mut self.windows
    }

    /// Defines a new track.
    ///
    /// # Panics
    /// If its parent does not exist, or lies [`Track::MAX_DEPTH`] deep.
    pub fn track(&mut self, track: Track) -> TrackId {
        let id = TrackId(self.catalog.tracks().len() as u32);
        assert!(track.parent.is_none_or(|parent| parent < id), "the parent of {} does not exist", track.name);
        let depth = track.parent.map_or(0, |parent| self.catalog.ancestry(parent).count());
        assert!(depth < Track::MAX_DEPTH, "tracks are nested deeper than {}", Track::MAX_DEPTH);
        self.define_track(id, track);
        id
    }

    /// Changes what is known about a track, such as its name. Its parent stays.
    pub fn update_track(&mut self, id: TrackId, change: impl FnOnce(&mut Track)) {
        let before = self.catalog.track(id);
        let mut track = before.clone();
        change(&mut track);
        track.parent = before.parent;
        if track != *before {
            self.define_track(id, track);
        }
    }

    fn define_track(&mut self, id: TrackId, mut track: Track) {
        track.name = clean(&track.name).into();
        self.define(Definition::Track(id, track));
    }

    /// Interns a string. It stays in memory, so use a text field for strings that do not repeat.
    pub fn name(&mut self, name: &str) -> NameId {
        if let Some(&id) = self.names.get(name) {
            return id;
        }
        let name: Arc<str> = clean(name).into();
        let next = NameId(self.names.len() as u32);
        let id = *self.names.entry(name.clone()).or_insert(next);
        if id == next {
            self.define(Definition::Name(name));
        }
        id
    }

    /// Interns a call stack, outermost frame first.
    pub fn stack(&mut self, frames: &[Frame]) -> StackId {
        let frames: Vec<_> = frames.iter().map(|frame| self.frame(frame)).collect();
        self.stack_of(frames)
    }

    /// The same, for frames that are interned already. With none, the stack is `[unknown]`.
    pub fn stack_of(&mut self, frames: impl IntoIterator<Item = FrameId>) -> StackId {
        let stack = frames.into_iter().fold(None, |caller, frame| Some(self.call(caller, frame)));
        stack.unwrap_or_else(|| self.stack(&[Frame::named("[unknown]")]))
    }

    /// Interns a frame.
    pub fn frame(&mut self, frame: &Frame) -> FrameId {
        if let Some(&id) = self.frames.get(frame) {
            return id;
        }
        let id = FrameId(self.frames.len() as u32);
        self.frames.insert(frame.clone().into(), id);
        let [function, module, file] = [&frame.function, &frame.module, &frame.file].map(|text| clean(text).into());
        self.define(Definition::Frame(Frame { function, module, file, line: frame.line }.into()));
        id
    }

    /// The stack with one frame more than `caller`.
    pub(crate) fn call(&mut self, caller: Option<StackId>, frame: FrameId) -> StackId {
        if let Some(full) = caller.filter(|it| self.catalog.stacks[it.index()].depth as usize >= Frame::MAX_DEPTH) {
            return full;
        }
        let next = StackId(self.stacks.len() as u32);
        let id = *self.stacks.entry((caller, frame)).or_insert(next);
        if id == next {
            self.define(Definition::Stack(caller, frame));
        }
        id
    }

    /// A scope whose flow ids no one else uses.
    pub fn flow_scope(&mut self) -> FlowScope {
        self.flow_scopes += 1;
        FlowScope(self.flow_scopes - 1)
    }

    /// Writes an event, with one value for each field of its kind.
    ///
    /// # Panics
    /// If the values do not match the fields.
    #[inline(always)]
    pub fn emit(&mut self, kind: KindId, event: Event, values: &[Value]) {
        let batch = &mut self.batches[kind.index()];
        batch.push(self.catalog.kind(kind), event, values);
        if batch.is_full() {
            self.flush_kind(kind);
        }
    }

    /// Writes a whole batch, whose ids must all come from this sink.
    pub fn emit_batch(&mut self, mut batch: Batch) {
        self.keep_wanted(&mut batch);
        self.send_batch(Cow::Owned(batch));
    }

    /// Reports a loss, which marks the trace incomplete. `dropped` is 0 if the number is unknown.
    pub fn gap(&mut self, reason: impl Into<String>, dropped: u64, time_ns: Option<i64>) {
        let reason = clean(&reason.into()).into();
        self.define(Definition::Gap(Gap { collector: self.collector.clone(), reason, dropped, time_ns }));
    }

    /// Tells the user something that is no loss.
    pub fn note(&mut self, note: impl Into<String>) {
        let note = clean(&note.into()).into_owned();
        if !self.catalog.notes.contains(&note) {
            self.define(Definition::Note(note));
        }
    }

    /// Sends on everything written so far.
    pub fn flush(&mut self) {
        for index in 0..self.batches.len() {
            if !self.batches[index].is_empty() {
                self.flush_kind(KindId(index as u32));
                // The kind may never be used again.
                self.batches[index].words = Vec::new();
            }
        }
        self.flush_definitions();
    }

    /// Lists a collector in the summary, and makes it the current one. The host calls this, not plugins.
    pub fn introduce(&mut self, collector: &str) {
        self.speak_for(collector);
        if !self.catalog.collectors.contains(&self.collector) {
            self.define(Definition::Collector(collector.into()));
        }
    }

    /// Names the collector that the kinds and gaps from here on belong to. The host calls this, not plugins.
    pub fn speak_for(&mut self, collector: &str) {
        collector.clone_into(&mut self.collector);
    }

    fn define(&mut self, definition: Definition) {
        self.catalog.define(definition.clone());
        self.pending.push(definition);
        if self.pending.len() >= MAX_PENDING_DEFINITIONS {
            self.flush_definitions();
        }
    }

    /// Lends the batch, and keeps its memory: writing word by word is several times slower in memory that
    /// another core has read.
    fn flush_kind(&mut self, kind: KindId) {
        let empty = Batch::new(kind, self.catalog.kind(kind));
        let mut batch = std::mem::replace(&mut self.batches[kind.index()], empty);
        self.keep_wanted(&mut batch);
        self.send_batch(Cow::Borrowed(&batch));
        batch.clear();
        self.batches[kind.index()] = batch;
    }

    fn keep_wanted(&self, batch: &mut Batch) {
        if !self.windows.is_everything() && !self.beyond_windows.contains(&batch.kind) {
            let kind = self.catalog.kind(batch.kind);
            batch.retain(kind, |row| {
                let event = row.event();
                !event.timed || self.wants(event.track, event.start_ns, event.end_ns())
            });
        }
    }

    fn send_batch(&mut self, batch: Cow<Batch>) {
        if !batch.is_empty() {
            self.flush_definitions();
            let message = Message::Batch(batch);
            self.catalog.apply(&message);
            (self.send)(&self.catalog, message);
        }
    }

    fn flush_definitions(&mut self) {
        if !self.pending.is_empty() {
            (self.send)(&self.catalog, Message::Definitions(std::mem::take(&mut self.pending).into()));
        }
    }
}
