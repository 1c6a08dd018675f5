//! Exports signatures as StableHLO.

use std::collections::BTreeMap;

use ir::{Attribute, Module, Op, Origin};
use ops::Target;
use tensor::{PartialShape, Result, Tensor, ensure};

use super::{Entry, State, declare_inputs, describe, link};
use crate::conventions::SEMANTICS;
use crate::edit::{append_constant, function_ops};
use crate::import::MAIN;
use crate::legalize::{self, Report};
use crate::passes::{Access, Assumed, Context, Replacements};

/// What an export to StableHLO may take for granted about inputs, by their names.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Bindings {
    /// In place of those that the signatures declare.
    pub shapes: BTreeMap<String, PartialShape>,
    /// These become constants, and are inputs no more.
    pub constants: BTreeMap<String, Tensor>,
}

/// The first entry becomes `main`. The module is whole only if the report's check passes.
pub fn stablehlo(
    mut entries: Vec<Entry>,
    state: &State,
    bindings: &Bindings,
    target: Target,
) -> Result<(Module, Report)> {
    for name in bindings.shapes.keys().chain(bindings.constants.keys()) {
        let names = Vec::from_iter(entries.iter().flat_map(|entry| &entry.inputs).map(|input| &input.name));
        ensure!(names.contains(&name), NotFound, "there is no input {name:?}; the inputs are {names:?}");
    }
    entries.sort_by_key(|entry| entry.name != "serving_default");
    let (mut module, functions) = link(&mut entries);
    for (entry, &function) in entries.iter_mut().zip(&functions) {
        bind(&mut module, function, entry, bindings)?;
        declare_inputs(&mut module, function, entry);
        describe(&mut module, function, entry);
    }
    let initial = |name: &str| state.resources.variable(name).peek();
    let assume_variable = |name: &str, access| {
        Ok(initial(name)?.map_or(Assumed::Nothing, |value| match access {
            Access::Read => Assumed::Value(value),
            Access::Write => Assumed::Shape(value.shape().into()),
        }))
    };
    let (mut module, report) = legalize::lower(module, &Context::new(target, &assume_variable), &initial)?;
    module.attributes.set(SEMANTICS, Attribute::Unit);
    if module.functions().all(|(name, _)| name != MAIN) {
        function_ops(&module)
            .into_iter()
            .take(1)
            .for_each(|first| module[first].attributes.set("sym_name", Attribute::string(MAIN)));
    }
    Ok((module, report))
}

fn bind(
    module: &mut Module,
    function: Op,
    entry: &mut Entry,
    Bindings { shapes, constants }: &Bindings,
) -> Result<()> {
    let (body, location, mut replacements) =
        (module[function].regions[0], module[function].location.clone(), Replacements::default());
    let (ops, arguments) =
        (std::mem::take(&mut module[body].ops), std::mem::take(&mut module[body].arguments));
    for (argument, mut input) in arguments.into_iter().zip(std::mem::take(&mut entry.inputs)) {
        if let Some(value) = constants.get(&input.name) {
            ensure!(Some(value.dtype()) == input.dtype, "input {:?} cannot be {}", input.name, value.dtype());
            replacements.insert(&[argument], &[append_constant(module, body, value.clone(), &location)]);
            continue;
        }
        input.shape = shapes.get(&input.name).cloned().unwrap_or(input.shape);
        module[argument].origin = Origin::Argument(body, entry.inputs.len());
        module[body].arguments.push(argument);
        entry.inputs.push(input);
    }
    module[body].ops.extend(ops);
    replacements.apply_within(module, body);
    Ok(())
}
