//! Times the pool, tile programs, reductions, resizing and data movement:
//! `cargo bench --bench vector [FILTER]`.
//!
//! Each figure is the minimum of many batches, on one thread and on all.

use std::hint::black_box;
use std::time::{Duration, Instant};

use ferroflow_kernels::bilinear::{Sample, Tap};
use ferroflow_kernels::movement::{self, Gather, View};
use ferroflow_kernels::reduce::{Reduction, arg_extreme, reduce};
use ferroflow_kernels::tile::{Kernel, Program, Source, Step};
use ferroflow_kernels::{Block, Isa, Threads};
use tensor::{DType, Result, Tensor};

fn report(name: &str, elements: usize, mut body: impl FnMut(Threads)) {
    if std::env::args().skip(1).any(|filter| !filter.starts_with('-') && !name.contains(&filter)) {
        return;
    }
    let [one, all] = [Threads::ONE, Threads::new(None)].map(|threads| {
        let (calls, start, mut best) = (1 + 20_000 / (elements + 100), Instant::now(), f64::INFINITY);
        while start.elapsed() < Duration::from_millis(60) {
            let batch = Instant::now();
            (0..calls).for_each(|_| body(threads));
            best = best.min(batch.elapsed().as_nanos() as f64 / calls as f64);
        }
        best
    });
    println!("{name:52} {one:10.0} ns {:8.3} ns/element {all:10.0} ns on all threads", one / elements as f64);
}

fn random(dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(dtype, shape)?;
    match dtype {
        DType::F32 => tensor.values_mut()?.fill_with(|| fastrand::f32() * 4.0 - 2.0),
        _ => tensor.bytes_mut().fill_with(|| fastrand::u8(..2)),
    }
    Ok(tensor)
}

/// Steps are separated by commas. Each is an `f32` constant, or an operation and its operands' numbers.
fn compile(isa: Isa, inputs: &[Tensor], text: &str) -> Result<Kernel> {
    let steps = text.split(", ").map(|step| {
        Ok(match step.split_once(' ') {
            Some((name, operands)) => {
                Step::Apply(name.parse()?, operands.split(' ').flat_map(str::parse).collect())
            }
            None => Step::Constant(DType::F32, step.parse().map_or(0, f32::to_bits).into()),
        })
    });
    Kernel::new(
        &Program { inputs: inputs.iter().map(Tensor::dtype).collect(), steps: steps.collect::<Result<_>>()? },
        isa,
    )
}

const GELU: &str = "1.4142135, div 0 1, erf 2, 1, add 3 4, 0.5, mul 0 6, mul 7 5";
const SOFTMAX: &str = "row_max 0, sub 0 1, exp 2, row_sum 3, div 3 4";

fn programs(isa: Isa) -> Result<()> {
    use DType::{Bool, F32, I32, U8};
    let time = |name: &str, text: &str, inputs: &[(DType, &[usize])]| -> Result<()> {
        let inputs = inputs.iter().map(|&(dtype, shape)| random(dtype, shape)).collect::<Result<Vec<_>>>()?;
        let (kernel, tensors) = (compile(isa, &inputs, text)?, inputs.iter().collect::<Vec<_>>());
        let mut out = Tensor::zeros(kernel.output_type(), &kernel.output_shape(&tensors)?)?;
        let sources: Vec<_> = inputs.iter().map(Source::Tensor).collect();
        report(&format!("{name} {:?}", out.shape()), out.len(), |threads| {
            black_box(kernel.output_shape(&tensors).and_then(|_| kernel.run(threads, &sources, &mut out)))
                .unwrap();
        });
        Ok(())
    };
    time("add int32", "add 0 1", &[(I32, &[]), (I32, &[])])?;
    for len in [1, 16, 16 << 10, 4 << 20] {
        let x = (F32, &[len][..]);
        time("add", "add 0 1", &[x, x])?;
        time("six cheap steps", "mul 0 1, 0.5, add 2 3, maximum 4 3, sub 5 1, square 6, mul 7 3", &[x, x])?;
    }
    for name in ["exp", "log", "tanh", "sigmoid", "erf", "erfc"] {
        time(name, &format!("{name} 0"), &[(F32, &[16 << 10])])?;
    }
    time("gelu", GELU, &[(F32, &[128, 1024])])?;
    time("swish", "sigmoid 0, mul 0 1", &[(F32, &[128, 1024])])?;
    time("leaky relu", "0, greater 0 1, 0.2, mul 0 3, select 2 0 4", &[(F32, &[128, 1024])])?;
    for shape in [[1, 5], [256, 5], [256, 26], [512, 128], [16, 1000]] {
        time("softmax", SOFTMAX, &[(F32, &shape)])?;
    }
    let masked = "-1e9, select 1 0 2, row_max 3, sub 3 4, exp 5, row_sum 6, div 6 7";
    time("masked softmax", masked, &[(F32, &[2, 4, 128, 128]), (Bool, &[2, 1, 1, 128])])?;
    let layer_norm = "row_mean 0, sub 0 3, square 4, row_mean 5, 1e-6, add 6 7, rsqrt 8, mul 9 1, mul 0 10, \
                      mul 3 10, sub 2 12, add 11 13";
    for shape in [[1, 64], [256, 32], [128, 256], [128, 768]] {
        time("layer norm", layer_norm, &[(F32, &shape), (F32, &shape[1..]), (F32, &shape[1..])])?;
    }
    for shape in [[8, 13], [224 * 224, 3], [56 * 56, 24], [28 * 28, 128]] {
        time(
            "scale and shift",
            "mul 0 1, add 3 2",
            &[(F32, &shape), (F32, &shape[1..]), (F32, &shape[1..])],
        )?;
    }
    time("normalize bytes", "cast_float32 0, sub 2 1", &[(U8, &[224, 224, 3]), (F32, &[3])])?;
    time("small planes", "add 0 1", &[(F32, &[4096, 2, 2]), (F32, &[4096, 1, 2])])?;

    // GELU leaves this value as it is, whereas small ones would shrink until they are subnormal and slow.
    let (gelu, mut product) = (compile(isa, &[Tensor::default()], GELU)?, vec![20.0; 96 * 1024]);
    let epilogue = gelu.on_blocks(&[96, 1024], 1, &[]).expect("an elementwise program");
    for size in [[96, 16], [48, 64], [6, 512]] {
        report(&format!("gelu on a block {size:?}"), size[0] * size[1], |_| {
            epilogue.apply(Block::new(&mut product, 1024, [0, 0], size));
        });
    }
    Ok(())
}

fn reductions(isa: Isa) -> Result<()> {
    for (reduction, shape, axis) in [
        (Reduction::Sum, [1, 1, 16], 2),
        (Reduction::Sum, [1, 1, 1 << 20], 2),
        (Reduction::Max, [1, 256, 128], 2),
        (Reduction::Sum, [1, 4096, 5], 2),
        (Reduction::Mean, [1, 49, 2048], 1),
        (Reduction::Sum, [256, 26, 16], 1),
        (Reduction::Mean, [1, 224 * 224, 3], 1),
    ] {
        let (input, reduced) = (random(DType::F32, &shape)?, [0, 1, 2].map(|index| index == axis));
        let mut out = Tensor::zeros(DType::F32, &[input.len() / shape[axis]])?;
        report(&format!("{reduction} of axis {axis} of {shape:?}"), input.len(), |threads| {
            reduce(isa, threads, reduction, &input, &reduced, &mut out).unwrap();
        });
    }
    for shape in [[32, 1000], [4096, 5]] {
        let (input, mut out) = (random(DType::F32, &shape)?, vec![0; shape[0]]);
        report(&format!("argmax {shape:?}"), input.len(), |threads| {
            arg_extreme(threads, true, &input, 1, &mut out).unwrap()
        });
    }
    Ok(())
}

fn movements(isa: Isa) -> Result<()> {
    let dense = |[_, rows, columns]: [usize; 3]| [(rows * columns) as isize, columns as isize, 1];
    for (shape, order) in [
        ([1, 2, 3], [0, 2, 1]),
        ([1, 256, 256], [0, 1, 2]),
        ([12, 128, 64], [0, 2, 1]),
        ([1, 1000, 1000], [0, 2, 1]),
        ([128, 12, 64], [1, 0, 2]),
        ([1, 224 * 224, 3], [0, 2, 1]),
        ([1, 3, 224 * 224], [0, 2, 1]),
        ([224, 224, 3], [1, 0, 2]),
    ] {
        let (source, mut target) = (random(DType::F32, &shape)?, random(DType::F32, &shape)?);
        let (permuted, strides) = (order.map(|axis| shape[axis]), order.map(|axis| dense(shape)[axis]));
        let (from, to) =
            (View { offset: 0, strides: &strides }, View { offset: 0, strides: &dense(permuted) });
        report(&format!("transpose {shape:?} by {order:?}"), source.len(), |threads| {
            movement::copy(isa, threads, 4, &permuted, source.bytes(), from, target.bytes_mut(), to);
        });
    }
    for (size, inner, count) in [(100, 16, 1), (1000, 1, 4096), (500_000, 16, 100_000), (30_000, 256, 128)] {
        let (table, mut out) = (random(DType::F32, &[size, inner])?, vec![0; count * inner * 4]);
        let indices =
            Tensor::new(&[count], &(0..count).map(|_| fastrand::i64(0..size as i64)).collect::<Vec<_>>())?;
        let sizes = Gather { element_size: 4, batch: 1, outer: 1, size, inner };
        report(&format!("gather {count} of [{size}, {inner}]"), count * inner, |threads| {
            movement::gather(threads, &sizes, table.bytes(), &indices, &mut out).unwrap();
        });
    }
    for (rows, count, width) in [(1, 26, 1), (256, 26, 1), (256, 26, 16)] {
        let (source, mut out) = (vec![1; rows * count * width * 4], vec![0; rows * count * width * 4]);
        let parts: Vec<_> = source.chunks(rows * width * 4).collect();
        report(&format!("concat {count} of [{rows}, {width}]"), rows * count * width, |threads| {
            movement::concat(threads, rows, &parts, &mut out);
        });
    }
    Ok(())
}

/// `name` tells the type of `image`, which is 375 by 500.
fn resize<T: Sample>(isa: Isa, name: &str, image: &[T]) {
    for (channels, side) in [(3, 128), (3, 640), (1, 224)] {
        let tap = |index: usize, from: usize| Tap::at((index * from) as f32 / side as f32, from);
        let (xs, mut out) =
            (Vec::from_iter((0..side).map(|x| tap(x, 500))), vec![0.0; side * side * channels]);
        report(&format!("resize {channels} channels of {name} to {side}"), out.len(), |_| {
            for (y, row) in out.chunks_mut(side * channels).enumerate() {
                T::blend_row(isa, image, [500, channels], tap(y, 375), &xs, row);
            }
        });
    }
}

fn main() -> Result<()> {
    let isa = Isa::selected()?;
    report("pool: enter", 1, |threads| drop(black_box(threads.enter())));
    report("pool: two tasks of 1 µs", 1, |threads| {
        threads.for_each(2, |_| {
            let start = Instant::now();
            while start.elapsed() < Duration::from_micros(1) {}
        });
    });
    programs(isa)?;
    reductions(isa)?;
    resize(isa, "uint8", &vec![1_u8; 375 * 500 * 3]);
    resize(isa, "float32", &vec![1_f32; 375 * 500 * 3]);
    movements(isa)
}
