//! A compiled program as plain data: functions of straight-line instructions, with jumps.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tensor::{DType, Tensor};

/// Counted from the start of the running function's registers.
pub type Register = u32;
/// The index of an instruction in its function.
pub type Label = u32;
/// The index of a function in its program.
pub type Callee = u32;

#[derive(Clone, Debug)]
pub struct Program<K = KernelSpec> {
    /// Requests read these in place, so threads share no reference count.
    pub constants: Vec<Tensor>,
    /// A request runs the first.
    pub functions: Vec<Function<K>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Function<K = KernelSpec> {
    /// The arguments arrive in the first registers.
    pub register_count: usize,
    pub instructions: Vec<Instruction<K>>,
    /// One for each instruction.
    #[serde(with = "shared")]
    pub sources: Vec<Arc<Source>>,
}

impl<K> Default for Function<K> {
    fn default() -> Self {
        Self { register_count: 0, instructions: Vec::new(), sources: Vec::new() }
    }
}

/// What an instruction stands for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    /// The model's nodes, as errors name them.
    pub location: String,
    /// Its op's place in the program before that was split into streams.
    pub op_key: u32,
    /// What a loaded program's kernel was made from.
    pub kernel: Option<KernelSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operand {
    Constant(u32),
    Register(Register),
    /// A register that nothing reads afterwards, so its tensor may be moved out or overwritten.
    LastUse(Register),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instruction<K = KernelSpec> {
    pub action: Action<K>,
    #[serde(with = "list")]
    pub operands: SmallVec<[Operand; 2]>,
    /// Distinct from the registers of the operands.
    #[serde(with = "list")]
    pub results: SmallVec<[Register; 4]>,
    /// The registers that are dead after this instruction, whose buffers can be reused.
    #[serde(with = "list")]
    pub released: SmallVec<[Register; 4]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action<K = KernelSpec> {
    Kernel(K),
    /// Makes each operand a result, in order, and goes to the label.
    Move(Label),
    /// Goes to the label unless the operand is true.
    Unless(Label),
    /// Goes to the label that the operand is the index of, or else to the last.
    Switch(Box<[Label]>),
    /// Guards the instructions up to the label. If an operand is a poison, or one of them fails, all results are
    /// that poison and the function goes on at the label.
    Try(Label),
    /// Starts a stretch that may run on slices of the first operands, and then goes on after its end.
    Rows(Box<Slicing>),
    /// Ends such a stretch. The operands are its results.
    EndRows,
    Call(Callee),
    Return,
    /// Starts a function as a new stream. The result is a future that is ready when it has returned.
    Async(Callee),
    /// The first half of the results are promises, and the second half their futures.
    MakeFutures,
    /// Keeps a promise, with the second operand if there is one.
    Promise,
    /// Suspends the stream until all operands, which are futures, are ready. Any results are their values.
    Await,
    /// Takes a number of trips, a list for each result, and invariants. Each trip is a stream, which gets a future
    /// of each list and a promise of the next, then its number twice, and then the invariants.
    Map(Callee),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slicing {
    /// How many operands are sliced. The others are the rest of what the stretch reads.
    pub sliced: usize,
    /// The least rows that are worth a slice, and the most that fit the cache.
    pub fewest: usize,
    pub most: usize,
    /// The type of each result, and the shape of its rows.
    pub results: Vec<(DType, Vec<usize>)>,
    pub end: Label,
}

/// All that is needed to make a kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelSpec {
    pub name: String,
    /// In an encoding that only the kernel knows.
    pub attributes: Vec<u8>,
    pub operand_types: Vec<DType>,
}

impl<K> Action<K> {
    pub(crate) fn bind<L, E>(self, bind: impl FnOnce(K) -> Result<L, E>) -> Result<Action<L>, E> {
        Ok(match self {
            Self::Kernel(kernel) => Action::Kernel(bind(kernel)?),
            Self::Move(label) => Action::Move(label),
            Self::Unless(label) => Action::Unless(label),
            Self::Switch(labels) => Action::Switch(labels),
            Self::Try(label) => Action::Try(label),
            Self::Rows(slicing) => Action::Rows(slicing),
            Self::EndRows => Action::EndRows,
            Self::Call(callee) => Action::Call(callee),
            Self::Return => Action::Return,
            Self::Async(callee) => Action::Async(callee),
            Self::MakeFutures => Action::MakeFutures,
            Self::Promise => Action::Promise,
            Self::Await => Action::Await,
            Self::Map(callee) => Action::Map(callee),
        })
    }
}

mod list {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<T: Serialize, S: Serializer>(items: &[T], out: S) -> Result<S::Ok, S::Error> {
        items.serialize(out)
    }

    pub fn deserialize<'a, L: smallvec::Array<Item: Deserialize<'a>>, D: Deserializer<'a>>(
        from: D,
    ) -> Result<smallvec::SmallVec<L>, D::Error> {
        Vec::deserialize(from).map(smallvec::SmallVec::from_iter)
    }
}

mod shared {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Arc, Source};

    pub fn serialize<S: Serializer>(sources: &[Arc<Source>], out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(sources.iter().map(Arc::as_ref))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Vec<Arc<Source>>, D::Error> {
        Ok(Vec::deserialize(from)?.into_iter().map(Arc::new).collect())
    }
}
