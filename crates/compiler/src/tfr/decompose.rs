//! `tfr-decompose`: replaces each op that has a composition, and no kernel, with the calls that this makes.
//!
//! A composition may ask for the rank of an input, which a graph seldom states. It is then written once for each rank,
//! under a `tf.CaseRegion` that folds away as soon as the rank is known.

use ir::{Attribute, Attributes, Block, Module, Op, OpData, Type, Value, tfr};
use ops::families::control::{CaseRegion, Yield};
use ops::families::shape::{EnsureShape, Rank};
use ops::{AttributeValue, Declaration};
use tensor::{DType, PartialShape, Result, ensure, error};

use super::evaluate::{Evaluator, Item};
use super::signature::{Element, Signature};
use super::{Composites, function_name};
use crate::edit::{append_one, blocks_in_functions};
use crate::passes::Replacements;

const MAX_RANK: usize = 8;
const MAX_UNRANKED_INPUTS: usize = 2;

/// Says whether there was any such op.
pub fn run(module: &mut Module, composites: &Composites, has_kernel: &dyn Fn(&str) -> bool) -> Result<bool> {
    let (mut replacements, mut has_changed) = (Replacements::default(), false);
    for block in blocks_in_functions(module) {
        for op in std::mem::take(&mut module[block].ops) {
            let name = &module[op].name;
            if ops::find(name).is_some()
                || has_kernel(name)
                || composites.composition(&function_name(name)).is_none()
            {
                module[block].ops.push(op);
                continue;
            }
            let data = module[op].clone();
            let results =
                expand(module, composites, &data, block, 0).map_err(|error| error.at(&data.location))?;
            replacements.insert(&data.results, &results);
            has_changed = true;
        }
    }
    replacements.apply_within(module, module.body());
    Ok(has_changed)
}

fn expand(
    module: &mut Module,
    composites: &Composites,
    op: &OpData,
    block: Block,
    depth: usize,
) -> Result<Vec<Value>> {
    let mut evaluator = Evaluator::new(module, composites, op.location.clone());
    match (evaluate(&mut evaluator, composites, op), evaluator.unranked) {
        (Err(_), Some(input)) if depth < MAX_UNRANKED_INPUTS => {
            for_each_rank(module, composites, op, input, block, depth)
        }
        (results, _) => {
            let (results, ops) = (results?, evaluator.finish());
            module[block].ops.extend(ops);
            Ok(results)
        }
    }
}

fn evaluate<'a>(
    evaluator: &mut Evaluator<'a>,
    composites: &'a Composites,
    op: &OpData,
) -> Result<Vec<Value>> {
    let name = function_name(&op.name);
    let (source, function) =
        composites.composition(&name).ok_or_else(|| error!(Internal, "@{name} is gone"))?;
    let (own, declared) =
        (Signature::of(function).unwrap_or_default(), composites.signature(&name).unwrap_or_default());
    let lengths = Vec::from_iter(declared.inputs.iter().map(|port| port.len(&op.attributes)));
    let stated = lengths.iter().flatten().fold(0, |sum: usize, &len| sum.saturating_add(len));
    let open = lengths.iter().filter(|len| len.is_none()).count();
    let share = op.operands.len().saturating_sub(stated).checked_div(open).unwrap_or(0);
    ensure!(
        stated + share * open == op.operands.len(),
        "its composition takes {stated} operands, got {}",
        op.operands.len()
    );

    let (mut arguments, mut attributes, mut rest) = (Vec::new(), op.attributes.clone(), &op.operands[..]);
    for (port, len) in declared.inputs.iter().zip(lengths) {
        let mut items = Vec::new();
        for &operand in rest.split_off(..len.unwrap_or(share)).unwrap_or_default() {
            let dtype = evaluator.module[operand].ty.dtype();
            if let Some((key, dtype)) = port.ty.zip(dtype).filter(|(key, _)| attributes.get(key).is_none()) {
                attributes.set(key, dtype.write());
            }
            items.push(Item::Tensor(
                evaluator.write(tfr::CAST, &[operand], tfr::TENSOR),
                dtype.map(Element::exactly),
            ));
        }
        port.count.inspect(|&count| attributes.set(count, items.len().write()));
        arguments.extend(if port.is_list { vec![Item::List(items)] } else { items });
    }
    for (name, default) in own.attributes {
        let value = attributes
            .get(name)
            .or(default)
            .ok_or_else(|| error!(InvalidArgument, "attribute {name} is missing"))?;
        arguments.push(Item::Attribute(value.clone()));
    }

    let results =
        Vec::from_iter(evaluator.run(source, function, arguments)?.into_iter().flat_map(Item::flattened));
    ensure!(
        results.len() == op.results.len(),
        "its composition gives {} results, not {}",
        results.len(),
        op.results.len()
    );
    let cast = |(item, &result): (&Item, &Value)| {
        let (value, ty) = (evaluator.value(item)?, evaluator.module[result].ty.clone());
        Ok(evaluator.write(tfr::CAST, &[value], ty))
    };
    results.iter().zip(&op.results).map(cast).collect()
}

fn for_each_rank(
    module: &mut Module,
    composites: &Composites,
    op: &OpData,
    input: Value,
    block: Block,
    depth: usize,
) -> Result<Vec<Value>> {
    let new =
        |name, operands: &[Value], attributes| OpData::new(name, operands, attributes, op.location.clone());
    let branch = |module: &mut Module, rank| {
        let (region, shape): (_, PartialShape) =
            (module.add_block([]), std::iter::repeat_n(None, rank).collect());
        let ty = Type::tensor(module[input].ty.dtype().unwrap_or(DType::Variant), shape.clone());
        let ranked =
            append_one(module, region, new(EnsureShape::NAME, &[input], EnsureShape { shape }.write()), ty);
        let operands =
            op.operands.iter().map(|&operand| if operand == input { ranked } else { operand }).collect();
        let results = expand(module, composites, &OpData { operands, ..op.clone() }, region, depth + 1)?;
        module.append(region, new(Yield::NAME, &results, Attributes::default()), []);
        Ok(region)
    };
    let branches = Vec::from_iter((0..=MAX_RANK).map(|rank| branch(module, rank)));
    // A rank that the composition cannot take gets the branch of one that it can, which refuses it when it runs.
    let fitting = branches.iter().position(Result::is_ok).unwrap_or(MAX_RANK);
    let regions = branches
        .into_iter()
        .map(|region| region.or_else(|_| branch(module, fitting)))
        .collect::<Result<_>>()?;
    let rank = append_one(
        module,
        block,
        new(Rank::NAME, &[input], Attributes::default()),
        Type::unranked(DType::I32),
    );
    let case =
        new(CaseRegion::NAME, &[rank], Attributes::from_iter([("is_stateless", Attribute::Bool(false))]));
    let case: Op = module.append(block, OpData { regions, ..case }, module.types(&op.results));
    Ok(module[case].results.to_vec())
}
