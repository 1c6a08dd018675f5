//! Combining rows of one tensor into rows of another, for segment ops, counts and sparse products.

use std::ops::Range;

use ir::Attribute;
use kernels::Threads;
use num_traits::{Bounded, One};
use runtime::Frame;
use serde::{Deserialize, Serialize};
use tensor::{C64, C128, Element, Result, Tensor, dispatch};

use super::number::{Number, Real};
use super::rows::{move_rows, repeat, runs, unsupported, zeros};
use crate::AttributeValue;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Combiner {
    Sum,
    Mean,
    /// The sum over the square root of the count.
    SqrtN,
    Product,
    Max,
    Min,
    LogSumExp,
}

impl AttributeValue for Combiner {
    fn read(attribute: &Attribute) -> Option<Self> {
        let all = [Self::Sum, Self::Mean, Self::SqrtN, Self::Product, Self::Max, Self::Min, Self::LogSumExp];
        all.into_iter().find(|combiner| attribute.as_str() == Some(&format!("{combiner:?}")))
    }

    fn write(&self) -> Attribute {
        Attribute::string(format!("{self:?}"))
    }
}

impl Combiner {
    pub fn averages(self) -> bool {
        matches!(self, Self::Mean | Self::SqrtN)
    }

    /// Divides rows of `width` elements as an average of so many rows is. `counts` has rows and their counts.
    pub fn average(
        self,
        sums: &mut Tensor,
        width: usize,
        counts: &mut dyn Iterator<Item = (usize, usize)>,
    ) -> Result<()> {
        let divisor = |count| if self == Self::SqrtN { (count as f64).sqrt() } else { count as f64 };
        let dtype = sums.dtype();
        dispatch!(dtype, numbers,
            T => {
                let sums = sums.values_mut::<T>()?;
                for (row, count) in counts.filter(|&(_, count)| count > 1) {
                    let divisor = divisor(count);
                    sums[row * width..][..width].iter_mut().for_each(|sum| *sum = sum.over(divisor));
                }
                Ok(())
            },
            _ => unsupported(dtype))
    }
}

/// Which row of the source each entry takes.
#[derive(Clone, Copy)]
pub enum Sources<'a> {
    InOrder,
    Picked(&'a [i64]),
    First,
}

impl Sources<'_> {
    #[inline]
    fn of(self, entry: usize) -> usize {
        match self {
            Self::InOrder => entry,
            Self::Picked(rows) => rows[entry] as usize,
            Self::First => 0,
        }
    }
}

/// Entries that each bring a row of `source` to a row of the result. They take effect in their order.
pub struct Route<'a> {
    pub source: &'a Tensor,
    /// They must exist.
    pub sources: Sources<'a>,
    /// An entry whose target does not exist is skipped.
    pub targets: &'a [i64],
    /// The elements in a row.
    pub width: usize,
}

/// Some rows of the result, and the entries that may reach them.
struct Part<'a> {
    out: &'a mut [u8],
    first_row: usize,
    entries: Range<usize>,
}

/// Narrower rows cost less to combine than it costs each thread to read all targets.
const MIN_SHARED_WIDTH: usize = 16;
const MIN_SHARED_NANOS: usize = 10_000;

impl Route<'_> {
    /// Combines the rows with what `out` holds. An average is left as a sum.
    pub fn combine(&self, threads: Threads, combiner: Combiner, out: &mut Tensor) -> Result<()> {
        let dtype = out.dtype();
        let task: fn(&Self, Part) = match combiner {
            Combiner::Product => dispatch!(dtype, numbers,
                T => |route, part| route.fold(part, |_| <T as Number>::times), _ => unsupported(dtype)?),
            Combiner::Max => dispatch!(dtype, reals,
                T => |route, part| route.fold(part, |_| T::greater), _ => unsupported(dtype)?),
            Combiner::Min => dispatch!(dtype, reals,
                T => |route, part| route.fold(part, |_| T::lesser), _ => unsupported(dtype)?),
            _ => dispatch!(dtype, numbers,
                T => |route, part| route.fold(part, |_| T::plus), _ => unsupported(dtype)?),
        };
        self.share(threads, out, &|part| task(self, part));
        Ok(())
    }

    /// Adds each row to `out`, times its entry's weight.
    pub fn add_weighted(&self, threads: Threads, weights: &Tensor, out: &mut Tensor) -> Result<()> {
        dispatch!(out.dtype(), [f32, f64, i32, C64, C128],
            T => {
                let weights = weights.values::<T>()?;
                let rule = |entry: usize| {
                    let weight = weights[entry];
                    move |sum: T, x| sum.plus(weight.times(x))
                };
                self.share(threads, out, &|part| self.fold(part, rule));
                Ok(())
            },
            _ => unsupported(out.dtype()))
    }

    /// Reduces the rows of each target. One that has none gets the combiner's identity, which is finite.
    pub fn reduce(&self, frame: &Frame, combiner: Combiner, shape: &[usize]) -> Result<Tensor> {
        let dtype = self.source.dtype();
        let mut out = frame.allocate(dtype, shape)?;
        let identity = match combiner {
            Combiner::Product => {
                dispatch!(dtype, numbers, T => Tensor::scalar(T::one()), _ => unsupported(dtype)?)
            }
            Combiner::Max | Combiner::Min => dispatch!(dtype, reals,
                T => Tensor::scalar::<T>(
                    if combiner == Combiner::Max { Bounded::min_value() } else { Bounded::max_value() },
                ),
                _ => unsupported(dtype)?),
            _ => Tensor::default(),
        };
        repeat(out.bytes_mut(), identity.bytes());
        self.combine(frame.threads, combiner, &mut out)?;
        Ok(out)
    }

    /// As [`Self::reduce`], for targets that are sorted and all exist. An extreme of no rows is zero.
    pub fn reduce_sorted(&self, frame: &Frame, combiner: Combiner, shape: &[usize]) -> Result<Tensor> {
        let targets = self.targets;
        let segments = || runs(targets.len(), |a, b| targets[a] == targets[b]);
        let target = |entries: &Range<usize>| targets[entries.start] as usize;
        if matches!(combiner, Combiner::Max | Combiner::Min) {
            let mut out = zeros(frame, self.source.dtype(), shape)?;
            let firsts = segments().map(|entries| (target(&entries), self.sources.of(entries.start)));
            move_rows(out.bytes_mut(), self.source.bytes(), self.row_bytes(), firsts);
            self.combine(frame.threads, combiner, &mut out)?;
            return Ok(out);
        }
        let mut out = self.reduce(frame, combiner, shape)?;
        if combiner.averages() {
            let mut counts = segments().map(|entries| (target(&entries), entries.len()));
            combiner.average(&mut out, self.width, &mut counts)?;
        }
        Ok(out)
    }

    fn row_bytes(&self) -> usize {
        self.width.saturating_mul(self.source.dtype().size())
    }

    /// Gives each task rows of its own, so the order of a sum does not depend on the threads.
    fn share(&self, threads: Threads, out: &mut Tensor, task: &(dyn Fn(Part) + Sync)) {
        let (count, size, out) = (self.targets.len(), self.row_bytes(), out.bytes_mut());
        if out.is_empty() || count == 0 {
            return;
        }
        let nanos = count.saturating_mul(2 + size / 16);
        let is_sorted = nanos >= MIN_SHARED_NANOS && self.targets.is_sorted();
        if !is_sorted && (nanos < MIN_SHARED_NANOS || self.width < MIN_SHARED_WIDTH) {
            return task(Part { out, first_row: 0, entries: 0..count });
        }
        let unit = if is_sorted { size } else { (out.len() / size).div_ceil(threads.count()) * size };
        threads.for_each_chunk(out, unit, nanos, |start, out| {
            let first_for =
                |byte: usize| self.targets.partition_point(|&target| target < (byte / size) as i64);
            let entries = if is_sorted { first_for(start)..first_for(start + out.len()) } else { 0..count };
            task(Part { out, first_row: start / size, entries });
        });
    }

    /// `rule` gives the function that combines the elements of an entry.
    #[inline]
    fn fold<T: Element, F: Fn(T, T) -> T>(&self, part: Part, rule: impl Fn(usize) -> F) {
        let (out, source): (&mut [T], &[T]) =
            (bytemuck::cast_slice_mut(part.out), bytemuck::cast_slice(self.source.bytes()));
        let (width, rows) = (self.width, out.len() / self.width);
        for entry in part.entries {
            let row = (self.targets[entry] as usize).wrapping_sub(part.first_row);
            if row >= rows {
                continue;
            }
            let (combine, from) = (rule(entry), self.sources.of(entry));
            if width == 1 {
                out[row] = combine(out[row], source[from]);
            } else {
                let pairs = out[row * width..][..width].iter_mut().zip(&source[from * width..][..width]);
                pairs.for_each(|(total, &x)| *total = combine(*total, x));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_share_sorted_and_unsorted_targets() -> Result<()> {
        let (count, rows, width) = (4000, 37, 24);
        let values: Vec<_> = (0..(count * width) as i64).collect();
        let source = Tensor::new(&[count, width], &values)?;
        let mut targets: Vec<_> = (0..count as i64).map(|entry| entry * 7 % 39 - 1).collect();
        for _ in 0..2 {
            let mut expected = vec![0; rows * width];
            for (row, &target) in values.chunks(width).zip(&targets) {
                let sums = expected.chunks_mut(width).nth(target as usize).unwrap_or_default();
                sums.iter_mut().zip(row).for_each(|(sum, x)| *sum += x);
            }
            let mut out = Tensor::zeros(source.dtype(), &[rows, width])?;
            let route = Route { source: &source, sources: Sources::InOrder, targets: &targets, width };
            route.combine(Threads::new(3.try_into().ok()), Combiner::Sum, &mut out)?;
            assert_eq!(out.values::<i64>()?, expected);
            targets.sort_unstable();
        }
        Ok(())
    }
}
