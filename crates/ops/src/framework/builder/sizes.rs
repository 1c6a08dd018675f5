//! Arithmetic on shapes, however long, becomes one op that reads the sizes where they were first asked for.

use ir::{Block, Value};
use tensor::Result;

use super::{Builder, Values};
use crate::families::shape::Sizes;
use crate::{Contents, Fact};

/// An axis whose size is a symbol.
#[derive(Clone, Copy)]
pub(super) struct Witness {
    value: Value,
    axis: usize,
    /// Where it was seen. It can be used there, and in the regions inside.
    block: Block,
}

impl Builder<'_> {
    /// Notes the symbols in the shape of `value`. Only a function's arguments, and values whose shapes are read
    /// anyway, should be offered: another user could keep an op from being fused, or from working in place.
    pub(super) fn witness(&mut self, value: Value) {
        for (axis, dim) in self.facts[value].dims().unwrap_or_default().iter().enumerate() {
            if let Some((1, &[symbol])) = dim.as_product()
                && self.witnesses.get(&symbol).is_none_or(|known| !self.open.contains(&known.block))
            {
                self.witnesses.insert(symbol, Witness { value, axis, block: self.block });
            }
        }
    }

    /// The op that gives a result which is known in terms of symbols, if each of them has a witness.
    pub(super) fn as_sizes(&mut self, results: &[Fact]) -> Result<Option<Values>> {
        let [fact @ Fact { contents: Contents::Symbolic(elements), .. }] = results else { return Ok(None) };
        let mut sources = Values::new();
        let mut term = |element: &crate::Dim| {
            let (factor, symbols) = element.as_product()?;
            let mut term = vec![factor];
            for symbol in symbols {
                let witness =
                    self.witnesses.get(symbol).filter(|witness| self.open.contains(&witness.block))?;
                if !sources.contains(&witness.value) {
                    sources.push(witness.value);
                }
                term.extend([
                    sources.iter().position(|&source| source == witness.value)? as i64,
                    witness.axis as i64,
                ]);
            }
            Some(term)
        };
        match (elements.iter().map(&mut term).collect(), fact.rank()) {
            (Some(terms), Some(rank @ ..2)) => {
                self.op_results(Sizes { terms, is_scalar: rank == 0, dtype: fact.dtype }, &sources).map(Some)
            }
            _ => Ok(None),
        }
    }
}
