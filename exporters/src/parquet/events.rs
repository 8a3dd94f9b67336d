//! The table of a kind: where and when each event was, then its fields.

use std::path::Path;

use indexmap::IndexMap;
use tracebus_plugin_api::{Batch, Catalog, Kind, KindId, Result, Role, Shape, TrackId, Type, Value};

use super::table::{Column, Table};
use crate::unique::UniqueNames;

pub const PLACE: [(&str, Column); 6] = [
    ("host", Column::Text),
    ("pid", Column::Int),
    ("tid", Column::Int),
    ("device", Column::Int),
    ("stream", Column::Int),
    ("track", Column::Text),
];
const EVENT: [(&str, Column); 2] = [("name", Column::Text), ("start_ns", Column::Int)];
const SLICE: [(&str, Column); 3] =
    [("end_ns", Column::Int), ("duration_ns", Column::Int), ("unfinished", Column::Bool)];
/// These come from the path.
const PARTITIONS: [&str; 2] = ["run", "rank"];

/// Fills the columns of [`PLACE`].
pub fn write_place(table: &mut Table, catalog: &Catalog, track: TrackId) {
    let number = |found: Option<(TrackId, i64)>| found.map(|(_, number)| number);
    let stream = if let Role::Queue { stream, .. } = catalog.track(track).role { Some(stream) } else { None };
    table.text(&*catalog.track(catalog.root_of(track)).name).integer(number(catalog.process_of(track)));
    table.integer(number(catalog.thread_of(track))).integer(number(catalog.device_of(track)));
    table.integer(stream).text(&*catalog.track(track).name);
}

pub struct EventTable {
    pub kinds: Vec<KindId>,
    shape: Shape,
    /// Those of all its kinds, each with a type that holds all their values.
    fields: IndexMap<String, Column>,
}

impl EventTable {
    pub fn new(kind: &Kind) -> Self {
        let mut table = EventTable { kinds: Vec::new(), shape: kind.shape, fields: IndexMap::new() };
        table.add_fields(kind);
        table
    }

    pub fn add(&mut self, id: KindId, kind: &Kind) {
        self.kinds.push(id);
        self.add_fields(kind);
    }

    fn add_fields(&mut self, kind: &Kind) {
        for field in &kind.fields {
            let new = match field.ty {
                Type::Int | Type::FlowOut | Type::FlowIn => Column::Int,
                Type::Uint | Type::Address => Column::Uint,
                Type::Float => Column::Float,
                Type::Bool => Column::Bool,
                Type::Name | Type::Text | Type::Stack => Column::Text,
            };
            let column = self.fields.entry(field.name.clone()).or_insert(new);
            *column = match (*column, new) {
                (old, new) if old == new => old,
                (Column::Int | Column::Uint, Column::Float) | (Column::Float, Column::Int | Column::Uint) => {
                    Column::Float
                }
                _ => Column::Text,
            };
        }
    }

    pub fn write(&self, path: &Path, catalog: &Catalog, batches: impl Iterator<Item = Result<Batch>>) -> Result<()> {
        let slice: &[_] = if self.shape == Shape::Slice { &SLICE } else { &[] };
        let fixed = [&EVENT, slice, &PLACE].concat();
        let mut taken = UniqueNames::default();
        fixed.iter().map(|(name, _)| name).chain(&PARTITIONS).for_each(|name| _ = taken.claim(name, "_"));
        let names: Vec<_> = self.fields.keys().map(|name| taken.claim(&name.to_lowercase(), "_")).collect();
        let fields = names.iter().map(String::as_str).zip(self.fields.values().copied());
        let (mut table, mut text) = (Table::create(path, fixed.into_iter().chain(fields))?, String::new());
        for batch in batches {
            let batch = batch?;
            let kind = catalog.kind(batch.kind);
            let positions: Vec<_> = self.fields.iter().map(|(name, &column)| (kind.position(name), column)).collect();
            for row in batch.rows(kind) {
                let event = row.event();
                table.text(catalog.name(event.name)).integer(event.timed.then_some(event.start_ns));
                if self.shape == Shape::Slice {
                    table.integer(event.end_ns()).count(event.duration_ns).flag(event.unfinished);
                }
                write_place(&mut table, catalog, event.track);
                for &(position, column) in &positions {
                    write_value(&mut table, column, row.get(position), catalog, &mut text);
                }
                table.end_row()?;
            }
        }
        table.finish()
    }
}

fn write_value(table: &mut Table, column: Column, value: Value, catalog: &Catalog, text: &mut String) {
    let is_present = value != Value::Absent;
    match column {
        Column::Int | Column::Uint => table.integer(value.integer()),
        Column::Float => table.float(value.number()),
        Column::Bool => table.flag(is_present.then_some(value == Value::Bool(true))),
        Column::Text => {
            text.clear();
            value.write_to(catalog, text);
            table.text(is_present.then_some(&**text))
        }
    };
}
