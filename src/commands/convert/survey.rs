//! What must be known of a whole input before it can be aligned and cut.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tracebus_plugin_api::{Catalog, Definition, Message, NameId, TrackId};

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

#[derive(Default)]
pub struct Survey {
    /// `None` if no event has a time.
    pub span: Option<Span>,
    /// By step and host.
    pub steps: BTreeMap<(u64, TrackId), Span>,
    step_names: HashMap<NameId, u64>,
    names: u32,
}

impl Tap for Survey {
    fn take(&mut self, catalog: &Catalog, message: &Message) {
        match message {
            Message::Definitions(definitions) => {
                for definition in definitions.iter() {
                    let Definition::Name(name) = definition else { continue };
                    self.step_names.extend(
                        name.strip_prefix("ProfilerStep#")
                            .and_then(|step| step.parse().ok())
                            .map(|step| (NameId(self.names), step)),
                    );
                    self.names += 1;
                }
            }
            Message::Batch(batch) => {
                for event in batch.rows(catalog.kind(batch.kind)).map(|row| row.event()).filter(|event| event.timed) {
                    let span = Span(event.start_ns, event.end_ns());
                    self.span = Some(self.span.map_or(span, |all| all.union(span)));
                    // A step's mark on the GPU's row may run on into the next step on the CPU.
                    if let Some(&step) =
                        self.step_names.get(&event.name).filter(|_| catalog.device_of(event.track).is_none())
                    {
                        let known = self.steps.entry((step, catalog.root_of(event.track))).or_insert(span);
                        *known = known.union(span);
                    }
                }
            }
        }
    }
}
