//! How plugins make themselves known.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::{CollectorConfig, ExporterConfig, ProgramCollector, Result, SettingsError, Source, schema_of};

/// The part that a plugin plays; also the table of a profile that it is configured in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Collector,
    Source,
    Exporter,
}

impl Part {
    pub const ALL: [Part; 3] = [Part::Collector, Part::Source, Part::Exporter];

    pub fn table(self) -> &'static str {
        match self {
            Part::Collector => "collectors",
            Part::Source => "sources",
            Part::Exporter => "exporters",
        }
    }
}

/// A plugin with its settings filled in.
pub enum Configured {
    Collector(Box<dyn CollectorConfig>),
    InProgram(Box<dyn ProgramCollector>),
    Source(Box<dyn Source>),
    Exporter(Box<dyn ExporterConfig>),
}

/// A plugin's entry in the registry. Its [`settings!`](crate::settings) struct is the plugin: listings, errors
/// and the profile schema all derive from that type.
///
/// ```
/// use tracebus_plugin_api::*;
///
/// settings! {
///     /// Says hello.
///     struct Hello {
///         /// Whom to greet.
///         name: String = "world".into(),
///     }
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
pub struct Plugin {
    pub name: &'static str,
    pub part: Part,
    pub(crate) in_program: bool,
    schema: fn() -> Json,
    configure: fn(&Json) -> Result<Configured, SettingsError>,
}

inventory::collect!(Plugin);

macro_rules! constructor {
    ($(#[$doc:meta])* $function:ident, $bound:ident, $part:ident, $variant:ident, $in_program:literal) => {
        $(#[$doc])*
        pub const fn $function<S: $bound + DeserializeOwned + JsonSchema + 'static>(name: &'static str) -> Self {
            Plugin {
                name,
                part: Part::$part,
                in_program: $in_program,
                schema: schema_of::<S>,
                configure: |settings| Ok(Configured::$variant(Box::new(SettingsError::parse::<S>(settings)?))),
            }
        }
    };
}

impl Plugin {
    constructor!(
        /// A collector that runs in the recorder.
        collector, CollectorConfig, Collector, Collector, false
    );
    constructor!(
        /// A collector that runs inside the program.
        in_program, ProgramCollector, Collector, InProgram, true
    );
    constructor!(
        /// A reader of files for `tracebus convert`.
        source, Source, Source, Source, false
    );
    constructor!(
        /// A writer of files; its name goes in `--format`.
        exporter, ExporterConfig, Exporter, Exporter, false
    );

    /// Every plugin linked into this program or library, in no order.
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

/// Runs a plugin's code, and turns its panic into an error.
#[inline]
pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic: Box<dyn Any + Send>| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
        anyhow::anyhow!("it panicked: {}", text.unwrap_or("no message"))
    })?
}
