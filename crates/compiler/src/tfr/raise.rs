//! `tfr-raise-to-tf`: turns the calls that decomposing has left into `tf` ops, and drops the rest of the dialect.

use hashbrown::HashMap;
use ir::{Attribute, Attributes, Block, Location, Module, Op, OpData, Type, Value, tfr};
use ops::families::graph::Const;
use ops::families::shape::EnsureShape;
use ops::{AttributeValue, Declaration};
use tensor::{Bool, DType, Result, Shape, Tensor, bail, ensure, error};

use super::signature::{Argument, Element};
use super::{Composites, constant_value};
use crate::derived;
use crate::edit::{append_one, blocks_in_functions, retype, type_of};
use crate::passes::Replacements;

#[derive(Clone)]
enum Operand {
    Value(Value),
    /// It gets its type where it is used.
    Constant(Attribute, Element),
}

#[derive(Clone)]
enum Item {
    Tensors(Vec<Operand>),
    Attribute(Attribute),
}

/// With `derives`, ops get their derived attributes, as imported ones have.
pub fn run(module: &mut Module, composites: &Composites, derives: bool) -> Result<()> {
    let (mut items, mut replacements) = (HashMap::new(), Replacements::default());
    for block in blocks_in_functions(module) {
        let ops = std::mem::take(&mut module[block].ops);
        let (constants, location) = Default::default();
        let mut raiser =
            Raiser { module, composites, block, derives, items: &mut items, constants, location };
        for op in ops {
            replacements.apply(&mut raiser.module[op]);
            raiser.location = raiser.module[op].location.clone();
            let value = raiser.raise(op).map_err(|error| error.at(&raiser.location))?;
            replacements.insert(&raiser.module[op].results, value.as_slice());
        }
        let constants = raiser.constants.into_values();
        module[block].ops.splice(..0, constants);
    }
    // An island's results are used in blocks that come before its own.
    replacements.apply_within(module, module.body());
    Ok(())
}

struct Raiser<'a> {
    module: &'a mut Module,
    composites: &'a Composites,
    block: Block,
    derives: bool,
    items: &'a mut HashMap<Value, Item>,
    constants: indexmap::IndexMap<Tensor, Op>,
    location: Location,
}

impl Raiser<'_> {
    /// Gives the value that replaces the op's result, if it has a built-in type.
    fn raise(&mut self, op: Op) -> Result<Option<Value>> {
        let data = self.module[op].clone();
        let is_attribute = data.name == "arith.constant" && self.module[data.results[0]].ty.shape().is_none();
        if data.dialect() != "tfr" && !is_attribute {
            self.module[self.block].ops.push(op);
            return Ok(None);
        }
        let item = |value: &Value| {
            self.items.get(value).cloned().unwrap_or(Item::Tensors(vec![Operand::Value(*value)]))
        };
        let (operands, types) =
            (Vec::from_iter(data.operands.iter().map(item)), self.module.types(&data.results));
        let unsupported = || error!(Unimplemented, "{} cannot be raised: run tfr-decompose first", data.name);
        let result = match (&*data.name, &operands[..]) {
            (tfr::CALL, _) => return self.call(&data, operands).map(|()| None),
            (tfr::CONSTANT | "arith.constant", []) => {
                Item::Attribute(constant_value(&data).ok_or_else(unsupported)?)
            }
            (tfr::CAST, [Item::Tensors(tensors)])
                if types[0].shape().is_some() && self.items.contains_key(&data.operands[0]) =>
            {
                let [tensor] = &tensors[..] else {
                    bail!("a list of {} stands for one tensor", tensors.len())
                };
                return self.result(tensor, &types[0]).map(Some);
            }
            (tfr::CAST, [item]) => item.clone(),
            (tfr::CONSTANT_TENSOR, [Item::Attribute(value)]) => {
                let element = types[0].dtype().map(Element::exactly).or(Element::of_constant(value));
                let element = element.ok_or_else(|| error!(InvalidArgument, "{value} cannot be a tensor"))?;
                Item::Tensors(vec![Operand::Constant(value.clone(), element)])
            }
            (tfr::BUILD_LIST, _) => {
                let tensors = operands
                    .iter()
                    .map(|item| if let Item::Tensors(tensors) = item { Some(&tensors[..]) } else { None });
                Item::Tensors(tensors.collect::<Option<Vec<_>>>().ok_or_else(unsupported)?.concat())
            }
            (tfr::GET_ELEMENT, [Item::Tensors(tensors), Item::Attribute(index)]) => Item::Tensors(vec![
                usize::read(index).and_then(|index| tensors.get(index)).ok_or_else(unsupported)?.clone(),
            ]),
            _ => return Err(unsupported()),
        };
        self.items.insert(data.results[0], result);
        Ok(None)
    }

    fn element(&self, operand: &Operand) -> Element {
        match operand {
            Operand::Value(value) => {
                Element::exactly(self.module[*value].ty.dtype().unwrap_or(DType::Variant))
            }
            Operand::Constant(_, element) => *element,
        }
    }

    fn call(&mut self, call: &OpData, operands: Vec<Item>) -> Result<()> {
        let argument = |item: &Item| match item {
            Item::Tensors(tensors) => {
                Argument::Tensors(tensors.iter().map(|tensor| self.element(tensor)).collect())
            }
            Item::Attribute(value) => Argument::Attribute(value.clone()),
        };
        let resolved = self.composites.resolve(call, &Vec::from_iter(operands.iter().map(argument)))?;
        let tensors = operands
            .into_iter()
            .flat_map(|item| if let Item::Tensors(tensors) = item { tensors } else { Vec::new() });
        let values = tensors
            .zip(&resolved.operands)
            .map(|(tensor, &dtype)| self.value(&tensor, dtype))
            .collect::<Result<Vec<_>>>()?;
        let data = OpData::new(&*resolved.name, &values, resolved.attributes, self.location.clone());
        let op =
            self.module.append(self.block, data, resolved.results.concat().into_iter().map(Type::unranked));
        if let Some(def) = ops::find(&resolved.name).filter(|_| self.derives) {
            derived::recover(self.module, op, def)?;
        }
        let mut results = self.module[op].results.iter().copied().map(Operand::Value);
        for (&result, dtypes) in call.results.iter().zip(&resolved.results) {
            self.items.insert(result, Item::Tensors(results.by_ref().take(dtypes.len()).collect()));
        }
        Ok(())
    }

    fn value(&mut self, operand: &Operand, dtype: DType) -> Result<Value> {
        match operand {
            Operand::Value(value) if self.element(operand).dtype == dtype => Ok(*value),
            Operand::Value(value) => {
                let cast = OpData::new(
                    "tf.Cast",
                    &[*value],
                    Attributes::from_iter([("Truncate", false.write())]),
                    self.location.clone(),
                );
                let cast = self.module.append(self.block, cast, [Type::unranked(dtype)]);
                ops::find("tf.Cast")
                    .filter(|_| self.derives)
                    .map_or(Ok(()), |def| derived::recover(self.module, cast, def))?;
                Ok(self.module[cast].results[0])
            }
            Operand::Constant(value, _) => {
                let op = *self.constants.entry(tensor_of(value, dtype)?).or_insert_with_key(|value| {
                    let mut attributes = Const { value: value.clone() }.write();
                    self.derives.then(|| attributes.set("dtype", dtype.write()));
                    self.module.add_op(
                        OpData::new(Const::NAME, &[], attributes, self.location.clone()),
                        [type_of(value)],
                    )
                });
                Ok(self.module[op].results[0])
            }
        }
    }

    /// A result of the composite op, which has the type `ty`.
    fn result(&mut self, operand: &Operand, ty: &Type) -> Result<Value> {
        let element = self.element(operand);
        let dtype = ty.dtype().unwrap_or(element.dtype);
        ensure!(
            element.is_weak || element.dtype == dtype,
            "its composition gives {}, not {dtype}",
            element.dtype
        );
        let value = self.value(operand, dtype)?;
        Ok(match ty.shape().filter(|shape| shape.dims().is_some() && self.module[value].ty != *ty) {
            Some(shape) => {
                let check = OpData::new(
                    EnsureShape::NAME,
                    &[value],
                    EnsureShape { shape: shape.clone() }.write(),
                    self.location.clone(),
                );
                append_one(self.module, self.block, check, ty.clone())
            }
            None => retype(self.module, self.block, value, ty, &self.location),
        })
    }
}

fn tensor_of(value: &Attribute, dtype: DType) -> Result<Tensor> {
    let (mut shape, mut leaves) = (Shape::new(), vec![value]);
    while let Some(len) = leaves.first().and_then(|first| first.as_array()).map(<[_]>::len) {
        let rows: Option<Vec<_>> =
            leaves.iter().map(|row| row.as_array().filter(|row| row.len() == len)).collect();
        leaves = rows
            .ok_or_else(|| error!(InvalidArgument, "the rows of {value} differ in length"))?
            .into_iter()
            .flatten()
            .collect();
        shape.push(len);
    }
    fn all<T>(leaves: &[&Attribute], read: impl Fn(&Attribute) -> Option<T>) -> Option<Vec<T>> {
        leaves.iter().map(|leaf| read(leaf)).collect()
    }
    let float = |leaf: &Attribute| {
        if let Attribute::Float(bits, _) = leaf {
            Some(f64::from_bits(*bits))
        } else {
            Some(leaf.as_int()? as f64)
        }
    };
    let tensor = match (value, dtype) {
        (Attribute::Dense(tensor), _) => Some(Ok(Tensor::clone(tensor))),
        (_, DType::String) => all(&leaves, String::read).map(|texts| Tensor::from_strings(&shape, texts)),
        (_, DType::Bool) => {
            all(&leaves, |leaf| bool::read(leaf).map(Bool::from)).map(|flags| Tensor::new(&shape, &flags))
        }
        _ if dtype.is_integer() => {
            all(&leaves, Attribute::as_int).map(|integers| Tensor::new(&shape, &integers))
        }
        _ => all(&leaves, float).map(|floats| Tensor::new(&shape, &floats)),
    };
    formats::convert(
        tensor.unwrap_or_else(|| Err(error!(InvalidArgument, "{value} cannot be a tensor of {dtype}")))?,
        dtype,
    )
}
