use serde_json::{Value as Json, json};

use crate::harness::{Run, Scratch, eventually};
use crate::support::{built, compile, workload};

fn record(scratch: &Scratch, profile: &str, scenario: &str) -> Run {
    scratch.record(&format!("--profile {profile} --format perfetto,sqlite"), &[&workload("primitives"), scenario])
}

#[test]
fn every_function_behaves_as_it_does_alone_and_is_recorded() {
    let scratch = Scratch::new();
    record(&scratch, "default", "each").complete();
    let run = record(&scratch, "locks", "each").complete();
    let names = run.sqlite("SELECT DISTINCT name FROM regions");
    // Other tests call the rest.
    let elsewhere = "pthread_mutex_lock pthread_mutex_trylock pthread_cond_wait cnd_wait pthread_create pthread_join";
    for (function, _) in tracebus_agent::protocol::locks::FUNCTIONS {
        let is_there = names.as_array().unwrap().contains(&json!([function]));
        assert_eq!(is_there, !elsewhere.split(' ').any(|name| name == *function), "{function}");
    }
    let holds =
        json!([["mutex held", 5, 0], ["read lock held", 1, 0], ["spin lock held", 1, 0], ["write lock held", 1, 0]]);
    assert_eq!(run.sqlite("SELECT name, count(*), sum(unfinished) FROM kind_lock_held GROUP BY name"), holds);
}

#[test]
fn a_wait_on_each_kind_of_lock_has_both_stacks_the_holder_and_an_arrow() {
    let scratch = Scratch::new();
    for profile in ["default", "locks"] {
        let run = record(&scratch, profile, "waits").complete();
        let waits = "SELECT name, lock_name, contended, holder_tid = pid, stack LIKE '%;waiter%', \
            holder_stack LIKE '%;main;holder%' FROM kind_lock_call WHERE stack IS NOT NULL ORDER BY start";
        let expected = json!([
            ["pthread_mutex_lock", "mutex", 1, 1, 1, 1],
            ["pthread_rwlock_wrlock", "rwlock", 1, 1, 1, 1],
            ["pthread_spin_lock", "spin", 1, 1, 1, 1],
            ["sem_wait", "semaphore", 1, 1, 1, 1],
            ["mtx_lock", "c11", 1, 1, 1, 1],
            ["futex_wait", "futex", 1, 1, 1, 1],
            ["sem_wait", "signal_only", null, 1, 1, 1],
        ]);
        assert_eq!(run.sqlite(waits), expected);
        let arrows = "flow JOIN slice o ON o.id = slice_out JOIN slice i ON i.id = slice_in \
            WHERE o.track_id != i.track_id AND o.ts <= i.ts GROUP BY o.name, i.name";
        assert_eq!(run.perfetto("o.name, i.name, count(*)", arrows), json!([["released", "acquired", 7]]));
        run.assert_no_perfetto_errors();
        assert_eq!(scratch.view("locks")["contended_locks"], 6);
    }
}

#[test]
fn a_release_that_lets_in_two_readers_caused_both_waits() {
    let scratch = Scratch::new();
    let run = record(&scratch, "default", "readers").complete();
    assert_eq!(run.perfetto("count(*)", "flow"), json!([[2]]));
    let caused = "SELECT (SELECT sum(caused) FROM kind_lock_release WHERE tid = pid) = \
        (SELECT sum((SELECT min(timestamp) FROM kind_lock_release) - start) FROM kind_lock_call WHERE contended)";
    assert_eq!(run.sqlite(caused), json!([[1]]));
}

#[test]
fn a_reused_address_is_a_new_lock_named_after_where_it_was_made() {
    let scratch = Scratch::new();
    let run = record(&scratch, "default", "reuse").complete();
    let locks = "SELECT count(DISTINCT lock), count(DISTINCT lock_id), group_concat(lock_name, ', ') \
        FROM (SELECT * FROM kind_lock_call ORDER BY start)";
    let names = "mutex made in make_first, mutex made in make_second, mutex taken in take, mutex taken in take";
    assert_eq!(run.sqlite(locks), json!([[1, 4, names]]));
    assert_eq!(scratch.view("locks")["contended_locks"], 4);
}

#[test]
fn a_library_at_the_address_of_an_unloaded_one_has_locks_and_names_of_its_own() {
    let library = |name| built("guest", &format!("guest-{name}.so"), &["-shared", "-fPIC", &format!("-DNAME={name}")]);
    let (scratch, [a, b]) = (Scratch::new(), ["a", "b"].map(library));
    let run = scratch.record("--format sqlite", &[&workload("scenarios"), "guests", &a, &a, &b, &a]).complete();
    assert_eq!(run.stdout.lines().nth(1), run.stdout.lines().nth(2), "the address is reused");
    let waits =
        "SELECT lock_name, substr(holder_stack, instr(holder_stack, 'hold_'), 6) FROM kind_lock_call ORDER BY start";
    let [a, b] = [["lock_a", "hold_a"], ["lock_b", "hold_b"]];
    assert_eq!(run.sqlite(waits), json!([a, a, b, a]));
    assert_eq!(scratch.view("locks")["contended_locks"], 4);
}

#[test]
fn names_stacks_and_memory_are_known_after_the_first_thread_has_exited() {
    let scratch = Scratch::new();
    let run = scratch.record("--format sqlite", &[&workload("scenarios"), "outlive"]).complete();
    let waits = "SELECT lock_name, stack LIKE '%;hold_slowly%' FROM kind_lock_call WHERE contended";
    assert_eq!(run.sqlite(waits), json!([["mutex", 1]]));
    assert_eq!(run.sqlite("SELECT max(value) > 500000 FROM kind_counters_memory"), json!([[1]]));
}

#[test]
fn threads_that_park_in_a_queue_blame_the_holder_and_not_the_one_before_them() {
    let scratch = Scratch::new();
    let run = record(&scratch, "default", "parked").complete();
    let waits = "SELECT count(DISTINCT lock), count(DISTINCT lock_id), sum(holder_tid = pid) FROM kind_lock_call WHERE contended";
    assert_eq!(run.sqlite(waits), json!([[2, 1, 2]]));
}

#[test]
fn a_semaphore_wait_can_be_cancelled() {
    let scratch = Scratch::new();
    let run = record(&scratch, "default", "cancel").complete();
    assert_eq!(run.sqlite("SELECT name, unfinished, contended FROM kind_lock_call"), json!([["sem_wait", 1, null]]));
}

#[test]
fn the_slow_holder_ranks_first_and_is_named_in_c_cpp_and_rust() {
    let programs = [
        ("slow_holder", "ledger", "slow_audit"),
        ("slow_holder.cpp", "mutex taken in Bank::", "Bank::slow_audit()"),
        ("slow_holder.rs", "futex taken in slow_holder::Bank::", "slow_holder::Bank::slow_audit"),
    ];
    for (source, lock, function) in programs {
        let program = compile(source, &format!("{source}-debug"), &["-g"]);
        for profile in ["default", "locks"] {
            let scratch = Scratch::new();
            scratch.record(&format!("--profile {profile} --format none"), &[program.to_str().unwrap()]).complete();
            let (answer, text) = (scratch.view("locks"), scratch.run("report out --view locks", &[]).expect(0).stdout);
            let first = &answer["locks"][0];
            assert!(first["name"].as_str().unwrap().starts_with(lock), "{text}");
            assert_eq!(first["holders"][0]["function"], function, "{text}");
            assert!(text.contains(&format!("{function} (slow_holder.")), "{text}");
            assert!(first["p99_ns"].as_u64() > Some(5_000_000) && first["waits"].as_u64() > Some(5), "{text}");
            let is_measured = profile == "locks" && !source.ends_with("rs");
            assert_eq!(first["held_share"].as_f64().map(|share| share > 0.2), is_measured.then_some(true), "{text}");
        }
    }
}

/// What each thread of each cycle waits for.
fn deadlocks(profile: &str, scenario: &str) -> (Json, Run, Scratch) {
    let scratch = Scratch::new();
    let run = record(&scratch, profile, scenario).expect(137);
    let answer = scratch.view("locks");
    let cycles = answer["deadlocks"].as_array().unwrap().iter().map(|cycle| {
        let steps = cycle.as_array().unwrap();
        (0..steps.len()).for_each(|at| assert_eq!(steps[at]["holder_tid"], steps[(at + 1) % steps.len()]["tid"]));
        let words = steps.iter().map(|step| step["waits_for"].as_str().unwrap().trim_end_matches(char::is_numeric));
        words.collect::<std::collections::BTreeSet<_>>()
    });
    (json!(cycles.collect::<Vec<_>>()), run, scratch)
}

#[test]
fn a_deadlock_is_reported_as_a_cycle_and_blocked_threads_as_unfinished() {
    let (cycles, run, scratch) = deadlocks("default", "mutexes");
    assert_eq!(cycles, json!([["mutex", "second"]]));
    let run = run.says(&["deadlock: thread", "waits for second, held by thread"]);
    let blocked = json!([["pthread_cond_wait", 1], ["pthread_mutex_lock", 2]]);
    assert_eq!(run.sqlite("SELECT name, count(*) FROM kind_lock_call WHERE unfinished GROUP BY name"), blocked);
    let text = scratch.run("report out --view locks", &[]).stdout;
    assert!(text.starts_with("Deadlock\n") && text.contains("second_then"), "{text}");
}

#[test]
fn cycles_pass_through_rwlocks_joins_and_locks_that_changed_hands() {
    assert_eq!(deadlocks("default", "writer").0, json!([["rwlock", "second"]]));
    assert_eq!(deadlocks("locks", "reader").0, json!([["rwlock", "second"]]));
    assert_eq!(deadlocks("default", "join").0, json!([["mutex", "the end of thread "]]));
    assert_eq!(deadlocks("default", "overtaken").0, json!([["mutex", "second"]]));
    assert_eq!(deadlocks("default", "slow").0, json!([]));
}

#[test]
fn a_dump_of_a_program_that_hangs_names_its_deadlock_and_the_end_does_not_repeat_it() {
    let scratch = Scratch::new();
    let words = format!("record -o out --format none --set capture.keep=200ms -- {} hang", workload("scenarios"));
    let mut recorder = scratch.command(&words).stderr(std::process::Stdio::null()).spawn().unwrap();
    eventually("a dump names the deadlock", || {
        scratch.run("control out dump", &[]).status == 0
            && scratch.run("report out", &[]).stdout.contains("waits for other, held by thread")
    });
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(recorder.id() as i32), nix::sys::signal::SIGTERM).unwrap();
    assert_eq!(recorder.wait().unwrap().code(), Some(143));
    assert_eq!(scratch.run("report out", &[]).stdout.matches("deadlock: ").count(), 1);
}
