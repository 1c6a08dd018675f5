//! A SavedModel's variables, assets and initializers, and the rules for the functions that it exports.

use hashbrown::HashSet;
use tensor::{DType, PartialShape, Result, bail, ensure};

use super::OpForm;
use super::func::attributes_of_each;
use super::tf::same_elements;
use crate::verify::Verifier;
use crate::{Attribute, Attributes, Module, OpData, Type};

const ASSET: &str = "tf_saved_model.asset";
const GLOBAL_TENSOR: &str = "tf_saved_model.global_tensor";
const INITIALIZER: &str = "tf_saved_model.session_initializer";

const BOUND_INPUT: &str = "tf_saved_model.bound_input";
const EXPORTED_NAMES: &str = "tf_saved_model.exported_names";
const INDEX_PATH: &str = "tf_saved_model.index_path";
const INITIALIZER_TYPE: &str = "tf_saved_model.initializer_type";
const SEMANTICS: &str = "tf_saved_model.semantics";
const UNDER_CONSTRUCTION: &str = "tf_saved_model.under_construction";

pub(super) const OPS: &[OpForm] = &[
    OpForm::declared(ASSET, "{sym_name: string, filename: string}", ""),
    OpForm::declared(GLOBAL_TENSOR, "{sym_name: string, type: type, value: dense?, is_mutable: any?}", "")
        .verify(verify_global_tensor),
    OpForm::declared(INITIALIZER, "{initializers: functions}", "").verify(verify_initializer),
];

fn declared_type(op: &OpData) -> Option<&Type> {
    if let Attribute::Type(ty @ Type::Tensor(_)) = op.attributes.get("type")? { Some(ty) } else { None }
}

fn exported_names(op: &OpData) -> &[Attribute] {
    op.attributes.get(EXPORTED_NAMES).and_then(Attribute::as_array).unwrap_or_default()
}

/// Whether a tensor could have both types.
fn are_compatible(a: &Type, b: &Type) -> bool {
    let [a_dims, b_dims] = [a, b].map(|ty| ty.shape().and_then(PartialShape::dims));
    let fit = |(a, b): (&Option<usize>, &Option<usize>)| a.zip(*b).is_none_or(|(a, b)| a == b);
    same_elements(a, b)
        && a_dims.zip(b_dims).is_none_or(|(a, b)| a.len() == b.len() && a.iter().zip(b).all(fit))
}

/// Refuses a misspelled attribute of this dialect, which would silently have no effect.
fn verify_names(attributes: &Attributes, known: &[&str]) -> Result<()> {
    let mut names = attributes.iter().map(|(name, _)| name.as_str());
    let unknown = names.find(|name| name.starts_with("tf_saved_model.") && !known.contains(name));
    unknown.map_or(Ok(()), |name| bail!("cannot have the attribute {name} there"))
}

fn verify_global_tensor(_: &Verifier, op: &OpData) -> Result<()> {
    let Some(ty) = declared_type(op) else { bail!("needs a tensor type as its attribute \"type\"") };
    if let Some(value) = op.attributes.get("value").and_then(Attribute::ty) {
        ensure!(are_compatible(&value, ty), "holds {value}, but has the type {ty}");
    }
    let is_static = ty.shape().and_then(PartialShape::to_shape).is_some();
    ensure!(is_static || op.attributes.get("is_mutable").is_some(), "is immutable, so needs a static shape");
    Ok(())
}

fn verify_initializer(v: &Verifier, op: &OpData) -> Result<()> {
    v.callees(op, "initializers")?.into_iter().try_for_each(|(name, ty)| {
        let fits =
            ty.results.is_empty() && v.symbol(name).map(exported_names).is_some_and(|names| names.len() == 1);
        ensure!(fits, "needs @{name} to have no results and one exported name");
        Ok(())
    })
}

/// Checks the dialect's attributes on the ops of one module, one op after the other.
pub(crate) struct Rules<'a> {
    module: &'a Attributes,
    /// Each exported name and each type of initializer so far, with the attribute that holds it.
    taken: HashSet<(&'static str, &'a Attribute)>,
    has_initializer: bool,
}

impl<'a> Rules<'a> {
    /// `module` has the module's own attributes.
    pub fn new(module: &'a Attributes) -> Self {
        Self { module, taken: HashSet::new(), has_initializer: false }
    }

    pub fn check(&mut self, v: &Verifier, op: &'a OpData) -> Result<()> {
        let is_saved_model = self.module.get(SEMANTICS).is_some();
        let of_module = op.name == Module::NAME;
        let known =
            if of_module { [SEMANTICS, UNDER_CONSTRUCTION] } else { [EXPORTED_NAMES, INITIALIZER_TYPE] };
        verify_names(&op.attributes, &known)?;
        if let Some(names) = op.attributes.get(EXPORTED_NAMES) {
            ensure!(is_saved_model, "has {EXPORTED_NAMES}, so its module needs {SEMANTICS}");
            ensure!(matches!(&*op.name, Module::FUNCTION | GLOBAL_TENSOR), "cannot have {EXPORTED_NAMES}");
            let are_strings =
                names.as_array().is_some_and(|names| names.iter().all(|name| name.as_str().is_some()));
            ensure!(are_strings, "needs an array of strings as {EXPORTED_NAMES}");
            exported_names(op).iter().try_for_each(|name| self.take(EXPORTED_NAMES, name))?;
        }
        if let Some(kind) = op.attributes.get(INITIALIZER_TYPE) {
            let fits = op.name == Module::FUNCTION && matches!(kind.as_str(), Some("restore_op" | "init_op"));
            ensure!(
                fits,
                "has {INITIALIZER_TYPE}, which only a function has, as \"restore_op\" or \"init_op\""
            );
            self.take(INITIALIZER_TYPE, kind)?;
        }
        if op.name == INITIALIZER {
            ensure!(!std::mem::replace(&mut self.has_initializer, true), "may stand only once in a module");
            return Ok(());
        }
        if op.name == Module::FUNCTION {
            self.check_function(v, op, is_saved_model)?;
        }
        if is_saved_model { verify_no_export_is_used(v, op) } else { Ok(()) }
    }

    fn take(&mut self, attribute: &'static str, value: &'a Attribute) -> Result<()> {
        ensure!(self.taken.insert((attribute, value)), "has {value} as {attribute}, which is taken");
        Ok(())
    }

    fn check_function(&self, v: &Verifier, op: &OpData, is_saved_model: bool) -> Result<()> {
        let Some(ty) = op.function_type() else { return Ok(()) };
        let [arguments, results] = [("arg_attrs", &ty.inputs), ("res_attrs", &ty.results)]
            .map(|(key, types)| attributes_of_each(op, key, types.len()).unwrap_or_default());
        arguments.iter().flatten().try_for_each(|all| verify_names(all, &[BOUND_INPUT, INDEX_PATH]))?;
        results.iter().flatten().try_for_each(|all| verify_names(all, &[INDEX_PATH]))?;
        let get =
            |attributes: Option<&'_ Attributes>, name| attributes.and_then(|all| all.get(name)).cloned();
        for path in arguments.iter().chain(&results).filter_map(|&attributes| get(attributes, INDEX_PATH)) {
            let is_step =
                |step: &Attribute| matches!(step, Attribute::String(_) | Attribute::Int(_, DType::I64));
            let fits = path.as_array().is_some_and(|steps| steps.iter().all(is_step));
            ensure!(fits, "needs an array of strings and integers as each {INDEX_PATH}");
        }
        let is_exported = !exported_names(op).is_empty();
        let is_finished = self.module.get(UNDER_CONSTRUCTION).is_none();
        let mut bound = HashSet::new();
        for (index, (&attributes, ty)) in arguments.iter().zip(&ty.inputs).enumerate() {
            if let Some(symbol) = get(attributes, BOUND_INPUT) {
                verify_binding(v, &symbol, ty)?;
                ensure!(
                    bound.insert(symbol) || !is_finished,
                    "binds argument {index} to a symbol that is taken"
                );
            } else if get(attributes, INDEX_PATH).is_some() {
                ensure!(bound.is_empty() || !is_exported, "has argument {index} after its bound inputs");
            } else {
                let is_pending = !is_finished && get(attributes, "tf.resource_name").is_some();
                ensure!(
                    !is_exported || is_pending,
                    "needs {INDEX_PATH} or {BOUND_INPUT} on argument {index}"
                );
                continue;
            }
            ensure!(is_exported || !is_saved_model, "is not exported, so cannot name or bind its arguments");
        }
        let has_paths = results.iter().all(|&attributes| get(attributes, INDEX_PATH).is_some());
        ensure!(has_paths || !is_exported, "needs {INDEX_PATH} on each result");
        ensure!(
            !is_saved_model || is_exported != op.is_private(),
            "must be either exported and public, or neither"
        );
        Ok(())
    }
}

fn verify_binding(v: &Verifier, symbol: &Attribute, ty: &Type) -> Result<()> {
    let element = match symbol.as_symbol().and_then(|name| v.symbol(name)) {
        Some(op) if op.name == ASSET => Type::Scalar(DType::String),
        Some(op) if op.name == GLOBAL_TENSOR => {
            Type::Handle(DType::Resource, declared_type(op).into_iter().cloned().collect())
        }
        _ => bail!("binds an argument to {symbol}, which is no global tensor or asset"),
    };
    let wanted = Type::Tensor((element, PartialShape::known(&[])).into());
    ensure!(*ty == wanted, "binds {symbol} as {ty}, but that is {wanted}");
    Ok(())
}

fn verify_no_export_is_used(v: &Verifier, op: &OpData) -> Result<()> {
    let mut used = None;
    let mut visit = |op: &OpData| {
        op.attributes.visit_symbols(&mut |name| {
            let is_export = |op: &&OpData| op.name == Module::FUNCTION && !exported_names(op).is_empty();
            used = used.or(v.symbol(name).filter(is_export).and_then(OpData::symbol_name));
        });
    };
    visit(op);
    op.regions.iter().for_each(|&region| v.module.walk(region, &mut |inner| visit(&v.module[inner])));
    let Some(name) = used else { return Ok(()) };
    bail!("refers to @{name}, which is exported and so only for callers outside")
}
