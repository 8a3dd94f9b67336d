//! What recording costs the program, and how soon the trace is there.

use std::fs::File;
use std::process::Command;

use crate::measure::{Bench, Target, medians, medians_of, seconds};
use crate::support::{built, c_plugin, cargo, nvtx_workload, output_of, peak_megabytes, repository, workload};

/// The figure that a workload prints.
pub fn figure(command: &mut Command) -> f64 {
    output_of(command).trim().parse().unwrap()
}

pub fn uftrace(bench: &Bench) -> Command {
    let mut command = Command::new("uftrace");
    command.args(["record", "--force", "--no-event", "-d"]).arg(bench.fresh("uftrace"));
    command
}

pub fn locks(bench: &mut Bench) {
    let program = [&workload("locks"), "private", "1", "5000000"];
    let clock_alone = built("clock_floor", "clock_floor.so", &["-shared", "-fPIC"]);
    let [native, floor, peer, all, contended] = medians([
        &|| figure(Command::new(program[0]).args(&program[1..])),
        &|| figure(Command::new(program[0]).args(&program[1..]).env("LD_PRELOAD", &clock_alone)),
        &|| figure(uftrace(bench).args(program)),
        &|| figure(bench.tracebus("record", "--profile locks --format none --").args(program)),
        &|| figure(bench.tracebus("record", "--format none --").args(program)),
    ]);
    let (what, peer_text) = ("added per lock and unlock, mode all", format!("uftrace, {:.0} ns", peer - native));
    bench.report(what, &peer_text, all - native, "ns", Target::AtMost((peer - native) / 3.0));
    bench.show("added by its four readings of the clock alone", &format!("{:.2} ns", floor - native));
    bench.report("added per uncontended pair, mode contended", "", contended - native, "ns", Target::AtMost(5.0));
}

pub fn delivery(bench: &mut Bench) {
    let program = [&workload("locks"), "private", "1", "1000000"];
    let [peer, ours] = medians([
        &|| {
            let (mut record, mut dump) = (uftrace(bench), Command::new("uftrace"));
            dump.args(["dump", "--chrome", "-d"]).arg(bench.path("uftrace"));
            dump.stdout(File::create(bench.fresh("uftrace.json")).unwrap());
            seconds(|| [record.args(program), &mut dump].map(output_of))
        },
        &|| {
            let mut record = bench.tracebus("record", "--profile locks --");
            seconds(|| output_of(record.args(program)))
        },
    ]);
    let peer_text = format!("uftrace record and dump, {peer:.2} s");
    bench.report("1 M pairs, from start to Perfetto file", &peer_text, ours, "s", Target::AtMost(peer / 4.0));
}

pub fn opencl(bench: &mut Bench) {
    let program = [&workload("opencl"), "many", "100000"];
    let [native, ours] = medians_of(
        15,
        [&|| figure(Command::new(program[0]).args(&program[1..])), &|| {
            figure(bench.tracebus("record", "--profile gpu --format none --").args(program))
        }],
    );
    let untraced = format!("(untraced: {:.2} us)", native / 1e3);
    bench.report("added per OpenCL dispatch", &untraced, (ours - native) / 1e3, "us", Target::AtMost(0.5));
}

pub fn plugin(bench: &mut Bench) {
    const SLICES: &str = "5000000";
    let (peer, target) =
        (repository().join("integration-tests/benches/perfetto-sdk"), concat!(env!("CARGO_TARGET_TMPDIR"), "/peer"));
    output_of(cargo(&peer).args(["build", "--release", "--locked", "--target-dir", target]));
    let profile = format!(
        "plugins = [{:?}]\n[collectors.inventor]\nthreads = 1\nslices = {SLICES}",
        c_plugin("TRACEBUS_IN_PROGRAM")
    );
    std::fs::write(bench.path("plugin.toml"), profile).unwrap();
    let nvtx = nvtx_workload();
    let [peer, ours, range] = medians([
        &|| figure(Command::new(format!("{target}/release/perfetto-sdk-peer")).arg(SLICES)),
        &|| {
            figure(
                bench.tracebus("record", "--format none --profile").arg(bench.path("plugin.toml")).args(["--", "true"]),
            )
        },
        &|| figure(bench.tracebus("record", "--format none --profile gpu --").args([&nvtx, "many", SLICES])),
    ]);
    bench.report(
        "an NVTX push and pop",
        &format!("perfetto-sdk, {peer:.0} ns"),
        range,
        "ns",
        Target::AtMost(peer / 5.0),
    );
    bench.report(
        "a slice from a plugin in the program",
        &format!("perfetto-sdk, {peer:.0} ns"),
        ours,
        "ns",
        Target::AtMost(peer / 5.0),
    );
}

/// Needs 40 GB of disk.
pub fn memory(bench: &mut Bench) {
    let mut record = bench.tracebus("record", "--profile locks --format perfetto,sqlite,csv --");
    let peak = peak_megabytes(record.args([&workload("locks"), "private", "2", "16666667"]));
    bench.report(
        "peak memory, 100 M events recorded and exported to all formats",
        "",
        peak,
        "MB",
        Target::AtMost(256.0),
    );
}
