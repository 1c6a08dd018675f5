//! What matrix products and convolutions share once their weights are packed: the epilogue.
//!
//! A packed op's operands are its input, its weights, a bias and then the inputs of its `epilogue`. That is
//! a tile program whose input 0 is the biased product.

use kernels::conv::{Filter, Rounded};
use kernels::tile::{self, Operation, Program, Source, Step};
use kernels::{Isa, Threads, gemm};
use runtime::Frame;
use smallvec::SmallVec;
use tensor::{DType, Result, Shape, Tensor, ensure};

use super::elementwise::{program_by_rows, program_shape, program_type};
use crate::{Bind, Declaration, Dims, Fact, Primitive, Target};

/// The operands before those of the epilogue.
pub const FIXED_OPERANDS: usize = 3;
/// The attribute that holds the epilogue's steps.
pub const EPILOGUE: &str = "epilogue";

/// An op on an input and weights that has a faster form when the weights are constant. Any
/// further operands follow the bias in that form.
pub trait Packable: Declaration {
    type Packed: Primitive;

    /// The packed op, if there is one for these operands, and the shape of the channels that end its result.
    fn packed(&self, x: &Fact, weights: &[usize]) -> Option<(Self::Packed, Shape)>;

    /// Gives up any form of the weights that buys speed with space.
    fn compact(_packed: &mut Self::Packed) {}

    /// Has it skip the zeros of these weights, where they are enough.
    fn prune(_packed: &mut Self::Packed, _weights: &[f32]) {}

    /// Has it multiply in bfloat16, where that is faster.
    fn round(_packed: &mut Self::Packed, _isa: Isa) {}

    /// Lays the weights out for `packed`, with each channel multiplied by its `scale`.
    fn pack(
        &self,
        packed: &Self::Packed,
        weights: &Tensor,
        scale: Option<&[f32]>,
        target: Target,
    ) -> Result<Tensor>;
}

/// The way of a packed op whose attribute `bf16` is set.
pub(super) fn rounded(bf16: bool, isa: Isa, filter: &Filter) -> Result<Option<Rounded>> {
    let way = bf16.then(|| Rounded::new(isa, filter)).flatten();
    ensure!(way.is_some() == bf16, Unimplemented, "{isa} cannot multiply these weights in bfloat16");
    Ok(way)
}

pub(super) fn pack_rounded(
    way: &Rounded,
    threads: Threads,
    weights: gemm::Matrix,
    scale: Option<&[f32]>,
) -> Result<Tensor> {
    let mut packed = Tensor::zeros(DType::F32, &[way.packed_len()])?;
    way.pack(threads, weights, scale, packed.values_mut()?);
    Ok(packed)
}

fn program_inputs(operand_types: &[DType]) -> Result<Vec<DType>> {
    let fixed = operand_types.get(..FIXED_OPERANDS);
    ensure!(
        fixed == Some(&[DType::F32; FIXED_OPERANDS]),
        "the input, the weights and the bias must be float32"
    );
    Ok(operand_types[FIXED_OPERANDS - 1..].to_vec())
}

pub(super) fn result_types(epilogue: &[Step], operand_types: &[DType]) -> Result<Vec<DType>> {
    let inputs = program_inputs(operand_types)?;
    ensure!(!epilogue.is_empty() || inputs.len() == 1, "an empty epilogue takes no inputs");
    Ok(vec![program_type(epilogue, &inputs)?])
}

pub(super) fn result_shape(epilogue: &[Step], product: Dims, operands: &[&Fact]) -> Option<Dims> {
    let others = operands[FIXED_OPERANDS..].iter().map(|fact| fact.shape.clone());
    program_shape(epilogue, [Some(product)].into_iter().chain(others))
}

/// For a product of this rank whose first axis is that of its input.
pub(super) fn by_rows(epilogue: &[Step], operands: &[Fact], rank: usize) -> Option<Vec<bool>> {
    let others = &operands[FIXED_OPERANDS..];
    others.iter().all(|other| other.rank() <= Some(rank)).then_some(())?;
    Some([vec![true, false, false], program_by_rows(epilogue, others, rank)?].concat())
}

/// An epilogue, ready to run.
pub(super) struct Finisher {
    /// Its first steps are done in registers. That needs the residual, if any, to have the product's shape.
    split: Stages,
    whole: Stages,
}

#[derive(Default)]
pub(super) struct Stages {
    /// The index of an operand to add.
    pub residual: Option<usize>,
    pub clamp: Option<(f32, f32)>,
    pub rest: Option<tile::Kernel>,
}

impl Stages {
    /// The stages of an epilogue, if it can run on any part of a product with only that part of its residual.
    pub fn of(steps: &[Step], has_residual: bool, isa: Isa) -> Result<Option<Self>> {
        let inputs = vec![DType::F32; 1 + usize::from(has_residual)];
        program_type(steps, &inputs)?;
        let (stages, rest) = split(Program { inputs, steps: steps.into() });
        if !rest.steps.is_empty() && has_residual || stages.residual.is_some() != has_residual {
            return Ok(None);
        }
        let rest = (!rest.steps.is_empty()).then(|| tile::Kernel::new(&rest, isa)).transpose()?;
        Ok(rest.as_ref().is_none_or(tile::Kernel::suits_ranges).then_some(Self { rest, ..stages }))
    }
}

impl Finisher {
    pub fn new(steps: Vec<Step>, cx: &Bind) -> Result<Self> {
        let whole = Program { inputs: program_inputs(cx.operand_types)?, steps };
        let compile = |program: &Program| {
            (!program.steps.is_empty()).then(|| tile::Kernel::new(program, cx.isa)).transpose()
        };
        let kernel = compile(&whole)?;
        let (stages, rest) = split(whole);
        Ok(Self {
            split: Stages { rest: compile(&rest)?, ..stages },
            whole: Stages { rest: kernel, ..Stages::default() },
        })
    }

    /// Has `multiply` write a product of this shape, whose last `column_axes` axes are its columns.
    #[inline(always)]
    pub fn run(
        &self,
        frame: &Frame,
        shape: &[usize],
        column_axes: usize,
        multiply: impl Fn(&gemm::Epilogue, &mut [f32]),
    ) -> Result<Tensor> {
        self.run_biased(frame, shape, column_axes, frame.input(FIXED_OPERANDS - 1).values()?, multiply)
    }

    /// For an op that keeps more than the bias in that operand.
    #[inline(always)]
    pub fn run_biased(
        &self,
        frame: &Frame,
        shape: &[usize],
        column_axes: usize,
        bias: &[f32],
        multiply: impl Fn(&gemm::Epilogue, &mut [f32]),
    ) -> Result<Tensor> {
        let broadcasts = self.split.residual.is_some_and(|index| frame.input(index).shape() != shape);
        let stages = if broadcasts { &self.whole } else { &self.split };
        let columns: usize = shape[shape.len() - column_axes..].iter().product();
        ensure!(bias.len() == columns, "the bias must have {columns} elements, got {}", bias.len());
        let residual = stages.residual.map(|index| frame.input(index).values()).transpose()?;
        let epilogue = gemm::Epilogue { bias: Some(bias), residual, clamp: stages.clamp, finish: None };
        let mut product = frame.allocate(DType::F32, shape)?;
        match &stages.rest {
            Some(rest) => Self::run_with(rest, frame, product, column_axes, &epilogue, &multiply),
            None => {
                multiply(&epilogue, product.values_mut()?);
                Ok(product)
            }
        }
    }

    fn run_with(
        rest: &tile::Kernel,
        frame: &Frame,
        mut product: Tensor,
        column_axes: usize,
        epilogue: &gemm::Epilogue,
        multiply: &dyn Fn(&gemm::Epilogue, &mut [f32]),
    ) -> Result<Tensor> {
        let others = frame.inputs(FIXED_OPERANDS..frame.input_count());
        if let Some(blocks) = rest.on_blocks(product.shape(), column_axes, &others) {
            let finish = |block: kernels::Block| blocks.apply(block);
            multiply(&gemm::Epilogue { finish: Some(&finish), ..*epilogue }, product.values_mut()?);
            return Ok(product);
        }

        multiply(epilogue, product.values_mut()?);
        let all: SmallVec<[_; tile::MAX_INPUTS]> =
            [&product].into_iter().chain(others.iter().copied()).collect();
        let result_shape = rest.output_shape(&all)?;
        drop(all);
        let sources = |first| -> SmallVec<[_; tile::MAX_INPUTS]> {
            [first].into_iter().chain(others.iter().map(|&other| Source::Tensor(other))).collect()
        };
        if rest.output_type() == DType::F32 && result_shape[..] == *product.shape() {
            rest.run(frame.threads, &sources(Source::Output), &mut product)?;
            return Ok(product);
        }
        let mut result = frame.allocate(rest.output_type(), &result_shape)?;
        rest.run(frame.threads, &sources(Source::Tensor(&product)), &mut result)?;
        frame.release(product);
        Ok(result)
    }
}

/// Takes a leading sum with an input, and then a lower and an upper bound, out of a program.
fn split(program: Program) -> (Stages, Program) {
    let Program { inputs, steps } = program;
    let users = |value: usize| {
        let uses = move |step: &Step| matches!(step, Step::Apply(_, operands) if operands.contains(&value));
        (inputs.len()..).zip(&steps).filter(move |(_, step)| uses(step))
    };
    // The step that alone uses `value`, if it applies `operation`, and that step's other operand.
    let next = |value: usize, operation: Operation| match users(value).collect::<Vec<_>>()[..] {
        [(user, Step::Apply(applied, operands))] if *applied == operation => {
            Some((user, *operands.iter().find(|&&operand| operand != value)?))
        }
        _ => None,
    };
    let bound = |(user, other): (usize, usize)| match steps.get(other.checked_sub(inputs.len())?)? {
        &Step::Constant(DType::F32, bits) => {
            Some((user, f32::from_bits(bits as u32))).filter(|pair| !pair.1.is_nan())
        }
        _ => None,
    };

    let (mut stages, mut taken, mut product) = (Stages::default(), Vec::new(), 0);
    let mut take = |step: usize| {
        taken.push(step);
        step
    };
    if let Some((sum, input)) = next(product, Operation::Add).filter(|&(_, other)| other < inputs.len()) {
        (stages.residual, product) = (Some(input - 1 + FIXED_OPERANDS), take(sum));
    }
    if let Some((step, low)) = next(product, Operation::Maximum).and_then(bound) {
        (stages.clamp, product) = (Some((low, f32::INFINITY)), take(step));
    }
    let low = stages.clamp.map_or(f32::NEG_INFINITY, |clamp| clamp.0);
    if let Some((step, high)) = next(product, Operation::Minimum).and_then(bound).filter(|pair| pair.1 >= low)
    {
        (stages.clamp, product) = (Some((low, high)), take(step));
    }

    let is_last = product + 1 == inputs.len() + steps.len();
    let mut renumbered: Vec<usize> = (0..inputs.len()).collect();
    let mut rest = Vec::new();
    for (value, step) in (inputs.len()..).zip(&steps).filter(|_| !is_last) {
        let is_spent =
            matches!(step, Step::Constant(..)) && users(value).all(|(user, _)| taken.contains(&user));
        let is_kept = !is_spent && !taken.contains(&value);
        renumbered.push(if is_kept { inputs.len() + rest.len() } else { 0 });
        rest.extend(is_kept.then(|| match step {
            Step::Apply(operation, operands) => {
                Step::Apply(*operation, operands.iter().map(|&at| renumbered[at]).collect())
            }
            constant => constant.clone(),
        }));
    }
    (stages, Program { inputs, steps: rest })
}
