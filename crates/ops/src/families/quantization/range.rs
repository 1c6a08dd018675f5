//! Between codes and the floats that they stand for.
//!
//! TensorFlow has these conversions twice, in `f64` for single values and in `f32` for whole tensors. They
//! round differently, so each op must use the one that TensorFlow's does.

use kernels::Isa;
use kernels::codes::saturated;
use num_traits::AsPrimitive;
use runtime::Frame;
use tensor::{DType, Result, Tensor, bail, dispatch, ensure};

use crate::framework::operand::only;

/// The lowest and the highest code of a quantized type.
pub fn limits(dtype: DType) -> Result<[i32; 2]> {
    ensure!(dtype != dtype.storage(), "expected a quantized type, got {dtype}");
    dispatch!(dtype.storage(), [i8, u8, i16, u16], T => Ok([T::MIN.into(), T::MAX.into()]),
        _ => Ok([i32::MIN, i32::MAX]))
}

fn cast<S: AsPrimitive<T> + Sync, T: Copy + Send + 'static>(frame: &Frame, values: &[S], out: &mut [T]) {
    frame.threads.for_each_chunk(out, 64, values.len() / 4, |first, out| {
        out.iter_mut().zip(&values[first..]).for_each(|(out, value)| *out = value.as_());
    });
}

/// The codes of a quantized tensor, as a new tensor of `int32`.
pub fn widen(frame: &Frame, codes: &Tensor) -> Result<Tensor> {
    let mut wide = frame.allocate(DType::I32, codes.shape())?;
    dispatch!(codes.dtype().storage(), [i8, u8, i16, u16, i32],
        T => cast::<T, i32>(frame, codes.values()?, wide.values_mut()?),
        _ => bail!("expected a quantized type, got {}", codes.dtype()));
    Ok(wide)
}

/// The reverse of [`widen`].
pub fn narrow(frame: &Frame, wide: Tensor, dtype: DType) -> Result<Tensor> {
    let mut codes = frame.allocate(dtype, wide.shape())?;
    dispatch!(dtype.storage(), [i8, u8, i16, u16, i32],
        T => cast::<i32, T>(frame, wide.values()?, codes.values_mut()?),
        _ => bail!("expected a quantized type, got {dtype}"));
    frame.release(wide);
    Ok(codes)
}

/// Changes each code, and gives the results as `dtype`.
pub fn map_codes(
    frame: &Frame,
    codes: &Tensor,
    dtype: DType,
    mut change: impl FnMut(i32) -> i32,
) -> Result<Tensor> {
    let mut wide = widen(frame, codes)?;
    wide.values_mut()?.iter_mut().for_each(|code| *code = change(*code));
    narrow(frame, wide, dtype)
}

/// The floats that the lowest and the highest code stand for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    pub min: f32,
    pub max: f32,
    lowest: i32,
    highest: i32,
}

impl Range {
    pub fn new(dtype: DType, min: f32, max: f32) -> Result<Self> {
        let [lowest, highest] = limits(dtype)?;
        Ok(Self { min, max, lowest, highest })
    }

    /// The range of operand `codes`, whose ends are scalars in operand `ends` and the next.
    pub fn of(frame: &Frame, codes: usize, ends: usize) -> Result<Self> {
        let [min, max] = [ends, ends + 1].map(|index| only(frame.input(index), "the end of a range"));
        Self::new(frame.input(codes).dtype(), min?, max?)
    }

    /// As [`Self::of`], for the ops that take one element in any shape.
    pub fn of_any_rank(frame: &Frame, codes: usize, [min, max]: [usize; 2]) -> Result<Self> {
        let (&[min], &[max]) = (frame.input(min).values()?, frame.input(max).values()?) else {
            bail!(
                "the ends of a range must be one number each, got {:?} and {:?}",
                frame.input(min),
                frame.input(max)
            )
        };
        Self::new(frame.input(codes).dtype(), min, max)
    }

    /// A range of `qint32` that is as far below zero as above.
    pub fn symmetric(max: f32) -> Self {
        Self { min: -max, max, lowest: i32::MIN, highest: i32::MAX }
    }

    /// The range of the products of two tensors' distances from zero.
    pub fn product(self, other: Self) -> Self {
        let [a, b] = [self, other].map(|range| (range.max - range.min) / range.steps() as f32);
        Self::symmetric(a * b * i32::MAX as f32)
    }

    pub fn nonempty(self) -> Result<Self> {
        ensure!(self.max > self.min, "a range cannot run from {} to {}", self.min, self.max);
        Ok(self)
    }

    pub fn magnitude(self) -> f32 {
        self.min.abs().max(self.max.abs())
    }

    pub fn steps(self) -> f64 {
        f64::from(self.highest) - f64::from(self.lowest)
    }

    /// The number of codes, and the range with one more step.
    fn stretched(self) -> (f64, f64) {
        let count = self.steps() + 1.0;
        (count, f64::from(self.max - self.min) * (count / self.steps()))
    }

    pub fn value(self, code: i32) -> f32 {
        let (count, span) = self.stretched();
        let step = span / count;
        let base = (self.min / step as f32).round() * step as f32;
        if span == 0.0 {
            self.min
        } else {
            (f64::from(base) + (f64::from(code) - f64::from(self.lowest)) * step) as f32
        }
    }

    /// The nearest code, which may be beyond those of the type.
    pub fn unclamped(self, value: f32) -> i64 {
        let (count, span) = self.stretched();
        let level = |value: f32| if span == 0.0 { 0.0 } else { (f64::from(value) * (count / span)).round() };
        ((level(value) - level(self.min)) as i64).saturating_add(self.lowest.into())
    }

    pub fn code(self, value: f32) -> i32 {
        self.unclamped(value).clamp(self.lowest.into(), self.highest.into()) as i32
    }

    /// [`Self::value`] for whole tensors.
    pub fn decoder(self) -> impl Fn(i32) -> f32 + Copy {
        let step = (f64::from(self.max - self.min) / self.steps()) as f32;
        let base = if self.min == self.max { self.min } else { (self.min / step).round() * step };
        let zero = base - self.lowest as f32 * step;
        move |code| zero + code as f32 * step
    }

    /// [`Self::code`] for whole tensors.
    pub fn encoder(self) -> impl Fn(f32) -> i32 + Copy {
        let scale =
            if self.min == self.max { 0.0 } else { (self.steps() / f64::from(self.max - self.min)) as f32 };
        let (shift, top) = ((self.min * scale).round() - self.lowest as f32, (i32::MAX as f32).next_down());
        move |value| saturated(((value * scale).round() - shift).min(top)).max(self.lowest).min(self.highest)
    }
}

/// The elements of a tensor that share each of its ranges: all, or those at one index along an axis.
#[derive(Clone, Copy)]
pub struct Slices {
    pub count: usize,
    run: usize,
}

impl Slices {
    /// A negative axis is none.
    pub fn new(shape: &[usize], axis: i64) -> Result<Self> {
        let (count, inner) = match usize::try_from(axis).map(|axis| shape.get(axis..)) {
            Err(_) => (1, shape),
            Ok(Some([count, inner @ ..])) => (*count, inner),
            Ok(_) => bail!("axis {axis} is out of range for shape {shape:?}"),
        };
        Ok(Self { count, run: inner.iter().product::<usize>().max(1) })
    }

    /// The runs of `values`, each with the number of its slice.
    pub fn runs<T>(self, values: &[T]) -> impl Iterator<Item = (usize, &[T])> {
        (0..self.count).cycle().zip(values.chunks(self.run))
    }

    /// Converts the elements of each slice with its own function.
    pub fn convert<S: Copy + Sync, T: Send>(
        self,
        frame: &Frame,
        isa: Isa,
        values: &[S],
        out: &mut [T],
        functions: &[impl Fn(S) -> T + Copy + Sync],
    ) {
        let unit = if self.count == 1 { 64 } else { self.run };
        frame.threads.for_each_chunk(out, unit, 2 * values.len(), |first, out| {
            let runs = out.chunks_mut(self.run).zip(values[first..].chunks(self.run));
            for ((out, values), &function) in
                runs.zip(functions.iter().cycle().skip(first / self.run % self.count))
            {
                isa.run(
                    #[inline(always)]
                    || {
                        // With a copy of its own, the compiler knows that no store changes it.
                        let function = std::convert::identity(function);
                        for (out, &value) in out.iter_mut().zip(values) {
                            *out = function(value);
                        }
                    },
                );
            }
        });
    }
}
