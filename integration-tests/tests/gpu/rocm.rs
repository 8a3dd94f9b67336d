//! ROCm, against a stand-in for rocprofiler-sdk.

use serde_json::json;

use crate::harness::{ALL_FORMATS, Run, Scratch, samples};
use crate::support::compile;

/// A program, which has the library beside it.
pub fn stand_in() -> std::path::PathBuf {
    let flags = ["-DLIBRARY", "-shared", "-fPIC", "-Wl,-soname,librocprofiler-sdk.so.1"];
    let library = compile("rocm_stand_in", "rocm/librocprofiler-sdk.so.1", &flags);
    compile("rocm_stand_in", "rocm/rocm_program", &[library.to_str().unwrap(), "-fPIE", "-pie", "-Wl,-rpath,$ORIGIN"])
}

fn record(scratch: &Scratch, options: &str, prefix: &[&str], arguments: &[&str]) -> Run {
    let program = stand_in();
    scratch.record(&format!("{ALL_FORMATS} {options}"), &[prefix, &[program.to_str().unwrap()], arguments].concat())
}

#[test]
fn a_paused_thread_is_left_out_and_the_other_is_not() {
    let scratch = Scratch::new();
    for arguments in [&["paused"][..], &["paused", "sdk"]] {
        let run = record(&scratch, "", &[], arguments).complete().says(&["rocprofiler-sdk 1.0.0"]);
        let kernels = "SELECT k.name, region, r.name, grid_x, grid_y, workgroup_x, lds_size, scratch_size, vgpr_count, \
            k.duration FROM kernels k JOIN regions r USING (stack_id, tid) ORDER BY k.start";
        let row = |range| json!(["hipKernelLaunch(int*)", range, "hipLaunchKernel", 1024, 2, 256, 512, 16, 24, 1500]);
        assert_eq!(run.sqlite(kernels), json!([row("on main"), row("on the worker")]));
        assert_eq!(run.sqlite("SELECT name, sum(size) FROM memory_copies"), json!([["Memcpy HtoD", 8192]]));
        assert_eq!(run.sqlite("SELECT name FROM kind_marker ORDER BY start"), json!([["on main"], ["on the worker"]]));
        assert_eq!(run.csv("kernel_trace")[0]["Agent_Id"], "Agent 2");
        // The runtime's own threads are not wrapped, so they are not here.
        assert_eq!(run.sqlite("SELECT count(*) FROM threads"), json!([[2]]));
        assert_eq!(run.kernels(), (2, 3000));
        run.assert_no_perfetto_errors();
    }
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn the_roctx_workload_passes_the_rules_in_the_samples() {
    let (scratch, rules) = (Scratch::new(), samples().join("rules/two-dispatches-rules.json"));
    record(&scratch, "", &[], &["two"]).complete();
    let checked = scratch.run("validate out --rules", &[rules.to_str().unwrap()]).expect(0);
    assert!(checked.stdout.ends_with("11 passed, 0 failed\n"));
}

#[test]
fn other_hip_calls_are_traced_on_request() {
    let (scratch, query) = (Scratch::new(), "SELECT count(*), sum(name = 'hipMalloc') FROM kind_gpu_api");
    assert_eq!(record(&scratch, "", &[], &["two"]).complete().sqlite(query), json!([[6, 0]]));
    let run = record(&scratch, "--set collectors.gpu-dispatch.calls=all", &[], &["two"]).complete();
    assert_eq!(run.sqlite(query), json!([[8, 2]]));
}

#[test]
fn a_range_starts_the_runtime_in_time_for_its_first_call() {
    let scratch = Scratch::new();
    scratch.write("worker.toml", "extends = 'gpu'\ncapture.range = 'on the worker'");
    let run = record(&scratch, "--profile worker.toml", &[], &["two"]).complete();
    assert_eq!(run.sqlite("SELECT region FROM kernels"), json!([["on the worker"]]));
    assert_eq!(run.summary()["kinds"]["gpu.copy"], 1);
}

#[test]
fn another_major_version_is_refused_and_the_program_still_runs() {
    record(&Scratch::new(), "", &["env", "OLD_ROCM=1"], &["two"]).expect(0).says(&["INCOMPLETE", "use ROCm 7"]);
}
