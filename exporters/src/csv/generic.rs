//! The files that have no counterpart in rocprofv3: any kind by its shape and fields, the tracks, the summary.

use std::path::Path;

use csv::QuoteStyle;
use tracebus_plugin_api::{Batch, Catalog, Kind, Result, Role, Shape, Summary, TrackId};

use super::table::Table;

pub fn create(folder: &Path, stem: &str, kind: &Kind) -> Result<Table> {
    let times: &[&str] = match kind.shape {
        Shape::Slice => &["Start_Timestamp", "End_Timestamp", "Unfinished"],
        _ => &["Timestamp"],
    };
    let header = ["Name", "Process_Id", "Thread_Id", "Track_Id"].iter().chain(times).copied();
    Table::create(
        folder,
        stem,
        QuoteStyle::Necessary,
        header.chain(kind.fields.iter().map(|field| field.name.as_str())),
    )
}

/// The pid and tid that a track lies under.
pub fn os_ids(catalog: &Catalog, track: TrackId) -> (Option<i64>, Option<i64>) {
    (catalog.process_of(track).map(|(_, pid)| pid), catalog.thread_of(track).map(|(_, tid)| tid))
}

pub fn write(table: &mut Table, catalog: &Catalog, batch: &Batch) -> Result<()> {
    let kind = catalog.kind(batch.kind);
    for row in batch.rows(kind) {
        let event = row.event();
        let (pid, tid) = os_ids(catalog, event.track);
        table.text(catalog.name(event.name)).optional(pid).optional(tid).integer(event.track.0);
        table.optional(event.timed.then_some(event.start_ns));
        if kind.shape == Shape::Slice {
            table.integer(event.end_ns()).text(if event.unfinished { "true" } else { "" });
        }
        row.values().for_each(|value| _ = table.value(value, catalog));
        table.end_row()?;
    }
    Ok(())
}

/// Names of tracks can change until the end, so event rows carry only the id.
pub fn write_tracks(folder: &Path, catalog: &Catalog) -> Result<()> {
    let header = [
        "Track_Id",
        "Parent_Id",
        "Role",
        "Name",
        "Process_Id",
        "Thread_Id",
        "Rank",
        "Start_Timestamp",
        "End_Timestamp",
    ];
    let mut table = Table::create(folder, "tracks", QuoteStyle::Necessary, header)?;
    for (id, track) in catalog.tracks() {
        let (role, rank) = match track.role {
            Role::Host { rank, .. } => ("host", rank),
            Role::Process { .. } => ("process", None),
            Role::Thread { .. } => ("thread", None),
            Role::Device { .. } => ("device", None),
            Role::Queue { .. } => ("queue", None),
            Role::Group => ("group", None),
        };
        let (pid, tid) = os_ids(catalog, id);
        table.integer(id.0).optional(track.parent.map(|parent| parent.0)).text(role).text(&track.name);
        table.optional(pid).optional(tid).optional(rank).optional(track.start_ns).optional(track.end_ns).end_row()?;
    }
    table.finish()
}

/// A row for each collector, then one for each gap.
pub fn write_summary(folder: &Path, catalog: &Catalog) -> Result<()> {
    let summary = Summary::of(catalog);
    let complete = summary.complete.to_string();
    let mut table =
        Table::create(folder, "summary", QuoteStyle::Necessary, ["Complete", "Collector", "Events", "Dropped", "Gap"])?;
    for (name, totals) in &summary.collectors {
        table.text(&complete).text(name).integer(totals.events).integer(totals.dropped).text("").end_row()?;
    }
    for gap in &summary.gaps {
        table.text(&complete).text(&gap.collector).text("").text("").text(&gap.reason).end_row()?;
    }
    table.finish()
}
