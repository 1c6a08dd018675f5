//! Turns the bytes of TensorFlow's files into plain structs, and back.
//!
//! Every file is untrusted. Sizes are checked before anything is allocated, and an error names the file and
//! the cause.

mod access;
mod checkpoint;
mod convert;
pub mod example;
mod files;
mod graph;
pub mod json;
mod locate;
pub mod measure;
pub mod npy;
pub mod predict;
pub mod proto;
mod records;
pub mod reflect;
mod saved_model;
mod tensor_proto;
mod text;
pub mod tflite;

pub use access::Files;
pub use checkpoint::{Checkpoint, read_v1_checkpoint};
pub use convert::convert;
pub use files::{Draft, ReadScope, open, read, read_text, stream_atomically, without_bom, write_atomically};
pub use graph::{Declarations, Graph};
pub use locate::{BUNDLE_MAGIC, ModelPath, holds_model, locate};
pub use records::{Records, read_records, starts_record};
pub use saved_model::{Asset, SavedModel, Saver, Signature, TensorInfo};
