//! How the window of a convolution or a pooling slides over its input.

use ir::{Attribute, Attributes, Value};
use kernels::window::Window;
use serde::{Deserialize, Serialize};
use tensor::{Result, bail, ensure, error};

use super::permute::transpose;
use crate::{AttributeValue, Builder, Dims, Extent};

/// As in TensorFlow's kernels, which hold these in an `int`.
const MAX_STEP: usize = i32::MAX as usize;

/// Each list has an entry for each spatial axis. The input is a batch, those axes and then channels.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sliding {
    strides: Vec<usize>,
    dilations: Vec<usize>,
    /// Before and after. `None` is `SAME`: as much as makes the output `ceil(input / stride)` long.
    pads: Option<Vec<[usize; 2]>>,
}

/// TensorFlow's attributes, whose lists also have entries for the batch and the channels.
pub struct Spelled<'a> {
    pub data_format: &'a str,
    pub strides: &'a [usize],
    pub dilations: Option<&'a [usize]>,
    pub padding: &'a str,
    pub explicit_paddings: &'a [usize],
}

pub fn channel_axis(data_format: &str) -> Result<i64> {
    match data_format {
        "NHWC" | "NDHWC" => Ok(-1),
        "NCHW" | "NCDHW" => Ok(1),
        other => bail!(Unimplemented, "data_format {other} is not supported"),
    }
}

impl<'a> Spelled<'a> {
    /// With neither dilations nor explicit paddings.
    pub fn plain(data_format: &'a str, strides: &'a [usize], padding: &'a str) -> Self {
        Self { data_format, strides, dilations: None, padding, explicit_paddings: &[] }
    }

    pub fn has_channels_first(&self) -> Result<bool> {
        Ok(channel_axis(self.data_format)? == 1)
    }

    /// The entries for the spatial axes. The other two must be `neutral`.
    pub fn spatial<T: Copy + PartialEq + std::fmt::Debug>(
        &self,
        name: &str,
        list: &[T],
        neutral: T,
    ) -> Result<Vec<T>> {
        let rank = self.data_format.len();
        ensure!(list.len() == rank, "{name} must have {rank} entries, got {list:?}");
        let mut list = list.to_vec();
        let others =
            [list.remove(tensor::resolve_axis(channel_axis(self.data_format)?, rank)?), list.remove(0)];
        ensure!(
            others == [neutral; 2],
            Unimplemented,
            "{name} over the batch or the channels is not supported"
        );
        Ok(list)
    }

    pub fn sliding(&self) -> Result<Sliding> {
        let strides = self.spatial("strides", self.strides, 1)?;
        let dilations =
            self.dilations.map_or(Ok(vec![1; strides.len()]), |list| self.spatial("dilations", list, 1))?;
        let pads = match self.padding {
            "SAME" => None,
            "VALID" => Some(vec![[0, 0]; strides.len()]),
            "EXPLICIT" => {
                Some(self.spatial("explicit_paddings", self.explicit_paddings.as_chunks().0, [0, 0])?)
            }
            other => bail!("padding must be SAME, VALID or EXPLICIT, got {other:?}"),
        };
        let sliding = Sliding { strides, dilations, pads };
        ensure!(sliding.is_valid(), "strides and dilations must be positive and fit int32, got {sliding:?}");
        Ok(sliding)
    }

    pub fn move_channels_last(&self, b: &mut Builder, x: Value) -> Result<Value> {
        if !self.has_channels_first()? {
            return Ok(x);
        }
        transpose(b, x, [0].into_iter().chain(2..self.data_format.len()).chain([1]))
    }

    /// Builds `body` on `x` with its channels last, and gives its result the order of `x`.
    pub fn channels_last(
        &self,
        b: &mut Builder,
        x: Value,
        body: impl FnOnce(&mut Builder, Value) -> Result<Value>,
    ) -> Result<Value> {
        let x = self.move_channels_last(b, x)?;
        let (y, rank) = (body(b, x)?, self.data_format.len());
        if !self.has_channels_first()? {
            return Ok(y);
        }
        transpose(b, y, [0, rank - 1].into_iter().chain(1..rank - 1))
    }
}

impl Sliding {
    /// `pads` has two entries for each axis.
    pub fn explicit(strides: &[i64], dilations: &[i64], pads: &[i64]) -> Result<Self> {
        let [strides, dilations, pads] =
            [strides, dilations, pads].map(|list| Vec::from_iter(list.iter().map(|&n| n as usize)));
        let sliding = Self { strides, dilations, pads: Some(pads.as_chunks().0.into()) };
        ensure!(sliding.is_valid(), "strides, dilations and paddings must fit int32, got {sliding:?}");
        Ok(sliding)
    }

    pub fn same(self) -> Self {
        Self { pads: None, ..self }
    }

    fn is_valid(&self) -> bool {
        let rank = self.strides.len();
        (1..=3).contains(&rank)
            && self.dilations.len() == rank
            && self.strides.iter().chain(&self.dilations).all(|step| (1..=MAX_STEP).contains(step))
            && self
                .pads
                .as_ref()
                .is_none_or(|pads| pads.len() == rank && pads.iter().flatten().all(|&pad| pad <= MAX_STEP))
    }

    /// The strides and the dilations of the spatial axes.
    pub fn spatial_steps(&self) -> [&[usize]; 2] {
        [&self.strides, &self.dilations]
    }

    /// `None` stands for `SAME`.
    pub fn paddings(&self) -> Option<&[[usize; 2]]> {
        self.pads.as_deref()
    }

    /// The rank of the input.
    pub fn rank(&self) -> usize {
        self.strides.len() + 2
    }

    /// The strides and the dilations, as a [`Window`] has them.
    pub fn steps(&self) -> [[usize; 3]; 2] {
        [in_three_axes(&self.strides, 1), in_three_axes(&self.dilations, 1)]
    }

    /// Whether the padding is too narrow for any window to lie wholly in it.
    pub fn pads_less_than(&self, kernel: &[usize]) -> bool {
        self.pads.iter().flatten().zip(kernel).all(|(pads, size)| pads.iter().all(|pad| pad < size))
    }

    /// The same sliding over an input that has yet to get these margins of zeros.
    pub fn with_margins(&self, margins: &[[usize; 2]]) -> Option<Self> {
        let [[0, 0], spatial @ .., [0, 0]] = margins else { return None };
        let pads = self.pads.as_ref().filter(|pads| pads.len() == spatial.len())?.iter().zip(spatial);
        let pads = Some(pads.map(|(own, more)| [own[0] + more[0], own[1] + more[1]]).collect());
        Some(Self { pads, ..self.clone() }).filter(Self::is_valid)
    }

    /// The padding before a spatial axis, and the size of the output along it.
    fn along(&self, axis: usize, input: usize, kernel: usize) -> Result<(usize, usize)> {
        ensure!((1..=MAX_STEP).contains(&kernel), "a window cannot have size {kernel}");
        let (stride, span) = (self.strides[axis], (kernel - 1) * self.dilations[axis] + 1);
        let Some(pads) = &self.pads else {
            let output = input.div_ceil(stride);
            return Ok(((output.saturating_sub(1) * stride + span).saturating_sub(input) / 2, output));
        };
        // TensorFlow's signed division lets a window be too large by less than two strides.
        let padded = input + pads[axis][0] + pads[axis][1];
        ensure!(padded + 2 * stride > span, "a window of size {span} does not fit an input of size {padded}");
        Ok((pads[axis][0], (padded + stride).saturating_sub(span) / stride))
    }

    pub fn result_shape<D: Extent>(&self, x: &[D], kernel: &[D], channels: D) -> Result<Dims<D>> {
        // Those of a bundle's bytecode have not been checked.
        ensure!(self.is_valid(), "the strides, dilations or paddings are invalid");
        ensure!(x.len() == self.rank(), "the input must have rank {}, got shape {x:?}", self.rank());
        ensure!(kernel.len() + 2 == x.len(), "a window of shape {kernel:?} does not suit shape {x:?}");
        let mut shape = Dims::from_slice(x);
        for (axis, (dim, &kernel)) in shape[1..].iter_mut().zip(kernel).enumerate() {
            if self.pads.is_some() || self.strides[axis] > 1 {
                *dim = dim.combine(kernel, |input, kernel| Ok(self.along(axis, input, kernel)?.1))?;
            }
        }
        shape[x.len() - 1] = channels;
        Ok(shape)
    }

    /// For shapes that [`Self::result_shape`] accepts.
    pub fn window(&self, x: &[usize], kernel: &[usize]) -> Result<Window> {
        let input = &x[1..x.len() - 1];
        let along = (0..input.len()).map(|axis| self.along(axis, input[axis], kernel[axis]));
        let (before, output): (Dims<_>, Dims<_>) = along.collect::<Result<_>>()?;
        Ok(Window {
            batch: x[0],
            input: in_three_axes(input, 1),
            kernel: in_three_axes(kernel, 1),
            stride: in_three_axes(&self.strides, 1),
            dilation: in_three_axes(&self.dilations, 1),
            pad_before: in_three_axes(&before, 0),
            output: in_three_axes(&output, 1),
        })
    }
}

/// Calls `visit` with each tap that an output pixel has inside the input, and the input pixel that it reads.
/// Pixels are counted through the whole batch.
#[inline]
pub fn for_each_tap(window: &Window, pixel: usize, mut visit: impl FnMut(usize, usize)) {
    for_each_run(window, pixel, |tap, source, taps| {
        (0..taps).for_each(|at| visit(tap.wrapping_add(at), source + at))
    });
}

/// As [`for_each_tap`], for the first of each run of taps that reach neighbouring pixels, and with their number.
#[inline]
pub fn for_each_run(window: &Window, pixel: usize, mut visit: impl FnMut(usize, usize, usize)) {
    let Window { input, kernel, stride, dilation, pad_before, output, .. } = window;
    let (row, plane) = (pixel / output[2], pixel / output[2] / output[1]);
    let (image, at) = (plane / output[0], [plane % output[0], row % output[1], pixel % output[2]]);
    let [depths, rows, columns] = [0, 1, 2].map(|axis| {
        let (start, step, pad) = (at[axis] * stride[axis], dilation[axis], pad_before[axis]);
        let before = |edge: usize| {
            let distance = (pad + edge).saturating_sub(start);
            // Dividing takes longer than a small window's work.
            let steps = if step.is_power_of_two() {
                (distance >> step.ilog2()) + usize::from(distance & (step - 1) != 0)
            } else {
                distance.div_ceil(step)
            };
            steps.min(kernel[axis])
        };
        (before(0)..before(input[axis])).map(move |tap| (tap, start + tap * step - pad))
    });
    for (tap, z) in depths {
        for (tap_y, y) in rows.clone() {
            // Only a filter, which exists in memory, gives the number of a tap any meaning.
            let (tap, row) =
                ((tap * kernel[1] + tap_y).wrapping_mul(kernel[2]), (image * input[0] + z) * input[1] + y);
            let taps = if dilation[2] == 1 { columns.len().max(1) } else { 1 };
            for (tap_x, x) in columns.clone().take(columns.len() + 1 - taps) {
                visit(tap.wrapping_add(tap_x), row * input[2] + x, taps);
            }
        }
    }
}

/// The sizes of an image, given in either order, with the channels last.
pub fn with_channels_last<D: Extent>(sizes: &[D], channels_first: bool) -> Dims<D> {
    let mut sizes = Dims::from_slice(sizes);
    if channels_first && sizes.len() > 1 {
        sizes[1..].rotate_left(1);
    }
    sizes
}

pub fn extents<D: Extent>(sizes: &[usize]) -> Dims<D> {
    sizes.iter().copied().map(D::of).collect()
}

/// Refuses a gradient that does not have the shape of the result that it belongs to.
pub fn require_gradient_shape(gradient: &[usize], result: &[usize]) -> Result<()> {
    ensure!(gradient == result, "the gradient must have shape {result:?}, got {gradient:?}");
    Ok(())
}

pub fn in_three_axes(list: &[usize], filler: usize) -> [usize; 3] {
    let mut three = [filler; 3];
    three[3 - list.len()..].copy_from_slice(list);
    three
}

pub fn channels_of<D: Extent>(x: &[D]) -> Result<D> {
    x.last().copied().ok_or_else(|| error!(InvalidArgument, "the input cannot be a scalar"))
}

impl AttributeValue for Sliding {
    fn read(attribute: &Attribute) -> Option<Self> {
        let Attribute::Dictionary(entries) = attribute else { return None };
        let list = |name| Vec::<usize>::read(entries.get(name)?);
        let pads =
            if entries.get("pads").is_some() { Some(list("pads")?.as_chunks().0.to_vec()) } else { None };
        Some(Self { strides: list("strides")?, dilations: list("dilations")?, pads }).filter(Self::is_valid)
    }

    fn write(&self) -> Attribute {
        let pads = self.pads.as_ref().map(|pads| ("pads", pads.concat().write()));
        let entries = [("strides", self.strides.write()), ("dilations", self.dilations.write())];
        Attribute::Dictionary(Attributes::from_iter(entries.into_iter().chain(pads)))
    }
}
