//! Bytecode and the register machine that runs it, in the manner of TensorFlow's MLRT.
//!
//! This crate knows no IR and no op. A [`Program`] names its kernels, and whoever loads it supplies them.

mod bytecode;
mod frame;
mod machine;
mod resources;
mod variable;

pub use bytecode::{Action, Block, Instruction, KernelSpec, Operand, Program, Register};
pub use frame::{Frame, Kernel};
pub use machine::{Executable, Interrupt, is_true};
pub use resources::Resources;
pub use variable::{Variable, Version};
