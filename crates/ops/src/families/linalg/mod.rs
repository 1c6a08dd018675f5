//! Linear algebra on batches of matrices. Every type is computed in real or complex `f64`.

#[macro_use]
mod batch;
mod banded;
mod cross;
mod decompositions;
mod factor;
mod schur;
mod singular;
mod solvers;
mod spectrum;
#[cfg(test)]
mod tests;

pub use banded::{BandedTriangularSolve, TridiagonalMatMul, TridiagonalSolve};
pub use cross::{Cross, RotateVectors};
pub use decompositions::{Cholesky, Eig, Lu, Qr, SelfAdjointEigV2, Svd};
pub use schur::{MatrixLogarithm, MatrixSquareRoot};
pub use solvers::{
    LogMatrixDeterminant, MatrixDeterminant, MatrixInverse, MatrixSolve, MatrixSolveLs, MatrixTriangularSolve,
};

family! {
    banded: BandedTriangularSolve, TridiagonalMatMul, TridiagonalSolve;
    cross: Cross, RotateVectors;
    decompositions: Cholesky, Eig, Lu, Qr, SelfAdjointEigV2, Svd;
    schur: MatrixLogarithm, MatrixSquareRoot;
    solvers: LogMatrixDeterminant, MatrixDeterminant, MatrixInverse, MatrixSolve, MatrixSolveLs,
        MatrixTriangularSolve;
}
