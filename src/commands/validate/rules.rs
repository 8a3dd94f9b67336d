//! The rule files of AMD's `validate-rocpd`. Keys that we do not know are ignored, as there.

use std::cmp::Ordering;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::Value as Json;

use crate::text;

#[derive(Deserialize)]
struct RuleFile {
    required_tables: Vec<TableRule>,
}

#[derive(Deserialize)]
pub struct TableRule {
    pub name: Option<String>,
    pub name_prefix: Option<String>,
    pub required_columns: Vec<String>,
    pub min_rows: Option<i64>,
    #[serde(default)]
    pub validation_queries: Vec<Query>,
}

#[derive(Deserialize)]
pub struct Query {
    pub description: String,
    pub query: String,
    pub expected_result: Json,
    pub error_message: String,
    #[serde(default)]
    pub comparison: Comparison,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    #[default]
    Equals,
    NotEquals,
    GreaterThan,
    LessThan,
    GreaterThanOrEqual,
    LessThanOrEqual,
}

impl Comparison {
    pub fn sign(self) -> &'static str {
        ["=", "!=", ">", "<", ">=", "<="][self as usize]
    }

    /// Values that have no order, such as a null and a number, are only ever unequal.
    pub fn holds(self, actual: &Json, expected: &Json) -> bool {
        let whole = |value: &Json| value.as_i64().or(value.as_bool().map(i64::from));
        let real = |value: &Json| value.as_f64().or(whole(value).map(|whole| whole as f64));
        let order = (whole(actual).zip(whole(expected)).map(|(a, b)| a.cmp(&b)))
            .or_else(|| real(actual)?.partial_cmp(&real(expected)?))
            .or_else(|| Some(actual.as_str()?.cmp(expected.as_str()?)));
        let equal = order.map_or(actual == expected, Ordering::is_eq);
        match self {
            Comparison::Equals => equal,
            Comparison::NotEquals => !equal,
            Comparison::GreaterThan => order.is_some_and(Ordering::is_gt),
            Comparison::LessThan => order.is_some_and(Ordering::is_lt),
            Comparison::GreaterThanOrEqual => order.is_some_and(Ordering::is_ge),
            Comparison::LessThanOrEqual => order.is_some_and(Ordering::is_le),
        }
    }
}

pub fn read(path: &Path) -> Result<Vec<TableRule>> {
    let file: RuleFile = serde_json::from_str(&text::read_file(path)?)
        .map_err(|error| anyhow!("{}: {error}; a rule file is JSON with a `required_tables` list", path.display()))?;
    ensure!(
        !file.required_tables.is_empty(),
        "{}: `required_tables` is empty, so nothing would be checked",
        path.display()
    );
    for (index, rule) in file.required_tables.iter().enumerate() {
        let named = rule.name.is_some() != rule.name_prefix.is_some();
        ensure!(named, "{}: required_tables[{index}] needs exactly one of `name` and `name_prefix`", path.display());
    }
    Ok(file.required_tables)
}
