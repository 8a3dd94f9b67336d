//! Each command, collector and exporter on a small input, a usual one and one ten times larger.

use std::process::Command;

use crate::measure::{Bench, Target, medians, medians_of, seconds};
use crate::support::{TRACEBUS, nvtx_workload, output_of, workload};

/// The small and the large input, in hundredths of the usual one.
const SIZES: [u64; 3] = [1, 100, 1000];
/// Ten times the input may take a little more than ten times as long, since it fits no cache.
const MOST_GROWTH: f64 = 13.0;

/// In `words`, `SIZE` stands for the size's number, and `N` for that share of `usual`.
fn time(bench: &Bench, what: &str, usual: u64, words: &str) {
    let [small, usual, large] = SIZES.map(|size| {
        let words = words.replace("SIZE", &size.to_string()).replace(" N", &format!(" {}", usual * size / 100));
        let run = || {
            bench.fresh("export");
            seconds(|| output_of(Command::new(TRACEBUS).args(words.split_whitespace()).current_dir(bench.path(""))))
        };
        1e3 * medians_of(if size < 1000 { 3 } else { 1 }, [&run])[0]
    });
    let times = format!("{small:.0}, {usual:.0} and {large:.0} ms");
    bench.report(what, &times, large / usual, "times", Target::AtMost(MOST_GROWTH));
}

pub fn run(bench: &mut Bench) {
    let [idle] = medians([&|| {
        let mut record = bench.tracebus("record", "-- true");
        seconds(|| output_of(&mut record))
    }]);
    bench.report("record -- true", "", idle * 1e3, "ms", Target::AtMost(50.0));

    let [scenarios, locks, sampled, opencl] = ["scenarios", "locks", "sampled", "opencl"].map(workload);
    let functions = "--profile gpu --set collectors.functions.min_instructions=0";
    for (name, usual, options, program) in [
        ("threads", 3000, "", format!("{scenarios} brief N")),
        ("locks", 25_000, "--profile locks", format!("{locks} shared 4 N")),
        ("markers", 300_000, "--profile gpu", format!("{} many N", nvtx_workload())),
        ("functions", 1000, functions, format!("{} 10 2 N", workload("parallel_locks"))),
        ("cpu-sampling", 100_000_000, "--profile cpu", format!("{sampled} timed N")),
        ("gpu-dispatch", 20_000, "--profile gpu", format!("{opencl} many N")),
    ] {
        let words = format!("record --strict --force --format none -o {name}-SIZE {options} -- {program}");
        time(bench, &format!("record, {name}"), usual, &words);
    }
    for input in ["threads", "locks", "gpu-dispatch"] {
        for format in ["perfetto", "sqlite", "csv", "parquet"] {
            time(
                bench,
                &format!("{input} to {format}"),
                0,
                &format!("convert {input}-SIZE -o export --format {format}"),
            );
        }
    }
    for words in [
        "convert cpu-sampling-SIZE -o export --format folded",
        "convert locks-SIZE markers-SIZE -o export",
        "convert locks-SIZE -o export --name unlock",
        "convert locks-SIZE -o export --split 100000",
        "report threads-SIZE --view tree",
        "report markers-SIZE",
        "report locks-SIZE --view locks",
        "report functions-SIZE --view tree",
        "report functions-SIZE --view flat",
        "report cpu-sampling-SIZE --view samples",
        "report gpu-dispatch-SIZE --view steps",
        "report gpu-dispatch-SIZE --view operators",
        "diff gpu-dispatch-SIZE gpu-dispatch-SIZE",
        "diff markers-SIZE markers-SIZE",
    ] {
        time(bench, &words.replace("-SIZE", "").replace(" -o export", ""), 0, words);
    }
}
