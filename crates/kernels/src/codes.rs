//! Eight-bit codes to floats and back.

use std::array;

use crate::isa::{Vectors, vectorized};
use crate::{Isa, Threads};

/// Adding this rounds a small float to the nearest integer, halves to even, which is then in its lowest bits.
pub(crate) const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// The conversions between lanes of 32 bits and bytes.
pub(crate) trait Conversions: pulp::Simd {
    /// Signed integers as floats.
    #[inline(always)]
    fn to_floats(self, integers: Self::u32s) -> Self::f32s {
        map_lanes(integers, |lane| (lane as i32 as f32).to_bits())
    }

    /// Towards zero, for floats that fit.
    #[inline(always)]
    fn truncate(self, floats: Self::f32s) -> Self::u32s {
        map_lanes(floats, |lane| f32::from_bits(lane) as i32 as u32)
    }

    /// As many of the bytes as there are lanes.
    #[inline(always)]
    fn widen(self, bytes: [u8; 16]) -> Self::u32s {
        bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&bytes.map(u32::from))[..size_of::<Self::u32s>()])
    }

    /// The lowest byte of each lane.
    #[inline(always)]
    fn narrow(self, lanes: Self::u32s) -> [u8; 16] {
        let lanes: &[u32] = bytemuck::cast_slice(std::slice::from_ref(&lanes));
        array::from_fn(|lane| lanes.get(lane).map_or(0, |&lane| lane as u8))
    }

    /// Under 16 bytes, and then zeros.
    #[inline(always)]
    fn load_few(self, bytes: &[u8]) -> [u8; 16] {
        let mut all = [0; 16];
        copy_few(bytes, &mut all[..bytes.len()]);
        all
    }

    /// Fills under 16 bytes.
    #[inline(always)]
    fn store_few(self, out: &mut [u8], bytes: [u8; 16]) {
        copy_few(&bytes, out);
    }

    /// The lanes of four vectors, each of which is at most 255, as the bytes of one.
    #[inline(always)]
    fn narrow_four(self, vectors: [Self::u32s; 4]) -> Self::u32s {
        let (mut bytes, lanes): (Self::u32s, &[u32]) =
            (bytemuck::Zeroable::zeroed(), bytemuck::cast_slice(&vectors));
        bytemuck::bytes_of_mut(&mut bytes).iter_mut().zip(lanes).for_each(|(byte, &lane)| *byte = lane as u8);
        bytes
    }

    /// In each lane, the sum of the two products of 16-bit integers.
    #[inline(always)]
    fn half_products(self, a: Self::u32s, mut b: Self::u32s) -> Self::u32s {
        let (half, a): (_, &[u32]) = (
            |word: u32, shift: u32| i32::from((word >> shift) as i16),
            bytemuck::cast_slice(std::slice::from_ref(&a)),
        );
        for (b, &a) in bytemuck::cast_slice_mut::<_, u32>(std::slice::from_mut(&mut b)).iter_mut().zip(a) {
            *b = (half(a, 0) * half(*b, 0)).wrapping_add(half(a, 16) * half(*b, 16)) as u32;
        }
        b
    }
}

#[inline(always)]
fn map_lanes<A: bytemuck::Pod, B: bytemuck::Pod>(mut vector: A, map: impl Fn(u32) -> u32) -> B {
    bytemuck::cast_slice_mut(std::slice::from_mut(&mut vector))
        .iter_mut()
        .for_each(|lane| *lane = map(*lane));
    bytemuck::cast(vector)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use pulp::cast;
    use pulp::x86::{V3, V4};

    #[inline(always)]
    fn first_of_16(count: usize) -> u16 {
        (1 << (count % 16)) - 1
    }

    impl super::Conversions for V4 {
        #[inline(always)]
        fn to_floats(self, integers: Self::u32s) -> Self::f32s {
            cast(self.avx512f._mm512_cvtepi32_ps(cast(integers)))
        }

        #[inline(always)]
        fn truncate(self, floats: Self::f32s) -> Self::u32s {
            cast(self.avx512f._mm512_cvttps_epi32(cast(floats)))
        }

        #[inline(always)]
        fn widen(self, bytes: [u8; 16]) -> Self::u32s {
            cast(self.avx512f._mm512_cvtepu8_epi32(cast(bytes)))
        }

        #[inline(always)]
        fn narrow(self, lanes: Self::u32s) -> [u8; 16] {
            cast(self.avx512f._mm512_cvtepi32_epi8(cast(lanes)))
        }

        #[inline(always)]
        fn load_few(self, bytes: &[u8]) -> [u8; 16] {
            // SAFETY: The mask leaves out all that lies past the slice.
            cast(unsafe {
                self.avx512bw._mm_maskz_loadu_epi8(first_of_16(bytes.len()), bytes.as_ptr().cast())
            })
        }

        #[inline(always)]
        fn store_few(self, out: &mut [u8], bytes: [u8; 16]) {
            // SAFETY: The mask leaves out all that lies past the slice.
            unsafe {
                self.avx512bw._mm_mask_storeu_epi8(
                    out.as_mut_ptr().cast(),
                    first_of_16(out.len()),
                    cast(bytes),
                )
            }
        }

        #[inline(always)]
        fn narrow_four(self, [a, b, c, d]: [Self::u32s; 4]) -> Self::u32s {
            let low = self.avx512bw._mm512_packs_epi32(cast(a), cast(b));
            let bytes =
                self.avx512bw._mm512_packus_epi16(low, self.avx512bw._mm512_packs_epi32(cast(c), cast(d)));
            let order = [0_u32, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15];
            cast(self.avx512f._mm512_permutexvar_epi32(cast(order), bytes))
        }

        #[inline(always)]
        fn half_products(self, a: Self::u32s, b: Self::u32s) -> Self::u32s {
            cast(self.avx512bw._mm512_madd_epi16(cast(a), cast(b)))
        }
    }

    impl super::Conversions for V3 {
        #[inline(always)]
        fn to_floats(self, integers: Self::u32s) -> Self::f32s {
            cast(self.avx._mm256_cvtepi32_ps(cast(integers)))
        }

        #[inline(always)]
        fn truncate(self, floats: Self::f32s) -> Self::u32s {
            cast(self.avx._mm256_cvttps_epi32(cast(floats)))
        }

        #[inline(always)]
        fn widen(self, bytes: [u8; 16]) -> Self::u32s {
            cast(self.avx2._mm256_cvtepu8_epi32(cast(bytes)))
        }

        #[inline(always)]
        fn narrow(self, lanes: Self::u32s) -> [u8; 16] {
            let in_halves = self.avx2._mm256_shuffle_epi8(cast(lanes), cast([0x0c08_0400_u32; 8]));
            let joined = self.avx2._mm256_permutevar8x32_epi32(in_halves, cast([0_u32, 4, 0, 0, 0, 0, 0, 0]));
            cast(self.avx._mm256_castsi256_si128(joined))
        }

        #[inline(always)]
        fn narrow_four(self, [a, b, c, d]: [Self::u32s; 4]) -> Self::u32s {
            let low = self.avx2._mm256_packs_epi32(cast(a), cast(b));
            let bytes = self.avx2._mm256_packus_epi16(low, self.avx2._mm256_packs_epi32(cast(c), cast(d)));
            cast(self.avx2._mm256_permutevar8x32_epi32(bytes, cast([0_u32, 4, 1, 5, 2, 6, 3, 7])))
        }

        #[inline(always)]
        fn half_products(self, a: Self::u32s, b: Self::u32s) -> Self::u32s {
            cast(self.avx2._mm256_madd_epi16(cast(a), cast(b)))
        }
    }
}

#[cfg(target_arch = "aarch64")]
impl Conversions for pulp::aarch64::Neon {}
impl Conversions for pulp::Scalar128b {}
#[cfg(test)]
impl Conversions for pulp::Scalar512b {}

/// A closure takes attributes only as an argument, and vector code must be inlined to get its instruction set.
#[inline(always)]
pub(crate) fn inlined<F>(closure: F) -> F {
    closure
}

/// Stores the lowest byte of as many lanes as fit.
#[inline(always)]
pub(crate) fn store_bytes<S: Vectors>(simd: S, out: &mut [u8], lanes: S::u32s) {
    let bytes = simd.narrow(lanes);
    match out.get_mut(..S::LANES) {
        Some(whole) => whole.copy_from_slice(&bytes[..S::LANES]),
        None => simd.store_few(out, bytes),
    }
}

/// Fills under 16 bytes, in pieces of constant size, because a copy of variable size would call `memcpy`.
#[inline(always)]
fn copy_few(bytes: &[u8], out: &mut [u8]) {
    let mut at = 0;
    for piece in [8, 4, 2, 1] {
        if out.len() & piece != 0 {
            out[at..at + piece].copy_from_slice(&bytes[at..at + piece]);
            at += piece;
        }
    }
}

/// `x as i32`, in a form that is vectorized.
#[inline(always)]
pub fn saturated(x: f32) -> i32 {
    let (lowest, beyond) = (i32::MIN as f32, -(i32::MIN as f32));
    let inside = if x.abs() < beyond {
        x
    } else if x < 0.0 {
        lowest
    } else {
        0.0
    };
    // SAFETY: The value is finite and in range.
    if x >= beyond { i32::MAX } else { unsafe { inside.to_int_unchecked() } }
}

/// As many of the bytes as there are lanes, or all of them and zeros.
#[inline(always)]
pub(crate) fn load_bytes<S: Vectors>(simd: S, bytes: &[u8]) -> S::u32s {
    let mut lanes = [0; 16];
    match bytes.get(..S::LANES) {
        Some(whole) => lanes[..S::LANES].copy_from_slice(whole),
        None => lanes = simd.load_few(bytes),
    }
    simd.widen(lanes)
}

/// What turns a code into an unsigned byte that is as much above the lowest code.
pub(crate) fn sign_flip(is_signed: bool) -> u8 {
    u8::from(is_signed) << 7
}

/// `code - zero`.
pub(crate) fn widen(isa: Isa, bytes: &[u8], is_signed: bool, zero: i32, out: &mut [f32]) {
    #[inline(always)]
    fn run<S: Vectors>(simd: S, bytes: &[u8], flip: u8, zero: i32, out: &mut [f32]) {
        let (flips, zeros) = (simd.splat_u32s(flip.into()), simd.splat_u32s((zero + i32::from(flip)) as u32));
        let (vectors, rest) = S::as_mut_simd_f32s(out);
        for (out, bytes) in vectors.iter_mut().zip(bytes.chunks_exact(S::LANES)) {
            *out = simd.to_floats(simd.sub_u32s(simd.xor_u32s(load_bytes(simd, bytes), flips), zeros));
        }
        for (out, byte) in rest.iter_mut().zip(&bytes[vectors.len() * S::LANES..]) {
            *out = (i32::from(byte ^ flip) - i32::from(flip) - zero) as f32;
        }
    }
    vectorized!(isa, simd => run(simd, bytes, sign_flip(is_signed), zero, out))
}

/// As TensorFlow casts: towards zero, and saturating but for what does not fit 32 bits, which gives the lowest code.
pub(crate) fn narrow(isa: Isa, values: &[f32], is_signed: bool, out: &mut [u8]) {
    #[inline(always)]
    fn run<S: Vectors>(simd: S, values: &[f32], low: f32, out: &mut [u8]) {
        let [low, high, limit] = [low, low + 255.0, -(i32::MIN as f32)].map(
            #[inline(always)]
            |bound| simd.splat_f32s(bound),
        );
        let (vectors, rest) = S::as_simd_f32s(values);
        let (whole, last) = out.split_at_mut(vectors.len() * S::LANES);
        let code = inlined(
            #[inline(always)]
            |x| {
                let clamped = simd.at_most(simd.at_least(x, low), high);
                simd.truncate(simd.select_f32s(simd.less_than_f32s(x, limit), clamped, low))
            },
        );
        for (out, &x) in whole.chunks_exact_mut(S::LANES).zip(vectors) {
            store_bytes(simd, out, code(x));
        }
        store_bytes(simd, last, code(simd.load_first(rest)));
    }
    vectorized!(isa, simd => run(simd, values, -f32::from(sign_flip(is_signed)), out))
}

/// `value = scale * (code - zero)`.
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Scaling {
    pub scale: f32,
    pub zero: i32,
}

impl Scaling {
    /// For signed codes that span a range around zero, and the inverse of the scale. Both round as TensorFlow's hybrid ops do.
    fn of_range(low: f32, high: f32) -> (Self, f32) {
        let (low, high) = (f64::from(low), f64::from(high));
        let (scale, inverse) = (((high - low) / 255.0) as f32, (255.0 / (high - low)) as f32);
        if scale == 0.0 || !inverse.is_finite() {
            return (Self { scale: 1.0, zero: 0 }, 0.0);
        }
        let (low, high) = (low / f64::from(scale), high / f64::from(scale));
        let zero = if 128.0 - low < 127.0 + high { -128.0 - low } else { 127.0 - high };
        (Self { scale, zero: zero.clamp(-128.0, 127.0).round() as i32 }, inverse)
    }
}

/// Gives each of `scalings.len()` rows the signed codes for its own range. One that is not finite gets a scale of NaN.
pub fn quantize_rows(isa: Isa, threads: Threads, values: &[f32], codes: &mut [u8], scalings: &mut [Scaling]) {
    let len = values.len().checked_div(scalings.len()).unwrap_or(0);
    assert!(codes.len() == values.len() && len * scalings.len() == values.len());
    let codes = crate::threads::SharedPointer(codes.as_mut_ptr());
    threads.for_each_chunk(scalings, 1, values.len() / 8, |first, scalings| {
        vectorized!(isa, simd => for (row, scaling) in (first..).zip(scalings) {
            // SAFETY: The row lies in `codes`, and belongs to this task.
            let codes = unsafe { std::slice::from_raw_parts_mut(codes.get().add(row * len), len) };
            *scaling = quantize_row(simd, &values[row * len..][..len], codes);
        })
    });
}

#[inline(always)]
fn quantize_row<S: Vectors>(simd: S, values: &[f32], codes: &mut [u8]) -> Scaling {
    let ((vectors, rest), zero) = (S::as_simd_f32s(values), simd.splat_f32s(0.0));
    let last = simd.load_first(rest);
    let (mut low, mut high, mut poison) =
        (simd.at_most(last, zero), simd.at_least(last, zero), simd.mul_f32s(last, zero));
    for &x in vectors {
        (low, high, poison) =
            (simd.at_most(low, x), simd.at_least(high, x), simd.or_f32s(poison, simd.mul_f32s(x, zero)));
    }
    let (scaling, inverse) = match simd.reduce_sum_f32s(poison).is_nan() {
        true => (Scaling { scale: f32::NAN, zero: 0 }, 0.0),
        false => Scaling::of_range(simd.reduce_min_f32s(low), simd.reduce_max_f32s(high)),
    };
    let [inverse, half, low, high] =
        [inverse, 0.5, (-128 - scaling.zero) as f32, (127 - scaling.zero) as f32].map(
            #[inline(always)]
            |x| simd.splat_f32s(x),
        );
    let code = inlined(
        #[inline(always)]
        |x| {
            let x = simd.at_most(simd.at_least(simd.add_f32s(simd.mul_f32s(x, inverse), half), low), high);
            simd.add_u32s(floor_bits(simd, x), simd.splat_u32s(scaling.zero as u32))
        },
    );
    let (whole, end) = codes.split_at_mut(vectors.len() * S::LANES);
    for (out, &x) in whole.chunks_exact_mut(S::LANES).zip(vectors) {
        store_bytes(simd, out, code(x));
    }
    store_bytes(simd, end, code(last));
    scaling
}

/// The lowest bits of each lane are those of the floor of a small float.
#[inline(always)]
pub(crate) fn floor_bits<S: Vectors>(simd: S, x: S::f32s) -> S::u32s {
    let rounder = simd.splat_f32s(ROUNDER);
    let nearest = simd.add_f32s(x, rounder);
    let is_above = simd.less_than_f32s(x, simd.sub_f32s(nearest, rounder));
    bytemuck::cast(simd.select_f32s(is_above, simd.sub_f32s(nearest, simd.splat_f32s(1.0)), nearest))
}
