//! Each command, collector, source and exporter on a small input, a usual one and one ten times larger.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::imports::{has_samples, repeat_nsys, repeat_rocprof};
use crate::measure::{Bench, Target, medians, medians_of, seconds};
use crate::support::job::{Fault, Job};
use crate::support::{TRACEBUS, armnn_workload, nvtx_workload, output_of, workload};
use crate::{armnn, thread_trace};

/// The small and the large input, in hundredths of the usual one.
const SIZES: [u64; 3] = [1, 100, 1000];
/// Ten times the input may take a little more than ten times as long, since it fits no cache.
const MOST_GROWTH: f64 = 13.0;

/// `run` is given the command. In `words`, `SIZE` stands for the size's number, and `N` for that share of `usual`.
fn time_with(bench: &Bench, what: &str, usual: u64, words: &str, run: impl Fn(&mut Command)) {
    let [small, usual, large] = SIZES.map(|size| {
        let share = format!("={}", usual * size / 100);
        let words =
            words.replace("SIZE", &size.to_string()).replace("=N", &share).replace(" N", &share.replace('=', " "));
        let once = || {
            bench.fresh("export");
            seconds(|| run(Command::new(TRACEBUS).args(words.split_whitespace()).current_dir(bench.path(""))))
        };
        1e3 * medians_of(if size < 1000 { 3 } else { 1 }, [&once])[0]
    });
    let times = format!("{small:.0}, {usual:.0} and {large:.0} ms");
    bench.report(what, &times, large / usual, "times", Target::AtMost(MOST_GROWTH));
}

fn time(bench: &Bench, what: &str, usual: u64, words: &str) {
    time_with(bench, what, usual, words, |command| _ = output_of(command));
}

fn time_each(bench: &Bench, commands: &[&str]) {
    for words in commands {
        let what = words.split(" --set").next().unwrap().replace("-SIZE", "").replace(" -o export", "");
        time(bench, &what, 0, words);
    }
}

/// `write` is given the path `name-SIZE`, and that share of `usual`, or 1.
fn make(bench: &Bench, name: &str, usual: u64, write: impl Fn(&Path, u64)) {
    SIZES.into_iter().for_each(|size| write(&bench.fresh(&format!("{name}-{size}")), (usual * size / 100).max(1)));
}

pub fn run(bench: &mut Bench) {
    recordings(bench);
    databases(bench);
    generated_files(bench);
    if has_samples(bench, "the growth of other tools' files") {
        repeated_files(bench);
    }
}

fn recordings(bench: &Bench) {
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
        ("counters", 100, "--profile cpu", format!("{scenarios} crowd N")),
        ("armnn", 1000, "--profile armnn", format!("{} count=N pause_us=100", armnn_workload())),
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
    time_each(
        bench,
        &[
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
            "diff functions-SIZE functions-SIZE",
            "report armnn-SIZE --view layers",
            "report armnn-SIZE --view model",
        ],
    );
    time_with(bench, "view markers, until it serves", 0, "view markers-SIZE --no-open --port 0", |command| {
        let mut viewer = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let address = BufReader::new(viewer.stdout.take().unwrap()).lines().next();
        viewer.kill().and_then(|()| viewer.wait()).unwrap();
        assert!(address.is_some(), "it printed no address");
    });
}

/// Our own exports, read back.
fn databases(bench: &Bench) {
    make(bench, "own", 100, |path, size| {
        let mut convert = Command::new(TRACEBUS);
        convert.args(["convert", "--format", "perfetto,sqlite,csv", "-o"]).arg(path);
        output_of(convert.arg(bench.path(&format!("gpu-dispatch-{size}"))));
    });
    let query = r#"{"description": "", "query": "SELECT count(*) FROM kernels WHERE duration < 0",
        "expected_result": 0, "error_message": ""}"#;
    let rules = format!(
        r#"{{"required_tables": [{{"name": "kernels", "required_columns": [], "validation_queries": [{query}]}}]}}"#
    );
    std::fs::write(bench.path("rules.json"), rules).unwrap();
    time_each(
        bench,
        &[
            "convert own-SIZE/trace.db -o export",
            "convert own-SIZE/trace.pftrace -o export",
            "convert own-SIZE/csv/kernel_trace.csv -o export",
            "validate own-SIZE --rules rules.json",
        ],
    );
}

fn generated_files(bench: &Bench) {
    make(bench, "job", 100, |path, steps| {
        Job { steps: steps as i64, ..Job::new(8, &[(3, Fault::HostGaps)]) }.write(path)
    });
    make(bench, "pc-packets", 100_000, |path, samples| {
        // A dispatch, the announcement of stochastic samples, and those.
        let head = [[6, 0, 16, 0, 0, 10, 100, 1], [5, 2, samples, 0, 0, 0, 0, 0]];
        let packets = head.into_iter().chain((0..samples).map(|at| [4 * (at % 5000), 0, 0, 0, 1 << 32, 0, at, 0]));
        std::fs::write(path, packets.flatten().flat_map(u64::to_le_bytes).collect::<Vec<_>>()).unwrap();
    });
    make(bench, "armnn-stream", 10_000, |path, inferences| armnn::stream(bench, inferences, path));
    make(bench, "program", 2000, |path, functions| {
        let function = |at| format!("int f{at}(int x) {{ return x % 7 ? x * {at} : x + 1; }}\n");
        std::fs::write(bench.path("program.c"), (0..functions).map(function).collect::<String>() + "int main() {}")
            .unwrap();
        output_of(Command::new("cc").arg(bench.path("program.c")).arg("-o").arg(path));
    });
    time_each(
        bench,
        &[
            "convert job-SIZE -o export",
            "convert job-SIZE -o export --steps 5..5",
            "report job-SIZE --view ranks",
            "convert pc-packets-SIZE -o export --set sources.amd-pc-packets.chip=gfx950",
            "report pc-packets-SIZE --view stalls --set sources.amd-pc-packets.chip=gfx950",
            "convert armnn-stream-SIZE -o export",
            "instrument program-SIZE --min-instructions 0 -o export",
        ],
    );
}

fn repeated_files(bench: &Bench) {
    let keep = |made: std::path::PathBuf, path: &Path| std::fs::rename(made, path).unwrap();
    make(bench, "nsys", 10, |path, times| keep(repeat_nsys(bench, times as i64), path));
    make(bench, "rocprofv3-json", 2, |path, times| keep(repeat_rocprof(bench, times as i64), path));
    make(bench, "att", 4, |path, copies| keep(thread_trace::repeat(bench, copies).0, path));
    let listing = thread_trace::repeat(bench, 1).1;
    time_each(
        bench,
        &[
            "convert nsys-SIZE -o export",
            "convert rocprofv3-json-SIZE -o export",
            &format!("convert att-SIZE -o export {listing}"),
            &format!("report att-SIZE --view stalls {listing}"),
            &format!("report att-SIZE --view waves {listing}"),
        ],
    );
}
