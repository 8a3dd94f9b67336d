//! Decodes one runtime's bytes, in whatever pieces they come.

use std::collections::BTreeMap;

use tracebus_plugin_api::kinds::armnn::PACKETS;
use tracebus_plugin_api::{Event, Role, Shape, Sink, Track, TrackId};

use super::counters::Counters;
use super::packets::{self, Message, Metadata, USUAL_BODY_BYTES};
use super::rows::{Rows, number, numbers};
use super::timeline::{Moment, Timeline};
use super::wire::{Cursor, Decoded, Fault};

/// Where a stream belongs in the trace.
pub trait Origin {
    /// Called once, before the others.
    fn process(&mut self, metadata: &Metadata, sink: &mut Sink) -> TrackId;
    fn thread(&mut self, tid: i64, sink: &mut Sink) -> TrackId;
    fn time_ns(&self, ticks: u64) -> i64;
}

#[derive(Default)]
pub struct Decoder {
    /// The start of a packet that is not whole yet, and its offset.
    partial: Vec<u8>,
    offset: u64,
    runtime: Option<Runtime>,
    /// By header.
    packets: BTreeMap<u32, u64>,
}

/// What a stream describes, from its metadata on.
struct Runtime {
    metadata: Metadata,
    track: TrackId,
    thread_id_bytes: usize,
    counters: Counters,
    rows: Rows,
    timeline: Timeline,
    last_ns: i64,
}

impl Decoder {
    /// Returns the number of packets that these bytes complete. After a fault, only `finish` may be called.
    pub fn feed(&mut self, bytes: &[u8], origin: &mut impl Origin, sink: &mut Sink) -> Decoded<usize> {
        let mut buffer = std::mem::take(&mut self.partial);
        buffer.extend_from_slice(bytes);
        let (mut cursor, mut count) = (Cursor { rest: &buffer, offset: self.offset }, 0);
        loop {
            let mut body = cursor;
            let (header, length) = match packets::frame(&mut body, self.max_body_bytes()) {
                Err(fault) if !fault.is_short => return Err(fault),
                Ok((header, length)) if length <= body.rest.len() => (header, length),
                _ => break,
            };
            let (offset, after) = (cursor.offset, body.offset + length as u64);
            (body.rest, cursor) = (&body.rest[..length], Cursor { rest: &body.rest[length..], offset: after });
            self.packet(header, offset, body, origin, sink)?;
            count += 1;
        }
        self.offset = cursor.offset;
        buffer.drain(..buffer.len() - cursor.rest.len());
        self.partial = buffer;
        Ok(count)
    }

    fn max_body_bytes(&self) -> usize {
        self.runtime.as_ref().map_or(USUAL_BODY_BYTES, |runtime| runtime.metadata.max_body_bytes)
    }

    fn packet(
        &mut self,
        header: u32,
        offset: u64,
        body: Cursor,
        origin: &mut impl Origin,
        sink: &mut Sink,
    ) -> Decoded<()> {
        match (header, &mut self.runtime) {
            (packets::METADATA, None) => self.runtime = Some(Runtime::new(Metadata::read(body)?, origin, sink)),
            (_, None) => return Err(Fault::at(offset, "the stream does not begin with its metadata")),
            // Arm NN repeats it until it is acknowledged.
            (packets::METADATA, Some(runtime)) => {
                if Metadata::read(body)?.pid != runtime.metadata.pid {
                    return Err(Fault::at(offset, "another process's stream begins here; give each a file of its own"));
                }
            }
            (_, Some(runtime)) => runtime.packet(header, offset, body, origin, sink)?,
        }
        *self.packets.entry(header).or_default() += 1;
        Ok(())
    }

    /// The command that asks for all counters, once the stream has named them.
    pub fn selection(&self, period_us: u32) -> Option<Vec<u8>> {
        self.runtime.as_ref()?.counters.selection(period_us)
    }

    pub fn has_timeline(&self) -> bool {
        self.packets.contains_key(&packets::TIMELINE)
    }

    /// Closes what is open, at `end_ns` or else at the last time in the stream. `name` stands for the stream in gaps.
    pub fn finish(mut self, name: &str, end_ns: Option<i64>, origin: &mut impl Origin, sink: &mut Sink) -> Decoded<()> {
        let mut cut = Cursor { rest: &self.partial, offset: self.offset };
        let is_cut = !cut.rest.is_empty();
        if is_cut {
            let (start, end) = (self.offset, self.offset + cut.rest.len() as u64);
            sink.gap(format!("{name} is cut short at byte {end}, in the packet at byte {start}"), 0, end_ns);
        }
        let frame = packets::frame(&mut cut, self.max_body_bytes());
        let Some(mut runtime) = self.runtime.take() else { return Ok(()) };
        let last_packet = match frame {
            Ok((header @ (packets::TIMELINE | packets::COUNTER_CAPTURE), _)) => runtime
                .packet(header, self.offset, cut, origin, sink)
                .or_else(|it| if it.is_short { Ok(()) } else { Err(it) }),
            _ => Ok(()),
        };
        let kind = sink.kind(numbers(PACKETS, Shape::Row, &["count"]));
        for (header, count) in self.packets {
            let event = Event::untimed(runtime.track, sink.name(&format!("{header:#010x}")));
            sink.emit(kind, event, &[number(count)]);
        }
        let remains = runtime.timeline.finish(end_ns.unwrap_or(runtime.last_ns).max(runtime.last_ns), sink);
        if !is_cut && remains.is_in_inference {
            sink.gap(format!("{name} lacks the end of an inference"), 0, end_ns);
        }
        if let strays @ 1.. = remains.strays + runtime.counters.unknown_values {
            sink.gap(format!("{name} has lost packets: {strays} messages refer to what it does not hold"), 0, end_ns);
        }
        last_packet
    }
}

impl Runtime {
    fn new(metadata: Metadata, origin: &mut impl Origin, sink: &mut Sink) -> Self {
        let process = origin.process(&metadata, sink);
        let track = sink.track(Track::new(process, "Arm NN", Role::Group));
        let (rows, timeline) = (Rows::new(track, sink), Timeline::new(track, sink));
        Runtime {
            metadata,
            track,
            thread_id_bytes: 4,
            counters: Counters::default(),
            rows,
            timeline,
            last_ns: i64::MIN,
        }
    }

    fn packet(
        &mut self,
        header: u32,
        offset: u64,
        mut body: Cursor,
        origin: &mut impl Origin,
        sink: &mut Sink,
    ) -> Decoded<()> {
        match header {
            packets::TIMELINE => self.messages(body, origin, sink)?,
            packets::TIMELINE_DIRECTORY => self.thread_id_bytes = packets::thread_id_bytes(body)?,
            packets::COUNTER_DIRECTORY => self.counters.read_directory(body, self.track, sink)?,
            packets::COUNTER_SELECTION => {}
            packets::COUNTER_CAPTURE => {
                let time_ns = self.time_ns(body.u64()?, origin);
                self.counters.read_values(body, self.track, time_ns, sink)?;
            }
            _ if self.metadata.headers.contains(&header) => {
                sink.note(format!("Arm NN's packets with the header {header:#010x} are passed over"));
            }
            _ => {
                return Err(Fault::at(offset, format!("{header:#010x} is no packet; the length before it may be bad")));
            }
        }
        Ok(())
    }

    fn time_ns(&mut self, ticks: u64, origin: &impl Origin) -> i64 {
        let time_ns = origin.time_ns(ticks);
        self.last_ns = self.last_ns.max(time_ns);
        time_ns
    }

    fn messages(&mut self, mut body: Cursor, origin: &mut impl Origin, sink: &mut Sink) -> Decoded<()> {
        while !body.rest.is_empty() {
            let position = body.offset;
            match Message::read(&mut body, self.thread_id_bytes)? {
                Message::Label { guid, text } => {
                    let name = sink.name(text);
                    self.rows.label(guid, name, sink);
                    self.timeline.label(guid, text, name);
                }
                Message::Entity { guid } => {
                    self.rows.entity(guid, sink);
                    self.timeline.entity(guid);
                }
                Message::EventClass { guid, label } => {
                    self.rows.class(guid, label, sink);
                    self.timeline.class(guid, label);
                }
                Message::Link(link) => {
                    self.rows.link(link, position, sink);
                    self.timeline.link(link, sink);
                }
                Message::Event { guid, ticks, tid } => {
                    let time_ns = self.time_ns(ticks, origin);
                    self.rows.event(guid, time_ns, tid, sink);
                    self.timeline.event(guid, Moment { time_ns, thread: origin.thread(tid, sink) });
                }
            }
        }
        Ok(())
    }
}
