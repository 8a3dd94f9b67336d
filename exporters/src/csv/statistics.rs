//! Totals by name, in the form of rocprofv3's `*_stats.csv`.

use std::cmp::Reverse;
use std::path::Path;

use csv::QuoteStyle;
use foldhash::HashMap;
use tracebus_analysis::Durations;
use tracebus_plugin_api::{Catalog, NameId, Result};

use super::table::Table;

#[derive(Default)]
pub struct Statistics(HashMap<NameId, Durations>);

impl Statistics {
    pub fn add(&mut self, name: NameId, duration_ns: u64) {
        self.0.entry(name).or_default().add(duration_ns);
    }

    pub fn write(self, folder: &Path, stem: &str, catalog: &Catalog) -> Result<()> {
        let header = ["Name", "Calls", "TotalDurationNs", "AverageNs", "Percentage", "MinNs", "MaxNs", "StdDev"];
        let mut table = Table::create(folder, stem, QuoteStyle::NonNumeric, header)?;
        let all_ns = self.0.values().map(|totals| totals.total_ns).sum::<u128>().max(1);
        let mut rows: Vec<_> = self.0.into_iter().map(|(name, totals)| (catalog.name(name), totals)).collect();
        rows.sort_by_key(|(name, totals)| (Reverse(totals.total_ns), *name));
        for (name, totals) in rows {
            table.text(name).integer(totals.count).integer(totals.total_ns);
            table.text(&decimal(totals.total_ns as f64 / totals.count as f64));
            table.text(&percentage(100.0 * totals.total_ns as f64 / all_ns as f64));
            table.integer(totals.min_ns).integer(totals.max_ns).text(&decimal(totals.deviation_ns())).end_row()?;
        }
        table.finish()
    }
}

fn decimal(value: f64) -> String {
    if value > 0.01 { format!("{value:.6}") } else { scientific(value, 8) }
}

fn percentage(value: f64) -> String {
    match value {
        1.0.. => format!("{value:.2}"),
        _ if value > 0.01 => format!("{value:.4}"),
        _ => scientific(value, 3),
    }
}

/// As C prints it, with a signed exponent of two digits.
fn scientific(value: f64, decimals: usize) -> String {
    let text = format!("{value:.decimals$e}");
    let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
}
