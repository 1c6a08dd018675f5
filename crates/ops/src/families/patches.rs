//! The patches under a sliding window, and grayscale dilation over them.

use kernels::window::Window;
use runtime::{Frame, Kernel};
use tensor::{Result, Tensor, bail, element_count, ensure};

use super::number::Real;
use super::sliding::{Sliding, Spelled, channels_of, extents, for_each_run, for_each_tap};
use super::wide::{dispatch_wide, in_wide_type};
use crate::{Bind, Dims, Extent, Fact, Primitive};

/// Has an axis for the output pixels, one for the taps and one for the channels. Padding is zero.
pub(super) fn patches(frame: &Frame, window: &Window, x: &Tensor) -> Result<Tensor> {
    let (channels, taps) = (channels_of(x.shape())?, element_count(&window.kernel)?);
    let pixels = element_count(&[window.batch, element_count(&window.output)?])?;
    if x.is_empty() || pixels == 0 {
        return Tensor::zeros(x.dtype(), &[pixels, taps, channels]);
    }
    let mut out = frame.allocate_like(x, &[pixels, taps, channels])?;
    let (x, run, bytes) = (x.bytes(), channels * x.dtype().size(), out.bytes_mut());
    let nanos = bytes.len() / 16 + pixels * taps * 2;
    frame.threads.for_each_chunk(bytes, taps * run, nanos, |first, chunk| {
        fill_patches(window, x, run, first / (taps * run), chunk)
    });
    Ok(out)
}

/// Writes the patches of the pixels from `first` on. The channels of a pixel take `run` bytes.
pub(super) fn fill_patches(window: &Window, x: &[u8], run: usize, first: usize, patches: &mut [u8]) {
    for (pixel, patch) in (first..).zip(patches.chunks_exact_mut(usize::product(&window.kernel) * run)) {
        let mut done = 0;
        for_each_run(window, pixel, |tap, source, taps| {
            if done < tap * run {
                patch[done..tap * run].fill(0);
            }
            patch[tap * run..][..taps * run].copy_from_slice(&x[source * run..][..taps * run]);
            done = (tap + taps) * run;
        });
        patch[done..].fill(0);
    }
}

/// Has `compute` write the channels of each output pixel, on as many threads as pay off.
pub(super) fn for_each_pixel<T: Send>(
    frame: &Frame,
    window: &Window,
    channels: usize,
    out: &mut [T],
    compute: impl Fn(usize, &mut [T]) + Sync,
) {
    if !out.is_empty() {
        let nanos = out.len().saturating_mul(usize::product(&window.kernel));
        frame.threads.for_each_chunk(out, channels, nanos, |first, chunk| {
            (first / channels..)
                .zip(chunk.chunks_exact_mut(channels))
                .for_each(|(pixel, out)| compute(pixel, out));
        });
    }
}

op! {
    primitive ff.Patches(x: T) -> (result: T);
    attrs { sliding: Sliding, kernel: Vec<usize> }
}

impl Patches {
    fn new(spelled: &Spelled, ksizes: &[usize]) -> Result<Self> {
        Ok(Self { sliding: spelled.sliding()?, kernel: spelled.spatial("ksizes", ksizes, 1)? })
    }

    fn shape<D: Extent>(&self, x: &[D]) -> Result<Dims<D>> {
        let kernel = extents(&self.kernel);
        self.sliding.result_shape(x, &kernel, D::product(&kernel).times(channels_of(x)?))
    }
}

impl Primitive for Patches {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(self.sliding.rank());
        results[0].set_shape(self.shape(operands[0].dims()?).ok()?)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let x = frame.input(0);
            let (shape, window) = (self.shape(x.shape())?, self.sliding.window(x.shape(), &self.kernel)?);
            frame.finish(patches(frame, &window, x)?.reshape(&shape)?)
        }))
    }
}

op! {
    /// The largest sum of an element and its tap's weight.
    primitive ff.Dilate(x: T, filter: T) -> (result: T);
    attrs { sliding: Sliding }
}

impl Dilate {
    fn shape<D: Extent>(&self, x: &[D], filter: &[D]) -> Result<Dims<D>> {
        let Some(channels) = channels_of(x)?.merge(channels_of(filter)?) else {
            bail!("an input of shape {x:?} and a filter of shape {filter:?} differ in their channels")
        };
        ensure!(filter.len() + 1 == self.sliding.rank(), "the filter cannot have shape {filter:?}");
        self.sliding.result_shape(x, &filter[..filter.len() - 1], channels)
    }

    fn run<T: Real>(&self, frame: &mut Frame) -> Result<()> {
        let (x, filter) = (frame.input(0), frame.input(1));
        let mut out = frame.allocate(T::DTYPE, &self.shape(x.shape(), filter.shape())?)?;
        let window = self.sliding.window(x.shape(), &filter.shape()[..filter.rank() - 1])?;
        let (channels, x, filter) = (channels_of(x.shape())?, x.values::<T>()?, filter.values::<T>()?);
        for_each_pixel(frame, &window, channels, out.values_mut()?, |pixel, out| {
            out.fill(T::min_value());
            for_each_tap(&window, pixel, |tap, source| {
                let sums =
                    x[source * channels..].iter().zip(&filter[tap * channels..]).map(|(x, &w)| x.plus(w));
                out.iter_mut()
                    .zip(sums)
                    .for_each(|(best, sum)| *best = if sum > *best { sum } else { *best });
            });
        });
        frame.finish(out)
    }
}

impl Primitive for Dilate {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(self.sliding.rank());
        results[0].set_shape(self.shape(operands[0].dims()?, operands[1].dims()?).ok()?)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let run = dispatch_wide!(cx.operand_types[0], T => Self::run::<T>);
        Ok(Kernel::new(move |frame| run(&self, frame)))
    }
}

formulas! {
    ExtractImagePatches(images: T) -> (patches: T)
        attrs { ksizes: Vec<usize>, strides: Vec<usize>, rates: Vec<usize>, padding: String } = |op, b| {
        let plain = Spelled::plain("NHWC", &op.strides, &op.padding);
        b.op(Patches::new(&Spelled { dilations: Some(&op.rates), ..plain }, &op.ksizes)?, &[images])
    };
    ExtractVolumePatches(input: T) -> (patches: T)
        attrs { ksizes: Vec<usize>, strides: Vec<usize>, padding: String } = |op, b| {
        b.op(Patches::new(&Spelled::plain("NDHWC", &op.strides, &op.padding), &op.ksizes)?, &[input])
    };
    Dilation2D(input: T, filter: T) -> (output: T)
        attrs { strides: Vec<usize>, rates: Vec<usize>, padding: String } = |op, b| {
        let plain = Spelled::plain("NHWC", &op.strides, &op.padding);
        let sliding = Spelled { dilations: Some(&op.rates), ..plain }.sliding()?;
        in_wide_type(b, [input, filter], |b, operands| b.op(Dilate { sliding }, &operands))
    };
}

family!(Patches, Dilate, ExtractImagePatches, ExtractVolumePatches, Dilation2D);
