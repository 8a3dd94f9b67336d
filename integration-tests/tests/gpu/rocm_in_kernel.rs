//! `gpu-counters`, `pc-sampling` and `thread-trace` on ROCm, against the stand-in for rocprofiler-sdk. Its program
//! launches two kernels in turn, as dispatches 1 to 6.

use serde_json::json;

use super::rocm::stand_in;
use crate::harness::{ALL_FORMATS, Run, Scratch, samples};
use crate::sources::amd_samples::entries;
use crate::sources::amd_streams::Gfx9;

const FIRST: &str = "hipKernelLaunch(int*)";

/// Runs tracebus where it finds the stand-in. `variables` are as `A=1 B=2`.
fn tracebus(scratch: &Scratch, words: &str, variables: &str) -> Run {
    let mut command = scratch.command(words);
    command.env("LD_LIBRARY_PATH", stand_in().parent().unwrap()).env("CUDA_VISIBLE_DEVICES", "").env("ATT_FILE", "att");
    command.envs(variables.split_whitespace().map(|pair| pair.split_once('=').unwrap()));
    scratch.finish(words, command.output().unwrap())
}

fn record_program(scratch: &Scratch, collector: &str, settings: &str, variables: &str, argument: &str) -> Run {
    scratch.write("profile.toml", format!("extends = 'gpu'\n[collectors.{collector}]\nbackend = 'rocm'\n{settings}"));
    let words =
        format!("record -o out --force {ALL_FORMATS} --profile profile.toml -- {} {argument}", stand_in().display());
    tracebus(scratch, &words, variables)
}

fn record(scratch: &Scratch, collector: &str, settings: &str, variables: &str) -> Run {
    record_program(scratch, collector, settings, variables, "kernels")
}

fn with_trace() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("att", Gfx9::kernel(0).bytes);
    scratch
}

#[test]
fn the_counters_of_chosen_launches_are_summed_over_their_instances() {
    let settings = "mode = 'kernel'\nkernels = 'KernelLaunch'\nlaunches = '2-'\ncounters = ['SQ_WAVES', 'VALUBusy']";
    let scratch = Scratch::new();
    let run = record(&scratch, "gpu-counters", settings, "").complete();
    assert_eq!(
        run.sqlite("SELECT kernel_name, counter_name, value FROM counters_collection ORDER BY start, counter_name"),
        json!([
            [FIRST, "SQ_WAVES", 18.0],
            [FIRST, "VALUBusy", 15.0],
            [FIRST, "SQ_WAVES", 30.0],
            [FIRST, "VALUBusy", 15.0]
        ])
    );
    let timings = "slice WHERE category = 'gpu.kernel' ORDER BY ts";
    assert_eq!(
        run.perfetto(
            "extract_arg(arg_set_id, 'debug.timing'), extract_arg(arg_set_id, 'debug.SQ_WAVES.value')",
            timings
        ),
        json!([[null, null], [null, null], ["serialized", 18.0], [null, null], ["serialized", 30.0], [null, null]])
    );
}

#[test]
fn counters_over_time_give_what_each_interval_added() {
    let scratch = Scratch::new();
    let run = record(&scratch, "gpu-counters", "counters = ['SQ_WAVES', 'VALUBusy']", "").complete();
    let series = "counter c JOIN track t ON t.id = c.track_id GROUP BY t.name";
    assert_eq!(
        run.perfetto("t.name, min(value), max(value), count(*) >= 3", series),
        json!([["SQ_WAVES", 6.0, 6.0, 1], ["VALUBusy", 15.0, 15.0, 1]])
    );
}

#[test]
fn what_cannot_work_is_refused_before_the_program_runs() {
    let scratch = with_trace();
    record(&scratch, "gpu-counters", "counters = ['SQ_WAVE']", "").expect(125).says(&["did you mean `SQ_WAVES`?"]);
    let both = "[collectors.pc-sampling]\nbackend = 'rocm'";
    record(&scratch, "gpu-counters", both, "").expect(125).says(&["cannot run with", "on ROCm"]);
    for collector in ["gpu-counters", "pc-sampling", "thread-trace"] {
        record(&scratch, collector, "", "OLD_ROCM=1").expect(125).says(&["rocprofiler-sdk 0.0.0", "use ROCm 7"]);
        record(&scratch, collector, "", "LD_LIBRARY_PATH= ROCM_PATH=.").expect(125).says(&["set ROCM_PATH"]);
    }
    let run = record(&scratch, "thread-trace", "", "NEW_ROCM=1").expect(125).says(&["1.1.0", "rocprofv3 --att"]);
    assert_eq!(run.stdout, "");
    assert!(tracebus(&scratch, "list counters", "").expect(0).stdout.contains("SQ_INSTS_VALU"));
}

#[test]
fn stochastic_samples_are_preferred_and_carry_their_reasons() {
    let scratch = Scratch::new();
    let run = record(&scratch, "pc-sampling", "", "").complete();
    assert_eq!(run.stdout, "method 1, unit 2, interval 1048576\n");
    let columns = "chiplet, slot, simd, unit, engine, workgroup_x, workgroup_z, wave_in_group, wave_count, \
        instruction_type, arbiter_issue, arbiter_stall, code_object, exec_mask";
    assert_eq!(
        run.sqlite(&format!("SELECT DISTINCT {columns} FROM kind_gpu_pc_sample")),
        json!([[1, 2, 3, 5, 6, 7, 9, 4, 12, "matrix", "scalar", "lds", 3, "0xff"]])
    );
    let inside = "slice s JOIN slice k ON k.category = 'gpu.kernel' AND s.name = k.name AND s.ts - k.ts IN (100, 200, 300) \
        WHERE s.category = 'gpu.pc_sample'";
    assert_eq!(run.perfetto("count(*)", inside), json!([[18]]));
    let hottest =
        json!({"kernel": FIRST, "pc": 0x1000, "samples": 6, "stall_reason": "waitcnt", "reasons": {"waitcnt": 6}});
    assert_eq!(scratch.report("out --view stalls").1["sampled"]["instructions"][0], hottest);
    record(&scratch, "pc-sampling", "", "INVALID=1").expect(0).says(&["invalid", "6 dropped"]);
}

#[test]
fn host_trap_samples_are_kept_for_the_chosen_launches() {
    let settings = "mode = 'kernel'\nkernels = 'other'\nlaunches = '1,3'\nperiod = 65536";
    let scratch = Scratch::new();
    let run = record(&scratch, "pc-sampling", settings, "HOST_TRAP=1").complete().says(&["no stall reasons"]);
    assert_eq!(run.stdout, "method 2, unit 3, interval 32\n");
    assert_eq!(
        run.sqlite("SELECT name, dispatch, count(*), count(reason), unit, workgroup_y, wave_in_group FROM kind_gpu_pc_sample GROUP BY 2"),
        json!([["other", 2, 3, 0, 5, 8, 4], ["other", 6, 3, 0, 5, 8, 4]])
    );
}

#[test]
fn one_dispatch_is_traced_in_detail_and_lies_on_its_kernel() {
    let scratch = with_trace();
    let run =
        record(&scratch, "thread-trace", "level = 'detailed'\nkernels = 'other'\nbuffer = '5120 MiB'", "").complete();
    assert_eq!(run.stdout, "dispatch, unit 1, engines 0x1, buffer 5368709120, no detail 0\n");
    let waves = "SELECT w.name, dispatch, w.start - k.start, w.duration FROM kind_gpu_wave w, \
        (SELECT min(start) AS start FROM kernels WHERE name = 'other') k ORDER BY w.start";
    assert_eq!(run.sqlite(waves), json!([["other", 2, 0, 202], ["other", 2, 2, 248]]));
    assert_eq!(run.summary()["kinds"]["gpu.instruction"], 10);
    run.assert_no_perfetto_errors();
}

#[test]
fn several_dispatches_are_traced_without_detail() {
    let scratch = with_trace();
    for (variables, no_detail) in [("", 1), ("EARLY_ROCM=1", 0)] {
        let run = record(&scratch, "thread-trace", "launches = '2-3'\nunit = 4", variables).complete();
        assert_eq!(
            run.stdout,
            format!("dispatch, unit 4, engines 0xffffffff, buffer 268435456, no detail {no_detail}\n")
        );
        assert_eq!(
            run.sqlite("SELECT dispatch, name, count(*), sum(engine) FROM kind_gpu_wave GROUP BY 1"),
            json!([[3, FIRST, 4, 2], [4, "other", 4, 2], [5, FIRST, 4, 2], [6, "other", 4, 2]])
        );
        assert!(run.summary()["kinds"]["gpu.instruction"].as_u64().unwrap_or(0) == 0);
    }
}

#[test]
fn the_whole_device_is_traced_and_its_waves_are_named_by_their_entry() {
    let scratch = with_trace();
    let run = record(&scratch, "thread-trace", "launches = 'all'\nengines = 2", "").complete();
    assert!(run.stdout.starts_with("device, unit 1, engines 0x2"), "{}", run.stdout);
    assert_eq!(
        run.sqlite("SELECT name, engine, count(*), count(dispatch) FROM kind_gpu_wave"),
        json!([[FIRST, 1, 2, 0]])
    );
    record_program(&scratch, "thread-trace", "launches = 'all'", "", "killed")
        .expect(137)
        .says(&["INCOMPLETE", "thread-trace"]);
}

#[test]
fn only_the_launches_of_a_window_are_traced() {
    let settings = "level = 'detailed'\nkernels = '.'\nlaunches = 'all'\n[capture]\nrange = 'on the worker'";
    let scratch = with_trace();
    let run = record_program(&scratch, "thread-trace", settings, "", "two").complete();
    assert_eq!(run.sqlite("SELECT dispatch, count(*) FROM kind_gpu_wave GROUP BY 1"), json!([[7, 2]]));
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn the_stand_in_replays_the_samples_and_a_full_buffer_is_a_gap() {
    let (scratch, root) = (Scratch::new(), samples().join("amd-thread-trace"));
    let settings = "level = 'detailed'\nkernels = 'other'\nunit = 1";
    for (folder, waves, instructions) in [("mi355x-hipkittens-d2", 3840, 39_688), ("tinygrad/gfx1200", 256, 480)] {
        scratch.write("att", std::fs::read(&entries(&root.join(folder), ".att")[0]).unwrap());
        let kinds = &record(&scratch, "thread-trace", settings, "").complete().summary()["kinds"];
        assert_eq!([&kinds["gpu.wave"], &kinds["gpu.instruction"]], [waves, instructions]);
    }
    scratch.write("att", std::fs::read(&entries(&root.join("mi355x-hipkittens-d2"), ".att")[0]).unwrap());
    let run = record(&scratch, "thread-trace", &format!("{settings}\nbuffer = '64 KiB'"), "");
    run.expect(0).says(&["INCOMPLETE", "engine 0 in dispatch 2", "its buffer was full"]);
}
