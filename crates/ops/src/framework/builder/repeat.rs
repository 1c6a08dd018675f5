//! Loops and branches, for the expansions that have them.

use ir::{Attribute, Attributes, Block, Type, Value};
use kernels::tile::Operation;
use tensor::{DType, Result, ensure};

use super::{Builder, Values};
use crate::families::control::{CaseRegion, IfRegion, WhileRegion, Yield, yielded};
use crate::{Declaration, Fact};

impl Builder<'_> {
    /// Builds a loop of `trips` trips. `body` gets the number of the trip, in the type of `trips`, and the carried
    /// values, and gives the next ones.
    pub fn repeat(
        &mut self,
        trips: Value,
        first: &[Value],
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Values> {
        let first = [&[self.scalar_like(trips, 0.0)?], first].concat();
        let is_due = |b: &mut Self, carried: &[Value]| b.apply(Operation::Less, &[carried[0], trips]);
        let results = self.repeat_while(&first, is_due, |b, carried| {
            let next = body(b, carried[0], &carried[1..])?;
            Ok([vec![b.apply_scalar(Operation::Add, carried[0], 1.0)?], next].concat())
        })?;
        Ok(results[1..].into())
    }

    pub fn repeat_while(
        &mut self,
        first: &[Value],
        condition: impl FnOnce(&mut Self, &[Value]) -> Result<Value>,
        body: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Values> {
        let dtypes = self.dtypes(first);
        let condition = self.region(&dtypes, |b, carried| Ok(vec![condition(b, carried)?]))?;
        let body = self.region(&dtypes, body)?;
        self.with_regions(WhileRegion::NAME, first, &dtypes, vec![condition, body], 1)
    }

    /// Builds `count` branches. A boolean picks the first or the second, and an index that is out of range the last.
    pub fn branch(
        &mut self,
        selector: Value,
        count: usize,
        mut build: impl FnMut(&mut Self, usize) -> Result<Vec<Value>>,
    ) -> Result<Values> {
        let is_if = self.dtype(selector) == DType::Bool;
        ensure!(if is_if { count == 2 } else { count > 0 }, "it cannot have {count} branches");
        let regions =
            (0..count).map(|index| self.region(&[], |b, _| build(b, index))).collect::<Result<Vec<_>>>()?;
        let dtypes = self.dtypes(yielded(self.module, regions[0]));
        self.with_regions(
            if is_if { IfRegion::NAME } else { CaseRegion::NAME },
            &[selector],
            &dtypes,
            regions,
            0,
        )
    }

    /// All regions but the first `tests` must yield the results' types.
    fn with_regions(
        &mut self,
        name: &'static str,
        operands: &[Value],
        dtypes: &[DType],
        regions: Vec<Block>,
        tests: usize,
    ) -> Result<Values> {
        for &region in &regions[tests..] {
            let own = self.dtypes(yielded(self.module, region));
            ensure!(*own == *dtypes, "a region gives {own:?}, not {dtypes:?}");
        }
        let attributes = Attributes::from_iter([("is_stateless", Attribute::Bool(false))]);
        let results =
            self.append(name, attributes, operands, dtypes.iter().copied().map(Fact::unknown).collect());
        if let Some(&op) = self.module[self.block].ops.last() {
            self.module[op].regions.extend(regions);
        }
        Ok(results)
    }

    fn region(
        &mut self,
        dtypes: &[DType],
        build: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Block> {
        let region = self.module.add_block(dtypes.iter().copied().map(Type::unranked));
        let (arguments, outer) =
            (self.module[region].arguments.clone(), std::mem::replace(&mut self.block, region));
        arguments
            .iter()
            .zip(dtypes)
            .for_each(|(&argument, &dtype)| self.record(argument, Fact::unknown(dtype)));
        self.open.push(region);
        let yielded = build(self, &arguments)?;
        self.open.pop();
        self.append(Yield::NAME, Attributes::default(), &yielded, Vec::new());
        self.block = outer;
        Ok(region)
    }
}
