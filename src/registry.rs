//! The plugins that this run can use.

use anyhow::{Result, bail};
use tracebus_plugin_api::{Part, Plugin};

pub struct Registry {
    /// By part, then name.
    plugins: Vec<Plugin>,
}

impl Registry {
    /// The plugins linked into this binary.
    pub fn linked() -> Result<Self> {
        let mut registry = Registry { plugins: Vec::new() };
        Plugin::registered().try_for_each(|plugin| registry.add(plugin.clone()))?;
        Ok(registry)
    }

    pub fn add(&mut self, plugin: Plugin) -> Result<()> {
        match self.plugins.binary_search_by(|known| (known.part, &known.name).cmp(&(plugin.part, &plugin.name))) {
            Ok(_) => bail!("two {} are named `{}`; rename or remove one", plugin.part.table(), plugin.name),
            Err(at) => self.plugins.insert(at, plugin),
        }
        Ok(())
    }

    pub fn of(&self, part: Part) -> impl Iterator<Item = &Plugin> {
        self.plugins.iter().filter(move |plugin| plugin.part == part)
    }

    pub fn names(&self, part: Part) -> impl Iterator<Item = &str> {
        self.of(part).map(|plugin| &*plugin.name)
    }

    pub fn find(&self, part: Part, name: &str) -> Option<&Plugin> {
        self.of(part).find(|plugin| plugin.name == name)
    }
}
