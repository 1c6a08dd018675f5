//! The constants, arithmetic and casts of `arith`, `tensor` and `mhlo` that stand among TensorFlow's ops.

use tensor::{DType, Result, bail, ensure};

use super::{OpForm, Printed};
use crate::parse::Parser;
use crate::print::Printer;
use crate::verify::Verifier;
use crate::{Attribute, OpData, Type};

const UNIFORM: &str = "operands attrs : same_type";

pub(super) const OPS: &[OpForm] = &[
    OpForm::custom("arith.constant", parse_constant, print_constant, verify_constant)
        .signature("{value: any} -> cst: any"),
    OpForm::declared(
        "arith.{addf,addi,andi,divf,divsi,divui,floordivsi,maxsi,minsi,mulf,muli,ori,remsi,subf,subi,xori}",
        "any, any -> any",
        UNIFORM,
    )
    .verify(|v, op| {
        let ty = v.module.types(&op.results);
        v.same_types("operand", &op.operands, "its result", &[&ty[..], &ty].concat())
    }),
    OpForm::custom("arith.{cmpf,cmpi}", parse_comparison, print_comparison, verify_comparison)
        .signature("any, any {predicate: i64} -> any"),
    OpForm::declared(
        "{arith.extsi,arith.index_cast,arith.sitofp,arith.trunci,tensor.cast}",
        "any -> any",
        "operands attrs : type(operands) to type(results)",
    ),
    OpForm::custom("{mhlo,stablehlo}.constant", parse_constant, print_constant, verify_constant)
        .signature("{value: dense} -> tensor"),
    OpForm::declared(
        "mhlo.{add,divide,maximum,minimum,multiply,subtract}",
        "tensor, tensor -> tensor",
        UNIFORM,
    ),
    OpForm::declared("mhlo.{convert,reshape}", "tensor -> tensor", UNIFORM),
    OpForm::custom("mhlo.return", super::func::parse_return, super::func::print_return, |_, _| Ok(()))
        .terminator(),
];

/// In the order of their numbers.
fn predicates(op: &OpData) -> &'static [&'static str] {
    match &*op.name {
        "arith.cmpi" => &["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"],
        _ => &[
            "false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge", "ult", "ule",
            "une", "uno", "true",
        ],
    }
}

/// `{...} 1 : i32`.
fn parse_constant(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    p.op_attributes(op)?;
    let (start, value) = (p.position(), p.attribute()?);
    let ty = value.ty().ok_or_else(|| p.error_at(start, "expected a number or a tensor"))?;
    op.attributes.set("value", value);
    Ok(vec![ty])
}

fn print_constant<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    let value = op.attributes.get("value")?;
    let fits = op.operands.is_empty() && p.module.types(&op.results) == [value.ty()?];
    fits.then(|| p.attributes(op, &["value"]).put(" ").put(value))
}

fn verify_constant(v: &Verifier, op: &OpData) -> Result<()> {
    let Some(ty) = op.attributes.get("value").and_then(Attribute::ty) else {
        bail!("needs a number or a tensor")
    };
    let result = &v.module[op.results[0]].ty;
    // The elements of a quantized tensor are spelled as integers.
    let fits =
        *result == ty || result.dtype().is_none() && ty.shape().is_some() && ty.shape() == result.shape();
    ensure!(fits, "holds {ty}, but gives {result}");
    Ok(())
}

fn booleans_like(ty: &Type) -> Type {
    ty.shape().map_or(Type::Scalar(DType::Bool), |shape| Type::tensor(DType::Bool, shape.clone()))
}

pub fn predicate(op: &OpData) -> Option<&'static str> {
    predicates(op).get(usize::try_from(op.attributes.get("predicate")?.as_int()?).ok()?).copied()
}

/// `slt, %a, %b {...} : T`.
fn parse_comparison(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let predicate =
        predicates(op).iter().position(|name| p.eat_keyword(name) || p.eat(&format!("\"{name}\"")));
    let predicate = predicate.ok_or_else(|| p.expected("a predicate, such as slt"))?;
    op.attributes.set("predicate", Attribute::Int(predicate as i64, DType::I64));
    p.expect(",")?;
    let operands = p.operands()?;
    p.op_attributes(op)?;
    let ty = p.colon_type()?;
    p.resolve(op, &operands, &[ty.clone(), ty.clone()])?;
    Ok(vec![booleans_like(&ty)])
}

/// The type of both operands, if the op is well formed.
fn compared_type(module: &crate::Module, op: &OpData) -> Option<Type> {
    let signature = module.signature(op);
    let [a, b] = &signature.inputs[..] else { return None };
    (a == b && signature.results == [booleans_like(a)]).then(|| a.clone())
}

fn print_comparison<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    let (name, ty) = (predicate(op)?, compared_type(p.module, op)?);
    Some(
        p.put(" ").put(name).put(", ").values(&op.operands).attributes(op, &["predicate"]).put(" : ").put(ty),
    )
}

fn verify_comparison(v: &Verifier, op: &OpData) -> Result<()> {
    ensure!(predicate(op).is_some(), "needs a predicate from 0 to {}", predicates(op).len() - 1);
    ensure!(
        compared_type(v.module, op).is_some(),
        "needs operands of one type, and a result of i1 in their shape"
    );
    Ok(())
}
