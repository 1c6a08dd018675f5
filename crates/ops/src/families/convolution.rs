//! Convolutions: plain, grouped and depthwise, in two and three dimensions.

use ir::{Attributes, Value};
use kernels::conv::{self, Filter};
use kernels::gemm::Epilogue;
use kernels::tile::Step;
use runtime::Kernel;
use tensor::{DType, Result, Shape, Tensor, ensure, error};

use super::join::{PadV2, margins};
use super::product::{self, Finisher, Packable};
use super::sliding::{Sliding, Spelled, channels_of, in_three_axes};
use crate::{Bind, Builder, Declaration, Dims, Extent, Fact, Primitive, Target, Values};

op! {
    /// The filter has the spatial axes, a group's input channels, and all output channels. A depthwise one
    /// ends in all input channels and the outputs of each.
    primitive ff.Convolve(x: T, filter: T) -> (result: T);
    attrs { sliding: Sliding, depthwise: bool }
}

impl Convolve {
    /// The filter's spatial axes, its input channels and the result's channels.
    fn parts<'a, D: Extent>(&self, filter: &'a [D]) -> Result<(&'a [D], D, D)> {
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
            epilogue: Vec::new(),
        })
    }

    /// The sliding and the input that save a padding with zeros.
    fn without_padding(&self, b: &Builder, x: Value) -> Option<(Sliding, Value)> {
        let (_, operands) = b.producer::<PadV2>(x)?;
        b.fact(operands[2])
            .constant()
            .filter(|filler| filler.rank() == 0 && filler.bytes().iter().all(|&byte| byte == 0))?;
        let margins = margins(b.fact(operands[1]).constant()?, self.sliding.rank()).ok()?;
        Some((self.sliding.with_margins(&margins)?, operands[0]))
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

    fn bind(self, &Bind { isa, operand_types, .. }: &Bind) -> Result<Kernel> {
        ensure!(
            operand_types[0] == DType::F32,
            Unimplemented,
            "a convolution of {} is not supported",
            operand_types[0]
        );
        Ok(Kernel::new(move |frame| {
            let (x, weights) = (frame.input(0), frame.input(1));
            let op = self.with_packed_filter(channels_of(x.shape())?, weights.shape())?;
            let mut out = frame.allocate(DType::F32, &op.shape(x.shape())?)?;
            let (window, filter) = (op.sliding.window(x.shape(), &op.kernel)?, op.filter());
            let mut packed = frame.allocate(DType::F32, &[conv::packed_len(isa, &filter)])?;
            conv::pack(isa, frame.threads, &filter, weights.values()?, None, packed.values_mut()?);
            let epilogue = Epilogue::default();
            conv::convolve(
                isa,
                frame.threads,
                &window,
                &filter,
                x.values()?,
                packed.values()?,
                &epilogue,
                out.values_mut()?,
            );
            frame.release(packed);
            frame.finish(out)
        }))
    }
}

impl Packable for Convolve {
    type Packed = PackedConvolve;

    fn packed(&self, x: &Fact, weights: &[usize]) -> Option<(PackedConvolve, Shape)> {
        let packed = self.with_packed_filter(x.dims()?.last()?.known()?, weights).ok()?;
        let channels = Shape::from_slice(&[packed.outputs]);
        Some((packed, channels))
    }

    fn pack(
        &self,
        op: &PackedConvolve,
        weights: &Tensor,
        scale: Option<&[f32]>,
        target: Target,
    ) -> Result<Tensor> {
        let mut packed = Tensor::zeros(DType::F32, &[conv::packed_len(target.isa, &op.filter())])?;
        conv::pack(target.isa, target.threads, &op.filter(), weights.values()?, scale, packed.values_mut()?);
        Ok(packed)
    }
}

op! {
    /// A convolution with a packed filter. See [`product`] for the other operands.
    primitive ff.PackedConvolve(x: float32, weights: float32, bias: float32, inputs: [Types]) -> (result: R);
    attrs { sliding: Sliding, kernel: Vec<usize>, inputs: usize, outputs: usize, groups: usize, epilogue: Vec<Step> }
}

impl PackedConvolve {
    fn filter(&self) -> Filter {
        let (kernel, groups) = (in_three_axes(&self.kernel, 1), self.groups);
        Filter { kernel, input_channels: self.inputs / groups, output_channels: self.outputs, groups }
    }

    fn shape<D: Extent>(&self, x: &[D]) -> Result<Dims<D>> {
        let kernel: Dims<D> = self.kernel.iter().map(|&size| D::of(size)).collect();
        let shape = self.sliding.result_shape(x, &kernel, D::of(self.outputs))?;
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

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let divides = |channels: usize| channels.checked_rem(self.groups) == Some(0);
        let is_valid =
            divides(self.inputs) && divides(self.outputs) && self.kernel.len() + 2 == self.sliding.rank();
        ensure!(is_valid, "the kernel or the groups do not suit the other attributes");
        let (isa, filter, finisher) = (cx.isa, self.filter(), Finisher::new(self.epilogue.clone(), cx)?);
        let packed_len = conv::packed_len(isa, &filter);
        Ok(Kernel::new(move |frame| {
            let (x, weights) = (frame.input(0), frame.input(1).values()?);
            ensure!(weights.len() == packed_len, "the weights were not packed for {isa}");
            let shape = self.shape(x.shape())?;
            let (window, x) = (self.sliding.window(x.shape(), &self.kernel)?, x.values()?);
            frame.finish(finisher.run(frame, &shape, 1, |epilogue, out| {
                conv::convolve(isa, frame.threads, &window, &filter, x, weights, epilogue, out);
            })?)
        }))
    }
}

macro_rules! convolutions {
    ($($name:ident: $format:literal, depthwise = $depthwise:literal;)*) => {formulas! {$(
        $name(input: T, filter: T) -> (output: T)
            attrs {
                strides: Vec<usize>,
                padding: String,
                explicit_paddings: Vec<usize> = Vec::new(),
                data_format: String = $format.into(),
                dilations: Vec<usize> = vec![1; $format.len()],
            }
            hints { use_cudnn_on_gpu } = |op, b| {
            let $name { strides, padding, explicit_paddings, data_format, dilations } = op;
            let spelled = Spelled { data_format, strides, dilations: Some(dilations), padding, explicit_paddings };
            convolve(b, &spelled, [input, filter], $depthwise)
        };
    )*}};
}

convolutions! {
    Conv2D: "NHWC", depthwise = false;
    Conv3D: "NDHWC", depthwise = false;
    DepthwiseConv2dNative: "NHWC", depthwise = true;
}

fn convolve(b: &mut Builder, spelled: &Spelled, [x, filter]: [Value; 2], depthwise: bool) -> Result<Value> {
    let op = Convolve { sliding: spelled.sliding()?, depthwise };
    spelled.channels_last(b, x, |b, x| b.widened(&[x, filter], |b, operands| b.op(op, operands)))
}

family!(Convolve, PackedConvolve, Conv2D, Conv3D, DepthwiseConv2dNative);
