use std::iter::{repeat, repeat_with};

use fastrand::Rng;
use tensor::DType::{self, *};
use tensor::Tensor;

use super::{Reduction, arg_extreme, reduce};
use crate::samples::{assert_close, coordinates, stale, tensor_of, three_threads, values_of};
use crate::{Isa, Threads};

fn random_shape(rng: &mut Rng) -> Vec<usize> {
    let mut shape = Vec::new();
    for _ in 0..rng.usize(1..5) {
        let size = rng.choice([0, 1, 2, 2, 3, 3, 5, 5, 16, 49, 150, 300, 9000]).unwrap();
        let others: usize = shape.iter().map(|&size: &usize| size.max(1)).product();
        shape.push(if size * others < 50_000 { size } else { 2 });
    }
    shape
}

/// The terms of each result.
fn groups(input: &Tensor, reduced: &[bool]) -> Vec<Vec<f64>> {
    let kept =
        || input.shape().iter().zip(reduced).map(|(&size, &is_reduced)| if is_reduced { 1 } else { size });
    let mut groups = vec![Vec::new(); kept().product()];
    for (flat, value) in values_of(input).into_iter().enumerate() {
        groups[coordinates(input.shape(), flat)
            .zip(kept())
            .fold(0, |index, (at, size)| index * size + at % size)]
        .push(value);
    }
    groups
}

fn exact(reduction: Reduction, dtype: DType, terms: &[f64]) -> f64 {
    let [lowest, highest] = tensor::dispatch!(dtype, integers, T => [T::MIN as f64, T::MAX as f64], _ => [-f64::INFINITY, f64::INFINITY]);
    let terms = terms.iter().copied();
    match reduction {
        _ if terms.clone().any(f64::is_nan) => f64::NAN,
        Reduction::Sum => terms.sum(),
        Reduction::Mean => terms.clone().sum::<f64>() / terms.len() as f64,
        Reduction::Product | Reduction::All => terms.product(),
        Reduction::Max => terms.fold(lowest, f64::max),
        Reduction::Min => terms.fold(highest, f64::min),
        Reduction::Any => terms.fold(0.0, f64::max),
    }
}

#[test]
fn reductions_match_naive_ones() {
    for seed in 0..1000 {
        let mut rng = Rng::with_seed(seed);
        let dtype = rng.choice([F32, F32, F32, F32, F64, F16, BF16, I8, U8, I32, U32, I64, Bool]).unwrap();
        let reduction = repeat_with(|| rng.choice(Reduction::ALL).unwrap())
            .find(|reduction| reduction.accepts(dtype))
            .unwrap();
        let shape = random_shape(&mut rng);
        let reduced: Vec<_> = shape.iter().map(|_| rng.bool()).collect();
        // Small integers make each sum and product exact in any order.
        let value = || match reduction {
            _ if dtype.is_float() && rng.u16(..2000) == 0 => f64::NAN,
            Reduction::All | Reduction::Any => ((rng.u8(..16) == 0) == (reduction == Reduction::Any)).into(),
            Reduction::Product => {
                if rng.bool() || dtype == U8 || dtype == U32 {
                    1.0
                } else {
                    -1.0
                }
            }
            _ => rng.i8(if dtype == U32 { 0 } else { -100 }..100).into(),
        };
        let input = tensor_of(dtype, &shape, repeat_with(value));
        let groups = groups(&input, &reduced);
        let expected =
            tensor_of(dtype, &[groups.len()], groups.iter().map(|terms| exact(reduction, dtype, terms)));
        for isa in Isa::available() {
            let mut out = stale(dtype, expected.shape());
            reduce(isa, three_threads(), reduction, &input, &reduced, &mut out).unwrap();
            assert_close(&out, &expected, 0.0, (seed, isa, reduction, &input, &reduced));
        }
    }
}

#[test]
fn long_sums_stay_accurate() {
    let input = tensor_of(F32, &[1 << 20, 3], repeat(0.1));
    for isa in Isa::available() {
        for (reduced, results) in [([true, true], 1), ([true, false], 3)] {
            let mut out = stale(F32, &[results]);
            reduce(isa, Threads::ONE, Reduction::Mean, &input, &reduced, &mut out).unwrap();
            assert_close(&out, &tensor_of(F32, &[results], repeat(0.1)), 1e-6, (isa, reduced));
        }
    }
}

#[test]
fn the_first_extreme_wins_and_nan_never_does() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (shape, dtype, largest) =
            (random_shape(&mut rng), rng.choice([F32, F16, I64, U8, Bool]).unwrap(), rng.bool());
        let axis = rng.usize(..shape.len());
        let input = tensor_of(
            dtype,
            &shape,
            repeat_with(|| if rng.u8(..9) == 0 { f64::NAN } else { rng.u8(..40).into() }),
        );
        let groups = groups(&input, &(0..shape.len()).map(|index| index == axis).collect::<Vec<_>>());
        let first_extreme = |terms: &Vec<f64>| {
            let extreme = terms.iter().copied().fold(f64::NAN, if largest { f64::max } else { f64::min });
            terms.iter().position(|&term| term == extreme).unwrap_or(0) as i64
        };
        let mut out = vec![-1; groups.len()];
        let result = arg_extreme(three_threads(), largest, &input, axis, &mut out).map(|()| out);
        assert_eq!(
            result.ok(),
            (shape[axis] > 0).then(|| groups.iter().map(first_extreme).collect()),
            "{seed}"
        );
    }
}
