//! From a TensorFlow graph to bytecode: import, passes and emission.

mod conventions;
mod derived;
mod edit;
mod emit;
pub mod export;
pub mod extend;
mod hint;
pub mod import;
pub mod legalize;
mod mlrt;
mod order;
pub mod passes;
pub mod pipeline;
mod schedule;
pub mod tfr;
pub mod tfrt;

pub use emit::Weights;
