//! The gradient of a convolution for its input, which is also a layer: the transposed convolution.
//!
//! The pixels whose coordinates leave the same remainders by the strides are a *phase*. All of them are
//! reached by the same taps, so each phase is an ordinary convolution, and no work is spent on zeros.

use ir::Value;
use kernels::Isa;
use kernels::conv::{self, Filter};
use kernels::gemm::Epilogue;
use kernels::movement::{self, View};
use kernels::packing::Packing;
use kernels::window::Window;
use runtime::{Frame, Kernel};
use tensor::{DType, Result, Shape, Tensor, bail, ensure};

use super::convolution::{Convolve, convolutions, convolve_unpacked, output_shape};
use super::product::Packable;
use super::sliding::{Sliding, Spelled, extents, in_three_axes, require_gradient_shape, with_channels_last};
use crate::framework::layout::{self, offset_of, strides_of};
use crate::framework::operand::{require_rank, sizes};
use crate::{Bind, Builder, Derived, Dim, Dims, Extent, Fact, Primitive, Target, Work};

/// The evenly spaced taps that reach one phase, along one axis.
#[derive(Clone, Copy)]
struct Comb {
    taps: usize,
    last_tap: usize,
    /// From one tap to the next, in the filter.
    spacing: usize,
    /// From one tap to the next, in the gradient.
    dilation: usize,
    /// How far the last tap lies from the start of the window.
    reach: usize,
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

fn combs(kernel: usize, stride: usize, dilation: usize) -> impl Iterator<Item = Comb> {
    let common = greatest_common_divisor(stride, dilation);
    let spacing = (stride / common).min(kernel);
    (0..spacing).map(move |first| {
        let taps = (kernel - first).div_ceil(spacing);
        let last_tap = first + (taps - 1) * spacing;
        Comb { taps, last_tap, spacing, dilation: dilation / common, reach: last_tap * dilation }
    })
}

struct Phase {
    combs: [Comb; 3],
    filter: Filter,
}

impl Phase {
    /// Its taps in reverse order, with the roles of the two channel axes exchanged.
    fn weights(&self, Target { isa, threads }: Target, all: &Tensor) -> Result<Tensor> {
        let Filter { kernel: [depth, height, width], input_channels, output_channels, .. } = self.filter;
        let shape = [depth, height, width, input_channels, output_channels];
        let kernel = in_three_axes(&all.shape()[..all.rank() - 2], 1);
        let mut strides = strides_of(&[kernel[0], kernel[1], kernel[2], output_channels, input_channels]);
        let offset = offset_of(&self.combs.map(|comb| comb.last_tap), &strides);
        strides.iter_mut().zip(&self.combs).for_each(|(stride, comb)| *stride *= -(comb.spacing as isize));
        strides.swap(3, 4);
        let mut own = Tensor::zeros(all.dtype(), &shape)?;
        let (from, to) =
            (View { offset, strides: &strides }, View { offset: 0, strides: &strides_of(&shape) });
        movement::copy(isa, threads, all.dtype().size(), &shape, all.bytes(), from, own.bytes_mut(), to);
        Ok(own)
    }

    /// The convolution that gives this phase, how many of its first outputs lie in the padding, and the
    /// pixel that the next one is.
    fn placement(&self, forward: &Window) -> (Window, [usize; 3], [usize; 3]) {
        let (input, kernel) = (forward.output, self.filter.kernel);
        let mut window = Window { input, kernel, stride: [1; 3], ..*forward };
        let (mut skipped, mut corner) = ([0; 3], [0; 3]);
        for (axis, comb) in self.combs.iter().enumerate() {
            let (stride, pad) = (forward.stride[axis], forward.pad_before[axis]);
            let (lag, remainder) = (comb.reach / stride, comb.reach % stride);
            let steps_to = |edge: usize| (pad + edge).saturating_sub(remainder).div_ceil(stride);
            // A window can start before its input, but not inside it.
            let start = steps_to(0).min(lag);
            window.dilation[axis] = comb.dilation;
            window.pad_before[axis] = lag - start;
            window.output[axis] = steps_to(forward.input[axis]) - start;
            (skipped[axis], corner[axis]) = (steps_to(0) - start, steps_to(0) * stride + remainder - pad);
        }
        (window, skipped, corner)
    }
}

op! {
    /// The gradient for the input, of the given sizes, of a [`Convolve`] whose result has the gradient `x`.
    primitive ff.ConvolveBack(x: T, filter: T, sizes: Index) -> (result: T);
    attrs {
        sliding: Sliding,
        depthwise: bool,
        /// The order of `sizes`, unless they are only the spatial ones.
        channels_first: bool,
    }
}

impl ConvolveBack {
    fn forward(&self) -> Convolve {
        Convolve { sliding: self.sliding.clone(), depthwise: self.depthwise }
    }

    fn shape<D: Extent>(&self, batch: D, inputs: D, sizes: &[D]) -> Result<Dims<D>> {
        let rank = self.sliding.rank();
        if (sizes.len(), rank) == (2, 4) {
            return Ok(Dims::from_slice(&[batch, sizes[0], sizes[1], inputs]));
        }
        ensure!(sizes.len() == rank, "input_sizes must have {rank} entries, got {sizes:?}");
        let mut shape = with_channels_last(sizes, self.channels_first);
        let (Some(batch), Some(inputs)) = (batch.merge(shape[0]), inputs.merge(shape[rank - 1])) else {
            bail!("input_sizes {sizes:?} must have a batch of {batch:?} and {inputs:?} channels")
        };
        (shape[0], shape[rank - 1]) = (batch, inputs);
        Ok(shape)
    }

    fn infer_with(&self, x: &Fact, filter: Option<&[Dim]>, sizes: &Fact, result: &mut Fact) -> Option<()> {
        let rank = self.sliding.rank();
        result.set_rank(rank);
        let batch = x.dims().and_then(|dims| dims.first().copied()).unwrap_or(Dim::UNKNOWN);
        let sizes = sizes.elements().unwrap_or_else(|| Dims::from_elem(Dim::UNKNOWN, rank));
        let shape = self.shape(batch, self.forward().parts(filter?).ok()?.1, &sizes).ok()?;
        shape.iter().all(|dim| dim.is_size()).then(|| result.set_shape(shape))?
    }

    /// For a filter of the right rank. One without elements reaches no phase.
    fn phases(&self, filter: &[usize]) -> Vec<Phase> {
        let Some((kernel, &[inputs, outputs])) = filter.split_last_chunk().filter(|_| !filter.contains(&0))
        else {
            return Vec::new();
        };
        let (kernel, [strides, dilations]) = (in_three_axes(kernel, 1), self.sliding.steps());
        let along = |axis: usize| combs(kernel[axis], strides[axis], dilations[axis]);
        let all = along(0).flat_map(|z| along(1).flat_map(move |y| along(2).map(move |x| [z, y, x])));
        let groups = if self.depthwise { inputs } else { 1 };
        let filter = |kernel| Filter { kernel, input_channels: outputs, output_channels: inputs, groups };
        all.map(|combs| Phase { combs, filter: filter(combs.map(|comb| comb.taps)) }).collect()
    }

    /// Interleaves what `convolve` gives for each phase. Pixels that no tap reaches get the bias, or zero.
    fn run(
        &self,
        frame: &Frame,
        isa: Isa,
        filter: &[usize],
        phases: &[Phase],
        bias: Option<&Tensor>,
        convolve: &dyn Fn(usize, &Window) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let x = require_rank(frame.input(0), self.sliding.rank(), "out_backprop")?;
        let requested = sizes(require_rank(frame.input(frame.input_count() - 1), 1, "input_sizes")?)?;
        let (kernel, inputs, outputs) = self.forward().parts(filter)?;
        let shape = self.shape(x.shape()[0], inputs, &requested)?;
        tensor::element_count(&shape)?;
        require_gradient_shape(x.shape(), &self.sliding.result_shape(&shape, kernel, outputs)?)?;
        let forward = self.sliding.window(&shape, kernel)?;
        if let ([phase], [1, 1, 1]) = (phases, forward.stride)
            && let (window, [0, 0, 0], _) = phase.placement(&forward)
        {
            return convolve(0, &window)?.reshape(&shape);
        }

        let [depth, height, width] = forward.input;
        let mut out = frame.allocate(x.dtype(), &[forward.batch, depth, height, width, inputs])?;
        let (dense, len) = (strides_of(out.shape()), out.len());
        match bias {
            _ if len == 0 => return out.reshape(&shape),
            _ if phases.len() == usize::product(&forward.stride) => {}
            None => out.bytes_mut().fill(0),
            Some(bias) => {
                let pixels = out.bytes_mut().chunks_exact_mut(bias.bytes().len());
                pixels.for_each(|pixel| pixel.copy_from_slice(bias.bytes()));
            }
        }
        let mut spread = dense.clone();
        (0..3).for_each(|axis| spread[axis + 1] *= forward.stride[axis].min(forward.input[axis]) as isize);
        for (index, phase) in phases.iter().enumerate() {
            let (window, skipped, corner) = phase.placement(&forward);
            let mut size = output_shape(&window, &phase.filter);
            let (part, strides) = (convolve(index, &window)?, strides_of(&size));
            (0..3).for_each(|axis| size[axis + 1] -= skipped[axis]);
            if !size.contains(&0) {
                let from = View { offset: offset_of(&skipped, &strides[1..]), strides: &strides };
                let to = View { offset: offset_of(&corner, &dense[1..]), strides: &spread };
                layout::copy(frame, isa, &size, &part, from, &mut out, to);
            }
            frame.release(part);
        }
        out.reshape(&shape)
    }
}

impl Primitive for ConvolveBack {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        self.infer_with(operands[0], operands[1].dims(), operands[2], &mut results[0])
    }

    fn work(&self, operands: &[tensor::Shape], results: &[tensor::Shape]) -> Option<Work> {
        Work::vector(results, Work::elements(operands.get(1)?).isqrt())
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (x, filter) =
                (frame.input(0), require_rank(frame.input(1), self.sliding.rank(), "the filter")?);
            let (phases, target) = (self.phases(filter.shape()), Target { isa, threads: frame.threads });
            frame.finish(self.run(frame, isa, filter.shape(), &phases, None, &|index, window| {
                let phase = &phases[index];
                convolve_unpacked(frame, isa, window, &phase.filter, x, &phase.weights(target, filter)?)
            })?)
        }))
    }
}

/// Where each phase's packed weights start, and where the last ones end.
fn packed_starts(isa: Isa, phases: &[Phase]) -> Vec<usize> {
    let mut starts = vec![0];
    phases
        .iter()
        .for_each(|phase| starts.push(starts[starts.len() - 1] + conv::packed_len(isa, &phase.filter)));
    starts
}

impl Packable for ConvolveBack {
    type Packed = PackedConvolveBack;

    fn packed(&self, _: &Fact, weights: &[usize]) -> Option<(PackedConvolveBack, Shape)> {
        let (_, inputs, _) = self.forward().parts(weights).ok().filter(|_| !weights.contains(&0))?;
        let Self { sliding, depthwise, channels_first } = self.clone();
        let packed = PackedConvolveBack { sliding, depthwise, channels_first, filter: weights.into() };
        Some((packed, Shape::from_slice(&[inputs])))
    }

    fn pack(
        &self,
        _: &Self::Packed,
        weights: &Tensor,
        scale: Option<&[f32]>,
        target: Target,
    ) -> Result<Tensor> {
        let phases = self.phases(weights.shape());
        let starts = packed_starts(target.isa, &phases);
        let mut packed = Tensor::zeros(DType::F32, &[starts[phases.len()]])?;
        for (phase, ends) in phases.iter().zip(starts.windows(2)) {
            let (own, out) = (phase.weights(target, weights)?, &mut packed.values_mut()?[ends[0]..ends[1]]);
            conv::pack(target.isa, target.threads, &phase.filter, own.values()?, scale, out);
        }
        Ok(packed)
    }
}

op! {
    /// A [`ConvolveBack`] with a packed filter for each phase, and a bias.
    primitive ff.PackedConvolveBack(x: float32, weights: float32, bias: float32, sizes: Index)
        -> (result: float32);
    attrs { sliding: Sliding, depthwise: bool, channels_first: bool, filter: Vec<usize> }
}

impl PackedConvolveBack {
    fn unpacked(&self) -> ConvolveBack {
        let Self { depthwise, channels_first, .. } = *self;
        ConvolveBack { sliding: self.sliding.clone(), depthwise, channels_first }
    }
}

impl Primitive for PackedConvolveBack {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        self.unpacked().infer_with(operands[0], Some(&extents(&self.filter)), operands[3], &mut results[0])
    }

    fn work(&self, operands: &[tensor::Shape], results: &[tensor::Shape]) -> Option<Work> {
        Work::vector(results, Work::elements(operands.get(1)?).isqrt())
    }

    fn derived(&self) -> Result<Vec<(usize, Derived)>> {
        let op = self.unpacked();
        op.forward().parts(&self.filter)?;
        let filters = op.phases(&self.filter).iter().map(|phase| phase.filter).collect();
        Ok(vec![(1, Derived::Packed(Packing { filters, winograd: None }))])
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        let op = self.unpacked();
        let (_, channels, _) = op.forward().parts(&self.filter)?;
        let phases = op.phases(&self.filter);
        let starts = packed_starts(isa, &phases);
        Ok(Kernel::new(move |frame| {
            let (x, weights, bias) = (frame.input(0).values()?, frame.input(1).values()?, frame.input(2));
            let is_packed = (weights.len(), bias.len()) == (starts[phases.len()], channels);
            ensure!(is_packed, "the weights were not packed for {isa}");
            let epilogue = Epilogue { bias: Some(bias.values()?), ..Epilogue::default() };
            frame.finish(op.run(frame, isa, &self.filter, &phases, Some(bias), &|index, window| {
                let (filter, weights) = (&phases[index].filter, &weights[starts[index]..starts[index + 1]]);
                let mut out = frame.allocate(DType::F32, &output_shape(window, filter))?;
                conv::convolve(isa, frame.threads, window, filter, x, weights, &epilogue, out.values_mut()?);
                Ok(out)
            })?)
        }))
    }
}

/// The operands are the input's sizes, the filter and the result's gradient.
fn for_input(b: &mut Builder, spelled: &Spelled, operands: [Value; 3], depthwise: bool) -> Result<Value> {
    let [sizes, filter, gradient] = operands;
    let op = ConvolveBack {
        sliding: spelled.sliding()?,
        depthwise,
        channels_first: spelled.has_channels_first()?,
    };
    spelled.channels_last(b, gradient, |b, x| {
        b.widened(&[x, filter], |b, wide| b.op(op, &[wide[0], wide[1], sizes]))
    })
}

convolutions! {
    Conv2DBackpropInput(input_sizes: int32, filter: T, out_backprop: T): "NHWC", for_input, depthwise = false;
    Conv3DBackpropInputV2(input_sizes: Tshape, filter: T, out_backprop: T):
        "NDHWC", for_input, depthwise = false;
    DepthwiseConv2dNativeBackpropInput(input_sizes: int32, filter: T, out_backprop: T):
        "NHWC", for_input, depthwise = true;
}

family! {
    ConvolveBack, PackedConvolveBack, Conv2DBackpropInput, Conv3DBackpropInputV2, DepthwiseConv2dNativeBackpropInput,
}
