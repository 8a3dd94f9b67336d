//! What each phase of the format becomes.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use tracebus_plugin_api::kinds::{GPU_API, GPU_KERNEL};
use tracebus_plugin_api::{Event, FlowId, Shape, TrackId};

use super::gpu::{self, Gpu, Meaning};
use super::parse::{Block, Id, RawEvent};
use super::tracks::{Pair, Place, Tracks};
use crate::sources::import::{Arg, Damage, End, Import, Nests, OpenKind, OwnedArguments, Slice, Spot};

/// No clock that starts with the trace gets this far, so a GPU event at 0 in such a file has lost its time.
const DAY_NS: i64 = 86_400_000_000_000;
const YEAR_2001_NS: i64 = 1_000_000_000_000_000_000;
/// TensorFlow's exporter stops here without saying so.
const TENSORFLOW_EVENT_LIMIT: u64 = 1_000_000;
/// The scope of flows that are no correlation ids.
const PLAIN_FLOWS: u64 = 1;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Nest {
    Thread(Pair),
    /// An id within a category.
    Async(u64),
}

type Begin = (OpenKind, OwnedArguments);

pub struct Events<'a> {
    import: Import<'a>,
    tracks: Tracks,
    gpu: Gpu,
    nests: Nests<Nest, Begin>,
    latest_ns: i64,
    slices: u64,
    /// Events come in runs of one category.
    last_category: Option<(String, Meaning, OpenKind)>,
    damage: Damage,
}

impl<'a> Events<'a> {
    pub fn new(import: Import<'a>) -> Self {
        let ((tracks, gpu, damage), nests) = (Default::default(), Nests::new(true));
        Events { import, tracks, gpu, nests, latest_ns: i64::MIN, slices: 0, last_category: None, damage }
    }

    pub fn counts_from_1970(&self) -> bool {
        self.latest_ns > YEAR_2001_NS
    }

    /// Takes from a block what its own and earlier events may need: names, and who launched what.
    pub fn survey(&mut self, block: &Block) {
        for raw in &block.events {
            if raw.phase == b'M' {
                self.tracks.learn(block, raw);
                continue;
            }
            let end_ns = raw.time_ns.map(|time_ns| time_ns.saturating_add(raw.duration_ns.unwrap_or(0)));
            self.latest_ns = self.latest_ns.max(end_ns.unwrap_or(i64::MIN));
            let (b'X', Id::Number(pid), Id::Number(tid)) = (raw.phase, raw.pid, raw.tid) else { continue };
            let (meaning, _) = gpu::meaning(block.text(raw.category));
            if !matches!(meaning, Meaning::Call | Meaning::Plain) || self.tracks.is_tensorflow_gpu(pid) {
                continue;
            }
            self.tracks.first_process.get_or_insert(pid);
            if (meaning == Meaning::Call || self.tracks.has_tensorflow_gpu)
                && let Some(id) = gpu::correlation(block, raw)
            {
                self.tracks.gpu_user.get_or_insert(pid);
                self.gpu.launchers.add(id, tid);
            }
        }
    }

    pub fn emit(&mut self, block: &Block) {
        for raw in block.events.iter().filter(|raw| raw.phase != b'M') {
            let place = format_args!("byte {}", raw.offset);
            match raw
                .time_ns
                .ok_or("an event has no time that fits 64 bits")
                .and_then(|time_ns| self.event(block, raw, time_ns))
            {
                Err(what) => self.damage.add(place, what, 1),
                Ok(()) if raw.repaired => {
                    self.damage.add(place, "an event has bytes that are not UTF-8; it was kept without them", 0)
                }
                Ok(()) => {}
            }
        }
    }

    fn event(&mut self, block: &Block, raw: &RawEvent, time_ns: i64) -> Result<(), &'static str> {
        let (name, category) = (block.text(raw.name), block.text(raw.category));
        let spot = Spot { writer: 0, offset: raw.offset };
        match raw.phase {
            b'X' => return self.slice(block, raw, time_ns),
            b's' | b't' | b'f'
                if gpu::meaning(category).0 == Meaning::LaunchFlow && (category != "async" || name == "launch") => {}
            b's' | b't' | b'f' => {
                // A row joins the slice that starts at its time, and otherwise stands as an instant.
                let flow = self.flow(block, category, raw.id.ok_or("a flow event has no id")?);
                let (kind, track) = (self.import.kind("flow", Shape::Row), self.own_track(block, raw));
                let event = Event::at(track, self.import.sink.name(name), time_ns);
                self.import.emit(kind, event, [("flow", Arg::Flow(flow))].into_iter().chain(block.arguments(raw)));
            }
            b'B' | b'b' | b'S' => {
                let (nest, track) = self.nest(block, raw);
                let (kind, event) =
                    (self.kind(category, Shape::Slice), Event::at(track, self.import.sink.name(name), time_ns));
                self.nests.begin(nest, spot, event, (kind, block.arguments(raw).collect()));
            }
            b'E' | b'e' | b'F' => {
                let (nest, _) = self.nest(block, raw);
                let name = (!name.is_empty()).then(|| self.import.sink.name(name));
                // On a thread, an end may have another name than its begin.
                let (needs_name, arguments) = (raw.phase != b'E', block.arguments(raw).collect());
                let end = End { time_ns, spot, name, needs_name, arguments };
                self.nests.end(nest, end, |slice| emit(&slice, &mut self.import));
            }
            b'C' => {
                let pid = self.tracks.number(block, raw.pid);
                let process = self.tracks.process(pid, &mut self.import);
                let id = raw.id.map(|id| format!(" [{}]", id_text(block, id))).unwrap_or_default();
                for (key, value) in block.arguments(raw).filter(|(_, value)| value.number().is_some()) {
                    self.import.count(process, &format!("{name}{id} {key}"), time_ns, value);
                }
            }
            // Instants, steps of async work, marks, samples, objects, memory dumps, clock syncs and contexts.
            b'i' | b'I' | b'n' | b'T' | b'p' | b'R' | b'P' | b'N' | b'O' | b'D' | b'V' | b'v' | b'c' | b'(' | b')'
            | b'=' => {
                self.instant(block, raw, time_ns);
            }
            _ => return Err("an event has an unknown phase"),
        }
        Ok(())
    }

    #[inline]
    fn slice(&mut self, block: &Block, raw: &RawEvent, start_ns: i64) -> Result<(), &'static str> {
        let category = block.text(raw.category);
        let (meaning, kind) = match &self.last_category {
            Some((last, meaning, kind)) if last == category => (*meaning, *kind),
            _ => {
                let (meaning, kind) = (gpu::meaning(category).0, self.kind(category, Shape::Slice));
                let mut text = self.last_category.take().map(|last| last.0).unwrap_or_default();
                category.clone_into(&mut text);
                self.last_category = Some((text, meaning, kind));
                (meaning, kind)
            }
        };
        // Tools for operating systems have a category "kernel" too.
        let (meaning, kind) = match meaning {
            Meaning::Work(GPU_KERNEL)
                if !gpu::has_gpu_argument(block, raw) && !self.tracks.may_be_stream(block, raw) =>
            {
                (Meaning::Plain, self.import.kind(category, Shape::Slice))
            }
            _ => (meaning, kind),
        };
        let duration_ns = raw.duration_ns.ok_or("a slice has no duration that fits 64 bits")?;
        if start_ns == 0 && meaning != Meaning::Plain && self.latest_ns > DAY_NS {
            return Err("a GPU event has the time 0");
        }
        self.slices += 1;
        let (pair, name) = (self.tracks.pair(block, raw), self.import.sink.name(block.text(raw.name)));
        // Some tools give a slice that never ended a negative duration.
        let end_ns = start_ns.checked_add(duration_ns).ok_or("a slice ends past the last 64-bit time")?;
        let span = |track| Event::span(track, name, start_ns, end_ns).unfinished(duration_ns < 0);
        if let Meaning::Work(_) | Meaning::BesideStream = meaning {
            let (process, device, stream) = (
                self.tracks.gpu_process(&mut self.import),
                self.tracks.number_in(pair.0),
                self.tracks.number_in(pair.1),
            );
            if let Meaning::Work(kind) = meaning {
                // ONNX Runtime gives all work the category "Kernel" and the pid and tid -1.
                let argument = |key| block.argument(raw, key).integer().unwrap_or(0);
                let (kind, device, stream) = match pair {
                    (-1, -1) => (gpu::kind_by_name(block.text(raw.name)), argument("device"), argument("stream")),
                    _ => (kind, device, stream),
                };
                let queue = self.import.queue(process, device, stream, stream);
                self.gpu.work(kind, span(queue), block, raw, &mut self.import);
            } else {
                let device = self.import.device(process, device);
                let track = self.import.group(device, &format!("Stream {stream}: {category}"));
                self.import.emit(kind, span(track), block.arguments(raw));
            }
            return Ok(());
        }
        match self.tracks.place(pair, &mut self.import) {
            Place::Stream(queue) => {
                self.gpu.work(gpu::kind_by_name(block.text(raw.name)), span(queue), block, raw, &mut self.import)
            }
            Place::Thread(track) if meaning == Meaning::Call => {
                self.gpu.call(kind, span(track), block, raw, &mut self.import)
            }
            Place::Thread(track) if self.tracks.has_tensorflow_gpu && gpu::correlation(block, raw).is_some() => {
                self.gpu.call(self.import.kind(GPU_API, Shape::Slice), span(track), block, raw, &mut self.import);
            }
            Place::Thread(track) | Place::Derived(track) => {
                let flow = raw.bound_flow.map(|id| self.flow(block, "", id));
                self.import.emit(kind, span(track), block.arguments(raw).chain([("flow", flow.into())]));
            }
        }
        Ok(())
    }

    fn instant(&mut self, block: &Block, raw: &RawEvent, time_ns: i64) {
        let (name, pid) = (block.text(raw.name), self.tracks.number(block, raw.pid));
        let track = match (raw.phase, raw.scope) {
            (b'n' | b'T' | b'p', _) => self.nest(block, raw).1,
            (_, b'g') => self.import.host,
            (_, b'p') => self.tracks.process(pid, &mut self.import),
            _ => self.own_track(block, raw),
        };
        let kind = self.kind(block.text(raw.category), if raw.phase == b'P' { Shape::Sample } else { Shape::Instant });
        let event = Event::at(track, self.import.sink.name(name), time_ns);
        self.import.emit(kind, event, block.arguments(raw));
        if name == "[memory]" {
            let process = self.tracks.process(pid, &mut self.import);
            self.gpu.memory(process, time_ns, block, raw, &mut self.import);
        }
    }

    fn kind(&mut self, category: &str, shape: Shape) -> OpenKind {
        let unnamed = if shape == Shape::Slice { "slice" } else { "instant" };
        self.import.kind(if category.is_empty() { unnamed } else { gpu::meaning(category).1 }, shape)
    }

    fn own_track(&mut self, block: &Block, raw: &RawEvent) -> TrackId {
        let pair = self.tracks.pair(block, raw);
        let (Place::Thread(track) | Place::Stream(track) | Place::Derived(track)) =
            self.tracks.place(pair, &mut self.import);
        track
    }

    fn nest(&mut self, block: &Block, raw: &RawEvent) -> (Nest, TrackId) {
        let pair = self.tracks.pair(block, raw);
        if matches!(raw.phase, b'B' | b'E') {
            return (Nest::Thread(pair), self.own_track(block, raw));
        }
        let (process, category) = (self.tracks.process(pair.0, &mut self.import), block.text(raw.category));
        let id = raw.id.map(|id| id_text(block, id));
        // An `id2` is kept as its JSON text.
        let is_global = id.as_ref().is_some_and(|id| id.starts_with('{') && id.contains("\"global\""));
        let key = FixedState::default().hash_one(((!is_global).then_some(pair.0), category, id));
        (Nest::Async(key), self.import.group(process, if category.is_empty() { "async" } else { category }))
    }

    /// Ids are unique within a category. Numbers that follow one another stay so, which compresses well.
    fn flow(&mut self, block: &Block, category: &str, id: Id) -> FlowId {
        let hash = |text: &str| FixedState::default().hash_one(text);
        let number = match id {
            Id::Number(number) => number as u64 ^ (number as u64 >> 44).wrapping_mul(0x9e37_79b9_7f4a_7c15),
            Id::Text(span) => hash(block.text(span)),
        };
        self.import.flow(PLAIN_FLOWS + hash(category) % 1024, number)
    }

    pub fn finish(mut self) -> (Import<'a>, Damage) {
        for lone in self.nests.finish(self.latest_ns, |slice| emit(&slice, &mut self.import)) {
            self.damage.add(format_args!("byte {}", lone.offset), "an end has no begin before it", 1);
        }
        if self.tracks.has_tensorflow_gpu && self.slices == TENSORFLOW_EVENT_LIMIT {
            self.damage.add("its end", "TensorFlow stops its export at a million events", 0);
        }
        self.gpu.finish(&mut self.import);
        self.tracks.apply_names(&mut self.import);
        (self.import, self.damage)
    }
}

fn emit(Slice { event, begin: (kind, arguments), end_arguments }: &Slice<Begin>, import: &mut Import) {
    import.emit(*kind, *event, end_arguments.iter().chain(arguments.iter()));
}

fn id_text(block: &Block, id: Id) -> String {
    match id {
        Id::Number(number) => number.to_string(),
        Id::Text(span) => block.text(span).to_owned(),
    }
}
