//! TensorFlow's own kernels, through its C API for eager execution.

mod api;
mod context;
mod library;
mod shapes;
mod tensors;

pub use context::{Context, Op};
pub use library::Library;
pub use shapes::Operand;
pub use tensors::Handle;
