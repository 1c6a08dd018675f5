//! Plain loops, compiled once, for scalars and for all that has no vector code. Narrow types are widened to get here.

use std::slice;

use half::slice::HalfFloatSliceExt;
use num_traits::Zero;
use tensor::{Bool, C64, C128, DType, bf16, dispatch, f16};

use super::Operation::{self, *};
use crate::codes;

/// `(operands, target, len)`, which may fail with a reason. All point to `len` aligned elements of the
/// loop's types, and the target overlaps no operand.
pub type Loop = unsafe fn([*const u8; 3], *mut u8, usize) -> Result<(), &'static str>;

/// A [`Loop`] from `|operands: Types| -> Type body`. The body may use `?`.
macro_rules! each {
    (|$($name:ident: $type:ty),*| -> $result:ty $body:block) => {
        (|operands: [*const u8; 3], target: *mut u8, len: usize| {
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
            unsafe { run($(slice::from_raw_parts($name.cast(), len),)* slice::from_raw_parts_mut(target.cast(), len)) }
        }) as Loop
    };
}

/// Returns the loop for `$operation` on the type `T` in scope, if it is among those listed.
macro_rules! find {
    ($operation:expr, -> $result:ty: $($variant:ident($($name:ident),*) => $body:expr,)*) => {
        match $operation {
            $($variant => return Some(each!(|$($name: T),*| -> $result { $body })),)*
            _ => {}
        }
    };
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
    const BY_ZERO: &str = "integer division by zero";
    dispatch!(dtype, [i32, i64, u64, f32, f64, C64, C128, Bool], T => {
        find!(operation, -> Bool: Equal(a, b) => (a == b).into(), NotEqual(a, b) => (a != b).into(),);
    }, _ => {});
    dispatch!(dtype, [i32, i64, u64, f32, f64], T => {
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
            Add(a, b) => a.wrapping_add(b),
            Sub(a, b) => a.wrapping_sub(b),
            Mul(a, b) => a.wrapping_mul(b),
            Div(a, b) => a.wrapping_div(nonzero(b)?),
            Mod(a, b) => a.wrapping_rem(nonzero(b)?),
            FloorDiv(a, b) => a.wrapping_div(nonzero(b)?) - T::from(rounds_up(a.wrapping_rem(b), b)),
            FloorMod(a, b) => floor_mod(a.wrapping_rem(nonzero(b)?), b),
            Pow(a, b) => power(a as u64, b.into())? as T,
            Maximum(a, b) => a.max(b),
            Minimum(a, b) => a.min(b),
            And(a, b) => a & b,
            Or(a, b) => a | b,
            Xor(a, b) => a ^ b,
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
            Sqrt(a) => a.sqrt(),
            Floor(a) => a.floor(),
            Ceil(a) => a.ceil(),
            Round(a) => a.round_ties_even(),
            Div(a, b) => a / b,
            Maximum(a, b) => if a < b || b.is_nan() { b } else { a },
            Minimum(a, b) => if a > b || b.is_nan() { b } else { a },
            Sign(a) => if a == 0.0 { 0.0 } else { a.signum() },
            Sin(a) => a.sin(),
            Cos(a) => a.cos(),
            Tan(a) => a.tan(),
            Asin(a) => a.asin(),
            Acos(a) => a.acos(),
            Atan(a) => a.atan(),
            Sinh(a) => a.sinh(),
            Cosh(a) => a.cosh(),
            Asinh(a) => libm::Libm::<T>::asinh(a),
            Acosh(a) => if a < 1.0 { T::NAN } else { libm::Libm::<T>::acosh(a) },
            Atanh(a) => libm::Libm::<T>::atanh(a),
            Mod(a, b) => a % b,
            FloorMod(a, b) => floor_mod(a % b, b),
            Pow(a, b) => a.powf(b),
            Atan2(a, b) => a.atan2(b),
        );
    }, _ => {});
    dispatch!(dtype, [f64], T => {
        find!(operation, -> T:
            Exp(a) => a.exp(),
            Expm1(a) => a.exp_m1(),
            Log(a) => a.ln(),
            Log1p(a) => a.ln_1p(),
            Tanh(a) => a.tanh(),
            Sigmoid(a) => 1.0 / (1.0 + (-a).exp()),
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
pub const BOOL_TO_MASK: Loop = each!(|a: Bool| -> i32 { -i32::from(a.get()) });
pub const MASK_TO_BOOL: Loop = each!(|a: i32| -> Bool { (a != 0).into() });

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

/// As a [`Loop`] with one operand, in the vector code of an instruction set.
pub type Conversion = unsafe fn(crate::Isa, *const u8, *mut u8, usize);

/// The casts that quantized models and images are made of.
pub fn conversion(from: DType, to: DType) -> Option<Conversion> {
    unsafe fn widen<const SIGNED: bool>(isa: crate::Isa, source: *const u8, target: *mut u8, len: usize) {
        // SAFETY: The contract of `Loop`.
        unsafe {
            codes::widen(
                isa,
                slice::from_raw_parts(source, len),
                SIGNED,
                0,
                slice::from_raw_parts_mut(target.cast(), len),
            )
        }
    }
    unsafe fn narrow<const SIGNED: bool>(isa: crate::Isa, source: *const u8, target: *mut u8, len: usize) {
        // SAFETY: The contract of `Loop`.
        unsafe {
            codes::narrow(
                isa,
                slice::from_raw_parts(source.cast(), len),
                SIGNED,
                slice::from_raw_parts_mut(target, len),
            )
        }
    }
    match (from, to) {
        (DType::I8, DType::F32) => Some(widen::<true>),
        (DType::U8, DType::F32) => Some(widen::<false>),
        (DType::F32, DType::I8) => Some(narrow::<true>),
        (DType::F32, DType::U8) => Some(narrow::<false>),
        _ => None,
    }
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
        (DType::F16, DType::F32) => |[source, ..], target, len| {
            // SAFETY: The contract of `Loop`.
            unsafe {
                slice::from_raw_parts(source.cast::<f16>(), len)
                    .convert_to_f32_slice(slice::from_raw_parts_mut(target.cast(), len))
            };
            Ok(())
        },
        (DType::F32, DType::F16) => |[source, ..], target, len| {
            // SAFETY: The contract of `Loop`.
            unsafe {
                slice::from_raw_parts_mut(target.cast::<f16>(), len)
                    .convert_from_f32_slice(slice::from_raw_parts(source.cast(), len))
            };
            Ok(())
        },
        (DType::BF16, DType::F32) => each!(|a: u16| -> u32 { u32::from(a) << 16 }),
        (DType::F32, DType::BF16) => each!(|a: f32| -> bf16 { bf16::from_f32(a) }),
        (DType::C64, DType::F32) => each!(|a: C64| -> f32 { a.re }),
        (DType::C128, DType::F64) => each!(|a: C128| -> f64 { a.re }),
        (DType::F32, DType::C64) => each!(|a: f32| -> C64 { a.into() }),
        (DType::F64, DType::C128) => each!(|a: f64| -> C128 { a.into() }),
        (DType::C64, DType::C128) => each!(|a: C64| -> C128 { C128::new(a.re.into(), a.im.into()) }),
        (DType::C128, DType::C64) => each!(|a: C128| -> C64 { C64::new(a.re as f32, a.im as f32) }),
        (DType::F32, DType::F64) => each!(|a: f32| -> f64 { a.into() }),
        (DType::F64, DType::F32) => each!(|a: f64| -> f32 { a as f32 }),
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
