//! Our own exports, read back.

use serde_json::json;
use tracebus_plugin_api::kinds::{ApiCall, GPU_COPY, GPU_COUNTER, GPU_MEMSET, Kernel, Transfer};
use tracebus_plugin_api::{Event, Frame, Kind, Role, Shape, Sink, Track, TrackId, Type, Value};

use super::chrome_json::kineto;
use crate::harness::{ALL_FORMATS, Scratch, columns, samples};
use crate::support::workload;

const EXPORTS: [&str; 2] = ["out/trace.db", "out/trace.pftrace"];

#[test]
fn a_recording_converted_from_its_own_exports_keeps_every_slice() {
    let scratch = Scratch::new();
    let first =
        scratch.record(&format!("--profile locks {ALL_FORMATS}"), &[&workload("scenarios"), "die", "exit"]).expect(7);
    let slices = "SELECT category, name, pid, tid, start, duration, json_extract(extdata, '$.lock', '$.unfinished') FROM regions ORDER BY 1, 2, 5, 6";
    for export in EXPORTS {
        assert!(scratch.convert("again", "", &[&export]).complete().sqlite(slices) == first.sqlite(slices), "{export}");
    }
}

#[test]
fn gpu_work_keeps_its_place_and_its_launch_through_every_export() {
    let scratch = Scratch::new();
    scratch.write("in.json", kineto(30, 0, 0));
    let kernels = "SELECT k.name, k.pid, k.tid, stream, k.start, k.duration, grid_x, r.start FROM kernels k JOIN regions r USING (stack_id) ORDER BY k.start";
    let expected =
        scratch.convert("first", "--set exporters.perfetto.compression=zstd", &[&"in.json"]).complete().sqlite(kernels);
    assert_eq!(expected[1], json!(["k1", 7, 8, "Stream 7", 35_000, 2000, 128, 11_000]));
    for export in ["first/trace.db", "first/trace.pftrace"] {
        assert_eq!(scratch.convert("again", "", &[&export]).complete().sqlite(kernels), expected, "{export}");
    }
    let from_csv = scratch.convert("again", "", &[&"first/csv"]).expect(0);
    assert_eq!(from_csv.says(&["INCOMPLETE", "marker.csv was not read", "3 dropped"]).sqlite(kernels), expected);
}

#[test]
fn negative_times_and_gaps_survive_the_round_trip() {
    let scratch = Scratch::new();
    scratch.export(ALL_FORMATS, |sink, thread| {
        let (kind, name) = (sink.kind(Kind::new("early", Shape::Slice)), sink.name("slice"));
        [-500, -400].into_iter().for_each(|start| sink.emit(kind, Event::span(thread, name, start, start + 300), &[]));
        sink.gap("some were lost", 3, None);
    });
    for export in EXPORTS {
        let run =
            scratch.convert("again", "", &[&export]).expect(0).says(&["INCOMPLETE", "some were lost", "3 dropped"]);
        assert_eq!(
            run.sqlite("SELECT tid, start, duration FROM regions ORDER BY start"),
            json!([[10, -500, 300], [10, -400, 300]])
        );
    }
}

/// Every type in every shape but a counter, and GPU work with fields that rocpd has no column for or requires.
fn everything(sink: &mut Sink, thread: TrackId) {
    let device = sink.track(Track::new(sink.catalog().track(thread).parent, "GPU 1 (A100)", Role::Device { index: 1 }));
    let queue = sink.track(Track::new(device, "loader", Role::Queue { queue: 2, stream: 23 }));
    let (unit, held) = (Track::new(device, "SE 0", Role::Group), Track::new(thread, "held", Role::Group));
    let (unit, held, name, scope) = (sink.track(unit), sink.track(held), sink.name("a.b"), sink.flow_scope());
    let frame = Frame { function: "f;g".into(), module: "/bin/app".into(), file: "a.c".into(), line: 7 };
    let fields = [
        ("int", Value::Int(-3)),
        ("huge", Value::Uint(u64::MAX)),
        ("pc", Value::Address(0xbeef)),
        ("float", Value::Float(0.1 + 0.2)),
        ("infinite", Value::Float(f64::INFINITY)),
        ("bool", Value::Bool(false)),
        ("interned", Value::Name(name)),
        ("text", Value::Text("0x12")),
        ("stack", Value::Stack(sink.stack(&[Frame::named("main"), frame]))),
        ("in", Value::FlowIn(scope.flow(0))),
        ("out", Value::FlowOut(scope.flow(9))),
    ];
    for (label, shape, event) in [
        ("slice", Shape::Slice, Event::span(held, name, 10, 20).unfinished(true)),
        ("instant", Shape::Instant, Event::at(unit, name, 30)),
        ("sample", Shape::Sample, Event::at(thread, name, 40)),
        ("row", Shape::Row, Event::untimed(unit, name)),
        ("row", Shape::Row, Event::at(held, name, 10)),
        ("row", Shape::Row, Event::at(thread, name, 50)),
    ] {
        let kind = fields.iter().fold(Kind::new(label, shape), |kind, it| kind.field(it.0, it.1.ty().unwrap()));
        let kind = sink.kind(kind);
        sink.emit(kind, event, &fields.map(|field| field.1));
    }
    let (call, correlation) = (sink.kind(ApiCall::kind()), Some(scope.flow(0)));
    sink.emit(call, Event::span(thread, name, 60, 61), &ApiCall { correlation, result: None }.values());
    let transfer = Transfer { correlation, launch_tid: None, bytes: 64 }.values();
    for (start_ns, kind) in [(70, GPU_COPY), (80, GPU_MEMSET)] {
        let kind = sink.kind(Transfer::kind(kind).field("rate", Type::Float));
        sink.emit(
            kind,
            Event::span(queue, name, start_ns, start_ns + 5),
            &[&transfer[..], &[Value::Float(1.5)]].concat(),
        );
    }
    let kernel = sink.kind(Kernel::kind());
    sink.emit(kernel, Event::span(queue, name, 90, 95), &Kernel::default().values());
    let counter = sink.kind(Kind::new(GPU_COUNTER, Shape::Row).field("value", Type::Float));
    for (name, value) in [("sm.cycles", 3.0), ("waves", 4.0)] {
        let event = Event::at(queue, sink.name(name), 90);
        sink.emit(counter, event, &[Value::Float(value)]);
    }
}

#[test]
fn kinds_fields_rows_stacks_and_tracks_come_back_as_they_were() {
    let scratch = Scratch::new();
    let events = "SELECT k.json, t.json ->> 'name', t.json -> 'role', s.absent, stack_id, extdata FROM rocpd_event e \
        JOIN tracebus_stretch s ON first_event_id = (SELECT max(first_event_id) FROM tracebus_stretch WHERE first_event_id <= e.id) \
        JOIN tracebus_kind k ON k.id = s.kind JOIN tracebus_track t ON t.id = s.track ORDER BY 1, 2, 6";
    for options in ["", "--set exporters.perfetto.native_gpu=true"] {
        let first = scratch.export(&format!("{ALL_FORMATS} {options}"), everything);
        for export in EXPORTS {
            let run = scratch.convert("again", "", &[&export]).complete();
            assert_eq!(run.sqlite(events), first.sqlite(events), "{export} {options}");
            for (query, expected) in [
                (
                    "SELECT timestamp, pc FROM kind_row ORDER BY 1",
                    json!([[null, "0xbeef"], [10, "0xbeef"], [50, "0xbeef"]]),
                ),
                (
                    "SELECT module, file, line FROM tracebus_frame WHERE function = 'f;g'",
                    json!([["/bin/app", "a.c", 7]]),
                ),
                (
                    "SELECT stream_name, dst_device, rate FROM kind_gpu_copy",
                    json!([["Stream 23", "GPU 1 (A100)", 1.5]]),
                ),
                ("SELECT counter_name, value FROM counters_collection", json!([["sm.cycles", 3.0], ["waves", 4.0]])),
            ] {
                assert_eq!(run.sqlite(query), expected, "{export} {options}");
            }
        }
    }
}

#[test]
fn events_that_an_export_lacks_are_a_gap() {
    let scratch = Scratch::new();
    let first = scratch.export(ALL_FORMATS, |sink, thread| {
        everything(sink, thread);
        let (layer, name) = (sink.kind(Kind::new("armnn.layer", Shape::Row)), sink.name("layer"));
        sink.emit(layer, Event::untimed(thread, name), &[]);
    });
    first.sqlite("DELETE FROM tracebus_row WHERE event_id = (SELECT id FROM kind_armnn_layer)");
    for export in EXPORTS {
        scratch.convert("again", "", &[&export]).expect(0).says(&[
            "INCOMPLETE",
            "1 dropped",
            "lacks events of armnn.layer;",
        ]);
    }
}

#[test]
fn the_view_of_locks_is_the_same_from_each_export() {
    let scratch = Scratch::new();
    scratch
        .record(
            &format!("--profile locks {ALL_FORMATS}"),
            &[&crate::support::built("slow_holder", "slow_holder-lines", &["-g"])],
        )
        .complete();
    let locks = &scratch.view("locks")["locks"];
    assert!(
        locks[0]["held_share"].is_number() && locks[0]["holders"][0]["stack"].to_string().contains("slow_holder.c")
    );
    for export in EXPORTS {
        let again = &scratch.json("report --view locks", &[export])["locks"];
        assert_eq!(columns(again, "name total_ns held_share"), columns(locks, "name total_ns held_share"));
        assert_eq!(again[0]["holders"][0], locks[0]["holders"][0], "{export}");
    }
}

#[test]
fn slices_with_equal_times_keep_their_nesting() {
    let scratch = Scratch::new();
    let [outer, middle, inner, end] = ["outer", "middle", "inner", ""].map(|name| {
        json!({"ph": if name.is_empty() { "E" } else { "B" }, "name": name, "pid": 1, "tid": 1, "ts": if name.is_empty() { 15 } else { 10 }})
    });
    scratch.write("in.json", json!([outer, middle, inner, end, end, end]).to_string());
    scratch.convert("out", "", &[&"in.json"]).complete();
    for input in ["in.json", EXPORTS[0], EXPORTS[1]] {
        let rows = columns(&scratch.json("report --view tree", &[input])["rows"], "label depth");
        assert_eq!(rows, json!([["outer", 0], ["middle", 1], ["inner", 2]]), "{input}");
    }
}

#[test]
fn of_the_exports_in_a_folder_with_no_capture_only_the_best_is_read() {
    let scratch = Scratch::new();
    scratch.write("in.json", kineto(3, 0, 0));
    scratch.convert("out", "", &[&"in.json"]).complete();
    for (removed, best) in [("out/capture.tbus", "rocpd"), ("out/trace.db", "perfetto")] {
        std::fs::remove_file(scratch.path(removed)).unwrap();
        let note = format!("out/csv was not read as rocprofv3-csv: the same run is read as {best}");
        assert_eq!(scratch.convert("again", "", &[&"out"]).complete().says(&[&note]).kernels(), (3, 4000));
    }
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn samples_give_the_same_reports_from_each_export() {
    let scratch = Scratch::new();
    for (file, view) in [("chrome-json/rank-0.json.gz", "steps"), ("amd-thread-trace/flydsl-pa-mqa", "stalls")] {
        scratch.convert("out", "", &[&samples().join(file)]).complete();
        let report = |input: &str| scratch.run("report --view", &[view, input]).expect(0).stdout;
        EXPORTS.iter().for_each(|export| assert_eq!(report(export), report("out"), "{export}"));
    }
}
