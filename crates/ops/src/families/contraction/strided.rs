//! Runs a contraction of two run-time operands as a batch of strided matrix products.

use kernels::gemm::{self, BatchAxis, Batched, Epilogue, Matrix};
use kernels::movement::View;
use kernels::{Isa, Threads};
use runtime::Frame;
use smallvec::SmallVec;
use tensor::{DType, Result, Shape, Tensor};

use super::equation::{Labels, result_shape, size_of};
use crate::framework::layout::{self, Strides, strides_of};

const OUT: usize = 2;

/// One loop of the contraction. Its strides are those in the two operands and the result.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    strides: [usize; 3],
}

type Axes = SmallVec<[Axis; 8]>;

const ABSENT: Axis = Axis { size: 1, strides: [0; 3] };

pub fn contract(frame: &Frame, isa: Isa, labels: &[Labels; 3], operands: [&Tensor; 2]) -> Result<Tensor> {
    let shapes = operands.map(Tensor::shape);
    let shape = result_shape(labels, shapes)?;
    let mut axes = loops(labels, [shapes[0], shapes[1], &shape], shapes.map(strides_of))?;
    let mut out = frame.allocate(operands[0].dtype(), &shape)?;
    // A letter that is repeated in the result writes only a diagonal.
    let written: usize = axes.iter().filter(|axis| axis.strides[OUT] != 0).map(|axis| axis.size).product();
    if written < out.len() || operands.iter().any(|operand| operand.is_empty()) {
        out.bytes_mut().fill(0);
    }
    if axes.iter().any(|axis| axis.size == 0) {
        return Ok(out);
    }

    merge(&mut axes);
    if axes.iter().filter(|axis| axis.strides[OUT] == 0).count() <= 1 {
        // The left operand is read in place, once for each panel of columns, so its steps should not lie far apart.
        let is_scattered = |product: &Batched| {
            product.a_strides[1] >= 128 && product.rows.min(product.columns).min(product.depth) >= 32
        };
        let left = (out.len() >= 1024).then(|| {
            as_batch(axes.clone(), [0, 1], |product, [left, _]| is_scattered(product).then_some(left))
        });
        let Some(Some(left)) = left else {
            return multiply(frame, isa, axes, operands, &mut out).map(|()| out);
        };
        let (copy, mut operands) = (gather_depth(frame, isa, &mut axes, left, operands[left])?, operands);
        operands[left] = &copy;
        multiply(frame, isa, axes, operands, &mut out)?;
        frame.release(copy);
    } else {
        let copies = [
            gather_depth(frame, isa, &mut axes, 0, operands[0])?,
            gather_depth(frame, isa, &mut axes, 1, operands[1])?,
        ];
        merge(&mut axes);
        multiply(frame, isa, axes, copies.each_ref(), &mut out)?;
        copies.into_iter().for_each(|copy| frame.release(copy));
    }
    Ok(out)
}

/// A box in an `f32` tensor, from its first element on.
pub struct Part<'a> {
    pub values: &'a [f32],
    pub shape: Shape,
    pub strides: Strides,
}

/// Contracts on the calling thread. The parts have elements, and at most one label is summed over.
pub fn multiply_parts(isa: Isa, labels: &[Labels; 3], [a, b]: [Part; 2], out: &mut [f32]) -> Result<()> {
    let shape = result_shape(labels, [&a.shape, &b.shape])?;
    let mut axes = loops(labels, [&a.shape, &b.shape, &shape], [a.strides, b.strides])?;
    merge(&mut axes);
    as_batch(axes, [a.values, b.values], |product, [a, b]| {
        gemm::multiply_batched(isa, Threads::ONE, product, a, b, out)
    });
    Ok(())
}

/// Multiplies two equal stacks of `f32` matrices, for which finding the loops would take as long as small
/// products do. A single column is left to [`contract`], which turns it into a row.
pub fn stacked(frame: &Frame, isa: Isa, [a, b]: [&Tensor; 2], is_transposed: bool) -> Option<Result<Tensor>> {
    let ((stack, &[rows, depth]), (b_stack, &[first, second])) =
        (a.shape().split_last_chunk()?, b.shape().split_last_chunk()?);
    let (b_depth, columns, b_strides) =
        if is_transposed { (second, first, [1, second]) } else { (first, second, [second, 1]) };
    (stack == b_stack && depth == b_depth && columns > 1 && !a.is_empty()).then_some(())?;
    let (left, right) = (a.values().ok()?, b.values().ok()?);
    let mut shape = Shape::from_slice(a.shape());
    shape[stack.len() + 1] = columns;
    Some(frame.allocate(DType::F32, &shape).and_then(|mut out| {
        let (size, out_stride) = (stack.iter().product(), rows * columns);
        if size == 1 && gemm::packing_first_pays(rows, depth, columns) {
            let ([row_stride, column_stride], threads) = (b_strides, frame.threads);
            let mut packed = frame.allocate(DType::F32, &[gemm::packed_len(isa, depth, columns)])?;
            let right = Matrix { data: right, rows: depth, columns, row_stride, column_stride };
            gemm::pack(isa, threads, right, None, packed.values_mut()?);
            let left = Matrix::row_major(left, rows, depth);
            gemm::multiply_packed(
                isa,
                threads,
                left,
                packed.values()?,
                columns,
                &Epilogue::default(),
                out.values_mut()?,
            );
            frame.release(packed);
            return Ok(out);
        }
        let batch = &[BatchAxis { size, a_stride: rows * depth, b_stride: depth * columns, out_stride }];
        let product = Batched {
            rows,
            depth,
            columns,
            a_strides: [depth, 1],
            b_strides,
            out_row_stride: columns,
            batch: if size == 1 { &[] } else { batch },
        };
        gemm::multiply_batched(isa, frame.threads, &product, left, right, out.values_mut()?);
        Ok(out)
    }))
}

/// A loop for each label whose size is not 1: those of the result in its order, and then the summed ones.
fn loops(labels: &[Labels; 3], shapes: [&[usize]; 3], [a, b]: [Strides; 2]) -> Result<Axes> {
    tensor::element_count(shapes[OUT])?;
    let strides = [a, b, strides_of(shapes[OUT])];
    let (mut seen, mut axes) = (Labels::new(), Axes::new());
    for &label in labels.iter().rev().flatten() {
        if seen.contains(&label) {
            continue;
        }
        seen.push(label);
        let stride = |tensor: usize| {
            let moves = |&axis: &usize| labels[tensor][axis] == label && shapes[tensor][axis] != 1;
            (0..labels[tensor].len()).filter(moves).map(|axis| strides[tensor][axis] as usize).sum()
        };
        let size = size_of(label, labels, [shapes[0], shapes[1]])?;
        axes.extend((size != 1).then(|| Axis { size, strides: std::array::from_fn(stride) }));
    }
    Ok(axes)
}

/// Joins neighboring loops that all three tensors walk as one.
fn merge(axes: &mut Axes) {
    axes.dedup_by(|inner, outer| {
        let is_one = outer.strides == inner.strides.map(|stride| stride * inner.size);
        if is_one {
            *outer = Axis { size: outer.size * inner.size, strides: inner.strides };
        }
        is_one
    });
}

/// Copies an operand so that all summed axes are its last ones, and so can be merged.
fn gather_depth(frame: &Frame, isa: Isa, axes: &mut Axes, index: usize, operand: &Tensor) -> Result<Tensor> {
    let is_walked = |axis: &Axis| axis.strides[index] != 0 || axis.strides[OUT] == 0;
    let (shape, strides): (Shape, Strides) = axes
        .iter()
        .filter(|axis| is_walked(axis))
        .map(|axis| (axis.size, axis.strides[index] as isize))
        .unzip();
    let copy = layout::select(frame, isa, operand.clone(), &shape, View { offset: 0, strides: &strides })?;
    for (axis, stride) in axes.iter_mut().filter(|axis| is_walked(axis)).zip(strides_of(&shape)) {
        axis.strides[index] = stride as usize;
    }
    Ok(copy)
}

fn multiply(frame: &Frame, isa: Isa, axes: Axes, operands: [&Tensor; 2], out: &mut Tensor) -> Result<()> {
    as_batch(axes, operands, |product, [a, b]| {
        if out.dtype() != DType::F32 {
            return gemm::multiply_batched_any(isa, frame.threads, product, a, b, out);
        }
        gemm::multiply_batched(isa, frame.threads, product, a.values()?, b.values()?, out.values_mut()?);
        Ok(())
    })
}

/// Picks the rows, the columns and the depth among the loops. The others become the batch.
fn as_batch<T: Copy, R>(mut axes: Axes, operands: [T; 2], multiply: impl FnOnce(&Batched, [T; 2]) -> R) -> R {
    // The columns must be contiguous in the result, so the operand that they come from goes on the right.
    let columns_from =
        |operand: usize| move |axis: &Axis| axis.strides[OUT] == 1 && axis.strides[1 - operand] == 0;
    let (a, b) = if axes.iter().any(columns_from(0)) { (1, 0) } else { (0, 1) };
    let mut take = |suits: &dyn Fn(&Axis) -> bool| {
        let largest = (0..axes.len()).filter(|&at| suits(&axes[at])).max_by_key(|&at| axes[at].size);
        largest.map_or(ABSENT, |at| axes.remove(at))
    };
    let depth = take(&|axis| axis.strides[OUT] == 0);
    let columns = take(&columns_from(b));
    let rows = take(&|axis| axis.strides[b] == 0);
    let batch: SmallVec<[_; 4]> = (axes.iter())
        .map(|&Axis { size, strides }| BatchAxis {
            size,
            a_stride: strides[a],
            b_stride: strides[b],
            out_stride: strides[OUT],
        })
        .collect();
    let product = Batched {
        rows: rows.size,
        depth: depth.size,
        columns: columns.size,
        a_strides: [rows.strides[a], depth.strides[a]],
        b_strides: [depth.strides[b], columns.strides[b]],
        out_row_stride: rows.strides[OUT].max(columns.size),
        batch: &batch,
    };
    multiply(&product, [operands[a], operands[b]])
}
