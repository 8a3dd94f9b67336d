//! The `folded` exporter.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use tracebus_plugin_api::kinds::sampled_stacks;
use tracebus_plugin_api::{Batch, Catalog, Exporter, ExporterConfig, Plugin, Result, StackId, register, settings};

settings! {
    /// Writes stacks.folded: each sampled stack with its count, as flame graph tools read them.
    struct Settings {}
}

register!(Plugin::exporter::<Settings>("folded"));

impl ExporterConfig for Settings {
    fn open(&self, folder: &Path) -> Result<Box<dyn Exporter>> {
        Ok(Box::new(Folded { path: folder.join("stacks.folded"), counts: HashMap::default() }))
    }
}

struct Folded {
    path: PathBuf,
    counts: HashMap<StackId, u64>,
}

impl Exporter for Folded {
    fn write(&mut self, catalog: &Catalog, batch: &Batch) -> Result<()> {
        sampled_stacks(catalog, batch).for_each(|stack| *self.counts.entry(stack).or_default() += 1);
        Ok(())
    }

    fn finish(self: Box<Self>, catalog: &Catalog) -> Result<()> {
        // Stacks that differ only in their source lines become one.
        let mut lines = BTreeMap::<Vec<&str>, u64>::new();
        for (stack, count) in self.counts {
            let mut functions: Vec<_> = catalog.stack(stack).map(|(_, frame)| frame.function.as_str()).collect();
            functions.reverse();
            *lines.entry(functions).or_default() += count;
        }
        let mut file = BufWriter::new(File::create(self.path)?);
        for (functions, count) in lines {
            // The format has no way to quote its separators.
            let plain = functions.iter().map(|name| name.replace(';', ",").replace(char::is_control, " "));
            writeln!(file, "{} {count}", plain.collect::<Vec<_>>().join(";"))?;
        }
        Ok(file.flush()?)
    }
}
