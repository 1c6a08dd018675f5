//! Builds a TensorFlow op, by name, out of our primitives. It is expanded at once, to learn its result types.

use hashbrown::HashMap;
use ir::{Attribute, Attributes, Block, Location, Module, OpData, Type, Value};
use ops::families::graph::Const;
use ops::families::tfrt::ExpectType;
use ops::{Behavior, Builder, Count, Declaration, Mode, OpDef, Values};
use tensor::{DType, Result, ensure, error};

use super::Lowering;
use super::build::{Items, Risk};
use super::kind::{Item, Kind, values};

/// `name` may lack its `tf.`.
pub fn find(name: &str) -> Result<&'static OpDef> {
    let def = ops::find(&format!("tf.{}", name.strip_prefix("tf.").unwrap_or(name))).filter(|def| {
        let computes = matches!(def.behavior, Behavior::Composite(_) | Behavior::Primitive(_));
        def.name == Const::NAME || computes && !def.outputs.iter().any(|output| output.is_reference)
    });
    def.ok_or_else(|| error!(Unimplemented, "the op '{name}' is not supported"))
}

impl Lowering<'_> {
    pub fn expand(&mut self, name: &str, attributes: &Attributes, operands: &[Item]) -> Items {
        let def = find(name)?;
        def.check_attributes(attributes)?;
        if def.name == Const::NAME {
            return Ok(vec![self.constant(Const::read(attributes)?.value)]);
        }
        let operands = self.typed(def, attributes, operands)?;

        // A builder's tables are as large as its module, so it gets one of its own, and an op to replace.
        let mut scratch = Module::default();
        let block = scratch.add_block(operands.iter().map(|item| item.kind.to_type()));
        scratch.append(block, OpData::new(def.name, &[], Attributes::default(), Location::Unknown), []);
        let (arguments, mut built) = (scratch[block].arguments.clone(), Ok(Values::new()));
        Builder::rewrite(&mut scratch, block, self.target, Mode::Verbatim, |b, _| {
            built = b.build(def, attributes, &arguments);
            Ok(Some(Values::new()))
        })?;
        let (results, mut copies) = (built?, arguments.into_iter().zip(operands).collect());
        self.copy_ops(&scratch, block, &mut copies)?;
        self.at.risk = self.at.risk.max(Risk::Failure);
        Ok(results.iter().map(|result| copies[result]).collect())
    }

    /// An op with one result.
    pub fn apply(&mut self, name: &str, attributes: &[(&str, Attribute)], operands: &[Item]) -> Result<Item> {
        Ok(self.expand(name, &attributes.iter().cloned().collect(), operands)?[0])
    }

    /// An op on scalars that cannot fail.
    pub fn arithmetic(&mut self, name: &str, operands: &[Item]) -> Result<Item> {
        let risk = self.at.risk;
        self.apply(name, &[], operands).inspect(|_| self.at.risk = risk)
    }

    pub fn cast(&mut self, x: Item, dtype: DType) -> Result<Item> {
        let risk = self.at.risk;
        self.apply("Cast", &[("DstT", Attribute::Type(Type::Scalar(dtype)))], &[x])
            .inspect(|_| self.at.risk = risk)
    }

    /// Checks an element type, now if it is known and otherwise when the program runs.
    pub fn expect(&mut self, x: Item, dtype: DType) -> Result<Item> {
        let Some(known) = x.kind.dtype() else {
            return Ok(self.risky(ExpectType { dtype }, &[x], &[Kind::of(dtype)])[0]);
        };
        ensure!(known == dtype, "expected {dtype}, got {known}");
        Ok(x)
    }

    /// An operand whose element type is not known must have the one that the op's attributes or other
    /// operands imply.
    fn typed(&mut self, def: &OpDef, attributes: &Attributes, operands: &[Item]) -> Items {
        let inputs = def.inputs_of(attributes, operands.len())?;
        let mut typed = operands.to_vec();
        for (index, input) in
            inputs.iter().enumerate().filter(|(index, _)| operands[*index].kind.dtype().is_none())
        {
            let mut alike = inputs.iter().zip(operands).filter(|(other, _)| other.ty == input.ty);
            let dtype = match (input.count, attributes.get(input.ty)) {
                (Count::PerType, types) => {
                    let position = inputs[..index].iter().filter(|other| other.name == input.name).count();
                    types.and_then(|types| types.as_array()?.get(position)?.as_dtype())
                }
                (_, Some(ty)) => ty.as_dtype(),
                (_, None) => {
                    DType::from_name(input.ty).or_else(|| alike.find_map(|(_, other)| other.kind.dtype()))
                }
            };
            let (name, ty) = (input.name, input.ty);
            let unknown = || {
                error!(InvalidArgument, "the element type of {name} varies, so attribute {ty} must give it")
            };
            typed[index] = self.expect(operands[index], dtype.ok_or_else(unknown)?)?;
        }
        Ok(typed)
    }

    fn copy_ops(&mut self, from: &Module, block: Block, copies: &mut HashMap<Value, Item>) -> Result<()> {
        let kinds = |values: &[Value]| {
            Vec::from_iter(values.iter().map(|&value| from[value].ty.dtype().map_or(Kind::MIXED, Kind::of)))
        };
        for op in from[block].ops.iter().map(|&op| &from[op]) {
            if op.name == Const::NAME {
                copies.insert(op.results[0], self.constant(Const::read(&op.attributes)?.value));
                continue;
            }
            let operands = Vec::from_iter(op.operands.iter().map(|operand| copies[operand]));
            let mut data =
                OpData::new(op.name.clone(), &values(&operands), op.attributes.clone(), Location::Unknown);
            for &region in &op.regions {
                let (copy, _) = self.open(&kinds(&from[region].arguments), |l, arguments| {
                    copies.extend(from[region].arguments.iter().copied().zip(arguments.iter().copied()));
                    l.copy_ops(from, region, copies).map(|()| Vec::new())
                })?;
                data.regions.push(copy);
            }
            copies.extend(op.results.iter().copied().zip(self.append(data, &kinds(&op.results))));
        }
        Ok(())
    }
}
