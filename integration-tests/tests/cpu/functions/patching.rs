//! What a patch does to machine code, and to a file.

use object::{Object, ObjectSection, ObjectSymbol};
use serde_json::json;

use super::*;

const SKIPPED: [(&str, &str); 11] = [
    ("_start", "not entered by a call"),
    ("bad_caller", "uses its return address"),
    ("bad_count", "its first instructions cannot be moved"),
    ("bad_data", "unknown code"),
    ("bad_entered", "a jump into its first bytes"),
    ("bad_label", "a jump into its first bytes"),
    ("bad_lookup", "uses its return address"),
    ("bad_loop", "a jump into its first bytes"),
    ("bad_part", "not entered by a call"),
    ("bad_short", "too short"),
    ("bad_table", "a jump into its first bytes"),
];

#[test]
fn moved_instructions_and_all_registers_keep_their_meaning() {
    let layouts: [(_, &[_]); 3] = [
        ("pie", &["-pie"]),
        ("fixed", &["-no-pie", "-fno-pie", "-Wl,--entry=bad_start"]),
        ("packed", &["-Wl,-z,pack-relative-relocs"]),
    ];
    for ((layout, flags), mode) in layouts.into_iter().flat_map(|layout| MODES.map(|mode| (layout, mode))) {
        let (program, scratch) = (built("machine_code", &format!("code-{layout}"), flags), Scratch::new());
        let run = mode.record(&scratch, Take::AtLeast(0), "--profile locks --format sqlite", &[&program]).complete();
        assert_eq!(run.stdout, untraced(&[&program]), "{layout} {mode:?}");
        assert!(run.stdout.contains("9000 of 9000 kept"));
        let calls = run.calls();
        let with = |prefix| calls.iter().filter(|it| it.0.starts_with(prefix)).map(|it| *it.1).collect::<Vec<_>>();
        assert_eq!(with("moved_"), [2, 2, 2, 2, 2, 8, 431, 2, 2], "{calls:?}");
        assert_eq!((&with("kept_")[1..], with("bad_")), (&[3000; 4][..], vec![]));
    }
}

/// The recorder takes the times for ticks, so only the counts mean anything.
#[test]
fn registers_are_kept_on_a_machine_without_a_usable_tsc() {
    let (program, scratch) = (built("machine_code", "code-pie", &["-pie"]), Scratch::new());
    let command = ["env", "TRACEBUS_AGENT_CLOCK=boottime", &program];
    let run =
        Mode::RunTime.record(&scratch, Take::Named("kept_*"), "--profile gpu --format sqlite", &command).expect(0);
    assert_eq!((run.calls()["kept_x87"], run.stdout), (3000, untraced(&[&program])));
}

#[test]
fn a_program_that_the_loader_is_told_to_run_is_traced() {
    let (program, scratch) = (built("fibonacci", "fibonacci", &[]), Scratch::new());
    let command = ["/lib64/ld-linux-x86-64.so.2", &program, "10"];
    assert_eq!(
        Mode::RunTime.record(&scratch, Take::Named("fib"), "--format sqlite", &command).complete().calls()["fib"],
        177
    );
}

#[test]
fn unsafe_functions_are_listed_with_the_reason() {
    let (program, scratch) = (built("machine_code", "code-pie", &["-pie"]), Scratch::new());
    let run = Mode::RunTime.record(&scratch, Take::AtLeast(0), "--format csv", &[&program]).complete();
    let rows = run.says(&["skipped (too short): bad_short"]).csv("function.skipped");
    let listed: BTreeMap<_, _> = rows.iter().map(|row| (row["function"].as_str(), row["reason"].as_str())).collect();
    let printed = scratch.run("instrument --min-instructions 0 --output new", &[&program]).expect(0).stdout;
    for (name, reason) in SKIPPED {
        assert_eq!(listed[name], reason);
        assert!(printed.contains(&format!("skipped {name}: {reason}\n")), "{printed}");
    }
}

#[test]
fn a_rewritten_file_has_its_jumps_and_works_alone_and_after_strip() {
    let scratch = Scratch::new();
    scratch.run("instrument --include fib --output new", &[&built("fibonacci", "fibonacci", &[])]).expect(0);
    let (path, bytes) = (scratch.path("new"), std::fs::read(scratch.path("new")).unwrap());
    let file = object::File::parse(&*bytes).unwrap();
    let (entry, added) = (file.symbol_by_name("fib").unwrap().address(), file.section_by_name(".tracebus").unwrap());
    let code = file.section_by_name(".text").unwrap().data_range(entry, 5).unwrap().unwrap();
    let target = (entry + 5).wrapping_add_signed(i32::from_le_bytes(code[1..].try_into().unwrap()).into());
    assert!(code[0] == 0xe9 && (added.address()..added.address() + added.size()).contains(&target));
    for _ in 0..2 {
        assert_eq!(untraced(&[path.to_str().unwrap(), "10"]), "55\n");
        let run = scratch.record("--format sqlite", &["sh", "-c", "./new 10; ./new 10"]).complete();
        assert_eq!(json!(run.calls()), json!({"fib": 2 * 177}));
        output_of(Command::new("strip").arg(&path));
    }
    let run = scratch.record("--format none --set collectors.functions.enabled=false", &["./new", "10"]).complete();
    assert_eq!(run.summary()["kinds"]["function"], json!(null));
    // Asking for functions too does not patch it twice.
    let run = scratch.record("--format sqlite --set collectors.functions.min_instructions=0", &["./new", "10"]);
    assert_eq!(json!(run.complete().calls()), json!({"fib": 177}));
}

#[test]
fn instrument_refuses_what_it_cannot_rewrite_and_leaves_no_file() {
    let (program, scratch) = (built("fibonacci", "fibonacci", &[]), Scratch::new());
    let mut bytes = std::fs::read(&program).unwrap();
    scratch.write("script", "#!/bin/sh\n");
    scratch.write("cut", &bytes[..2000]);
    scratch.write("same", &bytes);
    bytes[18] = 183;
    scratch.write("arm", &bytes);
    scratch.run("instrument same --output done", &[]).expect(0).says(&["lower --min-instructions"]);
    for (input, message) in [
        ("missing", "cannot read missing"),
        (".", "not a file"),
        ("script", "not a 64-bit ELF file"),
        ("cut", "damaged"),
        ("arm", "only x86-64"),
        (&built("fibonacci", "fibonacci-runtime", &["-Dleaf=caml_call_gc"]), "the OCaml runtime"),
        ("done", "instrumented already"),
        (&built("fibonacci", "fibonacci-static", &["-static"]), "not a dynamically linked executable"),
        (&built("fibonacci", "fibonacci-stripped", &["-s"]), "no function symbols"),
    ] {
        scratch.run("instrument --output new", &[input]).expect(1).says(&[message]);
    }
    scratch.run("instrument same --output ./same", &[]).expect(1).says(&["will not replace"]);
    assert_eq!(std::fs::read_dir(scratch.path("")).unwrap().count(), 5);
}

#[test]
fn damaged_executables_never_panic_the_planner() {
    let (original, scratch) = (std::fs::read(built("machine_code", "code-pie", &["-pie"])).unwrap(), Scratch::new());
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(10), 0);
    let choice = tracebus_collectors::functions::Choice::default();
    for _ in 0..200 {
        let mut bytes = original.clone();
        for _ in 0..random.usize(1..200) {
            bytes[random.usize(..original.len())] = [0, 0xff, 0x7f, random.u8(..)][random.usize(..4)];
        }
        scratch.write("damaged", bytes);
        let mut out = std::fs::File::create(scratch.path("new")).unwrap();
        accepted +=
            tracebus_collectors::functions::instrument(&scratch.path("damaged"), &choice, &mut out).is_ok() as u32;
    }
    assert!((1..200).contains(&accepted), "{accepted}");
}

#[test]
fn past_the_last_stub_the_program_goes_on_and_a_gap_says_so() {
    let (program, scratch) = (built("many_callers", "many_callers", &[]), Scratch::new());
    let run = Mode::RunTime.record(&scratch, Take::Named("count"), "--profile gpu --format none", &[&program]);
    let run = run.expect(0).says(&["INCOMPLETE", "more than 262,143 places"]);
    assert_eq!((&run.summary()["kinds"]["function"], run.stdout.as_str()), (&json!(262_143), "270000\n"));
}
