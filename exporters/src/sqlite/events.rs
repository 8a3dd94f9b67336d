//! Turns events into rows of rocpd's tables.

use foldhash::{HashMap, HashSet};
use tracebus_plugin_api::kinds::{GPU_COPY, GPU_COUNTER, GPU_KERNEL};
use tracebus_plugin_api::{
    Batch, Catalog, Event, Field, FrameId, Kind, KindId, NameId, Row, Shape, TrackId, Type, Value,
};

use super::counters::Counters;
use super::extdata::Extdata;
use super::gpu::{self, SymbolKey};
use super::places::{Owner, Places};
use super::tables::Tables;

const EMPTY_STRING_ID: i64 = 1;

pub struct Events {
    pub tables: Tables,
    pub places: Places,
    pub kernel_counters: Counters,
    strings: HashMap<String, i64>,
    /// The string row of each name; 0 until it has one.
    names: Vec<i64>,
    tracks: HashMap<(TrackId, NameId), i64>,
    counters: HashMap<(i64, NameId, KindId, usize), i64>,
    pub symbols: HashMap<SymbolKey, i64>,
    frames: HashSet<FrameId>,
    /// The last row of `tracebus_stretch`, without its event.
    stretch: [i64; 3],
    /// SQLite numbers the rows of a new table from 1, so these counts are also the last ids.
    pub events: i64,
    pub dispatches: i64,
}

/// How the fields of a batch are stored.
struct Layout {
    kind: KindId,
    category: i64,
    flow: Option<usize>,
    range: Option<usize>,
    /// The fields `arg0` and so on, and `return`, which are also rows of `rocpd_arg`.
    arguments: Vec<usize>,
    /// The fields with columns of their own.
    columns: Vec<Option<usize>>,
    extdata: Extdata,
}

impl Events {
    pub fn new(suffix: &str) -> Self {
        let mut events = Events {
            tables: Tables::new(suffix),
            places: Places::default(),
            kernel_counters: Counters::default(),
            strings: HashMap::default(),
            names: Vec::new(),
            tracks: HashMap::default(),
            counters: HashMap::default(),
            symbols: HashMap::default(),
            frames: HashSet::default(),
            stretch: [-1; 3],
            events: 0,
            dispatches: 0,
        };
        events.string("");
        events
    }

    /// Calls `relieve` whenever much text has gathered: a batch of ids can stand for any amount of it.
    pub fn write<E>(
        &mut self,
        catalog: &Catalog,
        batch: &Batch,
        mut relieve: impl FnMut(&mut Tables) -> Result<(), E>,
    ) -> Result<(), E> {
        self.places.update(catalog);
        self.names.resize(catalog.name_count(), 0);
        let kind = catalog.kind(batch.kind);
        let columns = gpu::columns(kind);
        let [is_kernel, is_copy] = [GPU_KERNEL, GPU_COPY].map(|name| kind.shape == Shape::Slice && kind.name == name);
        let is_flow = |field: &Field| matches!(field.ty, Type::FlowOut | Type::FlowIn);
        let layout = Layout {
            kind: batch.kind,
            category: self.string(&kind.name),
            range: kind.position("range"),
            arguments: (0..kind.fields.len()).filter(|&at| is_argument(&kind.fields[at].name)).collect(),
            flow: columns.first().copied().flatten().or(kind.fields.iter().position(is_flow)),
            extdata: Extdata::new(kind, &columns),
            columns,
        };
        // Each change of track costs a row of `tracebus_stretch`. Kernels are numbered in the order that they come.
        let mut rows: Vec<_> = batch.rows(kind).collect();
        if !is_kernel {
            rows.sort_by_cached_key(|row| row.event().track);
        }
        for row in rows {
            let event = row.event();
            let owner = self.places.owner(catalog, event.track);
            self.event(catalog, &layout, row);
            for (&at, position) in layout.arguments.iter().zip(0..).filter(|(at, _)| row.value(**at) != Value::Absent) {
                let (field, rows) = (&kind.fields[at], self.tables.argument.integers([self.events, position]));
                rows.text(&format!("{:?}", field.ty).to_lowercase()).text(&field.name);
                rows.text_from(|text| row.value(at).write_to(catalog, text));
            }
            let range = match row.get(layout.range) {
                Value::Name(range) => self.name(catalog, range),
                _ => EMPTY_STRING_ID,
            };
            match kind.shape {
                _ if is_kernel => {
                    self.kernel(catalog, owner, event, range, std::array::from_fn(|at| row.get(layout.columns[at])))
                }
                _ if is_copy => self.copy(
                    catalog,
                    owner,
                    event,
                    range,
                    std::array::from_fn(|at| row.get(layout.columns[at]).integer()),
                ),
                Shape::Slice => self.region(catalog, owner, event),
                Shape::Row => {
                    let track = self.track(catalog, owner, event);
                    self.tables.row.integers([self.events, track]).optional(event.timed.then_some(event.start_ns));
                    if kind.name == GPU_COUNTER {
                        let (agent, _) = self.places.queue(catalog, event.track);
                        let fields = ["value", "dispatch_id"].map(|name| kind.position(name));
                        self.kernel_counters.add((owner, agent), row, fields);
                    }
                }
                Shape::Instant | Shape::Sample | Shape::Counter => {
                    let track = self.track(catalog, owner, event);
                    self.tables.sample.integers([track, event.start_ns, self.events]);
                    if kind.shape == Shape::Counter {
                        self.readings(catalog, owner, (batch.kind, kind), row);
                    }
                }
            }
            if self.tables.event.text_bytes() > 1 << 20 {
                relieve(&mut self.tables)?;
            }
        }
        relieve(&mut self.tables)
    }

    /// As in AMD's files, `stack_id` links a call to its GPU work, and `correlation_id` is 0.
    #[inline]
    fn event(&mut self, catalog: &Catalog, layout: &Layout, row: Row) {
        self.events += 1;
        let (stack, parent) = match row.get(layout.flow) {
            Value::FlowOut(flow) => (flow.0 as i64, 0),
            Value::FlowIn(flow) => (flow.0 as i64, flow.0 as i64),
            _ => (0, 0),
        };
        self.tables
            .event
            .integers([layout.category, stack, parent, 0])
            .text_from(|json| layout.extdata.write(catalog, row, &mut self.frames, &mut self.tables.frame, json));
        let absent = layout.columns.iter().flatten().filter(|&&at| row.value(at) == Value::Absent);
        let stretch = [layout.kind.0.into(), row.event().track.0.into(), absent.map(|at| 1i64 << at).sum()];
        if std::mem::replace(&mut self.stretch, stretch) != stretch {
            self.tables.stretch.integers([self.events]).integers(stretch);
        }
    }

    #[inline]
    fn region(&mut self, catalog: &Catalog, owner: Owner, event: Event) {
        let (thread, name) = (self.places.thread(catalog, event.track), self.name(catalog, event.name));
        self.tables.region.integers([
            owner.node,
            owner.process,
            thread,
            event.start_ns,
            event.end_ns(),
            name,
            self.events,
        ]);
    }

    fn readings(&mut self, catalog: &Catalog, owner: Owner, (id, kind): (KindId, &Kind), row: Row) {
        let name = row.event().name;
        for (position, value) in row.values().enumerate() {
            let Some(number) = value.number() else { continue };
            let next = self.counters.len() as i64 + 1;
            let counter = *self.counters.entry((owner.process, name, id, position)).or_insert_with(|| {
                let label = kind.series_name(catalog.name(name), position);
                self.tables.counter.integers([next, owner.node, owner.process]).text(&label).text(&label);
                self.tables.counter.text(&kind.fields[position].unit).text("ABS");
                next
            });
            self.tables.reading.integers([self.events, counter]).real(number);
        }
    }

    /// In rocpd a sample's name is that of its track.
    fn track(&mut self, catalog: &Catalog, owner: Owner, event: Event) -> i64 {
        if let Some(&id) = self.tracks.get(&(event.track, event.name)) {
            return id;
        }
        let id = self.tracks.len() as i64 + 1;
        let (thread, name) = (self.places.thread(catalog, event.track), self.name(catalog, event.name));
        self.tables.track.integers([id, owner.node, owner.process, thread, name]);
        self.tracks.insert((event.track, event.name), id);
        id
    }

    #[inline]
    pub fn name(&mut self, catalog: &Catalog, name: NameId) -> i64 {
        if self.names[name.index()] == 0 {
            self.names[name.index()] = self.string(catalog.name(name));
        }
        self.names[name.index()]
    }

    fn string(&mut self, text: &str) -> i64 {
        let next = self.strings.len() as i64 + 1;
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            self.tables.string.integers([next]).text(text);
            next
        })
    }
}

fn is_argument(field: &str) -> bool {
    field == "return" || field.strip_prefix("arg").is_some_and(|number| number.parse::<u8>().is_ok())
}
