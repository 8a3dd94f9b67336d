use regex_lite::Regex;
use serde_json::json;
use tracebus_plugin_api::{Event, Kind, Role, Shape, Track};

use crate::harness::Scratch;
use crate::support::workload;

/// rocprof-sys's conditions for its lock test, on the views `tree` and `flat` of the folder `out`.
#[track_caller]
pub fn assert_lock_test_passes(scratch: &Scratch) {
    let tree =
        r"wall_clock .*\|_pthread_create .* 4 (.*\|_pthread_mutex_lock .* 1000 .*\|_pthread_mutex_unlock .* 1000){4}";
    let flat = r"start_thread .* 4 .* pthread_mutex_lock .* 4000 .* pthread_mutex_unlock .* 4000";
    for (view, condition) in [("tree", tree), ("flat", flat)] {
        let text = scratch.run(&format!("report out --view {view}"), &[]).expect(0).stdout;
        assert!(Regex::new(&format!("(?s){condition}")).unwrap().is_match(&text), "{text}");
    }
}

#[test]
fn the_lock_workload_passes_both_conditions_with_and_without_sampling() {
    let sampling =
        ["mode=wall", "rate=10", "threads=[0]"].map(|it| format!("--set collectors.cpu-sampling.{it}")).join(" ");
    for (n, options) in [("10", ""), ("10", &sampling), ("30", ""), ("30", &sampling)] {
        let scratch = Scratch::new();
        let options = format!("--profile locks --format sqlite {options}");
        let run = scratch.record(&options, &[&workload("parallel_locks"), n, "4", "1000"]).complete();
        assert_lock_test_passes(&scratch);
        if n == "30" && options.contains("wall") {
            let sampled = "SELECT DISTINCT pid = tid FROM kind_cpu_sample UNION ALL \
                SELECT count(*) > 0 FROM kind_cpu_sample WHERE blocked AND stack LIKE '%main;%'";
            assert_eq!(run.sqlite(sampled), json!([[1], [1]]));
        }
    }
}

#[test]
fn the_figures_of_each_path_are_exact() {
    let scratch = Scratch::new();
    scratch.export("--format none", |sink, main| {
        let other = sink.track(Track::new(sink.catalog().track(main).parent, "other", Role::Thread { tid: 11 }));
        let kind = sink.kind(Kind::new("marker", Shape::Slice));
        for (track, name, start_ns, end_ns) in [
            (main, "leaf", 10, 20),
            (main, "leaf", 20, 50),
            (main, "step", 0, 100),
            (main, "overlapping", 90, 110),
            (other, "leaf", 5, 55),
            (other, "step", 5, 65),
        ] {
            let event = Event::span(track, sink.name(name), start_ns, end_ns);
            sink.emit(kind, event, &[]);
        }
    });
    let rows = |view: &str| {
        let columns = ["thread", "label", "depth", "count", "sum_ns", "min_ns", "max_ns", "self_ns"];
        json!(
            scratch.view(view)["rows"]
                .as_array()
                .unwrap()
                .iter()
                .map(|row| columns.map(|it| &row[it]))
                .collect::<Vec<_>>()
        )
    };
    let apart = json!([
        [0, "step", 0, 1, 100, 100, 100, 60],
        [0, "leaf", 1, 2, 40, 10, 30, 40],
        [0, "overlapping", 0, 1, 20, 20, 20, 20],
        [1, "step", 0, 1, 60, 60, 60, 10],
        [1, "leaf", 1, 1, 50, 50, 50, 50],
    ]);
    assert_eq!(rows("tree"), apart);
    let merged = |depth: u32| {
        json!([
            [null, "step", 0, 2, 160, 60, 100, 70],
            [null, "leaf", depth, 3, 90, 10, 50, 90],
            [null, "overlapping", 0, 1, 20, 20, 20, 20]
        ])
    };
    assert_eq!((rows("tree --merge-threads"), rows("flat")), (merged(1), merged(0)));
    assert_eq!(rows("tree --top 3"), json!([apart[0], apart[3], apart[4]]));
    let leaf = &scratch.view("flat")["rows"][1];
    assert_eq!((&leaf["mean_ns"], &leaf["stddev_ns"]), (&json!(30.0), &json!(20.0)));
}

#[test]
fn thread_calls_have_their_arguments_and_result_in_rocpd() {
    let scratch = Scratch::new();
    let run = scratch.record("--format sqlite", &[&workload("parallel_locks"), "10", "2", "1"]).complete();
    let arguments = "SELECT r.name, a.name, count(*), max(a.value) = '0' FROM region_args a JOIN regions r USING (id, guid) GROUP BY 1, 2";
    let expected = json!([
        ["pthread_create", "arg0", 2, 0],
        ["pthread_create", "arg2", 2, 0],
        ["pthread_create", "arg3", 1, 0],
        ["pthread_create", "return", 2, 1],
        ["pthread_join", "arg0", 2, 0],
        ["pthread_join", "return", 2, 1],
    ]);
    assert_eq!(run.sqlite(arguments), expected);
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn thread_calls_meet_the_pthreads_rules_of_the_samples() {
    let scratch = Scratch::new();
    scratch.record("--profile locks --format sqlite", &[&workload("parallel_locks"), "10", "4", "10"]).complete();
    let rules = crate::support::samples().join("rules/minimal-pthreads-rules.json");
    scratch.run("validate out --rules", &[rules.to_str().unwrap()]).expect(0);
}

#[test]
fn the_function_main_is_not_added_to_the_life_of_its_thread() {
    let scratch = Scratch::new();
    scratch.export("--format none", |sink, thread| {
        for (kind, end_ns) in [("thread", 100), ("function", 80)] {
            let (kind, main) = (sink.kind(Kind::new(kind, Shape::Slice)), sink.name("main"));
            sink.emit(kind, Event::span(thread, main, 0, end_ns), &[]);
        }
    });
    let rows = crate::harness::columns(&scratch.view("flat")["rows"], "count sum_ns self_ns");
    assert_eq!(rows, json!([[1, 100, 20], [1, 80, 80]]));
}
