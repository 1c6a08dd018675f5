//! Running totals along an axis.

use kernels::Threads;
use num_traits::{Float, One, Zero};
use runtime::Kernel;
use tensor::{Element, Result, Tensor, dispatch, resolve_axis};

use super::accumulate::Combiner;
use super::number::Number;
use super::rows::{kernel, unsupported};
use crate::framework::operand::{integer, require_rank};
use crate::{Bind, Fact, Primitive};

op! {
    primitive ff.Scan(x: T, axis: Index) -> (out: T);
    attrs { combiner: Combiner, exclusive: bool, reverse: bool }
}

impl Scan {
    /// Scans blocks of `steps` rows of `width` elements.
    fn run<T: Element>(
        &self,
        threads: Threads,
        (x, out): (&Tensor, &mut Tensor),
        [steps, width]: [usize; 2],
        identity: T,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> Result<()> {
        let (x, block) = (x.values::<T>()?, steps * width);
        let start_of = |step: usize| width * if self.reverse { steps - 1 - step } else { step };
        let scan = |x: &[T], out: &mut [T]| {
            if width == 1 {
                let mut total = identity;
                for at in (0..steps).map(start_of) {
                    let before = total;
                    total = combine(total, x[at]);
                    out[at] = if self.exclusive { before } else { total };
                }
                return;
            }
            for (total, &x) in out[start_of(0)..][..width].iter_mut().zip(&x[start_of(0)..]) {
                *total = if self.exclusive { identity } else { combine(identity, x) };
            }
            for (before, at) in (1..steps).map(|step| (start_of(step - 1), start_of(step))) {
                out.copy_within(before..before + width, at);
                let row = out[at..][..width].iter_mut().zip(&x[if self.exclusive { before } else { at }..]);
                row.for_each(|(total, &x)| *total = combine(*total, x));
            }
        };
        let task: &(dyn Fn(usize, &mut [T]) + Sync) = &|start, out| {
            x[start..].chunks_exact(block).zip(out.chunks_exact_mut(block)).for_each(|(x, out)| scan(x, out));
        };
        let size = size_of::<T>();
        threads.for_each_chunk(out.bytes_mut(), block * size, x.len(), |start, out| {
            task(start / size, bytemuck::cast_slice_mut(out));
        });
        Ok(())
    }
}

fn log_add_exp<T: Float>(a: T, b: T) -> T {
    let (low, high) = if b < a { (b, a) } else { (a, b) };
    if high == T::neg_infinity() { high } else { (low - high).exp().ln_1p() + high }
}

impl Primitive for Scan {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].dims()?.iter().copied())
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let (x, threads) = (frame.input(0), frame.threads);
            let axis = resolve_axis(integer(require_rank(frame.input(1), 0, "axis")?)?, x.rank())?;
            let (dtype, sizes) = (x.dtype(), [x.shape()[axis], x.shape()[axis + 1..].iter().product()]);
            let mut out = frame.allocate(dtype, x.shape())?;
            let both = (x, &mut out);
            match self.combiner {
                _ if x.is_empty() => Ok(()),
                Combiner::Product => dispatch!(dtype, numbers,
                    T => self.run(threads, both, sizes, T::one(), T::times), _ => unsupported(dtype)),
                Combiner::LogSumExp => dispatch!(dtype, floats,
                    T => self.run(threads, both, sizes, T::NEG_INFINITY, log_add_exp),
                    _ => unsupported(dtype)),
                _ => dispatch!(dtype, numbers,
                    T => self.run(threads, both, sizes, T::zero(), T::plus), _ => unsupported(dtype)),
            }?;
            Ok([out])
        })
    }
}

macro_rules! scans {
    ($($name:ident = $combiner:ident),*) => {formulas! {$(
        $name(x: T, axis: Tidx) -> (out: T) attrs { exclusive: bool = false, reverse: bool = false }
            = |&Self { exclusive, reverse }, b| {
                b.op(Scan { combiner: Combiner::$combiner, exclusive, reverse }, &[x, axis])
            };
    )*}};
}

scans!(Cumsum = Sum, Cumprod = Product, CumulativeLogsumexp = LogSumExp);

family!(Scan, Cumsum, Cumprod, CumulativeLogsumexp);
