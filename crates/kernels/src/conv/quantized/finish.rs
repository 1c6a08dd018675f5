//! From a block of sums to the result.

use std::ops::Range;
use std::slice;

use bytemuck::cast;
use serde::{Deserialize, Serialize};

use super::Input;
use crate::Isa;
use crate::codes::{ROUNDER, floor_bits, inlined, load_bytes, sign_flip, store_bytes};
use crate::gemm::Epilogue;
use crate::gemm::integers::Integers;
use crate::gemm::output::{Output, Place, load, store};
use crate::isa::{Vectors, vectorized};
use crate::threads::SharedPointer;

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

pub enum Target<'a> {
    /// The sums as they are.
    Sums(&'a mut [i32]),
    /// The epilogue's own bias is not used.
    Floats(&'a mut [f32], &'a Epilogue<'a>),
    Codes(&'a mut [u8], Rounding, Option<(Addition, &'a [u8])>),
}

impl Target<'_> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Sums(out) => out.len(),
            Self::Floats(out, _) => out.len(),
            Self::Codes(out, ..) => out.len(),
        }
    }
}

/// A [`Target`] of which each task writes its own part.
enum Shared<'a> {
    Sums(SharedPointer<f32>),
    Floats(Output<'a>),
    Codes(SharedPointer<u8>, Rounding, Option<(Addition, &'a [u8])>),
}

pub(super) struct Finish<'a> {
    input: Input<'a>,
    image_pixels: usize,
    /// Empty if the sums have no zero point left in them.
    weight_sums: &'a [i32],
    scale: &'a [f32],
    bias: &'a [f32],
    target: Shared<'a>,
}

impl<'a> Finish<'a> {
    pub fn new(
        input: Input<'a>,
        image_pixels: usize,
        weight_sums: &'a [i32],
        [scale, bias]: [&'a [f32]; 2],
        target: Target<'a>,
    ) -> Self {
        let (columns, rows) = (scale.len(), target.len() / scale.len());
        assert!(bias.len() == columns && [0, columns].contains(&weight_sums.len()));
        let target = match target {
            Target::Sums(out) => Shared::Sums(SharedPointer(out.as_mut_ptr().cast())),
            Target::Floats(out, epilogue) => Shared::Floats(Output::new(out, rows, columns, epilogue)),
            Target::Codes(out, rounding, addition) => {
                Shared::Codes(SharedPointer(out.as_mut_ptr()), rounding, addition)
            }
        };
        Self { input, image_pixels, weight_sums, scale, bias, target }
    }

    /// `sums` has room for whole vectors, and holds integers.
    ///
    /// # Safety
    /// The rows and columns must lie in the target, and no other thread may use them.
    pub unsafe fn block(
        &self,
        isa: Isa,
        sums: &[f32],
        stride: usize,
        rows: Range<usize>,
        columns: Range<usize>,
    ) {
        assert!(
            rows.is_empty()
                || (rows.len() - 1) * stride + columns.len().next_multiple_of(isa.lanes()) <= sums.len()
        );
        assert!(columns.end <= self.scale.len());
        let size = if self.input.scalings.len() == 1 { usize::MAX / 2 } else { self.image_pixels };
        // SAFETY: As the caller promised, and as was just checked.
        unsafe {
            vectorized!(isa, simd => for image in rows.start / size..rows.end.div_ceil(size) {
                let own = rows.start.max(image * size)..rows.end.min((image + 1) * size);
                self.rows(simd, sums.as_ptr().add((own.start - rows.start) * stride), stride, image, own, &columns);
            });
            if let Shared::Floats(output) = &self.target {
                output.finish(rows, columns);
            }
        }
    }

    #[inline(always)]
    unsafe fn rows<S: Vectors>(
        &self,
        simd: S,
        sums: *const f32,
        stride: usize,
        image: usize,
        rows: Range<usize>,
        columns: &Range<usize>,
    ) {
        let (width, mut column) = (self.scale.len(), columns.start);
        while column < columns.end {
            let (sums, lanes) =
                (sums.wrapping_add(column - columns.start), S::LANES.min(columns.end - column));
            // With some vectors of channels in registers, each row takes only its own loads.
            macro_rules! each_row {
                ($vectors:literal, $lanes:expr, |$sums:pat_param, $values:pat_param, $offset:ident| $body:expr) => {{
                    let mut channels = [self.channels(simd, image, column, $lanes); $vectors];
                    for (vector, own) in channels.iter_mut().enumerate().skip(1) {
                        *own = self.channels(simd, image, column + vector * S::LANES, $lanes);
                    }
                    for (index, row) in rows.clone().enumerate() {
                        let (mut own, mut values) = ([channels[0].0; $vectors], [channels[0].1; $vectors]);
                        // SAFETY: The vectors lie in the sums, and their lanes in this task's part of the target.
                        unsafe {
                            for (vector, &(excess, scale, bias)) in channels.iter().enumerate() {
                                own[vector] = simd.sub_u32s(cast(load(simd, sums.add(index * stride + vector * S::LANES), S::LANES)), excess);
                                values[vector] = simd.fma(simd.to_floats(own[vector]), scale, bias);
                            }
                            let ($sums, $values, $offset) = (own, values, row * width + column);
                            $body
                        }
                    }
                    column += $vectors * S::LANES;
                }};
            }
            match self.target {
                Shared::Sums(ref out) => {
                    each_row!(1, lanes, |[sum], _, at| store(simd, out.get().add(at), lanes, cast(sum)))
                }
                Shared::Floats(output) => each_row!(1, lanes, |_, values, offset| {
                    output.write_biased(
                        simd,
                        &Place { offset, column, rows: 1, last_lanes: lanes },
                        [values],
                        true,
                    )
                }),
                Shared::Codes(ref out, rounding, addition) => {
                    let (out, coder) = (out.get(), Coder::new(simd, rounding, addition));
                    macro_rules! codes {
                        ($floors:expr, $adds:expr) => {
                            if columns.end - column >= 4 * S::LANES {
                                each_row!(4, S::LANES, |mut codes, values, at| {
                                    for (vector, code) in codes.iter_mut().enumerate() {
                                        *code = coder.code(
                                            values[vector],
                                            at + vector * S::LANES,
                                            S::LANES,
                                            $floors,
                                            $adds,
                                        );
                                    }
                                    out.add(at)
                                        .cast::<S::u32s>()
                                        .write_unaligned(simd.xor_u32s(simd.narrow_four(codes), coder.flips))
                                })
                            } else {
                                codes!($floors, $adds, S::LANES)
                            }
                        };
                        ($floors:expr, $adds:expr, $lanes:expr) => {
                            each_row!(1, $lanes, |_, [value], at| {
                                let code =
                                    simd.xor_u32s(coder.code(value, at, $lanes, $floors, $adds), coder.flips);
                                store_bytes(simd, slice::from_raw_parts_mut(out.add(at), $lanes), code)
                            })
                        };
                    }
                    match (rounding.floors, addition.is_some()) {
                        (false, false) if lanes == S::LANES => codes!(false, false),
                        (false, true) if lanes == S::LANES => codes!(false, true),
                        (true, false) if lanes == S::LANES => codes!(true, false),
                        (floors, adds) => codes!(floors, adds, lanes),
                    }
                }
            }
        }
    }

    /// What the zero point has added to each sum, the scales and the biases.
    #[inline(always)]
    fn channels<S: Vectors>(
        &self,
        simd: S,
        image: usize,
        column: usize,
        lanes: usize,
    ) -> (S::u32s, S::f32s, S::f32s) {
        let zero = i32::from(self.input.zero_byte(image)) - Integers::BYTE_OFFSET;
        let weight_sums =
            bytemuck::cast_slice(self.weight_sums.get(column..column + lanes).unwrap_or_default());
        let [weight_sums, scale, bias] =
            [weight_sums, &self.scale[column..][..lanes], &self.bias[column..][..lanes]];
        let read = inlined(
            #[inline(always)]
            |values: &[f32]| {
                // SAFETY: There are so many, and no more than a vector has.
                unsafe { load(simd, values.as_ptr(), values.len()) }
            },
        );
        let scale = simd.mul_f32s(read(scale), simd.splat_f32s(self.input.scaling(image).scale));
        (simd.mul_u32s(cast(read(weight_sums)), simd.splat_u32s(zero as u32)), scale, read(bias))
    }
}

/// A [`Rounding`] and any [`Addition`], in vectors.
struct Coder<'a, S: Vectors> {
    simd: S,
    ranges: [[S::f32s; 2]; 2],
    /// What makes an unsigned byte of the bits of a rounded value, and what makes codes of four of those.
    shift: S::u32s,
    flips: S::u32s,
    others: &'a [u8],
    other_flip: S::u32s,
    terms: [S::f32s; 3],
}

impl<'a, S: Vectors> Coder<'a, S> {
    #[inline(always)]
    fn new(simd: S, rounding: Rounding, addition: Option<(Addition, &'a [u8])>) -> Self {
        let splat = inlined(
            #[inline(always)]
            |value| simd.splat_f32s(value),
        );
        let (Addition { scales, is_signed, bias, rounding: last }, others) =
            addition.unwrap_or((Addition { scales: [0.0; 2], is_signed: false, bias: 0.0, rounding }, &[]));
        let (flip, other_flip) =
            (sign_flip(last.range[0] + (last.offset as f32) < 0.0), sign_flip(is_signed));
        Self {
            simd,
            ranges: [
                [splat(rounding.range[0]), splat(rounding.range[1])],
                [splat(last.range[0]), splat(last.range[1])],
            ],
            shift: simd.splat_u32s(((last.offset + i32::from(flip)) as u32).wrapping_sub(ROUNDER.to_bits())),
            flips: simd.splat_u32s(u32::from_ne_bytes([flip; 4])),
            others,
            other_flip: simd.splat_u32s(other_flip.into()),
            terms: [
                splat(scales[0]),
                splat(scales[1]),
                splat(bias + scales[0] * rounding.offset as f32 - scales[1] * f32::from(other_flip)),
            ],
        }
    }

    #[inline(always)]
    fn code(&self, value: S::f32s, at: usize, lanes: usize, floors: bool, adds: bool) -> S::u32s {
        let (simd, rounder) = (self.simd, self.simd.splat_f32s(ROUNDER));
        let rounded = inlined(
            #[inline(always)]
            |value, [low, high]: [S::f32s; 2]| {
                let value = simd.at_most(simd.at_least(value, low), high);
                if floors { cast(floor_bits(simd, value)) } else { simd.add_f32s(value, rounder) }
            },
        );
        let mut code = rounded(value, self.ranges[0]);
        if adds {
            let other = simd
                .to_floats(simd.xor_u32s(load_bytes(simd, &self.others[at..at + lanes]), self.other_flip));
            let [own_scale, scale, bias] = self.terms;
            code = rounded(
                simd.fma(simd.sub_f32s(code, rounder), own_scale, simd.fma(other, scale, bias)),
                self.ranges[1],
            );
        }
        simd.add_u32s(cast(code), self.shift)
    }
}
