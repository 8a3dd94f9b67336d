//! The sources other than Chrome JSON, on small files made here.

use serde_json::json;
use tracebus_plugin_api::{Event, Kind, Shape};

use super::chrome_json::kineto;
use crate::harness::{ALL_FORMATS, Run, Scratch};
use crate::support::workload;

const PLAIN: &str = "--set exporters.perfetto.compression=none";

#[test]
fn a_recording_converted_from_its_own_exports_keeps_every_slice() {
    let scratch = Scratch::new();
    let first =
        scratch.record(&format!("--profile locks {ALL_FORMATS}"), &[&workload("scenarios"), "die", "exit"]).expect(7);
    let slices = "SELECT category, name, pid, tid, start, duration, json_extract(extdata, '$.lock', '$.unfinished') FROM regions ORDER BY 1, 2, 5, 6";
    for export in ["out/trace.db", "out/trace.pftrace"] {
        assert!(scratch.convert("again", "", &[&export]).complete().sqlite(slices) == first.sqlite(slices), "{export}");
    }
}

#[test]
fn gpu_work_keeps_its_place_and_its_launch_through_every_export() {
    let scratch = Scratch::new();
    scratch.write("in.json", kineto(30, 0, 0));
    let kernels = "SELECT k.name, k.pid, k.tid, stream, k.start, k.duration, grid_x, r.start FROM kernels k JOIN regions r USING (stack_id) ORDER BY k.start";
    let expected =
        scratch.convert("first", "--set exporters.perfetto.compression=zstd", &[&"in.json"]).complete().sqlite(kernels);
    assert_eq!(expected[1], json!(["k1", 7, 8, "Stream 7", 35_000, 2000, 128, 11_000]));
    for export in ["first/trace.db", "first/trace.pftrace"] {
        assert_eq!(scratch.convert("again", "", &[&export]).complete().sqlite(kernels), expected, "{export}");
    }
    let from_csv = scratch.convert("again", "", &[&"first/csv"]).expect(0);
    assert_eq!(from_csv.says(&["INCOMPLETE", "marker.csv was not read", "3 dropped"]).sqlite(kernels), expected);
}

#[test]
fn negative_times_and_gaps_survive_the_round_trip() {
    let scratch = Scratch::new();
    scratch.export(ALL_FORMATS, |sink, thread| {
        let (kind, name) = (sink.kind(Kind::new("early", Shape::Slice)), sink.name("slice"));
        [-500, -400].into_iter().for_each(|start| sink.emit(kind, Event::span(thread, name, start, start + 300), &[]));
        sink.gap("some were lost", 3, None);
    });
    for export in ["out/trace.db", "out/trace.pftrace"] {
        let run =
            scratch.convert("again", "", &[&export]).expect(0).says(&["INCOMPLETE", "some were lost", "3 dropped"]);
        assert_eq!(
            run.sqlite("SELECT tid, start, duration FROM regions ORDER BY start"),
            json!([[10, -500, 300], [10, -400, 300]])
        );
    }
}

#[test]
fn a_damaged_perfetto_trace_keeps_what_it_can_and_says_where() {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(4));
    scratch.write("in.json", kineto(30, 0, 0));
    let whole = std::fs::read(scratch.convert("first", PLAIN, &[&"in.json"]).folder.join("trace.pftrace")).unwrap();
    scratch.write("cut", &whole[..whole.len() - 3]);
    assert_eq!(scratch.convert("out", "", &[&"cut"]).expect(0).says(&["INCOMPLETE", "cut, byte"]).kernels().0, 30);
    for _ in 0..40 {
        let mut damaged = whole.clone();
        (0..3).for_each(|_| damaged[random.usize(200..whole.len())] = random.u8(..));
        scratch.write("damaged", damaged);
        let run = scratch.convert("out", "", &[&"damaged"]);
        if run.status != 0 {
            run.expect(1).says(&["no event of damaged could be read", "damaged, byte"]);
        }
    }
}

const KERNEL_CSV: &str = "\"Kind\",\"Agent_Id\",\"Queue_Id\",\"Thread_Id\",\"Kernel_Name\",\"Correlation_Id\",\"Start_Timestamp\",\"End_Timestamp\"\n\
    \"KERNEL_DISPATCH\",\"Agent 2\",1,70,\"add<int, 4>\",1,1000000,1000250\n\"KERNEL_DISPATCH\",\"Agent 2\",1,70,\"é\",2,2000000,2000100\n";

fn convert_csv(scratch: &Scratch, contents: impl AsRef<[u8]>) -> Run {
    scratch.write("k.csv", contents);
    scratch.convert("out", "", &[&"k.csv"])
}

#[test]
fn csv_that_went_through_a_spreadsheet_reads_like_the_original() {
    let scratch = Scratch::new();
    let semicolons = "Kind;Agent_Id;Queue_Id;Thread_Id;Kernel_Name;Correlation_Id;Start_Timestamp;End_Timestamp;;\r\n\
        KERNEL_DISPATCH;Agent 2;1;70;add<int, 4>;1;1.000.000;1000250,00;;\r\n;;;;;;;;;\r\n\r\nKERNEL_DISPATCH;Agent 2;1;70;é;2; 2000000 ;2 000 100;;\r\n";
    let tabs = format!("\u{feff}{}", semicolons.replace(';', "\t"));
    let reordered = "end_timestamp,Kernel_Name,Start Timestamp,Agent_Id\n\"1,000,250\",\"add<int, 4>\",1000000.0,2\n2000100,é,2000000,2";
    let variants: [Vec<u8>; 5] = [
        KERNEL_CSV.into(),
        format!("\u{feff}sep=;\r\nMy kernels\r\n\r\n{semicolons}").into(),
        tabs.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        reordered.into(),
        zstd::encode_all(KERNEL_CSV.as_bytes(), 1).unwrap(),
    ];
    for variant in variants {
        let kernels = convert_csv(&scratch, variant)
            .complete()
            .sqlite("SELECT name, agent_abs_index, start, duration FROM kernels");
        assert_eq!(kernels, json!([["add<int, 4>", 2, 1_000_000, 250], ["é", 2, 2_000_000, 100]]));
    }
}

#[test]
fn csv_damage_is_repaired_counted_or_refused_by_its_cause() {
    let scratch = Scratch::new();
    let quoted = convert_csv(&scratch, KERNEL_CSV.replace("add<int, 4>", "f<\"a\", 4>")).complete();
    assert_eq!(quoted.kernels(), (2, 350));
    assert_eq!(
        convert_csv(&scratch, &KERNEL_CSV[..KERNEL_CSV.len() - 12]).expect(0).says(&["INCOMPLETE", "line 3"]).kernels(),
        (1, 250)
    );
    std::fs::remove_dir_all(scratch.path("out")).unwrap();
    convert_csv(&scratch, KERNEL_CSV.replace("2000000", "1.55015E+15")).expect(1).says(&[
        "k.csv",
        "line 3",
        "Start_Timestamp",
        "spreadsheet",
    ]);
    assert!(!scratch.path("out").exists());
}

#[test]
fn an_old_nsight_export_with_tables_missing_is_read_without_its_environment() {
    let scratch = Scratch::new();
    let (process, thread) = ((1i64 << 48) | (50 << 24), (1i64 << 48) | (50 << 24) | 51);
    let sql = format!(
        "CREATE TABLE StringIds (id, value); INSERT INTO StringIds VALUES (1, 'scale(float*)'), (2, 'cudaLaunchKernel_v7000'), (3, 'TOKEN=hunter2');
        CREATE TABLE TARGET_INFO_SESSION_START_TIME (utcEpochNs); INSERT INTO TARGET_INFO_SESSION_START_TIME VALUES (5);
        CREATE TABLE TARGET_INFO_SYSTEM_ENV (name, value); INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('Hostname', 'node1'), ('DeviceEnvironment', 'hunter2');
        CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, streamId, correlationId, globalPid, demangledName, gridX, blockX);
        INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (100, 150, 0, 7, 9, {process}, 1, 4, 32), (200, 260, 0, 7, 10, {process}, 1, 4, 32);
        CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId); INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (10, 20, {thread}, 9, 2);
        CREATE TABLE NVTX_EVENTS (start, end, eventType, text, globalTid);
        INSERT INTO NVTX_EVENTS VALUES (-40, NULL, 59, 'epoch', {thread}), (30, NULL, 34, 'mark', {thread}), (0, NULL, 39, 'trainer', {thread});
        CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start, end, globalPid); INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (1, 2, {process});"
    );
    rusqlite::Connection::open(scratch.path("a b?#%.sqlite")).unwrap().execute_batch(&sql).unwrap();
    scratch
        .write("export.zst", zstd::encode_all(std::fs::File::open(scratch.path("a b?#%.sqlite")).unwrap(), 1).unwrap());
    for file in ["a b?#%.sqlite", "export.zst"] {
        let run = scratch.convert("out", PLAIN, &[&file]).expect(0).says(&["INCOMPLETE", "--cuda-graph-trace=node"]);
        assert_eq!(run.kernels(), (2, 110));
        assert_eq!(
            run.sqlite("SELECT r.name, k.pid, k.tid, grid_x FROM kernels k JOIN regions r USING (stack_id)"),
            json!([["cudaLaunchKernel", 50, 51, 128]])
        );
        let range = "SELECT m.name, m.start, m.\"end\", unfinished, t.name, hostname FROM kind_marker m JOIN threads t USING (tid)";
        assert_eq!(run.sqlite(range), json!([["epoch", -40, 260, 1, "trainer", "node1"]]));
        run.assert_nowhere("hunter2");
    }
}

#[test]
fn a_rocpd_database_gives_markers_and_arguments_but_not_its_environment() {
    let scratch = Scratch::new();
    scratch.write("in.json", kineto(2, 0, 0));
    let database =
        rusqlite::Connection::open(scratch.convert("first", "", &[&"in.json"]).folder.join("trace.db")).unwrap();
    let suffix: String =
        database.query_row("SELECT value FROM rocpd_metadata WHERE tag = 'uuid'", [], |row| row.get(0)).unwrap();
    let as_amd_writes_it = format!(
        "UPDATE rocpd_info_process{suffix} SET environment = '{{\"TOKEN\": \"hunter2\"}}', extdata = '{{\"env\": \"hunter2\"}}';
        UPDATE rocpd_event{suffix} SET extdata = '{{\"message\": \"my range\"}}' WHERE id IN (SELECT event_id FROM regions WHERE category = 'marker');
        INSERT INTO rocpd_arg{suffix} (event_id, position, type, name, value) SELECT event_id, 0, 'int', 'stream', '0x5' FROM regions WHERE category = 'gpu.api';
        UPDATE rocpd_string{suffix} SET string = 'MARKER_CORE_RANGE_API' WHERE string = 'marker';
        UPDATE rocpd_string{suffix} SET string = 'HIP_RUNTIME_API_EXT' WHERE string = 'gpu.api';
        UPDATE rocpd_kernel_dispatch{suffix} SET tid = NULL WHERE id = 2"
    );
    database.execute_batch(&as_amd_writes_it).unwrap();
    let run = scratch.convert("out", PLAIN, &[&"first/trace.db"]).expect(0).says(&[
        "INCOMPLETE",
        "rocpd_kernel_dispatch",
        "1 dropped",
    ]);
    assert_eq!(
        run.sqlite("SELECT name FROM kind_marker UNION ALL SELECT stream FROM kind_gpu_api"),
        json!([["my range"], ["0x5"], ["0x5"]])
    );
    run.assert_nowhere("hunter2");
}

#[test]
fn rocprofv3_json_gives_calls_markers_and_copies_and_notices_a_cut() {
    let scratch = Scratch::new();
    let record = |kind, id, more: serde_json::Value| {
        let mut record = json!({"size": 1, "kind": kind, "operation": 1, "thread_id": 9, "correlation_id": {"internal": id}, "start_timestamp": id * 100, "end_timestamp": id * 100 + 5});
        record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        [record]
    };
    let process = json!({
        "metadata": {"pid": 8, "command": ["/bin/app"], "config": {"hip_api": true, "env": "hunter2"}},
        "agents": [{"id": {"handle": 40}, "logical_node_id": 0}, {"id": {"handle": 41}, "logical_node_id": 2, "product_name": "MI300X"}],
        "strings": {"buffer_records": [{"operations": ["", "hipMemcpy"]}, {"operations": ["", "MEMORY_COPY_HOST_TO_DEVICE"]}], "marker_api": [{"key": 3, "value": "phase"}]},
        "buffer_records": {
            "hip_api": record(0, 1, json!({})),
            "marker_api": record(5, 3, json!({})),
            "memory_copy": record(1, 1, json!({"src_agent_id": {"handle": 40}, "dst_agent_id": {"handle": 41}, "bytes": 64})),
        },
    });
    let text = json!({"rocprofiler-sdk-tool": [process]}).to_string();
    scratch.write("in", &text);
    let run = scratch.convert("out", PLAIN, &[&"in"]).complete();
    assert_eq!(
        run.sqlite("SELECT category, name, pid, tid FROM regions ORDER BY start"),
        json!([["gpu.api", "hipMemcpy", 8, 9], ["marker", "phase", 8, 9]])
    );
    assert_eq!(
        run.sqlite("SELECT r.name, size, dst_device FROM memory_copies JOIN regions r USING (stack_id)"),
        json!([["hipMemcpy", 64, "GPU 2 (MI300X)"]])
    );
    run.assert_nowhere("hunter2");
    for cut in [text.find("\"memory_copy\"").unwrap(), text.len() - 20] {
        scratch.write("in", &text[..cut]);
        scratch.convert("out", "", &[&"in"]).expect(0).says(&["INCOMPLETE", "byte"]);
    }
}

#[test]
fn an_unknown_format_is_refused_with_the_known_ones() {
    let scratch = Scratch::new();
    rusqlite::Connection::open(scratch.path("other.db")).unwrap().execute_batch("CREATE TABLE t (x)").unwrap();
    [("text", "\nhello\n"), ("other.json", "{\"a\": 1}"), ("other.csv", "a,b\n1,2\n"), ("folder/x", "")]
        .iter()
        .for_each(|(name, text)| scratch.write(name, text));
    for file in ["text", "other.json", "other.csv", "other.db", "folder"] {
        scratch.convert("out", "", &[&file]).expect(1).says(&[file, "chrome-json, nsys, perfetto, rocpd"]);
    }
    scratch.write("run.nsys-rep", "NVIDIA Tegra Profiler Report");
    scratch.convert("out", "", &[&"run.nsys-rep"]).expect(1).says(&["nsys export"]);
    assert!(!scratch.path("out").exists());
}

#[test]
fn csv_rows_that_are_no_events_are_named_by_their_line() {
    let scratch = Scratch::new();
    let cut = convert_csv(&scratch, &KERNEL_CSV[..KERNEL_CSV.len() - 3]).expect(0);
    assert_eq!(cut.says(&["INCOMPLETE", "line 3: the row ends before it starts", "1 dropped"]).kernels(), (1, 250));
    let total = convert_csv(&scratch, format!("{KERNEL_CSV}Total,,,,,,3000000,3000350\n")).complete();
    assert_eq!(total.says(&["line 4: a row with no name"]).kernels(), (2, 350));
    for (text, reason) in [
        (
            KERNEL_CSV.replace("1000000", "NaN").replace('\n', "\r\n"),
            "line 2: Start_Timestamp is \"NaN\", which is not",
        ),
        (KERNEL_CSV.replace("Start_Timestamp", "Begin"), "line 1: the header has no column Start_Timestamp"),
    ] {
        convert_csv(&scratch, text).expect(1).says(&[reason]);
    }
    assert_eq!(convert_csv(&scratch, KERNEL_CSV.replace('\n', "\r")).complete().kernels(), (2, 350));
}

#[test]
fn traces_beside_rocprofv3_csv_are_merged_but_no_run_is_read_twice() {
    let scratch = Scratch::new();
    scratch.write("in/7_kernel_trace.csv", KERNEL_CSV);
    scratch.convert("first", "", &[&"in"]).complete();
    scratch.write("in/torch.json", kineto(1, 0, 0));
    scratch.write("in/below/torch.json", kineto(1, 1, 0));
    let copy = |from, to| std::fs::copy(scratch.path(from), scratch.path(to)).unwrap();
    let kernels = |says: &[&str]| scratch.convert("out", "", &[&"in"]).complete().says(says).kernels();
    assert_eq!(kernels(&[]), (4, 2350));
    copy("first/trace.pftrace", "in/7_results.pftrace");
    assert_eq!(kernels(&["7_results.pftrace was not read as perfetto"]), (4, 2350));
    copy("first/trace.db", "in/7_results.db");
    assert_eq!(kernels(&["in was not read as rocprofv3-csv: the same run is read as rocpd"]), (4, 2350));
    scratch.write("in/7_pc_sampling_host_trap.csv", "Sample_Timestamp,Instruction\n5,s_endpgm\n");
    assert_eq!(scratch.convert("out", "", &[&"in"]).complete().summary()["kinds"]["gpu.pc_sample"], 1);
    std::fs::remove_file(scratch.path("in/7_pc_sampling_host_trap.csv")).unwrap();
    scratch.write("in/8_kernel_trace.csv", KERNEL_CSV);
    assert_eq!(kernels(&["7_results.db was not read as rocpd"]), (6, 2700));
}

#[test]
fn our_csv_keeps_its_gaps() {
    let scratch = Scratch::new();
    scratch.write("k.csv", &KERNEL_CSV[..KERNEL_CSV.len() - 3]);
    scratch.convert("first", "", &[&"k.csv"]).expect(0);
    for export in ["first/csv", "first/csv/kernel_trace.csv"] {
        let run =
            scratch.convert("again", "", &[&export]).expect(0).says(&["INCOMPLETE", "k.csv, line 3", "1 dropped"]);
        assert_eq!(run.kernels(), (1, 250));
    }
}

#[test]
fn an_error_of_nsight_systems_is_a_gap_and_a_routine_warning_is_not() {
    let scratch = Scratch::new();
    let database = rusqlite::Connection::open(scratch.path("in")).unwrap();
    let sql = "CREATE TABLE StringIds (id, value); CREATE TABLE OSRT_API (start, end); INSERT INTO OSRT_API VALUES (1, 2);
        CREATE TABLE DIAGNOSTIC_EVENT (severity, text); INSERT INTO DIAGNOSTIC_EVENT VALUES (2, 'Not all might have been collected')";
    database.execute_batch(sql).unwrap();
    scratch.convert("out", "", &[&"in"]).complete().says(&["Not all might"]);
    database.execute_batch("INSERT INTO DIAGNOSTIC_EVENT VALUES (3, 'buffer overflow')").unwrap();
    assert_eq!(
        scratch.convert("out", "", &[&"in"]).expect(0).sqlite("SELECT reason FROM tracebus_gaps"),
        json!([["in: Nsight Systems: buffer overflow"]])
    );
}
