//! Calls, branches and loops.

use ir::tfrt::{ASYNC, IF, ONCE, PARALLEL_CALL, PARALLEL_FOR, REPEAT};
use ir::{Attribute, OpData};
use ops::families::control::{CaseRegion, IfRegion, ToBool, WhileRegion};
use ops::families::tfrt::{FirstElement, Holds, KeepValue, RecallValue};
use ops::{Declaration, Symbol};
use tensor::{DType, Tensor, bail, ensure};

use super::attributes::read;
use super::build::Items;
use super::kind::{Item, Kind, join, kinds};
use super::{Lowering, unsupported};

/// A loop's body is lowered again once a value turns out to carry errors, which doubles the work with each
/// level. Below this many blocks, all values are taken to.
const MAX_EXACT_DEPTH: usize = 4;

impl Lowering<'_> {
    pub fn flow(&mut self, op: &OpData, operands: &[Item]) -> Items {
        let call = |l: &mut Self, key: &str, arguments: &[Item]| {
            l.call(&read::<Symbol>(&op.attributes, key)?.0, arguments)
        };
        let sides = ["a_true_fn", "b_false_fn"];
        match (&*op.name, operands, &op.regions[..]) {
            ("tfrt.call" | "func.call", _, _) => call(self, "callee", operands),
            ("tfrt_fallback_async.batch_function", _, _) => call(self, "f", operands),
            (IF, &[condition, ref rest @ ..], regions @ [_, _]) => {
                self.branch(IfRegion::NAME, condition, 2, |l, side| l.block(regions[side], rest))
            }
            ("tfrt.cond", &[condition, ref rest @ ..], _) => {
                self.branch(IfRegion::NAME, condition, 2, |l, side| call(l, sides[side], rest))
            }
            ("corert.cond", &[condition, ref rest @ ..], _) => {
                let condition = self.guarded(&[condition], Self::truth)?;
                self.guarded(&condition, |l, condition| {
                    l.branch(IfRegion::NAME, condition[0], 2, |l, side| call(l, sides[side], rest))
                })
            }
            ("tfrt.case", &[index, ref rest @ ..], _) => {
                let branches = read::<Vec<Symbol>>(&op.attributes, "branches")?;
                self.branch(CaseRegion::NAME, index, branches.len(), |l, index| {
                    l.call(&branches[index].0, rest)
                })
            }
            ("tfrt.while", &[condition, ref rest @ ..], _) => {
                self.repeat(&[rest, &[condition]].concat(), |l, carried| call(l, "body_fn", carried))
            }
            ("corert.while", [_, ..], _) => {
                // The condition's chain goes on to the body.
                let test = |l: &mut Self, mut carried: Vec<Item>| {
                    let tested = call(l, "a_cond_fn", &carried)?;
                    ensure!(
                        tested.len() == 2 && !carried.is_empty(),
                        "the condition must give a chain and a tensor"
                    );
                    carried[0] = tested[0];
                    carried.extend(l.guarded(&tested, |l, tested| l.truth(&tested[1..]))?);
                    Ok(carried)
                };
                let first = test(self, operands.into())?;
                self.repeat(&first, |l, carried| call(l, "b_body_fn", carried).and_then(|next| test(l, next)))
            }
            (REPEAT, &[count, ref rest @ ..], &[body]) => {
                self.count(count, rest, |l, _, carried| l.block(body, carried))
            }
            (PARALLEL_FOR, &[start, end, size, ref rest @ ..], &[body]) => {
                self.parallel([start, end, size], rest, |l, arguments| l.block(body, arguments))
            }
            (PARALLEL_CALL, &[start, end, size, ref rest @ ..], _) => {
                self.parallel([start, end, size], rest, |l, arguments| call(l, "callee", arguments))
            }
            (ONCE, _, _) => self.once(op, operands),
            (ASYNC, _, &[body]) => self.block(body, operands).inspect(|_| self.at.is_async = true),
            // A composite op is the name of its function, and so a constant.
            ("corert.make_composite_op", [], _) => {
                Ok(vec![self.text(&*read::<Symbol>(&op.attributes, "fn")?.0)?])
            }
            ("corert.execute_crt_op", [_, arguments @ ..], _) => {
                let maker = self.source.defining_op(op.operands[0]).map(|maker| &self.source[maker]);
                let Some(name) =
                    maker.and_then(|maker| maker.attributes.get("fn")).and_then(Attribute::as_symbol)
                else {
                    bail!(Unimplemented, "the op must come straight from corert.make_composite_op")
                };
                let chain = self.chain();
                Ok(self.call(name, &[&[chain], arguments].concat())?.into_iter().skip(1).collect())
            }
            _ => unsupported(op),
        }
    }

    /// As `corert` reads a condition: by the first element.
    fn truth(&mut self, condition: &[Item]) -> Items {
        let first = self.risky(FirstElement {}, condition, &kinds(condition));
        Ok(self.kernel(ToBool {}, &first, &[Kind::BOOL]))
    }

    fn branch(
        &mut self,
        name: &str,
        selector: Item,
        count: usize,
        mut build: impl FnMut(&mut Self, usize) -> Items,
    ) -> Items {
        let (mut regions, mut results) = (Vec::new(), None::<Vec<Kind>>);
        for index in 0..count {
            let (region, yields) = self.region(&[], |l, _| build(l, index))?;
            let before = results.unwrap_or_else(|| yields.clone());
            ensure!(before.len() == yields.len(), "the branches give different numbers of results");
            results = Some(join(&before, &yields));
            regions.push(region);
        }
        let Some(results) = results else { bail!("there is no branch to select") };
        Ok(self.with_regions(name, &[selector], &regions, &results))
    }

    /// A loop whose last value is its condition, which `trip` gives but does not take. Errors in the other
    /// values are carried along. One in the condition ends the loop, and becomes all its results.
    fn repeat(&mut self, first: &[Item], mut trip: impl FnMut(&mut Self, &[Item]) -> Items) -> Items {
        let (mut carried, last) = (kinds(first), first.len() - 1);
        if self.depth > MAX_EXACT_DEPTH {
            carried.iter_mut().for_each(|kind| kind.may_fail = true);
        }
        let body = loop {
            let (body, next) = self.region(&carried, |l, items| trip(l, &items[..last]))?;
            ensure!(
                next.len() == carried.len(),
                "the body gives {} values, not {}",
                next.len(),
                carried.len()
            );
            let joined = join(&carried, &next);
            if std::mem::replace(&mut carried, joined) == carried {
                break body;
            }
        };
        let (condition, _) =
            self.region(&carried, |l, items| Ok(l.kernel(Holds {}, &items[last..], &[Kind::BOOL])))?;
        let mut results = self.with_regions(WhileRegion::NAME, first, &[condition, body], &carried);
        let condition = results.split_off(last);
        self.guarded(&condition, |_, _| Ok(results))
    }

    /// A loop of `count` trips, each of which takes its number and the carried values.
    pub fn count(
        &mut self,
        count: Item,
        first: &[Item],
        mut trip: impl FnMut(&mut Self, Item, &[Item]) -> Items,
    ) -> Items {
        let [zero, one] = [0, 1].map(|number| self.constant(Tensor::scalar::<i32>(number)));
        let any = self.arithmetic("Less", &[zero, count])?;
        let results = self.repeat(&[&[zero], first, &[any]].concat(), |l, carried| {
            let (number, next) =
                (l.arithmetic("AddV2", &[carried[0], one])?, trip(l, carried[0], &carried[1..])?);
            let more = l.guarded(&[number], |l, _| Ok(vec![l.arithmetic("Less", &[number, count])?]))?;
            Ok([vec![number], next, more].concat())
        })?;
        Ok(results[1..].into())
    }

    /// Cuts a range into blocks. As upstream, the result does not take on their errors.
    fn parallel(
        &mut self,
        bounds: [Item; 3],
        rest: &[Item],
        mut body: impl FnMut(&mut Self, &[Item]) -> Items,
    ) -> Items {
        // Sums of the bounds need more than 32 bits.
        let [start, end, size] = bounds.map(|bound| self.cast(bound, DType::I64));
        let (start, end, size, zero) = (start?, end?, size?, self.constant(Tensor::scalar(0_i64)));
        let is_empty = self.arithmetic("LessEqual", &[size, zero])?;
        self.fail_if(is_empty, "the block size must be positive");
        let negated_length = self.arithmetic("Sub", &[start, end])?;
        let negated_count = self.arithmetic("FloorDiv", &[negated_length, size])?;
        let count = self.arithmetic("Neg", &[negated_count])?;
        let [count, limit] = [count, self.constant(Tensor::scalar(i64::from(i32::MAX)))];
        let is_too_many = self.arithmetic("Greater", &[count, limit])?;
        self.fail_if(is_too_many, "there are more than 2147483647 blocks");
        let count = self.arithmetic("Maximum", &[count, zero])?;
        let count = self.cast(count, DType::I32)?;
        self.map(count, &[&[start, end, size], rest].concat(), |l, number, invariants| {
            let (start, end, size) = (invariants[0], invariants[1], invariants[2]);
            let number = l.cast(number, DType::I64)?;
            let offset = l.arithmetic("Mul", &[number, size])?;
            let first = l.arithmetic("AddV2", &[start, offset])?;
            let next = l.arithmetic("AddV2", &[first, size])?;
            let next = l.arithmetic("Minimum", &[next, end])?;
            let range = [l.cast(first, DType::I32)?, l.cast(next, DType::I32)?];
            body(l, &[&range, &invariants[3..]].concat())
        })
    }

    /// The first call of a function in a run is the only one, and later ones get its results.
    fn once(&mut self, op: &OpData, operands: &[Item]) -> Items {
        let function = read::<Symbol>(&op.attributes, "function")?.0;
        let name = |index: usize| format!("result {index} of @{function}");
        let claim = [self.chain()];
        let is_first =
            self.kernel(KeepValue { name: function.to_string(), is_per_run: true }, &claim, &[Kind::BOOL]);
        self.branch(IfRegion::NAME, is_first[0], 2, |l, side| {
            if side == 0 {
                let results = l.call(&function, operands)?;
                for (index, &result) in results.iter().enumerate() {
                    l.kernel(KeepValue { name: name(index), is_per_run: true }, &[result], &[Kind::BOOL]);
                }
                return Ok(results);
            }
            let recalled = op.results.iter().enumerate().flat_map(|(index, &result)| {
                let kind = Kind::declared(&l.source[result].ty).unwrap_or(Kind::MIXED);
                l.risky(RecallValue { name: name(index), is_per_run: true }, &[], &[kind])
            });
            Ok(recalled.collect())
        })
    }
}
