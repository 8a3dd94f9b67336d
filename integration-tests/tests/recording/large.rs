//! Runs that take minutes in a debug build, or tens of gigabytes of disk. `scripts/test.sh large` runs them.

use std::process::Command;

use serde_json::json;
use tracebus_plugin_api::{Event, Kind, Shape, Type, Value};

use crate::harness::{Scratch, read_json};
use crate::support::{peak_megabytes, workload};

const MOST_MEGABYTES: f64 = 256.0;

fn record_in_flat_memory(scratch: &Scratch, options: &str, program: &[&str]) -> serde_json::Value {
    let peak = peak_megabytes(scratch.command(&format!("record -o out {options} --")).args(program));
    assert!(peak < MOST_MEGABYTES, "{peak} MB");
    read_json(&scratch.path("out/summary.json"))
}

#[test]
#[ignore = "large"]
fn a_hundred_million_events_are_recorded_and_exported_in_flat_memory() {
    let summary =
        record_in_flat_memory(&Scratch::new(), "--profile locks", &[&workload("scenarios"), "pairs", "33333334"]);
    assert_eq!((&summary["complete"], &summary["collectors"]["locks"]["events"]), (&json!(true), &json!(100_000_002)));
}

#[test]
#[ignore = "large"]
fn ten_million_launches_that_never_complete_are_counted_in_flat_memory() {
    let [program, records] = crate::gpu::cuda::stand_in();
    let summary = record_in_flat_memory(&Scratch::new(), "--profile gpu --format none", &[&program, &records, "stuck"]);
    assert_eq!(summary["collectors"]["gpu-dispatch"]["dropped"], 10_000_000);
}

#[test]
#[ignore = "large"]
fn a_trace_that_is_too_big_for_the_ui_comes_with_the_cut_to_use() {
    let scratch = Scratch::new();
    let run = scratch.record("--profile locks", &[&workload("scenarios"), "pairs", "3500000"]);
    run.complete().says(&["the UI holds about 10 M slices", "--split 5000000"]);
}

#[test]
#[ignore = "large"]
fn outputs_of_over_4_gib_are_whole() {
    const EVENTS: i64 = 44_000;
    let (scratch, text) = (Scratch::new(), "x".repeat(100_000));
    let run =
        scratch.export("--format perfetto,sqlite,csv --set exporters.perfetto.compression=none", |sink, thread| {
            let (kind, name) = (sink.kind(Kind::new("big", Shape::Slice).field("text", Type::Text)), sink.name("big"));
            (0..EVENTS).for_each(|at| sink.emit(kind, Event::span(thread, name, at, at + 1), &[Value::Text(&text)]));
        });
    for file in ["trace.pftrace", "trace.db", "csv/big.csv"] {
        assert!(run.folder.join(file).metadata().unwrap().len() > 4 << 30, "{file}");
    }
    let expected = json!([[EVENTS, EVENTS * (EVENTS - 1) / 2, 100_000]]);
    assert_eq!(run.sqlite("SELECT count(*), sum(start), min(length(text)) FROM kind_big"), expected);
    assert_eq!(
        run.perfetto("count(*), sum(ts), min(length(extract_arg(arg_set_id, 'debug.text')))", "slice"),
        expected
    );
    let lines = crate::support::output_of(Command::new("wc").arg("-l").arg(run.folder.join("csv/big.csv")));
    assert!(lines.starts_with(&format!("{} ", EVENTS + 1)));
}
