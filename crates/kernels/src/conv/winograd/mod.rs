//! Winograd's convolution, which needs up to four times fewer multiplications.
//!
//! The output is cut into tiles. The inputs under a tile are transformed into values at a few points, each
//! point has a product with its own transformed weights, and the products are transformed back. Taps that one
//! transform does not cover (the other phases of a stride, the rest of a long filter, other axes) form further
//! *segments*, which lie side by side in the depth of those products.

mod matrices;
#[cfg(test)]
mod tests;
mod tiles;

use std::array;

use super::Filter;
use crate::gemm::Matrix;
use crate::gemm::pack::{Layout, ranges};
use crate::gemm::tile::panel_width;
use crate::isa::vectorized;
use crate::window::{Window, volume};
use crate::{Isa, Threads};

/// The output channels whose weights lie together. Whole panels on every set.
const BLOCK: usize = 64;

/// Calls a macro with the points and the outputs of each tile, along the height and along the width.
macro_rules! with_tiles {
    ($macro:ident) => {
        $macro!(
            [6, 4, 6, 4] [4, 2, 4, 2] [6, 2, 6, 2]
            [1, 1, 8, 6] [1, 1, 8, 5] [1, 1, 8, 4] [1, 1, 6, 4]
            [8, 6, 1, 1] [8, 4, 1, 1]
        )
    };
}
use with_tiles;

/// A way to compute the convolutions with one filter and stride.
#[derive(Clone, Debug)]
pub struct Winograd {
    isa: Isa,
    filter: Filter,
    stride: [usize; 3],
    /// Of a tile, along each axis.
    points: [usize; 3],
    outputs: [usize; 3],
    /// The first tap of each segment. Its others follow a stride apart.
    segments: Vec<[usize; 3]>,
}

impl Winograd {
    /// The best way for outputs of about this size, if any beats the direct one.
    pub fn choose(isa: Isa, filter: &Filter, steps: [[usize; 3]; 2], size: [usize; 3]) -> Option<Self> {
        // Less than this is not worth the larger rounding errors, which add up from layer to layer.
        const MIN_SAVED_CYCLES: f64 = 20_000.0;
        let best = Self::all(isa, filter, steps).min_by(|a, b| a.cost(size).total_cmp(&b.cost(size)))?;
        let direct = best.direct_cycles(size);
        (best.cost(size) < (0.8 * direct).min(direct - MIN_SAVED_CYCLES)).then_some(best)
    }

    /// Whether it beats the direct way even if that runs in bfloat16.
    pub fn halves_the_cost(&self, size: [usize; 3]) -> bool {
        self.cost(size) < 0.5 * self.direct_cycles(size)
    }

    /// The cycles, with a price on the larger weights.
    fn cost(&self, size: [usize; 3]) -> f64 {
        // Below this length, the transformed weights stay in a cache and add little to the model's memory.
        const CHEAP_LEN: usize = 1 << 19;
        let len = self.packed_len();
        self.cycles(size) + 0.1 * len as f64 + 0.6 * len.saturating_sub(CHEAP_LEN) as f64
    }

    fn all(isa: Isa, filter: &Filter, [stride, dilation]: [[usize; 3]; 2]) -> impl Iterator<Item = Self> {
        // Beyond these, transformed weights could take gigabytes.
        const MAX_TAPS: usize = 1024;
        const MAX_WEIGHTS: usize = 1 << 24;
        macro_rules! list {
            ($($tile:tt)*) => { [$($tile),*] };
        }
        let (filter, taps) = (*filter, volume(&filter.kernel));
        let is_suitable = filter.groups == 1
            && (2..=MAX_TAPS).contains(&taps)
            && (1..=MAX_WEIGHTS).contains(&volume(&[taps, filter.input_channels, filter.output_channels]));
        with_tiles!(list).into_iter().filter_map(move |[height, rows, width, columns]: [usize; 4]| {
            let (points, outputs) = ([1, height, width], [1, rows, columns]);
            let fits =
                |axis: usize| points[axis] == 1 || dilation[axis] == 1 && filter.kernel[axis] > stride[axis];
            (is_suitable && (0..3).all(fits)).then_some(())?;
            let starts_segment = |tap: &[usize; 3]| {
                (0..3).all(|axis| (tap[axis] / stride[axis]).is_multiple_of(points[axis] + 1 - outputs[axis]))
            };
            let segments = positions(filter.kernel).filter(starts_segment).collect();
            Some(Self { isa, filter, stride, points, outputs, segments })
        })
    }

    /// Whether to use it for this window. The batch has no say, so that it never changes an image's bits.
    pub fn pays(&self, window: &Window) -> bool {
        self.cycles(window.output) < self.direct_cycles(window.output)
    }

    /// For one image on one core, which does two vector FMAs in a cycle.
    fn cycles(&self, size: [usize; 3]) -> f64 {
        let [inputs, outputs] = self.channel_vectors();
        let transforms = 3 * (self.segments.len() * (inputs + 1) + outputs + 1);
        let point = (self.depth() + 4) as f64 * outputs.max(2) as f64 / 2.0 + transforms as f64;
        volume(&self.tiles(size)) as f64 * volume(&self.points) as f64 * point
    }

    fn direct_cycles(&self, size: [usize; 3]) -> f64 {
        let Layout { depth, columns, width, lanes } = self.filter.layout(self.isa).0;
        let vectors = match width {
            1 => columns * depth.div_ceil(self.isa.lanes()) * 2,
            _ => depth * columns.div_ceil(lanes),
        };
        volume(&size) as f64 * vectors as f64 / 2.0
    }

    fn channel_vectors(&self) -> [usize; 2] {
        [self.filter.input_channels, self.filter.output_channels]
            .map(|count| count.div_ceil(self.isa.lanes()))
    }

    fn tiles(&self, size: [usize; 3]) -> [usize; 3] {
        array::from_fn(|axis| size[axis].div_ceil(self.outputs[axis]))
    }

    fn depth(&self) -> usize {
        self.segments.len() * self.filter.input_channels
    }

    /// Of the weights of some output channels at one point.
    fn layout(&self, columns: usize) -> Layout {
        Layout { depth: self.depth(), columns, width: panel_width(self.isa), lanes: self.isa.lanes() }
    }

    pub fn packed_len(&self) -> usize {
        volume(&self.points) * self.layout(self.filter.output_channels).len()
    }

    /// As [`super::pack`]. Each block of output channels gets a matrix for each point, column by column.
    pub fn pack(&self, threads: Threads, weights: &[f32], channel_scale: Option<&[f32]>, out: &mut [f32]) {
        let Filter { kernel, input_channels, output_channels, .. } = self.filter;
        assert_eq!(weights.len(), volume(&kernel) * input_channels * output_channels);
        assert_eq!(out.len(), self.packed_len());
        let column_len = volume(&self.points) * self.depth();
        threads.for_each_chunk(out, BLOCK * column_len, self.packed_len(), |first, out| {
            let mut matrix = vec![0.0; self.depth() * BLOCK];
            let blocks = ranges(first / column_len..output_channels, BLOCK);
            for (columns, out) in blocks.zip(out.chunks_mut(BLOCK * column_len)) {
                let layout = self.layout(columns.len());
                let scale = channel_scale.map(|scale| &scale[columns.clone()]);
                let points = positions([1, self.points[2], self.points[1]]).map(|[z, x, y]| [z, y, x]);
                for (point, out) in points.zip(out.chunks_exact_mut(layout.len())) {
                    let matrix = &mut matrix[..layout.depth * layout.columns];
                    self.transform_weights(point, &weights[columns.start..], layout.columns, matrix);
                    let matrix = Matrix::row_major(matrix, layout.depth, layout.columns);
                    layout.pack(self.isa, Threads::ONE, matrix, scale, out);
                }
            }
        });
    }

    /// Writes the first `columns` output channels of the weights at a point.
    fn transform_weights(&self, point: [usize; 3], weights: &[f32], columns: usize, out: &mut [f32]) {
        let Filter { kernel, input_channels, output_channels, .. } = self.filter;
        let taps: [usize; 3] = array::from_fn(|axis| self.points[axis] + 1 - self.outputs[axis]);
        out.fill(0.0);
        for (first, out) in self.segments.iter().zip(out.chunks_exact_mut(input_channels * columns)) {
            for own in positions(taps) {
                let tap: [usize; 3] = array::from_fn(|axis| first[axis] + own[axis] * self.stride[axis]);
                let factor = |axis: usize| {
                    matrices::weight_factor(self.points[axis], taps[axis], point[axis], own[axis])
                };
                let factor = (0..3).map(factor).product::<f64>() as f32;
                if factor == 0.0 || (0..3).any(|axis| tap[axis] >= kernel[axis]) {
                    continue;
                }
                let index = (tap[0] * kernel[1] + tap[1]) * kernel[2] + tap[2];
                let rows = weights[index * input_channels * output_channels..].chunks(output_channels);
                vectorized!(self.isa, _simd => for (sums, row) in out.chunks_exact_mut(columns).zip(rows) {
                    sums.iter_mut().zip(row).for_each(|(sum, weight)| *sum += factor * weight);
                });
            }
        }
    }
}

/// All positions in a box, in row-major order.
fn positions(size: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..volume(&size))
        .map(move |index| [index / size[2] / size[1], index / size[2] % size[1], index % size[2]])
}
