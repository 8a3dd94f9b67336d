use std::io::Write;

use serde_json::{Value as Json, json};

use crate::harness::{Run, Scratch};

fn convert(scratch: &Scratch, contents: impl AsRef<[u8]>) -> Run {
    scratch.write("in.json", contents);
    scratch.convert("out", "--set exporters.perfetto.compression=none", &[&"in.json"])
}

/// A Kineto trace with `count` launches and kernels, on one line each. Steps of 100 us hold ten.
pub fn kineto(count: i64, rank: i64, base_ns: i64) -> String {
    let mut events = Vec::new();
    for id in 0..count {
        if id % 10 == 0 {
            events.push(json!({"ph": "X", "cat": "user_annotation", "name": format!("ProfilerStep#{}", id / 10), "pid": 7, "tid": 7, "ts": id * 10, "dur": 100}));
        }
        let kernel = json!({"correlation": id + 1, "grid": [4, 1, 1], "block": [32, 1, 1]});
        events.push(json!({"ph": "X", "cat": "kernel", "name": format!("k{id}"), "pid": 0, "tid": 7, "ts": id * 10 + 25, "dur": 1 + id % 2, "args": kernel}));
        events.push(json!({"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 7, "tid": 8, "ts": id * 10 + 1, "dur": 2, "args": {"correlation": id + 1}}));
    }
    let events: Vec<_> = events.iter().map(Json::to_string).collect();
    format!(
        "{{\"traceEvents\": [\n{}\n], \"distributedInfo\": {{\"rank\": {rank}}}, \"baseTimeNanoseconds\": {base_ns}}}",
        events.join(",\n")
    )
}

#[test]
fn every_phase_becomes_what_it_means() {
    let scratch = Scratch::new();
    let events = r#"[
        {"ph": "B", "name": "outer", "pid": 1, "tid": 2, "ts": 1, "args": {"a": 1}},
        {"ph": "B", "name": "inner", "pid": 1, "tid": "2", "ts": 2}, {"ph": "E", "pid": 1, "tid": 2, "ts": 3.0015},
        {"ph": "E", "pid": 1, "tid": 2, "ts": 5, "args": {"b": {"c": [1, 2]}}},
        {"ph": "b", "cat": "net", "name": "one", "id": "0xa", "pid": 1, "tid": 2, "ts": 1},
        {"ph": "b", "cat": "net", "name": "two", "id2": {"local": "0xb"}, "pid": 1, "tid": 2, "ts": 2},
        {"ph": "n", "cat": "net", "name": "step", "id": "0xa", "pid": 1, "tid": 2, "ts": 2},
        {"ph": "e", "cat": "net", "name": "one", "id": "0xa", "pid": 1, "tid": 3, "ts": 4},
        {"ph": "e", "cat": "net", "name": "two", "id2": {"local": "0xb"}, "pid": 1, "tid": 3, "ts": 6},
        {"ph": "X", "name": "target", "pid": 1, "tid": 3, "ts": 7, "dur": 1e0},
        {"ph": "s", "cat": "f", "name": "arrow", "id": 9, "pid": 1, "tid": 2, "ts": 2},
        {"ph": "f", "cat": "f", "name": "arrow", "id": 9, "pid": 1, "tid": 3, "ts": 7},
        {"ph": "C", "name": "heap", "pid": 1, "ts": 3, "args": {"used": 5, "free": "2.5"}},
        {"ph": "i", "name": "mark", "s": "g", "ts": 8}, {"ph": "P", "name": "sample", "pid": 1, "tid": 2, "ts": 8},
        {"ph": "O", "name": "object", "id": 1, "pid": 1, "tid": 2, "ts": 8, "args": {"snapshot": {}}},
        {"ph": "B", "name": "open", "pid": 1, "tid": 3, "ts": 9}, {"ph": "R", "name": "last", "pid": 1, "tid": 2, "ts": 10},
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "app"}},
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": 2, "args": {"name": "main"}},"#;
    let run = convert(&scratch, events).complete();
    let expected = json!([
        ["inner", 2000, 1002],
        ["last", 10000, 0],
        ["mark", 8000, 0],
        ["object", 8000, 0],
        ["one", 1000, 3000],
        ["open", 9000, 1000],
        ["outer", 1000, 4000],
        ["sample", 8000, 0],
        ["step", 2000, 0],
        ["target", 7000, 1000],
        ["two", 2000, 4000],
    ]);
    assert_eq!(run.perfetto("name, ts, dur", "slice ORDER BY name"), expected);
    assert_eq!(
        run.perfetto("a.name, b.name", "flow JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in"),
        json!([["inner", "target"]])
    );
    assert_eq!(
        run.perfetto("name, value", "counter JOIN counter_track t ON t.id = track_id ORDER BY name"),
        json!([["heap free", 2.5], ["heap used", 5.0]])
    );
    assert_eq!(
        run.perfetto("p.name, t.name", "thread t JOIN process p USING (upid) WHERE tid = 2"),
        json!([["app", "main"]])
    );
    assert_eq!(
        run.sqlite("SELECT name, a, b, unfinished FROM kind_slice WHERE a OR unfinished"),
        json!([["outer", 1, "{\"c\": [1, 2]}", 0], ["open", null, null, 1]])
    );
    run.assert_no_perfetto_errors();
}

#[test]
fn arguments_of_any_number_and_changing_type_are_all_kept_in_one_file() {
    let scratch = Scratch::new();
    let many: serde_json::Map<_, _> = (0..70).map(|index| (format!("key{index}"), json!(index))).collect();
    let values = ["1", "2.5", "\"three\"", "18446744073709551615", "123456789012345678901234567890", "true"];
    let mut events: Vec<_> = values
        .iter()
        .zip(0..)
        .map(|(value, ts)| format!(r#"{{"ph": "X", "cat": "op", "ts": {ts}, "dur": 1, "args": {{"v": {value}}}}}"#))
        .collect();
    events.push(json!({"ph": "X", "cat": "op", "ts": 9, "dur": 1, "args": many}).to_string());
    let run = convert(&scratch, format!("[{}]", events.join(","))).complete();
    let mut rows = run.csv("op");
    rows.sort_by_key(|row| row["Start_Timestamp"].parse::<i64>().unwrap());
    assert_eq!(
        rows.iter().take(6).map(|row| &row["v"]).collect::<Vec<_>>(),
        values.map(|value| value.trim_matches('"'))
    );
    assert!(rows[6]["key3"] == "3" && rows[6]["more_arguments"].contains("\"key69\":69") && rows[0]["key3"].is_empty());
}

#[test]
fn memory_events_become_counters() {
    let scratch = Scratch::new();
    let memory = |ts, args| json!({"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "ts": ts, "args": args});
    let events = json!([
        memory(1, json!({"Device Type": 1, "Device Id": 0, "Bytes": 5, "Total Allocated": 100, "Total Reserved": 200})),
        memory(3, json!({"Device Type": 0, "Device Id": -1, "Bytes": -4})),
        memory(2, json!({"Device Type": 0, "Device Id": -1, "Bytes": 10})),
    ]);
    let counters = convert(&scratch, events.to_string())
        .complete()
        .perfetto("name, value", "counter JOIN counter_track t ON t.id = track_id ORDER BY name, ts");
    let cpu = "CPU memory allocated since the start";
    assert_eq!(
        counters,
        json!([[cpu, 10.0], [cpu, 6.0], ["GPU 0 memory allocated", 100.0], ["GPU 0 memory reserved", 200.0]])
    );
}

#[test]
fn tensorflow_2_has_kernels_on_its_streams_only() {
    let scratch = Scratch::new();
    let name = |what, pid, tid, name| json!({"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}});
    let slice = |name, pid, tid, ts, args| json!({"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": 2, "args": args});
    let events = json!([
        name("process_name", 1, 0, "/device:GPU:0"),
        name("process_name", 701, 0, "/host:CPU"),
        name("thread_name", 1, 13, "Stream #13(Compute)"),
        name("thread_name", 1, 99, "TensorFlow Ops"),
        slice("gemm", 1, 13, 5, json!({"correlation_id": "4", "kernel_details": "regs:16 grid:8,1,1 block:64,1,1"})),
        slice("MemcpyH2D", 1, 13, 8, json!({"memcpy_details": "kind_src:pinned size:512"})),
        slice("MatMul", 1, 99, 5, json!({})),
        slice("gemm", 701, 5, 1, json!({"correlation_id": "4"})),
        {},
    ]);
    let run = convert(&scratch, json!({"traceEvents": events}).to_string()).complete();
    assert_eq!(
        run.sqlite("SELECT name, pid, tid, grid_x, vgpr_count, stream FROM kernels"),
        json!([["gemm", 701, 5, 512, 16, "Stream 13"]])
    );
    assert_eq!(run.sqlite("SELECT size, src_agent_type FROM memory_copies"), json!([[512, "CPU"]]));
    assert_eq!(run.perfetto("count(*)", "flow"), json!([[1]]));
}

#[test]
fn damage_costs_only_the_damaged_event_and_is_counted_with_its_offset() {
    let (scratch, whole) = (Scratch::new(), kineto(3000, 5, 1000));
    let damages: [(&str, &[u8]); 5] = [
        ("\"k7\"", b"\"say \"hi\" {\""),
        ("\"k8\"", b"\"C:\\Users\\x\""),
        ("\"k9\"", b"\"tail\\\""),
        ("\"k1500\"", b"\"two\nlines\""),
        ("\"ts\":30015", b"\"ts\":99999999999999999999"),
    ];
    for (sound, damaged) in damages {
        let at = whole.find(sound).unwrap();
        let run = convert(&scratch, [&whole.as_bytes()[..at], damaged, &whole.as_bytes()[at + sound.len()..]].concat());
        let run =
            run.expect(0).says(&["INCOMPLETE", &format!("in.json, byte {}:", whole[..at].rfind('\n').unwrap() + 1)]);
        assert_eq!(run.summary()["collectors"]["chrome-json"], json!({"events": 6299, "dropped": 1}), "{sound}");
        assert_eq!(run.sqlite("SELECT count(*), (SELECT rank FROM tracebus_host) FROM kernels"), json!([[2999, 5]]));
    }
    let both = whole.replace("\"k7\"", "\"\\q\"").replacen("\"ts\":71,", "\"ts\":7 1,", 1);
    assert_eq!(convert(&scratch, both).summary()["collectors"]["chrome-json"], json!({"events": 6298, "dropped": 2}));

    let at = whole.rfind("Kernel").unwrap();
    let last = convert(&scratch, [&whole[..at], "\"", &whole[at..]].concat()).expect(0);
    assert_eq!(last.sqlite("SELECT dropped, rank, origin FROM tracebus_summary, tracebus_host"), json!([[1, 5, 1000]]));

    let at = whole.find("k7").unwrap();
    let run = convert(&scratch, [&whole.as_bytes()[..at], b"\xff", &whole.as_bytes()[at..]].concat())
        .expect(0)
        .says(&["INCOMPLETE", "not UTF-8", "byte"]);
    assert_eq!(run.sqlite("SELECT count(*), max(name) FROM kernels"), json!([[3000, "\u{fffd}k7"]]));
}

#[test]
fn a_file_cut_anywhere_keeps_every_whole_event() {
    let (scratch, whole, mut random) = (Scratch::new(), kineto(20, 0, 0), fastrand::Rng::with_seed(2));
    let (first, last) = (whole.find('\n').unwrap(), whole.rfind('\n').unwrap());
    for cut in (0..40).map(|_| random.usize(first..last)) {
        scratch.write("in.json", &whole[..cut]);
        let run = scratch.run("convert in.json -o out --force --format none", &[]).says(&["byte"]);
        let sound = whole[first..cut]
            .lines()
            .filter(|line| serde_json::from_str::<Json>(line.trim_end_matches(',')).is_ok())
            .count();
        if sound == 0 {
            run.expect(1).says(&["no event of in.json could be read"]);
        } else {
            let summary = run.expect(0).says(&["INCOMPLETE"]).summary();
            assert_eq!(summary["collectors"]["chrome-json"]["events"], sound, "cut at {cut}");
        }
    }
}

#[test]
fn compression_and_a_byte_order_mark_change_nothing_and_a_cut_archive_keeps_its_start() {
    let (scratch, whole) = (Scratch::new(), kineto(3000, 0, 0));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    gzip.write_all(whole.as_bytes()).unwrap();
    let gzip = gzip.finish().unwrap();
    for bytes in [
        gzip.clone(),
        zstd::encode_all(whole.as_bytes(), 1).unwrap(),
        format!("\u{feff}\r\n{}", whole.replace('\n', "\r\n")).into(),
    ] {
        assert_eq!(convert(&scratch, bytes).complete().kernels(), (3000, 4_500_000));
    }
    assert!(
        (1000..2000).contains(&convert(&scratch, &gzip[..gzip.len() / 2]).expect(0).says(&["INCOMPLETE"]).kernels().0)
    );
}

#[test]
fn a_kernel_stamped_0_in_a_file_that_counts_from_1970_is_counted_as_damage() {
    let scratch = Scratch::new();
    let kernel =
        |ts: i64| json!({"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": "stream 7", "ts": ts, "dur": 1});
    let run =
        convert(&scratch, json!([kernel(0), kernel(1_695_835_542_514_261)]).to_string()).expect(0).says(&["time 0"]);
    assert_eq!(run.sqlite("SELECT start FROM kernels"), json!([[1_695_835_542_514_261_000i64]]));
}

#[test]
fn no_environment_reaches_an_output() {
    let scratch = Scratch::new();
    let secret = json!({"TOKEN": "hunter2"});
    let events = json!([{"ph": "M", "name": "process_env", "args": secret}, {"ph": "i", "name": "start", "ts": 1, "args": {"env": secret}}]);
    let padding = "x".repeat(100_000);
    convert(
        &scratch,
        json!({"metadata": {"padding": padding, "env": secret}, "traceEvents": events, "otherData": secret})
            .to_string(),
    )
    .complete()
    .assert_nowhere("hunter2");
}

#[test]
fn begins_and_ends_pair_by_time_and_global_ids_cross_processes() {
    let edge = |ph, name, ts| json!({"ph": ph, "name": name, "pid": 1, "tid": 1, "ts": ts});
    let global =
        |ph, pid, ts| json!({"ph": ph, "name": "far", "cat": "c", "pid": pid, "ts": ts, "id2": {"global": "0x3"}});
    let events = json!([
        edge("B", "outer", 0),
        edge("E", "inner", 20),
        edge("B", "inner", 10),
        edge("E", "other name", 30),
        edge("E", "", 50),
        edge("B", "late", 40),
        global("e", 2, 70),
        global("b", 1, 60),
    ]);
    assert_eq!(
        convert(&Scratch::new(), events.to_string())
            .complete()
            .sqlite("SELECT name, start, duration FROM regions ORDER BY start"),
        json!([["outer", 0, 30_000], ["inner", 10_000, 10_000], ["late", 40_000, 10_000], ["far", 60_000, 10_000]])
    );
}

#[test]
fn inf_and_nan_as_c_prints_them_are_numbers() {
    let scratch = Scratch::new();
    let event =
        r#"{"ph": "X", "name": "a \" inf", "ts": 1, "dur": 1e0, "args": {"a": inf, "b": -inf, "c": -nan, "d": 4}}"#;
    // Enough that some lie across the end of a buffer.
    let rows = convert(&scratch, format!("[{}]", [event; 6000].join(","))).complete().csv("slice");
    assert_eq!(rows.len(), 6000);
    assert_eq!(["Name", "a", "b", "c", "d"].map(|key| &rows[5999][key]), ["a \" inf", "inf", "'-inf", "NaN", "4"]);
}

#[test]
fn the_category_kernel_is_gpu_work_only_with_a_sign_of_a_gpu() {
    let scratch = Scratch::new();
    let slice = |cat, name, id, args| json!({"ph": "X", "cat": cat, "name": name, "pid": id, "tid": id, "ts": 1, "dur": 2, "args": args});
    let run = convert(&scratch, json!([slice("kernel", "sys_read", 42, json!({}))]).to_string()).complete();
    assert_eq!(run.summary()["kinds"], json!({"kernel": 1}));

    let xpu = json!([
        slice("xpu_runtime", "urEnqueueKernelLaunch", 9, json!({"correlation": 1})),
        slice("kernel", "k", 0, json!({"correlation": 1, "stream": 0})),
    ]);
    let run = convert(&scratch, xpu.to_string()).complete();
    assert_eq!(run.perfetto("count(*)", "flow"), json!([[1]]));
    assert_eq!(run.sqlite("SELECT tid, stream, field_stream FROM kind_gpu_kernel"), json!([[9, "Stream 0", 0]]));

    let onnx = json!([
        slice("Kernel", "gemm", -1, json!({"stream": "7", "grid_x": "4", "block_x": "32"})),
        slice("Kernel", "MemcpyHostToDevice", -1, json!({"stream": "7", "grid_x": "-1"})),
    ]);
    assert_eq!(
        convert(&scratch, onnx.to_string())
            .complete()
            .sqlite("SELECT name, agent_abs_index, stream, grid_x, grid_y, workgroup_x FROM kernels"),
        json!([["gemm", 0, "Stream 7", 128, 1, 32]])
    );
}

#[test]
fn a_file_with_no_events_is_refused_but_an_empty_recording_converts() {
    let scratch = Scratch::new();
    convert(&scratch, r#"{"traceEvents": []}"#).expect(1).says(&["no events in in.json"]);
    assert!(!scratch.path("out").exists());
    scratch.export("", |_, _| {}).complete();
}

#[test]
fn the_shift_of_negative_times_in_perfetto_is_noted() {
    let scratch = Scratch::new();
    let run =
        convert(&scratch, r#"[{"ph": "X", "name": "a", "ts": -5, "dur": 2}]"#).complete().says(&["start at -5000 ns"]);
    assert_eq!(
        (run.perfetto("ts", "slice"), run.sqlite("SELECT start FROM regions")),
        (json!([[0]]), json!([[-5000]]))
    );
}

#[test]
fn escapes_are_undone_in_strings_but_not_in_nested_json() {
    let scratch = Scratch::new();
    let event =
        r#"[{"ph": "X", "name": "\u00e9 \"q\" C:\\x", "ts": 1, "dur": 1, "args": {"\u006b": "a\nb", "list": ["\""]}}]"#;
    assert_eq!(
        convert(&scratch, event).complete().sqlite("SELECT name, k, list FROM kind_slice"),
        json!([["é \"q\" C:\\x", "a\nb", r#"["\""]"#]])
    );
}

#[test]
fn whole_numbers_with_a_point_and_indentation_change_nothing() {
    let scratch = Scratch::new();
    let original = kineto(3, 2, 1_700_000_000_000_000_001)
        .replace("\"grid\"", r#""dims":[[8, 4], {"a": " \" ,"}],"shared memory":64,"grid""#);
    let with_points = regex_lite::Regex::new(r"(\d)([,}\]])")
        .unwrap()
        .replace_all(&original, "$1.0$2")
        .replace("[8.0, 4.0]", "[8, 4]");
    let indented = format!("{:#}", serde_json::from_str::<Json>(&original).unwrap());
    let kernels = "SELECT rank, origin, k.pid, k.tid, stream, grid_x, lds_size, r.start, dims FROM kind_gpu_kernel k \
        JOIN regions r USING (stack_id) JOIN tracebus_host h ON h.nid = k.nid ORDER BY k.start DESC LIMIT 1";
    for text in [&original, &with_points, &indented] {
        let expected = json!([[
            2,
            1_700_000_000_000_000_001i64,
            7,
            8,
            "Stream 7",
            128,
            64,
            21_000,
            r#"[[8, 4], {"a": " \" ,"}]"#
        ]]);
        assert_eq!(convert(&scratch, text).complete().sqlite(kernels), expected);
    }
}
