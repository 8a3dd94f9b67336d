//! The `csv` exporter.

mod counters;
mod generic;
mod rocprof;
mod statistics;
mod table;

use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use tracebus_plugin_api::{Batch, Catalog, Exporter, ExporterConfig, Plugin, Result, Shape, register, settings};

use crate::unique::{UniqueNames, stem_of};
use generic::KindFile;
use rocprof::GpuFiles;

settings! {
    /// Writes a file for each kind of event into csv/. GPU kinds get rocprofv3's names and headers.
    struct Settings {}
}

register!(Plugin::exporter::<Settings>("csv"));

impl ExporterConfig for Settings {
    fn open(&self, folder: &Path) -> Result<Box<dyn Exporter>> {
        let folder = folder.join("csv");
        std::fs::create_dir(&folder)?;
        let mut names = UniqueNames::default();
        rocprof::FILE_STEMS
            .iter()
            .chain(&[counters::STEM, "summary", "tracks"])
            .for_each(|stem| _ = names.claim(stem, "_"));
        Ok(Box::new(Csv { gpu: GpuFiles::new(&folder), folder, names, tables: HashMap::default() }))
    }
}

struct Csv {
    folder: PathBuf,
    gpu: GpuFiles,
    names: UniqueNames,
    tables: HashMap<(String, Shape), KindFile>,
}

impl Exporter for Csv {
    fn write(&mut self, catalog: &Catalog, batch: &Batch) -> Result<()> {
        if self.gpu.write(catalog, batch)? {
            return Ok(());
        }
        let kind = catalog.kind(batch.kind);
        let file = match self.tables.entry((kind.name.clone(), kind.shape)) {
            Entry::Occupied(file) => file.into_mut(),
            Entry::Vacant(place) => place.insert(KindFile::create(
                &self.folder,
                self.names.claim(&stem_of(catalog, kind), "._-"),
                kind,
                catalog,
            )?),
        };
        file.write(catalog, batch)
    }

    fn finish(self: Box<Self>, catalog: &Catalog) -> Result<()> {
        self.tables.into_values().try_for_each(KindFile::finish)?;
        self.gpu.finish(catalog)?;
        generic::write_tracks(&self.folder, catalog)?;
        generic::write_summary(&self.folder, catalog)
    }
}
