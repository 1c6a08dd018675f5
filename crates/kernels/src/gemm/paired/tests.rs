use fastrand::Rng;

use crate::gemm::tests::{Extras, pack_and_multiply, random_values, setups};
use crate::gemm::{Epilogue, Matrix, Packed, pack, packed_len};
use crate::{Isa, Threads};

fn pairing_sets() -> impl Iterator<Item = Isa> {
    Isa::available().into_iter().filter(|isa| isa.has_spare_adders())
}

fn normal(rng: &mut Rng) -> f32 {
    (0..4).map(|_| rng.f32() - 0.5).sum::<f32>() * 3_f32.sqrt()
}

fn matrix(rows: usize, columns: usize, mut value: impl FnMut(usize, usize) -> f32) -> Vec<f32> {
    (0..rows * columns).map(|at| value(at / columns, at % columns)).collect()
}

/// The results with each row alone, which takes plain steps, and with all together.
fn both_ways(isa: Isa, a: &[f32], b: &[f32], depth: usize) -> [Vec<f32>; 2] {
    let b = Matrix::row_major(b, depth, b.len() / depth);
    let mut packed = vec![0.0; packed_len(isa, depth, b.columns)];
    pack(isa, Threads::ONE, b, None, &mut packed);
    [1, a.len() / depth].map(|rows| {
        let mut out = vec![0.0; a.len() / depth * b.columns];
        for (a, out) in a.chunks(rows * depth).zip(out.chunks_mut(rows * b.columns)) {
            let a = Matrix::row_major(a, rows, depth);
            crate::gemm::multiply_packed(isa, Threads::ONE, a, &packed, b.columns, &Epilogue::default(), out);
        }
        out
    })
}

/// The root mean square of the errors, each as a share of the root of its terms' squares.
fn error(a: &[f32], b: &[f32], depth: usize, out: &[f32]) -> f64 {
    let columns = b.len() / depth;
    let squares = out.iter().enumerate().map(|(at, &got)| {
        let terms = (0..depth)
            .map(|k| f64::from(a[at / columns * depth + k]) * f64::from(b[k * columns + at % columns]));
        let (sum, squares) =
            terms.fold((0.0, 1e-300), |(sum, squares), term| (sum + term, squares + term * term));
        (f64::from(got) - sum).powi(2) / squares
    });
    (squares.sum::<f64>() / out.len() as f64).sqrt()
}

#[test]
fn small_integers_stay_exact() {
    let mut rng = Rng::with_seed(1);
    for [rows, depth, columns] in [[12, 320, 320], [13, 325, 323], [37, 500, 337], [150, 321, 360]] {
        let (mut a, b) = (random_values(&mut rng, rows * depth), random_values(&mut rng, depth * columns));
        // Some rows take plain steps.
        a.chunks_mut(depth).step_by(5).for_each(|row| row[..depth / 2].fill(0.0));
        let extras = Extras::new(&mut rng, rows, columns);
        let dot = |row, column| (0..depth).map(|k| a[row * depth + k] * b[k * columns + column]).sum();
        let mut expected = matrix(rows, columns, dot);
        extras.apply(&mut expected, columns);
        for (isa, threads) in setups() {
            let (a, b) = (Matrix::row_major(&a, rows, depth), Matrix::row_major(&b, depth, columns));
            let mut packed = vec![0.0; packed_len(isa, depth, columns)];
            pack(isa, threads, b, extras.scale.as_deref(), &mut packed);
            assert_eq!(Packed::new(isa, depth, columns, &packed).pairing.is_some(), isa.has_spare_adders());
            let out = pack_and_multiply(isa, threads, a, b, extras.scale.as_deref(), &extras.epilogue());
            assert!(out == expected, "{isa} {threads:?} {rows}x{depth}x{columns}");
        }
    }
}

#[test]
fn errors_are_about_those_of_plain_sums() {
    type Value = fn(&mut Rng, usize, usize) -> f32;
    let plain: Value = |rng, _, _| normal(rng);
    let cases: [(&str, Value, Value, bool); 9] = [
        ("plain", plain, plain, true),
        ("positive rows", |rng, _, _| normal(rng).abs(), plain, true),
        ("rows of all sizes", |rng, row, _| normal(rng) * 3_f32.powi(row as i32 - 8), plain, true),
        ("columns of all sizes", plain, |rng, _, column| normal(rng) * 0.97_f32.powi(column as i32), true),
        ("an outlier", |rng, _, k| if k == 7 { 60.0 } else { normal(rng) }, plain, true),
        ("outliers side by side", |rng, _, k| if k < 2 { 1e3 } else { normal(rng) }, plain, false),
        (
            "a raw feature",
            |rng, _, k| normal(rng) * if k == 2 { 1e5 } else { 1.0 },
            |rng, k, _| normal(rng) * if k == 2 { 1e-5 } else { 1.0 },
            false,
        ),
        ("bands", |_, _, k| 0.97_f32.powi(k as i32), |_, k, column| f32::from(k / 4 == column), false),
        ("huge rows", |rng, _, _| normal(rng) * 1e30, plain, false),
    ];
    let (mut rng, depth) = (Rng::with_seed(2), 512);
    for (name, left, right, is_paired) in cases {
        let a = matrix(16, depth, |row, k| left(&mut rng, row, k));
        let b = matrix(depth, 320, |k, column| right(&mut rng, k, column));
        for isa in pairing_sets() {
            let [plain, together] = both_ways(isa, &a, &b, depth);
            assert_eq!(plain != together, is_paired, "{isa}: {name}");
            let [plain, together] = [plain, together].map(|out| error(&a, &b, depth, &out));
            assert!(together <= 1.5 * plain, "{isa}: {name} is off by {together}, and plainly by {plain}");
        }
    }
}

#[test]
fn infinities_keep_to_their_rows() {
    let (mut rng, depth) = (Rng::with_seed(3), 330);
    let (mut a, b) =
        (matrix(14, depth, |_, _| normal(&mut rng)), matrix(depth, 320, |_, _| normal(&mut rng)));
    for isa in pairing_sets() {
        let [_, finite] = both_ways(isa, &a, &b, depth);
        let replaced = std::mem::replace(&mut a[5], f32::INFINITY);
        let [plain, together] = both_ways(isa, &a, &b, depth);
        a[5] = replaced;
        assert!(together[..320] == plain[..320] && plain[0].is_infinite(), "{isa}");
        assert!(together[320..] == finite[320..], "{isa}");
    }
}
