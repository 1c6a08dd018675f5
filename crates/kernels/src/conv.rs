//! Convolution: a matrix product whose rows are read in place from the image, or a depthwise kernel.

pub mod bands;
mod depthwise;
mod patches;
pub mod quantized;
mod rounded;
#[cfg(test)]
pub(crate) mod tests;
mod winograd;

pub(crate) use patches::Patches;
pub use rounded::Rounded;
pub use winograd::Winograd;

use crate::gemm::grid::Grid;
use crate::gemm::output::Output;
use crate::gemm::pack::Layout;
use crate::gemm::product::{Left, MAX_DEPTH, Product, Right};
use crate::gemm::{self, Epilogue, Matrix};
use crate::packing::Geometry;
use crate::window::{Window, volume};
use crate::{Isa, Threads};

/// What the kernels read in place of pixels outside the input.
static PADDING: [f32; MAX_DEPTH] = [0.0; MAX_DEPTH];

/// The shape of weights in TensorFlow's layout, `[depth, height, width, input, output]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Filter {
    pub kernel: [usize; 3],
    /// In each group.
    pub input_channels: usize,
    /// In all groups together.
    pub output_channels: usize,
    /// At least 1, and a divisor of the output channels.
    pub groups: usize,
}

impl Filter {
    /// A matrix is a filter of one tap.
    pub fn matrix(depth: usize, columns: usize) -> Self {
        Self { kernel: [1; 3], input_channels: depth, output_channels: columns, groups: 1 }
    }

    fn is_depthwise(&self) -> bool {
        self.input_channels == 1 && self.groups > 1
    }

    /// A depthwise filter repeats its input for each output channel, however little of it the strides use.
    pub fn check_room(&self, input_len: usize) -> tensor::Result<()> {
        match self.output_channels / self.groups {
            copies @ 2.. if self.is_depthwise() => {
                crate::scratch::check_room(input_len.saturating_mul(copies))
            }
            _ => Ok(()),
        }
    }

    /// Whether the weights are packed as those of a plain product, which starts with the same panels.
    fn is_matrix(&self) -> bool {
        self.groups == 1 && self.kernel == [1; 3]
    }

    /// The layout of a packed matrix, and how many of them there are.
    pub(crate) fn layout(&self, isa: impl Into<Geometry>) -> (Layout, usize) {
        assert!(self.groups > 0 && self.output_channels.is_multiple_of(self.groups));
        let depth = volume(&[volume(&self.kernel), self.input_channels]);
        if self.is_depthwise() {
            let Geometry { lanes, .. } = isa.into();
            return (Layout { depth, columns: self.output_channels, width: lanes, lanes }, 1);
        }
        (Layout::for_runs(isa, depth, self.output_channels / self.groups, self.input_channels), self.groups)
    }
}

pub fn packed_len(isa: impl Into<Geometry>, filter: &Filter) -> usize {
    if filter.is_matrix() {
        return gemm::packed_len(isa, filter.input_channels, filter.output_channels);
    }
    let (layout, matrices) = filter.layout(isa);
    layout.len().strict_mul(matrices)
}

/// Lays `weights` out for [`convolve`], each output channel's multiplied by its scale.
pub fn pack(
    isa: Isa,
    threads: Threads,
    filter: &Filter,
    weights: &[f32],
    channel_scale: Option<&[f32]>,
    out: &mut [f32],
) {
    let (layout, _) = filter.layout(isa);
    assert_eq!(weights.len(), volume(&[layout.depth, filter.output_channels]));
    assert_eq!(out.len(), packed_len(isa, filter));
    let weights = Matrix::row_major(weights, layout.depth, filter.output_channels);
    if filter.is_matrix() {
        return gemm::pack(isa, threads, weights, channel_scale, out);
    }
    for (group, out) in out.chunks_exact_mut(layout.len().max(1)).enumerate() {
        let columns = group * layout.columns..(group + 1) * layout.columns;
        let scale = channel_scale.map(|scale| &scale[columns.clone()]);
        layout.pack(isa, threads, weights.part(0..layout.depth, columns), scale, out);
    }
}

/// For the epilogue, a row is an output pixel of any image, and a column is a channel.
#[expect(clippy::too_many_arguments, reason = "each is a separate operand")]
pub fn convolve(
    isa: Isa,
    threads: Threads,
    window: &Window,
    filter: &Filter,
    input: &[f32],
    packed: &[f32],
    epilogue: &Epilogue,
    out: &mut [f32],
) {
    let (layout, _) = filter.layout(isa);
    let channels = volume(&[filter.input_channels, filter.groups]);
    let pixels = window.checked_pixels(input, channels, out.len(), filter.output_channels);
    assert_eq!((window.kernel, packed.len()), (filter.kernel, packed_len(isa, filter)));
    let is_pointwise = window.is_pointwise();
    if is_pointwise && filter.is_matrix() {
        let pixels = Matrix::row_major(input, pixels, channels);
        return gemm::multiply_packed(isa, threads, pixels, packed, filter.output_channels, epilogue, out);
    }
    let output = Output::new(out, pixels, filter.output_channels, epilogue);
    if pixels == 0 {
        return;
    }
    if filter.is_depthwise() {
        // SAFETY: The lengths were checked.
        return unsafe { depthwise::convolve(isa, threads, window, filter, input, packed, output) };
    }
    Grid::new(isa, threads, filter.groups, pixels, layout, epilogue).for_each(|group, rows, columns| {
        let (first_channel, mut patches) = (group * filter.input_channels, None);
        let left = if is_pointwise || layout.depth == 0 {
            let own_channels = first_channel..first_channel + layout.depth;
            Left::Matrix(Matrix::row_major(input, pixels, channels).part(0..pixels, own_channels))
        } else {
            Left::Patches(patches.insert(Patches::new(window, filter, layout, input, first_channel)))
        };
        let right = Right::Packed(&packed[group * layout.len()..][..layout.len()]);
        let product = Product { isa, layout, left, right, output, first_column: group * layout.columns };
        // SAFETY: The lengths were checked, and the grid gives each output to one task.
        unsafe { product.compute(rows, columns) };
    });
}
