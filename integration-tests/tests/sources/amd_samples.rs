//! The thread-trace decoders, against what AMD's and tinygrad's made of real captures.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};

use crate::harness::{Run, Scratch, read_csv, read_json, samples};

const CATEGORIES: [&str; 12] =
    ["NONE", "SMEM", "SALU", "VMEM", "FLAT", "LDS", "VALU", "JUMP", "NEXT", "IMMED", "CONTEXT", "MESSAGE"];

type Row = HashMap<String, String>;

/// The entries of a folder whose names hold `part`.
pub fn entries(folder: &Path, part: &str) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.file_name().unwrap().to_str().unwrap().contains(part)).collect();
    paths.sort();
    assert!(!paths.is_empty(), "no {part} in {}", folder.display());
    paths
}

pub fn number(row: &Row, column: &str) -> i64 {
    row[column].parse().unwrap_or_else(|_| panic!("{column} of {row:?}"))
}

fn numbers(row: &Json) -> Vec<i64> {
    row.as_array().unwrap().iter().map(|value| value.as_i64().unwrap()).collect()
}

fn convert(scratch: &Scratch, input: &Path) -> Run {
    scratch.run("convert -o out --force --format csv", &[input.to_str().unwrap()]).complete()
}

/// Sorted rows of cycle, unit, SIMD, slot, and 1 for a start.
fn wave_events(run: &Run, engine: i64) -> Vec<Vec<i64>> {
    let waves = run.csv("gpu.wave").into_iter().filter(|wave| number(wave, "engine") == engine);
    let events = waves.flat_map(|wave| {
        let [cycle, cycles, unit, simd, slot] = ["cycle", "cycles", "unit", "simd", "slot"].map(|it| number(&wave, it));
        [vec![cycle, unit, simd, slot, 1], vec![cycle + cycles, unit, simd, slot, 0]]
    });
    sorted(events)
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items
}

/// Checks waves, categories and lines. Returns how many instructions there are, and how many differ in timing.
fn compare(run: &Run, decoded: &Path) -> (usize, usize) {
    for (engine, rows) in read_json(&decoded.join("occupancy.json")).as_object().unwrap() {
        let Ok(engine) = engine.parse() else { continue };
        let expected = rows.as_array().unwrap().iter().map(|row| numbers(row)[..5].to_vec());
        assert!(wave_events(run, engine) == sorted(expected), "the waves of engine {engine} differ");
    }
    let place = |wave: &Row| ["engine", "unit", "simd", "slot"].map(|it| number(wave, it));
    let tracks: HashMap<_, _> = run.csv("gpu.wave").iter().map(|it| (place(it), it["Track_Id"].clone())).collect();
    let mut ours = HashMap::<_, Vec<Row>>::new();
    run.csv("gpu.instruction").into_iter().for_each(|row| ours.entry(row["Track_Id"].clone()).or_default().push(row));
    let mut theirs = HashMap::<_, BTreeMap<i64, Json>>::new();
    for file in entries(decoded, "_wv").iter().map(|path| read_json(path)) {
        let (engine, wave) = (file["name"].as_str().unwrap()[2..].parse().unwrap(), &file["wave"]);
        let [unit, simd, slot, begin] = ["cu", "simd", "slot", "begin"].map(|key| wave[key].as_i64().unwrap());
        theirs.entry(&tracks[&[engine, unit, simd, slot]]).or_default().insert(begin, wave["instructions"].clone());
    }
    assert_eq!(ours.len(), theirs.len());
    let (listing, mut all, mut differing) = (read_json(&decoded.join("code.json")), 0, 0);
    for (track, waves) in theirs {
        let expected: Vec<_> = waves.values().flat_map(|rows| rows.as_array().unwrap()).map(numbers).collect();
        assert_eq!(ours[track].len(), expected.len());
        for (row, expected) in ours[track].iter().zip(expected) {
            assert_eq!((&*row["category"], number(row, "line")), (CATEGORIES[expected[1] as usize], expected[4]));
            assert_eq!(row["Name"], listing["code"][expected[4] as usize][0].as_str().unwrap().trim());
            let timing = ["cycle", "stall", "cycles"].map(|column| number(row, column));
            (all, differing) = (all + 1, differing + usize::from(timing != [expected[0], expected[2], expected[3]]));
        }
    }
    (all, differing)
}

/// Sorted rows of address, hits, latency, stall and idle: ours, and rocprofv3's.
fn totals(run: &Run, statistics: &Path) -> [Vec<[i64; 5]>; 2] {
    let ours = run.csv("gpu.instruction_total").into_iter().map(|row| {
        let [hits, latency, stall, idle] = ["hits", "latency", "stall", "idle"].map(|column| number(&row, column));
        [i64::from_str_radix(&row["pc"][2..], 16).unwrap(), hits, latency, stall, idle]
    });
    let theirs = read_csv(statistics).into_iter();
    let theirs = theirs.map(|row| ["Vaddr", "Hitcount", "Latency", "Stall", "Idle"].map(|column| number(&row, column)));
    [sorted(ours), sorted(theirs.filter(|row| row[1] > 0))]
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn raw_gfx9_samples_decode_as_amd_decodes_them() {
    for folder in entries(&samples().join("amd-thread-trace"), "mi3") {
        let scratch = Scratch::new();
        let run = convert(&scratch, &entries(&folder, ".att")[0]);
        let decoded = entries(&folder, "ui_output").into_iter().find(|path| path.is_dir()).unwrap();
        let (all, differing) = compare(&run, &decoded);
        println!("{}: {differing} of {all} timings differ", folder.display());
        assert!(all > 0 && differing * 1000 <= all, "{differing} of {all}");
        // Each differing timing moves a few cycles, and shows in the idle time of the next line too.
        let [ours, theirs] = totals(&run, &entries(&folder, "stats_")[0]);
        assert!(ours.iter().map(|row| &row[..2]).eq(theirs.iter().map(|row| &row[..2])));
        assert!(ours.iter().zip(&theirs).filter(|(ours, theirs)| ours != theirs).count() <= 2 * differing);
    }
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn decoded_folders_among_the_samples_are_read_exactly() {
    let (scratch, root) = (Scratch::new(), samples().join("amd-thread-trace"));
    let decoded = root.join("mi355x-hipkittens-d2/ui_output_agent_26423_dispatch_2");
    let run = convert(&scratch, &decoded);
    assert_eq!(compare(&run, &decoded).1, 0);
    let [ours, theirs] = totals(&run, &entries(decoded.parent().unwrap(), "stats_")[0]);
    assert_eq!(ours, theirs);
    // The folder that holds both forms is read once.
    assert_eq!(convert(&scratch, decoded.parent().unwrap()).summary()["kinds"]["gpu.wave"], 3840);

    let run = scratch.convert("out", "", &[&root.join("flydsl-pa-mqa")]).complete();
    assert_eq!(compare(&run, &root.join("flydsl-pa-mqa/ui_output_agent_32435_dispatch_197")).1, 0);
    assert_eq!(run.summary()["notes"], json!([]));
    run.assert_no_perfetto_errors();
    // Engine 1's realtime records are 195,120 cycles and 88,160 ns apart, from cycle 6176 on.
    let first = run.perfetto("ts, dur, name", "slice WHERE extract_arg(arg_set_id, 'debug.cycle') = 173032");
    assert_eq!(first, json!([[2_011_887_767_460_010_i64 + 75_389, 2285, "pa_mqa_logits_fp4_kernel_0"]]));
    let (_, stalls) = scratch.report("out --view stalls");
    let hottest = &stalls["traced"]["instructions"][0];
    let listing = read_json(&root.join("flydsl-pa-mqa/ui_output_agent_32435_dispatch_197/code.json"));
    let slowest = listing["code"].as_array().unwrap().iter().max_by_key(|row| row[7].as_u64()).unwrap();
    assert_eq!(
        ["instruction", "hits", "latency", "stall", "idle"].map(|key| &hottest[key]),
        [0, 6, 7, 8, 9].map(|at| &slowest[at])
    );
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn rdna_samples_have_the_waves_and_instructions_that_tinygrad_finds() {
    let (scratch, root) = (Scratch::new(), samples().join("amd-thread-trace/tinygrad"));
    for trace in entries(&root, "gfx1").iter().flat_map(|chip| entries(chip, ".att")) {
        let (run, expected) = (convert(&scratch, &trace), read_json(&trace.with_extension("expected.json")));
        let events = expected["wave_events"].as_array().unwrap().iter().map(numbers);
        assert_eq!(wave_events(&run, 0), sorted(events.map(|it| vec![it[0], it[2], it[3], it[4], it[1]])));
        let count = |packet: &str| expected["packet_counts"][packet].as_u64().unwrap_or(0) as usize;
        let instructions = run.csv("gpu.instruction");
        let found = |category: &str| instructions.iter().filter(|row| row["category"] == category).count();
        assert!(found("VALU") >= count("VALUINST") && found("IMMED") >= count("IMMEDIATE") && found("VMEM") > 0);
    }
    let waves =
        entries(&root.join("gfx950"), ".att").into_iter().map(|it| convert(&scratch, &it).csv("gpu.wave").len());
    assert_eq!(waves.collect::<Vec<_>>(), [32, 1]);
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn every_row_of_the_pc_sampling_samples_becomes_an_event() {
    let scratch = Scratch::new();
    for file in entries(&samples().join("rocprofv3-pc-sampling"), ".csv") {
        let (ours, theirs) = (convert(&scratch, &file).csv("gpu.pc_sample"), read_csv(&file));
        assert_eq!(ours.len(), theirs.len());
        for (ours, theirs) in ours.iter().zip(theirs) {
            let columns =
                [("Timestamp", "Sample_Timestamp"), ("dispatch", "Dispatch_Id"), ("instruction", "Instruction")];
            assert!(columns.iter().all(|&(our, their)| ours[our] == theirs[their].trim()), "{ours:?}");
            assert_eq!(ours["source"], theirs["Instruction_Comment"]);
            assert_eq!(ours["exec_mask"], format!("{:#x}", theirs["Exec_Mask"].parse::<u64>().unwrap()));
            let reason = theirs.get("Stall_Reason").and_then(|it| it.split("REASON_").nth(1)).unwrap_or_default();
            assert_eq!(ours["not_issued_reason"], reason.to_lowercase());
        }
    }
}
