//! Projective transforms and glimpses, which may look beyond the edges of an image.

use num_traits::AsPrimitive;
use runtime::{Frame, Kernel};
use tensor::{DType, Element, Result, Tensor, bail, bf16, dispatch, ensure, f16};

use super::{batch_shape, infer_resized, target_size};
use crate::framework::operand::{only, sizes};
use crate::{Bind, Fact, Primitive};

formulas! {
    ImageProjectiveTransformV2(images: dtype, transforms: float32, output_shape: int32)
        -> (transformed_images: dtype)
        attrs { interpolation: String, fill_mode: String = "CONSTANT".into() } = |op, b| {
        let zero = b.constant(Tensor::scalar(0_f32));
        let ImageProjectiveTransformV2 { interpolation, fill_mode } = op.clone();
        let operands = [images, transforms, output_shape, zero];
        b.op(ImageProjectiveTransformV3 { interpolation, fill_mode }, &operands)
    };
}

op! {
    primitive tf.ImageProjectiveTransformV3(
        images: dtype, transforms: float32, output_shape: int32, fill_value: float32,
    ) -> (transformed_images: dtype);
    attrs { interpolation: String, fill_mode: String = "CONSTANT".into() }
}

/// What lies beyond the edges.
#[derive(Clone, Copy, PartialEq)]
enum Fill {
    Constant,
    Reflect,
    Wrap,
    Nearest,
}

impl Fill {
    #[inline]
    fn fold(self, x: f32, size: usize) -> f32 {
        let size = size as f32;
        if self == Self::Constant || (0.0..=size - 1.0).contains(&x) {
            return x;
        }
        let folded = match self {
            Self::Reflect => match x - 2.0 * size * (x / (2.0 * size)).trunc() {
                x if x < -size => x + 2.0 * size,
                x if x < 0.0 => -x - 1.0,
                x if x >= size => 2.0 * size - x - 1.0,
                x => x,
            },
            // TensorFlow counts the turns in steps of one pixel less than it takes back.
            Self::Wrap if size > 1.0 => x - size * ((x / (size - 1.0)).trunc() - f32::from(x < 0.0)),
            _ => x,
        };
        folded.min(size - 1.0).max(0.0)
    }
}

impl Primitive for ImageProjectiveTransformV3 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_resized(operands[0], operands[2], &mut results[0])
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let blends = match &*self.interpolation {
            "NEAREST" => false,
            "BILINEAR" => true,
            other => bail!("interpolation must be NEAREST or BILINEAR, got {other:?}"),
        };
        let fill = match &*self.fill_mode {
            "CONSTANT" => Fill::Constant,
            "REFLECT" => Fill::Reflect,
            "WRAP" => Fill::Wrap,
            "NEAREST" => Fill::Nearest,
            other => bail!("fill_mode must be CONSTANT, REFLECT, WRAP or NEAREST, got {other:?}"),
        };
        dispatch!(cx.operand_types[0], [u8, i32, i64, f16, bf16, f32, f64],
            T => Ok(Kernel::new(move |frame| project::<T>(frame, blends, fill))),
            _ => bail!("images cannot be {}", cx.operand_types[0]))
    }
}

fn project<T: Element + AsPrimitive<f32>>(frame: &mut Frame, blends: bool, fill: Fill) -> Result<()>
where
    f32: AsPrimitive<T>,
{
    let ([batch, height, width, channels], transforms) = (batch_shape(frame.input(0))?, frame.input(1));
    ensure!(
        transforms.shape() == [batch, 8] || transforms.shape() == [1, 8],
        "transforms must have shape [{batch}, 8] or [1, 8], got {:?}",
        transforms.shape()
    );
    let [rows, columns] = target_size(frame.input(2))?;
    let filler: T = only::<f32>(frame.input(3), "fill_value")?.as_();
    let mut out = frame.allocate(T::DTYPE, &[batch, rows, columns, channels])?;
    let (images, (transforms, _)) =
        (frame.input(0).values::<T>()?, transforms.values::<f32>()?.as_chunks::<8>());
    let (length, nanos) = (columns * channels, 4 * out.len());
    frame.threads.for_each_chunk(out.values_mut::<T>()?, length, nanos, |first, chunk| {
        let outside = vec![filler; channels];
        for (index, row) in (first / length..).zip(chunk.chunks_exact_mut(length)) {
            let (image, v) = (index / rows, (index % rows) as f32);
            let t = transforms[image % transforms.len()];
            let source = |y: f32, x: f32| {
                let is_inside = (0.0..height as f32).contains(&y) && (0.0..width as f32).contains(&x);
                let start = || ((image * height + y as usize) * width + x as usize) * channels;
                if is_inside { &images[start()..][..channels] } else { &outside[..] }
            };
            for (u, pixel) in row.chunks_exact_mut(channels).enumerate() {
                let u = u as f32;
                let depth = t[6] * u + t[7] * v + 1.0;
                let x = fill.fold((t[0] * u + t[1] * v + t[2]) / depth, width);
                let y = fill.fold((t[3] * u + t[4] * v + t[5]) / depth, height);
                if depth == 0.0 {
                    pixel.fill(filler);
                } else if blends {
                    let (top, left) = (y.floor(), x.floor());
                    let (bottom, right) = (top + 1.0, left + 1.0);
                    let [a, b, c, d] =
                        [source(top, left), source(top, right), source(bottom, left), source(bottom, right)];
                    let across = |a: T, b: T| -> f32 { (right - x) * a.as_() + (x - left) * b.as_() };
                    for (at, sample) in pixel.iter_mut().enumerate() {
                        *sample =
                            ((bottom - y) * across(a[at], b[at]) + (y - top) * across(c[at], d[at])).as_();
                    }
                } else {
                    pixel.copy_from_slice(source(y.round(), x.round()));
                }
            }
        }
    });
    frame.finish(out)
}

macro_rules! glimpses {
    ($($name:ident: $older:literal;)*) => {formulas! {$(
        $name(input: float32, size: int32, offsets: float32) -> (glimpse: float32) attrs {
            centered: bool = true, normalized: bool = true, uniform_noise: bool = true,
            noise: String = "uniform".into(),
        } = |op, b| {
            let noise = match (&*op.noise, op.uniform_noise) {
                ("" | "uniform", true) => "uniform",
                ("", false) => "gaussian",
                (noise @ ("uniform" | "gaussian" | "zero"), false) => noise,
                (noise, uniform) => bail!("noise cannot be {noise:?} where uniform_noise is {uniform}"),
            };
            let &$name { centered, normalized, .. } = op;
            b.op(Glimpse { centered, normalized, noise: noise.into(), older: $older }, &[input, size, offsets])
        };
    )*}};
}

glimpses! {
    ExtractGlimpse: true;
    ExtractGlimpseV2: false;
}

op! {
    /// TensorFlow's noise has no seed. This has a fixed one.
    primitive ff.Glimpse(images: float32, size: int32, offsets: float32) -> (glimpses: float32);
    attrs { centered: bool, normalized: bool, noise: String, older: bool }
}

impl Glimpse {
    /// The first pixel of a glimpse along one axis.
    fn start(&self, offset: f32, from: usize, to: usize) -> i64 {
        let mut start = if self.normalized { offset * from as f32 } else { offset };
        let is_middle = self.older || self.normalized && self.centered;
        if self.centered {
            start = if is_middle { start / 2.0 } else { start } + from as f32 / 2.0;
        }
        (if is_middle { start - to as f32 / 2.0 } else { start } as i32).into()
    }

    /// Uniform noise has the range of the whole image, and Gaussian noise the statistics of each channel.
    fn fill_with_noise(&self, random: &mut fastrand::Rng, image: &[f32], channels: usize, out: &mut [f32]) {
        if self.noise == "zero" || image.is_empty() {
            return out.fill(0.0);
        }
        let groups = if self.noise == "uniform" { 1 } else { channels };
        for group in 0..groups {
            let samples = image[group..].iter().copied().step_by(groups);
            let (low, high) =
                samples.clone().fold((f32::MAX, f32::MIN), |(low, high), x| (low.min(x), high.max(x)));
            let mean = samples.clone().sum::<f32>() / samples.len() as f32;
            let variance = samples.clone().map(|x| (x - mean).powi(2)).sum::<f32>() / samples.len() as f32;
            for sample in out[group..].iter_mut().step_by(groups) {
                *sample = if self.noise == "uniform" {
                    low + random.f32() * (high - low)
                } else {
                    let radius = (-2.0 * variance * (1.0 - random.f32()).ln()).sqrt();
                    (mean + radius * (std::f32::consts::TAU * random.f32()).cos()).min(high).max(low)
                };
            }
        }
    }
}

impl Primitive for Glimpse {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_resized(operands[0], operands[1], &mut results[0])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let ([batch, height, width, channels], offsets) = (batch_shape(frame.input(0))?, frame.input(2));
            let (1, &[rows, columns]) = (frame.input(1).rank(), &sizes(frame.input(1))?[..]) else {
                bail!("size must have shape [2], got {:?}", frame.input(1).shape())
            };
            ensure!(
                offsets.shape() == [batch, 2],
                "offsets must have shape [{batch}, 2], got {:?}",
                offsets.shape()
            );
            let mut out = frame.allocate(DType::F32, &[batch, rows, columns, channels])?;
            let (images, mut random) = (frame.input(0).values::<f32>()?, fastrand::Rng::with_seed(0));
            let glimpses = out.values_mut::<f32>()?.chunks_exact_mut((rows * columns * channels).max(1));
            for (index, (glimpse, &[y, x])) in glimpses.zip(offsets.values()?.as_chunks().0).enumerate() {
                let image = &images[index * height * width * channels..][..height * width * channels];
                let (top, left) = (self.start(y, height, rows), self.start(x, width, columns));
                let seen =
                    |start: i64, from: usize, to: usize| start.max(0)..(start + to as i64).min(from as i64);
                let (ys, xs) = (seen(top, height, rows), seen(left, width, columns));
                if (ys.end - ys.start, xs.end - xs.start) != (rows as i64, columns as i64) {
                    self.fill_with_noise(&mut random, image, channels, glimpse);
                }
                for y in ys.filter(|_| !xs.is_empty()) {
                    let length = (xs.end - xs.start) as usize * channels;
                    let source = &image[(y as usize * width + xs.start as usize) * channels..][..length];
                    let start = (y - top) as usize * columns + (xs.start - left) as usize;
                    glimpse[start * channels..][..length].copy_from_slice(source);
                }
            }
            frame.finish(out)
        }))
    }
}
