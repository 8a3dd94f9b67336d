//! Profiles: what to collect and what to write. Everything is checked here, before the program starts.

mod capture;
mod layers;
mod placeholders;
mod schema;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value as Json};
use tracebus_analysis::Markers;
use tracebus_collectors::functions;
use tracebus_plugin_api::{CollectorConfig, Configured, ExporterConfig, Part, SettingsError, Source};

pub use capture::{Capture, OnFull, Start};
pub use schema::schema;

use crate::cli::Options;
use crate::launcher;
use crate::registry::Registry;
use crate::text::suggest;
use layers::Layers;

/// The files of `configs/`. The first line of each says what it is for.
pub const BUILT_IN: [(&str, &str); 8] = [
    ("default", include_str!("../../configs/default.toml")),
    ("armnn", include_str!("../../configs/armnn.toml")),
    ("cpu", include_str!("../../configs/cpu.toml")),
    ("gpu", include_str!("../../configs/gpu.toml")),
    ("locks", include_str!("../../configs/locks.toml")),
    ("gpu-counters", include_str!("../../configs/gpu-counters.toml")),
    ("pc-sampling", include_str!("../../configs/pc-sampling.toml")),
    ("thread-trace", include_str!("../../configs/thread-trace.toml")),
];

/// A tracebus profile.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Document {
    /// A built-in profile or a file, relative to this one, whose settings this one overrides.
    #[allow(dead_code, reason = "the layers have already followed it")]
    extends: Option<String>,
    /// Shared libraries with more collectors, relative to this file. Loading one turns its collectors on.
    #[allow(dead_code, reason = "the layers know what each is relative to")]
    plugins: Vec<PathBuf>,
    output: Output,
    capture: Capture,
    view: Viewer,
    /// A table turns a collector on; `enabled = false` turns an inherited one off.
    collectors: IndexMap<String, Map<String, Json>>,
    /// The settings of file readers. All are on, unless `enabled = false`.
    sources: IndexMap<String, Map<String, Json>>,
    /// A table turns an exporter on; `enabled = false` turns an inherited one off.
    exporters: IndexMap<String, Map<String, Json>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Output {
    /// The output folder. It may hold %pid%, %hostname%, %rank%, %job%, %env{NAME}% and %q{NAME}%.
    dir: Option<PathBuf>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Viewer {
    /// A folder with a copy of the Perfetto UI, which `tracebus view` serves in place of ui.perfetto.dev.
    ui: Option<PathBuf>,
}

pub struct Profile {
    pub output_dir: Option<PathBuf>,
    /// Its placeholders give each rank of a job another folder.
    pub output_differs_by_rank: bool,
    pub ui: Option<PathBuf>,
    pub markers: Markers,
    pub capture: Capture,
    pub collectors: Vec<(String, Box<dyn CollectorConfig>)>,
    /// The collectors that only the profile `default` names. It leaves out what the machine lacks.
    pub optional: Vec<String>,
    /// Runs without being asked for, and is listed only if it has events.
    pub standby: Option<(String, Box<dyn CollectorConfig>)>,
    pub sources: Vec<(String, Box<dyn Source>)>,
    pub exporters: Vec<(String, Box<dyn ExporterConfig>)>,
}

impl Profile {
    pub fn load(options: &Options) -> Result<Self> {
        let (layers, mut document, registry) = read(&options.profile, &options.settings)?;
        registry.names(Part::Source).for_each(|name| _ = document.sources.entry(name.to_owned()).or_default());
        select_exporters(&mut document.exporters, &options.formats, &registry)?;
        if let Some([key, fault, remedy]) = document.capture.fault() {
            return Err(layers.fault_in_value(&["capture", key], fault, remedy));
        }
        let output_dir = match (&options.output, &document.output.dir) {
            (Some(dir), _) => Some(
                placeholders::expand(dir).map_err(|fault| anyhow!("-o {}: {}; {}", dir.display(), fault.0, fault.1))?,
            ),
            (None, Some(dir)) => Some(
                placeholders::expand(dir)
                    .map_err(|fault| layers.fault_in_value(&["output", "dir"], &fault.0, &fault.1))?,
            ),
            (None, None) => None,
        };
        let pattern = options.output.as_deref().or(document.output.dir.as_deref());
        if let Some(table) = document.exporters.get_mut("parquet") {
            complete_parquet(table, options, pattern);
        }
        let mut profile = Profile {
            output_dir,
            output_differs_by_rank: pattern.is_some_and(placeholders::differs_by_rank),
            ui: document.view.ui,
            markers: Markers::new(options.markers.step_marker.as_deref(), options.markers.collective_marker.clone()),
            capture: document.capture,
            collectors: Vec::new(),
            optional: document.collectors.keys().filter(|name| layers.is_left_to_default(name)).cloned().collect(),
            standby: (!document.collectors.contains_key(functions::NAME))
                .then(|| (functions::NAME.to_owned(), Box::new(functions::RewrittenOnly) as _)),
            sources: Vec::new(),
            exporters: Vec::new(),
        };
        for (part, tables) in [
            (Part::Collector, document.collectors.clone()),
            (Part::Source, document.sources),
            (Part::Exporter, document.exporters),
        ] {
            for (name, table) in tables {
                match configure(&layers, &registry, part, &name, table)? {
                    Some(Configured::Collector(collector)) => profile.collectors.push((name, collector)),
                    Some(Configured::Exporter(exporter)) => profile.exporters.push((name, exporter)),
                    Some(Configured::Source(source)) => profile.sources.push((name, source)),
                    Some(Configured::InProgram(_)) => {
                        bail!("{name} runs inside the program, so it must be loaded under `plugins`, not linked")
                    }
                    None => {}
                }
            }
        }
        profile.add_companions(&document.collectors, &layers, &registry)?;
        Ok(profile)
    }

    fn add_companions(
        &mut self,
        tables: &IndexMap<String, Map<String, Json>>,
        layers: &Layers,
        registry: &Registry,
    ) -> Result<()> {
        let needs =
            self.collectors.iter().flat_map(|(name, it)| it.companions().iter().map(|&needed| (name.clone(), needed)));
        for (name, needed) in needs.collect::<Vec<_>>() {
            if self.collectors.iter().all(|(running, _)| running != needed) {
                let table = tables.get(needed).cloned().unwrap_or_default();
                let Some(Configured::Collector(collector)) =
                    configure(layers, registry, Part::Collector, needed, table)?
                else {
                    let message = format!("{name} cannot run without {needed}");
                    return Err(layers.fault_in_value(&["collectors", needed, "enabled"], &message, "leave it on"));
                };
                self.collectors.push((needed.to_owned(), collector));
            }
        }
        Ok(())
    }
}

/// The linked plugins, and those that a profile loads.
pub fn registry(profile: &str) -> Result<Registry> {
    Ok(read(profile, &[])?.2)
}

fn read(profile: &str, settings: &[String]) -> Result<(Layers, Document, Registry)> {
    let layers = Layers::load(profile, settings)?;
    let mut document: Document =
        SettingsError::parse(layers.merged()).map_err(|error| layers.explain(&[], error, &[]))?;
    let mut registry = Registry::linked()?;
    layers.load_libraries(|path| {
        registry.load(path)?.into_iter().for_each(|name| _ = document.collectors.entry(name).or_default());
        Ok(())
    })?;
    Ok((layers, document, registry))
}

/// Gives the Parquet exporter what only the command line knows.
fn complete_parquet(table: &mut Map<String, Json>, options: &Options, output_pattern: Option<&Path>) {
    let run = output_pattern.and_then(placeholders::job_folder).unwrap_or_else(launcher::job);
    table.entry("run").or_insert(run.to_string_lossy().into());
    let collective = options.markers.collective_marker.as_ref().map(|pattern| pattern.as_str());
    for (key, value) in [("step_marker", options.markers.step_marker.as_deref()), ("collective_marker", collective)] {
        table.extend(value.map(|value| (key.to_owned(), value.into())));
    }
}

/// `--format` decides which exporters run; their settings still come from the profile.
fn select_exporters(
    tables: &mut IndexMap<String, Map<String, Json>>,
    formats: &[String],
    registry: &Registry,
) -> Result<()> {
    if formats.is_empty() {
        if tables.is_empty() {
            tables.insert("perfetto".to_owned(), Map::new());
        }
        return Ok(());
    }
    for format in formats.iter().filter(|_| formats != ["none"]) {
        ensure!(format != "none", "--format none cannot be combined with other formats");
        let known = registry.find(Part::Exporter, format).is_some();
        ensure!(
            known,
            "--format: there is no exporter `{format}`; {}",
            suggest(format, registry.names(Part::Exporter))
        );
        tables.entry(format.clone()).or_default();
    }
    tables.iter_mut().for_each(|(name, table)| _ = table.insert("enabled".to_owned(), formats.contains(name).into()));
    Ok(())
}

/// `None` if the plugin is turned off. Its settings are checked even so.
fn configure(
    layers: &Layers,
    registry: &Registry,
    part: Part,
    name: &str,
    mut table: Map<String, Json>,
) -> Result<Option<Configured>> {
    let path = [part.table(), name];
    let Some(plugin) = registry.find(part, name) else {
        let message = format!("`{name}` is not one of the {}", part.table());
        return Err(layers.fault_in_key(&path, &message, &suggest(name, registry.names(part))));
    };
    let enabled = table.shift_remove("enabled").map_or(Some(true), |value| value.as_bool());
    let enabled = enabled.ok_or_else(|| {
        layers.fault_in_value(&[part.table(), name, "enabled"], "this is not a boolean", "use true or false")
    })?;
    let configured = plugin.configure(&table.into()).map_err(|error| layers.explain(&path, error, &["enabled"]))?;
    Ok(enabled.then_some(configured))
}
