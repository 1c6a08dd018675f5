//! The elements of a container, and the ways from a tensor to many and back.

use std::sync::Mutex;

use runtime::Frame;
use tensor::{DType, PartialShape, Result, Shape, Tensor, bail, ensure, error};

use super::array::TensorArray;
use super::composite::Components;
use super::map::TensorMap;
use super::optional::Optional;
use super::stack::Stack;
use super::{TensorList, unsigned};
use crate::framework::layout;
use crate::framework::operand::{integer_tensor, integers, require_rank};

/// How many elements may be stored, or be joined in one op.
const MAX_ITEMS: usize = 1 << 25;
/// How deep containers may hold each other. Freeing them recurses.
const MAX_NESTING: usize = 64;

/// A sequence of tensors, of which any may be unset.
#[derive(Clone, Default)]
pub(super) struct Items {
    len: usize,
    /// Its first `row_count` rows are the elements that `stored` has nothing for.
    rows: Tensor,
    row_count: usize,
    /// Ends with the last element that was set one by one.
    stored: Vec<Option<Tensor>>,
    nesting: usize,
}

impl Items {
    pub fn unset(len: usize) -> Self {
        Self { len, ..Self::default() }
    }

    pub fn of_rows(rows: Tensor) -> Result<Self> {
        let len = split_shape(&rows)?.0;
        ensure!(i32::try_from(len).is_ok(), "{len} rows are too many for a list");
        Ok(Self { len, row_count: len, nesting: nesting(&rows)?, rows, stored: Vec::new() })
    }

    pub fn of(tensors: impl IntoIterator<Item = Option<Tensor>>) -> Result<Self> {
        let mut items = Self::default();
        items.extend(tensors)?;
        Ok(items)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn position(&self, index: i64) -> Result<usize> {
        let position = usize::try_from(index).ok().filter(|&position| position < self.len);
        position.ok_or_else(|| error!(InvalidArgument, "index {index} is not in [0, {})", self.len))
    }

    #[inline]
    pub fn get(&self, position: usize) -> Result<Option<Tensor>> {
        match self.stored.get(position) {
            Some(Some(item)) => Ok(Some(item.clone())),
            _ if position < self.row_count => row(&self.rows, position).map(Some),
            _ => Ok(None),
        }
    }

    pub fn all(&self) -> Result<Vec<Option<Tensor>>> {
        check_count(self.len)?;
        (0..self.len).map(|position| self.get(position)).collect()
    }

    pub fn select(&self, indices: &[i64]) -> Result<Vec<Option<Tensor>>> {
        check_count(indices.len())?;
        indices.iter().map(|&index| self.get(self.position(index)?)).collect()
    }

    /// The tensor that the elements were made from, if nothing has changed since.
    pub fn as_rows(&self) -> Option<&Tensor> {
        let is_whole = self.len > 0 && self.row_count == self.len && self.rows.shape()[0] == self.len;
        (is_whole && self.stored.is_empty()).then_some(&self.rows)
    }

    /// Grows to hold the position. Returns the tensor that this displaces.
    #[inline]
    pub fn set(&mut self, position: usize, item: Tensor) -> Result<Option<Tensor>> {
        if position >= self.stored.len() {
            check_count(position + 1)?;
            let grown = self.stored.try_reserve(position + 1 - self.stored.len());
            grown.map_err(|_| error!(ResourceExhausted, "no memory for {position} elements"))?;
            self.stored.resize(position + 1, None);
        }
        self.len = self.len.max(position + 1);
        self.nesting = self.nesting.max(nesting(&item)?);
        Ok(self.stored[position].replace(item))
    }

    pub fn extend(&mut self, tensors: impl IntoIterator<Item = Option<Tensor>>) -> Result<()> {
        for tensor in tensors {
            match tensor {
                Some(item) => _ = self.set(self.len, item)?,
                None => self.len += 1,
            }
        }
        check_count(self.len)
    }

    pub fn resize(&mut self, len: usize) {
        self.stored.truncate(len);
        (self.len, self.row_count) = (len, self.row_count.min(len));
    }
}

pub(super) fn check_count(count: usize) -> Result<()> {
    ensure!(count <= MAX_ITEMS, ResourceExhausted, "{count} elements are over the limit of {MAX_ITEMS}");
    Ok(())
}

/// How many containers lie within each other in `item`.
#[inline]
fn nesting(item: &Tensor) -> Result<usize> {
    if !item.dtype().holds_objects() {
        return Ok(0);
    }
    let mut deepest = 0;
    for object in item.objects()?.flatten() {
        // These can change, so they could come to hold themselves and never be freed.
        let is_mutable = object.is::<Mutex<TensorArray>>() || object.is::<Mutex<Stack>>();
        ensure!(!is_mutable, Unimplemented, "a container cannot hold a TensorArray or a Stack");
        let list = object.downcast_ref::<TensorList>().map(|list| &list.items);
        let inner = list
            .or_else(|| object.downcast_ref::<Optional>()?.0.as_ref())
            .or_else(|| Some(&object.downcast_ref::<TensorMap>()?.values))
            .or_else(|| Some(&object.downcast_ref::<Components>()?.items));
        deepest = deepest.max(inner.map_or(0, |items| items.nesting + 1));
    }
    ensure!(
        deepest < MAX_NESTING,
        ResourceExhausted,
        "containers nest deeper than the limit of {MAX_NESTING}"
    );
    Ok(deepest)
}

/// The number of rows, and their shape.
#[inline]
pub(super) fn split_shape(tensor: &Tensor) -> Result<(usize, &[usize])> {
    let Some((&count, shape)) = tensor.shape().split_first() else {
        bail!("expected a tensor of rank 1 or more, got a scalar")
    };
    Ok((count, shape))
}

#[inline]
pub(super) fn row(tensor: &Tensor, position: usize) -> Result<Tensor> {
    let shape = split_shape(tensor)?.1;
    tensor.clone().subrange(position * shape.iter().product::<usize>(), shape)
}

/// Calls `put` with each row of `tensor` and its index.
pub(super) fn scatter(
    tensor: &Tensor,
    indices: &Tensor,
    mut put: impl FnMut(usize, Tensor) -> Result<()>,
) -> Result<()> {
    let (count, indices) = (split_shape(tensor)?.0, integers(indices)?);
    ensure!(indices.len() == count, "there are {} indices for {count} rows", indices.len());
    let mut pairs = indices.into_iter().enumerate();
    pairs.try_for_each(|(position, index)| put(unsigned(index, "an index")?, row(tensor, position)?))
}

/// Cuts the first axis into pieces of the given lengths.
pub(super) fn split(tensor: &Tensor, lengths: &Tensor) -> Result<Vec<Tensor>> {
    let ((count, rest), lengths) = (split_shape(tensor)?, integers(require_rank(lengths, 1, "lengths")?)?);
    check_count(lengths.len())?;
    let total = lengths.iter().try_fold(0_usize, |total, &len| total.checked_add(len.try_into().ok()?));
    ensure!(total == Some(count), "lengths {lengths:?} do not divide {count} rows");
    let (mut shape, mut start, width) =
        (Shape::from_slice(tensor.shape()), 0, rest.iter().product::<usize>());
    let pieces = lengths.into_iter().map(|len| {
        shape[0] = len as usize;
        start += shape[0];
        tensor.clone().subrange((start - shape[0]) * width, &shape)
    });
    pieces.collect()
}

/// The one shape that `shapes` all are and that `declared` admits.
pub(super) fn common_shape<'a>(
    declared: &PartialShape,
    mut shapes: impl Iterator<Item = &'a [usize]>,
) -> Result<Shape> {
    let Some(first) = shapes.next() else {
        let unknown =
            || error!(InvalidArgument, "no element is set, and shape {declared} is not fully known");
        return declared.to_shape().ok_or_else(unknown);
    };
    ensure!(declared.admits(first), "expected elements of shape {declared}, got {first:?}");
    if let Some(other) = shapes.find(|shape| *shape != first) {
        bail!("elements of shapes {first:?} and {other:?} cannot be joined");
    }
    Ok(first.into())
}

/// Joins elements along a new first axis. Unset ones are zeros.
pub(super) fn stack(
    frame: &Frame,
    dtype: DType,
    declared: &PartialShape,
    parts: Vec<Option<Tensor>>,
) -> Result<Tensor> {
    let mut shape = common_shape(declared, parts.iter().flatten().map(Tensor::shape))?;
    let zeros = Tensor::zeros(dtype, if parts.iter().any(Option::is_none) { &shape } else { &[0] })?;
    shape.insert(0, parts.len());
    join(frame, dtype, parts.into_iter().map(|part| part.unwrap_or_else(|| zeros.clone())).collect(), &shape)
}

/// The shape that elements have after their first axis.
pub(super) fn trailing_shape<'a>(
    declared: &PartialShape,
    parts: impl Iterator<Item = &'a Tensor>,
) -> Result<Shape> {
    let shapes = parts.map(|part| Ok(split_shape(part)?.1)).collect::<Result<Vec<_>>>()?;
    common_shape(declared, shapes.into_iter())
}

/// Joins elements that have the shape `trailing` after their first axis. Sets it and their lengths as results.
pub(super) fn concat(frame: &mut Frame, dtype: DType, mut trailing: Shape, parts: Vec<Tensor>) -> Result<()> {
    let lengths = Vec::from_iter(parts.iter().map(|part| part.shape()[0] as i64));
    trailing.insert(0, lengths.iter().fold(0_usize, |total, &len| total.saturating_add(len as usize)));
    frame.set(1, integer_tensor(DType::I64, &[lengths.len()], &lengths)?);
    frame.finish(join(frame, dtype, parts, &trailing)?)
}

/// The parts' buffers are reused if their container is gone.
fn join(frame: &Frame, dtype: DType, parts: Vec<Tensor>, shape: &[usize]) -> Result<Tensor> {
    if parts.is_empty() {
        return Tensor::zeros(dtype, shape);
    }
    let joined = layout::join(frame, &Vec::from_iter(&parts), 0, shape);
    parts.into_iter().for_each(|part| frame.release(part));
    joined
}
