//! The slices of threads by call path, or by name alone, in the layout of rocprof-sys's text profile.

use std::cmp::Reverse;
use std::fmt;

use anyhow::{Result, ensure};
use console::{Alignment, measure_text_width, pad_str};
use foldhash::HashMap;
use indexmap::IndexMap;
use serde::Serialize;
use tracebus_analysis::Durations;
use tracebus_plugin_api::{Batch, Catalog, NameId, Role, Shape, TrackId};

use super::{Answer, View, ViewOptions};
use crate::text::printable;

/// Deeper rows are indented no further, and longer labels do not widen their column.
const MAX_INDENT_DEPTH: usize = 64;
const MAX_LABEL_WIDTH: usize = 80;

pub struct Tree {
    flat: bool,
    slices: HashMap<TrackId, Vec<Slice>>,
}

#[derive(Clone, Copy)]
struct Slice {
    start_ns: i64,
    end_ns: i64,
    name: NameId,
}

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
struct Paths(IndexMap<(Option<usize>, NameId), Path, foldhash::fast::RandomState>);

impl Paths {
    /// A slice that only overlaps another is its sibling.
    fn add_thread(&mut self, mut slices: Vec<Slice>, flat: bool) {
        slices.sort_by_key(|slice| (slice.start_ns, Reverse(slice.end_ns)));
        let mut open = Vec::<(usize, i64)>::new();
        for Slice { start_ns, end_ns, name } in slices {
            while open.pop_if(|&mut (_, until_ns)| until_ns < end_ns || until_ns <= start_ns).is_some() {}
            let (parent, duration_ns) = (open.last().map(|it| it.0), end_ns.abs_diff(start_ns));
            let entry = self.0.entry((parent.filter(|_| !flat), name));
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
            let Some((&(_, name), path)) = self.0.get_index(index) else { continue };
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
        for event in batch.rows(kind).take_while(|_| kind.shape == Shape::Slice).map(|row| row.event()) {
            if matches!(catalog.track(event.track).role, Role::Thread { .. }) {
                let slice = Slice { start_ns: event.start_ns, end_ns: event.end_ns(), name: event.name };
                self.slices.entry(event.track).or_default().push(slice);
            }
        }
    }

    fn finish(self: Box<Self>, catalog: &Catalog, options: &ViewOptions) -> Result<Answer> {
        ensure!(!self.slices.is_empty(), "no thread has slices; record with `--profile locks`, markers or functions");
        let mut threads: Vec<_> = self.slices.into_iter().collect();
        threads.sort_by_cached_key(|(track, slices)| {
            (catalog.process_of(*track), slices.iter().map(|slice| slice.start_ns).min(), *track)
        });
        let (mut rows, mut paths, mut numbers) = (Vec::new(), Paths::default(), HashMap::<_, usize>::default());
        for (track, slices) in threads {
            paths.add_thread(slices, self.flat);
            if !self.flat && !options.merge_threads {
                let [pid, tid] =
                    [catalog.process_of(track), catalog.thread_of(track)].map(|it| it.map_or(0, |it| it.1));
                let thread = *numbers.entry(catalog.process_of(track)).and_modify(|number| *number += 1).or_default();
                std::mem::take(&mut paths).rows(Some(Thread { pid, tid, thread }), catalog, &mut rows);
            }
        }
        paths.rows(None, catalog, &mut rows);
        Answer::of(&Findings { rows })
    }
}

impl Row<'_> {
    fn cells(&self) -> [String; 12] {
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
        let header = "LABEL,COUNT,DEPTH,METRIC,UNITS,SUM,MEAN,MIN,MAX,VAR,STDDEV,% SELF".split(',').map(str::to_owned);
        for rows in self.rows.chunk_by(|a, b| a.thread.map(|it| it.pid) == b.thread.map(|it| it.pid)) {
            let lines: Vec<Vec<_>> =
                [header.clone().collect()].into_iter().chain(rows.iter().map(|it| it.cells().into())).collect();
            let width_of =
                |column: usize| lines.iter().map(|line| measure_text_width(&line[column])).max().unwrap_or(0);
            let widths: Vec<_> = (0..lines[0].len()).map(|column| width_of(column).min(MAX_LABEL_WIDTH)).collect();
            let inside = widths.iter().map(|width| width + 3).sum::<usize>() - 1;
            let rule = format!("|{}|", "-".repeat(inside));
            if let Some(Thread { pid, .. }) = rows[0].thread {
                writeln!(f, "Process {pid}")?;
            }
            writeln!(f, "{rule}\n|{:^inside$}|\n{rule}", "REAL-CLOCK TIMER (I.E. WALL-CLOCK TIMER)")?;
            for (number, line) in lines.iter().enumerate() {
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
