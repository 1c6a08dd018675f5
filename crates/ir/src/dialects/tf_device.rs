//! Regions of ops that run on a device, or on several at once.

use tensor::{Result, bail, ensure};

use super::func::{parse_return, print_return};
use super::{OpForm, Printed, ensure_terminator, last_op};
use crate::parse::Parser;
use crate::print::Printer;
use crate::verify::Verifier;
use crate::{Attribute, Module, OpData, Type};

const RETURN: &str = "tf_device.return";
/// How many operands of a `replicate` are replicated, and how many are packed.
const SEGMENTS: &str = "operandSegmentSizes";

pub(super) const OPS: &[OpForm] = &[
    OpForm::declared("tf_device.cluster", "{policy: string?} -> any...", "")
        .regions(1..=1)
        .verify(verify_regions),
    OpForm::declared("tf_device.cluster_func", "any... {func: function} -> any...", ""),
    OpForm::declared("tf_device.launch", "{device: string} -> any...", "")
        .regions(1..=1)
        .verify(verify_regions),
    OpForm::declared("tf_device.launch_func", "any... {device: string, func: any} -> any...", ""),
    OpForm::declared("tf_device.parallel_execute", "-> any...", "")
        .regions(1..=usize::MAX)
        .verify(verify_parallel),
    OpForm::declared(
        "tf_device.receive",
        "{key: string, src_host: string} -> any",
        "$key $src_host attrs : type(results)",
    ),
    OpForm::declared(
        "tf_device.remote_run",
        "any... {host: string, callee: any} -> any...",
        "$host $callee(operands) attrs : signature",
    ),
    OpForm::custom("tf_device.replicate", parse_replicate, print_replicate, verify_replicate).regions(1..=1),
    OpForm::custom(RETURN, parse_return, print_return, |_, _| Ok(())).terminator(),
    OpForm::declared(
        "tf_device.send",
        "any {key: string, dst_host: string}",
        "operands $key $dst_host attrs : type(operands)",
    ),
];

/// The types that all regions return, one after the other.
fn returned(module: &Module, op: &OpData) -> Result<Vec<Type>> {
    let mut types = Vec::new();
    for &region in &op.regions {
        let Some(last) = last_op(module, region).filter(|last| last.name == RETURN) else {
            bail!("needs a {RETURN} at the end of each region");
        };
        types.extend(module.types(&last.operands));
    }
    Ok(types)
}

/// Upstream asks no more of a `cluster` or a `launch`, and its files have some whose results do not fit.
fn verify_regions(v: &Verifier, op: &OpData) -> Result<()> {
    returned(v.module, op).map(drop)
}

fn verify_parallel(v: &Verifier, op: &OpData) -> Result<()> {
    v.same_types("result", &op.results, "what its regions return", &returned(v.module, op)?)
}

fn replicas(op: &OpData) -> Option<usize> {
    op.attributes.get("n")?.as_int()?.try_into().ok().filter(|&count| count >= 2)
}

/// `([%a, %b] as %replicated: T, %c as %packed: U) {n = 2 : i32} { ... }`.
fn parse_replicate(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let start = p.position();
    let input = |p: &mut Parser<'_>| {
        let is_packed = !p.sees("[");
        let operands = if is_packed { vec![p.operand()?] } else { p.delimited("[]", Parser::operand)? };
        p.expect_keyword("as").map(|()| (is_packed, operands))
    };
    let mut inputs = match p.sees("(") {
        true => p.delimited("()", |p| Ok((input(p)?, (p.binding()?, p.colon_type()?))))?,
        false => Vec::new(),
    };
    inputs.sort_by_key(|((is_packed, _), _)| *is_packed);
    p.op_attributes(op)?;
    let count = replicas(op).ok_or_else(|| p.error_at(start, "expected an attribute n of at least 2"))?;
    let mut sizes = [0, 0];
    for ((is_packed, operands), (_, ty)) in &inputs {
        if !is_packed && operands.len() != count {
            return Err(p.error_at(start, format_args!("expected {count} values in each list")));
        }
        p.resolve(op, operands, &vec![ty.clone(); operands.len()])?;
        sizes[usize::from(*is_packed)] += operands.len();
    }
    op.attributes.set(SEGMENTS, segments(sizes));
    op.regions.push(p.region(inputs.into_iter().map(|(_, argument)| argument).collect())?);
    let returned = ensure_terminator(&mut p.module, op, RETURN);
    p.charge_results(count.saturating_mul(returned.len()))?;
    Ok(p.module.types(&returned).into_iter().flat_map(|ty| std::iter::repeat_n(ty, count)).collect())
}

fn segments([replicated, packed]: [usize; 2]) -> Attribute {
    Attribute::Opaque(format!("array<i32: {replicated}, {packed}>").into())
}

/// The number of replicas and of replicated arguments, if the operands and results fit them.
fn layout(module: &Module, op: &OpData) -> Option<(usize, usize)> {
    let (count, arguments) = (replicas(op)?, module.types(&module[op.regions[0]].arguments));
    let replicated = op.operands.len().checked_sub(arguments.len())? / (count - 1);
    let (each, packed) = arguments.split_at_checked(replicated)?;
    let repeat = |types: Vec<Type>| types.into_iter().flat_map(move |ty| std::iter::repeat_n(ty, count));
    let fits = repeat(each.to_vec()).chain(packed.iter().cloned()).eq(module.types(&op.operands))
        && repeat(returned(module, op).ok()?).eq(module.types(&op.results))
        && op.attributes.get(SEGMENTS) == Some(&segments([replicated * count, packed.len()]));
    fits.then_some((count, replicated))
}

fn print_replicate<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    let ((count, replicated), body) = (layout(p.module, op)?, op.regions[0]);
    let (lists, packed) = op.operands.split_at(count * replicated);
    for (index, values) in lists.chunks(count).chain(packed.chunks(1)).enumerate() {
        let (open, close) = if index < replicated { ("[", "]") } else { ("", "") };
        p.put(if index == 0 { "(" } else { ", " }).put(open).values(values).put(close);
        p.put(" as ").argument(body, index);
    }
    Some(
        p.put(if op.operands.is_empty() { "" } else { ")" })
            .attributes(op, &[SEGMENTS])
            .put(" ")
            .body(op, body),
    )
}

fn verify_replicate(v: &Verifier, op: &OpData) -> Result<()> {
    returned(v.module, op)?;
    let fits = layout(v.module, op).is_some();
    ensure!(fits, "needs n of at least 2, and n operands and results for each that its region replicates");
    Ok(())
}
