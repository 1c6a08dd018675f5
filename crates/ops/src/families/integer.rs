//! Products and convolutions of eight-bit codes with constant weights.
//!
//! Every front end spells those in plain integer arithmetic, and `pack-weights` makes this op of what it recognizes.

use std::sync::OnceLock;

use ir::{Attribute, Attributes};
use kernels::codes::{Scaling, quantize_rows};
use kernels::conv::Filter;
pub use kernels::conv::quantized::{Addition, Rounding};
use kernels::conv::quantized::{Input, Quantized, Target};
use kernels::tile::Step;
use kernels::window::Window;
use kernels::{Isa, gemm};
use runtime::{Frame, Kernel};
use serde::{Deserialize, Serialize};
use tensor::{DType, Result, Shape, Tensor, bail, ensure, error};

use super::contraction::Linear;
use super::convolution::PackedConvolve;
use super::product::{self, FIXED_OPERANDS, Finisher};
use crate::{AttributeValue, Bind, Declaration, Dim, Dims, Extent, Fact, Primitive, Work};

op! {
    /// Gives each slice along the first axis the codes for its own range, less their zero point, and its scale.
    primitive ff.QuantizeRows(x: float32) -> (codes: int32, scales: float32);
}

fn scales_shape<D: Extent>(x: &[D]) -> Dims<D> {
    x.iter().enumerate().map(|(axis, &size)| if axis == 0 { size } else { D::of(1) }).collect()
}

/// The codes of so many rows, and a [`Scaling`] for each.
fn quantized(frame: &Frame, isa: Isa, x: &Tensor, rows: usize) -> Result<[Tensor; 2]> {
    let (mut codes, mut scalings) =
        (frame.allocate(DType::I8, x.shape())?, frame.allocate(DType::I64, &[rows])?);
    quantize_rows(
        isa,
        frame.threads,
        x.values()?,
        codes.bytes_mut(),
        bytemuck::cast_slice_mut(scalings.bytes_mut()),
    );
    Ok([codes, scalings])
}

impl Primitive for QuantizeRows {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].shape.clone_from(&operands[0].shape);
        results[1].set_shape(scales_shape(operands[0].dims()?))
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let x = frame.input(0);
            let [codes, scalings] = quantized(frame, isa, x, x.shape().first().copied().unwrap_or(1))?;
            let scalings: &[Scaling] = bytemuck::cast_slice(scalings.bytes());
            let rows = codes.values::<i8>()?.chunks((x.len() / scalings.len().max(1)).max(1)).zip(scalings);
            let centered =
                rows.flat_map(|(row, scaling)| row.iter().map(|&code| i32::from(code) - scaling.zero));
            let scales = Vec::from_iter(scalings.iter().map(|scaling| scaling.scale));
            frame.finish_all([
                Tensor::new(x.shape(), &Vec::from_iter(centered))?,
                Tensor::new(&scales_shape(x.shape()), &scales)?,
            ])
        }))
    }
}

/// The op that it would be on floats, which tells the shapes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Layer {
    Linear(Linear),
    Convolve(PackedConvolve),
}

impl AttributeValue for Layer {
    fn read(attribute: &Attribute) -> Option<Self> {
        let Attribute::Dictionary(attributes) = attribute else { return None };
        Linear::read(attributes)
            .map(Self::Linear)
            .or_else(|_| PackedConvolve::read(attributes).map(Self::Convolve))
            .ok()
    }

    fn write(&self) -> Attribute {
        Attribute::Dictionary(match self {
            Self::Linear(op) => op.write(),
            Self::Convolve(op) => op.write(),
        })
    }
}

impl Layer {
    fn shape<D: Extent>(&self, x: &[D]) -> Result<Dims<D>> {
        match self {
            Self::Linear(op) => op.shape(x),
            Self::Convolve(op) => op.shape(x),
        }
    }

    fn filter(&self) -> Result<Filter> {
        match self {
            Self::Linear(op) => {
                Ok(Filter::matrix(tensor::element_count(&op.depth)?, tensor::element_count(&op.columns)?))
            }
            Self::Convolve(op) => op.packing().map(|_| op.filter()),
        }
    }

    /// For a shape that [`Self::shape`] accepts. Each row of a product is an image of one pixel.
    fn window(&self, x: &[usize]) -> Result<Window> {
        match self {
            Self::Linear(op) => {
                let [input, kernel, stride, dilation, output] = [[1; 3]; 5];
                Ok(Window {
                    batch: usize::product(&x[..op.rows]),
                    input,
                    kernel,
                    stride,
                    dilation,
                    pad_before: [0; 3],
                    output,
                })
            }
            Self::Convolve(op) => op.sliding.window(x, &op.kernel),
        }
    }

    fn column_axes(&self) -> usize {
        if let Self::Linear(op) = self { op.columns.len() } else { 1 }
    }
}

/// What becomes of the sums.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Outcome {
    Sums,
    /// They are scaled, and go through the epilogue.
    Floats,
    /// An addition takes the first of the `inputs`, which has the shape of the result.
    Codes(DType, Rounding, Option<Addition>),
}

/// The numbers of its parts, one after the other.
impl AttributeValue for Outcome {
    fn read(attribute: &Attribute) -> Option<Self> {
        let Some([dtype, numbers]) = attribute.as_array() else {
            return bool::read(attribute).map(|is_scaled| if is_scaled { Self::Floats } else { Self::Sums });
        };
        let numbers = Vec::<f32>::read(numbers)?;
        let rounding = |&[low, high, floors, offset]: &[f32; 4]| Rounding {
            range: [low, high],
            floors: floors != 0.0,
            offset: offset as i32,
        };
        let (own, addition) = match numbers.as_chunks().0 {
            [own] => (own, None),
            [own, last, [a, b, is_signed, bias]] => (
                own,
                Some(Addition {
                    scales: [*a, *b],
                    is_signed: *is_signed != 0.0,
                    bias: *bias,
                    rounding: rounding(last),
                }),
            ),
            _ => return None,
        };
        Some(Self::Codes(DType::read(dtype)?, rounding(own), addition))
    }

    fn write(&self) -> Attribute {
        let Self::Codes(dtype, own, addition) = *self else { return matches!(self, Self::Floats).write() };
        let rounding =
            |Rounding { range: [low, high], floors, offset }| [low, high, floors.into(), offset as f32];
        let added = addition.map(|Addition { scales: [a, b], is_signed, bias, rounding: last }| {
            [rounding(last), [a, b, is_signed.into(), bias]]
        });
        let numbers = Vec::from_iter(rounding(own).into_iter().chain(added.into_iter().flatten().flatten()));
        Attribute::Array([dtype.write(), numbers.write()].into())
    }
}

op! {
    /// `x` has codes whose zero point is `zero`, or floats of which each image is quantized as [`QuantizeRows`] does. The
    /// weights are constant, with no zero point, and are packed on first use, so that a bundle suits any CPU. `affine` has the
    /// channels' scales and then their biases.
    primitive ff.IntegerProduct(x: T, weights: W, affine: float32, inputs: [Types]) -> (result: R);
    attrs { layer: Layer, zero: i64, outcome: Outcome, epilogue: Vec<Step> }
}

/// The operands that a [`Finisher`] would have.
fn as_floats(operands: &[DType]) -> Vec<DType> {
    [&[DType::F32; FIXED_OPERANDS], operands.get(FIXED_OPERANDS..).unwrap_or_default()].concat()
}

impl IntegerProduct {
    fn run(
        &self,
        frame: &Frame,
        isa: Isa,
        quantized_filter: &Quantized,
        finisher: &Finisher,
    ) -> Result<Tensor> {
        let (x, fixed) = (frame.input(0), [Scaling { scale: 1.0, zero: self.zero as i32 }]);
        let (shape, window) =
            self.layer.shape(x.shape()).and_then(|shape| Ok((shape, self.layer.window(x.shape())?)))?;
        let (affine, axes) = (frame.input(2).values::<f32>()?, self.layer.column_axes());
        ensure!(
            affine.len() == 2 * usize::product(&shape[shape.len() - axes..]),
            "each channel needs a scale and a bias"
        );
        let (scale, bias) = affine.split_at(affine.len() / 2);
        let own = (x.dtype() == DType::F32 && window.batch > 0)
            .then(|| quantized(frame, isa, x, window.batch))
            .transpose()?;
        let input = match &own {
            Some([codes, scalings]) => Input {
                bytes: codes.bytes(),
                is_signed: true,
                scalings: bytemuck::cast_slice(scalings.bytes()),
            },
            None => Input { bytes: x.bytes(), is_signed: x.dtype().storage() == DType::I8, scalings: &fixed },
        };
        quantized_filter.check_room(&window)?;
        let scratch =
            std::cell::RefCell::new(frame.allocate(DType::F32, &[quantized_filter.scratch_len(&window)])?);
        let run = |target: Target| {
            let mut scratch = scratch.borrow_mut();
            quantized_filter.run(
                frame.threads,
                &window,
                input,
                [scale, bias],
                target,
                bytemuck::cast_slice_mut(scratch.bytes_mut()),
            );
        };
        let result = match self.outcome {
            Outcome::Floats => {
                finisher.run_biased(frame, &shape, axes, bias, |epilogue: &gemm::Epilogue, out| {
                    run(Target::Floats(out, epilogue))
                })?
            }
            Outcome::Sums => {
                let mut out = frame.allocate(DType::I32, &shape)?;
                run(Target::Sums(out.values_mut()?));
                out
            }
            Outcome::Codes(dtype, rounding, addition) => {
                let others = addition.map(|addition| (addition, frame.input(FIXED_OPERANDS)));
                ensure!(
                    others.is_none_or(|(_, others)| others.shape() == &shape[..]),
                    "what is added must have shape {shape:?}"
                );
                let mut out = frame.allocate(dtype, &shape)?;
                run(Target::Codes(
                    out.bytes_mut(),
                    rounding,
                    others.map(|(addition, others)| (addition, others.bytes())),
                ));
                out
            }
        };
        own.into_iter().flatten().chain([scratch.into_inner()]).for_each(|spent| frame.release(spent));
        Ok(result)
    }
}

impl Primitive for IntegerProduct {
    fn result_types(attributes: &Attributes, operands: &[DType]) -> Result<Vec<DType>> {
        match Self::read(attributes)? {
            Self { outcome: Outcome::Floats, epilogue, .. } => {
                product::result_types(&epilogue, &as_floats(operands))
            }
            Self { outcome: Outcome::Sums, .. } => Ok(vec![DType::I32]),
            Self { outcome: Outcome::Codes(dtype, ..), .. } => Ok(vec![dtype]),
        }
    }

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let rank = if let Layer::Linear(op) = &self.layer { op.rows + op.depth.len() } else { 0 };
        let x = operands[0].shape.clone().unwrap_or_else(|| Dims::from_elem(Dim::UNKNOWN, rank));
        results[0].set_shape(product::result_shape(&self.epilogue, self.layer.shape(&x).ok()?, operands)?)
    }

    fn work(&self, _: &[Shape], results: &[Shape]) -> Option<Work> {
        let filter = self.layer.filter().ok()?;
        Work::vector(results, Work::elements(&[2, Work::elements(&filter.kernel), filter.input_channels]))
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        let has_rows = !matches!(&self.layer, Layer::Linear(op) if op.rows == 0);
        if let Outcome::Codes(_, _, Some(_)) = self.outcome {
            return has_rows.then(|| vec![true, false, false, true]);
        }
        product::by_rows(&self.epilogue, operands, self.layer.shape(operands[0].dims()?).ok()?.len())
            .filter(|_| has_rows)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let codes = match cx.operand_types[0].storage() {
            DType::U8 => 0..256,
            DType::I8 | DType::F32 => -128..128,
            other => bail!("it cannot multiply {other}"),
        };
        let has_bytes = match self.outcome {
            Outcome::Codes(dtype, _, addition) => {
                dtype.size() == 1
                    && (addition.is_none()
                        || cx.operand_types.get(FIXED_OPERANDS).is_some_and(|other| other.size() == 1))
            }
            _ => true,
        };
        ensure!(codes.contains(&self.zero) && has_bytes, "its zero point or its result does not fit a byte");
        let finisher = Finisher::new(
            self.epilogue.clone(),
            &Bind { operand_types: &as_floats(cx.operand_types), ..*cx },
        )?;
        let (isa, filter, packed) = (cx.isa, self.layer.filter()?, OnceLock::new());
        Ok(Kernel::new(move |frame| {
            let weights = frame.input(1);
            let pack = || match weights.dtype() {
                _ if weights.len()
                    != Work::elements(&[
                        Work::elements(&filter.kernel),
                        filter.input_channels,
                        filter.output_channels,
                    ]) =>
                {
                    Err(error!(InvalidArgument, "the weights do not suit the layer"))
                }
                DType::I8 => Quantized::new(isa, frame.threads, filter, weights.values::<i8>()?),
                _ => Quantized::new(isa, frame.threads, filter, weights.values::<i16>()?),
            };
            let packed = match packed.get() {
                Some(packed) => packed,
                None => pack().map(|made| packed.get_or_init(|| made))?,
            };
            frame.finish(self.run(frame, isa, packed, &finisher)?)
        }))
    }
}

family!(QuantizeRows, IntegerProduct);
