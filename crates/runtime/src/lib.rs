//! Bytecode and the register machine that runs it, in the manner of TensorFlow's MLRT.
//!
//! This crate knows no IR and no op. A [`Program`] names its kernels, and whoever loads it supplies them.

mod bytecode;
mod executable;
mod frame;
mod future;
mod machine;
mod poison;
mod recorder;
mod resources;
mod scheduler;
mod variable;
mod verify;

pub use bytecode::{
    Action, Callee, Function, Instruction, KernelSpec, Label, Operand, Program, Register, Slicing, Source,
};
pub use executable::{Executable, Interrupt};
pub use frame::{Frame, Kernel};
pub use machine::{MAX_CALL_DEPTH, is_true};
pub use poison::{poison, poison_of};
pub use recorder::{Event, Recorder, Recording};
pub use resources::Resources;
pub use scheduler::MAX_STREAMS;
pub use variable::{Variable, Version};
