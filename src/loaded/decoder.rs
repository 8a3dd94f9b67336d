//! Turns the records of `tracebus_agent::protocol::plugins` into events. One decoder serves one dictionary.

use foldhash::HashMap;
use tracebus_abi as abi;
use tracebus_agent::protocol::plugins::{EVENT, EVENT_WORDS, GAP, NOTE, unpack};
use tracebus_agent::protocol::{Record, records};
use tracebus_plugin_api::{
    Event, FlowScope, Frame, Kind, KindId, NameId, Role, Shape, Sink, StackId, Stream, Track, TrackId, Type, Value,
};

#[derive(Default)]
pub struct Decoder {
    /// All by dictionary entry; a kind is `None` if its entry describes none.
    kinds: HashMap<u32, Option<(KindId, Shape, Vec<Type>)>>,
    ids: Ids,
    gaps: Vec<(u32, String, u64)>,
    malformed: u64,
}

#[derive(Default)]
struct Ids {
    names: HashMap<u32, NameId>,
    stacks: HashMap<u32, StackId>,
    /// The parent's id and the name. A track below "the calling thread" is a different track on each thread.
    track_entries: HashMap<u32, Option<(u32, String)>>,
    tracks: HashMap<(TrackId, u32), TrackId>,
    scope: Option<FlowScope>,
}

fn parts(stream: &Stream, entry: u32) -> Vec<String> {
    unpack(&(stream.dictionary)(entry)).map(|part| String::from_utf8_lossy(part).into_owned()).collect()
}

impl Decoder {
    pub fn decode(&mut self, stream: &Stream, words: &[u64], sink: &mut Sink) {
        for record in records(words) {
            let entry = record.head.small;
            match (record.head.op, record.body) {
                (EVENT.., _) => self.malformed += u64::from(self.event(stream, record, sink).is_none()),
                // A hook that fails once tends to fail on every call.
                (GAP, &[dropped]) => match self.gaps.iter_mut().find(|gap| gap.0 == entry) {
                    Some(gap) => gap.2 = gap.2.saturating_add(dropped),
                    None => self.gaps.push((entry, parts(stream, entry).concat(), dropped)),
                },
                (NOTE, _) => sink.note(parts(stream, entry).concat()),
                _ => self.malformed += 1,
            }
        }
    }

    pub fn finish(self, time_ns: i64, sink: &mut Sink) {
        self.gaps.into_iter().for_each(|(_, reason, dropped)| sink.gap(reason, dropped, Some(time_ns)));
        if self.malformed > 0 {
            let reason = "the plugin emitted events with an undefined kind, name or track, or with values that do not fit the kind";
            sink.gap(reason, self.malformed, Some(time_ns));
        }
    }

    #[inline]
    fn event(&mut self, stream: &Stream, record: Record, sink: &mut Sink) -> Option<()> {
        let entry = record.head.small;
        let (kind, shape, types) =
            self.kinds.entry(entry).or_insert_with(|| define_kind(&parts(stream, entry), sink)).as_ref()?;
        let (&[place, start, end, absent], rest) = record.body.split_first_chunk::<EVENT_WORDS>()?;
        let (words, text) = rest.split_at_checked(types.len())?;
        let flags = u32::from(record.head.op);
        let time = |word: u64| if flags & abi::TICKS != 0 { stream.clock.to_ns(word) } else { word as i64 };
        let (track, name) =
            (self.ids.track(stream, place as u32, sink)?, self.ids.name(stream, (place >> 32) as u32, sink)?);
        let event = match shape {
            Shape::Slice => Event::span(track, name, time(start), time(end)).unfinished(flags & abi::UNFINISHED != 0),
            Shape::Row if flags & abi::UNTIMED != 0 => Event::untimed(track, name),
            _ => Event::at(track, name, time(start)),
        };
        if types.is_empty() {
            sink.emit(*kind, event, &[]);
            return Some(());
        }
        let is_present = |position: &usize| absent >> position & 1 == 0;
        let mut texts = Vec::new();
        if types.contains(&Type::Text) {
            let bytes: Vec<u8> = text.iter().flat_map(|word| word.to_ne_bytes()).collect();
            let mut rest = &bytes[..];
            for position in (0..types.len()).filter(|&it| types[it] == Type::Text).filter(is_present) {
                texts.push(String::from_utf8_lossy(rest.split_off(..words[position] as usize)?).into_owned());
            }
        }
        let (mut texts, mut values) = (texts.iter(), smallvec::SmallVec::<[Value; 16]>::new());
        for (position, (&ty, &word)) in types.iter().zip(words).enumerate() {
            values.push(match ty {
                _ if !is_present(&position) => Value::Absent,
                Type::Text => Value::Text(texts.next()?),
                Type::Name => Value::Name(self.ids.name(stream, word as u32, sink)?),
                Type::Stack => Value::Stack(self.ids.stack(stream, word as u32, sink)),
                Type::FlowOut | Type::FlowIn => {
                    Value::from_word(ty, self.ids.scope.get_or_insert_with(|| sink.flow_scope()).flow(word).0, "")
                }
                _ => Value::from_word(ty, word, ""),
            });
        }
        sink.emit(*kind, event, &values);
        Some(())
    }
}

fn define_kind(parts: &[String], sink: &mut Sink) -> Option<(KindId, Shape, Vec<Type>)> {
    let ([name, shape], fields) = parts.split_first_chunk()?;
    let mut kind = Kind::new(name, *Shape::ALL.get(shape.parse::<usize>().ok()?)?);
    for [name, ty, unit] in fields.as_chunks().0.iter().take(Kind::MAX_FIELDS) {
        kind = kind.field(name, *Type::ALL.get(ty.parse::<usize>().ok()?)?).unit(unit);
    }
    let (shape, types) = (kind.shape, kind.fields.iter().map(|field| field.ty).collect());
    Some((sink.kind(kind), shape, types))
}

impl Ids {
    #[inline]
    fn name(&mut self, stream: &Stream, entry: u32, sink: &mut Sink) -> Option<NameId> {
        if let Some(&name) = self.names.get(&entry) {
            return Some(name);
        }
        let [text] = <[String; 1]>::try_from(parts(stream, entry)).ok()?;
        Some(*self.names.entry(entry).or_insert(sink.name(&text)))
    }

    fn stack(&mut self, stream: &Stream, entry: u32, sink: &mut Sink) -> StackId {
        *self
            .stacks
            .entry(entry)
            .or_insert_with(|| sink.stack(&parts(stream, entry).into_iter().map(Frame::named).collect::<Vec<_>>()))
    }

    #[inline]
    fn track(&mut self, stream: &Stream, id: u32, sink: &mut Sink) -> Option<TrackId> {
        match id {
            abi::THREAD => Some(stream.thread),
            abi::PROCESS => Some(stream.process),
            entry => self.defined_track(stream, entry, 0, sink),
        }
    }

    fn defined_track(&mut self, stream: &Stream, entry: u32, depth: usize, sink: &mut Sink) -> Option<TrackId> {
        let read = || {
            <[String; 2]>::try_from(parts(stream, entry))
                .ok()
                .and_then(|[parent, name]| Some((parent.parse().ok()?, name)))
        };
        let parent = match self.track_entries.entry(entry).or_insert_with(read).as_ref()?.0 {
            id @ (abi::THREAD | abi::PROCESS) => self.track(stream, id, sink)?,
            // Room is left for the host, the process and the thread.
            parent if depth + 5 < Track::MAX_DEPTH => self.defined_track(stream, parent, depth + 1, sink)?,
            _ => return None,
        };
        let name = &self.track_entries[&entry].as_ref()?.1;
        Some(*self.tracks.entry((parent, entry)).or_insert_with(|| sink.track(Track::new(parent, name, Role::Group))))
    }
}
