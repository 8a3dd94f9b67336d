use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::harness::{Run, Scratch};
use crate::support::{TRACEBUS, compile, output_of, workload};

fn sampled(flag: &str) -> String {
    compile("sampled", &format!("sampled{flag}"), &["-g", flag]).to_str().unwrap().to_owned()
}

fn record(scratch: &Scratch, settings: &str, scenario: &[&str]) -> Run {
    let settings: String =
        settings.split_whitespace().map(|it| format!(" --set collectors.cpu-sampling.{it}")).collect();
    let options = format!("--profile cpu --format perfetto,sqlite,folded{settings}");
    scratch.record(&options, &[&[&*sampled("-fomit-frame-pointer")], scenario].concat()).complete()
}

fn count(run: &Run, condition: &str) -> f64 {
    run.sqlite(&format!("SELECT count(*) FROM kind_cpu_sample WHERE {condition}"))[0][0].as_f64().unwrap()
}

#[test]
fn a_split_of_70_to_30_without_frame_pointers_is_found_in_every_output() {
    let scratch = Scratch::new();
    let run = record(&scratch, "rate=4000", &["split", "1.5"]);
    let [all, seventy, thirty] =
        ["1", "stack LIKE '_start;%;main;split;seventy;churn'", "stack LIKE '_start;%;main;split;thirty;churn'"]
            .map(|it| count(&run, it));
    assert!((seventy / all - 0.7).abs() < 0.03 && (thirty / all - 0.3).abs() < 0.03, "{seventy} and {thirty} of {all}");

    let inlined_in_seventy = "perf_sample s JOIN stack_profile_callsite c ON c.id = s.callsite_id JOIN stack_profile_frame f \
        ON f.id = c.frame_id JOIN stack_profile_callsite p ON p.id = c.parent_id JOIN stack_profile_frame g ON g.id = p.frame_id \
        JOIN thread USING (utid) WHERE f.name = 'churn' AND g.name = 'seventy' AND thread.name LIKE 'sampled%'";
    assert_eq!(run.perfetto("count(*)", inlined_in_seventy), json!([[seventy as u64]]));
    run.assert_no_perfetto_errors();

    let folded = std::fs::read_to_string(run.folder.join("stacks.folded")).unwrap();
    assert!(folded.contains(&format!(";main;split;seventy;churn {seventy}\n")), "{folded}");

    let answer = scratch.view("samples");
    let function =
        |name: &str| answer["functions"].as_array().unwrap().iter().find(|it| it["function"] == name).unwrap();
    assert_eq!((&answer["samples"], &answer["functions"][0]["function"]), (&json!(all as u64), &json!("churn")));
    assert_eq!(function("churn")["self_samples"], (seventy + thirty) as u64);
    assert_eq!(function("seventy")["total_samples"].as_f64(), Some(count(&run, "stack LIKE '%;seventy%'")));

    let stacks = "SELECT stack, count(*), sum(timestamp % 1000003) FROM kind_cpu_sample GROUP BY stack";
    for export in ["trace.pftrace", "trace.db"] {
        assert_eq!(
            scratch.convert("back", "", &[&run.folder.join(export)]).complete().sqlite(stacks),
            run.sqlite(stacks)
        );
    }
}

#[test]
fn threads_forked_children_and_new_programs_are_sampled_as_an_ordinary_user() {
    let (scratch, nobody) = (Scratch::new(), 65534);
    std::fs::set_permissions(scratch.path(""), std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    for (from, to) in [(TRACEBUS, "tracebus"), (&sampled("-fomit-frame-pointer"), "sampled")] {
        // Not by this process, where a fork on another thread could keep the file open for writing.
        output_of(std::process::Command::new("cp").arg(from).arg(scratch.path(to)));
    }
    let (words, mut command) =
        ("record -o out --profile cpu --format sqlite -- ./sampled tree", std::process::Command::new("./tracebus"));
    command.current_dir(scratch.path("")).env("XDG_CACHE_HOME", scratch.path("cache")).args(words.split(' '));
    if nix::unistd::geteuid().is_root() {
        command.uid(nobody).gid(nobody);
    }
    let run = scratch.finish(words, command.output().unwrap()).complete();
    for place in [
        "stack LIKE '%;in_thread;split;%' AND tid != pid",
        "stack LIKE '%;in_child;split;%'",
        "stack LIKE '%;main;split;%'",
    ] {
        assert!((150.0..260.0).contains(&count(&run, place)), "{place}: {}", count(&run, place));
    }
    assert_eq!(
        run.sqlite("SELECT count(DISTINCT pid) FROM kind_cpu_sample WHERE stack LIKE '%;split;%'"),
        json!([[2]])
    );
}

#[test]
fn the_wall_clock_samples_blocked_threads_and_interrupts_no_call() {
    let scratch = Scratch::new();
    for flag in ["-fomit-frame-pointer", "-fno-omit-frame-pointer"] {
        let options = "--profile cpu --format sqlite --set collectors.cpu-sampling.mode=wall --set collectors.cpu-sampling.rate=100";
        let run = scratch.record(options, &[&sampled(flag), "sleepers"]).complete();
        let napping = "SELECT count(DISTINCT tid) FROM kind_cpu_sample WHERE blocked AND stack LIKE '%;naps;nap;%' AND stack NOT LIKE '[%'";
        assert_eq!(run.sqlite(napping), json!([[2]]));
        assert!(count(&run, "blocked AND stack LIKE '_start;%;main;sleepers;naps;nap;%'") > 20.0);
        assert!(count(&run, "blocked IS NULL AND stack LIKE '%;split;%'") > 5.0);
    }
    assert_eq!(count(&record(&scratch, "rate=5000", &["sleepers"]), "blocked"), 0.0);
}

#[test]
fn threads_can_be_chosen_and_our_frames_shown() {
    let scratch = Scratch::new();
    let run = record(&scratch, "threads=[1]", &["tree"]);
    assert!(count(&run, "tid = pid") == 0.0 && count(&run, "stack LIKE '%;in_thread;%'") > 100.0);
    let [hidden, shown] = [false, true].map(|own| {
        let options = format!(
            "--format sqlite --set collectors.cpu-sampling.own_frames={own} --set collectors.cpu-sampling.rate=1000"
        );
        let run = scratch.record(&options, &[&workload("locks"), "private", "1", "20000000"]).complete();
        count(&run, "stack LIKE '%tracebus_agent%'")
    });
    assert!(hidden == 0.0 && shown > 0.0, "{hidden} and {shown}");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn generated_code_is_named_by_its_perf_map_and_unwound() {
    let scratch = Scratch::new();
    let run = record(&scratch, "", &["generated"]);
    std::fs::remove_file(run.stdout.trim()).unwrap();
    assert!(count(&run, "stack LIKE '_start;%;main;generated;py::step:a b.py;from_generated;split;%'") > 100.0);
}

#[test]
fn a_stack_deeper_than_the_copy_says_so() {
    let scratch = Scratch::new();
    let run = record(&scratch, "", &["deep"]);
    assert!(count(&run, "stack LIKE '[truncated];nested;nested;%'") > 0.9 * count(&run, "stack LIKE '%churn'"));
}

#[test]
fn without_perf_events_the_default_profile_goes_on_and_a_request_is_an_error() {
    let (scratch, deny) = (Scratch::new(), workload("deny"));
    let run = |options: &str| {
        let words = format!("record -o out --force {options} -- true");
        let mut command = std::process::Command::new(&deny);
        scratch.finish(
            &words,
            command
                .current_dir(scratch.path(""))
                .args(["perf", TRACEBUS])
                .args(words.split_whitespace())
                .output()
                .unwrap(),
        )
    };
    run("").complete().says(&["note: cpu-sampling was left out", "kernel.perf_event_paranoid"]);
    for options in ["--profile cpu", "--set collectors.cpu-sampling.enabled=true"] {
        run(options).expect(125).says(&["cpu-sampling cannot start", "seccomp"]);
    }
}

#[test]
fn short_threads_do_not_take_the_samples_of_a_busy_one_unless_the_kernel_is_old_and_a_note_says_so() {
    let scratch = Scratch::new();
    let run = record(&scratch, "rate=100", &["turns"]);
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split(['.', '-']).take(2).map(|number| number.parse().unwrap()).collect();
    if version >= vec![6, 12] {
        let samples = count(&run, "stack LIKE '%;split;%'");
        assert!((130.0..170.0).contains(&samples), "{samples}");
        assert_eq!(run.perfetto("count(DISTINCT perf_session_id)", "perf_sample"), json!([[1]]));
    } else {
        assert_says_that_time_is_missing(run);
    }
}

#[test]
fn time_in_processes_that_are_too_short_for_a_sample_is_noted() {
    let script = "for i in $(seq 1500); do /bin/true; done";
    let options = "--profile cpu --format none --set collectors.cpu-sampling.rate=1";
    assert_says_that_time_is_missing(Scratch::new().record(options, &["sh", "-c", script]).complete());
}

/// The share is known only to a user who may sample the kernel.
fn assert_says_that_time_is_missing(run: Run) {
    let level: i32 = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim().parse().unwrap();
    let sees_kernel = level <= 1 || nix::unistd::geteuid().is_root();
    run.says(&[if sees_kernel { "% of the processor time has no samples" } else { "the kernel is not sampled" }]);
}
