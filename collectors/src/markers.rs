//! The `markers` collector.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use tracebus_agent::protocol::markers::{END, MARK, Marker, POP, PUSH, Payload, START};
use tracebus_agent::protocol::{channel, records, variables};
use tracebus_plugin_api::kinds::MARKER;
use tracebus_plugin_api::{
    AgentVariable, Collector, CollectorConfig, Event, Kind, KindId, Launch, NameId, Notice, Plugin, Result, Run, Shape,
    Sink, Stream, TrackId, Type, Value, register, settings,
};

settings! {
    /// The ranges, marks and thread names that a program gives through NVTX or ROCTx.
    struct Settings {}
}

register!(Plugin::collector::<Settings>("markers"));

/// Names stay in memory. Past this many bytes of them, a new text goes into a field instead.
const MAX_NAME_BYTES: usize = 48 << 20;
const BYTES_PER_NAME: usize = 128;
/// Open ranges of one thread, and ranges of one process that have an id.
const MAX_OPEN: usize = 100_000;

impl CollectorConfig for Settings {
    fn start(&self, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
        launch.environment.push((variables::name(variables::MARKERS), "1".into()));
        launch.agent_variables.push(AgentVariable { name: variables::NVTX_INJECTION, list: false });
        launch.channel = Some(channel::MARKERS);
        let [range, mark] = [Shape::Slice, Shape::Instant].map(|shape| {
            let kind = Kind::new(MARKER, shape).field("domain", Type::Name).field("payload", Type::Int);
            sink.kind(
                kind.field("payload_uint", Type::Uint).field("payload_float", Type::Float).field("text", Type::Text),
            )
        });
        let (names, domains, threads, started) = Default::default();
        let words = Vocabulary { names, name_bytes: 0, overflowed: false, domains, unnamed: sink.name("marker") };
        Ok(Box::new(Markers { range, mark, words, threads, started, lost: 0 }))
    }
}

struct Markers {
    range: KindId,
    mark: KindId,
    words: Vocabulary,
    threads: HashMap<TrackId, Stack>,
    /// By process, then id. Another thread's end may be read before the start.
    started: HashMap<TrackId, HashMap<u64, Half>>,
    lost: u64,
}

struct Vocabulary {
    names: HashMap<Box<[u8]>, NameId>,
    name_bytes: usize,
    overflowed: bool,
    /// By process and dictionary entry.
    domains: HashMap<(TrackId, u32), NameId>,
    unnamed: NameId,
}

#[derive(Default)]
struct Stack {
    open: Vec<Begun>,
    /// Pushes past the limit, whose pops are still to come.
    excess: u64,
}

enum Half {
    Start(Begun),
    End(i64),
}

struct Begun {
    thread: TrackId,
    name: NameId,
    text: Option<Box<str>>,
    domain: Option<NameId>,
    payload: Payload,
    start_ns: i64,
}

impl Vocabulary {
    #[inline]
    fn domain(&mut self, entry: u32, stream: &Stream, sink: &mut Sink) -> Option<NameId> {
        (entry != 0)
            .then(|| *self.domains.entry((stream.process, entry)).or_insert_with(|| sink.name(&stream.text(entry))))
    }

    /// The name for a new text, and the text itself if there is no room for more names.
    #[cold]
    fn learn(&mut self, text: &[u8], sink: &mut Sink) -> (NameId, Option<Box<str>>) {
        if self.name_bytes >= MAX_NAME_BYTES {
            self.overflowed = true;
            return (self.unnamed, Some(String::from_utf8_lossy(text).into()));
        }
        self.name_bytes += BYTES_PER_NAME + 2 * text.len();
        (*self.names.entry(text.into()).or_insert(sink.name(&String::from_utf8_lossy(text))), None)
    }

    #[inline(always)]
    fn begin(&mut self, marker: Marker, domain: Option<NameId>, stream: &Stream, sink: &mut Sink) -> Begun {
        let (name, text) = match self.names.get(marker.text) {
            Some(&name) => (name, None),
            None => self.learn(marker.text, sink),
        };
        Begun {
            thread: stream.thread,
            name,
            text,
            domain,
            payload: marker.payload,
            start_ns: stream.clock.to_ns(marker.ticks),
        }
    }
}

impl Begun {
    #[inline(always)]
    fn emit(&self, kind: KindId, end_ns: i64, unfinished: bool, sink: &mut Sink) {
        let event = Event::span(self.thread, self.name, self.start_ns, end_ns).unfinished(unfinished);
        // With constant values, the usual range is written without a look at each field.
        match (self.domain, self.payload, &self.text) {
            (None, Payload::None, None) => sink.emit(kind, event, &[Value::Absent; 5]),
            _ => self.emit_with_fields(kind, event, sink),
        }
    }

    #[inline(never)]
    fn emit_with_fields(&self, kind: KindId, event: Event, sink: &mut Sink) {
        let text = self.text.as_deref().map_or(Value::Absent, Value::Text);
        let mut values =
            [self.domain.map_or(Value::Absent, Value::Name), Value::Absent, Value::Absent, Value::Absent, text];
        match self.payload {
            Payload::None => {}
            Payload::Int(value) => values[1] = Value::Int(value),
            Payload::Uint(value) if value <= i64::MAX as u64 => values[1] = Value::Int(value as i64),
            Payload::Uint(value) => values[2] = Value::Uint(value),
            Payload::Float(value) => values[3] = Value::Float(value),
        }
        sink.emit(kind, event, &values);
    }
}

/// Joins one half of a range to the other, or keeps it. Returns the number of ranges lost.
fn pair(halves: &mut HashMap<u64, Half>, id: u64, half: Half, kind: KindId, sink: &mut Sink) -> u64 {
    let full = halves.len() >= MAX_OPEN;
    match (halves.entry(id), half) {
        (Entry::Vacant(_), half) if full => return u64::from(matches!(half, Half::Start(_))),
        (Entry::Vacant(place), half) => _ = place.insert(half),
        (Entry::Occupied(other), half) => {
            if let (Half::Start(begun), Half::End(end_ns)) | (Half::End(end_ns), Half::Start(begun)) =
                (other.remove(), half)
            {
                begun.emit(kind, end_ns, false, sink);
            }
        }
    }
    0
}

impl Collector for Markers {
    fn receive(&mut self, stream: &Stream, words: &[u64], sink: &mut Sink) -> Result<()> {
        let stack = self.threads.entry(stream.thread).or_default();
        for record in records(words) {
            let domain = self.words.domain(record.head.small, stream, sink);
            let &[ticks, id, ..] = record.body else { continue };
            let mut begin = |marker, sink: &mut Sink| self.words.begin(marker, domain, stream, sink);
            match (record.head.op, Marker::decode(record)) {
                (PUSH, Some(marker)) if stack.open.len() < MAX_OPEN => {
                    stack.open.push(self.words.begin(marker, domain, stream, sink));
                }
                (PUSH, _) => (stack.excess, self.lost) = (stack.excess + 1, self.lost + 1),
                (POP, _) if stack.excess > 0 => stack.excess -= 1,
                (POP, _) => {
                    let Some(at) = stack.open.iter().rposition(|begun| begun.domain == domain) else { continue };
                    stack.open[at].emit(self.range, stream.clock.to_ns(ticks), false, sink);
                    if at + 1 == stack.open.len() {
                        stack.open.truncate(at);
                    } else {
                        stack.open.remove(at);
                    }
                }
                (MARK, Some(marker)) => {
                    let begun = begin(marker, sink);
                    begun.emit(self.mark, begun.start_ns, false, sink);
                }
                (START | END, marker) => {
                    let start = marker.map(|marker| Half::Start(begin(marker, sink)));
                    let half = start.unwrap_or_else(|| Half::End(stream.clock.to_ns(ticks)));
                    self.lost += pair(self.started.entry(stream.process).or_default(), id, half, self.range, sink);
                }
                _ => {}
            }
        }
        stream.range.set(stack.open.last().map(|begun| begun.name));
        Ok(())
    }

    fn notice(&mut self, notice: Notice, track: TrackId, time_ns: i64, sink: &mut Sink) -> Result<()> {
        let open = self.threads.remove(&track).unwrap_or_default().open;
        if notice == Notice::Skipped {
            // Their pops may have been among the dropped records.
            self.lost += open.len() as u64;
            return Ok(());
        }
        let started = self.started.remove(&track).into_iter().flatten();
        let started = started.filter_map(|(_, half)| if let Half::Start(begun) = half { Some(begun) } else { None });
        open.into_iter().chain(started).for_each(|begun| begun.emit(self.range, time_ns, true, sink));
        if matches!(sink.catalog().process_of(track), Some((process, _)) if process == track) {
            self.words.domains.retain(|(process, _), _| *process != track);
        }
        Ok(())
    }

    fn stop(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        if self.words.overflowed {
            sink.note(
                "there were too many different marker texts; later ones are named `marker`, and have a field `text`",
            );
        }
        if self.lost > 0 {
            let reason = format!("some ranges ended among dropped records, or began while {MAX_OPEN} were open");
            sink.gap(reason, self.lost, Some(run.now_ns));
        }
        Ok(())
    }
}
