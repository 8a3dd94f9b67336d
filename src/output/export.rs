//! Runs the exporters of a profile.

use anyhow::{Context, Result};
use tracebus_plugin_api::kinds::CPU_SAMPLE;
use tracebus_plugin_api::{Catalog, Gap, Sink, Summary, contain};

use super::{Folder, failure};
use crate::bus::Bus;
use crate::profile::Profile;

pub struct Exports {
    pub summary: Summary,
    /// Why each exporter failed that did.
    pub failures: Vec<Gap>,
}

impl Exports {
    pub fn of(catalog: &Catalog, profile: &Profile) -> Self {
        let mut summary = Summary::of(catalog);
        if profile.exporters.iter().any(|(name, _)| name == "folded") && !summary.kinds.contains_key(CPU_SAMPLE) {
            summary
                .notes
                .push("stacks.folded is empty, since there are no CPU samples; `--profile cpu` records them".into());
        }
        Exports { summary, failures: Vec::new() }
    }

    pub fn into_summary(mut self) -> Summary {
        self.failures.into_iter().for_each(|failure| self.summary.add_gap(failure));
        self.summary
    }
}

/// Feeds what `produce` writes to every exporter, and to whatever else is on `bus`. The files go into
/// `subfolder`, which may be empty.
pub fn export(
    mut bus: Bus,
    profile: &Profile,
    folder: &Folder,
    subfolder: &str,
    produce: impl FnOnce(&mut Sink) -> Result<()>,
) -> Result<Exports> {
    let mut running = Vec::new();
    for (index, (name, config)) in profile.exporters.iter().enumerate() {
        let stage = folder.stage(&format!("{index}{subfolder}/{subfolder}"))?;
        let consumer = contain(|| config.open(&stage)).and_then(|exporter| bus.attach(name, exporter));
        running.push((name, stage, consumer));
    }
    let produced = bus.run(produce);
    let results: Vec<_> =
        running.into_iter().map(|(name, stage, consumer)| (name, stage, consumer.and_then(|it| it.join()))).collect();
    let mut exports = Exports::of(&produced?.1, profile);
    for (name, stage, result) in results {
        if let Err(error) = result.context("this export failed and was not written") {
            std::fs::remove_dir_all(stage)?;
            exports.failures.push(failure(name, &error));
        }
    }
    Ok(exports)
}
