//! PC samples and thread traces through the stand-in, and what all the collectors that look inside kernels refuse.

use serde_json::{Value as Json, json};

use super::profilers::{COPY, UNEVEN, record, saved};
use crate::harness::Scratch;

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
        let (text, findings) = scratch.report("out --view stalls");
        assert!(text.contains("kernels.cu:16 in copy\n"), "{text}");
        let stalls = &findings["sampled"];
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
    let (text, findings) = scratch.report("out --view waves");
    assert!(text.ends_with("  uneven\n"), "{text}");
    assert_eq!(findings["launches"][0]["kernel"], "uneven(float const*, float*, int)");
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
