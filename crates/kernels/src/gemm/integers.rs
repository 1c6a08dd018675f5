//! Products of small integers, with exact sums in 32 bits.
//!
//! As in [`super::pairs`], neighbours along the depth share a word: four bytes where the CPU sums their products without
//! saturating, and else two halves.

use std::ops::Range;

use bytemuck::cast;

use super::output::{Output, Place, load};
use super::tile::{Multiplier, Strip};
use crate::Isa;
use crate::conv::quantized::finish::{Coding, Finish};
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::isa::Set;
use crate::isa::{Vectors, with_vectors};

#[derive(Clone, Copy)]
pub(crate) enum Integers {
    /// Signed, on both sides.
    Halves(Isa),
    /// Unsigned on the left, and signed on the right. Each holds the proof that the CPU has the instruction.
    #[cfg(target_arch = "x86_64")]
    Avx512(Bytes<pulp::x86::V4>),
    #[cfg(target_arch = "x86_64")]
    Avx2(Bytes<pulp::x86::V3>),
    #[cfg(target_arch = "aarch64")]
    Neon(Bytes<pulp::aarch64::Neon>),
}

/// Images are usually multiples of this wide.
pub(crate) const LANE_ROWS: usize = 7;

macro_rules! with_multiplier {
    ($integers:expr, |$simd:ident, $multiplier:ident| $body:expr) => {
        with_multiplier!($integers, |$simd, $multiplier| $body, on_bytes: $body)
    };
    ($integers:expr, |$simd:ident, $multiplier:ident| $body:expr, on_bytes: $on_bytes:expr) => {
        match ($integers, Halves) {
            (Integers::Halves(isa), $multiplier) => with_vectors!(isa, $simd => $body),
            #[cfg(target_arch = "x86_64")]
            (Integers::Avx512($multiplier @ Bytes($simd)), _) => $on_bytes,
            #[cfg(target_arch = "x86_64")]
            (Integers::Avx2($multiplier @ Bytes($simd)), _) => $on_bytes,
            #[cfg(target_arch = "aarch64")]
            (Integers::Neon($multiplier @ Bytes($simd)), _) => $on_bytes,
        }
    };
}

impl Integers {
    /// What the multiplication takes off each byte on the left.
    pub const BYTE_OFFSET: i32 = if cfg!(target_arch = "aarch64") { 128 } else { 0 };

    pub fn of(isa: Isa, are_bytes: bool) -> Self {
        match isa.0 {
            _ if !are_bytes => Self::Halves(isa),
            #[cfg(target_arch = "x86_64")]
            Set::Avx512(simd) if is_x86_feature_detected!("avx512vnni") => Self::Avx512(Bytes(simd)),
            #[cfg(target_arch = "x86_64")]
            Set::Avx2(simd) if is_x86_feature_detected!("avxvnni") => Self::Avx2(Bytes(simd)),
            #[cfg(target_arch = "aarch64")]
            Set::Neon(simd) if std::arch::is_aarch64_feature_detected!("dotprod") => Self::Neon(Bytes(simd)),
            _ => Self::Halves(isa),
        }
    }

    pub fn per_word(self) -> usize {
        if let Self::Halves(_) = self { 2 } else { 4 }
    }

    /// With a `coding`, which needs bytes and the whole depth, the strip's output only tells the places in the codes.
    ///
    /// # Safety
    /// As [`Strip::multiply`], for panels of the set's whole width.
    pub(super) unsafe fn multiply(self, strip: &Strip, coding: Option<&Coding>) {
        assert!(coding.is_none() || self.per_word() == 4 && strip.complete && !strip.resume);
        // SAFETY: As the caller promised.
        unsafe {
            with_multiplier!(self, |simd, multiplier| strip.multiply_spans(simd, multiplier), on_bytes: match coding {
                Some(coding) => strip.multiply_spans(simd, Coded(multiplier, coding)),
                None => strip.multiply_spans(simd, multiplier),
            })
        }
    }

    /// Finishes some `rows` of an image, of which each lane is summed by itself.
    ///
    /// # Safety
    /// As [`Finish::block`].
    pub unsafe fn multiply_lanes(self, lanes: &Lanes, finish: &Finish, image: usize, rows: Range<usize>) {
        with_multiplier!(self, |simd, multiplier| multiplier.enable(
            simd,
            #[inline(always)]
            // SAFETY: As the caller promised.
            || unsafe { lanes.multiply(simd, multiplier, finish, image, rows) }
        ))
    }
}

/// `sums[row] = Σ words[row * step + tap] * weights[tap]`, for whole tiles of [`LANE_ROWS`] rows.
pub(crate) struct Lanes<'a> {
    pub words: &'a [f32],
    pub step: usize,
    pub taps: &'a [usize],
    /// For each tap, whole vectors for all columns.
    pub weights: &'a [f32],
}

impl Lanes<'_> {
    #[inline(always)]
    unsafe fn multiply<S: Vectors>(
        &self,
        simd: S,
        multiplier: impl Multiplier<S>,
        finish: &Finish,
        image: usize,
        rows: Range<usize>,
    ) {
        let (&Self { words, step, taps, weights }, columns) = (self, finish.columns());
        let width = columns.next_multiple_of(S::LANES);
        let reach =
            step.strict_mul(rows.len().next_multiple_of(LANE_ROWS).saturating_sub(1)).strict_add(width);
        assert!(
            weights.len() == taps.len() * width
                && taps.iter().all(|tap| tap.strict_add(reach) <= words.len())
        );
        for column in (0..columns).step_by(S::LANES) {
            let last_lanes = S::LANES.min(columns - column);
            let channels = [finish.affine.channels(simd, image, column, last_lanes)];
            for row in rows.clone().step_by(LANE_ROWS) {
                let mut sums = [[simd.splat_f32s(0.0)]; LANE_ROWS];
                let place =
                    Place { offset: row * columns + column, column, rows: rows.end - row, last_lanes };
                // SAFETY: The vectors lie in the words and the weights, as was checked, and the place is the caller's.
                unsafe {
                    let words = words.as_ptr().add((row - rows.start) * step + column);
                    for (index, tap) in taps.iter().enumerate() {
                        let weight = load(simd, weights.as_ptr().add(index * width + column), S::LANES);
                        for (row, [sum]) in sums.iter_mut().enumerate() {
                            let word = load(simd, words.add(row * step + tap), S::LANES);
                            *sum = multiplier.multiply_add(simd, word, weight, *sum);
                        }
                    }
                    finish.tile(simd, &channels, &place, sums);
                }
            }
        }
    }
}

/// Makes codes of a tile's sums while they are in registers.
#[derive(Clone, Copy)]
struct Coded<'a, M>(M, &'a Coding<'a>);

impl<S: Vectors, M: Multiplier<S>> Multiplier<S> for Coded<'_, M> {
    #[inline(always)]
    fn enable(self, simd: S, body: impl FnOnce()) {
        self.0.enable(simd, body);
    }

    #[inline(always)]
    fn multiply_add(self, simd: S, a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s {
        self.0.multiply_add(simd, a, b, sum)
    }

    #[inline(always)]
    fn prefetch<const R: usize, const V: usize>(self, simd: S, _: &Output, place: &Place) {
        self.1.prefetch(simd, place);
    }

    #[inline(always)]
    unsafe fn write<const R: usize, const V: usize>(
        self,
        simd: S,
        _: &Strip,
        place: &Place,
        sums: [[S::f32s; V]; R],
    ) {
        // SAFETY: As the caller promised.
        unsafe { self.1.write(simd, place, sums) }
    }
}

#[derive(Clone, Copy)]
struct Halves;

impl<S: Vectors> Multiplier<S> for Halves {
    #[inline(always)]
    fn multiply_add(self, simd: S, a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s {
        cast(simd.add_u32s(cast(sum), simd.half_products(cast(a), cast(b))))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Bytes<S>(S);

macro_rules! byte_multiplier {
    ($arch:literal, $set:ty, $features:literal, |$a:ident, $b:ident, $sum:ident| $product:expr) => {
        #[cfg(target_arch = $arch)]
        impl Multiplier<$set> for Bytes<$set> {
            #[inline(always)]
            fn enable(self, _: $set, body: impl FnOnce()) {
                #[target_feature(enable = $features)]
                fn compiled_for_bytes(body: impl FnOnce()) {
                    body();
                }
                // SAFETY: `self` proves these features.
                unsafe { compiled_for_bytes(body) }
            }

            #[inline(always)]
            fn multiply_add(
                self,
                _: $set,
                $a: Floats<$set>,
                $b: Floats<$set>,
                $sum: Floats<$set>,
            ) -> Floats<$set> {
                // SAFETY: `self` proves that the CPU has the instruction.
                cast(unsafe { $product })
            }
        }
    };
}

type Floats<S> = <S as pulp::Simd>::f32s;

byte_multiplier!(
    "x86_64",
    pulp::x86::V4,
    "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512vnni,bmi1,bmi2,lzcnt,popcnt",
    |a, b, sum| std::arch::x86_64::_mm512_dpbusd_epi32(cast(sum), cast(a), cast(b))
);
byte_multiplier!("x86_64", pulp::x86::V3, "avx2,fma,avxvnni,bmi1,bmi2,lzcnt,popcnt", |a, b, sum| {
    std::arch::x86_64::_mm256_dpbusd_avx_epi32(cast(sum), cast(a), cast(b))
});
byte_multiplier!("aarch64", pulp::aarch64::Neon, "neon,dotprod", |a, b, sum| signed_dot(
    cast(sum),
    std::arch::aarch64::veorq_u32(cast(a), cast([0x8080_8080_u32; 4])),
    cast(b)
));

/// `sdot`, for which Rust has no stable intrinsic.
#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "neon,dotprod")]
#[inline]
fn signed_dot(
    mut sum: std::arch::aarch64::uint32x4_t,
    a: std::arch::aarch64::uint32x4_t,
    b: std::arch::aarch64::uint32x4_t,
) -> std::arch::aarch64::uint32x4_t {
    // SAFETY: It works on these registers alone.
    unsafe {
        std::arch::asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sum, in(vreg) a, in(vreg) b, options(pure, nomem, nostack));
    }
    sum
}
