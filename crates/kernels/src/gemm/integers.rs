//! Products of small integers, with exact sums in 32 bits.
//!
//! As in [`super::pairs`], neighbours along the depth share a word: four bytes where the CPU sums their products without
//! saturating, and else two halves.

use bytemuck::cast;

use super::output::{load, store};
use super::tile::{Multiplier, Strip};
use crate::Isa;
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
        match ($integers, Halves) {
            (Integers::Halves(isa), $multiplier) => with_vectors!(isa, $simd => $body),
            #[cfg(target_arch = "x86_64")]
            (Integers::Avx512($multiplier @ Bytes($simd)), _) => $body,
            #[cfg(target_arch = "x86_64")]
            (Integers::Avx2($multiplier @ Bytes($simd)), _) => $body,
            #[cfg(target_arch = "aarch64")]
            (Integers::Neon($multiplier @ Bytes($simd)), _) => $body,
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

    /// # Safety
    /// As [`Strip::multiply`], for panels of the set's whole width.
    pub(super) unsafe fn multiply(self, strip: &Strip) {
        // SAFETY: As the caller promised.
        with_multiplier!(self, |simd, multiplier| unsafe { strip.multiply_spans(simd, multiplier) })
    }

    /// Each lane by itself, for [`LANE_ROWS`] rows at a time: `sums[row] = Σ words[row * step + tap] * weights[tap]`.
    ///
    /// Each tap has `width` weights, which are whole vectors, and each row as many sums.
    pub fn multiply_lanes(
        self,
        words: &[f32],
        step: usize,
        taps: &[usize],
        weights: &[f32],
        sums: &mut [f32],
    ) {
        #[inline(always)]
        fn run<S: Vectors>(
            simd: S,
            multiplier: impl Multiplier<S>,
            words: &[f32],
            step: usize,
            taps: &[usize],
            weights: &[f32],
            sums: &mut [f32],
        ) {
            let (width, reach) = (
                weights.len() / taps.len(),
                taps.iter().max().map_or(0, |last| last.strict_add(step.strict_mul(LANE_ROWS - 1))),
            );
            for (tile, sums) in sums.chunks_exact_mut(LANE_ROWS * width).enumerate() {
                let words = words[tile * LANE_ROWS * step..][..reach.strict_add(width)].as_ptr();
                for column in (0..width / S::LANES).map(|vector| vector * S::LANES) {
                    let mut own = [simd.splat_f32s(0.0); LANE_ROWS];
                    // SAFETY: The vectors lie in the slices that were just taken, and in the weights.
                    unsafe {
                        for (index, tap) in taps.iter().enumerate() {
                            let weight = load(simd, weights.as_ptr().add(index * width + column), S::LANES);
                            for (row, sum) in own.iter_mut().enumerate() {
                                *sum = multiplier.multiply_add(
                                    simd,
                                    load(simd, words.add(row * step + tap + column), S::LANES),
                                    weight,
                                    *sum,
                                );
                            }
                        }
                        for (row, sum) in own.into_iter().enumerate() {
                            store(simd, sums.as_mut_ptr().add(row * width + column), S::LANES, sum);
                        }
                    }
                }
            }
        }
        with_multiplier!(self, |simd, multiplier| multiplier.enable(
            simd,
            #[inline(always)]
            || run(simd, multiplier, words, step, taps, weights, sums)
        ))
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
