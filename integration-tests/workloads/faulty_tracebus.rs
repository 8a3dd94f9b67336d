//! A tracebus with the faulty plugins linked in.

mod faulty_plugins;

fn main() -> std::process::ExitCode {
    tracebus::main()
}
