//! Loops, for expansions that have steps.

use ir::{Attribute, Attributes, Block, Type, Value};
use kernels::tile::Operation;
use tensor::{DType, Result};

use super::{Builder, Values};
use crate::families::control::{WhileRegion, Yield};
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
        let dtypes = self.dtypes(&first);
        let condition =
            self.region(&dtypes, |b, carried| Ok(vec![b.apply(Operation::Less, &[carried[0], trips])?]))?;
        let body = self.region(&dtypes, |b, carried| {
            let next = body(b, carried[0], &carried[1..])?;
            Ok([vec![b.apply_scalar(Operation::Add, carried[0], 1.0)?], next].concat())
        })?;
        let attributes = Attributes::from_iter([("is_stateless", Attribute::Bool(false))]);
        let results = self.append(
            WhileRegion::NAME,
            attributes,
            &first,
            dtypes.into_iter().map(Fact::unknown).collect(),
        );
        if let Some(op) = self.module.defining_op(results[0]) {
            self.module[op].regions.extend([condition, body]);
        }
        Ok(results[1..].into())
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
