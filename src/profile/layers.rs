//! A profile, the ones it extends and each `--set`, merged, with the place that every key came from.

use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::{Error, Result, anyhow, bail};
use foldhash::HashMap;
use serde_json::{Map, Value as Json};
use toml::de::{DeTable, DeValue};
use tracebus_plugin_api::{Part, SettingsError};

use super::BUILT_IN;
use crate::text::{read_file, suggest};

const MAX_EXTENDS: usize = 32;

struct Source {
    /// As messages show it.
    name: String,
    text: String,
    /// What its paths are relative to.
    folder: PathBuf,
}

#[derive(Clone)]
struct Place {
    source: usize,
    key: Range<usize>,
    value: Range<usize>,
}

pub struct Layers {
    sources: Vec<Source>,
    merged: Json,
    places: HashMap<Vec<String>, Place>,
    /// The `plugins` of all layers: unlike other lists, they add up.
    libraries: Vec<(PathBuf, Place)>,
}

impl Layers {
    pub fn load(profile: &str, settings: &[String]) -> Result<Self> {
        let mut layers = Layers {
            sources: Vec::new(),
            merged: Map::new().into(),
            places: HashMap::default(),
            libraries: Vec::new(),
        };
        let source = find(profile, Path::new("")).map_err(|(message, help)| anyhow!("{message}; {help}"))?;
        layers.add_profile(source, &mut Vec::new())?;
        for setting in settings {
            let Some((key, value)) = setting.split_once('=') else {
                bail!("--set {setting}: a value is missing; write KEY=VALUE, as in collectors.locks.mode=all");
            };
            // A value that is not TOML is a string, so that the shell needs no second pair of quotes.
            let text = match DeValue::parse(value.trim()) {
                Ok(parsed) if !parsed.get_ref().is_datetime() => format!("{key} = {value}"),
                _ => format!("{key} = {}", toml::Value::from(value)),
            };
            let (index, table) = layers.parse(Source { name: "--set".to_owned(), text, folder: PathBuf::new() })?;
            layers.merge(index, table);
            if key.trim() == "extends" {
                return Err(layers.fault_in_key(
                    &["extends"],
                    "--set cannot change what a profile extends",
                    "use --profile",
                ));
            }
        }
        Ok(layers)
    }

    pub fn merged(&self) -> &Json {
        &self.merged
    }

    /// Whether no layer after the built-in `default` names this collector.
    pub fn is_left_to_default(&self, collector: &str) -> bool {
        let place = self.places.get(&[Part::Collector.table().to_owned(), collector.to_owned()][..]);
        place.is_some_and(|place| self.sources[place.source].text == BUILT_IN[0].1)
    }

    /// Calls `load` with each library, and places its error.
    pub fn load_libraries(&self, mut load: impl FnMut(&Path) -> Result<()>) -> Result<()> {
        self.libraries.iter().try_for_each(|(path, place)| {
            load(path).map_err(|error| {
                let message = format!("cannot load the plugin {}: {error:#}", path.display());
                render(
                    &self.sources[place.source],
                    place.value.clone(),
                    &message,
                    "a plugin's path is relative to the profile that names it",
                )
            })
        })
    }

    fn add_profile(&mut self, source: Source, chain: &mut Vec<PathBuf>) -> Result<()> {
        let identity = Path::new(&source.name).canonicalize().unwrap_or_else(|_| source.name.clone().into());
        if chain.contains(&identity) || chain.len() > MAX_EXTENDS {
            let message = format!("this leads back to {}, or through more than {MAX_EXTENDS} profiles", source.name);
            return Err(self.fault_in_value(&["extends"], &message, "remove `extends` from one of them"));
        }
        chain.push(identity);
        let (index, mut table) = self.parse(source)?;
        if let Some(Json::String(base)) = table.get("extends") {
            self.note_places(index);
            let base = find(base, &self.sources[index].folder);
            self.add_profile(
                base.map_err(|(message, help)| self.fault_in_value(&["extends"], &message, &help))?,
                chain,
            )?;
        }
        for part in Part::ALL {
            // A table turns its plugin on, even if the base turned it off.
            let plugins =
                table.get_mut(part.table()).and_then(Json::as_object_mut).into_iter().flat_map(Map::values_mut);
            plugins
                .filter_map(Json::as_object_mut)
                .for_each(|plugin| _ = plugin.entry("enabled").or_insert(true.into()));
        }
        self.merge(index, table);
        Ok(())
    }

    fn parse(&mut self, source: Source) -> Result<(usize, Json)> {
        let parsed = toml::from_str(&source.text).map_err(|error| {
            render(&source, error.span().unwrap_or_default(), error.message(), "a profile is TOML; strings need quotes")
        })?;
        self.sources.push(source);
        Ok((self.sources.len() - 1, parsed))
    }

    fn merge(&mut self, source: usize, table: Json) {
        fn overlay(base: &mut Json, layer: Json) {
            match (base, layer) {
                (Json::Object(base), Json::Object(layer)) => {
                    layer.into_iter().for_each(|(key, value)| overlay(base.entry(key).or_insert(Json::Null), value));
                }
                (base, layer) => *base = layer,
            }
        }
        self.note_places(source);
        for path in table["plugins"].as_array().into_iter().flatten().filter_map(Json::as_str) {
            self.libraries
                .push((self.sources[source].folder.join(path), self.places[&["plugins".to_owned()][..]].clone()));
        }
        overlay(&mut self.merged, table);
    }

    fn note_places(&mut self, source: usize) {
        fn walk(table: &DeTable, path: &[String], source: usize, places: &mut HashMap<Vec<String>, Place>) {
            for (key, value) in table {
                let path = [path, &[key.get_ref().to_string()]].concat();
                value.get_ref().as_table().into_iter().for_each(|inner| walk(inner, &path, source, places));
                places.insert(path, Place { source, key: key.span(), value: value.span() });
            }
        }
        if let Ok(table) = DeTable::parse(&self.sources[source].text) {
            walk(table.get_ref(), &[], source, &mut self.places);
        }
    }

    pub fn fault_in_key(&self, path: &[&str], message: &str, help: &str) -> Error {
        self.fault(path, |place| place.key, message, help)
    }

    pub fn fault_in_value(&self, path: &[&str], message: &str, help: &str) -> Error {
        self.fault(path, |place| place.value, message, help)
    }

    /// Places an error in the table at `table`. `more_keys` are valid there although its owner does not know them.
    pub fn explain(&self, table: &[&str], error: SettingsError, more_keys: &[&str]) -> Error {
        let path: Vec<&str> = table.iter().copied().chain(error.path.iter().map(String::as_str)).collect();
        // serde words these as: unknown field `a`, expected one of `b`, `c`
        let mut quoted = error.message.split('`').skip(1).step_by(2);
        match (error.message.split(" `").next(), quoted.next()) {
            (Some("unknown field"), Some(key)) => {
                let help = suggest(key, quoted.chain(more_keys.iter().copied()));
                self.fault_in_key(&path, &format!("there is no setting `{key}` here"), &help)
            }
            (Some("unknown variant"), Some(value)) => self.fault_in_value(
                &path,
                &format!("`{value}` is not a value of this setting"),
                &suggest(value, quoted),
            ),
            _ => self.fault_in_value(&path, &error.message, "`tracebus list` shows every setting"),
        }
    }

    fn fault(&self, path: &[&str], span: impl Fn(Place) -> Range<usize>, message: &str, help: &str) -> Error {
        let path: Vec<String> = path.iter().map(|&key| key.to_owned()).collect();
        match (1..=path.len()).rev().find_map(|length| self.places.get(&path[..length])) {
            Some(place) => render(&self.sources[place.source], span(place.clone()), message, help),
            None => anyhow!("{}: {message}; {help}", path.join(".")),
        }
    }
}

/// A built-in profile, or a file. The error is a message and the next step.
fn find(name: &str, folder: &Path) -> Result<Source, (String, String)> {
    if let Some((name, text)) = BUILT_IN.iter().find(|profile| profile.0 == name) {
        return Ok(Source { name: format!("<built-in {name}>"), text: (*text).to_owned(), folder: PathBuf::new() });
    }
    let path = folder.join(name);
    if !path.exists() && !name.contains(['/', '.']) {
        return Err((format!("there is no profile `{name}`"), suggest(name, BUILT_IN.map(|profile| profile.0))));
    }
    let text = read_file(&path)
        .map_err(|error| (format!("{error:#}"), "name a TOML file or a built-in profile".to_owned()))?;
    Ok(Source { name: path.display().to_string(), text, folder: path.parent().unwrap_or(folder).to_owned() })
}

fn render(source: &Source, span: Range<usize>, message: &str, help: &str) -> Error {
    let snippet = Snippet::source(&source.text).path(&source.name).annotation(AnnotationKind::Primary.span(span));
    let report = Level::ERROR.primary_title(message).element(snippet).element(Level::HELP.message(help));
    anyhow!("{}", Renderer::plain().render(&[report]).trim_start_matches("error: "))
}
