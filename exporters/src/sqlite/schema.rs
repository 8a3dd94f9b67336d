//! Creates rocpd's tables and views, and a view with typed columns for each kind.

use std::fmt::Write;

use indexmap::{IndexMap, IndexSet};
use rusqlite::Connection;
use tracebus_plugin_api::kinds::{GPU_COPY, GPU_KERNEL};
use tracebus_plugin_api::{Catalog, Result, Shape};

use super::gpu::{COPY_FIELDS, KERNEL_FIELDS};
use crate::unique::{UniqueNames, stem_of};

/// SQLite allows 2000 columns. Further fields are still in `extdata`.
const MAX_VIEW_FIELDS: usize = 1900;

/// Returns the suffix of the tables' names. AMD's reader finds them by it.
pub fn create(database: &Connection) -> Result<String> {
    let guid = uuid::Uuid::now_v7().to_string();
    let suffix = format!("_{}", guid.replace('-', "_"));
    let lines: Vec<_> = include_str!("tables.sql").lines().filter(|line| !line.starts_with("--")).collect();
    for (name, columns) in lines.concat().split(");").filter_map(|table| table.split_once(" (")) {
        let mut sql = format!("CREATE TABLE rocpd_{name}{suffix} (id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT");
        if name != "metadata" {
            write!(sql, ", guid TEXT NOT NULL DEFAULT '{guid}'")?;
        }
        for column in columns.split(',').map(str::trim) {
            match (column.split_once(" -> "), column.strip_suffix(" JSON")) {
                (Some((column, target)), _) => {
                    write!(sql, ", {column} REFERENCES rocpd_{target}{suffix} (id) ON UPDATE CASCADE")?
                }
                (_, Some(column)) => write!(sql, ", {column} JSONB NOT NULL DEFAULT '{{}}'")?,
                _ => write!(sql, ", {column}")?,
            }
        }
        write!(sql, "); CREATE VIEW rocpd_{name} AS SELECT * FROM rocpd_{name}{suffix};")?;
        database.execute_batch(&sql)?;
    }
    database.execute_batch(include_str!("views.sql"))?;
    let metadata = "(tag, value) VALUES ('schema_version', '3'), ('uuid', ?1), ('guid', ?2)";
    database.execute(&format!("INSERT INTO rocpd_metadata{suffix} {metadata}"), [&suffix, &guid])?;
    Ok(suffix)
}

/// Makes `kind_lock_call` and so on. An event's fields are stored as JSON in its `extdata`.
pub fn create_kind_views(database: &Connection, catalog: &Catalog) -> Result<()> {
    let mut fields_by_kind = IndexMap::<(&str, Shape), (String, IndexSet<&str>)>::new();
    for (_, kind) in catalog.kinds() {
        let (_, fields) =
            fields_by_kind.entry((&kind.name, kind.shape)).or_insert_with(|| (stem_of(catalog, kind), IndexSet::new()));
        fields.extend(kind.fields.iter().map(|field| field.name.as_str()));
    }
    let mut names = UniqueNames::default();
    for ((kind, shape), (stem, mut fields)) in fields_by_kind {
        // GPU work has rocpd's own view, and only the fields that it lacks in `extdata`.
        let gpu_work = |view: &str, table: &str| {
            format!(
                "(SELECT v.*, e.extdata FROM {view} v JOIN {table} w ON w.id = v.id JOIN rocpd_event e ON e.id = w.event_id)"
            )
        };
        let slice =
            r#"id, name, pid, tid, start, "end", duration, json_extract(extdata, '$.unfinished') IS 1 AS unfinished"#;
        let (columns, source, own) = match (shape, kind) {
            (Shape::Slice, GPU_KERNEL) => ("*", gpu_work("kernels", "rocpd_kernel_dispatch"), KERNEL_FIELDS),
            (Shape::Slice, GPU_COPY) => ("*", gpu_work("memory_copies", "rocpd_memory_copy"), COPY_FIELDS),
            (Shape::Slice, _) => (slice, "regions".to_owned(), ""),
            (Shape::Row, _) => ("id, name, pid, tid, timestamp", "tracebus_rows".to_owned(), ""),
            _ => ("id, name, pid, tid, timestamp", "samples".to_owned(), ""),
        };
        own.split_whitespace().for_each(|name| _ = fields.shift_remove(name));
        let mut sql = format!("CREATE VIEW {} AS SELECT {columns}", names.claim(&format!("kind_{stem}"), "_"));
        let base = database.prepare(&format!("SELECT {columns} FROM {source}"))?;
        let mut taken: IndexSet<_> = base.column_names().map(str::to_ascii_lowercase).collect();
        fields.truncate(MAX_VIEW_FIELDS);
        for field in fields {
            if !field.is_empty() && field.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                write!(sql, ", json_extract(extdata, '$.{field}')")?;
            } else {
                // A JSON path cannot hold every character.
                write!(sql, ", (SELECT value FROM json_each(extdata) WHERE key = {})", quoted(field, "'"))?;
            }
            // SQLite would number a name that is taken, as in `stream:1`.
            let mut column = field.to_owned();
            while !taken.insert(column.to_ascii_lowercase()) {
                column.insert_str(0, "field_");
            }
            write!(sql, " AS {}", quoted(&column, "\""))?;
        }
        write!(sql, " FROM {source} WHERE category = {}", quoted(kind, "'"))?;
        database.execute(&sql, [])?;
    }
    Ok(())
}

/// A view cannot have parameters, so users' text goes in as a literal or an identifier.
fn quoted(text: &str, quote: &str) -> String {
    format!("{quote}{}{quote}", text.replace(quote, &quote.repeat(2)))
}
