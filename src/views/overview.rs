//! The default view: what took the most time.

use std::fmt;

use anyhow::Result;
use bytesize::ByteSize;
use indexmap::IndexMap;
use serde::Serialize;
use tracebus_analysis::Markers;
use tracebus_plugin_api::kinds::{CPU_SAMPLE, armnn};
use tracebus_plugin_api::{Batch, Catalog};

use super::{Answer, Table, View, ViewOptions};
use crate::tallies::{Tallies, Topic};
use crate::text::{count, duration, percent, readable};

/// Each topic's key in JSON, its title, and what it counts.
const SECTIONS: [(Topic, &str, &str, &str); 6] = [
    (Topic::Kernels, "kernels", "Kernels", "call"),
    (Topic::Copies, "copies", "Copies and memsets", "call"),
    (Topic::Calls, "calls", "GPU runtime calls", "call"),
    (Topic::Ranges, "ranges", "Ranges", "range"),
    (Topic::Locks, "locks", "Contended locks", "wait"),
    (Topic::Others, "others", "Other slices", "slice"),
];

pub struct Overview {
    markers: Markers,
    tallies: [Tallies; SECTIONS.len()],
    has_samples: bool,
    has_layers: bool,
    inputs: usize,
}

#[derive(Serialize)]
struct Findings<'a> {
    #[serde(flatten)]
    sections: IndexMap<&'a str, Section<'a>>,
    /// The views that have more to say.
    #[serde(skip)]
    more: Vec<&'a str>,
}

#[derive(Serialize)]
struct Section<'a> {
    count: u64,
    total_ns: u64,
    names: usize,
    top: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    count: u64,
    total_ns: u64,
    mean_ns: u64,
    min_ns: u64,
    max_ns: u64,
    deviation_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    /// How many locks have this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    locks: Option<u64>,
}

impl Overview {
    pub fn new(markers: Markers) -> Self {
        Overview { markers, tallies: Default::default(), has_samples: false, has_layers: false, inputs: 0 }
    }
}

impl View for Overview {
    fn take(&mut self, catalog: &Catalog, batch: &Batch) {
        let kind = catalog.kind(batch.kind);
        self.has_samples |= kind.name == CPU_SAMPLE;
        self.has_layers |= kind.name == armnn::WORKLOAD;
        if let Some(section) = SECTIONS.iter().position(|section| Some(section.0) == Topic::of(kind)) {
            self.tallies[section].take(catalog, batch);
        }
    }

    fn reads_inputs_apart(&self) -> bool {
        true
    }

    fn end_input(&mut self, _: &Catalog, _: Option<&str>) {
        self.tallies.iter_mut().for_each(Tallies::forget_ids);
        self.inputs += 1;
    }

    fn finish(self: Box<Self>, _: &Catalog, options: &ViewOptions, answer: &Answer) -> Result<()> {
        let sections = SECTIONS.iter().zip(&self.tallies).map(|(&(topic, key, ..), tallies)| {
            let top = tallies.largest(options.top).into_iter().map(|(name, tally)| Entry {
                name,
                count: tally.durations.count,
                total_ns: tally.total_ns(),
                mean_ns: tally.mean_ns(),
                min_ns: tally.durations.min_ns,
                max_ns: tally.durations.max_ns,
                deviation_ns: tally.durations.deviation_ns().round() as u64,
                bytes: (topic == Topic::Copies && tally.bytes > 0).then_some(tally.bytes),
                locks: (topic == Topic::Locks).then_some(tally.subjects),
            });
            let (count, total_ns) = (tallies.all.durations.count, tallies.all.total_ns());
            (key, Section { count, total_ns, names: tallies.names(), top: top.collect() })
        });
        let sections: IndexMap<_, _> = sections.collect();
        let has = |key: &str| sections[key].count > 0;
        let has_steps = sections["ranges"].top.iter().any(|range| self.markers.is_step(range.name));
        let more = [
            ("steps", has("kernels") || has_steps),
            ("operators", has("kernels") && (has("ranges") || has("others"))),
            ("ranks", self.inputs > 1),
            ("locks", has("locks")),
            ("samples", self.has_samples),
            ("layers", self.has_layers),
        ];
        let more = more.into_iter().filter_map(|(view, applies)| applies.then_some(view)).collect();
        answer.give(&Findings { sections, more })
    }
}

impl fmt::Display for Findings<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (&(topic, _, title, unit), section) in SECTIONS.iter().zip(self.sections.values()) {
            // Beside GPU work they are a framework's nested internals, which the view of operators sorts out.
            if section.count == 0 || (topic == Topic::Others && self.sections["kernels"].count > 0) {
                continue;
            }
            let mut table = Table::new(["share", "total", "count", "mean", "max", "name"]);
            for it in &section.top {
                let name = match (topic, it.bytes, it.locks) {
                    (Topic::Kernels, ..) => readable(it.name),
                    (_, Some(bytes), _) => {
                        let rate = ByteSize((bytes as f64 * 1e9 / it.total_ns.max(1) as f64) as u64);
                        format!("{}, {} at {}/s", it.name, ByteSize(bytes).display().si(), rate.display().si())
                    }
                    (_, _, Some(locks @ 2..)) => format!("{} ({locks} locks)", it.name),
                    _ => it.name.to_owned(),
                };
                let [total, mean, max] = [it.total_ns, it.mean_ns, it.max_ns].map(duration);
                table.row([percent(it.total_ns, section.total_ns), total, it.count.to_string(), mean, max, name]);
            }
            write!(f, "\n{title}: {} in {}\n{table}", duration(section.total_ns), count(section.count, unit))?;
            if section.names > section.top.len() {
                writeln!(
                    f,
                    "and {}; raise --top to see them",
                    count((section.names - section.top.len()) as u64, "more name")
                )?;
            }
        }
        if self.more.is_empty() { Ok(()) } else { writeln!(f, "\nMore with --view {}", self.more.join(", ")) }
    }
}
