//! Keeps every message of the timeline as a row, so that the whole model can be had again.

use tracebus_plugin_api::kinds::armnn::{ENTITY, EVENT, EVENT_CLASS, LABEL, RELATIONSHIP};
use tracebus_plugin_api::{Event, Kind, KindId, NameId, Shape, Sink, TrackId, Type, Value};

use super::packets::Link;

/// A kind whose fields are all integers.
pub fn numbers(name: &str, shape: Shape, fields: &[&str]) -> Kind {
    fields.iter().fold(Kind::new(name, shape), |kind, &field| kind.field(field, Type::Int))
}

/// The GUIDs of labels have their top bit set, and SQLite holds such a number only as a signed one.
pub fn number(guid: u64) -> Value<'static> {
    Value::Int(guid as i64)
}

pub struct Rows {
    track: TrackId,
    label: KindId,
    entity: (KindId, NameId),
    class: (KindId, NameId),
    event: (KindId, NameId),
    link: KindId,
    /// In the order of `Relation`.
    relations: [NameId; 4],
}

impl Rows {
    pub fn new(track: TrackId, sink: &mut Sink) -> Self {
        let row = |name, fields: &[&str]| numbers(name, Shape::Row, fields);
        Rows {
            track,
            label: sink.kind(row(LABEL, &["guid"])),
            entity: (sink.kind(row(ENTITY, &["guid"])), sink.name("entity")),
            class: (sink.kind(row(EVENT_CLASS, &["guid", "label"])), sink.name("event class")),
            event: (sink.kind(row(EVENT, &["guid", "thread"])), sink.name("event")),
            link: sink.kind(row(RELATIONSHIP, &["guid", "head", "tail", "attribute", "position"])),
            relations: ["retention", "execution", "data", "label"].map(|name| sink.name(name)),
        }
    }

    pub fn label(&self, guid: u64, text: NameId, sink: &mut Sink) {
        sink.emit(self.label, Event::untimed(self.track, text), &[number(guid)]);
    }

    pub fn entity(&self, guid: u64, sink: &mut Sink) {
        sink.emit(self.entity.0, Event::untimed(self.track, self.entity.1), &[number(guid)]);
    }

    pub fn class(&self, guid: u64, label: u64, sink: &mut Sink) {
        sink.emit(self.class.0, Event::untimed(self.track, self.class.1), &[guid, label].map(number));
    }

    pub fn event(&self, guid: u64, time_ns: i64, tid: i64, sink: &mut Sink) {
        sink.emit(self.event.0, Event::at(self.track, self.event.1, time_ns), &[number(guid), Value::Int(tid)]);
    }

    /// `position` is its offset in the stream: rows have no order, but an entity's links do.
    pub fn link(&self, link: Link, position: u64, sink: &mut Sink) {
        let event = Event::untimed(self.track, self.relations[link.relation as usize]);
        sink.emit(self.link, event, &[link.guid, link.head, link.tail, link.attribute, position].map(number));
    }
}
