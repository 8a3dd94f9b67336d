//! What can be said of a conversion only once all its events are through.

use anyhow::{Result, bail};
use tracebus_plugin_api::kinds::WINDOW;
use tracebus_plugin_api::{Catalog, Message, Sink, Summary};

use super::selection::Selection;
use crate::bus::Tap;
use crate::roster::Roster;
use crate::text;

pub fn report_missing_ranks(sink: &mut Sink) {
    let mut roster = Roster::default();
    roster.add(sink.catalog(), None);
    if let Some(missing) = roster.missing_text() {
        sink.gap(format!("{missing}; add them, or choose among the others with --ranks"), 0, None);
    }
}

/// An empty trace is never what was wanted.
pub fn require_events(sink: &mut Sink, selection: &Selection, inputs: &str) -> Result<()> {
    sink.flush();
    let summary = Summary::of(sink.catalog());
    match summary.gaps.first() {
        _ if summary.kinds.keys().any(|kind| kind != WINDOW) => Ok(()),
        _ if !selection.keeps_everything() => {
            bail!("no event of {inputs} passes the selection; an event must pass every option, so loosen or drop one")
        }
        Some(gap) => bail!("no event of {inputs} could be read: {}", text::shortened(&gap.reason, 400)),
        None => bail!("there are no events in {inputs}; check that the profiler was on while the program did its work"),
    }
}

/// The earliest time, if that is before 0.
#[derive(Default)]
pub struct Earliest(i64);

impl Tap for Earliest {
    fn take(&mut self, catalog: &Catalog, message: &Message) {
        let Message::Batch(batch) = message else { return };
        let events = batch.rows(catalog.kind(batch.kind)).map(|row| row.event());
        self.0 = events.filter(|event| event.timed).map(|event| event.start_ns).fold(self.0, i64::min);
    }
}

impl Earliest {
    pub fn perfetto_note(&self) -> Option<String> {
        let note = "Perfetto has no times before 0, so its trace is shifted to start there; the other formats start at";
        (self.0 < 0).then(|| format!("{note} {} ns", self.0))
    }
}
