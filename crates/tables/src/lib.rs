//! Scores rows: those of an Arrow batch, or all of some files.
//!
//! A [`Plan`] matches columns to a function's inputs. Readers cut a file into chunks, which threads decode into Arrow batches,
//! score and encode, and which are written in their order.

mod binding;
mod cells;
mod examples;
mod images;
mod job;
mod outputs;
mod plan;
mod read;
mod write;

use arrow_schema::ArrowError;
pub use job::{Job, Totals};
pub use plan::{Plan, Settings};
pub use read::{InputFormat, read_inputs};
use tensor::{Error, error};
pub use write::OutputFormat;

fn of_arrow(cause: ArrowError) -> Error {
    error!(InvalidArgument, "{cause}")
}

/// Names match whatever their letter case, and whatever stands between their words.
fn normalized(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    Vec::from_iter(words).join("_").to_lowercase()
}
