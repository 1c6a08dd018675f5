//! Writes functions of primitives with planned buffers as bytecode. Branches and loops become jumps.

use std::sync::{Mutex, PoisonError};

use cranelift_entity::SecondaryMap;
use hashbrown::{HashMap, HashSet};
use indexmap::IndexSet;
use ir::{Attribute, Block, Module, Op, OpData, Value, mlrt, tf_mlrt};
use ops::families::control::{Flow, RowsRegion};
use ops::families::graph::Const;
use ops::{AttributeValue, Behavior, Declaration};
use runtime::{
    Action, Callee, Function, Instruction, KernelSpec, Label, Operand, Program, Register, Slicing, Source,
};
use tensor::{DType, Result, Tensor, bail, error};

use crate::passes::{REGISTERS, RELEASED, all_operands};
use crate::schedule::op_keys::OP_KEY;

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

/// The program of the function `entry`, and of all that it leads to.
pub fn emit(module: &Module, entry: &str, weights: &Weights) -> Result<Program> {
    let mut emitter = Emitter {
        module,
        weights,
        bodies: module.functions().map(|(name, function)| (name, module[function].regions[0])).collect(),
        callees: IndexSet::new(),
        places: SecondaryMap::new(),
        constants: Vec::new(),
        function: Function::default(),
        spares: Vec::new(),
    };
    emitter.callee(entry)?;
    let mut functions = Vec::new();
    while let Some(&body) = emitter.callees.get_index(functions.len()) {
        functions.push(emitter.function(body)?);
    }
    Ok(Program { constants: emitter.constants, functions })
}

struct Emitter<'m> {
    module: &'m Module,
    weights: &'m Weights,
    bodies: HashMap<&'m str, Block>,
    /// In the order of their numbers.
    callees: IndexSet<Block>,
    places: SecondaryMap<Value, Option<Operand>>,
    constants: Vec<Tensor>,
    function: Function,
    /// Registers that no value has, for values that trade places.
    spares: Vec<Register>,
}

fn registers(data: &OpData, attribute: &str) -> Result<Vec<Register>> {
    let registers = data.attributes.get(attribute).and_then(Vec::<usize>::read);
    let registers = registers.ok_or_else(|| error!(Internal, "buffers have not been planned"))?;
    Ok(registers.into_iter().map(|register| register as Register).collect())
}

fn register_of(operand: Operand) -> Option<Register> {
    if let Operand::Register(register) | Operand::LastUse(register) = operand { Some(register) } else { None }
}

impl<'m> Emitter<'m> {
    fn callee(&mut self, name: &str) -> Result<Callee> {
        let body = self
            .bodies
            .get(name)
            .ok_or_else(|| error!(NotFound, "there is no function @{name} with a body"))?;
        Ok(self.callees.insert_full(*body).0 as Callee)
    }

    fn function(&mut self, body: Block) -> Result<Function> {
        let module = self.module;
        let mut count = module[body].arguments.len();
        module.walk(body, &mut |op| {
            let highest = registers(&module[op], REGISTERS).unwrap_or_default().into_iter().max();
            count = count.max(highest.map_or(0, |register| register as usize + 1));
        });
        self.function.register_count = count;
        self.spares.clear();
        let terminator = self.block(body, &Vec::from_iter(0..module[body].arguments.len() as Register))?;
        self.push(terminator, Action::Return, &self.operands(terminator)?, &[], &[]);
        Ok(std::mem::take(&mut self.function))
    }

    /// Writes all but the terminator, which it gives.
    fn block(&mut self, block: Block, arguments: &[Register]) -> Result<Op> {
        let module = self.module;
        self.define(&module[block].arguments, arguments);
        let Some((&terminator, ops)) = module[block].ops.split_last() else { bail!("a block is empty") };
        for &op in ops {
            if module[op].name == Const::NAME {
                self.constant(&module[op])?;
                continue;
            }
            let (results, released) = (registers(&module[op], REGISTERS)?, registers(&module[op], RELEASED)?);
            match Flow::of(module, op) {
                Some(Flow::While) => self.repeat(op, &results, &released)?,
                Some(Flow::Rows) => self.rows(op, &results, &released)?,
                Some(flow) => self.branch(op, flow, &results, &released)?,
                None => {
                    let action = self.action(&module[op]).map_err(|error| error.at(&module[op].location))?;
                    self.push(op, action, &self.operands(op)?, &results, &released);
                }
            }
            self.define(&module[op].results, &results);
        }
        Ok(terminator)
    }

    fn define(&mut self, values: &[Value], registers: &[Register]) {
        for (&value, &register) in values.iter().zip(registers) {
            self.places[value] = Some(Operand::Register(register));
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

    fn here(&self) -> Label {
        self.function.instructions.len() as Label
    }

    fn push(
        &mut self,
        op: Op,
        action: Action,
        operands: &[Operand],
        results: &[Register],
        released: &[Register],
    ) -> Label {
        let data = &self.module[op];
        let key = data.attributes.get(OP_KEY).and_then(Attribute::as_int).and_then(|key| key.try_into().ok());
        let op_key = key.or(self.function.sources.last().map(|source| source.op_key)).unwrap_or(0);
        self.function
            .sources
            .push(Source { location: data.location.to_string(), op_key, kernel: None }.into());
        self.function.instructions.push(Instruction {
            action,
            operands: operands.into(),
            results: results.into(),
            released: released.into(),
        });
        self.here() - 1
    }

    fn set_action(&mut self, label: Label, action: Action) {
        self.function.instructions[label as usize].action = action;
    }

    /// Moves the operands of `source` to `targets`, as if all at once. Gives the last move, which goes on after it.
    fn moves(&mut self, op: Op, source: Op, targets: &[Register], released: &[Register]) -> Result<Label> {
        let pairs = self.operands(source)?.into_iter().zip(targets.iter().copied());
        let (mut operands, moved): (Vec<_>, Vec<_>) =
            pairs.filter(|&(operand, target)| register_of(operand) != Some(target)).unzip();
        let kept = HashSet::<Register>::from_iter(targets.iter().copied());
        let released = Vec::from_iter(released.iter().copied().filter(|register| !kept.contains(register)));
        let mut written = HashSet::new();
        let is_overwritten = |(&operand, &target): (&Operand, &Register)| {
            let is_gone = register_of(operand).is_some_and(|register| written.contains(&register));
            written.insert(target);
            is_gone
        };
        if operands.iter().zip(&moved).any(is_overwritten) {
            while self.spares.len() < operands.len() {
                self.spares.push(self.function.register_count as Register);
                self.function.register_count += 1;
            }
            let spares = self.spares[..operands.len()].to_vec();
            self.push(op, Action::Move(self.here() + 1), &operands, &spares, &[]);
            operands = spares.into_iter().map(Operand::LastUse).collect();
        }
        Ok(self.push(op, Action::Move(self.here() + 1), &operands, &moved, &released))
    }

    /// Writes a region, and moves what it yields to `results`.
    fn region(&mut self, op: Op, index: usize, results: &[Register], released: &[Register]) -> Result<Label> {
        let terminator = self.block(self.module[op].regions[index], results)?;
        self.moves(
            op,
            terminator,
            results,
            &[&registers(&self.module[terminator], RELEASED)?, released].concat(),
        )
    }

    fn branch(&mut self, op: Op, flow: Flow, results: &[Register], released: &[Register]) -> Result<()> {
        let (data, poisoned) = (&self.module[op], if flow == Flow::Try { results } else { &[] });
        let choice = self.push(op, Action::Return, &self.operands(op)?, poisoned, &[]);
        let (mut starts, mut exits) = (Vec::new(), Vec::new());
        for index in 0..data.regions.len() {
            starts.push(self.here());
            exits.push(self.region(op, index, results, &[])?);
        }
        let end = self.push(op, Action::Move(self.here() + 1), &[], &[], released);
        exits.into_iter().for_each(|exit| self.set_action(exit, Action::Move(end)));
        self.set_action(
            choice,
            match flow {
                Flow::If => Action::Unless(starts[1]),
                Flow::Try => Action::Try(end),
                _ => Action::Switch(starts.into()),
            },
        );
        Ok(())
    }

    fn rows(&mut self, op: Op, results: &[Register], released: &[Register]) -> Result<()> {
        let (module, operands) = (self.module, self.operands(op)?);
        let RowsRegion { sliced, fewest, most } = RowsRegion::read(&module[op].attributes)?;
        let row = |&value: &Value| {
            Some((
                module[value].ty.dtype()?,
                module[value].ty.shape()?.dims()?.get(1..)?.iter().copied().collect::<Option<_>>()?,
            ))
        };
        let is_valid = operands.get(..sliced).is_some_and(|sliced| {
            !sliced.is_empty() && sliced.iter().all(|&operand| register_of(operand).is_some())
        });
        let start = self.push(op, Action::Move(self.here() + 1), &[], &[], &[]);
        self.region(op, 0, results, &[])?;
        let outputs = Vec::from_iter(results.iter().map(|&register| Operand::LastUse(register)));
        let end = self.push(op, Action::EndRows, &outputs, &[], &[]) + 1;
        self.push(op, Action::Move(end + 1), &[], &[], released);
        // A region that does not say all that is needed just runs whole.
        if let Some(rows) = module[op]
            .results
            .iter()
            .map(row)
            .collect::<Option<_>>()
            .filter(|_| is_valid && (1..=most).contains(&fewest))
        {
            let action = Action::Rows(Box::new(Slicing { sliced, fewest, most, results: rows, end }));
            self.function.instructions[start as usize] = Instruction {
                action,
                operands: operands.into(),
                results: results.into(),
                released: Default::default(),
            };
        }
        Ok(())
    }

    /// The result registers start as the operands, and carry the body's results from trip to trip.
    fn repeat(&mut self, op: Op, results: &[Register], released: &[Register]) -> Result<()> {
        let start = self.moves(op, op, results, &[])? + 1;
        let condition = self.block(self.module[op].regions[0], results)?;
        let test = self.push(
            op,
            Action::Return,
            &self.operands(condition)?,
            &[],
            &registers(&self.module[condition], RELEASED)?,
        );
        let back = self.region(op, 1, results, &[])?;
        self.set_action(back, Action::Move(start));
        let end = self.push(op, Action::Move(self.here() + 1), &[], &[], released);
        self.set_action(test, Action::Unless(end));
        Ok(())
    }

    fn action(&mut self, data: &OpData) -> Result<Action> {
        let mut callee = |attribute| {
            let name = data.attributes.get(attribute).and_then(Attribute::as_symbol);
            self.callee(name.ok_or_else(|| error!(InvalidArgument, "attribute {attribute} is missing"))?)
        };
        Ok(match &*data.name {
            Module::CALL => Action::Call(callee("callee")?),
            mlrt::ASYNC => Action::Async(callee("callee")?),
            tf_mlrt::TF_MAP_FN => Action::Map(callee("body_fn")?),
            tf_mlrt::ALLOCATE_FUTURES | mlrt::ALLOCATE_CONTROL_FUTURES => Action::MakeFutures,
            tf_mlrt::TF_PROMISE | mlrt::PROMISE_CONTROL => Action::Promise,
            tf_mlrt::TF_AWAIT
            | mlrt::AWAIT_HANDLE
            | mlrt::AWAIT_ALL_HANDLE
            | mlrt::AWAIT_CONTROL
            | mlrt::AWAIT_ALL_CONTROL => Action::Await,
            _ => Action::Kernel(self.kernel(data)?),
        })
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
