//! Every way to leave a function.

use super::*;

/// In both modes, the scenario prints what it does alone, and its calls nest like this.
#[track_caller]
fn assert_tree(scenario: &str, tree: &str) {
    let command = [&control_flow(), scenario];
    for mode in MODES {
        let scratch = Scratch::new();
        let run = mode.record(&scratch, Take::Named("t_*"), "--profile locks", &command).complete();
        assert_eq!((run.call_tree(), &run.stdout), (tree.to_owned(), &untraced(&command)), "{mode:?}");
    }
}

fn counted(scratch: &Scratch, scenario: &str, options: &str) -> Run {
    let options = format!("--profile locks --format sqlite {options}");
    Mode::RunTime.record(scratch, Take::Named("t_*"), &options, &[&control_flow(), scenario])
}

#[test]
fn an_exception_ends_each_call_as_it_leaves_it() {
    assert_tree("exceptions", &format!("exceptions({})", ["rethrow(pass(throw clean)) lock"; 3].join(" ")));
}

#[test]
fn exceptions_pass_with_other_unwinders() {
    let unwinders: [(_, &[_]); 3] = [
        ("static", &["-static-libgcc", "-static-libstdc++"]),
        ("llvm", &["-Wl,--no-as-needed", "-l:libunwind.so.1"]),
        ("nongnu", &["-Wl,--no-as-needed", "-l:libunwind.so.8"]),
    ];
    for (name, flags) in unwinders {
        let program = built("control_flow.cpp", &format!("unwinder-{name}"), &[flags, &["-rdynamic"]].concat());
        let scratch = Scratch::new();
        let run = Mode::RunTime.record(&scratch, Take::Named("t_*"), "--profile gpu", &[&program, "exceptions"]);
        assert_eq!(run.stdout, "thrown\nthrown\nthrown\n3\n", "{name}: {}", run.stderr);
        assert_eq!(
            run.call_tree(),
            format!("exceptions({})", ["rethrow?(pass?(throw? clean))"; 3].join(" ")),
            "{name}"
        );
    }
}

#[test]
fn a_rust_panic_ends_each_call_as_it_leaves_it() {
    let command = [&*built("panics.rs", "panics", &[])];
    for mode in MODES {
        let scratch = Scratch::new();
        let run = mode.record(&scratch, Take::Named("*panics::*"), "--profile gpu", &command).complete();
        let round = "panics::pass(panics::fail <panics::Guard as core::ops::drop::Drop>::drop)";
        assert_eq!(run.call_tree(), format!("panics::main({})", [round; 3].join(" ")));
        assert_eq!(run.stdout, untraced(&command));
    }
}

#[test]
fn longjmp_ends_the_calls_that_it_leaves() {
    assert_tree("longjmp", &format!("longjmp({})", ["descend(descend(jump)) lock"; 3].join(" ")));
}

#[test]
fn tail_calls_nest_as_in_the_source_but_a_loop_of_them_stays_shallow() {
    assert_tree("tail", "tail(first(last) leaf)");
    let scratch = Scratch::new();
    let run = counted(&scratch, "mutual", "--format perfetto").complete();
    assert_eq!((run.calls()["t_even"], run.calls()["t_odd"]), (10_001, 10_000));
    assert_eq!(run.perfetto("max(depth)", "slice")[0][0], 17);
}

#[test]
fn deep_recursion_keeps_every_call() {
    let scratch = Scratch::new();
    let run = counted(&scratch, "deep", "").complete();
    assert_eq!((run.stdout.as_str(), run.calls()["t_recurse"]), ("50000\n", 50_000));
}

#[test]
fn handlers_on_another_stack_nest_in_what_they_interrupt() {
    assert_tree("signals", "signals(raise(handler(in_handler)) raise(escape(in_handler)) lock)");
}

#[test]
fn signals_that_interrupt_the_hooks_lose_no_call() {
    let scratch = Scratch::new();
    let run = counted(&scratch, "storm", "").complete();
    let ([handled, leaves], calls): ([u64; 2], _) = (serde_json::from_str(&run.stdout).unwrap(), run.calls());
    assert_eq!([calls["t_handler"], calls["t_in_handler"], calls["t_leaf"]], [handled, handled, leaves]);
    let calls = counted(&scratch, "timeouts", "").complete().calls();
    assert_eq!([calls["t_escape"], calls["t_in_handler"], calls["t_last"]], [50, 50, 1]);
}

#[test]
fn cancellation_and_pthread_exit_run_destructors() {
    assert_tree("cancel", "cancel | thread?(guarded(wait clean) clean) | thread?(guarded(quit clean) clean)");
}

#[test]
fn a_forked_child_returns_from_its_parents_calls_and_records_its_own() {
    assert_tree("fork", "fork(spawn leaf) | first(last)");
}

#[test]
fn a_switch_of_stacks_leaves_calls_unfinished_but_nested() {
    assert_tree("coroutines", "coroutines(resume(task?(yield?)) resume(yield?) resume(yield?) resume)");
}

#[test]
fn calls_that_are_open_at_a_kill_are_kept() {
    let scratch = Scratch::new();
    assert_eq!(counted(&scratch, "crash", "--format perfetto").expect(137).call_tree(), "crash?(leaf)");
}

#[test]
fn written_and_dropped_calls_add_up() {
    let scratch = Scratch::new();
    let options = "--profile locks --format none --set capture.on_full=drop --set capture.buffer=32KiB";
    let run =
        Mode::RunTime.record(&scratch, Take::Named("fib"), options, &[&built("fibonacci", "fibonacci", &[]), "27"]);
    let totals = &run.expect(0).summary()["collectors"]["functions"];
    assert_eq!(totals["events"].as_u64().unwrap() + totals["dropped"].as_u64().unwrap(), 635_621);
}
