//! A product with constant weights of which only the highest scores are wanted.

use kernels::gemm::Matrix;
use kernels::gemm::best::{self, Entry};
use kernels::tile::{self, Program, Source, Step};
use kernels::{Isa, reduce};
use runtime::{Frame, Kernel};
use tensor::{DType, Result, Shape, Tensor, bail, ensure};

use super::top_k::top_k;
use crate::families::contraction;
use crate::families::rows::{collect, count, kernel, move_rows, narrowed, stated, take_rows};
use crate::{Bind, Derived, Fact, Primitive, Target, Work};

op! {
    /// A sorted `TopKV2` of the scores `x · weights[column] + bias[column]`, after an activation.
    primitive ff.BestColumns(x: float32, weights: float32, sketch: uint32, bias: float32, k: Tk)
        -> (values: float32, indices: index_type);
    attrs {
        rank: usize,
        /// Adds input 1, the bias, to the products. Any further steps keep the order, though they may make ties.
        steps: Vec<Step>,
        /// Whether this is an `ArgMax`, which drops the last axis and passes over NaN. Its values mean nothing.
        is_argmax: bool,
        index_type: DType,
    }
}

impl BestColumns {
    /// The operand `sketch`, unless the weights can have none, or their columns are too much alike for it to find
    /// the best `k`. A few of the columns stand in for the rows to come.
    pub fn sketch(
        weights: &Tensor,
        bias: &[f32],
        k: usize,
        Target { isa, threads }: Target,
    ) -> Result<Option<Tensor>> {
        const PROBES: usize = 4;
        let (values, columns, depth) = (weights.values()?, bias.len(), weights.shape()[1]);
        let mut sketch = Tensor::zeros(DType::U32, &[best::sketch_len(isa, depth, columns)])?;
        if !best::sketch(isa, threads, values, bias, sketch.values_mut()?) {
            return Ok(None);
        }
        let probes = values.chunks(depth).skip(columns / (2 * PROBES)).step_by(columns / PROBES).take(PROBES);
        let (probes, mut entries) = (Vec::from_iter(probes).concat(), vec![Entry::default(); PROBES * k]);
        let weights = Matrix::row_major(values, columns, depth);
        best::find(isa, threads, &probes, weights, sketch.values()?, k, &mut entries);
        let failures = entries.iter().step_by(k).filter(|&&entry| entry == Entry::UNDECIDED).count();
        Ok((2 * failures < PROBES).then_some(sketch))
    }
}

impl Primitive for BestColumns {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let last = (!self.is_argmax).then(|| stated(operands[4]));
        let shape = operands[0].dims()?.split_last()?.1.iter().copied().chain(last);
        results.iter_mut().try_for_each(|result| result.set_shape(shape.clone()))
    }

    /// Bytes are multiplied some three times as fast as floats.
    fn work(&self, operands: &[Shape], _: &[Shape]) -> Option<Work> {
        Work::vector(operands, operands.get(1)?.first()? / 3 * 2)
    }

    fn derived(&self) -> Result<Vec<(usize, Derived)>> {
        Ok(vec![(2, Derived::Sketch { weights: 1, bias: 3 })])
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        let program = Program { inputs: vec![DType::F32; 2], steps: self.steps.clone() };
        let search = Search { program: tile::Kernel::new(&program, isa)?, op: self, isa };
        kernel(move |frame| search.run(frame))
    }
}

struct Search {
    op: BestColumns,
    program: tile::Kernel,
    isa: Isa,
}

impl Search {
    fn run(&self, frame: &Frame) -> Result<[Tensor; 2]> {
        let (x, weights, k) = (frame.input(0), frame.input(1), count(frame.input(4), "k")?);
        let &[columns, depth] = weights.shape() else { bail!("the weights must be a matrix") };
        let (rank, sketch) = (self.op.rank, frame.input(2).values()?);
        let Some(outer) = x.shape().strip_suffix(&[depth]).filter(|_| x.rank() == rank) else {
            bail!("the input must have rank {rank} and a shape that ends in [{depth}], got {:?}", x.shape())
        };
        ensure!(
            sketch.len() == best::sketch_len(self.isa, depth, columns),
            "the sketch is not for {}",
            self.isa
        );
        let rows = tensor::element_count(outer)?;
        let (x, has_activation) = (x.clone().reshape(&[rows, depth])?, self.op.steps.len() > 1);
        // The runner-up tells whether the activation has made a tie across the cut.
        let found = k.saturating_add(has_activation.into());
        let [values, positions] = if k > 0 && best::pays(depth, columns, found) {
            let mut entries = vec![Entry::default(); rows * found];
            let weights = Matrix::row_major(weights.values()?, columns, depth);
            best::find(self.isa, frame.threads, x.values()?, weights, sketch, found, &mut entries);
            if has_activation {
                self.activate(frame, &mut entries, k)?;
            }
            self.complete(frame, &x, &entries, [found, k])?
        } else {
            self.rank_all(frame, &x, k)?
        };
        let shape: Shape = outer.iter().copied().chain((!self.op.is_argmax).then_some(k)).collect();
        Ok([values.reshape(&shape)?, narrowed(frame, positions, self.op.index_type)?.reshape(&shape)?])
    }

    /// Applies the activation to rows of `k + 1` entries, and ranks the first `k` anew.
    fn activate(&self, frame: &Frame, entries: &mut [Entry], k: usize) -> Result<()> {
        let mut scores = frame.allocate(DType::F32, &[entries.len()])?;
        scores.values_mut()?.iter_mut().zip(&*entries).for_each(|(score, entry)| *score = entry.score);
        self.program.run(
            frame.threads,
            &[Source::Output, Source::Tensor(&Tensor::scalar(0.0_f32))],
            &mut scores,
        )?;
        entries.iter_mut().zip(scores.values()?).for_each(|(entry, &score)| entry.score = score);
        frame.release(scores);
        for row in entries.chunks_exact_mut(k + 1) {
            if row[..k].iter().all(|entry| entry.score > row[k].score) {
                Entry::sort(&mut row[..k]);
            } else {
                row[0] = Entry::UNDECIDED;
            }
        }
        Ok(())
    }

    /// The first `k` of each `found` entries, and for the undecided rows what the whole product gives.
    fn complete(
        &self,
        frame: &Frame,
        x: &Tensor,
        entries: &[Entry],
        [found, k]: [usize; 2],
    ) -> Result<[Tensor; 2]> {
        let (rows, shape) = (entries.chunks_exact(found), [x.shape()[0], k]);
        let (best, mut values) =
            (rows.clone().flat_map(|row| &row[..k]), frame.allocate(DType::F32, &shape)?);
        values.values_mut()?.iter_mut().zip(best.clone()).for_each(|(value, entry)| *value = entry.score);
        let mut results = [values, collect(frame, &shape, best.map(|entry| entry.column as i64))?];
        let undecided: Vec<_> =
            (0..shape[0]).filter(|row| entries[row * found] == Entry::UNDECIDED).collect();
        if !undecided.is_empty() {
            let others = self.rank_all(frame, &take_rows(frame, x, &undecided)?, k)?;
            for (result, other) in results.iter_mut().zip(others) {
                let size = k * other.dtype().size();
                move_rows(result.bytes_mut(), other.bytes(), size, undecided.iter().copied().zip(0..));
            }
        }
        Ok(results)
    }

    fn rank_all(&self, frame: &Frame, x: &Tensor, k: usize) -> Result<[Tensor; 2]> {
        let mut scores = contraction::evaluate(frame, self.isa, "mk,nk->mn", [x, frame.input(1)])?;
        self.program.run(frame.threads, &[Source::Output, Source::Tensor(frame.input(3))], &mut scores)?;
        let results = if self.op.is_argmax {
            let mut positions = frame.allocate(DType::I64, &x.shape()[..1])?;
            reduce::arg_extreme(frame.threads, true, &scores, 1, positions.values_mut()?)?;
            [Tensor::zeros(DType::F32, positions.shape())?, positions]
        } else {
            top_k(frame, &scores, k, true)?
        };
        frame.release(scores);
        Ok(results)
    }
}
