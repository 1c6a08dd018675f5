//! What ops are declared with.

#[macro_use]
mod macros;

pub mod attribute;
pub mod builder;
pub mod definition;
pub mod dim;
pub mod fact;
pub mod layout;
pub mod operand;
pub mod primitive;
pub mod rows;
