//! Pooling by a ratio that need not be whole, over windows of two sizes in a random order.

use ir::Value;
use runtime::{Frame, Kernel};
use smallvec::smallvec;
use tensor::{DType, Result, Tensor, ensure};

use super::number::Real;
use super::random::philox::{Philox, units_f64};
use super::random::unseeded;
use super::wide::{accumulate, dispatch_wide, in_wide_type};
use crate::framework::operand::require_rank;
use crate::{Bind, Builder, Composite, Dim, Fact, Primitive, Values};

op! {
    /// Where each window starts along the height and the width of `x`, and where the last one ends.
    primitive ff.DrawEdges(x: T) -> (rows: int64, columns: int64);
    attrs { ratios: Vec<f32>, pseudo_random: bool, deterministic: bool, seed: i64, seed2: i64 }
    effects: Read;
}

impl DrawEdges {
    fn generator(&self) -> Result<Philox> {
        match (self.seed, self.seed2) {
            (0, 0) => unseeded(),
            (seed, seed2) => Ok(Philox::seeded(seed as u64, seed2 as u64)),
        }
    }

    fn edges(&self, size: usize, ratio: f32, generator: &mut Philox) -> Result<Tensor> {
        ensure!(size as f32 >= ratio, "a size of {size} cannot be pooled by a ratio of {ratio}");
        let count = ((size as f32 / ratio) as usize).clamp(1, size.max(1));
        let mut tensor = Tensor::zeros(DType::I64, &[count + 1])?;
        let (edges, narrow) = (&mut tensor.values_mut::<i64>()?[1..], size / count);
        if self.pseudo_random {
            // A line of this slope, rounded up, with an offset that keeps the outer windows in size.
            let slope = size as f64 / count as f64;
            let limit = ((narrow + 2) as f64 / slope - 1.0)
                .min((size + 1 - narrow) as f64 / slope - (count - 1) as f64);
            let offset = units_f64(generator.block())[0] * limit;
            (1..)
                .zip(&mut *edges)
                .for_each(|(at, edge): (i64, _)| *edge = (slope * (at as f64 + offset)).ceil() as i64 - 1);
            edges[count - 1] = size as i64;
            return Ok(tensor);
        }
        edges
            .iter_mut()
            .enumerate()
            .for_each(|(at, width)| *width = (narrow + usize::from(at < size % count)) as i64);
        (0..count)
            .zip(generator.words())
            .for_each(|(at, word)| edges.swap(at, at + word as usize % (count - at)));
        *generator = generator.skip(count.div_ceil(4) as u64);
        (1..count).for_each(|at| edges[at] += edges[at - 1]);
        Ok(tensor)
    }
}

impl Primitive for DrawEdges {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results.iter_mut().try_for_each(|result| result.set_rank(1))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let ratios = self.ratios.clone();
        let is_valid = ratios.len() == 4 && ratios.iter().all(|&ratio| ratio >= 1.0);
        ensure!(is_valid, "pooling_ratio must be four numbers of at least 1, got {ratios:?}");
        ensure!(
            [ratios[0], ratios[3]] == [1.0; 2],
            Unimplemented,
            "the batch and the channels cannot be pooled"
        );
        ensure!(self.deterministic || (self.seed, self.seed2) == (0, 0), "seeds need deterministic = true");
        let fixed = self.deterministic.then(|| self.generator()).transpose()?;
        Ok(Kernel::new(move |frame| {
            let mut generator = fixed.map_or_else(|| self.generator(), Ok)?;
            for axis in [1, 2] {
                let size = require_rank(frame.input(0), 4, "value")?.shape()[axis];
                frame.set(axis - 1, self.edges(size, ratios[axis], &mut generator)?);
            }
            Ok(())
        }))
    }
}

op! {
    /// Pools the cells of a grid. Overlapping ones also have the row and the column that follow them.
    primitive ff.PoolCells(x: T, rows: int64, columns: int64) -> (result: T);
    attrs { average: bool, overlapping: bool }
}

impl PoolCells {
    fn run<T: Real>(&self, frame: &mut Frame) -> Result<()> {
        let x = require_rank(frame.input(0), 4, "value")?;
        let [batch, height, width, channels] = [0, 1, 2, 3].map(|axis| x.shape()[axis]);
        ensure!(!x.is_empty(), "an input of shape {:?} has nothing to pool", x.shape());
        let spans = |index: usize, size: usize| -> Result<Vec<_>> {
            let within = |edge: i64, more: bool| (edge.max(0) as usize + usize::from(more)).min(size);
            let edges = frame.input(index).values::<i64>()?.windows(2);
            Ok(edges.map(|pair| within(pair[0], false)..within(pair[1], self.overlapping)).collect())
        };
        let (rows, columns, x) = (spans(1, height)?, spans(2, width)?, x.values::<T>()?);
        let mut out = frame.allocate(T::DTYPE, &[batch, rows.len(), columns.len(), channels])?;
        frame.threads.for_each_chunk(out.values_mut::<T>()?, channels, x.len(), |first, chunk| {
            for (cell, out) in (first / channels..).zip(chunk.chunks_exact_mut(channels)) {
                let (line, across) = (cell / columns.len(), &columns[cell % columns.len()]);
                let (image, down) = (line / rows.len(), &rows[line % rows.len()]);
                out.fill(if self.average { T::zero() } else { T::min_value() });
                for pixel in
                    down.clone().flat_map(|y| across.clone().map(move |at| (image * height + y) * width + at))
                {
                    let x = &x[pixel * channels..];
                    if self.average {
                        accumulate(out, x);
                    } else {
                        out.iter_mut().zip(x).for_each(|(best, &x)| *best = best.greater(x));
                    }
                }
                if self.average {
                    out.iter_mut().for_each(|sum| *sum = sum.over((down.len() * across.len()).max(1) as f64));
                }
            }
        });
        frame.finish(out)
    }
}

impl Primitive for PoolCells {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let &[batch, _, _, channels] = operands[0].dims()? else { return None };
        results[0].set_shape([batch, Dim::UNKNOWN, Dim::UNKNOWN, channels])
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let run = dispatch_wide!(cx.operand_types[0], T => Self::run::<T>);
        Ok(Kernel::new(move |frame| run(&self, frame)))
    }
}

macro_rules! fractional_poolings {
    ($($name:ident: average = $average:literal;)*) => {$(
        op! {
            composite tf.$name(value: T)
                -> (output: T, row_pooling_sequence: int64, col_pooling_sequence: int64);
            attrs {
                pooling_ratio: Vec<f32>,
                pseudo_random: bool = false,
                overlapping: bool = false,
                deterministic: bool = false,
                seed: i64 = 0,
                seed2: i64 = 0,
            }
            effects: Read;
        }

        impl Composite for $name {
            fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
                let Self { pseudo_random, overlapping, deterministic, seed, seed2, .. } = *self;
                let ratios = self.pooling_ratio.clone();
                let draw = DrawEdges { ratios, pseudo_random, deterministic, seed, seed2 };
                let edges = b.op_results(draw, operands)?;
                let op = PoolCells { average: $average, overlapping };
                let pooled = in_wide_type(b, [operands[0]], |b, [x]| b.op(op, &[x, edges[0], edges[1]]))?;
                Ok(smallvec![pooled, edges[0], edges[1]])
            }
        }
    )*};
}

fractional_poolings! {
    FractionalMaxPool: average = false;
    FractionalAvgPool: average = true;
}

family!(DrawEdges, PoolCells, FractionalMaxPool, FractionalAvgPool);
