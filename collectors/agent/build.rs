//! Tells the `tracebus` build script where this crate is, so that it can build it as a library to inject.

fn main() {
    println!("cargo::metadata=dir={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=build.rs");
}
