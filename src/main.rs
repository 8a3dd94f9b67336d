fn main() -> std::process::ExitCode {
    tracebus::main()
}
