//! Merging, cutting, filtering and splitting.

use serde_json::json;

use super::chrome_json::kineto;
use crate::harness::{Run, Scratch, query_perfetto};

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
                "slice WHERE name IS NOT NULL",
            )[0][0]
                .clone()
        })
        .collect();
    assert_eq!(counts, [50, 50, 50, 39]);
    assert!(run.folder.join("part-4/csv/kernel_trace.csv").exists() && !run.folder.join("part-5").exists());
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
