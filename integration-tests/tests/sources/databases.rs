//! The databases of Nsight Systems and of AMD's tools, on small files made here.

use rusqlite::Connection;
use serde_json::json;

use super::chrome_json::kineto;
use super::small_files::PLAIN;
use crate::harness::Scratch;

/// `first/trace.db` without our own tables, and the suffix of its tables' names.
pub fn foreign_rocpd(scratch: &Scratch) -> (Connection, String) {
    scratch.write("in.json", kineto(2, 0, 0));
    let database = Connection::open(scratch.convert("first", "", &[&"in.json"]).folder.join("trace.db")).unwrap();
    database.execute_batch("DROP TABLE tracebus_kind; DROP TABLE tracebus_summary").unwrap();
    let suffix = database.query_row("SELECT value FROM rocpd_metadata WHERE tag = 'uuid'", [], |row| row.get(0));
    (database, suffix.unwrap())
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
    let (database, suffix) = foreign_rocpd(&scratch);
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

#[test]
fn values_of_any_storage_class_are_read_and_broken_json_is_a_gap() {
    let scratch = Scratch::new();
    let (database, suffix) = foreign_rocpd(&scratch);
    let sql = format!(
        "INSERT INTO rocpd_arg{suffix} (event_id, position, type, name, value) SELECT event_id, 0, 'void*', 'data', x'beef' FROM regions WHERE category = 'marker';
        UPDATE rocpd_info_kernel_symbol{suffix} SET kernel_name = CAST(x'6bff' AS TEXT);
        UPDATE rocpd_metadata{suffix} SET value = '4' WHERE tag = 'schema_version'"
    );
    database.execute_batch(&sql).unwrap();
    let run = scratch.convert("out", "", &[&"first/trace.db"]).complete().says(&["rocpd's schema \"4\""]);
    assert_eq!(
        run.sqlite("SELECT data FROM kind_marker UNION ALL SELECT DISTINCT kernel_name FROM kernel_symbols"),
        json!([["0xbeef"], ["k\u{fffd}"]])
    );
    database.execute_batch(&format!("UPDATE rocpd_event{suffix} SET extdata = '{{\"a\": '")).unwrap();
    let run = scratch.convert("out", "", &[&"first/trace.db"]).expect(0);
    assert_eq!(run.says(&["INCOMPLETE", "5 events lack arguments"]).kernels(), (2, 3000));

    let sql = "CREATE TABLE StringIds (id, value); CREATE TABLE OSRT_API (start, end); INSERT INTO OSRT_API VALUES (10.0, '25')";
    Connection::open(scratch.path("nsys")).unwrap().execute_batch(sql).unwrap();
    let run = scratch.convert("out", "", &[&"nsys"]).complete();
    assert_eq!(run.sqlite("SELECT start, duration FROM regions"), json!([[10, 15]]));
}

#[test]
fn many_samples_among_many_readings_stay_within_the_limit_of_steps() {
    let scratch = Scratch::new();
    let (database, suffix) = foreign_rocpd(&scratch);
    let sql = format!(
        "CREATE TEMP TABLE n AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 20000) SELECT i FROM n;
        INSERT INTO rocpd_track{suffix} (id, nid, pid, tid, name_id) SELECT 1, nid, pid, tid, name_id FROM rocpd_region LIMIT 1;
        INSERT INTO rocpd_info_pmc{suffix} (id, nid, pid, name, symbol) SELECT 1, nid, pid, 'load', 'load' FROM rocpd_track;
        INSERT INTO rocpd_event{suffix} (id, category_id) SELECT 100 + i, (SELECT id FROM rocpd_string WHERE string = 'marker') FROM n;
        INSERT INTO rocpd_sample{suffix} (track_id, timestamp, event_id) SELECT 1, i, 100 + i FROM n;
        INSERT INTO rocpd_pmc_event{suffix} (event_id, pmc_id, value) SELECT 100 + i, 1, i FROM n WHERE i % 2"
    );
    database.execute_batch(&sql).unwrap();
    let kinds = &scratch.run("convert first/trace.db --format none -o out", &[]).complete().summary()["kinds"];
    assert_eq!([&kinds["counter"], &kinds["marker"]], [10_000, 10_001]);
}
