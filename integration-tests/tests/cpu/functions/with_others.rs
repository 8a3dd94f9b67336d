//! Function tracing beside the collectors of locks and samples.

use serde_json::{Value as Json, json};

use super::*;
use crate::cpu::call_trees::assert_lock_test_passes;
use crate::support::workload;

#[test]
fn the_lock_workload_passes_and_its_tree_has_the_functions_above_the_threshold() {
    for (mode, threshold) in MODES.into_iter().flat_map(|mode| [(mode, 256), (mode, 32)]) {
        let (scratch, command) = (Scratch::new(), [&workload("parallel_locks"), "10", "4", "1000"]);
        let run = mode.record(&scratch, Take::AtLeast(threshold), "--profile locks --format none", &command).complete();
        assert_eq!(run.stdout, untraced(&command));
        assert_lock_test_passes(&scratch);
        let tree = scratch.view("tree");
        let counts = |label: &str| -> Json {
            tree["rows"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|row| row["label"] == label)
                .map(|row| row["count"].clone())
                .collect()
        };
        let in_each_worker = json!([1000, 1000, 1000, 1000]);
        assert_eq!(counts("stir_long"), in_each_worker);
        assert_eq!(counts("stir_short"), if threshold == 32 { in_each_worker } else { json!([]) });
    }
}

/// Most of these samples land in hooks, trampolines and stubs.
#[test]
fn samples_have_the_stacks_that_they_would_have_untraced() {
    for mode in MODES {
        let options = "--profile cpu --format sqlite --set collectors.cpu-sampling.rate=4000 --set collectors.functions.min_duration=1ms";
        let (scratch, command) = (Scratch::new(), [&control_flow(), "busy"]);
        let run = mode.record(&scratch, Take::Named("t_*"), options, &command).expect(0);
        let stacks = run
            .sqlite("SELECT pid, stack FROM kind_cpu_sample WHERE stack LIKE '%t_spin%' OR stack LIKE '%[generated]%'");
        let stacks: Vec<(i64, String)> = serde_json::from_value(stacks).unwrap();
        let mut pids: Vec<_> = stacks.iter().map(|it| it.0).collect();
        pids.sort_unstable();
        pids.dedup();
        assert!(stacks.len() > 100 && pids.len() == 2, "{mode:?}: {stacks:?}");
        for (_, stack) in &stacks {
            let frames: Vec<_> = stack.split(';').filter(|frame| frame.starts_with("t_") || *frame == "main").collect();
            let whole = ["main", "t_busy", "t_spin", "t_thin", "t_leaf"].starts_with(&frames) && frames.len() >= 3;
            assert!(whole && stack.starts_with("_start;") && !stack.contains("[generated]"), "{mode:?}: {stack}");
        }
    }
}

#[test]
fn lock_stacks_are_those_of_an_untraced_run() {
    let (scratch, command) = (Scratch::new(), [&control_flow(), "contended"]);
    let stacks =
        |run: Run| run.complete().sqlite("SELECT stack, holder_stack FROM kind_lock_call WHERE stack LIKE '%t_take%'");
    let expected = stacks(scratch.record("--format sqlite", &command));
    let text = expected.to_string();
    assert!(text.contains("t_waiter;t_take") && text.contains("main;t_contended;t_give"), "{text}");
    for mode in MODES {
        assert_eq!(stacks(mode.record(&scratch, Take::Named("t_*"), "--format sqlite", &command)), expected);
    }
}
