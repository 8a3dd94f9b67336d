//! What each track event becomes. The GPU work in AMD's traces gets the standard kinds.

use foldhash::HashMap;
use tracebus_plugin_api::kinds::{GPU_API, GPU_COPY, GPU_KERNEL, GPU_MEMSET};
use tracebus_plugin_api::{Event, Shape};

use super::own::Own;
use super::schema::{TrackEvent, text};
use super::sequence::Sequence;
use super::tracks::Tracks;
use crate::sources::amd;
use crate::sources::import::{Arg, End, Import, Nests, OpenKind, OwnedArguments, Slice, Spot, geometry, three_numbers};

const BEGIN: u32 = 1;
const END: u32 = 2;
const INSTANT: u32 = 3;
const COUNTER: u32 = 4;

/// Marks a gap in one of our traces. The summary restores the gap itself.
const GAP: &[u8] = b"tracebus.gap";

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
}

enum Class {
    /// The number of a kind that one of our traces describes.
    Own(usize),
    Foreign {
        kind: OpenKind,
        meaning: Meaning,
        flows: [Option<u64>; 2],
    },
}

type Begin = (Class, OwnedArguments);

pub struct Events<'a> {
    pub import: Import<'a>,
    pub tracks: Tracks,
    pub own: Own,
    kinds: HashMap<String, (OpenKind, Meaning, String)>,
    /// By track. Within one sequence, file order is the truth: AMD's tools write each begin and its end together,
    /// however they overlap.
    nests: Nests<u64, Begin>,
    taken: u64,
    latest_ns: i64,
    /// Events of a type that we do not know, and arrows past the second of an event.
    pub unread: u64,
    pub unread_flows: u64,
}

impl<'a> Events<'a> {
    pub fn new(import: Import<'a>) -> Self {
        let ((tracks, own, kinds), nests) = (Default::default(), Nests::new(false));
        Events { import, tracks, own, kinds, nests, taken: 0, latest_ns: i64::MIN, unread: 0, unread_flows: 0 }
    }

    pub fn take(&mut self, event: &TrackEvent, time_ns: i64, id: u32, sequence: &mut Sequence) {
        (self.latest_ns, self.taken) = (self.latest_ns.max(time_ns), self.taken + 1);
        let (uuid, spot) = (event.track.or(sequence.default_track), Spot { writer: id, offset: self.taken });
        match event.event_type {
            BEGIN => {
                let Slice { event, begin, .. } = self.slice(event, Shape::Slice, uuid, [time_ns; 2], sequence);
                self.nests.begin(uuid.unwrap_or(0), spot, event, begin);
            }
            END => {
                let end =
                    End { time_ns, spot, name: None, needs_name: false, arguments: self.arguments(event, sequence) };
                self.nests.end(uuid.unwrap_or(0), end, |slice| emit(&slice, &mut self.own, &mut self.import));
            }
            INSTANT if event.categories.first().is_some_and(|category| category == GAP) => {}
            INSTANT => {
                let slice = self.slice(event, Shape::Instant, uuid, [time_ns; 2], sequence);
                emit(&slice, &mut self.own, &mut self.import);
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
    pub fn take_whole(&mut self, event: &TrackEvent, start_ns: i64, duration_ns: u64, sequence: &mut Sequence) {
        let end_ns = start_ns.saturating_add_unsigned(duration_ns);
        self.latest_ns = self.latest_ns.max(end_ns);
        let slice = self.slice(event, Shape::Slice, event.track, [start_ns, end_ns], sequence);
        emit(&slice, &mut self.own, &mut self.import);
    }

    fn arguments(&mut self, event: &TrackEvent, sequence: &mut Sequence) -> OwnedArguments {
        if self.tracks.ours {
            sequence.resolve_stacks(&event.annotations, self.import.sink);
        }
        let mut arguments = OwnedArguments::default();
        sequence.read_annotations(&event.annotations, "", &mut arguments);
        arguments
    }

    fn slice(
        &mut self,
        event: &TrackEvent,
        shape: Shape,
        uuid: Option<u64>,
        [start_ns, end_ns]: [i64; 2],
        sequence: &mut Sequence,
    ) -> Slice<Begin> {
        // Our exporter numbers categories as it does kinds, but from 1.
        let number = event.category_iids.first().map(|iid| iid.wrapping_sub(1) as usize);
        let own = number.filter(|&number| self.own.kinds.get(number).is_some());
        let class = own.map_or_else(|| self.foreign_class(event, shape, sequence), Class::Own);
        let name =
            event.name_iid.and_then(|iid| sequence.event_names.get(&iid)).map_or_else(|| text(&event.name), Into::into);
        let name = self.import.sink.name(match class {
            // The demangler takes the `.kd` of a kernel descriptor for a clone's suffix.
            Class::Foreign { meaning: Meaning::AmdKernel, .. } => name.trim_end_matches(" [clone .kd]"),
            _ => &name,
        });
        let span = Event::span(self.tracks.track(uuid, &mut self.import), name, start_ns, end_ns);
        Slice { event: span, begin: (class, self.arguments(event, sequence)), end_arguments: OwnedArguments::default() }
    }

    fn foreign_class(&mut self, event: &TrackEvent, shape: Shape, sequence: &Sequence) -> Class {
        let interned = event.category_iids.first().and_then(|iid| sequence.categories.get(iid));
        let category =
            interned.map_or_else(|| event.categories.first().map(|it| text(it)).unwrap_or_default(), Into::into);
        if !self.kinds.contains_key(&*category) {
            let (meaning, name) = meaning(&category);
            self.kinds.insert(category.to_string(), (self.import.kind(name, Shape::Slice), meaning, name.to_owned()));
        }
        let (kind, meaning, kind_name) = &self.kinds[&*category];
        let kind = if shape == Shape::Slice { *kind } else { self.import.kind(kind_name, shape) };
        let mut ids = event.flows.iter().chain(&event.ending_flows).copied();
        let flows = [ids.next(), ids.next()];
        self.unread_flows += ids.count() as u64;
        Class::Foreign { kind, meaning: *meaning, flows }
    }

    /// Closes what is still open. Returns the number of ends that have no begin.
    pub fn finish(&mut self) -> u64 {
        let nests = std::mem::replace(&mut self.nests, Nests::new(false));
        nests.finish(self.latest_ns, |slice| emit(&slice, &mut self.own, &mut self.import)).len() as u64
    }
}

fn emit(Slice { event, begin: (class, arguments), end_arguments }: &Slice<Begin>, own: &mut Own, import: &mut Import) {
    let (kind, meaning, flows) = match *class {
        Class::Own(number) => return own.emit(number, *event, arguments, import.sink),
        Class::Foreign { kind, meaning, flows } => (kind, meaning, flows),
    };
    let process = import.sink.catalog().process_of(event.track).map_or(import.host, |it| it.0);
    let number = |key| arguments.get(key).integer();
    let is_amd_work = matches!(meaning, Meaning::AmdKernel | Meaning::AmdCopy);
    let track = match meaning {
        Meaning::AmdKernel => {
            let (device, stream) = (number("agent").or(number("node_id")), number("stream_ID").or(number("stream_id")));
            import.queue(process, device.unwrap_or(0), number("queue").unwrap_or(0), stream.unwrap_or(0))
        }
        Meaning::AmdCopy => {
            let name = import.sink.catalog().name(event.name).to_owned();
            amd::copy_track(import, process, &name, number("src_agent"), number("dst_agent"))
        }
        Meaning::Linked | Meaning::Plain => event.track,
    };
    let flows = flows.map(|id| Arg::from(id.map(|id| import.wide_flow(0, id))));
    let flows = [if meaning == Meaning::Plain { "flow" } else { "correlation" }, "other_flow"].into_iter().zip(flows);
    let size = |key| match arguments.get(key) {
        Arg::Text(sizes) if is_amd_work => three_numbers(sizes),
        total => total.integer().filter(|_| is_amd_work).map_or([None; 3], |total| [total, 1, 1].map(Some)),
    };
    let rest = arguments.iter().chain(end_arguments.iter()).filter(|(key, _)| !REPEATED.contains(key));
    let rest = rest.map(|(key, value)| {
        (AMD_NAMES.iter().find(|names| is_amd_work && names.0 == key).map_or(key, |names| names.1), value)
    });
    let fields = flows.chain(geometry(size("grid_size"), size("workgroup_size"))).chain(rest);
    import.emit(kind, Event { track, ..*event }, fields);
}

fn meaning(category: &str) -> (Meaning, &str) {
    match (category.to_ascii_lowercase().trim_start_matches("rocm_"), amd::kind_of(category)) {
        ("kernel_dispatch", _) => (Meaning::AmdKernel, GPU_KERNEL),
        ("memory_copy", _) => (Meaning::AmdCopy, GPU_COPY),
        ("", _) => (Meaning::Plain, "slice"),
        (_, kind @ (GPU_API | GPU_KERNEL | GPU_COPY | GPU_MEMSET)) => (Meaning::Linked, kind),
        (_, kind) => (Meaning::Plain, kind),
    }
}
