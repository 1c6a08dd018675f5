//! Quantized products, pooling, normalization and resizing.

use kernels::Isa;
use runtime::Frame;
use tensor::{DType, Result, Tensor, bail, ensure};

use super::first_shape;
use super::range::{Range, map_codes, narrow, widen};
use crate::families::image::{Grid, Tap, allocate_resized, batch_shape, infer_resized};
use crate::families::sliding::{Sliding, Spelled};
use crate::framework::layout;
use crate::{Dim, Dims, Extent, Fact};

/// How far each code of a `quint8` operand is from that of zero, as `int32`.
fn centred(frame: &Frame, index: usize, range: Range) -> Result<Tensor> {
    let (codes, zero) = (frame.input(index), range.unclamped(0.0) as i32);
    ensure!(codes.dtype() == DType::QU8, Unimplemented, "a product of {} is not supported", codes.dtype());
    map_codes(frame, codes, DType::I32, |code| code.wrapping_sub(zero))
}

/// Adds to `sums` each of `rows`, which are as long as it, times its factor.
fn accumulate(sums: &mut [i32], factors: impl Iterator<Item = i32>, rows: &[i32]) {
    for (factor, row) in factors.zip(rows.chunks_exact(sums.len())).filter(|&(factor, _)| factor != 0) {
        sums.iter_mut()
            .zip(row)
            .for_each(|(sum, weight)| *sum = sum.wrapping_add(weight.wrapping_mul(factor)));
    }
}

op! {
    primitive tf.QuantizedMatMul(a: T1, b: T2, min_a: float32, max_a: float32, min_b: float32, max_b: float32)
        -> (out: Toutput, min_out: float32, max_out: float32);
    attrs { Toutput: DType = DType::QI32, transpose_a: bool = false, transpose_b: bool = false }
    hints { Tactivation }
}

impl QuantizedMatMul {
    fn shape(&self, operands: &[&Fact]) -> Option<Dims> {
        let rows = *operands[0].dims()?.get(usize::from(self.transpose_a))?;
        Some(Dims::from_slice(&[rows, *operands[1].dims()?.get(usize::from(!self.transpose_b))?]))
    }

    fn run(&self, frame: &Frame) -> Result<(Tensor, Range)> {
        let ranges = [
            Range::of_any_rank(frame, 0, [2, 3])?.nonempty()?,
            Range::of_any_rank(frame, 1, [4, 5])?.nonempty()?,
        ];
        let matrix = |index: usize, transposed: bool| {
            let codes = centred(frame, index, ranges[index])?;
            let &[rows, columns] = codes.shape() else {
                bail!("expected a matrix, got shape {:?}", codes.shape())
            };
            let order = if transposed { [1, 0] } else { [0, 1] };
            layout::permute(frame, Isa::PORTABLE, codes, &[rows, columns], &order)
        };
        let (a, b) = (matrix(0, self.transpose_a)?, matrix(1, self.transpose_b)?);
        let (depth, columns) = (a.shape()[1], b.shape()[1]);
        ensure!(depth == b.shape()[0], "shapes {:?} and {:?} cannot be multiplied", a.shape(), b.shape());
        let mut out = Tensor::zeros(self.Toutput, &[a.shape()[0], columns])?;
        let (a, b, nanos) = (a.values::<i32>()?, b.values()?, out.len().saturating_mul(depth) / 2);
        frame.threads.for_each_chunk(out.values_mut()?, columns, nanos, |first, rows| {
            for (row, sums) in (first / columns..).zip(rows.chunks_exact_mut(columns)) {
                accumulate(sums, a[row * depth..].iter().copied(), b);
            }
        });
        Ok((out, ranges[0].product(ranges[1])))
    }
}

fn spelled<'a>(strides: &'a [usize], padding: &'a str) -> Spelled<'a> {
    Spelled { data_format: "NHWC", strides, dilations: None, padding, explicit_paddings: &[] }
}

/// Calls `visit` on each pixel of `out`, with the number and the channels of each tap of its window that is
/// within `images`. `margins` are the padding at the top and the left.
fn slide(
    frame: &Frame,
    images: &Tensor,
    [kernel, stride]: [[usize; 2]; 2],
    margins: [isize; 2],
    out: &mut Tensor,
    visit: impl Fn(&mut [i32], &mut dyn Iterator<Item = (usize, &[i32])>) + Sync,
) -> Result<()> {
    let ([_, height, width, channels], [_, rows, columns, depth]) = (batch_shape(images)?, batch_shape(out)?);
    let (images, nanos) = (images.values::<i32>()?, out.len().saturating_mul(16));
    frame.threads.for_each_chunk(out.values_mut()?, depth, nanos, |first, pixels| {
        for (index, pixel) in (first / depth..).zip(pixels.chunks_exact_mut(depth)) {
            let taps = |axis: usize, at: usize, size: usize| {
                let start = (at * stride[axis]) as isize - margins[axis];
                (start.max(0)..(start + kernel[axis] as isize).min(size as isize))
                    .map(move |at| (at as usize, (at - start) as usize))
            };
            let (image, xs) = (index / columns / rows, taps(1, index % columns, width));
            let mut taps = taps(0, index / columns % rows, height).flat_map(|(y, down)| {
                xs.clone().map(move |(x, across)| {
                    (
                        down * kernel[1] + across,
                        &images[((image * height + y) * width + x) * channels..][..channels],
                    )
                })
            });
            visit(pixel, &mut taps);
        }
    });
    Ok(())
}

op! {
    primitive tf.QuantizedConv2D(
        input: Tinput, filter: Tfilter, min_input: float32, max_input: float32,
        min_filter: float32, max_filter: float32,
    ) -> (output: out_type, min_output: float32, max_output: float32);
    attrs {
        out_type: DType = DType::QI32,
        strides: Vec<usize>,
        padding: String,
        dilations: Vec<usize> = vec![1; 4],
    }
}

impl QuantizedConv2D {
    fn sliding(&self) -> Result<Sliding> {
        ensure!(matches!(self.strides[..], [1, y, x, 1] if y == x), "strides cannot be {:?}", self.strides);
        ensure!(self.dilations == [1; 4], "dilations cannot be {:?}", self.dilations);
        spelled(&self.strides, &self.padding).sliding()
    }

    fn shape(&self, operands: &[&Fact]) -> Option<Dims> {
        let [height, width, _, outputs]: [Dim; 4] = operands[1].dims()?.try_into().ok()?;
        self.sliding().ok()?.result_shape(operands[0].dims()?, &[height, width], outputs).ok()
    }

    fn run(&self, frame: &Frame) -> Result<(Tensor, Range)> {
        let ranges = [Range::of(frame, 0, 2)?, Range::of(frame, 1, 4)?];
        let (images, filter) = (centred(frame, 0, ranges[0])?, centred(frame, 1, ranges[1])?);
        let (input, [height, width, inputs, outputs]) = (batch_shape(&images)?, batch_shape(&filter)?);
        ensure!(
            input[3] == inputs && !images.is_empty(),
            "shape {input:?} does not suit a filter of {:?}",
            filter.shape()
        );
        let (kernel, shape) =
            ([height, width], self.sliding()?.result_shape(&input, &[height, width], outputs)?);
        // Unlike Conv2D, this centres the windows even where they leave pixels over.
        let margins = [0, 1].map(|axis| {
            let span = shape[axis + 1].saturating_sub(1) * self.strides[1] + kernel[axis];
            (span as isize - input[axis + 1] as isize + isize::from(self.padding == "VALID")) / 2
        });
        let (mut out, filter) = (Tensor::zeros(self.out_type, &shape)?, filter.values()?);
        slide(frame, &images, [kernel, [self.strides[1]; 2]], margins, &mut out, |sums, taps| {
            taps.for_each(|(tap, pixel)| {
                accumulate(sums, pixel.iter().copied(), &filter[tap * inputs * outputs..])
            });
        })?;
        Ok((out, ranges[0].product(ranges[1])))
    }
}

macro_rules! poolings {
    ($($name:ident: $average:literal;)*) => {$(
        op! {
            primitive tf.$name(input: T, min_input: float32, max_input: float32)
                -> (output: T, min_output: float32, max_output: float32);
            attrs { ksize: Vec<usize>, strides: Vec<usize>, padding: String }
        }

        impl $name {
            fn shape(&self, operands: &[&Fact]) -> Option<Dims> {
                let (dims, spelled) = (operands[0].dims()?, spelled(&self.strides, &self.padding));
                let kernel = spelled.spatial("ksize", &self.ksize, 1).ok()?;
                let kernel: Dims = kernel.into_iter().map(Dim::of).collect();
                spelled.sliding().ok()?.result_shape(dims, &kernel, *dims.last()?).ok()
            }

            fn run(&self, frame: &Frame) -> Result<(Tensor, Range)> {
                pool(frame, &spelled(&self.strides, &self.padding), &self.ksize, $average)
            }
        }

        with_range!($name: Self::shape);
    )*};
}

poolings! {
    QuantizedMaxPool: false;
    QuantizedAvgPool: true;
}

fn pool(frame: &Frame, spelled: &Spelled, ksize: &[usize], average: bool) -> Result<(Tensor, Range)> {
    let (sliding, kernel) = (spelled.sliding()?, spelled.spatial("ksize", ksize, 1)?);
    let (range, images) = (Range::of(frame, 0, 1)?, widen(frame, frame.input(0))?);
    let input = batch_shape(&images)?;
    let mut out = frame.allocate(DType::I32, &sliding.result_shape(&input, &kernel, input[3])?)?;
    let window = sliding.window(&input, &kernel)?;
    let [kernel, stride, margins] = [window.kernel, window.stride, window.pad_before].map(|[_, y, x]| [y, x]);
    slide(
        frame,
        &images,
        [kernel, stride],
        margins.map(|margin| margin as isize),
        &mut out,
        |results, taps| {
            results.fill(if average { 0 } else { i32::MIN });
            let mut count = 0;
            for (_, pixel) in taps {
                count += 1;
                for (result, &code) in results.iter_mut().zip(pixel) {
                    *result = if average { result.wrapping_add(code) } else { code.max(*result) };
                }
            }
            if average {
                results.iter_mut().for_each(|sum| *sum /= count.max(1));
            }
        },
    )?;
    Ok((narrow(frame, out, frame.input(0).dtype())?, range))
}

op! {
    primitive tf.QuantizedResizeBilinear(images: T, size: int32, min: float32, max: float32)
        -> (resized_images: T, out_min: float32, out_max: float32);
    attrs { align_corners: bool = false, half_pixel_centers: bool = false }
}

impl QuantizedResizeBilinear {
    fn shape(&self, operands: &[&Fact]) -> Option<Dims> {
        let mut result = Fact::unknown(operands[0].dtype);
        infer_resized(operands[0], operands[1], &mut result).and(result.shape)
    }

    /// Blends in fixed point. TensorFlow reads each code through an `f32`, which rounds wide ones.
    fn run(&self, frame: &Frame) -> Result<(Tensor, Range)> {
        let (range, dtype) = (Range::of(frame, 0, 2)?, frame.input(0).dtype());
        let one: i64 = if dtype == DType::QI32 { 1 << 30 } else { 1 << 7 };
        let (grid, images) =
            (Grid::new(self.align_corners, self.half_pixel_centers)?, widen(frame, frame.input(0))?);
        let ([_, height, width, channels], mut out) = allocate_resized(frame, DType::I32)?;
        let (ys, xs) = (grid.taps(height, out.shape()[1]), grid.taps(width, out.shape()[2]));
        let share = |tap: &Tap| (tap.fraction * one as f32) as i64;
        let rows = out.values_mut::<i32>()?.chunks_exact_mut(xs.len() * channels);
        let sources = images.values::<i32>()?.chunks(height * width * channels);
        for (row, (image, y)) in rows.zip(sources.flat_map(|image| ys.iter().map(move |y| (image, y)))) {
            for (at, code) in row.iter_mut().enumerate() {
                let x = &xs[at / channels];
                let [top, bottom] = [y.low, y.high].map(|y| {
                    let [left, right] = [x.low, x.high]
                        .map(|x| image[(y * width + x) * channels + at % channels] as f32 as i64);
                    left * one + (right - left) * share(x)
                });
                *code = ((top + (bottom - top) / one * share(y) + one / 2) / one) as i32;
            }
        }
        Ok((narrow(frame, out, dtype)?, range))
    }
}

op! {
    primitive tf.QuantizedInstanceNorm(x: T, x_min: float32, x_max: float32)
        -> (y: T, y_min: float32, y_max: float32);
    attrs {
        output_range_given: bool = false,
        given_y_min: f32 = 0.0,
        given_y_max: f32 = 0.0,
        variance_epsilon: f32 = 1e-5,
        min_separation: f32 = 1e-3,
    }
}

impl QuantizedInstanceNorm {
    fn run(&self, frame: &Frame) -> Result<(Tensor, Range)> {
        let (codes, from) = (frame.input(0), Range::of(frame, 0, 1)?.nonempty()?);
        let ([_, height, width, channels], step) = (batch_shape(codes)?, (from.max - from.min) / 255.0);
        let mut values: Vec<_> = codes.values::<u8>()?.iter().map(|&code| f32::from(code)).collect();
        for image in values.chunks_mut((height * width * channels).max(1)) {
            for channel in 0..channels {
                let (samples, count) = (image[channel..].iter().step_by(channels), (height * width) as f32);
                let mean = samples.clone().sum::<f32>() / count;
                let variance = samples.map(|x| (step * (x - mean)).powi(2)).sum::<f32>() / count;
                let precision = (variance + self.variance_epsilon).sqrt().recip();
                image[channel..]
                    .iter_mut()
                    .step_by(channels)
                    .for_each(|x| *x = step * (*x - mean) * precision);
            }
        }
        let mut to = Range::new(DType::QU8, self.given_y_min, self.given_y_max)?;
        if self.output_range_given {
            to.nonempty()?;
        } else {
            (to.min, to.max) =
                values.iter().fold((f32::MAX, f32::MIN), |(min, max), &x| (min.min(x), max.max(x)));
        }
        if to.max - to.min < self.min_separation {
            to.max = to.min + self.min_separation;
        }
        let mut normalized = values.into_iter().map(to.encoder());
        Ok((map_codes(frame, codes, codes.dtype(), |_| normalized.next().unwrap_or(0))?, to))
    }
}

op! {
    primitive tf.QuantizedBatchNormWithGlobalNormalization(
        t: Tinput, t_min: float32, t_max: float32, m: Tinput, m_min: float32, m_max: float32,
        v: Tinput, v_min: float32, v_max: float32, beta: Tinput, beta_min: float32, beta_max: float32,
        gamma: Tinput, gamma_min: float32, gamma_max: float32,
    ) -> (result: out_type, result_min: float32, result_max: float32);
    attrs { out_type: DType, variance_epsilon: f32, scale_after_normalization: bool }
}

impl QuantizedBatchNormWithGlobalNormalization {
    fn run(&self, frame: &Frame) -> Result<(Tensor, Range)> {
        ensure!(self.out_type == DType::QI32, "the result cannot be {}", self.out_type);
        let ([.., channels], to) = (batch_shape(frame.input(0))?, Range::symmetric(1_048_576.0));
        let [mean, variance, beta, gamma] = [3, 6, 9, 12].map(|index| {
            let (codes, range) =
                (frame.input(index), Range::of_any_rank(frame, index, [index + 1, index + 2])?);
            ensure!(
                codes.shape() == [channels],
                "statistics must have shape [{channels}], got {:?}",
                codes.shape()
            );
            Ok::<Vec<_>, tensor::Error>(
                codes.values::<u8>()?.iter().map(|&code| range.value(code.into())).collect(),
            )
        });
        let (mean, variance, beta, gamma) = (mean?, variance?, beta?, gamma?);
        let line = |at: usize| {
            let gain = if self.scale_after_normalization { gamma[at] } else { 1.0 };
            let scale = (variance[at] + self.variance_epsilon).sqrt().recip() * gain;
            (to.code(scale), to.code(-mean[at] * scale + beta[at]))
        };
        let (from, one) = (Range::of_any_rank(frame, 0, [1, 2])?, to.code(1.0));
        let levels: Vec<_> = (0..=u8::MAX).map(|code| to.code(from.value(code.into()))).collect();
        let mut lines = (0..channels).map(line).collect::<Vec<_>>().into_iter().cycle();
        let normalize = |code: i32| {
            let (scale, offset) = lines.next().unwrap_or_default();
            (levels[code as usize].wrapping_mul(scale) / one).wrapping_add(offset)
        };
        Ok((map_codes(frame, frame.input(0), self.out_type, normalize)?, to))
    }
}

with_range! {
    QuantizedMatMul: Self::shape,
    QuantizedConv2D: Self::shape,
    QuantizedResizeBilinear: Self::shape,
    QuantizedInstanceNorm: first_shape,
    QuantizedBatchNormWithGlobalNormalization: first_shape,
}
