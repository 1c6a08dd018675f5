use std::num::NonZeroUsize;

use fastrand::Rng;
use tensor::{C64, DType, Tensor};

use super::*;

pub fn setups() -> impl Iterator<Item = (Isa, Threads)> {
    let threads = |count| Threads::new(NonZeroUsize::new(count));
    Isa::available()
        .into_iter()
        .enumerate()
        .flat_map(move |(index, isa)| [(isa, threads(1)), (isa, threads(2 + index))])
}

/// Small integers, whose sums are exact in any order.
pub fn random_values(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| f32::from(rng.i8(-4..=4))).collect()
}

/// A random epilogue, with a hook that adds each output's index.
pub struct Extras {
    pub scale: Option<Vec<f32>>,
    bias: Option<Vec<f32>>,
    residual: Option<Vec<f32>>,
    clamp: Option<(f32, f32)>,
    has_finish: bool,
}

impl Extras {
    pub fn new(rng: &mut Rng, rows: usize, columns: usize) -> Self {
        let [scale, bias, residual] =
            [columns, columns, rows * columns].map(|len| rng.bool().then(|| random_values(rng, len)));
        Self {
            scale,
            bias,
            residual,
            clamp: (rng.u8(..4) == 0).then_some((-20.0, 30.0)),
            has_finish: rng.bool(),
        }
    }

    pub fn epilogue(&self) -> Epilogue<'_> {
        fn add_index(mut block: Block) {
            for row in 0..block.rows() {
                let first = (block.first_row() + row) * block.row_stride() + block.first_column();
                block.row(row).iter_mut().zip(first..).for_each(|(value, index)| *value += index as f32);
            }
        }
        let finish = self.has_finish.then_some(&add_index as _);
        Epilogue { bias: self.bias.as_deref(), residual: self.residual.as_deref(), clamp: self.clamp, finish }
    }

    pub fn apply(&self, sums: &mut [f32], columns: usize) {
        for (index, sum) in sums.iter_mut().enumerate() {
            *sum *= self.scale.as_ref().map_or(1.0, |scale| scale[index % columns]);
            *sum += self.bias.as_ref().map_or(0.0, |bias| bias[index % columns]);
            *sum += self.residual.as_ref().map_or(0.0, |residual| residual[index]);
            *sum = self.clamp.map_or(*sum, |(low, high)| sum.clamp(low, high));
            *sum += if self.has_finish { index as f32 } else { 0.0 };
        }
    }
}

/// Rows, depth and columns: each tile's shape, then sizes that cross the borders of blocks and tasks.
fn shapes(rng: &mut Rng) -> Vec<[usize; 3]> {
    let mut shapes =
        vec![[1, 1100, 530], [2, 300, 333], [300, 70, 290], [33, 800, 140], [50, 1300, 2], [1, 2100, 1]];
    shapes.extend([
        [600, 9, 5],
        [100, 800, 70],
        [27, 32, 27],
        [9, 200, 512],
        [0, 3, 3],
        [3, 0, 3],
        [3, 3, 0],
    ]);
    for rows in (1..=8).chain([13, 25]) {
        shapes.extend([1, 3, 8, 12, 16, 24, 40, 61, 64, 150].map(|columns| [rows, rng.usize(..70), columns]));
    }
    shapes
}

/// The strides of a matrix that is row-major, column-major or neither, perhaps with gaps.
fn random_strides(rng: &mut Rng, rows: usize, columns: usize) -> [usize; 2] {
    let gap = rng.usize(..2) * 3;
    rng.choice([[columns + gap, 1], [columns, 1], [1, rows + gap], [1, rows], [2 * columns, 2]]).unwrap()
}

fn dot(a: Matrix, b: Matrix, row: usize, column: usize) -> f32 {
    let get =
        |matrix: Matrix, row, column| matrix.data[row * matrix.row_stride + column * matrix.column_stride];
    (0..a.columns).map(|k| get(a, row, k) * get(b, k, column)).sum()
}

pub fn pack_and_multiply(
    isa: Isa,
    threads: Threads,
    a: Matrix,
    b: Matrix,
    scale: Option<&[f32]>,
    epilogue: &Epilogue,
) -> Vec<f32> {
    let (mut packed, mut out) =
        (vec![f32::NAN; packed_len(isa, b.rows, b.columns)], vec![1e9; a.rows * b.columns]);
    pack(isa, threads, b, scale, &mut packed);
    multiply_packed(isa, threads, a, &packed, b.columns, epilogue, &mut out);
    out
}

#[test]
fn packed_products_match_plain_loops() {
    let mut rng = Rng::with_seed(1);
    for [rows, depth, columns] in shapes(&mut rng).repeat(2) {
        let data = random_values(&mut rng, 2 * (rows.max(columns) + 3) * (depth + 3));
        let [a, b] = [(rows, depth), (depth, columns)].map(|(rows, columns)| {
            let [row_stride, column_stride] = random_strides(&mut rng, rows, columns);
            Matrix { data: &data, rows, columns, row_stride, column_stride }
        });
        let extras = Extras::new(&mut rng, rows, columns);
        let mut expected: Vec<f32> =
            (0..rows * columns).map(|index| dot(a, b, index / columns, index % columns)).collect();
        extras.apply(&mut expected, columns);
        for (isa, threads) in setups() {
            let out = pack_and_multiply(isa, threads, a, b, extras.scale.as_deref(), &extras.epilogue());
            assert!(out == expected, "{isa} {threads:?} {rows}x{depth}x{columns}");
        }
    }
}

#[test]
fn batched_products_match_plain_loops() {
    let mut rng = Rng::with_seed(2);
    let tiny = [[1, 2, 3], [4, 4, 4], [3, 3, 1], [8, 7, 16]].repeat(8);
    for [rows, depth, columns] in [shapes(&mut rng).repeat(2), tiny].concat() {
        let sizes = if rows * depth * columns > 100_000 {
            [1, rng.usize(1..3)]
        } else {
            [rng.usize(..if rows * depth * columns < 1000 { 40 } else { 4 }), rng.usize(1..5)]
        };
        let (a_strides, b_strides) =
            (random_strides(&mut rng, rows, depth), random_strides(&mut rng, depth, columns));
        let [a_len, b_len] =
            [[(rows, a_strides[0]), (depth, a_strides[1])], [(depth, b_strides[0]), (columns, b_strides[1])]]
                .map(extent);
        // The inner batch axis lies outside the rows, or between them and the columns.
        let (out_row_stride, inner_stride) =
            if rng.bool() { (columns, rows * columns) } else { (sizes[1] * columns, columns) };
        let batch = [(sizes[0], sizes[1], sizes[1] * rows * columns), (sizes[1], 1, inner_stride)].map(
            |(size, step, out_stride)| {
                let [a_stride, b_stride] =
                    [a_len, b_len].map(|len| if rng.u8(..3) == 0 { 0 } else { len * step });
                BatchAxis { size, a_stride, b_stride, out_stride }
            },
        );
        let shape = Batched { rows, depth, columns, a_strides, b_strides, out_row_stride, batch: &batch };
        let count = sizes[0] * sizes[1];
        let [a, b] = [a_len, b_len].map(|len| random_values(&mut rng, count * len));

        let mut expected = vec![f32::NAN; count * rows * columns];
        for product in 0..count {
            let start = |stride: fn(BatchAxis) -> usize| {
                product / sizes[1] * stride(batch[0]) + product % sizes[1] * stride(batch[1])
            };
            let a = batched::matrix(&a, start(|axis| axis.a_stride), [rows, depth], a_strides);
            let b = batched::matrix(&b, start(|axis| axis.b_stride), [depth, columns], b_strides);
            for (row, column) in (0..rows * columns).map(|index| (index / columns, index % columns)) {
                expected[start(|axis| axis.out_stride) + row * out_row_stride + column] =
                    dot(a, b, row, column);
            }
        }
        for (isa, threads) in setups() {
            let mut out = vec![1e9; expected.len()];
            multiply_batched(isa, threads, &shape, &a, &b, &mut out);
            assert!(out == expected, "{isa} {threads:?} {shape:?}");
        }
        let integers = |values: &[f32]| {
            Tensor::new(&[values.len()], &values.iter().map(|&value| value as i32).collect::<Vec<_>>())
                .unwrap()
        };
        let mut out = integers(&vec![7.0; expected.len()]);
        multiply_batched_any(
            Isa::available()[0],
            Threads::new(NonZeroUsize::new(3)),
            &shape,
            &integers(&a),
            &integers(&b),
            &mut out,
        )
        .unwrap();
        assert_eq!(out, integers(&expected), "{shape:?}");
    }
}

#[test]
fn single_rows_meet_interleaved_matrices() {
    let mut rng = Rng::with_seed(5);
    for (count, lines, len) in [(2, 1, 8), (37, 63, 64), (5, 10, 203), (20, 7, 27)] {
        let (a, b) =
            (random_values(&mut rng, count * lines.max(len)), random_values(&mut rng, lines * count * len));
        for (depth, columns, b_strides) in [(len, lines, [1, count * len]), (lines, len, [count * len, 1])] {
            let batch = &[BatchAxis { size: count, a_stride: depth, b_stride: len, out_stride: columns }];
            let shape = Batched {
                rows: 1,
                depth,
                columns,
                a_strides: [depth, 1],
                b_strides,
                out_row_stride: columns,
                batch,
            };
            let expected: Vec<_> = (0..count * columns)
                .map(|at| {
                    let right = batched::matrix(&b, at / columns * len, [depth, columns], b_strides);
                    dot(Matrix::row_major(&a, count, depth), right, at / columns, at % columns)
                })
                .collect();
            for (isa, threads) in setups() {
                let mut out = vec![1e9; expected.len()];
                multiply_batched(isa, threads, &shape, &a, &b, &mut out);
                assert!(vectors::pays(&shape, count) && out == expected, "{isa} {threads:?} {shape:?}");
            }
        }
    }
}

#[test]
fn neither_threads_nor_other_rows_change_a_result() {
    let mut rng = Rng::with_seed(3);
    for (depth, columns) in [(1500, 150), (1500, 2)] {
        let data: Vec<f32> = (0..depth * 150).map(|_| rng.f32() - 0.5).collect();
        let b = Matrix::row_major(&data, depth, columns);
        for (isa, threads) in setups() {
            let multiply = |threads, rows| {
                pack_and_multiply(
                    isa,
                    threads,
                    Matrix::row_major(&data, rows, depth),
                    b,
                    None,
                    &Epilogue::default(),
                )
            };
            assert!(multiply(threads, 40)[..columns] == multiply(Threads::ONE, 1), "{isa} {threads:?}");
        }
    }
}

#[test]
fn skipping_zeros_changes_no_bits() {
    let mut rng = Rng::with_seed(4);
    for [rows, depth, columns] in
        [[1, 64, 128], [1, 333, 700], [17, 100, 130], [45, 129, 300], [300, 70, 141]]
    {
        let [a, mut b] = [(rows * depth, 0.1), (depth * columns, -1.0)].map(|(len, low)| {
            (0..len).map(|_| rng.f32() - 0.5).map(|x| if x < low { 0.0 } else { x }).collect::<Vec<_>>()
        });
        // The rows of a column-major operand take the dense way.
        let by_column: Vec<_> = (0..a.len()).map(|at| a[at % rows * depth + at / rows]).collect();
        let dense = Matrix { data: &by_column, rows, columns: depth, row_stride: 1, column_stride: rows };
        let (a, extras) = (Matrix::row_major(&a, rows, depth), Extras::new(&mut rng, rows, columns));
        for weight in [1.0, f32::INFINITY] {
            b[a.data.iter().position(|&x| x == 0.0).unwrap() * columns] = weight;
            for (isa, threads) in setups() {
                assert!(sparse::pays(isa, a, Layout::for_product(isa, depth, columns)));
                let [actual, expected] = [a, dense].map(|a| {
                    let b = Matrix::row_major(&b, depth, columns);
                    pack_and_multiply(isa, threads, a, b, extras.scale.as_deref(), &extras.epilogue())
                });
                assert_eq!(actual[0].is_nan(), weight.is_infinite());
                assert!(are_same(&actual, &expected), "{isa} {threads:?} {rows}x{depth}x{columns}");
            }
        }
    }
}

#[test]
fn skipping_rows_of_zeros_changes_nothing() {
    let mut rng = Rng::with_seed(5);
    for [rows, depth, columns] in [[9, 130, 130], [100, 1100, 70], [290, 70, 250], [20, 6000, 3]] {
        let [mut a, mut b] = [rows * depth, depth * columns].map(|len| random_values(&mut rng, len));
        for stretch in a.chunks_mut(rng.usize(3..8) * depth).skip(1).filter(|_| rng.bool()) {
            stretch.fill(0.0);
        }
        a[(rows - 3) * depth..].fill(-0.0);
        a[2 * depth..][..depth - 1].fill(0.0);
        let by_column: Vec<_> = (0..a.len()).map(|at| a[at % rows * depth + at / rows]).collect();
        let dense = Matrix { data: &by_column, rows, columns: depth, row_stride: 1, column_stride: rows };
        let (a, extras) = (Matrix::row_major(&a, rows, depth), Extras::new(&mut rng, rows, columns));
        for weight in [1.0, f32::INFINITY] {
            b[0] = weight;
            for (isa, threads) in setups() {
                assert!(skips_zero_rows(depth, columns) && Gapped::find(isa, a, 0..rows).is_some());
                let [actual, expected] = [a, dense].map(|a| {
                    let b = Matrix::row_major(&b, depth, columns);
                    pack_and_multiply(isa, threads, a, b, extras.scale.as_deref(), &extras.epilogue())
                });
                assert!(are_same(&actual, &expected), "{isa} {threads:?} {rows}x{depth}x{columns}");
            }
        }
    }
}

fn are_same(a: &[f32], b: &[f32]) -> bool {
    a.iter().zip(b).all(|(a, b)| a == b || a.is_nan() && b.is_nan())
}

#[test]
fn nan_passes_through_the_clamp() {
    let (a, b) = (Matrix::row_major(&[f32::NAN, -1.0, 9.0], 3, 1), Matrix::row_major(&[1.0], 1, 1));
    for isa in Isa::available() {
        let out = pack_and_multiply(
            isa,
            Threads::ONE,
            a,
            b,
            None,
            &Epilogue { clamp: Some((0.0, 6.0)), ..Epilogue::default() },
        );
        assert!(out[0].is_nan() && out[1..] == [0.0, 6.0], "{isa} {out:?}");
    }
}

#[test]
fn other_types_multiply_or_are_refused() {
    let shape = Batched {
        rows: 1,
        depth: 1,
        columns: 1,
        a_strides: [1; 2],
        b_strides: [1; 2],
        out_row_stride: 1,
        batch: &[],
    };
    let square = |x: Tensor| {
        let mut out = Tensor::zeros(x.dtype(), &[])?;
        multiply_batched_any(Isa::PORTABLE, Threads::ONE, &shape, &x, &x, &mut out).map(|()| out)
    };
    assert_eq!(square(Tensor::scalar(-12_i8)).unwrap(), Tensor::scalar(-112_i8));
    assert_eq!(square(Tensor::scalar(C64::new(1.0, 2.0))).unwrap(), Tensor::scalar(C64::new(-3.0, 4.0)));
    assert!(square(Tensor::zeros(DType::Bool, &[]).unwrap()).is_err());
}
