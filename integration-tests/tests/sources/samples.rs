//! Real files from other people's machines.

use std::collections::HashMap;

use serde_json::{Value as Json, json};

use crate::harness::{Run, Scratch, query_perfetto, read_csv, samples};

fn convert(scratch: &Scratch, folder: &str, file: &str) -> Run {
    scratch.convert(folder, "", &[&samples().join(file)]).expect(0)
}

pub fn expected() -> serde_json::Map<String, Json> {
    serde_json::from_slice(&std::fs::read(samples().join("expected.json")).unwrap()).unwrap()
}

/// Every slice's time, to within a checksum.
fn slices(run: &Run) -> Json {
    run.perfetto(
        "category, count(*), sum(dur), sum(ts % 1000003), sum(length(name))",
        "slice WHERE category NOT IN ('flow', 'gpu.counter') GROUP BY category",
    )
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn every_file_gives_exactly_its_kernels_in_every_format() {
    let scratch = Scratch::new();
    for (file, facts) in expected() {
        let run = convert(&scratch, "out", &file).complete();
        assert_eq!(json!(run.kernels()), json!([facts["kernel_count"], facts["kernel_sum_ns"]]), "{file}");
        run.assert_no_perfetto_errors();
        if let Some(top) = facts["top_kernel"].as_object() {
            assert_eq!(
                run.sqlite("SELECT name, total_calls FROM top_kernels LIMIT 1"),
                json!([[top["name"], top["calls"]]]),
                "{file}"
            );
        }
        assert_eq!(run.sqlite("SELECT count(DISTINCT queue_id) FROM kernels")[0][0], facts["kernel_streams"], "{file}");
        if let Some(slices) = facts.get("X_event_count") {
            let count = "SELECT (SELECT count(*) FROM regions) + (SELECT count(*) FROM kernels) + (SELECT count(*) FROM memory_copies)";
            assert_eq!(&run.sqlite(count)[0][0], slices, "{file}");
            assert_eq!(run.sqlite("SELECT max(rank) FROM tracebus_host")[0][0], facts["rank"], "{file}");
        }
    }
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn kernels_have_arrows_from_their_launches_and_keep_their_arguments() {
    let scratch = Scratch::new();
    let arrows = "flow JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in WHERE a.category = 'gpu.api' AND b.category = 'gpu.kernel'";
    for (file, count) in [
        ("chrome-json/h100_bert.json.gz", 60),
        ("chrome-json/v100_resnet50_2021.pt.trace.json.gz", 8868),
        ("nsys/nsys2025_power_iteration.sqlite", 3689),
    ] {
        let run = convert(&scratch, "out", file);
        let linked = "SELECT count(*) FROM kernels k JOIN (SELECT stack_id, tid FROM regions WHERE category = 'gpu.api' GROUP BY 1, 2) USING (stack_id, tid)";
        assert_eq!(run.sqlite(linked), json!([[count]]), "{file}");
        assert_eq!(run.perfetto("count(*)", arrows), json!([[count]]), "{file}");
    }
    let run = convert(&scratch, "out", "chrome-json/a100_ddp_nccl.json.gz");
    let kernel = "SELECT grid_x, workgroup_x, vgpr_count, lds_size, \"blocks per SM\", \"External id\" FROM kind_gpu_kernel WHERE start = 4458676983543183";
    assert_eq!(run.sqlite(kernel), json!([[512 * 512, 512, 40, 400, 4.740741, 12353]]));
    let backward = "flow JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in WHERE a.category = 'cpu_op' AND b.category = 'cpu_op'";
    assert!(run.perfetto("count(*)", backward)[0][0].as_i64().unwrap() > 100);
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn an_nsight_export_keeps_its_markers_os_calls_samples_and_warnings() {
    let scratch = Scratch::new();
    let run = convert(&scratch, "out", "nsys/nsys2025_power_iteration.sqlite")
        .says(&["Not all CUDA events might have been collected"]);
    let kinds = json!({"gpu.api": 7417, "os.call": 1428, "gpu.kernel": 3689, "gpu.copy": 89, "gpu.sync": 90, "cpu.sample": 893, "marker": 786});
    assert_eq!(run.summary()["kinds"], kinds);
    assert_eq!(
        run.sqlite("SELECT count(stack), (SELECT count(*) FROM processes) FROM kind_cpu_sample"),
        json!([[893, 1]])
    );
    assert_eq!(
        run.sqlite("SELECT DISTINCT dst_agent_type, src_device FROM memory_copies WHERE name = 'Memcpy DtoH'"),
        json!([["CPU", "GPU 0 (Tesla T4)"]])
    );
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn kernel_statistics_and_the_kernel_trace_equal_amds() {
    let scratch = Scratch::new();
    let run = convert(&scratch, "out", "rocprofv3-csv/flydsl-flash-attn").complete();
    let sorted = |mut rows: Vec<HashMap<String, String>>| {
        rows.sort_by_key(|row| ["Name", "Dispatch_Id"].map(|column| row.get(column).cloned()));
        rows
    };
    for table in ["kernel_stats", "kernel_trace"] {
        let theirs = read_csv(&samples().join(format!("rocprofv3-csv/flydsl-flash-attn/discover_{table}.csv")));
        assert_eq!(sorted(run.csv(table)), sorted(theirs));
    }
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn amds_database_json_and_counter_files_give_their_kernels() {
    let scratch = Scratch::new();
    let theirs = rusqlite::Connection::open_with_flags(
        samples().join("rocpd/gfx1250_results.db"),
        rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY,
    )
    .unwrap();
    let kernels = "SELECT name, pid, tid, start, \"end\", grid_x, workgroup_x, vgpr_count, sgpr_count, agent_abs_index, queue FROM kernels ORDER BY start";
    assert_eq!(
        convert(&scratch, "out", "rocpd/gfx1250_results.db").complete().sqlite(kernels),
        crate::harness::query_sqlite(&theirs, kernels)
    );

    let file = std::fs::File::open(samples().join("rocprofv3-json/908_results.json.gz")).unwrap();
    let tool: Json = serde_json::from_reader(std::io::BufReader::new(flate2::read::GzDecoder::new(file))).unwrap();
    let records = tool["rocprofiler-sdk-tool"][0]["buffer_records"]["kernel_dispatch"].as_array().unwrap();
    let total: i64 =
        records.iter().map(|it| it["end_timestamp"].as_i64().unwrap() - it["start_timestamp"].as_i64().unwrap()).sum();
    assert_eq!(convert(&scratch, "out", "rocprofv3-json/908_results.json.gz").complete().kernels(), (43_915, total));

    let file = "rocprofv3-csv/hipkittens/hit_rate_counter_collection.csv";
    let (rows, run) = (read_csv(&samples().join(file)), convert(&scratch, "out", file).complete());
    let total: f64 = rows.iter().map(|row| row["Counter_Value"].parse::<f64>().unwrap()).sum();
    assert_eq!(run.sqlite("SELECT count(*), sum(value) FROM kind_gpu_counter"), json!([[rows.len(), total]]));
    assert_eq!(
        run.kernels().0 as usize,
        rows.iter().map(|row| &row["Dispatch_Id"]).collect::<std::collections::HashSet<_>>().len()
    );
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn every_csv_of_amds_manual_gives_its_rows_or_says_why_not() {
    let scratch = Scratch::new();
    for entry in std::fs::read_dir(samples().join("rocprofv3-csv/amd-docs")).unwrap() {
        let path = entry.unwrap().path();
        let run = scratch.convert("out", "", &[&path]);
        if path.to_str().unwrap().contains("stats") {
            run.expect(1).says(&["no events"]);
        } else {
            let kinds = run.complete().summary()["kinds"].clone();
            assert_eq!(
                kinds.as_object().unwrap().values().map(|count| count.as_u64().unwrap()).max(),
                Some(read_csv(&path).len() as u64),
                "{path:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn amds_perfetto_traces_keep_every_slice_counter_and_arrow() {
    let scratch = Scratch::new();
    for (file, kernel_ns) in [
        ("perfetto/hipcourse-rocprofv3/output_results.pftrace", 4_513_902),
        ("perfetto/hipcourse-rocprof-sys/perfetto-trace-3527607.proto", 335_842),
    ] {
        let run = convert(&scratch, "out", file).complete();
        for (columns, table) in [
            ("count(*), sum(dur), sum(ts % 1000003)", "slice"),
            ("count(*), round(sum(value))", "counter"),
            ("count(*)", "flow"),
        ] {
            assert_eq!(
                run.perfetto(columns, table),
                query_perfetto(&samples().join(file), columns, table),
                "{table} of {file}"
            );
        }
        assert_eq!((run.kernels(), run.csv("memory_copy_trace").len()), ((1, kernel_ns), 3));
        run.assert_no_perfetto_errors();
    }
    let from_csv = convert(&scratch, "csv", "perfetto/hipcourse-rocprofv3").complete();
    assert_eq!((from_csv.kernels(), &from_csv.summary()["kinds"]["gpu.api"]), ((1, 4_513_902), &json!(48 + 681)));
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn our_own_exports_converted_again_keep_every_slice() {
    let scratch = Scratch::new();
    for file in [
        "chrome-json/b200_overlapping_kernels.json.gz",
        "chrome-json/a100_alexnet_sync.json.gz",
        "nsys/nsys2025_power_iteration.sqlite",
    ] {
        let first = convert(&scratch, "first", file);
        for export in ["first/trace.db", "first/trace.pftrace"] {
            let again = scratch.convert("again", "", &[&export]).complete();
            assert_eq!(slices(&again), slices(&first), "{export} of {file}");
            assert_eq!(again.kernels(), first.kernels());
        }
    }
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn two_ranks_merge_and_cut() {
    let (scratch, expected) = (Scratch::new(), expected());
    let files = ["chrome-json/rank-0.json.gz", "chrome-json/rank-1.json.gz"];
    let fact = |file: usize, name: &str| expected[files[file]][name].as_i64().unwrap();
    let inputs: [&dyn AsRef<std::path::Path>; 2] = [&samples().join(files[0]), &samples().join(files[1])];
    let both = scratch.convert("out", "", &inputs).expect(0).says(&["INCOMPLETE", "no input has the ranks 2-127"]);
    assert_eq!(
        both.kernels(),
        (fact(0, "kernel_count") + fact(1, "kernel_count"), fact(0, "kernel_sum_ns") + fact(1, "kernel_sum_ns"))
    );
    assert_eq!(
        both.perfetto("substr(name, 1, 6)", "process WHERE name IS NOT NULL ORDER BY name"),
        json!([["rank 0"], ["rank 1"]])
    );
    assert_eq!(
        scratch.convert("out", "--ranks 1", &inputs).complete().kernels(),
        (fact(1, "kernel_count"), fact(1, "kernel_sum_ns"))
    );
    let step = scratch.convert("out", "--steps 552 --ranks 0,1", &inputs).complete();
    assert_eq!(
        step.sqlite("SELECT name, count(*) FROM regions WHERE name LIKE 'ProfilerStep%' GROUP BY 1"),
        json!([["ProfilerStep#552", 2]])
    );
}
