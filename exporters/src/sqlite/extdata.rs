//! The fields that have no column, as the JSON of an event's `extdata`.

use std::fmt::Write;

use foldhash::HashSet;
use tracebus_plugin_api::{Catalog, FrameId, Kind, Row, StackId, Value};

use super::rows::Rows;

/// Those fields of a kind: position, and `"name":` as JSON.
pub struct Extdata(Vec<(usize, String)>);

impl Extdata {
    pub fn new(kind: &Kind, columns: &[Option<usize>]) -> Self {
        let loose = kind.fields.iter().enumerate().filter(|(at, _)| !columns.contains(&Some(*at)));
        Extdata(loose.map(|(at, field)| (at, format!("{}:", json_string(&field.name)))).collect())
    }

    /// `frames` are those that `table` has been given.
    #[inline]
    pub fn write(
        &self,
        catalog: &Catalog,
        row: Row,
        frames: &mut HashSet<FrameId>,
        table: &mut Rows,
        json: &mut String,
    ) {
        json.push('{');
        for (position, key) in &self.0 {
            let value = row.value(*position);
            if value != Value::Absent {
                json.push_str(key);
                write_json(value, catalog, json);
                json.push(',');
            }
            if let Value::Stack(stack) = value {
                let ids = frame_ids(catalog, stack, frames, table);
                _ = write!(json, "{}.frames\":{:?},", &key[..key.len() - "\":".len()], ids);
            }
        }
        if row.event().unfinished {
            json.push_str("\"unfinished\":true");
        } else if json.ends_with(',') {
            json.pop();
        }
        json.push('}');
    }
}

/// Outermost first, like the functions in the stack's text.
fn frame_ids(catalog: &Catalog, stack: StackId, known: &mut HashSet<FrameId>, table: &mut Rows) -> Vec<u32> {
    let mut ids = Vec::new();
    for (id, frame) in catalog.stack(stack) {
        if known.insert(id) {
            table.integers([id.0.into()]).text(&frame.function).text(&frame.module).text(&frame.file);
            table.integers([frame.line.into()]);
        }
        ids.push(id.0);
    }
    ids.reverse();
    ids
}

fn json_string(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// Numbers that JSON or SQLite cannot hold exactly become strings.
#[inline]
fn write_json(value: Value, catalog: &Catalog, json: &mut String) {
    if let Some(text) = value.text(catalog) {
        return json.push_str(&json_string(text));
    }
    let quote = match value {
        Value::Stack(stack) => return json.push_str(&json_string(&catalog.folded_stack(stack))),
        Value::Address(_) => "\"",
        Value::Uint(value) if value > i64::MAX as u64 => "\"",
        Value::Float(value) if !value.is_finite() => "\"",
        _ => "",
    };
    json.push_str(quote);
    value.write_to(catalog, json);
    json.push_str(quote);
}
