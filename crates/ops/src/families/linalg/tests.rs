use nalgebra::DMatrix;
use smallvec::smallvec;
use tensor::{C128, DType};

use super::batch::{Field, MatrixOp};
use super::{Eig, SelfAdjointEigV2, Svd};

/// Sparse small integers, of low rank or graded, where iterations stall and shifts tie.
fn degenerate<T: Field>(rng: &mut fastrand::Rng, rows: usize, columns: usize) -> DMatrix<T> {
    let (kind, rank, density) = (rng.u8(..4), rng.usize(1..4), rng.f64());
    let mut part = || if rng.f64() < density { f64::from(rng.i8(-1..=1)) } else { 0.0 };
    let mut draw = |m, n| DMatrix::from_fn(m, n, |_, _| T::from_complex(C128::new(part(), part())));
    match kind {
        0 => DMatrix::from_element(rows, columns, T::one()),
        1 => draw(rows, rank) * draw(rank, columns),
        2 => draw(rows, columns).map_with_location(|row, _, x| x.scale(1e-3_f64.powi(row as i32))),
        _ => draw(rows, columns),
    }
}

fn check_factors<T: Field>(seed: u64) {
    let rng = &mut fastrand::Rng::with_seed(seed);
    let most = if seed.is_multiple_of(25) { 30 } else { 8 };
    let (m, n) = (rng.usize(1..most), rng.usize(1..most));
    let assert_small = |error: f64, what| assert!(error < 1e-11, "{what} is off by {error} at seed {seed}");
    let skew = |q: &DMatrix<T>| (q.adjoint() * q - DMatrix::identity(q.ncols(), q.ncols())).norm();

    let a = degenerate::<T>(rng, m, n);
    let svd = Svd { compute_uv: true, full_matrices: false }.run(smallvec![a.clone()], DType::F64).unwrap();
    let scaled = &svd[1] * DMatrix::from_diagonal(&svd[0].column(0));
    assert_small((scaled * svd[2].adjoint() - a).norm() + skew(&svd[1]) + skew(&svd[2]), "Svd");

    let a = degenerate::<T>(rng, n, n);
    let hermitian = &a + a.adjoint();
    let eigen = SelfAdjointEigV2 { compute_v: true }.run(smallvec![hermitian.clone()], DType::F64).unwrap();
    let scaled = &eigen[1] * DMatrix::from_diagonal(&eigen[0].column(0));
    let values = SelfAdjointEigV2 { compute_v: false }.run(smallvec![hermitian.clone()], DType::F64).unwrap();
    assert_small((&values[0] - &eigen[0]).norm(), "the eigenvalues alone");
    assert_small((hermitian * &eigen[1] - scaled).norm() + skew(&eigen[1]), "SelfAdjointEigV2");

    let a = a.map(T::to_complex);
    let eigen = Eig { compute_v: true, Tout: DType::C128 }.run(smallvec![a.clone()], DType::F64).unwrap();
    let scaled = &eigen[1] * DMatrix::from_diagonal(&eigen[0].column(0));
    assert_small((a * &eigen[1] - scaled).norm(), "Eig");
}

#[test]
fn factors_of_degenerate_matrices_multiply_back() {
    for seed in 0..200 {
        check_factors::<f64>(seed);
        check_factors::<C128>(seed);
    }
}
