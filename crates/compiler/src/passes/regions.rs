//! The passes that give branches and loops the form that the others work on.

use ir::{Attribute, Attributes, Block, Module, Op, OpData, Type, Value};
use ops::families::control::{
    Case, CaseRegion, Flow, If, IfRegion, StatelessCase, StatelessIf, StatelessWhile, While, WhileRegion,
    Yield, yielded,
};
use ops::{Declaration, Symbol};
use tensor::{Result, ensure, error};

use super::Context;
use super::replacements::Replacements;

/// `tf-functional-control-flow-to-regions`: each function of an If, Case or While becomes a region that
/// calls it, for `inline`.
pub fn from_functions(module: &mut Module, _: &Context) -> Result<()> {
    let mut ops = Vec::new();
    module.walk(module.body(), &mut |op| ops.push(op));
    let first_result = |(name, function): (&str, Op)| {
        (name.into(), module[function].function_type().and_then(|ty| ty.results.first().cloned()))
    };
    let predicates: hashbrown::HashMap<ir::Name, Option<Type>> =
        module.functions().map(first_result).collect();
    for op in ops {
        let predicate_of = |condition: &Symbol| predicates.get(&condition.0).cloned().flatten();
        convert(module, op, predicate_of).map_err(|error| error.at(&module[op].location))?;
    }
    Ok(())
}

fn convert(module: &mut Module, op: Op, predicate_of: impl Fn(&Symbol) -> Option<Type>) -> Result<()> {
    let attributes = &module[op].attributes;
    let (name, functions) = match &*module[op].name {
        If::NAME | StatelessIf::NAME => {
            (IfRegion::NAME, If::read(attributes).map(|op| vec![op.then_branch, op.else_branch])?)
        }
        Case::NAME | StatelessCase::NAME => (CaseRegion::NAME, Case::read(attributes)?.branches),
        While::NAME | StatelessWhile::NAME => {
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
        let types = match (is_loop, index) {
            (true, 0) => vec![
                predicate_of(&function)
                    .ok_or_else(|| error!(InvalidArgument, "its condition returns nothing"))?,
            ],
            _ => results.clone(),
        };
        let (callee, operands) = (
            Attributes::from_iter([("callee", Attribute::Symbol(function.0))]),
            [&passed[..], &module[region].arguments].concat(),
        );
        let call =
            module.append(region, OpData::new(Module::CALL, &operands, callee, location.clone()), types);
        module.append(
            region,
            OpData::new(Yield::NAME, &module[call].results, Attributes::default(), location.clone()),
            [],
        );
        module[op].regions.push(region);
    }
    (module[op].name, module[op].attributes) =
        (name.into(), Attributes::from_iter([("is_stateless", Attribute::Bool(false))]));
    Ok(())
}

/// `forward-invariants`: a value that a loop or all branches only pass through is used directly. Weights and
/// handles then show through to the ops inside.
pub fn forward_invariants(module: &mut Module, _: &Context) -> Result<()> {
    super::for_each_body(module, |module, body| {
        forward(module, body, &mut Replacements::default());
        Ok(())
    })
}

fn forward(module: &mut Module, block: Block, replacements: &mut Replacements) {
    for op in module[block].ops.clone() {
        replacements.apply(&mut module[op]);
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
