//! Reductions over axes.

use ir::Value;
use kernels::reduce::{self, Reduction};
use kernels::tile::Operation;
use runtime::Kernel;
use smallvec::{SmallVec, smallvec};
use tensor::{DType, Result, ensure, resolve_axis};

use crate::framework::operand::{integer, integers, require_rank};
use crate::framework::rows;
use crate::{Bind, Builder, Contents, Dim, Dims, Extent, Fact, Primitive, Values, Work};

named_attribute!(Reduction);

op! {
    primitive ff.Reduce(input: T, axes: Index) -> (output: T);
    attrs { reduction: Reduction, keep_dims: bool }
}

/// Whether each axis is reduced.
fn reduced_axes(axes: &[i64], rank: usize) -> Result<SmallVec<[bool; 8]>> {
    let mut reduced: SmallVec<_> = smallvec![false; rank];
    for &axis in axes {
        ensure!(
            !std::mem::replace(&mut reduced[resolve_axis(axis, rank)?], true),
            "axes {axes:?} name an axis twice"
        );
    }
    Ok(reduced)
}

impl Reduce {
    fn shape<D: Extent>(&self, input: &[D], reduced: &[bool]) -> Dims<D> {
        let dim = |(&dim, &reduced): (&D, &bool)| {
            if reduced { self.keep_dims.then(|| D::of(1)) } else { Some(dim) }
        };
        input.iter().zip(reduced).filter_map(dim).collect()
    }
}

impl Primitive for Reduce {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let input = operands[0].dims()?;
        results[0].set_rank(if self.keep_dims {
            input.len()
        } else {
            input.len().checked_sub(operands[1].count()?)?
        });
        let reduced = reduced_axes(&operands[1].integers()?, input.len()).ok()?;
        if let (Reduction::Product, [true], Contents::Symbolic(sizes)) =
            (self.reduction, &reduced[..], &operands[0].contents)
        {
            results[0].contents = Contents::Symbolic(smallvec![Dim::product(sizes)]);
        }
        results[0].set_shape(self.shape(input, &reduced))
    }

    /// A reduction of rows can fuse with the elementwise ops around it.
    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let operation = match self.reduction {
            Reduction::Sum => Operation::RowSum,
            Reduction::Mean => Operation::RowMean,
            Reduction::Max => Operation::RowMax,
            Reduction::Min => Operation::RowMin,
            _ => return Ok(None),
        };
        let (x, axis) = (b.fact(operands[0]), b.fact(operands[1]).integer());
        let is_last = x
            .rank()
            .zip(axis)
            .is_some_and(|(rank, axis)| resolve_axis(axis, rank).is_ok_and(|axis| axis + 1 == rank));
        (is_last && self.keep_dims && x.dtype == DType::F32)
            .then(|| Ok(smallvec![b.apply(operation, &operands[..1])?]))
            .transpose()
    }

    fn work(&self, operands: &[tensor::Shape], _: &[tensor::Shape]) -> Option<Work> {
        Work::vector(operands, 1)
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        rows::only(0, operands, rows::spares_first(&operands[1], operands[0].rank()?))
    }

    fn bind(self, &Bind { isa, operand_types, .. }: &Bind) -> Result<Kernel> {
        let (reduction, dtype) = (self.reduction, operand_types[0]);
        ensure!(reduction.accepts(dtype), Unimplemented, "{reduction} of {dtype} is not supported");
        Ok(Kernel::new(move |frame| {
            let x = frame.input(0);
            let reduced = reduced_axes(&integers(frame.input(1))?, x.rank())?;
            let mut out = frame.allocate(dtype, &self.shape(x.shape(), &reduced))?;
            reduce::reduce(isa, frame.threads, reduction, x, &reduced, &mut out)?;
            frame.finish(out)
        }))
    }
}

macro_rules! reductions {
    ($($name:ident($type:ident) = $reduction:ident),*) => {formulas! {$(
        $name(input: $type, reduction_indices: Tidx) -> (output: $type) attrs { keep_dims: bool = false } = |op, b| {
            b.op(Reduce { reduction: Reduction::$reduction, keep_dims: op.keep_dims }, &[input, reduction_indices])
        };
    )*}};
}

reductions!(
    Sum(T) = Sum,
    Mean(T) = Mean,
    Prod(T) = Product,
    Max(T) = Max,
    Min(T) = Min,
    All(bool) = All,
    Any(bool) = Any
);

op! {
    /// The index of the first largest or smallest element along an axis.
    primitive ff.ArgExtreme(input: T, axis: Index) -> (output: int64);
    attrs { largest: bool }
}

fn without_axis<D: Extent>(input: &[D], axis: i64) -> Result<(Dims<D>, usize)> {
    let (mut shape, axis) = (Dims::from_slice(input), resolve_axis(axis, input.len())?);
    ensure!(shape.remove(axis).known() != Some(0), "axis {axis} of shape {input:?} is empty");
    Ok((shape, axis))
}

impl Primitive for ArgExtreme {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(operands[0].rank()?.checked_sub(1)?);
        results[0].set_shape(without_axis(operands[0].dims()?, operands[1].integer()?).ok()?.0)
    }

    fn work(&self, operands: &[tensor::Shape], _: &[tensor::Shape]) -> Option<Work> {
        Work::vector(operands, 2)
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        rows::only(0, operands, rows::spares_first(&operands[1], operands[0].rank()?))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let x = frame.input(0);
            let (shape, axis) =
                without_axis(x.shape(), integer(require_rank(frame.input(1), 0, "dimension")?)?)?;
            let mut out = frame.allocate(DType::I64, &shape)?;
            reduce::arg_extreme(frame.threads, self.largest, x, axis, out.values_mut()?)?;
            frame.finish(out)
        }))
    }
}

formulas! {
    ArgMax(input: T, dimension: Tidx) -> (output: output_type) attrs { output_type: DType = DType::I64 } = |op, b| {
        let index = b.op(ArgExtreme { largest: true }, &[input, dimension])?;
        b.cast(index, op.output_type)
    };
    ArgMin(input: T, dimension: Tidx) -> (output: output_type) attrs { output_type: DType = DType::I64 } = |op, b| {
        let index = b.op(ArgExtreme { largest: false }, &[input, dimension])?;
        b.cast(index, op.output_type)
    };
}

family!(Reduce, Sum, Mean, Prod, Max, Min, All, Any, ArgExtreme, ArgMax, ArgMin);
