//! The views `stalls` and `waves`, on captures with planted answers.

use serde_json::{Value as Json, json};
use tracebus_plugin_api::kinds::{Code, InstructionTotal, PcSample, Wave};
use tracebus_plugin_api::{Event, Role, Track};

use crate::harness::Scratch;

#[test]
fn stalls_ranks_kernels_lines_and_instructions_with_their_reasons() {
    let scratch = Scratch::new();
    scratch.export("--format none", |sink, track| {
        let kind = sink.kind(PcSample::kind());
        let samples = [
            ("copy", "/src/k.cu:7", 0x10, "long_scoreboard", 60),
            ("copy", "/src/k.cu:7", 0x20, "long_scoreboard", 10),
            ("copy", "/src/k.cu:8", 0x30, PcSample::ISSUED, 5),
            ("fma\x1b[2J", "/src/k.cu:20", 0x10, PcSample::ISSUED, 15),
            ("fma\x1b[2J", "/src/k.cu:20", 0x10, "math_pipe_throttle", 10),
        ];
        for (kernel, source, pc, reason, count) in samples {
            let code = Code { source: Some(sink.name(source)), pc: Some(pc), ..Code::default() };
            let sample = PcSample { code, reason: Some(sink.name(reason)), count, ..PcSample::default() };
            let kernel = sink.name(kernel);
            sink.emit(kind, Event::at(track, kernel, 5), &sample.values());
        }
        let (kind, kernel) = (sink.kind(InstructionTotal::kind()), sink.name("gemm"));
        for (text, latency) in [("s_nop 0", 8), ("s_waitcnt", 40), ("s_waitcnt", 52)] {
            let code = Code { instruction: Some(sink.name(text)), ..Code::default() };
            let total = InstructionTotal { code, hits: 2, latency, stall: latency - 8, idle: 1, ..Default::default() };
            sink.emit(kind, Event::untimed(track, kernel), &total.values());
        }
    });
    let (text, json) = scratch.report("out --view stalls");
    let column = |ranking: &str, key: &str| -> Json {
        json["sampled"][ranking].as_array().unwrap().iter().map(|entry| entry[key].clone()).collect()
    };
    assert_eq!(column("kernels", "stall_reason"), json!(["long_scoreboard", "math_pipe_throttle"]));
    assert_eq!(column("lines", "source"), json!(["/src/k.cu:7", "/src/k.cu:20", "/src/k.cu:8"]));
    assert_eq!(column("lines", "samples"), json!([70, 25, 5]));
    assert_eq!(column("instructions", "samples"), json!([60, 25, 10, 5]));
    assert_eq!(
        json["traced"]["instructions"][0],
        json!({"kernel": "gemm", "instruction": "s_waitcnt", "hits": 4, "latency": 92, "stall": 76, "idle": 2})
    );
    assert!(text.contains("long_scoreboard 100.0%  0x0010 k.cu:7 in copy") && !text.contains('\x1b'), "{text}");
    scratch.run("report out --view waves", &[]).expect(1).says(&["--profile thread-trace"]);
}

#[test]
fn waves_finds_the_slow_block_with_its_imbalance_and_tail() {
    let scratch = Scratch::new();
    scratch.export("--format none", |sink, thread| {
        let device = sink.track(Track::new(thread, "GPU 0", Role::Device { index: 0 }));
        let (kind, kernel) = (sink.kind(Wave::kind()), sink.name("reduce"));
        // Two waves in each of eight blocks, on four units, in two rounds.
        for (block, wave) in (0..8).flat_map(|block| [(block, 0), (block, 1)]) {
            let start_ns = 100 * (block / 4) as i64;
            let event = Event::span(device, kernel, start_ns, start_ns + if block == 6 { 900 } else { 100 });
            let (dispatch, unit, barrier_ns) = (Some(3), block % 4, Some(20));
            let wave = Wave { dispatch, block: Some(block), wave: Some(wave), unit, barrier_ns, ..Wave::default() };
            sink.emit(kind, event, &wave.values());
        }
    });
    let (text, json) = scratch.report("out --view waves");
    let launch = json!({
        "kernel": "reduce", "dispatch": 3, "start_ns": 0, "duration_ns": 1000, "waves": 16, "blocks": 8, "units": 4,
        "imbalance": 2.5, "tail_ns": 800, "wave_ns": 3200, "barrier_ns": 320, "barrier_share": 0.1,
        "median_block_ns": 100,
    });
    assert_eq!(json["launches"], json!([launch]));
    let [slow] = &json["slowest_blocks"].as_array().unwrap()[..] else { panic!("{json}") };
    assert_eq!([&slow["block"], &slow["unit"], &slow["duration_ns"]], [6, 2, 900]);
    assert!(["2.50x", "80.0%", "10.0%", "9.00x"].iter().all(|figure| text.contains(figure)), "{text}");
    scratch.run("report out --view stalls", &[]).expect(1).says(&["--profile pc-sampling"]);
}

#[test]
fn waves_with_no_block_give_the_same_answers_however_many_they_are() {
    let scratch = Scratch::new();
    scratch.export("--format none", |sink, track| {
        let (kind, kernel) = (sink.kind(Wave::kind()), sink.name("long"));
        // Unit 0 is always busy, and unit 1 a quarter of the time.
        for (turn, unit) in (0..70_000).flat_map(|turn| [(turn, 0), (turn, 1)]) {
            let length_ns = if (turn, unit) == (5, 0) { 900 } else { [120, 25][unit as usize] };
            let event = Event::span(track, kernel, 100 * turn, (100 * turn + length_ns).min(7_000_000));
            sink.emit(kind, event, &Wave { unit, ..Wave::default() }.values());
        }
    });
    let (_, json) = scratch.report("out --view waves");
    let launch = &json["launches"][0];
    assert_eq!([&launch["waves"], &launch["tail_ns"], &launch["median_block_ns"]], [140_000, 75, 100]);
    assert_eq!((&launch["imbalance"], &json["slowest_blocks"][0]["start_ns"]), (&json!(1.6), &json!(500)));
}
