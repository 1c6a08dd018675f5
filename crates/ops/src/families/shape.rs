//! Ops that read shapes, check them, or change them without moving data.

use ir::Value;
use runtime::Kernel;
use smallvec::smallvec;
use tensor::{DType, PartialShape, Result, ensure, error, resolve_axis};

use crate::framework::operand::{
    Integers, integer, integer_tensor, integers, require_flat, require_rank, sizes,
};
use crate::framework::rows;
use crate::{Bind, Builder, Composite, Contents, Dim, Dims, Extent, Fact, Primitive, Values};

op! {
    primitive tf.Shape(input: T) -> (output: out_type);
    attrs { out_type: DType = DType::I32 }
}

impl Primitive for Shape {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(1);
        let dims = operands[0].dims()?;
        results[0].contents = Contents::Symbolic(dims.into());
        results[0].set_shape([Dim::of(dims.len())])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let dims: Integers = frame.input(0).shape().iter().map(|&dim| dim as i64).collect();
            frame.finish(integer_tensor(self.out_type, &[dims.len()], &dims)?)
        }))
    }
}

op! {
    composite tf.ShapeN(input: [T; N]) -> (output: [out_type; N]);
    attrs { out_type: DType = DType::I32 }
}

impl Composite for ShapeN {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        operands.iter().map(|&x| b.op(Shape { out_type: self.out_type }, &[x])).collect()
    }
}

op! {
    primitive tf.Size(input: T) -> (output: out_type);
    attrs { out_type: DType = DType::I32 }
}

impl Primitive for Size {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0);
        results[0].contents = Contents::Symbolic(smallvec![Dim::product(operands[0].dims()?)]);
        Some(())
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            frame.finish(integer_tensor(self.out_type, &[], &[frame.input(0).len() as i64])?)
        }))
    }
}

op! {
    /// Integers that follow from the shapes of the sources.
    primitive ff.Sizes(sources: [Types]) -> (output: dtype);
    attrs {
        /// For each element a factor, and then a source and an axis for each size that it is multiplied by.
        terms: Vec<Vec<i64>>,
        is_scalar: bool,
        dtype: DType,
    }
}

impl Sizes {
    fn each<D, C: FromIterator<D>>(
        &self,
        number: fn(i64) -> D,
        times: impl Fn(D, usize, usize) -> Option<D>,
    ) -> Option<C> {
        let element = |term: &Vec<i64>| {
            let (&factor, sizes) = term.split_first()?;
            sizes.as_chunks().0.iter().try_fold(number(factor), |product, &[source, axis]| {
                times(product, source as usize, axis as usize)
            })
        };
        self.terms.iter().map(element).collect()
    }
}

impl Primitive for Sizes {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        (!self.is_scalar || self.terms.len() == 1).then_some(())?;
        results[0].set_shape((!self.is_scalar).then(|| Dim::of(self.terms.len())));
        let size = |source: usize, axis: usize| operands.get(source)?.dims()?.get(axis).copied();
        let elements =
            self.each(Dim::constant, |product, source, axis| Some(product.times(size(source, axis)?)))?;
        results[0].contents = Contents::Symbolic(elements);
        Some(())
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        ensure!(!self.is_scalar || self.terms.len() == 1, "a scalar has one term");
        let sources = cx.operand_types.len();
        Ok(Kernel::new(move |frame| {
            let size = |source: usize, axis: usize| {
                (source < sources).then(|| frame.input(source).shape().get(axis))?
            };
            let values: Option<Integers> = self
                .each(i64::from, |product, source, axis| product.checked_mul(*size(source, axis)? as i64));
            let values = values.ok_or_else(|| {
                error!(InvalidArgument, "the sizes do not exist, or their product is too large")
            })?;
            frame.finish(integer_tensor(
                self.dtype,
                &[values.len()][..usize::from(!self.is_scalar)],
                &values,
            )?)
        }))
    }
}

op! {
    composite tf.Rank(input: T) -> (output: int32);
}

impl Composite for Rank {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let shape = b.op(Shape { out_type: DType::I64 }, operands)?;
        b.op_results(Size { out_type: DType::I32 }, &[shape])
    }
}

op! {
    primitive tf.Reshape(tensor: T, shape: Tshape) -> (output: T);
}

/// Fills in the `-1` of a requested shape. As in TensorFlow, a zero in it cancels the input's zeros.
fn resolve_wildcard(input: &[usize], requested: &[i64]) -> Result<tensor::Shape> {
    let wildcard = requested.iter().position(|&size| size == -1);
    let invalid = |_| {
        error!(InvalidArgument, "cannot reshape to {requested:?}: only one size may be -1, and none less")
    };
    let size = |(axis, &size): (usize, &i64)| {
        if wildcard == Some(axis) { Ok(1) } else { size.try_into().map_err(invalid) }
    };
    let mut shape = requested.iter().enumerate().map(size).collect::<Result<tensor::Shape>>()?;
    if let Some(axis) = wildcard {
        let has_zero = tensor::element_count(&shape)? == 0;
        let product = |dims: &[usize]| dims.iter().filter(|&&dim| dim != 0 || !has_zero).product::<usize>();
        let (count, given) = (product(input), product(&shape));
        ensure!(
            has_zero || count % given == 0,
            "cannot reshape {input:?} ({count} elements) to {requested:?}"
        );
        shape[axis] = count / given;
    }
    Ok(shape)
}

impl Primitive for Reshape {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let mut shape = operands[1].elements()?;
        if let Some(axis) = shape.iter().position(|dim| dim.value() == Some(-1)) {
            shape[axis] = Dim::of(1);
            let (count, given) =
                (operands[0].dims().map_or(Dim::UNKNOWN, Dim::product), Dim::product(&shape));
            // A symbol may be zero, and then only the quotient by a constant is certain.
            let cancels = operands[0].dims().is_some_and(|dims| {
                let mut dims = Dims::from_slice(dims);
                let mut symbolic = shape.iter().filter(|dim| dim.value().is_none());
                symbolic
                    .all(|dim| dims.iter().position(|other| other == dim).map(|at| dims.remove(at)).is_some())
                    && (given.value().is_some()
                        || dims.iter().all(|dim| dim.known().is_some_and(|size| size > 0)))
            });
            shape[axis] = if cancels { count.over(given) } else { Dim::UNKNOWN };
        }
        results[0].set_shape(shape.into_iter().map(|dim| if dim.is_size() { dim } else { Dim::UNKNOWN }))
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let (x, requested) = (operands[0], operands[1]);
        let mut result = [Fact::unknown(b.dtype(x))];
        self.infer(&[b.fact(x), b.fact(requested)], &mut result);
        if result[0].shape.is_some() && result[0].shape == b.fact(x).shape {
            return Ok(Some(smallvec![x]));
        }
        // With one size open, the shape need not be computed.
        if let (Some(dims), None) = (result[0].dims(), b.fact(requested).constant())
            && b.fact(requested).rank() == Some(1)
            && b.fact(x).dims().is_some_and(|given| Dim::product(given) == Dim::product(dims))
            && dims.iter().filter(|dim| dim.known().is_none()).count() == 1
            && dims.iter().all(|dim| dim.known() != Some(0))
        {
            let sizes = b.integers(&Vec::from_iter(dims.iter().map(|dim| dim.value().unwrap_or(-1))))?;
            return b.op_results(Reshape {}, &[x, sizes]).map(Some);
        }
        // What a `-1` beside a zero stands for depends on the input's shape, and not only on its size.
        let is_plain = b.fact(requested).elements().is_some_and(|sizes| {
            sizes.iter().all(|size| size.is_size() && !size.is_unknown())
                || sizes.iter().all(|size| size.value().is_some_and(|size| size != 0))
        });
        match reshaped_from(b, x) {
            Some(source) if is_plain => b.op_results(Reshape {}, &[source, requested]).map(Some),
            _ => Ok(None),
        }
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        let (sizes, row) = (operands[1].integers()?, Dim::product(operands[0].dims()?.get(1..)?).value()?);
        let (&-1, rest) = sizes.split_first()? else { return None };
        rows::only(
            0,
            operands,
            row > 0
                && rest.iter().all(|&size| size > 0)
                && rest.iter().try_fold(1_i64, |count, &size| count.checked_mul(size))? == row,
        )
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let requested = integers(require_flat(frame.input(1), "shape")?)?;
            let shape = resolve_wildcard(frame.input(0).shape(), &requested)?;
            let result = frame.take(0).reshape(&shape)?;
            frame.finish(result)
        }))
    }
}

/// The value that `x` is a mere reshaping of, if that reshaping is certain to succeed.
pub fn reshaped_from(b: &Builder, x: Value) -> Option<Value> {
    let operands = (b.producer::<Reshape>(x).map(|op| op.1))
        .or_else(|| b.producer::<ExpandDims>(x).map(|op| op.1))
        .or_else(|| b.producer::<Squeeze>(x).map(|op| op.1))?;
    let count = |value| b.fact(value).dims().map(Dim::product);
    (count(x)? == count(operands[0])?).then_some(operands[0])
}

/// The value that `op` gives back, if it only undoes a reshaping.
fn undone(op: &impl Primitive, b: &Builder, operands: &[Value]) -> Option<Values> {
    let (source, mut result) = (reshaped_from(b, operands[0])?, [Fact::unknown(b.dtype(operands[0]))]);
    op.infer(&operands.iter().map(|&operand| b.fact(operand)).collect::<Vec<_>>(), &mut result)?;
    (result[0].shape == b.fact(source).shape).then(|| smallvec![source])
}

op! {
    primitive tf.ExpandDims(input: T, dim: Tdim) -> (output: T);
}

fn expanded<D: Extent>(input: &[D], axis: i64) -> Result<Dims<D>> {
    let mut shape = Dims::from_slice(input);
    shape.insert(resolve_axis(axis, input.len() + 1)?, D::of(1));
    Ok(shape)
}

impl Primitive for ExpandDims {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(operands[0].rank()? + 1);
        results[0].set_shape(expanded(operands[0].dims()?, operands[1].integer()?).ok()?)
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        Ok(undone(self, b, operands))
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        rows::only(0, operands, rows::spares_first(&operands[1], operands[0].rank()? + 1))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let shape = expanded(frame.input(0).shape(), integer(frame.input(1))?)?;
            let result = frame.take(0).reshape(&shape)?;
            frame.finish(result)
        }))
    }
}

op! {
    primitive tf.Squeeze(input: T) -> (output: T);
    attrs { squeeze_dims: Vec<i64> = Vec::new() }
}

impl Squeeze {
    fn shape<D: Extent>(&self, input: &[D]) -> Result<Dims<D>> {
        let mut kept: Dims<_> = input.iter().copied().map(Some).collect();
        for &axis in &self.squeeze_dims {
            let axis = resolve_axis(axis, input.len())?;
            ensure!(input[axis].merge(D::of(1)).is_some(), "cannot squeeze axis {axis} of shape {input:?}");
            kept[axis] = None;
        }
        Ok(kept
            .into_iter()
            .flatten()
            .filter(|dim| !self.squeeze_dims.is_empty() || dim.known() != Some(1))
            .collect())
    }
}

impl Primitive for Squeeze {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        if self.squeeze_dims.is_empty() {
            operands[0].static_shape()?;
        }
        results[0].set_shape(self.shape(operands[0].dims()?).ok()?)
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        Ok(undone(self, b, operands))
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        let rank = operands[0].rank()?;
        let is_inner = |&axis: &i64| resolve_axis(axis, rank).is_ok_and(|axis| axis > 0);
        rows::only(0, operands, !self.squeeze_dims.is_empty() && self.squeeze_dims.iter().all(is_inner))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let shape = self.shape(frame.input(0).shape())?;
            let result = frame.take(0).reshape(&shape)?;
            frame.finish(result)
        }))
    }
}

op! {
    primitive tf.BroadcastArgs(s0: T, s1: T) -> (r0: T);
}

impl Primitive for BroadcastArgs {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(1);
        let shape = Dim::broadcast_shapes(&operands[0].elements()?, &operands[1].elements()?).ok()?;
        results[0].set_shape([Dim::of(shape.len())])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let shape = |index| sizes(require_rank(frame.input(index), 1, "a shape")?);
            let both = usize::broadcast_shapes(&shape(0)?, &shape(1)?)?;
            let both: Integers = both.iter().map(|&dim| dim as i64).collect();
            frame.finish(integer_tensor(frame.input(0).dtype(), &[both.len()], &both)?)
        }))
    }
}

op! {
    primitive tf.EnsureShape(input: T) -> (output: T);
    attrs { shape: PartialShape }
}

impl Primitive for EnsureShape {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let given =
            |axis: usize| operands[0].dims().and_then(|dims| dims.get(axis).copied()).unwrap_or(Dim::UNKNOWN);
        let required = self.shape.dims()?.iter().enumerate();
        results[0].set_shape(required.map(|(axis, dim)| dim.map_or(given(axis), Dim::of)))
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let is_met = self.shape.dims().is_none_or(|required| {
            let agrees = |(dim, size): (&Dim, &Option<usize>)| size.is_none() || dim.known() == *size;
            let dims = b.fact(operands[0]).dims();
            dims.is_some_and(|dims| dims.len() == required.len() && dims.iter().zip(required).all(agrees))
        });
        Ok(is_met.then(|| operands.into()))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let x = frame.take(0);
            ensure!(self.shape.admits(x.shape()), "expected shape {}, got {:?}", self.shape, x.shape());
            frame.finish(x)
        }))
    }
}

op! {
    /// Gives `x` a shape in which it broadcasts against `like`, for the ops that allow less than NumPy does.
    primitive ff.Conform(x: T, like: U) -> (result: T);
    attrs {
        /// The axis of `like` that a vector `x` runs along. With none, `x` must have the shape of `like`.
        axis: Vec<i64>,
        /// Whether a scalar is let through.
        or_scalar: bool,
        /// Whether the shape of `like` is let through.
        or_same: bool,
    }
}

impl Conform {
    pub fn same() -> Self {
        Self { axis: Vec::new(), or_scalar: false, or_same: true }
    }

    pub fn along(axis: i64) -> Self {
        Self { axis: vec![axis], or_scalar: false, or_same: false }
    }

    /// The result's shape, and the dimensions of `like` that those of `x` must equal.
    fn shape<'a, D: Extent>(&self, x: &[D], like: &'a [D]) -> Result<(Dims<D>, &'a [D])> {
        let mut shape = Dims::from_slice(x);
        let counterparts = match self.axis[..] {
            _ if self.or_scalar && x.is_empty() => &[],
            [axis] if x.len() == 1 => {
                let axis = resolve_axis(axis, like.len())?;
                shape.resize(like.len() - axis, D::of(1));
                &like[axis..=axis]
            }
            _ if self.or_same => like,
            _ => tensor::bail!("expected a vector, got shape {x:?}"),
        };
        let agree =
            x.len() == counterparts.len() && x.iter().zip(counterparts).all(|(a, b)| a.merge(*b).is_some());
        ensure!(agree, "shape {x:?} must be {counterparts:?} to go with shape {like:?}");
        Ok((shape, counterparts))
    }
}

impl Primitive for Conform {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(self.shape(operands[0].dims()?, operands[1].dims()?).ok()?.0)
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let (Some(x), Some(like)) = (b.fact(operands[0]).dims(), b.fact(operands[1]).dims()) else {
            return Ok(None);
        };
        match self.shape(x, like) {
            Ok((shape, counterparts)) if x == counterparts && shape.len() == x.len() => {
                Ok(Some(smallvec![operands[0]]))
            }
            Ok((shape, counterparts)) if x == counterparts => {
                let column: Vec<_> = (0..shape.len()).map(|axis| if axis == 0 { -1 } else { 1 }).collect();
                let column = b.integers(&column)?;
                b.op_results(Reshape {}, &[operands[0], column]).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        let (rank, like) = (operands[0].rank()?, operands[1].rank()?);
        let is_along_rows =
            self.axis.iter().all(|&axis| rank > 1 || resolve_axis(axis, like).is_ok_and(|axis| axis == 0));
        (rank > 0 && is_along_rows).then(|| vec![true, true])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (shape, _) = self.shape(frame.input(0).shape(), frame.input(1).shape())?;
            let result = frame.take(0).reshape(&shape)?;
            frame.finish(result)
        }))
    }
}

family!(Shape, ShapeN, Size, Sizes, Rank, Reshape, ExpandDims, Squeeze, BroadcastArgs, EnsureShape, Conform);
