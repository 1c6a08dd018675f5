//! `ferroflow exec`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use ferroflow::{Event, ExecOptions, Result};

use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// A TFRT program in MLIR text
    #[arg(value_name = "FILE.mlir")]
    path: PathBuf,
    /// The functions to run [default: all public ones]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    functions: Vec<String>,
    /// A function to run before the others
    #[arg(long, value_name = "F")]
    init_function: Option<String>,
    /// The most threads to use [default: all that the process may use]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

/// The program prints as it runs, so no report is left.
pub fn exec(args: Args) -> Result<String> {
    let mut options = ExecOptions::default();
    (options.functions, options.init_function, options.threads) =
        (args.functions, args.init_function, args.threads);
    ferroflow::exec(args.path, &options, |event| match event {
        Event::Printed(text) => terminal::print(&format!("{text}\n")),
        Event::Failed(error) => {
            terminal::print_error(error);
            Ok(())
        }
    })?;
    Ok(String::new())
}
