//! A compiled program as plain data.

use tensor::{DType, Tensor};

pub type Register = u32;

#[derive(Clone, Debug, Default)]
pub struct Program {
    /// Requests read these in place, so threads share no reference count.
    pub constants: Vec<Tensor>,
    /// The arguments arrive in the first registers.
    pub register_count: usize,
    pub instructions: Vec<Instruction>,
    pub results: Vec<Operand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Constant(u32),
    Register(Register),
    /// A register that nothing reads afterwards, so its tensor may be moved out or overwritten.
    LastUse(Register),
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub kernel: KernelSpec,
    pub operands: Vec<Operand>,
    /// Distinct from the registers of the operands.
    pub results: Vec<Register>,
    /// The registers that are dead after this instruction, whose buffers can be reused.
    pub released: Vec<Register>,
    /// The model's nodes that this instruction stands for, as errors name them.
    pub location: String,
}

/// All that is needed to make a kernel.
#[derive(Clone, Debug)]
pub struct KernelSpec {
    pub name: String,
    /// In an encoding that only the kernel knows.
    pub attributes: Vec<u8>,
    pub operand_types: Vec<DType>,
}
