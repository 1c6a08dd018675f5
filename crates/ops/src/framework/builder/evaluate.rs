//! Works out results at compile time: their facts, and their values where the operands are constant.

use ir::{Attributes, Value};
use smallvec::SmallVec;
use tensor::{DType, Result, Tensor};

use super::Builder;
use crate::framework::fact::MAX_SYMBOLIC;
use crate::framework::operand::{integer_tensor, integers};
use crate::{Behavior, Contents, Dim, Effects, Fact, OpDef, PrimitiveHooks};

/// How many elements an op may add to those of its operands and still be folded. Larger fills, tilings and
/// broadcasts are cheaper to compute than to keep.
const MAX_FOLDED_GROWTH: usize = 1 << 18;
const MAX_WIDENED: usize = 1 << 18;

impl Builder<'_> {
    pub(super) fn infer(
        &self,
        def: &OpDef,
        hooks: &PrimitiveHooks,
        attributes: &Attributes,
        operands: &[Value],
    ) -> Result<Vec<Fact>> {
        let dtypes = (hooks.result_types)(attributes, &self.dtypes(operands))?;
        let mut results: Vec<_> = dtypes.into_iter().map(Fact::unknown).collect();
        let operands: SmallVec<[_; 4]> = operands.iter().map(|&value| self.fact(value)).collect();
        (hooks.infer)(attributes, &operands, &mut results)?;
        if hooks.moves_elements && operands.iter().any(|fact| matches!(fact.contents, Contents::Symbolic(_)))
        {
            self.move_symbols(def, hooks, attributes, &operands, &mut results);
        }
        Ok(results)
    }

    /// Runs the kernel on positions in place of elements, to see where each symbolic element ends up.
    fn move_symbols(
        &self,
        def: &OpDef,
        hooks: &PrimitiveHooks,
        attributes: &Attributes,
        operands: &[&Fact],
        results: &mut [Fact],
    ) -> Option<()> {
        results.iter().all(|fact| fact.count().is_some_and(|count| count <= MAX_SYMBOLIC)).then_some(())?;
        // Position 0 is for the zeros that some kernels pad with.
        let mut elements = vec![Dim::constant(0)];
        let mut tensors = Vec::new();
        for (arg, fact) in def.inputs_of(attributes, operands.len()).ok()?.into_iter().zip(operands) {
            tensors.push(if arg.ty == def.outputs[0].ty {
                let first = elements.len() as i64;
                elements.extend(fact.elements()?);
                let positions: Vec<_> = (first..elements.len() as i64).collect();
                integer_tensor(fact.dtype, &fact.static_shape()?, &positions).ok()?
            } else {
                fact.constant()?.clone()
            });
        }
        let moved = self.run(hooks, attributes, &tensors, results.len())?;
        for (fact, positions) in results.iter_mut().zip(&moved) {
            let positions = integers(positions).ok()?;
            fact.contents = Contents::Symbolic(positions.iter().map(|&at| elements[at as usize]).collect());
        }
        Some(())
    }

    /// The results as constants. An op that fails is left to fail when it runs.
    pub(super) fn fold(
        &self,
        hooks: &PrimitiveHooks,
        attributes: &Attributes,
        operands: &[Value],
        results: &[Fact],
    ) -> Option<Vec<Tensor>> {
        if results.iter().any(|fact| fact.dtype.holds_objects() || matches!(fact.contents, Contents::Dead(_)))
        {
            return None;
        }
        if let Some(inferred) = results.iter().map(inferred_constant).collect() {
            return Some(inferred);
        }
        let tensors: Vec<_> =
            operands.iter().map(|&value| self.fact(value).constant().cloned()).collect::<Option<_>>()?;
        // A result whose size depends on the data, as `Where`'s does, is not risked.
        let produced = results.iter().try_fold(0_usize, |total, fact| total.checked_add(fact.count()?))?;
        let consumed: usize = tensors.iter().map(Tensor::len).sum();
        // The weights of an integer product stay bytes, which is what `pack-weights` makes of them again.
        let widens_codes = matches!((&tensors[..], results), ([codes], [result])
            if codes.dtype().size() == 1 && codes.dtype() != DType::Bool && result.dtype == DType::I32 && produced > MAX_WIDENED);
        (produced <= consumed + MAX_FOLDED_GROWTH && !widens_codes)
            .then(|| self.run(hooks, attributes, &tensors, results.len()))?
    }

    /// The value of a small tensor that a few pure ops make of constants, for an expansion that must know it.
    pub fn folded(&self, value: Value) -> Option<Tensor> {
        const MAX_OPS: usize = 64;
        self.folded_within(value, &mut { MAX_OPS })
    }

    fn folded_within(&self, value: Value, ops_left: &mut usize) -> Option<Tensor> {
        let fact = self.fact(value);
        if let Some(known) = fact.constant().cloned().or_else(|| inferred_constant(fact)) {
            return Some(known);
        }
        *ops_left =
            ops_left.checked_sub(1).filter(|_| fact.count().is_some_and(|count| count <= MAX_SYMBOLIC))?;
        let data = &self.module[self.module.defining_op(value)?];
        let (OpDef { behavior: Behavior::Primitive(hooks), effects: Effects::Pure, .. }, [_]) =
            (crate::find(&data.name)?, &data.results[..])
        else {
            return None;
        };
        let operands: Vec<_> = data
            .operands
            .iter()
            .map(|&operand| self.folded_within(operand, ops_left))
            .collect::<Option<_>>()?;
        self.run(hooks, &data.attributes, &operands, 1)?.pop()
    }

    fn run(
        &self,
        hooks: &PrimitiveHooks,
        attributes: &Attributes,
        operands: &[Tensor],
        result_count: usize,
    ) -> Option<Vec<Tensor>> {
        hooks.evaluate(attributes, operands, result_count, self.target).ok()
    }
}

/// The value of a result all of whose symbolic elements turn out to be known.
fn inferred_constant(fact: &Fact) -> Option<Tensor> {
    let Contents::Symbolic(elements) = &fact.contents else { return None };
    let values: Vec<_> = elements.iter().map(|dim| dim.value()).collect::<Option<_>>()?;
    integer_tensor(fact.dtype, &fact.static_shape()?, &values).ok()
}
