//! The times that a recording with windows, or a cut, covers. What lies outside them is unknown, and not idle.

use foldhash::HashMap;
use tracebus_plugin_api::kinds::WINDOW;
use tracebus_plugin_api::{Batch, Catalog, TrackId};

use crate::{Interval, Timeline};

/// Whether a slice of the kind [`WINDOW`] on this track is a window. One in a process is a pause.
pub fn is_window(catalog: &Catalog, track: TrackId) -> bool {
    catalog.process_of(track).is_none()
}

/// By host.
#[derive(Default)]
pub struct Windows(HashMap<TrackId, Vec<Interval>>);

impl Windows {
    pub fn take(&mut self, catalog: &Catalog, batch: &Batch) {
        let kind = catalog.kind(batch.kind);
        let events = batch.rows(kind).take_while(|_| kind.name == WINDOW).map(|row| row.event());
        for event in events.filter(|event| is_window(catalog, event.track)) {
            self.0.entry(catalog.root_of(event.track)).or_default().push(Interval::of(event));
        }
    }

    /// Shortens each step that starts or ends outside the windows.
    pub fn trim(mut self, timelines: &mut [Timeline]) {
        self.0.values_mut().for_each(|windows| windows.sort_unstable());
        for timeline in timelines {
            let Some(windows) = self.0.get(&timeline.host) else { continue };
            for step in &mut timeline.steps {
                let first = windows.partition_point(|window| window.end_ns <= step.interval.start_ns);
                let met = windows[first..].iter().take_while(|window| window.start_ns < step.interval.end_ns);
                let kept = met.copied().reduce(Interval::hull).map_or(step.interval, |met| step.interval.within(met));
                (step.cut, step.interval) = (kept != step.interval, kept);
            }
        }
    }
}
