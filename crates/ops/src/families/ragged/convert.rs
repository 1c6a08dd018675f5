//! Ragged tensors as dense or sparse ones.

use std::ops::Range;

use kernels::Isa;
use kernels::movement::View;
use runtime::{Frame, Kernel};
use smallvec::SmallVec;
use tensor::{DType, Result, Shape, Tensor, bail, ensure};

use super::{contents, nested_splits, row_lengths};
use crate::families::rows::{
    Indices, as_size, check_range, check_splits, collect, count, kernel, over_filler, runs, split_rows,
    stated,
};
use crate::families::sparse::set_sparse;
use crate::framework::layout::{Strides, select, strides_of};
use crate::{Bind, Dim, Dims, Extent, Fact, Primitive};

op! {
    /// Pads and crops. A size of -1 in `shape` is that of the longest row. A scalar -1 is for all axes.
    primitive tf.RaggedTensorToTensor(
        shape: Tshape, values: T, default_value: T,
        row_partition_tensors: [Tindex; num_row_partition_tensors],
    ) -> (result: T);
    attrs { row_partition_types: Vec<String> }
}

const FIRST_DIM_SIZE: &str = "FIRST_DIM_SIZE";
const FIRST_PARTITION: usize = 3;

/// How one level's elements are divided into rows.
enum Partition<'a> {
    Splits(Indices<'a>),
    RowIds(Indices<'a>),
}

impl<'a> Partition<'a> {
    /// `rows` is the number of rows that the level above has.
    fn read(tensor: &'a Tensor, has_splits: bool, rows: usize) -> Result<Self> {
        let numbers = Indices::of(tensor)?;
        if !has_splits {
            return check_range(&numbers, rows, "value_rowids").map(|()| Self::RowIds(numbers));
        }
        check_splits(&numbers, None)?;
        ensure!(numbers.len() - 1 <= rows, "{} row splits are too many for {rows} rows", numbers.len());
        Ok(Self::Splits(numbers))
    }

    fn element_count(&self) -> usize {
        match self {
            Self::Splits(splits) => splits[splits.len() - 1] as usize,
            Self::RowIds(ids) => ids.len(),
        }
    }

    /// Calls `visit` with rows and their elements.
    #[inline]
    fn for_each_row(&self, mut visit: impl FnMut(usize, Range<usize>)) {
        match self {
            Self::Splits(splits) => {
                (0..splits.len() - 1).for_each(|row| visit(row, contents(splits, row..row + 1)))
            }
            Self::RowIds(ids) => {
                runs(ids.len(), |a, b| ids[a] == ids[b]).for_each(|run| visit(ids[run.start] as usize, run))
            }
        }
    }

    fn widest(&self) -> usize {
        let mut widest = 0;
        self.for_each_row(|_, elements| widest = widest.max(elements.len()));
        widest
    }
}

/// The default value as one element, or as a whole value of the given shape.
fn filler(frame: &Frame, isa: Isa, shape: &[usize]) -> Result<Tensor> {
    let default = frame.input(2);
    let fits = default
        .shape()
        .iter()
        .rev()
        .zip(shape.iter().rev())
        .all(|(&ours, &theirs)| ours == 1 || ours == theirs);
    ensure!(
        default.rank() <= shape.len() && fits,
        "default_value of shape {:?} cannot be broadcast to shape {shape:?}",
        default.shape()
    );
    if default.len() == 1 {
        return Ok(default.clone());
    }
    let mut strides = Strides::from_elem(0, shape.len() - default.rank());
    let own = strides_of(default.shape()).into_iter().zip(default.shape());
    strides.extend(own.map(|(stride, &size)| if size == 1 { 0 } else { stride }));
    select(frame, isa, default.clone(), shape, View { offset: 0, strides: &strides })
}

/// The shape of the result. `needed` gives the size of an axis that `wanted` leaves open.
fn padded_shape(
    wanted: &Tensor,
    ragged: usize,
    inner: &[usize],
    needed: impl Fn(usize) -> usize,
) -> Result<Shape> {
    let (sizes, rank) = (Indices::of(wanted)?, 1 + ragged + inner.len());
    let sizes = &sizes[..];
    let is_open = wanted.rank() == 0 && sizes == [-1];
    ensure!(is_open || wanted.shape() == [rank], "shape must be -1 or have {rank} elements, got {sizes:?}");
    let size = |axis: usize| match (sizes.get(axis).copied().unwrap_or(-1), axis.checked_sub(1 + ragged)) {
        (-1, None) => Ok(needed(axis)),
        (size @ 0.., None) => Ok(size as usize),
        (size, Some(at)) if size == -1 || size == inner[at] as i64 => Ok(inner[at]),
        _ => bail!("shape {sizes:?} does not fit values of shape {inner:?} each"),
    };
    (0..rank).map(size).collect()
}

impl RaggedTensorToTensor {
    fn starts_with_size(&self) -> bool {
        self.row_partition_types.first().is_some_and(|kind| kind == FIRST_DIM_SIZE)
    }
}

impl Primitive for RaggedTensorToTensor {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let (first, inner) = (operands.get(FIRST_PARTITION)?, operands[1].dims()?.get(1..)?);
        let mut shape = Dims::from_elem(
            Dim::UNKNOWN,
            1 + self.row_partition_types.len() - usize::from(self.starts_with_size()),
        );
        let rows = match self.starts_with_size() {
            true => stated(first),
            false => first.count().and_then(|count| count.checked_sub(1)).map_or(Dim::UNKNOWN, Dim::of),
        };
        if let Some(wanted) = operands[0].elements() {
            shape.iter_mut().zip(&wanted).for_each(|(size, &wanted)| *size = as_size(wanted));
            if wanted.first()?.value() == Some(-1) {
                shape[0] = rows;
            }
        }
        results[0].set_shape(shape.into_iter().chain(inner.iter().copied()))
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let (kinds, isa, skipped) = (&self.row_partition_types, cx.isa, usize::from(self.starts_with_size()));
        let has_splits: Vec<_> = kinds[skipped..].iter().map(|kind| kind == "ROW_SPLITS").collect();
        ensure!(
            kinds.len() == cx.operand_types.len() - FIRST_PARTITION
                && has_splits.first().is_some_and(|&first| first || skipped == 1)
                && kinds[skipped..].iter().all(|kind| kind == "ROW_SPLITS" || kind == "VALUE_ROWIDS"),
            "row_partition_types {kinds:?} must be one for each partition: ROW_SPLITS, or later VALUE_ROWIDS"
        );
        kernel(move |frame| {
            let (values, first) = (frame.input(1), frame.input(FIRST_PARTITION));
            let (available, inner) = split_rows(values, "values")?;
            let rows = match skipped {
                0 => first.len().saturating_sub(1),
                _ => count(&first.clone().reshape(&[])?, "the number of rows")?,
            };
            let (mut levels, mut elements) = (SmallVec::<[Partition; 2]>::new(), rows);
            for (operand, &has_splits) in (FIRST_PARTITION + skipped..).zip(&has_splits) {
                levels.push(Partition::read(frame.input(operand), has_splits, elements)?);
                elements = levels[levels.len() - 1].element_count();
            }
            ensure!(elements <= available, "the rows hold {elements} values, but there are only {available}");
            let needed = |axis: usize| if axis == 0 { rows } else { levels[axis - 1].widest() };
            let shape = padded_shape(frame.input(0), levels.len(), inner, needed)?;

            Ok([over_filler(frame, &shape, values, &filler(frame, isa, inner)?, &mut |out, source| {
                let size = source.len().checked_div(available).unwrap_or(0);
                // Below the first level, one more than each row's flat position, or zero if it is cropped.
                let mut places = Tensor::default();
                for (level, partition) in
                    levels.iter().enumerate().filter(|_| size > 0 && !shape.contains(&0))
                {
                    let (width, is_last) = (shape[level + 1], level + 1 == levels.len());
                    let mut next =
                        Tensor::zeros(DType::U64, &[if is_last { 0 } else { partition.element_count() }])?;
                    let (outer, inner) =
                        (bytemuck::cast_slice::<_, u64>(places.bytes()), next.values_mut::<u64>()?);
                    partition.for_each_row(|row, elements| {
                        let place = if level == 0 {
                            (row < shape[0]).then_some(row)
                        } else {
                            (outer[row] as usize).checked_sub(1)
                        };
                        let (Some(place), kept) = (place, elements.len().min(width)) else { return };
                        if is_last {
                            out[place * width * size..][..kept * size]
                                .copy_from_slice(&source[elements.start * size..][..kept * size]);
                        } else {
                            let slots = inner[elements.start..][..kept].iter_mut();
                            slots.zip(place * width + 1..).for_each(|(slot, place)| *slot = place as u64);
                        }
                    });
                    places = next;
                }
                Ok(())
            })?])
        })
    }
}

op! {
    primitive tf.RaggedTensorToSparse(rt_nested_splits: [Tsplits; RAGGED_RANK], rt_dense_values: T)
        -> (sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64);
}

impl Primitive for RaggedTensorToSparse {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let (values, splits) = operands.split_last()?;
        let sizes = values.dims().map(|dims| (Dim::product(dims), Dim::of(splits.len() + dims.len())));
        let (count, rank) = sizes.unwrap_or((Dim::UNKNOWN, Dim::UNKNOWN));
        set_sparse(results, count, rank)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let ragged = cx.operand_types.len() - 1;
        ensure!(ragged > 0, "rt_nested_splits cannot be empty");
        kernel(move |frame| {
            let (levels, values) = (nested_splits(frame, ragged)?, frame.input(ragged));
            let (inner, rank) = (&values.shape()[1..], ragged + values.rank());
            let mut indices = frame.allocate(DType::I64, &[values.len(), rank])?;
            let width = inner.iter().product::<usize>().saturating_mul(rank);
            // The row at each level that holds the current value. Each only moves on, so the walk is linear.
            let mut rows = Shape::from_elem(0, ragged);
            for (value, block) in indices.values_mut::<i64>()?.chunks_exact_mut(width.max(1)).enumerate() {
                let mut element = value;
                for (level, splits) in levels.iter().enumerate().rev() {
                    while splits[rows[level] + 1] <= element as i64 {
                        rows[level] += 1;
                    }
                    block[level + 1] = element as i64 - splits[rows[level]];
                    element = rows[level];
                }
                block[0] = element as i64;
                for at in (0..width).step_by(rank).filter(|_| !inner.is_empty()) {
                    block.copy_within(..=ragged, at);
                    let mut position = at / rank;
                    for (coordinate, &size) in block[at + ragged + 1..].iter_mut().zip(inner).rev() {
                        (*coordinate, position) = ((position % size) as i64, position / size);
                    }
                }
            }
            let widths = levels.iter().map(|splits| row_lengths(splits).max().unwrap_or(0));
            let sizes = [levels[0].len() as i64 - 1]
                .into_iter()
                .chain(widths)
                .chain(inner.iter().map(|&size| size as i64));
            Ok([indices, values.clone().reshape(&[values.len()])?, collect(frame, &[rank], sizes)?])
        })
    }
}
