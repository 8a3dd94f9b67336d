//! Real Arm NN programs, recorded live.

use std::io::Read;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::Stdio;

use serde_json::{Value as Json, json};

use crate::harness::{ALL_FORMATS, Run, Scratch, eventually};
use crate::support::{armnn_workload, compile};

/// Of one inference of input, Rsqrt and output.
pub const MODEL: &str = include_str!("../../fixtures/armnn-rsqrt-model.txt");
const FORCE: &str = "--set collectors.armnn.force=true";

fn record(scratch: &Scratch, options: &str, arguments: &str) -> Run {
    let program = armnn_workload();
    let command: Vec<_> = [program.as_str()].into_iter().chain(arguments.split_whitespace()).collect();
    scratch.record(&format!("--profile armnn {options}"), &command)
}

#[test]
#[ignore = "needs Arm NN"]
fn three_recordings_at_once_give_one_model_whoever_turns_profiling_on() {
    let check = |options, arguments| {
        let scratch = Scratch::new();
        record(&scratch, options, arguments).complete();
        assert_eq!(scratch.run("report out --view model", &[]).expect(0).stdout, MODEL);
    };
    std::thread::scope(|scope| {
        for (options, arguments) in [("", "profiling=on"), (FORCE, "profiling=off"), (FORCE, "profiling=counters")] {
            scope.spawn(move || check(options, arguments));
        }
    });
}

#[test]
#[ignore = "needs Arm NN"]
fn inferences_lie_between_clock_readings_on_their_threads_with_their_layers_inside() {
    let scratch = Scratch::new();
    let options = format!("{ALL_FORMATS} --set collectors.locks.mode=all");
    let run = record(&scratch, &options, "networks=rb count=10 pause_us=40000 times=1").complete();
    let mut readings: Vec<Vec<i64>> =
        run.stdout.lines().map(|line| line.split(' ').map(|word| word.parse().unwrap()).collect()).collect();
    readings.sort();
    let inferences = run.perfetto(
        "tid, ts, ts + dur, (SELECT group_concat(name || ' ' || extract_arg(arg_set_id, 'debug.backend')) FROM slice
            WHERE parent_id = it.id AND category = 'armnn.workload')",
        "slice it JOIN thread_track ON track_id = thread_track.id JOIN thread USING (utid)
            WHERE category = 'armnn.inference' ORDER BY tid, ts",
    );
    assert_eq!((readings.len(), inferences.as_array().unwrap().len()), (20, 20));
    for (index, (reading, inference)) in readings.iter().zip(inferences.as_array().unwrap()).enumerate() {
        let [tid, start_ns, end_ns] = [0, 1, 2].map(|at| inference[at].as_i64().unwrap());
        // The two clocks are tied together to within a few of their readings.
        assert!(
            tid == reading[0] && reading[1] - 200 < start_ns && end_ns < reading[2] + 200,
            "{reading:?} {inference}"
        );
        let inner = if index < 10 { "Rsqrt CpuRef" } else { "Rsqrt CpuRef,<Unnamed> CpuRef,add CpuRef" };
        assert_eq!(inference[3], format!("input CpuRef,{inner},output CpuRef"));
    }
    run.assert_no_perfetto_errors();
    let networks = "slice JOIN process_track ON track_id = process_track.id JOIN process USING (upid)
        WHERE category = 'armnn.network' AND extract_arg(slice.arg_set_id, 'debug.process_id') = '' || pid";
    assert_eq!(
        run.perfetto("count(*), sum(extract_arg(slice.arg_set_id, 'debug.unfinished'))", networks),
        json!([[2, 2]])
    );
    assert_eq!(run.perfetto("count(DISTINCT category)", "slice WHERE category GLOB 'armnn.*'"), json!([[3]]));
    let counter = "counter JOIN track ON track.id = track_id WHERE name = 'Inferences run'";
    assert_eq!(run.perfetto("sum(value)", counter), json!([[20.0]]));
    let graph = "SELECT a.name, b.name FROM kind_armnn_connection JOIN kind_armnn_layer a ON a.guid = producer
        JOIN kind_armnn_layer b ON b.guid = consumer WHERE a.network != 6 ORDER BY 1, 2";
    let edges = [["<Unnamed>", "add"], ["Rsqrt", "add"], ["add", "output"], ["input", "<Unnamed>"], ["input", "Rsqrt"]];
    assert_eq!(run.sqlite(graph), json!(edges));
    assert_eq!(run.csv("armnn.workload").len(), 80);

    assert!(scratch.run("report out", &[]).expect(0).stdout.contains("layers\n"));
    let layers = scratch.view("layers");
    for network in layers["networks"].as_array().unwrap() {
        let guid = &network["guid"];
        let ranking = format!(
            "SELECT name, sum(duration) FROM kind_armnn_workload WHERE network = {guid}
            GROUP BY layer ORDER BY 2 DESC, layer"
        );
        let ours = network["layers"].as_array().unwrap().iter().map(|it| json!([it["name"], it["total_ns"]]));
        assert_eq!((ours.collect::<Json>(), &network["inferences"]["count"]), (run.sqlite(&ranking), &json!(10)));
    }
    assert_eq!(layers["networks"].as_array().unwrap().len(), 2);
}

#[test]
#[ignore = "needs Arm NN"]
fn ten_thousand_inferences_100_us_apart_lose_no_event() {
    let scratch = Scratch::new();
    let kinds = &record(&scratch, "--format none", "count=10000 pause_us=100").expect(0).summary()["kinds"];
    let counts = ["inference", "workload", "event", "entity"].map(|kind| kinds[format!("armnn.{kind}")].clone());
    assert_eq!(counts, [10_000, 30_000, 80_001, 60_005]);
}

#[test]
#[ignore = "needs Arm NN"]
fn a_stopped_recorder_tells_of_the_loss_and_a_killed_one_does_not_end_the_program() {
    let scratch = Scratch::new();
    let stopped = record(&scratch, "--format none", &format!("count=5000 pause_us=0 signal={}", libc::SIGSTOP));
    assert_eq!(stopped.expect(0).says(&["filled its socket"]).summary()["complete"], false);
    let killed = record(&scratch, "--format none", &format!("count=100 signal={}", libc::SIGKILL));
    killed.expect(-libc::SIGKILL).says(&["all inferences ran"]);
}

#[test]
#[ignore = "needs Arm NN"]
fn a_program_that_sends_nothing_or_no_timeline_is_pointed_to_the_setting() {
    let scratch = Scratch::new();
    let silent = record(&scratch, "", "profiling=off").expect(0).says(&["no Arm NN runtime connected", FORCE]);
    assert_eq!(silent.summary()["complete"], false);
    record(&scratch, "", "profiling=counters").complete().says(&["has no timeline", FORCE]);
    let other = scratch.record("", &[&armnn_workload(), "profiling=off"]).complete();
    assert_eq!(other.summary()["collectors"].get("armnn"), None);
}

#[test]
fn an_unknown_library_is_not_forced() {
    let scratch = Scratch::new();
    let library = compile("armnn_stand_in", "libarmnn.so.99", &["-shared", "-fPIC", "-Wl,-soname,libarmnn.so.99"]);
    let program = compile("armnn_stand_in", "armnn_stand_in", &["-DPROGRAM", "-ldl"]);
    let run = scratch.record(&format!("--profile armnn {FORCE}"), &[&program, &library].map(|it| it.to_str().unwrap()));
    let run = run.expect(0).says(&["profiling was not forced on in", "libarmnn.so.99"]);
    assert_eq!(run.summary()["complete"], false);
}

#[test]
fn a_process_outside_the_tree_is_turned_away() {
    let scratch = Scratch::new();
    let (words, script) = ("record -o out --profile armnn --", "echo $TRACEBUS_AGENT_ARMNN_SOCKET >name; cat");
    let mut command = scratch.command(words);
    let recorder = command.args(["sh", "-c", script]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let name = || std::fs::read_to_string(scratch.path("name")).unwrap_or_default();
    eventually("the program has run", || name().ends_with('\n'));
    let mut socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name().trim()).unwrap()).unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    let run = scratch.finish(words, recorder.wait_with_output().unwrap());
    run.expect(0).says(&["outside the recorded tree", "no Arm NN runtime connected"]);
}
