//! The eigenvalues of a Hermitian matrix, without its vectors. nalgebra's take twice as long.

use nalgebra::DMatrix;

use super::batch::Field;
use super::factor::{dot, subtract, subtract_all, vectorized};
use super::schur::MAX_SWEEPS;

/// Beside an element of size 1, a square below this is nothing, and dividing by it could overflow.
const NEGLIGIBLE: f64 = 1e-100;

/// In ascending order, from the lower triangle of a finite matrix. `None` if they do not converge.
pub fn eigenvalues<T: Field>(mut a: DMatrix<T>) -> Option<Vec<f64>> {
    let scale = a.iter().map(|x| x.real().abs().max(x.imaginary().abs())).fold(f64::MIN_POSITIVE, f64::max);
    for column in 0..a.ncols() {
        for row in column..a.nrows() {
            let element = a[(row, column)].unscale(scale);
            (a[(column, row)], a[(row, column)]) = (element.conjugate(), element);
        }
    }
    let (mut values, mut squares) = vectorized(
        #[inline(always)]
        || tridiagonalize(a),
    );
    diagonalize(&mut values, &mut squares)?;
    values.iter_mut().for_each(|value| *value *= scale);
    values.sort_by(f64::total_cmp);
    Some(values)
}

/// The diagonal, and the squared size of the element below each of its own, after Householder's reflections.
#[inline(always)]
fn tridiagonalize<T: Field>(mut a: DMatrix<T>) -> (Vec<f64>, Vec<f64>) {
    let n = a.nrows();
    let (mut diagonal, mut squares) = (vec![0.0; n], vec![0.0; n]);
    let (mut v, mut w) = (vec![T::zero(); n], vec![T::zero(); n]);
    for k in 0..n {
        let (column, right) = a.as_mut_slice()[k * n..].split_at_mut(n);
        v[k] = T::zero();
        v[k + 1..].copy_from_slice(&column[k + 1..]);
        (diagonal[k], squares[k]) = (column[k].real(), dot(&v[k..], &v[k..]).real());
        if k + 2 >= n || squares[k] < NEGLIGIBLE {
            continue;
        }
        // The reflection is `I - v v* inverse`.
        let (length, head) = (squares[k].sqrt(), v[k + 1].modulus());
        let phase = if head > NEGLIGIBLE { v[k + 1].unscale(head) } else { T::one() };
        v[k + 1] += phase.scale(length);
        let inverse = (squares[k] + head * length).recip();
        // Some rows that are done with make the rest whole vectors.
        let top = n.saturating_sub((n - k - 1).next_multiple_of(8));
        w.fill(T::zero());
        let (fours, rest) = right.split_at(right.len() / (4 * n) * 4 * n);
        for (j, later) in (k + 1..).step_by(4).zip(fours.chunks_exact(4 * n)) {
            let term = |at: usize| (-v[j + at].scale(inverse), &later[at * n + top..]);
            subtract_all(&mut w[top..], [term(0), term(1), term(2), term(3)]);
        }
        for (j, later) in (n - rest.len() / n..).zip(rest.chunks_exact(n)) {
            subtract(&mut w[top..], -v[j].scale(inverse), &later[top..]);
        }
        let along = dot(&v[top..], &w[top..]).scale(inverse / 2.0);
        subtract(&mut w[top..], along, &v[top..]);
        for (j, later) in (k + 1..).zip(right.chunks_exact_mut(n)) {
            subtract_all(&mut later[top..], [(w[j].conjugate(), &v[top..]), (v[j].conjugate(), &w[top..])]);
        }
    }
    (diagonal, squares)
}

/// QL sweeps with Wilkinson's shift, in the form of Pal, Walker and Kahan, whose rotations need no square roots.
fn diagonalize(diagonal: &mut [f64], squares: &mut [f64]) -> Option<()> {
    let (n, mut sweeps) = (diagonal.len(), 0..MAX_SWEEPS * diagonal.len());
    for first in 0..n {
        loop {
            let splits = |&k: &usize| {
                squares[k] <= NEGLIGIBLE + f64::EPSILON.powi(2) * (diagonal[k] * diagonal[k + 1]).abs()
            };
            let last = (first..n - 1).find(splits).unwrap_or(n - 1);
            if last == first {
                break;
            }
            sweeps.next()?;
            let beside = squares[first].sqrt();
            let gap = (diagonal[first + 1] - diagonal[first]) / (2.0 * beside);
            let shift = diagonal[first] - beside / (gap + gap.hypot(1.0).copysign(gap));
            // The cosine, the sine and the pivot are squared.
            let (mut cosine, mut sine, mut gamma) = (1.0, 0.0, diagonal[last] - shift);
            let mut pivot = gamma * gamma;
            for k in (first..last).rev() {
                let (square, old_cosine, old_gamma) = (squares[k], cosine, gamma);
                let radius = pivot + square;
                squares[k + 1] = sine * radius;
                (cosine, sine) = (pivot / radius, square / radius);
                gamma = cosine * (diagonal[k] - shift) - sine * old_gamma;
                diagonal[k + 1] = old_gamma + (diagonal[k] - gamma);
                pivot =
                    if cosine > NEGLIGIBLE { gamma * gamma * (radius / pivot) } else { old_cosine * square };
            }
            (squares[first], diagonal[first]) = (sine * pivot, shift + gamma);
        }
    }
    Some(())
}
