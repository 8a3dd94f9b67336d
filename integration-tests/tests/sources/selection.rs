//! Merging, cutting, filtering and splitting.

use serde_json::json;
use tracebus_plugin_api::kinds::{LOCK_CALL, LOCK_HELD, WINDOW};
use tracebus_plugin_api::{Event, Kind, Role, Shape, Track, Type, Value};

use super::chrome_json::kineto;
use crate::harness::{Run, Scratch, columns, query_perfetto};

/// Ranks 0 to 2 in a folder, each a millisecond later on the wall clock, with three steps of ten kernels.
fn job() -> Scratch {
    let scratch = Scratch::new();
    (0..3).for_each(|rank| {
        scratch.write(&format!("job/{rank}/trace.json"), kineto(30, rank, 1_700_000_000_000_000_000 + rank * 1_000_000))
    });
    scratch.write("job/notes.txt", "not a trace");
    scratch
}

fn kernel_names(run: Run) -> Vec<String> {
    serde_json::from_value::<Vec<[String; 1]>>(run.complete().sqlite("SELECT name FROM kernels ORDER BY start"))
        .unwrap()
        .concat()
}

fn named(range: std::ops::Range<i64>) -> Vec<String> {
    range.map(|id| format!("k{id}")).collect()
}

#[test]
fn inputs_merge_on_one_clock_and_no_arrow_crosses_them() {
    let scratch = job();
    let run = scratch.convert("out", "", &[&"job"]).complete().says(&["notes.txt was not read"]);
    assert_eq!(
        run.sqlite("SELECT rank, min(start), count(*) FROM kernels JOIN tracebus_host USING (nid) GROUP BY 1"),
        json!([[0, 25_000, 30], [1, 1_025_000, 30], [2, 2_025_000, 30]])
    );
    let arrows = "flow JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in";
    assert_eq!(run.perfetto("count(*), min(b.ts - a.ts), max(b.ts - a.ts)", arrows), json!([[90, 24_000, 24_000]]));
    assert_eq!(
        run.perfetto("count(DISTINCT pid), count(DISTINCT name)", "process WHERE name LIKE 'rank%'"),
        json!([[3, 3]])
    );
    run.assert_no_perfetto_errors();

    let twice =
        scratch.convert("out", "", &[&"job/0", &"job/0/trace.json"]).complete().says(&["rank 0 is there 2 times"]);
    assert_eq!((twice.kernels().0, twice.perfetto("count(*)", "flow")), (60, json!([[60]])));
}

#[test]
fn an_input_with_no_wall_clock_is_moved_to_the_others() {
    let scratch = job();
    scratch.write(
        "boot.json",
        r#"[{"ph": "X", "cat": "kernel", "name": "far", "tid": "stream 7", "ts": 9000000000, "dur": 1}]"#,
    );
    let run =
        scratch.convert("out", "", &[&"boot.json", &"job/0"]).complete().says(&["boot.json has no wall-clock time"]);
    assert_eq!(run.sqlite("SELECT start FROM kernels WHERE name = 'far'"), json!([[0]]));
}

#[test]
fn ranks_are_chosen_and_missing_ones_named() {
    let scratch = job();
    let ranks = |run: Run| run.sqlite("SELECT DISTINCT rank FROM kernels JOIN tracebus_host USING (nid) ORDER BY 1");
    assert_eq!(ranks(scratch.convert("out", "--ranks 0,2", &[&"job"]).complete()), json!([[0], [2]]));
    assert_eq!(
        ranks(
            scratch
                .convert("again", "--ranks 2-3", &[&"out"])
                .expect(0)
                .says(&["INCOMPLETE", "no input has the ranks 3"])
        ),
        json!([[2]])
    );
}

#[test]
fn a_time_window_keeps_the_slices_that_reach_into_it_whole() {
    let scratch = job();
    let run = scratch.convert("out", "--from 55500ns --to 85us", &[&"job/0"]);
    assert_eq!(run.sqlite("SELECT name, start, duration FROM kind_marker"), json!([["ProfilerStep#0", 0, 100_000]]));
    assert_eq!(kernel_names(run), named(3..6));
}

#[test]
fn a_step_counts_only_for_the_time_that_a_cut_leaves_of_it() {
    let scratch = job();
    let steps = |input: &str| {
        columns(&scratch.json("report --view steps", &[input])["steps"], "step duration_ns compute_ns cut")
    };
    scratch.convert("out", "--from 60us --to 250us", &[&"job/0"]).complete();
    assert_eq!(steps("out"), json!([[0, 40_000, 6000, true], [1, 100_000, 15_000, false], [2, 50_000, 7000, true]]));
    scratch.run("report out --view steps", &[]).prints(&["ProfilerStep#0 (cut)"]);
    scratch.convert("again", "--to 150us --kind gpu,marker", &[&"out"]).complete();
    assert_eq!(steps("again"), json!([[0, 40_000, 6000, true], [1, 50_000, 7000, true]]));
    scratch.convert("out", "--steps 1..1", &[&"job/0"]).complete();
    assert_eq!(steps("out"), json!([[1, 100_000, 15_000, false]]));
}

#[test]
fn a_lock_is_held_for_a_share_of_what_a_cut_leaves_of_the_windows() {
    let scratch = Scratch::new();
    scratch.export("", |sink, thread| {
        let [process, host] = [1, 2].map(|up| sink.catalog().ancestry(thread).nth(up).unwrap().0);
        sink.update_track(process, |track| (track.start_ns, track.end_ns) = (Some(0), Some(9000)));
        let (windows, unlock) = (sink.track(Track::new(host, "windows", Role::Group)), sink.name("unlock"));
        let [window, held] = [WINDOW, LOCK_HELD].map(|kind| sink.kind(Kind::new(kind, Shape::Slice)));
        let call = sink.kind(Kind::new(LOCK_CALL, Shape::Slice).field("contended", Type::Bool));
        sink.emit(window, Event::span(windows, unlock, 0, 1000), &[]);
        sink.emit(held, Event::span(thread, unlock, 100, 700), &[]);
        for contended in [true, false] {
            sink.emit(call, Event::span(thread, unlock, 690, 700), &[Value::Bool(contended)]);
        }
    });
    scratch.convert("cut", "--from 600ns --to 5us", &[&"made.tbus", &"made.tbus"]).complete();
    assert_eq!(columns(&scratch.json("report cut --view locks", &[])["locks"], "held_share"), json!([[0.25], [0.25]]));
}

#[test]
fn steps_keep_the_kernels_that_they_launch_or_overlap() {
    let scratch = job();
    let run = scratch.convert("out", "--steps 1..1 --ranks 2", &[&"job"]);
    assert_eq!(run.sqlite("SELECT name FROM kind_marker"), json!([["ProfilerStep#1"]]));
    assert_eq!(kernel_names(run), named(8..20));
}

#[test]
fn filters_by_kind_name_and_duration_combine() {
    let scratch = job();
    let run = scratch.convert("out", "--kind gpu --name ^k1.$ --min-duration 2us", &[&"job/0"]);
    assert_eq!(run.summary()["kinds"], json!({"gpu.kernel": 5}));
    assert_eq!(kernel_names(run), ["k11", "k13", "k15", "k17", "k19"]);
}

#[test]
fn parts_open_alone_and_hold_each_event_once() {
    let scratch = job();
    let run = scratch.convert("out", "--split 50", &[&"job"]).complete();
    let counts: Vec<_> = (1..=4)
        .map(|part| {
            query_perfetto(
                &run.folder.join(format!("part-{part}/trace.pftrace")),
                "count(*)",
                "slice WHERE category != 'tracebus.window'",
            )[0][0]
                .clone()
        })
        .collect();
    assert_eq!(counts, [50, 50, 50, 39]);
    assert!(run.folder.join("part-4/csv/kernel_trace.csv").exists() && !run.folder.join("part-5").exists());
    let names = crate::harness::read_csv(&run.folder.join("part-4/csv/tracks.csv"));
    assert_eq!(names.iter().filter(|track| track["Role"] == "process").count(), 1, "a part has only its own tracks");
    let steps = scratch.json("report out/part-1 --view steps", &[]);
    assert_eq!(
        columns(&steps["steps"], "step duration_ns cut"),
        json!([[0, 100_000, false], [1, 100_000, false], [2, 45_000, true]])
    );
    scratch.convert("out", "", &[&"job"]).complete();
    assert!(!scratch.path("out/part-1").exists());
}

#[test]
fn a_selection_that_can_match_nothing_is_refused_and_leaves_no_output() {
    let scratch = job();
    for (options, status, reason) in [
        ("--ranks 7", 1, "only the ranks 0, 1, 2"),
        ("--steps 5..6", 1, "steps 0..2"),
        ("--from 1s", 1, "lasts 2.3 ms"),
        ("--kind gpu.kernal", 1, "did you mean `gpu.kernel`?"),
        ("--name zzzz", 1, "no event of job passes the selection"),
        ("--kind marker --name ^k", 1, "loosen or drop one"),
        ("--from 400us --to 300us", 1, "--from 400.0 us is later than --to 300.0 us"),
        ("--from 5", 2, "unit"),
        ("--steps 3..1", 2, "backwards"),
    ] {
        scratch.convert("out", options, &[&"job"]).expect(status).says(&[reason]);
    }
    assert!(!scratch.path("out").exists());
}

#[test]
fn a_merge_names_the_ranks_that_it_lacks_unless_the_user_chose() {
    let scratch = Scratch::new();
    for rank in [0, 2] {
        scratch
            .write(&format!("job/{rank}.json"), kineto(1, rank, 0).replace("\"rank\"", "\"world_size\": 6, \"rank\""));
    }
    let missing = ["INCOMPLETE", "no input has the ranks 1, 3-5;"];
    assert_eq!(scratch.convert("out", "", &[&"job"]).expect(0).says(&missing).kernels().0, 2);
    scratch.convert("out", "", &[&"job/0.json", &"job/2.json"]).expect(0).says(&missing);
    scratch.convert("one", "", &[&"job/2.json"]).complete();
    scratch.convert("out", "--kind gpu", &[&"one"]).complete();
    scratch.write("job/1.json", "");
    scratch.convert("out", "--ranks 0,2", &[&"job"]).complete();
}

#[test]
fn an_empty_trace_or_a_report_with_no_export_is_a_gap_in_its_folder() {
    let scratch = job();
    scratch.write("job/stderr.log", "");
    scratch.convert("out", "", &[&"job"]).complete();
    scratch.write("job/3.json", "");
    scratch.write("job/4.nsys-rep", "report");
    scratch.write("job/5.nsys-rep", "report");
    rusqlite::Connection::open(scratch.path("job/5.sqlite"))
        .unwrap()
        .execute_batch("CREATE TABLE StringIds (id, value)")
        .unwrap();
    assert_eq!(
        scratch.convert("out", "", &[&"job"]).expect(0).sqlite("SELECT reason FROM tracebus_gaps"),
        json!([
            ["job/3.json was not read: it is empty"],
            ["job/4.nsys-rep was not read: export it first, with `nsys export --type sqlite`"]
        ])
    );
}

#[test]
fn inputs_far_apart_on_the_wall_clock_get_a_note() {
    let scratch = job();
    assert!(!scratch.convert("out", "", &[&"job"]).stderr.contains("by the wall clock"));
    scratch.write("job/later.json", kineto(1, 3, 1_700_007_230_000_000_000));
    scratch.convert("out", "", &[&"job"]).complete().says(&["later.json lies 2h from the others"]);
}

#[test]
fn ranks_survive_our_perfetto_trace() {
    let scratch = job();
    let kernels =
        "SELECT rank, count(*), min(start), count(DISTINCT pid) FROM kernels JOIN tracebus_host USING (nid) GROUP BY 1";
    for options in ["", "--set exporters.perfetto.native_gpu=true"] {
        scratch.convert("first", options, &[&"job"]).complete();
        let run = scratch.convert("out", "--ranks 1", &[&"first/trace.pftrace"]).complete();
        assert_eq!(run.sqlite(kernels), json!([[1, 30, 1_025_000, 1]]));
        assert_eq!(run.summary()["kinds"], json!({"marker": 3, "gpu.api": 30, "gpu.kernel": 30}));
    }
}
