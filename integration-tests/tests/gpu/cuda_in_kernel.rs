//! Counters, PC samples and thread traces, from results that were saved on an H100 and are replayed by a stand-in for
//! NVIDIA's libraries. The tests that need the GPU itself are in `integration-tests/gpu`.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::{Value as Json, json};

use crate::harness::{ALL_FORMATS, Run, Scratch, read_csv, samples};
use crate::support::{compile, python_packages, repository};

const COPY: &str = "_Z4copyPK6float4PS_m";
const UNEVEN: &str = "_Z6unevenPKfPfi";

/// The program. Its folder has the library under each name.
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let headers = format!("{}/nvidia/cu13/include", python_packages());
    let flags = ["-O0", "-DLIBRARY", "-shared", "-fPIC", "-isystem", &headers];
    let library = compile("profiler_stand_in.cc", "profilers/libprofilers.so", &flags);
    for name in ["cuda.so.1", "nvidia-ml.so.1", "cupti.so.13", "nvrtc.so.13", "sanitizer-public.so"] {
        _ = std::os::unix::fs::symlink(&library, library.with_file_name(format!("lib{name}")));
    }
    compile("profiler_stand_in.cc", "profilers/replay", &[library.to_str().unwrap(), "-ldl"])
});

fn fixture(name: &str) -> PathBuf {
    repository().join(format!("integration-tests/fixtures/h100-{name}.txt"))
}

/// The words of the fixture's lines that start with `tag`.
fn saved(name: &str, tag: &str) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(fixture(name)).unwrap();
    text.lines()
        .filter_map(|line| Some(line.strip_prefix(tag)?.split_whitespace().map(str::to_owned).collect()))
        .collect()
}

/// `variables` tell the stand-in how to misbehave.
fn run(scratch: &Scratch, saved: &str, variables: &[(&str, &str)], words: &str) -> Run {
    let mut command = scratch.command(words);
    command
        .env("LD_LIBRARY_PATH", PROGRAM.parent().unwrap())
        .env("SAVED", fixture(saved))
        .envs(variables.iter().copied());
    scratch.finish(words, command.output().unwrap())
}

/// `settings` are the collector's, and have no spaces.
fn record(scratch: &Scratch, saved: &str, variables: &[(&str, &str)], settings: &str, kernels: &[&str]) -> Run {
    let profile = match saved {
        "waves" => "thread-trace",
        "pc-samples" => "pc-sampling",
        _ => "gpu-counters",
    };
    let settings: String = settings.split_whitespace().map(|it| format!(" --set collectors.{profile}.{it}")).collect();
    let program = format!("{} {}", PROGRAM.display(), kernels.join(" "));
    run(
        scratch,
        saved,
        variables,
        &format!("record -o out --force {ALL_FORMATS} --profile {profile}{settings} -- {program}"),
    )
}

#[test]
fn collectors_that_exclude_each_other_are_refused_before_a_gpu_is_looked_for() {
    let scratch = Scratch::new();
    for [one, other] in
        [["pc-sampling", "thread-trace"], ["gpu-counters", "pc-sampling"], ["gpu-counters", "thread-trace"]]
    {
        let options = format!("--set collectors.{other}.backend=cuda --set collectors.{one}.backend=cuda");
        scratch
            .record(&options, &["touch", "ran"])
            .expect(125)
            .says(&[&format!("{one} cannot run with {other} on CUDA")]);
    }
    assert!(!scratch.path("ran").exists());
}

#[test]
fn what_is_asked_for_by_name_and_cannot_run_is_an_error_with_a_remedy() {
    let scratch = Scratch::new();
    for name in ["gpu-dispatch", "gpu-counters", "pc-sampling", "thread-trace"] {
        let words = format!("record -o out --set collectors.{name}.backend=cuda -- touch ran");
        let output = scratch.command(&words).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
        let run = scratch.finish(&words, output).expect(125).says(&[&format!("{name} cannot start")]);
        assert!(run.stderr.contains("install its driver") || run.stderr.contains("check nvidia-smi"), "{}", run.stderr);
    }
    assert!(!scratch.path("ran").exists());
}

#[test]
fn settings_that_cannot_work_are_refused() {
    for (setting, advice) in [
        ("thread-trace.kernels=(", "regular expression"),
        ("thread-trace.launches=0", "count from 1"),
        ("thread-trace.buffer=1", "4 KiB to 128 GiB"),
        ("pc-sampling.period=1000", "power of two"),
        ("pc-sampling.launches=2", "mode = \"kernel\""),
        ("gpu-counters.kernels=gemm", "mode = \"kernel\""),
        ("gpu-counters.interval_us=0", "100 to 100000"),
        ("gpu-dispatch.enabled=false --set collectors.thread-trace.enabled=true", "cannot run without gpu-dispatch"),
    ] {
        Scratch::new().record(&format!("--set collectors.{setting}"), &["true"]).expect(125).says(&[advice]);
    }
}

#[test]
#[ignore = "needs the Python tools"]
fn the_default_profile_has_the_telemetry_that_the_device_has() {
    let scratch = Scratch::new();
    let run = run(&scratch, "waves", &[], &format!("record -o out {ALL_FORMATS} -- true")).complete();
    let columns = "power, sm_clock, memory_clock, temperature, memory_used";
    assert_eq!(
        run.sqlite(&format!("SELECT DISTINCT {columns} FROM kind_gpu_telemetry")),
        json!([[71.5, 1980.0, 2619.0, 34.0, null]])
    );
    let power = "counter JOIN counter_track t ON t.id = track_id WHERE t.name = 'gpu.power'";
    assert_eq!(run.perfetto("max(value), unit", power), json!([[71.5, "W"]]));
}

#[test]
#[ignore = "needs the Python tools"]
fn each_fault_of_nvml_is_named_and_a_value_that_stops_coming_is_a_gap() {
    let scratch = Scratch::new();
    let record = |fault| {
        run(&scratch, "waves", &[fault], "record -o out --force --set collectors.gpu-telemetry.enabled=true -- true")
    };
    record(("POWER_FAILS", "1")).says(&["INCOMPLETE", "did not always give the power of GPU 0"]);
    record(("LOST_GPUS", "1")).complete().says(&["cannot open GPU 1", "fell off the bus"]);
    let run = record(("UTILIZATION_ERROR", "999")).complete().says(&["does not give the utilization"]);
    assert!(!run.stderr.contains("memory_used"), "{}", run.stderr);
    record(("NVML_ERROR", "4")).expect(125).says(&["/dev/nvidiactl"]);
    record(("NVML_ERROR", "18")).expect(125).says(&["reboot"]);
}

#[test]
#[ignore = "needs the Python tools"]
fn partial_results_and_refusals_are_gaps_with_their_remedy() {
    let scratch = Scratch::new();
    for (saved, fault, settings, remedy) in [
        ("counters", ("OVERFLOW", "1"), "", "use a longer interval_us"),
        ("pc-samples", ("OVERFLOW", "1"), "", "dropped samples; use a longer period"),
        ("kernel-counters", ("PASSES_LEFT", "1"), "mode=kernel", "all the passes"),
        ("waves", ("REFUSAL", "10"), "", "compute-sanitizer"),
    ] {
        let run = record(&scratch, saved, &[fault], settings, &[COPY]).expect(0).says(&["INCOMPLETE", remedy]);
        assert!(!run.stderr.contains("failed with"), "{}", run.stderr);
        assert_eq!(run.summary()["kinds"]["gpu.counter"], Json::Null);
    }
}

#[test]
#[ignore = "needs the Python tools"]
fn counters_work_on_an_a100_on_a_chip_newer_than_cupti_and_beside_another_contexts() {
    let scratch = Scratch::new();
    for (saved, machine, settings, events) in [
        ("counters", ("GENERATION", "8"), "interval_us=100", 77),
        ("kernel-counters", ("NEW_CHIP", "1"), "mode=kernel", 5),
        ("kernel-counters", ("COUNTERS_IN_USE", "1"), "mode=kernel", 5),
    ] {
        let run = record(&scratch, saved, &[machine], settings, &[COPY]).complete();
        assert_eq!(run.summary()["collectors"]["gpu-counters"]["events"], events);
    }
}

#[test]
#[ignore = "needs the Python tools"]
fn counters_over_time_keep_their_values_and_distances_and_a_lost_sample_is_a_gap() {
    let scratch = Scratch::new();
    let run = record(&scratch, "counters", &[], "interval_us=100", &[]).complete();
    let starts: Vec<i64> = saved("counters", "interval").iter().map(|times| times[0].parse().unwrap()).collect();
    let values = saved("counters", "value dram__read").into_iter().map(|it| it[1].parse::<f64>().unwrap());
    let expected: Vec<_> = starts
        .iter()
        .zip(values)
        .skip(1)
        .map(|(start, value)| json!([start - starts[1], (value * 1e3) as i64]))
        .collect();
    let reads = "counter JOIN counter_track t ON t.id = track_id WHERE t.name LIKE 'dram__read%' ORDER BY ts";
    assert_eq!(run.perfetto("ts - min(ts) OVER (), CAST(value * 1e3 AS INT)", reads), json!(expected));
    let lag = "SELECT abs(min(timestamp) - (SELECT min(start) FROM kind_thread)) < 60e9 FROM kind_gpu_counter_sample";
    assert_eq!(run.sqlite(lag), json!([[1]]));

    let run = record(&scratch, "counters", &[("LOST_SAMPLE", "4")], "interval_us=100", &[])
        .says(&["INCOMPLETE", "lacks samples"]);
    assert_eq!(run.summary()["collectors"]["gpu-counters"], json!({"events": 70, "dropped": 7}));
}

#[test]
#[ignore = "needs the Python tools"]
fn the_counters_of_chosen_launches_reach_every_format_with_or_without_replay() {
    let scratch = Scratch::new();
    let read = saved("kernel-counters", "value dram__bytes_read.sum")[0][0].parse::<f64>().unwrap();
    assert!((read / f64::from(256 << 20) - 1.0).abs() < 0.02);
    for (passes, duration_ns) in [("0", 189_000), ("1", 189_024)] {
        let (settings, kernels) = ("mode=kernel kernels=^copy launches=2-3,5", [COPY, UNEVEN, COPY, COPY, COPY, COPY]);
        let run = record(&scratch, "kernel-counters", &[("MORE_PASSES", passes)], settings, &kernels).complete();
        let timings = run.sqlite("SELECT timing FROM kind_gpu_kernel ORDER BY start");
        assert_eq!(timings, json!([[null], [null], ["replayed"], ["replayed"], [null], ["replayed"]]));
        let query = "SELECT count(*), kernel_name, value, duration, grid_size FROM counters_collection \
            WHERE counter_name = 'dram__bytes_read.sum' GROUP BY 2, 3, 4, 5";
        let expected = json!([[3, "copy(float4 const*, float4*, unsigned long)", read, duration_ns, 270_336]]);
        assert_eq!(run.sqlite(query), expected);
        let rows =
            run.csv("counter_collection").into_iter().filter(|row| row["Counter_Name"] == "dram__bytes_read.sum");
        let rows: Vec<_> = rows.map(|row| (row["Counter_Value"].parse().unwrap(), row["Grid_Size"].clone())).collect();
        assert_eq!(rows, vec![(read, "270336".to_owned()); 3]);
        let argument = "sum(extract_arg(arg_set_id, 'debug.dram__bytes_read_sum.value'))";
        assert_eq!(run.perfetto(argument, "slice WHERE category = 'gpu.kernel'"), json!([[3.0 * read]]));
        for input in ["out/trace.db", "out/csv/counter_collection.csv"] {
            assert_eq!(scratch.convert("again", "", &[&input]).expect(0).sqlite(query), expected);
        }
    }
}

#[test]
#[ignore = "needs the Python tools"]
fn counters_are_listed_and_faults_name_their_remedy() {
    let scratch = Scratch::new();
    let listed = run(&scratch, "kernel-counters", &[], "list counters").expect(0).stdout;
    assert!(
        listed.lines().any(|line| line.contains("dram__bytes_read ") && line.ends_with("what it counts")),
        "{listed}"
    );
    let doctor = run(&scratch, "counters", &[], "doctor").stdout;
    for name in ["gpu-telemetry", "gpu-counters", "pc-sampling", "thread-trace"] {
        assert!(doctor.contains(&format!("yes  {name}")), "{doctor}");
    }
    for name in ["dram__byte_read.sum", "dram__bytes_read", "dram__bytes_read.summ"] {
        let run = record(&scratch, "kernel-counters", &[], &format!("mode=kernel counters=['{name}']"), &[]);
        run.expect(125).says(&["did you mean `dram__bytes_read.sum`?"]);
    }
    record(&scratch, "counters", &[("MORE_PASSES", "2")], "", &[]).expect(125).says(&["need 3 passes"]);
    record(&scratch, "counters", &[("REFUSAL", "35")], "", &[])
        .expect(125)
        .says(&["NVreg_RestrictProfilingToAdminUsers=0"]);
    record(&scratch, "kernel-counters", &[], "mode=kernel kernels=gemm", &[COPY])
        .expect(0)
        .says(&["INCOMPLETE", "no kernel was recorded"]);
}

#[test]
#[ignore = "needs the Python tools"]
fn pc_samples_have_their_reasons_and_lines_and_count_once() {
    let scratch = Scratch::new();
    let reasons = saved("pc-samples", "reason");
    let is_counted = |index: &str| {
        reasons.iter().any(|it| it[0] == index && it[1].contains("stalled") && !it[1].ends_with("_not_issued"))
    };
    let pairs: Vec<_> = saved("pc-samples", "place").into_iter().flat_map(|place| place[2..].to_vec()).collect();
    let counts = pairs.iter().filter_map(|pair| pair.split_once(':')).filter(|(index, _)| is_counted(index));
    let total: u64 = counts.map(|(_, count)| count.parse::<u64>().unwrap()).sum();
    for mode in ["continuous", "kernel"] {
        let run = record(&scratch, "pc-samples", &[], &format!("mode={mode}"), &[COPY]).complete();
        let stalls = &scratch.view("stalls")["sampled"];
        let line = &stalls["lines"][0];
        assert_eq!(
            json!([stalls["total"]["samples"], line["source"], line["stall_reason"]]),
            json!([total, "/src/kernels.cu:16", "long_scoreboard"])
        );
        let shown = "sum(extract_arg(arg_set_id, 'debug.count')), max(depth)";
        assert_eq!(run.perfetto(shown, "slice WHERE category = 'gpu.pc_sample'"), json!([[total, 0]]));
        let (leading, from) = match mode {
            "kernel" => (
                format!("extract_arg(arg_set_id, 'debug.long_scoreboard.samples') > 0.9 * {total}"),
                "slice WHERE category = 'gpu.kernel'",
            ),
            _ => (
                "value > 90".to_owned(),
                "counter JOIN counter_track t ON t.id = track_id WHERE t.name = 'long_scoreboard'",
            ),
        };
        assert_eq!(run.perfetto(&leading, from), json!([[1]]));
    }
}

#[test]
#[ignore = "needs the Python tools"]
fn samples_that_are_lost_without_a_sign_are_a_gap() {
    let scratch = Scratch::new();
    let run = record(&scratch, "pc-samples", &[("KERNEL_US", "200000")], "", &[COPY]);
    run.expect(0).says(&["INCOMPLETE", "times suggest 1595", "longer period"]);
}

#[test]
#[ignore = "needs the Python tools"]
fn a_thread_trace_has_every_wave_with_its_instructions_and_shows_the_slow_block() {
    let scratch = Scratch::new();
    let run =
        record(&scratch, "waves", &[], "level=detailed", &[UNEVEN, UNEVEN]).complete().says(&["changed the timing"]);
    assert_eq!(run.sqlite("SELECT timing FROM kind_gpu_kernel ORDER BY start"), json!([["instrumented"], ["host"]]));
    assert_eq!(
        run.perfetto("count(*)", "flow JOIN slice ON slice.id = slice_in WHERE category = 'gpu.kernel'"),
        json!([[2]])
    );
    let inside = "SELECT count(*), count(DISTINCT block), max(wave) FROM kind_gpu_wave w, kernels k \
        WHERE w.start >= k.start AND w.\"end\" <= k.\"end\"";
    assert_eq!(run.sqlite(inside), json!([[36, 12, 2]]));
    assert_eq!(
        run.sqlite("SELECT block, wave FROM kind_gpu_wave WHERE barrier_ns > 50000 ORDER BY 2"),
        json!([[5, 1], [5, 2]])
    );
    assert_eq!(scratch.view("waves")["slowest_blocks"][0]["block"], 5);
    let nested = "slice i JOIN slice w ON w.id = i.parent_id JOIN track t ON t.id = w.track_id \
        WHERE w.category = 'gpu.wave' AND t.name = 'SM ' || extract_arg(w.arg_set_id, 'debug.unit') GROUP BY i.name";
    let once = ["barrier", "global load", "global store", "shared load", "shared store"].map(|name| json!([name, 36]));
    assert_eq!(run.perfetto("i.name, count(*)", nested), json!(once));
    let occupancy = "counter JOIN counter_track t ON t.id = track_id WHERE t.name = 'occupancy'";
    assert_eq!(run.perfetto("max(value), min(value)", occupancy), json!([[36.0, 0.0]]));
    run.assert_no_perfetto_errors();
}

#[test]
#[ignore = "needs the Python tools"]
fn a_full_buffer_keeps_the_waves_and_counts_the_lost_instructions() {
    let scratch = Scratch::new();
    let run =
        record(&scratch, "waves", &[], "level=detailed buffer=4KiB", &[UNEVEN]).says(&["INCOMPLETE", "overflowed"]);
    let counts = |it: Json| {
        json!([it["kinds"]["gpu.wave"], it["kinds"]["gpu.instruction"], it["collectors"]["thread-trace"]["dropped"]])
    };
    assert_eq!(counts(run.summary()), json!([36, 80, 100]));
    let run = record(&scratch, "waves", &[], "buffer=5120MB", &[UNEVEN]).complete();
    assert_eq!(counts(run.summary()), json!([36, null, 0]));
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn rocprofv3s_counter_samples_come_out_as_they_went_in() {
    let scratch = Scratch::new();
    for file in ["hipkittens/lds_conflict_counter_collection.csv", "amd-docs/counter_collection.csv"] {
        let path = samples().join("rocprofv3-csv").join(file);
        let run = scratch.convert("out", "", &[&path]).complete();
        let [mut theirs, mut ours] = [read_csv(&path), run.csv("counter_collection")];
        for row in theirs.iter_mut().chain(&mut ours) {
            row.insert("Counter_Value".into(), row["Counter_Value"].parse::<f64>().unwrap().to_string());
            row.remove("Correlation_Id");
        }
        assert_eq!(ours, theirs);
        let total: f64 = theirs.iter().map(|row| row["Counter_Value"].parse::<f64>().unwrap()).sum();
        let query = "SELECT count(*), sum(value) FROM counters_collection";
        assert_eq!(run.sqlite(query), json!([[theirs.len(), total]]));
        let again = scratch.convert("again", "", &[&"out/trace.db"]).complete();
        assert_eq!((again.sqlite(query), again.csv("counter_collection").len()), (run.sqlite(query), theirs.len()));
    }
}
