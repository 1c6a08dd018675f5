//! An op's custom syntax, declared as one template that drives both parsing and printing.
//!
//! ```text
//! $condition $then($args) attrs : (type($args)) -> (type(results))
//! ```
//!
//! | Element | Stands for |
//! |---|---|
//! | `$name` | The operands or the attribute of that name in the op's [signature](super::signature) |
//! | `operands` | All operands |
//! | `attrs` | `{...}` with the attributes that stand nowhere else, if there are any |
//! | `type($name)`, `type(operands)`, `type(results)` | The types of those values |
//! | `signature`, `signature($name)` | `(T, U) -> V` for all operands or those named, and all results |
//! | `same_type` | The one type of all operands and of the one result, or else as `signature` |
//! | `op_attrs` | The attributes `op_attrs` and `op_func_attrs`, which are `pairs`, each as a `{...}` |
//! | `result_count` | `: 2`, the length of the variadic results, unless it is 0 |
//!
//! All else stands for itself, spaces too. An element that prints nothing takes the space or comma before it
//! along. Operands appear in their declared order and before their types. A type that the signature fixes
//! need not appear.

use std::ops::Range;

use tensor::{DType, Result};

use super::Printed;
use super::signature::{Constraint, Group, Kind, Signature, as_pair, split};
use crate::parse::{Operand, Parser};
use crate::print::{Printer, identifier, list};
use crate::spelling::number;
use crate::{Attribute, Attributes, FunctionType, OpData, Type};

const OP_ATTRS: [&str; 2] = ["op_attrs", "op_func_attrs"];

/// The index of a group of values, or `None` for all groups.
type Selection = Option<usize>;

enum Element {
    Literal(&'static str),
    Operands(Selection),
    Attribute(&'static str, Kind),
    OtherAttributes,
    OperandTypes(Selection),
    ResultTypes(Selection),
    FunctionType(Selection),
    SameType,
    OpAttrs,
    ResultCount,
}

pub(crate) struct Syntax {
    /// Each with the spaces and the comma before it.
    elements: Vec<(&'static str, Element)>,
    /// The attributes that have a place of their own.
    shown: Vec<&'static str>,
}

impl Syntax {
    /// Panics on a mistake in `template`.
    pub(super) fn new(template: &'static str, signature: &Signature) -> Self {
        let (mut rest, mut elements, mut shown) = (template, Vec::new(), Vec::new());
        while !rest.is_empty() {
            let (gap, text) = rest.split_at(rest.len() - rest.trim_start_matches([' ', ',']).len());
            let is_word = |c: char| c.is_ascii_alphanumeric() || "$_".contains(c);
            let length = match text.find(|c| !is_word(c)).unwrap_or(text.len()) {
                0 => 1 + usize::from(text.starts_with("->")),
                _ if text.starts_with("type(") || text.starts_with("signature(") => {
                    1 + text.find(')').expect("brackets are balanced")
                }
                length => length,
            };
            let element = Element::new(&text[..length], signature);
            match element {
                Element::Attribute(name, _) => shown.push(name),
                Element::OpAttrs => shown.extend(op_attrs(signature)),
                _ => {}
            }
            let is_attached = matches!(element, Element::Literal("("));
            elements.push((
                if elements.is_empty() && gap.is_empty() && !is_attached { " " } else { gap },
                element,
            ));
            rest = &text[length..];
        }
        Self { elements, shown }
    }

    pub fn parse(&self, signature: &Signature, p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
        let mut operands = Vec::new();
        // The types of each group of results, and then of all at once.
        let mut results = vec![None; signature.results.len() + 1];
        let all = signature.results.len();
        for (gap, element) in &self.elements {
            let is_absent = gap.contains(',') && !p.eat(",");
            match *element {
                Element::Operands(group) | Element::OperandTypes(group)
                    if is_absent && is_variadic(&signature.operands, group) => {}
                Element::ResultTypes(group) if is_absent && is_variadic(&signature.results, group) => {}
                _ if is_absent => return Err(p.expected("','")),
                Element::Literal(text) if text.starts_with(char::is_alphabetic) => p.expect_keyword(text)?,
                Element::Literal(text) => p.expect(text)?,
                Element::Operands(None) if signature.operands.is_empty() => {}
                Element::Operands(Some(group)) if !signature.operands[group].is_variadic => {
                    operands.push(p.operand()?);
                }
                Element::Operands(_) => operands.extend(p.operands()?),
                Element::Attribute(name, kind) => op.attributes.set(name, parse_attribute(p, kind)?),
                Element::OtherAttributes => p.op_attributes(op)?,
                Element::OperandTypes(group) => {
                    let types = parse_types(p, &signature.operands, group)?;
                    check_types(p, op, signature, &operands, group, &types)?;
                }
                Element::ResultTypes(group) => {
                    results[group.unwrap_or(all)] = Some(parse_types(p, &signature.results, group)?);
                }
                Element::SameType if !p.sees("(") => {
                    let ty = p.ty()?;
                    p.check_types(op, &operands, &vec![ty.clone(); operands.len()])?;
                    results[all] = Some(vec![ty]);
                }
                Element::SameType => {
                    let ty = p.function_type()?;
                    p.check_types(op, &operands, &ty.inputs)?;
                    results[all] = Some(ty.results);
                }
                Element::FunctionType(group) => {
                    let ty = p.function_type()?;
                    check_types(p, op, signature, &operands, group, &ty.inputs)?;
                    results[all] = Some(ty.results);
                }
                Element::OpAttrs => {
                    for name in op_attrs(signature) {
                        op.attributes.set(name, pairs(&p.attributes()?));
                    }
                }
                Element::ResultCount => {
                    let count = if p.eat(":") { p.result_count()? } else { 0 };
                    for (types, group) in results.iter_mut().zip(&signature.results) {
                        *types = group.is_variadic.then(|| vec![fixed_type(group); count]);
                    }
                }
            }
        }
        op.operands.extend(operands.iter().map(|operand| operand.value));
        let implied = |group: &Group| if group.is_variadic { Vec::new() } else { vec![fixed_type(group)] };
        Ok(results.pop().flatten().unwrap_or_else(|| {
            let groups = results.into_iter().zip(&signature.results);
            groups.flat_map(|(types, group)| types.unwrap_or_else(|| implied(group))).collect()
        }))
    }

    pub fn print<'p, 'a>(
        &self,
        signature: &Signature,
        p: &'p mut Printer<'a>,
        op: &OpData,
    ) -> Printed<'p, 'a> {
        let module = p.module;
        signature.check(module, op, true).ok()?;
        let has_room = self.elements.iter().any(|(_, element)| matches!(element, Element::OtherAttributes));
        (has_room || op.attributes.iter().all(|(name, _)| self.shown.contains(&name.as_str())))
            .then_some(())?;
        let operands = |group| Some(&op.operands[select(&signature.operands, group, op.operands.len())?]);
        let results = |group| Some(&op.results[select(&signature.results, group, op.results.len())?]);
        for (gap, element) in &self.elements {
            let start = p.put(gap).position();
            match *element {
                Element::Literal(text) => p.put(text),
                Element::Operands(group) => p.values(operands(group)?),
                Element::Attribute(name, kind) => print_attribute(p, op.attributes.get(name)?, kind)?,
                Element::OtherAttributes => p.attributes_after("", op, &self.shown),
                Element::OperandTypes(group) => p.put(list(&module.types(operands(group)?))),
                Element::ResultTypes(group) => p.put(list(&module.types(results(group)?))),
                Element::FunctionType(group) => {
                    let (inputs, results) = (module.types(operands(group)?), module.types(&op.results));
                    p.put(FunctionType { inputs, results })
                }
                Element::SameType => {
                    let types = module.signature(op);
                    let ty = types.results.first().filter(|ty| !matches!(ty, Type::Function(_)));
                    match ty.filter(|&ty| types.inputs.iter().all(|input| input == ty)) {
                        Some(ty) => p.put(ty),
                        None => p.put(&types),
                    }
                }
                Element::OpAttrs => print_op_attrs(p, op, signature)?,
                Element::ResultCount => {
                    let group = signature.results.iter().position(|group| group.is_variadic);
                    match results(group)?.len() {
                        0 => &mut *p,
                        count => p.put(": ").put(count),
                    }
                }
            };
            if p.position() == start {
                p.rewind(start - gap.len());
            }
        }
        Some(p)
    }
}

impl Element {
    fn new(token: &'static str, signature: &Signature) -> Self {
        let find = |groups: &[Group], name: &str| {
            name.strip_prefix('$').and_then(|name| groups.iter().position(|group| group.name == name))
        };
        let (head, argument) = match token.strip_suffix(')').and_then(|call| call.split_once('(')) {
            Some(call) => call,
            None if token.starts_with('$') => ("$", token),
            None => (token, ""),
        };
        let property = signature.properties.iter().find(|property| Some(property.name) == token.get(1..));
        match (head, argument, find(&signature.operands, argument), find(&signature.results, argument)) {
            ("operands", ..) => Self::Operands(None),
            ("attrs", ..) => Self::OtherAttributes,
            ("same_type", ..) => Self::SameType,
            ("op_attrs", ..) => Self::OpAttrs,
            ("result_count", ..) => Self::ResultCount,
            ("signature", "", ..) => Self::FunctionType(None),
            ("type", "operands", ..) => Self::OperandTypes(None),
            ("type", "results", ..) => Self::ResultTypes(None),
            ("signature", _, group @ Some(_), _) => Self::FunctionType(group),
            ("type", _, group @ Some(_), _) => Self::OperandTypes(group),
            ("type", _, _, group @ Some(_)) => Self::ResultTypes(group),
            ("$", _, group @ Some(_), _) => Self::Operands(group),
            (_, "", ..) => Self::Literal(token),
            _ => {
                let property = property.unwrap_or_else(|| panic!("{token} is not in the op's signature"));
                Self::Attribute(property.name, property.kind)
            }
        }
    }
}

fn is_variadic(groups: &[Group], selection: Selection) -> bool {
    selection.is_none_or(|group| groups[group].is_variadic)
}

fn select(groups: &[Group], selection: Selection, count: usize) -> Option<Range<usize>> {
    selection.map_or(Some(0..count), |group| split(groups, count)?.nth(group))
}

fn fixed_type(group: &Group) -> Type {
    match &group.constraint {
        Constraint::Exactly(ty) => ty.clone(),
        Constraint::Any | Constraint::Tensor => unreachable!("a syntax shows each result type that can vary"),
    }
}

fn parse_types(p: &mut Parser, groups: &[Group], selection: Selection) -> Result<Vec<Type>> {
    match is_variadic(groups, selection) {
        true if p.sees_type() => p.separated(Parser::ty),
        true => Ok(Vec::new()),
        false => Ok(vec![p.ty()?]),
    }
}

/// A wrong number of operands is left for the verifier to describe.
fn check_types(
    p: &Parser,
    op: &OpData,
    signature: &Signature,
    operands: &[Operand],
    selection: Selection,
    types: &[Type],
) -> Result<()> {
    let range = select(&signature.operands, selection, operands.len());
    range.map_or(Ok(()), |range| p.check_types(op, &operands[range], types))
}

fn parse_attribute(p: &mut Parser, kind: Kind) -> Result<Attribute> {
    match kind {
        Kind::Number(dtype) => p.number_of(dtype),
        // A colon after it belongs to the op, and starts no type.
        Kind::Named(("string", ..)) => p.string().map(Attribute::string),
        Kind::Named(_) => p.attribute(),
    }
}

fn print_attribute<'p, 'a>(p: &'p mut Printer<'a>, attribute: &Attribute, kind: Kind) -> Printed<'p, 'a> {
    Some(match (kind, attribute) {
        (Kind::Number(dtype), _) if dtype != DType::Bool => p.put(number(attribute.bits()?, dtype)),
        _ => p.put(attribute),
    })
}

fn op_attrs(signature: &Signature) -> impl Iterator<Item = &'static str> {
    OP_ATTRS.into_iter().filter(|name| signature.properties.iter().any(|property| property.name == *name))
}

fn pairs(attributes: &Attributes) -> Attribute {
    let pair = |(name, value): (&crate::Name, &Attribute)| {
        Attribute::Array([Attribute::string(name.as_str()), value.clone()].into())
    };
    Attribute::Array(attributes.iter().map(pair).collect())
}

fn print_op_attrs<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData, signature: &Signature) -> Printed<'p, 'a> {
    let arrays =
        op_attrs(signature).map(|name| op.attributes.get(name).map_or(Some(&[][..]), Attribute::as_array));
    let mut arrays = arrays.collect::<Option<Vec<_>>>()?;
    while arrays.pop_if(|last| last.is_empty()).is_some() {}
    for (index, array) in arrays.into_iter().enumerate() {
        let entries = array.iter().map(as_pair).collect::<Option<Vec<_>>>()?;
        // Reading sorts a dictionary, so only the generic form keeps another order.
        entries.is_sorted_by(|a, b| a.0 < b.0).then_some(())?;
        let entries = entries.iter().map(|(name, value)| format!("{} = {value}", identifier(name)));
        p.put(if index == 0 { "{" } else { " {" }).put(list(entries)).put("}");
    }
    Some(p)
}
