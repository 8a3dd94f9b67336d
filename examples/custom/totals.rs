//! An exporter that writes the total time of each name, such as for a check in CI.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tracebus_plugin_api::*;

settings! {
    /// Writes totals.txt: nanoseconds, count and name, the largest first.
    struct Settings {}
}

register!(Plugin::exporter::<Settings>("totals"));

impl ExporterConfig for Settings {
    fn open(&self, folder: &Path) -> Result<Box<dyn Exporter>> {
        Ok(Box::new(TotalsFile { path: folder.join("totals.txt"), totals: BTreeMap::new() }))
    }
}

struct TotalsFile {
    path: PathBuf,
    totals: BTreeMap<NameId, (u64, u64)>,
}

impl Exporter for TotalsFile {
    fn write(&mut self, catalog: &Catalog, batch: &Batch) -> Result<()> {
        let kind = catalog.kind(batch.kind);
        for event in batch.rows(kind).map(|row| row.event()).filter(|_| kind.shape == Shape::Slice) {
            let (total_ns, count) = self.totals.entry(event.name).or_default();
            (*total_ns, *count) = (*total_ns + event.duration_ns, *count + 1);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, catalog: &Catalog) -> Result<()> {
        let mut totals = Vec::from_iter(self.totals);
        totals.sort_by_key(|&(_, totals)| Reverse(totals));
        let lines =
            totals.iter().map(|(name, (total_ns, count))| format!("{total_ns} {count} {:?}\n", catalog.name(*name)));
        Ok(std::fs::write(self.path, lines.collect::<String>())?)
    }
}
