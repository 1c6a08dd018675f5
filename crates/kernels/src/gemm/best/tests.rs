use fastrand::Rng;

use super::*;
use crate::gemm::Epilogue;
use crate::gemm::tests::{pack_and_multiply, setups};

/// How many rows were decided, all of them as the whole product does.
fn decided(a: &[f32], weights: &[f32], bias: &[f32], k: usize) -> usize {
    let (columns, depth) = (bias.len(), weights.len() / bias.len());
    let (rows, weights) = (a.len() / depth, Matrix::row_major(weights, columns, depth));
    let count = |(isa, threads)| {
        let (mut words, mut out) =
            (vec![7; sketch_len(isa, depth, columns)], vec![Entry::default(); rows * k]);
        assert!(sketch(isa, threads, weights.data, bias, &mut words));
        find(isa, threads, a, weights, &words, k, &mut out);
        let (a, epilogue) =
            (Matrix::row_major(a, rows, depth), Epilogue { bias: Some(bias), ..Epilogue::default() });
        let scores = pack_and_multiply(isa, threads, a, weights.transposed(), None, &epilogue);
        let rows = out.chunks(k).zip(scores.chunks(columns)).filter(|(best, _)| best[0] != Entry::UNDECIDED);
        let check = |(best, scores): &(&[Entry], &[f32])| {
            let mut all: Vec<_> =
                scores.iter().zip(0..).map(|(&score, column)| Entry { score, column }).collect();
            all.sort_by(|a, b| b.score.partial_cmp(&a.score).unwrap());
            assert_eq!(*best, &all[..k], "{isa} {threads:?} {depth}x{columns}");
        };
        rows.inspect(check).count()
    };
    setups().map(count).min().unwrap()
}

fn uniform(rng: &mut Rng, len: usize, scale: f32) -> Vec<f32> {
    (0..len).map(|_| (rng.f32() - 0.5) * scale).collect()
}

#[test]
fn the_best_columns_are_those_of_the_whole_product() {
    let mut rng = Rng::with_seed(1);
    for (rows, depth, columns, k, scale) in
        [(1, 64, 5200, 20, 1.0), (70, 9, 1031, 1, 1e-4), (6, 201, 2050, 7, 1e5), (5, 32, 1024, 4, 1.0)]
    {
        let (a, bias) = (uniform(&mut rng, rows * depth, 1.0), uniform(&mut rng, columns, scale));
        let mut weights = uniform(&mut rng, columns * depth, scale);
        for column in weights.chunks_mut(depth) {
            let length = rng.choice([0.0, 0.01, 0.5, 1.0]).unwrap();
            column.iter_mut().for_each(|weight| *weight *= length);
        }
        assert_eq!(decided(&a, &weights, &bias, k), rows);
        // Each column has an equal one, and all scores are negative.
        weights.copy_within(..columns / 2 * depth, columns / 2 * depth);
        assert_eq!(decided(&a, &weights, &vec![-30.0 * scale; columns], k), rows);
    }
}

#[test]
fn sums_at_their_limits_do_not_overflow() {
    let mut rng = Rng::with_seed(2);
    for (depth, active) in [(64, 64), (130, 130), (64, 1), (64, 2), (16, 5)] {
        let mut weights = uniform(&mut rng, 1024 * depth, 0.2);
        let extreme = |sign: f32| (0..depth).map(move |k| if k < active { sign } else { 0.0 });
        let a: Vec<_> = extreme(1.0).chain(extreme(-1.0)).collect();
        weights[500 * depth..][..2 * depth].copy_from_slice(&a);
        assert_eq!(decided(&a, &weights, &[0.0; 1024], 2), 2);
    }
}

/// The winner's bytes all err downwards, and those of its rivals upwards.
#[test]
fn rounding_errors_that_add_up_hide_no_column() {
    let mut weights = uniform(&mut Rng::with_seed(3), 1024 * 16, 1.0);
    for (column, first, others) in [(5, 127.0, 10.49), (300, 127.1, 10.47), (900, 126.0, 10.42)] {
        weights[column * 16..][..16].fill(others);
        weights[column * 16] = first;
    }
    let mut a = [20.49; 16];
    a[0] = 64.0;
    assert_eq!(decided(&a, &weights, &[0.0; 1024], 1), 1);
}

#[test]
fn hard_rows_are_left_undecided() {
    let mut rng = Rng::with_seed(4);
    let (mut a, mut weights) = (uniform(&mut rng, 6 * 16, 1.0), uniform(&mut rng, 2000 * 16, 1.0));
    (a[3], a[20], a[70]) = (f32::NAN, f32::INFINITY, 1e30);
    a[32..48].fill(0.0);
    assert_eq!(decided(&a, &weights, &[0.0; 2000], 3), 2);
    weights[777] = f32::NAN;
    for (isa, threads) in setups() {
        assert!(!sketch(isa, threads, &weights, &[0.0; 2000], &mut vec![0; sketch_len(isa, 16, 2000)]));
    }
}
