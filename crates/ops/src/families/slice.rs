//! Ops that cut pieces out of a tensor.

use kernels::Isa;
use kernels::movement::View;
use runtime::{Frame, Kernel};
use smallvec::SmallVec;
use tensor::{Result, Shape, Tensor, ensure, error, resolve_axis};

use crate::framework::layout::{self, Strides, strides_of};
use crate::framework::operand::{integer, integers, require_flat, require_rank};
use crate::framework::rows;
use crate::{Bind, Dim, Dims, Extent, Fact, Primitive};

/// As `op!`, with the attributes of a strided slice.
macro_rules! op_with_masks {
    ([$($declaration:tt)*] $($effects:tt)*) => {
        op! {
            $($declaration)*;
            attrs {
                begin_mask: i64 = 0,
                end_mask: i64 = 0,
                ellipsis_mask: i64 = 0,
                new_axis_mask: i64 = 0,
                shrink_axis_mask: i64 = 0,
            }
            $($effects)*
        }
    };
}

pub(super) use op_with_masks;

op_with_masks!([
    /// NumPy's `x[1, 2:5, ..., None]`. Bit `i` of each mask applies to entry `i` of the three vectors.
    primitive tf.StridedSlice(input: T, begin: Index, end: Index, strides: Index) -> (output: T)
]);

/// What a strided slice does with an axis. The numbers are entries of its vectors.
#[derive(Clone, Copy)]
pub enum Cut {
    NewAxis,
    Whole,
    Index(usize),
    Range(usize),
}

fn bit(mask: i64, entry: usize) -> bool {
    mask >> entry & 1 == 1
}

impl StridedSlice {
    pub fn cuts(&self, rank: usize, entries: usize) -> Result<SmallVec<[Cut; 8]>> {
        ensure!(entries < 32, "a slice has at most 31 entries, got {entries}");
        ensure!(self.ellipsis_mask.count_ones() <= 1, "a slice has at most one ellipsis");
        let indexed =
            (0..entries).filter(|&entry| !bit(self.ellipsis_mask | self.new_axis_mask, entry)).count();
        ensure!(indexed <= rank, "cannot index {indexed} axes of a tensor of rank {rank}");
        let mut skipped = (indexed..rank).map(|_| Cut::Whole);
        let mut cuts = SmallVec::new();
        for entry in 0..entries {
            match entry {
                _ if bit(self.ellipsis_mask, entry) => cuts.extend(&mut skipped),
                _ if bit(self.new_axis_mask, entry) => cuts.push(Cut::NewAxis),
                _ if bit(self.shrink_axis_mask, entry) => cuts.push(Cut::Index(entry)),
                _ => cuts.push(Cut::Range(entry)),
            }
        }
        cuts.extend(skipped);
        Ok(cuts)
    }

    /// The one axis that a slice of so many entries picks an index along, if it leaves all others whole.
    pub fn only_index(&self, entries: usize) -> Option<usize> {
        let axis = self.shrink_axis_mask.trailing_zeros() as usize;
        let is_plain =
            self.shrink_axis_mask.count_ones() == 1 && self.ellipsis_mask | self.new_axis_mask == 0;
        let is_whole = |entry| entry == axis || bit(self.begin_mask & self.end_mask, entry);
        (is_plain && axis < entries && entries < 32 && (0..entries).all(is_whole)).then_some(axis)
    }

    /// The first index and the length of a range.
    fn range(&self, entry: usize, size: usize, [begin, end, step]: [i64; 3]) -> Result<(usize, usize)> {
        ensure!(step != 0, "strides[{entry}] must not be 0");
        let size = size as i64;
        let (low, high) = if step > 0 { (0, size) } else { (-1, size - 1) };
        let (first, last) = if step > 0 { (low, high) } else { (high, low) };
        let bound = |index: i64| (if index < 0 { index + size } else { index }).clamp(low, high);
        let begin = if bit(self.begin_mask, entry) { first } else { bound(begin) };
        let end = if bit(self.end_mask, entry) { last } else { bound(end) };
        let distance = ((end - begin) * step.signum()).max(0) as u64;
        Ok((begin.max(0) as usize, distance.div_ceil(step.unsigned_abs()) as usize))
    }

    /// The shape, offset and strides of the slice of `dims` that the frame's inputs 1 to 3 describe.
    pub(crate) fn view(&self, frame: &Frame, dims: &[usize]) -> Result<(Shape, usize, Strides)> {
        let vector = |index| integers(require_rank(frame.input(index), 1, "each of begin, end and strides")?);
        let (begin, end, step) = (vector(1)?, vector(2)?, vector(3)?);
        let same_length = begin.len() == end.len() && end.len() == step.len();
        ensure!(same_length, "begin {begin:?}, end {end:?} and strides {step:?} must have one length");
        let dense = strides_of(dims);
        let (mut shape, mut strides, mut offset, mut axis) = (Shape::new(), Strides::new(), 0, 0);
        for cut in self.cuts(dims.len(), begin.len())? {
            let (first, kept) = match cut {
                Cut::NewAxis => {
                    shape.push(1);
                    strides.push(0);
                    continue;
                }
                Cut::Whole => (0, Some((dims[axis], 1))),
                Cut::Index(entry) => {
                    ensure!(step[entry] > 0, "the stride of a single index must be positive");
                    let (index, size) = (begin[entry], dims[axis]);
                    let outside = |_| {
                        error!(
                            InvalidArgument,
                            "index {index} is not in [-{size}, {size}), the range of axis {axis} of shape {:?}",
                            dims
                        )
                    };
                    (resolve_axis(index, size).map_err(outside)?, None)
                }
                Cut::Range(entry) => {
                    let (first, len) =
                        self.range(entry, dims[axis], [begin[entry], end[entry], step[entry]])?;
                    (first, Some((len, if len > 1 { step[entry] as isize } else { 1 })))
                }
            };
            if let Some((len, step)) = kept {
                shape.push(len);
                strides.push(step * dense[axis]);
            }
            offset += first * dense[axis] as usize;
            axis += 1;
        }
        Ok((shape, offset, strides))
    }

    /// The columns that this takes from every row of a matrix with so many, if it does no more than that.
    pub fn columns(&self, width: usize, vectors: [&[i64]; 3]) -> Option<std::ops::Range<usize>> {
        let entries =
            Some(vectors[0].len()).filter(|&len| vectors.iter().all(|vector| vector.len() == len))?;
        let bounds = |entry: usize| vectors.map(|vector| vector[entry]);
        let takes_all =
            |entry| bit(self.end_mask, entry) && (bit(self.begin_mask, entry) || vectors[0][entry] == 0);
        match self.cuts(2, entries).ok()?[..] {
            _ if vectors[2].iter().any(|&step| step != 1) => None,
            [Cut::Range(rows), _] if !takes_all(rows) => None,
            [Cut::Whole | Cut::Range(_), Cut::Index(entry)] => {
                resolve_axis(vectors[0][entry], width).ok().map(|first| first..first + 1)
            }
            [Cut::Whole | Cut::Range(_), Cut::Range(entry)] => {
                self.range(entry, width, bounds(entry)).ok().map(|(first, len)| first..first + len)
            }
            _ => None,
        }
    }

    fn inferred_length(&self, entry: usize, size: Dim, vectors: &[Dims; 3]) -> Option<Dim> {
        let [begin, end, step] =
            vectors.each_ref().map(|vector| vector.get(entry).and_then(|dim| dim.value()));
        let (from_start, to_end) = (bit(self.begin_mask, entry), bit(self.end_mask, entry));
        if to_end && (from_start && step?.unsigned_abs() == 1 || begin == Some(0) && step? == 1) {
            return Some(size);
        }
        let bounds = [begin.or(from_start.then_some(0))?, end.or(to_end.then_some(0))?, step?];
        Some(Dim::of(self.range(entry, size.known()?, bounds).ok()?.1))
    }
}

impl Primitive for StridedSlice {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let vectors = [operands[1].elements()?, operands[2].elements()?, operands[3].elements()?];
        let mut dims = operands[0].dims()?.iter().copied();
        let mut shape = Dims::new();
        for cut in self.cuts(dims.len(), vectors[0].len()).ok()? {
            match cut {
                Cut::NewAxis => shape.push(Dim::of(1)),
                Cut::Whole => shape.push(dims.next()?),
                Cut::Index(_) => _ = dims.next(),
                Cut::Range(entry) => {
                    shape.push(self.inferred_length(entry, dims.next()?, &vectors).unwrap_or(Dim::UNKNOWN))
                }
            }
        }
        results[0].set_shape(shape)
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        let steps = operands[3].integers()?;
        let is_whole = match self.cuts(operands[0].rank()?, steps.len()).ok()?.first()? {
            Cut::Whole => true,
            &Cut::Range(entry) => bit(self.begin_mask & self.end_mask, entry) && steps[entry] == 1,
            _ => false,
        };
        rows::only(0, operands, is_whole)
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (shape, offset, strides) = self.view(frame, frame.input(0).shape())?;
            let x = frame.take(0);
            frame.finish(layout::select(frame, isa, x, &shape, View { offset, strides: &strides })?)
        }))
    }
}

op! {
    /// A size of -1 reaches to the end of its axis.
    primitive tf.Slice(input: T, begin: Index, size: Index) -> (output: T);
}

impl Primitive for Slice {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let input = operands[0].dims()?;
        results[0].set_rank(input.len());
        let (begin, size) = (operands[1].elements()?, operands[2].elements()?);
        let length = |axis: usize| match (begin.get(axis)?.known(), *size.get(axis)?) {
            (_, size) if size.value() != Some(-1) => size.is_size().then_some(size),
            (Some(0), _) => Some(input[axis]),
            (begin, _) => Some(Dim::of(input[axis].known()?.checked_sub(begin?)?)),
        };
        results[0].set_shape((0..input.len()).map(|axis| length(axis).unwrap_or(Dim::UNKNOWN)))
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let begin = integers(require_flat(frame.input(1), "begin")?)?;
            let size = integers(require_flat(frame.input(2), "size")?)?;
            let x = frame.take(0);
            let cut = |((&dim, &begin), &size): ((&usize, &i64), &i64)| {
                let rest = dim.checked_sub(begin.try_into().ok()?)?;
                let size = if size == -1 { rest } else { size.try_into().ok()? };
                (size <= rest).then_some((begin as usize, size))
            };
            let cuts: Option<(Shape, Shape)> = x.shape().iter().zip(&begin).zip(&size).map(cut).collect();
            let (start, shape) =
                cuts.filter(|_| begin.len() == x.rank() && size.len() == x.rank()).ok_or_else(|| {
                    error!(
                        InvalidArgument,
                        "a slice at {begin:?} of size {size:?} is not within shape {:?}",
                        x.shape()
                    )
                })?;
            frame.finish(layout::crop(frame, isa, x, &start, &shape)?)
        }))
    }
}

/// Sets the results to consecutive pieces of `x` along `axis`, which they lose if `drop_axis`.
fn split(
    frame: &mut Frame,
    isa: Isa,
    x: Tensor,
    axis: usize,
    sizes: impl Iterator<Item = usize>,
    drop_axis: bool,
) -> Result<()> {
    let (mut start, mut shape) = (Shape::from_elem(0, x.rank()), Shape::from_slice(x.shape()));
    let mut without_axis = shape.clone();
    without_axis.remove(axis);
    for (index, size) in sizes.enumerate() {
        shape[axis] = size;
        let piece = layout::crop(frame, isa, x.clone(), &start, &shape)?;
        frame.set(index, if drop_axis { piece.reshape(&without_axis)? } else { piece });
        start[axis] += size;
    }
    frame.release(x);
    Ok(())
}

/// Gives each result the shape of `x`, but for its size along `axis`.
fn infer_pieces(x: &Fact, axis: &Fact, results: &mut [Fact], size: impl Fn(usize, Dim) -> Dim) -> Option<()> {
    let dims = x.dims()?;
    results.iter_mut().try_for_each(|result| result.set_rank(dims.len()));
    let axis = resolve_axis(axis.integer()?, dims.len()).ok()?;
    results.iter_mut().enumerate().try_for_each(|(index, result)| {
        result.set_shape(
            dims.iter().enumerate().map(|(at, &dim)| if at == axis { size(index, dim) } else { dim }),
        )
    })
}

op! {
    primitive tf.Split(split_dim: int32, value: T) -> (output: [T; num_split]);
    attrs { num_split: usize }
}

impl Primitive for Split {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_pieces(operands[1], operands[0], results, |_, dim| dim.over(Dim::of(self.num_split)))
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        rows::only(1, operands, rows::spares_first(&operands[0], operands[1].rank()?))
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        let count = self.num_split;
        ensure!(count > 0, "num_split must be at least 1");
        Ok(Kernel::new(move |frame| {
            let x = frame.take(1);
            let axis = resolve_axis(integer(require_rank(frame.input(0), 0, "split_dim")?)?, x.rank())?;
            let size = x.shape()[axis];
            ensure!(size % count == 0, "cannot split axis {axis} of shape {:?} evenly in {count}", x.shape());
            split(frame, isa, x, axis, std::iter::repeat_n(size / count, count), false)
        }))
    }
}

op! {
    /// One size may be -1, which takes the rest.
    primitive tf.SplitV(value: T, size_splits: Tlen, split_dim: int32) -> (output: [T; num_split]);
    attrs { num_split: usize }
}

impl SplitV {
    fn sizes(&self, requested: &[i64], total: usize) -> Option<Shape> {
        let rest = requested.iter().position(|&size| size == -1);
        let size =
            |(index, &size): (usize, &i64)| if rest == Some(index) { Some(0) } else { size.try_into().ok() };
        let mut sizes: Shape = requested.iter().enumerate().map(size).collect::<Option<_>>()?;
        let left = sizes.iter().try_fold(total, |left, &size| left.checked_sub(size))?;
        if let Some(index) = rest {
            sizes[index] = left;
        }
        (sizes.len() == self.num_split && (rest.is_some() || left == 0)).then_some(sizes)
    }
}

impl Primitive for SplitV {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let requested = operands[1].integers().unwrap_or_default();
        infer_pieces(operands[0], operands[2], results, |index, dim| match requested.get(index) {
            Some(&size) if size >= 0 => Dim::constant(size),
            _ => dim
                .known()
                .and_then(|total| self.sizes(&requested, total))
                .map_or(Dim::UNKNOWN, |sizes| Dim::of(sizes[index])),
        })
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        rows::only(0, operands, rows::spares_first(&operands[2], operands[0].rank()?))
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let x = frame.take(0);
            let axis = resolve_axis(integer(frame.input(2))?, x.rank())?;
            let requested = integers(require_rank(frame.input(1), 1, "size_splits")?)?;
            let sizes = self.sizes(&requested, x.shape()[axis]).ok_or_else(|| {
                let (shape, count) = (x.shape(), self.num_split);
                error!(
                    InvalidArgument,
                    "cannot split axis {axis} of shape {shape:?} into {count} sizes {requested:?}"
                )
            })?;
            split(frame, isa, x, axis, sizes.into_iter(), false)
        }))
    }
}

op! {
    primitive tf.Unpack(value: T) -> (output: [T; num]);
    attrs { num: usize, axis: i64 = 0 }
}

impl Primitive for Unpack {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let mut shape = operands[0].shape.clone()?;
        shape.remove(resolve_axis(self.axis, shape.len()).ok()?);
        results.iter_mut().try_for_each(|result| result.set_shape(shape.clone()))
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let x = frame.take(0);
            let axis = resolve_axis(self.axis, x.rank())?;
            ensure!(
                x.shape()[axis] == self.num,
                "axis {axis} of shape {:?} must have size {}",
                x.shape(),
                self.num
            );
            split(frame, isa, x, axis, std::iter::repeat_n(1, self.num), true)
        }))
    }
}

op! {
    primitive tf.ReverseV2(tensor: T, axis: Tidx) -> (output: T);
}

impl Primitive for ReverseV2 {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let x = frame.take(0);
            if x.rank() == 0 {
                return frame.finish(x);
            }
            let (shape, mut strides, mut offset) = (Shape::from_slice(x.shape()), strides_of(x.shape()), 0);
            for axis in integers(require_rank(frame.input(1), 1, "axis")?)? {
                let axis = resolve_axis(axis, x.rank())?;
                ensure!(strides[axis] >= 0, "axis {axis} is given twice");
                offset += shape[axis].saturating_sub(1) * strides[axis] as usize;
                strides[axis] *= -1;
            }
            frame.finish(layout::select(frame, isa, x, &shape, View { offset, strides: &strides })?)
        }))
    }
}

family!(StridedSlice, Slice, Split, SplitV, Unpack, ReverseV2);
