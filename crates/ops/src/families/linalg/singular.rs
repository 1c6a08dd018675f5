//! The singular value decomposition, by Golub and Kahan's iteration.
//!
//! nalgebra's own iteration gives wrong values for some rank-deficient matrices, such as 5 by 5 ones.

use nalgebra::linalg::wilkinson_shift;
use nalgebra::{Bidiagonal, DMatrix};

use super::batch::Field;
use super::schur::{MAX_SWEEPS, is_finite};

/// `A = U diag(values) V*`, with thin factors and descending values.
pub struct Singular<T> {
    pub values: Vec<f64>,
    pub u: DMatrix<T>,
    pub v: DMatrix<T>,
}

impl<T: Field> Singular<T> {
    /// Without `vectors`, the factors have no rows. A matrix that is not finite gives NaNs.
    pub fn new(a: DMatrix<T>, vectors: bool) -> Self {
        let (m, n) = a.shape();
        if m < n {
            let Self { values, u, v } = Self::new(a.adjoint(), vectors);
            return Self { values, u: v, v: u };
        }
        Self::of_tall(a, vectors).unwrap_or_else(|| {
            let [u, v] = [m, n].map(|rows| DMatrix::from_element(rows, n, T::nan()));
            Self { values: vec![f64::NAN; n], u, v }
        })
    }

    fn of_tall(a: DMatrix<T>, vectors: bool) -> Option<Self> {
        (!a.is_empty() && is_finite(&a)).then_some(())?;
        let (n, scale) = (a.ncols(), a.camax().max(f64::MIN_POSITIVE));
        let reduced = Bidiagonal::new(a.unscale(scale));
        let (u, v) = match vectors {
            true => (reduced.u(), reduced.v_t().adjoint()),
            false => (DMatrix::zeros(0, n), DMatrix::zeros(0, n)),
        };
        let mut svd = Self { values: reduced.diagonal().as_slice().into(), u, v };
        svd.diagonalize(reduced.off_diagonal().as_mut_slice())?;
        for (value, mut column) in svd.values.iter_mut().zip(svd.v.column_iter_mut()) {
            column.scale_mut(value.signum());
            *value = value.abs() * scale;
        }
        for k in 0..n {
            let largest =
                (k..n).fold(k, |best, at| if svd.values[at] > svd.values[best] { at } else { best });
            svd.values.swap(k, largest);
            svd.u.swap_columns(k, largest);
            svd.v.swap_columns(k, largest);
        }
        Some(svd)
    }

    /// Clears the superdiagonal `e` of a bidiagonal matrix whose diagonal is `self.values`.
    fn diagonalize(&mut self, e: &mut [f64]) -> Option<()> {
        let negligible = f64::EPSILON * self.values.iter().chain(&*e).fold(0.0, |most, x| x.abs().max(most));
        let mut last = e.len();
        for _ in 0..MAX_SWEEPS * self.values.len() {
            while last > 0 && e[last - 1].abs() <= negligible {
                last -= 1;
            }
            if last == 0 {
                return Some(());
            }
            let first = (1..last).rev().find(|&k| e[k - 1].abs() <= negligible).unwrap_or(0);
            match (first..last).rev().find(|&k| self.values[k].abs() <= negligible) {
                Some(row) => self.clear_row(&mut e[..last], row),
                None => self.sweep(e, first, last),
            }
        }
        None
    }

    /// Splits the matrix at a row whose diagonal element is zero, which a sweep could not pass.
    fn clear_row(&mut self, e: &mut [f64], row: usize) {
        let mut stray = std::mem::take(&mut e[row]);
        for k in row + 1..=e.len() {
            let (c, s, length) = givens(self.values[k], stray);
            self.values[k] = length;
            rotate(&mut self.u, row, k, c, -s);
            if let Some(next) = e.get_mut(k) {
                (stray, *next) = (-s * *next, c * *next);
            }
        }
    }

    /// One implicit QR step on the rows `first..=last`.
    fn sweep(&mut self, e: &mut [f64], first: usize, last: usize) {
        let d = &mut self.values;
        let gram = |k: usize| d[k] * d[k] + if k > first { e[k - 1] * e[k - 1] } else { 0.0 };
        let shift = wilkinson_shift(gram(last - 1), gram(last), d[last - 1] * e[last - 1]);
        let (mut kept, mut stray) = (gram(first) - shift, d[first] * e[first]);
        for k in first..last {
            let (c, s, length) = givens(kept, stray);
            if k > first {
                e[k - 1] = length;
            }
            rotate(&mut self.v, k, k + 1, c, s);
            (kept, e[k]) = (c * d[k] + s * e[k], c * e[k] - s * d[k]);
            (stray, d[k + 1]) = (s * d[k + 1], c * d[k + 1]);

            let (c, s, length) = givens(kept, stray);
            rotate(&mut self.u, k, k + 1, c, s);
            (d[k], e[k], d[k + 1]) = (length, c * e[k] + s * d[k + 1], c * d[k + 1] - s * e[k]);
            if k + 1 < last {
                (kept, stray, e[k + 1]) = (e[k], s * e[k + 1], c * e[k + 1]);
            }
        }
    }
}

/// The cosine and sine that turn `(x, y)` onto the first axis, and its length.
fn givens(x: f64, y: f64) -> (f64, f64, f64) {
    match x.hypot(y) {
        0.0 => (1.0, 0.0, 0.0),
        length => (x / length, y / length, length),
    }
}

/// Mixes two columns, of which `left` comes first.
fn rotate<T: Field>(matrix: &mut DMatrix<T>, left: usize, right: usize, c: f64, s: f64) {
    let rows = matrix.nrows();
    let (before, after) = matrix.as_mut_slice().split_at_mut(right * rows);
    for (a, b) in before[left * rows..][..rows].iter_mut().zip(after) {
        (*a, *b) = (a.scale(c) + b.scale(s), b.scale(c) - a.scale(s));
    }
}
