//! Lowers `tf` ops to StableHLO.
//!
//! Ops are expanded first, so only primitives have rules. Those that merely move elements can fall back on
//! `positions`. Lists become tensors, and variables that are written become arguments and results.

mod arithmetic;
mod codes;
mod function;
mod held;
mod hlo;
mod indexing;
mod lists;
mod movement;
mod positions;
mod products;
mod reductions;
mod report;
mod shorthand;
mod source;
mod variables;

use std::cell::RefCell;
use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};
use ir::{Attribute, Attributes, Block, Module, Op, Type, Value};
use ops::families::state::named_by;
use ops::families::state::variables::VarHandleOp;
use ops::{AttributeValue, Behavior, Builder, Declaration, Effects, Fact, Mode, Target};
use tensor::{Result, Tensor, bail};

use self::function::Function;
pub(crate) use self::function::has_type;
use self::held::Held;
use self::hlo::Hlo;
pub use self::report::Report;
use crate::conventions::{DEFAULT, INDEX_PATH};
use crate::edit::{function_ops, ops_in, type_of};
use crate::passes::{self, Context};
use crate::pipeline::{LOWER, NORMALIZE};

/// As in XLA, these are left out.
const DROPPED: [&str; 4] = ["tf.Assert", "tf.PrintV2", "ff.AssertShape", "ff.Expect"];

/// The value that a variable has when a function starts, if it has one.
pub type Initial<'a> = dyn Fn(&str) -> Result<Option<Tensor>> + 'a;

/// `xla-legalize-tf`.
pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    let (lowered, report) = lower(std::mem::take(module), cx, &|_| Ok(None))?;
    *module = lowered;
    report.check()
}

/// `tfxla-verify-legalization`.
pub fn verify(module: &mut Module, _: &Context) -> Result<()> {
    let left = ops_in(module, module.body()).into_iter().map(|op| &module[op]);
    let left = left.filter(|op| !matches!(op.dialect(), "stablehlo" | "chlo" | "mhlo" | "func" | "builtin"));
    match Vec::from_iter(left.map(|op| format!("\n  {}: {}", op.location, op.name)))[..] {
        [] => Ok(()),
        ref left => bail!(FailedPrecondition, "these ops have not been lowered:{}", left.concat()),
    }
}

/// `input-lowering-metrics-pass`.
pub fn count_dynamic_ops(module: &mut Module, cx: &Context) -> Result<()> {
    for function in function_ops(module) {
        let names = ops_in(module, module[function].regions[0]).into_iter().map(|op| &*module[op].name);
        let dynamic = Vec::from_iter(
            names.filter(|name| report::DATA_DEPENDENT.contains(name) || name.starts_with("tf.Unique")),
        );
        let list = if dynamic.is_empty() { String::new() } else { format!(": {}", dynamic.join(", ")) };
        cx.remark(
            &module[function].location,
            format!("{} ops with data-dependent shapes{list}", dynamic.len()),
        );
    }
    Ok(())
}

/// The module is whole only if the report has no op that blocks it. Functions keep their attributes.
pub fn lower(mut module: Module, cx: &Context, initial: &Initial) -> Result<(Module, Report)> {
    passes::run(&mut module, &[NORMALIZE, LOWER].concat(), cx)?;
    let mut facts = HashMap::new();
    for function in function_ops(&module) {
        let body = module[function].regions[0];
        retain(&mut module, body, &|module, op| !DROPPED.contains(&&*module[op].name));
        fold(&mut module, body, cx.target)?;
    }
    passes::run(&mut module, &["forward-invariants", "fold-constants", "cse", "dce"], cx)?;
    for function in function_ops(&module) {
        let body = module[function].regions[0];
        Builder::rewrite(&mut module, body, cx.target, Mode::Verbatim, |b, op| {
            facts.extend(b.module()[op].operands.iter().map(|&value| (value, b.fact(value).clone())));
            Ok(None)
        })?;
    }
    let (hlo, report) = (Hlo::new(), RefCell::default());
    for function in function_ops(&module) {
        lower_function(&hlo, (&module, &facts), function, cx.target, &report, initial)?;
    }
    let mut lowered = hlo.module.into_inner();
    lowered.attributes = module.attributes;
    Ok((lowered, report.into_inner()))
}

/// Keeps the ops, at any depth, that pass the test. Each is tested after those that follow it.
fn retain(module: &mut Module, block: Block, keeps: &dyn Fn(&Module, Op) -> bool) {
    let mut ops = std::mem::take(&mut module[block].ops);
    ops.reverse();
    ops.retain(|&op| {
        let is_kept = keeps(module, op);
        module[op]
            .regions
            .clone()
            .into_iter()
            .filter(|_| is_kept)
            .for_each(|region| retain(module, region, keeps));
        is_kept
    });
    ops.reverse();
    module[block].ops = ops;
}

/// As `fold-constants`, and also the ops on small constants whose results have sizes that inference cannot tell.
fn fold(module: &mut Module, body: Block, target: Target) -> Result<()> {
    const MAX_LEN: usize = 1 << 16;
    Builder::rewrite(module, body, target, Mode::Simplify, |b, op| {
        let data = b.module()[op].clone();
        let Some(def) = ops::find(&data.name).filter(|def| matches!(def.behavior, Behavior::Primitive(_)))
        else {
            return Ok(None);
        };
        let results = b.build(def, &data.attributes, &data.operands)?;
        let is_open = |&result: &Value| b.fact(result).count().is_none() && !b.dtype(result).holds_objects();
        let small =
            |&operand: &Value| b.fact(operand).constant().filter(|tensor| tensor.len() <= MAX_LEN).cloned();
        let operands = data.operands.iter().map(small).collect::<Option<Vec<_>>>();
        let operands = operands.filter(|_| def.effects == Effects::Pure && results.iter().any(is_open));
        let values = operands
            .and_then(|operands| ops::evaluate(def, &data.attributes, &operands, results.len(), target).ok());
        Ok(Some(values.map_or(results, |values| values.into_iter().map(|value| b.constant(value)).collect())))
    })
}

fn lower_function(
    hlo: &Hlo,
    (source, facts): (&Module, &HashMap<Value, Fact>),
    op: Op,
    target: Target,
    report: &RefCell<Report>,
    initial: &Initial,
) -> Result<()> {
    let (data, old) = (&source[op], source[op].regions[0]);
    let handles = ops_in(source, old).into_iter().filter(|&op| source[op].name == VarHandleOp::NAME);
    let variables =
        Vec::from_iter(BTreeSet::from_iter(handles.filter_map(|op| named_by(&source[op].attributes))));
    let (states, values, symbols, lowered) = Default::default();
    let function =
        Function { hlo, source, facts, target, report, variables, states, values, symbols, lowered };
    let body = hlo.open([]).0;
    let add_argument = |ty: Type| hlo.module.borrow_mut().add_argument(body, ty);
    let block = |what: String, reason: String| report.borrow_mut().block(&what, reason);

    hlo.block.set(body);
    for (index, &argument) in source[old].arguments.iter().enumerate() {
        let (ty, name) = (&source[argument].ty, port_name(data, "arg_attrs", index));
        let own = add_argument(ty.clone());
        match (ty.dtype(), ty.shape().and_then(|shape| shape.dims())) {
            (Some(dtype), Some(_)) if has_type(dtype) => function.define(argument, Held::Tensor(own)),
            (Some(dtype), None) if has_type(dtype) => {
                block(format!("input {name}"), "its rank must be known: give --shape".into())
            }
            _ => block(format!("input {name}"), format!("StableHLO has no {ty}")),
        }
    }
    let mut passed = Vec::new();
    for (place, name) in function.variables.iter().enumerate() {
        let value = initial(name)?.filter(|value| has_type(value.dtype()));
        function
            .states
            .borrow_mut()
            .push(value.as_ref().map_or(Held::Nothing, |value| Held::Tensor(add_argument(type_of(value)))));
        passed.extend(value.map(|value| (place, name, value)));
    }
    let mut results = function.block(old);
    results
        .iter_mut()
        .for_each(|all| all.extend(passed.iter().map(|(place, ..)| function.states.borrow()[*place])));
    let tensor = |held: &Held| if let Held::Tensor(x) = held { Some(*x) } else { None };
    match results.map(|all| all.iter().map(tensor).collect::<Option<Vec<_>>>()) {
        Ok(Some(results)) => drop(hlo.append(Module::RETURN, &results, &[], &[], Vec::new())),
        Ok(None) => block("an output".into(), "it is no tensor of numbers".into()),
        Err(error) if error.message().is_empty() && report.borrow().check().is_err() => {}
        Err(error) => block("an output".into(), error.message().into()),
    }

    let mut module = hlo.module.borrow_mut();
    module[body].ops.splice(0..0, hlo.weights.take());
    drop_unused(&mut module, body);
    let (new, mut attributes) = (module.add_function("", body), data.attributes.clone());
    for (key, count, has_default) in [
        ("arg_attrs", source[old].arguments.len(), true),
        ("res_attrs", data.function_type().map_or(0, |ty| ty.results.len()), false),
    ] {
        let own = attributes.get(key).and_then(Attribute::as_array).map(<[_]>::to_vec);
        let mut ports = own.unwrap_or_else(|| vec![Attribute::Dictionary(Attributes::default()); count]);
        ports.extend(passed.iter().map(|(_, name, value)| {
            let named = [(INDEX_PATH, vec![format!("variable:{name}")].write())].into_iter();
            Attribute::Dictionary(named.chain(has_default.then(|| (DEFAULT, value.write()))).collect())
        }));
        attributes.set(key, Attribute::Array(ports.into()));
    }
    attributes.remove(crate::conventions::ENTRY_FUNCTION);
    (module[new].attributes, module[new].location) = (attributes, data.location.clone());
    module.update_function_type(new);
    Ok(())
}

fn port_name(function: &ir::OpData, side: &str, index: usize) -> String {
    let name = crate::conventions::port(function, side, index)
        .and_then(|port| Vec::<String>::read(port.get(INDEX_PATH)?)?.pop());
    name.map_or(index.to_string(), |name| format!("{name:?}"))
}

/// None of the ops that rules make has an effect, and they compute sizes whether or not those are needed.
fn drop_unused(module: &mut Module, body: Block) {
    let used = RefCell::new(HashSet::<Value>::new());
    retain(module, body, &|module, op| {
        let (data, mut used) = (&module[op], used.borrow_mut());
        let is_kept =
            data.name.ends_with(".return") || data.results.iter().any(|result| used.contains(result));
        used.extend(data.operands.iter().filter(|_| is_kept));
        is_kept
    });
}
