//! All that the command prints goes through here, so that no file can send control codes to a terminal.

use std::io::{self, Write};
use std::path::Path;

use ferroflow::{Error, Result};

/// Writes control characters as JSON does, so that JSON stays valid.
fn escape(text: &str, keep: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && !keep(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Joins lines. A line break within one, which can only come from a name, is escaped.
pub fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| escape(line.trim_end_matches(' '), |_| false) + "\n").collect()
}

/// A reader that has gone, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(escape(text, |c| c == '\n').as_bytes()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io(Path::new("standard output"), cause))
        }
        _ => Ok(()),
    }
}

/// Prints to standard error.
pub fn log(text: &str) {
    // There is nowhere left to report a failure of this.
    let _ = io::stderr().write_all(escape(text, |c| c == '\n').as_bytes());
}

pub fn print_error(error: &Error) {
    log(&format!("error: {error}\n"));
}
