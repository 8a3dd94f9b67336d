//! Our database and CSV files beside real ones from AMD's tools.

use rusqlite::Connection;
use serde_json::Value as Json;
use tracebus_plugin_api::kinds::{ApiCall, Kernel};
use tracebus_plugin_api::{Event, Kind, Role, Shape, Track, Type, Value};

use crate::harness::{Run, Scratch, query_sqlite, samples};

fn export(scratch: &Scratch) -> Run {
    scratch.export("--format sqlite,csv", |sink, thread| {
        let device = sink.track(Track::new(sink.catalog().track(thread).parent, "GPU", Role::Device { index: 1 }));
        let queue = sink.track(Track::new(device, "queue", Role::Queue { queue: 2, stream: 3 }));
        let (call, kernel, scope) = (sink.kind(ApiCall::kind()), sink.kind(Kernel::kind()), sink.flow_scope());
        let counter = sink.kind(Kind::new("load", Shape::Counter).field("value", Type::Float));
        for index in 1..8 {
            let (launch, name, correlation) =
                (sink.name("launch"), sink.name(["a", "b"][index as usize % 2]), Some(scope.flow(index as u64)));
            sink.emit(
                call,
                Event::span(thread, launch, index * 1000, index * 1000 + 10),
                &ApiCall { correlation, result: None }.values(),
            );
            let fields = Kernel {
                correlation,
                grid: Some([64, 2, 1]),
                workgroup: Some([32, 1, 1]),
                launch_tid: Some(10),
                ..Kernel::default()
            };
            sink.emit(kernel, Event::span(queue, name, index * 1000 + 20, index * 1037 + 100), &fields.values());
            sink.emit(counter, Event::at(thread, name, index), &[Value::Float(0.5)]);
        }
    })
}

fn amds() -> Connection {
    Connection::open_with_flags(samples().join("rocpd/gfx1250_results.db"), rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY)
        .unwrap()
}

fn texts(rows: Json) -> Vec<Vec<String>> {
    serde_json::from_value(rows).unwrap()
}

/// Rows for the tables that these events leave empty, so that no view is compared on nothing.
fn fill_remaining_tables(database: &Connection) {
    let suffix = &texts(query_sqlite(database, "SELECT value FROM rocpd_metadata WHERE tag = 'uuid'"))[0][0];
    let from_kernels = "FROM rocpd_kernel_dispatch";
    let statements = format!(
        "INSERT INTO rocpd_arg{suffix} (event_id, position, type, name, value, extdata)
            SELECT event_id, 0, 'void*', 'stream', '7', json_object('stream_id', (SELECT id FROM rocpd_info_stream)) FROM rocpd_region;
        INSERT INTO rocpd_memory_copy{suffix} (nid, pid, tid, start, \"end\", name_id, dst_agent_id, src_agent_id, size, queue_id, stream_id, event_id)
            SELECT nid, pid, tid, start, \"end\" + 5, 2, agent_id, agent_id, 9, queue_id, stream_id, event_id {from_kernels};
        INSERT INTO rocpd_memory_allocate{suffix} (nid, pid, tid, agent_id, type, level, start, \"end\", size, queue_id, event_id, extdata)
            SELECT nid, pid, tid, agent_id, 'ALLOC', iif(id % 2, 'SCRATCH', 'REAL'), start, \"end\", 8, queue_id, event_id, '{{\"flags\": 3}}' {from_kernels};
        UPDATE rocpd_info_pmc{suffix} SET agent_id = (SELECT id FROM rocpd_info_agent);
        INSERT INTO rocpd_pmc_event{suffix} (event_id, pmc_id, value) SELECT event_id, 1, id {from_kernels} UNION ALL SELECT event_id, 1, 2 {from_kernels};"
    );
    database.execute_batch(&statements).unwrap();
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn the_views_in_the_samples_give_the_same_rows_on_our_tables_as_ours() {
    let scratch = Scratch::new();
    let database = Connection::open(export(&scratch).folder.join("trace.db")).unwrap();
    fill_remaining_tables(&database);
    let views = texts(query_sqlite(
        &amds(),
        "SELECT name, sql FROM sqlite_master WHERE type = 'view' AND name NOT LIKE 'rocpd_%'",
    ));
    assert_eq!(views.len(), 21);
    let contents = |view: &str| {
        let mut rows = query_sqlite(&database, &format!("SELECT * FROM {view}")).as_array().unwrap().clone();
        assert!(!rows.is_empty(), "{view} is empty");
        if !view.starts_with("top") {
            rows.sort_by_key(Json::to_string);
        }
        (query_sqlite(&database, &format!("SELECT name FROM pragma_table_info('{view}')")), rows)
    };
    let ours: Vec<_> = views.iter().map(|view| contents(&view[0])).collect();
    views.iter().for_each(|view| database.execute_batch(&format!("DROP VIEW {}; {}", view[0], view[1])).unwrap());
    views.iter().zip(ours).for_each(|(view, ours)| assert_eq!(ours, contents(&view[0]), "{}", view[0]));
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn tables_and_csv_headers_have_the_columns_of_the_samples() {
    let scratch = Scratch::new();
    let run = export(&scratch);
    let columns = "SELECT substr(t.name, 1, length(t.name) - 37), c.name, c.type, c.\"notnull\" FROM sqlite_master t, pragma_table_info(t.name) c \
        WHERE t.type = 'table' AND t.name LIKE 'rocpd_%' ORDER BY 1, c.cid";
    assert_eq!(run.sqlite(columns), query_sqlite(&amds(), columns));
    for (ours, theirs) in [
        ("kernel_trace", "flydsl-flash-attn/discover_kernel_trace"),
        ("kernel_stats", "flydsl-flash-attn/discover_kernel_stats"),
        ("hip_api_trace", "amd-docs/hip_trace"),
    ] {
        let paths = [run.folder.join(format!("csv/{ours}.csv")), samples().join(format!("rocprofv3-csv/{theirs}.csv"))];
        let [ours, theirs] =
            paths.map(|path| std::fs::read_to_string(path).unwrap().lines().next().unwrap().to_owned());
        assert_eq!(ours, theirs);
    }
}

#[test]
fn a_folder_whose_name_looks_like_a_uri_gets_its_database() {
    let scratch = Scratch::new();
    let run = scratch.run("record -o file:out --profile locks --format sqlite -- true", &[]).complete();
    assert_eq!(run.sqlite("SELECT count(*) FROM tracebus_summary"), serde_json::json!([[1]]));
}
