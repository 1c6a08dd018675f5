//! A compiled program as plain data. Branches and loops hold blocks, which share the program's registers.

use tensor::{DType, Tensor};

pub type Register = u32;

#[derive(Clone, Debug)]
pub struct Program<K = KernelSpec> {
    /// Requests read these in place, so threads share no reference count.
    pub constants: Vec<Tensor>,
    /// The arguments arrive in the first registers.
    pub register_count: usize,
    pub body: Block<K>,
}

#[derive(Clone, Debug)]
pub struct Block<K = KernelSpec> {
    pub instructions: Vec<Instruction<K>>,
    pub results: Vec<Operand>,
    /// The registers that are dead once the results have been read.
    pub released: Vec<Register>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Constant(u32),
    Register(Register),
    /// A register that nothing reads afterwards, so its tensor may be moved out or overwritten.
    LastUse(Register),
}

#[derive(Clone, Debug)]
pub struct Instruction<K = KernelSpec> {
    pub action: Action<K>,
    pub operands: Vec<Operand>,
    /// Distinct from the registers of the operands.
    pub results: Vec<Register>,
    /// The registers that are dead after this instruction, whose buffers can be reused.
    pub released: Vec<Register>,
    /// The model's nodes that this instruction stands for, as errors name them.
    pub location: String,
}

#[derive(Clone, Debug)]
pub enum Action<K = KernelSpec> {
    Kernel(K),
    /// Runs the first block if the operand is true, and otherwise the second.
    If(Box<[Block<K>; 2]>),
    /// Runs the block that the operand is the index of, or else the last.
    Case(Vec<Block<K>>),
    /// A condition and a body. The result registers start as the operands, and carry the body's results
    /// from trip to trip.
    While(Box<[Block<K>; 2]>),
    /// A condition and a body that read only the trip's number, from the first result register, so that trips
    /// may run at once. Each later result is a variant vector of what the body gave on each trip.
    Map(Box<[Block<K>; 2]>),
}

/// All that is needed to make a kernel.
#[derive(Clone, Debug)]
pub struct KernelSpec {
    pub name: String,
    /// In an encoding that only the kernel knows.
    pub attributes: Vec<u8>,
    pub operand_types: Vec<DType>,
}
