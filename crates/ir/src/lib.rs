//! The intermediate representation: ops, values and regions in MLIR's shape, and MLIR's text for them.
//!
//! This crate knows the structure of programs and nothing of what their ops compute.

mod attribute;
mod dialects;
mod module;
mod parse;
mod print;
mod spelling;
pub mod stablehlo;
mod types;
mod verify;

pub use attribute::{Attribute, Attributes};
pub use dialects::{mlrt, tf_executor, tf_mlrt, tfr, tfrt};
pub use module::{Block, BlockData, Location, Module, Op, OpData, Origin, Value, ValueData};
pub use parse::{parse, read, read_sections, with_source_line};
pub use print::Style;
pub use types::{FunctionType, Type};
pub use verify::verify;

/// How deep regions, types and attributes may nest, which bounds all recursion over them.
pub const MAX_NESTING: usize = 128;

/// The name of an op, an attribute or a symbol. Clones are cheap.
pub type Name = smol_str::SmolStr;
