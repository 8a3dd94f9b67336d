//! Totals by name, in the form of rocprofv3's `*_stats.csv`.

use std::cmp::Reverse;
use std::path::Path;

use csv::QuoteStyle;
use foldhash::HashMap;
use tracebus_plugin_api::{Catalog, NameId, Result};

use super::table::Table;

#[derive(Default)]
pub struct Statistics(HashMap<NameId, Totals>);

/// The deviation is kept by Welford's method, which stays exact when durations are large and close.
struct Totals {
    calls: u64,
    total_ns: u128,
    min_ns: u64,
    max_ns: u64,
    mean: f64,
    squares: f64,
}

impl Statistics {
    pub fn add(&mut self, name: NameId, duration_ns: u64) {
        let empty = Totals { calls: 0, total_ns: 0, min_ns: u64::MAX, max_ns: 0, mean: 0.0, squares: 0.0 };
        let totals = self.0.entry(name).or_insert(empty);
        totals.calls += 1;
        totals.total_ns += u128::from(duration_ns);
        totals.min_ns = totals.min_ns.min(duration_ns);
        totals.max_ns = totals.max_ns.max(duration_ns);
        let distance = duration_ns as f64 - totals.mean;
        totals.mean += distance / totals.calls as f64;
        totals.squares += distance * (duration_ns as f64 - totals.mean);
    }

    pub fn write(self, folder: &Path, stem: &str, catalog: &Catalog) -> Result<()> {
        let header = ["Name", "Calls", "TotalDurationNs", "AverageNs", "Percentage", "MinNs", "MaxNs", "StdDev"];
        let mut table = Table::create(folder, stem, QuoteStyle::NonNumeric, header)?;
        let all_ns = self.0.values().map(|totals| totals.total_ns).sum::<u128>().max(1);
        let mut rows: Vec<_> = self.0.into_iter().map(|(name, totals)| (catalog.name(name), totals)).collect();
        rows.sort_by_key(|(name, totals)| (Reverse(totals.total_ns), *name));
        for (name, totals) in rows {
            let deviation = (totals.squares / (totals.calls - 1).max(1) as f64).sqrt();
            table.text(name).integer(totals.calls).integer(totals.total_ns);
            table.text(&decimal(totals.total_ns as f64 / totals.calls as f64));
            table.text(&percentage(100.0 * totals.total_ns as f64 / all_ns as f64));
            table.integer(totals.min_ns).integer(totals.max_ns).text(&decimal(deviation)).end_row()?;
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
