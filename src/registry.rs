//! The plugins that this run can use: those linked in, and those that the profile loads.

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::Value as Json;
use tracebus_plugin_api::{Configured, Part, Plugin, SettingsError};

use crate::loaded::{self, Loaded};

pub enum Entry {
    Linked(&'static Plugin),
    Loaded(Loaded),
}

impl Entry {
    pub fn name(&self) -> &str {
        self.key().1
    }

    pub fn schema(&self) -> Json {
        match self {
            Entry::Linked(plugin) => plugin.schema(),
            Entry::Loaded(collector) => collector.schema(),
        }
    }

    pub fn configure(&self, settings: &Json) -> Result<Configured, SettingsError> {
        match self {
            Entry::Linked(plugin) => plugin.configure(settings),
            Entry::Loaded(collector) => collector.configure(settings),
        }
    }

    fn key(&self) -> (Part, &str) {
        match self {
            Entry::Linked(plugin) => (plugin.part, plugin.name),
            Entry::Loaded(collector) => (Part::Collector, &collector.name),
        }
    }

    fn origin(&self) -> String {
        match self {
            Entry::Linked(_) => "this tracebus".to_owned(),
            Entry::Loaded(collector) => collector.path.display().to_string(),
        }
    }
}

pub struct Registry {
    /// By part, then name.
    entries: Vec<Entry>,
}

impl Registry {
    pub fn linked() -> Result<Self> {
        let mut registry = Registry { entries: Vec::new() };
        Plugin::registered().try_for_each(|plugin| registry.add(Entry::Linked(plugin)))?;
        Ok(registry)
    }

    /// Adds the collectors of a library, unless it was loaded before, and returns their names.
    pub fn load(&mut self, path: &Path) -> Result<Vec<String>> {
        let mut collectors = loaded::load(path)?;
        collectors
            .retain(|new| !self.entries.iter().any(|it| matches!(it, Entry::Loaded(known) if known.path == new.path)));
        let names = collectors.iter().map(|collector| collector.name.clone()).collect();
        collectors.into_iter().try_for_each(|collector| self.add(Entry::Loaded(collector)))?;
        Ok(names)
    }

    fn add(&mut self, entry: Entry) -> Result<()> {
        let (part, name) = entry.key();
        match self.entries.binary_search_by(|known| known.key().cmp(&(part, name))) {
            Ok(at) => bail!(
                "`{name}` is already the name of one of the {} in {}; rename it",
                part.table(),
                self.entries[at].origin()
            ),
            Err(at) => self.entries.insert(at, entry),
        }
        Ok(())
    }

    pub fn of(&self, part: Part) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.key().0 == part)
    }

    pub fn names(&self, part: Part) -> impl Iterator<Item = &str> {
        self.of(part).map(Entry::name)
    }

    pub fn find(&self, part: Part, name: &str) -> Option<&Entry> {
        self.of(part).find(|entry| entry.name() == name)
    }
}
