//! Dimensions as the compiler knows them, and the trait that lets one shape rule serve it and the kernel.

use std::fmt;

use smallvec::SmallVec;
use tensor::{Result, error};

pub type Dims<D = Dim> = SmallVec<[D; 5]>;

/// The size of an axis: a `usize` at run time and a [`Dim`] at compile time.
pub trait Extent: Copy + fmt::Debug {
    fn of(size: usize) -> Self;
    fn known(self) -> Option<usize>;
    /// Applies `f` if both sizes are known. Otherwise the result is unknown.
    fn combine(self, other: Self, f: impl FnOnce(usize, usize) -> Result<usize>) -> Result<Self>;
    /// Saturates, which leaves the refusal to whoever allocates the result.
    fn times(self, other: Self) -> Self;
    /// The common size of axes that must be equal, or `None` if they are known to differ.
    fn merge(self, other: Self) -> Option<Self>;
    /// The size after broadcasting, or `None` if the two are known not to broadcast.
    fn broadcast(self, other: Self) -> Option<Self>;

    fn map(self, f: impl FnOnce(usize) -> Result<usize>) -> Result<Self> {
        self.combine(self, |size, _| f(size))
    }

    fn product(dims: &[Self]) -> Self {
        dims.iter().fold(Self::of(1), |product, &dim| product.times(dim))
    }

    fn broadcast_shapes(a: &[Self], b: &[Self]) -> Result<Dims<Self>> {
        let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
        let mut shape = Dims::from_slice(long);
        for (dim, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            let incompatible =
                || error!(InvalidArgument, "shapes {a:?} and {b:?} cannot be broadcast together");
            *dim = dim.broadcast(other).ok_or_else(incompatible)?;
        }
        Ok(shape)
    }
}

impl Extent for usize {
    fn of(size: usize) -> Self {
        size
    }

    fn known(self) -> Option<usize> {
        Some(self)
    }

    fn combine(self, other: Self, f: impl FnOnce(usize, usize) -> Result<usize>) -> Result<Self> {
        f(self, other)
    }

    fn times(self, other: Self) -> Self {
        self.saturating_mul(other)
    }

    fn merge(self, other: Self) -> Option<Self> {
        (self == other).then_some(self)
    }

    fn broadcast(self, other: Self) -> Option<Self> {
        if self == 1 { Some(other) } else { (other == 1 || other == self).then_some(self) }
    }
}

const MAX_SYMBOLS: usize = 4;

/// An integer times some symbols, such as `12 * batch * length`. Symbols stand for sizes, so none is negative.
///
/// Products are all that reshapes need. Any other arithmetic gives [`Self::UNKNOWN`], for which the builder
/// makes a new symbol.
#[derive(Clone, Copy)]
pub struct Dim {
    factor: i64,
    /// In descending order, with zeros for none.
    symbols: [u32; MAX_SYMBOLS],
}

impl Dim {
    pub const UNKNOWN: Self = Self { factor: 1, symbols: [u32::MAX; MAX_SYMBOLS] };

    /// Negative values occur in the contents of tensors, as in a reshape's `-1`.
    pub fn constant(value: i64) -> Self {
        Self { factor: value, symbols: [0; MAX_SYMBOLS] }
    }

    pub(crate) fn symbol(id: u32) -> Self {
        Self { factor: 1, symbols: [id, 0, 0, 0] }
    }

    pub fn value(self) -> Option<i64> {
        (self.symbols[0] == 0).then_some(self.factor)
    }

    /// The factor and the symbols.
    pub(crate) fn as_product(&self) -> Option<(i64, &[u32])> {
        let count = self.symbols.iter().take_while(|&&symbol| symbol != 0).count();
        (!self.is_unknown()).then_some((self.factor, &self.symbols[..count]))
    }

    pub(crate) fn is_unknown(self) -> bool {
        self.symbols[0] == u32::MAX
    }

    pub(crate) fn has_symbol_after(self, last: u32) -> bool {
        self.symbols[0] > last
    }

    /// Whether it can be the size of an axis, whatever its symbols stand for.
    pub fn is_size(self) -> bool {
        self.factor >= 0
    }

    /// The quotient, if it is exact whatever the symbols stand for.
    pub fn over(self, divisor: Self) -> Self {
        let mut symbols = self.symbols;
        for symbol in divisor.symbols.into_iter().filter(|&symbol| symbol != 0) {
            let Some(slot) = symbols.iter_mut().find(|slot| **slot == symbol) else { return Self::UNKNOWN };
            *slot = 0;
        }
        if self.is_unknown() || self.factor.checked_rem(divisor.factor) != Some(0) {
            return Self::UNKNOWN;
        }
        symbols.sort_by(|a, b| b.cmp(a));
        Self { factor: self.factor / divisor.factor, symbols }
    }
}

/// True only where the two are certain to be equal. Like NaN, an unknown equals nothing.
impl PartialEq for Dim {
    fn eq(&self, other: &Self) -> bool {
        !self.is_unknown() && (self.factor, self.symbols) == (other.factor, other.symbols)
    }
}

impl Extent for Dim {
    fn of(size: usize) -> Self {
        size.try_into().map_or(Self::UNKNOWN, Self::constant)
    }

    fn known(self) -> Option<usize> {
        self.value()?.try_into().ok()
    }

    fn combine(self, other: Self, f: impl FnOnce(usize, usize) -> Result<usize>) -> Result<Self> {
        self.known().zip(other.known()).map_or(Ok(Self::UNKNOWN), |(a, b)| f(a, b).map(Self::of))
    }

    fn times(self, other: Self) -> Self {
        let mut all: SmallVec<[u32; 2 * MAX_SYMBOLS]> =
            self.symbols.into_iter().chain(other.symbols).collect();
        all.sort_by(|a, b| b.cmp(a));
        match self.factor.checked_mul(other.factor) {
            Some(0) => Self::constant(0),
            Some(factor) if all[0] != u32::MAX && all[MAX_SYMBOLS] == 0 => {
                Self { factor, symbols: std::array::from_fn(|index| all[index]) }
            }
            _ => Self::UNKNOWN,
        }
    }

    fn merge(self, other: Self) -> Option<Self> {
        match (self.known(), other.known()) {
            (Some(a), Some(b)) => a.merge(b).map(Self::of),
            (None, Some(_)) => Some(other),
            _ => Some(self),
        }
    }

    fn broadcast(self, other: Self) -> Option<Self> {
        match (self.known(), other.known()) {
            (Some(a), Some(b)) => a.broadcast(b).map(Self::of),
            (Some(1), None) => Some(other),
            (None, Some(1)) | (Some(_), None) => Some(self),
            (None, Some(_)) => Some(other),
            (None, None) => Some(if self == other { self } else { Self::UNKNOWN }),
        }
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.value() {
            Some(value) => value.fmt(f),
            None => f.write_str("?"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_compare_and_divide_whatever_their_order() {
        let (batch, length) = (Dim::symbol(1), Dim::symbol(2));
        let count = Dim::product(&[batch, Dim::of(384), length]);
        assert_eq!(count, Dim::product(&[length, batch, Dim::of(12), Dim::of(32)]));
        assert_eq!(count.over(length.times(Dim::of(384))), batch);
        assert!(count.over(Dim::of(5)).is_unknown());
        assert!(batch.over(length).is_unknown());
        assert!(batch.over(Dim::of(0)).is_unknown());
    }

    #[test]
    fn nothing_is_concluded_from_an_unknown() {
        let product = Dim::UNKNOWN.times(Dim::of(2));
        assert!(product != product.times(Dim::of(1)));
        assert!(Dim::UNKNOWN.over(Dim::UNKNOWN).is_unknown());
        assert!(Dim::symbol(1).broadcast(Dim::symbol(2)).is_some_and(Dim::is_unknown));
    }
}
