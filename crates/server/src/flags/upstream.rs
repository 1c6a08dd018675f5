//! The command line and the exit statuses of TF Serving's binary.

use std::ffi::OsString;
use std::io::{Write, stderr, stdout};

use clap::{Args as _, Command, FromArgMatches};

use super::Args;
use crate::settings::Persona;
use crate::status;

pub const UPSTREAM_NAME: &str = "tensorflow_model_server";
const FAILURE: u8 = 255;

/// `words` are the arguments after the program's name.
pub fn run_as_upstream(words: impl Iterator<Item = OsString>) -> u8 {
    let command = Command::new(UPSTREAM_NAME).no_binary_name(true).about("Ferroflow, in place of TF Serving");
    let command = Args::augment_args(command).mut_arg("model", |model| model.hide(true));
    let usage = command.clone().override_usage(format!("{UPSTREAM_NAME} [--NAME=VALUE]...")).render_help();
    let (known, unknown): (Vec<_>, Vec<_>) =
        words.partition(|word| is_flag(&command, &word.to_string_lossy()));
    if unknown.iter().any(|word| word == "--version" || word == "--version=true") {
        let ours = concat!("+ferroflow.", env!("CARGO_PKG_VERSION"));
        _ = writeln!(stdout(), "TensorFlow ModelServer: 2.20.0{ours}\nTensorFlow Library: 2.21.0{ours}");
        return 0;
    }
    let args = command.try_get_matches_from(known).and_then(|matches| Args::from_arg_matches(&matches));
    let args = match args {
        Ok(args) if unknown.iter().all(|word| word != "--help") => args,
        other => {
            other.err().into_iter().for_each(|error| _ = error.print());
            _ = write!(stdout(), "{usage}");
            return FAILURE;
        }
    };
    if !unknown.is_empty() {
        unknown.iter().for_each(|word| _ = writeln!(stdout(), "unknown argument: {}", word.display()));
        _ = write!(stdout(), "{usage}");
    }
    let Err(error) = args.run(Persona::Upstream) else { return 0 };
    let line =
        format!("Failed to start server. Error: {}: {}", status::name(error.code() as i32), error.message());
    // Upstream prints this on one stream and its cause on the other, and scripts look in both.
    _ = (writeln!(stdout(), "{line}"), writeln!(stderr(), "{line}"));
    FAILURE
}

/// Whether the word is `--name=value`, or a bare switch.
fn is_flag(command: &Command, word: &str) -> bool {
    let Some(flag) = word.strip_prefix("--") else { return false };
    let (name, has_value) = flag.split_once('=').map_or((flag, false), |(name, _)| (name, true));
    let is_named = |arg: &&clap::Arg| {
        arg.get_long() == Some(name) || arg.get_aliases().is_some_and(|all| all.contains(&name))
    };
    command.get_arguments().filter(is_named).any(|arg| has_value || arg.is_require_equals_set())
}
