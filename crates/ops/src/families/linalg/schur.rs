//! The complex Schur form, and functions of matrices.

use nalgebra::{DMatrix, Hessenberg};
use smallvec::smallvec;
use tensor::{C128, DType, Result};

use super::batch::{Field, Matrices, MatrixOp, Shapes, shapes, side};
use super::factor::{Triangle, solve_triangular, subtract};
use crate::Extent;

/// The most iterations for each eigenvalue or singular value. Two or three are usual.
pub const MAX_SWEEPS: usize = 60;

pub fn is_finite<T: Field>(a: &DMatrix<T>) -> bool {
    a.as_slice().iter().all(T::is_finite)
}

/// The largest sum of magnitudes in a column.
fn norm<T: Field>(a: &DMatrix<T>) -> f64 {
    a.column_iter().map(|column| column.iter().map(|x| x.modulus()).sum()).fold(0.0, f64::max)
}

/// `A = Q T Q*`, with `Q` unitary and `T` upper triangular.
pub struct Schur {
    q: DMatrix<C128>,
    pub t: DMatrix<C128>,
}

impl Schur {
    /// nalgebra's own iteration has no exceptional shifts, and so never ends on a permutation matrix.
    pub fn new<T: Field>(a: &DMatrix<T>) -> Option<Self> {
        is_finite(a).then_some(())?;
        let scale = norm(a).max(f64::MIN_POSITIVE);
        let (q, t) = Hessenberg::new(a.map(|x| x.to_complex() / scale)).unpack();
        let (mut schur, mut last, mut sweeps) = (Self { q, t }, a.nrows() - 1, 0);
        while last > 0 {
            let first = (1..=last).rev().find(|&row| schur.splits_at(row)).unwrap_or(0);
            if first == last {
                (last, sweeps) = (last - 1, 0);
            } else {
                sweeps += 1;
                (sweeps <= MAX_SWEEPS * a.nrows()).then_some(())?;
                schur.sweep(first, last, schur.shift(last, sweeps));
            }
        }
        schur.t.scale_mut(scale);
        Some(schur)
    }

    /// Clears the subdiagonal element of a row if it is negligible.
    fn splits_at(&mut self, row: usize) -> bool {
        let around = self.t[(row, row)].l1_norm() + self.t[(row - 1, row - 1)].l1_norm();
        let splits = self.t[(row, row - 1)].l1_norm() <= f64::EPSILON * around.max(f64::EPSILON);
        if splits {
            self.t[(row, row - 1)] = C128::ZERO;
        }
        splits
    }

    /// The eigenvalue of the last 2 by 2 block that is nearer its corner, or now and then a way out of a cycle.
    fn shift(&self, last: usize, sweeps: usize) -> C128 {
        let (corner, below) = (self.t[(last, last)], self.t[(last, last - 1)]);
        if sweeps.is_multiple_of(10) {
            return corner + C128::from_polar(below.norm(), sweeps as f64);
        }
        let (half_gap, coupling) =
            ((self.t[(last - 1, last - 1)] - corner) / 2.0, below * self.t[(last - 1, last)]);
        let root = (half_gap * half_gap + coupling).sqrt();
        let larger = if (half_gap.conj() * root).re >= 0.0 { half_gap + root } else { half_gap - root };
        if larger == C128::ZERO { corner } else { corner - coupling.fdiv(larger) }
    }

    /// One implicit QR step on the rows `first..=last`.
    fn sweep(&mut self, first: usize, last: usize, shift: C128) {
        let n = self.t.nrows();
        for k in first..last {
            let column = if k == first { k } else { k - 1 };
            let x = self.t[(k, column)] - if k == first { shift } else { C128::ZERO };
            let y = self.t[(k + 1, column)];
            let length = x.norm().hypot(y.norm());
            if length == 0.0 {
                continue;
            }
            let (c, s) = (x / length, y / length);
            for pair in self.t.as_mut_slice().chunks_mut(n).skip(column).map(|column| &mut column[k..]) {
                (pair[0], pair[1]) = (c.conj() * pair[0] + s.conj() * pair[1], c * pair[1] - s * pair[0]);
            }
            if k > first {
                self.t[(k + 1, column)] = C128::ZERO;
            }
            for (matrix, rows) in [(&mut self.t, last.min(k + 2) + 1), (&mut self.q, n)] {
                let (left, right) = matrix.as_mut_slice()[k * n..].split_at_mut(n);
                for (a, b) in left[..rows].iter_mut().zip(right) {
                    (*a, *b) = (*a * c + *b * s, *b * c.conj() - *a * s.conj());
                }
            }
        }
    }

    /// Each has unit length and a real largest element, so those of real eigenvalues of a real matrix are real.
    pub fn eigenvectors(&self) -> DMatrix<C128> {
        let (t, n) = (&self.t, self.t.nrows());
        let least_gap = (norm(t) * f64::EPSILON).max(f64::MIN_POSITIVE);
        let mut vectors = DMatrix::<C128>::identity(n, n);
        for (k, x) in vectors.as_mut_slice().chunks_mut(n).enumerate() {
            for row in (0..=k).rev() {
                if row < k {
                    let gap = t[(row, row)] - t[(k, k)];
                    x[row] = x[row].fdiv(if gap.norm() < least_gap { least_gap.into() } else { gap });
                }
                // A defective matrix would overflow.
                let size = x[row].norm();
                if size > 1e50 {
                    x.iter_mut().for_each(|x| *x /= size);
                }
                let factor = x[row];
                subtract(&mut x[..row], factor, &t.as_slice()[row * n..]);
            }
        }
        let mut vectors = &self.q * &vectors;
        for mut x in vectors.column_iter_mut() {
            let largest = x[x.icamax()];
            x *= largest.conj() / (largest.norm() * x.norm());
        }
        vectors
    }
}

/// Applies a function of triangular matrices to any. A real matrix whose result is not real gives NaNs.
fn through_schur_form<T: Field>(a: &DMatrix<T>, function: fn(DMatrix<C128>) -> DMatrix<C128>) -> Matrices<T> {
    let result = Schur::new(a).map(|Schur { q, t }| &(&q * &function(t)) * &q.adjoint());
    // Rounding makes a zero eigenvalue of single-precision data as negative as this.
    let is_real = |result: &DMatrix<C128>| {
        let noise = norm(result) * f64::from(f32::EPSILON).sqrt();
        result.iter().all(|z| z.im.abs() <= noise)
    };
    smallvec![match result.filter(|result| T::IS_COMPLEX || is_real(result)) {
        Some(result) => result.map(T::from_complex),
        None => a.map(|_| T::nan()),
    }]
}

/// An eigenvalue on the negative axis takes the upper branch of a root or logarithm, whatever its zero's sign.
fn above_the_cut(z: C128) -> C128 {
    C128::new(z.re, z.im + 0.0)
}

/// The principal root, by Björck and Hammarling's recurrence.
fn triangular_root(mut t: DMatrix<C128>) -> DMatrix<C128> {
    let n = t.nrows();
    for k in 0..n {
        let (done, column) = t.as_mut_slice().split_at_mut(k * n);
        column[k] = above_the_cut(column[k]).sqrt();
        for row in (0..k).rev() {
            if column[row] != C128::ZERO {
                let element = column[row].fdiv(done[row * n + row] + column[k]);
                column[row] = element;
                subtract(&mut column[..row], element, &done[row * n..]);
            }
        }
    }
    t
}

/// Takes roots until the series of `2 atanh((T - I) / (T + I))` converges fast.
fn triangular_logarithm(mut t: DMatrix<C128>) -> DMatrix<C128> {
    let (eigenvalues, identity) = (t.diagonal(), DMatrix::<C128>::identity(t.nrows(), t.nrows()));
    let mut roots = 0;
    while roots < 64 && norm(&(&t - &identity)) > 0.25 {
        (t, roots) = (triangular_root(t), roots + 1);
    }
    let mut ratio = &t - &identity;
    solve_triangular(&(&t + &identity), Triangle::Upper, &mut ratio);
    let square = &ratio * &ratio;
    let series = (0..9)
        .rev()
        .fold(identity.scale(0.0), |sum, k| &square * &sum + identity.unscale(f64::from(2 * k + 1)));
    let mut logarithm = (&ratio * &series).scale(2_f64.powi(roots + 1));
    logarithm.set_diagonal(&eigenvalues.map(|z| above_the_cut(z).ln()));
    logarithm
}

macro_rules! matrix_functions {
    ($($name:ident = $of_triangle:ident),*) => {$(
        matrix_ops!($name(input: T) -> (output: T););

        impl MatrixOp for $name {
            fn shapes<D: Extent>(&self, matrices: &[[D; 2]]) -> Result<Shapes<D>> {
                shapes(&[&[side(matrices[0])?; 2]])
            }

            fn run<T: Field>(&self, operands: Matrices<T>, _: DType) -> Result<Matrices<T>> {
                Ok(through_schur_form(&operands[0], $of_triangle))
            }
        }
    )*};
}

matrix_functions!(MatrixSquareRoot = triangular_root, MatrixLogarithm = triangular_logarithm);
