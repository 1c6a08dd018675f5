//! Resizing with filters of any width, first down the columns and then along the rows.

use std::f32::consts::PI;

use ir::Value;
use runtime::{Frame, Kernel};
use tensor::{DType, Result, Tensor, bail, ensure};

use super::{Grid, allocate_resized, batch_shape, infer_resized};
use crate::{Bind, Builder, Fact, Primitive};

formulas! {
    ResizeBicubic(images: T, size: int32) -> (resized_images: float32)
        attrs { align_corners: bool = false, half_pixel_centers: bool = false } = |op, b| {
        let &ResizeBicubic { align_corners, half_pixel_centers } = op;
        let resize = FilterResize { align_corners, half_pixel_centers, ..FilterResize::named("bicubic") };
        resize.build(b, images, &[size])
    };
    ResizeArea(images: T, size: int32) -> (resized_images: float32)
        attrs { align_corners: bool = false } = |op, b| {
        let resize = FilterResize { align_corners: op.align_corners, ..FilterResize::named("area") };
        resize.build(b, images, &[size])
    };
    ScaleAndTranslate(images: T, size: int32, scale: float32, translation: float32)
        -> (resized_images: float32)
        attrs { kernel_type: String = "lanczos3".into(), antialias: bool = true } = |op, b| {
        let resize = FilterResize { antialias: op.antialias, ..FilterResize::named(&op.kernel_type) };
        resize.build(b, images, &[size, scale, translation])
    };
}

op! {
    /// `placement` is empty for the filters `bicubic` and `area`, and a scale and a translation for others.
    primitive ff.FilterResize(images: float32, size: int32, placement: [float32; N]) -> (result: float32);
    attrs { filter: String, align_corners: bool, half_pixel_centers: bool, antialias: bool }
}

impl FilterResize {
    fn named(filter: &str) -> Self {
        Self {
            filter: filter.to_lowercase(),
            align_corners: false,
            half_pixel_centers: false,
            antialias: false,
        }
    }

    fn build(self, b: &mut Builder, images: Value, others: &[Value]) -> Result<Value> {
        let images = b.cast(images, DType::F32)?;
        b.op(self, &[&[images], others].concat())
    }

    /// The weights along the height (0) or the width (1).
    fn weights(&self, frame: &Frame, axis: usize, from: usize, to: usize) -> Result<Weights> {
        let grid = Grid::new(self.align_corners, self.half_pixel_centers)?;
        let pair = |operand: &Tensor| -> Result<f32> {
            ensure!(
                operand.shape() == [2],
                "scale and translation must have shape [2], got {:?}",
                operand.shape()
            );
            Ok(operand.values()?[axis])
        };
        Ok(match (&*self.filter, frame.input_count()) {
            ("bicubic", 2) => Weights::bicubic(grid.positions(from, to), from, self.half_pixel_centers),
            ("area", 2) => Weights::area(grid.scale(from, to), from, to),
            (name, 4) => {
                let (scale, shift) = (pair(frame.input(2))?, pair(frame.input(3))?);
                ensure!(scale > 0.0, "scale must be positive, got {scale}");
                let step = scale.recip();
                let centres = (0..to).map(|index| (index as f32 + 0.5) * step - step * shift);
                Weights::sampled(
                    filter_named(name)?,
                    centres,
                    from,
                    if self.antialias { step.max(1.0) } else { 1.0 },
                )
            }
            (name, _) => bail!("the filter {name:?} needs a scale and a translation"),
        })
    }
}

impl Primitive for FilterResize {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_resized(operands[0], operands[1], &mut results[0])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let ([_, height, width, channels], mut out) = allocate_resized(frame, DType::F32)?;
            let [_, rows, columns, _] = batch_shape(&out)?;
            let (ys, xs) = (self.weights(frame, 0, height, rows)?, self.weights(frame, 1, width, columns)?);
            let (images, stride, length) =
                (frame.input(0).values::<f32>()?, width * channels, columns * channels);
            let nanos = 2 * out.len() + images.len() / 2;
            frame.threads.for_each_chunk(out.values_mut::<f32>()?, length, nanos, |first, chunk| {
                let mut blended = vec![0.0; stride];
                for (index, row) in (first / length..).zip(chunk.chunks_exact_mut(length)) {
                    combine(&images[index / rows * height * stride..], ys.of(index % rows), &mut blended);
                    match channels {
                        1 => xs.apply::<1>(&blended, row),
                        3 => xs.apply::<3>(&blended, row),
                        _ => (row.chunks_exact_mut(channels).enumerate())
                            .for_each(|(x, pixel)| combine(&blended, xs.of(x), pixel)),
                    }
                }
            });
            frame.finish(out)
        }))
    }
}

/// The weighted sum of some pieces of `source`, each as long as `out`.
#[inline(always)]
fn combine(source: &[f32], terms: &[(usize, f32)], out: &mut [f32]) {
    out.fill(0.0);
    for &(index, weight) in terms {
        let piece = &source[index * out.len()..][..out.len()];
        out.iter_mut().zip(piece).for_each(|(sum, value)| *sum += value * weight);
    }
}

/// For each pixel of the result along one axis, the pixels that it mixes and their weights.
#[derive(Default)]
struct Weights {
    terms: Vec<(usize, f32)>,
    spans: Vec<std::ops::Range<usize>>,
}

impl Weights {
    fn of(&self, index: usize) -> &[(usize, f32)] {
        &self.terms[self.spans[index].clone()]
    }

    fn apply<const CHANNELS: usize>(&self, source: &[f32], row: &mut [f32]) {
        for (x, pixel) in row.as_chunks_mut::<CHANNELS>().0.iter_mut().enumerate() {
            let mut sum = [0.0; CHANNELS];
            combine(source, self.of(x), &mut sum);
            *pixel = sum;
        }
    }

    fn push(&mut self, terms: impl Iterator<Item = (usize, f32)>, normalize: bool) {
        let start = self.terms.len();
        self.terms.extend(terms);
        if normalize {
            let total: f32 = self.terms[start..].iter().map(|term| term.1).sum();
            let factor = if total.abs() >= 1000.0 * f32::MIN_POSITIVE { total.recip() } else { 0.0 };
            self.terms[start..].iter_mut().for_each(|term| term.1 *= factor);
        }
        self.spans.push(start..self.terms.len());
    }

    /// The newer form leaves out what lies beyond an edge, where the older repeats the edge.
    fn bicubic(positions: impl Iterator<Item = f32>, from: usize, is_newer: bool) -> Self {
        /// TensorFlow looks its weights up in a table with this many steps.
        const STEPS: f32 = 1024.0;
        let (mut weights, last) = (Self::default(), from as i64 - 1);
        for position in positions {
            let fraction = ((position - position.floor()) * STEPS).round_ties_even() / STEPS;
            let terms = (-1..=2).filter_map(|offset| {
                let index = position.floor() as i64 + offset;
                let weight = cubic(if is_newer { -0.5 } else { -0.75 }, (offset as f32 - fraction).abs());
                (!is_newer || (0..=last).contains(&index)).then_some((index.clamp(0, last) as usize, weight))
            });
            weights.push(terms, is_newer);
        }
        weights
    }

    fn area(scale: f32, from: usize, to: usize) -> Self {
        let mut weights = Self::default();
        for index in 0..to {
            let (start, end) = (index as f32 * scale, (index + 1) as f32 * scale);
            let share = |pixel: f32| match (pixel < start, pixel + 1.0 > end) {
                (true, true) => 1.0,
                _ => (end.min(pixel + 1.0) - start.max(pixel)) / scale,
            };
            let pixels = start as usize..end.ceil() as usize;
            weights.push(pixels.map(|pixel| (pixel.min(from - 1), share(pixel as f32))), false);
        }
        weights
    }

    /// `stretch` widens the filter. A centre outside the source gives zero.
    fn sampled(
        (radius, filter): Filter,
        centres: impl Iterator<Item = f32>,
        from: usize,
        stretch: f32,
    ) -> Self {
        let (mut weights, reach) = (Self::default(), radius * stretch);
        for centre in centres {
            let [first, last] =
                [(centre - reach - 0.5).ceil(), centre + reach - 0.5].map(|end| (end as usize).min(from - 1));
            let pixels = if (0.0..=from as f32).contains(&centre) { first..last + 1 } else { 0..0 };
            let distance = |pixel: usize| ((pixel as f32 + 0.5 - centre) * stretch.recip()).abs();
            weights.push(pixels.map(|pixel| (pixel, filter(distance(pixel)))), true);
        }
        weights
    }
}

/// A radius, and the weight at a distance.
type Filter = (f32, fn(f32) -> f32);

fn filter_named(name: &str) -> Result<Filter> {
    Ok(match name {
        "lanczos1" => (1.0, |x| lanczos(1.0, x)),
        "lanczos3" => (3.0, |x| lanczos(3.0, x)),
        "lanczos5" => (5.0, |x| lanczos(5.0, x)),
        "gaussian" => (1.5, |x| if x < 1.5 { (-2.0 * x * x).exp() } else { 0.0 }),
        "box" => (1.0, |x| if x == 0.5 { 0.5 } else { f32::from(x < 0.5) }),
        "triangle" => (1.0, |x| (1.0 - x).max(0.0)),
        "keyscubic" => (2.0, |x| cubic(-0.5, x)),
        "mitchellcubic" => (2.0, |x| match x {
            ..1.0 => (7.0 / 6.0 * x - 2.0) * x * x + 8.0 / 9.0,
            1.0..2.0 => ((-7.0 / 18.0 * x + 2.0) * x - 10.0 / 3.0) * x + 16.0 / 9.0,
            _ => 0.0,
        }),
        other => bail!("there is no kernel_type {other:?}"),
    })
}

fn lanczos(radius: f32, x: f32) -> f32 {
    match x {
        ..=1e-3 => 1.0,
        _ if x > radius => 0.0,
        _ => radius * (PI * x).sin() * (PI * x / radius).sin() / (PI * PI * x * x),
    }
}

/// Keys's cubic, which has the slope `a` at 1.
fn cubic(a: f64, x: f32) -> f32 {
    let weight = match f64::from(x) {
        x @ ..1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
        x @ 1.0..2.0 => ((x - 5.0) * x + 8.0) * x * a - 4.0 * a,
        _ => 0.0,
    };
    weight as f32
}
