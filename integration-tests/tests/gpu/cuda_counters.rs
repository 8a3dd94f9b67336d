//! Telemetry and hardware counters, through the stand-in.

use serde_json::json;

use super::profilers::{COPY, UNEVEN, record, run, saved};
use crate::harness::{ALL_FORMATS, Scratch, read_csv, samples};

#[test]
#[ignore = "needs the Python tools"]
fn the_default_profile_has_the_telemetry_that_the_device_has() {
    let scratch = Scratch::new();
    let run = run(&scratch, "waves", &[], &format!("record -o out {ALL_FORMATS} -- true")).complete();
    let columns = "power, sm_clock, memory_clock, temperature, memory_used";
    assert_eq!(
        run.sqlite(&format!("SELECT DISTINCT {columns} FROM kind_gpu_telemetry")),
        json!([[71.5, 1980.0, 2619.0, 34.0, null]])
    );
    let power = "counter JOIN counter_track t ON t.id = track_id WHERE t.name = 'gpu.power'";
    assert_eq!(run.perfetto("max(value), unit", power), json!([[71.5, "W"]]));
}

#[test]
#[ignore = "needs the Python tools"]
fn each_fault_of_nvml_is_named_and_a_value_that_stops_coming_is_a_gap() {
    let scratch = Scratch::new();
    let record = |fault| {
        run(&scratch, "waves", &[fault], "record -o out --force --set collectors.gpu-telemetry.enabled=true -- true")
    };
    record(("POWER_FAILS", "1")).says(&["INCOMPLETE", "did not always give the power of GPU 0"]);
    record(("LOST_GPUS", "1")).complete().says(&["cannot open GPU 1", "fell off the bus"]);
    let run = record(("UTILIZATION_ERROR", "999")).complete().says(&["does not give the utilization"]);
    assert!(!run.stderr.contains("memory_used"), "{}", run.stderr);
    record(("NVML_ERROR", "4")).expect(125).says(&["/dev/nvidiactl"]);
    record(("NVML_ERROR", "18")).expect(125).says(&["reboot"]);
}

#[test]
#[ignore = "needs the Python tools"]
fn counters_work_on_an_a100_on_a_chip_newer_than_cupti_and_beside_another_contexts() {
    let scratch = Scratch::new();
    for (saved, machine, settings, events) in [
        ("counters", ("GENERATION", "8"), "interval_us=100", 77),
        ("kernel-counters", ("NEW_CHIP", "1"), "mode=kernel", 5),
        ("kernel-counters", ("COUNTERS_IN_USE", "1"), "mode=kernel", 5),
    ] {
        let run = record(&scratch, saved, &[machine], settings, &[COPY]).complete();
        assert_eq!(run.summary()["collectors"]["gpu-counters"]["events"], events);
    }
}

#[test]
#[ignore = "needs the Python tools"]
fn counters_over_time_keep_their_values_and_distances_and_a_lost_sample_is_a_gap() {
    let scratch = Scratch::new();
    let run = record(&scratch, "counters", &[], "interval_us=100", &[]).complete();
    let starts: Vec<i64> = saved("counters", "interval").iter().map(|times| times[0].parse().unwrap()).collect();
    let values = saved("counters", "value dram__read").into_iter().map(|it| it[1].parse::<f64>().unwrap());
    let expected: Vec<_> = starts
        .iter()
        .zip(values)
        .skip(1)
        .map(|(start, value)| json!([start - starts[1], (value * 1e3) as i64]))
        .collect();
    let reads = "counter JOIN counter_track t ON t.id = track_id WHERE t.name LIKE 'dram__read%' ORDER BY ts";
    assert_eq!(run.perfetto("ts - min(ts) OVER (), CAST(value * 1e3 AS INT)", reads), json!(expected));
    let lag = "SELECT abs(min(timestamp) - (SELECT min(start) FROM kind_thread)) < 60e9 FROM kind_gpu_counter_sample";
    assert_eq!(run.sqlite(lag), json!([[1]]));

    let run = record(&scratch, "counters", &[("LOST_SAMPLE", "4")], "interval_us=100", &[])
        .says(&["INCOMPLETE", "lacks samples"]);
    assert_eq!(run.summary()["collectors"]["gpu-counters"], json!({"events": 70, "dropped": 7}));
}

#[test]
#[ignore = "needs the Python tools"]
fn the_counters_of_chosen_launches_reach_every_format_with_or_without_replay() {
    let scratch = Scratch::new();
    let read = saved("kernel-counters", "value dram__bytes_read.sum")[0][0].parse::<f64>().unwrap();
    assert!((read / f64::from(256 << 20) - 1.0).abs() < 0.02);
    for (passes, duration_ns) in [("0", 189_000), ("1", 189_024)] {
        let (settings, kernels) = ("mode=kernel kernels=^copy launches=2-3,5", [COPY, UNEVEN, COPY, COPY, COPY, COPY]);
        let run = record(&scratch, "kernel-counters", &[("MORE_PASSES", passes)], settings, &kernels).complete();
        let timings = run.sqlite("SELECT timing FROM kind_gpu_kernel ORDER BY start");
        assert_eq!(timings, json!([[null], [null], ["replayed"], ["replayed"], [null], ["replayed"]]));
        let query = "SELECT count(*), kernel_name, value, duration, grid_size FROM counters_collection \
            WHERE counter_name = 'dram__bytes_read.sum' GROUP BY 2, 3, 4, 5";
        let expected = json!([[3, "copy(float4 const*, float4*, unsigned long)", read, duration_ns, 270_336]]);
        assert_eq!(run.sqlite(query), expected);
        let rows =
            run.csv("counter_collection").into_iter().filter(|row| row["Counter_Name"] == "dram__bytes_read.sum");
        let rows: Vec<_> = rows.map(|row| (row["Counter_Value"].parse().unwrap(), row["Grid_Size"].clone())).collect();
        assert_eq!(rows, vec![(read, "270336".to_owned()); 3]);
        let argument = "sum(extract_arg(arg_set_id, 'debug.dram__bytes_read_sum.value'))";
        assert_eq!(run.perfetto(argument, "slice WHERE category = 'gpu.kernel'"), json!([[3.0 * read]]));
        for input in ["out/trace.db", "out/csv/counter_collection.csv"] {
            assert_eq!(scratch.convert("again", "", &[&input]).expect(0).sqlite(query), expected);
        }
    }
}

#[test]
#[ignore = "needs the Python tools"]
fn counters_are_listed_and_faults_name_their_remedy() {
    let scratch = Scratch::new();
    let listed = run(&scratch, "kernel-counters", &[], "list counters").expect(0).stdout;
    assert!(
        listed.lines().any(|line| line.contains("dram__bytes_read ") && line.ends_with("what it counts")),
        "{listed}"
    );
    let doctor = run(&scratch, "counters", &[], "doctor").stdout;
    for name in ["gpu-telemetry", "gpu-counters", "pc-sampling", "thread-trace"] {
        assert!(doctor.contains(&format!("yes  {name}")), "{doctor}");
    }
    for name in ["dram__byte_read.sum", "dram__bytes_read", "dram__bytes_read.summ"] {
        let run = record(&scratch, "kernel-counters", &[], &format!("mode=kernel counters=['{name}']"), &[]);
        run.expect(125).says(&["did you mean `dram__bytes_read.sum`?"]);
    }
    record(&scratch, "counters", &[("MORE_PASSES", "2")], "", &[]).expect(125).says(&["need 3 passes"]);
    record(&scratch, "counters", &[("REFUSAL", "35")], "", &[])
        .expect(125)
        .says(&["NVreg_RestrictProfilingToAdminUsers=0"]);
    record(&scratch, "kernel-counters", &[], "mode=kernel kernels=gemm", &[COPY])
        .expect(0)
        .says(&["INCOMPLETE", "no kernel was recorded"]);
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn rocprofv3s_counter_samples_come_out_as_they_went_in() {
    let scratch = Scratch::new();
    for file in ["hipkittens/lds_conflict_counter_collection.csv", "amd-docs/counter_collection.csv"] {
        let path = samples().join("rocprofv3-csv").join(file);
        let run = scratch.convert("out", "", &[&path]).complete();
        let [mut theirs, mut ours] = [read_csv(&path), run.csv("counter_collection")];
        for row in theirs.iter_mut().chain(&mut ours) {
            row.insert("Counter_Value".into(), row["Counter_Value"].parse::<f64>().unwrap().to_string());
            row.remove("Correlation_Id");
        }
        assert_eq!(ours, theirs);
        let total: f64 = theirs.iter().map(|row| row["Counter_Value"].parse::<f64>().unwrap()).sum();
        let query = "SELECT count(*), sum(value) FROM counters_collection";
        assert_eq!(run.sqlite(query), json!([[theirs.len(), total]]));
        let again = scratch.convert("again", "", &[&"out/trace.db"]).complete();
        assert_eq!((again.sqlite(query), again.csv("counter_collection").len()), (run.sqlite(query), theirs.len()));
    }
}
