fn main() -> std::process::ExitCode {
    ferroflow_cli::main(std::env::args_os().collect()).into()
}
