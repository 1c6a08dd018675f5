//! The gradient of a convolution for its filter.

use ir::Value;
use kernels::gemm::{Batched, multiply_batched};
use kernels::window::Window;
use kernels::{Isa, Threads};
use num_traits::Float;
use runtime::{Frame, Kernel};
use tensor::{DType, Element, Result, Tensor, bail, dispatch, ensure};

use super::contraction;
use super::convolution::{Convolve, convolutions};
use super::patches::{fill_patches, patches};
use super::sliding::{Sliding, Spelled, channels_of, for_each_tap, require_gradient_shape};
use crate::framework::layout;
use crate::framework::operand::{require_rank, sizes};
use crate::{Bind, Builder, Extent, Fact, Primitive, Work};

/// The patches of a band of pixels stay in L2, and so do the sums for a filter of up to this size.
const BAND_LEN: usize = 48 << 10;
const MAX_BANDED_FILTER: usize = 64 << 10;
const MAX_PARTS: usize = 8;

op! {
    /// The gradient for the filter, of the given sizes, of a [`Convolve`] of `x`.
    primitive ff.FilterGradient(x: T, gradient: T, sizes: Index) -> (result: T);
    attrs { sliding: Sliding, depthwise: bool }
}

impl Primitive for FilterGradient {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[2].elements().filter(|sizes| sizes.iter().all(|size| size.is_size()))?)
    }

    fn work(&self, operands: &[tensor::Shape], results: &[tensor::Shape]) -> Option<Work> {
        Work::vector(results, Work::elements(operands.get(1)?).isqrt())
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        let forward = Convolve { sliding: self.sliding, depthwise: self.depthwise };
        Ok(Kernel::new(move |frame| {
            let (x, gradient) = (frame.input(0), frame.input(1));
            let shape = sizes(require_rank(frame.input(2), 1, "filter_sizes")?)?;
            let (kernel, inputs, outputs) = forward.parts(&shape)?;
            require_gradient_shape(
                gradient.shape(),
                &forward.sliding.result_shape(x.shape(), kernel, outputs)?,
            )?;
            let channels = channels_of(x.shape())?;
            ensure!(
                channels == inputs,
                "a filter of shape {shape:?} cannot take an input of {channels} channels"
            );
            let window = forward.sliding.window(x.shape(), kernel)?;
            if x.is_empty() || gradient.is_empty() || shape.contains(&0) {
                return frame.finish(Tensor::zeros(x.dtype(), &shape)?);
            }
            if forward.depthwise {
                let mut out = Tensor::zeros(x.dtype(), &shape)?;
                dispatch!(x.dtype(), [f32, f64],
                    T => correlate_channels::<T>(&window, x, gradient, out.values_mut()?)?,
                    _ => bail!(Unimplemented, "{} is not supported", x.dtype()));
                return frame.finish(out);
            }
            if x.dtype() == DType::F32 && Work::elements(&shape) <= MAX_BANDED_FILTER {
                return frame.finish(correlate_in_bands(frame, isa, &window, x, gradient, &shape)?);
            }
            let patches = patches(frame, &window, x)?;
            let rows = gradient.clone().reshape(&[patches.shape()[0], outputs])?;
            let product = contraction::evaluate(frame, isa, "pti,po->tio", [&patches, &rows])?;
            frame.release(patches);
            frame.finish(product.reshape(&shape)?)
        }))
    }
}

/// Never has all patches in memory. The pixels are cut into the same parts for any number of threads.
fn correlate_in_bands(
    frame: &Frame,
    isa: Isa,
    window: &Window,
    x: &Tensor,
    gradient: &Tensor,
    shape: &[usize],
) -> Result<Tensor> {
    let (inputs, outputs, len) =
        (channels_of(x.shape())?, channels_of(gradient.shape())?, usize::product(shape));
    let (rows, pixels, gradient) = (len / outputs, gradient.len() / outputs, gradient.values::<f32>()?);
    let band = (BAND_LEN / rows).max(64).min(pixels);
    let parts = pixels.div_ceil(band).min(MAX_PARTS);
    let mut totals = frame.allocate(DType::F32, &[parts, len])?;
    frame.threads.for_each_chunk(totals.values_mut::<f32>()?, len, pixels * len / 32, |first, totals| {
        let (mut patches, mut product) = (vec![0.0_f32; band * rows], vec![0.0; len]);
        for (part, total) in (first / len..).zip(totals.chunks_exact_mut(len)) {
            let end = (part + 1) * pixels / parts;
            total.fill(0.0);
            for start in (part * pixels / parts..end).step_by(band) {
                let depth = band.min(end - start);
                let patches = &mut patches[..depth * rows];
                fill_patches(
                    window,
                    x.bytes(),
                    inputs * size_of::<f32>(),
                    start,
                    bytemuck::cast_slice_mut(patches),
                );
                // The product is made transposed, so that only the gradient has to be.
                let (a_strides, b_strides) = ([1, outputs], [rows, 1]);
                let sizes = Batched {
                    rows: outputs,
                    depth,
                    columns: rows,
                    a_strides,
                    b_strides,
                    out_row_stride: rows,
                    batch: &[],
                };
                multiply_batched(
                    isa,
                    Threads::ONE,
                    &sizes,
                    &gradient[start * outputs..],
                    patches,
                    &mut product,
                );
                total.iter_mut().zip(&product).for_each(|(total, term)| *total += term);
            }
        }
    });
    let mut out = Tensor::zeros(DType::F32, &[len])?;
    for total in totals.values::<f32>()?.chunks_exact(len) {
        out.values_mut::<f32>()?.iter_mut().zip(total).for_each(|(sum, term)| *sum += term);
    }
    frame.release(totals);
    layout::permute(frame, isa, out, &[outputs, rows], &[1, 0])?.reshape(shape)
}

/// Adds up a depthwise filter's gradient, which as a matrix product would have one column per channel.
fn correlate_channels<T: Element + Float>(
    window: &Window,
    x: &Tensor,
    gradient: &Tensor,
    sums: &mut [T],
) -> Result<()> {
    let (inputs, outputs) = (channels_of(x.shape())?, channels_of(gradient.shape())?);
    let (multiplier, x, gradient) = (outputs / inputs, x.values::<T>()?, gradient.values::<T>()?);
    for (pixel, gradient) in gradient.chunks_exact(outputs).enumerate() {
        for_each_tap(window, pixel, |tap, source| {
            let (terms, x) = (sums[tap * outputs..].iter_mut().zip(gradient), &x[source * inputs..]);
            if multiplier == 1 {
                terms.zip(x).for_each(|((sum, &dy), &x)| *sum = *sum + dy * x);
            } else {
                terms.enumerate().for_each(|(at, (sum, &dy))| *sum = *sum + dy * x[at / multiplier]);
            }
        });
    }
    Ok(())
}

/// The operands are the input, the filter's sizes and the result's gradient.
fn for_filter(b: &mut Builder, spelled: &Spelled, operands: [Value; 3], depthwise: bool) -> Result<Value> {
    let [x, sizes, gradient] = operands;
    let op = FilterGradient { sliding: spelled.sliding()?, depthwise };
    let images = [spelled.move_channels_last(b, x)?, spelled.move_channels_last(b, gradient)?];
    b.widened(&images, |b, wide| b.op(op, &[wide[0], wide[1], sizes]))
}

convolutions! {
    Conv2DBackpropFilter(input: T, filter_sizes: int32, out_backprop: T):
        "NHWC", for_filter, depthwise = false;
    Conv3DBackpropFilterV2(input: T, filter_sizes: int32, out_backprop: T):
        "NDHWC", for_filter, depthwise = false;
    DepthwiseConv2dNativeBackpropFilter(input: T, filter_sizes: int32, out_backprop: T):
        "NHWC", for_filter, depthwise = true;
}

family!(FilterGradient, Conv2DBackpropFilter, Conv3DBackpropFilterV2, DepthwiseConv2dNativeBackpropFilter);
