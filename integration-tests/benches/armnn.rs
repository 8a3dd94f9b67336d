//! Arm NN's streams: how fast they are decoded, and whether a live one loses events.

use std::path::Path;
use std::process::Command;

use crate::measure::{Bench, Target, medians, seconds};
use crate::support::{TRACEBUS, armnn_workload, output_of};

/// Has Arm NN write the stream of so many inferences to a file.
pub fn stream(bench: &Bench, inferences: u64, path: &Path) {
    // Without tracebus, Arm NN would run out of buffers and throw.
    let mut make = Command::new(TRACEBUS);
    make.args(["record", "--profile", "armnn", "--format", "none", "-o"]).arg(bench.fresh("out"));
    make.args(["--", &armnn_workload(), &format!("count={inferences}"), "pause_us=0"]);
    output_of(make.arg(format!("profiling={}", path.display())));
}

pub fn run(bench: &mut Bench) {
    let (program, stream) = (armnn_workload(), bench.path("armnn.bin"));
    self::stream(bench, 200_000, &stream);
    let [time] = medians([&|| {
        let mut convert = bench.tracebus("convert", "--format none");
        seconds(|| output_of(convert.arg(&stream)))
    }]);
    let megabytes = stream.metadata().unwrap().len() as f64 / 1e6;
    bench.report("an Arm NN stream to a capture", "", megabytes / time, "MB/s", Target::AtLeast(200.0));

    let mut record = bench.tracebus("record", "--profile armnn --format none --");
    output_of(record.args([&program, "count=10000", "pause_us=100"]));
    let summary = std::fs::read(bench.path("out/summary.json")).unwrap();
    let events = serde_json::from_slice::<serde_json::Value>(&summary).unwrap()["kinds"]["armnn.event"].as_f64();
    let what = "lost of 10,000 live Arm NN inferences, 100 us apart";
    bench.report(what, "", 80_001.0 - events.unwrap(), "events", Target::AtMost(0.0));
}
