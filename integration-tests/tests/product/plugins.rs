use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::json;

use crate::harness::{ALL_FORMATS, Run, Scratch};
use crate::support::{TRACEBUS, c_plugin, cargo, compile, output_of, repository, workload};

/// A file that the workspace's examples build to.
fn example(file: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
        output_of(cargo(repository()).args(["build", "--workspace", "--examples", "--profile", profile]));
        Path::new(TRACEBUS).with_file_name("examples")
    });
    FOLDER.join(file)
}

/// Writes `profile.toml`, and returns the option that names it.
fn profile(scratch: &Scratch, libraries: &[&dyn AsRef<Path>], rest: &str) -> &'static str {
    let paths: Vec<_> = libraries.iter().map(|library| library.as_ref()).collect();
    scratch.write("profile.toml", format!("plugins = {paths:?}\n{rest}"));
    "--profile profile.toml"
}

fn run_with(binary: &str, scratch: &Scratch, words: &str) -> Run {
    scratch.finish(
        words,
        Command::new(example(binary)).current_dir(scratch.path("")).args(words.split(' ')).output().unwrap(),
    )
}

#[test]
fn an_invented_kind_of_every_shape_and_type_shows_in_every_format_from_either_place() {
    for place in ["TRACEBUS_IN_RECORDER", "TRACEBUS_IN_PROGRAM"] {
        let scratch = Scratch::new();
        let option = profile(&scratch, &[&c_plugin(place)], "[collectors.inventor]\nlabel = '3:a b'");
        let run = scratch.record(&format!("{option} {ALL_FORMATS}"), &["true"]).complete();
        assert_eq!(run.summary()["collectors"]["inventor"]["events"], 5);
        let columns = ["int", "uint", "address", "float", "bool", "interned", "text", "stack", "missing", "label"];
        for shape in ["slice", "instant", "counter", "sample", "row"] {
            let typed = run.sqlite(&format!("SELECT {} FROM kind_new_{shape}", columns.join(",")));
            assert_eq!(typed, json!([[-3, 4, "0xbeef", 0.25, 1, "word", "free, text", "outer;inner", null, "3:a b"]]));
            let cells = columns.map(|column| run.csv(&format!("new.{shape}"))[0][column].clone());
            assert_eq!(cells, ["-3", "4", "0xbeef", "0.25", "true", "word", "free, text", "outer;inner", "", "3:a b"]);
        }
        let slices = "slice s JOIN track t ON t.id = s.track_id JOIN args USING (arg_set_id) WHERE key LIKE '%.text' ORDER BY category";
        let expected = [("instant", 0), ("row", 0), ("sample", 0), ("slice", 50)]
            .map(|(shape, duration)| json!([format!("new.{shape}"), duration, "invented", "free, text"]));
        assert_eq!(run.perfetto("category, dur, t.name, string_value", slices), json!(expected));
        let series = run.perfetto("name, value", "counter JOIN counter_track t ON t.id = track_id ORDER BY name");
        assert_eq!(series, json!([["event.float", 0.25], ["event.int", -3.0], ["event.uint", 4.0]]));
        let arrow =
            "flow JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in WHERE a.category = 'new.slice'";
        assert_eq!(run.perfetto("b.category", arrow), json!([["new.instant"]]));
        run.assert_no_perfetto_errors();
    }
}

#[test]
fn a_collector_in_the_program_emits_from_any_thread_and_in_forked_children() {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("with space")).unwrap();
    std::fs::copy(c_plugin("TRACEBUS_IN_PROGRAM"), scratch.path("with space/lib.so")).unwrap();
    let option = format!("{} --format sqlite", profile(&scratch, &[&"with space/lib.so"], ""));
    let run = scratch
        .record(
            &format!("{option} --set collectors.inventor.threads=4 --set collectors.inventor.slices=20000"),
            &["true"],
        )
        .complete();
    assert_eq!(
        run.sqlite("SELECT count(*), max(duration) < 1e9 FROM kind_fast GROUP BY tid"),
        json!(vec![[20000, 1]; 4])
    );
    assert!(!run.stderr.contains("preloaded"), "{}", run.stderr);
    // The five of its processes that end by calling `exit`, one of them a forked child.
    let run = scratch.record(&option, &[&workload("scenarios"), "tree"]).complete();
    assert_eq!(run.sqlite("SELECT count(DISTINCT pid), interned FROM kind_new_slice GROUP BY 2"), json!([[5, "word"]]));
}

#[test]
fn the_c_example_builds_as_documented_and_reads_the_load_every_50_ms() {
    let (scratch, folder) = (Scratch::new(), repository().join("plugin-api/examples/c"));
    scratch.write("c/profile.toml", std::fs::read(folder.join("profile.toml")).unwrap());
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wall", "-Werror", "-I"]).arg(repository().join("plugin-api/include"));
    output_of(cc.arg(folder.join("collector.c")).arg("-o").arg(scratch.path("c/libcollector.so")));
    let run = scratch.record(&format!("--profile c/profile.toml {ALL_FORMATS}"), &["sleep", "0.5"]).complete();
    let probes = run.csv("example.probe").len();
    assert!(probes >= 2 && run.csv("example.load").len() == probes);
    assert_eq!(
        run.sqlite("SELECT count(*), min(duration) > 0 FROM regions WHERE category = 'example.probe'"),
        json!([[probes, 1]])
    );
    assert_eq!(
        run.sqlite("SELECT (max(start) - min(start)) / (count(*) - 1) > 40e6 FROM kind_example_probe"),
        json!([[1]])
    );
    assert_eq!(
        run.perfetto("count(*)", "counter JOIN counter_track t ON t.id = track_id WHERE name = 'load average'"),
        json!([[probes]])
    );
    scratch.record("--profile c/profile.toml --set collectors.loadavg.path=absent", &["true"]).expect(0).says(&[
        "INCOMPLETE",
        "loadavg",
        "cannot be opened",
    ]);
}

#[test]
fn the_same_rust_collector_works_linked_and_loaded() {
    let scratch = Scratch::new();
    scratch.write("leak.sh", "exec 5<leak.sh 6<leak.sh; sleep 0.2; exec 7<leak.sh 8<leak.sh 9<leak.sh; sleep 0.2");
    let rest = "--set collectors.open-files.period_ms=5 --format sqlite";
    let loaded = scratch
        .record(&format!("{} {rest}", profile(&scratch, &[&example("libopen_files.so")], "")), &["sh", "leak.sh"]);
    let linked = run_with("custom", &scratch, &format!("record -o linked {rest} -- sh leak.sh"));
    for run in [loaded.complete(), linked.complete()] {
        let commonest = "SELECT max(count) - min(count) FROM (SELECT count FROM kind_open_files GROUP BY 1 ORDER BY count(*) DESC LIMIT 2)";
        assert_eq!(run.sqlite(commonest), json!([[3]]));
        assert_eq!(run.summary()["collectors"]["open-files"]["events"], run.summary()["kinds"]["open_files"]);
    }
}

#[test]
fn the_in_program_example_sees_each_fsync() {
    let scratch = Scratch::new();
    let option = profile(&scratch, &[&example("libfile_syncs.so")], "");
    let run = scratch
        .record(&format!("{option} --format csv"), &["dd", "if=profile.toml", "of=copy", "conv=fsync"])
        .complete();
    let syncs = run.csv("file.sync");
    assert!(syncs.len() == 1 && syncs[0]["path"].ends_with("/copy") && syncs[0]["failed"] == "false");
}

#[test]
fn a_linked_source_and_exporter_work_with_the_built_in_ones() {
    let scratch = Scratch::new();
    scratch.write("log", "# ninja log v6\n0\t300\t1\ta.o\tff\n100\t450\t1\tb.o\tff\noops\n");
    let run = run_with("custom", &scratch, "convert log -o out --format perfetto,totals").expect(0).says(&["log:4"]);
    assert_eq!(
        std::fs::read_to_string(run.folder.join("totals.txt")).unwrap(),
        "350000000 1 \"b.o\"\n300000000 1 \"a.o\"\n"
    );
    assert_eq!(
        run.perfetto("name, dur", "slice WHERE category = 'build.step'"),
        json!([["a.o", 300_000_000], ["b.o", 350_000_000]])
    );
}

#[test]
fn a_plugins_settings_are_listed_and_fail_with_file_and_line() {
    let scratch = Scratch::new();
    for (library, name, setting, listed) in [
        (PathBuf::from(c_plugin("TRACEBUS_IN_PROGRAM")), "inventor", "slices", "slices = 1000"),
        (example("libopen_files.so"), "open-files", "period_ms", "period_ms = 50"),
    ] {
        let record = |line: &str| {
            scratch
                .record(profile(&scratch, &[&library], &format!("[collectors.{name}]\n{line}")), &["touch", "ran"])
                .expect(125)
        };
        record(&format!("{setting}x = 1")).says(&["profile.toml:3:1", &format!("did you mean `{setting}`?")]);
        record(&format!("{setting} = -1")).says(&["profile.toml:3:", "-1", "expected"]);
        assert!(scratch.run("list collectors --profile profile.toml", &[]).expect(0).stdout.contains(listed));
    }
    assert!(!scratch.path("ran").exists());
}

#[test]
fn a_missing_file_a_wrong_version_or_a_taken_name_is_refused_before_the_launch() {
    let scratch = Scratch::new();
    let build = |name, flag| compile("plugin", name, &["-shared", "-fPIC", "-DPLACE=0", flag]);
    let refused = |libraries: &[&dyn AsRef<Path>]| {
        scratch.record(profile(&scratch, libraries, ""), &["touch", "ran"]).expect(125).says(&["profile.toml:1:"])
    };
    refused(&[&"./absent.so"]).says(&["absent.so", "No such file"]);
    refused(&[&"profile.toml"]).says(&["cannot load the plugin profile.toml", "file too short"]);
    refused(&[&build("future.so", "-DVERSION=9")]).says(&["future.so", "ABI version 9"]);
    refused(&[&build("impostor.so", "-DNAME=\"locks\"")]).says(&["impostor.so", "`locks` is already"]);
    refused(&[&build("plain.so", "-Dtracebus_plugin=other")]).says(&["plain.so", "tracebus_plugin"]);
    refused(&[&c_plugin("TRACEBUS_IN_PROGRAM"), &c_plugin("TRACEBUS_IN_RECORDER")]).says(&[
        "IN_PROGRAM.so",
        "IN_RECORDER.so",
        "`inventor`",
    ]);
    assert!(!scratch.path("ran").exists());
}

#[test]
fn a_collector_that_fails_is_reported_and_everything_else_finishes() {
    let scratch = Scratch::new();
    scratch.write("program.sh", "sleep 0.05; echo $FROM_PLUGIN");
    profile(
        &scratch,
        &[&example("libfaulty_plugins.so")],
        "extends = 'default'\n[collectors.faulty-inside]\nenabled = false",
    );
    for (binary, option) in [("../tracebus", "profile.toml"), ("faulty_tracebus", "default")] {
        let record = |how| {
            run_with(
                binary,
                &scratch,
                &format!("record -o out --force --profile {option} --set collectors.faulty.how={how} -- sh program.sh"),
            )
        };
        for (how, reason) in
            [("panic", "panicked: on purpose"), ("error", "on purpose"), ("values", "takes the values")]
        {
            let run = record(how).expect(0).says(&["INCOMPLETE", "missing: faulty", reason]);
            assert_eq!(run.stdout, "set\n");
            assert_eq!(
                run.perfetto("category, count(*)", "slice WHERE name IN ('goodbye', 'main') GROUP BY category LIMIT 1"),
                json!([["last.words", 1]])
            );
        }
        assert_eq!(record("start").expect(125).says(&["faulty cannot start", "on purpose"]).stdout, "");
    }
}

#[test]
fn a_panic_inside_the_program_does_not_harm_it() {
    let scratch = Scratch::new();
    let option = profile(&scratch, &[&example("libfaulty_plugins.so")], "[collectors.faulty]\nenabled = false");
    let run = scratch.record(&format!("{option} --format csv"), &["echo", "fine"]).expect(0).says(&[
        "in a hook",
        "at the start",
        "do not fit",
    ]);
    assert!(run.stdout == "fine\n" && run.stderr.starts_with("tracebus: trace INCOMPLETE"));
    assert_eq!(run.summary()["collectors"]["faulty-inside"], json!({"events": 1, "dropped": 1}));
    run_with("faulty_tracebus", &scratch, "record --set collectors.faulty-inside.enabled=true -- true")
        .expect(125)
        .says(&["must be loaded"]);
}

#[test]
fn an_exporter_that_fails_is_reported_and_the_others_finish() {
    let scratch = Scratch::new();
    for how in ["panic", "error"] {
        let words = format!("-o out --force --format faulty,csv --set exporters.faulty.how={how}");
        let run = run_with("faulty_tracebus", &scratch, &format!("record {words} -- true")).expect(0).says(&[
            "INCOMPLETE",
            "faulty",
            "on purpose",
        ]);
        assert!(
            run.summary()["complete"] == false && run.csv("thread").len() == 1 && !run.folder.join("half.txt").exists()
        );
        run_with("faulty_tracebus", &scratch, &format!("convert out {words}")).expect(1);
    }
}

#[test]
fn the_published_schema_is_the_one_that_list_prints() {
    let printed = Scratch::new().run("list schema", &[]).expect(0).stdout;
    assert!(
        printed == include_str!("../../../configs/profile.schema.json"),
        "run: tracebus list schema > configs/profile.schema.json"
    );
    let schema: serde_json::Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(
        schema["properties"]["collectors"]["properties"]["locks"]["properties"]["mode"]["enum"],
        json!(["contended", "all"])
    );
}
