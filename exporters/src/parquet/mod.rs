//! The `parquet` exporter.
//!
//! A file's path holds its rank and its footer holds its columns, and an input may tell either only at its end. So
//! batches wait in a spool, and each file is then written in one go.

mod derived;
mod events;
mod spool;
mod table;

use std::path::{Path, PathBuf};

use foldhash::HashMap;
use regex_lite::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use tracebus_analysis::{Detail, Markers, Reader, STEP_MARKER, number_ranks};
use tracebus_plugin_api::kinds::{GPU_KERNEL, Kernel};
use tracebus_plugin_api::{
    Batch, Catalog, Exporter, ExporterConfig, Kind, Plugin, Result, Shape, Summary, TrackId, register, settings,
};

use crate::unique::{UniqueNames, stem_of};
use events::EventTable;
use spool::Spool;

settings! {
    /// Writes a table for each kind of event, and for steps and collectives, into parquet/TABLE/run=R/rank=N/.
    struct Settings {
        /// The R in the paths. Unset, it is the name of the job's output folder.
        run: Option<String> = None,
        /// The name of the ranges that are steps, as for --step-marker.
        step_marker: String = STEP_MARKER.into(),
        /// A regular expression for the ranges that are collectives, as for --collective-marker.
        /// Unset, they are those of MPI.
        collective_marker: Option<Pattern> = None,
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Pattern(#[schemars(with = "String")] Regex);

impl TryFrom<String> for Pattern {
    type Error = regex_lite::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Regex::new(&text).map(Pattern)
    }
}

register!(Plugin::exporter::<Settings>("parquet"));

impl ExporterConfig for Settings {
    fn open(&self, folder: &Path) -> Result<Box<dyn Exporter>> {
        let collective = self.collective_marker.clone().map(|pattern| pattern.0);
        Ok(Box::new(Parquet {
            folder: folder.join("parquet"),
            run: partition_value(self.run.as_deref().unwrap_or("0")),
            spool: Spool::new(folder)?,
            reader: Reader::new(Markers::new(Some(&self.step_marker), collective), Detail::Work),
        }))
    }
}

struct Parquet {
    folder: PathBuf,
    run: String,
    spool: Spool,
    reader: Reader,
}

impl Exporter for Parquet {
    fn write(&mut self, catalog: &Catalog, batch: &Batch) -> Result<()> {
        self.reader.take(catalog, batch);
        self.spool.add(catalog, batch)
    }

    fn finish(mut self: Box<Self>, catalog: &Catalog) -> Result<()> {
        let (timelines, summary) = (self.reader.finish(), Summary::of(catalog));
        let tables = event_tables(catalog);
        let mut parts = HashMap::<u32, usize>::default();
        for (host, rank) in ranks(catalog) {
            // A rank that is there twice has two files.
            let part = *parts.entry(rank).and_modify(|part| *part += 1).or_default();
            let path =
                |table: &str| self.folder.join(format!("{table}/run={}/rank={rank}/part-{part}.parquet", self.run));
            let own = &timelines[timelines.partition_point(|it| it.host < host)..];
            let own = &own[..own.partition_point(|it| it.host == host)];
            derived::write_steps(&path(derived::STEPS), catalog, own)?;
            derived::write_collectives(&path(derived::COLLECTIVES), catalog, own)?;
            derived::write_summary(&path(derived::SUMMARY), catalog.track(host), &summary)?;
            for (name, table) in &tables {
                let places = self.spool.places(host, &table.kinds);
                // Engines refuse a table with no file, and queries need this one.
                if !places.is_empty() || name == GPU_KERNEL {
                    table.write(
                        &path(name),
                        catalog,
                        places.into_iter().map(|place| self.spool.read(catalog, place)),
                    )?;
                }
            }
        }
        Ok(())
    }
}

/// With Hive's escapes, which the engines undo.
fn partition_value(text: &str) -> String {
    let is_plain = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || "._-".contains(c);
    text.chars().map(|c| if is_plain(c) { c.to_string() } else { format!("%{:02X}", c as u8) }).collect()
}

fn ranks(catalog: &Catalog) -> impl Iterator<Item = (TrackId, u32)> {
    let hosts = catalog.tracks().filter(|(_, track)| track.parent.is_none());
    let (hosts, ranks): (Vec<_>, Vec<_>) = hosts.map(|(id, track)| (id, track.rank())).unzip();
    hosts.into_iter().zip(number_ranks(&ranks))
}

/// A table for all kinds of one name and shape.
fn event_tables(catalog: &Catalog) -> Vec<(String, EventTable)> {
    let mut names = UniqueNames::default();
    [derived::STEPS, derived::COLLECTIVES, derived::SUMMARY].iter().for_each(|name| _ = names.claim(name, ""));
    let mut tables = indexmap::IndexMap::<(&str, Shape), (String, EventTable)>::new();
    let mut new_table = |kind: &Kind| (names.claim(&stem_of(catalog, kind), "._-"), EventTable::new(kind));
    tables.insert((GPU_KERNEL, Shape::Slice), new_table(&Kernel::kind()));
    for (id, kind) in catalog.kinds() {
        tables.entry((&kind.name, kind.shape)).or_insert_with(|| new_table(kind)).1.add(id, kind);
    }
    tables.into_values().collect()
}
