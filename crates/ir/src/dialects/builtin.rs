//! `module @name attributes {...} { ... }`, and the cast that stands between two stages of a conversion.

use tensor::{Result, ensure};

use super::{OpForm, Printed, has_no_values};
use crate::parse::Parser;
use crate::print::{Printer, identifier, list};
use crate::verify::Verifier;
use crate::{Attribute, Module, OpData, Type};

pub(super) const OPS: &[OpForm] = &[
    OpForm::custom(Module::NAME, parse_module, print_module, verify_module).regions(1..=1).isolated(),
    OpForm::custom("builtin.unrealized_conversion_cast", parse_cast, print_cast, |_, _| Ok(())),
];

fn parse_module(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    if p.sees("@") {
        op.attributes.set("sym_name", Attribute::string(p.symbol()?.as_str()));
    }
    op.attributes = p.keyword_attributes(&op.attributes)?;
    op.regions.push(p.region(Vec::new())?);
    Ok(Vec::new())
}

fn print_module<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    has_no_values(op).then_some(())?;
    let shown = op.symbol_name().map(|name| p.put(" @").put(identifier(name))).map(|_| "sym_name");
    Some(p.attributes_after(" attributes ", op, shown.as_slice()).put(" ").region(op, op.regions[0]))
}

fn verify_module(v: &Verifier, op: &OpData) -> Result<()> {
    let has_arguments = !v.module[op.regions[0]].arguments.is_empty();
    ensure!(has_no_values(op) && !has_arguments, "cannot have operands, results or arguments");
    Ok(())
}

/// `%a, %b : T, U to V {...}`.
fn parse_cast(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    p.typed_operands(op)?;
    p.expect_keyword("to")?;
    let results = p.separated(Parser::ty)?;
    p.op_attributes(op).map(|()| results)
}

fn print_cast<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    let results = p.module.types(&op.results);
    (!results.is_empty())
        .then(|| p.typed_values(&op.operands).put(" to ").put(list(&results)).attributes(op, &[]))
}
