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
    Square,
    Sqrt,
    Store,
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
    /// The action, and whether the operand has one value for the whole row, so that one jump settles both.
    code: u16,
    place: u16,
}

impl Link {
    pub const fn new(action: Action, is_uniform: bool, place: u16) -> Self {
        Self { code: 2 * action as u16 + is_uniform as u16, place }
    }

    #[inline(always)]
    fn is(self, action: Action, is_uniform: bool) -> bool {
        self.code == Self::new(action, is_uniform, 0).code
    }

    /// # Safety
    /// The link's place must exist.
    #[inline(always)]
    unsafe fn row(self, places: &[Place], row: usize) -> *mut f32 {
        // SAFETY: As the caller promises.
        unsafe { places.get_unchecked(usize::from(self.place)) }.row(row).cast()
    }
}

/// Runs links that begin with a load and end with a store.
///
/// # Safety
/// Each link's place must exist, and hold `rows` rows of `len` values, or of one if it is uniform.
pub unsafe fn run(isa: Isa, links: &[Link], places: &[Place], rows: usize, len: usize) {
    // SAFETY: As the caller promises.
    vectorized!(isa, simd => unsafe { run_rows(simd, links, places, rows, len) })
}

#[inline(always)]
unsafe fn run_rows<S: Vectors>(simd: S, links: &[Link], places: &[Place], rows: usize, len: usize) {
    let &[load, ref links @ .., store] = links else { return };
    for row in 0..rows {
        // SAFETY: The contract of `run`, and each call keeps within `len`.
        unsafe {
            let (source, target) = (load.row(places, row), store.row(places, row));
            let chain =
                Row { simd, source, is_uniform: load.is(Action::Load, true), links, places, row, target };
            let mut at = 0;
            while len - at >= 8 * S::LANES {
                at += chain.run::<8>(at, 0);
            }
            if at == len {
                continue;
            }
            if len - at >= 4 * S::LANES {
                at += chain.run::<4>(at, 0);
            }
            if len - at >= 2 * S::LANES {
                at += chain.run::<2>(at, 0);
            }
            while at < len {
                at += chain.run::<1>(at, len - at);
            }
        }
    }
}

/// A chain on one row. Its first and last links are always alike, and so are spared the dispatch.
struct Row<'a, S> {
    simd: S,
    source: *const f32,
    is_uniform: bool,
    links: &'a [Link],
    places: &'a [Place],
    row: usize,
    target: *mut f32,
}

impl<S: Vectors> Row<'_, S> {
    /// Runs on `N` vectors from the column `at`, and returns their length. One vector may be cut to `len`.
    #[inline(always)]
    unsafe fn run<const N: usize>(&self, at: usize, len: usize) -> usize {
        const TRUE: f32 = f32::from_bits(!0);
        let zero = Lanes::<S, N>::splat(self.simd, 0.0);
        // SAFETY: The contract of `run`.
        unsafe {
            let mut x = if self.is_uniform {
                zero.filled(*self.source)
            } else {
                Lanes::read(self.simd, self.source.add(at), len)
            };
            for &link in self.links {
                let start = link.row(self.places, self.row);
                // The comparisons compile to one jump table.
                macro_rules! actions {
                    ($y:ident: $($action:ident => $result:expr,)*) => {
                        $(if link.is(Action::$action, false) {
                            let $y = Lanes::<S, N>::read(self.simd, start.add(at), len);
                            $result
                        } else if link.is(Action::$action, true) {
                            let $y = zero.filled(*start);
                            $result
                        } else)* if link.is(Action::Square, false) {
                            x * x
                        } else if link.is(Action::Sqrt, false) {
                            x.sqrt()
                        } else if link.is(Action::Store, false) {
                            x.write(start.add(at), len);
                            x
                        } else {
                            unreachable!()
                        }
                    };
                }
                x = actions! { y:
                    Load => y,
                    Add => x + y,
                    Sub => x - y,
                    SubFrom => y - x,
                    Mul => x * y,
                    Div => x / y,
                    DivInto => y / x,
                    Maximum => x.maximum(y),
                    Minimum => x.minimum(y),
                    AtLeast => x.at_least(y),
                    AtMost => x.at_most(y),
                    And => x & y,
                    Or => x | y,
                    Xor => x ^ y,
                    Equal => zero.replace(x.equal(y), TRUE),
                    Less => zero.replace(x.less(y), TRUE),
                    LessEqual => zero.replace(x.less_equal(y), TRUE),
                    Greater => zero.replace(x.greater(y), TRUE),
                    GreaterEqual => zero.replace(x.greater_equal(y), TRUE),
                };
            }
            x.write(self.target.add(at), len);
        }
        Lanes::<S, N>::LEN
    }
}
