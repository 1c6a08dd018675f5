//! Convolutions and products of eight-bit codes.
//!
//! `words` lays the input out as the multiplier wants it, with its padding. `finish` scales the matrix engine's sums into the
//! result, and `coder` rounds them to codes: in registers where it can, and else from a block that fits in L1.

mod coder;
mod depthwise;
pub(crate) mod finish;
#[cfg(test)]
mod tests;
mod words;

use std::cell::Cell;
use std::ops::Range;

use tensor::{DType, Result, Tensor, ensure};

pub use self::coder::{Addition, Rounding};
use self::depthwise::Depthwise;
use self::finish::Finish;
pub use self::finish::Target;
use super::{Filter, Patches};
use crate::codes::{Scaling, sign_flip};
use crate::gemm::grid::Grid;
use crate::gemm::integers::{Integers, LANE_ROWS};
use crate::gemm::output::Output;
use crate::gemm::pack::{Layout, ranges};
use crate::gemm::product::{Blocking, Left, Product, Right, UNCUT_DEPTH};
use crate::gemm::tile::{HEIGHT, panel_width};
use crate::gemm::{Epilogue, Matrix};
use crate::scratch::{check_room, with_scratch};
use crate::window::{Window, volume};
use crate::{Isa, Threads};

/// The sums in a block.
const BLOCK_LEN: usize = 6 << 10;
/// The words of a task's rows stay in L2.
const BAND_LEN: usize = 48 << 10;

thread_local! {
    static SUMS: Cell<Vec<f32>> = const { Cell::new(Vec::new()) };
    static BAND: Cell<Vec<f32>> = const { Cell::new(Vec::new()) };
}

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub bytes: &'a [u8],
    pub is_signed: bool,
    /// One for each image, or one for all. Each zero is a valid code.
    pub scalings: &'a [Scaling],
}

impl Input<'_> {
    #[inline(always)]
    fn scaling(&self, image: usize) -> Scaling {
        self.scalings[image.min(self.scalings.len() - 1)]
    }

    /// The zero of an image, as an unsigned byte.
    #[inline(always)]
    fn zero_byte(&self, image: usize) -> u8 {
        self.scaling(image).zero as u8 ^ sign_flip(self.is_signed)
    }
}

/// A filter that is ready to run. A matrix is a filter of one tap, over images of one pixel.
pub struct Quantized {
    isa: Isa,
    filter: Filter,
    integers: Integers,
    packed: Tensor,
    /// Of each channel's weights, for the zero that bytes still have when they are multiplied.
    weight_sums: Vec<i32>,
}

impl Quantized {
    /// `weights` are in TensorFlow's layout, without a zero point, and at most 255 in size.
    pub fn new<W: Copy + Into<i16> + Sync>(
        isa: Isa,
        threads: Threads,
        filter: Filter,
        weights: &[W],
    ) -> Result<Self> {
        let (taps, outputs) = (volume(&filter.kernel), filter.output_channels);
        assert_eq!(weights.len(), volume(&[taps, filter.input_channels, outputs]));
        ensure!(!weights.is_empty(), "there are no weights");
        let integers = Integers::of(isa, size_of::<W>() == 1);
        let mut this = Self { isa, filter, integers, packed: Tensor::default(), weight_sums: Vec::new() };
        let (layout, per_word) = (this.in_words().1, integers.per_word());
        // So many rows of weights, so far apart, go into words together.
        let (run, gap, width) = match this.is_depthwise() {
            true => (filter.kernel[1], filter.kernel[2], outputs.next_multiple_of(isa.lanes())),
            false => (filter.input_channels, 1, outputs),
        };
        let (bits, words) = (32 / per_word, run.div_ceil(per_word));
        let mut matrix = vec![0_u32; if this.is_depthwise() { words * gap } else { layout.depth } * width];
        threads.for_each_chunk(&mut matrix, width, weights.len() / 4, |first, matrix| {
            for (index, out) in (first / width..).zip(matrix.chunks_exact_mut(width)) {
                let (outer, within) = (index / gap / words, index / gap % words * per_word);
                for part in 0..per_word.min(run - within) {
                    let row =
                        &weights[((outer * run + within + part) * gap + index % gap) * outputs..][..outputs];
                    let place = |weight: W| (weight.into() as u32 & u32::MAX >> (32 - bits)) << (part * bits);
                    out.iter_mut().zip(row).for_each(|(out, &weight)| *out |= place(weight));
                }
            }
        });
        let matrix: &[f32] = bytemuck::cast_slice(&matrix);
        if this.is_depthwise() {
            this.packed = Tensor::new(&[matrix.len()], matrix)?;
        } else {
            this.packed = Tensor::zeros(DType::F32, &[filter.groups, layout.len()])?;
            for (group, out) in this.packed.values_mut()?.chunks_exact_mut(layout.len().max(1)).enumerate() {
                let columns = group * layout.columns..(group + 1) * layout.columns;
                layout.pack(
                    isa,
                    threads,
                    Matrix::row_major(matrix, layout.depth, outputs).part(0..layout.depth, columns),
                    None,
                    out,
                );
            }
        }
        if per_word == 4 {
            this.weight_sums = vec![0; outputs];
            for row in weights.chunks_exact(outputs.max(1)) {
                this.weight_sums
                    .iter_mut()
                    .zip(row)
                    .for_each(|(sum, &weight)| *sum = sum.wrapping_add(weight.into().into()));
            }
        }
        Ok(this)
    }

    /// The filter whose input channels are words, and the layout of one group.
    fn in_words(&self) -> (Filter, Layout) {
        let words = Filter {
            input_channels: self.filter.input_channels.div_ceil(self.integers.per_word()),
            ..self.filter
        };
        let (depth, columns) =
            (volume(&words.kernel) * words.input_channels, words.output_channels / words.groups);
        (words, Layout { depth, columns, width: panel_width(self.isa), lanes: self.isa.lanes() })
    }

    fn is_depthwise(&self) -> bool {
        self.filter.is_depthwise() && self.filter.kernel[0] == 1
    }

    fn is_matrix(&self, window: &Window) -> bool {
        window.is_pointwise() && self.filter.groups == 1
    }

    /// A depthwise filter lays out its lines with their padding, and some strides past their end.
    pub fn check_room(&self, window: &Window) -> Result<()> {
        let line = words::padded(window).input[2].saturating_add(window.stride[2].saturating_mul(LANE_ROWS));
        let layers = window.kernel[1].div_ceil(self.integers.per_word());
        check_room(volume(&[self.is_depthwise().into(), layers, line, self.filter.output_channels]))
    }

    /// The floats of room that [`Self::run`] needs.
    pub fn scratch_len(&self, window: &Window) -> usize {
        let (words, is_needed) = (self.in_words().0, !self.is_matrix(window) && !self.is_depthwise());
        volume(&[
            is_needed.into(),
            window.batch,
            volume(&words::padded(window).input),
            words.groups,
            words.input_channels,
        ])
    }

    /// Each sum is multiplied by its image's scale and by its channel's, and gets that channel's bias.
    pub fn run(
        &self,
        threads: Threads,
        window: &Window,
        input: Input,
        affine: [&[f32]; 2],
        target: Target,
        scratch: &mut [f32],
    ) {
        let (channels, outputs) =
            (self.filter.input_channels * self.filter.groups, self.filter.output_channels);
        let pixels = window.checked_pixels(input.bytes, channels, target.len(), outputs);
        assert!(window.kernel == self.filter.kernel && scratch.len() == self.scratch_len(window));
        assert_eq!(affine[0].len(), outputs);
        if pixels == 0 {
            return;
        }
        let finish = Finish::new(input, pixels / window.batch, &self.weight_sums, affine, target);
        let (&Self { isa, integers, ref filter, .. }, (words, layout)) = (self, self.in_words());
        if self.is_depthwise() {
            let weights = bytemuck::cast_slice(self.packed.bytes());
            return Depthwise { isa, integers, filter, weights, window, input }.run(threads, &finish);
        }
        let grid = Grid::new(self.isa, threads, words.groups, pixels, layout, &Epilogue::default());
        if self.is_matrix(window) {
            return grid.for_each(|_, rows, columns| {
                let parts = rows.len().div_ceil((BAND_LEN / layout.depth.max(1)).max(16 * HEIGHT));
                for rows in ranges(rows.clone(), rows.len().div_ceil(parts.max(1))) {
                    with_scratch(&BAND, rows.len() * layout.depth, |band| {
                        words::of_pixels(
                            self.isa,
                            integers,
                            input,
                            [pixels / window.batch, channels],
                            rows.clone(),
                            band,
                        );
                        let (first, band) = (rows.start, Matrix::row_major(band, rows.len(), layout.depth));
                        let left = |rows: Range<usize>| {
                            Left::Matrix(band.part(rows.start - first..rows.end - first, 0..layout.depth))
                        };
                        self.blocks(&left, 0, rows, columns.clone(), &finish);
                    });
                }
            });
        }
        let padded = words::of_images(self.isa, threads, integers, input, window, &self.filter, scratch);
        grid.for_each(|group, rows, columns| {
            let patches = Patches::new(&padded, &words, layout, scratch, group * words.input_channels);
            self.blocks(&|_| Left::Patches(&patches), group, rows, columns, &finish);
        });
    }

    /// One task's outputs, a block at a time.
    fn blocks<'a>(
        &self,
        left: &dyn Fn(Range<usize>) -> Left<'a>,
        group: usize,
        rows: Range<usize>,
        columns: Range<usize>,
        finish: &Finish,
    ) {
        let (isa, integers, (_, layout)) = (self.isa, self.integers, self.in_words());
        let packed = &bytemuck::cast_slice(self.packed.bytes())[group * layout.len()..][..layout.len()];
        let first_column = group * layout.columns;
        if let Some(coding) =
            finish.coding().filter(|_| integers.per_word() == 4 && layout.depth <= UNCUT_DEPTH)
        {
            let (left, right) = (left(rows.clone()), Right::Integers(packed, integers, Some(&coding)));
            let output = Output::strided(&mut [], self.filter.output_channels);
            // SAFETY: The grid gives each of the codes to one task, and the output is not used.
            return unsafe {
                Product { isa, layout, left, right, output, first_column }.compute_blocks(left, rows, columns)
            };
        }
        let panels = (Blocking::len(isa) / layout.depth.max(1)).min(256) / layout.width;
        for columns in ranges(columns, panels.max(1) * layout.width) {
            let stride = columns.len().next_multiple_of(layout.lanes);
            let height =
                rows.len().div_ceil(rows.len().div_ceil(BLOCK_LEN / stride).max(1)).next_multiple_of(HEIGHT);
            with_scratch(&SUMS, height * stride, |sums| {
                for rows in ranges(rows.clone(), height) {
                    let output = Output::strided(sums, stride)
                        .shifted((rows.start * stride + columns.start).wrapping_neg());
                    let (left, right) = (left(rows.clone()), Right::Integers(packed, integers, None));
                    // SAFETY: The output has been shifted so that these rows and columns are `sums`.
                    unsafe {
                        Product { isa, layout, left, right, output, first_column: 0 }.compute_blocks(
                            left,
                            rows.clone(),
                            columns.clone(),
                        )
                    };
                    // SAFETY: The grid gives each output to one task.
                    unsafe {
                        finish.block(
                            isa,
                            sums,
                            stride,
                            rows,
                            first_column + columns.start..first_column + columns.end,
                        )
                    };
                }
            });
        }
    }
}
