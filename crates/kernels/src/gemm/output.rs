//! Moving sums from registers to the output, through the epilogue.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use super::Epilogue;
use crate::Block;
use crate::isa::{Vectors, opaque};

/// The values in a cache line.
pub(super) const LINE_LEN: usize = 16;

/// A row-major matrix of which each task writes its own part.
#[derive(Clone, Copy)]
pub(crate) struct Output<'a> {
    start: *mut f32,
    pub row_stride: usize,
    pub epilogue: &'a Epilogue<'a>,
    matrix: PhantomData<&'a mut [f32]>,
}

// SAFETY: Only unsafe methods use the pointer, and their callers keep to parts of their own.
unsafe impl Sync for Output<'_> {}

/// Where a register tile lies in the output.
pub(crate) struct Place {
    /// Of its first value.
    pub offset: usize,
    pub column: usize,
    /// How many of the tile's rows exist.
    pub rows: usize,
    /// The lanes of a row's last vector that exist.
    pub last_lanes: usize,
}

/// # Safety
/// `lanes` values, at most a vector's, must be readable.
#[inline(always)]
pub(crate) unsafe fn load<S: Vectors>(simd: S, from: *const f32, lanes: usize) -> S::f32s {
    // SAFETY: Both read `lanes` values.
    unsafe {
        if lanes == S::LANES {
            from.cast::<S::f32s>().read_unaligned()
        } else {
            simd.load_first(slice::from_raw_parts(from, lanes))
        }
    }
}

/// # Safety
/// `lanes` values, at most a vector's, must be writable.
#[inline(always)]
pub(crate) unsafe fn store<S: Vectors>(simd: S, to: *mut f32, lanes: usize, vector: S::f32s) {
    // SAFETY: Both write `lanes` values.
    unsafe {
        if lanes == S::LANES {
            to.cast::<S::f32s>().write_unaligned(vector);
        } else {
            simd.store_first(slice::from_raw_parts_mut(to, lanes), vector);
        }
    }
}

/// Starts to fetch `len` values, which need not exist.
#[inline(always)]
pub(crate) fn prefetch<S: Vectors>(simd: S, start: *const f32, len: usize) {
    for line in 0..len.div_ceil(LINE_LEN) {
        simd.prefetch(start.wrapping_add(line * LINE_LEN));
    }
}

/// Runs `$body` for each vector `$sum` of a tile that exists, with its offset in the output and its lanes.
macro_rules! for_each_vector {
    ($output:ident, $place:ident, $sums:ident, |$sum:ident, $offset:ident, $lanes:ident| $body:expr) => {
        let mut row_offset = $place.offset;
        for (row, sums) in $sums.iter_mut().enumerate() {
            if row < $place.rows {
                for (vector, $sum) in sums.iter_mut().enumerate() {
                    let $offset = row_offset + vector * S::LANES;
                    let $lanes = if vector + 1 == V { $place.last_lanes } else { S::LANES };
                    $body;
                }
            }
            row_offset = opaque(row_offset + $output.row_stride);
        }
    };
}

impl<'a> Output<'a> {
    /// A dense matrix.
    #[inline]
    pub fn new(out: &'a mut [f32], rows: usize, columns: usize, epilogue: &'a Epilogue) -> Self {
        assert_eq!(Some(out.len()), rows.checked_mul(columns));
        assert!(epilogue.bias.is_none_or(|bias| bias.len() == columns));
        assert!(epilogue.residual.is_none_or(|residual| residual.len() == out.len()));
        Self { start: out.as_mut_ptr(), row_stride: columns, epilogue, matrix: PhantomData }
    }

    /// A matrix without an epilogue.
    #[inline]
    pub fn strided(out: &'a mut [f32], row_stride: usize) -> Self {
        let epilogue = &Epilogue { bias: None, residual: None, clamp: None, finish: None };
        Self { start: out.as_mut_ptr(), row_stride, epilogue, matrix: PhantomData }
    }

    /// The matrix that starts `offset` values later.
    #[inline]
    pub fn shifted(&self, offset: usize) -> Self {
        Self { start: self.start.wrapping_add(offset), ..*self }
    }

    /// Starts to fetch the lines that [`Self::write`] will need.
    #[inline(always)]
    pub fn prefetch<S: Vectors, const R: usize, const V: usize>(&self, simd: S, place: &Place) {
        let residual = self.epilogue.residual.map(<[f32]>::as_ptr);
        for matrix in [Some(self.start.cast_const()), residual] {
            let Some(matrix) = matrix else { continue };
            let mut offset = place.offset;
            for _ in 0..R {
                prefetch(simd, matrix.wrapping_add(offset), V * S::LANES);
                offset = opaque(offset + self.row_stride);
            }
        }
    }

    /// Only for prefetching.
    #[inline(always)]
    pub fn address(&self, offset: usize) -> *const f32 {
        self.start.wrapping_add(offset)
    }

    /// Loads the partial sums that [`Self::write`] left.
    ///
    /// # Safety
    /// As [`Self::write`].
    #[inline(always)]
    pub unsafe fn read<S: Vectors, const R: usize, const V: usize>(
        &self,
        simd: S,
        place: &Place,
        sums: &mut [[S::f32s; V]; R],
    ) {
        for_each_vector!(self, place, sums, |sum, offset, lanes| {
            // SAFETY: The vector lies in the place.
            *sum = unsafe { load(simd, self.start.wrapping_add(offset), lanes) }
        });
    }

    /// Stores `sums`, and first applies bias, residual and clamp if they are `complete`.
    ///
    /// # Safety
    /// The place must lie in the matrix, and no other thread may use it.
    #[inline(always)]
    pub unsafe fn write<S: Vectors, const R: usize, const V: usize>(
        &self,
        simd: S,
        place: &Place,
        mut sums: [[S::f32s; V]; R],
        complete: bool,
    ) {
        if complete && let Some(bias) = self.epilogue.bias {
            for vector in 0..V {
                let lanes = if vector + 1 == V { place.last_lanes } else { S::LANES };
                // SAFETY: There is a bias for each column.
                let bias = unsafe { load(simd, bias.as_ptr().add(place.column + vector * S::LANES), lanes) };
                for row in &mut sums {
                    row[vector] = simd.add_f32s(row[vector], bias);
                }
            }
        }
        // SAFETY: As the caller promised.
        unsafe { self.write_biased(simd, place, sums, complete) };
    }

    /// [`Self::write`] for sums that already have their bias.
    ///
    /// # Safety
    /// As [`Self::write`].
    #[inline(always)]
    pub unsafe fn write_biased<S: Vectors, const R: usize, const V: usize>(
        &self,
        simd: S,
        place: &Place,
        mut sums: [[S::f32s; V]; R],
        complete: bool,
    ) {
        if complete && let Some(residual) = self.epilogue.residual {
            for_each_vector!(self, place, sums, |sum, offset, lanes| {
                // SAFETY: The residual is laid out as the matrix.
                *sum = simd.add_f32s(*sum, unsafe { load(simd, residual.as_ptr().add(offset), lanes) })
            });
        }
        if complete && let Some((low, high)) = self.epilogue.clamp {
            let (low, high) = (simd.splat_f32s(low), simd.splat_f32s(high));
            for sum in sums.as_flattened_mut() {
                *sum = simd.at_most(simd.at_least(*sum, low), high);
            }
        }
        let output = *self;
        for_each_vector!(output, place, sums, |sum, offset, lanes| {
            // SAFETY: The vector lies in the place.
            unsafe { store(simd, output.start.wrapping_add(offset), lanes, *sum) }
        });
    }

    /// Hands a complete block to the epilogue's hook.
    ///
    /// # Safety
    /// The block must lie in the matrix, and no other thread may use it.
    #[inline]
    pub unsafe fn finish(&self, rows: Range<usize>, columns: Range<usize>) {
        if let Some(finish) = self.epilogue.finish {
            let (first, size) = ([rows.start, columns.start], [rows.len(), columns.len()]);
            // SAFETY: As the caller promised.
            finish(unsafe { Block::from_raw(self.start, self.row_stride, first, size) });
        }
    }
}

/// Outputs that wait for the hook: enough to repay a call, and few enough to stay in L1.
pub(crate) const FINISH_LEN: usize = 4096;
