use serde_json::json;

use crate::harness::{ALL_FORMATS, Run, Scratch};
use crate::support::{compile, workload};

/// Each series in Perfetto, with its thread's name, its peak, and the area under it in unit-seconds.
const SERIES: &str = "(
    SELECT track.name AS series, thread.name AS thread, max(value) AS peak, total(value * dur) / 1e9 AS area
    FROM (SELECT *, lead(ts) OVER (PARTITION BY track_id ORDER BY ts) - ts AS dur FROM counter) point
    JOIN track ON track.id = point.track_id
    LEFT JOIN thread_counter_track own ON own.id = track.id LEFT JOIN thread USING (utid) GROUP BY track.id)";

fn record(scratch: &Scratch, options: &str, program: &[&str]) -> Run {
    scratch.write("counters.toml", "[collectors.threads]\n[collectors.counters]\n[exporters.perfetto]");
    scratch.record(&format!("--profile counters.toml {options}"), program)
}

#[track_caller]
fn assert_within(run: &Run, expected: &[(&str, Option<&str>, &str, std::ops::Range<f64>)]) {
    let rows = run.perfetto("series, thread, json_object('peak', peak, 'area', area)", SERIES);
    for (series, thread, measure, range) in expected {
        let matching = rows.as_array().unwrap().iter().filter(|row| row[0] == *series && row[1] == json!(thread));
        let sum: f64 = matching.map(|row| row[2][measure].as_f64().unwrap()).sum();
        assert!(range.contains(&sum), "{measure} of {series} {thread:?} is {sum}, not in {range:?}\n{rows}");
    }
}

#[test]
fn known_amounts_of_work_show_on_their_threads_and_their_process() {
    let scratch = Scratch::new();
    let script = format!("{} jobs; true", workload("counters"));
    let run = record(&scratch, ALL_FORMATS, &["sh", "-c", &script]).complete();
    const MIB: f64 = 1048576.0;
    assert_within(
        &run,
        &[
            ("thread.cpu", Some("spinner"), "area", 29.0..32.0),
            ("thread.faults.minor", Some("toucher"), "area", 16000.0..17000.0),
            ("thread.io.written", Some("writer"), "area", 99.9 * MIB..100.1 * MIB),
            ("thread.switches.voluntary", Some("napper"), "area", 300.0..600.0),
            ("thread.io.written", Some("spinner"), "area", 0.0..1.0),
            ("process.cpu", None, "area", 30.0..200.0),
            ("process.faults.minor", None, "area", 16384.0..20000.0),
            ("process.switches.voluntary", None, "area", 400.0..2000.0),
            ("process.io.written", None, "peak", 1e6..f64::MAX),
            ("process.memory.resident", None, "peak", 64.0 * MIB..100.0 * MIB),
            ("system.cpu", None, "area", 25.0..f64::MAX),
            ("system.network.loopback", None, "area", 1e7..f64::MAX),
        ],
    );
    run.assert_no_perfetto_errors();
    let points = run.perfetto("count(*)", "counter JOIN track ON track.id = track_id WHERE name GLOB '*.cpu'");
    assert_eq!(run.sqlite("SELECT count(value) FROM kind_counters_cpu"), points);
    assert_eq!(json!([[run.csv("counters.cpu").len()]]), points);
}

#[test]
fn idle_and_short_threads_get_no_tracks_and_busy_ones_only_so_many() {
    let (scratch, program) = (Scratch::new(), workload("counters"));
    for arguments in [["idle", "1000"], ["short", "5000"]] {
        let run = record(&scratch, "", &[&program, arguments[0], arguments[1]]).complete();
        let others = format!("{SERIES} WHERE thread != 'counters' OR peak = 0");
        assert_eq!(run.perfetto("series, thread", &others), json!([]));
    }
    let run = record(&scratch, "--set collectors.counters.max_threads=2", &[&program, "spin", "3"]);
    let run = run.complete().says(&["raise collectors.counters.max_threads"]);
    assert_eq!(run.perfetto("count(DISTINCT utid)", "thread_counter_track"), json!([[2]]));
}

#[test]
fn a_static_program_has_counters_too() {
    let scratch = Scratch::new();
    let program = compile("counters", "counters-static", &["-static"]);
    let run = record(&scratch, "", &[program.to_str().unwrap(), "spin", "1"]).expect(0);
    assert_within(&run, &[("thread.cpu", Some("spinner"), "area", 29.0..32.0)]);
}

#[test]
fn perf_events_count_the_whole_tree_and_nothing_of_the_recorder() {
    let scratch = Scratch::new();
    let options = r#"--set collectors.counters.events=["task-clock","page-faults"]"#;
    let script = format!("{0} jobs & {0} jobs; wait", workload("counters"));
    let run = record(&scratch, options, &["sh", "-c", &script]).complete();
    assert_within(
        &run,
        &[("perf.page-faults", None, "area", 32768.0..35000.0), ("perf.task-clock", None, "area", 0.55e9..1e10)],
    );
}

#[test]
fn hardware_counters_are_counted_or_noted_and_an_error_only_if_chosen() {
    let scratch = Scratch::new();
    let usual = record(&scratch, "", &["true"]).complete();
    let counted = usual.perfetto("count(*)", "counter_track WHERE name = 'perf.cycles'") == json!([[1]]);
    assert_eq!(usual.stderr.contains("no hardware counters: "), !counted, "{}", usual.stderr);
    let chosen = record(&scratch, r#"--set collectors.counters.events=["cycles"]"#, &["true"]);
    assert_eq!(
        (chosen.status, chosen.stderr.contains("cannot count perf.cycles")),
        if counted { (0, false) } else { (125, true) }
    );
    record(&scratch, "--set collectors.counters.period_ms=0", &["true"]).expect(125).says(&["the least is 10"]);
}

#[test]
fn counters_stay_inside_a_window() {
    let scratch = Scratch::new();
    let run = record(&scratch, "--set capture.delay=1s --set capture.duration=1s", &["sleep", "3"]).complete();
    let memory = "counter JOIN track ON track.id = track_id WHERE name = 'process.memory.resident'";
    assert_eq!(run.perfetto("count(*) BETWEEN 1 AND 11, max(ts) - min(ts) <= 1e9", memory), json!([[1, 1]]));
}
