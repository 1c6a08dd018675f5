use num_traits::Bounded;
use tensor::{DType, Result, Tensor, bail, dispatch, ensure};

use crate::Threads;

/// The index of the largest or smallest element along `axis`.
///
/// As in TensorFlow, the first of equal elements wins, NaN never does, and the answer is 0 if nothing
/// beats the type's last finite value.
pub fn arg_extreme(
    threads: Threads,
    largest: bool,
    input: &Tensor,
    axis: usize,
    out: &mut [i64],
) -> Result<()> {
    let shape = input.shape();
    ensure!(axis < shape.len(), "axis {axis} is out of range for the shape {shape:?}");
    let (len, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    ensure!(len > 0, "reduction axis {axis} is empty in the shape {shape:?}");
    ensure!(out.len() * len == input.len(), "{} indices do not suit axis {axis} of {shape:?}", out.len());
    let dtype = if input.dtype() == DType::Bool { DType::U8 } else { input.dtype().storage() };
    type Search = fn(&[u8], [usize; 2], usize, &mut [i64]);
    let search: Search = dispatch!(dtype, reals,
        T => if largest { search::<T, true> } else { search::<T, false> },
        _ => bail!(Unimplemented, "the index of an extreme is not defined for {dtype}"));
    threads.for_each_chunk(out, 1, input.len() / 2, |first, out| {
        search(input.bytes(), [len, inner], first, out)
    });
    Ok(())
}

fn search<T: bytemuck::Pod + PartialOrd + Bounded, const LARGEST: bool>(
    bytes: &[u8],
    [len, inner]: [usize; 2],
    first: usize,
    out: &mut [i64],
) {
    /// Most runs of a long row hold no new extreme, which vector code can tell.
    const RUN: usize = 16;
    let values: &[T] = bytemuck::cast_slice(bytes);
    let beats = |a: T, b: T| if LARGEST { a > b } else { a < b };
    let (mut outer, mut column) = (first / inner, first % inner);
    for result in out {
        let line = &values[outer * len * inner + column..];
        let (mut best, mut best_index) = (if LARGEST { T::min_value() } else { T::max_value() }, 0);
        for start in (0..len).step_by(RUN) {
            let is_whole = inner == 1 && start + RUN <= len;
            if !is_whole || line[start..][..RUN].iter().fold(false, |any, &value| any | beats(value, best)) {
                for index in start..len.min(start + RUN) {
                    let value = line[index * inner];
                    (best, best_index) = if beats(value, best) { (value, index) } else { (best, best_index) };
                }
            }
        }
        *result = best_index as i64;
        (outer, column) = if column + 1 == inner { (outer + 1, 0) } else { (outer, column + 1) };
    }
}
