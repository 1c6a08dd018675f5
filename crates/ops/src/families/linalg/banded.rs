//! Matrices that are stored as their diagonals, one to a row. Column `k` holds the matrix's row `k`.

use nalgebra::DMatrix;
use smallvec::smallvec;
use tensor::{DType, Result, Tensor, ensure};

use super::batch::{Field, Matrices, MatrixOp, Shapes, equations, shapes};
use super::solvers::epsilon;
use crate::Extent;

matrix_ops! {
    BandedTriangularSolve(matrix: T, rhs: T) -> (output: T) attrs { lower: bool = true, adjoint: bool = false };
    /// A singular matrix gives NaNs, unless its zero pivots are to be perturbed.
    TridiagonalSolve(diagonals: T, rhs: T) -> (output: T)
        attrs { partial_pivoting: bool = true, perturb_singular: bool = false };
    TridiagonalMatMul(superdiag: T, maindiag: T, subdiag: T, rhs: T) -> (output: T);
}

/// The shape of `rhs`, which must go with that many diagonals.
fn banded_shape<D: Extent>([rows, length]: [D; 2], diagonals: D, rhs: [D; 2]) -> Result<Shapes<D>> {
    ensure!(rows.merge(diagonals).is_some(), "the diagonals must be {diagonals:?} rows, got {rows:?}");
    shapes(&[&[equations(length, rhs)?, rhs[1]]])
}

impl MatrixOp for BandedTriangularSolve {
    const BROADCASTS: bool = true;

    fn shapes<D: Extent>(&self, matrices: &[[D; 2]]) -> Result<Shapes<D>> {
        banded_shape(matrices[0], matrices[0][0], matrices[1])
    }

    fn check(&self, operands: &[&Tensor]) -> Result<()> {
        operands.iter().try_for_each(|operand| {
            ensure!(!operand.is_empty(), "an operand cannot be empty, got shape {:?}", operand.shape());
            Ok(())
        })
    }

    fn run<T: Field>(&self, mut operands: Matrices<T>, _: DType) -> Result<Matrices<T>> {
        let bands = operands.remove(0);
        let (count, n) = bands.shape();
        let element = |row: usize, column: usize| {
            let band = if self.lower { row - column } else { count - 1 - (column - row) };
            bands[(band, row)]
        };
        let element =
            |row, column| if self.adjoint { element(column, row).conjugate() } else { element(row, column) };
        ensure!((0..n).all(|k| !element(k, k).is_zero()), "the matrix is not invertible");
        for x in operands[0].as_mut_slice().chunks_mut(n) {
            for step in 0..n {
                let (row, known) = if self.lower == self.adjoint {
                    (n - 1 - step, n - step..n.min(n - 1 - step + count))
                } else {
                    (step, (step + 1).saturating_sub(count)..step)
                };
                x[row] = known.fold(x[row], |rest, k| rest - element(row, k) * x[k]) / element(row, row);
            }
        }
        Ok(operands)
    }
}

impl TridiagonalSolve {
    /// Applies Gaussian elimination to `x`, and gives the upper factor's rows from their diagonals on.
    fn eliminate<T: Field>(&self, diagonals: &DMatrix<T>, x: &mut DMatrix<T>) -> Vec<[T; 3]> {
        let n = diagonals.ncols();
        let above = |k| if k + 1 < n { diagonals[(0, k)] } else { T::zero() };
        // Pivots that may be perturbed are judged against the rows that they began in.
        let weight =
            |row: [T; 3]| if self.perturb_singular { row.iter().map(|x| x.modulus()).sum() } else { 1.0 };
        let mut rows = vec![[diagonals[(1, 0)], above(0), T::zero()]];
        let mut pivot_weight: f64 = weight(rows[0]);
        for k in 1..n {
            let (pivot, mut next) = (&mut rows[k - 1], [diagonals[(2, k)], diagonals[(1, k)], above(k)]);
            let is_better = next[0].modulus() * pivot_weight > pivot[0].modulus() * weight(next);
            if self.partial_pivoting && !next[0].is_zero() && (is_better || pivot[0].is_zero()) {
                std::mem::swap(pivot, &mut next);
                x.swap_rows(k - 1, k);
            } else {
                pivot_weight = weight(next);
            }
            let factor = if next[0].is_zero() { T::zero() } else { next[0] / pivot[0] };
            let remainder = [next[1] - factor * pivot[1], next[2] - factor * pivot[2], T::zero()];
            rows.push(remainder);
            x.as_mut_slice().chunks_mut(n).for_each(|x| x[k] -= factor * x[k - 1]);
        }
        rows
    }
}

impl MatrixOp for TridiagonalSolve {
    fn shapes<D: Extent>(&self, matrices: &[[D; 2]]) -> Result<Shapes<D>> {
        ensure!(self.partial_pivoting || !self.perturb_singular, "perturb_singular needs partial_pivoting");
        banded_shape(matrices[0], D::of(3), matrices[1])
    }

    fn run<T: Field>(&self, mut operands: Matrices<T>, dtype: DType) -> Result<Matrices<T>> {
        let mut x = operands.remove(1);
        let mut rows = self.eliminate(&operands[0], &mut x);
        let largest = rows.iter().flatten().map(|x| x.modulus()).fold(0.0, f64::max);
        let perturbed = if largest > 0.0 { epsilon(dtype) * largest } else { f32::MIN_POSITIVE.into() };
        for row in rows.iter_mut().filter(|row| row[0].is_zero()) {
            if !self.perturb_singular {
                return Ok(smallvec![x.map(|_| T::nan())]);
            }
            row[0] = T::from_real(perturbed);
        }
        for x in x.as_mut_slice().chunks_mut(rows.len()) {
            for (k, row) in rows.iter().enumerate().rev() {
                x[k] = row[1..].iter().zip(&x[k + 1..]).fold(x[k], |rest, (&u, &x)| rest - u * x) / row[0];
            }
        }
        Ok(smallvec![x])
    }
}

impl MatrixOp for TridiagonalMatMul {
    fn shapes<D: Extent>(&self, matrices: &[[D; 2]]) -> Result<Shapes<D>> {
        let shape = |index: usize| banded_shape(matrices[index], D::of(1), matrices[3]);
        shape(0).and(shape(1)).and(shape(2))
    }

    fn run<T: Field>(&self, operands: Matrices<T>, _: DType) -> Result<Matrices<T>> {
        let [above, main, below, x] = [0, 1, 2, 3].map(|index| &operands[index]);
        Ok(smallvec![DMatrix::from_fn(x.nrows(), x.ncols(), |row, column| {
            let before = if row > 0 { below[row] * x[(row - 1, column)] } else { T::zero() };
            let after = if row + 1 < x.nrows() { above[row] * x[(row + 1, column)] } else { T::zero() };
            main[row] * x[(row, column)] + before + after
        })])
    }
}
