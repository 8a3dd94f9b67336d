//! Tells the `tracebus` build script where this crate is, since the injected agent is built from it too.

fn main() {
    println!("cargo::metadata=dir={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=build.rs");
}
