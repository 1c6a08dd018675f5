//! Joining and parting tensors along their first dimension.

use std::ops::Range;

use tensor::{Recycler, Result, Shape, Tensor, ensure};

/// A view of some rows of a tensor that has them.
pub fn rows_of(tensor: &Tensor, rows: Range<usize>) -> Result<Tensor> {
    let mut shape = Shape::from_slice(tensor.shape());
    shape[0] = rows.len();
    tensor.clone().subrange(rows.start * shape[1..].iter().product::<usize>(), &shape)
}

/// Joins tensors of one type and rank. As upstream, one that is narrower than the others is padded with its own
/// first element, and the first row of the last is repeated until there are `rows`.
pub fn join(parts: &[&Tensor], rows: usize) -> Result<Tensor> {
    let (first, last) = (parts[0], parts[parts.len() - 1]);
    if parts.len() == 1 && first.shape()[0] == rows {
        return Ok(first.clone());
    }
    ensure!(
        parts.iter().all(|part| part.rank() == last.rank()),
        FailedPrecondition,
        "the parts of a batch differ in rank"
    );
    let mut shape: Shape = (0..first.rank())
        .map(|axis| parts.iter().map(|part| part.shape()[axis]).max().unwrap_or(0))
        .collect();
    shape[0] = rows;
    let parts: Vec<Tensor> = if first.dtype().is_plain() {
        parts.iter().copied().cloned().collect()
    } else {
        Tensor::with_common_payload(parts)?
    };
    let mut joined = Recycler::default().allocate_like(&parts[0], &shape)?;
    let (size, row_bytes) = (first.dtype().size(), joined.bytes().len() / rows.max(1));
    let (bytes, mut end, mut last_start) = (joined.bytes_mut(), 0, 0);
    for part in parts.iter().filter(|_| row_bytes > 0) {
        (last_start, end) = (end, end + part.shape()[0] * row_bytes);
        let target = &mut bytes[last_start..end];
        if part.shape()[1..] != shape[1..] {
            ensure!(!part.is_empty(), "Got empty tensor in batch of non-empty tensors.");
            target.chunks_exact_mut(size).for_each(|element| element.copy_from_slice(&part.bytes()[..size]));
        }
        copy_corner(target, &shape[1..], part.bytes(), &part.shape()[1..], size);
    }
    (end..bytes.len())
        .step_by(row_bytes.max(1))
        .for_each(|at| bytes.copy_within(last_start..last_start + row_bytes, at));
    Ok(joined)
}

/// Copies rows of the shape `narrow` into the starts of rows of the shape `wide`.
fn copy_corner(target: &mut [u8], wide: &[usize], source: &[u8], narrow: &[usize], size: usize) {
    if wide == narrow {
        return target[..source.len()].copy_from_slice(source);
    }
    let [wide_bytes, narrow_bytes] = [wide, narrow].map(|shape| size * shape.iter().product::<usize>());
    for (target, source) in target.chunks_exact_mut(wide_bytes).zip(source.chunks_exact(narrow_bytes)) {
        copy_corner(target, &wide[1..], source, &narrow[1..], size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_parts_get_their_own_first_element_and_the_last_fills_up() -> Result<()> {
        let (a, b) = (Tensor::new(&[1, 2, 1], &[7, 8])?, Tensor::new(&[2, 1, 2], &[1, 2, 3, 4])?);
        let expected = [[7, 7, 8, 7], [1, 2, 1, 1], [3, 4, 1, 1], [1, 2, 1, 1]];
        assert_eq!(join(&[&a, &b], 4)?, Tensor::new(&[4, 2, 2], expected.as_flattened())?);

        let (a, b) = (Tensor::from_strings(&[1, 1], ["a"])?, Tensor::from_strings(&[1, 2], ["bc", ""])?);
        assert_eq!(join(&[&a, &b], 3)?, Tensor::from_strings(&[3, 2], ["a", "a", "bc", "", "bc", ""])?);
        Ok(())
    }
}
