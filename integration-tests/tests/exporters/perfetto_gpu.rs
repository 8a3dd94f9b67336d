//! GPU work in Perfetto: the native packets, and the arrows of graph launches.

use serde_json::{Value as Json, json};
use tracebus_plugin_api::kinds::{self, ApiCall, GPU_COPY, GPU_MEMSET, Kernel};
use tracebus_plugin_api::{Event, Kind, Role, Shape, Sink, Track, TrackId, Type, Value};

use crate::harness::{Run, Scratch, samples};

const NATIVE: &str = "--set exporters.perfetto.native_gpu=true";
const ARROWS: &str = "flow JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in";

fn queue(sink: &mut Sink, process: Option<TrackId>, index: i64, stream: i64) -> TrackId {
    let device = sink.track(Track::new(process, format!("GPU {index}"), Role::Device { index }));
    sink.track(Track::new(device, format!("Stream {stream}"), Role::Queue { queue: stream, stream }))
}

/// Events of a standard kind, with the fields that are not named left out.
fn emit(sink: &mut Sink, kind: Kind, event: Event, named: &[(&str, Value)]) {
    let mut values = vec![Value::Absent; kind.fields.len()];
    named.iter().for_each(|&(name, value)| values[kind.position(name).unwrap()] = value);
    let kind = sink.kind(kind);
    sink.emit(kind, event, &values);
}

/// A plain launch, a graph launch with overlapping work on two devices, and work without a recorded launch.
fn launches(sink: &mut Sink, thread: TrackId) {
    let process = sink.catalog().track(thread).parent;
    let (first, second, scope) = (queue(sink, process, 2, 7), queue(sink, process, 5, 9), sink.flow_scope());
    let (kernel, copy, memset) =
        (Kernel::kind(), kinds::standard(GPU_COPY).unwrap(), kinds::standard(GPU_MEMSET).unwrap());
    for (kind, track, name, start, end, launch) in [
        (&kernel, first, "single", 100, 150, Some(1)),
        (&kernel, first, "node b", 220, 300, Some(2)),
        (&kernel, first, "node a", 200, 250, Some(2)),
        (&copy, second, "node c", 230, 230, Some(2)),
        (&memset, second, "node d", 240, 260, Some(2)),
        (&kernel, second, "orphan a", 400, 410, Some(3)),
        (&kernel, second, "orphan b", 420, 430, Some(3)),
        (&kernel, second, "unlinked", 440, 450, None),
    ] {
        let (name, flow) = (sink.name(name), launch.map_or(Value::Absent, |id| Value::FlowIn(scope.flow(id))));
        emit(sink, kind.clone(), Event::span(track, name, start, end), &[("correlation", flow)]);
    }
    for (name, start, id) in [("launch", 10, 1), ("graph launch", 20, 2)] {
        let event = Event::span(thread, sink.name(name), start, start + 5);
        emit(sink, ApiCall::kind(), event, &[("correlation", Value::FlowOut(scope.flow(id)))]);
    }
}

fn detailed_kernel(sink: &mut Sink, thread: TrackId) {
    let process = sink.catalog().track(thread).parent;
    let (track, name, symbol) = (queue(sink, process, 2, 7), sink.name("add(int)"), sink.name("_Z3addi"));
    let kind = Kernel::kind().field("upid", Type::Int).field("share", Type::Float).field("note", Type::Text);
    let sizes =
        ["grid_x", "grid_y", "grid_z", "workgroup_x", "workgroup_y", "workgroup_z", "registers", "shared_bytes"];
    let mut values: Vec<_> = sizes.into_iter().zip([1000, 8, 1, 128, 2, 1, 40, 4096].map(Value::Uint)).collect();
    values.extend([
        ("symbol", Value::Name(symbol)),
        ("upid", Value::Int(-3)),
        ("share", Value::Float(0.25)),
        ("note", Value::Text("free")),
    ]);
    emit(sink, kind, Event::span(track, name, -100, 50).unfinished(true), &values);
    for (name, time) in [("counters", -100), ("alone", 20)] {
        let event = Event::at(track, sink.name(name), time);
        emit(sink, Kind::new("detail", Shape::Row).field("hits", Type::Uint), event, &[("hits", Value::Uint(42))]);
    }
}

fn slices(run: &Run) -> Json {
    run.perfetto("ts, dur, name", "slice ORDER BY ts, dur, name")
}

fn arrows(run: &Run) -> Json {
    run.perfetto("a.name, a.ts, b.name, b.ts", &format!("{ARROWS} ORDER BY b.ts, a.ts, b.name"))
}

fn arguments(run: &Run, keys: &str) -> Json {
    let columns: Vec<_> = keys.split(' ').map(|key| format!("extract_arg(arg_set_id, '{key}')")).collect();
    run.perfetto(&columns.join(","), "slice WHERE name = 'add(int)'")[0].clone()
}

#[test]
fn native_work_appears_once_on_its_device_and_queue() {
    let scratch = Scratch::new();
    let run = scratch.export(NATIVE, launches);
    let work = "gpu_slice s JOIN gpu_track t ON t.id = track_id JOIN process USING (upid) \
        JOIN gpu g ON g.ugpu = extract_arg(t.dimension_arg_set_id, 'ugpu') ORDER BY ts";
    assert_eq!(
        run.perfetto("s.name, ts, dur, pid, g.name, t.name, render_stage_category", work),
        json!([
            ["single", 100, 50, 10, "GPU 2", "Stream 7", 2],
            ["node a", 200, 50, 10, "GPU 2", "Stream 7", 2],
            ["node b", 220, 80, 10, "GPU 2", "Stream 7", 2],
            ["node c", 230, 0, 10, "GPU 5", "Stream 9", 0],
            ["node d", 240, 20, 10, "GPU 5", "Stream 9", 0],
            ["orphan a", 400, 10, 10, "GPU 5", "Stream 9", 2],
            ["orphan b", 420, 10, 10, "GPU 5", "Stream 9", 2],
            ["unlinked", 440, 10, 10, "GPU 5", "Stream 9", 2],
        ])
    );
    assert_eq!(run.perfetto("count(*)", "slice"), json!([[10]]));
    run.assert_no_perfetto_errors();
}

#[test]
fn all_work_of_a_graph_points_back_at_its_launch_in_both_forms_and_after_converting_again() {
    let expected = json!([
        ["launch", 10, "single", 100],
        ["graph launch", 20, "node a", 200],
        ["graph launch", 20, "node b", 220],
        ["graph launch", 20, "node c", 230],
        ["graph launch", 20, "node d", 240],
    ]);
    for options in ["", NATIVE] {
        let scratch = Scratch::new();
        let first = scratch.export(options, launches);
        let again = scratch.convert("again", "", &[&"out/trace.pftrace"]).complete();
        for run in [&first, &again] {
            assert_eq!(arrows(run), expected, "{options}");
            run.assert_no_perfetto_errors();
        }
        assert_eq!(slices(&again), slices(&first));
        assert_eq!(again.kernels(), (6, 210));
        assert_eq!(again.sqlite("SELECT DISTINCT stream FROM kernels ORDER BY 1"), json!([["Stream 7"], ["Stream 9"]]));
        assert!(!again.stderr.contains("left out"), "{}", again.stderr);
    }
}

#[test]
fn native_kernels_keep_their_arguments_and_have_those_of_the_views() {
    let scratch = Scratch::new();
    let run = scratch.export(NATIVE, detailed_kernel);
    assert_eq!(
        arguments(&run, "kernel_name kernel_demangled_name device stream"),
        json!(["_Z3addi", "add(int)", 2, 7])
    );
    assert_eq!(
        arguments(&run, "launch.grid_size.x launch.grid_size.y launch.workgroup_size.x launch.workgroup_size.z"),
        json!([8, 4, 128, 1])
    );
    assert_eq!(
        arguments(&run, "grid_size workgroup_size thread_count registers_per_thread shared_mem_static"),
        json!([32, 256, 8000, 40, 4096])
    );
    run.assert_no_perfetto_errors();
    let again = scratch.convert("again", "", &[&"out/trace.pftrace"]).complete();
    for run in [&run, &again] {
        let own = "debug.grid_x debug.symbol debug.upid debug.share debug.note debug.unfinished debug.registers";
        assert_eq!(arguments(run, own), json!([1000, "_Z3addi", -3, 0.25, "free", 1, 40]));
        assert_eq!(run.perfetto("int_value", "args WHERE key GLOB 'debug.counters[._]hits'"), json!([[42]]));
        assert_eq!(slices(run), json!([[0, 150, "add(int)"], [120, 0, "alone"]]));
    }
    assert_eq!(again.sqlite("SELECT start, grid_x, vgpr_count FROM kernels"), json!([[-100, 1000, 40]]));
}

#[test]
fn native_work_that_overlaps_at_random_keeps_its_times_and_its_process() {
    let (scratch, mut random, mut written) = (Scratch::new(), fastrand::Rng::with_seed(3), Vec::new());
    let run = scratch.export(NATIVE, |sink, thread| {
        let (host, process) = (sink.catalog().root_of(thread), sink.catalog().track(thread).parent);
        let role = Role::Process { pid: 11, parent_pid: None, command: String::new() };
        let other = sink.track(Track::new(host, "other", role));
        let tracks = [(queue(sink, process, 0, 7), 10), (queue(sink, Some(other), 0, 7), 11), (thread, 10)];
        let (kind, name) = (sink.kind(Kernel::kind()), sink.name("kernel"));
        for _ in 0..3000 {
            let ((track, pid), start, duration) = (tracks[random.usize(..3)], random.i64(0..500), random.i64(0..40));
            sink.emit(kind, Event::span(track, name, start, start + duration), &Kernel::default().values());
            written.push([start, duration, pid]);
        }
    });
    written.sort_unstable();
    assert!(
        run.perfetto("ts, dur, pid", "gpu_slice JOIN process USING (upid) ORDER BY ts, dur, pid") == json!(written)
    );
    assert_eq!(
        run.perfetto("name", "gpu_track GROUP BY name ORDER BY name"),
        json!([["Stream 7 of app 10"], ["Stream 7 of other 11"], ["main of app 10"]])
    );
    run.assert_no_perfetto_errors();
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn samples_have_the_same_slices_and_launches_in_both_forms() {
    let scratch = Scratch::new();
    for file in [
        "chrome-json/mi300x_sglang_hipgraph.json.gz",
        "chrome-json/b200_overlapping_kernels.json.gz",
        "nsys/nsys2025_power_iteration.sqlite",
        "rocpd/gfx1250_results.db",
    ] {
        let [plain, native] = [("plain", ""), ("native", NATIVE)]
            .map(|(folder, options)| scratch.convert(folder, options, &[&samples().join(file)]).complete());
        let again = scratch.convert("again", "", &[&"native/trace.pftrace"]).complete();
        let totals = native.perfetto("count(*), sum(dur)", "gpu_slice WHERE render_stage_category = 2");
        assert_eq!(totals, json!([plain.kernels()]), "{file}");
        assert_eq!(again.kernels(), plain.kernels(), "{file}");
        assert!(slices(&native) == slices(&plain) && slices(&again) == slices(&plain), "{file}");
        assert!(arrows(&native) == arrows(&plain) && arrows(&again) == arrows(&plain), "{file}");
        native.assert_no_perfetto_errors();
    }
}
