//! Replays records saved on an H100. The tests that need the GPU itself are in `integration-tests/gpu`.

use serde_json::{Value as Json, json};

use crate::harness::{Run, Scratch};
use crate::support::{compile, repository};

/// The program, and the records that it replays.
pub fn stand_in() -> [String; 2] {
    let library = compile(
        "cupti_stand_in",
        "cupti/libcupti.so.13",
        &["-DLIBRARY", "-shared", "-fPIC", "-Wl,-soname,libcupti.so.13"],
    );
    let program =
        compile("cupti_stand_in", "cupti/cuda_replay", &[library.to_str().unwrap(), "-Wl,-rpath,$ORIGIN", "-ldl"]);
    let records = repository().join("integration-tests/fixtures/h100-cupti-13.txt");
    [program, records].map(|path| path.to_str().unwrap().to_owned())
}

fn replay(scratch: &Scratch, options: &str, prefix: &[&str], more: &[&str]) -> Run {
    let [program, records] = stand_in();
    let command = [prefix, &[&program, &records], more].concat();
    scratch.record(&format!("--format sqlite,perfetto {options}"), &command)
}

#[test]
fn kernels_have_the_values_that_nvidias_header_gives() {
    let scratch = Scratch::new();
    let run = replay(&scratch, "--profile gpu", &[], &[]).complete().says(&["CUPTI API version 130001"]);
    let expected =
        include_str!("../../fixtures/h100-cupti-13.txt").lines().filter_map(|line| line.strip_prefix("expect "));
    let expected: Json =
        expected.map(|line| line.split(' ').map(|word| word.parse::<i64>().unwrap()).collect::<Json>()).collect();
    let columns = "duration, substr(stream, 8) + 0, grid_x / workgroup_x, grid_y / workgroup_y, workgroup_x, lds_size, vgpr_count";
    assert_eq!(run.sqlite(&format!("SELECT {columns} FROM kernels ORDER BY start")), expected);

    let launches = "SELECT k.name, r.name, count(*) FROM kernels k JOIN regions r USING (stack_id, tid) GROUP BY 1, 2";
    let expected = json!([
        ["clear", "cuGraphLaunch", 6],
        ["void scale<double>(double*, double)", "cuLaunchKernel", 1],
        ["void scale<float>(float*, float)", "cuLaunchKernel", 1],
    ]);
    assert_eq!(run.sqlite(launches), expected);
    assert_eq!(run.sqlite("SELECT result FROM kind_gpu_api WHERE result"), json!([[1]]));
    assert_eq!(
        run.perfetto("count(*)", "flow JOIN slice ON slice.id = slice_in WHERE category = 'gpu.kernel'"),
        json!([[8]])
    );
    run.assert_no_perfetto_errors();
}

#[test]
fn the_locks_and_threads_of_cupti_and_of_the_tool_stay_out() {
    let scratch = Scratch::new();
    let run = replay(&scratch, "--set collectors.locks.mode=all", &[], &[]).complete();
    assert_eq!(
        (&run.summary()["collectors"]["locks"]["events"], &run.summary()["kinds"]["thread"]),
        (&json!(0), &json!(1))
    );
}

#[test]
fn kernels_that_die_in_cuptis_buffer_are_counted() {
    let scratch = Scratch::new();
    let run =
        replay(&scratch, "--profile gpu", &[], &["kill"]).expect(137).says(&["INCOMPLETE", "tail", "is uncertain"]);
    assert_eq!(run.sqlite("SELECT count(*) FROM kind_gpu_api WHERE name LIKE '%Launch%'"), json!([[8]]));
}

#[test]
fn a_gpu_clock_that_is_10_s_off_is_named_and_no_kernel_is_lost_or_starts_before_its_launch() {
    let scratch = Scratch::new();
    for error in ["CLOCK_BEHIND=10", "CLOCK_BEHIND=-10"] {
        let run =
            replay(&scratch, "--profile gpu", &["env", error], &[]).expect(0).says(&["INCOMPLETE", "clock is off"]);
        let early = "SELECT count(*), sum(k.start < r.start) FROM kernels k JOIN regions r USING (stack_id, tid)";
        assert_eq!(run.sqlite(early), json!([[8, 0]]));
    }
}

#[test]
fn another_profiler_is_named_and_the_program_still_runs() {
    replay(&Scratch::new(), "", &["env", "OTHER_PROFILER=1"], &[]).expect(0).says(&["INCOMPLETE", "another profiler"]);
}

#[test]
fn copies_and_memsets_have_their_sizes_and_calls() {
    let scratch = Scratch::new();
    let run = replay(&scratch, "--profile gpu", &[], &[]).complete();
    let arrows = "flow JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in \
        WHERE b.category != 'gpu.kernel' ORDER BY b.ts";
    let expected = json!([
        ["cuMemcpyHtoD_v2", "gpu.copy", "Memcpy HtoD", 256],
        ["cuMemsetD8Async", "gpu.memset", "Memset", 1024],
        ["cuMemcpyDtoH_v2", "gpu.copy", "Memcpy DtoH", 256],
    ]);
    assert_eq!(run.perfetto("a.name, b.category, b.name, extract_arg(b.arg_set_id, 'debug.bytes')", arrows), expected);
}

#[test]
fn only_calls_that_launch_copy_or_wait_are_traced_unless_all_are_asked_for() {
    let scratch = Scratch::new();
    let query = "SELECT sum(name = 'cuCtxSynchronize_v2'), sum(name = 'cuCtxGetCurrent') FROM kind_gpu_api";
    assert_eq!(replay(&scratch, "", &[], &[]).complete().sqlite(query), json!([[1, 0]]));
    let run = replay(&scratch, "--set collectors.gpu-dispatch.calls=all", &[], &[]).complete();
    assert_eq!(run.sqlite(query), json!([[1, 1]]));
}

#[test]
fn the_profiler_calls_make_a_window_only_if_the_profile_waits_for_them() {
    let scratch = Scratch::new();
    let kernels =
        |options| replay(&scratch, options, &[], &["api"]).complete().summary()["kinds"]["gpu.kernel"].clone();
    assert_eq!([kernels(""), kernels("--set capture.start=api")], [24, 8]);
    let alone = replay(&scratch, "--profile locks --set capture.start=api", &[], &["api"]).complete();
    assert_eq!(alone.sqlite("SELECT name FROM kind_tracebus_window"), json!([["recording"]]));
}

#[test]
fn the_programs_own_profiler_gets_cupti_and_is_named() {
    let scratch = Scratch::new();
    let run = replay(&scratch, "", &[], &["clash"]).expect(0).says(&["INCOMPLETE", "torch.profiler"]);
    assert_eq!(run.summary()["kinds"]["gpu.kernel"], 8);
}

#[test]
fn a_profiler_that_subscribes_the_newer_way_gets_cupti_with_its_default_clock() {
    replay(&Scratch::new(), "", &[], &["clash2"]).expect(0).says(&["INCOMPLETE", "took over CUPTI"]);
}

#[test]
fn a_profiler_that_took_the_buffers_before_cuda_started_keeps_them() {
    replay(&Scratch::new(), "", &[], &["first"]).expect(0).says(&["INCOMPLETE", "own profiler has CUPTI"]);
}

#[test]
fn each_failure_of_cupti_is_named() {
    let scratch = Scratch::new();
    replay(&scratch, "", &[], &["fatal"]).expect(0).says(&["INCOMPLETE", "error 8", "no device memory"]);
    for (fault, call) in [("INVALID_RECORD=1", "GetNextRecord failed"), ("FAILING_FLUSH=1", "FlushAll failed")] {
        replay(&scratch, "", &["env", fault], &[]).expect(0).says(&["INCOMPLETE", call]);
    }
}

#[test]
fn kernels_without_times_are_blamed_on_the_exit_only_if_they_had_not_ended() {
    let scratch = Scratch::new();
    for (fault, cause) in [("UNTIMED=1", "no memory left"), ("UNFINISHED=1", "exited before they ended")] {
        let run = replay(&scratch, "--profile gpu", &["env", fault], &[]).expect(0).says(&["INCOMPLETE", cause]);
        let gaps = &run.summary()["gaps"];
        assert_eq!(json!([gaps[0]["dropped"], gaps[1]]), json!([8, null]));
    }
}

#[test]
fn a_copy_of_an_unknown_kind_is_given_no_direction() {
    let scratch = Scratch::new();
    for (kind, name) in [("COPY_KIND=0", "Memcpy"), ("COPY_KIND=6", "Memcpy DtoD")] {
        let run = replay(&scratch, "--profile gpu", &["env", kind], &[]).complete();
        assert_eq!(run.sqlite("SELECT name, size FROM memory_copies"), json!([[name, 256], [name, 256]]));
    }
}

#[test]
fn cupti_is_left_alone_until_a_window_opens() {
    let scratch = Scratch::new();
    replay(&scratch, "--profile gpu", &[], &["started"]).expect(1);
    replay(&scratch, "--profile gpu --set capture.start=manual", &[], &["started"]).expect(0);
    let run = replay(&scratch, "--profile gpu --set capture.start=manual", &[], &["clash"]).expect(0);
    assert!(!run.stderr.contains("CUPTI"), "{}", run.stderr);
}

#[test]
fn launches_into_a_capture_whose_start_was_not_seen_are_not_missed() {
    let scratch = Scratch::new();
    replay(&scratch, "--profile gpu", &[], &["captured"])
        .expect(0)
        .says(&[": 1 launched kernels or copies are missing"]);
}
