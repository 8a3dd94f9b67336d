//! Builds the agent as a shared library and hands it to the binary to embed: `cargo install` installs
//! nothing but binaries.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const LIBRARY: &str =
    "tracebus_agent::export_agent!();\n#[cfg(feature = \"locks\")]\ntracebus_agent::export_locks!();\n";

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let package = out.join("agent");
    let target = env::var("TARGET")?;
    generate_package(&package, &target)?;
    let built = package.join("target").join(&target).join("release");
    for (variant, features) in [("PLAIN", ""), ("LOCKS", "locks")] {
        let status =
            cargo(&package)?.args(["build", "--release", "--target", &target, "--features", features]).status()?;
        if !status.success() {
            return Err("the agent did not build".into());
        }
        let (library, path) = (fs::read(built.join("libinjected.so"))?, out.join(format!("{variant}.so")));
        fs::write(&path, &library)?;
        println!("cargo::rustc-env=AGENT_{variant}={}", path.display());
        println!("cargo::rustc-env=AGENT_{variant}_CHECKSUM={:08x}{:x}", crc32fast::hash(&library), library.len());
    }
    Ok(())
}

fn generate_package(package: &Path, target: &str) -> Result<()> {
    let (agent, abi) = (env::var("DEP_TRACEBUS_AGENT_DIR")?, env::var("DEP_TRACEBUS_ABI_DIR")?);
    [&agent, &abi].iter().for_each(|folder| println!("cargo::rerun-if-changed={folder}/src"));
    // Once packaged, the agent asks the registry for its sibling, which an offline build cannot.
    let manifest = format!(
        r#"
        [package]
        name = "injected"
        edition = "2024"
        [workspace]
        [lib]
        path = "lib.rs"
        crate-type = ["cdylib"]
        [features]
        locks = []
        [dependencies]
        tracebus-agent = {{ path = {agent:?} }}
        [patch.crates-io]
        tracebus-abi = {{ path = {abi:?} }}
        [profile.release]
        lto = "fat"
        codegen-units = 1
        strip = "debuginfo"
        panic = "unwind"
        "#
    );
    fs::create_dir_all(package)?;
    fs::write(package.join("Cargo.toml"), manifest)?;
    fs::write(package.join("lib.rs"), LIBRARY)?;
    // Use the locked versions if they are at hand: without --locked, `cargo install` may have fetched others.
    let lock = package.join("Cargo.lock");
    let copied = fs::copy(Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("Cargo.lock"), &lock).is_ok();
    if copied && !cargo(package)?.args(["fetch", "--target", target]).output()?.status.success() {
        fs::remove_file(lock)?;
    }
    Ok(())
}

/// A cargo that shares neither folders nor flags with the one that runs this script.
fn cargo(package: &Path) -> Result<Command> {
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.current_dir(package).arg("--offline");
    cargo.envs(["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"].map(|name| (name, package.join("target"))));
    let inherited =
        env::vars_os().map(|(name, _)| name).filter(|name| name.to_string_lossy().starts_with("CARGO_PROFILE_"));
    for name in inherited.chain(["RUSTC_WORKSPACE_WRAPPER", "CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS"].map(Into::into)) {
        cargo.env_remove(name);
    }
    Ok(cargo)
}
