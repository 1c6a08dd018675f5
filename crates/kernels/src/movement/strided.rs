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
    #[inline]
    fn fits(&self, shape: &[usize], element_size: usize, bytes: usize) -> bool {
        let (mut before, mut after) = (0_usize, self.offset);
        for (&size, &stride) in shape.iter().zip(self.strides) {
            let side = if stride < 0 { &mut before } else { &mut after };
            *side = side.saturating_add((size - 1).saturating_mul(stride.unsigned_abs()));
        }
        let end = after.saturating_add(1).saturating_mul(element_size);
        self.strides.len() == shape.len() && before <= self.offset && end <= bytes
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
    let (run, axes) = simplify(&mut axes, element_size);
    let source = SharedPointer(source[from.offset * element_size..].as_ptr().cast_mut());
    let target = SharedPointer(target[to.offset * element_size..].as_mut_ptr());
    let [columns, ref mut axes @ ..] = *axes else {
        return threads.for_each_range(run, run / BYTES_PER_NANO, |part| {
            // SAFETY: Both views are this one run, and each task has its own part.
            unsafe {
                target
                    .get()
                    .add(part.start)
                    .copy_from_nonoverlapping(source.get().add(part.start), part.len())
            }
        });
    };

    // The plane is the axis that is densest in the target, and one that is denser than that in the source.
    // A broadcast axis counts as the sparsest, and ties go to the next axis of the target.
    let spacing = |axis: &Axis| axis.strides[0].unsigned_abs().wrapping_sub(1);
    let densest = (0..axes.len())
        .min_by_key(|&index| spacing(&axes[index]).min(columns.strides[0].unsigned_abs().saturating_sub(1)));
    if let Some(densest @ 1..) = densest {
        axes[..=densest].rotate_right(1);
    }
    let (rows, axes) = axes.split_first().map_or((Axis::UNIT, &[][..]), |(rows, axes)| (*rows, axes));
    let planes: usize = axes.iter().map(|axis| axis.size).product();
    let nanos = planes * rows.size * columns.size * (run + 4) / BYTES_PER_NANO;

    if planes == 1 && nanos < 1000 {
        // SAFETY: The views fit their buffers.
        return unsafe { copy_plane(isa, source.get(), target.get(), rows, columns, run) };
    }

    // Tasks get bands of the longer side, so that even one plane is shared.
    const BAND: usize = 16;
    let splits_rows = rows.size >= columns.size.min(4 * BAND);
    let side = if splits_rows { rows.size } else { columns.size };
    let (band, bands) = if run > 256 { (1, side) } else { (BAND, side.div_ceil(BAND)) };
    threads.for_each_range(planes * bands, nanos, |Range { mut start, end }| {
        let (plane, mut first) = if start == 0 { (0, 0) } else { (start / bands, start % bands) };
        let mut position = Position::new(axes, plane);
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
            position.advance(axes);
            (start, first) = (start + count, 0);
        }
    });
}

/// Sorts the axes with the target's densest first, merges those that continue each other, and takes out
/// the run that is contiguous on both sides. Returns the bytes in that run, and the axes that remain.
#[inline]
fn simplify(axes: &mut [Axis], element_size: usize) -> (usize, &mut [Axis]) {
    if !axes.is_sorted_by_key(|axis| axis.strides[1].abs()) {
        axes.sort_unstable_by_key(|axis| axis.strides[1].abs());
    }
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
    (run, &mut axes[..kept])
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
            let (rest, index) =
                if flat < axis.size { (0, flat) } else { (flat / axis.size, flat % axis.size) };
            position.indices.push(index);
            position.shift(axis.offsets(index));
            flat = rest;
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
        () if columns.size < 8 && rows.size > columns.size => {
            (columns, rows, if run <= 16 { 256 } else { 32 })
        }
        // Runs so far apart share a few of the cache's sets.
        () if is_crossed && (8..=128).contains(&run) && columns.strides[0] % 1024 == 0 => (rows, columns, 8),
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
