//! AMD's thread trace, on streams made here.

use serde_json::{Value as Json, json};

use super::amd_streams::{Gfx9, LISTING};
use crate::harness::{Run, Scratch};

const TRACE: &str = "in/77_4242_shader_engine_2_9.att";

fn convert(scratch: &Scratch, stream: &[u8], options: &str) -> Run {
    scratch.write(TRACE, stream);
    scratch.convert("out", options, &[&TRACE])
}

fn instructions(run: &Run) -> Json {
    run.sqlite("SELECT cycle, category, stall, cycles, line FROM kind_gpu_instruction ORDER BY cycle")
}

fn followed() -> Json {
    json!([
        [120, "SMEM", 0, 4, 1],
        [124, "IMMED", 80, 80, 2],
        [204, "VALU", 16, 28, 3],
        [240, "JUMP", 0, 4, 4],
        [260, "VALU", 0, 4, 3],
        [264, "NEXT", 0, 4, 4],
        [268, "IMMED", 136, 136, 5],
        [404, "SALU", 0, 4, 6],
        [408, "MESSAGE", 0, 96, 8],
    ])
}

#[test]
fn a_wave_is_followed_through_loops_barriers_and_computed_jumps() {
    let scratch = Scratch::new();
    scratch.write("ui_output_agent_4242_dispatch_9/code.json", format!("\u{feff}{}", LISTING.replace('\n', "\r\n")));
    let run = convert(&scratch, &Gfx9::kernel(2).bytes, "").complete().says(&["assume a shader clock of 2000 MHz"]);
    assert_eq!(instructions(&run), followed());
    run.assert_no_perfetto_errors();
    let waves = "slice s JOIN track slot ON slot.id = s.track_id JOIN track simd ON simd.id = slot.parent_id \
        JOIN track unit ON unit.id = simd.parent_id JOIN track engine ON engine.id = unit.parent_id \
        WHERE category = 'gpu.wave' ORDER BY ts";
    assert_eq!(
        run.perfetto("s.name, ts, dur, engine.name, unit.name, simd.name, slot.name", waves),
        json!([
            ["scan(int*)", 50, 202, "Engine 2", "CU 1", "SIMD 0", "Slot 2"],
            ["scan(int*)", 52, 248, "Engine 2", "CU 7", "SIMD 3", "Slot 9"]
        ])
    );
    assert_eq!(
        run.perfetto("count(*), sum(dur)", "slice WHERE category = 'gpu.instruction' AND depth = 1"),
        json!([[9, 180]])
    );
    let occupancy = "counter c JOIN track t ON t.id = c.track_id JOIN track p ON p.id = t.parent_id WHERE p.name = 'Engine 2' ORDER BY ts";
    assert_eq!(run.perfetto("ts, CAST(value AS INT)", occupancy), json!([[50, 1], [52, 2], [252, 1], [300, 0]]));
    let totals = run.csv("gpu.instruction_total");
    let columns = ["instruction", "source", "pc", "dispatch", "hits", "latency", "stall", "idle"];
    assert_eq!(
        columns.map(|it| &totals[2][it]),
        ["v_add_u32_e32 v0, 1, v0", "scan.hip:5", "0x100c", "9", "2", "32", "16", "16"]
    );

    let (_, stalls) = scratch.report(&format!("{TRACE} --view stalls"));
    assert_eq!(stalls["traced"]["lines"][0]["source"], "scan.hip:7");
    let (_, waves) = scratch.report("out --view waves");
    assert_eq!([&waves["launches"][0]["barrier_ns"], &waves["waves"]], [68, 2]);
}

#[test]
fn the_listing_is_optional_or_named_and_so_is_the_detail() {
    let (scratch, stream) = (Scratch::new(), Gfx9::kernel(2).bytes);
    let run = convert(&scratch, &stream, "").complete();
    assert_eq!(
        run.sqlite("SELECT group_concat(name, ' '), count(line) FROM kind_gpu_instruction"),
        json!([["SMEM IMMED VALU JUMP VALU NEXT MESSAGE IMMED SALU MESSAGE", 0]])
    );
    assert_eq!(run.csv("gpu.wave")[0]["Name"], "kernel at 0x1000 of code object 3");
    assert_eq!(scratch.report("out --view stalls").1["traced"]["instructions"][0]["instruction"], "IMMED");

    scratch.write("elsewhere.json", LISTING);
    let named = "--set sources.amd-thread-trace.listing=elsewhere.json";
    assert_eq!(instructions(&convert(&scratch, &stream, named).complete()), followed());
    scratch.write("elsewhere.json", &LISTING[..300]);
    convert(&scratch, &stream, named).expect(0).says(&[
        "INCOMPLETE",
        "elsewhere.json, byte",
        "not matched to the listing",
    ]);
    convert(&scratch, &stream, "--set sources.amd-thread-trace.listing=none.json").expect(1).says(&["none.json"]);

    let run = convert(&scratch, &stream, "--set sources.amd-thread-trace.occupancy_only=true").complete();
    assert_eq!(run.summary()["kinds"], json!({"gpu.wave": 2, "gpu.occupancy": 8}));
}

#[test]
fn realtime_records_and_timestamps_place_the_waves() {
    let (scratch, mut stream) = (Scratch::new(), Gfx9::new(2));
    let reset =
        |stream: &mut Gfx9, value: u64| _ = stream.token(2, 1 << 13).token(2, 7).token(8, 1 | 1 << 4 | value << 16);
    // 50 MHz. The first record's low word wraps between its two readings.
    stream.registers(0xc342, &[6 | 50_000 << 12]).at(1000).registers(0xc343, &[5, 0xffff_fff0, 1, 10]);
    reset(&mut stream, 7_000_000);
    stream.start([4, 0, 0]);
    reset(&mut stream, 7_002_006);
    stream.end([4, 0, 0]).token(2, 1 << 4).token(2, 249 << 4).registers(0xc343, &[5, 100, 2, 110]);
    let run = convert(&scratch, &stream.bytes, "").complete();
    // 3000 cycles take 100 ticks of 20 ns.
    let first_ns = ((2_i64 << 32) + 10) * 20;
    let waves = "SELECT cycle, cycles, start, duration FROM kind_gpu_wave";
    assert_eq!(run.sqlite(waves), json!([[996, 2004, first_ns - 2, 1335]]));
    assert_eq!(run.summary()["notes"], json!([]));
    let run = convert(&scratch, &stream.bytes, "--set sources.amd-thread-trace.clock_mhz=1000").says(&["1000 MHz"]);
    assert_eq!(run.sqlite(waves), json!([[996, 2004, 996, 2004]]));
}

#[test]
fn shader_data_counters_replays_and_lost_packets_come_out() {
    let (scratch, mut stream, wave) = (Scratch::new(), Gfx9::new(2), [1, 1, 0]);
    scratch.write("in/ui_output_agent_4242_dispatch_9/code.json", LISTING);
    scratch
        .write("in/ui_output_agent_4242_dispatch_9/filenames.json", r#"{"counter_names": ["A", "B", "C", "D", "E"]}"#);
    stream.at(100).start(wave).at(120).run(wave, 0).at(160).run(wave, 19).in_slot(6, 12 | 0xdead_beef << 16, wave);
    stream.at(200).token(8, 14 | 5 << 6 | 1 << 10 | 1 << 12 | 2 << 25 | 3 << 38 | 8191 << 51);
    // The wave's end is lost, and the next one takes its slot.
    stream.at(300).token(2, 2 << 13).at(320).run(wave, 6).at(400).start(wave).at(420).run(wave, 0).at(500).end(wave);
    let run = convert(&scratch, &stream.bytes, "").expect(0).says(&["INCOMPLETE", "cycle 300: the GPU lost packets"]);
    assert_eq!(instructions(&run), json!([[120, "SMEM", 0, 40, 1], [320, "LDS", 0, 4, null], [420, "SMEM", 0, 4, 1]]));
    assert_eq!(run.summary()["gaps"].as_array().unwrap().iter().map(|gap| &gap["time_ns"]).collect::<Vec<_>>(), [150]);
    assert_eq!(run.csv("gpu.wave").iter().map(|wave| &wave["Unfinished"]).collect::<Vec<_>>(), ["true", ""]);
    assert_eq!(run.sqlite("SELECT cycle, value FROM kind_gpu_shader_data"), json!([[160, 0xdead_beef_u32]]));
    let counters = "counter c JOIN track t ON t.id = c.track_id WHERE t.name != 'occupancy' ORDER BY value";
    assert_eq!(
        run.perfetto("t.name, ts, CAST(value AS INT)", counters),
        json!([["E", 90, 1], ["counter 5", 90, 2], ["counter 6", 90, 3], ["counter 7", 90, 8191]])
    );
}

#[test]
fn a_folder_is_read_once_with_its_dispatches_in_turn() {
    let scratch = Scratch::new();
    for (engine, dispatch) in [(0, 9), (1, 9), (0, 10)] {
        scratch.write(&format!("in/raw/77_4242_shader_engine_{engine}_{dispatch}.att"), Gfx9::kernel(engine).bytes);
    }
    for dispatch in [9, 11] {
        let write = |name: &str, text: &str| {
            scratch.write(&format!("in/ui_output_agent_4242_dispatch_{dispatch}/{name}"), text)
        };
        write("code.json", LISTING);
        write("filenames.json", r#"{"wave_filenames": {"3": {"0": {"2": {"0": ["wave.json", 100, 504]}}}}}"#);
        write(
            "occupancy.json",
            r#"{"3": [[100,0,0,2,1,1], [100,1,0,2,1,1], [300,0,0,2,0,1], [504,1,0,2,0,1]], "dispatches": {"1": "_Z4scanPi"}}"#,
        );
        write("wave.json", r#"{"wave": {"cu": 1, "instructions": [[120, 1, 0, 4, 1], [124, 9, 80, 80, 2]]}}"#);
        write("se3_perfcounter.json", r#"{"data": [[200, 1, 2, 3, 4, 1, 0]]}"#);
    }
    scratch.write("in/raw/77_kernel_trace.csv", "Kernel_Name,Start_Timestamp,End_Timestamp\nscan,40,300\n");
    let run = scratch.convert("out", "", &[&"in"]).complete();
    let launches = "SELECT dispatch, count(*), min(start), count(DISTINCT engine) FROM kind_gpu_wave GROUP BY 1";
    assert_eq!(run.sqlite(launches), json!([[9, 4, 50, 2], [10, 2, 350, 1], [11, 2, 50, 1]]));
    let totals = "SELECT dispatch, sum(hits), count(line) FROM kind_gpu_instruction_total GROUP BY 1";
    assert_eq!(run.sqlite(totals), json!([[9, 18, 7], [10, 10, 0], [11, 2, 2]]));
    assert_eq!([&run.summary()["kinds"]["gpu.kernel"], &run.summary()["kinds"]["gpu.trace_counter"]], [1, 4]);
    assert!(!run.stderr.contains("was not read"), "{}", run.stderr);

    scratch.write("in/ui_output_agent_4242_dispatch_11/wave.json", r#"{"wave": {"cu": 1, "instr"#);
    scratch.convert("out", "", &[&"in/ui_output_agent_4242_dispatch_11"]).expect(0).says(&["INCOMPLETE", "wave.json"]);
}

/// Packs packets of whole nibbles, and pads them to a block.
fn rdna(packets: &[(u32, u64)]) -> Vec<u8> {
    let nibbles =
        packets.iter().flat_map(|&(bits, packet)| (0..bits / 4).map(move |at| (packet >> (4 * at)) as u8 & 15));
    let mut nibbles: Vec<u8> = nibbles.collect();
    nibbles.resize(nibbles.len().next_multiple_of(64), 0);
    nibbles.chunks(2).map(|pair| pair[0] | pair[1] << 4).collect()
}

#[test]
fn rdna3_and_rdna4_give_waves_and_categories() {
    // SIMD 1 of processor 2 in array 1 is traced. Each has a mark that takes no time, and the other SIMD's LDS access.
    let header = |layout: u64| (64, 0x11 | layout << 7 | 1 << 13 | 2 << 15 | 1 << 19);
    let end = (20, 0b10101 | 1 << 5 | 1 << 8 | 1 << 9 | 2 << 11 | 3 << 15);
    let shared = [(12, 0b011 | 2 << 3 | 3 << 7), (8, 0b1000 | 6 << 4), (24, 0b00100 | 1 << 5 | 1 << 11), end];
    let start = 0b01100 | 1 << 5 | 1 << 7 | 1 << 8 | 2 << 10;
    let rdna3 = [
        header(3),
        (48, 1 | 99 << 12),
        (48, 1 | 1 << 9 | 7 << 12),
        (32, start | 3 << 13),
        (20, 0b010 | 5 << 4 | 3 << 8 | 0x21 << 13),
        (20, 0b010 | 3 << 8 | 0x50 << 13),
    ];
    let rdna4 = [
        header(4),
        (64, 1 | 99 << 12),
        (64, 1 | 1 << 7 | 7 << 12),
        (32, start | 3 << 15),
        (20, 0b010 | 5 << 3 | 3 << 7 | 0x2f << 12),
        (20, 0b010 | 3 << 7 | 0xbd << 12),
    ];
    let scratch = Scratch::new();
    for (own, unit) in [(rdna3, 10), (rdna4, 18)] {
        let stream = rdna(&[&own[..], &shared].concat());
        let run = convert(&scratch, &stream, "").complete();
        assert_eq!(
            run.sqlite("SELECT cycle, cycles, unit, simd, slot FROM kind_gpu_wave"),
            json!([[100, 19, unit, 1, 3]])
        );
        assert_eq!(
            run.sqlite("SELECT cycle, category FROM kind_gpu_instruction"),
            json!([[105, "VMEM"], [107, "VALU"], [118, "IMMED"]])
        );
        convert(&scratch, &stream[..31], "").expect(0).says(&["INCOMPLETE", "1 waves have no end"]);
        convert(&scratch, &stream[..60], "").expect(0).says(&["byte 60: the stream is cut short"]);
    }
    convert(&scratch, &rdna(&[header(2)]), "").expect(1).says(&["gfx10", "ui_output"]);
}

#[test]
fn a_cut_stream_is_a_gap_or_an_error() {
    let (scratch, stream) = (Scratch::new(), Gfx9::kernel(2).bytes);
    for length in (0..stream.len()).step_by(7) {
        scratch.write(TRACE, &stream[..length]);
        let run = scratch.run(&format!("convert {TRACE} -o out --force --format none --strict"), &[]).expect(1);
        assert!(!run.stderr.contains("panic"), "{length}: {}", run.stderr);
    }
}

#[test]
fn corrupted_streams_never_panic() {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(8));
    scratch.write("in/code.json", LISTING);
    for dispatch in 0..300 {
        let mut stream = match dispatch % 3 {
            0 => Gfx9::kernel(0).bytes,
            1 => [Gfx9::kernel(0).bytes, std::iter::repeat_with(|| random.u8(..)).take(2000).collect()].concat(),
            _ => rdna(&[(64, 0x11 | (3 + dispatch % 2) << 7), (64, random.u64(..)), (64, random.u64(..))]).repeat(20),
        };
        for _ in 0..8 {
            let at = random.usize(8..stream.len());
            stream[at] = random.u8(..);
        }
        scratch.write(&format!("in/1_1_shader_engine_0_{dispatch}.att"), stream);
    }
    let run = scratch.run("convert in -o out", &[]).expect(0).says(&["INCOMPLETE"]);
    assert!(!run.stderr.contains("panic") && run.summary()["kinds"]["gpu.instruction"].as_u64() > Some(500));
    let noise = std::iter::repeat_with(|| random.u8(..)).take(8 << 20);
    scratch.write("noise", Gfx9::new(0).bytes.into_iter().chain(noise).collect::<Vec<_>>());
    let run =
        scratch.run("convert noise -o noise.out --format none --set sources.amd-thread-trace.occupancy_only=true", &[]);
    assert!(run.expect(0).summary()["gaps"].to_string().contains("too damaged to decode further"));
}
