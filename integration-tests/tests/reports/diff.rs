//! Two runs compared.

use serde_json::{Value as Json, json};
use tracebus_plugin_api::{Event, Kind, Shape, Type, Value};

use super::steps::trace;
use crate::harness::{Scratch, columns};
use crate::support::job::{Fault, Job};
use crate::support::{workload, workload_with_nvtx};

fn slower(diff: &Json) -> Vec<&str> {
    let entries = ["kernels", "ranges", "locks"].into_iter().flat_map(|key| diff[key].as_array().unwrap());
    let mut names: Vec<_> =
        entries.filter(|it| it["verdict"] == "slower").map(|it| it["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    names
}

#[test]
#[ignore = "needs the Python tools"]
fn two_runs_of_a_program_are_the_same_and_a_planted_regression_is_found() {
    let (scratch, program) = (Scratch::new(), workload_with_nvtx("phases", &[]));
    for (folder, percent) in [("first", "100"), ("second", "100"), ("slow", "120")] {
        scratch.run(&format!("record --profile gpu -o {folder} --"), &[&program, percent]).complete();
    }
    scratch.run("diff first second --threshold 10", &[]).expect(0).prints(&["no change beyond 10% and the noise"]);
    scratch.run("diff first slow --threshold 10%", &[]).expect(1).prints(&["1 slower and 0 faster", "SLOWER"]);
    assert_eq!(slower(&scratch.json("diff first slow", &[])), ["solve"]);
    scratch.run("diff first slow --threshold 40", &[]).expect(0);
    scratch.run("diff slow first --threshold 10", &[]).expect(0).prints(&["0 slower and 1 faster"]);
}

#[test]
fn noise_is_no_change_even_under_a_low_threshold() {
    let scratch = Scratch::new();
    (0..8).for_each(|seed| Job { seed, ..Job::new(1, &[]) }.write(&scratch.path(&seed.to_string())));
    (1..8).for_each(|seed| {
        _ = scratch.run(&format!("diff 0 {seed} --threshold 3"), &[]).expect(0).prints(&["no change"])
    });
    Job { seed: 9, ..Job::new(1, &[(0, Fault::SlowerKernels)]) }.write(&scratch.path("slow"));
    let diff = scratch.json("diff 0 slow", &[]);
    assert_eq!(slower(&diff).len(), 6, "four kernels, their sum and the step: {diff:#}");
    for kernel in diff["kernels"].as_array().unwrap().iter().filter(|it| it["name"].as_str().unwrap().contains("layer"))
    {
        let [change, noise] = ["change_percent", "noise_percent"].map(|key| kernel[key].as_f64().unwrap());
        assert!((change - 20.0).abs() < 3.0 && (0.1..6.0).contains(&noise), "{kernel}");
    }
}

#[test]
fn shapes_outliers_counts_and_new_names_are_told_apart() {
    let scratch = Scratch::new();
    for (file, is_after) in [("before.json", false), ("after.json", true)] {
        let pick = |before: i64, after: i64| if is_after { after } else { before };
        let batches: Vec<_> = (0..12).map(|call| format!("batch {call}")).collect();
        let mut slices = Vec::new();
        for (call, batch) in (0..).zip(&batches) {
            let at = call * 100_000;
            slices.push(("kernel", "large shapes", at, if call % 4 == 0 { pick(1000, 1200) } else { 10 }, 1));
            slices.push(("kernel", "disturbed once", at + 2000, if call == 5 { pick(100, 900) } else { 100 }, 1));
            slices.extend((0..pick(2, 3)).map(|more| ("kernel", "more calls", at + 4000 + more * 100, 50, 1)));
            slices.push(("kernel", if is_after { "new" } else { "old" }, at + 5000, 50, 1));
            slices.push(("user_annotation", batch, at, pick(5000, 6000), 0));
        }
        slices.push(("user_annotation", "once", 0, pick(9000, 18000), 0));
        scratch.write(file, trace(&slices).to_string());
    }
    let diff = scratch.json("diff before.json after.json", &[]);
    let mut kernels = columns(&diff["kernels"], "name verdict change_percent");
    kernels.as_array_mut().unwrap().retain(|row| row[0] != "(all kernels)");
    let expected = json!([
        ["large shapes", "slower", 20.0],
        ["more calls", "slower", 50.0],
        ["new", "new", null],
        ["old", "gone", null],
        ["disturbed once", "unsure", 0.0]
    ]);
    assert_eq!(kernels, expected);
    assert_eq!(columns(&diff["ranges"], "name verdict"), json!([["batch N", "slower"], ["once", "unsure"]]));
    scratch.run("diff before.json after.json --threshold nan", &[]).expect(2);
    scratch.record("", &["true"]).expect(0);
    scratch.run("diff before.json out --threshold 5", &[]).expect(1).says(&["only one of the two has kernels"]);
}

#[test]
fn locks_are_matched_by_name_and_new_contention_is_a_regression() {
    let scratch = Scratch::new();
    for (file, address, waits) in [("before", 0xa0, [1000, 500, 0]), ("after", 0xb0, [1200, 500, 400])] {
        scratch.export("--format none", |sink, thread| {
            let kind = Kind::new("lock.call", Shape::Slice).field("lock", Type::Address).field("contended", Type::Bool);
            let (kind, call) = (sink.kind(kind.field("lock_name", Type::Name)), sink.name("pthread_mutex_lock"));
            for (name, wait_ns) in ["queue", "log", "cache"].into_iter().zip(waits).filter(|(_, wait_ns)| *wait_ns > 0)
            {
                let values = [Value::Address(address), Value::Bool(true), Value::Name(sink.name(name))];
                (0..50)
                    .for_each(|at| sink.emit(kind, Event::span(thread, call, at * 2000, at * 2000 + wait_ns), &values));
            }
        });
        std::fs::rename(scratch.path("made.tbus"), scratch.path(file)).unwrap();
    }
    assert_eq!(slower(&scratch.json("diff before after", &[])), ["cache", "queue"]);
}

#[test]
fn a_stall_in_a_minority_of_calls_is_a_regression_of_a_range_or_of_a_function() {
    let scratch = Scratch::new();
    let (every_tenth, last_third): (fn(i64) -> bool, _) = (|at| at % 10 == 9, (|at| at > 66) as fn(i64) -> bool);
    for (kind, section, stalls) in [("marker", "ranges", every_tenth), ("function", "slices", last_third)] {
        for (file, stall_ns) in [("before", 0), ("after", 50_000)] {
            scratch.export("--format none", |sink, thread| {
                let (kind, work) = (sink.kind(Kind::new(kind, Shape::Slice)), sink.name("work"));
                for at in 0..100 {
                    let duration_ns = 5000 + at % 7 + if stalls(at) { stall_ns } else { 0 };
                    sink.emit(kind, Event::span(thread, work, at * 100_000, at * 100_000 + duration_ns), &[]);
                }
            });
            std::fs::rename(scratch.path("made.tbus"), scratch.path(file)).unwrap();
        }
        assert_eq!(
            columns(&scratch.json("diff before after", &[])[section], "name verdict"),
            json!([["work", "slower"]])
        );
    }
}

#[test]
fn what_was_not_recorded_is_not_compared() {
    let (scratch, program) = (Scratch::new(), workload("scenarios"));
    for (folder, profile) in [("with", "default"), ("without", "gpu")] {
        scratch.run(&format!("record --profile {profile} -o {folder} --"), &[&program, "contend"]).complete();
    }
    scratch.run("diff with with --threshold 5", &[]).expect(0).prints(&["in 1 lock"]);
    scratch.run("diff without with", &[]).expect(1).says(&["locks were recorded in only one", "nothing to compare"]);
}

#[test]
fn calls_whose_times_scatter_widely_are_rarely_taken_for_a_regression() {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(3));
    let names: Vec<_> = (0..50).map(|number| format!("{number}th")).collect();
    let (mut unsure, mut alarms) = (0, 0);
    for _ in 0..10 {
        for file in ["before.json", "after.json"] {
            let calls = (0..).zip(names.iter().cycle().take(50 * 14));
            let slices: Vec<_> =
                calls.map(|(at, name)| ("kernel", name.as_str(), at * 1000, random.i64(100..500), 1)).collect();
            scratch.write(file, trace(&slices).to_string());
        }
        let diff = scratch.json("diff before.json after.json", &[]);
        (unsure, alarms) = (unsure + diff["unsure"].as_u64().unwrap(), alarms + slower(&diff).len());
    }
    assert!(unsure > 100 && alarms <= 2, "of 500, {alarms} are slower and {unsure} unsure");
}
