//! What importers and passes can ask about an op.

use ir::{Attribute, Attributes, Value};
use smallvec::SmallVec;
use tensor::{DType, Result, bail, ensure, error};

use super::primitive::KernelDef;
use crate::{Builder, PrimitiveHooks, Values};

/// The longest list of operands or results.
const MAX_LIST: usize = 1 << 18;

/// An op's attributes as a struct. The `op!` macro implements it.
pub trait Declaration: Sized {
    const NAME: &str;
    const DEF: OpDef;
    #[doc(hidden)]
    const KERNEL: Option<KernelDef>;

    fn read(attributes: &Attributes) -> Result<Self>;
    fn write(&self) -> Attributes;
}

pub struct OpDef {
    /// With its dialect, as in `tf.AddV2`.
    pub name: &'static str,
    pub inputs: &'static [Arg],
    pub outputs: &'static [Arg],
    /// Those that the op reads. Types and counts that follow from the operands need not be among them.
    pub attributes: &'static [AttributeDef],
    /// Attributes that cannot change the result.
    pub hints: &'static [&'static str],
    pub effects: Effects,
    pub behavior: Behavior,
}

/// An operand or a result, or a list of them.
pub struct Arg {
    pub name: &'static str,
    /// The name of a dtype, or of the attribute that holds the type.
    pub ty: &'static str,
    pub count: Count,
    /// Whether it is a TF1 variable or table itself, and not its value.
    pub is_reference: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Count {
    One,
    /// As many as this attribute says, all of one type.
    Attribute(&'static str),
    /// One for each entry of the type attribute, which is a list.
    PerType,
}

pub struct AttributeDef {
    pub name: &'static str,
    pub default: Option<fn() -> Attribute>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effects {
    /// May be merged with its equal, folded, moved or dropped.
    Pure,
    /// Depends on state. May be dropped if unused.
    Read,
    /// Changes nothing, but must run, because it may fail the request.
    Check,
    /// Must run, and in order.
    Write,
}

impl Effects {
    pub fn must_run(self) -> bool {
        matches!(self, Self::Check | Self::Write)
    }
}

pub enum Behavior {
    /// Has a shape rule and a kernel.
    Primitive(PrimitiveHooks),
    /// Stands for other ops.
    Composite(fn(&Attributes, &mut Builder, &[Value]) -> Result<Values>),
    /// Calls the function in its attribute `f`.
    Call,
    /// Has a meaning to the compiler itself, as constants and variables do.
    Intrinsic,
}

impl Arg {
    /// The number of tensors, if the attributes tell it.
    pub fn len(&self, attributes: &Attributes) -> Result<Option<usize>> {
        let len = match self.count {
            Count::One => Some(1),
            Count::Attribute(count) => attributes.get(count).and_then(Attribute::as_int),
            Count::PerType => {
                attributes.get(self.ty).and_then(Attribute::as_array).map(|types| types.len() as i64)
            }
        };
        let check = |len: i64| usize::try_from(len).ok().filter(|&len| len <= MAX_LIST).ok_or(len);
        let invalid = |len| error!(InvalidArgument, "{} cannot be a list of {len} tensors", self.name);
        len.map(check).transpose().map_err(invalid)
    }
}

impl OpDef {
    /// The attribute as given, or else its default.
    pub fn attribute(&self, attributes: &Attributes, name: &str) -> Option<Attribute> {
        let default = || Some(self.attributes.iter().find(|attribute| attribute.name == name)?.default?());
        attributes.get(name).cloned().or_else(default)
    }

    /// Refuses an attribute that we would otherwise ignore. Those that start with `_` are annotations.
    pub fn check_attributes(&self, attributes: &Attributes) -> Result<()> {
        for (name, value) in attributes.iter() {
            let name = name.as_str();
            let describes =
                |arg: &Arg| arg.ty == name || matches!(arg.count, Count::Attribute(n) if n == name);
            let is_known = name.starts_with('_')
                || name == "device"
                || self.hints.contains(&name)
                || self.attributes.iter().any(|attribute| attribute.name == name)
                || self.inputs.iter().chain(self.outputs).any(describes);
            ensure!(is_known, Unimplemented, "attribute {name} = {value} is not supported");
        }
        Ok(())
    }

    /// The input that each of `count` operands belongs to. Lists of unstated length share the surplus.
    pub fn inputs_of(&self, attributes: &Attributes, count: usize) -> Result<SmallVec<[&'static Arg; 4]>> {
        let lens = self.inputs.iter().map(|arg| arg.len(attributes)).collect::<Result<SmallVec<[_; 4]>>>()?;
        let stated: usize = lens.iter().flatten().sum();
        let open = lens.iter().filter(|len| len.is_none()).count();
        let share = count.saturating_sub(stated).checked_div(open).unwrap_or(0);
        ensure!(stated + open * share == count, "expected {stated} operands, got {count}");
        let repeat = |(arg, len): (_, &Option<_>)| std::iter::repeat_n(arg, len.unwrap_or(share));
        Ok(self.inputs.iter().zip(&lens).flat_map(repeat).collect())
    }

    /// Checks the types of the operands, and gives those of the results.
    ///
    /// A type attribute that is left out takes the type of the operands that it describes.
    pub fn result_types(&self, attributes: &Attributes, operands: &[DType]) -> Result<Vec<DType>> {
        let inputs = self.inputs_of(attributes, operands.len())?;
        let described =
            |ty| inputs.iter().zip(operands).filter(move |(arg, _)| arg.ty == ty).map(|pair| *pair.1);
        let dtype_of = |ty| {
            DType::from_name(ty)
                .or_else(|| attributes.get(ty)?.as_dtype())
                .or_else(|| described(ty).next())
                .or_else(|| self.attribute(attributes, ty)?.as_dtype())
        };
        let dtypes_of = |arg: &Arg, len: Option<usize>| -> Option<Vec<DType>> {
            match (arg.count, attributes.get(arg.ty)) {
                (Count::PerType, Some(types)) => types.as_array()?.iter().map(Attribute::as_dtype).collect(),
                (Count::PerType, None) => Some(described(arg.ty).collect()),
                _ => Some(vec![dtype_of(arg.ty)?; len?]),
            }
        };

        let mut rest = operands;
        for group in inputs.chunk_by(|a, b| std::ptr::eq(*a, *b)) {
            let (arg, got) = (group[0], rest.split_off(..group.len()).unwrap_or_default());
            if arg.is_reference && got == [DType::Resource] {
                continue;
            }
            let expected = dtypes_of(arg, Some(got.len())).unwrap_or_default();
            if let Some((expected, got)) = expected.iter().zip(got).find(|(expected, got)| expected != got) {
                bail!("operand {} must be {expected}, got {got}", arg.name);
            }
        }

        let mut results = Vec::new();
        for arg in self.outputs {
            let like_input = || Some(inputs.iter().filter(|input| input.count == arg.count).count());
            let dtypes = dtypes_of(arg, arg.len(attributes)?.or_else(like_input));
            results.extend(dtypes.ok_or_else(|| error!(InvalidArgument, "attribute {} is missing", arg.ty))?);
        }
        Ok(results)
    }
}
