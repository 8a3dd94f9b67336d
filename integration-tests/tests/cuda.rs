//! Replays records saved on an H100. The tests that need the GPU itself are in `integration-tests/gpu`.

use serde_json::{Value as Json, json};

use crate::harness::{Run, Scratch};
use crate::support::{compile, repository};

fn replay(scratch: &Scratch, options: &str, prefix: &[&str], more: &[&str]) -> Run {
    let library = compile(
        "cupti_stand_in",
        "cupti/libcupti.so.13",
        &["-DLIBRARY", "-shared", "-fPIC", "-Wl,-soname,libcupti.so.13"],
    );
    let program =
        compile("cupti_stand_in", "cupti/cuda_replay", &[library.to_str().unwrap(), "-Wl,-rpath,$ORIGIN", "-ldl"]);
    let records = repository().join("integration-tests/fixtures/h100-cupti-13.txt");
    let command = [prefix, &[program.to_str().unwrap(), records.to_str().unwrap()], more].concat();
    scratch.record(&format!("--format sqlite,perfetto {options}"), &command)
}

#[test]
fn kernels_have_the_values_that_nvidias_header_gives() {
    let scratch = Scratch::new();
    let run = replay(&scratch, "--profile gpu", &[], &[]).complete().says(&["CUPTI API version 130001"]);
    let expected =
        include_str!("../fixtures/h100-cupti-13.txt").lines().filter_map(|line| line.strip_prefix("expect "));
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
    let run = replay(&scratch, "--profile gpu", &[], &["kill"]).expect(137).says(&["INCOMPLETE"]);
    assert_eq!(run.sqlite("SELECT count(*) FROM kind_gpu_api WHERE name LIKE '%Launch%'"), json!([[8]]));
}

#[test]
fn another_profiler_is_named_and_the_program_still_runs() {
    replay(&Scratch::new(), "", &["env", "OTHER_PROFILER=1"], &[]).expect(0).says(&["INCOMPLETE", "another profiler"]);
}
