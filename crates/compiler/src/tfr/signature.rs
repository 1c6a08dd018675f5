//! What a `tfr.func` says of an op, and the op that a call therefore is.

use formats::proto::op_def::{ArgDef, AttrDef};
use formats::proto::{Attr, OpDef};
use hashbrown::HashMap;
use ir::tfr::Kind;
use ir::{Attribute, Attributes, OpData};
use ops::{AttributeValue, Count};
use tensor::{DType, Result, bail, ensure, error};

use super::{Composites, op_name};
use crate::conventions::port;
use crate::derived;
use crate::mlrt::node_def::value_of;

/// An input or an output, with the attributes that give its type and its length.
#[derive(Clone, Copy, Default)]
pub struct Port<'f> {
    pub name: &'f str,
    pub ty: Option<&'f str>,
    pub count: Option<&'f str>,
    pub is_list: bool,
}

impl<'f> Port<'f> {
    fn of_ours(arg: &'f ops::Arg) -> Self {
        let count = if let Count::Attribute(count) = arg.count { Some(count) } else { None };
        Self {
            name: arg.name,
            ty: Some(arg.ty).filter(|_| arg.count != Count::PerType),
            count,
            is_list: arg.count != Count::One,
        }
    }

    /// A key such as `f32_` or `string_` is that very type.
    fn fixed_type(&self) -> Option<DType> {
        let short = [("f32_", DType::F32), ("i1_", DType::Bool), ("i32_", DType::I32), ("i64_", DType::I64)];
        let key = self.ty?;
        short
            .into_iter()
            .find(|row| row.0 == key)
            .map(|row| row.1)
            .or(DType::from_name(key.trim_end_matches('_')))
    }

    pub fn len(&self, attributes: &Attributes) -> Option<usize> {
        match (self.is_list, self.count) {
            (false, _) => Some(1),
            (_, Some(count)) => usize::read(attributes.get(count)?),
            (_, None) => attributes.get(self.ty?)?.as_array().map(<[_]>::len),
        }
    }

    fn declaration(&self) -> ArgDef {
        // A type that is left open is taken for the usual attribute.
        let (mut arg, ty) =
            (ArgDef { name: self.name.into(), ..ArgDef::default() }, self.ty.unwrap_or("T").into());
        arg.number_attr = self.count.unwrap_or_default().into();
        match self.fixed_type() {
            Some(dtype) => arg.r#type = dtype as i32,
            None if self.is_list && self.count.is_none() => arg.type_list_attr = ty,
            None => arg.type_attr = ty,
        }
        arg
    }
}

#[derive(Default)]
pub struct Signature<'f> {
    pub inputs: Vec<Port<'f>>,
    /// Each with its default.
    pub attributes: Vec<(&'f str, Option<&'f Attribute>)>,
    pub outputs: Vec<Port<'f>>,
}

impl<'f> Signature<'f> {
    pub fn of(function: &'f OpData) -> Option<Self> {
        let (ty, mut this) = (function.function_type()?, Self::default());
        for (side, types, ports) in
            [("arg_attrs", &ty.inputs, &mut this.inputs), ("res_attrs", &ty.results, &mut this.outputs)]
        {
            for (index, kind) in types.iter().map(Kind::of).enumerate() {
                let get = |key| port(function, side, index)?.get(key);
                let name = get("tfr.name").and_then(Attribute::as_str).unwrap_or_default();
                let (is_list, keys) = (matches!(kind, Kind::List(_)), kind.keys());
                match kind {
                    Kind::Attribute => this.attributes.push((name, get("tfr.default"))),
                    _ => ports.push(Port {
                        name,
                        ty: keys.last().copied(),
                        count: (keys.len() > 1).then(|| keys[0]),
                        is_list,
                    }),
                }
            }
        }
        Some(this)
    }

    pub fn declaration(&self, name: &str) -> OpDef {
        let attribute = |&(name, default): &(&str, Option<&Attribute>)| AttrDef {
            name: name.into(),
            default_value: default
                .and_then(value_of)
                .map(|value| Attr::new(name, value).value)
                .unwrap_or_default(),
        };
        OpDef {
            control_output: Vec::new(),
            name: name.into(),
            input_arg: self.inputs.iter().map(Port::declaration).collect(),
            output_arg: self.outputs.iter().map(Port::declaration).collect(),
            attr: self.attributes.iter().map(attribute).collect(),
            is_stateful: false,
        }
    }
}

/// The element type of a tensor. A weak one, which a bare number has, gives way to that of its fellow operands.
#[derive(Clone, Copy)]
pub struct Element {
    pub dtype: DType,
    pub is_weak: bool,
}

impl Element {
    pub fn exactly(dtype: DType) -> Self {
        Self { dtype, is_weak: false }
    }

    /// As TensorFlow converts Python's values.
    pub fn of_constant(value: &Attribute) -> Option<Self> {
        let weak = |dtype| Some(Self { dtype, is_weak: true });
        match value {
            Attribute::Int(int, _) => weak(if i32::try_from(*int).is_ok() { DType::I32 } else { DType::I64 }),
            Attribute::Float(..) => weak(DType::F32),
            Attribute::Bool(_) => Some(Self::exactly(DType::Bool)),
            Attribute::String(_) => Some(Self::exactly(DType::String)),
            Attribute::Dense(tensor) => Some(Self::exactly(tensor.dtype())),
            Attribute::Array(items) if items.is_empty() => weak(DType::I32),
            Attribute::Array(items) => {
                items.iter().map(Self::of_constant).max_by_key(|item| item.map(Self::rank))?
            }
            _ => None,
        }
    }

    /// Of several, the first that ranks highest gives the type.
    fn rank(self) -> (bool, bool, bool) {
        (!self.is_weak, self.is_weak && self.dtype.is_float(), self.is_weak && self.dtype == DType::I64)
    }
}

pub enum Argument {
    Tensors(Vec<Element>),
    Attribute(Attribute),
}

/// The op that a call is.
pub struct Resolved {
    pub name: String,
    pub attributes: Attributes,
    /// The types that its operands are to have.
    pub operands: Vec<DType>,
    pub results: Vec<Vec<DType>>,
}

impl Composites {
    /// A call of one of our ops may name its attributes in `tfr.names`, and then needs no declaration.
    pub(super) fn resolve(&self, call: &OpData, arguments: &[Argument]) -> Result<Resolved> {
        let (function, name) = (super::callee(call), op_name(super::callee(call)));
        let (own, declared) = (ops::find(&name), self.signature(function));
        ensure!(
            own.is_some() || declared.is_some(),
            Unimplemented,
            "{name} is neither one of our ops, nor declared as @{function}_"
        );
        let mut signature = declared.unwrap_or_default();
        own.inspect(|def| signature.inputs = def.inputs.iter().map(Port::of_ours).collect());
        if let Some(names) = call.attributes.get("tfr.names").and_then(Attribute::as_array) {
            signature.attributes =
                names.iter().map(|name| (name.as_str().unwrap_or_default(), None)).collect();
        }

        let (mut groups, mut values) = (Vec::new(), Vec::new());
        for argument in arguments {
            match argument {
                Argument::Tensors(elements) => groups.push(elements),
                Argument::Attribute(value) => values.push(value),
            }
        }
        let (inputs, most) = (signature.inputs.len(), signature.attributes.len());
        ensure!(
            groups.len() == inputs && values.len() <= most,
            "{name} takes {inputs} inputs and {most} attributes"
        );
        let given = signature.attributes.iter().enumerate().filter_map(|(index, &(name, default))| {
            Some((name, values.get(index).copied().or(default)?.clone()))
        });
        let attributes = Attributes::from_iter(given);

        let mut bound = HashMap::<&str, Element>::new();
        for (port, &group) in signature.inputs.iter().zip(&groups) {
            ensure!(
                port.is_list || group.len() == 1,
                "{name} takes one tensor as {}, and not a list",
                port.name
            );
            for (key, &element) in
                port.ty.into_iter().flat_map(|key| group.iter().map(move |element| (key, element)))
            {
                let best = bound.entry(key).or_insert(element);
                *best = if element.rank() > best.rank() { element } else { *best };
            }
        }
        let dtype = |port: &Port| {
            port.fixed_type()
                .or_else(|| attributes.get(port.ty?)?.as_dtype())
                .or_else(|| Some(bound.get(port.ty?)?.dtype))
        };
        // Upstream casts operands that disagree. Our own ops refuse them, as they would in a graph.
        let operands = Vec::from_iter(signature.inputs.iter().zip(&groups).flat_map(|(port, group)| {
            group.iter().map(|element| {
                dtype(port).filter(|_| element.is_weak || own.is_none()).unwrap_or(element.dtype)
            })
        }));
        let results = match own {
            Some(def) => {
                let mut complete = attributes.clone();
                let counts = signature
                    .inputs
                    .iter()
                    .zip(&groups)
                    .filter_map(|(port, group)| Some((port.count?, group.len())));
                counts.for_each(|(count, len)| complete.set(count, len.write()));
                def.check_attributes(&attributes)?;
                let all = def.result_types(&complete, &operands).map_err(|error| error.at(&name))?;
                let (lengths, mut rest) = (derived::lengths(def.outputs, &complete, all.len())?, &all[..]);
                lengths.into_iter().map(|len| rest.split_off(..len).unwrap_or_default().to_vec()).collect()
            }
            None => {
                let result = |port: &Port| match (
                    port.ty.and_then(|key| Vec::<DType>::read(attributes.get(key)?)),
                    dtype(port),
                ) {
                    (Some(dtypes), _) => Ok(dtypes),
                    (_, Some(dtype)) => port
                        .len(&attributes)
                        .filter(|&len| len <= u16::MAX.into())
                        .map(|len| vec![dtype; len])
                        .ok_or_else(|| {
                            error!(InvalidArgument, "the length of a result of {name} is not known")
                        }),
                    _ => bail!("the type of a result of {name} is not known"),
                };
                signature.outputs.iter().map(result).collect::<Result<Vec<_>>>()?
            }
        };
        ensure!(
            results.len() == call.results.len(),
            "{name} has {} outputs, not {}",
            results.len(),
            call.results.len()
        );
        Ok(Resolved { name, attributes, operands, results })
    }
}
