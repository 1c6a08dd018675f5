//! Convolutions: plain, grouped and depthwise, in two and three dimensions.

use ir::{Attributes, Value};
use kernels::conv::{self, Filter, Rounded, Winograd};
use kernels::gemm::{Epilogue, Matrix};
use kernels::packing::Packing;
use kernels::tile::Step;
use kernels::window::Window;
use kernels::{Isa, Threads};
use runtime::{Frame, Kernel};
use tensor::{DType, Result, Shape, Tensor, bail, ensure, error};

use super::contraction;
use super::join::{ConcatV2, padded_with_zeros};
use super::patches::patches;
use super::product::{self, Finisher, Packable};
use super::reduction::Prod;
use super::shape::{self, Reshape};
use super::slice::Slice;
use super::sliding::{Sliding, Spelled, channels_of, extents, in_three_axes};
use crate::{Bind, Builder, Declaration, Derived, Dim, Dims, Extent, Fact, Primitive, Target, Values, Work};

op! {
    /// The filter has the spatial axes, a group's input channels, and all output channels. A depthwise one
    /// ends in all input channels and the outputs of each.
    primitive ff.Convolve(x: T, filter: T) -> (result: T);
    attrs { sliding: Sliding, depthwise: bool }
}

impl Convolve {
    /// The filter's spatial axes, its input channels and the result's channels.
    pub(super) fn parts<'a, D: Extent>(&self, filter: &'a [D]) -> Result<(&'a [D], D, D)> {
        match filter.split_last_chunk().filter(|_| filter.len() == self.sliding.rank()) {
            Some((kernel, &[inputs, outputs])) => {
                Ok((kernel, inputs, if self.depthwise { inputs.times(outputs) } else { outputs }))
            }
            None => Err(error!(
                InvalidArgument,
                "the filter must have rank {}, got shape {filter:?}",
                self.sliding.rank()
            )),
        }
    }

    fn with_packed_filter(&self, channels: usize, filter: &[usize]) -> Result<PackedConvolve> {
        let (kernel, inputs, outputs) = self.parts(filter)?;
        let groups = if self.depthwise { inputs } else { channels.checked_div(inputs).unwrap_or(0) };
        let fits = groups > 0
            && outputs % groups == 0
            && channels == if self.depthwise { inputs } else { groups * inputs };
        ensure!(
            fits && !kernel.contains(&0),
            "a filter of shape {filter:?} cannot take an input of {channels} channels"
        );
        Ok(PackedConvolve {
            sliding: self.sliding.clone(),
            kernel: kernel.into(),
            inputs: channels,
            outputs,
            groups,
            likely_size: Vec::new(),
            bf16: false,
            epilogue: Vec::new(),
        })
    }

    /// The sliding and the input that save a padding with zeros.
    fn without_padding(&self, b: &Builder, x: Value) -> Option<(Sliding, Value)> {
        let (source, margins) = padded_with_zeros(b, x, self.sliding.rank())?;
        Some((self.sliding.with_margins(&margins)?, source))
    }
}

impl Primitive for Convolve {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(self.sliding.rank());
        let (kernel, _, outputs) = self.parts(operands[1].dims()?).ok()?;
        let x = operands[0].shape.clone().or_else(|| results[0].shape.clone())?;
        results[0].set_shape(self.sliding.result_shape(&x, kernel, outputs).ok()?)
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let Some((sliding, x)) = self.without_padding(b, operands[0]) else { return Ok(None) };
        b.op_results(Self { sliding, depthwise: self.depthwise }, &[x, operands[1]]).map(Some)
    }

    fn work(&self, operands: &[tensor::Shape], results: &[tensor::Shape]) -> Option<Work> {
        Work::vector(results, Work::elements(operands.get(1)?.split_last()?.1).saturating_mul(2))
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (x, weights) = (frame.input(0), frame.input(1));
            let op = self.with_packed_filter(channels_of(x.shape())?, weights.shape())?;
            let (shape, window) = (op.shape(x.shape())?, op.sliding.window(x.shape(), &op.kernel)?);
            frame.finish(convolve_unpacked(frame, isa, &window, &op.filter(), x, weights)?.reshape(&shape)?)
        }))
    }
}

/// The shape of a convolution's result, with three spatial axes.
pub(super) fn output_shape(window: &Window, filter: &Filter) -> [usize; 5] {
    let [depth, height, width] = window.output;
    [window.batch, depth, height, width, filter.output_channels]
}

/// Types that the matrix engine does not have are multiplied as a matrix of patches.
pub(super) fn convolve_unpacked(
    frame: &Frame,
    isa: Isa,
    window: &Window,
    filter: &Filter,
    x: &Tensor,
    weights: &Tensor,
) -> Result<Tensor> {
    if x.dtype() != DType::F32 {
        let Filter { input_channels: inputs, output_channels: outputs, groups, .. } = *filter;
        let patches = patches(frame, window, x)?;
        let (pixels, taps) = (patches.shape()[0], patches.shape()[1]);
        let patches = patches.reshape(&[pixels, taps, groups, inputs])?;
        let weights = weights.clone().reshape(&[taps, inputs, groups, outputs / groups])?;
        let product = contraction::evaluate(frame, isa, "ptgi,tigo->pgo", [&patches, &weights]);
        frame.release(patches);
        return product;
    }
    let mut out = frame.allocate(DType::F32, &output_shape(window, filter))?;
    let mut packed = frame.allocate(DType::F32, &[conv::packed_len(isa, filter)])?;
    conv::pack(isa, frame.threads, filter, weights.values()?, None, packed.values_mut()?);
    let (x, weights) = (x.values()?, packed.values()?);
    conv::convolve(isa, frame.threads, window, filter, x, weights, &Epilogue::default(), out.values_mut()?);
    frame.release(packed);
    Ok(out)
}

impl Packable for Convolve {
    type Packed = PackedConvolve;

    fn packed(&self, x: &Fact, weights: &[usize]) -> Option<(PackedConvolve, Shape)> {
        let mut packed = self.with_packed_filter(x.dims()?.last()?.known()?, weights).ok()?;
        packed.likely_size = packed.shape(x.dims()?).map_or(Vec::new(), |shape| likely_size(&shape));
        let channels = Shape::from_slice(&[packed.outputs]);
        Some((packed, channels))
    }

    /// Winograd's algorithm never pays for a single pixel.
    fn compact(packed: &mut PackedConvolve) {
        packed.likely_size.clear();
    }

    fn round(packed: &mut PackedConvolve, isa: Isa) {
        let (filter, size) = (packed.filter(), in_three_axes(&packed.likely_size, 1));
        let winograd = Winograd::choose(isa, &filter, packed.sliding.steps(), size);
        packed.bf16 =
            Rounded::new(isa, &filter).is_some() && !winograd.is_some_and(|way| way.halves_the_cost(size));
    }

    fn pack(
        &self,
        op: &PackedConvolve,
        weights: &Tensor,
        scale: Option<&[f32]>,
        target: Target,
    ) -> Result<Tensor> {
        let Target { isa, threads } = target;
        let Convolver { filter, direct_len, winograd, rounded, len, .. } = Convolver::new(op, isa)?;
        if let Some(way) = rounded {
            let matrix = Matrix::row_major(weights.values()?, weights.len() / op.outputs, op.outputs);
            return product::pack_rounded(&way, threads, matrix, scale);
        }
        let mut packed = Tensor::zeros(DType::F32, &[len])?;
        let (direct, transformed) = packed.values_mut()?.split_at_mut(direct_len);
        conv::pack(isa, threads, &filter, weights.values()?, scale, direct);
        if let Some(winograd) = winograd {
            winograd.pack(threads, weights.values()?, scale, transformed);
        }
        Ok(packed)
    }
}

/// The spatial axes of a result. Those known only at run time are taken to be of moderate size.
fn likely_size(shape: &[Dim]) -> Vec<usize> {
    let axes = &shape[1..shape.len() - 1];
    let guess = if axes.iter().filter(|dim| dim.known() != Some(1)).count() > 1 { 24 } else { 120 };
    axes.iter().map(|dim| dim.known().unwrap_or(guess)).collect()
}

op! {
    /// A convolution with a packed filter. See [`product`] for the other operands.
    primitive ff.PackedConvolve(x: float32, weights: float32, bias: float32, inputs: [Types]) -> (result: R);
    attrs {
        sliding: Sliding,
        kernel: Vec<usize>,
        inputs: usize,
        outputs: usize,
        groups: usize,
        /// The spatial size of the result that the algorithm is chosen for. Other sizes work too.
        likely_size: Vec<usize>,
        bf16: bool = false,
        epilogue: Vec<Step>,
    }
}

impl PackedConvolve {
    pub(super) fn filter(&self) -> Filter {
        let (kernel, groups) = (in_three_axes(&self.kernel, 1), self.groups);
        Filter { kernel, input_channels: self.inputs / groups, output_channels: self.outputs, groups }
    }

    /// Refuses attributes that do not suit each other.
    pub(super) fn packing(&self) -> Result<Packing> {
        let is_valid =
            [self.inputs, self.outputs].iter().all(|channels| channels.checked_rem(self.groups) == Some(0))
                && self.kernel.len() + 2 == self.sliding.rank()
                && self.likely_size.len() <= self.kernel.len();
        ensure!(is_valid, "the kernel or the groups do not suit the other attributes");
        let winograd = Some((self.sliding.steps(), in_three_axes(&self.likely_size, 1)));
        Ok(Packing { filters: vec![self.filter()], winograd })
    }

    /// The arithmetic operations for each element of the result.
    pub(super) fn operations(&self) -> usize {
        Work::elements(&[2, Work::elements(&self.kernel), self.inputs / self.groups.max(1)])
    }

    pub fn shape<D: Extent>(&self, x: &[D]) -> Result<Dims<D>> {
        let shape = self.sliding.result_shape(x, &extents(&self.kernel), D::of(self.outputs))?;
        ensure!(
            channels_of(x)?.merge(D::of(self.inputs)).is_some(),
            "the input must have {} channels, got shape {x:?}",
            self.inputs
        );
        Ok(shape)
    }
}

impl Primitive for PackedConvolve {
    fn result_types(attributes: &Attributes, operands: &[DType]) -> Result<Vec<DType>> {
        product::result_types(&Self::read(attributes)?.epilogue, operands)
    }

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(product::result_shape(
            &self.epilogue,
            self.shape(operands[0].dims()?).ok()?,
            operands,
        )?)
    }

    fn work(&self, _: &[tensor::Shape], results: &[tensor::Shape]) -> Option<Work> {
        Work::vector(results, self.operations())
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        product::by_rows(&self.epilogue, operands, self.sliding.rank())
    }

    fn derived(&self) -> Result<Vec<(usize, Derived)>> {
        Ok(vec![(1, Derived::Packed(self.packing()?))])
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let (convolver, finisher) =
            (Convolver::new(&self, cx.isa)?, Finisher::new(self.epilogue.clone(), cx)?);
        Ok(Kernel::new(move |frame| {
            let (x, weights) = (frame.input(0), convolver.weights(frame.input(1))?);
            let shape = self.shape(x.shape())?;
            let (window, x) = (self.sliding.window(x.shape(), &self.kernel)?, x.values()?);
            convolver.filter.check_room(x.len())?;
            frame.finish(finisher.run(frame, &shape, 1, |epilogue, out| {
                convolver.run(frame.threads, &window, x, weights, epilogue, out);
            })?)
        }))
    }
}

/// The algorithms of a [`PackedConvolve`]. The weights of the direct one come first.
pub(super) struct Convolver {
    isa: Isa,
    filter: Filter,
    winograd: Option<Winograd>,
    /// Takes the place of both others.
    rounded: Option<Rounded>,
    direct_len: usize,
    len: usize,
}

impl Convolver {
    pub fn new(op: &PackedConvolve, isa: Isa) -> Result<Self> {
        let (Packing { winograd, .. }, filter) = (op.packing()?, op.filter());
        let rounded = product::rounded(op.bf16, isa, &filter)?;
        let winograd = winograd
            .filter(|_| !op.bf16)
            .and_then(|(steps, size)| Winograd::choose(isa, &filter, steps, size));
        let direct_len = rounded.map_or_else(|| conv::packed_len(isa, &filter), |way| way.packed_len());
        let len = direct_len + winograd.as_ref().map_or(0, Winograd::packed_len);
        Ok(Self { isa, filter, winograd, rounded, direct_len, len })
    }

    pub fn is_direct(&self) -> bool {
        self.winograd.is_none()
    }

    /// It takes the same weights, and uses only the direct ones.
    pub fn into_direct(self) -> Self {
        Self { winograd: None, ..self }
    }

    pub fn weights<'a>(&self, packed: &'a Tensor) -> Result<&'a [f32]> {
        ensure!(packed.len() == self.len, "the weights were not packed for {}", self.isa);
        packed.values()
    }

    pub fn run(
        &self,
        threads: Threads,
        window: &Window,
        x: &[f32],
        weights: &[f32],
        epilogue: &Epilogue,
        out: &mut [f32],
    ) {
        if let Some(way) = &self.rounded {
            return way.convolve(threads, window, x, weights, epilogue, out);
        }
        let (direct, transformed) = weights.split_at(self.direct_len);
        match self.winograd.as_ref().filter(|way| way.pays(window)) {
            Some(way) => way.convolve(threads, window, x, [direct, transformed], epilogue, out),
            None => conv::convolve(self.isa, threads, window, &self.filter, x, direct, epilogue, out),
        }
    }
}

/// Declares ops with a convolution's attributes, each with its default format and the function that builds it.
macro_rules! convolutions {
    ($(
        $name:ident($($operand:ident: $type:ident),*): $format:literal, $build:ident, depthwise = $depthwise:literal;
    )*) => {formulas! {$(
        $name($($operand: $type),*) -> (output: T)
            attrs {
                strides: Vec<usize>,
                padding: String,
                explicit_paddings: Vec<usize> = Vec::new(),
                data_format: String = $format.into(),
                dilations: Vec<usize> = vec![1; $format.len()],
            }
            hints { use_cudnn_on_gpu } = |op, b| {
            let $name { strides, padding, explicit_paddings, data_format, dilations } = op;
            let dilations = Some(&dilations[..]);
            let spelled = Spelled { data_format, strides, dilations, padding, explicit_paddings };
            $build(b, &spelled, [$($operand),*], $depthwise)
        };
    )*}};
}

pub(super) use convolutions;

convolutions! {
    Conv2D(input: T, filter: T): "NHWC", convolve, depthwise = false;
    Conv3D(input: T, filter: T): "NDHWC", convolve, depthwise = false;
    DepthwiseConv2dNative(input: T, filter: T): "NHWC", convolve, depthwise = true;
}

formulas! {
    /// Has two or three spatial axes, as its strides tell, after any number of batch axes.
    Conv(input: T, filter: T) -> (output: T)
        attrs {
            strides: Vec<usize>,
            padding: String,
            explicit_paddings: Vec<usize> = Vec::new(),
            data_format: String = "CHANNELS_LAST".into(),
            dilations: Vec<usize> = Vec::new(),
            batch_dims: usize = 1,
            groups: i64 = 1,
        } = |op, b| {
        let Conv { strides, padding, explicit_paddings, data_format, dilations, batch_dims, groups } = op;
        ensure!(*groups == 1, Unimplemented, "groups = {groups} is not supported");
        let data_format = match (data_format.as_str(), strides.len()) {
            ("CHANNELS_LAST", 4) => "NHWC",
            ("CHANNELS_LAST", 5) => "NDHWC",
            ("CHANNELS_FIRST", 4) => "NCHW",
            ("CHANNELS_FIRST", 5) => "NCDHW",
            _ => bail!("there is no convolution in format {data_format} with strides {strides:?}"),
        };
        let dilations = Some(&dilations[..]).filter(|list| !list.is_empty());
        let spelled = Spelled { data_format, strides, dilations, padding, explicit_paddings };
        with_one_batch_axis(b, input, *batch_dims as i64, |b, x| convolve(b, &spelled, [x, filter], false))
    };
}

fn with_one_batch_axis(
    b: &mut Builder,
    x: Value,
    batch_axes: i64,
    body: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    if batch_axes == 1 {
        return body(b, x);
    }
    let sizes = |b: &mut Builder, x, first, count| {
        let shape = b.op(shape::Shape { out_type: DType::I64 }, &[x])?;
        let operands = [shape, b.integers(&[first])?, b.integers(&[count])?];
        b.op(Slice {}, &operands)
    };
    let (batch, zero) = (sizes(b, x, 0, batch_axes)?, b.integer(0));
    let rebatch = |b: &mut Builder, x, old_axes, new| {
        let image = sizes(b, x, old_axes, -1)?;
        let shape = b.op(ConcatV2 {}, &[new, image, zero])?;
        b.op(Reshape {}, &[x, shape])
    };
    let count = b.op(Prod { keep_dims: true }, &[batch, zero])?;
    let x = rebatch(b, x, batch_axes, count)?;
    let y = body(b, x)?;
    rebatch(b, y, 1, batch)
}

pub(super) fn convolve(
    b: &mut Builder,
    spelled: &Spelled,
    [x, filter]: [Value; 2],
    depthwise: bool,
) -> Result<Value> {
    let op = Convolve { sliding: spelled.sliding()?, depthwise };
    spelled.channels_last(b, x, |b, x| b.widened(&[x, filter], |b, operands| b.op(op, operands)))
}

family!(Convolve, PackedConvolve, Conv2D, Conv3D, DepthwiseConv2dNative, Conv);
