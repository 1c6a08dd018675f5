//! Convolutions and products whose inputs and weights are rounded to bfloat16.

use std::cell::Cell;

use super::{Filter, Patches};
use crate::gemm::grid::Grid;
use crate::gemm::output::Output;
use crate::gemm::pack::{Layout, ranges};
use crate::gemm::pairs::{Pairs, pair};
use crate::gemm::product::{Left, Product, Right};
use crate::gemm::{Epilogue, Matrix};
use crate::scratch::with_scratch;
use crate::window::{Window, volume};
use crate::{Isa, Threads};

/// With fewer channels on either side, rounding the input costs about what the products save.
const MIN_CHANNELS: usize = 32;

/// The pairs that a task rounds at one time stay in L2 beside the weights.
const ROUNDED_LEN: usize = 64 << 10;
/// But each time all the weights pass by, which takes this many rows to repay.
const MIN_ROWS: usize = 128;

thread_local!(static ROUNDED: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });

/// The way to compute with one filter. A matrix is a filter of one tap.
#[derive(Clone, Copy)]
pub struct Rounded {
    isa: Isa,
    pairs: Pairs,
    /// Its input channels are pairs.
    filter: Filter,
    layout: Layout,
}

impl Rounded {
    pub fn is_available(isa: Isa) -> bool {
        Pairs::of(isa).is_some()
    }

    /// `None` where the filter had better stay in f32.
    pub fn new(isa: Isa, filter: &Filter) -> Option<Self> {
        let Filter { input_channels, output_channels, groups, .. } = *filter;
        let suits = groups == 1 && input_channels.is_multiple_of(2);
        let filter = Filter { input_channels: input_channels / 2, ..*filter };
        let pairs =
            Pairs::of(isa).filter(|_| suits && input_channels.min(output_channels) >= MIN_CHANNELS)?;
        Some(Self { isa, pairs, filter, layout: filter.layout(isa).0 })
    }

    pub fn packed_len(&self) -> usize {
        self.layout.len()
    }

    /// `weights` has a row for each input channel of each tap.
    pub fn pack(&self, threads: Threads, weights: Matrix, channel_scale: Option<&[f32]>, out: &mut [f32]) {
        let Layout { depth, columns, .. } = self.layout;
        assert_eq!((weights.rows, weights.columns), (2 * depth, columns));
        let scaled = |row: usize, column: usize| {
            let weight = weights.data[row * weights.row_stride + column * weights.column_stride];
            channel_scale.map_or(weight, |scale| weight * scale[column])
        };
        let mut pairs = vec![0.0; depth * columns];
        threads.for_each_chunk(&mut pairs, columns, 2 * depth * columns, |first, pairs| {
            for (row, pairs) in (first / columns..).zip(pairs.chunks_exact_mut(columns)) {
                for (column, out) in pairs.iter_mut().enumerate() {
                    *out = pair(scaled(2 * row, column), scaled(2 * row + 1, column));
                }
            }
        });
        self.layout.pack(self.isa, threads, Matrix::row_major(&pairs, depth, columns), None, out);
    }

    /// The product of dense rows with a matrix.
    pub fn multiply(
        &self,
        threads: Threads,
        input: &[f32],
        packed: &[f32],
        epilogue: &Epilogue,
        out: &mut [f32],
    ) {
        let Layout { depth, columns, .. } = self.layout;
        let all_rows = input.len() / (2 * depth);
        let output = Output::new(out, all_rows, columns, epilogue);
        Grid::new(self.isa, threads, 1, all_rows, self.layout, epilogue).for_each(|_, rows, columns| {
            let parts = rows.len().div_ceil((ROUNDED_LEN / depth).max(MIN_ROWS));
            for rows in ranges(rows.clone(), rows.len().div_ceil(parts.max(1))) {
                with_scratch(&ROUNDED, rows.len() * depth, |pairs| {
                    self.pairs.round(&input[2 * depth * rows.start..2 * depth * rows.end], pairs);
                    let left = Left::Matrix(Matrix::row_major(pairs, rows.len(), depth));
                    // SAFETY: `left` holds these rows, and the grid gives each output to one task.
                    unsafe { self.product(left, packed, output).compute_blocks(left, rows, columns.clone()) };
                });
            }
        });
    }

    /// As [`super::convolve`].
    pub fn convolve(
        &self,
        threads: Threads,
        window: &Window,
        input: &[f32],
        packed: &[f32],
        epilogue: &Epilogue,
        out: &mut [f32],
    ) {
        let Filter { kernel, input_channels, output_channels, .. } = self.filter;
        let pixels = window.checked_pixels(input, 2 * input_channels, out.len(), output_channels);
        assert_eq!(window.kernel, kernel);
        if window.is_pointwise() {
            return self.multiply(threads, input, packed, epilogue, out);
        }
        let output = Output::new(out, pixels, output_channels, epilogue);
        with_scratch(&ROUNDED, volume(&[window.batch, volume(&window.input), input_channels]), |pairs| {
            threads.for_each_chunk(pairs, input_channels, input.len() / 8, |first, pairs| {
                self.pairs.round(&input[2 * first..][..2 * pairs.len()], pairs);
            });
            Grid::new(self.isa, threads, 1, pixels, self.layout, epilogue).for_each(|_, rows, columns| {
                let patches = Patches::new(window, &self.filter, self.layout, pairs, 0);
                // SAFETY: The lengths were checked, and the grid gives each output to one task.
                unsafe { self.product(Left::Patches(&patches), packed, output).compute(rows, columns) };
            });
        });
    }

    fn product<'a>(&self, left: Left<'a>, packed: &'a [f32], output: Output<'a>) -> Product<'a> {
        assert_eq!(packed.len(), self.packed_len());
        let Self { isa, layout, pairs, .. } = *self;
        Product { isa, layout, left, right: Right::Pairs(packed, pairs), output, first_column: 0 }
    }
}

#[cfg(test)]
mod tests {
    use half::bf16;

    use super::*;
    use crate::conv::tests::random_window;
    use crate::conv::{convolve, pack, packed_len};
    use crate::gemm::tests::{Extras, random_values, setups};

    #[test]
    fn it_gives_what_f32_does_on_rounded_operands() {
        let mut rng = fastrand::Rng::with_seed(7);
        let sizes = [[32, 32], [38, 75], [70, 130], [2100, 33]].repeat(12);
        for (index, [input_channels, output_channels]) in sizes.into_iter().enumerate() {
            let (mut window, size) = (random_window(&mut rng), [1, rng.usize(1..20), rng.usize(1..20)]);
            if index % 3 == 0 || input_channels > 100 {
                let [kernel, stride, dilation] = [[1; 3]; 3];
                window = Window {
                    input: size,
                    kernel,
                    stride,
                    dilation,
                    pad_before: [0; 3],
                    output: size,
                    ..window
                };
            }
            let filter = Filter { kernel: window.kernel, input_channels, output_channels, groups: 1 };
            let (depth, pixels) =
                (volume(&window.kernel) * input_channels, window.batch * volume(&window.output));
            // Each rounds to a small integer, from above or below.
            let [input, weights] =
                [window.batch * volume(&window.input) * input_channels, depth * output_channels].map(|len| {
                    let integers = random_values(&mut rng, len).into_iter();
                    Vec::from_iter(integers.map(|value| value * (0.9995 + rng.f32() / 1000.0)))
                });
            let [exact_input, exact_weights] = [&input, &weights]
                .map(|values| Vec::from_iter(values.iter().map(|&value| bf16::from_f32(value).to_f32())));
            let extras = Extras::new(&mut rng, pixels, output_channels);
            for (isa, threads) in setups() {
                let Some(rounded) = Rounded::new(isa, &filter) else { continue };
                let (scale, epilogue) = (extras.scale.as_deref(), extras.epilogue());
                let [mut expected, mut out] = [0.0, 1e9].map(|stale| vec![stale; pixels * output_channels]);
                let mut packed = vec![0.0; packed_len(isa, &filter)];
                pack(isa, threads, &filter, &exact_weights, scale, &mut packed);
                convolve(isa, threads, &window, &filter, &exact_input, &packed, &epilogue, &mut expected);

                packed.truncate(rounded.packed_len());
                rounded.pack(
                    threads,
                    Matrix::row_major(&weights, depth, output_channels),
                    scale,
                    &mut packed,
                );
                rounded.convolve(threads, &window, &input, &packed, &epilogue, &mut out);
                assert!(out == expected, "{isa} {threads:?} {window:?} {filter:?}");
            }
        }
    }
}
