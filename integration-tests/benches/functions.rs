//! What a traced call costs the program.

use std::process::Command;

use crate::measure::{Bench, Target, medians};
use crate::recording::{figure, uftrace};
use crate::support::{TRACEBUS, output_of, workload};

pub fn calls(bench: &mut Bench) {
    let (program, rewritten, arguments) = (workload("fibonacci"), bench.path("rewritten"), ["leaf", "2000000"]);
    output_of(Command::new(TRACEBUS).args(["instrument", &program, "--min-instructions", "0", "-o"]).arg(&rewritten));
    let patching = "--format none --set collectors.functions.min_instructions=0";
    let [native, alone, peer, patched, ahead] = medians([
        &|| figure(Command::new(&program).args(arguments)),
        &|| figure(Command::new(&rewritten).args(arguments)),
        &|| figure(uftrace(bench).args(["-P", ".", &program]).args(arguments)),
        &|| figure(bench.tracebus("record", patching).args(["--", &program]).args(arguments)),
        &|| figure(bench.tracebus("record", "--format none --").arg(&rewritten).args(arguments)),
    ]);
    for (what, ours) in [("a call, patched at run time", patched), ("a call, in a rewritten executable", ahead)] {
        bench.report(what, &format!("uftrace -P ., {peer:.0} ns"), ours, "ns", Target::AtMost(peer / 2.0));
    }
    bench.show("added per call of a rewritten executable that runs alone", &format!("{:.1} ns", alone - native));
}
