//! The settings that choose kernels. They are checked here, and applied by the agent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tracebus_agent::gpu::selection::{parse_launches, parse_pattern};

/// A regular expression that is searched for in a kernel's name and symbol.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, !try_from, with = "String")]
pub struct Kernels(pub(super) String);

impl TryFrom<String> for Kernels {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_pattern(&text).map(|_| Kernels(text))
    }
}

/// Launch numbers: one, or a text such as `1,5-8,20-` or `all`.
#[derive(Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "Json")]
#[schemars(inline, !try_from, with = "String", extend("type" = ["string", "integer"]))]
pub struct Launches(pub(super) String);

impl Launches {
    pub fn are_all(&self) -> bool {
        parse_launches(&self.0).is_ok_and(|ranges| ranges.contains(&(1..=u64::MAX)))
    }
}

impl Default for Launches {
    fn default() -> Self {
        Launches("1".to_owned())
    }
}

impl TryFrom<Json> for Launches {
    type Error = String;

    fn try_from(value: Json) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        parse_launches(&text).map(|_| Launches(text))
    }
}
