use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::json;

use crate::harness::{Scratch, eventually};
use crate::support::{TRACEBUS, workload};

const RECORD: &str = "record -o out --profile locks --format sqlite --";

/// Starts a recording in a process group of its own, and waits for the program's first line.
fn start(scratch: &Scratch, program: &[&str]) -> (Child, BufReader<ChildStdout>) {
    let mut command = scratch.command(RECORD);
    command.args(program).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    output.read_line(&mut String::new()).unwrap();
    (child, output)
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id() as i32)
}

#[test]
fn every_committed_event_survives_the_programs_death() {
    let scratch = Scratch::new();
    for (how, status) in [("kill", 137), ("segfault", 139), ("abort", 134), ("exit", 7)] {
        let run = scratch
            .record("--profile locks --format sqlite,perfetto", &[&workload("scenarios"), "die", how])
            .expect(status);
        let counts = run.sqlite(
            "SELECT name, count(*), count(json_extract(extdata, '$.unfinished')) FROM regions WHERE category LIKE 'lock.%' GROUP BY name",
        );
        assert_eq!(
            counts,
            json!([["mutex held", 1001, 1], ["pthread_mutex_lock", 1002, 1], ["pthread_mutex_unlock", 1000, 0]])
        );
        let open = "slice WHERE category = 'lock.call' AND extract_arg(arg_set_id, 'debug.unfinished')";
        assert_eq!(run.perfetto("name", open), json!([["pthread_mutex_lock"]]));
        assert_eq!((&run.summary()["complete"], &run.summary()["exit_status"]), (&json!(true), &json!(status)));
    }
}

#[test]
fn the_program_outlives_a_killed_recorder_and_the_partial_capture_converts() {
    let scratch = Scratch::new();
    let (mut recorder, mut output) = start(&scratch, &[&workload("scenarios"), "pause", "3000000"]);
    let convert = || scratch.run("convert out -o converted --force --format sqlite", &[]);
    eventually("the events are on disk", || {
        Some(convert()).is_some_and(|it| it.status == 0 && it.summary()["kinds"]["lock.call"] == 2000)
    });
    let mut input = recorder.stdin.take().unwrap();
    recorder.kill().and_then(|()| recorder.wait()).unwrap();

    // Far more than the buffer holds, so the program must give up waiting.
    writeln!(input).unwrap();
    let mut last = String::new();
    output.read_line(&mut last).unwrap();
    assert_eq!(last, "done\n");

    assert!(!scratch.path("out/capture.tbus").exists() && !scratch.path("out/summary.json").exists());
    let run = convert().expect(0).says(&["INCOMPLETE", "did not finish"]);
    assert_eq!(run.sqlite("SELECT count(*) FROM kind_lock_call"), json!([[2000]]));
    scratch.run("convert out/capture.tbus -o strict --strict", &[]).expect(1).says(&["did not finish"]);
}

#[test]
fn sigterm_to_the_recorder_or_its_group_ends_the_program_and_keeps_the_trace() {
    for whole_group in [false, true] {
        let scratch = Scratch::new();
        let (mut recorder, _output) = start(&scratch, &[&workload("scenarios"), "pause", "0"]);
        let _input = recorder.stdin.take();
        if whole_group { killpg(pid(&recorder), Signal::SIGTERM) } else { kill(pid(&recorder), Signal::SIGTERM) }
            .unwrap();
        let run = scratch.finish(RECORD, recorder.wait_with_output().unwrap()).expect(143);
        assert_eq!(run.sqlite("SELECT count(*) FROM kind_lock_call"), json!([[2000]]));
    }
}

#[test]
fn a_scheduler_that_sends_sigterm_and_then_sigkill_leaves_a_capture_that_converts() {
    let scratch = Scratch::new();
    let script = format!("trap '' TERM; exec {} pause 0", workload("scenarios"));
    let (mut recorder, _output) = start(&scratch, &["sh", "-c", &script]);
    let _input = recorder.stdin.take();
    killpg(pid(&recorder), Signal::SIGTERM).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(2));
    killpg(pid(&recorder), Signal::SIGKILL).unwrap();
    recorder.wait().unwrap();
    let run = scratch.run("convert out -o converted --format sqlite", &[]).expect(0).says(&["INCOMPLETE"]);
    assert_eq!(run.sqlite("SELECT count(*) FROM kind_lock_call"), json!([[2000]]));
}

#[test]
fn a_program_that_resets_and_raises_its_own_signal_ends_by_it() {
    let scratch = Scratch::new();
    let script = "trap 'trap - INT; kill -INT $$' INT; echo ready; while :; do sleep 0.05; done";
    let (recorder, _output) = start(&scratch, &["env", "--default-signal=INT", "sh", "-c", script]);
    kill(pid(&recorder), Signal::SIGINT).unwrap();
    assert_eq!(scratch.finish(RECORD, recorder.wait_with_output().unwrap()).expect(130).summary()["complete"], true);
}

#[test]
fn a_second_interrupt_ends_the_recording_of_a_program_that_ignores_them() {
    let scratch = Scratch::new();
    let script = format!("trap '' INT; exec {} pause 0 2>/dev/null", workload("scenarios"));
    let (mut recorder, _output) = start(&scratch, &["sh", "-c", &script]);
    let _input = recorder.stdin.take();
    for _ in 0..2 {
        kill(pid(&recorder), Signal::SIGINT).unwrap();
        // Signals of one number merge while they are pending.
        let status = || std::fs::read_to_string(format!("/proc/{}/status", recorder.id())).unwrap();
        eventually("the recorder has taken the signal", || status().contains("ShdPnd:\t0000000000000000"));
    }
    let run = scratch
        .finish(RECORD, recorder.wait_with_output().unwrap())
        .expect(130)
        .says(&["still running", "(scenarios)"]);
    assert_eq!(run.sqlite("SELECT count(*) FROM kind_lock_call"), json!([[2000]]));
}

#[test]
fn when_the_capture_cannot_grow_the_program_finishes_and_the_message_says_what_was_kept() {
    let scratch = Scratch::new();
    let program = format!("ulimit -S -f unlimited; {} pairs 300000; echo finished", workload("scenarios"));
    let script =
        format!("ulimit -S -f 64; exec '{TRACEBUS}' record -o out --profile locks --format none -- sh -c '{program}'");
    // The agent must already be in the cache, since it is larger than the limit.
    scratch.record("--profile locks", &["true"]).complete();
    std::fs::remove_dir_all(scratch.path("out")).unwrap();
    let output = std::process::Command::new("sh").args(["-c", &script]).current_dir(scratch.path("")).output().unwrap();
    let run = scratch.finish(RECORD, output).expect(125).says(&["INCOMPLETE", "what came before was kept"]);
    assert_eq!(run.stdout, "finished\n");
    let kept = scratch.run("convert out -o kept --format none", &[]).expect(0).summary();
    assert!(kept["kinds"]["lock.call"].as_u64().unwrap() > 0);
    assert_eq!(kept["kinds"], run.summary()["kinds"]);
}
