//! Runs the exporters of a profile.

use anyhow::{Context, Result};
use tracebus_plugin_api::{Sink, Summary, contain};

use super::{Folder, add_failure};
use crate::bus::Bus;
use crate::profile::Profile;

pub struct Exports {
    pub summary: Summary,
    /// Whether some exporter failed. The summary says which, and why.
    pub failed: bool,
}

/// Feeds what `produce` writes to every exporter, and to whatever else is on `bus`.
pub fn export(
    mut bus: Bus,
    profile: &Profile,
    folder: &Folder,
    produce: impl FnOnce(&mut Sink) -> Result<()>,
) -> Result<Exports> {
    let mut running = Vec::new();
    for (index, (name, config)) in profile.exporters.iter().enumerate() {
        let stage = folder.stage(&index.to_string())?;
        let consumer = contain(|| config.open(&stage)).and_then(|exporter| bus.attach(name, exporter));
        running.push((name, stage, consumer));
    }
    let produced = bus.run(produce);
    let results: Vec<_> =
        running.into_iter().map(|(name, stage, consumer)| (name, stage, consumer.and_then(|it| it.join()))).collect();
    let mut exports = Exports { summary: Summary::of(&produced?.1), failed: false };
    for (name, stage, result) in results {
        if let Err(error) = result.context("this export failed and was not written") {
            std::fs::remove_dir_all(stage)?;
            add_failure(&mut exports.summary, name, &error);
            exports.failed = true;
        }
    }
    Ok(exports)
}
