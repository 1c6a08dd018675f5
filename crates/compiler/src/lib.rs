//! From a TensorFlow graph to bytecode: import, passes and emission.

pub mod import;
pub mod passes;
