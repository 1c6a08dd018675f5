//! Checking scales and zero points, and multiplying integers by a scale.

use std::ops::RangeInclusive;

use ir::Value;
use runtime::Kernel;
use smallvec::smallvec;
use tensor::{DType, Result, Shape, Tensor, ensure, error};

use crate::families::repeat::broadcast;
use crate::{Bind, Builder, Dims, Extent, Fact, Primitive, Values, Work};

/// The integers of a type of up to 32 bits.
pub fn code_range(dtype: DType) -> RangeInclusive<i64> {
    let count = 1_i64 << (8 * dtype.size().min(4));
    if dtype.storage().is_signed_integer() { -count / 2..=count / 2 - 1 } else { 0..=count - 1 }
}

op! {
    /// Checks the parameters of codes of this type, and gives them the shape that broadcasts along an axis of `x`. With
    /// an axis of -1 they are scalars.
    primitive ff.AlongAxis(x: T, scales: float32, zeros: int32) -> (same_scales: float32, same_zeros: int32);
    attrs { axis: i64, dtype: DType }
}

impl AlongAxis {
    fn shape<D: Extent>(&self, x: &[D]) -> Result<Dims<D>> {
        let rank = x.len();
        match usize::try_from(self.axis) {
            Ok(axis) if axis < rank => {
                Ok([x[axis]].into_iter().chain((axis + 1..rank).map(|_| D::of(1))).collect())
            }
            _ if self.axis == -1 => Ok(Dims::new()),
            _ => Err(error!(
                InvalidArgument,
                "the quantization axis must be -1 or less than the rank {rank}, got {}", self.axis
            )),
        }
    }

    fn checked(&self, shape: &[usize], scales: &Tensor, zeros: &Tensor) -> Result<[Tensor; 2]> {
        let (wanted, range) = (&shape[..shape.len().min(1)], code_range(self.dtype));
        let shapes = [scales.shape(), zeros.shape()];
        ensure!(
            shapes == [wanted; 2],
            "the scales and the zero points must have shape {wanted:?}, got {shapes:?}"
        );
        let is_valid = |scale: &f32| *scale > 0.0 && scale.is_finite();
        ensure!(scales.values()?.iter().all(is_valid), "scales must be positive and finite, got {scales:?}");
        let fits = |&zero: &i32| range.contains(&zero.into());
        ensure!(
            zeros.values()?.iter().all(fits),
            "zero points must be codes of {}, got {zeros:?}",
            self.dtype
        );
        Ok([scales.clone().reshape(shape)?, zeros.clone().reshape(shape)?])
    }
}

impl Primitive for AlongAxis {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let shape = self.shape(operands[0].dims().or((self.axis == -1).then_some(&[]))?).ok()?;
        results.iter_mut().try_for_each(|result| result.set_shape(shape.clone()))
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let known = || {
            let shape = self.shape(b.fact(operands[0]).dims().or((self.axis == -1).then_some(&[]))?).ok()?;
            let shape: Shape = shape.iter().map(|dim| dim.known()).collect::<Option<_>>()?;
            Some(self.checked(&shape, b.fact(operands[1]).constant()?, b.fact(operands[2]).constant()?))
        };
        Ok(known().transpose()?.map(|tensors| tensors.into_iter().map(|tensor| b.constant(tensor)).collect()))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            frame.finish_all(self.checked(
                &self.shape(frame.input(0).shape())?,
                frame.input(1),
                frame.input(2),
            )?)
        }))
    }
}

op! {
    /// Multiplies by a factor that is rounded to 31 bits, and rounds halves up. The factors broadcast to `x`.
    primitive ff.Rescale(x: int32, factors: float64) -> (result: int32);
}

/// `factor = multiplier >> shift`.
pub fn fixed_point(factor: f64) -> Result<[i32; 2]> {
    ensure!(
        factor > 0.0 && factor.is_finite(),
        "a ratio of scales must be positive and finite, got {factor}"
    );
    let (fraction, exponent) = libm::frexp(factor);
    let multiplier = (fraction * (1_i64 << 31) as f64).round() as i64;
    let (multiplier, exponent) =
        if multiplier == 1 << 31 { (1 << 30, exponent + 1) } else { (multiplier as i32, exponent) };
    Ok(match exponent {
        ..-31 => [0, 31],
        31.. => [i32::MAX, 1],
        _ => [multiplier, 31 - exponent],
    })
}

impl Primitive for Rescale {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let factors = b.fact(operands[1]).constant().and_then(|factors| factors.values::<f64>().ok());
        Ok(factors
            .filter(|factors| factors.iter().all(|&factor| factor == 1.0))
            .map(|_| smallvec![operands[0]]))
    }

    fn work(&self, _: &[Shape], results: &[Shape]) -> Option<Work> {
        Work::vector(results, 16)
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (x, factors) = (frame.input(0), frame.input(1));
            let fixed = factors.values()?.iter().copied().map(fixed_point).collect::<Result<Vec<_>>>()?;
            let fixed = Tensor::from_bytes(DType::I64, factors.shape(), bytemuck::cast_slice(&fixed))?;
            let (fixed, mut out) =
                (broadcast(frame, isa, fixed, x.shape())?, frame.allocate(DType::I32, x.shape())?);
            let (values, pairs): (&[i32], &[[i32; 2]]) = (x.values()?, bytemuck::cast_slice(fixed.bytes()));
            frame.threads.for_each_chunk(out.values_mut::<i32>()?, 16, x.len(), |first, out| {
                for ((out, &x), &[multiplier, shift]) in
                    out.iter_mut().zip(&values[first..]).zip(&pairs[first..])
                {
                    let rounded = (i64::from(x) * i64::from(multiplier) + (1 << (shift - 1))) >> shift;
                    *out = rounded.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
                }
            });
            frame.release(fixed);
            frame.finish(out)
        }))
    }
}
