//! What the end-to-end tests and the benchmarks share.

#![allow(dead_code, reason = "the tests and the benchmarks each use a part")]

pub mod job;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use tracebus::bus::Bus;
use tracebus::capture;
use tracebus_plugin_api::Sink;

pub const TRACEBUS: &str = env!("CARGO_BIN_EXE_tracebus");

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Runs a command that must succeed, and returns its standard output.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?} ended with {}\n{stdout}\n{stderr}", output.status);
    stdout
}

/// Compiles `workloads/<source>` into a file called `name`, once in each run. A source with no ending is C.
pub fn compile(source: &str, name: &str, flags: &[&str]) -> PathBuf {
    static BUILT: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("workloads-{}", nix::unistd::geteuid()));
    let (path, mut built) = (folder.join(name), BUILT.lock().unwrap_or_else(|poisoned| poisoned.into_inner()));
    if !built.contains(&path) {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        // Another test process may be running the last build.
        let fresh = folder.join(format!("building-{}", std::process::id()));
        let source = repository().join("integration-tests/workloads").join(source);
        let (source, compiler): (_, &[&str]) = match source.extension().and_then(|ending| ending.to_str()) {
            Some("rs") => (source, &["rustc", "-O", "--edition=2024"]),
            Some(_) => (source, &["c++", "-O2", "-Wall", "-pthread"]),
            None => (source.with_extension("c"), &["cc", "-O2", "-Wall", "-pthread"]),
        };
        output_of(Command::new(compiler[0]).args(&compiler[1..]).arg(source).arg("-o").arg(&fresh).args(flags));
        std::fs::rename(fresh, &path).unwrap();
        built.push(path.clone());
    }
    path
}

/// The same, as a word for a command line.
pub fn built(source: &str, name: &str, flags: &[&str]) -> String {
    compile(source, name, flags).to_str().unwrap().to_owned()
}

pub fn workload(name: &str) -> String {
    let flags: &[&str] = if name == "opencl" { &["-lOpenCL"] } else { &[] };
    built(name, name, flags)
}

pub fn armnn_workload() -> String {
    built("armnn.cpp", "armnn", &["-larmnn"])
}

/// Writes a capture of whatever `produce` emits.
pub fn write_capture(path: &Path, produce: impl FnOnce(&mut Sink)) {
    let mut bus = Bus::default();
    let writer = bus.tap(capture::Writer::start(File::create(path).unwrap()).unwrap());
    let produced = bus.run(|sink| {
        sink.introduce("test");
        produce(sink);
        Ok(())
    });
    produced.and(writer.into_inner().finish()).unwrap();
}

/// `workloads/plugin.c`, for `TRACEBUS_IN_RECORDER` or `TRACEBUS_IN_PROGRAM`.
pub fn c_plugin(place: &str) -> String {
    built("plugin", &format!("{place}.so"), &["-shared", "-fPIC", &format!("-DPLACE={place}")])
}

/// A cargo that is not confused by the one that runs the tests.
pub fn cargo(folder: &Path) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(folder);
    let of_this_package = ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR", "AGENT_"];
    for (name, _) in std::env::vars_os() {
        if of_this_package.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// The interpreter that has the packages of `scripts/requirements.txt`.
pub fn python() -> String {
    static TOOLS: LazyLock<String> =
        LazyLock::new(|| output_of(&mut Command::new(repository().join("scripts/setup.sh"))));
    format!("{}/python", TOOLS.trim())
}

/// The folder of those packages.
pub fn python_packages() -> String {
    let script = "import sysconfig; print(sysconfig.get_path('purelib'))";
    output_of(Command::new(python()).args(["-c", script])).trim().to_owned()
}

/// A workload that is built on NVIDIA's own NVTX header.
pub fn workload_with_nvtx(name: &str, flags: &[&str]) -> String {
    let headers = format!("-I{}/nvidia/cu13/include", python_packages());
    built(name, name, &[&[&headers, "-ldl"], flags].concat())
}

pub fn nvtx_workload() -> String {
    workload_with_nvtx("nvtx", &[])
}

pub fn samples() -> PathBuf {
    std::env::var_os("TRACEBUS_SAMPLES").expect("set TRACEBUS_SAMPLES to the folder of sample traces").into()
}

pub static TRACE_PROCESSOR: LazyLock<String> =
    LazyLock::new(|| output_of(&mut Command::new(repository().join("scripts/trace-processor.sh"))).trim().to_owned());

/// Runs a command, and returns the most memory that its own process had resident, in MB.
pub fn peak_megabytes(command: &mut Command) -> f64 {
    let mut child = command.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null()).spawn().unwrap();
    let (status_file, mut peak_kb) = (Path::new("/proc").join(child.id().to_string()).join("status"), 0.0);
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(&status_file).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak_kb = line.map_or(peak_kb, |line| line.trim_end_matches("kB").trim().parse().unwrap());
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    assert!(child.wait().unwrap().success(), "{command:?} failed");
    peak_kb * 1024.0 / 1e6
}
