//! Layers that follow each other, run on a band of rows at a time, so that what lies between them stays in L2.
//!
//! A thread asks the last layer for a band, which asks the one before it for the rows that it lacks, and so on.
//! Rows that the next band needs too are kept. Only those where two threads' parts meet are computed twice.

use std::cell::Cell;
use std::ops::Range;

use smallvec::SmallVec;

use crate::gemm::pack::ranges;
use crate::scratch::with_scratch;
use crate::threads::MIN_TASK_NANOS;
use crate::window::{Window, volume};
use crate::{Isa, Threads};

thread_local!(static BANDS: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });

#[derive(Clone, Copy)]
pub struct Layer {
    /// In two dimensions.
    pub window: Window,
    /// Of the input and of the result.
    pub channels: [usize; 2],
    /// The arithmetic operations for each element of the result.
    pub operations: usize,
}

/// Some of a layer's work.
pub struct Band<'a> {
    pub layer: usize,
    pub window: &'a Window,
    pub input: &'a [f32],
    pub out: &'a mut [f32],
    /// Where `out` starts in the layer's whole result.
    pub first: usize,
}

impl Layer {
    fn row_len(&self) -> usize {
        self.window.output[2] * self.channels[1]
    }

    /// From the first row of the input that so many rows read, to the last.
    fn span(&self, rows: usize) -> usize {
        let Window { kernel, stride, dilation, .. } = self.window;
        (rows - 1) * stride[1] + (kernel[1] - 1) * dilation[1] + 1
    }

    /// The rows of the input that some rows of the result read.
    fn reads(&self, rows: &Range<usize>) -> Range<usize> {
        let inside = |row: usize| row.saturating_sub(self.window.pad_before[1]).min(self.window.input[1]);
        let first = rows.start * self.window.stride[1];
        inside(first)..inside(if rows.is_empty() { first } else { first + self.span(rows.len()) })
    }
}

pub struct Bands<'a> {
    layers: &'a [Layer],
    threads: Threads,
    tasks: usize,
    /// The rows in a band of the last layer's result.
    height: usize,
}

/// Rows of a layer's result.
struct Buffer<'a> {
    values: &'a mut [f32],
    rows: Range<usize>,
}

impl<'a> Bands<'a> {
    /// `None` if the threads would repeat too much work, so that the layers had better run one by one.
    pub fn new(isa: Isa, threads: Threads, layers: &'a [Layer]) -> Option<Self> {
        let has_rows = |layer: &Layer| layer.window.output[1] > 0 && layer.row_len() > 0;
        let last = layers.last().filter(|_| layers.iter().all(has_rows))?.window;
        let work = |mut rows: Range<usize>| {
            layers.iter().rfold(0.0, |work, layer| {
                let own = rows.len() as f64 * layer.row_len() as f64 * layer.operations as f64;
                rows = layer.reads(&rows);
                work + own
            })
        };
        let (images, rows) = (last.batch, last.output[1]);
        let (whole, halves) = (work(0..rows), work(0..rows / 2) + work(rows / 2..rows));
        let nanos = images as f64 * whole / (8 * isa.lanes()) as f64;
        let workers = threads.count().min(nanos as usize / MIN_TASK_NANOS).max(1);
        // The share of the time that goes into repeated rows, and into waiting for a thread that has one more.
        let waste = |tasks: usize| match images % tasks {
            0 => 0.0,
            _ => {
                let uneven = ((images * rows).next_multiple_of(workers) - images * rows) as f64 / rows as f64;
                (tasks as f64 * (halves - whole) / whole + uneven) / images as f64
            }
        };
        // Spare tasks let a thread make up for a slower one.
        let spare =
            [4, 2].map(|each| each * workers).into_iter().find(|&tasks| workers > 1 && waste(tasks) < 0.03);
        let tasks = spare.or(Some(workers).filter(|&tasks| waste(tasks) < 0.15))?;

        // L2 has 1 MiB or more beside AVX-512, and else often half. The weights need room too.
        let budget = (if isa.lanes() == 16 { 384 << 10 } else { 224 << 10 }) / size_of::<f32>();
        let fits = |&height: &usize| buffer_lens(layers, height).iter().sum::<usize>() <= budget;
        let height = (2..=rows.min(64)).take_while(fits).last().unwrap_or(1);
        Some(Self { layers, threads, tasks, height })
    }

    /// Has `compute` do all bands of all layers, each on one thread.
    pub fn run(&self, input: &[f32], out: &mut [f32], compute: &(dyn Fn(Band) + Sync)) {
        let last = self.layers[self.layers.len() - 1];
        let (rows, row_len) = (last.window.output[1], last.row_len());
        assert_eq!(out.len(), volume(&[last.window.batch, rows, row_len]));
        let lens = buffer_lens(self.layers, self.height);
        let unit = (last.window.batch * rows).div_ceil(self.tasks) * row_len;
        // The tasks are known to be worth their while.
        self.threads.for_each_chunk(out, unit, self.tasks * MIN_TASK_NANOS, |first, mut out| {
            with_scratch(&BANDS, lens.iter().sum(), |mut scratch| {
                let buffer =
                    |&len| Buffer { values: scratch.split_off_mut(..len).unwrap_or_default(), rows: 0..0 };
                let mut buffers: SmallVec<[_; 8]> = lens.iter().map(buffer).collect();
                let own = first / row_len..(first + out.len()) / row_len;
                for image in own.start / rows..own.end.div_ceil(rows) {
                    buffers.iter_mut().for_each(|buffer| buffer.rows = 0..0);
                    let own = own.start.saturating_sub(image * rows)..rows.min(own.end - image * rows);
                    let height = own.len().div_ceil(own.len().div_ceil(self.height));
                    for band in ranges(own, height) {
                        let out = out.split_off_mut(..band.len() * row_len).unwrap_or_default();
                        self.produce(input, &mut buffers, image, band, out, compute);
                    }
                }
            });
        });
    }

    /// Computes rows of the layer that follows those with the `buffers`.
    fn produce(
        &self,
        input: &[f32],
        buffers: &mut [Buffer],
        image: usize,
        rows: Range<usize>,
        out: &mut [f32],
        compute: &dyn Fn(Band),
    ) {
        let (index, layer) = (buffers.len(), &self.layers[buffers.len()]);
        let (mut window, needed) = (layer.window, layer.reads(&rows));
        let row_len = window.input[2] * layer.channels[0];
        let input = match buffers.split_last_mut() {
            None => &input[(image * window.input[1] + needed.start) * row_len..],
            Some((Buffer { values, rows: held }, earlier)) => {
                let kept = held.end.saturating_sub(needed.start);
                values.copy_within((held.len() - kept) * row_len..held.len() * row_len, 0);
                if kept < needed.len() {
                    let out = &mut values[kept * row_len..needed.len() * row_len];
                    self.produce(input, earlier, image, needed.start + kept..needed.end, out, compute);
                }
                *held = needed.clone();
                values
            }
        };
        let first = (image * window.output[1] + rows.start) * layer.row_len();
        window.pad_before[1] = window.pad_before[1].saturating_sub(rows.start * window.stride[1]);
        (window.batch, window.input[1], window.output[1]) = (1, needed.len(), rows.len());
        compute(Band { layer: index, window: &window, input: &input[..needed.len() * row_len], out, first });
    }
}

/// The room for the result of each layer but the last, in whole cache lines.
fn buffer_lens(layers: &[Layer], mut rows: usize) -> SmallVec<[usize; 8]> {
    let mut lens = SmallVec::new();
    for pair in layers.windows(2).rev() {
        rows = pair[1].span(rows).min(pair[0].window.output[1]);
        lens.insert(0, (rows * pair[0].row_len()).next_multiple_of(16));
    }
    lens
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conv::tests::random_window;
    use crate::gemm::tests::{random_values, setups};
    use crate::pooling::{Pooling, pool};

    #[test]
    fn bands_give_what_whole_layers_do() {
        let mut rng = fastrand::Rng::with_seed(6);
        let compute = |Band { window, input, out, first, .. }: Band| {
            pool(Isa::PORTABLE, Threads::ONE, Pooling::Max, window, 2, input, out);
            out.iter_mut()
                .zip(first..)
                .for_each(|(value, index)| *value = value.max(-9.0) + (index % 7) as f32);
        };
        for (_, threads) in setups().collect::<Vec<_>>().repeat(50) {
            let (batch, mut size) = (rng.usize(1..4), [1, rng.usize(20..70), 3]);
            let input = random_values(&mut rng, batch * volume(&size) * 2);
            let (mut layers, mut expected) = (Vec::new(), input.clone());
            for layer in 0..rng.usize(1..5) {
                let mut window = Window { batch, input: size, output: size, ..random_window(&mut rng) };
                size[1] = size[1].div_ceil(window.stride[1]) + rng.usize(..4);
                window.output = size;
                let mut out = vec![0.0; batch * volume(&size) * 2];
                compute(Band { layer, window: &window, input: &expected, out: &mut out, first: 0 });
                layers.push(Layer { window, channels: [2; 2], operations: 1 });
                expected = out;
            }
            let bands = Bands { layers: &layers, threads, tasks: rng.usize(1..6), height: rng.usize(1..6) };
            let mut out = vec![f32::NAN; expected.len()];
            bands.run(&input, &mut out, &compute);
            assert_eq!(out, expected);
        }
    }
}
