//! GPU time by the operator or range that launched it.

use std::cmp::Reverse;
use std::fmt;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use serde::Serialize;
use tracebus_analysis::{Detail, Markers, Reader};
use tracebus_plugin_api::{Batch, Catalog, NameId};

use super::{Answer, Table, View, ViewOptions};
use crate::text::{duration, percent, readable};

pub struct Operators {
    reader: Reader,
    totals: HashMap<Key<String>, (u64, u64)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
struct Key<T> {
    operator: Option<T>,
    /// Those of the operator's inputs, if PyTorch recorded them.
    shapes: Option<T>,
    /// A kernel or copy.
    work: T,
}

#[derive(Serialize)]
struct Findings {
    total_ns: u64,
    operators: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    key: Key<String>,
    count: u64,
    total_ns: u64,
}

impl Operators {
    pub fn new(markers: Markers) -> Self {
        Operators { reader: Reader::new(markers, Detail::Operators), totals: HashMap::default() }
    }
}

fn add(sum: &mut (u64, u64), count: u64, total_ns: u64) {
    *sum = (sum.0 + count, sum.1.saturating_add(total_ns));
}

impl View for Operators {
    fn take(&mut self, catalog: &Catalog, batch: &Batch) {
        self.reader.take(catalog, batch);
    }

    fn reads_inputs_apart(&self) -> bool {
        true
    }

    fn end_input(&mut self, catalog: &Catalog, _: Option<&str>) {
        let mut totals = HashMap::default();
        for (work, slice) in self.reader.finish().iter().flat_map(|timeline| timeline.operators()) {
            let key =
                Key { operator: slice.map(|it| it.name), shapes: slice.and_then(|it| it.shapes), work: work.name };
            add(totals.entry(key).or_default(), 1, work.interval.duration_ns());
        }
        let text = |name: NameId| catalog.name(name).to_owned();
        for (Key { operator, shapes, work }, (count, total_ns)) in totals {
            let key = Key { operator: operator.map(text), shapes: shapes.map(text), work: text(work) };
            add(self.totals.entry(key).or_default(), count, total_ns);
        }
    }

    fn finish(self: Box<Self>, _: &Catalog, options: &ViewOptions, answer: &Answer) -> Result<()> {
        ensure!(!self.totals.is_empty(), "there is no GPU work; record with `--profile gpu`");
        let total_ns = self.totals.values().map(|sum| sum.1).fold(0, u64::saturating_add);
        let entries = self.totals.into_iter().map(|(key, (count, total_ns))| Entry { key, count, total_ns });
        let mut operators: Vec<_> = entries.collect();
        operators.sort_unstable_by(|a, b| (Reverse(a.total_ns), &a.key).cmp(&(Reverse(b.total_ns), &b.key)));
        operators.truncate(options.top);
        answer.give(&Findings { total_ns, operators })
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut table = Table::new(["share", "total", "count", "operator: kernel or copy"]);
        for Entry { key, count, total_ns } in &self.operators {
            let shapes = key.shapes.as_ref().map(|shapes| format!(" {shapes}")).unwrap_or_default();
            let name = format!("{}{shapes}: {}", key.operator.as_deref().unwrap_or("(none)"), readable(&key.work));
            table.row([percent(*total_ns, self.total_ns), duration(*total_ns), count.to_string(), name]);
        }
        write!(f, "GPU time by operator, of {}\n{table}", duration(self.total_ns))
    }
}
