//! A tracebus with a collector, a source and an exporter of its own. Each uses only `tracebus-plugin-api`.
//!
//! Run it with `cargo run --example custom -- list`.

mod ninja_log;
#[path = "../../plugin-api/examples/open_files.rs"]
mod open_files;
mod totals;

fn main() -> std::process::ExitCode {
    tracebus::main()
}
