//! Pairs begins with ends, and gives the GPU work in AMD's traces the standard kinds.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tracebus_plugin_api::kinds::{GPU_API, GPU_COPY, GPU_KERNEL, GPU_MEMSET};
use tracebus_plugin_api::{Event, NameId, Shape, TrackId};

use super::schema::{TrackEvent, text};
use super::sequence::Sequence;
use super::tracks::Tracks;
use crate::sources::amd;
use crate::sources::import::{Arg, Import, OpenKind, OwnedArguments, geometry, three_numbers};

const BEGIN: u32 = 1;
const END: u32 = 2;
const INSTANT: u32 = 3;
const COUNTER: u32 = 4;

/// Marks the extra flow ids with which our exporter links one launch to many kernels.
const BRANCH: u64 = 1 << 63;

/// AMD's tools repeat a slice's times as arguments.
const REPEATED: [&str; 3] = ["begin_ns", "end_ns", "delta_ns"];
const AMD_NAMES: [(&str, &str); 6] = [
    ("tid", "launch_tid"),
    ("group_segment_size", "shared_bytes"),
    ("private_segment_size", "scratch_bytes"),
    ("copy_bytes", "bytes"),
    ("src_agent", "source_agent"),
    ("dst_agent", "target_agent"),
];

#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    AmdKernel,
    AmdCopy,
    /// Its arrow is the standard `correlation`.
    Linked,
    Plain,
    /// A gap's mark in one of our traces. The summary restores the gap itself.
    Gap,
}

struct Begun {
    kind: OpenKind,
    meaning: Meaning,
    track: TrackId,
    name: NameId,
    start_ns: i64,
    flows: [Option<u64>; 2],
    arguments: OwnedArguments,
}

pub struct Events<'a> {
    pub import: Import<'a>,
    pub tracks: Tracks,
    kinds: HashMap<String, (OpenKind, Meaning, String)>,
    /// By track and sequence. Within one sequence, file order is the truth: AMD's tools write each begin and
    /// its end together, however they overlap.
    open: HashMap<(u64, u32), Vec<Begun>>,
    /// Ends whose begin is on another sequence, by track.
    stray_ends: BTreeMap<u64, Vec<(i64, OwnedArguments)>>,
    latest_ns: i64,
    /// Events of a type that we do not know, and arrows past the second of an event.
    pub unread: u64,
    pub unread_flows: u64,
}

impl<'a> Events<'a> {
    pub fn new(import: Import<'a>) -> Self {
        let (tracks, kinds, open, stray_ends) = Default::default();
        Events { import, tracks, kinds, open, stray_ends, latest_ns: i64::MIN, unread: 0, unread_flows: 0 }
    }

    pub fn take(&mut self, event: &TrackEvent, time_ns: i64, id: u32, sequence: &Sequence) {
        self.latest_ns = self.latest_ns.max(time_ns);
        let (uuid, mut arguments) = (event.track.or(sequence.default_track), OwnedArguments::default());
        sequence.read_annotations(&event.annotations, "", &mut arguments);
        match event.event_type {
            BEGIN => {
                let begun = self.begin(event, Shape::Slice, uuid, time_ns, arguments, sequence);
                self.open.entry((uuid.unwrap_or(0), id)).or_default().push(begun);
            }
            END => match self.open.get_mut(&(uuid.unwrap_or(0), id)).and_then(Vec::pop) {
                Some(begun) => self.emit(&begun, time_ns, false, &arguments),
                None => self.stray_ends.entry(uuid.unwrap_or(0)).or_default().push((time_ns, arguments)),
            },
            INSTANT => {
                let begun = self.begin(event, Shape::Instant, uuid, time_ns, arguments, sequence);
                self.emit(&begun, time_ns, false, &OwnedArguments::default());
            }
            COUNTER => {
                let number = event.double_counter.unwrap_or(event.counter as f64);
                let (track, name, value) = self.tracks.counter(uuid.unwrap_or(0), number, &mut self.import);
                self.import.count(track, &name, time_ns, Arg::Float(value));
            }
            _ => self.unread += 1,
        }
    }

    /// A slice that came as one packet.
    pub fn take_whole(&mut self, event: &TrackEvent, start_ns: i64, duration_ns: u64, sequence: &Sequence) {
        let (end_ns, mut arguments) = (start_ns.saturating_add_unsigned(duration_ns), OwnedArguments::default());
        self.latest_ns = self.latest_ns.max(end_ns);
        sequence.read_annotations(&event.annotations, "", &mut arguments);
        let begun = self.begin(event, Shape::Slice, event.track, start_ns, arguments, sequence);
        self.emit(&begun, end_ns, false, &OwnedArguments::default());
    }

    fn begin(
        &mut self,
        event: &TrackEvent,
        shape: Shape,
        uuid: Option<u64>,
        start_ns: i64,
        arguments: OwnedArguments,
        sequence: &Sequence,
    ) -> Begun {
        let interned = event.category_iids.first().and_then(|iid| sequence.categories.get(iid));
        let category =
            interned.map_or_else(|| event.categories.first().map(|it| text(it)).unwrap_or_default(), Into::into);
        if !self.kinds.contains_key(&*category) {
            let (meaning, name) = meaning(&category);
            self.kinds.insert(category.to_string(), (self.import.kind(name, Shape::Slice), meaning, name.to_owned()));
        }
        let (kind, meaning, kind_name) = &self.kinds[&*category];
        let (kind, meaning) =
            (if shape == Shape::Slice { *kind } else { self.import.kind(kind_name, shape) }, *meaning);
        let name =
            event.name_iid.and_then(|iid| sequence.event_names.get(&iid)).map_or_else(|| text(&event.name), Into::into);
        // The demangler takes the `.kd` of a kernel descriptor for a clone's suffix.
        let name = self.import.sink.name(if meaning == Meaning::AmdKernel {
            name.trim_end_matches(" [clone .kd]")
        } else {
            &name
        });
        let ours = self.tracks.ours;
        let is_branch = |id: &u64| ours && id & BRANCH != 0;
        // A launch has its own id before its branches. Work has only the branch, and the id as an argument.
        let launch =
            event.flows.first().filter(|id| is_branch(id)).and_then(|_| arguments.get("correlation").integer());
        let others = event.flows.iter().chain(&event.ending_flows).copied().filter(|id| !is_branch(id));
        let mut flows = launch.map(|id| (id as u64).wrapping_add(1)).into_iter().chain(others);
        let track = if meaning == Meaning::Gap { self.import.host } else { self.tracks.track(uuid, &mut self.import) };
        let begun = Begun { kind, meaning, track, name, start_ns, flows: [flows.next(), flows.next()], arguments };
        self.unread_flows += flows.count() as u64;
        begun
    }

    fn emit(&mut self, begun: &Begun, end_ns: i64, unfinished: bool, more: &OwnedArguments) {
        let (import, arguments) = (&mut self.import, &begun.arguments);
        let process = import.sink.catalog().process_of(begun.track).map_or(import.host, |it| it.0);
        let number = |key| arguments.get(key).integer();
        let is_amd_work = matches!(begun.meaning, Meaning::AmdKernel | Meaning::AmdCopy);
        let track = match begun.meaning {
            Meaning::Gap => return,
            Meaning::AmdKernel => {
                let stream = number("stream_ID").or(number("stream_id")).unwrap_or(0);
                import.queue(
                    process,
                    number("agent").or(number("node_id")).unwrap_or(0),
                    number("queue").unwrap_or(0),
                    stream,
                )
            }
            Meaning::AmdCopy => {
                let name = import.sink.catalog().name(begun.name).to_owned();
                amd::copy_track(import, process, &name, number("src_agent"), number("dst_agent"))
            }
            Meaning::Linked | Meaning::Plain => begun.track,
        };
        // Our exporter adds one, since 0 is no flow id.
        let flows = begun.flows.map(|id| id.map(|id| import.wide_flow(0, id.wrapping_sub(self.tracks.ours.into()))));
        let flows = [if begun.meaning == Meaning::Plain { "flow" } else { "correlation" }, "other_flow"]
            .into_iter()
            .zip(flows.map(Arg::from));
        let size = |key| match arguments.get(key) {
            Arg::Text(sizes) if is_amd_work => three_numbers(sizes),
            total => total.integer().filter(|_| is_amd_work).map_or([None; 3], |total| [total, 1, 1].map(Some)),
        };
        let rest =
            arguments.iter().chain(more.iter()).filter(|(key, _)| !REPEATED.contains(key)).map(|(key, value)| {
                (AMD_NAMES.iter().find(|names| is_amd_work && names.0 == key).map_or(key, |names| names.1), value)
            });
        let event = Event::span(track, begun.name, begun.start_ns, end_ns).unfinished(unfinished);
        import.emit(begun.kind, event, flows.chain(geometry(size("grid_size"), size("workgroup_size"))).chain(rest));
    }

    /// Pairs what is left by time, and closes what has no end. Returns the ends that have no begin.
    pub fn finish(&mut self) -> u64 {
        let mut left = BTreeMap::<u64, Vec<Begun>>::new();
        self.open.drain().for_each(|((track, _), begun)| left.entry(track).or_default().extend(begun));
        let mut lone_ends = 0;
        for (track, mut ends) in std::mem::take(&mut self.stray_ends) {
            let mut begins = left.remove(&track).unwrap_or_default();
            begins.sort_by_key(|begun| begun.start_ns);
            ends.sort_by_key(|end| end.0);
            let (mut begins, mut open) = (begins.into_iter().peekable(), Vec::new());
            for (end_ns, arguments) in ends {
                // A begin at the very time of an end comes after it, unless nothing else is open.
                while let Some(begun) =
                    begins.next_if(|it| it.start_ns < end_ns || (it.start_ns == end_ns && open.is_empty()))
                {
                    open.push(begun);
                }
                match open.pop() {
                    Some(begun) => self.emit(&begun, end_ns, false, &arguments),
                    None => lone_ends += 1,
                }
            }
            left.insert(track, open.into_iter().chain(begins).collect());
        }
        left.into_values()
            .flatten()
            .for_each(|begun| self.emit(&begun, self.latest_ns, true, &OwnedArguments::default()));
        lone_ends
    }
}

fn meaning(category: &str) -> (Meaning, &str) {
    match (category.to_ascii_lowercase().trim_start_matches("rocm_"), amd::kind_of(category)) {
        ("kernel_dispatch", _) => (Meaning::AmdKernel, GPU_KERNEL),
        ("memory_copy", _) => (Meaning::AmdCopy, GPU_COPY),
        ("tracebus.gap", kind) => (Meaning::Gap, kind),
        ("", _) => (Meaning::Plain, "slice"),
        (_, kind @ (GPU_API | GPU_KERNEL | GPU_COPY | GPU_MEMSET)) => (Meaning::Linked, kind),
        (_, kind) => (Meaning::Plain, kind),
    }
}
