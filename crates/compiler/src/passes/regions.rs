//! The passes that give branches and loops the form that the others work on.

use hashbrown::HashMap;
use ir::{Attribute, Attributes, Block, FunctionType, Location, Module, Name, Op, OpData, Type, Value};
use ops::Declaration;
use ops::families::control::{
    Case, CaseRegion, Flow, If, IfRegion, StatelessCase, StatelessIf, StatelessWhile, While, WhileRegion,
    XlaIf, XlaWhile, Yield, yielded,
};
use ops::families::graph::{Identity, IdentityN};
use tensor::{Result, ensure, error};

use super::replacements::Replacements;
use super::{Context, for_each_body};
use crate::edit::{is_compatible, retype};

/// `tf-functional-control-flow-to-regions`: each function of an If, Case or While becomes a region that
/// calls it, for `inline`.
pub fn from_functions(module: &mut Module, _: &Context) -> Result<()> {
    let mut ops = Vec::new();
    module.walk(module.body(), &mut |op| ops.push(op));
    let declared =
        |(name, function): (&str, Op)| Some((name.into(), module[function].function_type()?.clone()));
    let types: HashMap<Name, FunctionType> = module.functions().filter_map(declared).collect();
    ops.into_iter()
        .try_for_each(|op| convert(module, op, &types).map_err(|error| error.at(&module[op].location)))
}

fn convert(module: &mut Module, op: Op, function_types: &HashMap<Name, FunctionType>) -> Result<()> {
    let attributes = &module[op].attributes;
    let (name, functions) = match &*module[op].name {
        If::NAME | StatelessIf::NAME | XlaIf::NAME => {
            (IfRegion::NAME, If::read(attributes).map(|op| vec![op.then_branch, op.else_branch])?)
        }
        Case::NAME | StatelessCase::NAME => (CaseRegion::NAME, Case::read(attributes)?.branches),
        While::NAME | StatelessWhile::NAME | XlaWhile::NAME => {
            (WhileRegion::NAME, While::read(attributes).map(|op| vec![op.cond, op.body])?)
        }
        _ => return Ok(()),
    };
    let (is_loop, results) = (name == WhileRegion::NAME, module.types(&module[op].results));
    ensure!(
        is_loop || !(functions.is_empty() || module[op].operands.is_empty()),
        "it has no branch to select"
    );
    let passed: Vec<_> = if is_loop { Vec::new() } else { module[op].operands.drain(1..).collect() };
    let location = module[op].location.clone();
    for (index, function) in functions.into_iter().enumerate() {
        let region = module.add_block(if is_loop { results.clone() } else { Vec::new() });
        let operands = [&passed[..], &module[region].arguments].concat();
        let stated = FunctionType { inputs: module.types(&operands), results: results.clone() };
        let declared = function_types.get(&function.0).unwrap_or(&stated);
        let yielded = match (is_loop, index) {
            (true, 0) => declared
                .results
                .get(..1)
                .ok_or_else(|| error!(InvalidArgument, "its condition returns nothing"))?,
            _ => &results,
        };
        // A call needs its function's very types. Where they cannot be had, `inline` tells what is wrong.
        let operands = retyped(module, region, &operands, &declared.inputs, &location);
        let fits = declared.results.len() == yielded.len()
            && declared.results.iter().zip(yielded).all(|(a, b)| is_compatible(a, b));
        let callee = Attributes::from_iter([("callee", Attribute::Symbol(function.0))]);
        let call = OpData::new(Module::CALL, &operands, callee, location.clone());
        let call = module.append(region, call, if fits { &declared.results } else { yielded }.to_vec());
        let values = retyped(module, region, &module[call].results.clone(), yielded, &location);
        module.append(region, OpData::new(Yield::NAME, &values, Attributes::default(), location.clone()), []);
        module[op].regions.push(region);
    }
    (module[op].name, module[op].attributes) =
        (name.into(), Attributes::from_iter([("is_stateless", Attribute::Bool(false))]));
    Ok(())
}

fn retyped(module: &mut Module, block: Block, values: &[Value], types: &[Type], at: &Location) -> Vec<Value> {
    let convert = |(index, &value): (usize, &Value)| match types.get(index) {
        Some(ty) if is_compatible(&module[value].ty, ty) => retype(module, block, value, ty, at),
        _ => value,
    };
    values.iter().enumerate().map(convert).collect()
}

/// `forward-invariants`: a value that an identity, a loop or all branches only pass through is used directly.
/// Weights and handles then show through to the ops inside.
pub fn forward_invariants(module: &mut Module, _: &Context) -> Result<()> {
    let mut replacements = Replacements::default();
    for_each_body(module, |module, body| {
        forward(module, body, &mut replacements);
        Ok(())
    })
}

fn forward(module: &mut Module, block: Block, replacements: &mut Replacements) {
    for op in module[block].ops.clone() {
        replacements.apply(&mut module[op]);
        if matches!(&*module[op].name, Identity::NAME | IdentityN::NAME) {
            replacements.insert(&module[op].results, &module[op].operands);
        }
        let regions = module[op].regions.clone();
        regions.iter().for_each(|&region| forward(module, region, replacements));
        let Some(flow) = Flow::of(module, op) else { continue };
        for (index, &result) in module[op].results.iter().enumerate() {
            let Some(value) = passed_through(module, op, flow, index) else { continue };
            replacements.insert(&[result], &[value]);
            let arguments = regions.iter().filter_map(|&region| module[region].arguments.get(index));
            arguments.for_each(|&argument| replacements.insert(&[argument], &[value]));
        }
        if flow == Flow::While {
            regions.iter().for_each(|&region| replacements.apply_within(module, region));
        }
    }
}

fn passed_through(module: &Module, op: Op, flow: Flow, index: usize) -> Option<Value> {
    let data = &module[op];
    let yields = |region: Block| yielded(module, region)[index];
    match (flow, &data.regions[..]) {
        (Flow::While, &[_, body]) => {
            let first = data.operands[index];
            [module[body].arguments[index], first].contains(&yields(body)).then_some(first)
        }
        (_, [first, others @ ..]) if !others.is_empty() => {
            others.iter().all(|&other| yields(other) == yields(*first)).then(|| yields(*first))
        }
        _ => None,
    }
}
