//! Convolutions and poolings that follow each other, as one op that takes an image through all in bands.

use ir::{Attribute, Attributes};
use kernels::conv::bands::{Band, Bands, Layer};
use kernels::gemm::Epilogue;
use kernels::pooling::{self, Pooling};
use kernels::tile::{self, Program};
use kernels::window::Window;
use kernels::{Block, Isa, Threads};
use runtime::{Frame, Kernel};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tensor::{DType, Result, Shape, Tensor, ensure, error};

use super::convolution::{Convolver, PackedConvolve};
use super::elementwise::Fused;
use super::pooling::Pool;
use super::product::Stages;
use super::sliding::channels_of;
use crate::{AttributeValue, Bind, Declaration, Derived, Dims, Extent, Fact, Primitive, Work};

op! {
    /// Each stage works on the result of the one before, and takes its other operands from `inputs` in turn.
    primitive ff.Layers(x: T, inputs: [Types]) -> (result: float32);
    attrs { stages: Vec<Stage> }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Stage {
    /// Only first, and on no other input.
    Map(Fused),
    /// Takes weights and a bias. The last stage may also take a residual.
    Convolve(PackedConvolve),
    Pool(Pool),
}

/// The op's name and its attributes.
impl AttributeValue for Stage {
    fn read(attribute: &Attribute) -> Option<Self> {
        let [name, Attribute::Dictionary(attributes)] = attribute.as_array()? else { return None };
        Self::of(&String::read(name)?, attributes)
    }

    fn write(&self) -> Attribute {
        let (name, attributes) = match self {
            Self::Map(op) => (Fused::NAME, op.write()),
            Self::Convolve(op) => (PackedConvolve::NAME, op.write()),
            Self::Pool(op) => (Pool::NAME, op.write()),
        };
        Attribute::Array([name.to_owned().write(), Attribute::Dictionary(attributes)].into_iter().collect())
    }
}

impl Stage {
    pub fn of(name: &str, attributes: &Attributes) -> Option<Self> {
        match name {
            Fused::NAME => Fused::read(attributes).ok().map(Self::Map),
            PackedConvolve::NAME => PackedConvolve::read(attributes).ok().map(Self::Convolve),
            Pool::NAME => Pool::read(attributes).ok().map(Self::Pool),
            _ => None,
        }
    }

    /// Whether it can run in bands, on an `x` of this type and with or without a further input of its epilogue.
    pub fn suits(&self, isa: Isa, x: DType, has_residual: bool) -> bool {
        // Bands cannot use Winograd's algorithm, whose bits would depend on where they start.
        let is_direct = |op| Convolver::new(op, isa).is_ok_and(|convolver| convolver.is_direct());
        !matches!(self, Self::Convolve(op) if !is_direct(op)) && self.prepare(isa, x, has_residual).is_ok()
    }

    /// The rows in its window.
    pub fn height(&self) -> usize {
        match self {
            Self::Convolve(PackedConvolve { kernel, .. }) | Self::Pool(Pool { kernel, .. }) => kernel[0],
            Self::Map(_) => 1,
        }
    }

    fn shape<D: Extent>(&self, x: &[D]) -> Result<Dims<D>> {
        ensure!(x.len() == 4, "the input must have rank 4, got shape {x:?}");
        match self {
            Self::Map(_) => Ok(x.into()),
            Self::Convolve(op) => op.shape(x),
            Self::Pool(op) => op.shape(x),
        }
    }

    /// The arithmetic operations for each element of the result.
    fn operations(&self) -> usize {
        match self {
            Self::Map(op) => 4 * op.steps.len(),
            Self::Convolve(op) => op.operations(),
            Self::Pool(op) => Work::elements(&op.kernel).saturating_mul(2),
        }
    }

    /// The layer for an input that [`Self::shape`] accepts. A map reads the op's operand by itself.
    fn layer(&self, x: &[usize], result: &[usize]) -> Result<Layer> {
        let (window, inputs) = match self {
            Self::Convolve(PackedConvolve { sliding, kernel, .. })
            | Self::Pool(Pool { sliding, kernel, .. }) => (sliding.window(x, kernel)?, channels_of(x)?),
            Self::Map(_) => {
                let (input, [kernel, stride, dilation]) = ([1, x[1], x[2]], [[1; 3]; 3]);
                (
                    Window {
                        batch: x[0],
                        input,
                        kernel,
                        stride,
                        dilation,
                        pad_before: [0; 3],
                        output: input,
                    },
                    0,
                )
            }
        };
        Ok(Layer { window, channels: [inputs, channels_of(result)?], operations: self.operations() })
    }

    fn prepare(&self, isa: Isa, x: DType, has_residual: bool) -> Result<Prepared> {
        let prepared = match self {
            Self::Map(Fused { steps }) => {
                let kernel = tile::Kernel::new(&Program { inputs: vec![x], steps: steps.clone() }, isa)?;
                (kernel.suits_ranges() && !has_residual).then(|| Prepared::Map(kernel))
            }
            Self::Convolve(op) => {
                let (convolver, stages) =
                    (Convolver::new(op, isa)?.into_direct(), Stages::of(&op.epilogue, has_residual, isa)?);
                let suits = x == DType::F32 && op.kernel.len() == 2;
                stages.filter(|_| suits).map(|stages| Prepared::Convolve(Box::new(convolver), stages))
            }
            Self::Pool(op) => (x == DType::F32 && op.kernel.len() == 2 && op.depth == 1 && !has_residual)
                .then_some(Prepared::Pool(if op.average { Pooling::Average } else { Pooling::Max })),
        };
        prepared.ok_or_else(|| error!(InvalidArgument, "a stage cannot run in bands"))
    }
}

enum Prepared {
    Map(tile::Kernel),
    Convolve(Box<Convolver>, Stages),
    Pool(Pooling),
}

/// The weights, the bias and the residual of a stage, where it has them.
type Operands<'a> = [&'a [f32]; 3];

impl Prepared {
    fn compute(&self, isa: Isa, threads: Threads, x: &Tensor, layer: &Layer, operands: Operands, band: Band) {
        let (Band { window, input, out, first, .. }, [weights, bias, residual]) = (band, operands);
        let (convolver, stages, channels) = match self {
            Self::Map(kernel) => return kernel.run_on_range(threads, x, first, out),
            Self::Pool(kind) => {
                return pooling::pool(isa, threads, *kind, window, layer.channels[1], input, out);
            }
            Self::Convolve(convolver, stages) => (convolver, stages, layer.channels[1]),
        };
        let shape = [out.len() / channels.max(1), channels];
        let blocks = stages.rest.as_ref().and_then(|rest| rest.on_blocks(&shape, 1, &[]));
        let finish = blocks.map(|blocks| move |block: Block| blocks.apply(block));
        let epilogue = Epilogue {
            bias: Some(bias),
            residual: stages.residual.map(|_| &residual[first..][..out.len()]),
            clamp: stages.clamp,
            finish: finish.as_ref().map(|finish| finish as _),
        };
        convolver.run(threads, window, input, weights, &epilogue, out);
    }
}

impl Layers {
    fn run(&self, frame: &Frame, isa: Isa, prepared: &[Prepared]) -> Result<Tensor> {
        let (x, mut next) = (frame.input(0), 1);
        let (mut layers, mut operands) = (SmallVec::<[Layer; 8]>::new(), SmallVec::<[Operands; 8]>::new());
        let mut shape = Dims::from_slice(x.shape());
        for (stage, prepared) in self.stages.iter().zip(prepared) {
            let (result, mut own): (_, Operands) = (stage.shape(&shape)?, [&[]; 3]);
            tensor::element_count(&result)?;
            layers.push(stage.layer(&shape, &result)?);
            if let Prepared::Convolve(convolver, stages) = prepared {
                (own[0], own[1]) = (convolver.weights(frame.input(next))?, frame.input(next + 1).values()?);
                ensure!(own[1].len() == result[3], "the bias must have {} elements", result[3]);
                next += 2;
                if let Some(residual) = stages.residual.map(|_| frame.input(next)) {
                    ensure!(*residual.shape() == result[..], "the residual must have shape {result:?}");
                    own[2] = residual.values()?;
                }
            }
            operands.push(own);
            shape = result;
        }
        let compute = |threads, band: Band| {
            prepared[band.layer].compute(isa, threads, x, &layers[band.layer], operands[band.layer], band);
        };
        let input = if matches!(prepared[0], Prepared::Map(_)) { &[] } else { x.values()? };
        if let Some(bands) = Bands::new(isa, frame.threads, &layers) {
            let mut out = frame.allocate(DType::F32, &shape)?;
            bands.run(input, out.values_mut()?, &|band| compute(Threads::ONE, band));
            return Ok(out);
        }
        let mut done: Option<Tensor> = None;
        for (layer, Layer { window, channels, .. }) in layers.iter().enumerate() {
            let shape = [window.batch, window.output[1], window.output[2], channels[1]];
            let (mut out, input) =
                (frame.allocate(DType::F32, &shape)?, done.as_ref().map_or(Ok(input), Tensor::values)?);
            compute(frame.threads, Band { layer, window, input, out: out.values_mut()?, first: 0 });
            done.replace(out).into_iter().for_each(|spent| frame.release(spent));
        }
        done.ok_or_else(|| error!(Internal, "there are no stages"))
    }
}

impl Primitive for Layers {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let x = Dims::from_slice(operands[0].dims()?);
        results[0].set_shape(self.stages.iter().try_fold(x, |x, stage| stage.shape(&x)).ok()?)
    }

    fn work(&self, operands: &[Shape], _: &[Shape]) -> Option<Work> {
        let (mut shape, mut total) = (Dims::from_slice(operands.first()?), 0_usize);
        for stage in &self.stages {
            shape = stage.shape(&shape).ok()?;
            total = total.saturating_add(Work::elements(&shape).saturating_mul(stage.operations()));
        }
        Some(Work::Vector(total))
    }

    /// Weights and biases follow the input in pairs.
    fn derived(&self) -> Result<Vec<(usize, Derived)>> {
        let convolutions = self
            .stages
            .iter()
            .filter_map(|stage| if let Stage::Convolve(op) = stage { Some(op) } else { None });
        convolutions
            .enumerate()
            .map(|(index, op)| Ok((1 + 2 * index, Derived::Packed(op.packing()?))))
            .collect()
    }

    fn bind(self, &Bind { isa, operand_types, .. }: &Bind) -> Result<Kernel> {
        let fixed = 1 + 2 * self.stages.iter().filter(|stage| matches!(stage, Stage::Convolve(_))).count();
        let is_valid = (fixed..=fixed + 1).contains(&operand_types.len())
            && self
                .stages
                .get(1..)
                .is_some_and(|rest| !rest.iter().any(|stage| matches!(stage, Stage::Map(_))));
        ensure!(is_valid, "the stages do not suit each other or the operands");
        let prepare = |(index, stage): (usize, &Stage)| {
            let has_residual = index + 1 == self.stages.len() && operand_types.len() > fixed;
            stage.prepare(isa, if index == 0 { operand_types[0] } else { DType::F32 }, has_residual)
        };
        let prepared = self.stages.iter().enumerate().map(prepare).collect::<Result<Vec<_>>>()?;
        Ok(Kernel::new(move |frame| frame.finish(self.run(frame, isa, &prepared)?)))
    }
}

family!(Layers);
