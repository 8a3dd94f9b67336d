use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use crate::harness::Scratch;

#[test]
fn record_leaves_input_output_and_status_alone() {
    let scratch = Scratch::new();
    let mut command = scratch.command("record -o out --");
    command.args(["sh", "-c", "cat; exit 3"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"through").unwrap();
    let run =
        scratch.finish("", child.wait_with_output().unwrap()).expect(3).says(&["trace complete", "out/trace.pftrace"]);
    assert_eq!(run.stdout, "through");
}

#[test]
fn failures_have_their_own_statuses_and_leave_no_folder() {
    let scratch = Scratch::new();
    scratch.write("data.txt", "");
    scratch.run("record -- ./absent", &[]).expect(127).says(&["./absent"]);
    scratch.run("record -- ./data.txt", &[]).expect(126).says(&["./data.txt"]);
    scratch.run("record --no-such-option -- true", &[]).expect(125);
    scratch.run("record -o data.txt/below -- true", &[]).expect(125).says(&["data.txt/below", "-o"]);
    scratch.run("convert", &[]).expect(2);
    assert!(!scratch.path("tracebus-out").exists());
}

#[test]
fn by_default_each_run_gets_a_new_folder_with_a_perfetto_trace() {
    let scratch = Scratch::new();
    (0..2).for_each(|_| _ = scratch.run("record -- true", &[]).expect(0));
    let folders: Vec<_> =
        std::fs::read_dir(scratch.path("tracebus-out")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(folders.len(), 2);
    let mut names: Vec<_> = std::fs::read_dir(&folders[0]).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["capture.tbus", "summary.json", "trace.pftrace"]);
    assert_eq!(folders[0].metadata().unwrap().permissions().mode() & 0o022, 0);
}

#[test]
fn an_earlier_run_is_replaced_only_with_force_and_only_its_own_files_go() {
    let scratch = Scratch::new();
    scratch.run("record -o out --format csv,sqlite -- true", &[]).complete();
    ["out/notes.txt", "out/csv/mine.csv"].iter().for_each(|name| scratch.write(name, "mine"));
    scratch.run("record -o out -- touch ran", &[]).expect(125).says(&["earlier run", "--force"]);
    scratch.run("record -o out --force -- ./typo", &[]).expect(127);
    assert!(!scratch.path("ran").exists() && scratch.path("out/trace.db").exists());

    scratch.run("record -o out --force -- true", &[]).complete();
    let exists = ["notes.txt", "csv/mine.csv", "trace.pftrace", "trace.db", "csv/thread.csv"]
        .map(|name| scratch.path("out").join(name).exists());
    assert_eq!(exists, [true, true, true, false, false]);
}

#[test]
fn a_folder_can_be_converted_in_place() {
    let scratch = Scratch::new();
    let kinds = scratch.record("", &["true"]).complete().summary()["kinds"].clone();
    for format in ["csv", "sqlite"] {
        assert_eq!(
            scratch.run(&format!("convert out -o out --force --format {format}"), &[]).complete().summary()["kinds"],
            kinds
        );
    }
}

#[test]
fn a_users_file_is_never_overwritten() {
    let scratch = Scratch::new();
    ["a/summary.json", "b/trace.pftrace"].iter().for_each(|name| scratch.write(name, "mine"));
    scratch.run("record -o a --force -- true", &[]).expect(125).says(&["not written by tracebus"]);
    scratch.run("record -o b --force -- true", &[]).expect(125).says(&["in the way"]);
    assert!(
        ["a/summary.json", "b/trace.pftrace"].iter().all(|name| std::fs::read(scratch.path(name)).unwrap() == b"mine")
    );
    assert!(scratch.path("b/capture.tbus").exists());
}

#[test]
fn of_several_recorders_with_one_folder_only_one_runs() {
    let scratch = Scratch::new();
    let started: Vec<_> =
        (0..6).map(|_| scratch.command("record -o out -- true").stderr(Stdio::null()).spawn().unwrap()).collect();
    let mut statuses: Vec<_> = started.into_iter().map(|mut child| child.wait().unwrap().code().unwrap()).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [0, 125, 125, 125, 125, 125]);
}

#[test]
fn list_shows_exactly_the_built_in_plugins_with_their_settings() {
    let scratch = Scratch::new();
    let names = |topic: &str| {
        let listing = scratch.run("list", &[topic]).expect(0).stdout;
        listing
            .lines()
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next().map(String::from))
            .filter(|name| !name.is_empty())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        names("collectors"),
        [
            "armnn",
            "counters",
            "cpu-sampling",
            "functions",
            "gpu-counters",
            "gpu-dispatch",
            "gpu-telemetry",
            "locks",
            "markers",
            "pc-sampling",
            "thread-trace",
            "threads"
        ]
    );
    assert_eq!(
        names("sources"),
        [
            "amd-pc-packets",
            "amd-thread-trace",
            "armnn",
            "capture",
            "chrome-json",
            "nsys",
            "perfetto",
            "rocpd",
            "rocprofv3-csv",
            "rocprofv3-json"
        ]
    );
    assert_eq!(names("exporters"), ["csv", "folded", "parquet", "perfetto", "sqlite"]);
    assert_eq!(
        names("profiles"),
        ["default", "armnn", "cpu", "gpu", "locks", "gpu-counters", "pc-sampling", "thread-trace"]
    );
    assert!(scratch.run("list", &[]).stdout.contains("mode = \"contended\"  [contended, all]"));
}

#[test]
#[ignore = "needs PoCL"]
fn doctor_gives_a_verdict_on_each_subject_and_a_remedy_for_each_no() {
    let scratch = Scratch::new();
    let report = scratch.run("doctor", &[]).expect(0).stdout;
    let lines = |start| report.lines().filter(|line| line.trim_start().starts_with(start)).count();
    assert!(lines("yes  threads") == 1 && lines("yes  OpenCL") == 1, "{report}");
    assert_eq!((lines("yes") + lines("no"), lines("remedy:")), (10, lines("no")));
    let without = crate::support::output_of(scratch.command("doctor").env("OCL_ICD_VENDORS", scratch.path("")));
    assert!(without.contains("finds no platform"), "{without}");
}
