//! The settings that a C collector declares in a table.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value as Json, json};
use tracebus_plugin_api::{SettingsError, Type};

#[derive(Clone)]
pub struct Setting {
    name: String,
    /// In JSON Schema's words.
    schema_type: &'static str,
    fits: fn(&Json) -> bool,
    expected: &'static str,
    default: Option<Json>,
    description: String,
}

impl Setting {
    pub fn new(name: String, type_code: u32, default: Option<String>, description: String) -> Result<Self> {
        ensure!(!["", "enabled"].contains(&name.as_str()), "a setting cannot be named {name:?}");
        let (schema_type, fits, expected): (_, fn(&Json) -> bool, _) = match Type::ALL.get(type_code as usize) {
            Some(Type::Int) => ("integer", Json::is_i64, "an integer"),
            Some(Type::Uint) => ("integer", Json::is_u64, "an integer of 0 or more"),
            Some(Type::Float) => ("number", Json::is_number, "a number"),
            Some(Type::Bool) => ("boolean", Json::is_boolean, "true or false"),
            Some(Type::Text) => ("string", Json::is_string, "a string"),
            _ => bail!("{name} must have the type INT, UINT, FLOAT, BOOL or TEXT"),
        };
        let parse = |text: String| {
            if schema_type == "string" { Some(text.into()) } else { serde_json::from_str(&text).ok().filter(fits) }
        };
        let default = default
            .map(|text| parse(text).with_context(|| format!("the default of {name} is not {expected}")))
            .transpose()?;
        Ok(Setting { name, schema_type, fits, expected, default, description })
    }
}

pub fn schema(description: &str, settings: &[Setting]) -> Json {
    let property = |it: &Setting| {
        (it.name.clone(), json!({"description": it.description, "type": it.schema_type, "default": it.default}))
    };
    let properties: Map<_, _> = settings.iter().map(property).collect();
    json!({"description": description, "type": "object", "properties": properties, "additionalProperties": false})
}

/// The table from the profile, checked, with the defaults added.
pub fn complete(settings: &[Setting], table: &Json) -> Result<Json, SettingsError> {
    let mut complete: Map<_, _> =
        settings.iter().filter_map(|it| Some((it.name.clone(), it.default.clone()?))).collect();
    for (key, value) in table.as_object().into_iter().flatten() {
        let message = match settings.iter().find(|setting| setting.name == *key) {
            Some(setting) if (setting.fits)(value) => {
                complete.insert(key.clone(), value.clone());
                continue;
            }
            Some(setting) => format!("invalid value: expected {}", setting.expected),
            // In serde's words, from which the profile makes its "did you mean".
            None => settings
                .iter()
                .fold(format!("unknown field `{key}`, expected"), |text, it| format!("{text} `{}`", it.name)),
        };
        return Err(SettingsError { path: vec![key.clone()], message });
    }
    Ok(complete.into())
}

/// Each value as text, and under the empty name all of them as JSON.
pub fn as_text(table: &Json) -> Vec<(String, String)> {
    let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let each = table.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), text(value)));
    each.chain([(String::new(), table.to_string())]).collect()
}
