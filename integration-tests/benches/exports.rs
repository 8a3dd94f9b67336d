//! From a capture to each format, beside the library that one would otherwise call. The peers start with
//! their events in memory; tracebus is timed as a whole command.

use std::path::PathBuf;

use perfetto_protos::trace_packet::{TracePacket, trace_packet};
use perfetto_protos::track_event::{TrackEvent, track_event};
use protobuf::{CodedOutputStream, Message};
use tracebus_plugin_api::{Event, Kind, Role, Shape, Track};

use crate::measure::{Bench, Target, medians, seconds};
use crate::support::{output_of, write_capture};

const TRACKS: usize = 4;
const NAMES: usize = 200;

struct Slice {
    track: usize,
    name: usize,
    start_ns: i64,
    end_ns: i64,
}

impl Slice {
    /// What the table peers write: nine integers, beside one text.
    fn integers(&self) -> [i64; 9] {
        let (track, name) = (self.track as i64, self.name as i64);
        [1, 4000, 4001 + track, self.start_ns, self.end_ns, name, self.end_ns - self.start_ns, track, 0]
    }
}

/// Flat slices with random names, gaps and lengths, and a capture of them.
fn prepare(bench: &Bench, count: usize) -> (Vec<Slice>, Vec<String>, PathBuf) {
    let (mut random, mut clocks) = (fastrand::Rng::with_seed(7), [1_000_000_000_000; TRACKS]);
    let slices: Vec<_> = (0..count)
        .map(|index| {
            let start_ns = clocks[index % TRACKS] + random.i64(0..2_000);
            clocks[index % TRACKS] = start_ns + random.i64(1..20_000);
            Slice { track: index % TRACKS, name: random.usize(..NAMES), start_ns, end_ns: clocks[index % TRACKS] }
        })
        .collect();
    let names: Vec<_> = (0..NAMES).map(|index| format!("module::function_{index}")).collect();
    write_capture(&bench.path("slices.tbus"), |sink| {
        let kind = sink.kind(Kind::new("function", Shape::Slice));
        let process = sink.track(Track::new(
            None,
            "bench",
            Role::Process { pid: 4000, parent_pid: None, command: String::new() },
        ));
        let tracks: Vec<_> =
            (4001..).take(TRACKS).map(|tid| sink.track(Track::new(process, "", Role::Thread { tid }))).collect();
        let names: Vec<_> = names.iter().map(|name| sink.name(name)).collect();
        slices
            .iter()
            .for_each(|it| sink.emit(kind, Event::span(tracks[it.track], names[it.name], it.start_ns, it.end_ns), &[]));
    });
    (slices, names, bench.path("slices.tbus"))
}

/// Times the peer and `convert`, in millions a second. The target is `share` of the peer's rate.
fn compare(
    bench: &Bench,
    format: &str,
    count: usize,
    peer_name: &str,
    share: f64,
    peer: impl Fn(&[Slice], &[String]) -> f64,
) {
    let (slices, names, capture) = prepare(bench, count);
    let [peer, ours] = medians([&|| peer(&slices, &names), &|| {
        let mut convert = bench.tracebus("convert", &format!("--format {format}"));
        seconds(|| output_of(convert.arg(&capture)))
    }])
    .map(|seconds| count as f64 / seconds / 1e6);
    let (what, peer_text) =
        (format!("capture to {format}, {} M slices", count / 1_000_000), format!("{peer_name}, {peer:.1} M/s"));
    bench.report(&what, &peer_text, ours, "M/s", Target::AtLeast(peer * share));
}

pub fn perfetto(bench: &mut Bench) {
    let memory = std::cell::RefCell::new(vec![1u8; 200 << 20]);
    compare(bench, "perfetto", 5_000_000, "perfetto_protos structs into memory, uncompressed", 2.0, |slices, _| {
        let (mut memory, mut clocks) = (memory.borrow_mut(), [1_000_000_000_000; TRACKS]);
        let mut out = CodedOutputStream::bytes(&mut memory);
        seconds(|| {
            for slice in slices {
                for (time_ns, event_type) in [
                    (slice.start_ns, track_event::Type::TYPE_SLICE_BEGIN),
                    (slice.end_ns, track_event::Type::TYPE_SLICE_END),
                ] {
                    let (mut event, mut packet) = (TrackEvent::new(), TracePacket::new());
                    event.set_type(event_type);
                    if event_type == track_event::Type::TYPE_SLICE_BEGIN {
                        event.set_name_iid(slice.name as u64 + 1);
                    }
                    packet.set_timestamp((time_ns - std::mem::replace(&mut clocks[slice.track], time_ns)) as u64);
                    packet.set_trusted_packet_sequence_id(slice.track as u32 + 1);
                    packet.set_sequence_flags(2);
                    packet.data = Some(trace_packet::Data::TrackEvent(event));
                    out.write_raw_byte(0x0a).and_then(|()| packet.write_length_delimited_to(&mut out)).unwrap();
                }
            }
        })
    });
}

pub fn sqlite(bench: &mut Bench) {
    const GROUP: usize = 50;
    compare(bench, "sqlite", 2_000_000, "bare inserts", 0.25, |slices, names| {
        let database = rusqlite::Connection::open(bench.fresh("peer.db")).unwrap();
        let setup = "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
            CREATE TABLE t (a, b, c, d, e, f, g, h, i, name); BEGIN";
        database.execute_batch(setup).unwrap();
        seconds(|| {
            let sql = format!("INSERT INTO t VALUES {}", ["(?,?,?,?,?,?,?,?,?,?)"; GROUP].join(","));
            let mut insert = database.prepare(&sql).unwrap();
            for group in slices.chunks_exact(GROUP) {
                for (row, slice) in group.iter().enumerate() {
                    (1..)
                        .zip(slice.integers())
                        .for_each(|(column, it)| insert.raw_bind_parameter(row * 10 + column, it).unwrap());
                    insert.raw_bind_parameter(row * 10 + 10, &names[slice.name]).unwrap();
                }
                insert.raw_execute().unwrap();
            }
            database.execute_batch("COMMIT").unwrap();
        })
    });
}

pub fn csv(bench: &mut Bench) {
    compare(bench, "csv", 5_000_000, "csv crate", 0.5, |slices, names| {
        let (mut writer, mut row) = (csv::Writer::from_path(bench.fresh("peer.csv")).unwrap(), csv::ByteRecord::new());
        seconds(|| {
            for slice in slices {
                row.clear();
                slice.integers().into_iter().for_each(|it| row.push_field(itoa::Buffer::new().format(it).as_bytes()));
                row.push_field(names[slice.name].as_bytes());
                writer.write_byte_record(&row).unwrap();
            }
            writer.flush().unwrap();
        })
    });
}
