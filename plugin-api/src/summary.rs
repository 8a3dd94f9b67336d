//! Whether a trace is whole, and if not, why.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::Catalog;

/// A known loss. One gap makes a trace incomplete.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub collector: String,
    pub reason: String,
    /// Events known to be lost; 0 if the number cannot be known.
    pub dropped: u64,
    /// When the loss was noticed.
    pub time_ns: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub events: u64,
    pub dropped: u64,
}

/// The statement of completeness that goes into `summary.json` and every export.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub complete: bool,
    pub collectors: IndexMap<String, Totals>,
    /// Events of each kind.
    pub kinds: IndexMap<String, u64>,
    pub gaps: Vec<Gap>,
    pub notes: Vec<String>,
}

impl Summary {
    pub fn of(catalog: &Catalog) -> Self {
        let mut collectors: IndexMap<String, Totals> =
            catalog.collectors.iter().map(|name| (name.clone(), Totals::default())).collect();
        let mut kinds = IndexMap::new();
        for entry in catalog.kinds.iter().filter(|entry| entry.events > 0) {
            collectors.entry(entry.collector.clone()).or_default().events += entry.events;
            *kinds.entry(entry.kind.name.clone()).or_default() += entry.events;
        }
        for gap in catalog.gaps.iter().filter(|gap| gap.dropped > 0) {
            let totals = collectors.entry(gap.collector.clone()).or_default();
            totals.dropped = totals.dropped.saturating_add(gap.dropped);
        }
        let (gaps, notes) = (catalog.gaps.clone(), catalog.notes.clone());
        Summary { complete: gaps.is_empty(), collectors, kinds, gaps, notes }
    }

    /// Adds a gap that no collector's count includes.
    pub fn add_gap(&mut self, gap: Gap) {
        self.complete = false;
        self.gaps.push(gap);
    }

    /// Adds the summary of another input.
    pub fn absorb(&mut self, other: Summary) {
        for (name, totals) in other.collectors {
            let sum = self.collectors.entry(name).or_default();
            *sum = Totals { events: sum.events + totals.events, dropped: sum.dropped.saturating_add(totals.dropped) };
        }
        other.kinds.into_iter().for_each(|(kind, events)| *self.kinds.entry(kind).or_default() += events);
        other.gaps.into_iter().for_each(|gap| self.add_gap(gap));
        let new: Vec<_> = other.notes.into_iter().filter(|note| !self.notes.contains(note)).collect();
        self.notes.extend(new);
    }

    pub fn events(&self) -> u64 {
        self.collectors.values().map(|totals| totals.events).sum()
    }

    pub fn dropped(&self) -> u64 {
        self.collectors.values().fold(0, |sum, totals| sum.saturating_add(totals.dropped))
    }
}
