//! Reductions over any axes.
//!
//! Neighbouring axes are merged, and each group of reduced axes is one or more passes over a
//! `[outer, len, inner]` view. A pass reduces blocks of bounded length, and the next pass their results,
//! which keeps long sums accurate, and the same for any number of threads.

mod extreme;
mod floats;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tensor::{Bool, C64, C128, DType, Element, Error, Result, Tensor, dispatch, ensure, error};

use crate::scratch::with_scratch;
use crate::tile::loops;
use crate::{Isa, Threads};
pub use extreme::arg_extreme;
pub(crate) use floats::reduce_rows;

/// The most terms that one pass adds into a result, along rows (where many lanes share them) and down columns.
const ROW_BLOCK: usize = 8192;
const COLUMN_BLOCK: usize = 256;

thread_local!(static SCRATCH: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });

/// `Max` and `Min` give NaN if any element is. Integer sums and products wrap, and their means truncate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reduction {
    Sum,
    Mean,
    Product,
    Max,
    Min,
    All,
    Any,
}

impl Reduction {
    pub const ALL: [Self; 7] =
        [Self::Sum, Self::Mean, Self::Product, Self::Max, Self::Min, Self::All, Self::Any];

    pub fn name(self) -> &'static str {
        ["sum", "mean", "product", "max", "min", "all", "any"][self as usize]
    }

    pub fn accepts(self, dtype: DType) -> bool {
        let is_real = dtype.is_float() || dtype.is_integer();
        match self {
            Self::Sum | Self::Mean | Self::Product => is_real || dtype.is_complex(),
            Self::Max | Self::Min => is_real,
            Self::All | Self::Any => dtype == DType::Bool,
        }
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Reduction {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|reduction| reduction.name() == name);
        found.ok_or_else(|| error!(InvalidArgument, "there is no reduction \"{name}\""))
    }
}

/// Reduces the axes of `input` that are marked in `reduced`. Only the length of `out` matters, not its shape.
pub fn reduce(
    isa: Isa,
    threads: Threads,
    reduction: Reduction,
    input: &Tensor,
    reduced: &[bool],
    out: &mut Tensor,
) -> Result<()> {
    let dtype = input.dtype();
    ensure!(reduction.accepts(dtype), Unimplemented, "{reduction} does not take {dtype}");
    let axes = || input.shape().iter().copied().zip(reduced.iter().copied());
    let count = |wanted| axes().filter(|axis| axis.1 == wanted).map(|axis| axis.0).product::<usize>();
    let terms = count(true);
    ensure!(
        reduced.len() == input.rank() && out.dtype() == dtype && out.len() == count(false),
        "reducing {reduced:?} of {dtype}{:?} does not give {}{:?}",
        input.shape(),
        out.dtype(),
        out.shape()
    );
    if terms == 1 || out.is_empty() {
        let len = out.bytes().len();
        out.bytes_mut().copy_from_slice(&input.bytes()[..len]);
        return Ok(());
    }
    if terms == 0 && dtype.is_integer() && matches!(reduction, Reduction::Max | Reduction::Min) {
        // The identity of a wider type would not survive the cast back.
        return dispatch!(dtype, integers, T => {
            out.values_mut().map(|out| out.fill(if reduction == Reduction::Max { T::MIN } else { T::MAX }))
        }, _ => Ok(()));
    }
    let passes = plan_passes(axes(), out.len(), terms);
    let working_type = match loops::working_type(dtype) {
        DType::I32 if reduction == Reduction::Mean => DType::I64,
        other => other,
    };
    dispatch!(working_type, [f32, f64, i32, i64, u64, C64, C128, Bool], T => {
        run_passes::<T>(Job { isa, threads, reduction }, &passes, terms, input, out);
    }, _ => unreachable!("{working_type} is no working type"));
    Ok(())
}

/// Reduces `[outer, len, inner]` to `[outer, blocks, inner]`.
#[derive(Clone, Copy)]
struct Pass {
    outer: usize,
    len: usize,
    inner: usize,
    block: usize,
    blocks: usize,
}

impl Pass {
    fn new(outer: usize, len: usize, inner: usize) -> Self {
        let block = if inner == 1 { ROW_BLOCK } else { COLUMN_BLOCK };
        Self { outer, len, inner, block, blocks: if len <= block { 1 } else { len.div_ceil(block) } }
    }

    fn results(&self) -> usize {
        self.outer * self.blocks * self.inner
    }
}

fn plan_passes(
    axes: impl DoubleEndedIterator<Item = (usize, bool)> + Clone,
    results: usize,
    terms: usize,
) -> SmallVec<[Pass; 6]> {
    let mut passes = SmallVec::new();
    if terms == 0 {
        passes.push(Pass::new(results, 0, 1));
        return passes;
    }
    let mut axes = axes.rev().filter(|axis| axis.0 != 1);
    let (mut len, mut inner) = (1, 1);
    loop {
        let outer = axes.clone().map(|axis| axis.0).product();
        let axis = axes.next();
        if let Some((size, true)) = axis {
            len *= size;
            continue;
        }
        while len > 1 {
            let pass = Pass::new(outer, len, inner);
            passes.push(pass);
            len = pass.blocks;
        }
        let Some((size, _)) = axis else { return passes };
        inner *= size;
    }
}

#[derive(Clone, Copy)]
struct Job {
    isa: Isa,
    threads: Threads,
    reduction: Reduction,
}

/// A type that reductions are computed in.
trait Accumulator: Element {
    /// Reduces `len` terms that are `step` apart into each result: whole rows if that is 1, else the
    /// first columns. A mean is left as a sum.
    fn fold(job: Job, values: &[Self], len_and_step: [usize; 2], out: &mut [Self]);

    fn mean(self, terms: usize) -> Self;
}

#[inline(always)]
fn fold<T: Element>(
    values: &[T],
    [len, step]: [usize; 2],
    out: &mut [T],
    identity: T,
    combine: impl Fn(T, T) -> T,
) {
    /// Terms that are combined side by side, on any instruction set.
    const LANES: usize = 32;
    if step == 1 {
        for (index, result) in out.iter_mut().enumerate() {
            let row = &values[index * len..][..len];
            // The compiler may reorder integers, and makes better vectors of them by itself.
            let (groups, rest) =
                if T::DTYPE.is_integer() { (&[][..], row) } else { row.as_chunks::<LANES>() };
            *result = rest.iter().copied().fold(identity, &combine);
            let Some((&(mut lanes), groups)) = groups.split_first() else { continue };
            for group in groups {
                for lane in 0..LANES {
                    lanes[lane] = combine(lanes[lane], group[lane]);
                }
            }
            for width in [16, 8, 4, 2, 1] {
                for lane in 0..width {
                    lanes[lane] = combine(lanes[lane], lanes[lane + width]);
                }
            }
            *result = combine(lanes[0], *result);
        }
    } else {
        out.fill(identity);
        for row in values.chunks(step).take(len) {
            for (result, &value) in out.iter_mut().zip(row) {
                *result = combine(*result, value);
            }
        }
    }
}

/// As [`fold`], compiled for each instruction set.
fn fold_wide<T: Element>(
    job: Job,
    values: &[T],
    len_and_step: [usize; 2],
    out: &mut [T],
    identity: T,
    combine: impl Fn(T, T) -> T,
) {
    job.isa.run(
        #[inline(always)]
        || fold(values, len_and_step, out, identity, combine),
    );
}

macro_rules! accumulators {
    ($($type:ty),* => $methods:tt) => { $(impl Accumulator for $type $methods)* };
}

accumulators!(i32, i64, u64 => {
    fn fold(job: Job, values: &[Self], len_and_step: [usize; 2], out: &mut [Self]) {
        match job.reduction {
            Reduction::Product => fold(values, len_and_step, out, 1, Self::wrapping_mul),
            Reduction::Max => fold_wide(job, values, len_and_step, out, Self::MIN, Self::max),
            Reduction::Min => fold_wide(job, values, len_and_step, out, Self::MAX, Self::min),
            _ => fold(values, len_and_step, out, 0, Self::wrapping_add),
        }
    }

    fn mean(self, terms: usize) -> Self {
        self / terms.max(1) as Self
    }
});

accumulators!(C64, C128 => {
    fn fold(job: Job, values: &[Self], len_and_step: [usize; 2], out: &mut [Self]) {
        match job.reduction {
            Reduction::Product => fold(values, len_and_step, out, Self::ONE, |a, b| a * b),
            _ => fold(values, len_and_step, out, Self::ZERO, |a, b| a + b),
        }
    }

    /// Unlike a real mean, TensorFlow's complex mean of nothing is zero.
    fn mean(self, terms: usize) -> Self {
        self.unscale(terms.max(1) as _)
    }
});

impl Accumulator for f64 {
    fn fold(job: Job, values: &[Self], len_and_step: [usize; 2], out: &mut [Self]) {
        match job.reduction {
            Reduction::Product => fold(values, len_and_step, out, 1.0, |a, b| a * b),
            Reduction::Max => fold_wide(job, values, len_and_step, out, -Self::INFINITY, |a, b| {
                if (a < b) | b.is_nan() { b } else { a }
            }),
            Reduction::Min => fold_wide(job, values, len_and_step, out, Self::INFINITY, |a, b| {
                if (a > b) | b.is_nan() { b } else { a }
            }),
            _ => fold_wide(job, values, len_and_step, out, 0.0, |a, b| a + b),
        }
    }

    fn mean(self, terms: usize) -> Self {
        self / terms as Self
    }
}

impl Accumulator for Bool {
    fn fold(job: Job, values: &[Self], len_and_step: [usize; 2], out: &mut [Self]) {
        let (values, out): (&[u8], &mut [u8]) = (bytemuck::cast_slice(values), bytemuck::cast_slice_mut(out));
        match job.reduction {
            Reduction::All => fold(values, len_and_step, out, 1, |a, b| a.min(b)),
            _ => fold(values, len_and_step, out, 0, |a, b| a | b),
        }
        out.iter_mut().for_each(|flag| *flag = u8::from(*flag != 0));
    }

    fn mean(self, _: usize) -> Self {
        self
    }
}

impl Accumulator for f32 {
    fn fold(job: Job, values: &[Self], len_and_step: [usize; 2], out: &mut [Self]) {
        match len_and_step {
            [len, 1] => floats::fold_rows(job.isa, job.reduction, values, len, out),
            [len, step] => floats::fold_columns(job.isa, job.reduction, values, len, step, out),
        }
    }

    fn mean(self, terms: usize) -> Self {
        self / terms as Self
    }
}

fn run_passes<T: Accumulator>(job: Job, passes: &[Pass], terms: usize, input: &Tensor, out: &mut Tensor) {
    let (dtype, last) = (input.dtype(), passes.len() - 1);
    let is_widened = dtype != T::DTYPE;
    let staged = passes[..last + usize::from(is_widened)].iter().map(Pass::results).sum::<usize>();
    let bytes = (staged + if is_widened { input.len() } else { 0 }) * size_of::<T>();
    with_scratch(&SCRATCH, bytes.div_ceil(size_of::<f32>()), |memory| {
        let mut memory: &mut [T] = bytemuck::cast_slice_mut(memory);
        let mut take = |len: usize| memory.split_off_mut(..len).expect("room for each part");
        let mut values: &[T] = if is_widened {
            let widened = take(input.len());
            convert(job.isa, dtype, input.bytes(), T::DTYPE, bytemuck::cast_slice_mut(widened));
            widened
        } else {
            bytemuck::cast_slice(input.bytes())
        };
        for pass in &passes[..last] {
            let results = take(pass.results());
            run_pass(job, pass, values, results);
            values = results;
        }
        let finish = |results: &mut [T]| {
            run_pass(job, &passes[last], values, results);
            if job.reduction == Reduction::Mean {
                results.iter_mut().for_each(|sum| *sum = sum.mean(terms));
            }
        };
        if is_widened {
            let results = take(out.len());
            finish(results);
            convert(job.isa, T::DTYPE, bytemuck::cast_slice(results), dtype, out.bytes_mut());
        } else {
            finish(bytemuck::cast_slice_mut(out.bytes_mut()));
        }
    });
}

/// Casts between a type and its working type. Both slices are the aligned elements of a tensor.
fn convert(isa: Isa, from: DType, source: &[u8], to: DType, target: &mut [u8]) {
    let len = (source.len() / from.size()).min(target.len() / to.size());
    let cast = loops::cast(from, to).expect("a direct cast");
    // SAFETY: Both hold `len` elements of the loop's types.
    unsafe { cast(isa, [source.as_ptr(); 3], target.as_mut_ptr(), len) }.expect("a cast cannot fail");
}

fn run_pass<T: Accumulator>(job: Job, pass: &Pass, values: &[T], out: &mut [T]) {
    let Pass { len, inner, block, blocks, .. } = *pass;
    let nanos = values.len() / if T::DTYPE == DType::F32 { 16 } else { 2 } + out.len();
    job.threads.for_each_chunk(out, inner.min(128), nanos, |first, mut out| {
        if inner == 1 && blocks == 1 {
            return T::fold(job, &values[first * len..], [len, 1], out);
        }
        let (line, mut column) = (first / inner, first % inner);
        let (mut outer, mut index) = (line / blocks, line % blocks);
        while let Some(results) = out.split_off_mut(..out.len().min(inner - column))
            && !results.is_empty()
        {
            let terms = block.min(len - index * block);
            T::fold(job, &values[(outer * len + index * block) * inner + column..], [terms, inner], results);
            (outer, index, column) =
                if index + 1 == blocks { (outer + 1, 0, 0) } else { (outer, index + 1, 0) };
        }
    });
}
