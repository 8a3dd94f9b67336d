//! What stack sampling costs the program, and how large its result is.

use std::process::Command;

use crate::measure::{Bench, Target, medians_of};
use crate::recording::figure;
use crate::support::{output_of, workload};

pub fn sampling(bench: &mut Bench) {
    let perf = || {
        let mut command = Command::new("perf");
        command.args("record --quiet -F 1000 --call-graph dwarf -o".split(' ')).arg(bench.fresh("perf.data"));
        command
    };
    let tracebus = || bench.tracebus("record", "--profile cpu --format none --");
    let program = [&workload("sampled"), "timed", "500000000"];
    let [native, peer, ours] = medians_of(
        41,
        [&|| figure(Command::new(program[0]).args(&program[1..])), &|| figure(perf().args(program)), &|| {
            figure(tracebus().args(program))
        }],
    );
    let [peer, ours] = [peer, ours].map(|seconds| 100.0 * (seconds / native - 1.0));
    bench.report("slowdown at 1 kHz", &format!("perf, {peer:.2}%"), ours, "%", Target::AtMost(peer));

    let compile = "import ast, glob, os\nfor f in glob.glob(os.path.dirname(os.__file__) + '/*.py') * 2: ast.dump(ast.parse(open(f, 'rb').read()))";
    for (what, program) in [("17 nested calls", program), ("Python parsing its library", ["python3", "-c", compile])] {
        [perf(), tracebus()].into_iter().for_each(|mut recorder| _ = output_of(recorder.args(program)));
        let [peer, ours] =
            ["perf.data", "out/capture.tbus"].map(|file| bench.path(file).metadata().unwrap().len() as f64 / 1e3);
        bench.report(&format!("size, {what}"), &format!("perf, {peer:.0} kB"), ours, "kB", Target::AtMost(peer / 50.0));
    }
}
