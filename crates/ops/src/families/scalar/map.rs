//! The primitive that calls a plain function for each element, and the functions' names.

use std::cmp::Ordering;

use kernels::Isa;
use runtime::{Frame, Kernel};
use smallvec::SmallVec;
use tensor::{C128, DType, Element, Result, Shape, Tensor, bail, bf16, ensure, f16};

use super::{bessel, complex, gamma, integrals};
use crate::families::repeat::broadcast;
use crate::{Bind, Dim, Dims, Extent, Fact, Primitive};

/// A function of up to three operands, which ignores the rest.
pub type Function<T> = fn([T; 3]) -> T;

/// A form of a function of one operand that is vectorized. It gives NaN where the plain one must step in.
type Quick<T> = fn(Isa, &[T], &mut [T]);

macro_rules! quick {
    ($function:path) => {
        |isa, operands, out| {
            isa.run(
                #[inline(always)]
                || {
                    for (slot, &x) in out.iter_mut().zip(operands) {
                        *slot = $function(x);
                    }
                },
            )
        }
    };
}

op! {
    /// A function of `float64`, `complex128` or `int64` operands, with NumPy's broadcasting.
    primitive ff.MapElements(operands: [T; N]) -> (result: T);
    attrs { function: String }
}

impl Primitive for MapElements {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let widen = |shape: Dims, fact: &&Fact| Dim::broadcast_shapes(&shape, fact.dims()?).ok();
        results[0].set_shape(operands.iter().try_fold(Dims::new(), widen)?)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let (name, types) = (self.function.as_str(), cx.operand_types);
        ensure!((1..=3).contains(&types.len()), "{name} cannot have {} operands", types.len());
        let is_unary = types.len() == 1;
        let quick_real: Option<Quick<f64>> = match name {
            "lgamma" if is_unary => Some(quick!(gamma::quick_lgamma)),
            "digamma" if is_unary => Some(quick!(gamma::quick_digamma)),
            _ => None,
        };
        let quick_complex = (name == "exp" && is_unary).then_some::<Quick<C128>>(quick!(complex::quick_exp));
        let kernel = match types[0] {
            DType::F64 => real(name).map(|function| kernel(cx, function, quick_real, 40)),
            DType::C128 => complex::function(name).map(|function| kernel(cx, function, quick_complex, 40)),
            DType::I64 => integer(name).map(|function| kernel(cx, function, None, 2)),
            _ => None,
        };
        let Some(kernel) = kernel else { bail!("{name} does not take {}", types[0]) };
        Ok(kernel)
    }
}

/// `nanos` is the rough time for one element.
fn kernel<T: Element + PartialEq>(
    &Bind { isa, .. }: &Bind,
    function: Function<T>,
    quick: Option<Quick<T>>,
    nanos: usize,
) -> Kernel {
    Kernel::new(move |frame: &mut Frame| {
        let inputs = frame.inputs(0..frame.input_count());
        let shape =
            inputs.iter().try_fold(Shape::new(), |shape, x| usize::broadcast_shapes(&shape, x.shape()))?;
        let mut out = frame.allocate(T::DTYPE, &shape)?;
        let spread =
            |x: &Tensor| if x.len() == 1 { Ok(x.clone()) } else { broadcast(frame, isa, x.clone(), &shape) };
        let inputs = inputs.into_iter().map(spread).collect::<Result<SmallVec<[_; 3]>>>()?;
        let values = |index: usize| inputs.get(index).unwrap_or(&inputs[0]).values::<T>();
        let (operands, nanos) = ([values(0)?, values(1)?, values(2)?], out.len() * nanos);
        frame.threads.for_each_chunk(out.values_mut()?, 1, nanos, |first, out| {
            if let Some(quick) = quick {
                quick(isa, &operands[0][first..], out);
            }
            #[expect(clippy::eq_op, reason = "it finds NaN in any type")]
            for (index, slot) in (first..).zip(out).filter(|(_, slot)| quick.is_none() || **slot != **slot) {
                *slot = function(operands.map(|values| values[index.min(values.len() - 1)]));
            }
        });
        frame.finish(out)
    })
}

/// Keeps the leading `digits` bits of the significand.
pub fn truncated(x: f64, digits: u32) -> f64 {
    if x.is_nan() { x } else { f64::from_bits(x.to_bits() & (u64::MAX << (f64::MANTISSA_DIGITS - digits))) }
}

/// For the functions whose limit at infinity TensorFlow does not give.
fn nan_if_infinite(x: f64) -> f64 {
    if x.is_infinite() { f64::NAN } else { x }
}

/// `nextafter` in a type of 16 bits, in which `x` has these `bits`.
fn next_half(x: f64, toward: f64, bits: u16, widen: fn(u16) -> f64) -> f64 {
    match x.partial_cmp(&toward) {
        None => f64::NAN,
        Some(Ordering::Equal) => toward,
        _ if x == 0.0 => widen(1).copysign(toward),
        Some(order) => widen(if order.is_lt() == (x > 0.0) { bits + 1 } else { bits - 1 }),
    }
}

/// The nearest float with so many bits, where ties go to even and there are no subnormal values.
fn reduce_precision(x: f64, exponent: i32, mantissa: u32) -> f64 {
    let (bits, dropped) = (x.to_bits(), 52_u32.saturating_sub(mantissa));
    if !x.is_finite() {
        return x;
    }
    let half = (1_u64 << dropped >> 1).saturating_sub(1) + (bits >> dropped & u64::from(dropped > 0));
    let (rounded, bias) =
        (f64::from_bits((bits + half) >> dropped << dropped), (1 << (exponent.clamp(1, 11) - 1)) - 1);
    match rounded.abs() {
        _ if exponent >= 11 => rounded,
        magnitude if magnitude >= 2_f64.powi(bias + 1) => f64::INFINITY.copysign(x),
        magnitude if magnitude < 2_f64.powi(1 - bias) => 0_f64.copysign(x),
        _ => rounded,
    }
}

fn real(name: &str) -> Option<Function<f64>> {
    Some(match name {
        "lgamma" => |[x, ..]| libm::lgamma(x),
        "digamma" => |[x, ..]| gamma::digamma(x),
        "polygamma" => |[order, x, _]| gamma::polygamma(order, x),
        "zeta" => |[s, q, _]| gamma::zeta(s, q),
        "igamma" => |[a, x, _]| if x == 0.0 { 0.0 } else { gamma::incomplete_gamma(a, x, 10.0).0 },
        "igammac" => |[a, x, _]| gamma::incomplete_gamma(a, x, 0.0).1,
        "betainc" => |[a, b, x]| gamma::incomplete_beta(a, b, x),
        "erfinv" => |[x, ..]| integrals::inverse_erf(x, 1.0 - x.abs()),
        "ndtri" => |[p, ..]| integrals::normal_quantile(p),
        "dawson" => |[x, ..]| integrals::dawson(x),
        "expint" => |[x, ..]| integrals::exponential(x),
        "fresnel_cos" => |[x, ..]| integrals::fresnel(x).re,
        "fresnel_sin" => |[x, ..]| integrals::fresnel(x).im,
        "spence" => |[x, ..]| integrals::spence(nan_if_infinite(x)),
        "i0" => |[x, ..]| bessel::scaled_i(0, x) * x.abs().exp(),
        "i1" => |[x, ..]| bessel::scaled_i(1, x) * x.abs().exp(),
        "i0e" => |[x, ..]| bessel::scaled_i(0, x),
        "i1e" => |[x, ..]| bessel::scaled_i(1, x),
        "k0" => |[x, ..]| bessel::scaled_k(0, x) * (-x).exp(),
        "k1" => |[x, ..]| bessel::scaled_k(1, x) * (-x).exp(),
        "k0e" => |[x, ..]| bessel::scaled_k(0, x),
        "k1e" => |[x, ..]| bessel::scaled_k(1, x),
        "j0" => |[x, ..]| libm::j0(nan_if_infinite(x)),
        "j1" => |[x, ..]| libm::j1(nan_if_infinite(x)),
        "y0" => |[x, ..]| libm::y0(nan_if_infinite(x.clamp(0.0, f64::INFINITY))),
        "y1" => |[x, ..]| libm::y1(nan_if_infinite(x.clamp(0.0, f64::INFINITY))),
        "next_float32" => |[x, toward, _]| libm::nextafterf(x as f32, toward as f32).into(),
        "next_float64" => |[x, toward, _]| libm::nextafter(x, toward),
        "next_float16" => |[x, toward, _]| {
            next_half(x, toward, f16::from_f64(x).to_bits(), |bits| f16::from_bits(bits).into())
        },
        "next_bfloat16" => |[x, toward, _]| {
            next_half(x, toward, bf16::from_f64(x).to_bits(), |bits| bf16::from_bits(bits).into())
        },
        "cbrt" => |[x, ..]| libm::cbrt(x),
        "round_away" => |[x, ..]| x.round(),
        "reduce_precision" => |[x, exponent, mantissa]| reduce_precision(x, exponent as i32, mantissa as u32),
        "truncate_to_float32" => |[x, ..]| truncated(x, f32::MANTISSA_DIGITS),
        "truncate_to_float16" => |[x, ..]| truncated(x, f16::MANTISSA_DIGITS),
        "truncate_to_bfloat16" => |[x, ..]| truncated(x, bf16::MANTISSA_DIGITS),
        _ => return None,
    })
}

fn integer(name: &str) -> Option<Function<i64>> {
    Some(match name {
        "leading_zeros" => |[x, bits, _]| {
            i64::from(x.wrapping_shl((64 - bits.clamp(1, 64)) as u32).leading_zeros()).min(bits)
        },
        "count_common_ones" => |[x, y, _]| (x & y).count_ones().into(),
        _ => return None,
    })
}
