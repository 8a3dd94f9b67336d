//! What must be known of a whole input before it can be aligned and cut.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tracebus_analysis::{Detail, Identity, Markers, Reader};
use tracebus_plugin_api::{Catalog, Message, TrackId};

use crate::bus::Tap;

/// From a first to a last time, both included.
#[derive(Clone, Copy, PartialEq)]
pub struct Span(pub i64, pub i64);

impl Span {
    pub const ALL: Span = Span(i64::MIN, i64::MAX);

    pub fn union(self, other: Span) -> Span {
        Span(self.0.min(other.0), self.1.max(other.1))
    }

    pub fn meets(self, other: Span) -> bool {
        self.0 <= other.1 && other.0 <= self.1
    }

    pub fn shifted(self, by_ns: i64) -> Span {
        Span(self.0.saturating_add(by_ns), self.1.saturating_add(by_ns))
    }
}

pub struct Survey {
    /// `None` if no event has a time.
    pub span: Option<Span>,
    /// By step and host.
    pub steps: BTreeMap<(u64, TrackId), Span>,
    /// By host: when each collective ends that ends on all ranks at once.
    pub collectives: HashMap<TrackId, Vec<(Identity, i64)>>,
}

pub struct Surveyor {
    span: Option<Span>,
    reader: Reader,
}

impl Tap for Surveyor {
    fn take(&mut self, catalog: &Catalog, message: &Message) {
        let Message::Batch(batch) = message else { return };
        let events = batch.rows(catalog.kind(batch.kind)).map(|row| row.event()).filter(|event| event.timed);
        self.span = events.map(|event| Span(event.start_ns, event.end_ns())).chain(self.span).reduce(Span::union);
        self.reader.take(catalog, batch);
    }
}

impl Surveyor {
    pub fn new(markers: Markers, detail: Detail) -> Self {
        Surveyor { span: None, reader: Reader::new(markers, detail) }
    }

    pub fn finish(mut self) -> Survey {
        let mut survey = Survey { span: self.span, steps: BTreeMap::new(), collectives: HashMap::default() };
        for timeline in self.reader.finish() {
            for step in &timeline.steps {
                let span = Span(step.interval.start_ns, step.interval.end_ns);
                survey.steps.entry((step.number, timeline.host)).and_modify(|it| *it = it.union(span)).or_insert(span);
            }
            for it in timeline.collectives.into_iter().filter(|it| it.synchronizing) {
                survey.collectives.entry(timeline.host).or_default().push((it.identity, it.interval.end_ns));
            }
        }
        survey
    }
}
