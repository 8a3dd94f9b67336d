//! A sink that keeps what it is given, for the tests of plugins.

use std::ops::{Deref, DerefMut};
use std::sync::mpsc::{Receiver, channel};

use indexmap::IndexMap;

use crate::{Message, Sink, Summary, Value};

/// Pass it wherever a `&mut Sink` is wanted, then look at [`TestSink::events`].
pub struct TestSink {
    sink: Sink,
    sent: Receiver<Message<'static>>,
}

/// An event with all its ids resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TestEvent {
    pub kind: String,
    pub track: String,
    pub name: String,
    pub start_ns: i64,
    pub duration_ns: u64,
    pub unfinished: bool,
    /// The fields that are present, as the CSV exporter shows them.
    pub fields: IndexMap<String, String>,
}

impl TestSink {
    pub fn new() -> Self {
        let (sender, sent) = channel();
        let mut sink = Sink::new(move |_, message| _ = sender.send(message.into_owned()));
        sink.introduce("test");
        TestSink { sink, sent }
    }

    /// The events written since the last call, by start time.
    pub fn events(&mut self) -> Vec<TestEvent> {
        self.sink.flush();
        let catalog = self.sink.catalog();
        let mut events = Vec::new();
        for message in self.sent.try_iter() {
            let Message::Batch(batch) = message else { continue };
            let kind = catalog.kind(batch.kind);
            for row in batch.rows(kind) {
                let mut fields = IndexMap::<String, String>::new();
                for (field, value) in kind.fields.iter().zip(row.values()).filter(|pair| pair.1 != Value::Absent) {
                    value.write_to(catalog, fields.entry(field.name.clone()).or_default());
                }
                let event = row.event();
                events.push(TestEvent {
                    kind: kind.name.clone(),
                    track: catalog.track(event.track).name.clone(),
                    name: catalog.name(event.name).to_owned(),
                    start_ns: event.start_ns,
                    duration_ns: event.duration_ns,
                    unfinished: event.unfinished,
                    fields,
                });
            }
        }
        events.sort_by_key(|event| event.start_ns);
        events
    }

    /// Counts, gaps and notes so far.
    pub fn summary(&mut self) -> Summary {
        self.sink.flush();
        Summary::of(self.sink.catalog())
    }
}

impl Default for TestSink {
    fn default() -> Self {
        TestSink::new()
    }
}

impl Deref for TestSink {
    type Target = Sink;

    fn deref(&self) -> &Sink {
        &self.sink
    }
}

impl DerefMut for TestSink {
    fn deref_mut(&mut self) -> &mut Sink {
        &mut self.sink
    }
}
