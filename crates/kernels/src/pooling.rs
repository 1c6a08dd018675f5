//! Maxima and averages over a window, with vectors along the channels.

use std::array;

use crate::gemm::output::{load, store};
use crate::isa::{Vectors, vectorized};
use crate::window::{Pixel, Window, volume};
use crate::{Isa, Threads};

/// Padding takes part in neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// As in TensorFlow's `MaxPool`, NaN is skipped, and the result is at least `f32::MIN`.
    Max,
    Average,
}

pub fn pool(
    isa: Isa,
    threads: Threads,
    kind: Pooling,
    window: &Window,
    channels: usize,
    input: &[f32],
    out: &mut [f32],
) {
    let pixels = window.checked_pixels(input, channels, out.len(), channels);
    let nanos = volume(&[pixels, channels.div_ceil(isa.lanes()) + 2, volume(&window.kernel)]) / 2;
    let pool = Pool { window, channels, input };
    threads.for_each_chunk(out, channels, nanos, |first, out| {
        let first = window.pixel(first / channels);
        match kind {
            Pooling::Max => vectorized!(isa, simd => pool.pixels::<_, true>(simd, first, out)),
            Pooling::Average => vectorized!(isa, simd => pool.pixels::<_, false>(simd, first, out)),
        }
    });
}

struct Pool<'a> {
    window: &'a Window,
    channels: usize,
    input: &'a [f32],
}

/// The taps of a pixel that lie inside the input.
struct Taps {
    first: *const f32,
    counts: [usize; 3],
    strides: [usize; 3],
}

impl Pool<'_> {
    #[inline(always)]
    fn pixels<S: Vectors, const MAX: bool>(&self, simd: S, mut pixel: Pixel, out: &mut [f32]) {
        const VECTORS: usize = 4;
        let Self { window, channels, input } = *self;
        let stride = |axis: usize| {
            let step = array::from_fn(|other| if other == axis { window.dilation[axis] } else { 0 });
            window.input_index(0, step).wrapping_mul(channels)
        };
        let mut taps = Taps { first: input.as_ptr(), counts: [0; 3], strides: array::from_fn(stride) };
        let interior = window.interior(2);
        for (index, out) in out.chunks_exact_mut(channels).enumerate() {
            if index > 0 && interior.start < pixel.at[2] && pixel.at[2] < interior.end {
                // The pixel before had the same taps.
                taps.first = taps.first.wrapping_add(window.stride[2] * channels);
            } else {
                let corner = array::from_fn(|axis| {
                    let inside = window.taps(axis, pixel.at[axis]);
                    taps.counts[axis] = inside.len();
                    window.coordinate(axis, pixel.at[axis], inside.start.min(inside.end.saturating_sub(1)))
                });
                taps.first = input
                    .as_ptr()
                    .wrapping_add(window.input_index(pixel.image, corner).wrapping_mul(channels));
            }
            let mut channel = 0;
            while channel + VECTORS * S::LANES <= channels {
                // SAFETY: The taps lie in the input, and these channels exist.
                unsafe { taps.reduce::<S, MAX, VECTORS>(simd, channel, S::LANES, out) };
                channel += VECTORS * S::LANES;
            }
            while channel < channels {
                // SAFETY: As above.
                unsafe { taps.reduce::<S, MAX, 1>(simd, channel, S::LANES.min(channels - channel), out) };
                channel += S::LANES;
            }
            window.advance(&mut pixel);
        }
    }
}

impl Taps {
    /// # Safety
    /// Each tap and `out` must have `V` vectors of `lanes` channels from `channel` on.
    #[inline(always)]
    unsafe fn reduce<S: Vectors, const MAX: bool, const V: usize>(
        &self,
        simd: S,
        channel: usize,
        lanes: usize,
        out: &mut [f32],
    ) {
        let ([depth, height, width], strides) = (self.counts, self.strides);
        let mut results = [simd.splat_f32s(if MAX { f32::MIN } else { 0.0 }); V];
        for z in 0..depth {
            for y in 0..height {
                for x in 0..width {
                    let offset = z * strides[0] + y * strides[1] + x * strides[2] + channel;
                    for (vector, result) in results.iter_mut().enumerate() {
                        // SAFETY: As the caller promised.
                        let value = unsafe { load(simd, self.first.add(offset + vector * S::LANES), lanes) };
                        *result =
                            if MAX { simd.at_least(*result, value) } else { simd.add_f32s(*result, value) };
                    }
                }
            }
        }
        let count = simd.splat_f32s((depth * height * width) as f32);
        for (vector, result) in results.into_iter().enumerate() {
            let result = if MAX { result } else { simd.div_f32s(result, count) };
            // SAFETY: As the caller promised.
            unsafe { store(simd, out.as_mut_ptr().add(channel + vector * S::LANES), lanes, result) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conv::tests::{random_window, taps_of_pixels};
    use crate::gemm::tests::{random_values, setups};

    #[test]
    fn pooling_matches_plain_loops() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..200 {
            let (window, channels) = (random_window(&mut rng), rng.choice([0, 1, 3, 16, 37, 70]).unwrap());
            let input = random_values(&mut rng, window.batch * volume(&window.input) * channels);
            for kind in [Pooling::Max, Pooling::Average] {
                let mut expected = Vec::new();
                for taps in taps_of_pixels(&window) {
                    expected.extend((0..channels).map(|channel| {
                        let values = taps.iter().map(|(_, pixel)| input[pixel * channels + channel]);
                        match kind {
                            Pooling::Max => values.fold(f32::MIN, f32::max),
                            Pooling::Average => values.sum::<f32>() / taps.len() as f32,
                        }
                    }));
                }
                for (isa, threads) in setups() {
                    let mut out = vec![1e9; expected.len()];
                    pool(isa, threads, kind, &window, channels, &input, &mut out);
                    let is_same = |(a, b): (&f32, &f32)| a == b || a.is_nan() && b.is_nan();
                    assert!(out.iter().zip(&expected).all(is_same), "{isa} {kind:?} {channels} {window:?}");
                }
            }
        }
    }

    /// The expected values are those of `tf.nn.max_pool2d`.
    #[test]
    fn the_maximum_skips_nan() {
        let (nan, low) = (f32::NAN, f32::NEG_INFINITY);
        let input = [nan, 1.0, 2.0, 1.0, nan, 2.0, 1.0, 2.0, nan, nan, nan, nan, low, low, low];
        let (size, ones) = ([1, 1, 3], [1; 3]);
        let window = Window {
            batch: 5,
            input: size,
            kernel: size,
            stride: ones,
            dilation: ones,
            pad_before: [0; 3],
            output: ones,
        };
        for isa in Isa::available() {
            let mut out = [0.0; 5];
            pool(isa, Threads::ONE, Pooling::Max, &window, 1, &input, &mut out);
            assert_eq!(out, [2.0, 2.0, 2.0, f32::MIN, f32::MIN], "{isa}");
        }
    }
}
