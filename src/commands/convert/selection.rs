//! The options that choose a part of the inputs.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use clap::Args;
use regex_lite::Regex;

use crate::text;

/// Far above the largest jobs.
const MAX_RANKS: u32 = 1 << 20;

#[derive(Args, Default)]
#[command(next_help_heading = "Selection")]
pub struct Selection {
    /// Keep what ends at or after this time, counted from the first event, such as 1.5s or 200ms
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    pub from: Option<i64>,
    /// Keep what starts before this time
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    pub to: Option<i64>,
    /// Keep the steps A to B, both included, with the GPU work that they launch or that runs during them
    #[arg(long, value_name = "A..B", value_parser = steps)]
    pub steps: Option<RangeInclusive<u64>>,
    /// Keep these ranks, such as 3,37 or 0-7
    #[arg(long, value_name = "LIST", value_parser = ranks)]
    pub ranks: Option<BTreeSet<u32>>,
    /// Keep these kinds, such as gpu.kernel,marker; gpu stands for every gpu.* kind
    #[arg(long = "kind", value_name = "LIST", value_delimiter = ',')]
    pub kinds: Vec<String>,
    /// Keep events whose name has a match of this regular expression
    #[arg(long, value_name = "REGEX")]
    pub name: Option<Regex>,
    /// Leave out slices shorter than this
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    pub min_duration: Option<i64>,
    /// Place ranks by their clocks alone, and not by their collectives
    #[arg(long)]
    pub no_align: bool,
}

impl Selection {
    pub fn cuts_time(&self) -> bool {
        self.from.is_some() || self.to.is_some() || self.steps.is_some()
    }

    pub fn check(&self) -> Result<()> {
        let Some((from, to)) = self.from.zip(self.to) else { return Ok(()) };
        let [first, second] = [from, to].map(|ns| text::duration(ns as u64));
        ensure!(from <= to, "--from {first} is later than --to {second}; swap them");
        ensure!(from < to, "--from and --to are both {first}; --to is the end, and not a length");
        Ok(())
    }

    pub fn keeps_everything(&self) -> bool {
        let by_place = self.cuts_time() || self.ranks.is_some();
        !by_place && self.kinds.is_empty() && self.name.is_none() && self.min_duration.is_none()
    }

    pub fn keeps_kind(&self, kind: &str) -> bool {
        self.kinds.is_empty() || self.kinds.iter().any(|wanted| names_kind(wanted, kind))
    }
}

pub fn names_kind(wanted: &str, kind: &str) -> bool {
    kind.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn nanoseconds(text: &str) -> Result<i64> {
    Ok(humantime::parse_duration(text)?.as_nanos().try_into()?)
}

fn range<T: std::str::FromStr + PartialOrd>(text: &str, separator: &str) -> Result<RangeInclusive<T>> {
    let (first, last) = text.split_once(separator).unwrap_or((text, text));
    let number = |text: &str| {
        text.trim_start_matches('=').trim().parse().ok().with_context(|| format!("{text:?} is not a number"))
    };
    let range = number(first)?..=number(last)?;
    ensure!(!range.is_empty(), "{text} runs backwards");
    Ok(range)
}

fn steps(text: &str) -> Result<RangeInclusive<u64>> {
    range(text, "..")
}

fn ranks(text: &str) -> Result<BTreeSet<u32>> {
    let ranges = text
        .split(',')
        .map(|item| range(&item.replace("..", "-"), "-"))
        .collect::<Result<Vec<RangeInclusive<u32>>>>()?;
    ensure!(ranges.iter().all(|range| *range.end() < MAX_RANKS), "ranks go up to {MAX_RANKS}");
    Ok(ranges.into_iter().flatten().collect())
}
