//! Collectors in shared libraries, behind the C interface of `plugin-api/include/tracebus.h`.

mod decoder;
mod in_program;
mod in_recorder;
mod library;
mod settings;

use std::path::Path;

use anyhow::Result;
use serde_json::Value as Json;
use tracebus_plugin_api::{Collector, CollectorConfig, Configured, Launch, SettingsError, Sink};

pub use library::Loaded;

/// The collectors in a library.
pub fn load(path: &Path) -> Result<Vec<Loaded>> {
    library::open(path)
}

impl Loaded {
    pub fn schema(&self) -> Json {
        self.own_schema.clone().unwrap_or_else(|| settings::schema(&self.description, &self.settings))
    }

    pub fn configure(&self, table: &Json) -> Result<Configured, SettingsError> {
        let table = if self.own_schema.is_some() { table.clone() } else { settings::complete(&self.settings, table)? };
        self.check(&table)?;
        Ok(Configured::Collector(Box::new(Config { collector: self.clone(), settings: settings::as_text(&table) })))
    }
}

struct Config {
    collector: Loaded,
    /// Names and values, as `tracebus_host.setting` gives them.
    settings: Vec<(String, String)>,
}

impl CollectorConfig for Config {
    fn start(&self, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
        if self.collector.in_program { in_program::start(self, launch) } else { in_recorder::start(self, launch, sink) }
    }
}
