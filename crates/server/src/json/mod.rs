//! The JSON of the REST interface. Text goes straight into tensors and back, with no tree between.
//!
//! It is upstream's dialect, which no library reads: `NaN` and `Infinity` are bare words, what follows the
//! request is ignored, and so is a member of any depth.

mod examples;
mod number;
mod predict;
mod scanner;
#[cfg(test)]
mod tests;
mod write;

pub use examples::read_examples;
pub use predict::{Layout, read_predict};
pub(crate) use write::{write_answer, write_outputs};
