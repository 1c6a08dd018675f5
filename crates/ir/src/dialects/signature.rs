//! What an op takes and gives, declared in one line from which its verifier follows.
//!
//! ```text
//! condition: i1, args: any... {then: function, cost: i64?} -> chain, any...
//! ```
//!
//! Operands come first, then attributes in braces, then results; each part may be left out. A value needs a
//! name only if the op's [syntax](super::syntax) mentions it. If all results have names, they are
//! printed under them. `...` stands for any number of values; several such groups are equally
//! long. `?` marks an attribute that may be absent.
//!
//! A value's type is `any`, `tensor`, one of [`SHORT_TYPES`], or a type as MLIR spells it. An attribute's is
//! a scalar type such as `i32` or `i1`, or one of [`KINDS`]. After `~`, a value may have any other type too, and its
//! op is then printed in the generic form.

use std::ops::Range;

use tensor::{DType, Result, bail, ensure};

use crate::verify::Verifier;
use crate::{Attribute, Module, OpData, Type, Value};

const SHORT_TYPES: &[(&str, &str)] = &[
    ("chain", "!tfrt.chain"),
    ("fallback", "!tfrt_fallback.tf_tensor"),
    ("future", "!mlrt.future"),
    ("promise", "!mlrt.promise"),
    ("tensorhandle", "!corert.tensorhandle"),
    ("value", "!tf_mlrt.tensor"),
];

/// A kind of attribute: its name, how an error describes it, and its test.
type NamedKind = (&'static str, &'static str, fn(&Attribute) -> bool);

const KINDS: &[NamedKind] = &[
    ("any", "a value", |_| true),
    ("array", "an array", |a| a.as_array().is_some()),
    ("dense", "a constant tensor", |a| matches!(a, Attribute::Dense(_) | Attribute::Opaque(_))),
    ("function", "a function", is_function),
    ("functions", "an array of functions", |a| is_array_of(a, is_function)),
    ("ints", "an array of integers", |a| is_array_of(a, |item| item.as_int().is_some())),
    ("pairs", "an array of names with values", |a| is_array_of(a, |item| as_pair(item).is_some())),
    ("string", "a string", |a| matches!(a, Attribute::String(_))),
    ("strings", "an array of strings", |a| is_array_of(a, |item| matches!(item, Attribute::String(_)))),
    ("type", "a type", |a| matches!(a, Attribute::Type(_))),
];

fn is_function(attribute: &Attribute) -> bool {
    attribute.as_symbol().is_some()
}

fn is_array_of(attribute: &Attribute, test: fn(&Attribute) -> bool) -> bool {
    attribute.as_array().is_some_and(|items| items.iter().all(test))
}

/// Reads `["name", value]`.
pub(super) fn as_pair(attribute: &Attribute) -> Option<(&str, &Attribute)> {
    let [name, value] = attribute.as_array()? else { return None };
    Some((name.as_str()?, value))
}

pub(super) enum Constraint {
    Any,
    Tensor,
    Exactly(Type),
}

/// One operand or result, or any number of them.
pub(crate) struct Group {
    pub name: &'static str,
    pub(super) constraint: Constraint,
    pub(super) is_variadic: bool,
    is_loose: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Number(DType),
    Named(&'static NamedKind),
}

pub(crate) struct Property {
    pub name: &'static str,
    pub(super) kind: Kind,
    is_optional: bool,
}

pub(crate) struct Signature {
    pub(super) operands: Vec<Group>,
    pub properties: Vec<Property>,
    pub results: Vec<Group>,
}

impl Signature {
    /// `variant` is what the type `T` stands for. Panics on a mistake in `text`.
    pub(super) fn new(text: &'static str, variant: &'static str) -> Self {
        let (text, results) = text.split_once("->").unwrap_or((text, ""));
        let (operands, properties) = text.split_once('{').unwrap_or((text, ""));
        let entries = |text: &'static str| {
            let entries = text.trim().trim_end_matches('}').split(',').filter(|entry| !entry.is_empty());
            entries.map(move |entry| {
                let (name, ty) = entry.split_once(':').unwrap_or(("", entry));
                let bare = ty.trim().trim_end_matches(['.', '?']);
                (name.trim(), if bare == "T" { variant } else { bare }, bare != ty.trim())
            })
        };
        let groups = |text| {
            let group = |(name, ty, is_variadic): (_, &str, _)| Group {
                name,
                constraint: constraint(ty.trim_start_matches('~')),
                is_variadic,
                is_loose: ty.starts_with('~'),
            };
            entries(text).map(group).collect()
        };
        let properties = entries(properties).map(|(name, kind, is_optional)| {
            let number = || Kind::Number(spelled(kind).dtype().expect("an attribute has a scalar type"));
            let kind = KINDS.iter().find(|row| row.0 == kind).map_or_else(number, Kind::Named);
            Property { name, kind, is_optional }
        });
        Self { operands: groups(operands), properties: properties.collect(), results: groups(results) }
    }

    /// Checks all that needs no symbol table.
    pub(super) fn check(&self, module: &Module, op: &OpData, is_exact: bool) -> Result<()> {
        check_values(module, "operand", &self.operands, &op.operands, is_exact)?;
        check_values(module, "result", &self.results, &op.results, is_exact)?;
        for Property { name, kind, is_optional } in &self.properties {
            let attribute = op.attributes.get(name);
            match (kind, attribute) {
                (_, None) if *is_optional => {}
                (Kind::Number(DType::Bool), Some(Attribute::Bool(_))) => {}
                (Kind::Number(dtype), Some(Attribute::Int(_, has) | Attribute::Float(_, has)))
                    if has == dtype => {}
                (Kind::Number(dtype), _) => {
                    bail!("needs a value of {} as its attribute {name:?}", Type::Scalar(*dtype))
                }
                (Kind::Named((_, what, test)), _) => {
                    ensure!(attribute.is_some_and(test), "needs {what} as its attribute {name:?}");
                }
            }
        }
        Ok(())
    }

    pub fn verify(&self, v: &Verifier, op: &OpData) -> Result<()> {
        self.check(v.module, op, false)?;
        for property in &self.properties {
            if let Kind::Named(("function" | "functions", ..)) = property.kind {
                v.callees(op, property.name)?;
            }
        }
        Ok(())
    }
}

fn spelled(ty: &str) -> Type {
    crate::parse::whole_type(ty).unwrap_or_else(|| panic!("{ty:?} is not a type"))
}

fn constraint(ty: &str) -> Constraint {
    match ty {
        "any" => Constraint::Any,
        "tensor" => Constraint::Tensor,
        _ => Constraint::Exactly(spelled(SHORT_TYPES.iter().find(|row| row.0 == ty).map_or(ty, |row| row.1))),
    }
}

/// Where each group lies among `count` values, or `None` if there cannot be so many.
pub(crate) fn split(groups: &[Group], count: usize) -> Option<impl Iterator<Item = Range<usize>>> {
    let variadic = groups.iter().filter(|group| group.is_variadic).count();
    let spare = count.checked_sub(groups.len() - variadic)?;
    let each = spare.checked_div(variadic).unwrap_or(0);
    (each * variadic == spare).then(|| {
        groups.iter().scan(0, move |end, group| {
            let start = std::mem::replace(end, *end + if group.is_variadic { each } else { 1 });
            Some(start..*end)
        })
    })
}

fn check_values(
    module: &Module,
    role: &str,
    groups: &[Group],
    values: &[Value],
    is_exact: bool,
) -> Result<()> {
    let Some(ranges) = split(groups, values.len()) else {
        let (fixed, count) = (groups.iter().filter(|group| !group.is_variadic).count(), values.len());
        match groups.len() - fixed {
            0 => bail!("needs {fixed} {role}s, but has {count}"),
            _ if count < fixed => bail!("needs at least {fixed} {role}s, but has {count}"),
            variadic => bail!("needs {variadic} equally long groups of {role}s, but has {count} in all"),
        }
    };
    for (group, range) in groups.iter().zip(ranges).filter(|(group, _)| is_exact || !group.is_loose) {
        for index in range {
            match (&group.constraint, &module[values[index]].ty) {
                (Constraint::Any, _) | (Constraint::Tensor, Type::Tensor(_)) => {}
                (Constraint::Tensor, ty) => bail!("needs a tensor as {role} {index}, but has {ty}"),
                (Constraint::Exactly(wanted), ty) => {
                    ensure!(ty == wanted, "needs {wanted} as {role} {index}, but has {ty}");
                }
            }
        }
    }
    Ok(())
}
