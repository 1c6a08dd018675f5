//! What `bench` and `profile` call, over and over: the inputs that were given, and made-up ones for the rest.

use std::time::Duration;

use ferroflow::{Function, Model, Result, Tensor, TensorSpec};
use tensor::{DType, PartialShape, Shape, error};

use crate::inputs::{self, Named};
use crate::run::{Call, Given, seconds};

#[derive(clap::Args)]
pub struct Workload {
    #[command(flatten)]
    call: Call,
    /// The first dimension of made-up inputs, where the model leaves it open
    #[arg(long, value_name = "N", default_value_t = 1)]
    batch: usize,
    /// The whole shape of a made-up input, such as ids=1,128
    #[arg(long = "shape", value_name = "NAME=A,B", value_parser = Named::shape)]
    shapes: Vec<Named<PartialShape>>,
    /// How long to measure
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "2")]
    pub seconds: Duration,
}

impl Workload {
    pub fn name(&self) -> String {
        self.call.source.path.display().to_string()
    }

    pub fn load(&self) -> Result<Model> {
        self.call.load()
    }

    /// The function, and its inputs in order.
    pub fn prepare(&self, model: &Model) -> Result<(Function, Vec<Tensor>)> {
        let names = self
            .call
            .inputs
            .iter()
            .map(|input| &input.name)
            .chain(self.shapes.iter().map(|shape| &shape.name));
        let Given { function, inputs: given, .. } = self.call.given(model, &inputs::feeds(model, names))?;
        given.iter().try_for_each(|(name, _)| function.input_index(name).map(drop))?;
        let shapes = self.shapes.iter().map(|shape| Ok((&shape.spec(&function)?.name, &shape.value)));
        let shapes = shapes.collect::<Result<Vec<_>>>()?;
        let mut random = fastrand::Rng::with_seed(0);
        let argument = |spec: &TensorSpec| {
            if let Some((_, tensor)) = given.iter().find(|(name, _)| *name == spec.name) {
                return Ok(tensor.clone());
            }
            let shape = match (shapes.iter().find(|(name, _)| **name == spec.name), &spec.default) {
                (Some(&(name, shape)), _) => {
                    shape.to_shape().ok_or_else(|| error!(InvalidArgument, "give each size of {name:?}"))?
                }
                (None, Some(default)) => return Ok(default.clone()),
                (None, None) => batch_shape(spec, self.batch)?,
            };
            make_up(inputs::dtype_of(spec)?, &shape, &mut random)
        };
        let tensors = function.inputs().iter().map(argument).collect::<Result<_>>()?;
        Ok((function, tensors))
    }
}

/// Inputs of the declared shapes, where open sizes but the first are 8.
pub fn made_up(function: &Function, batch: usize, random: &mut fastrand::Rng) -> Result<Vec<Tensor>> {
    let input = |spec: &TensorSpec| {
        let sizes = spec.shape.dims().unwrap_or(&[None]).iter().enumerate();
        let shape =
            Shape::from_iter(sizes.map(|(axis, size)| size.unwrap_or(if axis == 0 { batch } else { 8 })));
        spec.default.clone().map_or_else(|| make_up(inputs::dtype_of(spec)?, &shape, random), Ok)
    };
    function.inputs().iter().map(input).collect()
}

fn batch_shape(TensorSpec { name, shape, .. }: &TensorSpec, batch: usize) -> Result<Shape> {
    let size = |(axis, size): (usize, &Option<usize>)| size.or((axis == 0).then_some(batch));
    shape.dims().and_then(|dims| dims.iter().enumerate().map(size).collect()).ok_or_else(|| {
        error!(
            InvalidArgument,
            "input {name:?} has the open shape {shape}: give --shape {name}=A,B or --input"
        )
    })
}

/// Floats are random in [0, 1). All else is zero, the one index that is always in range.
fn make_up(dtype: DType, shape: &[usize], random: &mut fastrand::Rng) -> Result<Tensor> {
    if !dtype.is_float() {
        return Tensor::zeros(dtype, shape);
    }
    let mut tensor = Tensor::zeros(DType::F32, shape)?;
    tensor.values_mut()?.fill_with(|| random.f32());
    formats::convert(tensor, dtype)
}
