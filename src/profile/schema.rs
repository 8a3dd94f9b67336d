//! The JSON Schema of profiles, for editors.

use serde_json::{Map, Value as Json, json};
use tracebus_plugin_api::{Part, schema_of};

use super::Document;
use crate::registry::Registry;

pub fn schema(registry: &Registry) -> Json {
    let mut schema = schema_of::<Document>();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "tracebus profile".into();
    for part in Part::ALL {
        let plugins = registry.of(part).map(|entry| {
            let mut plugin = entry.schema();
            plugin.as_object_mut().map(|it| it.shift_remove("title"));
            plugin["properties"]["enabled"] =
                json!({"description": "false turns an inherited plugin off.", "type": "boolean", "default": true});
            (entry.name().to_owned(), plugin)
        });
        // Tables of other names stay allowed: they may belong to plugins that a profile loads.
        schema["properties"][part.table()]["properties"] = plugins.collect::<Map<_, _>>().into();
    }
    schema
}
