//! Tensors, their element types and shapes, and errors with TensorFlow's status codes.

mod buffer;
mod dtype;
mod error;
pub mod memory;
mod payload;
mod recycler;
mod shape;
mod strings;
mod tensor;

pub use dtype::{Bool, C64, C128, DType, Element};
pub use error::{Code, Error, Result};
pub use half::{bf16, f16};
pub use payload::Object;
pub use recycler::Recycler;
pub use shape::{MAX_RANK, PartialShape, Shape, element_count, resolve_axis};
pub use strings::{Strings, StringsBuilder};
pub use tensor::{MAX_TENSOR_BYTES, Tensor};
