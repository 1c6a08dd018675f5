//! The primitives under all elementwise arithmetic: one operation, and a fused program of several.

use ir::{Attribute, Attributes, Value};
use kernels::tile::{self, Operation, Program, ScalarKernel, Source, Step};
use runtime::{Frame, Kernel};
use smallvec::{SmallVec, smallvec};
use tensor::{DType, Result, Tensor, error};

use super::repeat::Fill;
use crate::framework::rows;
use crate::{
    AttributeValue, Bind, Builder, Contents, Declaration, Dim, Dims, Extent, Fact, Primitive, Values, Work,
};

named_attribute!(Operation);

op! {
    /// One operation, with NumPy's broadcasting.
    primitive ff.Elementwise(operands: [Types]) -> (result: R);
    attrs { operation: Operation }
}

impl Primitive for Elementwise {
    fn result_types(attributes: &Attributes, operands: &[DType]) -> Result<Vec<DType>> {
        Ok(vec![Self::read(attributes)?.operation.result_type(operands)?])
    }

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].shape = Some(result_shape(self.operation, operands.iter().map(|fact| fact.dims()))?);
        results[0].contents = Contents::Symbolic(symbolic_result(self.operation, operands)?);
        Some(())
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        use Operation::{Add, Cast, Div, Maximum, Mul, Pow, Select, Sub};
        let scalar = |value| b.fact(value).constant().filter(|tensor| tensor.rank() == 0);
        let is = |value, number| scalar(value).is_some_and(|tensor| equals(tensor, number));
        let simpler = match (self.operation, operands) {
            (Add | Sub, &[x, zero]) | (Add, &[zero, x]) if is(zero, 0.0) => x,
            (Mul | Div | Pow, &[x, one]) | (Mul, &[one, x]) if is(one, 1.0) => x,
            (Maximum, &[x, lowest] | &[lowest, x]) if is(lowest, f64::NEG_INFINITY) => x,
            (Cast(dtype), &[x]) if b.dtype(x) == dtype => x,
            (Select, &[condition, yes, no]) if scalar(condition).is_some() && same_shape(b, yes, no) => {
                if is(condition, 0.0) { no } else { yes }
            }
            _ => return self.without_fill(b, operands),
        };
        Ok(Some(smallvec![simpler]))
    }

    fn work(&self, _: &[tensor::Shape], results: &[tensor::Shape]) -> Option<Work> {
        Work::vector(results, 1)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        Fused { steps: vec![Step::Apply(self.operation, (0..cx.operand_types.len()).collect())] }.bind(cx)
    }
}

impl Elementwise {
    /// Takes the value of a `Fill` in its place, here or in the op before, where another operand has its shape.
    fn without_fill(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        for (index, &operand) in operands.iter().enumerate() {
            let filler = |x: Value| {
                let value = b.producer::<Fill>(x)?.1[1];
                let has_twin =
                    (0..operands.len()).any(|other| other != index && same_shape(b, x, operands[other]));
                (has_twin && b.fact(value).rank() == Some(0)).then_some(value)
            };
            let mut simpler = Values::from_slice(operands);
            simpler[index] = match (filler(operand), b.producer::<Self>(operand)) {
                (Some(value), _) => value,
                (None, Some((op, mut inner))) if !op.operation.is_row_reduction() => {
                    let Some((slot, value)) =
                        inner.iter_mut().find_map(|x| filler(*x).map(|value| (x, value)))
                    else {
                        continue;
                    };
                    *slot = value;
                    b.op(op, &inner)?
                }
                _ => continue,
            };
            return b.op_results(Self { operation: self.operation }, &simpler).map(Some);
        }
        Ok(None)
    }
}

fn equals(scalar: &Tensor, number: f64) -> bool {
    crate::framework::operand::scalar(scalar.dtype(), number).is_ok_and(|expected| *scalar == expected)
}

fn same_shape(b: &Builder, x: Value, y: Value) -> bool {
    b.fact(x).shape.is_some() && b.fact(x).shape == b.fact(y).shape
}

fn result_shape<'a>(
    operation: Operation,
    mut operands: impl Iterator<Item = Option<&'a [Dim]>>,
) -> Option<Dims> {
    let mut shape =
        operands.try_fold(Dims::new(), |shape, dims| Dim::broadcast_shapes(&shape, dims?).ok())?;
    if operation.is_row_reduction() {
        *shape.last_mut()? = Dim::of(1);
    }
    Some(shape)
}

/// Follows sizes through the arithmetic that reshapes are computed with.
fn symbolic_result(operation: Operation, operands: &[&Fact]) -> Option<Dims> {
    operands.iter().any(|fact| matches!(fact.contents, Contents::Symbolic(_))).then_some(())?;
    let combine = match (operation, operands) {
        (Operation::Cast(DType::I32 | DType::I64), [x]) => return x.elements(),
        (Operation::Mul, _) => Dim::times,
        (Operation::Div | Operation::FloorDiv, _) => Dim::over,
        _ => return None,
    };
    match (&*operands[0].elements()?, &*operands[1].elements()?) {
        (xs, &[y]) => Some(xs.iter().map(|&x| combine(x, y)).collect()),
        (&[x], ys) => Some(ys.iter().map(|&y| combine(x, y)).collect()),
        (xs, ys) if operands[0].shape == operands[1].shape => {
            Some(xs.iter().zip(ys).map(|(&x, &y)| combine(x, y)).collect())
        }
        _ => None,
    }
}

/// A constant step is a scalar tensor, and any other an array such as `["mul", 0, 2]`.
impl AttributeValue for Step {
    fn read(attribute: &Attribute) -> Option<Self> {
        if let Attribute::Dense(scalar) = attribute {
            return constant_step(scalar);
        }
        let (operation, operands) = attribute.as_array()?.split_first()?;
        Some(Self::Apply(
            Operation::read(operation)?,
            operands.iter().map(usize::read).collect::<Option<_>>()?,
        ))
    }

    fn write(&self) -> Attribute {
        match self {
            Self::Constant(dtype, bits) => {
                Tensor::from_bytes(*dtype, &[], &bits.to_le_bytes()[..dtype.size()])
                    .map_or(Attribute::Unit, |scalar| scalar.write())
            }
            Self::Apply(operation, operands) => Attribute::Array(
                [operation.write()].into_iter().chain(operands.iter().map(usize::write)).collect(),
            ),
        }
    }
}

/// The step that gives this tensor, if it is a scalar that a step can hold.
pub fn constant_step(tensor: &Tensor) -> Option<Step> {
    let mut bits = [0; 8];
    bits.get_mut(..tensor.bytes().len())?.copy_from_slice(tensor.bytes());
    (tensor.rank() == 0 && tensor.dtype().is_plain())
        .then(|| Step::Constant(tensor.dtype(), u64::from_le_bytes(bits)))
}

op! {
    /// Elementwise operations and row reductions that run together, a tile at a time.
    primitive ff.Fused(inputs: [Types]) -> (result: R);
    attrs {
        /// Values are numbered inputs first, then steps. The last step is the result.
        steps: Vec<Step>,
    }
}

impl Primitive for Fused {
    fn result_types(attributes: &Attributes, operands: &[DType]) -> Result<Vec<DType>> {
        Ok(vec![program_type(&Self::read(attributes)?.steps, operands)?])
    }

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].shape = program_shape(&self.steps, operands.iter().map(|fact| fact.shape.clone()));
        Some(())
    }

    fn work(&self, _: &[tensor::Shape], results: &[tensor::Shape]) -> Option<Work> {
        Work::vector(results, self.steps.len())
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        program_by_rows(&self.steps, operands, 0)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let program = Program { inputs: cx.operand_types.into(), steps: self.steps };
        let (kernel, on_scalars) =
            (Box::new(tile::Kernel::new(&program, cx.isa)?), ScalarKernel::new(&program));
        Ok(Kernel::new(move |frame| {
            if let Some(scalars) = &on_scalars
                && let Some(word) = scalars.run(|index| frame.input(index).word())
            {
                frame.result(0).set_word(scalars.output_type(), word?);
                return Ok(());
            }
            run_program(&kernel, frame)
        }))
    }
}

/// The type of a program's result, or of its first input if it has no steps.
pub(super) fn program_type(steps: &[Step], inputs: &[DType]) -> Result<DType> {
    let undefined = || error!(InvalidArgument, "a step uses a value that is not defined before it");
    let mut types = inputs.to_vec();
    for step in steps {
        types.push(match step {
            Step::Constant(dtype, _) => *dtype,
            Step::Apply(operation, operands) => {
                let operands: Option<Vec<_>> =
                    operands.iter().map(|&index| types.get(index).copied()).collect();
                operation.result_type(&operands.ok_or_else(undefined)?)?
            }
        });
    }
    types.pop().ok_or_else(undefined)
}

/// The shape of the result of a program that [`program_type`] accepts.
pub(super) fn program_shape(steps: &[Step], inputs: impl Iterator<Item = Option<Dims>>) -> Option<Dims> {
    let mut shapes: Vec<_> = inputs.collect();
    for step in steps {
        shapes.push(match step {
            Step::Constant(..) => Some(Dims::new()),
            Step::Apply(operation, operands) => {
                result_shape(*operation, operands.iter().map(|&index| shapes[index].as_deref()))
            }
        });
    }
    shapes.pop()?
}

/// Which inputs of a program are sliced with its result, whose rank is at least `rank`.
pub(super) fn program_by_rows(steps: &[Step], inputs: &[Fact], rank: usize) -> Option<Vec<bool>> {
    let rank = inputs.iter().filter_map(Fact::rank).fold(rank, usize::max);
    let reduces =
        steps.iter().any(|step| matches!(step, Step::Apply(operation, _) if operation.is_row_reduction()));
    rows::broadcasting(inputs, rank).filter(|_| rank > usize::from(reduces))
}

/// Runs a program on all of the frame's inputs, overwriting one of them where it can.
#[inline(never)]
fn run_program(kernel: &tile::Kernel, frame: &mut Frame) -> Result<()> {
    let count = frame.input_count();
    let shape = kernel.output_shape(&frame.inputs(0..count))?;
    let fits = |input: &Tensor| input.dtype() == kernel.output_type() && input.shape() == &shape[..];
    let reused = (0..count).find(|&index| frame.can_overwrite(index) && fits(frame.input(index)));
    let mut out = match reused {
        Some(index) => frame.take(index),
        None => frame.allocate(kernel.output_type(), &shape)?,
    };
    let source =
        |index| if reused == Some(index) { Source::Output } else { Source::Tensor(frame.input(index)) };
    let sources: SmallVec<[_; tile::MAX_INPUTS]> = (0..count).map(source).collect();
    kernel.run(frame.threads, &sources, &mut out)?;
    drop(sources);
    frame.finish(out)
}

family!(Elementwise, Fused);
