//! What can be said of a conversion only once all its events are through.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use tracebus_plugin_api::{Catalog, Message, Role, Sink, Summary};

use super::selection::Selection;
use crate::bus::Tap;
use crate::text;

/// A job has the ranks from 0 up to its size, or at least up to the highest that is there.
pub fn report_missing_ranks(sink: &mut Sink) {
    let (mut present, mut size) = (BTreeSet::new(), 0);
    for (_, track) in sink.catalog().tracks() {
        if let Role::Host { rank: Some(rank), world_size, .. } = track.role {
            present.insert(u64::from(rank));
            size = size.max(u64::from(rank) + 1).max(world_size.unwrap_or(0).into());
        }
    }
    let (mut missing, mut next) = (Vec::new(), 0);
    for rank in present.into_iter().chain([size]) {
        match rank - next {
            0 => {}
            1 => missing.push(next.to_string()),
            _ => missing.push(format!("{next}-{}", rank - 1)),
        }
        next = rank.saturating_add(1);
    }
    if !missing.is_empty() {
        let missing = text::some_of(&missing);
        sink.gap(
            format!("no input has the ranks {missing}; add them, or choose among the others with --ranks"),
            0,
            None,
        );
    }
}

/// An empty trace is never what was wanted.
pub fn require_events(sink: &mut Sink, selection: &Selection, inputs: &str) -> Result<()> {
    sink.flush();
    let summary = Summary::of(sink.catalog());
    match summary.gaps.first() {
        _ if summary.events() > 0 => Ok(()),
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
