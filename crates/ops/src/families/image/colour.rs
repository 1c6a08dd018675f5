//! Colour spaces and adjustments.

use ir::Value;
use kernels::reduce::Reduction;
use kernels::tile::Operation as To;
use num_traits::Float;
use runtime::{Frame, Kernel};
use tensor::{Code, DType, Element, Error, PartialShape, Result, bail, ensure};

use crate::families::reduction::Reduce;
use crate::families::shape::EnsureShape;
use crate::framework::operand::only;
use crate::{Bind, Builder, Fact, Primitive};

formulas! {
    RGBToHSV(images: T) -> (output: T) = |_, b| recolour(b, "to_hsv", images, &[]);
    HSVToRGB(images: T) -> (output: T) = |_, b| recolour(b, "to_rgb", images, &[]);
    AdjustHue(images: T, delta: float32) -> (output: T) = |_, b| recolour(b, "hue", images, &[delta]);
    AdjustSaturation(images: T, scale: float32) -> (output: T)
        = |_, b| recolour(b, "saturation", images, &[scale]);
    AdjustContrastv2(images: T, contrast_factor: float32) -> (output: T)
        = |_, b| b.widened(&[images], |b, images| {
        let factor = b.op(EnsureShape { shape: PartialShape::known(&[]) }, &[contrast_factor])?;
        let sides = b.integers(&[-3, -2])?;
        let mean = b.op(Reduce { reduction: Reduction::Mean, keep_dims: true }, &[images[0], sides])?;
        let contrast = b.apply(To::Sub, &[images[0], mean])?;
        let adjusted = b.apply(To::Mul, &[contrast, factor])?;
        b.apply(To::Add, &[adjusted, mean])
    });
}

fn recolour(b: &mut Builder, change: &str, images: Value, amount: &[Value]) -> Result<Value> {
    b.widened(&[images], |b, images| b.op(Recolour { change: change.into() }, &[images, amount].concat()))
}

op! {
    /// Changes each pixel of three channels. Adjustments take one amount, and conversions none.
    primitive ff.Recolour(images: T, amount: [float32; N]) -> (result: T);
    attrs { change: String }
}

impl Primitive for Recolour {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].dims()?.iter().copied())
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        Ok(match (&*self.change, cx.operand_types) {
            ("to_hsv", [DType::F32]) => Kernel::new(|frame| map_pixels(frame, 1, to_hsv::<f32>)),
            ("to_hsv", [DType::F64]) => Kernel::new(|frame| map_pixels(frame, 1, to_hsv::<f64>)),
            ("to_rgb", [DType::F32]) => Kernel::new(|frame| map_pixels(frame, 1, to_rgb::<f32>)),
            ("to_rgb", [DType::F64]) => Kernel::new(|frame| map_pixels(frame, 1, to_rgb::<f64>)),
            ("hue", [DType::F32, _]) => Kernel::new(|frame| {
                let turn = only::<f32>(frame.input(1), "delta")?.rem_euclid(1.0);
                map_pixels(frame, 3, |rgb: [f32; 3]| {
                    let ([low, high], hue) = (extremes(rgb), to_hsv(rgb)[0] + turn);
                    pure_colour(hue - f32::from(hue >= 1.0)).map(|share| low + share * (high - low))
                })
            }),
            ("saturation", [DType::F32, _]) => Kernel::new(|frame| {
                let scale = only::<f32>(frame.input(1), "scale")?;
                map_pixels(frame, 3, |rgb: [f32; 3]| {
                    let [hue, saturation, value] = to_hsv(rgb);
                    to_rgb([hue, (saturation * scale).clamp(0.0, 1.0), value])
                })
            }),
            (change, types) => bail!("the colour change {change} does not take {types:?}"),
        })
    }
}

fn map_pixels<T: Element>(
    frame: &mut Frame,
    min_rank: usize,
    change: impl Fn([T; 3]) -> [T; 3] + Sync,
) -> Result<()> {
    let shape = frame.input(0).shape();
    ensure!(shape.len() >= min_rank, "images must have rank {min_rank} or more, got shape {shape:?}");
    if shape.last() != Some(&3) {
        // TensorFlow's conversions and adjustments differ in their status.
        let code = if frame.input_count() == 1 { Code::FailedPrecondition } else { Code::InvalidArgument };
        return Err(Error::new(code, format!("images must have 3 channels, got shape {shape:?}")));
    }
    let mut out = frame.allocate(T::DTYPE, shape)?;
    let (pixels, _) = frame.input(0).values::<T>()?.as_chunks();
    frame.threads.for_each_chunk(
        out.values_mut()?.as_chunks_mut().0,
        16,
        4 * pixels.len(),
        |first, chunk| {
            chunk.iter_mut().zip(&pixels[first..]).for_each(|(out, &pixel)| *out = change(pixel));
        },
    );
    frame.finish(out)
}

#[inline]
fn extremes<T: Float>([red, green, blue]: [T; 3]) -> [T; 2] {
    [red.min(green).min(blue), red.max(green).max(blue)]
}

#[inline]
fn to_hsv<T: Float + From<u8>>(rgb @ [red, green, blue]: [T; 3]) -> [T; 3] {
    let [zero, one, two, four, six]: [T; 5] = [0, 1, 2, 4, 6].map(Into::into);
    let [low, value] = extremes(rgb);
    let range = value - low;
    let (sixths, lean) = match value {
        _ if value == red => (zero, green - blue),
        _ if value == green => (two, blue - red),
        _ => (four, red - green),
    };
    let hue = if range > zero { range.recip() * six.recip() * lean + sixths / six } else { zero };
    [if hue < zero { hue + one } else { hue }, if value > zero { range / value } else { zero }, value]
}

#[inline]
fn to_rgb<T: Float + From<u8>>([hue, saturation, value]: [T; 3]) -> [T; 3] {
    pure_colour(hue).map(|share| (T::one() - saturation + saturation * share) * value)
}

/// The red, green and blue of a hue at full saturation.
#[inline]
fn pure_colour<T: Float + From<u8>>(hue: T) -> [T; 3] {
    let [zero, one, two, three, four, six]: [T; 6] = [0, 1, 2, 3, 4, 6].map(Into::into);
    let from = |sixths: T| (hue * six - sixths).abs();
    [from(three) - one, two - from(two), two - from(four)].map(|share| share.max(zero).min(one))
}
