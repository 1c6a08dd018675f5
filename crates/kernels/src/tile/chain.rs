//! The interpreter for runs of cheap `f32` steps.
//!
//! An accumulator of up to eight vectors stays in registers from link to link, so a chain touches memory
//! only for its other operands, and each dispatch serves up to 128 elements. Each link rounds as the step
//! would alone; nothing is contracted, so cancellation comes out as in TensorFlow.

use super::execute::Place;
use crate::Isa;
use crate::isa::{Vectors, vectorized};
use crate::lanes::Lanes;

/// What a link does with the accumulator and its operand. Comparisons give masks of 32 equal bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Load,
    Store,
    Square,
    Sqrt,
    Add,
    Sub,
    SubFrom,
    Mul,
    Div,
    DivInto,
    Maximum,
    Minimum,
    /// `Maximum` with an operand that is known not to be NaN.
    AtLeast,
    AtMost,
    And,
    Or,
    Xor,
    Equal,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
}

impl Action {
    /// The action that gives the same with the accumulator and the operand exchanged.
    pub fn reversed(self) -> Self {
        use Action::*;
        let pairs = [(Sub, SubFrom), (Div, DivInto), (Less, Greater), (LessEqual, GreaterEqual)];
        match self {
            AtLeast => Maximum,
            AtMost => Minimum,
            _ => pairs
                .into_iter()
                .flat_map(|(a, b)| [(a, b), (b, a)])
                .find(|pair| pair.0 == self)
                .map_or(self, |pair| pair.1),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub action: Action,
    /// Whether the operand has one value for the whole row.
    pub is_uniform: bool,
    pub place: u16,
}

/// # Safety
/// Each link's place must exist, and hold `rows` rows of `len` values, or of one if it is uniform.
pub unsafe fn run(isa: Isa, links: &[Link], places: &[Place], rows: usize, len: usize) {
    vectorized!(isa, simd => for row in 0..rows {
        let mut at = 0;
        // SAFETY: Each call keeps within `len`.
        unsafe {
            while len - at >= 8 * simd.lanes() {
                at += run_once::<_, 8>(simd, links, places, row, at, 0);
            }
            if len - at >= 4 * simd.lanes() {
                at += run_once::<_, 4>(simd, links, places, row, at, 0);
            }
            if len - at >= 2 * simd.lanes() {
                at += run_once::<_, 2>(simd, links, places, row, at, 0);
            }
            while at < len {
                at += run_once::<_, 1>(simd, links, places, row, at, len - at);
            }
        }
    })
}

/// Runs the chain on `N` vectors from the column `at`, and returns their length. One vector may be cut to `len`.
#[inline(always)]
unsafe fn run_once<S: Vectors, const N: usize>(
    simd: S,
    links: &[Link],
    places: &[Place],
    row: usize,
    at: usize,
    len: usize,
) -> usize {
    const TRUE: f32 = f32::from_bits(!0);
    let zero = Lanes::<S, N>::splat(simd, 0.0);
    let mut x = zero;
    for link in links {
        // SAFETY: The contract of `run`.
        let start = unsafe { places.get_unchecked(usize::from(link.place)) }.row(row).cast::<f32>();
        // The body is repeated so that a uniform operand takes one register, and any other none.
        macro_rules! with {
            ($y:ident => $body:expr) => {
                if link.is_uniform {
                    // SAFETY: The contract of `run`.
                    let $y = zero.filled(unsafe { *start });
                    $body
                } else {
                    // SAFETY: The contract of `run`.
                    let $y = unsafe { Lanes::<S, N>::read(simd, start.add(at), len) };
                    $body
                }
            };
        }
        x = match link.action {
            Action::Load => with!(y => y),
            Action::Store => {
                // SAFETY: The contract of `run`.
                unsafe { x.write(start.add(at), len) };
                x
            }
            Action::Square => x * x,
            Action::Sqrt => x.sqrt(),
            Action::Add => with!(y => x + y),
            Action::Sub => with!(y => x - y),
            Action::SubFrom => with!(y => y - x),
            Action::Mul => with!(y => x * y),
            Action::Div => with!(y => x / y),
            Action::DivInto => with!(y => y / x),
            Action::Maximum => with!(y => x.maximum(y)),
            Action::Minimum => with!(y => x.minimum(y)),
            Action::AtLeast => with!(y => x.at_least(y)),
            Action::AtMost => with!(y => x.at_most(y)),
            Action::And => with!(y => x & y),
            Action::Or => with!(y => x | y),
            Action::Xor => with!(y => x ^ y),
            Action::Equal => with!(y => zero.replace(x.equal(y), TRUE)),
            Action::Less => with!(y => zero.replace(x.less(y), TRUE)),
            Action::LessEqual => with!(y => zero.replace(x.less_equal(y), TRUE)),
            Action::Greater => with!(y => zero.replace(x.greater(y), TRUE)),
            Action::GreaterEqual => with!(y => zero.replace(x.greater_equal(y), TRUE)),
        };
    }
    Lanes::<S, N>::LEN
}
