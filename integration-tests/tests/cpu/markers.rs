//! NVTX, through NVIDIA's own header and Python package, with no GPU.

use serde_json::json;

use crate::harness::{ALL_FORMATS, Scratch};
use crate::support::{nvtx_workload, python};

#[test]
#[ignore = "needs the Python tools"]
fn every_form_of_marker_survives_a_kill() {
    let scratch = Scratch::new();
    let run = scratch.record(ALL_FORMATS, &[&nvtx_workload(), "forms"]).expect(137);
    let argument = |name| format!("extract_arg(arg_set_id, 'debug.{name}')");
    let columns = format!("name, {}, {}, {}", argument("domain"), argument("payload"), argument("payload_float"));
    let expected = json!([
        ["outer", null, null, null],
        ["wide é", null, null, null],
        ["read", "io", -7, null],
        ["loss", null, null, 0.5],
        ["handed over", null, null, null],
    ]);
    assert_eq!(run.perfetto(&columns, "slice WHERE category = 'marker' ORDER BY ts"), expected);
    let by_end =
        "SELECT name, json_extract(extdata, '$.unfinished') FROM regions WHERE category = 'marker' ORDER BY \"end\"";
    assert_eq!(run.sqlite(by_end), json!([["wide é", null], ["read", null], ["handed over", null], ["outer", 1]]));
    assert_eq!(
        run.perfetto("name", "thread WHERE name LIKE 'a %'"),
        json!([["a name far longer than the kernel allows"]])
    );
    run.assert_no_perfetto_errors();
}

#[test]
#[ignore = "needs the Python tools"]
fn the_python_package_works_across_a_fork() {
    const SCRIPT: &str = r#"
import nvtx, os

@nvtx.annotate(domain="app")
def work():
    nvtx.mark("tick", payload=3)

with nvtx.annotate("all"):
    for _ in range(1000):
        work()
    if os.fork() == 0:
        work()
        os._exit(0)
    os.wait()
nvtx.end_range(nvtx.start_range("last"))
"#;
    let scratch = Scratch::new();
    let run = scratch.record(ALL_FORMATS, &[&python(), "-c", SCRIPT]).complete();
    let columns =
        "name, count(*), max(extract_arg(arg_set_id, 'debug.domain')), sum(extract_arg(arg_set_id, 'debug.payload'))";
    let expected = json!([
        ["all", 1, null, null],
        ["last", 1, null, null],
        ["tick", 1001, null, 3003],
        ["work", 1001, "app", null]
    ]);
    assert_eq!(run.perfetto(columns, "slice WHERE category = 'marker' GROUP BY name"), expected);
}

#[test]
#[ignore = "needs the Python tools"]
fn calls_with_extended_payloads_pair_with_plain_ones() {
    let scratch = Scratch::new();
    let run = scratch.record(ALL_FORMATS, &[&nvtx_workload(), "payloads"]).complete();
    let expected = json!([["outer", 1], ["[payload]", 2], ["[payload]", 2], ["[payload]", 2]]);
    assert_eq!(run.perfetto("name, depth", "slice WHERE category = 'marker' ORDER BY ts"), expected);
    assert_eq!(run.sqlite("SELECT count(*), sum(unfinished) FROM kind_marker"), json!([[3, 0]]));
}
