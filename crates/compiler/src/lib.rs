//! From a TensorFlow graph to bytecode: import, passes and emission.

mod emit;
mod hint;
pub mod import;
mod order;
pub mod passes;
pub mod pipeline;
mod schedule;
pub mod tfrt;

pub use emit::Weights;
