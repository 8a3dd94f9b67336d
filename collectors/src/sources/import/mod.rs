//! The sink as a file source needs it: tracks by the file's own ids, and arguments by name.

mod argument;
mod damage;
mod launchers;
mod nests;
mod open_kinds;
mod own_kinds;

use foldhash::HashMap;
use tracebus_plugin_api::{Event, FlowId, FlowScope, Input, Role, Shape, Sink, Track, TrackId};

pub use argument::{Arg, OwnedArguments};
pub use damage::Damage;
pub use launchers::Launchers;
pub use nests::{End, Nests, Slice, Spot};
pub use open_kinds::OpenKind;
pub use own_kinds::OwnKinds;

use open_kinds::OpenKinds;

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Process(i64),
    Thread(i64),
    Device(i64),
    Queue(i64, i64),
    Group(String),
}

pub struct Import<'a> {
    pub sink: &'a mut Sink,
    pub host: TrackId,
    /// By parent.
    tracks: HashMap<(TrackId, Key), TrackId>,
    kinds: OpenKinds,
    scopes: HashMap<u64, FlowScope>,
}

impl<'a> Import<'a> {
    pub fn new(input: &dyn Input, sink: &'a mut Sink) -> Self {
        Import {
            host: input.add_host(sink),
            sink,
            tracks: HashMap::default(),
            kinds: OpenKinds::default(),
            scopes: HashMap::default(),
        }
    }

    #[inline]
    fn track(&mut self, parent: TrackId, key: Key) -> TrackId {
        *self.tracks.entry((parent, key)).or_insert_with_key(|(_, key)| {
            let (name, role) = match *key {
                Key::Process(pid) => (String::new(), Role::Process { pid, parent_pid: None, command: String::new() }),
                Key::Thread(tid) => (String::new(), Role::Thread { tid }),
                Key::Device(index) => (format!("GPU {index}"), Role::Device { index }),
                Key::Queue(queue, stream) if queue == stream => {
                    (format!("Stream {stream}"), Role::Queue { queue, stream })
                }
                Key::Queue(queue, stream) => (format!("Queue {queue}, stream {stream}"), Role::Queue { queue, stream }),
                Key::Group(ref name) => (name.clone(), Role::Group),
            };
            self.sink.track(Track::new(parent, name, role))
        })
    }

    /// A process of the current host.
    pub fn process(&mut self, pid: i64) -> TrackId {
        self.track(self.host, Key::Process(pid))
    }

    /// The same, if it has a track already.
    pub fn known_process(&self, pid: i64) -> Option<TrackId> {
        self.tracks.get(&(self.host, Key::Process(pid))).copied()
    }

    /// Makes another host the current one, for files that hold several.
    pub fn add_host(&mut self, name: &str) -> TrackId {
        self.host = self.sink.track(Track::new(None, name, Role::HOST));
        self.host
    }

    /// Names a process after the program in its command line.
    pub fn set_command(&mut self, process: TrackId, line: &str) {
        self.rename(process, line.split(' ').next().and_then(|program| program.rsplit('/').next()).unwrap_or_default());
        self.sink.update_track(process, |track| {
            if let Role::Process { command, .. } = &mut track.role {
                line.clone_into(command);
            }
        });
    }

    pub fn thread(&mut self, process: TrackId, tid: i64) -> TrackId {
        self.track(process, Key::Thread(tid))
    }

    pub fn device(&mut self, process: TrackId, index: i64) -> TrackId {
        self.track(process, Key::Device(index))
    }

    /// CUDA has only streams: give the stream's number for both.
    pub fn queue(&mut self, process: TrackId, device: i64, queue: i64, stream: i64) -> TrackId {
        let device = self.device(process, device);
        self.track(device, Key::Queue(queue, stream))
    }

    pub fn group(&mut self, parent: TrackId, name: &str) -> TrackId {
        self.track(parent, Key::Group(name.to_owned()))
    }

    /// An empty name changes nothing.
    pub fn rename(&mut self, track: TrackId, name: &str) {
        if !name.trim().is_empty() {
            self.sink.update_track(track, |track| name.trim().clone_into(&mut track.name));
        }
    }

    /// Adds the product's name to each track of the device with this index.
    pub fn name_device(&mut self, process: Option<TrackId>, index: i64, product: &str) {
        let is_it = |parent: &TrackId, key: &Key| *key == Key::Device(index) && process.is_none_or(|it| it == *parent);
        let mut devices: Vec<_> =
            self.tracks.iter().filter(|((parent, key), _)| is_it(parent, key)).map(|(_, &id)| id).collect();
        devices.sort_unstable();
        let name = if product.starts_with("GPU ") || product.is_empty() {
            product.to_owned()
        } else {
            format!("GPU {index} ({product})")
        };
        devices.into_iter().for_each(|device| self.rename(device, &name));
    }

    pub fn describe_host(&mut self, new_rank: Option<u32>, new_size: Option<u32>, new_origin_ns: Option<i64>) {
        self.sink.update_track(self.host, |track| {
            if let Role::Host { rank, world_size, origin_ns } = &mut track.role {
                (*rank, *world_size, *origin_ns) =
                    (new_rank.or(*rank), new_size.or(*world_size), new_origin_ns.or(*origin_ns));
            }
        });
    }

    /// A flow with a number that is unique within `scope`, such as a process.
    #[inline]
    pub fn flow(&mut self, scope: u64, number: u64) -> FlowId {
        self.scopes.entry(scope).or_insert_with(|| self.sink.flow_scope()).flow(number)
    }

    /// A flow from a 64-bit id. Ids that tracebus wrote keep their scopes apart; random ones stay distinct enough.
    pub fn wide_flow(&mut self, scope: u64, id: u64) -> FlowId {
        self.flow((scope << 12) ^ u64::from(FlowId(id).scope().0 % 4093), id)
    }

    /// The kind with this name. A standard one starts with its standard fields.
    pub fn kind(&mut self, name: &str, shape: Shape) -> OpenKind {
        self.kinds.find(name, shape)
    }

    /// Writes an event. Each argument becomes a typed field of its kind.
    #[inline]
    pub fn emit<'b>(&mut self, kind: OpenKind, event: Event, arguments: impl IntoIterator<Item = (&'b str, Arg<'b>)>) {
        self.kinds.emit(kind, event, arguments, self.sink);
    }

    /// The same for a slice whose kind and name are still text.
    pub fn slice<'b>(
        &mut self,
        kind: &str,
        track: TrackId,
        name: &str,
        (start_ns, end_ns): (i64, i64),
        arguments: impl IntoIterator<Item = (&'b str, Arg<'b>)>,
    ) {
        let (kind, name) = (self.kind(kind, Shape::Slice), self.sink.name(name));
        self.emit(kind, Event::span(track, name, start_ns, end_ns), arguments);
    }

    /// Writes one value of the counter with this name.
    pub fn count(&mut self, track: TrackId, name: &str, time_ns: i64, value: Arg) {
        let (kind, name) = (self.kind("counter", Shape::Counter), self.sink.name(name));
        // One type for all, so that a series is never cut in two by a change of type.
        let value = value.number().map_or(Arg::Absent, Arg::Float);
        self.emit(kind, Event::at(track, name, time_ns), [("value", value)]);
    }
}

/// The standard fields for a kernel's size, from work-items in all and in a group.
pub fn geometry<'a>(grid: [Option<i64>; 3], workgroup: [Option<i64>; 3]) -> impl Iterator<Item = (&'a str, Arg<'a>)> {
    let names = ["grid_x", "grid_y", "grid_z", "workgroup_x", "workgroup_y", "workgroup_z"];
    names.into_iter().zip(grid.into_iter().chain(workgroup).map(Arg::from))
}

/// The same, from a grid that counts blocks as CUDA does.
pub fn cuda_geometry<'a>(
    blocks: [Option<i64>; 3],
    block: [Option<i64>; 3],
) -> impl Iterator<Item = (&'a str, Arg<'a>)> {
    geometry([0, 1, 2].map(|axis| blocks[axis]?.checked_mul(block[axis]?)), block)
}

/// The numbers in a text such as `[8, 4, 1]`, `(8,4,1)` or `Stream 7`.
pub fn numbers_in(text: &str) -> impl Iterator<Item = i64> {
    text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok())
}

pub fn three_numbers(text: &str) -> [Option<i64>; 3] {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.').filter_map(|it| Arg::Text(it).integer());
    [(); 3].map(|()| numbers.next())
}
