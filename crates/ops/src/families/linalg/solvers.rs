//! Dense systems of equations, inverses and determinants.

use nalgebra::DMatrix;
use smallvec::smallvec;
use tensor::{DType, Result, bail, ensure};

use super::batch::{Field, Matrices, MatrixOp, Shapes, equations, shapes, side};
use super::factor::{PivotedLu, Triangle, cholesky, solve_transposed, solve_triangular};
use super::singular::Singular;
use crate::Extent;

matrix_ops! {
    MatrixInverse(input: T) -> (output: T) attrs { adjoint: bool = false };
    MatrixSolve(matrix: T, rhs: T) -> (output: T) attrs { adjoint: bool = false };
    MatrixTriangularSolve(matrix: T, rhs: T) -> (output: T) attrs { lower: bool = true, adjoint: bool = false };
    /// The least-squares solution of least norm. Only the fast way is regularized.
    MatrixSolveLs(matrix: T, rhs: T, l2_regularizer: float64) -> (output: T) attrs { fast: bool = true };
    MatrixDeterminant(input: T) -> (output: T);
    LogMatrixDeterminant(input: T) -> (sign: T, log_abs_determinant: T);
}

/// The spacing of a type's numbers around 1.
pub fn epsilon(dtype: DType) -> f64 {
    if matches!(dtype, DType::F64 | DType::C128) { f64::EPSILON } else { f32::EPSILON.into() }
}

fn with_adjoint<T: Field>(mut a: DMatrix<T>, adjoint: bool) -> DMatrix<T> {
    if adjoint {
        a.adjoint_mut();
    }
    a
}

fn solve<T: Field>(a: DMatrix<T>, b: DMatrix<T>) -> Result<Matrices<T>> {
    let lu = PivotedLu::new(a);
    ensure!(lu.is_invertible(), "the matrix is not invertible");
    Ok(smallvec![lu.solve(b)])
}

fn solution_shape<D: Extent>(matrices: &[[D; 2]]) -> Result<Shapes<D>> {
    shapes(&[&[equations(side(matrices[0])?, matrices[1])?, matrices[1][1]]])
}

impl MatrixOp for MatrixInverse {
    fn shapes<D: Extent>(&self, matrices: &[[D; 2]]) -> Result<Shapes<D>> {
        shapes(&[&[side(matrices[0])?; 2]])
    }

    fn run<T: Field>(&self, mut operands: Matrices<T>, _: DType) -> Result<Matrices<T>> {
        let n = operands[0].nrows();
        solve(with_adjoint(operands.remove(0), self.adjoint), DMatrix::identity(n, n))
    }
}

impl MatrixOp for MatrixSolve {
    fn shapes<D: Extent>(&self, matrices: &[[D; 2]]) -> Result<Shapes<D>> {
        solution_shape(matrices)
    }

    fn run<T: Field>(&self, mut operands: Matrices<T>, _: DType) -> Result<Matrices<T>> {
        solve(with_adjoint(operands.remove(0), self.adjoint), operands.remove(0))
    }
}

impl MatrixOp for MatrixTriangularSolve {
    const BROADCASTS: bool = true;
    const TRANSPOSED: bool = true;

    fn shapes<D: Extent>(&self, matrices: &[[D; 2]]) -> Result<Shapes<D>> {
        solution_shape(matrices)
    }

    fn run<T: Field>(&self, mut operands: Matrices<T>, _: DType) -> Result<Matrices<T>> {
        let triangle = if self.lower == self.adjoint { Triangle::Upper } else { Triangle::Lower };
        solve_transposed(&with_adjoint(operands.remove(0), self.adjoint), triangle, &mut operands[0]);
        Ok(operands)
    }
}

impl MatrixOp for MatrixSolveLs {
    const SCALARS: usize = 1;

    fn shapes<D: Extent>(&self, matrices: &[[D; 2]]) -> Result<Shapes<D>> {
        equations(matrices[0][0], matrices[1])?;
        shapes(&[&[matrices[0][1], matrices[1][1]]])
    }

    fn run<T: Field>(&self, mut operands: Matrices<T>, dtype: DType) -> Result<Matrices<T>> {
        let (a, b, regularizer) = (operands.remove(0), operands.remove(0), operands[0][0].real());
        ensure!((0.0..).contains(&regularizer), "l2_regularizer must be at least 0, got {regularizer}");
        Ok(smallvec![if a.is_empty() {
            DMatrix::zeros(a.ncols(), b.ncols())
        } else if self.fast {
            solve_normal_equations(&a, b, regularizer)?
        } else {
            solve_by_pseudoinverse(a, &b, epsilon(dtype))
        }])
    }
}

fn solve_normal_equations<T: Field>(a: &DMatrix<T>, b: DMatrix<T>, regularizer: f64) -> Result<DMatrix<T>> {
    let (adjoint, is_tall) = (a.adjoint(), a.nrows() >= a.ncols());
    let (mut gramian, mut x) = if is_tall { (&adjoint * a, &adjoint * &b) } else { (a * &adjoint, b) };
    (0..gramian.nrows()).for_each(|k| gramian[(k, k)] += T::from_real(regularizer));
    let Some(factor) = cholesky(gramian) else {
        bail!("the matrix is rank deficient or ill-conditioned: set fast = false or a larger l2_regularizer")
    };
    solve_triangular(&factor, Triangle::Lower, &mut x);
    solve_triangular(&factor.adjoint(), Triangle::Upper, &mut x);
    Ok(if is_tall { x } else { &adjoint * &x })
}

fn solve_by_pseudoinverse<T: Field>(a: DMatrix<T>, b: &DMatrix<T>, epsilon: f64) -> DMatrix<T> {
    let Singular { values, u, v } = Singular::new(a, true);
    let negligible = values[0] * epsilon * values.len() as f64;
    let mut projected = &u.adjoint() * b;
    for (mut row, &value) in projected.row_iter_mut().zip(&values) {
        row.scale_mut(if value <= negligible { 0.0 } else { value.recip() });
    }
    &v * &projected
}

/// The determinant's sign, and the logarithm of its magnitude.
fn log_determinant<T: Field>(a: DMatrix<T>) -> (T, f64) {
    let lu = PivotedLu::new(a);
    let swapped = lu.swaps.iter().enumerate().filter(|&(row, &other)| row != other).count();
    let sign = if swapped % 2 == 0 { T::one() } else { -T::one() };
    lu.pivots().fold((sign, 0.0), |(sign, log), pivot| {
        let size = pivot.modulus();
        let direction = match size {
            0.0 => T::zero(),
            f64::INFINITY if !T::IS_COMPLEX => pivot.signum(),
            _ => pivot.unscale(size),
        };
        (sign * direction, log + size.ln())
    })
}

impl MatrixOp for MatrixDeterminant {
    fn shapes<D: Extent>(&self, matrices: &[[D; 2]]) -> Result<Shapes<D>> {
        side(matrices[0]).and(shapes(&[&[]]))
    }

    fn run<T: Field>(&self, mut operands: Matrices<T>, _: DType) -> Result<Matrices<T>> {
        let (sign, log) = log_determinant(operands.remove(0));
        Ok(smallvec![DMatrix::from_element(1, 1, sign.scale(log.exp()))])
    }
}

impl MatrixOp for LogMatrixDeterminant {
    fn shapes<D: Extent>(&self, matrices: &[[D; 2]]) -> Result<Shapes<D>> {
        side(matrices[0]).and(shapes(&[&[], &[]]))
    }

    fn run<T: Field>(&self, mut operands: Matrices<T>, _: DType) -> Result<Matrices<T>> {
        let (sign, log) = log_determinant(operands.remove(0));
        Ok([sign, T::from_real(log)].into_iter().map(|x| DMatrix::from_element(1, 1, x)).collect())
    }
}
