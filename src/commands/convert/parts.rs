//! `--split`: exports a capture in parts, each with the events that start in one stretch of time.

use std::fs::File;
use std::path::Path;

use anyhow::{Result, ensure};
use tracebus_plugin_api::{Batch, Catalog, Gap, Kind, Message};

use super::survey::Span;
use crate::bus::{Bus, Tap};
use crate::capture::{self, Filter};
use crate::output::{self, Folder};
use crate::profile::Profile;

const MAX_PARTS: usize = 10_000;
const MAX_SAMPLES: usize = 1 << 20;

/// The start of every event, or of every second, fourth and so on as their number grows.
#[derive(Default)]
pub struct StartTimes {
    samples: Vec<i64>,
    halvings: u32,
    events: u64,
}

impl Tap for StartTimes {
    fn take(&mut self, catalog: &Catalog, message: &Message) {
        let Message::Batch(batch) = message else { return };
        for event in batch.rows(catalog.kind(batch.kind)).map(|row| row.event()).filter(|event| event.timed) {
            self.events += 1;
            if self.events.trailing_zeros() >= self.halvings {
                self.samples.push(event.start_ns);
            }
            if self.samples.len() == MAX_SAMPLES {
                (self.samples, self.halvings) = (self.samples.iter().copied().step_by(2).collect(), self.halvings + 1);
            }
        }
    }
}

struct Part(Span);

impl Filter for Part {
    fn wants(&self, [first_ns, last_ns]: [i64; 2]) -> bool {
        // Rows with no time go into the first part.
        self.0.meets(Span(first_ns, last_ns)) || self.0.0 == i64::MIN
    }

    fn edit(&mut self, _: &Catalog, kind: &Kind, batch: &mut Batch) {
        batch.retain(kind, |row| {
            let start_ns = if row.event().timed { row.event().start_ns } else { i64::MIN };
            self.0.meets(Span(start_ns, start_ns))
        });
    }
}

/// Returns the failures of exporters.
pub fn export(
    mut starts: StartTimes,
    events_per_part: u64,
    capture: &Path,
    profile: &Profile,
    folder: &Folder,
) -> Result<Vec<Gap>> {
    starts.samples.sort_unstable();
    let step = (events_per_part >> starts.halvings).max(1) as usize;
    let mut bounds: Vec<i64> = starts.samples.iter().copied().step_by(step).collect();
    bounds.dedup();
    ensure!(
        bounds.len() <= MAX_PARTS,
        "--split {events_per_part} would make more than {MAX_PARTS} parts of {} events; raise it",
        starts.events
    );
    let firsts: Vec<i64> = [i64::MIN].into_iter().chain(bounds.into_iter().skip(1)).collect();
    let (digits, mut failures) = (firsts.len().to_string().len(), Vec::new());
    for (index, &first_ns) in firsts.iter().enumerate() {
        let mut part = Part(Span(first_ns, firsts.get(index + 1).map_or(i64::MAX, |next_ns| next_ns - 1)));
        let read = |sink: &mut _| capture::read_filtered(File::open(capture)?, capture, sink, &mut part);
        failures.extend(
            output::export(Bus::default(), profile, folder, &format!("part-{:0digits$}", index + 1), read)?.failures,
        );
    }
    Ok(failures)
}
