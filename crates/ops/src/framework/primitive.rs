//! The two kinds of op that compute something, and the hooks that they are called through.

use ir::{Attributes, Value};
use kernels::Isa;
use kernels::packing::Packing;
use runtime::{Kernel, Resources};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tensor::{DType, Result, Shape, Tensor, error};

use crate::{Arg, Builder, Declaration, Fact, Target, Values};

/// An op that stands for others, and inherits their shape rules, kernels and fusions.
pub trait Composite: Declaration {
    /// The operands have been checked against the declaration. Their shapes may be unknown.
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values>;
}

/// An op with a kernel of its own.
pub trait Primitive: Declaration + Serialize + DeserializeOwned {
    /// Whether the results hold only copies of elements of the operands that share their type attribute.
    /// The compiler then follows symbolic dimensions through the op by running its kernel.
    const MOVES_ELEMENTS: bool = false;

    /// For an op whose declaration cannot express its result types.
    fn result_types(attributes: &Attributes, operands: &[DType]) -> Result<Vec<DType>> {
        Self::DEF.result_types(attributes, operands)
    }

    /// Records what is certain of the results if the op succeeds. It may stop at any point with `None`:
    /// invalid operands are for the kernel to refuse, since the op may never run.
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()>;

    /// Something cheaper that gives the same results, if there is one.
    fn simplify(&self, _b: &mut Builder, _operands: &[Value]) -> Result<Option<Values>> {
        Ok(None)
    }

    /// What the op does on operands and results of these shapes, which may be guesses. With `None`, it is taken
    /// for a plain loop over its results.
    fn work(&self, _operands: &[Shape], _results: &[Shape]) -> Option<Work> {
        Self::MOVES_ELEMENTS.then_some(Work::Vector(0))
    }

    /// If each slice along the results' first axis comes from the same slice of some operands and from the whole of
    /// the others: which are sliced. The facts have no symbols.
    fn by_rows(&self, _operands: &[Fact]) -> Option<Vec<bool>> {
        None
    }

    /// The operands that were made for one instruction set, by their places, and how to make them for another.
    fn derived(&self) -> Result<Vec<(usize, Derived)>> {
        Ok(Vec::new())
    }

    /// Runs once, at load. The kernel must take operands of any rank and shape, or refuse them.
    fn bind(self, cx: &Bind) -> Result<Kernel>;
}

/// A constant that suits only one instruction set.
pub enum Derived {
    Packed(Packing),
    /// That of the operands at these places.
    Sketch {
        weights: usize,
        bias: usize,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// So many arithmetic operations, in vector code that spreads over the threads.
    Vector(usize),
    /// About so many nanoseconds, on one thread.
    Scalar(usize),
}

impl Work {
    pub fn elements(shape: &[usize]) -> usize {
        shape.iter().fold(1, |count, &dim| count.saturating_mul(dim))
    }

    /// So many operations for each element of the first of `shapes`.
    pub fn vector(shapes: &[Shape], operations: usize) -> Option<Self> {
        Some(Self::Vector(Self::elements(shapes.first()?).saturating_mul(operations)))
    }

    /// So many nanoseconds for each element of the first of `shapes`.
    pub fn scalar(shapes: &[Shape], nanos: usize) -> Option<Self> {
        Some(Self::Scalar(Self::elements(shapes.first()?).saturating_mul(nanos)))
    }
}

/// What is settled before a kernel first runs.
pub struct Bind<'a> {
    pub isa: Isa,
    pub operand_types: &'a [DType],
    pub resources: &'a Resources,
}

pub fn expand<T: Composite>(attributes: &Attributes, b: &mut Builder, operands: &[Value]) -> Result<Values> {
    T::read(attributes)?.expand(b, operands)
}

type WorkOf<A> = fn(&A, &[Shape], &[Shape]) -> Option<Work>;
type DerivedOf = fn(&[u8]) -> Result<Vec<(usize, Derived)>>;
type ByRows = fn(&Attributes, &[Fact]) -> Option<Vec<bool>>;
type Infer = fn(&Attributes, &[&Fact], &mut [Fact]) -> Result<()>;
type Simplify = fn(&Attributes, &mut Builder, &[Value]) -> Result<Option<Values>>;

/// A [`Primitive`]'s compile-time methods, without its type.
pub struct PrimitiveHooks {
    pub(crate) moves_elements: bool,
    pub(crate) result_types: fn(&Attributes, &[DType]) -> Result<Vec<DType>>,
    /// Keeps only the attributes that the op reads, defaults included, so that equal ops look equal.
    pub(crate) normalize: fn(&Attributes) -> Result<Attributes>,
    pub(crate) infer: Infer,
    pub(crate) simplify: Simplify,
    pub work: WorkOf<Attributes>,
    pub by_rows: ByRows,
    pub(crate) bind: fn(&Attributes, &Bind) -> Result<Kernel>,
    /// The attributes as bytecode holds them.
    pub encode: fn(&Attributes) -> Result<Vec<u8>>,
}

impl PrimitiveHooks {
    pub(crate) fn evaluate(
        &self,
        attributes: &Attributes,
        operands: &[Tensor],
        results: usize,
        target: Target,
    ) -> Result<Vec<Tensor>> {
        let operand_types = &Vec::from_iter(operands.iter().map(Tensor::dtype));
        let kernel = (self.bind)(
            attributes,
            &Bind { isa: target.isa, operand_types, resources: &Resources::default() },
        )?;
        kernel.evaluate(operands, results, target.threads)
    }

    pub(crate) const fn of<T: Primitive>() -> Self {
        Self {
            moves_elements: T::MOVES_ELEMENTS,
            result_types: T::result_types,
            normalize: |attributes| Ok(T::read(attributes)?.write()),
            infer: |attributes, operands, results| {
                T::read(attributes).map(|op| _ = op.infer(operands, results))
            },
            simplify: |attributes, b, operands| T::read(attributes)?.simplify(b, operands),
            work: |attributes, operands, results| T::read(attributes).ok()?.work(operands, results),
            by_rows: |attributes, operands| T::read(attributes).ok()?.by_rows(operands),
            bind: |attributes, cx| T::read(attributes)?.bind(cx),
            encode: |attributes| postcard::to_allocvec(&T::read(attributes)?).map_err(corrupt),
        }
    }
}

/// An entry in the table of kernels.
pub struct KernelDef {
    pub(crate) name: &'static str,
    pub(crate) bind: fn(&[u8], &Bind) -> Result<Kernel>,
    pub(crate) work: WorkOf<[u8]>,
    pub(crate) derived: DerivedOf,
    /// Its operands and its results.
    pub(crate) args: [&'static [Arg]; 2],
}

impl KernelDef {
    pub(crate) const fn of<T: Primitive>() -> Self {
        Self {
            name: T::NAME,
            bind: |bytes, cx| decode::<T>(bytes)?.bind(cx),
            work: |bytes, operands, results| decode::<T>(bytes).ok()?.work(operands, results),
            derived: |bytes| decode::<T>(bytes)?.derived(),
            args: [T::DEF.inputs, T::DEF.outputs],
        }
    }
}

#[inline(never)]
fn decode<T: Primitive>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(corrupt)
}

fn corrupt(cause: postcard::Error) -> tensor::Error {
    error!(Internal, "corrupt attributes in bytecode: {cause}")
}
