use std::process::Command;

use serde_json::json;

use crate::harness::{ALL_FORMATS, Run, Scratch, samples};
use crate::support::{output_of, workload};

fn record(scratch: &Scratch, arguments: &[&str]) -> Run {
    scratch.record(&format!("--profile gpu {ALL_FORMATS}"), &[&[&*workload("opencl")], arguments].concat())
}

#[test]
#[ignore = "needs PoCL"]
fn a_kernel_on_each_of_two_threads_is_linked_to_its_launch_in_every_format() {
    let scratch = Scratch::new();
    let run = record(&scratch, &["two"]).complete().says(&["top kernels", "2 calls  hipKernelLaunch"]);
    let kernels = "SELECT k.name, k.queue, grid_x, workgroup_x, r.name, k.start >= r.start, k.\"end\" <= t.\"end\" FROM kernels k \
        JOIN regions r ON (r.stack_id, r.tid) = (k.stack_id, k.tid) JOIN threads t ON t.tid = k.tid ORDER BY k.start";
    let row = |queue| json!(["hipKernelLaunch", queue, 512, 256, "clEnqueueNDRangeKernel", 1, 1]);
    assert_eq!(run.sqlite(kernels), json!([row("Queue 1"), row("Queue 2")]));
    let arrows = "flow JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in ORDER BY b.ts";
    assert_eq!(
        run.perfetto("a.name, b.ts, b.dur", arrows),
        run.sqlite("SELECT 'clEnqueueNDRangeKernel', start, duration FROM kernels ORDER BY start")
    );
    let (trace, stats) = (run.csv("kernel_trace"), run.csv("kernel_stats"));
    assert!(trace.len() == 2 && trace[0]["Thread_Id"] != trace[1]["Thread_Id"] && trace[0]["Grid_Size_X"] == "512");
    assert_eq!(stats[0]["TotalDurationNs"], run.sqlite("SELECT sum(duration) FROM kernels")[0][0].to_string());
    run.assert_no_perfetto_errors();
}

#[test]
#[ignore = "needs PoCL and TRACEBUS_SAMPLES"]
fn two_dispatches_pass_the_rules_in_the_samples() {
    let scratch = Scratch::new();
    record(&scratch, &["two"]).complete();
    let rules = samples().join("rules/two-dispatches-rules.json");
    assert!(
        scratch
            .run("validate out/trace.db --rules", &[rules.to_str().unwrap()])
            .expect(0)
            .stdout
            .ends_with("11 passed, 0 failed\n")
    );
}

#[test]
#[ignore = "needs PoCL"]
fn no_kernel_of_many_is_lost_or_starts_before_its_launch() {
    let scratch = Scratch::new();
    let run = record(&scratch, &["many", "20000"]).complete();
    let arrows = "flow JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in";
    assert_eq!(
        run.perfetto("count(*), sum(a.category = 'gpu.api' AND b.category = 'gpu.kernel')", arrows),
        json!([[20000, 20000]])
    );
}

#[test]
#[ignore = "needs PoCL"]
fn launches_whose_kernels_never_ran_are_counted() {
    let scratch = Scratch::new();
    let run = record(&scratch, &["abandon", "400"]).expect(0).says(&["INCOMPLETE", "399 launched kernels are missing"]);
    assert_eq!(run.summary()["collectors"]["gpu-dispatch"], json!({"events": 401, "dropped": 399}));
}

#[test]
#[ignore = "needs PoCL"]
fn the_program_does_not_see_that_profiling_is_on() {
    let scratch = Scratch::new();
    let run = record(&scratch, &["hidden"]).complete();
    assert_eq!(run.stdout, output_of(Command::new(workload("opencl")).arg("hidden")));
    assert_eq!(run.summary()["kinds"]["gpu.kernel"], 4);
}
