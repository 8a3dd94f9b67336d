//! Plugins that write events to files.

use std::path::Path;

use crate::{Batch, Catalog, Result};

/// The settings of an exporter, from its table in the profile.
pub trait ExporterConfig {
    /// Starts an export into an empty folder. Once [`Exporter::finish`] succeeds, what lies there moves to
    /// the output folder; after a failure it is removed.
    fn open(&self, folder: &Path) -> Result<Box<dyn Exporter>>;
}

/// A running export, on a thread of its own.
pub trait Exporter: Send {
    /// Takes events, in no order. Names of tracks may still change.
    fn write(&mut self, catalog: &Catalog, batch: &Batch) -> Result<()>;

    /// Completes the files. [`Summary::of`](crate::Summary::of) says whether the trace is whole.
    fn finish(self: Box<Self>, catalog: &Catalog) -> Result<()>;
}
