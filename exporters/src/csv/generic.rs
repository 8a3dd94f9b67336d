//! The files that have no counterpart in rocprofv3: any kind by its shape and fields, the tracks, the summary.

use std::path::{Path, PathBuf};

use csv::QuoteStyle;
use indexmap::IndexSet;
use tracebus_plugin_api::{Batch, Catalog, Kind, Result, Role, Shape, Summary, TrackId};

use super::table::Table;

/// The file of all kinds with one name and shape. Its columns are all their fields.
pub struct KindFile {
    table: Table,
    folder: PathBuf,
    stem: String,
    shape: Shape,
    fields: IndexSet<String>,
    fields_in_header: usize,
}

fn create(folder: &Path, stem: &str, shape: Shape, fields: &IndexSet<String>) -> Result<Table> {
    let times: &[&str] =
        if shape == Shape::Slice { &["Start_Timestamp", "End_Timestamp", "Unfinished"] } else { &["Timestamp"] };
    let header = ["Name", "Process_Id", "Thread_Id", "Track_Id"].iter().chain(times).copied();
    Table::create(folder, stem, QuoteStyle::Necessary, header.chain(fields.iter().map(String::as_str)))
}

impl KindFile {
    pub fn create(folder: &Path, stem: String, kind: &Kind, catalog: &Catalog) -> Result<Self> {
        let namesakes = catalog.kinds().filter(|(_, other)| (&other.name, other.shape) == (&kind.name, kind.shape));
        let fields: IndexSet<_> = namesakes.flat_map(|(_, it)| &it.fields).map(|field| field.name.clone()).collect();
        let table = create(folder, &stem, kind.shape, &fields)?;
        Ok(KindFile { table, folder: folder.into(), stem, shape: kind.shape, fields_in_header: fields.len(), fields })
    }

    pub fn write(&mut self, catalog: &Catalog, batch: &Batch) -> Result<()> {
        let (kind, table) = (catalog.kind(batch.kind), &mut self.table);
        self.fields.extend(kind.fields.iter().map(|field| field.name.clone()));
        let positions: Vec<_> = self.fields.iter().map(|name| kind.position(name)).collect();
        for row in batch.rows(kind) {
            let event = row.event();
            let (pid, tid) = os_ids(catalog, event.track);
            table.text(catalog.name(event.name)).optional(pid).optional(tid).integer(event.track.0);
            table.optional(event.timed.then_some(event.start_ns));
            if kind.shape == Shape::Slice {
                table.integer(event.end_ns()).text(if event.unfinished { "true" } else { "" });
            }
            positions.iter().for_each(|&position| _ = table.value(row.get(position), catalog));
            table.end_row()?;
        }
        Ok(())
    }

    /// If columns were added on the way, the file is written again with all of them.
    pub fn finish(self) -> Result<()> {
        self.table.finish()?;
        if self.fields.len() == self.fields_in_header {
            return Ok(());
        }
        let path = self.folder.join(format!("{}.csv", self.stem));
        let mut ragged = csv::ReaderBuilder::new().flexible(true).from_path(&path)?;
        std::fs::remove_file(path)?;
        let mut table = create(&self.folder, &self.stem, self.shape, &self.fields)?;
        table.copy_padded(&mut ragged)?;
        table.finish()
    }
}

/// The pid and tid that a track lies under.
pub fn os_ids(catalog: &Catalog, track: TrackId) -> (Option<i64>, Option<i64>) {
    (catalog.process_of(track).map(|(_, pid)| pid), catalog.thread_of(track).map(|(_, tid)| tid))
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
