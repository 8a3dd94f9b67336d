//! Machines with little room and few rights. Each test has a mount namespace of its own.

use std::process::Command;

use serde_json::json;

use crate::harness::{Run, Scratch};
use crate::support::{TRACEBUS, output_of, workload};

/// Runs a script in the scratch folder, with `tracebus` and the workloads `scenarios` and `deny` on its path.
fn confined(scratch: &Scratch, script: &str) -> Run {
    // Inside the namespace, the originals may be out of reach.
    let programs = [TRACEBUS.to_owned(), workload("scenarios"), workload("deny")];
    output_of(Command::new("install").arg("-Dt").arg(scratch.path("bin")).args(programs));
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-root-user", "--mount", "sh", "-ec", script]).current_dir(scratch.path(""));
    command
        .env("PATH", format!("{}:/usr/bin:/bin", scratch.path("bin").display()))
        .env("XDG_CACHE_HOME", scratch.path("cache"));
    scratch.finish("", command.output().unwrap())
}

/// Records onto a disk of this size, and copies what is there afterwards to `out`.
fn on_small_disk(scratch: &Scratch, size: &str, options: &str, pairs: u32) -> Run {
    let record = format!(
        "tracebus record -o disk/out --profile locks {options} -- sh -c 'scenarios pairs {pairs}; echo finished'"
    );
    confined(
        scratch,
        &format!("mkdir disk; mount -t tmpfs -o size={size} disk disk; trap 'cp -r disk/out .' EXIT; {record}"),
    )
}

#[test]
fn when_the_disk_fills_while_recording_the_program_finishes_and_the_message_says_what_was_kept() {
    let scratch = Scratch::new();
    let run = on_small_disk(&scratch, "128k", "", 300_000).expect(125);
    let run = run.says(&["INCOMPLETE", "No space left", "what came before was kept"]);
    assert_eq!(run.stdout, "finished\n");
    let kept = scratch.run("convert out -o kept --format none", &[]).expect(0).says(&["INCOMPLETE"]).summary();
    assert!(kept["kinds"]["lock.call"].as_u64().unwrap() > 0);
}

#[test]
fn when_the_disk_fills_while_exporting_the_capture_is_kept_and_no_half_file_is() {
    let scratch = Scratch::new();
    let run = on_small_disk(&scratch, "2m", "--format perfetto,sqlite,csv", 100_000).expect(0);
    let run = run.says(&["INCOMPLETE", "sqlite", "csv", "capture.tbus"]);
    assert_eq!(
        (&*run.stdout, scratch.path("out/trace.db").exists(), scratch.path("out/csv").exists()),
        ("finished\n", false, false)
    );
    assert_eq!(
        scratch.run("convert out -o kept --format none", &[]).complete().summary()["kinds"]["lock.call"],
        200_000
    );
}

#[test]
fn a_small_dev_shm_no_locked_memory_no_file_locks_and_a_read_only_home_do_no_harm() {
    let scratch = Scratch::new();
    let script = "mount -t tmpfs -o size=64k shm /dev/shm; mkdir home; mount -t tmpfs -o ro home home; ulimit -l 0
        export HOME=$PWD/home TMPDIR=$PWD; unset XDG_CACHE_HOME
        deny flock tracebus record -o out --format sqlite,perfetto,csv --set collectors.locks.mode=all -- scenarios pairs 50000";
    let run = confined(&scratch, script).complete();
    assert_eq!(run.sqlite("SELECT count(*) FROM kind_lock_held"), json!([[50_000]]));
}

#[test]
fn a_read_only_working_folder_is_refused_before_the_launch_with_the_remedy() {
    let scratch = Scratch::new();
    let script = "mkdir work; mount -t tmpfs -o ro work work; cd work; tracebus record -- echo ran";
    assert_eq!(confined(&scratch, script).expect(125).says(&["Read-only", "-o"]).stdout, "");
}

#[test]
fn no_output_and_no_socket_is_open_to_other_users_writes() {
    let scratch = Scratch::new();
    let script = "umask 0; mkdir tmp; export TMPDIR=$PWD/tmp
        tracebus record -o out --format perfetto,sqlite,csv -- sh -c 'find tmp cache out -mindepth 1 -maxdepth 1 ! -type l -perm /022'
        find out cache ! -type l -perm /022";
    assert_eq!(confined(&scratch, script).complete().stdout, "");
}

#[test]
fn a_program_can_lock_as_much_memory_as_it_can_alone() {
    // In a user namespace, not even root is above the limit.
    let outcome = |command: &str, megabytes: u32| {
        let run =
            confined(&Scratch::new(), &format!("ulimit -l 8192; {command} scenarios mlock {megabytes}")).expect(0);
        run.stdout.split_whitespace().map(|word| word.parse().unwrap()).collect::<Vec<i64>>()
    };
    let record = "tracebus record -o out --strict --profile locks --";
    let (alone, recorded) = (outcome("", 2), outcome(record, 2));
    assert!(alone[..2] == [0, 0] && recorded[..2] == [0, 0] && (recorded[2] - alone[2]).abs() < 1000, "{recorded:?}");
    assert_eq!([&outcome("", 8)[..2], &outcome(record, 8)[..2]], [[-1, libc::ENOMEM.into()]; 2]);
}
