//! `tracebus list`. What it says of a plugin comes from the schema of its settings.

use std::fmt::Write;

use anyhow::Result;
use serde_json::Value as Json;
use tracebus_plugin_api::Part;

use crate::cli::Topic;
use crate::profile::{self, BUILT_IN};
use crate::text;

pub fn run(topic: Option<Topic>, profile: &str) -> Result<u8> {
    let registry = profile::registry(profile)?;
    if topic == Some(Topic::Schema) {
        return text::print(&format!("{:#}\n", profile::schema(&registry))).map(|()| 0);
    }
    if topic == Some(Topic::Counters) {
        return text::print(&tracebus_collectors::gpu::list_counters()?).map(|()| 0);
    }
    let wanted = |this: Topic| topic.is_none_or(|topic| topic == this);
    let mut out = String::new();
    for (this, part) in
        [(Topic::Collectors, Part::Collector), (Topic::Sources, Part::Source), (Topic::Exporters, Part::Exporter)]
    {
        if wanted(this) {
            writeln!(out, "{}:", part.table())?;
            registry.of(part).try_for_each(|plugin| describe(plugin.name(), &plugin.schema(), &mut out))?;
        }
    }
    if wanted(Topic::Profiles) {
        writeln!(out, "profiles:")?;
        for (name, contents) in BUILT_IN {
            writeln!(out, "  {name:<14} {}", contents.lines().next().unwrap_or_default().trim_start_matches("# "))?;
        }
    }
    text::print(&out).map(|()| 0)
}

fn describe(name: &str, schema: &Json, out: &mut String) -> Result<()> {
    let about = |schema: &Json| text::printable(&schema["description"].as_str().unwrap_or_default().replace('\n', " "));
    writeln!(out, "  {:<14} {}", text::printable(name), about(schema))?;
    for (key, setting) in schema["properties"].as_object().into_iter().flatten() {
        let default =
            if setting["default"].is_null() { "(not set)".to_owned() } else { setting["default"].to_string() };
        let variants = setting["oneOf"].as_array().into_iter().flatten().map(|variant| &variant["const"]);
        let choices: Vec<_> =
            setting["enum"].as_array().into_iter().flatten().chain(variants).filter_map(Json::as_str).collect();
        let choices = if choices.is_empty() { String::new() } else { format!("  [{}]", choices.join(", ")) };
        writeln!(out, "      {}", text::printable(&format!("{key} = {default}{choices}")))?;
        if setting["description"].is_string() {
            writeln!(out, "          {}", about(setting))?;
        }
    }
    Ok(())
}
