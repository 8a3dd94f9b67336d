//! The `summary.csv` that our exporter leaves beside its tables.

use tracebus_plugin_api::{Input, Result, Sink};

use super::File;
use super::tables::Table;

/// What the exported trace lacked, it still lacks.
pub fn inherit_gaps(input: &dyn Input, sink: &mut Sink) -> Result<()> {
    let (path, name) = (input.path(), "summary.csv");
    let path = if path.is_dir() { path.join(name) } else { path.with_file_name(name) };
    let file = path.is_file().then(|| File::open(input, &path)).transpose()?.flatten();
    let Some(File { input, header, table: Table::OwnSummary }) = file else { return Ok(()) };
    let [collector, dropped, gap] = header.columns("Collector Dropped Gap");
    // Losses are summed by collector, in rows that come before the gaps.
    let mut totals = foldhash::HashMap::default();
    header.rows(&*input, drop, |row| {
        let (collector, reason) = (row.text(collector), row.text(gap));
        if reason.is_empty() {
            totals.insert(collector.into_owned(), row.integer(dropped)?.unwrap_or(0).unsigned_abs());
        } else {
            sink.gap(format!("{collector}: {reason}"), totals.remove(&*collector).unwrap_or(0), None);
        }
        Ok(())
    })
}
