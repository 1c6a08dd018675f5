//! From scaled sums to codes.

use std::slice;

use bytemuck::cast;
use serde::{Deserialize, Serialize};

use crate::codes::{ROUNDER, floor_bits, load_bytes, sign_flip, store_bytes};
use crate::gemm::output::Place;
use crate::isa::Vectors;

/// A code is `offset` plus a value that is clamped and rounded.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rounding {
    pub range: [f32; 2],
    /// Otherwise it goes to the nearest integer, halves to even.
    pub floors: bool,
    pub offset: i32,
}

/// A residual connection: codes and other codes are scaled, summed with a bias, and rounded in the same manner again.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Addition {
    pub scales: [f32; 2],
    /// Of the other codes.
    pub is_signed: bool,
    pub bias: f32,
    pub rounding: Rounding,
}

/// A matrix of codes, of which each task writes its own part.
#[derive(Clone, Copy)]
pub(super) struct Coder<'a> {
    out: *mut u8,
    row_stride: usize,
    pub floors: bool,
    range: [f32; 2],
    /// What makes an unsigned byte of the bits of a rounded value, and what makes a code of that.
    shift: u32,
    flip: u8,
    addend: Option<Addend<'a>>,
}

// SAFETY: Only an unsafe method writes through the pointer, and its callers keep to parts of their own.
unsafe impl Sync for Coder<'_> {}

/// An [`Addition`] of unsigned bytes, to codes without their offset.
#[derive(Clone, Copy)]
struct Addend<'a> {
    codes: &'a [u8],
    flip: u8,
    terms: [f32; 3],
    range: [f32; 2],
}

impl<'a> Coder<'a> {
    pub fn new(
        out: &'a mut [u8],
        row_stride: usize,
        rounding: Rounding,
        addition: Option<(Addition, &'a [u8])>,
    ) -> Self {
        let last = addition.map_or(rounding, |(addition, _)| addition.rounding);
        let addend = addition.map(|(Addition { scales: [own, other], is_signed, bias, .. }, codes)| {
            assert_eq!(codes.len(), out.len());
            let flip = sign_flip(is_signed);
            let bias = bias + own * rounding.offset as f32 - other * f32::from(flip);
            Addend { codes, flip, terms: [own, other, bias], range: last.range }
        });
        let flip = sign_flip(last.range[0] + (last.offset as f32) < 0.0);
        let shift = ((last.offset + i32::from(flip)) as u32).wrapping_sub(ROUNDER.to_bits());
        let Rounding { range, floors, .. } = rounding;
        Self { out: out.as_mut_ptr(), row_stride, floors, range, shift, flip, addend }
    }

    /// Starts to fetch the lines that [`Self::write`] will need.
    #[inline(always)]
    pub fn prefetch<S: Vectors>(&self, simd: S, place: &Place) {
        for row in 0..place.rows {
            let at = place.offset + row * self.row_stride;
            simd.prefetch(self.out.wrapping_add(at).cast());
            if let Some(addend) = &self.addend {
                simd.prefetch(addend.codes.as_ptr().wrapping_add(at).cast());
            }
        }
    }

    /// `floors` is the coder's own, as an argument so that it can be a constant.
    ///
    /// # Safety
    /// The place must lie in the matrix, and no other thread may use it.
    #[inline(always)]
    pub unsafe fn write<S: Vectors, const R: usize, const V: usize>(
        &self,
        simd: S,
        place: &Place,
        mut values: [[S::f32s; V]; R],
        floors: bool,
    ) {
        let Self { out, row_stride, range, shift, flip, .. } = *self;
        let lanes = |vector: usize| if vector + 1 == V { place.last_lanes } else { S::LANES };
        round(simd, values.as_flattened_mut(), range, floors);
        if let Some(Addend { codes, flip, terms: [own_scale, scale, bias], range }) = self.addend {
            for (row, values) in values.iter_mut().enumerate() {
                if row < place.rows {
                    for (vector, value) in values.iter_mut().enumerate() {
                        let at = place.offset + row * row_stride + vector * S::LANES;
                        // SAFETY: The other codes are laid out as the matrix.
                        let other = load_bytes(simd, unsafe { codes.get_unchecked(at..at + lanes(vector)) });
                        let other = simd.to_floats(simd.xor_u32s(other, simd.splat_u32s(flip.into())));
                        let other = simd.fma(other, simd.splat_f32s(scale), simd.splat_f32s(bias));
                        let own = simd.sub_f32s(*value, simd.splat_f32s(ROUNDER));
                        *value = simd.fma(own, simd.splat_f32s(own_scale), other);
                    }
                }
            }
            round(simd, values.as_flattened_mut(), range, floors);
        }
        let are_four = V == 4 && place.last_lanes == S::LANES;
        // A byte that is stored by itself wraps, so its flip is part of the sum.
        let shift = simd.splat_u32s(shift.wrapping_add(if are_four { 0 } else { flip.into() }));
        for (row, values) in values.iter().enumerate() {
            if row < place.rows {
                let (out, mut codes) = (out.wrapping_add(place.offset + row * row_stride), [shift; V]);
                for (code, &value) in codes.iter_mut().zip(values) {
                    *code = simd.add_u32s(cast(value), shift);
                }
                if are_four && let Ok(four) = codes[..].try_into() {
                    let flips = simd.splat_u32s(u32::from_ne_bytes([flip; 4]));
                    // SAFETY: These bytes lie in the place.
                    unsafe {
                        out.cast::<S::u32s>().write_unaligned(simd.xor_u32s(simd.narrow_four(four), flips))
                    };
                    continue;
                }
                for (vector, code) in codes.into_iter().enumerate() {
                    // SAFETY: So do these.
                    let out = unsafe { slice::from_raw_parts_mut(out.add(vector * S::LANES), lanes(vector)) };
                    store_bytes(simd, out, code);
                }
            }
        }
    }
}

/// Leaves each value clamped and rounded, with [`ROUNDER`] added.
#[inline(always)]
fn round<S: Vectors>(simd: S, values: &mut [S::f32s], [low, high]: [f32; 2], floors: bool) {
    for value in values {
        let clamped = simd.at_most(simd.at_least(*value, simd.splat_f32s(low)), simd.splat_f32s(high));
        *value = if floors {
            cast(floor_bits(simd, clamped))
        } else {
            simd.add_f32s(clamped, simd.splat_f32s(ROUNDER))
        };
    }
}
