//! From a TensorFlow graph to bytecode: import, passes and emission.

pub mod passes;
