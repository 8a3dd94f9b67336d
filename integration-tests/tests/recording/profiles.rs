use serde_json::json;

use crate::harness::Scratch;
use crate::support::workload;

#[test]
fn files_extend_each_other_and_set_has_the_last_word() {
    let scratch = Scratch::new();
    scratch.write("team/base.toml", "extends = 'default'\n[collectors.threads]\nenabled = false\n[collectors.locks]\nenabled = false\n[collectors.counters]\nenabled = false\n[collectors.cpu-sampling]\nenabled = false\n[exporters.csv]\n");
    scratch
        .write("team/mine.toml", "extends = 'base.toml'\n[collectors.locks]\n[exporters.perfetto]\nenabled = false\n");
    let run = scratch
        .record("--profile team/mine.toml --set collectors.locks.mode=all", &[&workload("scenarios"), "pairs", "2"])
        .complete();
    assert_eq!(
        run.summary()["collectors"],
        json!({"locks": {"events": 6, "dropped": 0}, "gpu-dispatch": {"events": 0, "dropped": 0}, "markers": {"events": 0, "dropped": 0}, "gpu-telemetry": {"events": 0, "dropped": 0}})
    );
    assert!(run.csv("lock.call").len() == 4 && !run.folder.join("trace.pftrace").exists());
}

#[test]
fn placeholders_name_the_output_folder() {
    let scratch = Scratch::new();
    scratch.write("job.toml", "[output]\ndir = 'traces/%job%/%rank%-%env{A}%-%q{B}%-%q{A}.100%%/%hostname%/%pid%'");
    let mut command = scratch.command("record --profile job.toml -- true");
    let mut child = command
        .env_remove("RANK")
        .envs([("SLURM_JOB_ID", "77"), ("OMPI_COMM_WORLD_RANK", "3"), ("A", "a"), ("B", "b")])
        .spawn()
        .unwrap();
    assert!(child.wait().unwrap().success());
    let host = nix::unistd::gethostname().unwrap();
    assert!(scratch.path(&format!("traces/77/3-a-b-a.100%/{}/{}/trace.pftrace", host.display(), child.id())).exists());
}

#[test]
fn a_bad_profile_fails_before_the_program_with_its_place_and_a_way_out() {
    let scratch = Scratch::new();
    for (profile, parts) in [
        ("\n[collectors.lokcs]", ["bad.toml:2:13", "[collectors.lokcs]", "did you mean `locks`?"]),
        ("[collectors.locks]\n\nmdoe = 'all'", ["bad.toml:3:1", "mdoe = 'all'", "did you mean `mode`?"]),
        ("[collectors.locks]\nmode = 'al'", ["bad.toml:2:8", "mode = 'al'", "did you mean `all`?"]),
        ("[collectors.threads]\nenable = false", ["bad.toml:2:1", "enable = false", "did you mean `enabled`?"]),
        ("[collectors.threads]\nenabled = 'no'", ["bad.toml:2:11", "'no'", "true or false"]),
        ("[exporter.csv]", ["bad.toml:1:2", "[exporter.csv]", "did you mean `exporters`?"]),
        ("extends = 'gpus'", ["bad.toml:1:11", "'gpus'", "did you mean `gpu`?"]),
        ("extends = 'bad.toml'", ["bad.toml:1:11", "'bad.toml'", "leads back"]),
        ("[capture]\non_full = drop", ["bad.toml:2:11", "on_full = drop", "quotes"]),
        ("[capture]\nbuffer = '1 KB'", ["bad.toml:2:10", "'1 KB'", "32 KiB to 1 GiB"]),
        ("[output]\ndir = '%rnak%'", ["bad.toml:2:7", "%rnak%", "did you mean `rank`?"]),
        ("[output]\ndir = '%env{NOT_SET_ANYWHERE}%'", ["bad.toml:2:7", "NOT_SET_ANYWHERE", "not set"]),
    ] {
        scratch.write("bad.toml", profile);
        scratch.run("record --profile bad.toml -- touch ran", &[]).expect(125).says(&parts);
    }
    scratch.write("good.toml", "extends = 'bad.toml'\n");
    scratch.write("bad.toml", "[collectors.locks]\nmode = 1");
    scratch.run("record --profile good.toml -- touch ran", &[]).expect(125).says(&["bad.toml:2:8"]);
    scratch
        .run("record --set collectors.locks.mod=all -- touch ran", &[])
        .expect(125)
        .says(&["--set", "did you mean `mode`?"]);
    scratch.run("record --format perfeto -- touch ran", &[]).expect(125).says(&["did you mean `perfetto`?"]);
    scratch.run("record --profile lock -- touch ran", &[]).expect(125).says(&["did you mean `locks`?"]);
    assert!(!scratch.path("ran").exists() && !scratch.path("tracebus-out").exists());
}

#[test]
fn a_profile_saved_on_windows_reads_like_a_clean_one() {
    let scratch = Scratch::new();
    let text = "\u{feff}extends = 'locks'\r\n\r\n[exporters.csv]\r\n";
    for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        scratch.write("windows.toml", bytes);
        assert_eq!(scratch.record("--profile windows.toml", &["true"]).complete().csv("thread").len(), 1);
    }
}
