//! The slices of threads by call path, or by name alone, in the layout of rocprof-sys's text profile.

use std::cmp::Reverse;
use std::fmt;

use anyhow::{Result, ensure};
use console::{Alignment, measure_text_width, pad_str};
use foldhash::HashMap;
use indexmap::IndexMap;
use serde::Serialize;
use tracebus_analysis::Durations;
use tracebus_plugin_api::kinds::THREAD;
use tracebus_plugin_api::{Batch, Catalog, NameId, Role, Shape, TrackId};

use super::{Answer, View, ViewOptions};
use crate::text::printable;

/// Deeper rows are indented no further, and longer labels do not widen their column.
const MAX_INDENT_DEPTH: usize = 64;
const MAX_LABEL_WIDTH: usize = 80;
const HEADER: [&str; 12] =
    ["LABEL", "COUNT", "DEPTH", "METRIC", "UNITS", "SUM", "MEAN", "MIN", "MAX", "VAR", "STDDEV", "% SELF"];

pub struct Tree {
    flat: bool,
    slices: HashMap<TrackId, Vec<Slice>>,
}

#[derive(Clone, Copy)]
struct Slice {
    start_ns: i64,
    end_ns: i64,
    label: Label,
}

/// A name, and whether it is that of a thread's whole life, which the function `main` shares.
type Label = (NameId, bool);

impl Tree {
    pub fn new(flat: bool) -> Self {
        Tree { flat, slices: HashMap::default() }
    }
}

#[derive(Serialize)]
struct Statistics {
    count: u64,
    sum_ns: u64,
    mean_ns: f64,
    min_ns: u64,
    max_ns: u64,
    stddev_ns: f64,
    self_ns: u64,
}

/// The slices of one call path.
#[derive(Default)]
struct Path {
    durations: Durations,
    self_ns: u64,
}

impl Path {
    fn add(&mut self, ns: u64) {
        self.durations.add(ns);
        self.self_ns = self.self_ns.saturating_add(ns);
    }

    fn statistics(&self) -> Statistics {
        let Durations { count, total_ns, mean_ns, min_ns, max_ns, .. } = self.durations;
        let (sum_ns, stddev_ns) = (total_ns.try_into().unwrap_or(u64::MAX), self.durations.deviation_ns());
        Statistics { count, sum_ns, mean_ns, min_ns, max_ns, stddev_ns, self_ns: self.self_ns }
    }
}

/// Call paths by their parent and name, in the order of their first slice.
#[derive(Default)]
struct Paths(IndexMap<(Option<usize>, Label), Path, foldhash::fast::RandomState>);

impl Paths {
    /// A slice that only overlaps another is its sibling.
    fn add_thread(&mut self, mut slices: Vec<Slice>, flat: bool) {
        slices.sort_by_key(|slice| (slice.start_ns, Reverse(slice.end_ns)));
        let mut open = Vec::<(usize, i64)>::new();
        for Slice { start_ns, end_ns, label } in slices {
            while open.pop_if(|&mut (_, until_ns)| until_ns < end_ns || until_ns <= start_ns).is_some() {}
            let (parent, duration_ns) = (open.last().map(|it| it.0), end_ns.abs_diff(start_ns));
            let entry = self.0.entry((parent.filter(|_| !flat), label));
            open.push((entry.index(), end_ns));
            entry.or_default().add(duration_ns);
            if let Some(parent) = parent {
                self.0[parent].self_ns = self.0[parent].self_ns.saturating_sub(duration_ns);
            }
        }
    }

    /// Each path, then those under it.
    fn rows<'a>(self, thread: Option<Thread>, catalog: &'a Catalog, rows: &mut Vec<Row<'a>>) {
        let mut children = HashMap::<Option<usize>, Vec<usize>>::default();
        self.0.keys().enumerate().for_each(|(index, key)| children.entry(key.0).or_default().push(index));
        let mut under = |parent, depth| children.remove(&parent).into_iter().flatten().rev().map(move |it| (it, depth));
        let mut pending: Vec<_> = under(None, 0).collect();
        while let Some((index, depth)) = pending.pop() {
            let Some((&(_, (name, _)), path)) = self.0.get_index(index) else { continue };
            rows.push(Row { thread, label: catalog.name(name), depth, statistics: path.statistics() });
            pending.extend(under(Some(index), depth + 1));
        }
    }
}

#[derive(Clone, Copy, Serialize)]
struct Thread {
    pid: i64,
    tid: i64,
    /// Its number in its process, in the order of their first slices.
    thread: usize,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    thread: Option<Thread>,
    label: &'a str,
    depth: usize,
    #[serde(flatten)]
    statistics: Statistics,
}

#[derive(Serialize)]
struct Findings<'a> {
    rows: Vec<Row<'a>>,
}

impl View for Tree {
    fn take(&mut self, catalog: &Catalog, batch: &Batch) {
        let kind = catalog.kind(batch.kind);
        let is_life = kind.name == THREAD;
        for event in batch.rows(kind).take_while(|_| kind.shape == Shape::Slice).map(|row| row.event()) {
            if matches!(catalog.track(event.track).role, Role::Thread { .. }) {
                let slice = Slice { start_ns: event.start_ns, end_ns: event.end_ns(), label: (event.name, is_life) };
                self.slices.entry(event.track).or_default().push(slice);
            }
        }
    }

    fn finish(self: Box<Self>, catalog: &Catalog, options: &ViewOptions, answer: &Answer) -> Result<()> {
        ensure!(!self.slices.is_empty(), "no thread has slices; record with `--profile locks`, markers or functions");
        let mut threads: Vec<_> = self.slices.into_iter().collect();
        threads.sort_by_cached_key(|(track, slices)| {
            (catalog.process_of(*track), slices.iter().map(|slice| slice.start_ns).min(), *track)
        });
        let (mut rows, mut paths, mut numbers) = (Vec::new(), Paths::default(), HashMap::<_, usize>::default());
        for (track, slices) in threads {
            paths.add_thread(slices, self.flat);
            if !self.flat && !options.merge_threads {
                let (pid, tid) = (catalog.pid_of(track), catalog.tid_of(track));
                let thread = *numbers.entry(catalog.process_of(track)).and_modify(|number| *number += 1).or_default();
                std::mem::take(&mut paths).rows(Some(Thread { pid, tid, thread }), catalog, &mut rows);
            }
        }
        paths.rows(None, catalog, &mut rows);
        keep_largest(&mut rows, options.top);
        answer.give(&Findings { rows })
    }
}

/// Keeps the order. No path has a larger sum than the one above it, so each that stays keeps its callers.
fn keep_largest(rows: &mut Vec<Row>, count: usize) {
    let rank = |at: usize, row: &Row| (Reverse(row.statistics.sum_ns), row.depth, at);
    if rows.len() > count {
        let mut ranks: Vec<_> = rows.iter().enumerate().map(|(at, row)| rank(at, row)).collect();
        let (first_dropped, mut places) = (*ranks.select_nth_unstable(count).1, 0..);
        rows.retain(|row| places.next().is_some_and(|at| rank(at, row) < first_dropped));
    }
}

impl Row<'_> {
    fn cells(&self) -> [String; HEADER.len()] {
        let Statistics { count, sum_ns, mean_ns, min_ns, max_ns, stddev_ns, self_ns } = self.statistics;
        let thread = self.thread.map(|it| format!("|{:02}", it.thread)).unwrap_or_default();
        let indent =
            self.depth.min(MAX_INDENT_DEPTH).checked_sub(1).map(|it| "  ".repeat(it) + "|_").unwrap_or_default();
        let seconds = |ns: f64| format!("{:.6}", ns / 1e9);
        [
            format!("{thread}>>> {indent}{}", printable(self.label)),
            count.to_string(),
            self.depth.to_string(),
            "wall_clock".to_owned(),
            "sec".to_owned(),
            seconds(sum_ns as f64),
            seconds(mean_ns),
            seconds(min_ns as f64),
            seconds(max_ns as f64),
            seconds(stddev_ns * stddev_ns / 1e9),
            seconds(stddev_ns),
            format!("{:.1}", if sum_ns == 0 { 100.0 } else { 100.0 * self_ns as f64 / sum_ns as f64 }),
        ]
    }
}

impl fmt::Display for Findings<'_> {
    /// A table for each process.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for rows in self.rows.chunk_by(|a, b| a.thread.map(|it| it.pid) == b.thread.map(|it| it.pid)) {
            let lines = || [HEADER.map(str::to_owned)].into_iter().chain(rows.iter().map(Row::cells));
            let widths = lines().fold([0; HEADER.len()], |widths, line| {
                std::array::from_fn(|column| widths[column].max(measure_text_width(&line[column])).min(MAX_LABEL_WIDTH))
            });
            let inside = widths.iter().map(|width| width + 3).sum::<usize>() - 1;
            let rule = format!("|{}|", "-".repeat(inside));
            if let Some(Thread { pid, .. }) = rows[0].thread {
                writeln!(f, "Process {pid}")?;
            }
            writeln!(f, "{rule}\n|{:^inside$}|\n{rule}", "REAL-CLOCK TIMER (I.E. WALL-CLOCK TIMER)")?;
            for (number, line) in lines().enumerate() {
                for (column, (cell, &width)) in line.iter().zip(&widths).enumerate() {
                    let alignment = if column == 0 { Alignment::Left } else { Alignment::Right };
                    write!(f, "| {} ", pad_str(cell, width, alignment, None))?;
                }
                writeln!(f, "|")?;
                if number == 0 || number == rows.len() {
                    writeln!(f, "{rule}")?;
                }
            }
        }
        Ok(())
    }
}
