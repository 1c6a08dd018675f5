//! Functions, calls and returns.

use tensor::{Result, bail, ensure};

use super::{OpForm, Printed, has_no_values};
use crate::parse::Parser;
use crate::print::{Printer, identifier};
use crate::verify::Verifier;
use crate::{Attribute, Attributes, FunctionType, Module, OpData, Type};

pub(super) const OPS: &[OpForm] = &[
    OpForm::custom(Module::FUNCTION, parse_function, print_function, verify_function)
        .signature(
            "{sym_name: string, function_type: type, sym_visibility: any?, arg_attrs: any?, res_attrs: any?}",
        )
        .regions(0..=1)
        .isolated(),
    OpForm::custom(Module::RETURN, parse_return, print_return, verify_return).terminator(),
    OpForm::declared(
        Module::CALL,
        "any... {callee: function} -> any...",
        "$callee(operands) attrs : signature",
    )
    .verify(verify_call),
];

const VISIBILITIES: [&str; 3] = ["private", "public", "nested"];

/// `private @name(%a: T {...}) -> (U {...}) attributes {...} { ... }`. A declaration has no body.
pub(super) fn parse_function(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    if let Some(visibility) = VISIBILITIES.iter().find(|visibility| p.eat_keyword(visibility)) {
        op.attributes.set("sym_visibility", Attribute::string(visibility));
    }
    op.attributes.set("sym_name", Attribute::string(p.symbol()?.as_str()));
    let (start, mut named) = (p.position(), Vec::new());
    let inputs = p.delimited("()", |p| {
        let name = if p.sees("%") { Some(p.binding()?) } else { None };
        let ty = if name.is_some() { p.colon_type()? } else { p.ty()? };
        named.extend(name.map(|name| (name, ty.clone())));
        Ok(((ty, p.attributes()?), p.location()?).0)
    })?;
    let results = match p.eat("->") {
        true if p.sees("(") => p.delimited("()", |p| Ok((p.ty()?, p.attributes()?)))?,
        true => vec![(p.ty()?, Attributes::default())],
        false => Vec::new(),
    };
    if !named.is_empty() && named.len() != inputs.len() {
        return Err(p.error_at(start, "either all arguments have names, or none has"));
    }
    let [inputs, results] = [("arg_attrs", inputs), ("res_attrs", results)].map(|(key, entries)| {
        let (types, attributes): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
        if !attributes.iter().all(Attributes::is_empty) {
            op.attributes
                .set(key, Attribute::Array(attributes.into_iter().map(Attribute::Dictionary).collect()));
        }
        types
    });
    op.attributes
        .set("function_type", Attribute::Type(Type::Function(FunctionType { inputs, results }.into())));
    op.attributes = p.keyword_attributes(&op.attributes)?;
    if p.sees("{") {
        op.regions.push(p.region(named)?);
    }
    Ok(Vec::new())
}

/// The attributes of each of `count` arguments or results, or `None` if they are malformed.
pub(super) fn attributes_of_each<'a>(
    op: &'a OpData,
    key: &str,
    count: usize,
) -> Option<Vec<Option<&'a Attributes>>> {
    let Some(attribute) = op.attributes.get(key) else { return Some(vec![None; count]) };
    let dictionary = |item: &'a Attribute| match item {
        Attribute::Dictionary(attributes) => Some((!attributes.is_empty()).then_some(attributes)),
        _ => None,
    };
    attribute.as_array().filter(|items| items.len() == count)?.iter().map(dictionary).collect()
}

fn visibility(op: &OpData) -> Option<&str> {
    op.attributes.get("sym_visibility")?.as_str().filter(|visibility| VISIBILITIES.contains(visibility))
}

pub(super) fn print_function<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    let (name, ty, body) = (op.symbol_name()?, op.function_type()?, op.regions.first().copied());
    let inputs = attributes_of_each(op, "arg_attrs", ty.inputs.len())?;
    let results = attributes_of_each(op, "res_attrs", ty.results.len())?;
    let fits = body.is_none_or(|body| p.module.types(&p.module[body].arguments) == ty.inputs);
    (fits && has_no_values(op)).then_some(())?;

    let mut shown = vec!["sym_name", "function_type", "arg_attrs", "res_attrs"];
    shown.extend(visibility(op).map(|visibility| p.put(" ").put(visibility)).map(|_| "sym_visibility"));
    let entries = |p: &mut Printer, types: &[Type], attributes: &[Option<&Attributes>], body| {
        p.put("(");
        for (index, (ty, attributes)) in types.iter().zip(attributes).enumerate() {
            p.put(if index == 0 { "" } else { ", " });
            match body {
                Some(body) => p.argument(body, index),
                None => p.put(ty),
            };
            if let Some(attributes) = attributes {
                p.put(" ").put(attributes);
            }
        }
        p.put(")");
    };
    entries(p.put(" @").put(identifier(name)), &ty.inputs, &inputs, body);
    match (&ty.results[..], &results[..]) {
        ([], _) => {}
        ([single], [None]) if !matches!(single, Type::Function(_)) => drop(p.put(" -> ").put(single)),
        _ => entries(p.put(" -> "), &ty.results, &results, None),
    }
    p.attributes_after(" attributes ", op, &shown);
    Some(if let Some(body) = body { p.put(" ").body(op, body) } else { p })
}

fn verify_function(v: &Verifier, op: &OpData) -> Result<()> {
    let (Some(name), Some(ty)) = (op.symbol_name(), op.function_type()) else {
        bail!("needs a sym_name and a function_type");
    };
    let is_visible = op.attributes.get("sym_visibility").is_none() || visibility(op).is_some();
    ensure!(is_visible, "@{name} must be private, public or nested");
    for (key, types) in [("arg_attrs", &ty.inputs), ("res_attrs", &ty.results)] {
        let count = types.len();
        ensure!(attributes_of_each(op, key, count).is_some(), "@{name} needs {count} dictionaries as {key}");
    }
    let Some(body) = op.regions.first().map(|&body| &v.module[body]) else {
        ensure!(
            !matches!(visibility(op), None | Some("public")),
            "@{name} has no body, so it must be private"
        );
        return Ok(());
    };
    v.same_types("argument", &body.arguments, "its type", &ty.inputs)?;
    // An op of an unknown dialect may be that dialect's return.
    let may_end = |last: &OpData| match super::find(&last.name) {
        Some(form) => form.is_terminator && form.name != "tf.Yield",
        None => last.results.is_empty() && !matches!(last.dialect(), "tf" | "ff"),
    };
    ensure!(body.ops.last().is_some_and(|&last| may_end(&v.module[last])), "@{name} must end in a return");
    Ok(())
}

/// `{...} %a, %b : T, U`.
pub(super) fn parse_return(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    p.op_attributes(op)?;
    p.typed_operands(op)?;
    Ok(Vec::new())
}

pub(super) fn print_return<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    op.results.is_empty().then(|| p.attributes(op, &[]).typed_values(&op.operands))
}

fn verify_return(v: &Verifier, op: &OpData) -> Result<()> {
    let ty = v.parent(Module::FUNCTION)?.function_type();
    ty.map_or(Ok(()), |ty| v.same_types("value", &op.operands, "the function's type", &ty.results))
}

fn verify_call(v: &Verifier, op: &OpData) -> Result<()> {
    let ty = v.callee(op, "callee")?;
    v.same_types("operand", &op.operands, "the function's type", &ty.inputs)?;
    v.same_types("result", &op.results, "the function's type", &ty.results)
}
