//! Normal distributions between given bounds, by Robert's rejection methods (1995).
//!
//! All samples come from one run of numbers, as in TensorFlow on one thread.

use num_traits::{AsPrimitive, Float};
use tensor::{DType, Element, Result, Tensor, bail, dispatch, ensure, f16};

use super::distribution::{Reserve, broadcast_position};
use super::philox::{Philox, normals_f32, normals_f64, unit_f32, units_f64};
use crate::Extent;

const MAX_REJECTIONS: usize = 1000;
/// How many samples are drawn together where all have the same parameters.
const BATCH: usize = 100;

trait Real: Element + Float + AsPrimitive<f64> {
    /// The numbers that a block gives, of which the rest are padding.
    const PER_BLOCK: usize = 4;

    fn of(value: f64) -> Self;

    fn uniforms(block: [u32; 4]) -> [Self; 4];

    fn normals(block: [u32; 4]) -> [Self; 4] {
        normals_f32(block).map(|normal| Self::of(normal.into()))
    }
}

impl Real for f16 {
    fn of(value: f64) -> Self {
        Self::from_f64(value)
    }

    fn uniforms(block: [u32; 4]) -> [Self; 4] {
        block.map(|word| Self::from_f32((word % 1024) as f32 / 1024.0))
    }
}

impl Real for f32 {
    fn of(value: f64) -> Self {
        value as Self
    }

    fn uniforms(block: [u32; 4]) -> [Self; 4] {
        block.map(unit_f32)
    }
}

impl Real for f64 {
    const PER_BLOCK: usize = 2;

    fn of(value: f64) -> Self {
        value
    }

    fn uniforms(block: [u32; 4]) -> [Self; 4] {
        let [a, b] = units_f64(block);
        [a, b, 0.0, 0.0]
    }

    fn normals(block: [u32; 4]) -> [Self; 4] {
        let [a, b] = normals_f64(block);
        [a, b, 0.0, 0.0]
    }
}

/// Fills `slots` from one distribution. The candidates that are left of the last block go unused.
fn draw<'a, T: Real>(
    philox: &mut Philox,
    [mean, mut deviation, mut least, mut most]: [T; 4],
    slots: impl Iterator<Item = &'a mut T>,
) -> Result<()> {
    ensure!(
        deviation > T::zero() && least < most && (least.is_finite() || most.is_finite()),
        "the deviation must be positive and the bounds in order, one of them finite, got {:?}",
        [deviation, least, most].map(T::as_)
    );
    // A lower tail is an upper one, mirrored.
    if least == T::neg_infinity() || most < mean {
        (least, most, deviation) = (most, least, -deviation);
    }
    let [zero, two, four, wide] = [0.0, 2.0, 4.0, 1.3].map(T::of);
    let (low, high) = ((least - mean) / deviation, (most - mean) / deviation);
    let root = (low * low + four).sqrt();
    let is_central = (low < -wide && high >= zero) || (high > wide && low <= zero);
    let is_narrow = high - low < two * (T::of(0.5) + low * (low - root) / four).exp() / (low + root);

    let round = || -> ([Option<T>; 4], usize) {
        if is_central {
            return (T::normals(philox.block()).map(|z| (low <= z && z <= high).then_some(z)), T::PER_BLOCK);
        }
        let uniforms = T::uniforms(philox.block());
        if is_narrow {
            let (chances, peak) = (T::uniforms(philox.block()), low.max(zero).powi(2));
            let candidate = |at: usize| {
                let z = uniforms[at] * (high - low) + low;
                (chances[at] <= ((peak - z * z) / two).exp()).then_some(z)
            };
            return (std::array::from_fn(candidate), T::PER_BLOCK);
        }
        let rate = (low + root) / two;
        let candidate = |at: usize| {
            let z = -uniforms[at].ln() / rate + low;
            let gap = if low < rate { rate - z } else { low - rate };
            (uniforms[at + 1] <= (-gap * gap / two).exp() && z < high).then_some(z)
        };
        ([candidate(0), candidate(2), None, None], T::PER_BLOCK / 2)
    };
    let mut candidates = std::iter::repeat_with(round).flat_map(|(all, count)| all.into_iter().take(count));
    for slot in slots {
        let Some(z) = candidates.by_ref().take(MAX_REJECTIONS).flatten().next() else {
            bail!(
                Internal,
                "no sample fell between {:?} in {MAX_REJECTIONS} tries",
                [least, most].map(T::as_)
            )
        };
        *slot = z * deviation + mean;
    }
    Ok(())
}

/// Each parameter has one value, or one for each row of `out`.
fn by_row<T: Real>(out: &mut Tensor, parameters: &[&Tensor], reserve: Reserve) -> Result<()> {
    let Some(&rows) = out.shape().first() else { bail!("shape cannot be empty") };
    for parameter in parameters {
        let shape = parameter.shape();
        ensure!(matches!(shape, [] | [1]) || shape == [rows], "shape {shape:?} does not fit {rows} rows");
    }
    let is_shared =
        parameters[..2].iter().all(|p| p.len() == 1) && parameters[2..].iter().all(|p| p.rank() == 0);
    let length = if is_shared { BATCH } else { (out.len() / rows.max(1)).max(1) };
    let mut philox = reserve((out.len().div_ceil(length) * 2 * MAX_REJECTIONS * (length + 3) / 4) as u64)?;
    let values = parameters.iter().map(|parameter| parameter.values()).collect::<Result<Vec<&[T]>>>()?;
    out.values_mut()?.chunks_mut(length).enumerate().try_for_each(|(row, slots)| {
        draw(&mut philox, std::array::from_fn(|at| values[at][row % values[at].len()]), slots.iter_mut())
    })
}

/// The shape of `out` ends with that of the parameters, broadcast together.
fn by_element<T: Real>(out: &mut Tensor, parameters: &[&Tensor], reserve: Reserve) -> Result<()> {
    let mut shapes = parameters.iter().map(|parameter| parameter.shape());
    let batch = shapes.try_fold(crate::Dims::new(), |batch, shape| usize::broadcast_shapes(&batch, shape))?;
    ensure!(out.shape().ends_with(&batch), "shape {:?} must end with {batch:?}", out.shape());
    let values = parameters.iter().map(|parameter| parameter.values()).collect::<Result<Vec<&[T]>>>()?;
    let (sets, mut philox, out) = (usize::product(&batch), reserve(0)?, out.values_mut()?);
    (0..sets.min(out.len())).try_for_each(|set| {
        let own =
            std::array::from_fn(|at| values[at][broadcast_position(set, &batch, parameters[at].shape())]);
        draw(&mut philox, own, out[set..].iter_mut().step_by(sets))
    })
}

/// `parameters` are the means, the deviations, and the lower and upper bounds.
pub fn fill(out: &mut Tensor, parameters: &[&Tensor], is_by_row: bool, reserve: Reserve) -> Result<()> {
    let dtype: DType = out.dtype();
    dispatch!(dtype, [f16, f32, f64],
        T => (if is_by_row { by_row::<T> } else { by_element::<T> })(out, parameters, reserve),
        _ => bail!("dtype cannot be {dtype}"))
}
