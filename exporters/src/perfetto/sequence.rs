//! Writes each track's sorted events as one packet sequence, with its own interned names and a clock that
//! counts from packet to packet.

use std::io;

use tracebus_plugin_api::{Catalog, TrackId};

use super::descriptors::{self, Uuid};
use super::encode::Encoder;
use super::lanes::Lanes;
use super::output::Output;
use super::sort::{Extent, Item};
use super::wire::{Wire, clock, event, interned, packet};

const STATE_CLEARED: u64 = 1;
const NEEDS_STATE: u64 = 2;
/// `TracePacketDefaults.track_event_defaults`.
const TRACK_EVENT_DEFAULTS: u32 = 11;

pub struct Sequences<'a> {
    catalog: &'a Catalog,
    encoder: &'a Encoder,
    output: &'a mut Output,
    track: Option<TrackId>,
    /// Sequence 1 has the descriptors and statistics.
    id: u64,
    last_timestamp: u64,
    lanes: Lanes,
    /// Rows that wait for the slice starting at `rows_ns`.
    rows: Vec<Vec<u8>>,
    rows_ns: i64,
}

impl<'a> Sequences<'a> {
    pub fn new(catalog: &'a Catalog, encoder: &'a Encoder, output: &'a mut Output) -> Self {
        let (lanes, rows) = (Lanes::default(), Vec::new());
        Sequences { catalog, encoder, output, track: None, id: 1, last_timestamp: 0, lanes, rows, rows_ns: 0 }
    }

    #[inline(always)]
    pub fn write(&mut self, item: Item) -> io::Result<()> {
        let timestamp = self.encoder.span.timestamp(item.start_ns);
        if self.track != Some(item.track) {
            self.close()?;
            self.open(item.track, timestamp)?;
        }
        if !self.rows.is_empty() && (item.start_ns != self.rows_ns || item.extent == Extent::POINT) {
            self.write_lone_rows()?;
        }
        self.end_slices(timestamp)?;
        if item.extent == Extent::ROW {
            self.rows_ns = item.start_ns;
            self.rows.push(item.body.to_vec());
            return Ok(());
        }
        let Some(duration_ns) = item.extent.duration_ns() else {
            return self.event(timestamp, 0, |out| out.extend_from_slice(item.body));
        };
        let (lane, is_new) = self.lanes.open(timestamp.saturating_add(duration_ns));
        if is_new {
            descriptors::write_lane(self.catalog, item.track, lane, self.output)?;
        }
        if self.rows.is_empty() {
            return self.event(timestamp, lane, |out| out.extend_from_slice(item.body));
        }
        let rows = std::mem::take(&mut self.rows);
        self.event(timestamp, lane, |out| {
            out.extend_from_slice(item.body);
            rows.iter().for_each(|row| out.extend_from_slice(&row[1 + usize::from(row[0])..]));
        })
    }

    /// Ends the current track.
    pub fn close(&mut self) -> io::Result<()> {
        self.write_lone_rows()?;
        self.end_slices(u64::MAX)
    }

    #[cold]
    fn open(&mut self, track: TrackId, timestamp: u64) -> io::Result<()> {
        (self.track, self.id, self.last_timestamp, self.lanes) =
            (Some(track), self.id + 1, timestamp, Lanes::default());
        self.output.packet(|out| {
            out.uint(packet::SEQUENCE_ID, self.id);
            out.uint(packet::SEQUENCE_FLAGS, STATE_CLEARED);
            out.message(packet::DEFAULTS, |out| {
                out.uint(packet::CLOCK_ID, clock::OF_SEQUENCE);
                out.message(TRACK_EVENT_DEFAULTS, |out| out.uint(event::TRACK_UUID, Uuid::lane(track, 0)));
            });
            out.message(packet::CLOCK_SNAPSHOT, |out| {
                for id in [clock::BOOTTIME, clock::OF_SEQUENCE] {
                    out.message(clock::CLOCKS, |out| {
                        out.uint(clock::ID, id);
                        out.uint(clock::TIMESTAMP, timestamp);
                        out.uint(clock::IS_INCREMENTAL, (id == clock::OF_SEQUENCE).into());
                    });
                }
            });
        })?;
        for entries in self.encoder.interned(self.catalog, track).chunks(64) {
            self.output.packet(|out| {
                out.uint(packet::SEQUENCE_ID, self.id);
                out.uint(packet::SEQUENCE_FLAGS, NEEDS_STATE);
                out.message(packet::INTERNED_DATA, |out| {
                    for &(table, iid, text) in entries {
                        out.message(table, |out| {
                            out.uint(interned::IID, iid);
                            out.bytes(interned::TEXT, text);
                        });
                    }
                });
            })?;
        }
        Ok(())
    }

    #[cold]
    fn write_lone_rows(&mut self) -> io::Result<()> {
        let timestamp = self.encoder.span.timestamp(self.rows_ns);
        std::mem::take(&mut self.rows).iter().try_for_each(|row| self.event(timestamp, 0, |out| out.extend(&row[1..])))
    }

    #[inline(always)]
    fn end_slices(&mut self, until: u64) -> io::Result<()> {
        while let Some((end, lane)) = self.lanes.close_next(until) {
            self.event(end, lane, |out| out.uint(event::TYPE, event::END))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn event(&mut self, timestamp: u64, lane: usize, body: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let delta = timestamp - std::mem::replace(&mut self.last_timestamp, timestamp);
        let (id, track) = (self.id, self.track);
        self.output.packet(|out| {
            out.uint(packet::TIMESTAMP, delta);
            out.uint(packet::SEQUENCE_ID, id);
            out.uint(packet::SEQUENCE_FLAGS, NEEDS_STATE);
            out.message(packet::TRACK_EVENT, |out| {
                body(out);
                if let (Some(track), 1..) = (track, lane) {
                    out.uint(event::TRACK_UUID, Uuid::lane(track, lane));
                }
            });
        })
    }
}
