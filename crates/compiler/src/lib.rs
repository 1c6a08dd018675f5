//! From a TensorFlow graph to bytecode: import, passes and emission.

mod emit;
pub mod import;
pub mod passes;
pub mod pipeline;

pub use emit::Weights;
