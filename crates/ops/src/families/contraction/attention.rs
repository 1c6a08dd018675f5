//! A product, a program on its rows and a second product as one op, whose scores never exist whole.

use ir::Attributes;
use kernels::tile::{self, Program, Source, Step};
use kernels::{Isa, Threads};
use runtime::{Frame, Kernel};
use smallvec::SmallVec;
use tensor::{DType, Result, Shape, Tensor, ensure};

use super::Contract;
use super::equation::{Equation, Label, Labels, result_shape};
use super::strided::{self, Part};
use crate::families::elementwise::{program_by_rows, program_shape, program_type};
use crate::framework::layout::{self, strides_of};
use crate::{Bind, Declaration, Fact, Primitive, Work};

/// So many scores stay in L2 beside their keys and values.
const BLOCK_LEN: usize = 40 << 10;
/// A block packs all its keys and values, which takes about this many rows to repay.
const BLOCK_ROWS: usize = 64;
/// With fewer scores, or fewer rows to a head, planning the blocks costs more than they save.
const MIN_LEN: usize = 8 << 10;
const MIN_ROWS: usize = 4;

op! {
    /// `first` multiplies the queries and the keys. The steps take that product and then the `inputs`, and `second`
    /// multiplies their result and the values.
    primitive ff.Attend(queries: float32, keys: float32, values: float32, inputs: [Types]) -> (result: float32);
    attrs { first: Equation, steps: Vec<Step>, second: Equation }
}

const FIXED_OPERANDS: usize = 3;

impl Attend {
    fn products(&self) -> [Contract; 2] {
        [&self.first, &self.second].map(|equation| Contract { equation: equation.clone() })
    }

    /// The scores as the steps leave them.
    fn weights(&self, operands: &[&Fact]) -> Option<Fact> {
        let mut scores = [Fact::unknown(DType::F32)];
        self.products()[0].infer(&operands[..2], &mut scores)?;
        let inputs = scores.iter().chain(operands[FIXED_OPERANDS..].iter().copied());
        Some(Fact {
            shape: program_shape(&self.steps, inputs.map(|fact| fact.shape.clone())),
            ..Fact::unknown(DType::F32)
        })
    }

    fn run_whole(&self, frame: &Frame, isa: Isa, program: &tile::Kernel) -> Result<Tensor> {
        let multiply = |equation: &Equation, operands: [&Tensor; 2]| {
            strided::contract(frame, isa, &equation.labels(operands.map(Tensor::rank))?, operands)
        };
        let scores = multiply(&self.first, [frame.input(0), frame.input(1)])?;
        let mut inputs = frame.inputs(FIXED_OPERANDS..frame.input_count());
        inputs.insert(0, &scores);
        let mut weights = frame.allocate(DType::F32, &program.output_shape(&inputs)?)?;
        let sources = SmallVec::<[_; tile::MAX_INPUTS]>::from_iter(inputs.into_iter().map(Source::Tensor));
        program.run(frame.threads, &sources, &mut weights)?;
        drop(sources);
        frame.release(scores);
        multiply(&self.second, [&weights, frame.input(2)]).inspect(|_| frame.release(weights))
    }

    /// `None` unless the operands are valid, and blocks of the scores give blocks of the result.
    fn blocks<'a>(&self, frame: &'a Frame) -> Option<Blocks<'a>> {
        let operands = [0, 1, 2].map(|index| frame.input(index));
        let [queries, keys, values] = operands.map(Tensor::shape);
        let first = self.first.labels([queries.len(), keys.len()]).ok()?;
        let scores = result_shape(&first, [queries, keys]).ok()?;
        let (len, &[rows, _]) = (tensor::element_count(&scores).ok()?, scores.last_chunk()?);
        (len >= MIN_LEN && rows >= MIN_ROWS).then_some(())?;

        let mut second = self.second.labels([scores.len(), values.len()]).ok()?;
        let (leading, result) = (&second[0][..scores.len() - 1], second[2].clone());
        let others = result.iter().filter(|label| !leading.contains(label));
        second[2] = leading.iter().chain(others).copied().collect();
        let position = |label: &Label| second[2].iter().position(|other| other == label);
        let (order, shape) = (
            result.iter().map(position).collect::<Option<Shape>>()?,
            result_shape(&second, [&scores, values]).ok()?,
        );
        let inputs = frame.inputs(FIXED_OPERANDS..frame.input_count());
        let broadcasts = |input: &&Tensor| {
            input.rank() <= scores.len()
                && input
                    .shape()
                    .iter()
                    .rev()
                    .zip(scores.iter().rev())
                    .all(|(&own, &all)| own == 1 || own == all)
        };
        let suits = order.len() == shape.len()
            && shape[..scores.len() - 1] == scores[..scores.len() - 1]
            && [&first, &second].into_iter().all(is_plain)
            && inputs.iter().all(broadcasts)
            && operands.iter().all(|operand| !operand.is_empty());
        suits.then_some(())?;

        // A block has one index on the axes before `axis`, some along it, and all on those after it.
        let most = BLOCK_LEN.min(len / frame.threads.count());
        let inner = |axis: usize| scores[axis + 1..].iter().product::<usize>();
        let axis = (0..scores.len() - 2).find(|&axis| inner(axis) <= most).unwrap_or(scores.len() - 2);
        let span = (most / inner(axis)).max(if axis + 2 == scores.len() { BLOCK_ROWS } else { 1 });
        let parts = scores[axis].div_ceil(span);
        Some(Blocks { operands, inputs, labels: [first, second], scores, shape, order, axis, parts })
    }
}

/// Whether no term repeats a label, and at most one label is summed over.
fn is_plain([a, b, result]: &[Labels; 3]) -> bool {
    let mut summed = a.iter().chain(b).filter(|label| !result.contains(label));
    let are_distinct = |labels: &Labels| (0..labels.len()).all(|at| !labels[..at].contains(&labels[at]));
    summed.next().is_none_or(|first| summed.all(|label| label == first))
        && [a, b, result].into_iter().all(are_distinct)
}

struct Blocks<'a> {
    operands: [&'a Tensor; 3],
    inputs: SmallVec<[&'a Tensor; 32]>,
    /// The second product's result starts with the leading axes of the scores.
    labels: [[Labels; 3]; 2],
    scores: Shape,
    /// Of that result, and the order in which the op's own has its axes.
    shape: Shape,
    order: Shape,
    /// The axis of the scores that is cut into parts.
    axis: usize,
    parts: usize,
}

impl Blocks<'_> {
    fn run(&self, frame: &Frame, isa: Isa, program: &tile::Kernel) -> Result<Tensor> {
        let (count, size) =
            (self.parts * self.scores[..self.axis].iter().product::<usize>(), self.scores[self.axis]);
        let (mut out, threads) = (frame.allocate(DType::F32, &self.shape)?, frame.threads.count().min(count));
        let (width, mut rest) = (self.shape[self.axis + 1..].iter().product::<usize>(), out.values_mut()?);
        let largest = size.div_ceil(self.parts) * self.scores[self.axis + 1..].iter().product::<usize>();
        let mut shares = SmallVec::<[_; 4]>::new();
        for thread in 0..threads {
            let blocks = thread * count / threads..(thread + 1) * count / threads;
            let len = (self.start(blocks.end) - self.start(blocks.start)) * width;
            let own = rest.split_off_mut(..len).unwrap_or_default();
            shares.push((blocks, own, frame.allocate(DType::F32, &[largest])?, Ok(())));
        }
        frame.threads.for_each_chunk(&mut shares, 1, usize::MAX, |_, shares| {
            for (blocks, out, scratch, outcome) in shares {
                *outcome = blocks.try_for_each(|block| {
                    let (first, end) = (self.start(block), self.start(block + 1));
                    let out = out.split_off_mut(..(end - first) * width).unwrap_or_default();
                    self.compute(isa, program, first..end, scratch, out)
                });
            }
        });
        for (_, _, scratch, outcome) in shares {
            frame.release(scratch);
            outcome?;
        }
        layout::permute(frame, isa, out, &self.shape, &self.order)
    }

    /// Where a block starts, if the axes up to the one that is cut are taken as one.
    fn start(&self, block: usize) -> usize {
        let size = self.scores[self.axis];
        block / self.parts * size + block % self.parts * size / self.parts
    }

    fn compute(
        &self,
        isa: Isa,
        program: &tile::Kernel,
        block: std::ops::Range<usize>,
        scores: &mut Tensor,
        out: &mut [f32],
    ) -> Result<()> {
        let (mut corner, mut size, mut rest) =
            (Shape::from_elem(0, self.scores.len()), self.scores.clone(), block.start);
        for axis in (0..=self.axis).rev() {
            (corner[axis], size[axis], rest) = (rest % self.scores[axis], 1, rest / self.scores[axis]);
        }
        size[self.axis] = block.len();
        if !scores.try_grow(&size) {
            *scores = Tensor::zeros(DType::F32, &size)?;
        }
        // An operand's share of the block. `axis_of` tells which axis of the scores each of its own follows.
        let cut = |shape: &[usize], axis_of: &dyn Fn(usize) -> Option<usize>| {
            let (strides, mut own, mut first) = (strides_of(shape), Shape::from_slice(shape), 0);
            for at in (0..shape.len()).filter(|&at| shape[at] != 1) {
                if let Some(axis) = axis_of(at).filter(|&axis| axis <= self.axis) {
                    (own[at], first) = (size[axis], first + corner[axis] * strides[at] as usize);
                }
            }
            (first, own, strides)
        };
        let part = |operand: usize, own: &Labels, of_scores: &Labels| {
            let x = self.operands[operand];
            let (first, shape, strides) =
                cut(x.shape(), &|at| of_scores.iter().position(|&label| label == own[at]));
            Result::<_>::Ok(Part { values: &x.values()?[first..], shape, strides })
        };

        let [first, second] = &self.labels;
        let operands = [part(0, &first[0], &first[2])?, part(1, &first[1], &first[2])?];
        strided::multiply_parts(isa, first, operands, scores.values_mut()?)?;
        let input = |&x: &&Tensor| {
            let (first, shape, _) = cut(x.shape(), &|at| Some(at + size.len() - x.rank()));
            x.clone().subrange(first, &shape)
        };
        let inputs = self.inputs.iter().map(input).collect::<Result<SmallVec<[_; 4]>>>()?;
        let sources: SmallVec<[_; tile::MAX_INPUTS]> =
            [Source::Output].into_iter().chain(inputs.iter().map(Source::Tensor)).collect();
        program.run(Threads::ONE, &sources, scores)?;
        let weights = Part { values: scores.values()?, shape: size.clone(), strides: strides_of(&size) };
        strided::multiply_parts(isa, second, [weights, part(2, &second[1], &second[0])?], out)
    }
}

fn program_inputs(operand_types: &[DType]) -> Vec<DType> {
    [DType::F32].iter().chain(operand_types.iter().skip(FIXED_OPERANDS)).copied().collect()
}

impl Primitive for Attend {
    fn result_types(attributes: &Attributes, operands: &[DType]) -> Result<Vec<DType>> {
        let steps = Self::read(attributes)?.steps;
        ensure!(
            program_type(&steps, &program_inputs(operands))? == DType::F32,
            "the steps must give float32"
        );
        Self::DEF.result_types(attributes, operands)
    }

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        self.products()[1].infer(&[&self.weights(operands)?, operands[2]], results)
    }

    fn work(&self, operands: &[Shape], results: &[Shape]) -> Option<Work> {
        let [queries, keys, values] = operands.first_chunk()?;
        let scores =
            result_shape(&self.first.labels([queries.len(), keys.len()]).ok()?, [queries, keys]).ok()?;
        let [first, second] = self.products();
        let both = [
            first.work(operands, std::slice::from_ref(&scores))?,
            second.work(&[scores, values.clone()], results)?,
        ];
        let [Work::Vector(first), Work::Vector(second)] = both else { return None };
        Some(Work::Vector(first.saturating_add(second)))
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        let (weights, [first, second]) = (self.weights(&Vec::from_iter(operands))?, self.products());
        let (first, rank) = (first.by_rows(&operands[..2])?, weights.rank()?);
        let second = second.by_rows(&[weights, operands[2].clone()])?;
        let inputs = program_by_rows(&self.steps, &operands[FIXED_OPERANDS..], rank)?;
        let scores = self.first.labels([operands[0].rank()?, operands[1].rank()?]).ok()?;
        (first.contains(&true) && second[0] && scores[2].len() == rank)
            .then(|| [first, vec![second[1]], inputs].concat())
    }

    fn bind(self, &Bind { isa, operand_types, .. }: &Bind) -> Result<Kernel> {
        let program = Program { inputs: program_inputs(operand_types), steps: self.steps.clone() };
        let program = Box::new(tile::Kernel::new(&program, isa)?);
        Ok(Kernel::new(move |frame| {
            let result = match self.blocks(frame).filter(|_| program.keeps_first_shape()) {
                Some(blocks) => blocks.run(frame, isa, &program),
                None => self.run_whole(frame, isa, &program),
            };
            frame.finish(result?)
        }))
    }
}
