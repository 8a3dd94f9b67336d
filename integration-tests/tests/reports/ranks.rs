//! Jobs of many ranks: their folders, their stragglers, and their clocks.

use std::process::Command;

use serde_json::{Value as Json, json};
use tracebus_plugin_api::{Role, Track};

use super::steps::trace;
use crate::exporters::parquet::duckdb_file;
use crate::harness::{Run, Scratch, columns};
use crate::support::job::{END_JITTER_NS, Fault, Job};
use crate::support::{TRACEBUS, output_of, workload_with_nvtx};

fn job(ranks: i64, late: &[(i64, Fault)]) -> Scratch {
    let scratch = Scratch::new();
    Job::new(ranks, late).write(&scratch.path("job"));
    scratch
}

fn verdict(scratch: &Scratch) -> Json {
    scratch.json("report job --view ranks", &[])
}

fn record_as(scratch: &Scratch, variables: &[(&str, &str)], options: &str) -> Run {
    let words = format!("record --format none {options} -- true");
    scratch.finish(&words, scratch.command(&words).envs(variables.iter().copied()).output().unwrap())
}

fn names_in(scratch: &Scratch, folder: &str) -> Vec<String> {
    let entries = scratch.path(folder).read_dir().unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn each_launcher_gives_a_rank_its_own_subfolder() {
    let scratch = Scratch::new();
    record_as(&scratch, &[("SLURM_PROCID", "0"), ("SLURM_NTASKS", "5")], "-o job").expect(0);
    record_as(&scratch, &[("OMPI_COMM_WORLD_RANK", "1"), ("OMPI_COMM_WORLD_SIZE", "5")], "-o job").expect(0);
    record_as(&scratch, &[("RANK", "3"), ("WORLD_SIZE", "5"), ("SLURM_PROCID", "0")], "-o job").expect(0);
    assert_eq!(names_in(&scratch, "job"), ["rank-0", "rank-1", "rank-3"]);
    record_as(&scratch, &[("RANK", "3")], "-o job").expect(125).says(&["job/rank-3 holds an earlier run"]);
    scratch.run("report job", &[]).expect(0).prints(&["INCOMPLETE", "no input has the ranks 2, 4"]);
    scratch.convert("out", "--ranks 0", &[&"job"]).complete();
    for export in ["out/trace.db", "out/trace.pftrace"] {
        scratch.run("report job/rank-1", &[export]).expect(0).prints(&["no input has the ranks 2-4"]);
    }

    let batch_script = [("SLURM_PROCID", "0"), ("SLURM_NTASKS", "8"), ("ENVIRONMENT", "BATCH")];
    record_as(&scratch, &batch_script, "-o script").complete();
    record_as(&scratch, &[("RANK", "0"), ("WORLD_SIZE", "1")], "-o alone").complete();
    record_as(&scratch, &[("RANK", "2")], "-o own/%q{RANK}").expect(0);
    assert!(scratch.path("own/2/capture.tbus").exists());
}

#[test]
fn a_smaller_job_leaves_nothing_of_the_one_that_it_replaces() {
    let scratch = Scratch::new();
    let start = |size: u32, options: &str| {
        let rank = |rank: u32| {
            let mut command = scratch.command(&format!("record -o job {options} -- true"));
            command.envs([("RANK", rank.to_string()), ("WORLD_SIZE", size.to_string())]);
            command.stderr(std::process::Stdio::null()).spawn().unwrap()
        };
        let running: Vec<_> = (0..size).map(rank).collect();
        running.into_iter().map(|mut rank| rank.wait().unwrap().code().unwrap()).collect::<Vec<_>>()
    };
    record_as(&scratch, &[], "-o job").complete();
    assert_eq!((start(2, ""), start(6, "--force")), (vec![125; 2], vec![0; 6]));
    scratch.write("job/rank-5/notes.txt", "mine");
    assert_eq!(start(2, "--force"), [0; 2]);
    assert_eq!(names_in(&scratch, "job"), ["rank-0", "rank-1", "rank-5"]);
    assert_eq!(names_in(&scratch, "job/rank-5"), ["notes.txt"]);
}

#[test]
fn the_late_rank_is_named_with_its_cause() {
    for (fault, cause, share, words) in [
        (Fault::SlowerKernels, "slower_kernels", 100, "slower kernels"),
        (Fault::MoreWork, "more_work", 100, "more work"),
        (Fault::HostGaps, "host_gaps", 22, "mostly in `load batch`"),
    ] {
        let scratch = job(16, &[(11, fault)]);
        let report = verdict(&scratch);
        assert_eq!([&report["late_ranks"], &report["ranks"][0]["cause"]], [&json!([11]), &json!(cause)]);
        let run = scratch.run("report job --view ranks", &[]).expect(0).prints(&[words]);
        assert!(run.stdout.starts_with(&format!("rank 11 is late in {share}% of collectives\n")), "{}", run.stdout);
    }
    assert_eq!(verdict(&job(2, &[(1, Fault::HostGaps)]))["late_ranks"], json!([1]));
    let mut both = verdict(&job(16, &[(2, Fault::SlowerKernels), (9, Fault::SlowerKernels)]))["late_ranks"].take();
    both.as_array_mut().unwrap().sort_by_key(Json::as_u64);
    assert_eq!(both, json!([2, 9]));
}

#[test]
fn no_rank_is_blamed_when_none_is_late() {
    let scratch = Scratch::new();
    for (ranks, seed) in [2, 3, 8, 32].into_iter().flat_map(|ranks| (0..5).map(move |seed| (ranks, seed))) {
        Job { seed, ..Job::new(ranks, &[]) }.write(&scratch.path("job"));
        let report = verdict(&scratch);
        assert_eq!([&report["late_ranks"], &report["collectives"]], [&json!([]), &json!(40)], "{ranks} {seed}");
    }
}

#[test]
fn missing_doubled_and_cut_ranks_are_named_and_blame_no_one() {
    let scratch = job(8, &[(6, Fault::SlowerKernels)]);
    ["job/2.json", "job/7.json"].iter().for_each(|file| std::fs::remove_file(scratch.path(file)).unwrap());
    std::fs::copy(scratch.path("job/4.json"), scratch.path("job/again.json")).unwrap();
    let text = std::fs::read_to_string(scratch.path("job/1.json")).unwrap();
    scratch.write("job/1.json", text.replacen("ncclDevKernel", "lost", 1));
    let report = verdict(&scratch);
    let lists = ["late_ranks", "missing_ranks", "doubled_ranks"].map(|key| &report[key]);
    assert_eq!(json!(lists), json!([[6], [2, 7], [4]]));
    let rows = columns(&report["ranks"], "rank late collectives unmatched");
    assert_eq!([&rows[0], &rows[2]], [&json!([6, 40, 40, 0]), &json!([1, 0, 35, 4])]);
    scratch.run("report job --view ranks", &[]).expect(0).says(&["INCOMPLETE"]).prints(&[
        "no input has the ranks 2, 7",
        "rank 4 is there 2 times: job/4.json, job/again.json",
        "may be cut short: 1\n",
    ]);
    scratch.run("report job/0.json --view ranks", &[]).expect(1).says(&["the folder of the whole job"]);
}

/// Ranks that the names of their files give. In each of 12 rounds, rank 1 is the quickest in every slice.
fn rounds(category: &str, name: &str) -> Scratch {
    let scratch = Scratch::new();
    for rank in 0..3 {
        let slices: Vec<_> =
            (0..12).map(|round| (category, name, round * 100, if rank == 1 { 5 } else { 50 }, 1)).collect();
        scratch.write(&format!("job/run_rank{}.json", (rank + 1) % 3), trace(&slices).to_string());
    }
    scratch
}

#[test]
fn only_collectives_in_which_all_must_wait_can_blame_a_rank() {
    for (category, name, late) in [
        ("kernel", "ncclKernel_AllGather_RING_LL(int)", json!([2])),
        ("kernel", "void rccl_main_kernel<true>(int)", json!([2])),
        ("user_annotation", "MPI_Barrier", json!([2])),
        ("kernel", "ncclDevKernel_SendRecv(int)", json!([])),
        ("user_annotation", "MPI_Sendrecv", json!([])),
        ("user_annotation", "MPI_Bcast", json!([])),
        ("user_annotation", "exchange", json!([])),
    ] {
        assert_eq!(verdict(&rounds(category, name))["late_ranks"], late, "{name}");
    }
    let own = rounds("user_annotation", "exchange");
    assert_eq!(own.json("report job --view ranks --collective-marker ^ex", &[])["late_ranks"], json!([2]));
    own.run("report job --view ranks --collective-marker (", &[]).expect(2);
    own.record("--set exporters.parquet.collective_marker=(", &["true"]).expect(125).says(&["collective_marker"]);
}

#[test]
fn collectives_match_only_within_their_group() {
    let scratch = Scratch::new();
    for rank in 0..4 {
        let name = "ncclDevKernel_Generic(int)";
        let slices: Vec<_> = (0..12).map(|round| ("kernel", name, round * 100, [5, 5, 80, 40][rank], 1)).collect();
        let mut file = trace(&slices);
        for event in file["traceEvents"].as_array_mut().unwrap() {
            event["args"] = json!({"stream": 7, "Collective name": "allreduce", "Process Group Name": rank / 2});
        }
        scratch.write(&format!("job/rank-{rank}.json"), file.to_string());
    }
    let report = verdict(&scratch);
    assert_eq!([&report["late_ranks"], &report["collectives"]], [&json!([3]), &json!(24)]);
}

#[test]
fn chosen_ranks_and_steps_are_aligned_on_their_collectives() {
    let scratch = job(40, &[(37, Fault::HostGaps)]);
    let skew_ns = |run: &Run| {
        let ends = "SELECT ts + dur AS e, row_number() OVER (PARTITION BY track_id ORDER BY ts) AS n FROM slice WHERE name LIKE 'nccl%'";
        let rows = run.perfetto(
            "count(*), min(ranks), max(skew)",
            &format!("(SELECT count(*) AS ranks, max(e) - min(e) AS skew FROM ({ends}) GROUP BY n)"),
        );
        assert_eq!([&rows[0][0], &rows[0][1]], [10, 2]);
        rows[0][2].as_i64().unwrap()
    };
    let run = scratch.convert("out", "--ranks 3,37 --steps 10..11", &[&"job"]).complete();
    let worst_ns = skew_ns(&run);
    assert!((1000..2 * END_JITTER_NS).contains(&worst_ns), "{worst_ns}");
    let error = format!("the remaining clock error is up to {:.1} us", worst_ns as f64 / 1e3);
    let run = run.says(&["2 ranks were aligned on the ends of 10 collectives", &error]);
    let steps = run.perfetto("name, count(*)", "slice WHERE name LIKE 'ProfilerStep%' GROUP BY name");
    assert_eq!(steps, json!([["ProfilerStep#10", 2], ["ProfilerStep#11", 2]]));
    let again = scratch.json("report out/trace.pftrace --view steps", &[]);
    assert_eq!(columns(&again["steps"], "rank device step"), json!([[3, 0, 10], [3, 0, 11], [37, 0, 10], [37, 0, 11]]));
    let raw = scratch.convert("out", "--ranks 3,37 --steps 10..11 --no-align", &[&"job"]).says(&["is unknown"]);
    assert!(skew_ns(&raw) > 1_000_000);
}

#[test]
fn names_spare_the_reading_of_other_ranks_but_a_stated_rank_wins() {
    let scratch = job(3, &[]);
    for (old, new) in [("0", "rank-0"), ("1", "rank-2"), ("2", "rank-1")] {
        std::fs::rename(scratch.path(&format!("job/{old}.json")), scratch.path(&format!("job/{new}.json"))).unwrap();
    }
    let hosts = |run: Run| run.complete().sqlite("SELECT hostname FROM rocpd_info_node");
    assert_eq!(hosts(scratch.convert("out", "--ranks 1", &[&"job"])), json!([["rank-2.json"]]));
    scratch.write("job/rank-9.json", r#"{"traceEvents": 5}"#);
    assert_eq!(hosts(scratch.convert("out", "--ranks 0", &[&"job"])), json!([["rank-0.json"]]));
}

#[test]
fn a_capture_from_before_hosts_had_a_world_size_opens() {
    let track = r#"{"parent": null, "name": "old", "role": {"host": {"rank": 3, "origin_ns": 5}}, "start_ns": null, "end_ns": null}"#;
    let role = serde_json::from_str::<Track>(track).unwrap().role;
    assert_eq!(role, Role::Host { rank: Some(3), world_size: None, origin_ns: Some(5) });
}

#[test]
#[ignore = "needs Open MPI and the Python tools"]
fn the_slowed_rank_of_a_real_mpi_job_is_named() {
    let flags = output_of(Command::new("pkg-config").args(["--cflags", "--libs", "ompi-c"]));
    let (scratch, program) =
        (Scratch::new(), workload_with_nvtx("allreduce", &flags.split_whitespace().collect::<Vec<_>>()));
    let run = |slow: &str| {
        let local = "--mca plm isolated --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo";
        let mut mpirun = Command::new("mpirun");
        mpirun.args(["-n", "4", "--oversubscribe", "--allow-run-as-root", "--bind-to", "none"]).args(local.split(' '));
        mpirun.arg(TRACEBUS).args("record -o job --force --format parquet --step-marker step --".split(' '));
        output_of(mpirun.args([&program, slow]).current_dir(scratch.path("")));
        (verdict(&scratch), duckdb_file(&scratch.path("job"), "stragglers"))
    };
    let (report, sql) = run("2");
    assert_eq!(names_in(&scratch, "job"), ["rank-0", "rank-1", "rank-2", "rank-3"]);
    assert_eq!([&report["late_ranks"], &report["collectives"]], [&json!([2]), &json!(16)], "{report:#}");
    assert_eq!(columns(&report["ranks"], "cause range")[0], json!(["host_gaps", "load"]));
    let figures = "rank blamed late collectives wait_ns";
    assert_eq!((columns(&sql, figures), &sql[0]["run"]), (columns(&report["ranks"], figures), &json!("job")));
    let cut = scratch
        .convert("out", "--ranks 0,2 --steps 10..11 --step-marker step", &[&"job"])
        .says(&["clock error is up to"]);
    assert_eq!(cut.perfetto("count(*)", "slice WHERE name = 'MPI_Allreduce'"), json!([[4]]));

    let (report, sql) = run("-1");
    assert_eq!([&report["late_ranks"], &sql[0]["blamed"]], [&json!([]), &json!(false)], "{report:#}");
}
