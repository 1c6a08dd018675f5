//! The compiled part: bytecode and its constants. Its encoding is free to change, since only its own build reads it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};

use formats::proto::ferroflow::Span;
use kernels::gemm::best;
use kernels::packing::{Geometry, Packing};
use ops::{Derived, Target};
use runtime::{Action, Executable, Function, Operand, Program, Resources};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tensor::{DType, PartialShape, Result, Tensor, bail, ensure, error};

use crate::container::Container;
use crate::tensors;

/// The release, and a hash of the sources that make and run bytecode.
pub const BUILD: &str = env!("FERROFLOW_BUILD");

#[derive(Serialize, Deserialize)]
pub struct Index {
    pub isa: String,
    pub geometry: Geometry,
    pub initializer: Option<Plan>,
    /// For each signature, the more specific first.
    pub plans: BTreeMap<String, Vec<Plan>>,
}

/// What a plan does with the variables that it has not frozen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Use {
    Nothing,
    Reads,
    Writes,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    /// The shapes that it takes.
    pub guard: Vec<PartialShape>,
    pub variables: Use,
    /// The offset and the size of its [`Code`].
    pub(crate) code: [u64; 2],
}

#[derive(Serialize, Deserialize)]
pub struct Code {
    /// Indices into the bundle's tensors.
    pub constants: Vec<u32>,
    pub functions: Vec<Function>,
}

pub struct Compiled {
    pub index: Index,
    /// For this CPU, by the stored tensor. Plans share them.
    repacked: Mutex<HashMap<(u32, Packing), Tensor>>,
}

fn decode<T: DeserializeOwned>(container: &Container, span: Option<Span>) -> Result<T> {
    postcard::from_bytes(&container.read(span, true)?)
        .map_err(|cause| error!(DataLoss, "the bundle's bytecode is corrupt: {cause}"))
}

/// Calls `visit` with each operand that was made for one instruction set, as an instruction's operands and its place there.
pub fn for_each_derived(
    functions: &mut [Function],
    mut visit: impl FnMut(&mut [Operand], usize, Derived) -> Result<()>,
) -> Result<()> {
    for instruction in functions.iter_mut().flat_map(|function| &mut function.instructions) {
        if let Action::Kernel(spec) = &instruction.action {
            ops::derived(spec)?
                .into_iter()
                .try_for_each(|(place, derived)| visit(&mut instruction.operands, place, derived))?;
        }
    }
    Ok(())
}

pub fn constant_at(operands: &[Operand], place: usize) -> Result<usize> {
    let Some(&Operand::Constant(constant)) = operands.get(place) else {
        bail!(DataLoss, "packed weights must be a constant")
    };
    Ok(constant as usize)
}

impl Compiled {
    pub fn read(container: &Container) -> Result<Self> {
        let index: Index = decode(container, container.manifest.compiled)?;
        index.geometry.checked().map(|_| Self { index, repacked: Mutex::default() })
    }

    /// Verifies a plan and its weights, and binds its kernels. `results` is how many it must give.
    pub fn load(
        &self,
        container: &Container,
        plan: &Plan,
        results: usize,
        target: Target,
        resources: &Resources,
    ) -> Result<Executable> {
        let [offset, size] = plan.code;
        let Code { constants: indices, functions } = decode(container, Some(Span { offset, size }))?;
        let mut program = Program { constants: vec![Tensor::default(); indices.len()], functions };
        program.verify(plan.guard.len(), results)?;
        for instruction in program.functions.iter().flat_map(|function| &function.instructions) {
            if let Action::Kernel(spec) = &instruction.action {
                ops::check_counts(spec, instruction.results.len())?;
            }
        }

        let (Program { constants, functions }, is_native) =
            (&mut program, self.index.isa == target.isa.name());
        let mut is_packed = vec![false; indices.len()];
        for_each_derived(functions, |operands, place, _| {
            constant_at(operands, place).map(|constant| is_packed[constant] = true)
        })?;
        for ((constant, &index), is_packed) in constants.iter_mut().zip(&indices).zip(is_packed) {
            *constant = tensors::read(container, index, is_packed && is_native)?;
        }
        if !is_native {
            // Equal bytes may stand for different things, so each use gets a constant of its own.
            for_each_derived(functions, |operands, place, derived| {
                let constant = constant_at(operands, place)?;
                constants.push(match derived {
                    Derived::Packed(packing) => {
                        self.repack(indices[constant], &constants[constant], packing, target)?
                    }
                    Derived::Sketch { weights, bias } => sketch(
                        &constants[constant_at(operands, weights)?],
                        &constants[constant_at(operands, bias)?],
                        target,
                    )?,
                });
                operands[place] = Operand::Constant(constants.len() as u32 - 1);
                Ok(())
            })?;
        }
        Executable::load(program, |spec| ops::bind(spec, target.isa, resources))
    }

    fn repack(
        &self,
        index: u32,
        packed: &Tensor,
        packing: Packing,
        Target { isa, threads }: Target,
    ) -> Result<Tensor> {
        let (mut known, key) =
            (self.repacked.lock().unwrap_or_else(PoisonError::into_inner), (index, packing));
        if let Some(repacked) = known.get(&key) {
            return Ok(repacked.clone());
        }
        let repacked = key.1.repack(packed, self.index.geometry, isa, threads)?;
        Ok(known.entry(key).or_insert(repacked).clone())
    }
}

fn sketch(weights: &Tensor, bias: &Tensor, Target { isa, threads }: Target) -> Result<Tensor> {
    let &[columns, depth] = weights.shape() else {
        bail!(DataLoss, "the weights of a search must be a matrix")
    };
    ensure!(
        bias.len() == columns && best::pays(depth, columns, 1),
        DataLoss,
        "the weights of a search do not suit it"
    );
    let mut sketch = Tensor::zeros(DType::U32, &[best::sketch_len(isa, depth, columns)])?;
    let is_made = best::sketch(isa, threads, weights.values()?, bias.values()?, sketch.values_mut()?);
    ensure!(is_made, DataLoss, "the weights of a search have no sketch");
    Ok(sketch)
}
