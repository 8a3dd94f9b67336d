//! `tracebus validate`.

mod rules;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rusqlite::Statement;
use rusqlite::types::ValueRef;
use serde_json::Value as Json;
use tracebus_collectors::Database;

use crate::text;
use rules::{Query, TableRule};

pub fn run(database: &Path, rule_files: &[PathBuf]) -> Result<u8> {
    let rules = rule_files.iter().map(|path| rules::read(path)).collect::<Result<Vec<_>>>()?;
    let path = if database.is_dir() { database.join("trace.db") } else { database.to_owned() };
    let opened = Database::open_file(&path).and_then(|database| Ok((database.tables()?, database)));
    let (tables, database) = opened.with_context(|| format!("cannot read {} as a SQLite database", path.display()))?;
    let mut report = Report::default();
    for rule in rules.iter().flatten() {
        let matches = |table: &&String| {
            rule.name.as_ref() == Some(table) || rule.name_prefix.as_ref().is_some_and(|it| table.starts_with(it))
        };
        if !tables.iter().any(|table| matches(&table)) {
            let wanted = rule.name.clone().or(rule.name_prefix.as_ref().map(|prefix| format!("{prefix}*")));
            report.add(&wanted.unwrap_or_default(), "exists", Err(anyhow::anyhow!("there is no such table or view")));
        }
        for table in tables.iter().filter(matches) {
            if report.add(table, "has its columns and rows", check_shape(&database, table, rule)) {
                for query in &rule.validation_queries {
                    report.add(table, &query.description, check_query(&database, table, query));
                }
            }
        }
    }
    text::print(&format!("{}{} passed, {} failed\n", report.lines, report.passed, report.failed))?;
    Ok(u8::from(report.failed > 0))
}

#[derive(Default)]
struct Report {
    lines: String,
    passed: usize,
    failed: usize,
}

impl Report {
    fn add(&mut self, table: &str, check: &str, result: Result<()>) -> bool {
        let (line, count) = match &result {
            Ok(()) => (format!("ok    {table}: {check}"), &mut self.passed),
            Err(error) => (format!("FAIL  {table}: {check}: {error:#}"), &mut self.failed),
        };
        *count += 1;
        self.lines += &(text::printable(&line) + "\n");
        result.is_ok()
    }
}

/// Plain names stay bare, since a rule may put quotes around `{table_name}` itself.
fn identifier(name: &str) -> String {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

fn check_shape(database: &Database, table: &str, rule: &TableRule) -> Result<()> {
    let columns = database.columns(table)?;
    let missing: Vec<_> = rule.required_columns.iter().filter(|column| !columns.contains(column)).cloned().collect();
    ensure!(missing.is_empty(), "it lacks the columns {}", missing.join(", "));
    let least = rule.min_rows.unwrap_or(1).max(0);
    let count = format!("SELECT count(*) FROM (SELECT 1 FROM \"{}\" LIMIT ?)", table.replace('"', "\"\""));
    let rows: i64 = database.run(|it| it.query_row(&count, [least], |row| row.get(0)))?;
    ensure!(rows >= least, "it has {rows} rows, and needs {least}");
    Ok(())
}

fn check_query(database: &Database, table: &str, query: &Query) -> Result<()> {
    let sql = query.query.replace("{table_name}", &identifier(table));
    let actual =
        database.run(|it| first_value(&mut it.prepare(&sql)?))?.context("only queries that read are allowed")?;
    let (expected, sign) = (&query.expected_result, query.comparison.sign());
    ensure!(
        query.comparison.holds(&actual, expected),
        "{} (got {actual}, expected {sign} {expected})",
        query.error_message
    );
    Ok(())
}

/// `None` for a statement that is no query.
fn first_value(statement: &mut Statement) -> rusqlite::Result<Option<Json>> {
    // A read-only connection would still let `VACUUM INTO` write another file.
    if !statement.readonly() || statement.column_count() == 0 {
        return Ok(None);
    }
    let column = statement.column_names().position(|name| name == "count").unwrap_or(0);
    Ok(Some(match statement.query([])?.next()?.map(|row| row.get_ref(column)).transpose()? {
        Some(ValueRef::Integer(value)) => value.into(),
        // JSON would make null of an infinity.
        Some(ValueRef::Real(value)) => value.clamp(f64::MIN, f64::MAX).into(),
        Some(ValueRef::Text(bytes) | ValueRef::Blob(bytes)) => String::from_utf8_lossy(bytes).into(),
        Some(ValueRef::Null) | None => Json::Null,
    }))
}
