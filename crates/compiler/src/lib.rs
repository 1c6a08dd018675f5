//! From a TensorFlow graph to bytecode: import, passes and emission.

mod conventions;
mod derived;
pub mod device;
pub mod edit;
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
pub mod quantize;
mod schedule;
pub mod tflite;
pub mod tfr;
pub mod tfrt;
mod writer;

pub use emit::Weights;
