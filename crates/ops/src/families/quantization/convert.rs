//! Ops that turn floats into codes and back, and codes into other codes.

use kernels::Isa;
use kernels::codes::saturated;
use runtime::{Frame, Kernel};
use tensor::{DType, Result, Tensor, bail, bf16, ensure};

use super::first_shape;
use super::range::{Range, Slices, limits, map_codes, narrow, widen};
use crate::{Bind, Dims, Extent, Fact, Primitive};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    MinCombined,
    MinFirst,
    Scaled,
}

impl Mode {
    fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "MIN_COMBINED" => Self::MinCombined,
            "MIN_FIRST" => Self::MinFirst,
            "SCALED" => Self::Scaled,
            other => bail!("mode must be MIN_COMBINED, MIN_FIRST or SCALED, got {other:?}"),
        })
    }

    /// The slices of operand 0, and their ranges from operands 1 and 2.
    fn ranges(self, frame: &Frame, axis: i64, dtype: DType) -> Result<(Slices, Vec<Range>)> {
        let slices = Slices::new(frame.input(0).shape(), axis)?;
        let (mins, maxes) = (frame.input(1), frame.input(2));
        ensure!(
            [mins.len(), maxes.len()] == [slices.count; 2],
            "min_range and max_range must have {} elements, got shapes {:?} and {:?}",
            slices.count,
            mins.shape(),
            maxes.shape()
        );
        ensure!(self != Self::MinFirst || slices.count == 1, Unimplemented, "MIN_FIRST takes no axis");
        let ends = mins.values()?.iter().zip(maxes.values()?);
        Ok((slices, ends.map(|(&min, &max)| Range::new(dtype, min, max)).collect::<Result<_>>()?))
    }
}

op! {
    primitive tf.QuantizeV2(input: float32, min_range: float32, max_range: float32)
        -> (output: T, output_min: float32, output_max: float32);
    attrs {
        T: DType,
        mode: String = "MIN_COMBINED".into(),
        round_mode: String = "HALF_AWAY_FROM_ZERO".into(),
        narrow_range: bool = false,
        axis: i64 = -1,
        ensure_minimum_range: f32 = 0.01,
    }
}

/// The factor that fits a range into these codes and keeps zero at zero, if they are on its side of zero.
pub fn side_scale<T: num_traits::Float>(code: T, end: T) -> T {
    if code * end > T::zero() { code / end } else { T::max_value() }
}

impl QuantizeV2 {
    fn run(&self, frame: &mut Frame, isa: Isa, mode: Mode, to_even: bool) -> Result<()> {
        let (slices, mut ranges) = mode.ranges(frame, self.axis, self.T)?;
        let ends = [frame.input(1), frame.input(2)].map(Tensor::shape);
        ensure!(self.axis < 0 || ends == [[slices.count]; 2], "ranges must be vectors, got shapes {ends:?}");
        let [lowest, highest] = limits(self.T)?;
        let least = (lowest + i32::from(self.narrow_range)) as f32;
        let mut encoders = Vec::new();
        for range in &mut ranges {
            ensure!(range.max >= range.min, "a range cannot run from {} to {}", range.min, range.max);
            let margin = range.magnitude().max(1.0) * self.ensure_minimum_range;
            range.min = range.min.min(0.0);
            range.max = range.max.max(range.min + margin).max(0.0);
            let mut scale = (range.steps() / f64::from(range.max - range.min)) as f32;
            if mode == Mode::Scaled {
                scale = side_scale(least, range.min).min(side_scale(highest as f32, range.max));
                (range.min, range.max) = (least / scale, highest as f32 / scale);
            }
            let (Range { min, max, .. }, min_first) = (*range, range.encoder());
            encoders.push(
                #[inline(always)]
                move |value: f32| {
                    let clamped = value.min(max).max(min);
                    match mode {
                        Mode::MinFirst => min_first(value),
                        Mode::MinCombined if lowest == 0 => saturated((clamped - min) * scale + 0.5),
                        Mode::MinCombined => saturated(((clamped - min) * scale + lowest as f32).round()),
                        Mode::Scaled if to_even => saturated((clamped * scale).round_ties_even()),
                        Mode::Scaled => saturated((clamped * scale).round()),
                    }
                },
            );
        }
        let mut wide = frame.allocate(DType::I32, frame.input(0).shape())?;
        slices.convert(frame, isa, frame.input(0).values()?, wide.values_mut()?, &encoders);
        let shape = if slices.count == 1 { &[][..] } else { &[slices.count] };
        let (mins, maxes): (Vec<_>, Vec<_>) = ranges.iter().map(|range| (range.min, range.max)).unzip();
        frame.set(1, Tensor::new(shape, &mins)?);
        frame.set(2, Tensor::new(shape, &maxes)?);
        frame.finish(narrow(frame, wide, self.T)?)
    }
}

impl Primitive for QuantizeV2 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[1..].iter_mut().filter(|_| self.axis < 0).try_for_each(|end| end.set_rank(0));
        results[0].set_shape(operands[0].dims()?.iter().copied())
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        let mode = Mode::named(&self.mode)?;
        let to_even = match &*self.round_mode {
            "HALF_AWAY_FROM_ZERO" => false,
            "HALF_TO_EVEN" if mode == Mode::Scaled => true,
            other => bail!("round_mode cannot be {other:?} in mode {}", self.mode),
        };
        Ok(Kernel::new(move |frame| self.run(frame, isa, mode, to_even)))
    }
}

op! {
    primitive tf.Dequantize(input: T, min_range: float32, max_range: float32) -> (output: dtype);
    attrs {
        mode: String = "MIN_COMBINED".into(),
        narrow_range: bool = false,
        axis: i64 = -1,
        dtype: DType = DType::F32,
    }
}

impl Primitive for Dequantize {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].dims()?.iter().copied())
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let (mode, from, isa) = (Mode::named(&self.mode)?, cx.operand_types[0], cx.isa);
        let is_half = self.dtype == DType::BF16 && mode == Mode::MinCombined;
        ensure!(is_half || self.dtype == DType::F32, "mode {} cannot give {}", self.mode, self.dtype);
        let [lowest, highest] = limits(from)?;
        let least = (lowest + i32::from(self.narrow_range)) as f32;
        Ok(Kernel::new(move |frame| {
            let (slices, ranges) = mode.ranges(frame, self.axis, from)?;
            let decoder = |&range: &Range| {
                let (min_first, step) = (range.decoder(), (range.max - range.min) / range.steps() as f32);
                let above = range.max / highest as f32;
                let scale = if lowest == 0 { above } else { above.max(range.min / least) };
                move |code: i32| match mode {
                    Mode::MinFirst => min_first(code),
                    Mode::MinCombined => (code as f32 - lowest as f32) * step + range.min,
                    Mode::Scaled => code as f32 * scale,
                }
            };
            let wide = widen(frame, frame.input(0))?;
            let mut out = frame.allocate(DType::F32, wide.shape())?;
            slices.convert(
                frame,
                isa,
                wide.values()?,
                out.values_mut()?,
                &ranges.iter().map(decoder).collect::<Vec<_>>(),
            );
            frame.release(wide);
            if is_half {
                let halves: Vec<_> = out.values()?.iter().copied().map(bf16::from_f32).collect();
                out = Tensor::new(out.shape(), &halves)?;
            }
            frame.finish(out)
        }))
    }
}

/// The least and the greatest value of a `qint32` tensor, with zero taken in below.
fn used_range(codes: &Tensor, range: Range) -> Result<[f32; 2]> {
    let extremes = |(low, high): (i32, i32), &code: &i32| (low.min(code), high.max(code));
    let (low, high) = codes.values()?.iter().fold((i32::MAX, i32::MIN), extremes);
    Ok([range.value(low).min(0.0), range.value(high)])
}

op! {
    primitive tf.RequantizationRange(input: Tinput, input_min: float32, input_max: float32)
        -> (output_min: float32, output_max: float32);
}

impl Primitive for RequantizationRange {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results.iter_mut().try_for_each(|end| end.set_rank(0))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let [min, max] = used_range(frame.input(0), Range::of_any_rank(frame, 0, [1, 2])?)?;
            frame.set(1, Tensor::scalar(max));
            frame.finish(Tensor::scalar(min))
        }))
    }
}

/// Recodes operand 0 from `qint32` to `quint8`, in fixed point with 16 bits of fraction.
fn requantize(frame: &Frame, from: Range, [min, max]: [f32; 2], dtype: DType) -> Result<(Tensor, Range)> {
    const ONE: f32 = 65536.0;
    let types = [frame.input(0).dtype(), dtype];
    ensure!(
        types == [DType::QI32, DType::QU8],
        Unimplemented,
        "requantizing between {types:?} is not supported"
    );
    let per_unit = |x: f64| if max == min { 0.0 } else { x / f64::from(max - min) };
    let scale = per_unit(255.0 * f64::from(ONE) * f64::from(from.max - from.min)) as i64;
    let middle = ((from.min + from.max) / 2.0 * per_unit(255.0) as f32 * ONE) as i64;
    let start = per_unit(f64::from(ONE) * (f64::from(min) * 255.0)).round() as i64;
    let offset = middle.wrapping_sub(start).wrapping_add(1 << 15);
    let recode =
        |code: i32| ((scale.wrapping_mul(code.into()) >> 32).wrapping_add(offset) >> 16).clamp(0, 255) as i32;
    Ok((map_codes(frame, frame.input(0), dtype, recode)?, Range::new(dtype, min, max)?))
}

op! {
    primitive tf.Requantize(
        input: Tinput, input_min: float32, input_max: float32,
        requested_output_min: float32, requested_output_max: float32,
    ) -> (output: out_type, output_min: float32, output_max: float32);
    attrs { out_type: DType }
}

impl Requantize {
    fn run(&self, frame: &Frame) -> Result<(Tensor, Range)> {
        let Range { min, max, .. } = Range::of(frame, 0, 3)?;
        ensure!(min <= 0.0 && max >= min, "the requested range cannot run from {min} to {max}");
        requantize(frame, Range::of(frame, 0, 1)?, [min, max], self.out_type)
    }
}

op! {
    primitive tf.QuantizeDownAndShrinkRange(input: Tinput, input_min: float32, input_max: float32)
        -> (output: out_type, output_min: float32, output_max: float32);
    attrs { out_type: DType }
}

impl QuantizeDownAndShrinkRange {
    fn run(&self, frame: &Frame) -> Result<(Tensor, Range)> {
        let range = Range::of(frame, 0, 1)?;
        requantize(frame, range, used_range(frame.input(0), range)?, self.out_type)
    }
}

with_range!(Requantize: first_shape, QuantizeDownAndShrinkRange: first_shape);

op! {
    /// A narrower type adds a last axis, and a wider one takes it away.
    primitive tf.Bitcast(input: T) -> (output: type);
    attrs { r#type: DType }
}

impl Bitcast {
    fn shape<D: Extent>(&self, from: DType, input: &[D]) -> Result<Dims<D>> {
        let (mut shape, to) = (Dims::from_slice(input), self.r#type);
        if from.size() > to.size() {
            shape.push(D::of(from.size() / to.size()));
        } else if from.size() < to.size() {
            let parts = to.size() / from.size();
            let fits = shape.pop().is_some_and(|last| last.merge(D::of(parts)).is_some());
            ensure!(fits, "{from} needs a last axis of {parts} to become {to}, got shape {input:?}");
        }
        Ok(shape)
    }
}

impl Primitive for Bitcast {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(self.shape(operands[0].dtype, operands[0].dims()?).ok()?)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let (from, to) = (cx.operand_types[0], self.r#type);
        ensure!(from.is_plain() && to.is_plain(), "the bits of {from} cannot be taken for {to}");
        Ok(Kernel::new(move |frame| {
            let mut out = frame.allocate(to, &self.shape(from, frame.input(0).shape())?)?;
            out.bytes_mut().copy_from_slice(frame.input(0).bytes());
            frame.finish(out)
        }))
    }
}
