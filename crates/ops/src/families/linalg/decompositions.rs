//! Ops that give a matrix's factors.
//!
//! Singular vectors and eigenvectors are defined only up to a sign or phase, and ours can differ from
//! TensorFlow's.

use nalgebra::{DMatrix, SymmetricEigen};
use smallvec::smallvec;
use tensor::{DType, Result, Tensor, ensure, error};

use super::batch::{Field, Matrices, MatrixOp, Shapes, shapes, side};
use super::factor::{PivotedLu, cholesky, qr};
use super::schur::{MAX_SWEEPS, Schur, is_finite};
use super::singular::Singular;
use super::spectrum::eigenvalues;
use crate::Extent;

matrix_ops! {
    /// A matrix that is not positive definite gives a triangle of NaNs.
    Cholesky(input: T) -> (output: T);
    Lu(input: T) -> (lu: T, p: output_idx_type) attrs { output_idx_type: DType = DType::I32 };
    Qr(input: T) -> (q: T, r: T) attrs { full_matrices: bool = false };
    Svd(input: T) -> (s: T, u: T, v: T) attrs { compute_uv: bool = true, full_matrices: bool = false };
    /// Reads the lower triangle. The eigenvalues ascend.
    SelfAdjointEigV2(input: T) -> (e: T, v: T) attrs { compute_v: bool = true };
    /// The eigenvalues ascend in magnitude.
    Eig(input: T) -> (e: Tout, v: Tout) attrs { compute_v: bool = true, Tout: DType };
}

fn smaller<D: Extent>([rows, columns]: [D; 2]) -> Result<D> {
    rows.combine(columns, |rows, columns| Ok(rows.min(columns)))
}

fn column_of<T: Field>(values: &[f64]) -> DMatrix<T> {
    DMatrix::from_fn(values.len(), 1, |row, _| T::from_real(values[row]))
}

/// The positions of `0..count` in ascending order of `key`.
fn order_by(count: usize, key: impl Fn(usize) -> f64) -> Vec<usize> {
    let mut order: Vec<_> = (0..count).collect();
    order.sort_by(|&a, &b| key(a).total_cmp(&key(b)));
    order
}

impl MatrixOp for Cholesky {
    fn shapes<D: Extent>(&self, matrices: &[[D; 2]]) -> Result<Shapes<D>> {
        shapes(&[&[side(matrices[0])?; 2]])
    }

    fn run<T: Field>(&self, mut operands: Matrices<T>, _: DType) -> Result<Matrices<T>> {
        let n = operands[0].nrows();
        let failed = || DMatrix::from_element(n, n, T::nan()).lower_triangle();
        Ok(smallvec![cholesky(operands.remove(0)).unwrap_or_else(failed)])
    }
}

impl MatrixOp for Lu {
    fn shapes<D: Extent>(&self, matrices: &[[D; 2]]) -> Result<Shapes<D>> {
        let n = side(matrices[0])?;
        shapes(&[&[n, n], &[n]])
    }

    fn result_type(&self, index: usize, operands: DType) -> DType {
        [operands, self.output_idx_type][index]
    }

    fn run<T: Field>(&self, mut operands: Matrices<T>, _: DType) -> Result<Matrices<T>> {
        let lu = PivotedLu::new(operands.remove(0));
        ensure!(lu.is_invertible(), "the matrix is not invertible");
        let order = lu.permute(DMatrix::from_fn(lu.swaps.len(), 1, |row, _| T::from_real(row as f64)));
        Ok(smallvec![lu.factors, order])
    }
}

impl MatrixOp for Qr {
    fn shapes<D: Extent>(&self, matrices: &[[D; 2]]) -> Result<Shapes<D>> {
        let [m, n] = matrices[0];
        let kept = if self.full_matrices { m } else { smaller([m, n])? };
        shapes(&[&[m, kept], &[kept, n]])
    }

    fn run<T: Field>(&self, mut operands: Matrices<T>, _: DType) -> Result<Matrices<T>> {
        let (m, n) = operands[0].shape();
        let (q, r) = qr(operands.remove(0), if self.full_matrices { m } else { m.min(n) });
        Ok(smallvec![q, r])
    }
}

/// Adds columns to orthonormal ones until they are a basis.
fn complete<T: Field>(thin: DMatrix<T>) -> DMatrix<T> {
    if thin.is_square() {
        return thin;
    }
    let mut basis = qr(thin.clone(), thin.nrows()).0;
    basis.as_mut_slice()[..thin.len()].copy_from_slice(thin.as_slice());
    basis
}

impl MatrixOp for Svd {
    fn shapes<D: Extent>(&self, matrices: &[[D; 2]]) -> Result<Shapes<D>> {
        let ([m, n], k) = (matrices[0], smaller(matrices[0])?);
        match (self.compute_uv, self.full_matrices) {
            (false, _) => shapes(&[&[k]]),
            (true, false) => shapes(&[&[k], &[m, k], &[n, k]]),
            (true, true) => shapes(&[&[k], &[m, m], &[n, n]]),
        }
    }

    fn run<T: Field>(&self, mut operands: Matrices<T>, _: DType) -> Result<Matrices<T>> {
        let Singular { values, u, v } = Singular::new(operands.remove(0), self.compute_uv);
        let (u, v) = if self.compute_uv && self.full_matrices { (complete(u), complete(v)) } else { (u, v) };
        Ok(smallvec![column_of(&values), u, v])
    }
}

fn eigen_shapes<D: Extent>(matrix: [D; 2], vectors: bool) -> Result<Shapes<D>> {
    let n = side(matrix)?;
    if vectors { shapes(&[&[n], &[n, n]]) } else { shapes(&[&[n]]) }
}

fn no_eigenvalues() -> tensor::Error {
    error!(InvalidArgument, "the eigenvalues did not converge: the matrix may hold a NaN or an infinity")
}

impl MatrixOp for SelfAdjointEigV2 {
    fn shapes<D: Extent>(&self, matrices: &[[D; 2]]) -> Result<Shapes<D>> {
        eigen_shapes(matrices[0], self.compute_v)
    }

    fn run<T: Field>(&self, operands: Matrices<T>, _: DType) -> Result<Matrices<T>> {
        let (mut a, n) = (operands[0].lower_triangle(), operands[0].nrows());
        (0..n).for_each(|k| a[(k, k)] = T::from_real(a[(k, k)].real()));
        if !self.compute_v {
            let values = Some(a).filter(is_finite).and_then(eigenvalues).ok_or_else(no_eigenvalues)?;
            return Ok(smallvec![column_of(&values)]);
        }
        let decompose = |a| SymmetricEigen::try_new(a, f64::EPSILON, MAX_SWEEPS * n);
        let eigen = Some(a).filter(is_finite).and_then(decompose).ok_or_else(no_eigenvalues)?;
        let order = order_by(n, |k| eigen.eigenvalues[k]);
        let values = DMatrix::from_fn(n, 1, |k, _| T::from_real(eigen.eigenvalues[order[k]]));
        Ok(smallvec![values, eigen.eigenvectors.select_columns(&order)])
    }
}

impl MatrixOp for Eig {
    fn shapes<D: Extent>(&self, matrices: &[[D; 2]]) -> Result<Shapes<D>> {
        eigen_shapes(matrices[0], self.compute_v)
    }

    fn result_type(&self, _: usize, _: DType) -> DType {
        self.Tout
    }

    fn check(&self, _: &[&Tensor]) -> Result<()> {
        ensure!(self.Tout.is_complex(), "Tout must be complex, got {}", self.Tout);
        Ok(())
    }

    fn run<T: Field>(&self, operands: Matrices<T>, dtype: DType) -> Result<Matrices<T>> {
        let (schur, n) = (Schur::new(&operands[0]).ok_or_else(no_eigenvalues)?, operands[0].nrows());
        let mut values = schur.t.diagonal();
        if !dtype.is_complex() {
            // Complex shifts leave rounding errors in the imaginary parts of real eigenvalues.
            let noise = schur.t.camax() * f64::EPSILON * (16 * n) as f64;
            values.iter_mut().filter(|value| value.im.abs() <= noise).for_each(|value| value.im = 0.0);
        }
        let order = order_by(n, |k| values[k].norm());
        let mut results: Matrices<T> =
            smallvec![DMatrix::from_fn(n, 1, |k, _| T::from_complex(values[order[k]]))];
        results
            .extend(self.compute_v.then(|| schur.eigenvectors().select_columns(&order).map(T::from_complex)));
        Ok(results)
    }
}
