//! How plugins make themselves known.

use std::borrow::Cow;
use std::fmt;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::{CollectorConfig, ExporterConfig};

/// The part that a plugin plays; also the table of a profile that it is configured in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Collector,
    Exporter,
}

impl Part {
    pub const ALL: [Part; 2] = [Part::Collector, Part::Exporter];

    pub fn table(self) -> &'static str {
        match self {
            Part::Collector => "collectors",
            Part::Exporter => "exporters",
        }
    }
}

/// A plugin with its settings filled in.
pub enum Configured {
    Collector(Box<dyn CollectorConfig>),
    Exporter(Box<dyn ExporterConfig>),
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

/// A plugin's entry in the registry. Its settings struct is the plugin: listings, errors and the profile
/// schema all derive from that type and its doc comments.
///
/// ```
/// use tracebus_plugin_api::*;
///
/// /// Says hello.
/// #[derive(Default, serde::Deserialize, schemars::JsonSchema)]
/// #[serde(default, deny_unknown_fields)]
/// struct Hello {
///     /// Whom to greet.
///     name: String,
/// }
///
/// struct Idle;
/// impl Collector for Idle {}
///
/// impl CollectorConfig for Hello {
///     fn start(&self, _: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
///         sink.note(format!("hello, {}", self.name));
///         Ok(Box::new(Idle))
///     }
/// }
///
/// register!(Plugin::collector::<Hello>("hello"));
///
/// fn main() {
///     assert!(Plugin::registered().any(|plugin| plugin.name == "hello"));
/// }
/// ```
#[derive(Clone)]
pub struct Plugin {
    pub name: Cow<'static, str>,
    pub part: Part,
    schema: fn() -> Json,
    configure: fn(&Json) -> Result<Configured, SettingsError>,
}

inventory::collect!(Plugin);

impl Plugin {
    pub const fn collector<C>(name: &'static str) -> Self
    where
        C: CollectorConfig + DeserializeOwned + JsonSchema + 'static,
    {
        Plugin {
            name: Cow::Borrowed(name),
            part: Part::Collector,
            schema: schema_of::<C>,
            configure: |settings| Ok(Configured::Collector(Box::new(SettingsError::parse::<C>(settings)?))),
        }
    }

    pub const fn exporter<C>(name: &'static str) -> Self
    where
        C: ExporterConfig + DeserializeOwned + JsonSchema + 'static,
    {
        Plugin {
            name: Cow::Borrowed(name),
            part: Part::Exporter,
            schema: schema_of::<C>,
            configure: |settings| Ok(Configured::Exporter(Box::new(SettingsError::parse::<C>(settings)?))),
        }
    }

    /// Every plugin linked into this program, in no order.
    pub fn registered() -> impl Iterator<Item = &'static Plugin> {
        inventory::iter::<Plugin>.into_iter()
    }

    /// The JSON Schema of its settings.
    pub fn schema(&self) -> Json {
        (self.schema)()
    }

    pub fn configure(&self, settings: &Json) -> Result<Configured, SettingsError> {
        (self.configure)(settings)
    }
}

/// A schema with no references, so that it can be placed inside another.
pub fn schema_of<T: JsonSchema>() -> Json {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings.into_generator().into_root_schema_for::<T>().to_value()
}
