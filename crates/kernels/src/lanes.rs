//! Several `f32` vectors that are computed on together, with arithmetic as operators.
//!
//! Giving each operation to `N` vectors in turn keeps the processor busy through long dependent chains.
//! Everything here must be inlined into a [`vectorized!`](crate::isa::vectorized) body.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

use crate::isa::Vectors;

#[derive(Clone, Copy)]
pub struct Lanes<S: Vectors, const N: usize> {
    simd: S,
    vectors: [S::f32s; N],
}

/// The result of a comparison.
#[derive(Clone, Copy)]
pub struct Mask<S: Vectors, const N: usize>([S::m32s; N]);

/// `[$body; N]` with `$i` as the index. `array::from_fn` is not always inlined.
macro_rules! each {
    ($i:ident => $body:expr) => {{
        let mut results = [bytemuck::Zeroable::zeroed(); N];
        for $i in 0..N {
            results[$i] = $body;
        }
        results
    }};
}

/// A right-hand side: lanes, or one value for all of them.
pub trait Operand<S: Vectors, const N: usize> {
    fn vectors(self, simd: S) -> [S::f32s; N];
}

impl<S: Vectors, const N: usize> Operand<S, N> for Lanes<S, N> {
    #[inline(always)]
    fn vectors(self, _: S) -> [S::f32s; N] {
        self.vectors
    }
}

impl<S: Vectors, const N: usize> Operand<S, N> for f32 {
    #[inline(always)]
    fn vectors(self, simd: S) -> [S::f32s; N] {
        [simd.splat_f32s(self); N]
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $operation:ident),*) => {$(
        impl<S: Vectors, const N: usize, T: Operand<S, N>> $trait<T> for Lanes<S, N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                let other = other.vectors(self.simd);
                Self { vectors: each!(i => self.simd.$operation(self.vectors[i], other[i])), ..self }
            }
        }
    )*};
}

operators!(Add add add_f32s, Sub sub sub_f32s, Mul mul mul_f32s, Div div div_f32s);
operators!(BitAnd bitand and_f32s, BitOr bitor or_f32s, BitXor bitxor xor_f32s);

macro_rules! comparisons {
    ($($method:ident $operation:ident),*) => {$(
        #[inline(always)]
        pub fn $method(self, other: impl Operand<S, N>) -> Mask<S, N> {
            let other = other.vectors(self.simd);
            Mask(each!(i => self.simd.$operation(self.vectors[i], other[i])))
        }
    )*};
}

/// Operations on each lane's bits as an unsigned integer.
macro_rules! integer_operations {
    ($($method:ident $operation:ident),*) => {$(
        #[inline(always)]
        pub fn $method(self, amount: u32) -> Self {
            let (simd, amount) = (self.simd, self.simd.splat_u32s(amount));
            let bits = each!(i => simd.$operation(simd.transmute_u32s_f32s(self.vectors[i]), amount));
            Self { simd, vectors: each!(i => simd.transmute_f32s_u32s(bits[i])) }
        }
    )*};
}

impl<S: Vectors, const N: usize> Lanes<S, N> {
    pub const LEN: usize = N * S::LANES;

    #[inline(always)]
    pub fn splat(simd: S, value: f32) -> Self {
        Self { simd, vectors: value.vectors(simd) }
    }

    /// As [`Self::splat`], with the instruction set of `self`.
    #[inline(always)]
    pub fn filled(self, value: f32) -> Self {
        Self::splat(self.simd, value)
    }

    /// Loads `LEN` values or, if `N` is 1 and `len` is less, that many and then zeros.
    ///
    /// # Safety
    /// Those values must be readable.
    #[inline(always)]
    pub unsafe fn read(simd: S, source: *const f32, len: usize) -> Self {
        // SAFETY: The caller vouches for the memory.
        unsafe {
            if N == 1 && len < S::LANES {
                Self { simd, vectors: [simd.load_first(std::slice::from_raw_parts(source, len)); N] }
            } else {
                Self { simd, vectors: each!(i => source.cast::<S::f32s>().add(i).read_unaligned()) }
            }
        }
    }

    /// The inverse of [`Self::read`].
    ///
    /// # Safety
    /// The values must be writable.
    #[inline(always)]
    pub unsafe fn write(self, target: *mut f32, len: usize) {
        // SAFETY: The caller vouches for the memory.
        unsafe {
            if N == 1 && len < S::LANES {
                self.simd.store_first(std::slice::from_raw_parts_mut(target, len), self.vectors[0]);
            } else {
                for i in 0..N {
                    target.cast::<S::f32s>().add(i).write_unaligned(self.vectors[i]);
                }
            }
        }
    }

    /// As [`Self::read`], from the start of a slice.
    #[inline(always)]
    pub fn load(simd: S, values: &[f32]) -> Self {
        assert!(N == 1 || values.len() >= Self::LEN);
        // SAFETY: The slice is long enough, or only its length is read.
        unsafe { Self::read(simd, values.as_ptr(), values.len()) }
    }

    #[inline(always)]
    pub fn store(self, out: &mut [f32]) {
        assert!(N == 1 || out.len() >= Self::LEN);
        // SAFETY: The slice is long enough, or only its length is written.
        unsafe { self.write(out.as_mut_ptr(), out.len()) }
    }

    #[inline(always)]
    pub fn vector(self, index: usize) -> Lanes<S, 1> {
        Lanes { simd: self.simd, vectors: [self.vectors[index]] }
    }

    comparisons!(equal equal_f32s, less less_than_f32s, less_equal less_than_or_equal_f32s);
    comparisons!(greater greater_than_f32s, greater_equal greater_than_or_equal_f32s);
    integer_operations!(add_bits add_u32s, shift_left wrapping_dyn_shl_u32s, shift_right wrapping_dyn_shr_u32s);

    /// `self * factor + term`, rounded once where the instruction set can.
    #[inline(always)]
    pub fn mul_add(self, factor: impl Operand<S, N>, term: impl Operand<S, N>) -> Self {
        let (factor, term) = (factor.vectors(self.simd), term.vectors(self.simd));
        Self { vectors: each!(i => self.simd.fma(self.vectors[i], factor[i], term[i])), ..self }
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self { vectors: each!(i => self.simd.sqrt_f32s(self.vectors[i])), ..self }
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        self & f32::from_bits(!0 >> 1)
    }

    /// Replaces the lanes that `mask` selects.
    #[inline(always)]
    pub fn replace(self, mask: Mask<S, N>, other: impl Operand<S, N>) -> Self {
        let other = other.vectors(self.simd);
        Self { vectors: each!(i => self.simd.select_f32s(mask.0[i], other[i], self.vectors[i])), ..self }
    }

    /// Keeps a NaN in `self`, and ignores one in `bound`.
    #[inline(always)]
    pub fn at_least(self, bound: impl Operand<S, N>) -> Self {
        let bound = bound.vectors(self.simd);
        Self { vectors: each!(i => self.simd.at_least(self.vectors[i], bound[i])), ..self }
    }

    #[inline(always)]
    pub fn at_most(self, bound: impl Operand<S, N>) -> Self {
        let bound = bound.vectors(self.simd);
        Self { vectors: each!(i => self.simd.at_most(self.vectors[i], bound[i])), ..self }
    }

    /// NaN if either is.
    #[inline(always)]
    pub fn maximum(self, other: Self) -> Self {
        self.at_least(other).or_nan(other)
    }

    #[inline(always)]
    pub fn minimum(self, other: Self) -> Self {
        self.at_most(other).or_nan(other)
    }

    /// NaN where `other` is. Unlike a blend, this takes only quick operations on every set.
    #[inline(always)]
    fn or_nan(self, other: Self) -> Self {
        self | self.filled(f32::from_bits(!0)).replace(other.equal(other), 0.0)
    }
}

impl<S: Vectors> Lanes<S, 1> {
    /// Selects the lanes from `first` on.
    #[inline(always)]
    pub fn lanes_from(simd: S, first: usize) -> Mask<S, 1> {
        const INDICES: [f32; 16] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        Self::load(simd, &INDICES).greater_equal(first as u8 as f32)
    }

    /// Selects the lanes whose index has the given bit set.
    #[inline(always)]
    pub fn lanes_with_bit(simd: S, bit: usize) -> Mask<S, 1> {
        let mut flags = [0.0; 16];
        for (lane, flag) in flags.iter_mut().enumerate() {
            *flag = f32::from(lane & bit != 0);
        }
        Self::load(simd, &flags).greater(0.0)
    }

    /// Gives each lane `i` the value of lane `i ^ DISTANCE`, which compiles to one shuffle.
    #[inline(always)]
    pub fn exchange<const DISTANCE: usize>(self) -> Self {
        let mut result = self;
        let from: &[f32] = bytemuck::cast_slice(&self.vectors);
        let to: &mut [f32] = bytemuck::cast_slice_mut(&mut result.vectors);
        for lane in 0..S::LANES {
            to[lane] = from[lane ^ DISTANCE];
        }
        result
    }
}
