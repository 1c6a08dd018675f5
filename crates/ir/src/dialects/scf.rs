//! The branches and counted loops of `scf`, which compositions have.

use tensor::{DType, Result, ensure};

use super::{OpForm, Printed, ensure_terminator, last_op};
use crate::parse::Parser;
use crate::print::{Printer, list};
use crate::verify::Verifier;
use crate::{OpData, Type};

const YIELD: &str = "scf.yield";

pub(super) const OPS: &[OpForm] = &[
    OpForm::custom("scf.if", parse_if, print_if, verify_if).signature("i1 -> any...").regions(1..=2),
    OpForm::custom("scf.for", parse_for, print_for, verify_for)
        .signature("any, any, any, any... -> any...")
        .regions(1..=1),
    OpForm::custom(YIELD, super::func::parse_return, super::func::print_return, |_, _| Ok(())).terminator(),
];

fn parse_results(p: &mut Parser) -> Result<Vec<Type>> {
    match p.eat("->") {
        true if p.sees("(") => p.delimited("()", Parser::ty),
        true => Ok(vec![p.ty()?]),
        false => Ok(Vec::new()),
    }
}

fn print_results<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> &'p mut Printer<'a> {
    let types = p.module.types(&op.results);
    if types.is_empty() { p } else { p.put(" -> (").put(list(&types)).put(")") }
}

/// `%condition -> (T) { ... } else { ... }`.
fn parse_if(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let condition = p.operand()?;
    p.resolve(op, &[condition], &[Type::Scalar(DType::Bool)])?;
    let results = parse_results(p)?;
    while op.regions.is_empty() || op.regions.len() == 1 && p.eat_keyword("else") {
        // The terminator is added to the first region.
        op.regions.insert(0, p.region(Vec::new())?);
        ensure_terminator(&mut p.module, op, YIELD);
    }
    op.regions.reverse();
    p.op_attributes(op).map(|()| results)
}

fn print_if<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    (op.operands.len() == 1 && op.regions.iter().all(|&region| p.module[region].arguments.is_empty()))
        .then_some(())?;
    print_results(p.put(" ").values(&op.operands), op);
    for (&region, keyword) in op.regions.iter().zip([" ", " else "]) {
        p.put(keyword).body(op, region);
    }
    Some(p.attributes(op, &[]))
}

fn verify_if(v: &Verifier, op: &OpData) -> Result<()> {
    ensure!(op.regions.len() == 2 || op.results.is_empty(), "has results, so it needs an else");
    ensure!(
        op.regions.iter().all(|&region| v.module[region].arguments.is_empty()),
        "has a region with arguments"
    );
    verify_yields(v, op)
}

fn verify_yields(v: &Verifier, op: &OpData) -> Result<()> {
    op.regions.iter().try_for_each(|&region| {
        match last_op(v.module, region).filter(|last| last.name == YIELD) {
            Some(last) => {
                v.same_types("yielded value", &last.operands, "its type", &v.module.types(&op.results))
            }
            None => tensor::bail!("needs regions that end in {YIELD}"),
        }
    })
}

/// `%i = %first to %end step %step iter_args(%a = %start) -> (T) { ... }`.
fn parse_for(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let mut names = vec![p.binding()?];
    p.expect("=")?;
    let mut operands = vec![p.operand()?];
    for keyword in ["to", "step"] {
        p.expect_keyword(keyword)?;
        operands.push(p.operand()?);
    }
    if p.eat_keyword("iter_args") {
        for (name, start) in
            p.delimited("()", |p| Ok((p.binding()?, p.expect("=").and_then(|()| p.operand())?)))?
        {
            names.push(name);
            operands.push(start);
        }
    }
    let results = parse_results(p)?;
    let counter = if p.sees(":") { p.colon_type()? } else { Type::Opaque("index".into()) };
    p.resolve(op, &operands, &[&[counter.clone(), counter.clone(), counter.clone()], &results[..]].concat())?;
    op.regions.push(p.region(names.into_iter().zip([counter].into_iter().chain(results.clone())).collect())?);
    ensure_terminator(&mut p.module, op, YIELD);
    p.op_attributes(op).map(|()| results)
}

fn print_for<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    let (module, body, ([first, end, step], starts)) =
        (p.module, op.regions[0], op.operands.split_first_chunk()?);
    let (counter, results) = (&module[*first].ty, module.types(&op.results));
    let fits = module.types(&op.operands)
        == [&[counter.clone(), counter.clone(), counter.clone()], &results[..]].concat();
    (fits && module.types(&module[body].arguments) == module.types(&op.operands[2..])).then_some(())?;
    let names = Vec::from_iter((0..=starts.len()).map(|index| p.argument_name(index)));
    p.put(" ")
        .put(names[0])
        .put(" = ")
        .values(&[*first])
        .put(" to ")
        .values(&[*end])
        .put(" step ")
        .values(&[*step]);
    for (index, &start) in starts.iter().enumerate() {
        p.put(if index == 0 { " iter_args(" } else { ", " })
            .put(names[index + 1])
            .put(" = ")
            .values(&[start]);
    }
    print_results(p.put(if starts.is_empty() { "" } else { ")" }), op);
    if *counter != Type::Opaque("index".into()) {
        p.put(" : ").put(counter);
    }
    Some(p.put(" ").body(op, body).attributes(op, &[]))
}

fn verify_for(v: &Verifier, op: &OpData) -> Result<()> {
    v.same_types(
        "argument",
        &v.module[op.regions[0]].arguments,
        "its operands",
        &v.module.types(&op.operands[2..]),
    )?;
    v.same_types("result", &op.results, "its operands", &v.module.types(&op.operands[3..]))?;
    verify_yields(v, op)
}
