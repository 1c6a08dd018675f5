//! Distinct elements.

use std::hash::Hash;

use hashbrown::{HashMap, HashSet};
use ir::Value;
use runtime::Kernel;
use smallvec::SmallVec;
use tensor::{DType, Result, Shape, bail, resolve_axis};

use super::keys::keys_of;
use crate::families::rows::{Indices, collect, dim, kernel, move_rows, narrowed, take_rows, zeros};
use crate::framework::layout::permute;
use crate::framework::operand::require_rank;
use crate::{Bind, Builder, Composite, Dim, Dims, Fact, Primitive, Values};

op! {
    /// The distinct slices along an axis, in order of first occurrence. No axis stands for a vector's.
    primitive ff.Distinct(x: T, axis: Index) -> (y: T, idx: out_idx, count: out_idx);
    attrs { out_idx: DType }
}

/// Up to this many keys are compared with each other in less time than a table takes to set up.
const FEW: usize = 16;

/// Numbers the keys by their first occurrence. Returns the positions of those.
fn number<K: Hash + Eq>(key: impl Fn(usize) -> K, numbers: &mut [i64]) -> SmallVec<[usize; FEW]> {
    let mut firsts = SmallVec::new();
    let mut table = (numbers.len() > FEW).then(|| HashMap::with_capacity(numbers.len().min(1 << 12)));
    for (at, slot) in numbers.iter_mut().enumerate() {
        let (wanted, next) = (key(at), firsts.len());
        let number = match &mut table {
            Some(table) => *table.entry(wanted).or_insert(next),
            None => firsts.iter().position(|&first| key(first) == wanted).unwrap_or(next),
        };
        if number == next {
            firsts.push(at);
        }
        *slot = number as i64;
    }
    firsts
}

fn sliced_axis(axis: &[i64], rank: usize) -> Result<usize> {
    match (axis, rank) {
        ([], 1) => Ok(0),
        ([], _) => bail!("x must be a vector, got rank {rank}"),
        (&[axis], _) => resolve_axis(axis, rank),
        _ => bail!("axis must have one element at most, got {axis:?}"),
    }
}

impl Primitive for Distinct {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[1..].iter_mut().try_for_each(|result| result.set_rank(1));
        let mut shape = match operands[1].count()? {
            0 => Dims::from_slice(&[dim(operands[0], 0)]),
            _ => Dims::from_slice(operands[0].dims()?),
        };
        let axis = sliced_axis(&operands[1].integers()?, shape.len()).ok()?;
        results[1].set_shape([std::mem::replace(&mut shape[axis], Dim::UNKNOWN)]);
        results[0].set_shape(shape)
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let x = frame.input(0);
            let axis = sliced_axis(&Indices::vector(frame.input(1), "axis")?, x.rank())?;
            let [outer, size, inner]: [usize; 3] =
                [&x.shape()[..axis], &x.shape()[axis..=axis], &x.shape()[axis + 1..]]
                    .map(|dims| dims.iter().product());
            let mut numbers = frame.allocate(DType::I64, &[size])?;
            let firsts = if x.rank() == 1 && matches!(x.dtype(), DType::I32 | DType::I64) {
                let ids = Indices::of(x)?;
                number(|at| ids[at], numbers.values_mut()?)
            } else {
                let slices = permute(frame, isa, x.clone(), &[outer, size, inner], &[1, 0, 2])?;
                let (keys, width) = (keys_of(&[&slices])?, outer * inner);
                number(|at| &keys[at * width..][..width], numbers.values_mut()?)
            };

            let mut shape = Shape::from_slice(x.shape());
            shape[axis] = firsts.len();
            let mut y = frame.allocate_like(x, &shape)?;
            if !y.is_empty() {
                let rows = (0..outer).flat_map(|block| firsts.iter().map(move |first| block * size + first));
                move_rows(y.bytes_mut(), x.bytes(), inner * x.dtype().size(), rows.enumerate());
            }
            let mut counts = zeros(frame, DType::I64, &[firsts.len()])?;
            let totals = counts.values_mut::<i64>()?;
            numbers.values::<i64>()?.iter().for_each(|&number| totals[number as usize] += 1);
            Ok([y, narrowed(frame, numbers, self.out_idx)?, narrowed(frame, counts, self.out_idx)?])
        })
    }
}

macro_rules! versions {
    ($($name:ident($($inputs:tt)*) -> ($($outputs:tt)*);)*) => {$(
        op! {
            composite tf.$name($($inputs)*) -> ($($outputs)*);
            attrs { out_idx: DType = DType::I32 }
        }

        impl Composite for $name {
            fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
                let axis = if let [_, axis] = *operands { axis } else { b.integers(&[])? };
                let results = b.op_results(Distinct { out_idx: self.out_idx }, &[operands[0], axis])?;
                Ok(Values::from_slice(&results[..<Self as crate::Declaration>::DEF.outputs.len()]))
            }
        }
    )*};
}

versions! {
    Unique(x: T) -> (y: T, idx: out_idx);
    UniqueV2(x: T, axis: Taxis) -> (y: T, idx: out_idx);
    UniqueWithCounts(x: T) -> (y: T, idx: out_idx, count: out_idx);
    UniqueWithCountsV2(x: T, axis: Taxis) -> (y: T, idx: out_idx, count: out_idx);
}

op! {
    /// The elements of `x` that `y` lacks, and their positions.
    primitive tf.ListDiff(x: T, y: T) -> (out: T, idx: out_idx);
    attrs { out_idx: DType = DType::I32 }
}

impl Primitive for ListDiff {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results.iter_mut().try_for_each(|result| result.set_rank(1))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let x = require_rank(frame.input(0), 1, "x")?;
            let keys = keys_of(&[x, require_rank(frame.input(1), 1, "y")?])?;
            let excluded: HashSet<_> = keys[x.len()..].iter().collect();
            let kept: Vec<_> = (0..x.len()).filter(|&at| !excluded.contains(&&keys[at])).collect();
            let positions = collect(frame, &[kept.len()], kept.iter().map(|&at| at as i64))?;
            Ok([take_rows(frame, x, &kept)?, narrowed(frame, positions, self.out_idx)?])
        })
    }
}
