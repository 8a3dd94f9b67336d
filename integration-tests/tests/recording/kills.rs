//! The program, the recorder or both are killed at random moments: while starting, recording and exporting.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{Scratch, eventually};
use crate::support::workload;

const MOMENTS: u64 = 200;
const AT_ONCE: u64 = 4;
/// As in the workload.
const MUTEXES: u64 = 4096;

/// The pid, each thread's count, and whether the program is done.
fn progress(scratch: &Scratch) -> [u64; 4] {
    let bytes = std::fs::read(scratch.path("progress")).unwrap();
    std::array::from_fn(|at| u64::from_ne_bytes(bytes.as_chunks().0[at]))
}

fn is_running(pid: u64) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat"))
        .is_ok_and(|line| line.contains("(numbered)") && !line.contains(") Z"))
}

/// The number of lock calls of each thread, after checking that they follow each other from the first.
fn calls_in_order(scratch: &Scratch, seed: u64) -> Option<Vec<u64>> {
    let run = scratch.run("convert out -o converted --force --format csv", &[]);
    let has_capture = ["out/capture.tbus", "out/capture.tbus.partial"].iter().any(|it| scratch.path(it).exists());
    assert_eq!(run.status == 0, has_capture, "seed {seed}: {}", run.stderr);
    let mut threads = BTreeMap::<String, Vec<(i64, u64)>>::new();
    let rows = if scratch.path("converted/csv/lock.call.csv").exists() { run.csv("lock.call") } else { Vec::new() };
    for row in rows.iter().filter(|row| row["Name"] == "pthread_mutex_lock") {
        let call = (row["Start_Timestamp"].parse().unwrap(), u64::from_str_radix(&row["lock"][2..], 16).unwrap());
        threads.entry(row["Thread_Id"].clone()).or_default().push(call);
    }
    let mut counts: Vec<_> = threads
        .into_values()
        .map(|mut calls| {
            calls.sort_unstable();
            let expected = (0..).map(|number| calls[0].1 + 64 * (number % MUTEXES));
            assert!(
                calls.iter().zip(expected).all(|(call, lock)| call.1 == lock),
                "seed {seed}: a call is missing or repeated"
            );
            (calls[0].1, calls.len() as u64)
        })
        .collect();
    counts.sort_unstable();
    has_capture.then(|| counts.into_iter().map(|(_, count)| count).collect())
}

/// Returns the number of calls that were recovered after the recorder's death.
fn kill_once(seed: u64) -> u64 {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(seed));
    let (kills_program, kills_recorder) = [(true, false), (false, true), (true, true)][seed as usize % 3];
    scratch.write("progress", [0; 32]);
    let mut command = scratch.command("record -o out --profile locks --format perfetto,sqlite --");
    command.args([&workload("numbered"), "progress", "400"]).stdout(Stdio::null()).stderr(Stdio::null());
    let mut recorder = command.spawn().unwrap();
    // A quarter of the moments fall into the start.
    std::thread::sleep(Duration::from_micros(random.u64(..if seed.is_multiple_of(4) { 40_000 } else { 900_000 })));
    // What is on disk by now must survive.
    let flushed = std::fs::read(scratch.path("out/capture.tbus.partial")).unwrap_or_default();
    if kills_recorder {
        recorder.kill().unwrap();
    }
    if kills_program && is_running(progress(&scratch)[0]) {
        _ = kill(Pid::from_raw(progress(&scratch)[0] as i32), Signal::SIGKILL);
    }
    eventually("the recorder has ended", || recorder.try_wait().unwrap().is_some());
    let counts = calls_in_order(&scratch, seed);
    eventually("the program has ended", || !is_running(progress(&scratch)[0]));
    let [pid, first, second, done] = progress(&scratch);
    assert!(kills_program || pid == 0 || done == 1, "seed {seed}: the program did not finish");

    // A call is committed just before it is counted.
    let (recorded, made) = (counts.iter().flatten().sum::<u64>(), first + second);
    assert!(recorded <= made + 2, "seed {seed}: {recorded} calls of {made}");
    if scratch.path("out/summary.json").exists() || !kills_recorder {
        assert!(recorded >= made, "seed {seed}: {recorded} calls of {made}");
        let whole = ["trace.pftrace", "trace.db", "capture.tbus"].map(|file| scratch.path("out").join(file).exists());
        assert_eq!(whole, [true; 3], "seed {seed}");
        return 0;
    }
    if flushed.len() > 12 {
        let earlier = Scratch::new();
        earlier.write("out/capture.tbus.partial", flushed);
        assert!(calls_in_order(&earlier, seed).iter().flatten().sum::<u64>() <= recorded, "seed {seed}");
    }
    recorded
}

#[test]
fn two_hundred_kills_leave_no_hang_and_no_event_repeated_or_invented() {
    let recovered: u64 = std::thread::scope(|scope| {
        let share = |first| scope.spawn(move || (first..MOMENTS).step_by(AT_ONCE as usize).map(kill_once).sum::<u64>());
        (0..AT_ONCE).map(share).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert!(recovered > 0);
}

#[test]
fn a_program_that_overwrites_the_shared_memory_cannot_harm_the_recorder() {
    let scratch = Scratch::new();
    let noticed = (0..40).filter(|seed| {
        let run = scratch.record(
            "--profile locks --format perfetto,sqlite,csv",
            &[&workload("numbered"), "scribble", &seed.to_string()],
        );
        assert!(
            run.status == 0 && run.stdout == "done\n" && !run.stderr.contains("panicked"),
            "seed {seed}: {}",
            run.stderr
        );
        run.summary()["complete"] == false
    });
    assert!(noticed.count() > 0);
}
