//! Products of bfloat16 values, with sums in f32.
//!
//! Two neighbours along the depth share the 32 bits of an `f32`. The matrix engine lays such pairs out and walks
//! them as it does floats, and only the multiplication in its tile differs.

use half::bf16;

use super::tile::{Multiplier, Strip};
use crate::Isa;
#[cfg(target_arch = "x86_64")]
use crate::isa::Set;
use crate::isa::Vectors;

/// An instruction set that multiplies pairs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pairs {
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Bf16),
    /// No faster than f32, but it shows the error on any machine.
    Portable,
}

pub(crate) fn pair(first: f32, second: f32) -> f32 {
    let [low, high] = [first, second].map(|value| u32::from(bf16::from_f32(value).to_bits()));
    f32::from_bits(high << 16 | low)
}

impl Pairs {
    pub fn of(isa: Isa) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if let Set::Avx512(simd) = isa.0 {
            return avx512::Bf16::new(simd).map(Self::Avx512);
        }
        (isa == Isa::PORTABLE).then_some(Self::Portable)
    }

    /// Fills `out` from twice as many `values`.
    pub fn round(self, values: &[f32], out: &mut [f32]) {
        assert_eq!(values.len(), 2 * out.len());
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(set) => set.round(values, out),
            Self::Portable => {
                out.iter_mut().zip(values.as_chunks().0).for_each(|(out, &[a, b])| *out = pair(a, b));
            }
        }
    }

    /// # Safety
    /// As [`Strip::multiply`], for panels of this set's whole width.
    pub(super) unsafe fn multiply(self, strip: &Strip) {
        // SAFETY: As the caller promised.
        unsafe {
            match self {
                #[cfg(target_arch = "x86_64")]
                Self::Avx512(set) => strip.multiply_spans(set.simd, set),
                Self::Portable => strip.multiply_spans(pulp::Scalar128b, Widening),
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Widening;

impl<S: Vectors> Multiplier<S> for Widening {
    // It need not be fast, and there are hundreds of uses.
    #[inline(never)]
    fn multiply_add(self, simd: S, a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s {
        let widened = |mut pairs: S::f32s, shift: u32| {
            let lanes: &mut [u32] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut pairs));
            lanes.iter_mut().for_each(|lane| *lane = *lane >> shift << 16);
            pairs
        };
        [16, 0].into_iter().fold(sum, |sum, shift| simd.fma(widened(a, shift), widened(b, shift), sum))
    }
}

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::arch::x86_64::{__m512, __m512bh, _mm512_cvtne2ps_pbh, _mm512_dpbf16_ps};
    use std::mem::transmute;

    use pulp::x86::V4;
    use pulp::{cast, f32x16};

    use super::{Multiplier, Vectors};

    /// The proof that the CPU has AVX-512 BF16.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Bf16 {
        pub(super) simd: V4,
    }

    #[target_feature(
        enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512bf16,bmi1,bmi2,lzcnt,popcnt"
    )]
    fn compiled_for_bf16(body: impl FnOnce()) {
        body();
    }

    impl Bf16 {
        pub(super) fn new(simd: V4) -> Option<Self> {
            is_x86_feature_detected!("avx512bf16").then_some(Self { simd })
        }

        #[inline(always)]
        fn round_vectors(self, first: f32x16, second: f32x16) -> f32x16 {
            // SAFETY: `self` proves the feature, and both types are 64 plain bytes.
            cast(unsafe { transmute::<__m512bh, __m512>(_mm512_cvtne2ps_pbh(cast(second), cast(first))) })
        }

        pub(super) fn round(self, values: &[f32], out: &mut [f32]) {
            let ((values, rest), (out, last), simd) =
                (values.as_chunks::<32>(), out.as_chunks_mut::<16>(), self.simd);
            self.enable(
                simd,
                #[inline(always)]
                || {
                    for (out, &values) in out.iter_mut().zip(values) {
                        let [first, second] = cast(values);
                        *out = cast(self.round_vectors(first, second));
                    }
                    if !rest.is_empty() {
                        let (first, second) = rest.split_at(rest.len().min(16));
                        simd.store_first(
                            last,
                            self.round_vectors(simd.load_first(first), simd.load_first(second)),
                        );
                    }
                },
            );
        }
    }

    impl Multiplier<V4> for Bf16 {
        #[inline(always)]
        fn enable(self, _: V4, body: impl FnOnce()) {
            // SAFETY: `self` proves BF16, and its `V4` the other features.
            unsafe { compiled_for_bf16(body) }
        }

        #[inline(always)]
        fn multiply_add(self, _: V4, a: f32x16, b: f32x16, sum: f32x16) -> f32x16 {
            // SAFETY: `self` proves the feature, and both types are 64 plain bytes.
            cast(unsafe {
                _mm512_dpbf16_ps(
                    cast(sum),
                    transmute::<f32x16, __m512bh>(a),
                    transmute::<f32x16, __m512bh>(b),
                )
            })
        }
    }
}
