use serde_json::json;

use crate::harness::{ALL_FORMATS, Run, Scratch};
use crate::support::workload;

fn record(scratch: &Scratch, profile: &str, scenario: &[&str]) -> Run {
    scratch.record(&format!("--profile {profile} --format sqlite"), &[&[&*workload("scenarios")], scenario].concat())
}

const COUNTS: &str = "SELECT name, count(*) FROM regions WHERE name LIKE '%mutex%' GROUP BY name";

fn pairs(count: u64) -> serde_json::Value {
    json!([["mutex held", count], ["pthread_mutex_lock", count], ["pthread_mutex_unlock", count]])
}

#[test]
fn four_threads_of_1000_pairs_give_4000_of_each_call_in_every_format() {
    let scratch = Scratch::new();
    let run = scratch
        .record(&format!("--profile locks {ALL_FORMATS}"), &[&workload("locks"), "shared", "4", "1000"])
        .complete();
    assert_eq!(run.sqlite(COUNTS), pairs(4000));
    assert_eq!(run.perfetto("name, count(*)", "slice WHERE name LIKE '%mutex%' GROUP BY name"), pairs(4000));
    let calls = run.csv("lock.call");
    assert_eq!((calls.len(), calls.iter().filter(|row| row["Name"] == "pthread_mutex_lock").count()), (8004, 4000));
    assert_eq!(run.csv("lock.held").len(), 4000);
    run.assert_no_perfetto_errors();

    let threads = json!([["locks"], ["worker-0"], ["worker-1"], ["worker-2"], ["worker-3"]]);
    assert_eq!(run.sqlite("SELECT name FROM threads ORDER BY name"), threads);
    assert_eq!(run.perfetto("name", "thread WHERE tid != 0 ORDER BY name"), threads);
    assert_eq!(run.sqlite("SELECT count(DISTINCT lock) FROM kind_lock_call WHERE name LIKE '%mutex%'"), json!([[1]]));
    let total = run.sqlite("SELECT sum(start % 1000003), sum(duration) FROM regions");
    assert_eq!(run.perfetto("sum(ts % 1000003), sum(dur)", "slice WHERE name NOT IN ('released', 'acquired')"), total);
}

#[test]
fn holds_of_one_mutex_never_overlap() {
    let scratch = Scratch::new();
    let run =
        scratch.record("--profile locks --format sqlite", &[&workload("locks"), "shared", "4", "20000"]).complete();
    // The clocks of two processors may differ a little.
    let overlaps = "SELECT count(*) FROM (SELECT start, lag(\"end\") OVER (ORDER BY start) AS last FROM kind_lock_held) WHERE start < last - 1000";
    assert_eq!(run.sqlite(overlaps), json!([[0]]));
}

#[test]
fn the_default_mode_records_only_the_wait_and_the_hold_after_it() {
    let scratch = Scratch::new();
    let run = record(&scratch, "default", &["contend"]).complete().says(&["most contended locks", "1 wait "]);
    let calls = "SELECT c.name, t.name, contended, duration >= 50e6 FROM kind_lock_call c JOIN threads t USING (tid)";
    assert_eq!(run.sqlite(calls), json!([["pthread_mutex_lock", "waiter", 1, 1]]));
    assert_eq!(run.sqlite("SELECT duration >= 20e6, unfinished FROM kind_lock_held"), json!([[1, 0]]));
}

#[test]
fn a_condition_wait_is_neither_holding_nor_contention_and_can_be_cancelled() {
    let scratch = Scratch::new();
    let run = record(&scratch, "locks", &["cancel"]).complete();
    let wait = "SELECT unfinished, contended, (SELECT count(*) FROM kind_lock_held h WHERE h.tid = c.tid AND h.\"end\" > c.start) \
        FROM kind_lock_call c WHERE name = 'pthread_cond_wait'";
    assert_eq!(run.sqlite(wait), json!([[1, null, 0]]));
    record(&scratch, "default", &["cancel"]).complete();
}

#[test]
fn recursive_checking_and_robust_mutexes_behave_as_they_do_alone() {
    let scratch = Scratch::new();
    record(&scratch, "default", &["special"]).complete();
    let run = record(&scratch, "locks", &["special"]).complete();
    let results =
        [libc::EDEADLK, libc::EBUSY, libc::EPERM, libc::EOWNERDEAD, libc::ENOTRECOVERABLE, libc::ENOTRECOVERABLE];
    assert_eq!(
        run.sqlite("SELECT result FROM kind_lock_call WHERE result ORDER BY start"),
        json!(results.map(|it| [it]))
    );
    // The recursive mutex is one hold, and the robust one's first owner never let go.
    assert_eq!(run.sqlite("SELECT unfinished FROM kind_lock_held ORDER BY start"), json!([[0], [0], [1], [0]]));
}

#[test]
fn locks_in_constructors_and_thread_key_destructors_are_recorded() {
    assert_eq!(record(&Scratch::new(), "locks", &["edges"]).complete().sqlite(COUNTS), pairs(50));
}

#[test]
fn libraries_can_be_loaded_in_a_loop_beside_read_write_locks() {
    let scratch = Scratch::new();
    record(&scratch, "default", &["loading", "200"]).complete();
    let run = record(&scratch, "locks", &["loading", "200"]).complete();
    let holds = json!([["read lock held", 400], ["write lock held", 400]]);
    assert_eq!(run.sqlite("SELECT name, count(*) FROM kind_lock_held GROUP BY name"), holds);
}

#[test]
fn thousands_of_threads_are_all_recorded() {
    let scratch = Scratch::new();
    for (scenario, count) in [("brief", 50_000), ("crowd", 1000)] {
        record(&scratch, "default", &[scenario, &count.to_string()]).complete();
        let run = record(&scratch, "locks", &[scenario, &count.to_string()]).complete();
        assert_eq!(run.sqlite(COUNTS), pairs(count));
        assert_eq!(run.sqlite("SELECT count(*), sum(unfinished) FROM kind_thread"), json!([[count + 1, 0]]));
    }
}

#[test]
fn a_full_buffer_stalls_the_program_and_loses_nothing() {
    let scratch = Scratch::new();
    let run =
        record(&scratch, "locks --set capture.buffer=32KiB", &["flood", "100000"]).complete().says(&["threads waited"]);
    assert_eq!(run.sqlite(COUNTS), pairs(100_100));
}

#[test]
fn when_dropping_written_plus_dropped_is_emitted_and_the_slow_thread_survives() {
    let scratch = Scratch::new();
    let run = record(&scratch, "locks --set capture.buffer=32KiB --set capture.on_full=drop", &["flood", "1000000"]);
    let run = run.expect(0).says(&["INCOMPLETE", "capture.buffer"]);
    let locks = &run.summary()["collectors"]["locks"];
    // Each pair has a hold, and one thread is started and joined. If a thread's last records were dropped, what was
    // open then is counted, and also shown as unfinished.
    let open = "SELECT count(*) FROM regions WHERE category != 'thread' AND json_extract(extdata, '$.unfinished')";
    let whole = locks["events"].as_u64().unwrap() - run.sqlite(open)[0][0].as_u64().unwrap();
    assert_eq!(whole + locks["dropped"].as_u64().unwrap(), 3 * 1_000_100 + 2);
    let slow = "SELECT count(*) FROM kind_lock_call JOIN threads t USING (tid) WHERE t.name = 'slow'";
    assert_eq!(run.sqlite(slow), json!([[200]]));
    assert_eq!(run.sqlite("SELECT complete, dropped FROM tracebus_summary"), json!([[0, locks["dropped"]]]));
}

#[test]
#[ignore = "needs jemalloc and tcmalloc"]
fn programs_run_under_a_preloaded_allocator() {
    let scratch = Scratch::new();
    for allocator in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let [_, run] = ["default", "locks"].map(|profile| {
            let words = format!("record -o out --force --profile {profile} --format sqlite --");
            let mut command = scratch.command(&words);
            command.env("LD_PRELOAD", allocator).args([&workload("locks"), "shared", "4", "1000"]);
            scratch.finish(&words, command.output().unwrap()).complete()
        });
        assert!(!run.stderr.contains("cannot be preloaded"), "{}", run.stderr);
        assert_eq!(
            run.sqlite("SELECT count(*) FROM kind_lock_call GROUP BY lock ORDER BY 1 DESC LIMIT 1"),
            json!([[8000]])
        );
    }
}

#[test]
fn a_hold_that_another_thread_ends_lasts_until_that_unlock() {
    let scratch = Scratch::new();
    let run = scratch.record("--profile locks --format sqlite", &[&workload("scenarios"), "handover", "3"]).complete();
    let joined = "SELECT count(*), sum(h.unfinished) FROM kind_lock_held h JOIN kind_lock_call c \
        ON c.start = h.\"end\" AND c.tid != h.tid AND c.name = 'pthread_mutex_unlock'";
    assert_eq!(run.sqlite(joined), json!([[3, 0]]));
}
