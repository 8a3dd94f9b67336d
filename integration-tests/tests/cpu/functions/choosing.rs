//! The settings that choose functions and calls.

use serde_json::json;

use super::*;

fn record(scratch: &Scratch, settings: &str, command: &[&str]) -> Run {
    scratch.write("functions.toml", format!("[collectors.functions]\n{settings}"));
    scratch.record("--profile functions.toml --format perfetto,sqlite", command).complete()
}

#[test]
fn fibonacci_has_as_many_calls_as_uftrace_counts() {
    let scratch = Scratch::new();
    let uftrace = |words: &[&str]| output_of(Command::new("uftrace").args(words).current_dir(scratch.path("")));
    uftrace(&["record", "--no-event", "-P", ".", &built("fibonacci", "fibonacci", &[]), "20"]);
    let report = uftrace(&["report", "--no-pager", "-f", "call"]);
    assert!(report.lines().any(|line| line.split_whitespace().eq(["21891", "fib"])), "{report}");
    let builds: [(_, &[_]); 5] = [
        ("fibonacci", &[]),
        ("fibonacci-padded", &["-fpatchable-function-entry=5", "-fcf-protection"]),
        ("fibonacci-prefixed", &["-fpatchable-function-entry=5,2"]),
        ("fibonacci-hooked", &["-finstrument-functions"]),
        ("fibonacci-bare", &["-fno-asynchronous-unwind-tables", "-O0"]),
    ];
    for (name, flags) in builds {
        let program = built("fibonacci", name, flags);
        for mode in MODES {
            let run = mode.record(&scratch, Take::AtLeast(0), "--format sqlite", &[&program, "20"]).complete();
            assert_eq!((run.stdout.as_str(), run.calls()["fib"], run.calls()["main"]), ("6765\n", 21_891, 1), "{name}");
        }
    }
}

#[test]
fn compiled_hooks_show_inlined_functions_and_obey_the_settings() {
    let (program, scratch) = (built("fibonacci", "fibonacci-hooked", &["-finstrument-functions"]), Scratch::new());
    let run = record(&scratch, "min_instructions = 0", &[&program, "2"]);
    assert_eq!(run.call_tree(), "main(number fib(fib fib))");
    let run = record(&scratch, "min_instructions = 0\nexclude = ['num*']\nmax_depth = 2", &[&program, "2"]);
    assert_eq!(run.call_tree(), "main(fib)");
}

#[test]
fn patterns_choose_functions_and_say_when_they_fit_none() {
    let (command, scratch) = ([&control_flow(), "tail"], Scratch::new());
    let run = record(&scratch, "include = ['t_*', 'typo']\nexclude = ['t_?ir*']", &command);
    assert_eq!(run.says(&["nothing fits `typo` in `include`"]).call_tree(), "tail(last leaf)");
    assert_eq!(record(&scratch, "", &command).says(&["none was chosen"]).call_tree(), "");
    let stripped = built("fibonacci", "fibonacci-stripped", &["-s"]);
    record(&scratch, "min_instructions = 0", &[&stripped, "2"]).says(&["fibonacci-stripped is stripped"]);
}

#[test]
fn depth_and_duration_limit_the_calls() {
    let (program, scratch) = (control_flow(), Scratch::new());
    for (scenario, depth, round) in [("exceptions", 2, "rethrow"), ("longjmp", 3, "descend(descend)")] {
        let run = record(&scratch, &format!("include = ['t_*']\nmax_depth = {depth}"), &[&program, scenario]);
        assert_eq!(run.call_tree(), format!("{scenario}({})", [round; 3].join(" ")));
    }
    for depth in [64, 65] {
        let run = record(&scratch, &format!("include = ['t_*']\nmax_depth = {depth}"), &[&program, "deep"]);
        assert_eq!(json!(run.calls()), json!({"t_deep": 1, "t_recurse": depth - 1}));
    }
    let run = record(&scratch, "include = ['t_*']\nmin_duration = '250ms'", &[&program, "durations"]);
    assert!(run.calls()["t_sleep"] == 1 && run.calls().get("t_leaf") < Some(&100));
}

#[test]
fn libraries_are_traced_whenever_they_are_loaded() {
    let (command, scratch) = ([&control_flow(), "libraries"], Scratch::new());
    let run = record(&scratch, "include = ['t_*']\nlibraries = ['libpatched*', 'libc.so*']", &command);
    let tree = format!("libraries({})", ["construct(hidden) exported(hidden)"; 3].join(" "));
    assert_eq!((run.call_tree(), run.stdout.as_str()), (tree, "41\n42\n43\n"));
    run.says(&["libc.so.6 is left alone"]);
    assert_eq!(record(&scratch, "include = ['t_*']", &command).call_tree(), "libraries");

    let command = [command[0], "exceptions"];
    let run = record(&scratch, "min_instructions = 0\nlibraries = ['*']", &command);
    assert_eq!((run.calls()["__cxa_throw"], run.stdout), (3, untraced(&command)));
}
