use std::process::Command;

use serde_json::json;

use crate::harness::{ALL_FORMATS, Run, Scratch, samples};
use crate::support::{output_of, python, workload};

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
    let arrows = "flow JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in WHERE b.category = 'gpu.kernel' ORDER BY b.ts";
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
        json!([[20001, 20000]])
    );
}

#[test]
#[ignore = "needs PoCL"]
fn launches_whose_kernels_never_ran_are_counted() {
    let scratch = Scratch::new();
    let run = record(&scratch, &["abandon", "400"])
        .expect(0)
        .says(&["INCOMPLETE", "399 launched kernels or copies are missing"]);
    assert_eq!(run.summary()["collectors"]["gpu-dispatch"], json!({"events": 402, "dropped": 399}));
}

#[test]
#[ignore = "needs PoCL"]
fn the_program_does_not_see_that_profiling_is_on() {
    let scratch = Scratch::new();
    let run = record(&scratch, &["hidden"]).complete();
    assert_eq!(run.stdout, output_of(Command::new(workload("opencl")).arg("hidden")));
    assert_eq!(run.summary()["kinds"]["gpu.kernel"], 4);
}

#[test]
#[ignore = "needs PoCL"]
fn transfers_on_an_out_of_order_queue_have_their_sizes_and_calls() {
    let scratch = Scratch::new();
    let run = record(&scratch, &["transfers"]).complete();
    let arrows =
        "flow JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in WHERE b.ts >= a.ts ORDER BY a.ts";
    let expected = json!([
        ["clEnqueueWriteBuffer", "Memcpy HtoD", 100],
        ["clEnqueueFillBuffer", "Memset", 200],
        ["clEnqueueCopyBuffer", "Memcpy DtoD", 50],
        ["clEnqueueMapBuffer", "Map DtoH", 64],
        ["clEnqueueUnmapMemObject", "Unmap HtoD", null],
        ["clEnqueueReadBufferRect", "Memcpy DtoH", 15],
        ["clEnqueueWriteImage", "Memcpy HtoD", 60],
    ]);
    assert_eq!(run.perfetto("a.name, b.name, extract_arg(b.arg_set_id, 'debug.bytes')", arrows), expected);
    let last = "SELECT name, result FROM kind_gpu_api ORDER BY start DESC LIMIT 2";
    assert_eq!(run.sqlite(last), json!([["clFinish", null], ["clEnqueueReadBuffer", -30]]));
    assert_eq!(
        (run.csv("memory_copy_trace").len(), run.sqlite("SELECT sum(size) FROM memory_copies")),
        (6, json!([[289]]))
    );
    run.assert_no_perfetto_errors();
}

/// The count to match comes from a preloaded library that counts the calls on their way into the loader.
#[test]
#[ignore = "needs PoCL and clpeak"]
fn clpeak_gives_a_kernel_for_each_launch() {
    let (scratch, counter) =
        (Scratch::new(), crate::support::compile("count_launches", "count.so", &["-shared", "-fPIC"]));
    let arguments = ["clpeak", "--kernel-latency"];
    let counted = output_of(Command::new(arguments[0]).args(&arguments[1..]).env("LD_PRELOAD", counter));
    let launches: i64 = counted.rsplit("launches: ").next().unwrap().trim().parse().unwrap();
    let run = scratch.record(&format!("--profile gpu {ALL_FORMATS}"), &arguments).complete();
    assert!(launches > 1000 && run.kernels().0 == launches);
}

#[test]
#[ignore = "needs PoCL and the Python tools"]
fn pyopencl_kernels_know_their_ranges_and_follow_a_window() {
    const SCRIPT: &str = r#"
import numpy, nvtx, pyopencl as cl
context = cl.create_some_context(interactive=False)
queue, data = cl.CommandQueue(context), numpy.zeros(64, numpy.int32)
buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=data)
add = cl.Program(context, "kernel void add(global int *a) { a[get_global_id(0)] += 1; }").build().add
for step in range(1, 6):
    with nvtx.annotate("step"):
        add(queue, data.shape, None, buffer)
        with nvtx.annotate("inner"):
            for _ in range(step):
                add(queue, data.shape, None, buffer)
cl.enqueue_copy(queue, data, buffer)
assert data[0] == 20
"#;
    let scratch = Scratch::new();
    let record = |options| scratch.record(&format!("{ALL_FORMATS} {options}"), &[&python(), "-c", SCRIPT]).complete();
    let by_range = "SELECT region, count(*) FROM kernels GROUP BY 1";
    let run = record("");
    assert_eq!((run.kernels().0, run.sqlite(by_range)), (20, json!([["inner", 15], ["step", 5]])));
    assert_eq!(run.sqlite("SELECT name, size FROM memory_copies"), json!([["Memcpy DtoH", 256]]));
    let run = record("--set capture.range=step --set capture.skip=2 --set capture.count=2");
    assert_eq!(run.sqlite(by_range), json!([["inner", 7], ["step", 2]]));
}

#[test]
#[ignore = "needs PoCL"]
fn a_loader_that_does_not_load_the_layer_is_reported() {
    let command = ["env", "-u", "OPENCL_LAYERS", &workload("opencl"), "two"];
    Scratch::new().record("", &command).expect(0).says(&["INCOMPLETE", "takes no layers"]);
}
