//! One primitive, as the rule that lowers it sees it.

use ir::{OpData, Value};
use ops::{Declaration, Dim, Fact, Target};
use tensor::{DType, Result, Tensor, bail, ensure, error, resolve_axis};

use super::function::Function;
use super::held::Held;
use super::hlo::{Hlo, Size};

pub type Rule = fn(&Hlo, &Source) -> Result<Vec<Value>>;

pub struct Source<'a> {
    pub function: &'a Function<'a>,
    pub op: &'a OpData,
    /// Values that take the place of operands, by their positions.
    pub given: &'a [(usize, Value)],
}

/// An error unless `value` is given: StableHLO needs it before the program runs.
pub fn needed<T>(value: Option<T>, what: &str) -> Result<T> {
    value.ok_or_else(|| {
        error!(FailedPrecondition, "{what} must be known: give --shape, or bind an input with --constant")
    })
}

impl Source<'_> {
    pub fn read<T: Declaration>(&self) -> Result<T> {
        T::read(&self.op.attributes)
    }

    /// One attribute, for rules that serve several ops.
    pub fn attribute<T: ops::AttributeValue>(&self, name: &str) -> Result<T> {
        self.op
            .attributes
            .get(name)
            .and_then(T::read)
            .ok_or_else(|| error!(InvalidArgument, "attribute {name} is missing"))
    }

    pub fn target(&self) -> Target {
        self.function.target
    }

    pub fn count(&self) -> usize {
        self.op.operands.len()
    }

    pub fn fact(&self, index: usize) -> Fact {
        self.function.fact(self.op.operands[index])
    }

    pub fn dtype(&self) -> DType {
        self.function.fact(self.op.results[0]).dtype
    }

    pub fn held(&self, index: usize) -> Result<Held> {
        let given = self.given.iter().find(|(at, _)| *at == index);
        given.map_or_else(|| self.function.held(self.op.operands[index]), |&(_, x)| Ok(Held::Tensor(x)))
    }

    pub fn x(&self, index: usize) -> Result<Value> {
        match self.held(index)? {
            Held::Tensor(x) => Ok(x),
            Held::Nothing if self.fact(index).dtype.is_plain() => {
                Ok(self.function.hlo.scalar(self.fact(index).dtype, 0.0))
            }
            _ => bail!(Unimplemented, "operand {index} is no tensor of numbers"),
        }
    }

    /// Those of the first operands, after a check of the first one's rank.
    pub fn ranked(&self, index: usize, ranks: impl std::ops::RangeBounds<usize>) -> Result<Value> {
        let x = self.x(index)?;
        ensure!(
            ranks.contains(&self.function.hlo.rank(x)),
            "operand {index} cannot have rank {}",
            self.function.hlo.rank(x)
        );
        Ok(x)
    }

    pub fn all(&self, indices: std::ops::Range<usize>) -> Result<Vec<Value>> {
        indices.map(|index| self.x(index)).collect()
    }

    pub fn constant(&self, index: usize) -> Result<Tensor> {
        needed(self.fact(index).constant().cloned(), &format!("operand {index}"))
    }

    pub fn integers(&self, index: usize) -> Result<Vec<i64>> {
        needed(Size::all_known(&self.numbers(index)?), &format!("operand {index}"))
    }

    pub fn axes(&self, index: usize, rank: usize) -> Result<Vec<usize>> {
        let axes = self
            .integers(index)?
            .into_iter()
            .map(|axis| resolve_axis(axis, rank))
            .collect::<Result<Vec<_>>>()?;
        ops::families::xla::distinct(&axes, rank).map(|()| axes)
    }

    pub fn axis(&self, index: usize, rank: usize) -> Result<usize> {
        if let [axis] = self.axes(index, rank)?[..] {
            Ok(axis)
        } else {
            bail!("operand {index} must be one axis")
        }
    }

    /// The elements of a small tensor of integers.
    pub fn numbers(&self, index: usize) -> Result<Vec<Size>> {
        let (fact, h) = (self.fact(index), self.function.hlo);
        if let Some(known) = fact.integers() {
            return Ok(known.into_iter().map(Size::Known).collect());
        }
        let x = h.flatten(h.cast(self.x(index)?, DType::I64));
        let count = needed(
            h.sizes(x)[0].known().filter(|&count| count <= 512),
            &format!("the length of operand {index}"),
        )?;
        let dims = fact.elements().unwrap_or_default();
        let element = |at: i64| {
            let size = self.function.size_of(dims.get(at as usize).copied().unwrap_or(Dim::UNKNOWN));
            size.unwrap_or_else(|| Size::Given(h.row(x, 0, Size::Known(at))))
        };
        Ok((0..count).map(element).collect())
    }

    /// As [`Self::numbers`], with just so many.
    pub fn list(&self, index: usize, len: usize) -> Result<Vec<Size>> {
        let list = self.numbers(index)?;
        ensure!(list.len() == len, "operand {index} must have {len} entries");
        Ok(list)
    }

    pub fn number(&self, index: usize) -> Result<Size> {
        Ok(self.list(index, 1)?[0])
    }

    /// `sizes`, but for those of the first result that inference has found.
    pub fn settled(&self, mut sizes: Vec<Size>) -> Vec<Size> {
        let fact = self.function.fact(self.op.results[0]);
        for (size, &dim) in sizes.iter_mut().zip(fact.dims().unwrap_or_default()) {
            *size = self.function.size_of(dim).filter(|_| size.known().is_none()).unwrap_or(*size);
        }
        sizes
    }
}
