//! AMD's PC samples: raw packets, with the values that rocprofiler-sdk's own tests assert, and rocprofv3's files.

use std::collections::HashMap;

use serde_json::json;

use crate::harness::{Run, Scratch};

const HOST_TRAP: u64 = 1;
const STOCHASTIC: u64 = 2;
const TYPES: &str =
    "valu matrix scalar tex lds flat export message barrier branch_not_taken branch_taken jump other no_inst";
const REASONS: &str = "no_instruction_available alu_dependency waitcnt internal_instruction barrier_wait \
    arbiter_not_win arbiter_win_ex_stall other_wait";
const HARDWARE: &str = "slot simd pipe unit array engine workgroup_slot vm queue microengine";

type Packet = [u64; 8];

/// The correlation ids are ten and a hundred times the dispatch's.
fn dispatch(device: u64, doorbell: u64, queue_size: u64, write_index: u64, id: u64) -> Packet {
    [6 | device << 32, doorbell, queue_size, write_index, 0, 10 * id, 100 * id, id]
}

fn announce(device: u64, method: u64, count: usize) -> Packet {
    [5 | device << 32, method, count as u64, 0, 0, 0, 0, 0]
}

fn sample(pc: u64, hardware: u64, data: u64, data1: u64) -> Packet {
    [pc, 0, 0, 0, hardware | data << 32, data1, 0, 0]
}

fn convert(scratch: &Scratch, options: &str, packets: &[Packet]) -> Run {
    scratch.write("in", packets.as_flattened().iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>());
    scratch.run(&format!("convert in -o out --force --format csv --set sources.amd-pc-packets.chip={options}"), &[])
}

/// For each row, these columns with commas between.
fn cells(rows: &[HashMap<String, String>], columns: &str) -> Vec<String> {
    rows.iter().map(|row| columns.split(' ').map(|column| &*row[column]).collect::<Vec<_>>().join(",")).collect()
}

fn decode(chip: &str, method: u64, samples: impl IntoIterator<Item = Packet>, columns: &str) -> Vec<String> {
    let (scratch, samples) = (Scratch::new(), samples.into_iter().collect::<Vec<_>>());
    let packets = [&[dispatch(0, 0, 16, 0, 1), announce(0, method, samples.len())][..], &samples].concat();
    cells(&convert(&scratch, chip, &packets).complete().csv("gpu.pc_sample"), columns)
}

#[test]
fn only_stochastic_samples_of_gfx950_step_back_from_the_middle_of_a_macro() {
    let samples = [(0x800, 1), (0x900, 0), (0x1000, 1)].map(|(pc, mid_macro)| sample(pc, 0, 1, mid_macro << 31));
    assert_eq!(decode("gfx950", STOCHASTIC, samples, "pc"), ["0x7f8", "0x900", "0xff8"]);
    for (chip, method) in
        [("gfx950", HOST_TRAP), ("gfx942", STOCHASTIC), ("gfx942", HOST_TRAP), ("gfx1201", STOCHASTIC)]
    {
        assert_eq!(decode(chip, method, samples, "pc"), ["0x800", "0x900", "0x1000"]);
    }
    let loaded = "gfx950 --set sources.amd-pc-packets.code_objects=[{id=7,address=0x800,size=0x800}]";
    assert_eq!(decode(loaded, STOCHASTIC, samples, "code_object pc"), ["0,0x7f8", "7,0x100", "7,0x7f8"]);
}

#[test]
fn gfx9_snapshots_give_counts_types_reasons_and_the_arbiter() {
    let decode = |samples: &mut dyn Iterator<Item = Packet>, columns| decode("gfx942", STOCHASTIC, samples, columns);
    let counts = decode(&mut (0..64).map(|count| sample(0, 0, 0x1c_1ca1, count)), "wave_count");
    assert_eq!(counts, (0..64).map(|count| count.to_string()).collect::<Vec<_>>());
    assert_eq!(
        decode(&mut (0..14).map(|i| sample(0, 0, 0x18_1881 + (i << 3), 0)), "instruction_type").join(" "),
        TYPES
    );
    assert_eq!(decode(&mut (0..8).map(|i| sample(0, 0, 0x18_1809 + (i << 7), 0)), "reason").join(" "), REASONS);
    let pipes = ["misc", "exp", "flat", "lds", "vmem_tex", "scalar", "matrix", "valu"];
    let mut pairs = (0..64).map(|i| sample(0, 0, 0x89 + (1 << (10 + i / 8)) + (1 << (18 + i % 8)), 0));
    let expected: Vec<_> = (0..64).map(|i| format!("{},{}", pipes[i / 8], pipes[i % 8])).collect();
    assert_eq!(decode(&mut pairs, "arbiter_issue arbiter_stall"), expected);
}

#[test]
fn invalid_samples_are_counted() {
    let (scratch, mixes) = (Scratch::new(), (0..16).map(|mix| sample(0, 0, (mix & 7) | (mix >> 3) << 26, 0)));
    let packets: Vec<_> = [dispatch(0, 0, 16, 0, 1), announce(0, STOCHASTIC, 16)].into_iter().chain(mixes).collect();
    let run = convert(&scratch, "gfx942", &packets).expect(0).says(&["12 samples as invalid", "12 dropped"]);
    assert_eq!(
        cells(&run.csv("gpu.pc_sample"), "issued dual_issue"),
        ["false,false", "true,false", "false,true", "true,true"]
    );
}

#[test]
fn hardware_ids_and_workgroups_keep_their_values() {
    for method in [HOST_TRAP, STOCHASTIC] {
        let ids = [0xffff_ffff, 0x5398_66a7].map(|id| sample(0, id, 1, 0));
        assert_eq!(decode("gfx942", method, ids, HARDWARE), ["15,3,3,15,1,7,15,15,7,3", "7,2,2,6,0,3,8,9,3,1"]);
        let groups = [[2, 3, 4, 5, 0x607], [5, 7, 11, 13, 0x1113], [19, 17, 13, 11, 0x705]];
        let groups = groups.map(|[mask, x, y, z, word]| [0, mask, x | y << 32, z | word << 32, 1 << 32, 0, 99, 0]);
        let columns = "exec_mask workgroup_x workgroup_y workgroup_z chiplet wave_in_group correlation_id Timestamp";
        let expected = ["0x2,3,4,5,6,7,10,99", "0x5,7,11,13,17,19,10,99", "0x13,17,13,11,7,5,10,99"];
        assert_eq!(decode("gfx942", method, groups, columns), expected);
        assert_eq!(decode("gfx1100", method, groups, &format!("{columns} unit issued"))[0], "0x2,3,4,5,,7,10,99,,");
    }
}

#[test]
fn gfx12_has_layouts_of_its_own() {
    let id = 17 | 9 << 5 | 6 << 10 | 2 << 14 | 1 << 17 | 3 << 18 | 1 << 20 | 21 << 23 | 11 << 28;
    let memory = 1 | 2 << 6 | 3 << 12 | 4 << 15 | 5 << 21 | 6 << 27;
    let full = [sample(0, id, 1, 40 | 0b101 << 6 | 1 << 20 | memory << 32)];
    assert_eq!(decode("gfx1201", STOCHASTIC, full, HARDWARE), ["17,2,1,6,0,3,21,11,9,1"]);
    let columns =
        "wave_count arbiter_issue arbiter_stall load_count store_count bvh_count sample_count ds_count km_count";
    assert_eq!(decode("gfx1201", STOCHASTIC, full, columns), ["40,lds_direct brmsg,valu,1,2,3,4,5,6"]);
    assert_eq!(
        decode("gfx12", STOCHASTIC, (0..16).map(|i| sample(0, 0, 3 | i << 2, 0)), "instruction_type").join(" "),
        "valu scalar tex lds lds_direct export message barrier branch_not_taken branch_taken jump other no_inst dual_valu flat matrix"
    );
    assert_eq!(
        decode("gfx12", STOCHASTIC, (0..8).map(|i| sample(0, 0, 1 | i << 6, 0)), "reason").join(" "),
        "no_instruction_available alu_dependency waitcnt arbiter_not_win sleep_wait barrier_wait other_wait internal_instruction"
    );
}

#[test]
fn samples_find_their_dispatch_across_queues_laps_and_devices() {
    let of = |doorbell: u64, index: u64| [0, 0, 0, 0, 0, 0, 0, doorbell >> 3 << 32 | index];
    let packets = [
        [dispatch(0, 8, 16, 3, 1), dispatch(0, 16, 16, 3, 2), dispatch(1, 8, 16, 3, 3), dispatch(1, 8, 0, 3, 9)],
        [announce(0, HOST_TRAP, 3), of(16, 3), of(8, 3), of(8, 4)],
        [dispatch(0, 8, 16, 19, 4), announce(0, HOST_TRAP, 1), of(8, 3), announce(0, STOCHASTIC, 0)],
        [announce(1, HOST_TRAP, 2), of(8, 3), of(16, 3), dispatch(1, 16, 16, 3, 5)],
    ];
    let scratch = Scratch::new();
    let run = convert(&scratch, "gfx90a", packets.as_flattened()).complete();
    let run = run.says(&["2 samples match no dispatch", "1 dispatches have a queue size of 0"]);
    let ids = cells(&run.csv("gpu.pc_sample"), "dispatch correlation_id external_correlation_id");
    assert_eq!(ids, ["2,20,200", "1,10,100", "0,0,0", "4,40,400", "3,30,300", "0,0,0"]);
}

#[test]
fn bad_packets_are_named_errors() {
    let (scratch, first, one) = (Scratch::new(), dispatch(0, 0, 16, 0, 1), sample(0, 0, 1, 0));
    let cases: [(&str, &[Packet], &str); 6] = [
        ("gfx1030", &[first], "unknown chip `gfx1030`"),
        ("gfx942", &[first, announce(0, 3, 1), one], "byte 64: unknown sampling method 3"),
        ("gfx942", &[first, announce(0, 0, 1), one], "unknown sampling method 0"),
        ("gfx942", &[[3; 8]], "byte 0: unknown packet type 3"),
        ("gfx942", &[first, announce(0, HOST_TRAP, 2), one], "byte 64: the count of 2 samples runs past the end"),
        ("gfx942", &[announce(0, HOST_TRAP, usize::MAX), one], "runs past the end"),
    ];
    cases.into_iter().for_each(|(chip, packets, error)| _ = convert(&scratch, chip, packets).expect(1).says(&[error]));
    scratch.run("convert in -o out --force", &[]).expect(1).says(&["--set sources.amd-pc-packets.chip="]);
}

#[test]
fn samples_in_csv_take_their_kernel_from_the_kernel_trace() {
    let scratch = Scratch::new();
    scratch.write(
        "in/7_kernel_trace.csv",
        "Kernel_Name,Agent_Id,Dispatch_Id,Start_Timestamp,End_Timestamp\ngemm,2,24,5,50\n",
    );
    let row = |time: u32, dispatch: u32, issued: u32| {
        let names = "ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_VALU,ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_WAITCNT";
        format!("{time},18446744073709551615,{dispatch},\"v_mov v1, v2\",k.cpp:77,24,{issued},{names},4\r\n")
    };
    let header = "\u{feff}Sample_Timestamp,Exec_Mask,Dispatch_Id,Instruction,Instruction_Comment,Correlation_Id,\
        Wave_Issued_Instruction,Instruction_Type,Stall_Reason,Wave_Count\r\n";
    let rows = [header.into(), row(10, 24, 0), "\r\n".into(), row(11, 24, 0), row(12, 24, 1), row(13, 25, 1)];
    scratch.write("in/7_pc_sampling_stochastic.csv", rows.concat());
    let run = scratch.convert("out", "", &[&"in"]).complete();
    let samples = run.perfetto(
        "name, ts, extract_arg(arg_set_id, 'debug.reason')",
        "slice WHERE category = 'gpu.pc_sample' ORDER BY ts",
    );
    assert_eq!(
        samples,
        json!([
            ["gemm", 10, "waitcnt"],
            ["gemm", 11, "waitcnt"],
            ["gemm", 12, "issued"],
            ["(unknown kernel)", 13, "issued"]
        ])
    );
    let line = json!({"kernel": "gemm", "source": "k.cpp:77", "samples": 3, "stall_reason": "waitcnt", "reasons": {"issued": 1, "waitcnt": 2}});
    assert_eq!(scratch.report("in --view stalls").1["sampled"]["lines"][0], line);
}

#[test]
fn samples_in_json_and_in_a_listing_are_read() {
    let (scratch, size) = (Scratch::new(), json!({"x": 1, "y": 1, "z": 1}));
    let info = json!({"agent_id": {"handle": 1}, "queue_id": {"handle": 1}, "kernel_id": 4, "dispatch_id": 8, "workgroup_size": size, "grid_size": size});
    let kernel = json!({"kind": 11, "thread_id": 1, "correlation_id": {"internal": 1}, "start_timestamp": 5, "end_timestamp": 50, "dispatch_info": info});
    let record = json!({"timestamp": 9, "dispatch_id": 8, "pc": {"code_object_id": 2, "code_object_offset": 256}, "wave_issued": 0,
        "snapshot": {"stall_reason": "ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_BARRIER_WAIT"}});
    let process = json!({
        "strings": {"pc_sample_instructions": ["s_nop 0", "s_barrier"], "pc_sample_comments": ["", "k.cpp:3"]},
        "kernel_symbols": [{"kernel_id": 4, "kernel_name": "gemm"}],
        "buffer_records": {"kernel_dispatch": [kernel], "pc_sample_stochastic": [{"record": record, "inst_index": 1}]},
    });
    scratch.write("in.json", json!({"rocprofiler-sdk-tool": [process]}).to_string());
    let columns = "Name instruction source pc reason count";
    let run = scratch.convert("out", "", &[&"in.json"]).complete();
    assert_eq!(cells(&run.csv("gpu.pc_sample"), columns), ["gemm,s_barrier,k.cpp:3,0x100,barrier_wait,1"]);

    let line = json!(["s_barrier", 0, 1, "k.cpp:3", 2, 256, 9, 9, 0, 0, 2, 7, [0, 0, 0, 0, 0, 7, 0, 0, 0, 0]]);
    scratch.write("ui/code.json", json!({"code": [["; gemm", 0, 0, "", 2, 256], line]}).to_string());
    scratch.write("ui/filenames.json", "{}");
    let run = scratch.convert("out", "", &[&"ui"]).complete();
    let expected = ["gemm,s_barrier,k.cpp:3,0x100,barrier_wait,7", "gemm,s_barrier,k.cpp:3,0x100,issued,2"];
    assert_eq!(cells(&run.csv("gpu.pc_sample"), columns), expected);
}
