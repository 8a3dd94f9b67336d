//! Arm NN's periodic counters: their directory, and their samples.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tracebus_plugin_api::kinds::armnn::{COUNTER, COUNTER_INFO};
use tracebus_plugin_api::{Event, Kind, KindId, NameId, Shape, Sink, TrackId, Type, Value};

use super::packets::{self, USUAL_BODY_BYTES};
use super::wire::{Cursor, Decoded, Fault};

const RECORD_BYTES: usize = 32;

#[derive(Default)]
pub struct Counters {
    /// By first uid.
    directory: BTreeMap<u16, Counter>,
    /// By uid, for those that had a sample.
    series: HashMap<u16, (KindId, NameId, f64)>,
    /// Values whose counter is not in the directory.
    pub unknown_values: u64,
}

struct Counter {
    /// Above the first for a counter that has a uid for each core.
    last_uid: u16,
    name: String,
    unit: String,
    multiplier: f64,
}

/// The records that a table of offsets leads to. Each offset counts from the start of the table.
fn records(table: Cursor, count: u32) -> impl Iterator<Item = Decoded<Cursor>> {
    let mut entries = table;
    (0..count).map(move |_| entries.follow(table))
}

impl Counters {
    pub fn read_directory(&mut self, body: Cursor, track: TrackId, sink: &mut Sink) -> Decoded<()> {
        let mut cursor = body;
        // Devices and counter sets, which no sample needs, come first.
        cursor.take(16)?;
        let (count, mut room) = (cursor.count()?, body.rest.len() / RECORD_BYTES);
        for category in records(cursor.follow(body)?, count) {
            let category = category?;
            let mut fields = category;
            let (count, table) = (fields.count()?, fields.follow(category)?);
            let name = fields.follow(category)?.padded_string()?;
            // Tables can share records, and so name far more counters than a packet has.
            let too_many = || Fault::at(category.offset, "bad length: the packet cannot hold that many counters");
            room = room.checked_sub(count as usize).ok_or_else(too_many)?;
            records(table, count).try_for_each(|record| self.read_counter(record?, name, track, sink))?;
        }
        Ok(())
    }

    fn read_counter(&mut self, record: Cursor, category: &str, track: TrackId, sink: &mut Sink) -> Decoded<()> {
        let mut fields = record;
        let (uid, last_uid) = (fields.u16()?, fields.u16()?);
        // Its set, device, interpolation and class.
        fields.take(8)?;
        let multiplier = f64::from_bits(fields.u64()?);
        let mut text = || match fields.follow(record)? {
            none if none.offset == record.offset => Ok(""),
            mut string => string.padded_string(),
        };
        let (name, description, unit) = (text()?, text()?, text()?);
        let counter = Counter { last_uid: last_uid.max(uid), name: name.into(), unit: unit.into(), multiplier };
        if self.directory.insert(uid, counter).is_none() {
            let kind = Kind::new(COUNTER_INFO, Shape::Row).field("uid", Type::Uint);
            let kind = sink.kind(kind.field("counter_category", Type::Text).field("description", Type::Text));
            let event = Event::untimed(track, sink.name(name));
            sink.emit(kind, event, &[Value::Uint(uid.into()), Value::Text(category), Value::Text(description)]);
        }
        Ok(())
    }

    /// The command that asks for every counter; `None` until the directory is here.
    pub fn selection(&self, period_us: u32) -> Option<Vec<u8>> {
        let uids = self.directory.iter().flat_map(|(&uid, counter)| uid..=counter.last_uid);
        // A sample takes 6 bytes for each, after 16 for its header and time.
        let uids = uids.take((USUAL_BODY_BYTES - 16) / 6).flat_map(u16::to_le_bytes);
        let body: Vec<u8> = period_us.to_le_bytes().into_iter().chain(uids).collect();
        (!self.directory.is_empty()).then(|| packets::command(packets::COUNTER_SELECTION, &body))
    }

    /// Reads the values that follow a sample's time.
    pub fn read_values(&mut self, mut body: Cursor, track: TrackId, time_ns: i64, sink: &mut Sink) -> Decoded<()> {
        while !body.rest.is_empty() {
            let (uid, value) = (body.u16()?, body.u32()?);
            match self.series.get(&uid).copied().or_else(|| self.add_series(uid, sink)) {
                Some((kind, name, multiplier)) => {
                    sink.emit(kind, Event::at(track, name, time_ns), &[Value::Float(f64::from(value) * multiplier)]);
                }
                None => self.unknown_values += 1,
            }
        }
        Ok(())
    }

    fn add_series(&mut self, uid: u16, sink: &mut Sink) -> Option<(KindId, NameId, f64)> {
        let (&first, counter) = self.directory.range(..=uid).next_back().filter(|(_, it)| uid <= it.last_uid)?;
        let core = if first < counter.last_uid { format!(" (core {})", uid - first) } else { String::new() };
        let kind = sink.kind(Kind::new(COUNTER, Shape::Counter).field("value", Type::Float).unit(&counter.unit));
        let name = sink.name(&format!("{}{core}", counter.name));
        Some(*self.series.entry(uid).or_insert((kind, name, counter.multiplier)))
    }
}
