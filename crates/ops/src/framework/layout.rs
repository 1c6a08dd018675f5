//! Moving elements between tensors. Ops that only rearrange data are a few strides over these.

use kernels::Isa;
use kernels::movement::{self, View};
use runtime::Frame;
use smallvec::SmallVec;
use tensor::{Result, Tensor};

pub type Strides = SmallVec<[isize; 6]>;

/// The strides of a row-major tensor, in elements.
#[inline]
pub fn strides_of(shape: &[usize]) -> Strides {
    let mut strides = Strides::from_elem(1, shape.len());
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis] as isize;
    }
    strides
}

/// The elements of `source` that `from` selects. They are copied unless they are contiguous already.
pub fn select(frame: &Frame, isa: Isa, source: Tensor, shape: &[usize], from: View) -> Result<Tensor> {
    if tensor::element_count(shape)? == 0 {
        return Tensor::zeros(source.dtype(), shape);
    }
    let dense = strides_of(shape);
    if (0..shape.len()).all(|axis| shape[axis] == 1 || from.strides[axis] == dense[axis]) {
        return source.subrange(from.offset, shape);
    }
    let mut out = frame.allocate_like(&source, shape)?;
    copy(frame, isa, shape, &source, from, &mut out, View { offset: 0, strides: &dense });
    frame.release(source);
    Ok(out)
}

/// The box of the given size whose first corner is `start`. It must lie within `source`.
pub fn crop(frame: &Frame, isa: Isa, source: Tensor, start: &[usize], size: &[usize]) -> Result<Tensor> {
    let strides = strides_of(source.shape());
    select(frame, isa, source, size, View { offset: offset_of(start, &strides), strides: &strides })
}

/// Views `source` in the given shape, and puts those axes in the given order.
pub fn permute(frame: &Frame, isa: Isa, source: Tensor, shape: &[usize], order: &[usize]) -> Result<Tensor> {
    tensor::element_count(shape)?;
    let dense = strides_of(shape);
    let (shape, strides): (tensor::Shape, Strides) =
        order.iter().map(|&axis| (shape[axis], dense[axis])).unzip();
    select(frame, isa, source, &shape, View { offset: 0, strides: &strides })
}

pub fn offset_of(index: &[usize], strides: &[isize]) -> usize {
    index.iter().zip(strides).map(|(&index, &stride)| index * stride as usize).sum()
}

pub fn copy(
    frame: &Frame,
    isa: Isa,
    shape: &[usize],
    source: &Tensor,
    from: View,
    out: &mut Tensor,
    to: View,
) {
    if !shape.contains(&0) {
        movement::copy(
            isa,
            frame.threads,
            source.dtype().size(),
            shape,
            source.bytes(),
            from,
            out.bytes_mut(),
            to,
        );
    }
}

/// Calls `body` with tensors of one type whose elements can all be moved into a result allocated like the first.
#[inline]
pub fn mix<R>(tensors: &[&Tensor], body: impl FnOnce(&[&Tensor]) -> Result<R>) -> Result<R> {
    if tensors[0].dtype().is_plain() {
        return body(tensors);
    }
    body(&Tensor::with_common_payload(tensors)?.iter().collect::<Vec<_>>())
}

/// Joins tensors that agree in their axes before `axis` into one of the given shape.
pub fn join(frame: &Frame, parts: &[&Tensor], axis: usize, shape: &[usize]) -> Result<Tensor> {
    mix(parts, |parts| {
        let mut out = frame.allocate_like(parts[0], shape)?;
        if !out.is_empty() {
            let bytes: SmallVec<[_; 32]> = parts.iter().map(|part| part.bytes()).collect();
            movement::concat(frame.threads, shape[..axis].iter().product(), &bytes, out.bytes_mut());
        }
        Ok(out)
    })
}
