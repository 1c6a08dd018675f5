//! Runs a composition on all that is known when compiling. Only its calls of other ops are left, and written down.

use hashbrown::HashMap;
use ir::{Attribute, Attributes, Block, Location, MAX_NESTING, Module, Op, OpData, Type, Value, tfr};
use ops::AttributeValue;
use tensor::{DType, Result, bail, ensure, error};

use super::signature::{Argument, Element, Signature};
use super::{Composites, callee, constant_value, op_name};

const MAX_STEPS: usize = 1 << 18;

#[derive(Clone)]
pub enum Item {
    /// A `!tfr.tensor`. Its type is unknown if it comes from an op that has no declaration.
    Tensor(Value, Option<Element>),
    List(Vec<Item>),
    Attribute(Attribute),
    /// That of a built-in tensor.
    Shape(Value),
}

pub struct Evaluator<'a> {
    pub module: &'a mut Module,
    composites: &'a Composites,
    /// That of the composite op.
    location: Location,
    constants: Vec<Op>,
    ops: Vec<Op>,
    values: HashMap<Attribute, Value>,
    /// The functions that are running.
    stack: Vec<&'a str>,
    steps: usize,
    /// The input whose rank was asked for and is not known, if that is why the run has failed.
    pub unranked: Option<Value>,
}

fn integer(value: i64) -> Item {
    Item::Attribute(value.write())
}

impl Item {
    fn integer(&self) -> Result<i64> {
        match self {
            Self::Attribute(Attribute::Int(value, _)) => Ok(*value),
            Self::Attribute(Attribute::Bool(flag)) => Ok((*flag).into()),
            _ => bail!("it needs an integer that is known when compiling"),
        }
    }

    fn float(&self) -> Result<f64> {
        if let Self::Attribute(Attribute::Float(bits, _)) = self {
            Ok(f64::from_bits(*bits))
        } else {
            Ok(self.integer()? as f64)
        }
    }

    pub fn flattened(self) -> Vec<Self> {
        if let Self::List(items) = self { items } else { vec![self] }
    }

    fn argument(&self) -> Option<Argument> {
        let element = |item: Self| if let Self::Tensor(_, element) = item { element } else { None };
        match self {
            Self::Attribute(value) => Some(Argument::Attribute(value.clone())),
            _ => self
                .clone()
                .flattened()
                .into_iter()
                .map(element)
                .collect::<Option<_>>()
                .map(Argument::Tensors),
        }
    }
}

impl<'a> Evaluator<'a> {
    pub fn new(module: &'a mut Module, composites: &'a Composites, location: Location) -> Self {
        let (constants, ops, values, stack) = Default::default();
        Self { module, composites, location, constants, ops, values, stack, steps: 0, unranked: None }
    }

    /// All that has been written.
    pub fn finish(self) -> Vec<Op> {
        [self.constants, self.ops].concat()
    }

    pub fn write(&mut self, name: &str, operands: &[Value], result: Type) -> Value {
        let op = self
            .module
            .add_op(OpData::new(name, operands, Attributes::default(), self.location.clone()), [result]);
        self.ops.push(op);
        self.module[op].results[0]
    }

    pub fn value(&mut self, item: &Item) -> Result<Value> {
        Ok(match item {
            Item::Tensor(value, _) => *value,
            Item::Attribute(value) => self.constant(value),
            Item::List(items) => {
                let values = items.iter().map(|item| self.value(item)).collect::<Result<Vec<_>>>()?;
                self.write(tfr::BUILD_LIST, &values, tfr::LIST)
            }
            Item::Shape(_) => bail!("a shape can only be asked for its rank and its sizes"),
        })
    }

    fn constant(&mut self, value: &Attribute) -> Value {
        *self.values.entry(value.clone()).or_insert_with(|| {
            let (name, ty) = match *value {
                Attribute::Int(_, dtype) | Attribute::Float(_, dtype) => {
                    ("arith.constant", Type::Scalar(dtype))
                }
                Attribute::Bool(_) => ("arith.constant", Type::Scalar(DType::Bool)),
                _ => (tfr::CONSTANT, tfr::ATTRIBUTE),
            };
            let data = OpData::new(
                name,
                &[],
                Attributes::from_iter([("value", value.clone())]),
                self.location.clone(),
            );
            let op = self.module.add_op(data, [ty]);
            self.constants.push(op);
            self.module[op].results[0]
        })
    }

    /// Attributes that are left out at the end get their defaults.
    pub fn run(
        &mut self,
        source: &'a Module,
        function: &'a OpData,
        mut arguments: Vec<Item>,
    ) -> Result<Vec<Item>> {
        let (name, signature) =
            (function.symbol_name().unwrap_or_default(), Signature::of(function).unwrap_or_default());
        ensure!(!self.stack.contains(&name), "the composition of {} calls itself", op_name(name));
        ensure!(
            self.stack.len() < MAX_NESTING / 4,
            ResourceExhausted,
            "compositions nest deeper than {}",
            MAX_NESTING / 4
        );
        let left_out =
            signature.attributes.iter().skip(arguments.len().saturating_sub(signature.inputs.len()));
        arguments.extend(left_out.map_while(|(_, default)| default.cloned().map(Item::Attribute)));
        let count = source[function.regions[0]].arguments.len();
        ensure!(arguments.len() == count, "@{name} takes {count} arguments, got {}", arguments.len());
        self.stack.push(name);
        self.block(source, function.regions[0], arguments, &mut HashMap::new())
            .inspect(|_| _ = self.stack.pop())
    }

    fn block(
        &mut self,
        source: &'a Module,
        block: Block,
        arguments: Vec<Item>,
        items: &mut HashMap<Value, Item>,
    ) -> Result<Vec<Item>> {
        items.extend(source[block].arguments.iter().copied().zip(arguments));
        for op in source[block].ops.iter().map(|&op| &source[op]) {
            self.steps += 1;
            ensure!(
                self.steps <= MAX_STEPS,
                ResourceExhausted,
                "the composition takes over {MAX_STEPS} steps"
            );
            let operands = Vec::from_iter(op.operands.iter().map(|operand| items[operand].clone()));
            let results = match &*op.name {
                tfr::RETURN | "scf.yield" => return Ok(operands),
                "scf.if" => {
                    let taken = op.regions.get(usize::from(
                        operands[0].integer().map_err(|error| error.at(&op.location))? == 0,
                    ));
                    taken.map_or(Ok(Vec::new()), |&region| self.block(source, region, Vec::new(), items))?
                }
                "scf.for" => {
                    let bound =
                        |index: usize| operands[index].integer().map_err(|error| error.at(&op.location));
                    let (first, end, step) = (bound(0)?, bound(1)?, bound(2)?);
                    ensure!(step > 0, "{}: the step of a loop must be positive, got {step}", op.location);
                    (first..end).step_by(step as usize).try_fold(
                        operands[3..].to_vec(),
                        |carried, index| {
                            self.block(source, op.regions[0], [vec![integer(index)], carried].concat(), items)
                        },
                    )?
                }
                tfr::CALL => self.call(op, operands).map_err(|error| error.at(&op.location))?,
                _ => vec![self.step(source, op, &operands).map_err(|error| error.at(&op.location))?],
            };
            ensure!(results.len() == op.results.len(), "{}: it has {} results", op.location, results.len());
            items.extend(op.results.iter().copied().zip(results));
        }
        bail!("a block has no terminator")
    }

    fn call(&mut self, call: &OpData, operands: Vec<Item>) -> Result<Vec<Item>> {
        let is_ours = ops::find(&op_name(callee(call))).is_some();
        if let Some((source, function)) = self.composites.composition(callee(call)).filter(|_| !is_ours) {
            return self.run(source, function, operands);
        }
        let arguments: Option<Vec<_>> = operands.iter().map(Item::argument).collect();
        let dtypes = arguments
            .and_then(|arguments| self.composites.resolve(call, &arguments).ok())
            .map(|op| op.results);
        let values = operands.iter().map(|item| self.value(item)).collect::<Result<Vec<_>>>()?;
        let data = OpData::new(
            tfr::CALL,
            &values,
            call.attributes.clone(),
            Location::fuse([&self.location, &call.location]),
        );
        let source = self
            .composites
            .composition(self.stack[self.stack.len() - 1])
            .map_or(&*self.module, |(source, _)| source);
        let types = source.types(&call.results);
        let op = self.module.add_op(data, types.clone());
        self.ops.push(op);
        let results = Vec::from_iter(self.module[op].results.iter().copied().enumerate());
        let result = |(index, value): (usize, Value)| match (
            tfr::Kind::of(&types[index]),
            dtypes.as_ref().map(|all| &all[index]),
        ) {
            (tfr::Kind::List(_), Some(dtypes)) => {
                Item::List(Vec::from_iter(dtypes.iter().enumerate().map(|(at, &dtype)| {
                    let at = self.constant(&at.write());
                    Item::Tensor(
                        self.write(tfr::GET_ELEMENT, &[value, at], tfr::TENSOR),
                        Some(Element::exactly(dtype)),
                    )
                })))
            }
            (_, dtypes) => {
                Item::Tensor(value, dtypes.and_then(|dtypes| dtypes.first().copied()).map(Element::exactly))
            }
        };
        Ok(results.into_iter().map(result).collect())
    }

    /// An op with one result.
    fn step(&mut self, source: &Module, op: &OpData, operands: &[Item]) -> Result<Item> {
        let ty = op.results.first().map(|&result| &source[result].ty).ok_or_else(|| unsupported(op))?;
        let outside =
            |index: i64, len: usize| error!(InvalidArgument, "index {index} is outside a list of {len}");
        let position = |index: &Item, len| {
            index.integer().and_then(|at| tensor::resolve_axis(at, len).map_err(|_| outside(at, len)))
        };
        Ok(match (&*op.name, operands) {
            ("arith.constant" | tfr::CONSTANT, []) => {
                Item::Attribute(constant_value(op).ok_or_else(|| unsupported(op))?)
            }
            (tfr::CAST | "shape.size_to_index", [item]) => item.clone(),
            (tfr::CONSTANT_TENSOR, [Item::Attribute(value)]) => {
                let (element, constant) =
                    (ty.dtype().map(Element::exactly).or(Element::of_constant(value)), self.constant(value));
                let constant = match (ty.shape(), &self.module[constant].ty) {
                    (Some(_), own) if ty.dtype() == own.dtype() => {
                        self.write(tfr::CONSTANT_TENSOR, &[constant], ty.clone())
                    }
                    _ => {
                        return Ok(Item::Tensor(
                            self.write(tfr::CONSTANT_TENSOR, &[constant], tfr::TENSOR),
                            element,
                        ));
                    }
                };
                Item::Tensor(self.write(tfr::CAST, &[constant], tfr::TENSOR), element)
            }
            (tfr::BUILD_LIST, _) if tfr::Kind::of(ty) == tfr::Kind::Attribute => {
                let value = |item: &Item| {
                    if let Item::Attribute(value) = item { Ok(value.clone()) } else { Err(unsupported(op)) }
                };
                Item::Attribute(Attribute::Array(operands.iter().map(value).collect::<Result<_>>()?))
            }
            (tfr::BUILD_LIST, _) => {
                let items = Vec::from_iter(operands.iter().cloned().flat_map(Item::flattened));
                self.steps += items.len() / 64;
                Item::List(items)
            }
            (tfr::GET_ELEMENT, [Item::List(items), index]) => items[position(index, items.len())?].clone(),
            (tfr::GET_ELEMENT, [Item::Attribute(Attribute::Array(items)), index]) => {
                Item::Attribute(items[position(index, items.len())?].clone())
            }
            ("tfr.get_length", [Item::List(items)]) => integer(items.len() as i64),
            ("tfr.get_length", [Item::Attribute(Attribute::Array(items))]) => integer(items.len() as i64),
            ("tfr.get_element_type", [Item::Tensor(_, Some(element))]) => {
                Item::Attribute(element.dtype.write())
            }
            ("tfr.equal", [Item::Attribute(a), Item::Attribute(b)]) => Item::Attribute((a == b).write()),
            ("tfr.get_shape" | "shape.shape_of", [Item::Tensor(value, _)]) => {
                let cast = self
                    .module
                    .defining_op(*value)
                    .map(|op| &self.module[op])
                    .filter(|op| op.name == tfr::CAST);
                Item::Shape(
                    cast.ok_or_else(|| {
                        error!(Unimplemented, "only the rank of an input is known when compiling")
                    })?
                    .operands[0],
                )
            }
            ("shape.rank", [Item::Shape(value)]) => integer(self.dims(*value)?.len() as i64),
            ("shape.get_extent", [Item::Shape(value), index]) => {
                let dims = self.dims(*value)?;
                let size = dims[position(index, dims.len())?];
                integer(size.ok_or_else(|| {
                    error!(Unimplemented, "this size is not known when compiling: call Shape")
                })? as i64)
            }
            _ if op.dialect() == "arith" => Item::Attribute(arithmetic(op, ty, operands)?),
            _ => return Err(unsupported(op)),
        })
    }

    fn dims(&mut self, value: Value) -> Result<Vec<Option<usize>>> {
        let dims = self.module[value].ty.shape().and_then(|shape| shape.dims()).map(<[_]>::to_vec);
        self.unranked = dims.is_none().then_some(value);
        dims.ok_or_else(|| error!(Unimplemented, "the ranks of more than two inputs are asked for"))
    }
}

fn unsupported(op: &OpData) -> tensor::Error {
    error!(Unimplemented, "{} cannot be evaluated on these operands", op.name)
}

fn arithmetic(op: &OpData, ty: &Type, operands: &[Item]) -> Result<Attribute> {
    let (name, dtype) = (op.name.trim_start_matches("arith."), ty.dtype().unwrap_or(DType::I64));
    let (Some(a), Some(b)) = (operands.first(), operands.last()) else { return Err(unsupported(op)) };
    if let Some(predicate) = tfr::predicate(op) {
        let order = if name == "cmpi" {
            a.integer()?.partial_cmp(&b.integer()?)
        } else {
            a.float()?.partial_cmp(&b.float()?)
        };
        let holds = |order: std::cmp::Ordering| match predicate.get(predicate.len() - 2..) {
            Some("eq") => Ok(order.is_eq()),
            Some("ne") => Ok(order.is_ne()),
            Some("lt") => Ok(order.is_lt()),
            Some("le") => Ok(order.is_le()),
            Some("gt") => Ok(order.is_gt()),
            Some("ge") => Ok(order.is_ge()),
            _ => Err(unsupported(op)),
        };
        return order.map_or(Ok(predicate.starts_with('u')), holds).map(Attribute::Bool);
    }
    if dtype.is_float() {
        let (a, b) = (a.float()?, b.float()?);
        let result = [("addf", a + b), ("subf", a - b), ("mulf", a * b), ("divf", a / b), ("sitofp", a)];
        return result
            .iter()
            .find(|row| row.0 == name)
            .map(|row| Attribute::float(row.1, dtype))
            .ok_or_else(|| unsupported(op));
    }
    let (a, b) = (a.integer()?, b.integer()?);
    let result = match name {
        "index_cast" | "extsi" | "trunci" => Some(a),
        "addi" => a.checked_add(b),
        "subi" => a.checked_sub(b),
        "muli" => a.checked_mul(b),
        "divsi" => a.checked_div(b),
        "floordivsi" => {
            a.checked_div(b).map(|quotient| quotient - i64::from(a % b != 0 && (a < 0) != (b < 0)))
        }
        "remsi" => a.checked_rem(b),
        "maxsi" => Some(a.max(b)),
        "minsi" => Some(a.min(b)),
        "andi" => Some(a & b),
        "ori" => Some(a | b),
        "xori" => Some(a ^ b),
        _ => return Err(unsupported(op)),
    };
    let result = result.ok_or_else(|| error!(InvalidArgument, "{} of {a} and {b} has no value", op.name))?;
    Ok(if dtype == DType::Bool { Attribute::Bool(result != 0) } else { Attribute::Int(result, dtype) })
}
