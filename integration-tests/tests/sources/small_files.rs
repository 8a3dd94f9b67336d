//! The sources other than Chrome JSON and the databases, on small files made here.

use serde_json::json;

use super::chrome_json::kineto;
use crate::harness::{Run, Scratch};

pub const PLAIN: &str = "--set exporters.perfetto.compression=none";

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
    let text = json!({"rocprofiler-sdk-tool": [&process]}).to_string();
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
    let with_kernel = |pid: i64, name: &str| {
        let size = json!({"x": 1, "y": 1, "z": 1});
        let dispatch = json!({"agent_id": {"handle": 41}, "queue_id": {"handle": 1}, "kernel_id": 4, "workgroup_size": size, "grid_size": size});
        let mut process = process.clone();
        process["buffer_records"]["kernel_dispatch"] = json!(record(2, 2, json!({"dispatch_info": dispatch})));
        (process["metadata"]["pid"], process["kernel_symbols"]) =
            (pid.into(), json!([{"kernel_id": 4, "kernel_name": name}]));
        process
    };
    let mut two = json!({"rocprofiler-sdk-tool": [with_kernel(8, "first"), with_kernel(9, "second")]});
    two.sort_all_objects();
    scratch.write("in", two.to_string());
    let run = scratch.convert("out", "", &[&"in"]).complete();
    assert_eq!(run.sqlite("SELECT pid, name FROM kernels ORDER BY 1"), json!([[8, "first"], [9, "second"]]));
    assert_eq!(run.sqlite("SELECT name FROM regions WHERE pid = 9 ORDER BY start"), json!([["hipMemcpy"], ["phase"]]));
    scratch.write("in", two.to_string().replace("kernel_symbols", "others"));
    scratch.convert("out", "", &[&"in"]).expect(0).says(&["INCOMPLETE", "2 kernels have no name"]);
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
        (KERNEL_CSV.replace("Kernel_Name", "Dispatch_Id").replace("Kind", "Kernel_Id"), "no column Kernel_Name"),
        ("Counter_Name,Counter_Value\nSQ_WAVES,4\n".into(), "no column Kernel_Name"),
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
fn counters_and_masks_read_the_same_with_any_marks() {
    let scratch = Scratch::new();
    for (separator, value, start, expected) in [
        (';', "16.384,500000", "1.000.000", 16_384.5),
        (';', "16.384", "1.000.000", 16_384.0),
        (';', "16.384", "1000000", 16.384),
        (';', "16,384", "1000000", 16.384),
        (';', "1\u{a0}234\u{a0}567,5", "1000000", 1_234_567.5),
        (',', "\"16,384\"", "1000000", 16_384.0),
        (',', "\"1,234,567\"", "1000000", 1_234_567.0),
        (',', "\"0,125\"", "1000000", 0.125),
        (',', "1.5e3", "1000000", 1500.0),
    ] {
        let header = "Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp";
        let [header, row] = [header, "k,c,VALUE,START,START"].map(|line| line.replace(',', &separator.to_string()));
        let run = convert_csv(&scratch, format!("{header}\n{}\n", row.replace("VALUE", value).replace("START", start)));
        assert_eq!(run.complete().sqlite("SELECT value FROM counters_collection"), json!([[expected]]), "{value}");
    }
    let sample = |mask| convert_csv(&scratch, format!("Sample_Timestamp,Exec_Mask\n5,{mask}\n"));
    for mask in ["\"18,446,744,073,709,551,615\"", "18446744073709551615.0"] {
        assert_eq!(sample(mask).complete().csv("gpu.pc_sample")[0]["exec_mask"], "0xffffffffffffffff");
    }
    sample("1.84467E+19").expect(0).says(&["INCOMPLETE", "line 2: Exec_Mask", "rounded"]);
}

#[test]
fn counters_give_kernels_their_process_and_take_their_stream() {
    let scratch = Scratch::new();
    let kernels =
        "Kernel_Name,Thread_Id,Dispatch_Id,Stream_Id,Start_Timestamp,End_Timestamp\na,11,1,3,10,20\nb,21,1,4,30,40\n";
    let header =
        "Kernel_Name,Process_Id,Thread_Id,Dispatch_Id,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp";
    scratch.write("in/kernel_trace.csv", kernels);
    scratch.write("in/counter_collection.csv", format!("{header}\na,10,11,1,c,5,10,20\nb,20,21,1,c,6,30,40\n"));
    let run = scratch.convert("out", "", &[&"in"]).complete();
    assert_eq!(
        run.sqlite("SELECT kernel_name, pid, value FROM counters_collection ORDER BY 1"),
        json!([["a", 10, 5.0], ["b", 20, 6.0]])
    );
    let joined = run.perfetto("name, extract_arg(arg_set_id, 'debug.c.value')", "slice ORDER BY ts");
    assert_eq!(joined, json!([["a", 5.0], ["b", 6.0]]));
}
