//! Spreads asynchronous regions and parallel loops over the threads, as MLRT's streams.
//!
//! A stream starts no others, so that recursion and nested loops cannot multiply them.

use ir::mlrt::{ASYNC, AWAIT_HANDLE};
use ir::tf_mlrt::{ALLOCATE_FUTURES, TF_AWAIT, TF_MAP_FN, TF_PROMISE};
use ir::{Attribute, Attributes, Location, Op, OpData};
use tensor::{DType, Result};

use super::Lowering;
use super::build::{Items, Risk};
use super::kind::{Form, Item, Kind, kinds, values};

const PROMISE: Kind = Kind { form: Form::Mlrt("!mlrt.promise"), ..Kind::BOOL };
const FUTURE: Kind = Kind { form: Form::Mlrt("!mlrt.future"), ..Kind::BOOL };
const HANDLE: Kind = Kind { form: Form::Mlrt("!mlrt.async_handle"), ..Kind::BOOL };

impl Lowering<'_> {
    fn mlrt(
        &mut self,
        name: &str,
        attributes: &[(&str, Attribute)],
        operands: &[Item],
        results: &[Kind],
    ) -> Vec<Item> {
        let attributes = Attributes::from_iter(attributes.iter().cloned());
        self.append(OpData::new(name, &values(operands), attributes, Location::Unknown), results)
    }

    /// Starts `body` as a stream. It gives the results, and apart from the current block, the ops that wait
    /// for them.
    pub fn spawn(
        &mut self,
        operands: &[Item],
        count: usize,
        body: impl FnOnce(&mut Self, &[Item]) -> Items,
    ) -> Result<(Vec<Item>, Vec<Op>)> {
        let (callee, results) =
            self.outline(&[kinds(operands), vec![PROMISE; count]].concat(), |l, arguments| {
                let (operands, promises) = arguments.split_at(operands.len());
                let results = body(l, operands)?;
                for (&promise, &result) in promises.iter().zip(&results) {
                    l.mlrt(TF_PROMISE, &[], &[promise, result], &[]);
                }
                Ok(results)
            })?;
        let size = [("num_futures", Attribute::Int(count as i64, DType::I32))];
        let pairs =
            self.mlrt(ALLOCATE_FUTURES, &size, &[], &[vec![PROMISE; count], vec![FUTURE; count]].concat());
        let (promises, futures) = pairs.split_at(count);
        let handle = self.mlrt(ASYNC, &[("callee", callee)], &[operands, promises].concat(), &[HANDLE]);

        let start = self.take_ops();
        self.mlrt(AWAIT_HANDLE, &[], &handle, &[]);
        let awaited = futures
            .iter()
            .zip(results)
            .flat_map(|(&future, kind)| self.mlrt(TF_AWAIT, &[], &[future], &[kind]));
        let (results, waits) = (awaited.collect(), self.take_ops());
        self.put_ops(start);
        self.at.is_async = true;
        Ok((results, waits))
    }

    /// Runs `body` on each number below `count` and on the invariants, in any order.
    pub fn map(
        &mut self,
        count: Item,
        invariants: &[Item],
        mut body: impl FnMut(&mut Self, Item, &[Item]) -> Items,
    ) -> Items {
        if !self.uses_streams {
            return self.count(count, &[], |l, number, _| body(l, number, invariants).map(|_| Vec::new()));
        }
        // A chain goes from trip to trip in place of a list, so that the map ends when all have.
        let own = [FUTURE, PROMISE, count.kind, count.kind];
        let (callee, _) = self.outline(&[&own[..], &kinds(invariants)].concat(), |l, arguments| {
            body(l, arguments[3], &arguments[own.len()..])?;
            let chain = l.mlrt(TF_AWAIT, &[], &arguments[..1], &[Kind::BOOL]);
            Ok(l.mlrt(TF_PROMISE, &[], &[arguments[1], chain[0]], &[]))
        })?;
        let attributes = [("body_fn", callee), ("num_tensor_list_or_flow_in", Attribute::Int(1, DType::I32))];
        let operands = [&[count, self.chain()], invariants].concat();
        self.at.risk = Risk::Recursion;
        self.mlrt(TF_MAP_FN, &attributes, &operands, &[Kind::BOOL]);
        Ok(Vec::new())
    }
}
