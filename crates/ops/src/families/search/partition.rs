//! Dealing rows out to several tensors, and gathering them back.

use runtime::Kernel;
use tensor::{Result, bail, ensure};

use crate::families::rows::{
    Indices, check_range, kernel, move_rows, set_rows, shape_after, stacked, take_rows,
};
use crate::framework::layout::mix;
use crate::{Bind, Builder, Composite, Dim, Fact, Primitive, Values};

op! {
    primitive tf.DynamicPartition(data: T, partitions: int32) -> (outputs: [T; num_partitions]);
    attrs { num_partitions: usize }
}

impl Primitive for DynamicPartition {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results
            .iter_mut()
            .try_for_each(|result| set_rows(result, Dim::UNKNOWN, operands[0], operands[1].rank()?))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let (data, partitions) = (frame.input(0), Indices::of(frame.input(1))?);
            let shape = stacked(partitions.len(), shape_after(data, frame.input(1), "partitions")?);
            check_range(&partitions, self.num_partitions, "partitions")?;
            let mut members = vec![Vec::new(); self.num_partitions];
            partitions.iter().enumerate().for_each(|(row, &partition)| members[partition as usize].push(row));
            let data = data.clone().reshape(&shape)?;
            let part = |rows: &Vec<_>| {
                if rows.len() == shape[0] { Ok(data.clone()) } else { take_rows(frame, &data, rows) }
            };
            members.iter().map(part).collect::<Result<Vec<_>>>()
        })
    }
}

op! {
    /// The last row for an index wins. One that has no row is zero.
    primitive tf.DynamicStitch(indices: [int32; N], data: [T; N]) -> (merged: T);
}

impl Primitive for DynamicStitch {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let (indices, data) = operands.split_at(operands.len() / 2);
        let rows = indices.iter().try_fold(0, |rows, part| {
            Some(part.integers()?.into_iter().fold(rows, |rows, index| rows.max(index + 1)))
        });
        let rows = rows.map_or(Dim::UNKNOWN, Dim::constant);
        indices
            .iter()
            .zip(data)
            .find_map(|(indices, data)| set_rows(&mut results[0], rows, data, indices.rank()?))
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let parts = cx.operand_types.len() / 2;
        ensure!(parts > 0, "there is nothing to stitch");
        kernel(move |frame| {
            let (indices, data) = (frame.inputs(0..parts), frame.inputs(parts..2 * parts));
            let (row, mut rows) = (shape_after(data[0], indices[0], "indices")?, 0);
            for (indices, data) in indices.iter().zip(&data) {
                let other = shape_after(data, indices, "indices")?;
                ensure!(other == row, "all rows must have one shape, got {row:?} and {other:?}");
                for &index in indices.values::<i32>()? {
                    let Ok(index) = usize::try_from(index) else {
                        bail!("indices cannot be negative, got {index}")
                    };
                    rows = rows.max(index + 1);
                }
            }
            mix(&data, |data| {
                let mut out = frame.allocate_like(data[0], &stacked(rows, row))?;
                let size = out.bytes().len().checked_div(rows).unwrap_or(0);
                out.bytes_mut().fill(0);
                for (indices, data) in indices.iter().zip(data) {
                    let targets = indices.values::<i32>()?.iter().map(|&index| index as usize);
                    move_rows(out.bytes_mut(), data.bytes(), size, targets.zip(0..));
                }
                Ok([out])
            })
        })
    }
}

op! {
    composite tf.ParallelDynamicStitch(indices: [int32; N], data: [T; N]) -> (merged: T);
}

impl Composite for ParallelDynamicStitch {
    fn expand(&self, b: &mut Builder, operands: &[ir::Value]) -> Result<Values> {
        b.op_results(DynamicStitch {}, operands)
    }
}
