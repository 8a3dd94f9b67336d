//! Other tools' files to Perfetto. Large inputs are real ones, repeated along the time axis.

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value as Json;

use crate::measure::{Bench, Target, medians, medians_of, seconds};
use crate::support::{TRACE_PROCESSOR, output_of, peak_megabytes, samples};

pub fn has_samples(bench: &Bench, what: &str) -> bool {
    let found = std::env::var_os("TRACEBUS_SAMPLES").is_some();
    if !found {
        bench.show(what, "not run: TRACEBUS_SAMPLES is not set");
    }
    found
}

fn read_json(file: &str) -> Json {
    serde_json::from_reader(BufReader::new(flate2::read::GzDecoder::new(File::open(samples().join(file)).unwrap())))
        .unwrap()
}

/// A Kineto trace, `times` over, with later times and fresh ids in each copy.
fn repeat_kineto(bench: &Bench, sample: &str, times: i64) -> PathBuf {
    let (trace, path) = (read_json(&format!("chrome-json/{sample}.json.gz")), bench.fresh("repeated.json"));
    let mut out = BufWriter::new(File::create(&path).unwrap());
    let mut separator = "{\"traceEvents\": [\n";
    for copy in 0..times {
        for event in trace["traceEvents"].as_array().unwrap().iter().filter(|event| copy == 0 || event["ph"] != "M") {
            let mut event = event.clone();
            event["ts"] = (event["ts"].as_f64().unwrap() + copy as f64 * 2e6).into();
            for id in ["/id", "/args/correlation", "/args/External id", "/args/Ev Idx"] {
                event.pointer_mut(id).into_iter().for_each(|id| *id = (id.as_i64().unwrap() + copy * 100_000).into());
            }
            // With the spaces that Python's `json.dump` puts in.
            write!(out, "{separator}{}", event.to_string().replace("\":", "\": ").replace(",\"", ", \"")).unwrap();
            separator = ",\n";
        }
    }
    out.write_all(b"]}").and_then(|()| out.flush()).unwrap();
    path
}

fn megabytes(path: &Path) -> f64 {
    path.metadata().unwrap().len() as f64 / 1e6
}

fn convert(bench: &Bench, input: &Path) -> f64 {
    let mut convert = bench.tracebus("convert", "");
    seconds(|| output_of(convert.arg(input)))
}

pub fn json(bench: &mut Bench) {
    if !has_samples(bench, "JSON to Perfetto") {
        return;
    }
    for (sample, times) in [("a100_ddp_nccl", 20), ("b200_overlapping_kernels", 20), ("v100_resnet50_2021.pt.trace", 6)]
    {
        let input = repeat_kineto(bench, sample, times);
        let load = || {
            seconds(|| {
                output_of(Command::new(&*TRACE_PROCESSOR).args(["-Q", "SELECT count(*) FROM slice"]).arg(&input))
            })
        };
        let [peer, ours] = medians([&load, &|| convert(bench, &input)]);
        let what = format!("JSON to Perfetto, {sample} {times} times, {:.0} MB", megabytes(&input));
        bench.report(&what, &format!("trace_processor's load, {peer:.2} s"), ours, "s", Target::AtMost(peer / 2.0));
        let share = 100.0 * megabytes(&bench.path("out/trace.pftrace")) / megabytes(&input);
        bench.report("its size, against the JSON's", "", share, "%", Target::AtMost(10.0));
    }
    let input = repeat_kineto(bench, "a100_ddp_nccl", 240);
    let peak = peak_megabytes(bench.tracebus("convert", "").arg(&input));
    bench.report(
        &format!("peak memory, {:.0} MB of JSON to Perfetto", megabytes(&input)),
        "",
        peak,
        "MB",
        Target::AtMost(256.0),
    );
}

/// An Nsight export with its kernels, calls and copies `times` over.
pub fn repeat_nsys(bench: &Bench, times: i64) -> PathBuf {
    let path = bench.fresh("repeated.sqlite");
    std::fs::write(&path, std::fs::read(samples().join("nsys/nsys2025_power_iteration.sqlite")).unwrap()).unwrap();
    let database = rusqlite::Connection::open(&path).unwrap();
    for table in ["KERNEL", "RUNTIME", "MEMCPY"].map(|name| format!("CUPTI_ACTIVITY_KIND_{name}")) {
        let again = format!(
            "UPDATE copy SET start = start + 2000000000, end = end + 2000000000, correlationId = correlationId + 100000;
            INSERT INTO {table} SELECT * FROM copy;"
        );
        let copies = again.repeat(times as usize - 1);
        let all = format!("BEGIN; CREATE TEMP TABLE copy AS SELECT * FROM {table}; {copies} DROP TABLE copy; COMMIT");
        database.execute_batch(&all).unwrap();
    }
    path
}

/// rocprofv3's JSON with its dispatches `times` over.
pub fn repeat_rocprof(bench: &Bench, times: i64) -> PathBuf {
    let (mut tool, path) = (read_json("rocprofv3-json/908_results.json.gz"), bench.fresh("repeated.json"));
    let records = tool["rocprofiler-sdk-tool"][0]["buffer_records"]["kernel_dispatch"].as_array_mut().unwrap();
    for index in 0..records.len() * (times as usize - 1) {
        let mut record = records[index].clone();
        ["start_timestamp", "end_timestamp"]
            .iter()
            .for_each(|key| record[key] = (record[key].as_i64().unwrap() + 20_000_000_000).into());
        records.push(record);
    }
    serde_json::to_writer(BufWriter::new(File::create(&path).unwrap()), &tool).unwrap();
    path
}

pub fn sources(bench: &mut Bench) {
    if !has_samples(bench, "each source to Perfetto") {
        return;
    }
    // The large databases, tables and Perfetto traces are our own exports of the large Nsight file.
    let (nsys, exported) = (repeat_nsys(bench, 128), bench.path("exported"));
    output_of(bench.tracebus("convert", "--format perfetto,sqlite,csv").arg(&nsys));
    std::fs::rename(bench.path("out"), &exported).unwrap();
    // Only the files that rocprofv3 writes too.
    std::fs::create_dir(exported.join("rocprofv3")).unwrap();
    for file in ["kernel_trace.csv", "memory_copy_trace.csv", "hip_api_trace.csv"] {
        std::fs::rename(exported.join("csv").join(file), exported.join("rocprofv3").join(file)).unwrap();
    }
    for (source, small, large) in [
        (
            "chrome-json",
            "chrome-json/h100_bert.json.gz",
            samples().join("chrome-json/v100_resnet50_2021.pt.trace.json.gz"),
        ),
        ("nsys", "nsys/nsys2025_power_iteration.sqlite", nsys),
        ("rocpd", "rocpd/gfx1250_results.db", exported.join("trace.db")),
        ("rocprofv3-csv", "rocprofv3-csv/flydsl-flash-attn", exported.join("rocprofv3")),
        ("rocprofv3-json", "rocprofv3-json/908_results.json.gz", repeat_rocprof(bench, 10)),
        ("perfetto", "perfetto/hipcourse-rocprofv3/output_results.pftrace", exported.join("trace.pftrace")),
    ] {
        let figures = [samples().join(small), large].map(|input| {
            let [time] = medians_of(3, [&|| convert(bench, &input)]);
            let summary: Json =
                serde_json::from_slice(&std::fs::read(bench.path("out/summary.json")).unwrap()).unwrap();
            format!("{} events in {:.0} ms", summary["collectors"][source]["events"], time * 1e3)
        });
        bench.show(&format!("{source} to Perfetto, small and large"), &figures.join("; "));
    }
}
