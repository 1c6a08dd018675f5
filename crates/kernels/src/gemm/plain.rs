//! Products of the types that have no register tile.

use std::num::Wrapping;
use std::slice;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_traits::Num;
use tensor::{C64, C128, DType, Result, Tensor, bail, ensure};

use super::Batched;
use super::pack::ranges;
use crate::Threads;
use crate::threads::SharedPointer;

/// The side of a block of `b` that stays in L2 while the rows pass over it.
const BLOCK: usize = 128;

/// As [`super::multiply_batched`], for `f32`, `f64`, complex numbers and integers, which wrap.
pub fn multiply_batched_any(
    threads: Threads,
    shape: &Batched,
    a: &Tensor,
    b: &Tensor,
    out: &mut Tensor,
) -> Result<()> {
    let dtype = out.dtype();
    ensure!(
        a.dtype() == dtype && b.dtype() == dtype,
        "cannot multiply {} by {} into {dtype}",
        a.dtype(),
        b.dtype()
    );
    let multiply = match dtype {
        DType::F32 => multiply::<f32>,
        DType::F64 => multiply::<f64>,
        DType::C64 => multiply::<C64>,
        DType::C128 => multiply::<C128>,
        // Wrapping arithmetic gives the same bits with or without a sign.
        DType::I8 | DType::U8 => multiply::<Wrapping<u8>>,
        DType::I16 | DType::U16 => multiply::<Wrapping<u16>>,
        DType::I32 | DType::U32 => multiply::<Wrapping<u32>>,
        DType::I64 | DType::U64 => multiply::<Wrapping<u64>>,
        _ => bail!("cannot multiply matrices of {dtype}"),
    };
    multiply(threads, shape, a.bytes(), b.bytes(), out.bytes_mut());
    Ok(())
}

fn multiply<T: Pod + Num + Send + Sync>(
    threads: Threads,
    shape: &Batched,
    a: &[u8],
    b: &[u8],
    out: &mut [u8],
) {
    let (a, b, out): (&[T], &[T], &mut [T]) = (cast_slice(a), cast_slice(b), cast_slice_mut(out));
    let Batched { rows, depth, columns, a_strides, b_strides, out_row_stride, .. } = *shape;
    let all_rows = shape.checked_count(a.len(), b.len(), out.len()) * rows;
    let out = SharedPointer(out.as_mut_ptr());
    threads.for_each_range(all_rows, (all_rows * columns).saturating_mul(depth) / 2, |task| {
        for product in task.start / rows..task.end.div_ceil(rows) {
            let [a_start, b_start, out_start] = shape.offsets(product);
            let own_rows = task.start.saturating_sub(product * rows)..rows.min(task.end - product * rows);
            for (columns, steps) in ranges(0..columns, BLOCK)
                .flat_map(|columns| ranges(0..depth.max(1), BLOCK).map(move |steps| (columns.clone(), steps)))
            {
                for row in own_rows.clone() {
                    let start = out_start + row * out_row_stride + columns.start;
                    // SAFETY: The row lies in the output, overlaps no other, and is this task's.
                    let sums = unsafe { slice::from_raw_parts_mut(out.get().add(start), columns.len()) };
                    if steps.start == 0 {
                        sums.fill(T::zero());
                    }
                    for k in steps.start..steps.end.min(depth) {
                        let factor = a[a_start + row * a_strides[0] + k * a_strides[1]];
                        add_row(
                            sums,
                            factor,
                            &b[b_start + k * b_strides[0] + columns.start * b_strides[1]..],
                            b_strides[1],
                        );
                    }
                }
            }
        }
    });
}

fn add_row<T: Copy + Num>(sums: &mut [T], factor: T, row: &[T], stride: usize) {
    if stride == 1 {
        sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum = *sum + factor * value);
    } else {
        sums.iter_mut().enumerate().for_each(|(column, sum)| *sum = *sum + factor * row[column * stride]);
    }
}
