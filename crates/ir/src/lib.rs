//! The intermediate representation: ops, values and regions in MLIR's shape, and MLIR's text for them.
//!
//! This crate knows the structure of programs and nothing of what their ops compute.

mod attribute;
mod module;
mod types;

pub use attribute::{Attribute, Attributes};
pub use module::{Block, BlockData, Location, Module, Op, OpData, Origin, Value, ValueData};
pub use types::{FunctionType, Type};

/// The name of an op, an attribute or a symbol. Clones are cheap.
pub type Name = smol_str::SmolStr;
