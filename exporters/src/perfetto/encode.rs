//! Turns each event into the part of a `TrackEvent` that does not depend on its neighbours.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashSet;
use indexmap::IndexSet;
use tracebus_plugin_api::kinds::CPU_SAMPLE;
use tracebus_plugin_api::{Batch, Catalog, Event, Kind, KindId, NameId, Row, Shape, StackId, TrackId, Value};

use super::descriptors::{self, Uuid};
use super::flows::{self, Branches};
use super::gpu::{self, WorkEncoder};
use super::samples;
use super::sort::{Extent, Sorter};
use super::wire::{Wire, annotation, event, interned, short_pair};

/// One line of a counter chart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Series {
    pub track: TrackId,
    pub name: NameId,
    pub kind: KindId,
    pub field: usize,
}

/// The first and last time in the trace.
#[derive(Clone, Copy)]
pub struct Span {
    first_ns: i64,
    last_ns: i64,
}

impl Default for Span {
    fn default() -> Self {
        Span { first_ns: i64::MAX, last_ns: i64::MIN }
    }
}

impl Span {
    /// What is added to every time, since Perfetto has no negative ones.
    pub fn shift_ns(self) -> u64 {
        self.first_ns.min(0).unsigned_abs()
    }

    /// The timestamp to write. A time outside the trace, such as that of an untimed row, moves to its edge.
    #[inline]
    pub fn timestamp(self, time_ns: i64) -> u64 {
        if self.first_ns > self.last_ns {
            return 0;
        }
        (time_ns.clamp(self.first_ns, self.last_ns) as u64).wrapping_add(self.shift_ns())
    }
}

/// What one track's events refer to. Interned ids belong to a sequence, so each must define its own.
#[derive(Default)]
pub struct Uses {
    pub kinds: Vec<KindId>,
    pub names: HashSet<NameId>,
    pub strings: HashSet<NameId>,
    pub stacks: HashSet<StackId>,
    pub sampled: HashSet<StackId>,
    /// The name and the symbol of each native kernel.
    pub kernels: IndexSet<(NameId, NameId), foldhash::fast::RandomState>,
}

#[derive(Default)]
pub struct Encoder {
    pub native_gpu: bool,
    pub branches: Branches,
    pub span: Span,
    pub series: IndexSet<Series, foldhash::fast::RandomState>,
    uses: Vec<Uses>,
    field_names: IndexSet<String>,
}

pub const UNFINISHED_IID: u64 = 1;

pub fn name_iid(name: NameId) -> u64 {
    u64::from(name.0) + 1
}

/// Stacks share the table of string values with names.
pub fn stack_iid(stack: StackId) -> u64 {
    (1 << 33) + u64::from(stack.0)
}

fn field_iid(index: usize) -> u64 {
    UNFINISHED_IID + 1 + index as u64
}

impl Encoder {
    pub fn new(native_gpu: bool) -> Self {
        Encoder { native_gpu, ..Encoder::default() }
    }

    pub fn encode(&mut self, catalog: &Catalog, batch: &Batch, sorter: &mut Sorter) {
        let kind = catalog.kind(batch.kind);
        if tracebus_plugin_api::kinds::armnn::is_model(kind) {
            return;
        }
        self.uses.resize_with(catalog.tracks().len(), Uses::default);
        let field_iids: Vec<u64> =
            kind.fields.iter().map(|field| field_iid(self.field_names.insert_full(field.name.clone()).0)).collect();
        let native_gpu = self.native_gpu;
        let work = (native_gpu && gpu::is_work(kind)).then(|| WorkEncoder::new(catalog, batch.kind, &field_iids));
        let correlation = flows::correlation_in(kind).filter(|_| kind.shape == Shape::Slice);
        let sampled = kind.position("stack").filter(|_| kind.name == CPU_SAMPLE);
        for row in batch.rows(kind) {
            let event = row.event();
            if event.timed {
                self.span.first_ns = self.span.first_ns.min(event.start_ns);
                self.span.last_ns = self.span.last_ns.max(event.end_ns());
            }
            let uses = &mut self.uses[event.track.index()];
            if !uses.kinds.contains(&batch.kind) {
                uses.kinds.push(batch.kind);
            }
            if let Some(work) = &work {
                let extent = Extent::slice(event.duration_ns);
                sorter.push(event.track, event.start_ns, extent, |out| work.encode(row, uses, out));
                continue;
            }
            let branches = &mut self.branches;
            let mut body =
                Body { uses, branches, kind: batch.kind, field_iids: &field_iids, correlation, native_gpu, event, row };
            match kind.shape {
                Shape::Slice => sorter.push(event.track, event.start_ns, Extent::slice(event.duration_ns), |out| {
                    body.heading(event::BEGIN, out);
                    body.fields(out);
                }),
                Shape::Sample
                    if let (Value::Stack(stack), true) =
                        (row.get(sampled), descriptors::is_thread(catalog, event.track)) =>
                {
                    body.uses.sampled.insert(stack);
                    sorter.push(event.track, event.start_ns, Extent::POINT, |out| samples::encode(stack, out));
                }
                Shape::Instant | Shape::Sample => sorter.push(event.track, event.start_ns, Extent::POINT, |out| {
                    body.heading(event::INSTANT, out);
                    body.fields(out);
                }),
                Shape::Counter => body.counter(kind, &mut self.series, sorter),
                Shape::Row => {
                    let start_ns = if event.timed { event.start_ns } else { i64::MIN };
                    sorter.push(event.track, start_ns, Extent::ROW, |out| {
                        body.row(catalog, out);
                        if native_gpu {
                            gpu::extend_row(catalog, kind, row, body.uses, out);
                        }
                    });
                }
            }
        }
    }

    pub fn uses(&self, track: TrackId) -> Option<&Uses> {
        self.uses.get(track.index())
    }

    /// The id and name of each argument that a track's events may have.
    pub fn annotation_names<'a>(&'a self, catalog: &Catalog, uses: &Uses) -> BTreeMap<u64, &'a str> {
        let fields = uses.kinds.iter().flat_map(|&kind| &catalog.kind(kind).fields);
        let fields = fields.filter_map(|field| self.field_names.get_full(&field.name));
        fields.map(|(index, name)| (field_iid(index), name.as_str())).chain([(UNFINISHED_IID, "unfinished")]).collect()
    }

    /// The table, id and text of everything that a track's events refer to.
    pub fn interned<'a>(&'a self, catalog: &'a Catalog, track: TrackId) -> Vec<(u32, u64, Cow<'a, str>)> {
        let uses = &self.uses[track.index()];
        let names = self.annotation_names(catalog, uses).into_iter();
        let kinds = uses.kinds.iter().map(|&id| (interned::CATEGORIES, u64::from(id.0) + 1, &*catalog.kind(id).name));
        let stacks = uses.stacks.iter().map(|&id| (interned::STRINGS, stack_iid(id), catalog.folded_stack(id).into()));
        let mut entries: Vec<_> = (names.map(|(iid, name)| (interned::ANNOTATION_NAMES, iid, name)).chain(kinds))
            .chain(uses.names.iter().map(|&id| (interned::EVENT_NAMES, name_iid(id), catalog.name(id))))
            .chain(uses.strings.iter().map(|&id| (interned::STRINGS, name_iid(id), catalog.name(id))))
            .map(|(table, iid, text)| (table, iid, text.into()))
            .chain(stacks)
            .collect();
        entries.sort_unstable();
        entries
    }
}

/// One event being encoded.
struct Body<'a> {
    uses: &'a mut Uses,
    branches: &'a mut Branches,
    kind: KindId,
    field_iids: &'a [u64],
    /// The field whose arrow may be one of many from its launch.
    correlation: Option<usize>,
    native_gpu: bool,
    event: Event,
    row: Row<'a>,
}

impl Body<'_> {
    #[inline(always)]
    fn heading(&mut self, event_type: u64, out: &mut Vec<u8>) {
        if !self.uses.names.contains(&self.event.name) {
            self.uses.names.insert(self.event.name);
        }
        // What varies least comes first, which gives deflate longer matches.
        out.uint(event::TYPE, event_type);
        out.uint(event::CATEGORY_IIDS, u64::from(self.kind.0) + 1);
        out.uint(event::NAME_IID, name_iid(self.event.name));
    }

    #[inline(always)]
    fn fields(&mut self, out: &mut Vec<u8>) {
        for (position, &iid) in self.field_iids.iter().enumerate() {
            let value = self.row.value(position);
            self.annotate(event::ANNOTATIONS, iid, value, out);
            match value {
                Value::FlowIn(flow) if Some(position) == self.correlation => {
                    out.fixed64(event::FLOW_IDS, self.branches.arrive(flow));
                }
                _ => link(value, out),
            }
        }
        if self.native_gpu {
            gpu::submit(self.row, out);
        }
        if self.event.unfinished {
            self.annotate(event::ANNOTATIONS, UNFINISHED_IID, Value::Bool(true), out);
        }
    }

    #[inline(always)]
    fn annotate(&mut self, field: u32, iid: u64, value: Value, out: &mut Vec<u8>) {
        let is_written = match value {
            Value::Absent => true,
            Value::Uint(value) => short_pair(out, field, iid, annotation::UINT, value),
            Value::Address(value) => short_pair(out, field, iid, annotation::POINTER, value),
            Value::Name(name) if self.uses.strings.contains(&name) => {
                short_pair(out, field, iid, annotation::STRING_IID, name_iid(name))
            }
            _ => false,
        };
        if is_written {
            return;
        }
        out.message(field, |out| {
            out.uint(annotation::NAME_IID, iid);
            match value {
                Value::Absent => {}
                Value::Int(value) => out.uint(annotation::INT, value as u64),
                // Perfetto's tables would show it as a negative number.
                Value::Uint(value) if value > i64::MAX as u64 => out.bytes(annotation::STRING, value.to_string()),
                Value::Uint(value) => out.uint(annotation::UINT, value),
                Value::FlowOut(flow) | Value::FlowIn(flow) => out.uint(annotation::UINT, flow.0),
                Value::Address(value) => out.uint(annotation::POINTER, value),
                Value::Float(value) => out.fixed64(annotation::DOUBLE, value.to_bits()),
                Value::Bool(value) => out.uint(annotation::BOOL, value.into()),
                Value::Text(text) => out.bytes(annotation::STRING, text),
                Value::Name(name) => {
                    self.uses.strings.insert(name);
                    out.uint(annotation::STRING_IID, name_iid(name));
                }
                Value::Stack(stack) => {
                    self.uses.stacks.insert(stack);
                    out.uint(annotation::STRING_IID, stack_iid(stack));
                }
            }
        });
    }

    fn counter(&mut self, kind: &Kind, all: &mut IndexSet<Series, foldhash::fast::RandomState>, sorter: &mut Sorter) {
        let Event { track, name, start_ns, .. } = self.event;
        for (field, value) in self.row.values().enumerate() {
            let Some(number) = value.number() else { continue };
            let (index, _) = all.insert_full(Series { track, name, kind: self.kind, field });
            sorter.push(track, start_ns, Extent::POINT, |out| {
                out.uint(event::TYPE, event::COUNTER);
                out.uint(event::TRACK_UUID, Uuid::series(index));
                match value {
                    Value::Int(value) => out.uint(event::COUNTER_VALUE, value as u64),
                    Value::Uint(value) if value <= i64::MAX as u64 => out.uint(event::COUNTER_VALUE, value),
                    _ => out.fixed64(event::DOUBLE_COUNTER_VALUE, number.to_bits()),
                }
                for (position, _) in kind.fields.iter().enumerate().filter(|(_, field)| !field.ty.is_numeric()) {
                    self.annotate(event::ANNOTATIONS, self.field_iids[position], self.row.value(position), out);
                }
            });
        }
    }

    /// A row is one dictionary of arguments, to join its slice. Before that come a length byte and the heading
    /// that makes it an instant, for when it has no slice.
    fn row(&mut self, catalog: &Catalog, out: &mut Vec<u8>) {
        let start = out.len();
        out.push(0);
        self.heading(event::INSTANT, out);
        out[start] = (out.len() - start - 1) as u8;
        out.message(event::ANNOTATIONS, |out| {
            out.bytes(annotation::NAME, catalog.name(self.event.name));
            for (position, &iid) in self.field_iids.iter().enumerate() {
                self.annotate(annotation::DICT_ENTRIES, iid, self.row.value(position), out);
            }
        });
        self.row.values().for_each(|value| link(value, out));
    }
}

/// Never a terminating id, which is an error where a kernel has no recorded launch.
#[inline(always)]
fn link(value: Value, out: &mut Vec<u8>) {
    if let Value::FlowOut(flow) | Value::FlowIn(flow) = value {
        out.fixed64(event::FLOW_IDS, flows::id(flow));
    }
}
