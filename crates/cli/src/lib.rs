//! The `ferroflow` command, as a library, so that the Python package holds it too.

mod bench;
mod compile;
mod exec;
mod export;
mod inputs;
mod library;
mod model;
mod opt;
mod profile;
mod quantize;
mod requests;
mod run;
mod score;
mod show;
mod summary;
mod terminal;
mod verify;
mod workload;

use std::ffi::OsString;
use std::path::Path;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;

/// Compiles and runs TensorFlow models without TensorFlow.
#[derive(Parser)]
#[command(name = "ferroflow", version)]
#[command(after_help = "Exit status: 0 done, 1 refused with a message that names the cause, 2 wrong usage.")]
enum Command {
    /// Run a model on inputs
    Run(run::Args),
    /// Show a model's signatures, size and unsupported ops
    Show(show::Args),
    /// Compare a model's answers and speed with TensorFlow's, a server's or recorded ones
    Verify(verify::Args),
    /// Run a model on each row of files
    Score(score::Args),
    /// Time a model on given or made-up inputs
    Bench(bench::Args),
    /// Show where a model's time goes, kernel by kernel
    Profile(profile::Args),
    /// Compile a model ahead of time, into a bundle or a C library
    Compile(compile::Args),
    /// Write a model as MLIR, at a stage of its compilation
    Export(export::Args),
    /// Write a model with eight-bit weights
    Quantize(quantize::Args),
    /// Verify MLIR text, run passes on it and print it
    Opt(opt::Args),
    /// Run the functions of a TFRT program
    Exec(exec::Args),
    /// Serve models over gRPC and REST, as TF Serving does
    Serve(server::Args),
    /// List the supported ops
    Ops,
    /// Print a script that completes these commands in a shell
    Completions { shell: Shell },
}

fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "ferroflow", &mut script);
    String::from_utf8_lossy(&script).into()
}

/// `words` start with the program's name. It gives the exit status, or may end the process itself.
pub fn main(words: Vec<OsString>) -> u8 {
    if words.first().is_some_and(|program| Path::new(program).ends_with(server::UPSTREAM_NAME)) {
        return server::run_as_upstream(words.into_iter().skip(1));
    }
    server::limit_tensors(server::memory());
    let report = match Command::parse_from(words) {
        Command::Run(args) => run::run(&args),
        Command::Show(args) => show::show(&args),
        Command::Verify(args) => verify::verify(&args),
        Command::Score(args) => score::score(&args),
        Command::Bench(args) => bench::bench(&args),
        Command::Profile(args) => profile::profile(&args),
        Command::Compile(args) => compile::compile(&args),
        Command::Export(args) => export::export(&args),
        Command::Quantize(args) => quantize::quantize(&args),
        Command::Opt(args) => opt::opt(&args),
        Command::Exec(args) => exec::exec(args),
        Command::Serve(args) => server::serve(args).map(|()| String::new()),
        Command::Completions { shell } => Ok(completions(shell)),
        Command::Ops => Ok(terminal::lines(ferroflow::supported_ops().into_iter().map(String::from))),
    };
    match report.and_then(|report| terminal::print(&report)) {
        Ok(()) => 0,
        Err(error) => {
            terminal::print_error(&error);
            1
        }
    }
}
