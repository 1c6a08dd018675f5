//! Prints the speed of products, convolutions and pooling on the shapes of well-known models.
//!
//! `cargo bench -p ferroflow-kernels --bench matrix [WORD...]` runs the cases whose names hold one of the words.
//! Each time is the least of many runs. Large models' weights rotate through more memory than caches hold.

use std::hint::black_box;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use ferroflow_kernels::conv::{self, Filter, Winograd};
use ferroflow_kernels::gemm::{self, BatchAxis, Batched, Epilogue, Matrix, best};
use ferroflow_kernels::pooling::{Pooling, pool};
use ferroflow_kernels::window::Window;
use ferroflow_kernels::{Isa, Threads, peak};
use tensor::{DType, Tensor};

const COLD_LEN: usize = 24 << 20;

/// How often a layer occurs, its input's side, its kernel's side, its stride, and its channels in and out.
/// No input channels stand for a depthwise layer.
type Layer = [usize; 6];

#[rustfmt::skip]
const RESNET: &[Layer] = &[
    [1, 224, 7, 2, 3, 64], [1, 56, 1, 1, 64, 64], [3, 56, 3, 1, 64, 64], [4, 56, 1, 1, 64, 256],
    [2, 56, 1, 1, 256, 64], [1, 56, 1, 2, 256, 128], [1, 56, 1, 2, 256, 512], [4, 28, 3, 1, 128, 128],
    [4, 28, 1, 1, 128, 512], [3, 28, 1, 1, 512, 128], [1, 28, 1, 2, 512, 256], [1, 28, 1, 2, 512, 1024],
    [6, 14, 3, 1, 256, 256], [6, 14, 1, 1, 256, 1024], [5, 14, 1, 1, 1024, 256], [1, 14, 1, 2, 1024, 512],
    [1, 14, 1, 2, 1024, 2048], [3, 7, 3, 1, 512, 512], [3, 7, 1, 1, 512, 2048], [2, 7, 1, 1, 2048, 512],
    [1, 1, 1, 1, 2048, 1000],
];

#[rustfmt::skip]
const MOBILENET: &[Layer] = &[
    [1, 224, 3, 2, 3, 32], [1, 112, 3, 1, 0, 32], [1, 112, 1, 1, 32, 16], [1, 112, 1, 1, 16, 96],
    [1, 112, 3, 2, 0, 96], [1, 56, 1, 1, 96, 24], [2, 56, 1, 1, 24, 144], [1, 56, 3, 1, 0, 144],
    [1, 56, 1, 1, 144, 24], [1, 56, 3, 2, 0, 144], [3, 28, 1, 1, 32, 192], [2, 28, 3, 1, 0, 192],
    [3, 28, 1, 1, 192, 32], [4, 14, 1, 1, 64, 384], [4, 14, 3, 1, 0, 384], [4, 14, 1, 1, 384, 64],
    [3, 14, 1, 1, 96, 576], [2, 14, 3, 1, 0, 576], [2, 14, 1, 1, 576, 96], [3, 7, 1, 1, 160, 960],
    [3, 7, 3, 1, 0, 960], [3, 7, 1, 1, 960, 160], [1, 7, 1, 1, 960, 320], [1, 7, 1, 1, 320, 1280],
];

const OTHERS: &[Layer] = &[
    [1, 28, 5, 1, 0, 240],
    [1, 56, 5, 2, 0, 144],
    [1, 16, 3, 1, 0, 256],
    [1, 14, 7, 1, 0, 384],
    [1, 64, 3, 1, 64, 3],
];

#[rustfmt::skip]
const SMALL: &[Layer] = &[
    [1, 64, 3, 1, 16, 32], [1, 32, 3, 1, 32, 64], [1, 16, 3, 1, 64, 128], [1, 40, 3, 1, 64, 12],
    [1, 10, 3, 1, 256, 12], [1, 320, 3, 2, 3, 16], [1, 160, 3, 2, 0, 16], [1, 80, 1, 1, 16, 32],
    [1, 80, 3, 2, 0, 32], [1, 40, 1, 1, 32, 64], [1, 40, 3, 1, 0, 64], [1, 20, 3, 1, 0, 128],
];

struct Bench {
    isa: Isa,
    words: Vec<String>,
    source: Tensor,
    weights: Tensor,
    out: Tensor,
}

/// The slices that a case may use.
struct Memory<'a> {
    source: &'a [f32],
    weights: &'a mut [f32],
    out: &'a mut [f32],
}

fn same_window(batch: usize, side: usize, kernel: usize, stride: usize) -> Window {
    let plane = |depth, side| [depth, side, side];
    let (input, output) = (plane(1, side), plane(1, side.div_ceil(stride)));
    let (kernel, stride, pad_before) = (plane(1, kernel), plane(1, stride), plane(0, kernel / 2));
    Window { batch, input, kernel, stride, dilation: [1; 3], pad_before, output }
}

impl Bench {
    fn selects(&self, name: &str) -> bool {
        self.words.is_empty() || self.words.iter().any(|word| name.contains(word))
    }

    /// Has `pack` write `len` weights, and repeats them all over the memory if they are to be cold.
    fn pack(&mut self, name: &str, len: usize, is_cold: bool, pack: impl Fn(&[f32], &mut [f32])) {
        if self.selects(name) {
            let weights = self.weights.values_mut().unwrap();
            pack(self.source.values().unwrap(), &mut weights[..len]);
            (1..if is_cold { COLD_LEN / len } else { 1 })
                .for_each(|copy| weights.copy_within(..len, copy * len));
        }
    }

    /// Prints and returns the microseconds on one thread and on all. `run` also gets the number of the run.
    fn time(&mut self, name: &str, products: usize, run: impl Fn(Threads, &mut Memory, usize)) -> [f64; 2] {
        if !self.selects(name) {
            return [0.0; 2];
        }
        let (weights, out) = (self.weights.values_mut().unwrap(), self.out.values_mut().unwrap());
        let mut memory = Memory { source: self.source.values().unwrap(), weights, out };
        let (repeats, mut runs) = ((200_000 / products).max(1), 0);
        let micros = [NonZeroUsize::new(1), None].map(Threads::new).map(|threads| {
            let (start, mut least) = (Instant::now(), Duration::MAX);
            while start.elapsed() < Duration::from_millis(100) {
                let start = Instant::now();
                (runs..runs + repeats).for_each(|number| run(threads, black_box(&mut memory), number));
                (least, runs) = (least.min(start.elapsed()), runs + repeats);
            }
            least.as_secs_f64() * 1e6 / repeats as f64
        });
        let [one, all] =
            micros.map(|micros| format!("{micros:10.2} us {:6.1} GFLOP/s", products as f64 / micros / 500.0));
        println!("{name:40}{one}{all}");
        micros
    }

    fn model(&mut self, model: &str, batch: usize, layers: &[Layer], is_cold: bool) {
        let (isa, mut total) = (self.isa, [0.0; 2]);
        for &[count, side, kernel, stride, inputs, outputs] in layers {
            let window = same_window(batch, side, kernel, stride);
            let groups = if inputs == 0 { outputs } else { 1 };
            let filter = Filter {
                kernel: window.kernel,
                input_channels: inputs.max(1),
                output_channels: outputs,
                groups,
            };
            let winograd = Winograd::choose(isa, &filter, [window.stride, window.dilation], window.output);
            let direct_len = conv::packed_len(isa, &filter);
            let (len, out_len) = (
                direct_len + winograd.as_ref().map_or(0, Winograd::packed_len),
                batch * window.output[1].pow(2) * outputs,
            );
            let name = format!("{model}/{batch} {side} {kernel}x{kernel}/{stride} {inputs}>{outputs}");
            self.pack(&name, len, is_cold, |source, out| {
                let weights = &source[..kernel * kernel * inputs.max(1) * outputs];
                let (direct, transformed) = out.split_at_mut(direct_len);
                conv::pack(isa, Threads::ONE, &filter, weights, None, direct);
                winograd.iter().for_each(|way| way.pack(Threads::ONE, weights, None, transformed));
            });
            let micros =
                self.time(&name, out_len * kernel * kernel * inputs.max(1), |threads, memory, number| {
                    let input = &memory.source[..batch * side * side * inputs.max(1) * groups];
                    let packed =
                        &memory.weights[if is_cold { number % (COLD_LEN / len) * len } else { 0 }..][..len];
                    let residual =
                        (is_cold && outputs == 4 * inputs).then(|| &memory.source[input.len()..][..out_len]);
                    let epilogue = Epilogue {
                        bias: Some(&memory.source[..outputs]),
                        residual,
                        clamp: Some((0.0, 6.0)),
                        finish: None,
                    };
                    let ((direct, transformed), out) =
                        (packed.split_at(direct_len), &mut memory.out[..out_len]);
                    match &winograd {
                        Some(way) => {
                            way.convolve(threads, &window, input, [direct, transformed], &epilogue, out)
                        }
                        None => conv::convolve(isa, threads, &window, &filter, input, direct, &epilogue, out),
                    }
                });
            total = [0, 1].map(|index| total[index] + count as f64 * micros[index]);
        }
        if total[0] > 0.0 {
            println!("{:40}{:10.0} us{:25.0} us", format!("{model}/{batch} in all"), total[0], total[1]);
        }
    }

    fn dense(&mut self, model: &str, rows: usize, layers: &[[usize; 2]], is_cold: bool) {
        for &[depth, columns] in layers {
            let (isa, len) = (self.isa, gemm::packed_len(self.isa, depth, columns));
            let name = format!("{model} {rows}x{depth}x{columns}");
            self.pack(&name, len, is_cold, |source, out| {
                gemm::pack(isa, Threads::ONE, Matrix::row_major(source, depth, columns), None, out);
            });
            self.time(&name, rows * depth * columns, |threads, memory, number| {
                let packed =
                    &memory.weights[if is_cold { number % (COLD_LEN / len) * len } else { 0 }..][..len];
                let epilogue = Epilogue { bias: Some(&memory.source[..columns]), ..Epilogue::default() };
                let a = Matrix::row_major(memory.source, rows, depth);
                gemm::multiply_packed(
                    isa,
                    threads,
                    a,
                    packed,
                    columns,
                    &epilogue,
                    &mut memory.out[..rows * columns],
                );
            });
        }
    }

    /// A product whose input has passed a ReLU. Each run has other rows, so that no branch is learned.
    fn rectified(&mut self, rows: usize, [depth, columns]: [usize; 2]) {
        let (isa, len) = (self.isa, gemm::packed_len(self.isa, depth, columns));
        let inputs: Vec<_> = (0..(rows + 64) * depth).map(|_| (fastrand::f32() - 0.5).max(0.0)).collect();
        let name = format!("relu {rows}x{depth}x{columns}");
        self.pack(&name, len, false, |source, out| {
            gemm::pack(isa, Threads::ONE, Matrix::row_major(source, depth, columns), None, out);
        });
        self.time(&name, rows * depth * columns, |threads, memory, number| {
            let a = Matrix::row_major(&inputs[number % 64 * depth..], rows, depth);
            let (packed, out) = (&memory.weights[..len], &mut memory.out[..rows * columns]);
            gemm::multiply_packed(isa, threads, a, packed, columns, &Epilogue::default(), out);
        });
    }

    fn best(&mut self, rows: usize, [depth, columns]: [usize; 2], k: usize) {
        let (isa, mut sketch) = (self.isa, vec![0; best::sketch_len(self.isa, depth, columns) + 15]);
        let (start, len) = (sketch.as_ptr().align_offset(64), sketch.len() - 15);
        let (sketch, weights) = (&mut sketch[start..][..len], self.weights.values().unwrap());
        best::sketch(isa, Threads::ONE, &weights[..depth * columns], &vec![0.0; columns], sketch);
        self.time(
            &format!("best {k} of {rows}x{depth}x{columns}"),
            rows * depth * columns,
            |threads, memory, _| {
                let (a, weights) =
                    (&memory.source[..rows * depth], Matrix::row_major(memory.weights, columns, depth));
                best::find(isa, threads, a, weights, sketch, k, &mut vec![best::Entry::default(); rows * k]);
            },
        );
    }

    /// `transposed` holds the letters of the operands that are, and an `i` if those on the right are interleaved.
    fn batched(&mut self, size: usize, [rows, depth, columns]: [usize; 3], transposed: &str) {
        let line = if transposed.contains('b') { depth } else { columns };
        let (b_stride, line_stride) =
            if transposed.contains('i') { (line, size * line) } else { (depth * columns, line) };
        let batch = &[BatchAxis { size, a_stride: rows * depth, b_stride, out_stride: rows * columns }];
        let a_strides = if transposed.contains('a') { [1, rows] } else { [depth, 1] };
        let b_strides = if transposed.contains('b') { [1, line_stride] } else { [line_stride, 1] };
        let (isa, shape) = (
            self.isa,
            Batched { rows, depth, columns, a_strides, b_strides, out_row_stride: columns, batch },
        );
        self.time(
            &format!("batched {size} of {rows}x{depth}x{columns} {transposed}"),
            size * rows * depth * columns,
            |threads, memory, _| {
                gemm::multiply_batched(isa, threads, &shape, memory.source, memory.weights, memory.out);
            },
        );
    }
}

fn main() {
    let isa = Isa::selected().unwrap();
    let [source, weights, out] = [20 << 20, COLD_LEN, 20 << 20].map(|len| {
        let mut tensor = Tensor::zeros(DType::F32, &[len]).unwrap();
        tensor.values_mut().unwrap().fill_with(|| fastrand::f32() - 0.5);
        tensor
    });
    let words = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let mut bench = Bench { isa, words, source, weights, out };
    println!("{:40}{:>28}{:>28}", isa, "one thread", "all threads");

    let peaks = [Threads::ONE, Threads::new(None)].map(|threads| peak::arithmetic(isa, threads) / 1e9);
    println!("{:40}{:>20.1} GFLOP/s{:>20.1} GFLOP/s", "peak", peaks[0], peaks[1]);
    for (model, batches, layers) in [
        ("resnet", &[1, 4][..], RESNET),
        ("mobilenet", &[1, 16], MOBILENET),
        ("small", &[1, 8], SMALL),
        ("other", &[1], OTHERS),
    ] {
        batches.iter().for_each(|&batch| bench.model(model, batch, layers, model == "resnet"));
    }
    for (model, all_rows, layers) in [
        ("bert", [32, 1024], &[[384, 384], [384, 1536], [1536, 384]][..]),
        ("dlrm", [1, 512], &[[13, 512], [512, 256], [383, 512], [256, 1]]),
        ("mlp", [1, 256], &[[30, 128], [128, 64], [64, 32], [32, 5]]),
    ] {
        all_rows.iter().for_each(|&rows| bench.dense(model, rows, layers, model == "bert"));
    }
    [1, 4, 8, 16].iter().for_each(|&rows| bench.dense("few", rows, &[[1024, 4096]], true));
    bench.dense("square", 1024, &[[1024, 1024]], false);
    [1, 2, 16, 32].iter().for_each(|&rows| {
        bench.dense("lstm", rows, &[[96, 128], [128, 512], [256, 1024], [384, 1024]], false)
    });
    for rows in [1, 2, 16, 32, 256, 512] {
        [[512, 256], [128, 64], [1024, 1024]].into_iter().for_each(|shape| bench.rectified(rows, shape));
    }
    for rows in [1, 32] {
        bench.best(rows, [64, 100_000], 50);
        bench.best(rows, [256, 26_000], 100);
    }
    for (size, shape, transposed) in [
        (4, [1, 64, 32], "b"),
        (4, [1, 32, 64], ""),
        (32, [1, 64, 48], "b"),
        (32, [1, 48, 64], ""),
        (32, [1, 64, 48], "bi"),
        (32, [1, 48, 64], "i"),
        (1, [27, 32, 27], "b"),
        (512, [27, 32, 27], "b"),
        (12, [32, 32, 32], "b"),
        (96, [128, 32, 128], "b"),
        (96, [128, 128, 32], ""),
        (96, [128, 128, 32], "a"),
        (12, [1, 64, 512], "b"),
        (1, [1, 1024, 1024], ""),
        (1, [1024; 3], ""),
        (1, [1024; 3], "ab"),
    ] {
        bench.batched(size, shape, transposed);
    }
    bench.time("pool 112 3x3/2 64", 56 * 56 * 9 * 64, |threads, memory, _| {
        let (input, out) = (&memory.source[..112 * 112 * 64], &mut memory.out[..56 * 56 * 64]);
        pool(isa, threads, Pooling::Max, &same_window(1, 112, 3, 2), 64, input, out);
    });
    bench.time("pack 4608x512", 4608 * 512, |threads, memory, number| {
        let b = Matrix::row_major(&memory.source[number % 8 * 4608 * 512..], 4608, 512);
        gemm::pack(
            isa,
            threads,
            b,
            Some(&memory.source[..512]),
            &mut memory.weights[number % 8 * 4608 * 512..][..gemm::packed_len(isa, 4608, 512)],
        );
    });
}
