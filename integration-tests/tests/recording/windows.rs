//! Capture windows and the flight recorder, on `workloads/steps.c`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value as Json, json};

use crate::harness::{Run, Scratch, eventually};
use crate::support::{c_plugin, workload};

const OPTIONS: &str = "--format sqlite,perfetto --set collectors.locks.mode=all";

/// `settings` are those of `[capture]`, and `script` is the program's arguments.
fn options(settings: &str) -> String {
    settings.split_whitespace().fold(OPTIONS.to_owned(), |all, setting| format!("{all} --set capture.{setting}"))
}

fn record(scratch: &Scratch, options: &str, script: &str) -> Run {
    scratch.record(options, &[&[&*workload("steps")], &script.split(' ').collect::<Vec<_>>()[..]].concat())
}

/// The numbers of the steps whose marks are in the trace.
fn steps(run: &Run) -> Json {
    if run.summary()["complete"] == true {
        run.assert_no_perfetto_errors();
    }
    let rows = run.sqlite("SELECT name + 0 FROM samples WHERE category = 'marker' ORDER BY timestamp");
    rows.as_array().unwrap().iter().map(|row| row[0].clone()).collect()
}

fn count(run: &Run, kind: &str) -> i64 {
    run.summary()["kinds"][kind].as_i64().unwrap_or(0)
}

/// A recording of a program that does what it is told.
struct Live<'a> {
    scratch: &'a Scratch,
    recorder: Child,
    answers: BufReader<ChildStdout>,
}

impl<'a> Live<'a> {
    fn start(scratch: &'a Scratch, options: &str) -> Self {
        let mut command = scratch.command(&format!("record -o out --force {options} -- {}", workload("steps")));
        let mut recorder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(recorder.stdout.take().unwrap());
        eventually("the recording has begun", || scratch.path("out/capture.tbus.partial").exists());
        Live { scratch, recorder, answers }
    }

    /// Words in capitals go to `tracebus control`.
    fn run(&mut self, script: &str) {
        for word in script.split(' ') {
            if word.chars().all(char::is_uppercase) {
                self.scratch.run("control out", &[&word.to_lowercase()]).expect(0);
            } else {
                writeln!(self.recorder.stdin.as_ref().unwrap(), "{word}").unwrap();
                self.answers.read_line(&mut String::new()).unwrap();
            }
        }
    }

    fn so_far(&self) -> Run {
        self.scratch.convert("so-far", "", &[&"out"])
    }

    fn finish(self) -> Run {
        self.scratch.finish("-o out", self.recorder.wait_with_output().unwrap())
    }
}

#[test]
fn a_range_is_recorded_after_those_skipped_with_each_collector_alone() {
    let (scratch, script) = (Scratch::new(), "push step step step step step pop");
    let run = record(&scratch, &options("range=step skip=1 count=2"), script).complete();
    assert_eq!((steps(&run), count(&run, "lock.call"), count(&run, "tracebus.window")), (json!([1, 2]), 4, 2));
    assert_eq!(
        run.sqlite("SELECT name FROM regions WHERE category = 'marker' ORDER BY start"),
        json!([["long"], ["step"], ["step"]])
    );
    assert_eq!(run.perfetto("name", "thread WHERE tid > 0"), json!([["steps"]]));
    let run = record(&scratch, &format!("--profile locks {}", options("range=step skip=2 count=0")), script).complete();
    assert_eq!((count(&run, "marker"), count(&run, "lock.call"), count(&run, "lock.held")), (0, 6, 3));
}

#[test]
fn control_opens_and_ends_windows_and_the_trace_converts_meanwhile() {
    let scratch = Scratch::new();
    let mut live = Live::start(&scratch, &options("start=manual"));
    live.run("step push START START step hold STOP STOP");
    assert_eq!(steps(&live.so_far().expect(0)), json!([1]));
    live.run("step release pop sleep START step STOP step");
    scratch.run("control out dump", &[]).expect(1).says(&["no flight recorder", "capture.keep"]);
    let run = live.finish().complete();
    assert_eq!(steps(&run), json!([1, 3]));
    assert_eq!(steps(&scratch.convert("again", "", &[&"so-far"])), json!([1]), "the copy does not grow");
    // The range and the hold that cross a window's edge are whole.
    let whole = "SELECT sum(name = 'long'), sum(category = 'lock.held'), sum(extdata LIKE '%unfinished%') FROM regions";
    assert_eq!(run.sqlite(whole), json!([[1, 3, 0]]));
    scratch.run("control out start", &[]).expect(1).says(&["cannot control out", "no recording"]);
}

#[test]
fn control_stops_a_recording_that_began_at_once() {
    let scratch = Scratch::new();
    let mut live = Live::start(&scratch, OPTIONS);
    live.run("step STOP step");
    assert_eq!(steps(&live.finish().complete()), json!([0]));
}

#[test]
fn timed_windows_repeat_and_hold_exactly_what_happened_in_them() {
    let scratch = Scratch::new();
    let run =
        record(&scratch, &options("delay=250ms duration=250ms repeat=2"), &["step sleep"; 16].join(" ")).complete();
    let windows = run.sqlite("SELECT start, \"end\" FROM kind_tracebus_window ORDER BY start");
    let time = |window: usize, edge: usize| windows[window][edge].as_i64().unwrap();
    assert_eq!(windows.as_array().unwrap().len(), 2);
    assert!(
        [time(0, 1) - time(0, 0), time(1, 0) - time(0, 1), time(1, 1) - time(1, 0)].iter().all(|&ns| ns >= 249_000_000)
    );
    let outside = "SELECT count(*) FROM regions r WHERE category != 'tracebus.window' AND NOT EXISTS \
        (SELECT 1 FROM kind_tracebus_window w WHERE r.start <= w.\"end\" AND r.\"end\" >= w.start)";
    assert_eq!(run.sqlite(outside), json!([[0]]));
    assert!((2..12).contains(&steps(&run).as_array().unwrap().len()));
}

#[test]
fn each_window_of_a_range_ends_after_the_duration() {
    let (scratch, script) = (Scratch::new(), format!("push step {} step pop", ["sleep"; 12].join(" ")));
    let run = record(&scratch, &options("range=long count=0 duration=400ms"), &[&*script; 2].join(" ")).complete();
    assert_eq!(steps(&run), json!([0, 2]));
}

#[test]
fn a_pause_holds_for_the_process_and_may_be_repeated() {
    let scratch = Scratch::new();
    let script = "step pause pause step resume resume step pause step";
    let run = record(&scratch, OPTIONS, script).complete();
    assert_eq!((steps(&run), count(&run, "lock.call")), (json!([0, 2]), 4));
    assert_eq!(steps(&record(&scratch, &options("start=api"), script).complete()), json!([2]));
}

#[test]
fn plugins_follow_the_windows_without_knowing_of_them() {
    let scratch = Scratch::new();
    for place in ["TRACEBUS_IN_RECORDER", "TRACEBUS_IN_PROGRAM"] {
        scratch.write("plugin.toml", format!("plugins = [{:?}]", c_plugin(place)));
        let timed = "SELECT (SELECT count(*) FROM regions) + (SELECT count(*) FROM samples)";
        let run = record(&scratch, "--format sqlite --profile plugin.toml", "step");
        assert_ne!(run.sqlite(timed), json!([[0]]));
        let run = record(&scratch, "--format sqlite --profile plugin.toml --set capture.start=manual", "step");
        assert_eq!(run.sqlite(timed), json!([[0]]));
    }
}

#[test]
fn a_window_that_never_opens_is_no_success() {
    let scratch = Scratch::new();
    record(&scratch, &options("range=stpe"), "step").expect(0).says(&["INCOMPLETE", "a range named `stpe`"]);
    record(&scratch, &options("delay=1h"), "step").expect(0).says(&["INCOMPLETE", "capture.delay"]);
}

#[test]
fn settings_that_would_do_nothing_are_refused() {
    let scratch = Scratch::new();
    for (settings, advice) in [
        ("delay=5", "500ms"),
        ("keep_size=2MiB", "capture.keep"),
        ("skip=3", "capture.range"),
        ("repeat=2", "capture.duration"),
        ("start=api delay=1s", "no effect"),
        ("range=step dump_longer_than=1s", "capture.keep"),
    ] {
        record(&scratch, &options(settings), "step").expect(125).says(&[advice]);
    }
}

const LONG_AGO: &str = "sleep sleep sleep sleep sleep sleep sleep sleep sleep sleep sleep sleep sleep sleep sleep";

#[test]
fn the_flight_recorder_writes_only_the_time_before_a_dump() {
    let scratch = Scratch::new();
    let mut live = Live::start(&scratch, &options("keep=800ms"));
    live.run(&format!("push step {LONG_AGO} step DUMP DUMP"));
    assert_eq!(steps(&live.so_far().expect(0)), json!([1]));
    live.run("sleep step pop");
    let run = live.finish().complete();
    assert_eq!(steps(&run), json!([1]));
    assert_eq!(run.sqlite("SELECT count(*) FROM regions WHERE name IN ('long', 'main')"), json!([[2]]));
}

#[test]
fn the_flight_recorder_dumps_on_a_crash() {
    let scratch = Scratch::new();
    let run = record(&scratch, &options("keep=800ms"), &format!("step {LONG_AGO} step step crash")).expect(139);
    assert_eq!((steps(&run), count(&run, "lock.call")), (json!([1, 2]), 4));
}

#[test]
fn the_flight_recorder_dumps_when_a_range_is_slow_or_hangs() {
    let (scratch, options) = (Scratch::new(), options("keep=800ms range=step dump_longer_than=200ms"));
    let run = record(&scratch, &options, &format!("step {LONG_AGO} step slow {LONG_AGO} step")).complete();
    assert_eq!(steps(&run), json!([1, 2]));
    assert_eq!(run.sqlite("SELECT count(*) FROM regions WHERE name = 'step' AND duration > 300e6"), json!([[1]]));

    let live = Live::start(&scratch, &options);
    writeln!(live.recorder.stdin.as_ref().unwrap(), "hang").unwrap();
    eventually("the hang is dumped", || {
        Some(live.so_far()).is_some_and(|run| run.status == 0 && steps(&run) == json!([0]))
    });
    crate::support::output_of(std::process::Command::new("kill").arg(live.recorder.id().to_string()));
    live.finish().expect(143);
}

#[test]
fn a_flight_recorder_that_is_too_small_says_so() {
    let scratch = Scratch::new();
    let options = "--format none --profile locks --set capture.keep=1h --set capture.keep_size=1MiB";
    let run = scratch
        .record(options, &[&workload("locks"), "private", "1", "2000000"])
        .expect(0)
        .says(&["INCOMPLETE", "keep_size"]);
    assert!(std::fs::metadata(run.folder.join("capture.tbus")).unwrap().len() < 1_100_000);
    assert!((1..4_000_000).contains(&count(&run, "lock.call")));
}

#[test]
fn a_window_ends_with_the_process_that_held_it() {
    let (scratch, program) = (Scratch::new(), workload("steps"));
    let script = format!("{program} resume step; sleep 0.5; {program} step step resume step");
    let run = scratch.record(&options("start=api"), &["sh", "-c", &script]).complete();
    assert_eq!((steps(&run), count(&run, "tracebus.window")), (json!([0, 2]), 2));
}

#[test]
fn windows_that_the_flight_recorder_has_let_go_are_a_gap() {
    let script = format!("step {LONG_AGO}");
    record(&Scratch::new(), &options("keep=100ms range=step"), &script).expect(0).says(&["INCOMPLETE", "capture.keep"]);
}

#[test]
fn force_does_not_replace_a_recording_that_is_still_running() {
    let scratch = Scratch::new();
    let mut live = Live::start(&scratch, OPTIONS);
    scratch.record("", &["true"]).expect(125).says(&["still writing"]);
    scratch.run("convert out -o out --force", &[]).expect(1).says(&["still writing"]);
    live.run("step");
    assert_eq!(steps(&live.finish().complete()), json!([0]));
}
