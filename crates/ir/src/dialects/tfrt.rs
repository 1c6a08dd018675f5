//! TFRT's chains, scalars and control flow, and the few ops of its tests that have a syntax.
//!
//! The arguments of a region here take the names of the op's operands, and no other outer name is in scope.

use tensor::{DType, Result, ensure};

use super::{OpForm, Printed};
use crate::parse::{Operand, Parser};
use crate::print::{Printer, list};
use crate::verify::Verifier;
use crate::{Attributes, Module, Name, OpData, Type, Value};

pub const CHAIN: Type = Type::Opaque(Name::new_static("!tfrt.chain"));

pub const ASYNC: &str = "tfrt_test.do.async";
pub const IF: &str = "tfrt.if";
pub const ONCE: &str = "tfrt.once";
pub const PARALLEL_CALL: &str = "tfrt.parallel_call.i32";
pub const PARALLEL_FOR: &str = "tfrt.parallel_for.i32";
pub const REPEAT: &str = "tfrt.repeat.i32";
pub const RETURN: &str = "tfrt.return";

const PLAIN: &str = "operands attrs";

pub(super) const OPS: &[OpForm] = &[
    OpForm::declared("tfrt.new.chain", "-> chain", "attrs"),
    OpForm::declared("tfrt.merge.chains", "any... -> chain", "operands attrs : type(operands)"),
    OpForm::declared("tfrt.get_device", "chain {device_name: string} -> !tfrt.device", PLAIN),
    OpForm::declared(
        "tfrt.constant.{i1,i32,i64,ui32,ui64,bf16,f16,f32,f64}",
        "{value: T} -> T",
        "$value attrs",
    ),
    OpForm::declared(
        "tfrt.constant.complex64",
        "{real: f32, imaginary: f32} -> complex<f32>",
        "$real, $imaginary attrs",
    ),
    OpForm::declared(
        "tfrt.constant.complex128",
        "{real: f64, imaginary: f64} -> complex<f64>",
        "$real, $imaginary attrs",
    ),
    OpForm::declared("tfrt.add.{i32,i64,f32,f64}", "T, T -> T", PLAIN),
    OpForm::declared("tfrt.and.i1", "i1, i1 -> i1", PLAIN),
    OpForm::declared("tfrt.div.{i32,i64}", "T, T -> T, T", PLAIN),
    OpForm::declared("tfrt.equal.{i32,i64}", "T, T -> i1", PLAIN),
    OpForm::declared("tfrt.mul.{i32,i64}", "T, T -> T", PLAIN),
    OpForm::declared("tfrt.print.{i1,i32,i64,f32,f64}", "T, chain -> chain", PLAIN),
    OpForm::declared(
        "tfrt.call",
        "any... {callee: function} -> any...",
        "$callee(operands) attrs : signature",
    )
    .verify(|v, op| v.calls(op, "callee", &op.operands, &op.results)),
    OpForm::declared(
        ONCE,
        "any... {function: function} -> any...",
        "$function(operands) attrs : (type(operands)) -> (type(results))",
    )
    .verify(|v, op| v.calls(op, "function", &op.operands, &op.results)),
    OpForm::declared(
        "tfrt.case",
        "index: i32, args: any... {branches: functions} -> any...",
        "$index $branches ($args) attrs : (type($args)) -> (type(results))",
    )
    .verify(|v, op| super::mlrt::verify_branches(v, op, &["branches"])),
    OpForm::declared(
        "tfrt.cond",
        "condition: i1, args: any... {a_true_fn: function, b_false_fn: function} -> any...",
        "$condition $a_true_fn $b_false_fn($args) attrs : (type($args)) -> (type(results))",
    )
    .verify(|v, op| super::mlrt::verify_branches(v, op, &["a_true_fn", "b_false_fn"])),
    OpForm::declared(
        "tfrt.while",
        "condition: i1, args: any... {body_fn: function, parallel_iterations: i64} -> any...",
        "$condition $body_fn($args) attrs parallel_iterations($parallel_iterations) \
            : (type($args)) -> (type(results))",
    )
    .verify(verify_while),
    OpForm::custom(IF, parse_if, print_if, |v, op| verify_regions(v, op, &op.operands[1..]))
        .signature("i1, any... -> any...")
        .regions(2..=2)
        .isolated(),
    OpForm::custom(REPEAT, parse_repeat, print_repeat, verify_repeat)
        .signature("i32, any... -> any...")
        .regions(1..=1)
        .isolated(),
    OpForm::custom(PARALLEL_FOR, parse_parallel, print_parallel, |v, op| {
        verify_regions(v, op, &without_size(&op.operands))
    })
    .signature("i32, i32, i32, any... -> chain")
    .regions(1..=1)
    .isolated(),
    OpForm::custom(PARALLEL_CALL, parse_parallel, print_parallel, verify_parallel_call)
        .signature("i32, i32, i32, any... {callee: function} -> chain"),
    OpForm::custom(RETURN, super::func::parse_return, super::func::print_return, verify_return).terminator(),
    OpForm::custom(ASYNC, parse_async, print_async, |v, op| verify_regions(v, op, &op.operands))
        .regions(1..=1)
        .isolated(),
    OpForm::declared("tfrt_test.count3.{i32,i64}", "T -> T, T, T", PLAIN),
    OpForm::declared("tfrt_test.get_string", "{value: string} -> !tfrt.string", "attrs"),
    OpForm::declared(
        "tfrt_test.test_cost",
        "any... {id: i64, _tfrt_cost: i64} -> i32",
        "operands attrs : type(operands)",
    ),
];

fn verify_while(v: &Verifier, op: &OpData) -> Result<()> {
    let (condition, carried) = op.operands.split_at(1);
    v.same_types("result", &op.results, "its loop", &v.module.types(carried))?;
    v.calls(op, "body_fn", carried, &[carried, condition].concat())
}

/// What each region returns is checked at its `tfrt.return`.
fn verify_regions(v: &Verifier, op: &OpData, arguments: &[Value]) -> Result<()> {
    op.regions.iter().map(|&region| &v.module[region]).try_for_each(|region| {
        let returns = region.ops.last().is_some_and(|&last| v.module[last].name == RETURN);
        ensure!(returns, "needs a {RETURN} at the end of each region");
        v.same_types("argument", arguments, "its region", &v.module.types(&region.arguments))
    })
}

fn verify_return(v: &Verifier, op: &OpData) -> Result<()> {
    let parent =
        [Module::FUNCTION, IF, REPEAT, PARALLEL_FOR, ASYNC].iter().find_map(|name| v.parent(name).ok());
    match parent {
        Some(parent) if parent.name == PARALLEL_FOR && op.operands.is_empty() => Ok(()),
        Some(parent) => {
            let results = parent
                .function_type()
                .map_or_else(|| v.module.types(&parent.results), |ty| ty.results.clone());
            v.same_types("operand", &op.operands, &format!("its {}", parent.name), &results)
        }
        None => Ok(()),
    }
}

/// `%selector, %a, %b attributes {...}`. It gives the operands after the selector, which the regions take.
fn parse_selector(p: &mut Parser, op: &mut OpData) -> Result<Vec<Operand>> {
    op.operands.push(p.operand()?.value);
    let operands = if p.eat(",") { p.operands()? } else { Vec::new() };
    op.attributes = p.keyword_attributes(&op.attributes)?;
    Ok(operands)
}

/// `: T, U`, or nothing.
fn parse_types(p: &mut Parser, op: &mut OpData, operands: &[Operand]) -> Result<Vec<Type>> {
    let types = if p.eat(":") { p.separated(Parser::ty)? } else { Vec::new() };
    p.resolve(op, operands, &types).map(|()| types)
}

fn print_types<'p, 'a>(p: &'p mut Printer<'a>, values: &[Value]) -> &'p mut Printer<'a> {
    let types = p.module.types(values);
    p.put(if types.is_empty() { "" } else { " : " }).put(list(&types))
}

/// ` %operands attributes {...}`, if each region can take the names of `arguments`.
fn print_head<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData, arguments: &[Value]) -> Printed<'p, 'a> {
    op.regions.iter().all(|&region| p.can_shadow(region, arguments)).then_some(())?;
    let gap = if op.operands.is_empty() { "" } else { " " };
    Some(p.put(gap).values(&op.operands).attributes_after(" attributes ", op, &[]))
}

/// `%condition, %a : (T) -> (U) { ... } else { ... }`. Without results, the `else` may be left out.
fn parse_if(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let operands = parse_selector(p, op)?;
    let results = p.signature(op, &operands)?;
    op.regions.push(p.shadowing_region(&operands)?);
    if p.eat_keyword("else") {
        op.regions.push(p.shadowing_region(&operands)?);
    } else if results.is_empty() {
        let empty = p.module.add_block(p.module.types(&op.operands[1..]));
        p.module.append(empty, OpData::new(RETURN, &[], Attributes::default(), op.location.clone()), []);
        op.regions.push(empty);
    } else {
        return Err(p.expected("'else'"));
    }
    Ok(results)
}

fn print_if<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    let arguments = op.operands.get(1..)?;
    Some(print_branch(p, op, arguments)?.put(" else ").shadowing_body(op, op.regions[1], arguments))
}

fn print_branch<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData, arguments: &[Value]) -> Printed<'p, 'a> {
    let [inputs, results] = [arguments, &op.results].map(|values| p.module.types(values));
    let types = format!(" : ({}) -> ({}) ", list(&inputs), list(&results));
    Some(print_head(p, op, arguments)?.put(types).shadowing_body(op, op.regions[0], arguments))
}

/// `%a : (T) -> (U) { ... }`.
fn parse_async(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let operands = p.operands()?;
    op.attributes = p.keyword_attributes(&op.attributes)?;
    let results = p.signature(op, &operands)?;
    op.regions.push(p.shadowing_region(&operands)?);
    Ok(results)
}

fn print_async<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    print_branch(p, op, &op.operands)
}

/// `%count, %a : T { ... }`.
fn parse_repeat(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let operands = parse_selector(p, op)?;
    let results = parse_types(p, op, &operands)?;
    op.regions.push(p.shadowing_region(&operands)?);
    Ok(results)
}

fn print_repeat<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    let carried =
        op.operands.get(1..).filter(|carried| p.module.types(carried) == p.module.types(&op.results))?;
    Some(print_types(print_head(p, op, carried)?, carried).put(" ").shadowing_body(
        op,
        op.regions[0],
        carried,
    ))
}

fn verify_repeat(v: &Verifier, op: &OpData) -> Result<()> {
    v.same_types("result", &op.results, "its loop", &v.module.types(&op.operands[1..]))?;
    verify_regions(v, op, &op.operands[1..])
}

/// What the body of a parallel loop takes: the bounds of its block, and the other operands.
fn without_size<T: Copy>(operands: &[T]) -> Vec<T> {
    [&operands[..2], &operands[3..]].concat()
}

/// `%start to %end fixed %size`, and then `, %a : T { ... }` or `@callee(%a) : T`.
fn parse_parallel(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let mut operands = vec![p.operand()?];
    for keyword in ["to", "fixed"] {
        p.expect_keyword(keyword)?;
        operands.push(p.operand()?);
    }
    p.resolve(op, &operands, &[const { Type::Scalar(DType::I32) }; 3])?;
    if op.name == PARALLEL_CALL {
        op.attributes.set("callee", crate::Attribute::Symbol(p.symbol()?));
        operands.extend(p.delimited("()", Parser::operand)?);
    } else if p.eat(",") {
        operands.extend(p.operands()?);
    }
    parse_types(p, op, &operands[3..])?;
    if op.name == PARALLEL_FOR {
        op.regions.push(p.shadowing_region(&without_size(&operands))?);
    }
    Ok(vec![CHAIN])
}

fn print_parallel<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    let (&[start, end, size], rest) = op.operands.split_first_chunk()?;
    let (callee, arguments) = (op.attributes.get("callee"), without_size(&op.operands));
    (op.attributes.iter().len() + op.regions.len() == 1 && p.module.types(&op.results) == [CHAIN])
        .then_some(())?;
    p.put(" ").values(&[start]).put(" to ").values(&[end]).put(" fixed ");
    let Some(&body) = op.regions.first() else {
        return Some(print_types(
            p.values(&[size]).put(" ").put(callee?).put("(").values(rest).put(")"),
            rest,
        ));
    };
    p.can_shadow(body, &arguments).then_some(())?;
    Some(print_types(p.values(&op.operands[2..]), rest).put(" ").shadowing_body(op, body, &arguments))
}

/// The function gives a chain, or nothing.
fn verify_parallel_call(v: &Verifier, op: &OpData) -> Result<()> {
    let results = if v.callee(op, "callee")?.results.is_empty() { &[][..] } else { &op.results };
    v.calls(op, "callee", &without_size(&op.operands), results)
}
