//! The `perfetto` exporter.
//!
//! Perfetto reads a slice as a begin and an end, and silently gives wrong durations if they come in the
//! wrong order. So events are encoded as they arrive (`encode`), sorted by track and time within a memory
//! budget (`sort`), given their ends and lanes (`sequence`), and compressed on all cores (`output`).

mod body;
mod descriptors;
mod encode;
mod fields;
mod flows;
mod gpu;
mod lanes;
mod output;
mod queues;
mod repeats;
mod samples;
mod sequence;
mod sort;
mod statistics;
mod wire;

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracebus_plugin_api::{Batch, Catalog, Exporter, ExporterConfig, Plugin, Result, register, settings};

use encode::Encoder;
use output::Output;
use sequence::Sequences;
use sort::Sorter;

settings! {
    /// Writes trace.pftrace, which ui.perfetto.dev opens.
    struct Settings {
        /// Every Perfetto version reads deflate. zstd is faster, but before v58 it shows as an empty trace.
        compression: Compression = Compression::Deflate,
        /// Writes kernels, copies and memsets as the GPU packets that Perfetto's kernel views read. Needs v55.
        native_gpu: bool = false,
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Compression {
    Deflate,
    Zstd,
    None,
}

register!(Plugin::exporter::<Settings>("perfetto"));

impl ExporterConfig for Settings {
    fn open(&self, folder: &Path) -> Result<Box<dyn Exporter>> {
        let output = Output::create(&folder.join("trace.pftrace"), self.compression)?;
        Ok(Box::new(Perfetto { encoder: Encoder::new(self.native_gpu), sorter: Sorter::new(folder)?, output }))
    }
}

struct Perfetto {
    encoder: Encoder,
    sorter: Sorter,
    output: Output,
}

impl Exporter for Perfetto {
    fn write(&mut self, catalog: &Catalog, batch: &Batch) -> Result<()> {
        self.encoder.encode(catalog, batch, &mut self.sorter);
        Ok(self.sorter.spill_if_full()?)
    }

    fn finish(self: Box<Self>, catalog: &Catalog) -> Result<()> {
        let Perfetto { encoder, sorter, mut output } = *self;
        // First, since our reader needs the metadata to place the tracks.
        statistics::write(catalog, encoder.span, &mut output)?;
        let pids = descriptors::write_all(catalog, &encoder.series, &mut output)?;
        let queues = queues::write_all(catalog, &encoder, &pids, &mut output)?;
        let mut sequences = Sequences::new(catalog, &encoder, &queues, &pids, &mut output);
        sequences.open_samples()?;
        sorter.merge(|item| sequences.write(item))?;
        sequences.close()?;
        Ok(output.finish()?)
    }
}
