//! Where each step's time went, and why the GPU stood idle.

use std::cmp::Reverse;
use std::fmt;

use anyhow::{Result, ensure};
use foldhash::HashSet;
use serde::Serialize;
use tracebus_analysis::{Breakdown, Detail, HostSlice, Interval, Lane, Markers, Reader, STEP_MARKER};
use tracebus_plugin_api::{Batch, Catalog};

use super::{Answer, Place, Table, View, ViewOptions};
use crate::text::{count, duration, or_dash, percent, readable};

/// Each costs a pass over the host's slices.
const MAX_GAPS: usize = 100;

pub struct Steps {
    reader: Reader,
    marker: String,
    gaps_wanted: usize,
    steps: Vec<Step>,
    /// For a trace with no steps.
    wholes: Vec<Step>,
    gaps: Vec<Gap>,
}

#[derive(Serialize)]
struct Step {
    /// `None` for all the work of a GPU.
    step: Option<u64>,
    name: String,
    #[serde(flatten)]
    place: Place,
    start_ns: i64,
    #[serde(flatten)]
    parts: Breakdown,
    unfinished: bool,
    /// Only a part of it is in the trace, and counts.
    cut: bool,
}

#[derive(Serialize)]
struct Gap {
    step: Option<u64>,
    #[serde(flatten)]
    place: Place,
    start_ns: i64,
    duration_ns: u64,
    /// What the host did, and for how much of the gap.
    host: Option<String>,
    host_ns: u64,
    range: Option<String>,
    next: Option<String>,
    /// From the start of the gap to the launch of the next work; negative if that was already queued.
    launch_ns: Option<i64>,
}

#[derive(Serialize)]
struct Findings {
    total: Breakdown,
    steps: Vec<Step>,
    gaps: Vec<Gap>,
    /// Text has only the longest.
    #[serde(skip)]
    all_steps: usize,
    #[serde(skip)]
    has_several_places: bool,
    #[serde(skip)]
    has_steps: bool,
}

impl Steps {
    pub fn new(markers: Markers, top: usize) -> Self {
        let (marker, reader) = (markers.step.clone(), Reader::new(markers, Detail::Slices));
        Steps {
            reader,
            marker,
            gaps_wanted: top.min(MAX_GAPS),
            steps: Vec::new(),
            wholes: Vec::new(),
            gaps: Vec::new(),
        }
    }

    fn add(&mut self, catalog: &Catalog, lane: &Lane) {
        let (place, steps) = (Place::of(catalog, lane), &lane.timeline.steps);
        let row = |step, name: &str, interval: Interval, [unfinished, cut]: [bool; 2]| {
            let (name, parts) = (name.to_owned(), lane.split(interval));
            Step { step, name, place: place.clone(), start_ns: interval.start_ns, parts, unfinished, cut }
        };
        let Some(window) = steps.iter().map(|step| step.interval).reduce(Interval::hull).or(lane.span()) else {
            return;
        };
        self.steps.extend(
            steps.iter().map(|it| row(Some(it.number), catalog.name(it.name), it.interval, [it.unfinished, it.cut])),
        );
        if steps.is_empty() {
            self.wholes.push(row(None, "all GPU work", window, [false; 2]));
        }
        let name = |slice: Option<HostSlice>| slice.map(|slice| catalog.name(slice.name).to_owned());
        for gap in lane.longest_gaps(window, self.gaps_wanted) {
            let at = self.gaps.partition_point(|longer| longer.duration_ns >= gap.duration_ns());
            if at == self.gaps_wanted {
                break;
            }
            let why = lane.explain(gap);
            let gap = Gap {
                step: lane.timeline.step_at(gap.start_ns.midpoint(gap.end_ns)).map(|step| step.number),
                place: place.clone(),
                start_ns: gap.start_ns,
                duration_ns: gap.duration_ns(),
                host: name(why.doing),
                host_ns: why.doing.map_or(0, |slice| slice.interval.within(gap).duration_ns()),
                range: name(why.range),
                next: why.next.map(|work| catalog.name(work.name).to_owned()),
                launch_ns: why.launch.map(|launch| launch.time_ns.saturating_sub(gap.start_ns)),
            };
            self.gaps.insert(at, gap);
            self.gaps.truncate(self.gaps_wanted);
        }
    }
}

impl View for Steps {
    fn take(&mut self, catalog: &Catalog, batch: &Batch) {
        self.reader.take(catalog, batch);
    }

    fn reads_inputs_apart(&self) -> bool {
        true
    }

    fn end_input(&mut self, catalog: &Catalog, _: Option<&str>) {
        for timeline in self.reader.finish() {
            timeline.lanes().for_each(|lane| self.add(catalog, &lane));
        }
    }

    fn finish(self: Box<Self>, _: &Catalog, options: &ViewOptions, answer: &Answer) -> Result<()> {
        let Steps { marker, steps, wholes, gaps, .. } = *self;
        ensure!(
            !steps.is_empty() || (marker == STEP_MARKER && !wholes.is_empty()),
            "no range is named `{marker}`, with or without a number; give --step-marker one that `tracebus report` lists"
        );
        let has_steps = !steps.is_empty();
        let mut steps = if has_steps { steps } else { wholes };
        let total = steps.iter().fold(Breakdown::default(), |sum, step| sum + step.parts);
        let places: HashSet<_> =
            steps.iter().map(|step| &step.place).chain(gaps.iter().map(|gap| &gap.place)).collect();
        let (all_steps, has_several_places) = (steps.len(), places.len() > 1);
        if !options.json {
            steps.sort_by_key(|step| Reverse(step.parts.duration_ns));
            steps.truncate(options.top);
        }
        steps.sort_by_key(|step| (step.place.clone(), step.start_ns));
        answer.give(&Findings { total, steps, gaps, all_steps, has_several_places, has_steps })
    }
}

impl Findings {
    fn place(&self, place: &Place) -> String {
        if self.has_several_places { format!(" on {place}") } else { String::new() }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = |it: Breakdown| [it.compute_ns, it.communication_ns, it.copy_ns, it.idle_ns];
        let [compute, communication, copies, idle] = parts(self.total).map(|ns| percent(ns, self.total.duration_ns));
        if !self.has_steps {
            writeln!(f, "No range is named {STEP_MARKER}#N; name the steps with --step-marker.")?;
        } else {
            let mean = duration(self.total.duration_ns / self.all_steps as u64);
            writeln!(f, "{} of {mean} on average", count(self.all_steps as u64, "step"))?;
        }
        writeln!(f, "{compute} compute, {communication} exposed communication, {copies} copies, {idle} idle\n")?;
        let mut table = Table::new(["time", "compute", "exposed comm", "copies", "idle", "step"]);
        for it in &self.steps {
            let [compute, communication, copies, idle] = parts(it.parts).map(duration);
            let number =
                it.step.filter(|_| !it.name.ends_with(|c: char| c.is_ascii_digit())).map(|it| format!(" {it}"));
            let end = if it.cut {
                " (cut)"
            } else if it.unfinished {
                " (unfinished)"
            } else {
                ""
            };
            let name = format!("{}{}{}{end}", it.name, number.unwrap_or_default(), self.place(&it.place));
            table.row([duration(it.parts.duration_ns), compute, communication, copies, idle, name]);
        }
        write!(f, "{table}")?;
        if self.steps.iter().any(|step| step.cut) {
            writeln!(f, "Of a step that is cut, only the time that the trace covers counts.")?;
        }
        if self.all_steps > self.steps.len() {
            writeln!(f, "These are the longest; --json has all.")?;
        }
        let mut table = Table::new(["gap", "step", "what the host did"]);
        for it in &self.gaps {
            let range = it.range.as_ref().filter(|_| it.range != it.host).map(|range| format!(" in {range}"));
            let host = match (&it.host, it.launch_ns) {
                (_, Some(..0)) => "had already queued the next work".to_owned(),
                (Some(host), _) => {
                    format!("{host} ({}){}", percent(it.host_ns, it.duration_ns), range.unwrap_or_default())
                }
                (None, _) => "nothing that was recorded".to_owned(),
            };
            let next = it.next.as_deref().map(|next| format!("; then {}", readable(next))).unwrap_or_default();
            let step = or_dash(it.step);
            table.row([duration(it.duration_ns), step + &self.place(&it.place), host + &next]);
        }
        if self.gaps.is_empty() { Ok(()) } else { write!(f, "\nLongest GPU gaps\n{table}") }
    }
}
