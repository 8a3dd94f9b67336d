//! Marks the times that a cut or a part covers, as a recording does its windows. Reports then do not take what lies
//! outside for idle time.

use foldhash::HashMap;
use tracebus_analysis::{Interval, is_window};
use tracebus_plugin_api::kinds::WINDOW;
use tracebus_plugin_api::{Batch, Catalog, Event, Kind, Role, Shape, Sink, Track, TrackId};

/// The windows that each host had before, with their names.
#[derive(Default)]
pub struct Windows(HashMap<TrackId, Vec<(Interval, String)>>);

impl Windows {
    /// Takes the windows out of a batch of this kind.
    pub fn take(&mut self, catalog: &Catalog, kind: &Kind, batch: &mut Batch) {
        if kind.name != WINDOW {
            return;
        }
        batch.retain(kind, |row| {
            let event = row.event();
            let window = (Interval::of(event), catalog.name(event.name).to_owned());
            let is_window = is_window(catalog, event.track);
            if is_window {
                self.0.entry(catalog.root_of(event.track)).or_default().push(window);
            }
            !is_window
        });
    }

    /// Writes what is left of a host's windows within `kept`. In the sink, the host is `new_host` and its times are
    /// later by `shift_ns`.
    pub fn write(&self, host: TrackId, kept: Interval, (new_host, shift_ns): (TrackId, i64), sink: &mut Sink) {
        sink.speak_for("convert");
        let (kind, whole) = (sink.kind(Kind::new(WINDOW, Shape::Slice)), [(kept, "cut".to_owned())]);
        let track = sink.track(Track::new(new_host, "cut", Role::Group));
        for (window, name) in self.0.get(&host).map_or(&whole[..], Vec::as_slice) {
            let Interval { start_ns, end_ns } = window.within(kept);
            if start_ns < end_ns {
                let [start_ns, end_ns] = [start_ns, end_ns].map(|time_ns| time_ns.saturating_add(shift_ns));
                let name = sink.name(name);
                sink.emit(kind, Event::span(track, name, start_ns, end_ns), &[]);
            }
        }
    }
}
