//! `tf-mlrt-while-to-map-fn`: takes the work that depends only on a loop's counter out into a map, whose trips
//! can run at once. The loop is left to put the results in their lists. No pass but `plan-buffers` may follow.

use hashbrown::HashSet;
use ir::{Attributes, Block, Module, Op, OpData, Type, Value};
use kernels::tile::{Operation, Step};
use ops::families::control::{Flow, MapItem, MapRegion, Yield, yielded};
use ops::families::elementwise::Fused;
use ops::families::graph::Const;
use ops::families::list::TensorListSetItem;
use ops::{Declaration, Effects};
use tensor::{DType, PartialShape, Result, Tensor};

use super::replacements::Replacements;
use super::users::{all_operands, users_in};
use super::{Context, for_each_body};

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    for_each_body(module, |module, body| {
        for op in std::mem::take(&mut module[body].ops) {
            if let Some(split) = Split::of(module, op) {
                split.apply(module, op, body);
            }
            module[body].ops.push(op);
        }
        Ok(())
    })
}

struct Split {
    /// The positions of the carried values that count the trips from zero.
    counters: Vec<usize>,
    /// The ops of the body that move.
    independent: Vec<Op>,
    /// Those of their results that the others use.
    items: Vec<Value>,
}

impl Split {
    fn of(module: &Module, op: Op) -> Option<Self> {
        let &[condition, body] = &module[op].regions[..] else { return None };
        (Flow::of(module, op)? == Flow::While && is_plain(module, condition) && is_plain(module, body))
            .then_some(())?;
        let (counters, others): (Vec<_>, Vec<_>) =
            (0..module[op].results.len()).partition(|&index| counts(module, op, index));
        let varying = |region: Block| {
            HashSet::<Value>::from_iter(others.iter().map(|&index| module[region].arguments[index]))
        };
        let depends = |op: Op, values: &HashSet<Value>| {
            all_operands(module, op).iter().any(|value| values.contains(value))
        };
        let unknown = varying(condition);
        let is_counted = |&op: &Op| module[op].regions.is_empty() && !depends(op, &unknown);
        (!counters.is_empty() && module[condition].ops.iter().all(is_counted)).then_some(())?;

        let (mut ordered, mut independent) = (varying(body), Vec::new());
        ordered.extend(counters.iter().map(|&index| yielded(module, body)[index]));
        for &inner in module[body].ops.split_last()?.1 {
            if depends(inner, &ordered) || module[inner].results.iter().any(|result| ordered.contains(result))
            {
                ordered.extend(&module[inner].results);
            } else {
                independent.push(inner);
            }
        }

        let mut moved = HashSet::<Op>::from_iter(independent.iter().copied());
        independent
            .iter()
            .flat_map(|&op| &module[op].regions)
            .for_each(|&region| module.walk(region, &mut |op| _ = moved.insert(op)));
        let users = users_in(module, body);
        let staying = |value: Value| users[value].iter().filter(|user| !moved.contains(*user));
        let results = independent.iter().flat_map(|&op| module[op].results.iter().copied());
        let items: Vec<_> = results.filter(|&value| staying(value).next().is_some()).collect();
        // A map holds the items of all trips, which costs nothing more only if lists would hold them anyway.
        let are_kept = items
            .iter()
            .flat_map(|&item| staying(item))
            .all(|&user| module[user].name == TensorListSetItem::NAME);
        (are_kept && !items.is_empty()).then_some(Self { counters, independent, items })
    }

    /// Appends the map to `block`, and makes the loop read it.
    fn apply(self, module: &mut Module, op: Op, block: Block) {
        let (condition, body, location) =
            (module[op].regions[0], module[op].regions[1], module[op].location.clone());
        let plain =
            |name, operands: &[Value], attributes| OpData::new(name, operands, attributes, location.clone());
        let trip = Type::tensor(DType::I32, PartialShape::known(&[]));
        let regions = [(); 2].map(|()| module.add_block([trip.clone()]));
        let mut inside = Replacements::default();
        for (old, new) in [condition, body].into_iter().zip(regions) {
            self.counters
                .iter()
                .for_each(|&index| inside.insert(&[module[old].arguments[index]], &module[new].arguments));
        }
        for original in module[condition].ops.clone() {
            let copy =
                module.append(regions[0], module[original].clone(), module.types(&module[original].results));
            inside.apply(&mut module[copy]);
            inside.insert(&module[original].results, &module[copy].results);
        }
        let moved = HashSet::<Op>::from_iter(self.independent.iter().copied());
        module[regions[1]].ops = self.independent;
        module.append(regions[1], plain(Yield::NAME, &self.items, Attributes::default()), []);
        inside.apply_within(module, regions[1]);
        let vectors = self.items.iter().map(|_| Type::unranked(DType::Variant));
        let map = module.append(
            block,
            plain(MapRegion::NAME, &[], Attributes::default()),
            [trip].into_iter().chain(vectors),
        );
        module[map].regions = regions.into();

        let (staying, mut outside) = (std::mem::take(&mut module[body].ops), Replacements::default());
        for (index, &item) in self.items.iter().enumerate() {
            let (ty, operands) = (
                module[item].ty.clone(),
                [module[map].results[index + 1], module[body].arguments[self.counters[0]]],
            );
            let attributes = MapItem { dtype: ty.dtype().unwrap_or(DType::Variant) }.write();
            let read = module.append(body, plain(MapItem::NAME, &operands, attributes), [ty]);
            outside.insert(&[item], &module[read].results);
        }
        module[body].ops.extend(staying.into_iter().filter(|op| !moved.contains(op)));
        outside.apply_within(module, body);
    }
}

/// Whether a region has no effects, and no loop that would need interrupting.
fn is_plain(module: &Module, region: Block) -> bool {
    let mut is_plain = true;
    module.walk(region, &mut |op| {
        is_plain &= module[op].name == Yield::NAME
            || matches!(Flow::of(module, op), Some(Flow::If | Flow::Case))
            || ops::find(&module[op].name).is_some_and(|def| def.effects == Effects::Pure);
    });
    is_plain
}

/// Whether a carried value starts at 0 and grows by 1.
fn counts(module: &Module, op: Op, index: usize) -> bool {
    let body = module[op].regions[1];
    let producer =
        |value, name| module.defining_op(value).map(|op| &module[op]).filter(|data| data.name == name);
    let first =
        producer(module[op].operands[index], Const::NAME).and_then(|data| Const::read(&data.attributes).ok());
    let next = producer(yielded(module, body)[index], Fused::NAME)
        .filter(|data| data.operands[..] == [module[body].arguments[index]]);
    let increment = |operands: [usize; 2]| {
        vec![Step::Constant(DType::I32, 1), Step::Apply(Operation::Add, operands.into())]
    };
    first.is_some_and(|first| first.value == Tensor::scalar(0_i32))
        && next
            .and_then(|data| Fused::read(&data.attributes).ok())
            .is_some_and(|next| [[0, 1], [1, 0]].map(increment).contains(&next.steps))
}
