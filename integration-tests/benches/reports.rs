//! `report` beside HolisticTraceAnalysis, and on jobs of many ranks.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::imports::has_samples;
use crate::measure::{Bench, Target, medians_of, seconds};
use crate::support::job::{Fault, Job};
use crate::support::{TRACEBUS, output_of, peak_megabytes, python, repository, samples};

/// What its breakdowns import. Its own list has JupyterLab as well.
const HTA_NEEDS: &str = "pandas==2.3.3 networkx plotly psutil pydot pyyaml tqdm";

fn report(input: &Path, view: &str) -> Command {
    let mut command = Command::new(TRACEBUS);
    command.args(["report", "--view", view]).arg(input);
    command
}

/// An interpreter of its own, since HTA needs an older pandas.
fn install_hta() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("hta");
    output_of(Command::new(python()).args(["-m", "venv"]).arg(&folder));
    for packages in [HTA_NEEDS, "--no-deps HolisticTraceAnalysis==0.5.0"] {
        output_of(Command::new(folder.join("bin/pip")).args(["install", "--quiet"]).args(packages.split(' ')));
    }
    folder.join("bin/python")
}

pub fn beside_hta(bench: &mut Bench) {
    if !has_samples(bench, "report") {
        return;
    }
    let (interpreter, script) = (install_hta(), repository().join("integration-tests/benches/hta_breakdown.py"));
    for sample in ["a100_ddp_nccl", "b200_overlapping_kernels", "rank-0"] {
        let (folder, name) = (bench.fresh("kineto"), format!("{sample}.json.gz"));
        std::fs::create_dir(&folder).unwrap();
        std::fs::copy(samples().join("chrome-json").join(&name), folder.join(&name)).unwrap();
        let hta = || {
            let printed = output_of(Command::new(&interpreter).arg(&script).arg(&folder));
            printed.lines().last().unwrap().parse().unwrap()
        };
        let ours = |view| seconds(|| output_of(&mut report(&folder.join(&name), view)));
        let [hta, summary, steps] = medians_of(5, [&hta, &|| ours("summary"), &|| ours("steps")]);
        for (what, time) in [("report", summary), ("report --view steps", steps)] {
            let (what, peer) = (format!("`{what}` of {sample}, {:.1} ms", time * 1e3), format!("HTA {hta:.2} s"));
            bench.report(&what, &peer, hta / time, "times as fast", Target::AtLeast(10.0));
        }
    }
}

/// Each rank has 2,200 kernels, of which 200 are collectives, and their calls: about 0.9 MB of JSON.
pub fn ranks(bench: &mut Bench) {
    let [small, large] = [128, 512].map(|ranks| {
        let folder = bench.fresh(&format!("job-{ranks}"));
        Job { steps: 40, kernels_per_layer: 10, ..Job::new(ranks, &[(37, Fault::SlowerKernels)]) }.write(&folder);
        folder
    });
    let time = |job: &Path| seconds(|| assert!(output_of(&mut report(job, "ranks")).starts_with("rank 37 is late")));
    let [of_small, of_large] = medians_of(5, [&|| time(&small), &|| time(&large)]);
    let what = format!("`--view ranks`: 512 ranks in {of_large:.2} s, 128 in {of_small:.2} s");
    bench.report(&what, "", of_large / of_small / 4.0, "times as long for each rank", Target::AtMost(1.15));
    let peak = peak_megabytes(&mut report(&large, "ranks"));
    bench.report("`--view ranks`: memory for 512 ranks", "", peak, "MB", Target::AtMost(512.0));
}
