//! Writes a function of primitives with planned buffers as bytecode.

use std::sync::{Mutex, PoisonError};

use cranelift_entity::SecondaryMap;
use hashbrown::{HashMap, HashSet};
use ir::{Block, Module, OpData, Value};
use ops::families::graph::Const;
use ops::{AttributeValue, Behavior, Declaration};
use runtime::{Instruction, KernelSpec, Operand, Program, Register};
use tensor::{DType, Result, Tensor, bail, error};

use crate::passes::{REGISTERS, RELEASED};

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

pub fn emit(module: &Module, body: Block, weights: &Weights) -> Result<Program> {
    let mut emitter = Emitter { module, places: SecondaryMap::new(), program: Program::default() };
    emitter.define(&module[body].arguments, 0..);
    for &op in &module[body].ops {
        let data = &module[op];
        let emitted = match &*data.name {
            Const::NAME => {
                Const::read(&data.attributes).map(|op| emitter.constant(data, weights.share(op.value)))
            }
            Module::RETURN => emitter.operands(data).map(|results| emitter.program.results = results),
            _ => emitter.instruction(data),
        };
        emitted.map_err(|error| error.at(&data.location))?;
    }
    Ok(emitter.program)
}

struct Emitter<'m> {
    module: &'m Module,
    places: SecondaryMap<Value, Option<Operand>>,
    program: Program,
}

fn registers(data: &OpData, attribute: &str) -> Result<Vec<Register>> {
    let registers = data.attributes.get(attribute).and_then(Vec::<usize>::read);
    let registers = registers.ok_or_else(|| error!(Internal, "buffers have not been planned"))?;
    Ok(registers.into_iter().map(|register| register as Register).collect())
}

impl Emitter<'_> {
    fn define(&mut self, values: &[Value], registers: impl Iterator<Item = Register>) {
        for (&value, register) in values.iter().zip(registers) {
            self.places[value] = Some(Operand::Register(register));
            self.program.register_count = self.program.register_count.max(register as usize + 1);
        }
    }

    fn constant(&mut self, data: &OpData, tensor: Tensor) {
        self.places[data.results[0]] = Some(Operand::Constant(self.program.constants.len() as u32));
        self.program.constants.push(tensor);
    }

    fn operands(&self, data: &OpData) -> Result<Vec<Operand>> {
        let released: HashSet<_> = registers(data, RELEASED)?.into_iter().collect();
        let mut uses = HashMap::<Value, usize>::new();
        data.operands.iter().for_each(|&value| *uses.entry(value).or_default() += 1);
        let operand = |&value: &Value| match self.places[value] {
            // An op that reads a value twice cannot move it out for either.
            Some(Operand::Register(register)) if uses[&value] == 1 && released.contains(&register) => {
                Ok(Operand::LastUse(register))
            }
            place => place.ok_or_else(|| error!(Internal, "an operand is not defined")),
        };
        data.operands.iter().map(operand).collect()
    }

    fn instruction(&mut self, data: &OpData) -> Result<()> {
        let Some(Behavior::Primitive(hooks)) = ops::find(&data.name).map(|def| &def.behavior) else {
            bail!(Unimplemented, "this use of {} is not supported", data.name)
        };
        let dtype = |&value: &Value| self.module[value].ty.dtype().unwrap_or(DType::Variant);
        let instruction = Instruction {
            kernel: KernelSpec {
                name: data.name.to_string(),
                attributes: (hooks.encode)(&data.attributes)?,
                operand_types: data.operands.iter().map(dtype).collect(),
            },
            operands: self.operands(data)?,
            results: registers(data, REGISTERS)?,
            released: registers(data, RELEASED)?,
            location: data.location.to_string(),
        };
        self.define(&data.results, instruction.results.iter().copied());
        self.program.instructions.push(instruction);
        Ok(())
    }
}
