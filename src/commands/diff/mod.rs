//! `tracebus diff`.

mod compare;
mod series;

use std::cmp::Reverse;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde::Serialize;

use super::report;
use crate::cli::Options;
use crate::profile::Profile;
use crate::tallies::Topic;
use crate::text::{self, count, duration};
use crate::views::{Answer, Table};
use compare::{Bar, Comparison, Verdict, compare};
use series::{Piece, Series};

const USUAL_THRESHOLD: f64 = 10.0;
/// A change counts only if it is this part of all kernel time, or for a range, of the run.
const LEAST_PART: u64 = 1000;
/// Waits for locks differ much between runs.
const LEAST_PART_FOR_LOCKS: u64 = 50;
const TOPICS: [Topic; 4] = [Topic::Kernels, Topic::Ranges, Topic::Others, Topic::Locks];
const ALL_KERNELS: &str = "(all kernels)";

#[derive(Args)]
pub struct DiffOptions {
    /// A file or folder in any format of `tracebus list sources`
    before: PathBuf,
    /// Another, of the same amount of work
    after: PathBuf,
    /// Exit with 1 if anything is slower by more than this, and by more than its noise. Without it, changes over
    /// 10% are shown and the status is 0
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    threshold: Option<f64>,
    /// The most rows to show in each table
    #[arg(long, default_value_t = 20, value_name = "N")]
    top: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn percent(text: &str) -> Result<f64> {
    let percent: f64 = text.trim_end_matches('%').parse()?;
    ensure!(percent.is_finite() && percent >= 0.0, "give a percentage, such as 5 or 5%");
    Ok(percent)
}

#[derive(Serialize)]
struct Findings<'a> {
    threshold_percent: f64,
    slower: u64,
    faster: u64,
    unsure: u64,
    complete: bool,
    kernels: Vec<Entry<'a>>,
    ranges: Vec<Entry<'a>>,
    slices: Vec<Entry<'a>>,
    locks: Vec<Entry<'a>>,
    #[serde(skip)]
    top: usize,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    #[serde(flatten)]
    comparison: Comparison,
}

pub fn run(diff: &DiffOptions, options: &Options) -> Result<u8> {
    let (profile, mut complete) = (Profile::load(options)?, true);
    let mut read = |path: &PathBuf| {
        let (series, _, summary) =
            report::read(std::slice::from_ref(path), &profile, Series::new(profile.markers.clone()))?;
        report::warn_if_incomplete(&path.display().to_string(), &summary);
        ensure!(summary.events() > 0, "there are no events in {}", path.display());
        complete &= summary.complete;
        Ok(series)
    };
    let (before, after) = (read(&diff.before)?, read(&diff.after)?);
    // A run whose profiler failed must not pass for a faster one.
    for (topic, noun) in [(Topic::Kernels, "kernels"), (Topic::Ranges, "ranges"), (Topic::Others, "slices")] {
        let [first, second] = [&before, &after].map(|series| series.by_name.keys().any(|key| key.0 == topic));
        ensure!(first == second, "only one of the two has {noun}; record both with the same profile");
        if first {
            break;
        }
    }
    let threshold_percent = diff.threshold.unwrap_or(USUAL_THRESHOLD);
    let mut sections = TOPICS.map(|topic| entries(topic, &before, &after, threshold_percent));
    if before.has_locks != after.has_locks {
        text::tell("note: locks were recorded in only one of the two, and are not compared");
        sections[3].clear();
    }
    ensure!(
        sections.iter().any(|entries| !entries.is_empty()),
        "there is nothing to compare: no kernels, ranges, traced functions or waits for locks"
    );
    let with = |verdict| sections.iter().flatten().filter(|it| it.comparison.verdict == verdict).count() as u64;
    let [slower, faster, unsure] = [Verdict::Slower, Verdict::Faster, Verdict::Unsure].map(with);
    let ([kernels, ranges, slices, locks], top) = (sections, diff.top);
    let findings =
        Findings { threshold_percent, slower, faster, unsure, complete, kernels, ranges, slices, locks, top };
    Answer { as_json: diff.json, heading: String::new(), summary: None }.give(&findings)?;
    Ok(u8::from(diff.threshold.is_some() && slower > 0))
}

fn entries<'a>(topic: Topic, before: &'a Series, after: &'a Series, percent: f64) -> Vec<Entry<'a>> {
    let least_ns = match topic {
        Topic::Kernels => Piece::sum(&before.all_kernels).total_ns / LEAST_PART,
        Topic::Locks => before.run_ns / LEAST_PART_FOR_LOCKS,
        _ => before.run_ns / LEAST_PART,
    };
    let new_keys = after.by_name.keys().filter(|key| !before.by_name.contains_key(*key));
    let named = before.by_name.keys().chain(new_keys).filter(|(of, _)| *of == topic).map(|key| {
        (key.1.as_str(), [before, after].map(|series| series.by_name.get(key).map_or(&[][..], Vec::as_slice)))
    });
    let all = (ALL_KERNELS, [&before.all_kernels[..], &after.all_kernels]);
    let mut entries: Vec<_> = named.collect();
    entries.extend((topic == Topic::Kernels && entries.len() > 1).then_some(all));
    let entry = |(name, [old, new]): (_, [_; 2])| Entry {
        name,
        comparison: compare(topic, old, new, Bar { percent, least_ns }),
    };
    let mut entries: Vec<_> = entries.into_iter().map(entry).collect();
    entries
        .sort_by_key(|Entry { name, comparison: it }| (it.verdict, Reverse(it.after_ns.abs_diff(it.before_ns)), *name));
    entries
}

impl fmt::Display for Findings<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sections =
            [("kernel", &self.kernels), ("range", &self.ranges), ("slice", &self.slices), ("lock", &self.locks)];
        let sections = sections.into_iter().filter(|(_, entries)| !entries.is_empty());
        let counts = sections
            .clone()
            .map(|(noun, all)| count(all.iter().filter(|it| it.name != ALL_KERNELS).count() as u64, noun));
        match (self.slower, self.faster) {
            (0, 0) => write!(f, "no change beyond")?,
            (slower, faster) => write!(f, "{slower} slower and {faster} faster, beyond")?,
        }
        write!(f, " {}% and the noise, in {}", self.threshold_percent, counts.collect::<Vec<_>>().join(", "))?;
        match self.unsure {
            0 => writeln!(f)?,
            unsure => writeln!(f, "; {unsure} unsure")?,
        }
        for (noun, entries) in sections {
            let mut table = Table::new(["", "change", "noise", "before", "after", "count", noun]);
            for Entry { name, comparison: it } in entries.iter().take(self.top) {
                let verdict = ["SLOWER", "faster", "new", "gone", "unsure", ""][it.verdict as usize];
                let counts = [it.before_count, it.after_count];
                table.row([
                    verdict.to_owned(),
                    it.change_percent.map(|percent| format!("{percent:+.1}%")).unwrap_or_default(),
                    it.noise_percent.map_or_else(|| "?".to_owned(), |percent| format!("{percent:.1}%")),
                    duration(it.before_ns),
                    duration(it.after_ns),
                    if counts[0] == counts[1] {
                        counts[0].to_string()
                    } else {
                        format!("{} > {}", counts[0], counts[1])
                    },
                    if noun == "kernel" { text::readable(name) } else { (*name).to_owned() },
                ]);
            }
            write!(f, "\n{table}")?;
        }
        Ok(())
    }
}
