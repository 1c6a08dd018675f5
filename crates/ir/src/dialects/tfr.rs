//! Compositions of ops: the `tfr` dialect, and the queries of `shape` that it uses.

use tensor::{Result, bail, ensure};

pub use super::arith::predicate;
use super::func::{attributes_of_each, parse_function, parse_return, print_function, print_return};
use super::{OpForm, last_op};
use crate::verify::Verifier;
use crate::{Attribute, Name, OpData, Type};

pub const BUILD_LIST: &str = "tfr.build_list";
pub const CALL: &str = "tfr.call";
pub const CAST: &str = "tfr.cast";
pub const CONSTANT: &str = "tfr.constant";
pub const CONSTANT_TENSOR: &str = "tfr.constant_tensor";
pub const FUNCTION: &str = "tfr.func";
pub const GET_ELEMENT: &str = "tfr.get_element";
pub const RETURN: &str = "tfr.return";

pub const ATTRIBUTE: Type = Type::Opaque(Name::new_static("!tfr.attr"));
pub const LIST: Type = Type::Opaque(Name::new_static("!tfr.tensor_list"));
pub const TENSOR: Type = Type::Opaque(Name::new_static("!tfr.tensor"));

const GIVES: &str = "operands attrs -> type(results)";

pub(super) const OPS: &[OpForm] = &[
    OpForm::custom(FUNCTION, parse_function, print_function, verify_function)
        .signature("{sym_name: string, function_type: type, arg_attrs: any?, res_attrs: any?}")
        .regions(0..=1)
        .isolated(),
    OpForm::custom(RETURN, parse_return, print_return, |_, _| Ok(())).terminator(),
    OpForm::declared(CALL, "any... {callee: any} -> any...", "$callee(operands) attrs : signature")
        .verify(verify_call),
    OpForm::declared(CAST, "any -> any", ""),
    OpForm::declared(BUILD_LIST, "any... -> any", ""),
    OpForm::declared(CONSTANT, "{value: any} -> any", "$value attrs -> type(results)"),
    OpForm::declared(CONSTANT_TENSOR, "any -> any", "").verify(verify_constant_tensor),
    OpForm::declared(
        GET_ELEMENT,
        "list: any, at: any -> any",
        "$list[$at] attrs : (type($list), type($at)) -> type(results)",
    ),
    OpForm::declared("tfr.get_{element_type,length,shape}", "any -> any", GIVES),
    OpForm::declared("tfr.equal", "any, any -> i1", GIVES),
    OpForm::declared(
        "tfr.quant_{act_range,qparam,raw_data,rescale,scale_factor}",
        "any... -> any...",
        "(operands) attrs : signature",
    ),
    OpForm::declared(
        "shape.{get_extent,rank,shape_of,to_extent_tensor}",
        "any... -> any",
        "operands attrs : type(operands) -> type(results)",
    ),
    OpForm::declared("shape.size_to_index", "any -> index", "operands attrs : type(operands)"),
];

/// What a parameter or a result is, with the attributes that its type names, as in `!tfr.tensor_list<[N, T]>`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind<'t> {
    Tensor(Vec<&'t str>),
    List(Vec<&'t str>),
    Attribute,
}

impl<'t> Kind<'t> {
    pub fn of(ty: &'t Type) -> Self {
        let Type::Opaque(text) = ty else { return Self::Attribute };
        let mut words = text.split(['<', '>', '[', ']', ',', ' ']).filter(|word| !word.is_empty());
        match words.next() {
            Some("!tfr.tensor") => Self::Tensor(words.collect()),
            Some("!tfr.tensor_list") => Self::List(words.collect()),
            _ => Self::Attribute,
        }
    }

    pub fn keys(&self) -> &[&'t str] {
        if let Self::Tensor(keys) | Self::List(keys) = self { keys } else { &[] }
    }
}

fn verify_function(v: &Verifier, op: &OpData) -> Result<()> {
    let Some(ty) = op.function_type() else { bail!("needs a function_type") };
    let Some(ports) = attributes_of_each(op, "arg_attrs", ty.inputs.len()) else {
        bail!("needs a dictionary for each argument")
    };
    let [inputs, results] = [&ty.inputs, &ty.results].map(|types| Vec::from_iter(types.iter().map(Kind::of)));
    for (index, (kind, port)) in inputs.iter().zip(ports).enumerate() {
        ensure!(
            ty.inputs[index].shape().is_none(),
            "takes a built-in tensor as argument {index}, and not a !tfr.tensor"
        );
        let name = port.and_then(|port| port.get("tfr.name")).and_then(Attribute::as_str);
        ensure!(
            *kind != Kind::Attribute || name.is_some(),
            "needs a tfr.name for argument {index}, which is an attribute"
        );
    }
    ensure!(
        inputs.is_sorted_by_key(|kind| *kind == Kind::Attribute),
        "must take its tensors before its attributes"
    );
    ensure!(!results.contains(&Kind::Attribute), "can return only tensors and lists of them");
    let keys = inputs.iter().chain(&results).flat_map(Kind::keys);
    let undefined = Vec::from_iter(keys.copied().filter(|key| op.attributes.get(key).is_none()));
    ensure!(undefined.is_empty(), "has types that name undefined attributes: {}", undefined.join(", "));
    op.regions.iter().try_for_each(|&body| {
        let returned =
            last_op(v.module, body).filter(|last| last.name == RETURN).map(|last| last.operands.len());
        ensure!(returned == Some(results.len()), "must end in a {RETURN} of {} values", results.len());
        v.same_types("argument", &v.module[body].arguments, "its type", &ty.inputs)
    })
}

fn verify_call(v: &Verifier, op: &OpData) -> Result<()> {
    ensure!(
        op.attributes.get("callee").and_then(Attribute::as_symbol).is_some(),
        "needs a function as its callee"
    );
    match v.module.types(&op.operands).iter().find(|ty| ty.shape().is_some()) {
        Some(ty) => bail!("takes tfr's tensors and attributes, but got {ty}"),
        None => Ok(()),
    }
}

fn verify_constant_tensor(v: &Verifier, op: &OpData) -> Result<()> {
    let (from, to) = (&v.module[op.operands[0]].ty, &v.module[op.results[0]].ty);
    let is_alike = match to.shape().map(|shape| shape.to_shape()) {
        None => matches!(Kind::of(to), Kind::Tensor(_)),
        Some(Some(shape)) if shape.is_empty() => to.dtype().map(Type::Scalar).as_ref() == Some(from),
        Some(Some(_)) => from.to_string().strip_prefix("vector") == to.to_string().strip_prefix("tensor"),
        Some(None) => bail!("needs a result whose shape is known, but has {to}"),
    };
    ensure!(is_alike, "cannot make {to} of {from}");
    Ok(())
}
