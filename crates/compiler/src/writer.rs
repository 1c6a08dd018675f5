//! Appends TensorFlow's own ops to a block, by name and unexpanded, so that TensorFlow could run them.

use ir::{Attribute, Attributes, Block, Location, Module, OpData, Type, Value};
use ops::AttributeValue;
use tensor::{DType, Result, Tensor};

use crate::edit::append_constant;

pub struct Writer<'m> {
    pub module: &'m mut Module,
    pub block: Block,
    pub location: Location,
}

/// `attrs!(axis = 1_i64, keep_dims = true)`.
macro_rules! attrs {
    ($($name:ident = $value:expr),* $(,)?) => {
        ir::Attributes::from_iter::<[(&str, _); _]>([$((stringify!($name), ops::AttributeValue::write(&$value))),*])
    };
}
pub(crate) use attrs;

impl Writer<'_> {
    pub fn dtype(&self, x: Value) -> DType {
        self.module[x].ty.dtype().unwrap_or(DType::Variant)
    }

    /// Attributes that follow from the operands and the results may be left out.
    pub fn results(
        &mut self,
        name: &str,
        operands: &[Value],
        attributes: Attributes,
        results: &[DType],
    ) -> Vec<Value> {
        let name = if name.contains('.') { name.into() } else { format!("tf.{name}") };
        let data = OpData::new(name, operands, attributes, self.location.clone());
        let op = self.module.append(self.block, data, results.iter().copied().map(Type::unranked));
        self.module[op].results.to_vec()
    }

    pub fn typed(&mut self, name: &str, operands: &[Value], attributes: Attributes, dtype: DType) -> Value {
        self.results(name, operands, attributes, &[dtype])[0]
    }

    /// An op whose result has the type of its first operand.
    pub fn with(&mut self, name: &str, operands: &[Value], attributes: Attributes) -> Value {
        self.typed(name, operands, attributes, self.dtype(operands[0]))
    }

    pub fn op(&mut self, name: &str, operands: &[Value]) -> Value {
        self.with(name, operands, Attributes::default())
    }

    pub fn constant(&mut self, value: Tensor) -> Value {
        append_constant(self.module, self.block, value, &self.location)
    }

    pub fn with_constant(&mut self, name: &str, x: Value, value: Tensor) -> Value {
        let value = self.constant(value);
        self.op(name, &[x, value])
    }

    pub fn with_scalar(&mut self, name: &str, x: Value, scalar: f32) -> Result<Value> {
        Ok(self.with_constant(name, x, ops::scalar(self.dtype(x), scalar.into())?))
    }

    pub fn integers(&mut self, values: &[i32]) -> Result<Value> {
        Ok(self.constant(Tensor::new(&[values.len()], values)?))
    }

    /// For a shape, an order or axes.
    pub fn with_integers(&mut self, name: &str, x: Value, values: &[i32]) -> Result<Value> {
        Ok(self.with_constant(name, x, Tensor::new(&[values.len()], values)?))
    }

    pub fn cast(&mut self, x: Value, dtype: DType) -> Value {
        if self.dtype(x) == dtype { x } else { self.typed("Cast", &[x], attrs!(DstT = dtype), dtype) }
    }

    pub fn concat(&mut self, parts: &[Value], axis: i32) -> Value {
        let axis = self.constant(Tensor::scalar(axis));
        self.op("ConcatV2", &[parts, &[axis]].concat())
    }

    pub fn gather(&mut self, x: Value, indices: Value, axis: i32, batch_dims: i64) -> Value {
        let axis = self.constant(Tensor::scalar(axis));
        self.with("GatherV2", &[x, indices, axis], attrs!(batch_dims = batch_dims))
    }

    /// `x[..., start:end]`.
    pub fn last_axis(&mut self, x: Value, start: i32, end: i32) -> Result<Value> {
        let operands = [x, self.integers(&[0, start])?, self.integers(&[0, end])?, self.integers(&[1, 1])?];
        Ok(self.with("StridedSlice", &operands, attrs!(ellipsis_mask = 1_i64)))
    }

    pub fn shape(&mut self, x: Value) -> Value {
        self.typed("Shape", &[x], attrs!(), DType::I32)
    }

    /// Gives the rows of `matrix` the shape of `like` without its last `axes`.
    pub fn unflatten(&mut self, matrix: Value, like: Value, axes: i32, columns: Value) -> Result<Value> {
        let shape = self.shape(like);
        let parts = [self.last_axis(shape, 0, -axes)?, columns];
        let shape = self.concat(&parts, 0);
        Ok(self.op("Reshape", &[matrix, shape]))
    }

    /// Ends the block, which becomes a private function.
    pub fn finish(mut self, name: &str, returned: &[Value]) -> ir::Op {
        self.results(Module::RETURN, returned, attrs!(), &[]);
        let function = self.module.add_function(name, self.block);
        self.module[function].attributes.set("sym_visibility", Attribute::string("private"));
        function
    }
}

/// The attributes that say which codes an operand of a uniform op has.
pub fn with_range(mut attributes: Attributes, prefix: &str, axis: i64, [low, high]: [i64; 2]) -> Attributes {
    for (name, value) in [("axis", axis), ("min_val", low), ("max_val", high)] {
        attributes.set(format!("{prefix}quantization_{name}"), value.write());
    }
    attributes
}
