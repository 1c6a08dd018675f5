//! TensorFlow's own kernels and sessions, through its C API.

mod api;
mod context;
mod library;
mod session;
mod shapes;
mod tensors;

pub use context::{Context, Op};
pub use library::Library;
pub use session::Session;
pub use shapes::Operand;
pub use tensors::Handle;
