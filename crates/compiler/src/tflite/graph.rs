//! One subgraph as it is lowered, and the ways between its tensors' codes and their real values.

use std::ops::{Deref, DerefMut};

use formats::tflite::{Declared, Model, Operator, Quantization};
use ir::{Attributes, Location, Module, Op, Type, Value};
use ops::Symbol;
use ops::families::quantization::uniform::code_range;
use tensor::{DType, Result, Tensor, bail, ensure, error};

use super::{Callee, Needs, builtins};
use crate::writer::Writer;

pub(super) struct Graph<'a> {
    writer: Writer<'a>,
    pub needs: &'a mut Needs,
    pub index: usize,
    pub tensors: &'a [Declared],
    operators: &'a [Operator<'a>],
    /// In the type that each tensor declares.
    values: Vec<Option<Value>>,
}

impl<'a> Deref for Graph<'a> {
    type Target = Writer<'a>;

    fn deref(&self) -> &Self::Target {
        &self.writer
    }
}

impl DerefMut for Graph<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.writer
    }
}

/// The type that an op computes a tensor in.
pub fn real_type(tensor: &Declared) -> DType {
    if tensor.quantization.is_some() { DType::F32 } else { tensor.dtype }
}

/// The index of the tensor that is an op's input.
pub fn input(op: &Operator, position: usize) -> Result<usize> {
    op.inputs
        .get(position)
        .copied()
        .flatten()
        .ok_or_else(|| error!(InvalidArgument, "it lacks input {position}"))
}

impl<'a> Graph<'a> {
    pub fn new(
        module: &'a mut Module,
        needs: &'a mut Needs,
        model: &'a Model<'a>,
        index: usize,
        inputs: &[usize],
    ) -> Self {
        let (tensors, operators) =
            (&model.subgraphs[index].tensors[..], &model.subgraphs[index].operators[..]);
        let (block, mut values) = (module.add_block([]), vec![None; tensors.len()]);
        inputs
            .iter()
            .for_each(|&at| values[at] = Some(module.add_argument(block, Type::unranked(tensors[at].dtype))));
        Self {
            writer: Writer { module, block, location: Location::Unknown },
            needs,
            index,
            tensors,
            operators,
            values,
        }
    }

    pub fn lower(mut self, symbol: &str, outputs: &[usize], is_condition: bool) -> Result<Op> {
        for op in self.operators {
            let (kind, rule) = builtins::find(op);
            let name = op.outputs.first().map_or("", |&at| &self.tensors[at].name);
            self.location = Location::Node { op: kind.as_str().into(), name: name.into() };
            rule.apply(&mut self, op, &kind).map_err(|error| error.at(&self.location))?;
        }
        let mut results = outputs.iter().map(|&at| self.stored(at)).collect::<Result<Vec<_>>>()?;
        for result in results.iter_mut().filter(|_| is_condition) {
            *result = self.scalar(*result)?;
        }
        Ok(self.writer.finish(symbol, &results))
    }

    /// TFLite takes any tensor of one element where TensorFlow wants a scalar.
    pub fn scalar(&mut self, x: Value) -> Result<Value> {
        self.with_integers("Reshape", x, &[])
    }

    pub fn callee(&mut self, subgraph: u32, is_condition: bool) -> Symbol {
        let callee = Callee { subgraph: subgraph as usize, is_condition };
        self.needs.callees.push(callee);
        callee.symbol()
    }

    pub fn declared(&self, op: &Operator, position: usize) -> Result<&'a Declared> {
        Ok(&self.tensors[input(op, position)?])
    }

    pub fn result(&self, op: &Operator) -> Result<&'a Declared> {
        op.outputs
            .first()
            .map(|&at| &self.tensors[at])
            .ok_or_else(|| error!(InvalidArgument, "it has no output"))
    }

    pub fn stored(&mut self, index: usize) -> Result<Value> {
        let value = match (self.values[index], &self.tensors[index]) {
            (Some(value), _) => value,
            (None, Declared { value: Some(constant), .. }) => self.constant(constant.clone()),
            (None, Declared { name, .. }) => bail!("tensor {name:?} is read before it has a value"),
        };
        Ok(*self.values[index].insert(value))
    }

    /// The codes less their zero point.
    pub fn centered(&mut self, codes: Value, zeros: &Tensor, dtype: DType) -> Result<Value> {
        let x = self.cast(codes, dtype);
        let is_centered = zeros.bytes().iter().all(|&byte| byte == 0);
        Ok(if is_centered {
            x
        } else {
            self.with_constant("Sub", x, formats::convert(zeros.clone(), dtype)?)
        })
    }

    pub fn dequantized(&mut self, codes: Value, tensor: &Declared) -> Result<Value> {
        let Some(Quantization { scales, zeros }) = &tensor.quantization else { return Ok(codes) };
        let x = self.centered(codes, zeros, DType::F32)?;
        Ok(self.with_constant("Mul", x, scales.clone()))
    }

    pub fn real(&mut self, op: &Operator, position: usize) -> Result<Value> {
        let codes = self.stored(input(op, position)?)?;
        self.dequantized(codes, self.declared(op, position)?)
    }

    pub fn optional(&mut self, op: &Operator, position: usize) -> Result<Option<Value>> {
        input(op, position).ok().map(|_| self.real(op, position)).transpose()
    }

    /// The inputs that are not left out.
    pub fn operands(&mut self, op: &Operator, as_stored: bool) -> Result<Vec<Value>> {
        let given = op.inputs.iter().enumerate().filter_map(|(position, index)| Some((position, (*index)?)));
        given
            .map(|(position, index)| if as_stored { self.stored(index) } else { self.real(op, position) })
            .collect()
    }

    /// Halves go to even, as in LiteRT's default kernels.
    fn quantized(&mut self, x: Value, tensor: &Declared) -> Result<Value> {
        let Some(Quantization { scales, zeros }) = &tensor.quantization else { return Ok(x) };
        let inverse = Vec::from_iter(scales.values::<f32>()?.iter().map(|scale| scale.recip()));
        let x = self.with_constant("Mul", x, Tensor::new(scales.shape(), &inverse)?);
        let x = self.op("Round", &[x]);
        let (x, range) = (
            self.with_constant("AddV2", x, formats::convert(zeros.clone(), DType::F32)?),
            code_range(tensor.dtype),
        );
        let x = self.clamped(x, *range.start() as f32, *range.end() as f32)?;
        Ok(self.cast(x, tensor.dtype))
    }

    pub fn clamped(&mut self, x: Value, low: f32, high: f32) -> Result<Value> {
        self.with_scalar("Maximum", x, low).and_then(|x| self.with_scalar("Minimum", x, high))
    }

    /// Applies an `ActivationFunctionType`.
    pub fn activated(&mut self, x: Value, activation: u8) -> Result<Value> {
        match activation {
            0 => Ok(x),
            1 => Ok(self.op("Relu", &[x])),
            2 => self.clamped(x, -1.0, 1.0),
            3 => Ok(self.op("Relu6", &[x])),
            4 => Ok(self.op("Tanh", &[x])),
            _ => bail!(Unimplemented, "activation {activation} is not supported"),
        }
    }

    pub fn set(&mut self, op: &Operator, values: &[Value], as_stored: bool) -> Result<()> {
        ensure!(values.len() == op.outputs.len(), "it must have {} outputs", values.len());
        for (&index, &value) in op.outputs.iter().zip(values) {
            let tensor = &self.tensors[index];
            let value = if as_stored { value } else { self.quantized(value, tensor)? };
            ensure!(
                self.dtype(value) == tensor.dtype,
                "it gives {}, but declares {}",
                self.dtype(value),
                tensor.dtype
            );
            self.values[index] = Some(value);
        }
        Ok(())
    }

    /// An op of TensorFlow's whose results are `op`'s outputs.
    pub fn outputs_of(
        &mut self,
        op: &Operator,
        name: &str,
        operands: &[Value],
        attributes: Attributes,
        as_stored: bool,
    ) -> Vec<Value> {
        let tensors = op.outputs.iter().map(|&at| &self.tensors[at]);
        let dtypes =
            Vec::from_iter(tensors.map(|tensor| if as_stored { tensor.dtype } else { real_type(tensor) }));
        self.results(name, operands, attributes, &dtypes)
    }

    /// Whether the op's data have one scale and zero point, so that it can work on their codes.
    pub fn keeps_codes(&self, op: &Operator) -> bool {
        let tensors = || op.inputs.iter().flatten().chain(&op.outputs).map(|&at| &self.tensors[at]);
        let mut own = tensors().filter(|tensor| tensor.quantization.is_some());
        let is_alike = |a: &Declared, b: &Declared| {
            (a.dtype, &a.quantization) == (b.dtype, &b.quantization)
                && a.quantization.iter().all(|own| own.scales.rank() == 0)
        };
        own.next().is_none_or(|first| {
            own.all(|other| is_alike(first, other)) && !tensors().any(|tensor| tensor.dtype.is_float())
        })
    }
}
