//! Arithmetic and order on single elements, as TensorFlow's kernels have them.

use std::ops::{Add, Mul};

use num_traits::{AsPrimitive, Bounded, One, Zero};
use tensor::{C64, C128, Element, bf16, f16};

/// Integers wrap.
pub trait Number: Element + Zero + One {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// The divisor of an integer must be a positive whole number.
    fn over(self, divisor: f64) -> Self;
    fn magnitude(self) -> f64;
}

pub trait Real: Number + PartialOrd + Bounded + AsPrimitive<f64> {
    /// No value is below it.
    const LEAST: Self;

    /// Ordered and equal as the values are, unless one is NaN.
    fn ordinal(self) -> u64;

    #[inline]
    fn is_unordered(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// NaN only if both are.
    #[inline]
    fn greater(self, other: Self) -> Self {
        if other > self || self.is_unordered() { other } else { self }
    }

    /// NaN only if both are.
    #[inline]
    fn lesser(self, other: Self) -> Self {
        if other < self || self.is_unordered() { other } else { self }
    }
}

const SIGN: u64 = 1 << 63;

macro_rules! number {
    ($type:ty, $plus:ident, $times:ident, $over:expr, $magnitude:expr) => {
        impl Number for $type {
            #[inline]
            fn plus(self, other: Self) -> Self {
                self.$plus(other)
            }

            #[inline]
            fn times(self, other: Self) -> Self {
                self.$times(other)
            }

            #[inline]
            fn over(self, divisor: f64) -> Self {
                $over(self, divisor)
            }

            #[inline]
            fn magnitude(self) -> f64 {
                $magnitude(self)
            }
        }
    };
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        number!($type, wrapping_add, wrapping_mul,
            |x, by| (i128::from(x) / by as i128) as $type, |x| (x as f64).abs());

        impl Real for $type {
            const LEAST: Self = Self::MIN;

            #[inline]
            fn ordinal(self) -> u64 {
                (i128::from(self) - i128::from(Self::MIN)) as u64
            }
        }
    )*};
}

macro_rules! floats {
    ($($type:ty),*) => {$(
        number!($type, add, mul, |x, by: f64| x / AsPrimitive::<$type>::as_(by), |x| f64::from(x).abs());

        impl Real for $type {
            const LEAST: Self = <$type>::NEG_INFINITY;

            #[inline]
            fn ordinal(self) -> u64 {
                // Adding zero makes a negative zero positive.
                let bits = (f64::from(self) + 0.0).to_bits();
                if bits & SIGN == 0 { bits | SIGN } else { !bits }
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, u8, u16, u32, u64);
floats!(f16, bf16, f32, f64);
number!(C64, add, mul, |z, by| z / by as f32, |z: C64| f64::from(z.norm()));
number!(C128, add, mul, |z, by| z / by, C128::norm);
