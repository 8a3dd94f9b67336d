//! The default view, and those of steps and operators.

use std::process::Command;

use serde_json::{Value as Json, json};
use tracebus_plugin_api::{Event, Kind, Role, Shape, Track, Type, Value};

use crate::harness::{Scratch, columns, samples};
use crate::support::{TRACEBUS, output_of, python, repository, workload, write_capture};

/// Slices as category, name, start and duration in microseconds, and correlation id.
pub fn trace(slices: &[(&str, &str, i64, i64, i64)]) -> Json {
    let event = |&(category, name, ts, dur, id): &(&str, &str, i64, i64, i64)| {
        let on_gpu = matches!(category, "kernel" | "gpu_memcpy" | "gpu_user_annotation");
        let (pid, tid) = if on_gpu { (0, 7 + name.len()) } else { (100, 100) };
        let args = json!({"correlation": id, "bytes": 4000, "Input Dims": [[2, 3]]});
        json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args})
    };
    json!({"traceEvents": slices.iter().map(event).collect::<Vec<_>>()})
}

const GEMM: &str = "void at::native::(anonymous namespace)::gemm<c10::Half, (int)4>(float*, int)";
const PARTS: &str = "step duration_ns compute_ns communication_ns copy_ns idle_ns";

fn training() -> Scratch {
    let scratch = Scratch::new();
    let slices = [
        ("user_annotation", "ProfilerStep#3", 0, 100, 0),
        ("user_annotation", "ProfilerStep#4", 100, 100, 0),
        ("gpu_user_annotation", "ProfilerStep#3", 5, 105, 0),
        ("cpu_op", "aten::linear", 0, 5, 0),
        ("cpu_op", "aten::mm", 1, 3, 0),
        ("cuda_runtime", "cudaLaunchKernel", 2, 1, 1),
        ("kernel", GEMM, 5, 30, 1),
        ("kernel", "relu", 20, 20, 2),
        ("kernel", "ncclKernel_SendRecv_RING", 30, 25, 3),
        ("gpu_memcpy", "Memcpy DtoH (Device -> Pinned)", 50, 10, 4),
        ("kernel", GEMM, 90, 20, 5),
        ("user_annotation", "load", 105, 75, 0),
        ("cpu_op", "decode", 115, 60, 0),
        ("cuda_runtime", "cudaLaunchKernel", 185, 2, 6),
        ("kernel", "relu", 190, 8, 6),
    ];
    scratch.write("in.json", trace(&slices).to_string());
    scratch
}

#[test]
fn the_default_view_ranks_kernels_copies_and_calls_under_readable_names() {
    let scratch = training();
    scratch.run("report in.json", &[]).expect(0).prints(&[
        "trace complete: 15 events",
        "48.5%  50.0 us      2  25.0 us  30.0 us  gemm<Half, 4>\n",
        "Memcpy DtoH (Device -> Pinned), 4.0 kB at 400.0 MB/s",
        "GPU runtime calls: 3.0 us in 2 calls",
    ]);
    let report = scratch.json("report in.json --top 1", &[]);
    let kernels = columns(&report["kernels"]["top"], "name count total_ns min_ns max_ns deviation_ns");
    assert_eq!(kernels, json!([[GEMM, 2, 50_000, 20_000, 30_000, 7_071]]));
    assert_eq!([&report["kernels"]["total_ns"], &report["complete"]], [&json!(103_000), &json!(true)]);
    assert_eq!(scratch.json("report in.json in.json", &[])["kernels"]["top"][0]["total_ns"], 100_000);
}

#[test]
fn the_default_view_fits_a_terminal_and_says_what_is_lost() {
    let scratch = Scratch::new();
    let name = format!("\u{1b}[2J{}", "x".repeat(300));
    let whole = trace(&[("kernel", &name, 0, 5, 1), ("kernel", "cut", 5, 5, 2)]).to_string();
    scratch.write("in.json", &whole[..whole.len() - 40]);
    let mut terminal = Command::new("script");
    terminal.args(["-qec", "stty cols 70 rows 24; \"$TRACEBUS\" report in.json", "/dev/null"]);
    let shown = output_of(terminal.env("TRACEBUS", TRACEBUS).current_dir(scratch.path("")));
    let row = shown.lines().find(|line| line.contains("xxx")).unwrap();
    assert!(shown.contains("trace INCOMPLETE") && !row.contains('\u{1b}'), "{shown}");
    assert_eq!(row.trim_end().chars().count(), 70, "{shown}");
}

#[test]
fn locks_are_ranked_by_name_or_else_by_address() {
    let scratch = Scratch::new();
    scratch.export("--format none", |sink, thread| {
        let kind = Kind::new("lock.call", Shape::Slice).field("lock", Type::Address).field("contended", Type::Bool);
        let kind = sink.kind(kind.field("lock_name", Type::Name).field("lock_id", Type::Uint));
        let (call, queue) = (sink.name("pthread_mutex_lock"), Value::Name(sink.name("queue")));
        for (wait_ns, contended, name, id) in
            [(5, true, queue, 1), (7, true, queue, 2), (9, true, Value::Absent, 3), (99, false, queue, 1)]
        {
            let values = [Value::Address(0xa0), Value::Bool(contended), name, Value::Uint(id)];
            sink.emit(kind, Event::span(thread, call, 0, wait_ns), &values);
        }
    });
    let locks = columns(&scratch.json("report out", &[])["locks"]["top"], "name count total_ns locks");
    assert_eq!(locks, json!([["queue", 2, 12, 2], ["0xa0 in process 10", 1, 9, 1]]));

    scratch.record("", &[&workload("scenarios"), "contend"]).expect(0);
    scratch.run("report out", &[]).expect(0).prints(&["Contended locks: ", " in 1 wait\n"]);
}

#[test]
fn a_step_is_split_into_unions_that_add_up_and_its_gaps_are_explained() {
    let scratch = training();
    let report = scratch.json("report in.json --view steps", &[]);
    assert_eq!(
        columns(&report["steps"], PARTS),
        json!([[3, 100_000, 45_000, 15_000, 5_000, 35_000], [4, 100_000, 18_000, 0, 0, 82_000]])
    );
    let gaps = columns(&report["gaps"], "step duration_ns host host_ns range next launch_ns");
    assert_eq!(gaps[0], json!([4, 80_000, "decode", 60_000, "load", "relu", 75_000]));
    assert_eq!(columns(&report["gaps"], "duration_ns"), json!([[80_000], [30_000], [5_000], [2_000]]));
    scratch.run("report in.json --view steps", &[]).expect(0).prints(&["decode (75.0%) in load; then relu"]);
    scratch.convert("out", "", &[&"in.json"]).complete();
    for own in ["out", "out/trace.db", "out/trace.pftrace"] {
        let again = scratch.json("report --view steps", &[own]);
        assert_eq!(columns(&again["steps"], PARTS), columns(&report["steps"], PARTS), "{own}");
    }
}

#[test]
fn any_range_can_be_the_step() {
    let scratch = training();
    let report = scratch.json("report in.json --view steps --step-marker load", &[]);
    assert_eq!(columns(&report["steps"], PARTS), json!([[0, 75_000, 5_000, 0, 0, 70_000]]));
    scratch.run("report in.json --view steps --step-marker lod", &[]).expect(1).says(&["no range is named `lod`"]);
    assert_eq!(scratch.convert("out", "--step-marker load --steps 0", &[&"in.json"]).kernels(), (1, 20_000));

    scratch.write("plain.json", trace(&[("kernel", "a", 0, 5, 1), ("kernel", "b", 15, 5, 2)]).to_string());
    scratch.run("report plain.json --view steps", &[]).expect(0).prints(&["--step-marker", "50.0% compute"]);
}

#[test]
fn work_belongs_to_the_innermost_operator_around_its_launch() {
    let operators =
        columns(&training().json("report in.json --view operators", &[])["operators"], "operator shapes work total_ns");
    assert_eq!(operators[0], json!(["aten::mm", "[[2,3]]", GEMM, 30_000]));
    assert_eq!(operators[1], json!([null, null, "relu", 28_000]));
}

#[test]
fn times_at_the_ends_of_64_bits_break_no_answer() {
    let scratch = Scratch::new();
    let mut random = fastrand::Rng::with_seed(7);
    let times = [i64::MIN, i64::MIN + 1, -1, 0, 0, 1, 5, i64::MAX - 1, i64::MAX];
    for round in 0..6 {
        std::fs::create_dir(scratch.path(&round.to_string())).unwrap();
        for rank in 0..2 {
            write_capture(&scratch.path(&format!("{round}/{rank}.tbus")), |sink| {
                let role = Role::Host { rank: Some(rank), world_size: Some(u32::MAX), origin_ns: None };
                let host = sink.track(Track::new(None, "host", role));
                let device = sink.track(Track::new(host, "GPU", Role::Device { index: 0 }));
                for (kind, track, name) in [
                    ("marker", host, "ProfilerStep#1"),
                    ("marker", host, "MPI_Barrier"),
                    ("marker", host, "load"),
                    ("gpu.kernel", device, "ncclKernel_AllReduce"),
                    ("gpu.kernel", device, "<>>(é::"),
                ] {
                    let (kind, name) = (sink.kind(Kind::new(kind, Shape::Slice)), sink.name(name));
                    for _ in 0..9 {
                        let [start_ns, end_ns] = [(); 2].map(|()| random.choice(times).unwrap());
                        sink.emit(kind, Event::span(track, name, start_ns, end_ns), &[]);
                    }
                }
            });
        }
        for view in ["summary", "steps", "operators", "ranks", "steps --top 0", "ranks --top 0"] {
            scratch.run(&format!("report {round} --view {view}"), &[]).expect(0);
        }
        scratch.run(&format!("diff {round}/0.tbus {round}/1.tbus"), &[]).expect(0);
        let run = scratch.run(&format!("convert {round} --format parquet -o out --force"), &[]).expect(0);
        assert!(run.folder.join("parquet/collectives/run=out/rank=1/part-0.parquet").exists());
    }
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn samples_have_their_kernel_totals_and_the_steps_that_an_independent_script_finds() {
    let (scratch, mut steps) = (Scratch::new(), 0);
    for (file, facts) in crate::sources::samples::expected() {
        let path = samples().join(&file);
        let kernels = &scratch.json("report", &[path.to_str().unwrap()])["kernels"];
        assert_eq!(
            [&kernels["count"], &kernels["total_ns"], &kernels["top"][0]["name"], &kernels["top"][0]["total_ns"]],
            [
                &facts["kernel_count"],
                &facts["kernel_sum_ns"],
                &facts["top_kernel"]["name"],
                &facts["top_kernel"]["total_ns"]
            ],
            "{file}"
        );
        if file.ends_with(".json.gz") && facts["kernel_count"] != 0 {
            let script = repository().join("integration-tests/readers/step_breakdown.py");
            let theirs: Json = serde_json::from_str(&output_of(Command::new(python()).arg(script).arg(&path))).unwrap();
            let mut ours = scratch.json("report --view steps", &[path.to_str().unwrap()])["steps"].take();
            ours.as_array_mut().unwrap().retain(|step| step["step"].is_number());
            assert_eq!(columns(&ours, PARTS), columns(&theirs, PARTS), "{file}");
            steps += theirs.as_array().unwrap().len();
        }
    }
    assert_eq!(steps, 17);
}

#[test]
fn a_marker_that_got_no_name_is_a_step_by_its_text() {
    let scratch = Scratch::new();
    scratch.export("--format none", |sink, thread| {
        let (kind, name) =
            (sink.kind(Kind::new("marker", Shape::Slice).field("text", Type::Text)), sink.name("marker"));
        for (at, text) in [(0, "batch 7"), (10, "other"), (20, "batch 8")] {
            sink.emit(kind, Event::span(thread, name, at, at + 5), &[Value::Text(text)]);
        }
    });
    assert_eq!(columns(&scratch.view("steps --step-marker batch")["steps"], "step"), json!([[7], [8]]));
}
