use serde_json::json;

use crate::harness::Scratch;
use crate::support::{TRACEBUS, compile, workload};

const LOCKS: &str = "--profile locks --format sqlite,perfetto";

#[test]
fn fork_vfork_exec_and_spawn_lose_and_repeat_nothing() {
    let scratch = Scratch::new();
    let run = scratch.record(LOCKS, &[&workload("scenarios"), "tree"]).complete();
    let per_process = "SELECT count(*) FROM regions WHERE name = 'pthread_mutex_lock' GROUP BY pid ORDER BY 1";
    assert_eq!(run.sqlite(per_process), json!([[100], [100], [100], [100], [100], [200], [400]]));
    assert_eq!(run.sqlite("SELECT count(*), count(DISTINCT pid) FROM processes"), json!([[7, 7]]));
    assert_eq!(run.perfetto("count(*)", "slice WHERE name = 'pthread_mutex_unlock'"), json!([[1100]]));
    run.assert_no_perfetto_errors();
}

#[test]
fn work_in_a_grandchild_is_recorded_under_its_name() {
    let scratch = Scratch::new();
    let script = format!("sh -c '{} pairs 7; true' | cat", workload("scenarios"));
    let run = scratch.record(LOCKS, &["sh", "-c", &script]).complete();
    let owner = "slice s JOIN thread_track t ON s.track_id = t.id JOIN thread USING (utid) JOIN process p USING (upid) \
        WHERE s.name = 'pthread_mutex_lock'";
    assert_eq!(run.perfetto("p.name, count(*)", owner), json!([["scenarios", 7]]));
}

#[test]
fn python_workers_are_recorded_with_each_start_method() {
    let scratch = Scratch::new();
    scratch.write(
        "pool.py",
        "import multiprocessing, os\ndef work(): print(os.getpid(), flush=True)\nif __name__ == '__main__':\n  \
         for how in ('fork', 'spawn', 'forkserver'):\n    p = multiprocessing.get_context(how).Process(target=work); p.start(); p.join()\n",
    );
    let run = scratch.record("--format sqlite", &["python3", "pool.py"]).complete();
    let pids = run.stdout.split_whitespace().collect::<Vec<_>>().join(",");
    assert_eq!(run.sqlite(&format!("SELECT count(*) FROM processes WHERE pid IN ({pids})")), json!([[3]]));
}

#[test]
fn a_static_program_runs_and_is_named_as_unrecorded() {
    let (scratch, program) = (Scratch::new(), compile("scenarios", "static", &["-static"]));
    let program = program.to_str().unwrap();
    let run = scratch.record("", &[program, "pairs", "1"]).expect(0).says(&["INCOMPLETE", program, "not recorded"]);
    assert_eq!(run.perfetto("value", "stats WHERE severity = 'data_loss' AND value > 0"), json!([[1]]));
    scratch.record("--strict", &["sh", "-c", &format!("{program} pairs 1; true")]).expect(125).says(&[program]);
}

#[test]
fn a_child_with_a_cleared_environment_is_named() {
    let (scratch, program) = (Scratch::new(), workload("scenarios"));
    scratch.record("", &["env", "-i", &program, "pairs", "1"]).expect(0).says(&["INCOMPLETE", &program]);
}

#[test]
fn a_descendant_that_lives_on_is_named_and_left_alone() {
    let scratch = Scratch::new();
    let script = "(while [ -e keep ]; do sleep 0.1; done) >/dev/null 2>&1 & echo $!";
    scratch.write("keep", "");
    let run = scratch.record("", &["sh", "-c", script]).expect(0);
    let pid = run.stdout.trim().to_owned();
    assert!(std::path::Path::new("/proc").join(&pid).exists());
    run.says(&["still running", &pid]);
}

#[test]
fn a_descendant_that_ends_soon_after_is_waited_for() {
    let scratch = Scratch::new();
    let run =
        scratch.record(LOCKS, &["sh", "-c", &format!("(sleep 0.2; {} pairs 5) &", workload("scenarios"))]).complete();
    assert_eq!(run.summary()["kinds"]["lock.call"], 10);
}

#[test]
fn the_program_gets_the_process_state_that_it_would_have_had() {
    let scratch = Scratch::new();
    // The 28 standard signals of each mask; glibc keeps some higher ones for itself.
    let show = "umask; grep -E 'Sig(Blk|Ign)' /proc/self/status | cut -c 18-; ls /proc/self/fd";
    let run = |prefix: &str| {
        let script = format!("umask 002; trap '' HUP; {prefix} sh -c \"{show}\"");
        crate::support::output_of(std::process::Command::new("sh").args(["-c", &script]).current_dir(scratch.path("")))
    };
    assert_eq!(run(&format!("'{TRACEBUS}' record -o out --")), run(""));
}

#[test]
fn limits_on_address_space_and_file_size_do_no_harm() {
    let scratch = Scratch::new();
    let limited = |limit: &str| {
        scratch
            .record(LOCKS, &["sh", "-c", &format!("ulimit {limit}; exec {} pairs 5", workload("scenarios"))])
            .expect(0)
    };
    assert_eq!(limited("-v 500000").complete().summary()["kinds"]["lock.call"], 10);
    limited("-f 8").says(&["not recorded"]);
}

#[test]
fn an_ignored_sigpipe_stays_ignored() {
    let scratch = Scratch::new();
    let show = "grep SigIgn /proc/self/status";
    let script = format!("trap '' PIPE; {show}; '{}' record -o out -- {show}", crate::support::TRACEBUS);
    let output =
        crate::support::output_of(std::process::Command::new("sh").args(["-c", &script]).current_dir(scratch.path("")));
    let lines: Vec<_> = output.lines().collect();
    assert!(lines.len() == 2 && lines.iter().all(|line| line.ends_with("1000")), "{output}");
}

#[test]
fn a_program_with_address_sanitizer_runs_and_is_recorded() {
    let program = crate::support::compile("locks", "locks-asan", &["-fsanitize=address"]);
    let scratch = Scratch::new();
    let run = scratch.record("--profile locks", &[program.to_str().unwrap(), "private", "2", "10"]).complete();
    assert_eq!(run.summary()["kinds"]["lock.held"], 20);
}

#[test]
fn looking_up_libraries_with_the_static_ldconfig_is_no_gap() {
    Scratch::new()
        .record("", &["sh", "-c", "/sbin/ldconfig -p > /dev/null"])
        .complete()
        .says(&["ldconfig", "is static"]);
}

#[test]
fn the_life_of_a_thread_ends_before_that_of_the_program_that_it_becomes() {
    let scratch = Scratch::new();
    let run = scratch.record("--profile gpu --format sqlite", &["env", "env", "true"]).complete();
    let lives = "SELECT count(*), min(start >= before) FROM (SELECT start, lag(\"end\") OVER (ORDER BY start) AS before FROM kind_thread)";
    assert_eq!(run.sqlite(lives), json!([[3, 1]]));
}
