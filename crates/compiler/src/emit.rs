//! Writes a function of primitives with planned buffers as bytecode.

use std::sync::{Mutex, PoisonError};

use cranelift_entity::SecondaryMap;
use hashbrown::{HashMap, HashSet};
use ir::{Module, Op, OpData, Value};
use ops::families::control::{Flow, MapRegion};
use ops::families::graph::Const;
use ops::{AttributeValue, Behavior, Declaration};
use runtime::{Action, Block, Instruction, KernelSpec, Operand, Program, Register};
use tensor::{DType, Result, Tensor, bail, error};

use crate::passes::{REGISTERS, RELEASED, all_operands};

/// The constants of a model's plans, so that plans with equal weights hold them once.
#[derive(Default)]
pub struct Weights(Mutex<HashSet<Tensor>>);

impl Weights {
    fn share(&self, tensor: Tensor) -> Tensor {
        // Mappings of one file share their pages already, and comparing them would read them all.
        if tensor.is_borrowed() {
            return tensor;
        }
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(tensor).clone()
    }
}

pub fn emit(module: &Module, body: ir::Block, weights: &Weights) -> Result<Program> {
    let mut emitter =
        Emitter { module, weights, places: SecondaryMap::new(), constants: Vec::new(), register_count: 0 };
    let body = emitter.block(body, &Vec::from_iter(0..module[body].arguments.len() as Register))?;
    Ok(Program { constants: emitter.constants, register_count: emitter.register_count, body })
}

struct Emitter<'m> {
    module: &'m Module,
    weights: &'m Weights,
    places: SecondaryMap<Value, Option<Operand>>,
    constants: Vec<Tensor>,
    register_count: usize,
}

fn registers(data: &OpData, attribute: &str) -> Result<Vec<Register>> {
    let registers = data.attributes.get(attribute).and_then(Vec::<usize>::read);
    let registers = registers.ok_or_else(|| error!(Internal, "buffers have not been planned"))?;
    Ok(registers.into_iter().map(|register| register as Register).collect())
}

impl Emitter<'_> {
    fn block(&mut self, block: ir::Block, arguments: &[Register]) -> Result<Block> {
        let module = self.module;
        self.define(&module[block].arguments, arguments);
        let Some((&terminator, ops)) = module[block].ops.split_last() else { bail!("a block is empty") };
        let mut instructions = Vec::new();
        for &op in ops {
            if module[op].name == Const::NAME {
                self.constant(&module[op])?;
            } else {
                instructions.push(self.instruction(op)?);
            }
        }
        let results = self.operands(terminator)?;
        // Those that are moved out leave nothing to release.
        let mut released = registers(&module[terminator], RELEASED)?;
        let moved: HashSet<_> = results
            .iter()
            .filter_map(|&result| if let Operand::LastUse(register) = result { Some(register) } else { None })
            .collect();
        released.retain(|register| !moved.contains(register));
        Ok(Block { instructions, results, released })
    }

    fn define(&mut self, values: &[Value], registers: &[Register]) {
        for (&value, &register) in values.iter().zip(registers) {
            self.places[value] = Some(Operand::Register(register));
            self.register_count = self.register_count.max(register as usize + 1);
        }
    }

    fn constant(&mut self, data: &OpData) -> Result<()> {
        self.places[data.results[0]] = Some(Operand::Constant(self.constants.len() as u32));
        self.constants.push(self.weights.share(Const::read(&data.attributes)?.value));
        Ok(())
    }

    fn operands(&self, op: Op) -> Result<Vec<Operand>> {
        let released: HashSet<_> = registers(&self.module[op], RELEASED)?.into_iter().collect();
        let mut uses = HashMap::<Value, usize>::new();
        all_operands(self.module, op).into_iter().for_each(|value| *uses.entry(value).or_default() += 1);
        let operand = |&value: &Value| match self.places[value] {
            // An op that reads a value twice cannot move it out for either.
            Some(Operand::Register(register)) if uses[&value] == 1 && released.contains(&register) => {
                Ok(Operand::LastUse(register))
            }
            place => place.ok_or_else(|| error!(Internal, "an operand is not defined")),
        };
        self.module[op].operands.iter().map(operand).collect()
    }

    fn instruction(&mut self, op: Op) -> Result<Instruction> {
        let data = &self.module[op];
        let results = registers(data, REGISTERS)?;
        let flow = Flow::of(self.module, op);
        let mut region = |index: usize| self.block(data.regions[index], &results);
        let action = match flow {
            Some(Flow::If) => Action::If(Box::new([region(0)?, region(1)?])),
            Some(Flow::Case) => Action::Case((0..data.regions.len()).map(region).collect::<Result<_>>()?),
            Some(Flow::While) => Action::While(Box::new([region(0)?, region(1)?])),
            None if data.name == MapRegion::NAME => Action::Map(Box::new([region(0)?, region(1)?])),
            None => Action::Kernel(self.kernel(data).map_err(|error| error.at(&data.location))?),
        };
        self.define(&data.results, &results);
        let (operands, released) = (self.operands(op)?, registers(data, RELEASED)?);
        Ok(Instruction { action, operands, results, released, location: data.location.to_string() })
    }

    fn kernel(&self, data: &OpData) -> Result<KernelSpec> {
        let Some(Behavior::Primitive(hooks)) = ops::find(&data.name).map(|def| &def.behavior) else {
            bail!(Unimplemented, "this use of {} is not supported", data.name)
        };
        let dtype = |&value: &Value| self.module[value].ty.dtype().unwrap_or(DType::Variant);
        Ok(KernelSpec {
            name: data.name.to_string(),
            attributes: (hooks.encode)(&data.attributes)?,
            operand_types: data.operands.iter().map(dtype).collect(),
        })
    }
}
