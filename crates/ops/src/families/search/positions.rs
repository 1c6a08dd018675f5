//! Ops whose results are positions.

use std::borrow::Cow;

use num_traits::Zero;
use runtime::Kernel;
use smallvec::{SmallVec, smallvec};
use tensor::{DType, Result, dispatch, ensure};

use crate::families::rows::{Indices, check_range, collect, dim, kernel, narrowed, unsupported};
use crate::framework::operand::require_rank;
use crate::{Bind, Dim, Extent, Fact, Primitive};

op! {
    /// The coordinates of the elements that are not zero.
    primitive tf.Where(input: T) -> (index: int64);
}

/// Writes the coordinates of the flags that are set, which fill `out` exactly.
fn write_coordinates(flags: &[u8], shape: &[usize], out: &mut [i64]) {
    let Some((&columns, outer)) = shape.split_last().filter(|_| !out.is_empty()) else { return };
    let mut prefix: SmallVec<[i64; 4]> = smallvec![0; outer.len()];
    let (mut count, rank) = (0, shape.len());
    for row in flags.chunks_exact(columns) {
        // Every column is written and only those that are set are kept, since a branch would be mispredicted.
        let first = count;
        for (column, &flag) in (0..).zip(row) {
            let Some(slot) = out.get_mut(count * rank + outer.len()) else { break };
            *slot = column;
            count += usize::from(flag != 0);
        }
        for (axis, &coordinate) in prefix.iter().enumerate() {
            (first..count).for_each(|entry| out[entry * rank + axis] = coordinate);
        }
        for (coordinate, &size) in prefix.iter_mut().zip(outer).rev() {
            *coordinate += 1;
            if *coordinate < size as i64 {
                break;
            }
            *coordinate = 0;
        }
    }
}

impl Primitive for Where {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([Dim::UNKNOWN, operands[0].rank().map_or(Dim::UNKNOWN, Dim::of)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(|frame| {
            let x = frame.input(0);
            ensure!(x.rank() > 0, "the input cannot be a scalar");
            let flags = match x.dtype() {
                DType::Bool => Cow::Borrowed(x.bytes()),
                dtype => dispatch!(dtype, numbers,
                    T => x.values::<T>()?.iter().map(|x| u8::from(!x.is_zero())).collect(),
                    _ => unsupported(dtype)?),
            };
            let count = flags.iter().filter(|&&flag| flag != 0).count();
            let mut out = frame.allocate(DType::I64, &[count, x.rank()])?;
            write_coordinates(&flags, x.shape(), out.values_mut()?);
            Ok([out])
        })
    }
}

op! {
    /// Where each value belongs in its sorted row: before its equals, or after them if `upper`.
    primitive ff.SearchSorted(sorted_inputs: T, values: T) -> (output: out_type);
    attrs { upper: bool, out_type: DType }
}

impl Primitive for SearchSorted {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([dim(operands[1], 0), dim(operands[1], 1)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let sorted = require_rank(frame.input(0), 2, "sorted_inputs")?;
            let values = require_rank(frame.input(1), 2, "values")?;
            let ([rows, length], width) = ([sorted.shape()[0], sorted.shape()[1]], values.shape()[1]);
            ensure!(
                values.shape()[0] == rows,
                "values must have {rows} rows, got shape {:?}",
                values.shape()
            );
            let mut out = frame.allocate(DType::I64, values.shape())?;
            let mut search = |find: &(dyn Fn(usize) -> usize + Sync)| -> Result<()> {
                let nanos = values.len() * 3 * (length + 2).ilog2() as usize;
                frame.threads.for_each_chunk(out.values_mut()?, 1, nanos, |start, out: &mut [i64]| {
                    out.iter_mut().zip(start..).for_each(|(slot, at)| *slot = find(at) as i64);
                });
                Ok(())
            };
            dispatch!(values.dtype(), reals,
                T => {
                    let (sorted, values) = (sorted.values::<T>()?, values.values::<T>()?);
                    search(&|at| {
                        let (row, value) = (&sorted[at / width * length..][..length], &values[at]);
                        row.partition_point(|x| if self.upper { !value.lt(x) } else { x < value })
                    })?;
                },
                _ => unsupported(values.dtype())?);
            Ok([narrowed(frame, out, self.out_type)?])
        })
    }
}

formulas! {
    LowerBound(sorted_inputs: T, values: T) -> (output: out_type) attrs { out_type: DType = DType::I32 }
        = |op, b| b.op(SearchSorted { upper: false, out_type: op.out_type }, &[sorted_inputs, values]);
    UpperBound(sorted_inputs: T, values: T) -> (output: out_type) attrs { out_type: DType = DType::I32 }
        = |op, b| b.op(SearchSorted { upper: true, out_type: op.out_type }, &[sorted_inputs, values]);
}

op! {
    primitive tf.InvertPermutation(x: T) -> (y: T);
}

impl Primitive for InvertPermutation {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([dim(operands[0], 0)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(|frame| {
            let x = Indices::vector(frame.input(0), "x")?;
            check_range(&x, x.len(), "x")?;
            let mut out = collect(frame, &[x.len()], std::iter::repeat(-1))?;
            let inverse = out.values_mut::<i64>()?;
            for (at, &value) in (0..).zip(x.iter()) {
                ensure!(std::mem::replace(&mut inverse[value as usize], at) < 0, "x has {value} twice");
            }
            Ok([narrowed(frame, out, frame.input(0).dtype())?])
        })
    }
}
