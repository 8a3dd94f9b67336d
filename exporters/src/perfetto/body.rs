//! The part of a `TrackEvent` that does not depend on its neighbours.

use indexmap::IndexSet;
use tracebus_plugin_api::kinds::CPU_SAMPLE;
use tracebus_plugin_api::{Catalog, Event, Kind, KindId, Row, Shape, Value};

use super::descriptors::{self, Uuid};
use super::encode::{Series, UNFINISHED_IID, Uses, name_iid, stack_iid};
use super::fields::{annotation, event};
use super::flows::{self, Branches};
use super::sort::{Extent, Sorter};
use super::wire::{Wire, short_pair};
use super::{gpu, samples};

/// What the events of one kind have in common.
pub struct Layout<'a> {
    id: KindId,
    kind: &'a Kind,
    field_iids: &'a [u64],
    /// The field whose arrow may be one of many from its launch.
    correlation: Option<usize>,
    /// The field with the stack, if these are CPU samples.
    sampled: Option<usize>,
    native_gpu: bool,
}

impl<'a> Layout<'a> {
    pub fn new(id: KindId, kind: &'a Kind, field_iids: &'a [u64], native_gpu: bool) -> Self {
        let correlation = flows::correlation_in(kind).filter(|_| kind.shape == Shape::Slice);
        let sampled = kind.position("stack").filter(|_| kind.name == CPU_SAMPLE && kind.shape == Shape::Sample);
        Layout { id, kind, field_iids, correlation, sampled, native_gpu }
    }

    /// `uses` are those of all tracks.
    #[inline(always)]
    pub fn body(&'a self, row: Row<'a>, uses: &'a mut [Uses], branches: &'a mut Branches) -> Body<'a> {
        let event = row.event();
        Body { layout: self, uses: uses[event.track.index()].of_kind(self.id), branches, event, row }
    }
}

/// One event being encoded.
pub struct Body<'a> {
    layout: &'a Layout<'a>,
    uses: &'a mut Uses,
    branches: &'a mut Branches,
    event: Event,
    row: Row<'a>,
}

impl Body<'_> {
    /// A slice, an instant or a sample.
    #[inline(always)]
    pub fn timed(&mut self, catalog: &Catalog, out: &mut Vec<u8>) {
        if let Value::Stack(stack) = self.row.get(self.layout.sampled)
            && descriptors::is_thread(catalog, self.event.track)
        {
            self.uses.sampled.insert(stack);
            return samples::encode(stack, out);
        }
        self.heading(if self.layout.kind.shape == Shape::Slice { event::BEGIN } else { event::INSTANT }, out);
        self.fields(out);
    }

    #[inline(always)]
    fn heading(&mut self, event_type: u64, out: &mut Vec<u8>) {
        if !self.uses.names.contains(&self.event.name) {
            self.uses.names.insert(self.event.name);
        }
        // What varies least comes first, which gives deflate longer matches.
        out.uint(event::TYPE, event_type);
        out.uint(event::CATEGORY_IIDS, u64::from(self.layout.id.0) + 1);
        out.uint(event::NAME_IID, name_iid(self.event.name));
    }

    #[inline(always)]
    fn fields(&mut self, out: &mut Vec<u8>) {
        for (position, &iid) in self.layout.field_iids.iter().enumerate() {
            let value = self.row.value(position);
            self.annotate(event::ANNOTATIONS, iid, value, out);
            match value {
                Value::FlowIn(flow) if Some(position) == self.layout.correlation => {
                    out.fixed64(event::FLOW_IDS, self.branches.arrive(flow));
                }
                _ => link(value, out),
            }
        }
        if self.layout.native_gpu {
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

    pub fn counter(&mut self, all: &mut IndexSet<Series, foldhash::fast::RandomState>, sorter: &mut Sorter) {
        let Event { track, name, start_ns, .. } = self.event;
        for (field, value) in self.row.values().enumerate() {
            let Some(number) = value.number() else { continue };
            let (index, _) = all.insert_full(Series { track, name, kind: self.layout.id, field });
            sorter.push(track, start_ns, Extent::POINT, |out| {
                out.uint(event::TYPE, event::COUNTER);
                out.uint(event::TRACK_UUID, Uuid::series(index));
                match value {
                    Value::Int(value) => out.uint(event::COUNTER_VALUE, value as u64),
                    Value::Uint(value) if value <= i64::MAX as u64 => out.uint(event::COUNTER_VALUE, value),
                    _ => out.fixed64(event::DOUBLE_COUNTER_VALUE, number.to_bits()),
                }
                for (position, _) in
                    self.layout.kind.fields.iter().enumerate().filter(|(_, field)| !field.ty.is_numeric())
                {
                    self.annotate(event::ANNOTATIONS, self.layout.field_iids[position], self.row.value(position), out);
                }
            });
        }
    }

    /// A row is one dictionary of arguments, to join its slice. Before that come a length byte and the heading
    /// that makes it an instant, for when it has no slice.
    pub fn row(&mut self, catalog: &Catalog, out: &mut Vec<u8>) {
        let start = out.len();
        out.push(0);
        self.heading(event::INSTANT, out);
        out[start] = (out.len() - start - 1) as u8;
        out.message(event::ANNOTATIONS, |out| {
            out.bytes(annotation::NAME, catalog.name(self.event.name));
            for (position, &iid) in self.layout.field_iids.iter().enumerate() {
                self.annotate(annotation::DICT_ENTRIES, iid, self.row.value(position), out);
            }
        });
        if !self.event.timed {
            out.message(event::ANNOTATIONS, |out| {
                out.bytes(annotation::NAME, "untimed");
                out.uint(annotation::BOOL, 1);
            });
        }
        self.row.values().for_each(|value| link(value, out));
        if self.layout.native_gpu {
            gpu::extend_row(catalog, self.layout.kind, self.row, self.uses, out);
        }
    }
}

/// Never a terminating id, which is an error where a kernel has no recorded launch.
#[inline(always)]
fn link(value: Value, out: &mut Vec<u8>) {
    if let Value::FlowOut(flow) | Value::FlowIn(flow) = value {
        out.fixed64(event::FLOW_IDS, flows::id(flow));
    }
}
