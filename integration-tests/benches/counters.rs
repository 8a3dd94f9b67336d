//! The processor time that the `counters` collector adds to a recording.

use crate::measure::{Bench, medians};
use crate::support::{TRACEBUS, output_of, workload};

pub fn cost(bench: &mut Bench) {
    let program = workload("counters");
    let jobs: [(&str, &[&str]); 3] = [
        ("`true`", &["true"]),
        ("1,000 idle threads for 3 s", &[&program, "idle", "1000", "3"]),
        ("50,000 short threads", &[&program, "short", "50000"]),
    ];
    for (job, command) in jobs {
        let milliseconds = |enabled: bool| {
            let script = "TIMEFORMAT='%3U %3S'; { time \"$@\" 2>/dev/null; } 2>&1";
            let mut timed = std::process::Command::new("bash");
            timed.args(["-c", script, "bash", TRACEBUS, "record", "--profile", "gpu", "-o"]).arg(bench.fresh("out"));
            timed.args(["--set", &format!("collectors.counters.enabled={enabled}"), "--"]).args(command);
            output_of(timed.env("LC_ALL", "C")).split_whitespace().map(|word| word.parse::<f64>().unwrap() * 1e3).sum()
        };
        let [without, with] = medians([&|| milliseconds(false), &|| milliseconds(true)]);
        bench.show(
            &format!("processor time to record {job}"),
            &format!("{with:.0} ms with counters, {without:.0} ms without"),
        );
    }
}
