//! tracebus beside its peers, in one run. `cargo bench -- NAME...` runs the groups named.

mod armnn;
mod counters;
mod exports;
mod functions;
mod imports;
mod measure;
mod recording;
mod reports;
mod sampling;
mod scale;
#[path = "../support/mod.rs"]
mod support;
mod thread_trace;

use measure::Bench;

type Group = fn(&mut Bench);

const GROUPS: &[(&str, Group)] = &[
    ("locks", recording::locks),
    ("delivery", recording::delivery),
    ("sampling", sampling::sampling),
    ("opencl", recording::opencl),
    ("plugin", recording::plugin),
    ("functions", functions::calls),
    ("perfetto", exports::perfetto),
    ("sqlite", exports::sqlite),
    ("csv", exports::csv),
    ("json", imports::json),
    ("sources", imports::sources),
    ("report", reports::beside_hta),
    ("ranks", reports::ranks),
    ("armnn", armnn::run),
    ("counters", counters::cost),
    ("att", thread_trace::speed),
    ("att-memory", thread_trace::memory),
    ("scale", scale::run),
    ("memory", recording::memory),
];

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let mut bench = Bench::start();
    for &(name, run) in GROUPS {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            run(&mut bench);
        }
    }
}
