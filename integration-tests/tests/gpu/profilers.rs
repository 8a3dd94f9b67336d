//! Runs tracebus with a stand-in for NVIDIA's libraries, which replays results that were saved on an H100. The tests
//! that need the GPU itself are in `integration-tests/gpu`.

use std::path::PathBuf;
use std::sync::LazyLock;

use crate::harness::{ALL_FORMATS, Run, Scratch};
use crate::support::{compile, python_packages, repository};

pub const COPY: &str = "_Z4copyPK6float4PS_m";
pub const UNEVEN: &str = "_Z6unevenPKfPfi";

/// The program. Its folder has the library under each name.
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let headers = format!("{}/nvidia/cu13/include", python_packages());
    let flags = ["-O0", "-DLIBRARY", "-shared", "-fPIC", "-isystem", &headers];
    let library = compile("profiler_stand_in.cc", "profilers/libprofilers.so", &flags);
    for name in ["cuda.so.1", "nvidia-ml.so.1", "cupti.so.13", "nvrtc.so.13", "sanitizer-public.so"] {
        _ = std::os::unix::fs::symlink(&library, library.with_file_name(format!("lib{name}")));
    }
    compile("profiler_stand_in.cc", "profilers/replay", &[library.to_str().unwrap(), "-ldl"])
});

fn fixture(name: &str) -> PathBuf {
    repository().join(format!("integration-tests/fixtures/h100-{name}.txt"))
}

/// The words of the fixture's lines that start with `tag`.
pub fn saved(name: &str, tag: &str) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(fixture(name)).unwrap();
    text.lines()
        .filter_map(|line| Some(line.strip_prefix(tag)?.split_whitespace().map(str::to_owned).collect()))
        .collect()
}

/// `variables` tell the stand-in how to misbehave.
pub fn run(scratch: &Scratch, saved: &str, variables: &[(&str, &str)], words: &str) -> Run {
    let mut command = scratch.command(words);
    command
        .env("LD_LIBRARY_PATH", PROGRAM.parent().unwrap())
        .env("SAVED", fixture(saved))
        .envs(variables.iter().copied());
    scratch.finish(words, command.output().unwrap())
}

/// `settings` are the collector's, and have no spaces.
pub fn record(scratch: &Scratch, saved: &str, variables: &[(&str, &str)], settings: &str, kernels: &[&str]) -> Run {
    let profile = match saved {
        "waves" => "thread-trace",
        "pc-samples" => "pc-sampling",
        _ => "gpu-counters",
    };
    let settings: String = settings.split_whitespace().map(|it| format!(" --set collectors.{profile}.{it}")).collect();
    let program = format!("{} {}", PROGRAM.display(), kernels.join(" "));
    run(
        scratch,
        saved,
        variables,
        &format!("record -o out --force {ALL_FORMATS} --profile {profile}{settings} -- {program}"),
    )
}
