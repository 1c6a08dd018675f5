//! Turns a function of single matrices into an op on batches of them.

use nalgebra::{ComplexField, DMatrix};
use num_traits::AsPrimitive;
use runtime::{Frame, Kernel};
use smallvec::SmallVec;
use tensor::{C64, C128, DType, Result, Tensor, bail, dispatch, ensure, error, f16};

use crate::{Bind, Dims, Extent, Fact};

/// The most parts that a batch is split into for threads.
const MAX_PARTS: usize = 32;

/// `f64` or its complex numbers.
pub trait Field: ComplexField<RealField = f64> + Copy {
    const IS_COMPLEX: bool;

    /// A real type drops the imaginary part.
    fn from_complex(z: C128) -> Self;

    fn to_complex(self) -> C128 {
        C128::new(self.real(), self.imaginary())
    }

    fn nan() -> Self {
        Self::from_complex(C128::new(f64::NAN, f64::NAN))
    }
}

impl Field for f64 {
    const IS_COMPLEX: bool = false;

    fn from_complex(z: C128) -> Self {
        z.re
    }
}

impl Field for C128 {
    const IS_COMPLEX: bool = true;

    fn from_complex(z: C128) -> Self {
        z
    }
}

pub type Matrices<T> = SmallVec<[DMatrix<T>; 4]>;
pub type Shapes<D> = SmallVec<[Dims<D>; 3]>;

pub trait MatrixOp: Send + Sync + 'static {
    /// Whether the operands' batch axes broadcast. Otherwise they must be equal.
    const BROADCASTS: bool = false;
    /// The number of trailing operands that are scalars. They arrive as matrices of one element.
    const SCALARS: usize = 0;
    /// Whether [`Self::run`] takes and gives transposes, whose columns lie as a tensor's rows do.
    const TRANSPOSED: bool = false;

    /// The shapes of the results for one matrix. Results left off the end are scalar zeros.
    fn shapes<D: Extent>(&self, matrices: &[[D; 2]]) -> Result<Shapes<D>>;

    fn result_type(&self, _index: usize, operands: DType) -> DType {
        operands
    }

    /// Refuses what no single matrix shows.
    fn check(&self, _operands: &[&Tensor]) -> Result<()> {
        Ok(())
    }

    /// Is not called if all results are empty. `dtype` is the type that the operands had.
    fn run<T: Field>(&self, operands: Matrices<T>, dtype: DType) -> Result<Matrices<T>>;
}

/// Declares [`MatrixOp`]s, as `op!` does.
macro_rules! matrix_ops {
    ($($(#[$doc:meta])* $name:ident $inputs:tt -> ($($output:ident: $type:ident),*) $(attrs $attrs:tt)?;)*) => {$(
        op! {
            $(#[$doc])*
            primitive tf.$name $inputs -> ($($output: $type),*);
            $(attrs $attrs)?
        }

        impl $crate::Primitive for $name {
            fn infer(&self, operands: &[&$crate::Fact], results: &mut [$crate::Fact]) -> Option<()> {
                super::batch::infer(self, operands, results)
            }

            fn bind(self, cx: &$crate::Bind) -> tensor::Result<runtime::Kernel> {
                super::batch::bind(self, cx, [$(stringify!($output)),*].len())
            }
        }
    )*};
}

/// The side of a square matrix.
pub fn side<D: Extent>([rows, columns]: [D; 2]) -> Result<D> {
    rows.merge(columns)
        .ok_or_else(|| error!(InvalidArgument, "a matrix must be square, got {rows:?} by {columns:?}"))
}

/// The number of equations in a system, which its right-hand side must have as rows.
pub fn equations<D: Extent>(count: D, [rows, _]: [D; 2]) -> Result<D> {
    let mismatch = || error!(InvalidArgument, "the matrix has {count:?} rows, but rhs has {rows:?}");
    count.merge(rows).ok_or_else(mismatch)
}

pub fn shapes<D: Extent>(shapes: &[&[D]]) -> Result<Shapes<D>> {
    Ok(shapes.iter().map(|shape| Dims::from_slice(shape)).collect())
}

/// The batch's shape, and those of the results with it.
fn batched_shapes<O: MatrixOp, D: Extent>(op: &O, operands: &[&[D]]) -> Result<(Dims<D>, Shapes<D>)> {
    shapes_by_rule(O::BROADCASTS, O::SCALARS, &|matrices| op.shapes(matrices), operands)
}

type Rule<'a, D> = &'a dyn Fn(&[[D; 2]]) -> Result<Shapes<D>>;

/// It does not know the op, so that all ops share its code.
fn shapes_by_rule<D: Extent>(
    broadcasts: bool,
    scalars: usize,
    rule: Rule<D>,
    operands: &[&[D]],
) -> Result<(Dims<D>, Shapes<D>)> {
    let (operands, scalars) = operands.split_at(operands.len() - scalars);
    ensure!(scalars.iter().all(|shape| shape.is_empty()), "expected a scalar, got shape {:?}", scalars[0]);
    let mut batch = Dims::from_slice(batch_of(operands[0]));
    let mut matrices = SmallVec::<[_; 4]>::new();
    for shape in operands {
        let Some((own, &matrix)) = shape.split_last_chunk() else {
            bail!("matrices must have rank 2 or more, got shape {shape:?}")
        };
        matrices.push(matrix);
        batch = if broadcasts {
            D::broadcast_shapes(&batch, own)?
        } else {
            let merged: Option<Dims<D>> = batch.iter().zip(own).map(|(a, b)| a.merge(*b)).collect();
            merged
                .filter(|_| batch.len() == own.len())
                .ok_or_else(|| error!(InvalidArgument, "batch shapes {batch:?} and {own:?} must be equal"))?
        };
    }
    let mut results = rule(&matrices)?;
    results.iter_mut().for_each(|shape| shape.insert_from_slice(0, &batch));
    Ok((batch, results))
}

fn batch_of<D>(shape: &[D]) -> &[D] {
    &shape[..shape.len().saturating_sub(2)]
}

pub fn infer(op: &impl MatrixOp, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
    let operands: Vec<_> = operands.iter().map(|fact| fact.dims()).collect::<Option<_>>()?;
    let mut shapes = batched_shapes(op, &operands).ok()?.1.into_iter();
    results.iter_mut().try_for_each(|result| result.set_shape(shapes.next().unwrap_or_default()))
}

pub fn bind<O: MatrixOp>(op: O, cx: &Bind, result_count: usize) -> Result<Kernel> {
    let dtype = cx.operand_types[0];
    let is_supported = dtype.is_complex() || matches!(dtype, DType::F16 | DType::F32 | DType::F64);
    ensure!(is_supported, "matrices cannot be {dtype}");
    let is_complex = dtype.is_complex() || op.result_type(0, dtype).is_complex();
    Ok(Kernel::new(move |frame| {
        let operands = frame.inputs(0..frame.input_count());
        let given: SmallVec<[_; 4]> = operands.iter().map(|operand| operand.shape()).collect();
        let (batch, shapes) = batched_shapes(&op, &given)?;
        op.check(&operands)?;
        let allocate =
            |(index, shape): (_, &Dims<usize>)| frame.allocate(op.result_type(index, dtype), shape);
        let mut results = shapes.iter().enumerate().map(allocate).collect::<Result<SmallVec<[_; 3]>>>()?;
        if is_complex {
            run_batch::<C128>(frame, &batch, &operands, &mut results, O::TRANSPOSED, &|matrices| {
                op.run(matrices, dtype)
            })?;
        } else {
            run_batch::<f64>(frame, &batch, &operands, &mut results, O::TRANSPOSED, &|matrices| {
                op.run(matrices, dtype)
            })?;
        }
        drop(given);
        drop(operands);
        for index in results.len()..result_count {
            results.push(Tensor::zeros(op.result_type(index, dtype), &[])?);
        }
        results.into_iter().enumerate().for_each(|(index, result)| frame.set(index, result));
        Ok(())
    }))
}

/// One thread's share of the results.
struct Part<'a> {
    results: SmallVec<[(DType, &'a mut [u8]); 3]>,
    outcome: Result<()>,
}

fn run_batch<T: Field>(
    frame: &Frame,
    batch: &[usize],
    operands: &[&Tensor],
    results: &mut [Tensor],
    is_transposed: bool,
    run: &(dyn Fn(Matrices<T>) -> Result<Matrices<T>> + Sync),
) -> Result<()> {
    if results.iter().all(Tensor::is_empty) {
        return Ok(());
    }
    let count = usize::product(batch);
    let share = count.div_ceil(MAX_PARTS);
    let sizes: SmallVec<[_; 3]> = results.iter().map(|result| result.bytes().len() / count).collect();
    let mut parts: Vec<_> =
        (0..count.div_ceil(share)).map(|_| Part { results: SmallVec::new(), outcome: Ok(()) }).collect();
    for (result, size) in results.iter_mut().zip(&sizes) {
        let (dtype, mut rest) = (result.dtype(), result.bytes_mut());
        for part in &mut parts {
            let bytes = rest.split_off_mut(..rest.len().min(share * size)).unwrap_or_default();
            part.results.push((dtype, bytes));
        }
    }

    let elements: usize = operands.iter().map(|operand| operand.len()).sum();
    let [rows, columns] = matrix_shape(operands[0]);
    let nanos = elements.saturating_mul(4 + rows.min(columns) / 4).saturating_add(count.saturating_mul(100));
    frame.threads.for_each_chunk(&mut parts, 1, nanos, |first, parts| {
        for (start, Part { results, outcome }) in (first * share..count).step_by(share).zip(parts) {
            *outcome = (start..count.min(start + share)).try_for_each(|index| {
                let matrices = operands.iter().map(|operand| load(operand, batch, index, is_transposed));
                let computed = run(matrices.collect::<Result<_>>()?).map_err(|error| match batch {
                    [] => error,
                    _ => error.at(format_args!("matrix {index} of the batch")),
                })?;
                for (((dtype, bytes), matrix), size) in results.iter_mut().zip(&computed).zip(&sizes) {
                    store(matrix, is_transposed, *dtype, &mut bytes[(index - start) * size..][..*size])?;
                }
                Ok(())
            });
        }
    });
    parts.into_iter().try_for_each(|part| part.outcome)
}

fn matrix_shape(operand: &Tensor) -> [usize; 2] {
    operand.shape().last_chunk().copied().unwrap_or([1, 1])
}

/// The matrix of `operand` that is broadcast to this index of the batch.
fn load<T: Field>(
    operand: &Tensor,
    batch: &[usize],
    mut index: usize,
    is_transposed: bool,
) -> Result<DMatrix<T>> {
    let [rows, columns] = matrix_shape(operand);
    let (mut start, mut stride) = (0, rows * columns);
    for (own, size) in batch_of(operand.shape()).iter().rev().zip(batch.iter().rev()) {
        (start, stride, index) = (start + index % own * stride, stride * own, index / size);
    }
    let mut matrix =
        if is_transposed { DMatrix::zeros(columns, rows) } else { DMatrix::zeros(rows, columns) };
    macro_rules! fill {
        ($type:ty, $widen:expr) => {{
            let values = &operand.values::<$type>()?[start..];
            let widen = |&value: &$type| T::from_complex($widen(value));
            convert(values, [rows, columns], !is_transposed, matrix.as_mut_slice(), widen)
        }};
    }
    dispatch!(operand.dtype(), [f16, f32, f64],
        Real => fill!(Real, |x: Real| C128::new(x.as_(), 0.0)),
        _ => dispatch!(operand.dtype(), [C64, C128],
            Complex => fill!(Complex, |z: Complex| C128::new(z.re.as_(), z.im.as_())),
            _ => bail!("matrices cannot be {}", operand.dtype())));
    Ok(matrix)
}

/// Fills `out` from a row-major matrix, or from its transpose.
fn convert<S, T>(
    source: &[S],
    [rows, columns]: [usize; 2],
    transposes: bool,
    out: &mut [T],
    change: impl Fn(&S) -> T,
) {
    if !transposes {
        return out.iter_mut().zip(source).for_each(|(slot, value)| *slot = change(value));
    }
    for (column, slots) in out.chunks_mut(rows.max(1)).enumerate() {
        slots.iter_mut().enumerate().for_each(|(row, slot)| *slot = change(&source[row * columns + column]));
    }
}

fn store<T: Field>(matrix: &DMatrix<T>, is_transposed: bool, dtype: DType, bytes: &mut [u8]) -> Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    let ((rows, columns), values) = (matrix.shape(), matrix.as_slice());
    macro_rules! fill {
        ($type:ty, $narrow:expr) => {
            convert(
                values,
                [columns, rows],
                !is_transposed,
                bytemuck::cast_slice_mut::<_, $type>(bytes),
                |value| $narrow(value.to_complex()),
            )
        };
    }
    dispatch!(dtype, [f16, f32, f64, i32, i64],
        Real => fill!(Real, |z: C128| z.re.as_()),
        _ => dispatch!(dtype, [C64, C128],
            Complex => fill!(Complex, |z: C128| Complex::new(z.re.as_(), z.im.as_())),
            _ => bail!("a result cannot be {dtype}")));
    Ok(())
}
