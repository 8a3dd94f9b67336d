//! Turns events into rows of rocpd's tables.

use foldhash::HashMap;
use tracebus_plugin_api::kinds::{Direction, GPU_COPY, GPU_COUNTER, GPU_KERNEL};
use tracebus_plugin_api::{Batch, Catalog, Event, Kind, KindId, NameId, Row, Shape, TrackId, Type, Value};

use super::counters::Counters;
use super::places::{Agent, Owner, Places};
use super::rows::Rows;

/// The fields that have columns of their own, in the order that `kernel` and `copy` take them.
pub const KERNEL_FIELDS: &str = "correlation launch_tid dispatch_id symbol scalar_registers registers accumulator_registers \
    scratch_bytes shared_bytes workgroup_x workgroup_y workgroup_z grid_x grid_y grid_z";
pub const COPY_FIELDS: &str = "correlation launch_tid bytes source_agent target_agent";

const EMPTY_STRING_ID: i64 = 1;

/// The rows that wait for each table.
pub struct Tables {
    string: Rows,
    event: Rows,
    argument: Rows,
    region: Rows,
    track: Rows,
    sample: Rows,
    counter: Rows,
    reading: Rows,
    symbol: Rows,
    dispatch: Rows,
    copy: Rows,
    row: Rows,
}

impl Tables {
    fn new(suffix: &str) -> Self {
        let rocpd = |table: &str, columns: &str| Rows::new(&format!("rocpd_{table}{suffix}"), columns);
        Tables {
            string: rocpd("string", "id, string"),
            event: rocpd("event", "category_id, stack_id, parent_stack_id, correlation_id, extdata"),
            argument: rocpd("arg", "event_id, position, type, name, value"),
            region: rocpd("region", r#"nid, pid, tid, start, "end", name_id, event_id"#),
            track: rocpd("track", "id, nid, pid, tid, name_id"),
            sample: rocpd("sample", "track_id, timestamp, event_id"),
            counter: rocpd("info_pmc", "id, nid, pid, name, symbol, units, value_type"),
            reading: rocpd("pmc_event", "event_id, pmc_id, value"),
            symbol: rocpd(
                "info_kernel_symbol",
                "id, nid, pid, code_object_id, kernel_name, display_name, sgpr_count, arch_vgpr_count, accum_vgpr_count",
            ),
            dispatch: rocpd(
                "kernel_dispatch",
                r#"nid, pid, tid, agent_id, kernel_id, dispatch_id, queue_id, stream_id, start, "end", region_name_id,
                event_id, private_segment_size, group_segment_size, workgroup_size_x, workgroup_size_y, workgroup_size_z,
                grid_size_x, grid_size_y, grid_size_z"#,
            ),
            copy: rocpd(
                "memory_copy",
                r#"nid, pid, tid, start, "end", name_id, src_agent_id, dst_agent_id, size, queue_id, stream_id,
                region_name_id, event_id"#,
            ),
            row: Rows::new("tracebus_row", "event_id, track_id, timestamp"),
        }
    }

    pub fn take(&mut self) -> Vec<Rows> {
        let Tables { string, event, argument, region, track, sample, counter, reading, symbol, dispatch, copy, row } =
            self;
        let all = [string, event, argument, region, track, sample, counter, reading, symbol, dispatch, copy, row];
        all.into_iter().filter_map(Rows::take).collect()
    }
}

type SymbolKey = (i64, NameId, Option<NameId>, [Option<i64>; 3]);

pub struct Events {
    pub tables: Tables,
    pub places: Places,
    pub kernel_counters: Counters,
    strings: HashMap<String, i64>,
    /// The string row of each name; 0 until it has one.
    names: Vec<i64>,
    tracks: HashMap<(TrackId, NameId), i64>,
    counters: HashMap<(i64, NameId, KindId, usize), i64>,
    symbols: HashMap<SymbolKey, i64>,
    /// SQLite numbers the rows of a new table from 1, so these counts are also the last ids.
    events: i64,
    dispatches: i64,
}

/// How the fields of a batch are stored.
struct Layout {
    category: i64,
    flow: Option<usize>,
    range: Option<usize>,
    /// The fields `arg0` and so on, and `return`, which are also rows of `rocpd_arg`.
    arguments: Vec<usize>,
    /// Fields without a column of their own: position, and `"name":` as JSON.
    loose: Vec<(usize, String)>,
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
        let table = if kind.shape == Shape::Slice { kind.name.as_str() } else { "" };
        let own = [(GPU_KERNEL, KERNEL_FIELDS), (GPU_COPY, COPY_FIELDS)].into_iter().filter(|it| it.0 == table);
        let own: Vec<_> = own.flat_map(|it| it.1.split_whitespace()).map(|name| kind.position(name)).collect();
        let (is_kernel, is_copy) = (table == GPU_KERNEL, table == GPU_COPY);
        let loose = kind.fields.iter().enumerate().filter(|(at, _)| !own.contains(&Some(*at)));
        let layout = Layout {
            category: self.string(&kind.name),
            range: kind.position("range"),
            arguments: (0..kind.fields.len()).filter(|&at| is_argument(&kind.fields[at].name)).collect(),
            flow: kind.fields.iter().position(|field| matches!(field.ty, Type::FlowOut | Type::FlowIn)),
            loose: loose.map(|(at, field)| (at, format!("{}:", json_string(&field.name)))).collect(),
        };
        for row in batch.rows(kind) {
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
                _ if is_kernel => self.kernel(catalog, owner, event, range, std::array::from_fn(|at| row.get(own[at]))),
                _ if is_copy => {
                    self.copy(catalog, owner, event, range, std::array::from_fn(|at| row.get(own[at]).integer()))
                }
                Shape::Slice => self.region(catalog, owner, event),
                Shape::Row => {
                    let track = self.track(catalog, owner, event);
                    self.tables.row.integers([self.events, track]).optional(event.timed.then_some(event.start_ns));
                    if kind.name == GPU_COUNTER {
                        let (agent, _) = self.places.queue(catalog, event.track);
                        let fields = ["value", "dispatch_id"].map(|name| kind.position(name));
                        self.kernel_counters.add((owner, agent), row, fields, self.events);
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
        self.tables.event.integers([layout.category, stack, parent, 0]).text_from(|json| {
            json.push('{');
            for (position, key) in &layout.loose {
                let value = row.value(*position);
                if value != Value::Absent {
                    json.push_str(key);
                    write_json(value, catalog, json);
                    json.push(',');
                }
            }
            if row.event().unfinished {
                json.push_str("\"unfinished\":true");
            } else if json.ends_with(',') {
                json.pop();
            }
            json.push('}');
        });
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

    fn kernel(&mut self, catalog: &Catalog, owner: Owner, event: Event, range: i64, values: [Value; 15]) {
        let [_, launch_tid, dispatch_id, symbol, scalar, vector, accumulator, scratch, shared, sizes @ ..] = values;
        let (agent, queue) = self.places.queue(catalog, event.track);
        let thread = self.places.launcher(catalog, event.track, launch_tid.integer());
        let registers = [scalar, vector, accumulator].map(Value::integer);
        let symbol = if let Value::Name(symbol) = symbol { Some(symbol) } else { None };
        let next = self.symbols.len() as i64 + 1;
        let symbol = *self.symbols.entry((agent, event.name, symbol, registers)).or_insert_with(|| {
            self.tables.symbol.integers([next, owner.node, owner.process, agent]);
            self.tables.symbol.text(catalog.name(symbol.unwrap_or(event.name))).text(catalog.name(event.name));
            registers.into_iter().for_each(|count| _ = self.tables.symbol.optional(count));
            next
        });
        self.dispatches += 1;
        let rows = self.tables.dispatch.integers([
            owner.node,
            owner.process,
            thread,
            agent,
            symbol,
            dispatch_id.integer().unwrap_or(self.dispatches),
        ]);
        rows.integers([queue, queue, event.start_ns, event.end_ns(), range, self.events]);
        rows.optional(scratch.integer())
            .optional(shared.integer())
            .integers(sizes.map(|size| size.integer().unwrap_or(0)));
    }

    fn copy(&mut self, catalog: &Catalog, owner: Owner, event: Event, range: i64, values: [Option<i64>; 5]) {
        let [_, launch_tid, bytes, source, target] = values;
        let (own_gpu, queue) = self.places.queue(catalog, event.track);
        let (thread, name) = (self.places.launcher(catalog, event.track, launch_tid), self.name(catalog, event.name));
        let Direction { from_host, to_host } = Direction::of(catalog.name(event.name));
        let agents = [(from_host, source), (to_host, target)].map(|end| match end {
            (true, index) => self.places.agent(owner, Agent::Cpu(index)),
            (false, Some(index)) => self.places.agent(owner, Agent::Gpu(index)),
            (false, None) => own_gpu,
        });
        let rows = self.tables.copy.integers([owner.node, owner.process, thread, event.start_ns, event.end_ns(), name]);
        rows.integers(agents).integers([bytes.unwrap_or(0), queue, queue, range, self.events]);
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
    fn name(&mut self, catalog: &Catalog, name: NameId) -> i64 {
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

fn json_string(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// Numbers that JSON or SQLite cannot hold exactly become strings.
#[inline]
fn write_json(value: Value, catalog: &Catalog, json: &mut String) {
    if let Some(text) = value.text(catalog) {
        return json.push_str(&json_string(text));
    }
    let quote = match value {
        Value::Stack(stack) => return json.push_str(&json_string(&catalog.folded_stack(stack))),
        Value::Address(_) => "\"",
        Value::Uint(value) if value > i64::MAX as u64 => "\"",
        Value::Float(value) if !value.is_finite() => "\"",
        _ => "",
    };
    json.push_str(quote);
    value.write_to(catalog, json);
    json.push_str(quote);
}
