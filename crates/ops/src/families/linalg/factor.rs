//! The factorizations whose pivots, signs and failures must be TensorFlow's, which nalgebra's are not.

use std::sync::LazyLock;

use kernels::Isa;
use nalgebra::{DMatrix, DMatrixView, DMatrixViewMut};
use smallvec::SmallVec;

use super::batch::Field;

/// The columns that are worked on one by one. All else is matrix products.
const PANEL: usize = 24;

#[derive(Clone, Copy, PartialEq)]
pub enum Triangle {
    Lower,
    /// With ones on the diagonal, whatever is stored there.
    UnitLower,
    Upper,
}

/// Runs `body` with the machine's widest vectors, which round as any others do.
#[inline(always)]
pub fn vectorized<R>(body: impl FnOnce() -> R) -> R {
    static ISA: LazyLock<Option<Isa>> = LazyLock::new(|| Isa::selected().ok());
    match *ISA {
        Some(isa) => isa.run(body),
        None => body(),
    }
}

/// `target -= factor * source`.
#[inline(always)]
pub fn subtract<T: Field>(target: &mut [T], factor: T, source: &[T]) {
    subtract_all(target, [(factor, source)]);
}

/// Subtracts several multiples in one pass. Chunks keep short slices from running in the compiler's scalar tail.
#[inline(always)]
pub fn subtract_all<T: Field, const N: usize>(target: &mut [T], mut terms: [(T, &[T]); N]) {
    terms.iter_mut().for_each(|(_, source)| *source = &source[..target.len()]);
    let (chunks, rest) = target.as_chunks_mut::<8>();
    for (index, chunk) in chunks.iter_mut().enumerate() {
        let mut lanes = *chunk;
        for (factor, source) in terms {
            lanes.iter_mut().zip(source.as_chunks::<8>().0[index]).for_each(|(lane, x)| *lane -= factor * x);
        }
        *chunk = lanes;
        // Or else the compiler would gather across chunks.
        std::hint::black_box(());
    }
    for (factor, source) in terms {
        rest.iter_mut().zip(source.as_chunks::<8>().1).for_each(|(target, &x)| *target -= factor * x);
    }
}

/// Conjugates `a`, which is as long as `b`. Several sums run side by side.
#[inline(always)]
pub fn dot<T: Field>(a: &[T], b: &[T]) -> T {
    let (mut sums, (a, a_rest), (b, b_rest)) = ([T::zero(); 8], a.as_chunks::<8>(), b.as_chunks::<8>());
    a.iter().zip(b).for_each(|(a, b)| (0..8).for_each(|lane| sums[lane] += a[lane].conjugate() * b[lane]));
    a_rest
        .iter()
        .zip(b_rest)
        .map(|(a, &b)| a.conjugate() * b)
        .chain(sums)
        .fold(T::zero(), |sum, term| sum + term)
}

/// Overwrites `b` with the solution of `a x = b`, reading only a triangle of `a`.
pub fn solve_triangular<T: Field>(a: &DMatrix<T>, triangle: Triangle, b: &mut DMatrix<T>) {
    let mut rows = b.transpose();
    solve_transposed(&a.transpose(), triangle, &mut rows);
    rows.transpose_to(b);
}

/// As [`solve_triangular`], given the transposes of `a` and `b`. That makes rows contiguous, which each step works on.
pub fn solve_transposed<T: Field>(a: &DMatrix<T>, triangle: Triangle, b: &mut DMatrix<T>) {
    if !b.is_empty() {
        substitute(a.view_range(.., ..), triangle, b.as_mut_slice());
    }
}

fn substitute<T: Field>(a: DMatrixView<T>, triangle: Triangle, rows: &mut [T]) {
    let (n, width) = (a.nrows(), rows.len() / a.nrows());
    if n <= PANEL {
        return vectorized(
            #[inline(always)]
            || substitute_rows(a, triangle, rows, width),
        );
    }
    let (top, bottom) = rows.split_at_mut(n / 2 * width);
    let mut halves = [(0..n / 2, top), (n / 2..n, bottom)];
    if triangle == Triangle::Upper {
        halves.reverse();
    }
    let [(first, solved), (second, rest)] = halves;
    substitute(a.view_range(first.clone(), first.clone()), triangle, solved);
    let (solved, factors) =
        (DMatrixView::from_slice(solved, width, first.len()), a.view_range(first, second.clone()));
    DMatrixViewMut::from_slice(rest, width, second.len()).gemm(-T::one(), &solved, &factors, T::one());
    substitute(a.view_range(second.clone(), second), triangle, rest);
}

#[inline(always)]
fn substitute_rows<T: Field>(a: DMatrixView<T>, triangle: Triangle, rows: &mut [T], width: usize) {
    let place = |step: usize| if triangle == Triangle::Upper { a.nrows() - 1 - step } else { step };
    for step in 0..a.nrows() {
        let ranges = |other: usize| [place(step), other].map(|row| row * width..(row + 1) * width);
        for earlier in (0..step).map(place) {
            if let Ok([row, solved]) = rows.get_disjoint_mut(ranges(earlier)) {
                subtract(row, a[(earlier, place(step))], solved);
            }
        }
        if triangle != Triangle::UnitLower {
            let pivot = a[(place(step), place(step))];
            rows[place(step) * width..][..width].iter_mut().for_each(|x| *x /= pivot);
        }
    }
}

/// `P A = L U`, with the largest pivot of each column.
pub struct PivotedLu<T> {
    /// `U`, and below its diagonal `L`.
    pub factors: DMatrix<T>,
    /// The row that each row was swapped with, in turn.
    pub swaps: SmallVec<[usize; 16]>,
}

impl<T: Field> PivotedLu<T> {
    pub fn new(mut a: DMatrix<T>) -> Self {
        let (n, mut swaps) = (a.nrows(), SmallVec::new());
        for start in (0..n).step_by(PANEL) {
            let end = n.min(start + PANEL);
            for k in start..end {
                let size = |row: usize| a[(row, k)].modulus();
                let pivot = (k + 1..n).fold(k, |best, row| if size(row) > size(best) { row } else { best });
                swaps.push(pivot);
                a.swap_rows(k, pivot);
                let (left, right) = a.as_mut_slice()[k * n..end * n].split_at_mut(n);
                let (pivot, multipliers) = (left[k], &mut left[k + 1..]);
                if !pivot.is_zero() {
                    // Multiplying by a reciprocal would not cancel equal rows exactly.
                    multipliers.iter_mut().for_each(|x| *x /= pivot);
                }
                for column in right.chunks_mut(n) {
                    let factor = column[k];
                    subtract(&mut column[k + 1..], factor, multipliers);
                }
            }
            if end < n {
                let (panel, mut right) = a.columns_range_pair_mut(start..end, end..n);
                let (mut upper, mut rest) = right.rows_range_pair_mut(start..end, end..n);
                let mut rows = upper.transpose();
                solve_transposed(&panel.rows_range(start..end).transpose(), Triangle::UnitLower, &mut rows);
                rows.transpose_to(&mut upper);
                rest.gemm(-T::one(), &panel.rows_range(end..n), &upper, T::one());
            }
        }
        Self { factors: a, swaps }
    }

    pub fn pivots(&self) -> impl Iterator<Item = T> {
        (0..self.swaps.len()).map(|k| self.factors[(k, k)])
    }

    /// Like TensorFlow, notices a NaN only in the first pivot.
    pub fn is_invertible(&self) -> bool {
        self.pivots().enumerate().all(|(k, pivot)| !pivot.is_zero() && (k > 0 || !pivot.modulus().is_nan()))
    }

    pub fn permute(&self, mut b: DMatrix<T>) -> DMatrix<T> {
        self.swaps.iter().enumerate().for_each(|(row, &other)| b.swap_rows(row, other));
        b
    }

    pub fn solve(&self, b: DMatrix<T>) -> DMatrix<T> {
        let (factors, mut x) = (self.factors.transpose(), self.permute(b).transpose());
        solve_transposed(&factors, Triangle::UnitLower, &mut x);
        solve_transposed(&factors, Triangle::Upper, &mut x);
        x.transpose()
    }
}

/// `L` with `A = L L*`, from the lower triangle of `A`. `None` unless that is positive definite.
pub fn cholesky<T: Field>(mut a: DMatrix<T>) -> Option<DMatrix<T>> {
    let n = a.nrows();
    for start in (0..n).step_by(PANEL) {
        let end = n.min(start + PANEL);
        if start > 0 {
            let (done, mut panel) = a.columns_range_pair_mut(0..start, start..end);
            let across = done.rows_range(start..end).adjoint();
            panel.rows_range_mut(start..n).gemm(-T::one(), &done.rows_range(start..n), &across, T::one());
        }
        for k in start..end {
            let (column, right) = a.as_mut_slice()[k * n..end * n].split_at_mut(n);
            let square = column[k].real();
            if square <= 0.0 {
                return None;
            }
            column[..k].fill(T::zero());
            column[k] = T::from_real(square.sqrt());
            column[k + 1..].iter_mut().for_each(|x| *x = x.unscale(square.sqrt()));
            for (j, later) in (k + 1..).zip(right.chunks_mut(n)) {
                subtract(&mut later[j..], column[j].conjugate(), &column[j..]);
            }
        }
    }
    Some(a)
}

/// Multiplies columns of this `height` by `I - tau v v*`, where `v` is zeros, a one and then `tail`.
fn reflect<T: Field>(columns: &mut [T], height: usize, tau: T, tail: &[T]) {
    vectorized(
        #[inline(always)]
        || {
            for column in columns.chunks_exact_mut(height) {
                let (head, rest) = column.split_at_mut(height - tail.len());
                let along = (head[head.len() - 1] + dot(tail, rest)) * tau;
                head[head.len() - 1] -= along;
                subtract(rest, along, tail);
            }
        },
    );
}

/// The first `kept` columns of `Q` and rows of `R`, by Householder reflections with LAPACK's signs.
pub fn qr<T: Field>(mut a: DMatrix<T>, kept: usize) -> (DMatrix<T>, DMatrix<T>) {
    let (m, n) = a.shape();
    let mut taus = Vec::new();
    for k in 0..m.min(n) {
        let (column, right) = a.as_mut_slice()[k * m..].split_at_mut(m);
        let (head, rest) = (column[k], column[k + 1..].iter().map(|x| x.modulus_squared()).sum::<f64>());
        if rest <= f64::MIN_POSITIVE && head.imaginary() == 0.0 {
            taus.push(T::zero());
            continue;
        }
        let length = (head.modulus_squared() + rest).sqrt();
        column[k] = T::from_real(if head.real() >= 0.0 { -length } else { length });
        let gap = head - column[k];
        column[k + 1..].iter_mut().for_each(|x| *x /= gap);
        taus.push(-gap / column[k]);
        reflect(right, m, taus[k].conjugate(), &column[k + 1..]);
    }
    let mut q = DMatrix::identity(m, kept);
    for (k, &tau) in taus.iter().enumerate().rev().filter(|(_, tau)| !tau.is_zero()) {
        let tail = &a.as_slice()[k * m..][k + 1..m];
        reflect(&mut q.as_mut_slice()[k.min(kept) * m..], m, tau, tail);
    }
    (q, DMatrix::from_fn(kept, n, |row, column| if row <= column { a[(row, column)] } else { T::zero() }))
}
