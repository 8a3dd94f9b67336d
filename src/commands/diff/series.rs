//! The durations of each kernel, range, other slice and lock of a run, in their order.

use foldhash::HashMap;
use indexmap::IndexMap;
use tracebus_analysis::{Interval, Markers};
use tracebus_plugin_api::kinds::{LOCK_CALL, THREAD_CALL};
use tracebus_plugin_api::{Catalog, Message, NameId};

use super::compare::MIN_PARTS;
use crate::bus::Tap;
use crate::commands::report::Watcher;
use crate::tallies::{self, Topic};

/// Each input leaves at most this many pieces of a series.
const MAX_PIECES: usize = 256;
const STRETCHES: u64 = 16;
/// Their addresses differ from run to run.
const UNNAMED_LOCKS: &str = "(locks with no name)";

/// Some calls that follow one another, or a stretch of waiting.
#[derive(Clone, Copy, Default)]
pub struct Piece {
    pub count: u64,
    pub total_ns: u64,
}

impl Piece {
    pub fn sum(pieces: &[Piece]) -> Piece {
        let add =
            |a: Piece, b: &Piece| Piece { count: a.count + b.count, total_ns: a.total_ns.saturating_add(b.total_ns) };
        pieces.iter().fold(Piece::default(), add)
    }
}

/// Joins pieces into this many, of about equal length.
pub fn regroup(pieces: &[Piece], parts: usize) -> impl Iterator<Item = Piece> {
    (0..parts).map(move |part| Piece::sum(&pieces[part * pieces.len() / parts..(part + 1) * pieces.len() / parts]))
}

pub struct Series {
    markers: Markers,
    /// Those of the input that is being read.
    open: IndexMap<(Topic, Option<NameId>), Vec<Interval>, foldhash::fast::RandomState>,
    steps: HashMap<NameId, bool>,
    pub by_name: IndexMap<(Topic, String), Vec<Piece>>,
    /// All kernels, whatever their names, since a change may rename them.
    pub all_kernels: Vec<Piece>,
    /// From the first event to the last, summed over the inputs.
    pub run_ns: u64,
    pub has_locks: bool,
    span: Option<Interval>,
}

impl Series {
    pub fn new(markers: Markers) -> Self {
        let (open, steps, by_name, all_kernels) = Default::default();
        Series { markers, open, steps, by_name, all_kernels, run_ns: 0, has_locks: false, span: None }
    }
}

fn pieces_of(mut calls: Vec<Interval>) -> Vec<Piece> {
    calls.sort_unstable();
    let calls: Vec<_> = calls.into_iter().map(|call| Piece { count: 1, total_ns: call.duration_ns() }).collect();
    regroup(&calls, calls.len().min(MAX_PIECES)).collect()
}

/// The waiting in each of some equal stretches, from the first wait to the last.
fn stretches_of(waits: &[Interval]) -> Vec<Piece> {
    let Some(span) = waits.iter().copied().reduce(Interval::hull) else { return Vec::new() };
    let edge = |at: u64| span.start_ns.saturating_add_unsigned((span.duration_ns() / STRETCHES + 1).saturating_mul(at));
    let piece = |stretch: Interval| Piece {
        count: waits.iter().filter(|wait| (stretch.start_ns..stretch.end_ns).contains(&wait.start_ns)).count() as u64,
        total_ns: waits.iter().map(|wait| wait.within(stretch).duration_ns()).fold(0, u64::saturating_add),
    };
    (0..STRETCHES).map(|at| piece(Interval::new(edge(at), edge(at + 1)))).collect()
}

impl Tap for Series {
    fn take(&mut self, catalog: &Catalog, message: &Message) {
        let Message::Batch(batch) = message else { return };
        let kind = catalog.kind(batch.kind);
        self.span = Interval::spanning(self.span, kind, batch);
        let Some(topic) = Topic::of(kind) else { return };
        let is_own_work = kind.name != THREAD_CALL && !kind.name.starts_with("tracebus.");
        tallies::visit(catalog, batch, |subject, event, _| {
            let is_step = matches!(topic, Topic::Ranges | Topic::Others)
                && *self.steps.entry(event.name).or_insert_with(|| self.markers.is_step(catalog.name(event.name)));
            let key = match topic {
                // Each step has a name of its own, and a second mark on the GPU's row.
                _ if is_step && catalog.device_of(event.track).is_none() => (Topic::Ranges, None),
                Topic::Ranges | Topic::Others if event.unfinished => return,
                Topic::Others if !is_own_work => return,
                Topic::Kernels | Topic::Ranges | Topic::Locks | Topic::Others => (topic, subject.name()),
                Topic::Copies | Topic::Calls => return,
            };
            self.open.entry(key).or_default().push(Interval::of(event));
        });
    }
}

impl Watcher for Series {
    fn reads_inputs_apart(&self) -> bool {
        true
    }

    fn end_input(&mut self, catalog: &Catalog, _: Option<&str>) {
        let kernels = self.open.iter().filter(|((topic, _), _)| *topic == Topic::Kernels);
        self.all_kernels.extend(pieces_of(kernels.flat_map(|(_, calls)| calls).copied().collect()));
        self.has_locks |= catalog.kinds().any(|(_, kind)| kind.name == LOCK_CALL);
        // Beside kernels, the slices of the host are mostly their launches, and waits for them.
        self.open.retain(|(topic, _), _| *topic != Topic::Others || self.all_kernels.is_empty());
        let mut named = IndexMap::<_, Vec<_>>::new();
        for ((topic, name), mut calls) in self.open.drain(..) {
            let unnamed = if topic == Topic::Locks { UNNAMED_LOCKS } else { &self.markers.step };
            let name = name.map_or(unnamed, |name| catalog.name(name));
            // Ranges such as `batch 17` are calls of one thing.
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
            let is_numbered = matches!(topic, Topic::Ranges | Topic::Others) && stem != name && calls.len() < MIN_PARTS;
            let name = if is_numbered { format!("{stem}N") } else { name.to_owned() };
            named.entry((topic, name)).or_default().append(&mut calls);
        }
        for (key, calls) in named {
            let pieces = if key.0 == Topic::Locks { stretches_of(&calls) } else { pieces_of(calls) };
            self.by_name.entry(key).or_default().extend(pieces);
        }
        self.run_ns = self.run_ns.saturating_add(self.span.take().map_or(0, Interval::duration_ns));
        self.steps.clear();
    }
}
