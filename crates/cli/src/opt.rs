//! `ferroflow opt`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ferroflow::mlir::{self, Opt, Style};
use ferroflow::{Error, Result};

use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// MLIR text, or - for standard input
    #[arg(required_unless_present = "list_passes")]
    file: Option<PathBuf>,
    /// The passes to run, in order
    #[arg(long, alias = "pass-pipeline", value_name = "A,B")]
    passes: Vec<String>,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// List the passes
    #[arg(long, exclusive = true)]
    list_passes: bool,
    /// Print the module to standard error after each pass
    #[arg(long, alias = "mlir-print-ir-after-all")]
    print_after_all: bool,
    /// Print every op in the generic form
    #[arg(long, alias = "mlir-print-op-generic")]
    generic: bool,
    /// Print each op's location
    #[arg(long, alias = "mlir-print-debuginfo")]
    locations: bool,
    /// Take each part between lines of `// -----` as a module of its own
    #[arg(long)]
    split_input_file: bool,
}

pub fn opt(args: &Args) -> Result<String> {
    let Some(path) = &args.file else {
        let width = mlir::passes().map(|(name, _)| name.len()).max().unwrap_or(0);
        return Ok(terminal::lines(
            mlir::passes().map(|(name, summary)| format!("{name:width$}  {summary}")),
        ));
    };
    let mut opt = Opt::new(&args.passes.join(","))?;
    opt.style = Style { generic: args.generic, locations: args.locations };
    (opt.print_after_all, opt.split_input) = (args.print_after_all, args.split_input_file);
    let (path, text) = match path.to_str() {
        Some("-") => (Path::new("<stdin>"), io::read_to_string(io::stdin())),
        _ => (path.as_path(), fs::read_to_string(path)),
    };
    let text = text.map_err(|cause| Error::io(path, cause))?;
    let output = opt.run(&text, &path.to_string_lossy(), &mut terminal::log)?;
    match &args.output {
        Some(path) if path != "-" => {
            formats::write_atomically(path, output.as_bytes()).map(|()| String::new())
        }
        _ => Ok(output),
    }
}
