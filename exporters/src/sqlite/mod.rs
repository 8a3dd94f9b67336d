//! The `sqlite` exporter. This thread prepares rows, and a second one runs SQLite.

mod counters;
mod events;
mod extdata;
mod gpu;
mod places;
mod rows;
mod schema;
mod tables;

use std::path::Path;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Sender, bounded};
use rusqlite::{Connection, OpenFlags, params};
use serde::Serialize;
use tracebus_plugin_api::anyhow::anyhow;
use tracebus_plugin_api::{Batch, Catalog, Exporter, ExporterConfig, Plugin, Result, Summary, register, settings};

use events::Events;
use rows::Rows;

settings! {
    /// Writes trace.db in AMD's rocpd schema 3, with a view of typed columns for each kind of event.
    struct Settings {}
}

register!(Plugin::exporter::<Settings>("sqlite"));

impl ExporterConfig for Settings {
    fn open(&self, folder: &Path) -> Result<Box<dyn Exporter>> {
        // No one else sees the file until it is whole. So it needs no journal, and no locks, which some
        // cluster file systems lack.
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        // SQLite takes a path that starts with `file:` for a URI.
        let path = std::path::absolute(folder.join("trace.db"))?;
        let database = Connection::open_with_flags_and_vfs(path, flags, "unix-none")?;
        database.set_prepared_statement_cache_capacity(64);
        database.execute_batch(
            "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
             PRAGMA foreign_keys = OFF; PRAGMA temp_store = MEMORY; BEGIN",
        )?;
        let suffix = schema::create(&database)?;
        let (sender, receiver) = bounded::<Vec<Rows>>(4);
        let inserter = thread::Builder::new()
            .name("sqlite".into())
            .spawn(move || receiver.iter().flatten().try_for_each(|rows| rows.insert(&database)).map(|()| database))?;
        Ok(Box::new(Sqlite { events: Events::new(&suffix), suffix, sender, inserter }))
    }
}

struct Sqlite {
    events: Events,
    suffix: String,
    sender: Sender<Vec<Rows>>,
    inserter: JoinHandle<Result<Connection>>,
}

impl Exporter for Sqlite {
    fn write(&mut self, catalog: &Catalog, batch: &Batch) -> Result<()> {
        // The inserter hangs up only after an error, which `finish` reports.
        if !self.inserter.is_finished() {
            _ = self.events.write(catalog, batch, |tables| self.sender.send(tables.take()));
        }
        Ok(())
    }

    fn finish(self: Box<Self>, catalog: &Catalog) -> Result<()> {
        let Sqlite { mut events, suffix, sender, inserter } = *self;
        _ = sender.send(events.tables.take());
        drop(sender);
        let database = inserter.join().map_err(|_| anyhow!("the inserting thread panicked"))??;
        events.places.update(catalog);
        events.places.write(&database, &suffix, catalog)?;
        events.kernel_counters.write(&database, &suffix, catalog)?;
        schema::create_kind_views(&database, catalog)?;
        write_definitions(&database, "tracebus_kind", catalog.kinds().map(|(_, kind)| kind))?;
        write_definitions(&database, "tracebus_track", catalog.tracks().map(|(_, track)| track))?;
        write_summary(&database, &Summary::of(catalog))?;
        database.execute_batch("COMMIT")?;
        Ok(database.close().map_err(|(_, error)| error)?)
    }
}

fn write_definitions(database: &Connection, table: &str, all: impl Iterator<Item = impl Serialize>) -> Result<()> {
    let mut insert = database.prepare(&format!("INSERT INTO {table} VALUES (?, ?)"))?;
    for (id, definition) in (0i64..).zip(all) {
        insert.execute(params![id, serde_json::to_string(&definition)?])?;
    }
    Ok(())
}

fn write_summary(database: &Connection, summary: &Summary) -> Result<()> {
    // SQLite's integers are signed.
    let count = |events: u64| i64::try_from(events).unwrap_or(i64::MAX);
    let values =
        params![summary.complete, count(summary.events()), count(summary.dropped()), serde_json::to_string(summary)?];
    database.execute("INSERT INTO tracebus_summary VALUES (?, ?, ?, ?)", values)?;
    for gap in &summary.gaps {
        let values = params![gap.collector, gap.reason, count(gap.dropped), gap.time_ns];
        database.execute("INSERT INTO tracebus_gaps VALUES (?, ?, ?, ?)", values)?;
    }
    Ok(())
}
