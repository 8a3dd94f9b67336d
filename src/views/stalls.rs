//! Where GPU kernels spend their time and why they wait: by PC samples, and by the totals of a thread trace.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use serde::Serialize;
use tracebus_plugin_api::kinds::{GPU_INSTRUCTION_TOTAL, GPU_PC_SAMPLE, PcSample};
use tracebus_plugin_api::{Batch, Catalog, NameId};

use super::{Answer, Table, View, ViewOptions};
use crate::text::{percent, readable};

const REASONS_SHOWN: usize = 3;

/// An instruction, a source line or a kernel. `T` is a name, or its text.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
struct Site<T> {
    kernel: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pc: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instruction: Option<T>,
}

impl Site<NameId> {
    fn resolve(self, catalog: &Catalog) -> Site<&str> {
        let [source, instruction] = [self.source, self.instruction].map(|name| Some(catalog.name(name?)));
        Site { kernel: catalog.name(self.kernel), source, pc: self.pc, line: self.line, instruction }
    }
}

impl fmt::Display for Site<&str> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.pc.iter().try_for_each(|pc| write!(f, "{pc:#06x} "))?;
        self.instruction.iter().try_for_each(|text| write!(f, "{text} "))?;
        self.source.iter().try_for_each(|source| write!(f, "{} ", source.rsplit('/').next().unwrap_or(source)))?;
        let is_inside = self.pc.is_some() || self.instruction.is_some() || self.source.is_some();
        write!(f, "{}{}", if is_inside { "in " } else { "" }, readable(self.kernel))
    }
}

/// What is known of a site.
trait Cost: Default {
    fn add(&mut self, other: &Self);
    fn weight(&self) -> u64;
}

#[derive(Default, Serialize)]
struct Sampled<'a> {
    samples: u64,
    /// The commonest reason to wait.
    stall_reason: Option<&'a str>,
    reasons: BTreeMap<&'a str, u64>,
}

impl<'a> Sampled<'a> {
    fn commonest(&self) -> impl Iterator<Item = (&'a str, u64)> + use<'a> {
        let mut reasons: Vec<_> = self.reasons.iter().map(|(&reason, &count)| (reason, count)).collect();
        reasons.sort_by_key(|&(_, count)| Reverse(count));
        reasons.into_iter()
    }
}

impl Cost for Sampled<'_> {
    fn add(&mut self, other: &Self) {
        self.samples = self.samples.saturating_add(other.samples);
        for (&reason, &count) in &other.reasons {
            let sum = self.reasons.entry(reason).or_default();
            *sum = sum.saturating_add(count);
        }
        self.stall_reason = self.commonest().map(|(reason, _)| reason).find(|&reason| reason != PcSample::ISSUED);
    }

    fn weight(&self) -> u64 {
        self.samples
    }
}

/// In cycles, but for the hits.
#[derive(Clone, Copy, Default, Serialize)]
struct Traced {
    hits: u64,
    latency: u64,
    stall: u64,
    idle: u64,
}

impl Cost for Traced {
    fn add(&mut self, other: &Self) {
        *self = Traced {
            hits: self.hits.saturating_add(other.hits),
            latency: self.latency.saturating_add(other.latency),
            stall: self.stall.saturating_add(other.stall),
            idle: self.idle.saturating_add(other.idle),
        };
    }

    fn weight(&self) -> u64 {
        self.latency
    }
}

#[derive(Default)]
pub struct Stalls {
    /// By site and reason.
    sampled: HashMap<(Site<NameId>, Option<NameId>), u64>,
    traced: HashMap<Site<NameId>, Traced>,
}

#[derive(Serialize)]
struct Entry<'a, C> {
    #[serde(flatten)]
    site: Site<&'a str>,
    #[serde(flatten)]
    cost: C,
}

#[derive(Serialize)]
struct Rankings<'a, C> {
    total: C,
    kernels: Vec<Entry<'a, C>>,
    lines: Vec<Entry<'a, C>>,
    instructions: Vec<Entry<'a, C>>,
}

impl<'a, C: Cost> Rankings<'a, C> {
    fn of(costs: Vec<(Site<&'a str>, C)>, top: usize) -> Option<Self> {
        let rank = |group: fn(Site<&'a str>) -> Option<Site<&'a str>>| {
            let mut sums = HashMap::<_, C>::default();
            for (site, cost) in &costs {
                group(*site).into_iter().for_each(|site| sums.entry(site).or_default().add(cost));
            }
            let mut entries: Vec<_> = sums.into_iter().map(|(site, cost)| Entry { site, cost }).collect();
            entries.sort_unstable_by_key(|entry| (Reverse(entry.cost.weight()), entry.site));
            entries.truncate(top);
            entries
        };
        let mut total = C::default();
        costs.iter().for_each(|(_, cost)| total.add(cost));
        (!costs.is_empty()).then(|| Rankings {
            total,
            kernels: rank(|site| Some(Site { source: None, pc: None, line: None, instruction: None, ..site })),
            lines: rank(|site| site.source.map(|_| Site { pc: None, line: None, instruction: None, ..site })),
            instructions: rank(|site| (site.pc.is_some() || site.instruction.is_some()).then_some(site)),
        })
    }

    fn write<const N: usize>(
        &self,
        f: &mut fmt::Formatter,
        (measure, header): (&str, [&str; N]),
        cells: impl Fn(String, &C, String) -> [String; N],
    ) -> fmt::Result {
        let (total, mut space) = (self.total.weight(), "");
        let rankings =
            [("kernels", &self.kernels), ("source lines", &self.lines), ("instructions", &self.instructions)];
        for (title, entries) in rankings.into_iter().filter(|(_, entries)| !entries.is_empty()) {
            let mut table = Table::new(header);
            for Entry { site, cost } in entries {
                table.row(cells(percent(cost.weight(), total), cost, site.to_string()));
            }
            write!(f, "{}Hottest {title}, of {total} {measure}\n{table}", std::mem::replace(&mut space, "\n"))?;
        }
        Ok(())
    }
}

#[derive(Serialize)]
struct Findings<'a> {
    sampled: Option<Rankings<'a, Sampled<'a>>>,
    traced: Option<Rankings<'a, Traced>>,
}

impl View for Stalls {
    fn take(&mut self, catalog: &Catalog, batch: &Batch) {
        let kind = catalog.kind(batch.kind);
        let is_sample = kind.name == GPU_PC_SAMPLE;
        if !is_sample && kind.name != GPU_INSTRUCTION_TOTAL {
            return;
        }
        let names = ["source", "instruction", "reason"].map(|name| kind.position(name));
        let numbers = ["pc", "line", "count", "hits", "latency", "stall", "idle"].map(|name| kind.position(name));
        for row in batch.rows(kind) {
            let [source, instruction, reason] = names.map(|position| row.get(position).name());
            let [pc, line, amounts @ ..] = numbers.map(|position| row.get(position).integer());
            let [count, hits, latency, stall, idle] = amounts.map(|amount| amount.unwrap_or(0) as u64);
            let site = Site { kernel: row.event().name, source, pc, line, instruction };
            if is_sample {
                let sum = self.sampled.entry((site, reason)).or_default();
                *sum = sum.saturating_add(count);
            } else if hits > 0 {
                self.traced.entry(site).or_default().add(&Traced { hits, latency, stall, idle });
            }
        }
    }

    fn finish(self: Box<Self>, catalog: &Catalog, options: &ViewOptions, answer: &Answer) -> Result<()> {
        ensure!(
            !self.sampled.is_empty() || !self.traced.is_empty(),
            "there are no PC samples or traced instructions; record with `--profile pc-sampling`"
        );
        let sampled = self.sampled.into_iter().map(|((site, reason), samples)| {
            let reasons = reason.map(|reason| (catalog.name(reason), samples)).into_iter().collect();
            (site.resolve(catalog), Sampled { samples, stall_reason: None, reasons })
        });
        let traced = self.traced.into_iter().map(|(site, cost)| (site.resolve(catalog), cost));
        answer.give(&Findings {
            sampled: Rankings::of(sampled.collect(), options.top),
            traced: Rankings::of(traced.collect(), options.top),
        })
    }
}

impl fmt::Display for Findings<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(sampled) = &self.sampled {
            sampled.write(f, ("PC samples", ["share", "samples", "why", "where"]), |share, cost, site| {
                let reasons = cost.commonest().take(REASONS_SHOWN);
                let reasons = reasons.map(|(reason, count)| format!("{reason} {}", percent(count, cost.samples)));
                [share, cost.samples.to_string(), reasons.collect::<Vec<_>>().join(", "), site]
            })?;
        }
        let Some(traced) = &self.traced else { return Ok(()) };
        self.sampled.iter().try_for_each(|_| writeln!(f))?;
        let header = ["share", "hits", "latency", "stall", "idle", "where"];
        traced.write(f, ("traced cycles", header), |share, cost, site| {
            let [hits, latency, stall, idle] =
                [cost.hits, cost.latency, cost.stall, cost.idle].map(|it| it.to_string());
            [share, hits, latency, stall, idle, site]
        })
    }
}
