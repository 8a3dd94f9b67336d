//! A plugin's table in the profile.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

/// Declares a plugin's settings, each with its default. The doc comments become the text of `tracebus list` and
/// of the profile schema, and a key that is not declared is refused with its file and line.
///
/// ```
/// tracebus_plugin_api::settings! {
///     /// Watches a queue.
///     struct Settings {
///         /// How often to look.
///         period_ms: u64 = 100,
///         /// Only this queue, if set.
///         only: Option<String> = None,
///     }
/// }
///
/// assert_eq!(Settings::default().period_ms, 100);
/// ```
///
/// Any type that derives `serde::Deserialize` and `schemars::JsonSchema` does as well.
#[macro_export]
macro_rules! settings {
    ($(#[$about:meta])* $visibility:vis struct $name:ident {
        $($(#[$doc:meta])* $field_visibility:vis $field:ident: $type:ty = $default:expr),* $(,)?
    }) => {
        #[derive(Clone, $crate::serde::Deserialize, $crate::schemars::JsonSchema)]
        #[serde(crate = "tracebus_plugin_api::serde", default, deny_unknown_fields)]
        #[schemars(crate = "tracebus_plugin_api::schemars")]
        $(#[$about])*
        $visibility struct $name {
            $($(#[$doc])* $field_visibility $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                $name { $($field: $default,)* }
            }
        }
    };
}

/// A length of time with its unit.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Json")]
#[schemars(inline, !try_from, with = "String")]
pub struct Time {
    pub ns: i64,
}

impl TryFrom<Json> for Time {
    type Error = String;

    fn try_from(value: Json) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let time =
            humantime::parse_duration(&text).map_err(|error| format!("{error}; write a time as in \"500ms\""))?;
        // Longer than any run, and safe to add to a time.
        Ok(Time { ns: time.as_nanos().min(1 << 60) as i64 })
    }
}

/// Why a table of settings was refused.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct SettingsError {
    /// The keys that lead to the fault, from which the host finds the file and line.
    pub path: Vec<String>,
    pub message: String,
}

impl SettingsError {
    /// Reads settings, keeping the path of the first fault.
    pub fn parse<T: DeserializeOwned>(settings: &Json) -> Result<T, SettingsError> {
        serde_path_to_error::deserialize(settings).map_err(|error| SettingsError {
            path: error.path().iter().map(|key| key.to_string().trim_matches(['[', ']']).to_owned()).collect(),
            message: error.into_inner().to_string(),
        })
    }
}

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.path.join("."), self.message)
    }
}

impl std::error::Error for SettingsError {}

/// A schema with no references, so that it can be placed inside another.
pub fn schema_of<T: JsonSchema>() -> Json {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings.into_generator().into_root_schema_for::<T>().to_value()
}
