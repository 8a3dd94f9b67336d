//! `--split`: exports a capture in parts, each with the events that start in one stretch of time.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tracebus_plugin_api::{Catalog, Gap, Message};

use super::spool::Spool;
use crate::bus::{Bus, Tap};
use crate::capture;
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
    let (parts, mut bus) = (firsts.len(), Bus::default());
    let spool = bus.tap(Spool::new(firsts, tempfile::tempfile_in(folder.scratch()?)?));
    let ((), catalog) = bus.run(|sink| capture::read(File::open(capture)?, capture, sink))?;
    let mut spool = spool.into_inner().checked().context("cannot write the events of the parts")?;
    let (digits, mut failures) = (parts.to_string().len(), Vec::new());
    for index in 0..parts {
        let read = |sink: &mut _| spool.replay(index, &catalog, sink);
        failures.extend(
            output::export(Bus::default(), profile, folder, &format!("part-{:0digits$}", index + 1), read)?.failures,
        );
    }
    Ok(failures)
}
