//! The one strided copy behind transposes, slices, broadcasts, tiling and padding.

use std::ops::Range;

use smallvec::SmallVec;

use super::BYTES_PER_NANO;
use super::runs::{copy_rows, fill};
use super::transpose::transpose;
use crate::threads::SharedPointer;
use crate::{Isa, Threads};

/// Where the elements of a shape lie in a buffer, in elements.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    pub offset: usize,
    pub strides: &'a [isize],
}

impl View<'_> {
    /// Whether all elements of a shape that is not empty lie in a buffer of that many bytes.
    fn fits(&self, shape: &[usize], element_size: usize, bytes: usize) -> bool {
        let (mut low, mut high) = (self.offset as i128, self.offset as i128);
        for (&size, &stride) in shape.iter().zip(self.strides) {
            let reach = (size - 1) as i128 * stride as i128;
            (low, high) = (low.saturating_add(reach.min(0)), high.saturating_add(reach.max(0)));
        }
        self.strides.len() == shape.len()
            && low >= 0
            && high < bytes as i128
            && (high + 1) * element_size as i128 <= bytes as i128
    }
}

/// The strides are the source's and the target's, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub size: usize,
    pub strides: [isize; 2],
}

impl Axis {
    const UNIT: Self = Self { size: 1, strides: [0; 2] };

    fn offsets(&self, index: usize) -> [isize; 2] {
        self.strides.map(|stride| stride * index as isize)
    }
}

/// Copies each element of `shape` from its place in `source` to its place in `target`, and leaves the
/// rest of `target` as it is.
///
/// # Panics
/// If a view leaves its buffer, or the target's axes do not nest, so that two elements might share a place.
#[expect(clippy::too_many_arguments)]
pub fn copy(
    isa: Isa,
    threads: Threads,
    element_size: usize,
    shape: &[usize],
    source: &[u8],
    from: View,
    target: &mut [u8],
    to: View,
) {
    if shape.contains(&0) || element_size == 0 {
        return;
    }
    assert!(from.fits(shape, element_size, source.len()), "{from:?} of {shape:?} leaves the source");
    assert!(to.fits(shape, element_size, target.len()), "{to:?} of {shape:?} leaves the target");
    let mut axes = SmallVec::<[Axis; 8]>::new();
    for (index, &size) in shape.iter().enumerate().rev().filter(|axis| *axis.1 > 1) {
        axes.push(Axis { size, strides: [from, to].map(|view| view.strides[index] * element_size as isize) });
    }
    let run = simplify(&mut axes, element_size);
    let source = SharedPointer(source[from.offset * element_size..].as_ptr().cast_mut());
    let target = SharedPointer(target[to.offset * element_size..].as_mut_ptr());
    if axes.is_empty() {
        return threads.for_each_range(run, run / BYTES_PER_NANO, |part| {
            // SAFETY: Both views are this one run, and each task has its own part.
            unsafe {
                target
                    .get()
                    .add(part.start)
                    .copy_from_nonoverlapping(source.get().add(part.start), part.len())
            }
        });
    }

    // The plane is the axis that is densest in the target, and the one of the others densest in the source.
    let columns = axes.remove(0);
    let is_denser = |axis: &Axis| axis.strides[0] != 0 && axis.strides[0].abs() < columns.strides[0].abs();
    let densest = (0..axes.len())
        .filter(|&index| is_denser(&axes[index]))
        .min_by_key(|&index| axes[index].strides[0].abs());
    let rows = if axes.is_empty() { Axis::UNIT } else { axes.remove(densest.unwrap_or(0)) };
    let planes: usize = axes.iter().map(|axis| axis.size).product();
    let nanos = planes * rows.size * columns.size * (run + 4) / BYTES_PER_NANO;

    // Tasks get bands of the longer side, so that even one plane is shared.
    const BAND: usize = 16;
    let splits_rows = rows.size >= columns.size.min(4 * BAND);
    let side = if splits_rows { rows.size } else { columns.size };
    let band = if run > 256 { 1 } else { BAND };
    let bands = side.div_ceil(band);
    threads.for_each_range(planes * bands, nanos, |Range { mut start, end }| {
        let (plane, mut first) = if start == 0 { (0, 0) } else { (start / bands, start % bands) };
        let mut position = Position::new(&axes, plane);
        while start < end {
            let count = (bands - first).min(end - start);
            let (mut rows, mut columns) = (rows, columns);
            let split = if splits_rows { &mut rows } else { &mut columns };
            split.size = (count * band).min(side - first * band);
            let [from, to] = [0, 1].map(|end| position.offsets[end] + split.offsets(first * band)[end]);
            // SAFETY: The views fit their buffers, and the target's elements, so also the bands, are disjoint.
            unsafe {
                copy_plane(isa, source.get().offset(from), target.get().offset(to), rows, columns, run)
            };
            position.advance(&axes);
            (start, first) = (start + count, 0);
        }
    });
}

/// Sorts the axes with the target's densest first, merges those that continue each other, and takes out
/// the run that is contiguous on both sides. Returns the bytes in that run.
fn simplify(axes: &mut SmallVec<[Axis; 8]>, element_size: usize) -> usize {
    axes.sort_unstable_by_key(|axis| axis.strides[1].abs());
    let (mut run, mut span, mut kept) = (element_size, element_size, 0_usize);
    for index in 0..axes.len() {
        let axis = axes[index];
        assert!(axis.strides[1].unsigned_abs() >= span, "the target's axes overlap");
        span += (axis.size - 1) * axis.strides[1].unsigned_abs();
        match kept.checked_sub(1).map(|last| &mut axes[last]) {
            None if axis.strides == [run as isize; 2] => run *= axis.size,
            Some(inner) if axis.strides == inner.offsets(inner.size) => inner.size *= axis.size,
            _ => {
                axes[kept] = axis;
                kept += 1;
            }
        }
    }
    axes.truncate(kept);
    run
}

/// An index into some axes, the first of which moves fastest.
struct Position {
    indices: SmallVec<[usize; 8]>,
    offsets: [isize; 2],
}

impl Position {
    fn new(axes: &[Axis], mut flat: usize) -> Self {
        let mut position = Self { indices: SmallVec::new(), offsets: [0; 2] };
        for axis in axes {
            position.indices.push(flat % axis.size);
            position.shift(axis.offsets(flat % axis.size));
            flat /= axis.size;
        }
        position
    }

    fn shift(&mut self, by: [isize; 2]) {
        self.offsets = [self.offsets[0] + by[0], self.offsets[1] + by[1]];
    }

    fn advance(&mut self, axes: &[Axis]) {
        for (depth, axis) in axes.iter().enumerate() {
            if self.indices[depth] + 1 < axis.size {
                self.indices[depth] += 1;
                return self.shift(axis.strides);
            }
            self.indices[depth] = 0;
            self.shift(axis.offsets(axis.size - 1).map(|offset| -offset));
        }
    }
}

/// # Safety
/// The runs of `run` bytes that the two axes reach must be valid, and the target's must be the caller's alone.
unsafe fn copy_plane(isa: Isa, source: *const u8, target: *mut u8, rows: Axis, columns: Axis, run: usize) {
    // SAFETY: Each way copies just those runs.
    unsafe {
        if columns.strides == [0, run as isize] && columns.size > 16 {
            for [from, to] in (0..rows.size).map(|row| rows.offsets(row)) {
                fill(source.offset(from), run, target.offset(to), columns.size);
            }
        } else if !transpose(isa, source, target, rows, columns, run) {
            copy_blocked(source, target, rows, columns, run);
        }
    }
}

/// Copies run by run, in blocks whose cache lines stay in L1 on both sides.
///
/// # Safety
/// As [`copy_plane`].
unsafe fn copy_blocked(source: *const u8, target: *mut u8, rows: Axis, columns: Axis, run: usize) {
    let is_crossed =
        rows.size > 1 && rows.strides[0] != 0 && rows.strides[0].abs() < columns.strides[0].abs();
    let (outer, inner, block) = match () {
        // The inner loop should be the long one.
        () if columns.size < 8 && rows.size > columns.size => (columns, rows, (2048 / run).max(8)),
        () if is_crossed && run < 64 => (rows, columns, if rows.size < 8 { 512 } else { 64 }),
        () => (rows, columns, columns.size),
    };
    let mut first = 0;
    while first < inner.size {
        let (count, [left, right]) = (block.min(inner.size - first), inner.offsets(first));
        for [from, to] in (0..outer.size).map(|index| outer.offsets(index)) {
            // SAFETY: These are runs of the plane.
            unsafe {
                copy_rows(source.offset(from + left), target.offset(to + right), inner.strides, count, run)
            };
        }
        first += count;
    }
}
