use std::io::Read;

use perfetto_protos::trace::Trace;
use protobuf::{Message, UnknownValueRef};
use serde_json::json;
use tracebus_plugin_api::{Event, Kind, Role, Shape, Sink, Track, TrackId, Type, Value};

use crate::harness::{Scratch, query_perfetto};

/// Slices with many ties, zero lengths and overlaps, as (number, start, duration), on tracks of every role.
fn random_slices(sink: &mut Sink, thread: TrackId, seed: u64) -> Vec<[i64; 3]> {
    let mut random = fastrand::Rng::with_seed(seed);
    let kind = sink.kind(Kind::new("random", Shape::Slice).field("number", Type::Int));
    let (process, name, mut slices) = (sink.catalog().track(thread).parent, sink.name("slice"), Vec::new());
    for case in 0..120 {
        let role = [Role::Thread { tid: 100 + case }, Role::Queue { queue: case, stream: 0 }, Role::Group]
            [case as usize % 3]
            .clone();
        let (track, range) = (sink.track(Track::new(process, "track", role)), [3, 20, 1000][random.usize(..3)]);
        for _ in 0..random.usize(1..150) {
            let (start, duration) = (random.i64(0..range), random.i64(-range / 3..range).max(0));
            sink.emit(kind, Event::span(track, name, start, start + duration), &[Value::Int(slices.len() as i64)]);
            slices.push([slices.len() as i64, start, duration]);
        }
    }
    slices
}

const SLICES: (&str, &str) =
    ("extract_arg(arg_set_id, 'debug.number'), ts, dur", "slice ORDER BY extract_arg(arg_set_id, 'debug.number')");

#[test]
fn trace_processor_returns_the_times_that_were_written() {
    for seed in 0..4 {
        let (scratch, mut written) = (Scratch::new(), Vec::new());
        let run = scratch.export("", |sink, thread| written = random_slices(sink, thread, seed));
        assert!(run.perfetto(SLICES.0, SLICES.1) == json!(written), "seed {seed}");
        run.assert_no_perfetto_errors();
    }
}

#[test]
fn events_that_overflow_the_sort_buffer_in_any_order_keep_their_times() {
    let (scratch, mut random, mut sums) = (Scratch::new(), fastrand::Rng::with_seed(5), [0i64; 3]);
    let run = scratch.export("", |sink, thread| {
        let (kind, name) =
            (sink.kind(Kind::new("random", Shape::Slice).field("padding", Type::Text)), sink.name("slice"));
        let padding = "x".repeat(400);
        for _ in 0..60_000 {
            let (start, duration) = (random.i64(0..10_000_000), random.i64(0..1000));
            sink.emit(kind, Event::span(thread, name, start, start + duration), &[Value::Text(&padding)]);
            sums = [sums[0] + 1, sums[1] + start, sums[2] + start * duration];
        }
    });
    assert_eq!(run.perfetto("count(*), sum(ts), sum(ts * dur)", "slice"), json!([sums]));
    run.assert_no_perfetto_errors();
}

#[test]
fn nesting_is_kept_whatever_the_order_and_depth() {
    let scratch = Scratch::new();
    let run = scratch.export("", |sink, thread| {
        let (kind, name) = (sink.kind(Kind::new("nest", Shape::Slice)), sink.name("level"));
        (0..700).rev().for_each(|depth| sink.emit(kind, Event::span(thread, name, depth / 2, 5000 - depth), &[]));
    });
    let total: i64 = (0..700).map(|depth| 5000 - depth - depth / 2).sum();
    assert_eq!(
        run.perfetto("count(*), sum(dur), max(depth), count(DISTINCT track_id)", "slice"),
        json!([[700, total, 499, 2]])
    );
    run.assert_no_perfetto_errors();
}

#[test]
fn negative_times_shift_the_whole_trace_and_the_shift_is_recorded() {
    let scratch = Scratch::new();
    let run = scratch.export("", |sink, thread| {
        let (kind, name) = (sink.kind(Kind::new("early", Shape::Slice)), sink.name("slice"));
        [-500, 100].into_iter().for_each(|start| sink.emit(kind, Event::span(thread, name, start, start + 50), &[]));
    });
    assert_eq!(run.perfetto("ts, dur", "slice ORDER BY ts"), json!([[0, 50], [600, 50]]));
    assert_eq!(run.perfetto("str_value", "metadata WHERE name = 'cr-tracebus-time-shift-ns'"), json!([["500"]]));
}

#[test]
fn every_compression_holds_the_same_packets() {
    let (scratch, mut written) = (Scratch::new(), Vec::new());
    let mut export = |compression: &str| {
        let options = format!("--set exporters.perfetto.compression={compression}");
        let run = scratch.export(&options, |sink, thread| written = random_slices(sink, thread, 9));
        std::fs::read(run.folder.join("trace.pftrace")).unwrap()
    };
    let (plain, deflate, zstd) = (export("none"), export("deflate"), export("zstd"));
    let (mut inflated, mut unpacked) = (Vec::new(), Vec::new());
    for packet in Trace::parse_from_bytes(&deflate).unwrap().packet {
        flate2::read::ZlibDecoder::new(packet.compressed_packets()).read_to_end(&mut inflated).unwrap();
    }
    for packet in Trace::parse_from_bytes(&zstd).unwrap().packet {
        let Some(UnknownValueRef::LengthDelimited(bytes)) = packet.unknown_fields().get(133) else {
            panic!("not a zstd packet")
        };
        unpacked.extend(zstd::decode_all(bytes).unwrap());
    }
    assert!(inflated == plain && unpacked == plain && deflate.len() < plain.len() / 2);
    assert!(
        Trace::parse_from_bytes(&plain).unwrap().packet.iter().all(|packet| packet
            .unknown_fields()
            .iter()
            .next()
            .is_none())
    );
    scratch.write("plain.pftrace", plain);
    assert!(query_perfetto(&scratch.path("plain.pftrace"), SLICES.0, SLICES.1) == json!(written));
}
