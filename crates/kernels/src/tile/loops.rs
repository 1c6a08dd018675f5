//! Plain loops, for scalars and for all that `chain` and `math` do not do. Narrow types are widened to get here.

use std::slice;

use num_traits::Zero;
use tensor::{Bool, C64, C128, DType, bf16, dispatch};

use super::Operation::{self, *};
use crate::math::{doubles, halves};
use crate::{Isa, codes};

/// `(isa, operands, target, len)`, which may fail with a reason. All point to `len` aligned elements of the
/// loop's types, and the target overlaps no operand.
pub type Loop = unsafe fn(Isa, [*const u8; 3], *mut u8, usize) -> Result<(), &'static str>;

/// A [`Loop`] from `|operands: Types| -> Type body`. The body may use `?`. A `wide` loop is compiled for each
/// instruction set, and any other only once.
macro_rules! each {
    (@call $isa:ident $call:expr) => {{
        let _ = $isa;
        $call
    }};
    (@call $isa:ident $call:expr, wide) => {
        $isa.run(#[inline(always)] || $call)
    };
    ($($wide:ident)? |$($name:ident: $type:ty),*| -> $result:ty $body:block) => {
        (|isa: Isa, operands: [*const u8; 3], target: *mut u8, len: usize| {
            #[inline(always)]
            fn run($($name: &[$type],)* target: &mut [$result]) -> Result<(), &'static str> {
                for index in 0..target.len() {
                    $(let $name = $name[index];)*
                    target[index] = $body;
                }
                Ok(())
            }
            let [$($name,)* ..] = operands;
            // SAFETY: The contract of `Loop`.
            unsafe {
                each!(@call isa run($(slice::from_raw_parts($name.cast(), len),)* slice::from_raw_parts_mut(target.cast(), len)) $(, $wide)?)
            }
        }) as Loop
    };
}

/// Returns the loop for `$operation` on the type `T` in scope, if it is among those listed.
macro_rules! find {
    ($operation:expr, wide -> $result:ty: $($variant:ident($($name:ident),*) => $body:expr,)*) => {
        match $operation {
            $($variant => return Some(each!(wide |$($name: T),*| -> $result { $body })),)*
            _ => {}
        }
    };
    ($operation:expr, -> $result:ty: $($variant:ident($($name:ident),*) => $body:expr,)*) => {
        match $operation {
            $($variant => return Some(each!(|$($name: T),*| -> $result { $body })),)*
            _ => {}
        }
    };
}

/// The [`Loop`] of a trigonometric function on `T`. The library's goes over the few angles that are too large.
macro_rules! periodic {
    (|$x:ident| $quick:expr, $exact:ident) => {
        |isa, operands, target, len| {
            let quick = each!(wide |$x: T| -> T { let $x = $x as f64; $quick as T });
            // SAFETY: The contract of `Loop`.
            let (angles, results): (&[T], &mut [T]) = unsafe {
                quick(isa, operands, target, len)?;
                (slice::from_raw_parts(operands[0].cast(), len), slice::from_raw_parts_mut(target.cast(), len))
            };
            let is_large = |angle: &T| angle.abs() > doubles::MAX_ANGLE.into();
            if angles.iter().fold(false, |any, angle| any | is_large(angle)) {
                angles.iter().zip(results).filter(|pair| is_large(pair.0)).for_each(|(angle, result)| *result = angle.$exact());
            }
            Ok(())
        }
    };
}

const BY_ZERO: &str = "integer division by zero";

/// Floored quotients or remainders of `i32`, which `f64` has exactly, and in vectors.
unsafe fn floored<const REMAINDER: bool>(
    isa: Isa,
    operands: [*const u8; 3],
    target: *mut u8,
    len: usize,
) -> Result<(), &'static str> {
    #[inline(always)]
    fn quotient(a: i32, b: i32) -> i32 {
        ((f64::from(a) / f64::from(b)).floor() + doubles::ROUNDER).to_bits() as i32
    }
    let divide = match REMAINDER {
        true => each!(wide |a: i32, b: i32| -> i32 { a.wrapping_sub(quotient(a, b).wrapping_mul(b)) }),
        false => each!(wide |a: i32, b: i32| -> i32 { quotient(a, b) }),
    };
    // SAFETY: The contract of `Loop`.
    unsafe {
        if slice::from_raw_parts(operands[1].cast::<i32>(), len).contains(&0) {
            Err(BY_ZERO)
        } else {
            divide(isa, operands, target, len)
        }
    }
}

/// The type that an operation on `dtype` is computed in.
pub fn working_type(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 => DType::F32,
        DType::I8 | DType::U8 | DType::I16 | DType::U16 => DType::I32,
        DType::U32 => DType::U64,
        other => other,
    }
}

/// The loop for an operation on a [`working_type`]. Those that `lower` rewrites into others have none.
pub fn for_operation(operation: Operation, dtype: DType) -> Option<Loop> {
    dispatch!(dtype, [i32, i64, f64], T => {
        find!(operation, wide -> Bool: Equal(a, b) => (a == b).into(), NotEqual(a, b) => (a != b).into(),);
        find!(operation, wide -> Bool: Less(a, b) => (a < b).into(), LessEqual(a, b) => (a <= b).into(),);
    }, _ => {});
    match (operation, dtype) {
        (FloorDiv, DType::I32) => return Some(floored::<false>),
        (FloorMod, DType::I32) => return Some(floored::<true>),
        _ => {}
    }
    dispatch!(dtype, [u64, f32, C64, C128, Bool], T => {
        find!(operation, -> Bool: Equal(a, b) => (a == b).into(), NotEqual(a, b) => (a != b).into(),);
    }, _ => {});
    dispatch!(dtype, [u64, f32], T => {
        find!(operation, -> Bool: Less(a, b) => (a < b).into(), LessEqual(a, b) => (a <= b).into(),);
    }, _ => {});
    dispatch!(dtype, [i32, i64, u64], T => {
        fn nonzero(divisor: T) -> Result<T, &'static str> {
            if divisor == 0 { Err(BY_ZERO) } else { Ok(divisor) }
        }
        find!(operation, -> T:
            Neg(a) => a.wrapping_neg(),
            Abs(a) => a.abs_diff(0) as T,
            Sign(a) => a.cmp(&0) as i8 as T,
            Not(a) => !a,
            Sub(a, b) => a.wrapping_sub(b),
            Div(a, b) => a.wrapping_div(nonzero(b)?),
            Mod(a, b) => a.wrapping_rem(nonzero(b)?),
            FloorDiv(a, b) => a.wrapping_div(nonzero(b)?) - T::from(rounds_up(a.wrapping_rem(b), b)),
            FloorMod(a, b) => floor_mod(a.wrapping_rem(nonzero(b)?), b),
            Pow(a, b) => power(a as u64, b.into())? as T,
            And(a, b) => a & b,
            Or(a, b) => a | b,
            Xor(a, b) => a ^ b,
        );
        find!(operation, wide -> T:
            Add(a, b) => a.wrapping_add(b),
            Mul(a, b) => a.wrapping_mul(b),
            Maximum(a, b) => a.max(b),
            Minimum(a, b) => a.min(b),
            ShiftLeft(a, b) => a.wrapping_shl(b as u32),
            ShiftRight(a, b) => a.wrapping_shr(b as u32),
        );
    }, _ => {});
    dispatch!(dtype, [f32, f64, C64, C128], T => {
        find!(operation, -> T: Neg(a) => -a, Add(a, b) => a + b, Sub(a, b) => a - b, Mul(a, b) => a * b,);
    }, _ => {});
    dispatch!(dtype, [C64, C128], T => {
        // Scaling keeps the square of the divisor's magnitude in range.
        find!(operation, -> T: Div(a, b) => match b.re.abs().max(b.im.abs()) {
            0.0 => a / 0.0,
            scale => a / scale / (b / scale),
        },);
    }, _ => {});
    dispatch!(dtype, [f32, f64], T => {
        find!(operation, -> Bool: IsInf(a) => a.is_infinite().into(), IsFinite(a) => a.is_finite().into(),);
        find!(operation, -> T:
            Abs(a) => a.abs(),
            Floor(a) => a.floor(),
            Ceil(a) => a.ceil(),
            Round(a) => a.round_ties_even(),
            Sign(a) => if a == 0.0 { 0.0 } else { a.signum() },
            Sinh(a) => a.sinh(),
            Cosh(a) => a.cosh(),
            Asinh(a) => libm::Libm::<T>::asinh(a),
            Acosh(a) => if a < 1.0 { T::NAN } else { libm::Libm::<T>::acosh(a) },
            Atanh(a) => libm::Libm::<T>::atanh(a),
            Mod(a, b) => a % b,
            FloorMod(a, b) => floor_mod(a % b, b),
            Pow(a, b) => a.powf(b),
        );
        find!(operation, wide -> T:
            Sqrt(a) => a.sqrt(),
            Div(a, b) => a / b,
            Maximum(a, b) => if (a < b) | b.is_nan() { b } else { a },
            Minimum(a, b) => if (a > b) | b.is_nan() { b } else { a },
        );
        match operation {
            Sin => return Some(periodic!(|x| doubles::sin_cos(x).0, sin)),
            Cos => return Some(periodic!(|x| doubles::sin_cos(x).1, cos)),
            Tan => return Some(periodic!(|x| doubles::sin_cos(x).0 / doubles::sin_cos(x).1, tan)),
            _ => {}
        }
    }, _ => {});
    dispatch!(dtype, [f32], T => {
        find!(operation, wide -> T:
            Atan(a) => doubles::angle(a.into(), 1.0),
            Atan2(a, b) => doubles::angle(a.into(), b.into()),
        );
    }, _ => {});
    dispatch!(dtype, [f64], T => {
        find!(operation, wide -> T:
            Exp(a) => doubles::exp(a),
            Log(a) => doubles::log(a),
            Tanh(a) => doubles::tanh(a),
            Sigmoid(a) => 1.0 / (1.0 + doubles::exp(-a)),
        );
        find!(operation, -> T:
            Asin(a) => a.asin(),
            Acos(a) => a.acos(),
            Atan(a) => a.atan(),
            Atan2(a, b) => a.atan2(b),
            Expm1(a) => a.exp_m1(),
            Log1p(a) => a.ln_1p(),
            Erf(a) => libm::erf(a),
            Erfc(a) => libm::erfc(a),
        );
    }, _ => {});
    dispatch!(dtype, [Bool], T => {
        find!(operation, -> T:
            Not(a) => (!a.get()).into(),
            And(a, b) => (a.get() & b.get()).into(),
            Or(a, b) => (a.get() | b.get()).into(),
            Xor(a, b) => (a != b).into(),
        );
    }, _ => {});
    None
}

/// Whether truncating division, which left this remainder, gave more than the floor.
fn rounds_up<T: Zero + PartialOrd>(remainder: T, divisor: T) -> bool {
    !remainder.is_zero() && (remainder < T::zero()) != (divisor < T::zero())
}

fn floor_mod<T: Zero + PartialOrd + Copy>(remainder: T, divisor: T) -> T {
    if rounds_up(remainder, divisor) { remainder + divisor } else { remainder }
}

fn power(mut base: u64, exponent: i128) -> Result<u64, &'static str> {
    let mut exponent =
        u64::try_from(exponent).or(Err("integers to negative integer powers are not allowed"))?;
    let mut result = 1_u64;
    while exponent > 0 {
        result = if exponent & 1 == 1 { result.wrapping_mul(base) } else { result };
        (base, exponent) = (base.wrapping_mul(base), exponent >> 1);
    }
    Ok(result)
}

pub fn select(element_size: usize) -> Loop {
    macro_rules! of {
        ($type:ty) => {
            each!(|condition: Bool, a: $type, b: $type| -> $type { if condition.get() { a } else { b } })
        };
    }
    match element_size {
        1 => of!(u8),
        2 => of!(u16),
        4 => of!(u32),
        8 => of!([u32; 2]),
        _ => of!([u64; 2]),
    }
}

/// A mask has 32 equal bits for each boolean, so that vector code can select with it.
pub const BOOL_TO_MASK: Loop = each!(wide |a: Bool| -> i32 { -i32::from(a.get()) });
pub const MASK_TO_BOOL: Loop = each!(wide |a: i32| -> Bool { (a != 0).into() });

/// The type that a cast must first go to, if it has no loop of its own.
pub fn cast_stopover(from: DType, to: DType) -> Option<DType> {
    use DType::*;
    match (from, to) {
        (F16 | BF16 | C64, F32) | (F32, F16 | BF16 | C64) | (C128, F64 | C64) | (F64 | C64, C128) => None,
        (F16 | BF16 | C64, _) => Some(F32),
        (C128, _) | (_, C128) => Some(F64),
        (_, F16 | BF16 | C64) => Some(F32),
        _ => None,
    }
}

unsafe fn widen<const SIGNED: bool>(
    isa: Isa,
    [source, ..]: [*const u8; 3],
    target: *mut u8,
    len: usize,
) -> Result<(), &'static str> {
    // SAFETY: The contract of `Loop`.
    unsafe {
        codes::widen(
            isa,
            slice::from_raw_parts(source, len),
            SIGNED,
            0,
            slice::from_raw_parts_mut(target.cast(), len),
        )
    };
    Ok(())
}

unsafe fn narrow<const SIGNED: bool>(
    isa: Isa,
    [source, ..]: [*const u8; 3],
    target: *mut u8,
    len: usize,
) -> Result<(), &'static str> {
    // SAFETY: The contract of `Loop`.
    unsafe {
        codes::narrow(
            isa,
            slice::from_raw_parts(source.cast(), len),
            SIGNED,
            slice::from_raw_parts_mut(target, len),
        )
    };
    Ok(())
}

/// The loop for a cast that has no [`cast_stopover`].
pub fn cast(from: DType, to: DType) -> Option<Loop> {
    macro_rules! to_any {
        ($source:ty, |$a:ident| $value:expr) => {
            dispatch!(to, [i8, i16, i32, i64, u8, u16, u32, u64, f32, f64],
                T => each!(|$a: $source| -> T { $value as T }),
                _ => (to == DType::Bool).then_some(each!(|$a: $source| -> Bool { (!$value.is_zero()).into() }))?)
        };
    }
    Some(match (from, to) {
        (DType::I8, DType::F32) => widen::<true>,
        (DType::U8, DType::F32) => widen::<false>,
        (DType::F32, DType::I8) => narrow::<true>,
        (DType::F32, DType::U8) => narrow::<false>,
        (DType::I64, DType::F32) => each!(wide |a: i64| -> f32 { a as f32 }),
        (DType::U8, DType::I32) => each!(wide |a: u8| -> i32 { a.into() }),
        (DType::I32, DType::U8) => each!(wide |a: i32| -> u8 { a as u8 }),
        (DType::Bool, DType::F32) => each!(wide |a: Bool| -> f32 { u8::from(a.get()).into() }),
        (DType::F16, DType::F32) => each!(wide |a: u16| -> f32 { halves::widen(a) }),
        (DType::F32, DType::F16) => each!(wide |a: f32| -> u16 { halves::narrow(a) }),
        (DType::BF16, DType::F32) => each!(|a: u16| -> u32 { u32::from(a) << 16 }),
        (DType::F32, DType::BF16) => each!(|a: f32| -> bf16 { bf16::from_f32(a) }),
        (DType::C64, DType::F32) => each!(|a: C64| -> f32 { a.re }),
        (DType::C128, DType::F64) => each!(|a: C128| -> f64 { a.re }),
        (DType::F32, DType::C64) => each!(|a: f32| -> C64 { a.into() }),
        (DType::F64, DType::C128) => each!(|a: f64| -> C128 { a.into() }),
        (DType::C64, DType::C128) => each!(|a: C64| -> C128 { C128::new(a.re.into(), a.im.into()) }),
        (DType::C128, DType::C64) => each!(|a: C128| -> C64 { C64::new(a.re as f32, a.im as f32) }),
        (DType::F32, DType::F64) => each!(wide |a: f32| -> f64 { a.into() }),
        (DType::F64, DType::F32) => each!(wide |a: f64| -> f32 { a as f32 }),
        (DType::F32 | DType::F64, _) => dispatch!(from, [f32, f64], F => {
            /// x86 gives the lowest integer for all that is out of range.
            macro_rules! truncate {
                ($a:expr, $type:ty) => {
                    // SAFETY: The value is finite and in range.
                    unsafe { (if $a.abs() < -(<$type>::MIN as F) { $a } else { <$type>::MIN as F }).to_int_unchecked::<$type>() }
                };
            }
            match to {
                DType::Bool => each!(|a: F| -> Bool { (a != 0.0).into() }),
                DType::I32 => each!(|a: F| -> i32 { truncate!(a, i32) }),
                DType::I64 => each!(|a: F| -> i64 { truncate!(a, i64) }),
                DType::U32 => each!(|a: F| -> u32 { truncate!(a, i64) as u32 }),
                DType::U64 => each!(|a: F| -> u64 {
                    if (0.0..u64::MAX as F).contains(&a) { a as u64 } else { truncate!(a, i64) as u64 }
                }),
                _ => dispatch!(to, [i8, u8, i16, u16],
                    T => each!(|a: F| -> T { truncate!(a, i32).clamp(T::MIN.into(), T::MAX.into()) as T }),
                    _ => return None),
            }
        }, _ => return None),
        (DType::Bool, _) => to_any!(Bool, |a| u8::from(a.get())),
        _ => dispatch!(from, integers, I => to_any!(I, |a| a), _ => return None),
    })
}
