//! Makes a module of `tf` ops of a StableHLO one: each public function becomes an `XlaCallModule` of itself.

use hashbrown::HashSet;
use ir::{Attribute, Attributes, Module, Op, OpData, Style, Type};
use ops::families::xla::{Serialized, XlaCallModule};
use ops::{AttributeValue, Declaration};
use tensor::{Result, Tensor, error};

use super::MAIN;
use super::stored::rename_symbol;
use crate::edit::{Linker, append_constant, free_name, function_ops, ops_in, symbols};
use crate::passes::Replacements;

/// Larger constants become operands, so that weights are not printed and parsed again.
const MAX_INNER_BYTES: usize = 1024;

/// Whether it has StableHLO's ops, and none of TensorFlow's own dialects.
pub fn is_stablehlo(module: &Module) -> bool {
    let dialects =
        HashSet::<_>::from_iter(ops_in(module, module.body()).into_iter().map(|op| module[op].dialect()));
    let is_own = |dialect: &&str| matches!(*dialect, "stablehlo" | "chlo" | "mhlo" | "check");
    dialects.iter().any(is_own) && !dialects.iter().any(|dialect| dialect.starts_with("tf"))
}

/// The functions keep their names, and the attributes that name their arguments and results.
pub fn wrap(module: &Module) -> Result<Module> {
    let mut wrapped = Module::default();
    wrapped.attributes = module.attributes.clone();
    for function in function_ops(module).into_iter().filter(|&function| !module[function].is_private()) {
        add_caller(module, function, &mut wrapped).map_err(|error| error.at(&module[function].location))?;
    }
    Ok(wrapped)
}

/// A module whose `main` is the function of this name among those that [`wrap`] gave.
pub fn only(wrapped: &Module, name: &str) -> Module {
    let mut module = Module::default();
    let main = Linker::new(wrapped).link(symbols(wrapped)[name], &mut module, &mut HashSet::new());
    module[main].attributes.set("sym_name", Attribute::string(MAIN));
    module
}

fn add_caller(module: &Module, function: Op, wrapped: &mut Module) -> Result<()> {
    let (mut inner, location) = (Module::default(), &module[function].location);
    let main = Linker::new(module).link(function, &mut inner, &mut HashSet::new());
    if inner[main].symbol_name() != Some(MAIN) {
        let taken = symbols(&inner);
        rename_symbol(&mut inner, MAIN, &free_name(MAIN, |name| name == MAIN || taken.contains_key(name)));
    }
    inner[main].attributes = Attributes::from_iter([("sym_name", Attribute::string(MAIN))]);

    let (own, mut replacements) = (inner[main].regions[0], Replacements::default());
    let body = wrapped.add_block(inner.types(&inner[own].arguments));
    let mut operands = wrapped[body].arguments.clone();
    for op in std::mem::take(&mut inner[own].ops) {
        let value = inner[op]
            .attributes
            .get("value")
            .and_then(Tensor::read)
            .filter(|_| inner[op].name.ends_with(".constant"));
        let is_weight = |value: &Tensor| {
            let (bytes, size) = (value.bytes(), value.dtype().size());
            bytes.len() > MAX_INNER_BYTES && bytes[size..] != bytes[..bytes.len() - size]
        };
        match (value.filter(is_weight), &inner[op].results.clone()[..]) {
            (Some(value), &[result]) if inner[result].ty.dtype() == Some(value.dtype()) => {
                operands.push(append_constant(wrapped, body, value, &inner[op].location));
                replacements.insert(&[result], &[inner.add_argument(own, inner[result].ty.clone())]);
            }
            _ => inner[own].ops.push(op),
        }
    }
    replacements.apply_within(&mut inner, own);
    inner.update_function_type(main);

    let results = module[function].function_type().map(|ty| ty.results.clone()).unwrap_or_default();
    let dtype =
        |ty: &Type| ty.dtype().ok_or_else(|| error!(Unimplemented, "a result of type {ty} is not supported"));
    let call = XlaCallModule {
        version: XlaCallModule::VERSION,
        module: Serialized(inner.to_text(Style { locations: true, ..Style::default() }).into_bytes().into()),
        Tout: results.iter().map(dtype).collect::<Result<_>>()?,
        platforms: vec!["CPU".into()],
        disabled_checks: Vec::new(),
        dim_args_spec: Vec::new(),
        function_list: Vec::new(),
    };
    let mut attributes = call.write();
    attributes.set("Sout", Vec::from_iter(results.iter().filter_map(|ty| ty.shape().cloned())).write());
    let call = wrapped.append(
        body,
        OpData::new(XlaCallModule::NAME, &operands, attributes, location.clone()),
        results,
    );
    wrapped.append(
        body,
        OpData::new(Module::RETURN, &wrapped[call].results, Attributes::default(), location.clone()),
        [],
    );
    let caller = wrapped.add_function("", body);
    (wrapped[caller].attributes, wrapped[caller].location) =
        (module[function].attributes.clone(), location.clone());
    Ok(())
}
