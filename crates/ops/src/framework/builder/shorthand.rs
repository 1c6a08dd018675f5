//! Short forms of what expansions build most.

use ir::Value;
use kernels::tile::Operation;
use tensor::{DType, Result, Tensor};

use super::Builder;
use crate::families::elementwise::Elementwise;
use crate::families::scalar;
use crate::families::strings::compare::OnStrings;
use crate::framework::operand;

impl Builder<'_> {
    /// An `int64` scalar.
    pub fn integer(&mut self, value: i64) -> Value {
        self.constant(Tensor::scalar(value))
    }

    /// An `int64` vector.
    pub fn integers(&mut self, values: &[i64]) -> Result<Value> {
        Ok(self.constant(Tensor::new(&[values.len()], values)?))
    }

    /// A scalar with the element type of `like`.
    pub fn scalar_like(&mut self, like: Value, value: f64) -> Result<Value> {
        Ok(self.constant(operand::scalar(self.dtype(like), value)?))
    }

    pub fn apply(&mut self, operation: Operation, operands: &[Value]) -> Result<Value> {
        if operands.last().is_some_and(|&operand| !self.dtype(operand).is_plain()) {
            return self.op(OnStrings { operation }, operands);
        }
        if operands.iter().all(|&x| self.dtype(x).is_complex()) && scalar::is_complex_function(operation) {
            return scalar::map(self, &operation.name(), operands);
        }
        self.op(Elementwise { operation }, operands)
    }

    /// Applies a binary operation to `x` and a number.
    pub fn apply_scalar(&mut self, operation: Operation, x: Value, scalar: f64) -> Result<Value> {
        let scalar = self.scalar_like(x, scalar)?;
        self.apply(operation, &[x, scalar])
    }

    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        if self.dtype(x) == dtype { Ok(x) } else { self.apply(Operation::Cast(dtype), &[x]) }
    }

    /// Builds `body` on `float32` copies of 16-bit float operands, and casts its result back.
    pub fn widened(
        &mut self,
        operands: &[Value],
        body: impl FnOnce(&mut Self, &[Value]) -> Result<Value>,
    ) -> Result<Value> {
        let dtype = self.dtype(operands[0]);
        if !matches!(dtype, DType::F16 | DType::BF16) {
            return body(self, operands);
        }
        let wide = operands.iter().map(|&x| self.cast(x, DType::F32)).collect::<Result<Vec<_>>>()?;
        let result = body(self, &wide)?;
        self.cast(result, dtype)
    }
}
