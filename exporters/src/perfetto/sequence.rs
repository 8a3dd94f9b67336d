//! Writes each track's sorted events as one packet sequence, with its own interned names and a clock that
//! counts from packet to packet.

use std::io;

use tracebus_plugin_api::{Catalog, TrackId};

use super::descriptors::{self, Uuid, WrittenPids};
use super::encode::Encoder;
use super::fields::{Field, clock, event, interned, packet, sample, stage, trace};
use super::gpu;
use super::lanes::Lanes;
use super::output::Output;
use super::queues::{Queue, Queues};
use super::samples;
use super::sort::{Extent, Item};
use super::wire::{Short, Wire, short_nest};

const STATE_CLEARED: u64 = 1;
const NEEDS_STATE: u64 = 2;
/// `TracePacketDefaults.track_event_defaults`.
const TRACK_EVENT_DEFAULTS: u32 = 11;
/// The body of a slice's end.
const END: [u8; 2] = [(event::TYPE << 3) as u8, event::END as u8];

pub struct Sequences<'a> {
    catalog: &'a Catalog,
    encoder: &'a Encoder,
    queues: &'a Queues,
    pids: &'a WrittenPids,
    output: &'a mut Output,
    track: Option<TrackId>,
    /// The same track, if it has native GPU work.
    queue: Option<&'a Queue>,
    id: u64,
    /// The fields that each of its packets has.
    fixed: Short,
    last_timestamp: u64,
    lanes: Lanes,
    /// Rows that wait for the slice starting at `rows_ns`.
    rows: Vec<Vec<u8>>,
    /// The same rows, for native GPU work.
    row_arguments: Vec<u8>,
    rows_ns: i64,
}

impl<'a> Sequences<'a> {
    pub fn new(
        catalog: &'a Catalog,
        encoder: &'a Encoder,
        queues: &'a Queues,
        pids: &'a WrittenPids,
        output: &'a mut Output,
    ) -> Self {
        let (lanes, rows) = (Lanes::default(), Vec::new());
        Sequences {
            catalog,
            encoder,
            queues,
            pids,
            output,
            track: None,
            queue: None,
            row_arguments: Vec::new(),
            id: samples::SEQUENCE,
            fixed: Short::default(),
            last_timestamp: 0,
            lanes,
            rows,
            rows_ns: 0,
        }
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
            let (row, arguments) =
                if self.encoder.native_gpu { gpu::split_row(item.body) } else { (item.body, &[][..]) };
            self.rows_ns = item.start_ns;
            self.rows.push(row.to_vec());
            self.row_arguments.extend_from_slice(arguments);
            return Ok(());
        }
        let Some(duration_ns) = item.extent.duration_ns() else {
            return match samples::split(item.body) {
                Some(fields) => self.sample(item.track, timestamp, fields),
                None => self.plain_event(timestamp, 0, item.body),
            };
        };
        if let Some(queue) = self.queue
            && let Some(parts) = gpu::split_work(item.body)
        {
            return self.work(queue, timestamp, duration_ns, parts);
        }
        let (lane, is_new) = self.lanes.open(timestamp.saturating_add(duration_ns));
        if is_new {
            descriptors::write_lane(self.catalog, item.track, lane, self.output)?;
        }
        let (catalog, branches) = (self.catalog, &self.encoder.branches);
        if self.rows.is_empty() && branches.is_empty() {
            return self.plain_event(timestamp, lane, item.body);
        }
        let (rows, _) = self.take_rows();
        self.event(timestamp, lane, |out| {
            out.extend_from_slice(item.body);
            rows.iter().for_each(|row| out.extend_from_slice(&row[1 + usize::from(row[0])..]));
            branches.depart(catalog, item.body, out);
        })
    }

    /// Perfetto gives overlapping work its lanes.
    #[inline(never)]
    fn work(&mut self, queue: &Queue, timestamp: u64, duration_ns: u64, parts: (&[u8], &[u8])) -> io::Result<()> {
        let ((heading, launch), (_, row_arguments)) = (parts, self.take_rows());
        self.timed(timestamp, packet::GPU_WORK, |out| {
            queue.place(out);
            out.extend_from_slice(heading);
            out.uint(stage::DURATION, duration_ns);
            out.message(stage::LAUNCH, |out| {
                out.extend_from_slice(launch);
                out.extend_from_slice(&row_arguments);
            });
        })
    }

    #[inline(never)]
    fn sample(&mut self, thread: TrackId, timestamp: u64, fields: &[u8]) -> io::Result<()> {
        let pid = self.catalog.process_of(thread).map_or(0, |(process, _)| self.pids[&process]);
        let tid = self.pids[&thread];
        self.output.packet(|out| {
            out.uint(packet::TIMESTAMP, timestamp);
            in_sequence(samples::SEQUENCE, out);
            out.message(packet::PERF_SAMPLE, |out| {
                out.uint(sample::PID, pid as u64);
                out.uint(sample::TID, tid as u64);
                out.extend_from_slice(fields);
            });
        })
    }

    /// Defines the stacks of all samples. Call this first.
    pub fn open_samples(&mut self) -> io::Result<()> {
        let entries = samples::interned(self.catalog, &self.encoder.sampled());
        if !entries.is_empty() {
            self.output.packet(|out| {
                out.uint(packet::SEQUENCE_ID, self.id);
                out.uint(packet::SEQUENCE_FLAGS, STATE_CLEARED);
            })?;
        }
        self.intern_all(entries)
    }

    fn take_rows(&mut self) -> (Vec<Vec<u8>>, Vec<u8>) {
        (std::mem::take(&mut self.rows), std::mem::take(&mut self.row_arguments))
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
        self.fixed = Short::of(|out| in_sequence(self.id, out));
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
            self.intern(|out| {
                for (table, iid, text) in entries {
                    out.message(*table, |out| {
                        out.uint(interned::IID, *iid);
                        out.bytes(interned::TEXT, &**text);
                    });
                }
            })?;
        }
        self.queue = self.queues.get(&track);
        let mut entries = self.queue.map(|queue| queue.interned(self.catalog, self.encoder)).unwrap_or_default();
        entries.extend(self.encoder.uses(track).into_iter().flat_map(|it| samples::interned(self.catalog, &it.stacks)));
        self.intern_all(entries)
    }

    fn intern_all(&mut self, entries: Vec<Vec<u8>>) -> io::Result<()> {
        entries.chunks(64).try_for_each(|entries| self.intern(|out| out.extend(entries.concat())))
    }

    fn intern(&mut self, entries: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        self.output.packet(|out| {
            in_sequence(self.id, out);
            out.message(packet::INTERNED_DATA, entries);
        })
    }

    #[cold]
    fn write_lone_rows(&mut self) -> io::Result<()> {
        let timestamp = self.encoder.span.timestamp(self.rows_ns);
        self.take_rows().0.iter().try_for_each(|row| self.event(timestamp, 0, |out| out.extend(&row[1..])))
    }

    #[inline(always)]
    fn end_slices(&mut self, until: u64) -> io::Result<()> {
        while let Some((end, lane)) = self.lanes.close_next(until) {
            self.plain_event(end, lane, &END)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn plain_event(&mut self, timestamp: u64, lane: usize, body: &[u8]) -> io::Result<()> {
        const FIELDS: [Field; 3] = [trace::PACKET, packet::TIMESTAMP, packet::TRACK_EVENT];
        let (delta, mut is_written) = (timestamp - self.last_timestamp, false);
        self.output.raw(|out| is_written = lane == 0 && short_nest(out, FIELDS, delta, &self.fixed, body))?;
        if is_written {
            self.last_timestamp = timestamp;
            return Ok(());
        }
        self.event(timestamp, lane, |out| out.extend_from_slice(body))
    }

    #[inline(never)]
    fn event(&mut self, timestamp: u64, lane: usize, body: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let track = self.track;
        self.timed(timestamp, packet::TRACK_EVENT, |out| {
            body(out);
            if let (Some(track), 1..) = (track, lane) {
                out.uint(event::TRACK_UUID, Uuid::lane(track, lane));
            }
        })
    }

    #[inline(always)]
    fn timed(&mut self, timestamp: u64, field: Field, contents: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let (id, delta) = (self.id, timestamp - std::mem::replace(&mut self.last_timestamp, timestamp));
        self.output.packet(|out| {
            out.uint(packet::TIMESTAMP, delta);
            in_sequence(id, out);
            out.message(field, contents);
        })
    }
}

#[inline(always)]
fn in_sequence(id: u64, out: &mut Vec<u8>) {
    out.uint(packet::SEQUENCE_ID, id);
    out.uint(packet::SEQUENCE_FLAGS, NEEDS_STATE);
}
