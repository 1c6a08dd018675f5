//! Instruction sets, and the way to write a vector kernel once for all of them.
//!
//! A kernel is an `#[inline(always)]` function, generic over [`Vectors`], and [`vectorized!`] compiles a copy
//! of it for each set. All that it calls, closures too, must be inlined into it, or else the vector
//! operations there become function calls. Plain loops in it are auto-vectorized for the set.
//!
//! ```text
//! #[inline(always)]
//! fn square<S: Vectors>(simd: S, values: &mut [f32]) {
//!     for chunk in values.chunks_mut(S::LANES) {
//!         let x = simd.load_first(chunk);
//!         simd.store_first(chunk, simd.mul_f32s(x, x));
//!     }
//! }
//! vectorized!(isa, simd => square(simd, values));
//! ```

use std::{array, env, fmt};

use pulp::Simd;
use tensor::{Result, error};

/// An instruction set that this CPU has.
#[derive(Clone, Copy)]
pub struct Isa(pub(crate) Set);

/// Each variant holds the proof that the CPU has the set.
#[derive(Clone, Copy)]
pub(crate) enum Set {
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
    Portable,
    /// AVX-512's lanes and registers in plain Rust, so that any machine tests that geometry.
    #[cfg(test)]
    Emulated,
}

/// Evaluates `$body` with `$simd` as the [`Vectors`] of an [`Isa`], compiled for that set.
macro_rules! vectorized {
    ($isa:expr, $simd:ident => $body:expr) => {
        $crate::isa::with_vectors!($isa, $simd => $crate::isa::Vectors::enable($simd, #[inline(always)] || $body))
    };
}

/// As [`vectorized!`], but `$body` is ordinary code, which calls [`Vectors::enable`] around its loops.
macro_rules! with_vectors {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa.0 {
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Set::Avx512($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Set::Avx2($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Set::Neon($simd) => $body,
            $crate::isa::Set::Portable => {
                let $simd = pulp::Scalar128b;
                $body
            }
            #[cfg(test)]
            $crate::isa::Set::Emulated => {
                let $simd = pulp::Scalar512b;
                $body
            }
        }
    };
}

pub(crate) use {vectorized, with_vectors};

impl Isa {
    pub const PORTABLE: Self = Self(Set::Portable);

    /// The sets that this CPU has, best first.
    pub fn available() -> Vec<Self> {
        let sets = [
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V4::try_new().map(Set::Avx512),
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V3::try_new().map(Set::Avx2),
            #[cfg(target_arch = "aarch64")]
            pulp::aarch64::Neon::try_new().map(Set::Neon),
            Some(Set::Portable),
            #[cfg(test)]
            Some(Set::Emulated),
        ];
        sets.into_iter().flatten().map(Self).collect()
    }

    /// The set that `FERROFLOW_ISA` names, or else the best one.
    pub fn selected() -> Result<Self> {
        Self::named(env::var_os("FERROFLOW_ISA").unwrap_or_default().to_string_lossy().trim())
    }

    fn named(name: &str) -> Result<Self> {
        let available = Self::available();
        let found = available.iter().find(|isa| name.is_empty() || isa.name().eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| {
            let names: Vec<_> = available.iter().map(|isa| isa.name()).collect();
            error!(
                InvalidArgument,
                "FERROFLOW_ISA is \"{name}\", but this CPU has only: {}",
                names.join(", ")
            )
        })
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Set::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Set::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Set::Neon(_) => "neon",
            Set::Portable => "portable",
            #[cfg(test)]
            Set::Emulated => "emulated",
        }
    }

    /// The number of `f32` values in a vector.
    #[inline]
    pub fn lanes(self) -> usize {
        with_vectors!(self, simd => simd.lanes())
    }

    /// Runs `body`, an `#[inline(always)]` closure of plain code, compiled for this set.
    #[inline(always)]
    pub fn run<R>(self, body: impl FnOnce() -> R) -> R {
        with_vectors!(self, simd => simd.enable(body))
    }

    /// For kernels that have too little side by side to fill wider vectors.
    pub(crate) fn at_most_256_bits(self) -> Self {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Set::Avx512(simd) => Self(Set::Avx2(*simd)),
            #[cfg(test)]
            Set::Emulated => Self::PORTABLE,
            _ => self,
        }
    }
}

impl PartialEq for Isa {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Isa {}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Isa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The operations of [`pulp::Simd`], and replacements for those that are slow on some set.
pub(crate) trait Vectors: Simd + crate::codes::Conversions {
    const LANES: usize = Self::F32_LANES;
    const REGISTERS: usize = Self::REGISTER_COUNT;

    /// Runs `body`, an `#[inline(always)]` closure, in a function compiled for this set.
    #[inline(always)]
    fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    fn lanes(self) -> usize {
        Self::LANES
    }

    /// `a * b + c`, fused where the set can. In portable code, pulp's `mul_add_e_f32s` would call `fmaf`.
    #[inline(always)]
    fn fma(self, a: Self::f32s, b: Self::f32s, c: Self::f32s) -> Self::f32s {
        self.add_f32s(self.mul_f32s(a, b), c)
    }

    /// `low` where `x` is less, and else `x`, also if either is NaN.
    #[inline(always)]
    fn at_least(self, x: Self::f32s, low: Self::f32s) -> Self::f32s {
        self.select_f32s(self.less_than_f32s(x, low), low, x)
    }

    /// `high` where `x` is greater, and else `x`, also if either is NaN.
    #[inline(always)]
    fn at_most(self, x: Self::f32s, high: Self::f32s) -> Self::f32s {
        self.select_f32s(self.less_than_f32s(high, x), high, x)
    }

    /// The upper halves of the 32-bit products.
    #[inline(always)]
    fn mul_high_i16s(self, mut x: Self::i16s, factor: i16) -> Self::i16s {
        for lane in bytemuck::cast_slice_mut::<_, i16>(std::slice::from_mut(&mut x)) {
            *lane = ((i32::from(*lane) * i32::from(factor)) >> 16) as i16;
        }
        x
    }

    /// The first lane of each vector, then the second of each, and so on.
    #[inline(always)]
    fn interleave_i16s(self, vectors: [Self::i16s; 4]) -> [Self::i16s; 4] {
        let (from, mut result): (&[i16], _) = (bytemuck::cast_slice(&vectors), vectors);
        for (index, lane) in bytemuck::cast_slice_mut(&mut result).iter_mut().enumerate() {
            *lane = from[index % 4 * 2 * Self::LANES + index / 4];
        }
        result
    }

    /// A bit for each lane that is not zero.
    #[inline(always)]
    fn nonzero_lanes(self, x: Self::f32s) -> u32 {
        let lanes: &[f32] = bytemuck::cast_slice(std::slice::from_ref(&x));
        lanes.iter().enumerate().fold(0, |bits, (lane, &value)| bits | u32::from(value != 0.0) << lane)
    }

    /// In each 16 bits, adds both products of an unsigned and a signed byte to `sums`, which wrap. The two
    /// products together must fit in an `i16`.
    #[inline(always)]
    fn add_byte_products(self, mut sums: Self::u16s, unsigned: Self::u16s, signed: Self::u16s) -> Self::u16s {
        let operands = [unsigned, signed];
        let (unsigned, signed) = bytemuck::cast_slice::<_, u16>(&operands).split_at(2 * Self::LANES);
        let lanes: &mut [i16] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut sums));
        for (sum, (&a, &b)) in lanes.iter_mut().zip(unsigned.iter().zip(signed)) {
            let (low, high) = ((a & 0xff) as i16 * i16::from(b as i8), (a >> 8) as i16 * (b as i16 >> 8));
            *sum = sum.wrapping_add(low).wrapping_add(high);
        }
        sums
    }

    /// The `i16` in the low or the high half of each lane.
    #[inline(always)]
    fn widen_halves(self, halves: Self::u16s, high: bool) -> Self::f32s {
        let mut vector: Self::f32s = bytemuck::cast(halves);
        for lane in bytemuck::cast_slice_mut::<_, i32>(std::slice::from_mut(&mut vector)) {
            *lane = ((if high { *lane } else { *lane << 16 } >> 16) as f32).to_bits() as i32;
        }
        vector
    }

    /// Starts to fetch a cache line. The address need not be valid.
    #[inline(always)]
    fn prefetch(self, _address: *const f32) {}

    /// Loads up to a vector's worth of `values`. The other lanes are zero.
    #[inline(always)]
    fn load_first(self, values: &[f32]) -> Self::f32s {
        let lanes: [f32; 16] = array::from_fn(|lane| values.get(lane).copied().unwrap_or(0.0));
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&lanes[..Self::LANES]))
    }

    /// Stores as many lanes as fit in `out`.
    #[inline(always)]
    fn store_first(self, out: &mut [f32], vector: Self::f32s) {
        let (mut from, mut to) = (std::ptr::from_ref(&vector).cast::<f32>(), out.as_mut_ptr());
        // Pieces of constant size, because a copy of variable size would call `memcpy`.
        let count = out.len().min(Self::LANES);
        for piece in [16, 8, 4, 2, 1] {
            if piece <= Self::LANES && count & piece != 0 {
                // SAFETY: The pieces add up to `count` values, which both sides have.
                unsafe {
                    to.copy_from_nonoverlapping(from, piece);
                    (from, to) = (from.add(piece), to.add(piece));
                }
            }
        }
    }
}

/// Returns `offset`, but the optimizer cannot tell.
///
/// It otherwise gives each address in an unrolled loop a register of its own, and runs out of them.
#[inline(always)]
pub(crate) fn opaque(offset: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: There is no instruction.
    let offset = unsafe {
        let mut offset = offset;
        std::arch::asm!("/* {} */", inout(reg) offset, options(pure, nomem, nostack, preserves_flags));
        offset
    };
    offset
}

/// The methods that all of the hardware's sets share.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! hardware_methods {
    () => {
        #[inline(always)]
        fn enable<R>(self, body: impl FnOnce() -> R) -> R {
            self.vectorize(body)
        }

        #[inline(always)]
        fn fma(self, a: Self::f32s, b: Self::f32s, c: Self::f32s) -> Self::f32s {
            self.mul_add_f32s(a, b, c)
        }
    };
}

/// The minimum and maximum of x86 return their second operand unless the first one wins.
#[cfg(target_arch = "x86_64")]
macro_rules! x86_methods {
    () => {
        hardware_methods!();

        #[inline(always)]
        fn at_least(self, x: Self::f32s, low: Self::f32s) -> Self::f32s {
            self.max_f32s(low, x)
        }

        #[inline(always)]
        fn at_most(self, x: Self::f32s, high: Self::f32s) -> Self::f32s {
            self.min_f32s(high, x)
        }

        #[inline(always)]
        fn prefetch(self, address: *const f32) {
            use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
            // SAFETY: A prefetch never faults, and every x86-64 CPU has it.
            unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
        }
    };
}

#[cfg(target_arch = "x86_64")]
impl Vectors for pulp::x86::V4 {
    x86_methods!();

    #[inline(always)]
    fn nonzero_lanes(self, x: Self::f32s) -> u32 {
        (!self.equal_f32s(x, self.splat_f32s(0.0)).0).into()
    }

    #[inline(always)]
    fn add_byte_products(self, sums: Self::u16s, unsigned: Self::u16s, signed: Self::u16s) -> Self::u16s {
        let products = self.avx512bw._mm512_maddubs_epi16(pulp::cast(unsigned), pulp::cast(signed));
        self.add_u16s(sums, pulp::cast(products))
    }

    #[inline(always)]
    fn widen_halves(self, halves: Self::u16s, high: bool) -> Self::f32s {
        let lanes = if high { pulp::cast(halves) } else { self.shl_const_i32x16::<16>(pulp::cast(halves)) };
        self.convert_i32x16_to_f32x16(self.shr_const_i32x16::<16>(lanes))
    }

    #[inline(always)]
    fn load_first(self, values: &[f32]) -> Self::f32s {
        let mask = ((1u32 << values.len().min(16)) - 1) as u16;
        // SAFETY: The mask enables only lanes inside the slice.
        pulp::cast(unsafe { self.avx512f._mm512_maskz_loadu_ps(mask, values.as_ptr()) })
    }

    #[inline(always)]
    fn store_first(self, out: &mut [f32], vector: Self::f32s) {
        let mask = ((1u32 << out.len().min(16)) - 1) as u16;
        // SAFETY: The mask enables only lanes inside the slice.
        unsafe { self.avx512f._mm512_mask_storeu_ps(out.as_mut_ptr(), mask, pulp::cast(vector)) }
    }
}

/// Keeps the default `store_first`, because AVX2's masked store takes some 20 cycles on AMD.
#[cfg(target_arch = "x86_64")]
impl Vectors for pulp::x86::V3 {
    x86_methods!();

    #[inline(always)]
    fn nonzero_lanes(self, x: Self::f32s) -> u32 {
        self.avx._mm256_movemask_ps(pulp::cast(self.equal_f32s(x, self.splat_f32s(0.0)))) as u32 ^ 0xff
    }

    #[inline(always)]
    fn add_byte_products(self, sums: Self::u16s, unsigned: Self::u16s, signed: Self::u16s) -> Self::u16s {
        let products = self.avx2._mm256_maddubs_epi16(pulp::cast(unsigned), pulp::cast(signed));
        self.add_u16s(sums, pulp::cast(products))
    }

    #[inline(always)]
    fn widen_halves(self, halves: Self::u16s, high: bool) -> Self::f32s {
        let lanes = if high { pulp::cast(halves) } else { self.shl_const_i32x8::<16>(pulp::cast(halves)) };
        self.convert_i32x8_to_f32x8(self.shr_const_i32x8::<16>(lanes))
    }

    #[inline(always)]
    fn mul_high_i16s(self, x: Self::i16s, factor: i16) -> Self::i16s {
        pulp::cast(self.avx2._mm256_mulhi_epi16(pulp::cast(x), pulp::cast(self.splat_i16s(factor))))
    }

    #[inline(always)]
    fn interleave_i16s(self, vectors: [Self::i16s; 4]) -> [Self::i16s; 4] {
        let (avx2, [a, b, c, d]): (_, [std::arch::x86_64::__m256i; 4]) = (self.avx2, pulp::cast(vectors));
        let (ab0, ab1) = (avx2._mm256_unpacklo_epi16(a, b), avx2._mm256_unpackhi_epi16(a, b));
        let (cd0, cd1) = (avx2._mm256_unpacklo_epi16(c, d), avx2._mm256_unpackhi_epi16(c, d));
        let (a, b) = (avx2._mm256_unpacklo_epi32(ab0, cd0), avx2._mm256_unpackhi_epi32(ab0, cd0));
        let (c, d) = (avx2._mm256_unpacklo_epi32(ab1, cd1), avx2._mm256_unpackhi_epi32(ab1, cd1));
        pulp::cast([
            avx2._mm256_permute2x128_si256::<0x20>(a, b),
            avx2._mm256_permute2x128_si256::<0x20>(c, d),
            avx2._mm256_permute2x128_si256::<0x31>(a, b),
            avx2._mm256_permute2x128_si256::<0x31>(c, d),
        ])
    }

    #[inline(always)]
    fn load_first(self, values: &[f32]) -> Self::f32s {
        let count = self.splat_i32s(values.len().min(8) as i32);
        let mask = self.less_than_i32s(pulp::cast([0, 1, 2, 3, 4, 5, 6, 7]), count);
        // SAFETY: The mask enables only lanes inside the slice.
        pulp::cast(unsafe { self.avx._mm256_maskload_ps(values.as_ptr(), pulp::cast(mask)) })
    }
}

#[cfg(target_arch = "aarch64")]
impl Vectors for pulp::aarch64::Neon {
    hardware_methods!();

    #[inline(always)]
    fn prefetch(self, address: *const f32) {
        // SAFETY: A prefetch never faults, and changes nothing.
        unsafe {
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
        }
    }
}

impl Vectors for pulp::Scalar128b {}

#[cfg(test)]
impl Vectors for pulp::Scalar512b {
    const REGISTERS: usize = 32;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_select_sets() {
        assert_eq!(Isa::named("").unwrap(), Isa::available()[0]);
        assert_eq!(Isa::named("Portable").unwrap(), Isa::PORTABLE);
        let message = Isa::named("sse").unwrap_err().to_string();
        assert!(message.contains("\"sse\"") && message.contains("portable"), "{message}");
    }

    #[test]
    fn partial_vectors_stay_inside_their_slices() {
        for (isa, count) in
            Isa::available().into_iter().flat_map(|isa| (0..20).map(move |count| (isa, count)))
        {
            let (mut loaded, mut stored) = ([9.0; 20], [0.0; 20]);
            vectorized!(isa, simd => {
                simd.store_first(&mut loaded, simd.load_first(&[1.0; 20][..count]));
                simd.store_first(&mut stored[..count], simd.splat_f32s(1.0));
            });
            let expected: [f32; 20] = array::from_fn(|lane| f32::from(lane < count.min(isa.lanes())));
            assert_eq!(stored, expected, "{isa}");
            assert_eq!(loaded[..isa.lanes()], expected[..isa.lanes()], "{isa}");
        }
    }
}
