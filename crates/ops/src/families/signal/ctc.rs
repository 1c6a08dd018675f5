//! The decoders of connectionist temporal classification. Logits are `[time, batch, classes]`.

use std::hint::select_unpredictable;

use bytemuck::Pod;
use runtime::{Frame, Kernel};
use tensor::{Code, DType, Error, Result, Tensor, bail, dispatch, ensure};

use super::beam;
use crate::framework::operand::require_rank;
use crate::{Bind, Dim, Extent, Fact, Primitive};

/// A batch of sequences of logits, which are `float32` or `float64`.
pub struct Sequences<'a> {
    logits: &'a Tensor,
    pub lengths: &'a [i32],
    pub classes: usize,
}

impl<'a> Sequences<'a> {
    /// Lengths that do not suit the logits are refused with `code`.
    pub fn new(logits: &'a Tensor, lengths: &'a Tensor, code: Code) -> Result<Self> {
        ensure!(matches!(logits.dtype(), DType::F32 | DType::F64), "inputs cannot be {}", logits.dtype());
        let &[time @ (1..), batch @ (1..), classes @ (1..)] = logits.shape() else {
            bail!("inputs must have rank 3 and not be empty, got shape {:?}", logits.shape())
        };
        let values = require_rank(lengths, 1, "sequence_length")?.values::<i32>()?;
        if values.len() != batch || values.iter().any(|&length| i64::from(length) > time as i64) {
            return Err(Error::new(
                code,
                format!("sequence_length {lengths:?} does not suit shape {:?}", logits.shape()),
            ));
        }
        Ok(Self { logits, lengths: values, classes })
    }

    /// Calls `visit` with the logits of each step of a sequence.
    pub fn for_each_step(&self, sequence: usize, mut visit: impl FnMut(&mut [f64])) {
        let mut step = vec![0.0; self.classes];
        for time in 0..self.lengths[sequence].max(0) as usize {
            let start = (time * self.lengths.len() + sequence) * self.classes;
            if self.logits.dtype() == DType::F32 {
                let logits: &[f32] = &bytemuck::cast_slice(self.logits.bytes())[start..];
                step.iter_mut().zip(logits).for_each(|(wide, &x)| *wide = x.into());
            } else {
                step.copy_from_slice(&bytemuck::cast_slice(self.logits.bytes())[start..][..self.classes]);
            }
            visit(&mut step);
        }
    }

    /// What `work` gives for each sequence, which takes it about `nanos` for each logit.
    pub fn map<R: Default + Send>(
        &self,
        frame: &Frame,
        nanos: usize,
        work: impl Fn(usize) -> R + Sync,
    ) -> Vec<R> {
        let mut results: Vec<_> = self.lengths.iter().map(|_| R::default()).collect();
        frame.threads.for_each_chunk(&mut results, 1, nanos * self.logits.len(), |first, results| {
            (first..).zip(results).for_each(|(sequence, result)| *result = work(sequence));
        });
        results
    }

    /// A tensor with the type of the logits, of zeros but for the values at these places.
    pub fn tensor(&self, shape: &[usize], values: impl Iterator<Item = (usize, f64)>) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(self.logits.dtype(), shape)?;
        dispatch!(tensor.dtype(), [f32, f64], T => {
            let elements = tensor.values_mut::<T>()?;
            values.for_each(|(at, value)| elements[at] = value as T);
        }, _ => {});
        Ok(tensor)
    }
}

/// Turns logits into the logarithms of probabilities.
pub fn normalize(logits: &mut [f64]) {
    let largest = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let offset = largest + logits.iter().map(|logit| (logit - largest).exp()).sum::<f64>().ln();
    logits.iter_mut().for_each(|logit| *logit -= offset);
}

/// The logarithm of the sum of two probabilities that are given as logarithms.
pub fn log_add(a: f64, b: f64) -> f64 {
    let (low, high) = if a < b { (a, b) } else { (b, a) };
    if low == f64::NEG_INFINITY { high } else { high + (low - high).exp().ln_1p() }
}

/// Labels and their score.
pub type Path = (Vec<i64>, f64);

/// Three sparse tensors' parts for each rank of path, and then the scores, given the paths of each sequence.
fn results(sequences: &Sequences, paths: &[Vec<Path>], count: usize) -> Result<Vec<Tensor>> {
    let mut results = vec![Tensor::default(); 3 * count];
    for rank in 0..count {
        let rows = || paths.iter().map(|paths| &paths[rank].0);
        let total = rows().map(Vec::len).sum();
        let (mut indices, mut values) = (Vec::with_capacity(total), Vec::with_capacity(total));
        for (row, labels) in (0_i64..).zip(rows()) {
            indices.extend((0..labels.len()).map(|at| [row, at as i64]));
            values.extend_from_slice(labels);
        }
        results[rank] = Tensor::new(&[total, 2], indices.as_flattened())?;
        results[count + rank] = Tensor::new(&[total], &values)?;
        results[2 * count + rank] =
            Tensor::new(&[2], &[paths.len() as i64, rows().map(Vec::len).max().unwrap_or(0) as i64])?;
    }
    results.push(
        sequences.tensor(&[paths.len(), count], paths.iter().flatten().map(|path| path.1).enumerate())?,
    );
    Ok(results)
}

fn infer_paths(logits: &Fact, results: &mut [Fact]) -> Option<()> {
    let (scores, parts) = results.split_last_mut()?;
    let (count, two) = (parts.len() / 3, Dim::of(2));
    for (at, part) in parts.iter_mut().enumerate() {
        part.set_shape([&[Dim::UNKNOWN, two][..], &[Dim::UNKNOWN], &[two]][at / count].iter().copied());
    }
    scores.set_shape([*logits.dims()?.get(1)?, Dim::of(count)])
}

/// A kernel that finds `count` paths through each sequence.
fn decoder(
    count: usize,
    decode: impl Fn(&Frame, &Sequences) -> Result<Vec<Vec<Path>>> + Send + Sync + 'static,
) -> Kernel {
    Kernel::new(move |frame| {
        let sequences = Sequences::new(frame.input(0), frame.input(1), Code::FailedPrecondition)?;
        let paths = decode(frame, &sequences)?;
        results(&sequences, &paths, count)?
            .into_iter()
            .enumerate()
            .for_each(|(at, result)| frame.set(at, result));
        Ok(())
    })
}

op! {
    primitive tf.CTCGreedyDecoder(inputs: T, sequence_length: int32)
        -> (decoded_indices: int64, decoded_values: int64, decoded_shape: int64, log_probability: T);
    attrs { merge_repeated: bool = false, blank_index: i64 = -1 }
}

impl CTCGreedyDecoder {
    /// Finds the paths of some sequences side by side, which reads the logits in their order.
    fn follow<T: Pod + PartialOrd + Into<f64>>(
        &self,
        &Sequences { logits, lengths, classes }: &Sequences,
        blank: usize,
        first: usize,
        paths: &mut [Vec<Path>],
    ) {
        let mut previous = vec![blank; paths.len()];
        for (time, steps) in
            (0..).zip(bytemuck::cast_slice::<_, T>(logits.bytes()).chunks(lengths.len() * classes))
        {
            let steps = steps[first * classes..].chunks_exact(classes).zip(&lengths[first..]);
            for ((paths, previous), (logits, &length)) in paths.iter_mut().zip(&mut previous).zip(steps) {
                if time >= i64::from(length) {
                    continue;
                }
                let (mut best, mut largest) = (0, logits[0]);
                for (class, &logit) in logits.iter().enumerate() {
                    best = select_unpredictable(logit > largest, class, best);
                    largest = if logit > largest { logit } else { largest };
                }
                let (labels, cost) = &mut paths[0];
                if best != blank && !(self.merge_repeated && *previous == best) {
                    labels.reserve((i64::from(length) - time) as usize);
                    labels.push(best as i64);
                }
                (*cost, *previous) = (*cost - largest.into(), best);
            }
        }
    }
}

impl Primitive for CTCGreedyDecoder {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_paths(operands[0], results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(decoder(1, move |frame, sequences| {
            let blank = tensor::resolve_axis(self.blank_index, sequences.classes)
                .map_err(|error| error.at("blank_index"))?;
            let mut paths = vec![vec![Path::default()]; sequences.lengths.len()];
            frame.threads.for_each_chunk(
                &mut paths,
                1,
                sequences.logits.len(),
                |first, paths| match sequences.logits.dtype() {
                    DType::F32 => self.follow::<f32>(sequences, blank, first, paths),
                    _ => self.follow::<f64>(sequences, blank, first, paths),
                },
            );
            Ok(paths)
        }))
    }
}

op! {
    primitive tf.CTCBeamSearchDecoder(inputs: T, sequence_length: int32) -> (
        decoded_indices: [int64; top_paths], decoded_values: [int64; top_paths],
        decoded_shape: [int64; top_paths], log_probability: T,
    );
    attrs { beam_width: usize, top_paths: usize, merge_repeated: bool = true }
}

impl Primitive for CTCBeamSearchDecoder {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_paths(operands[0], results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let Self { beam_width, top_paths, merge_repeated } = self;
        ensure!(
            (1..=beam_width).contains(&top_paths),
            "top_paths must be from 1 to {beam_width}, got {top_paths}"
        );
        let search = move |sequences: &Sequences, sequence| {
            let mut search = beam::Search::new(beam_width);
            sequences.for_each_step(sequence, |logits| {
                normalize(logits);
                search.step(logits);
            });
            ensure!(
                !search.is_too_large,
                ResourceExhausted,
                "a beam_width of {beam_width} takes too many prefixes"
            );
            let mut paths: Vec<_> = search.paths().take(top_paths).collect();
            ensure!(
                paths.len() == top_paths,
                "top_paths is {top_paths}, but there are only {} paths",
                paths.len()
            );
            if merge_repeated {
                paths.iter_mut().for_each(|path| path.0.dedup());
            }
            Ok(paths)
        };
        Ok(decoder(top_paths, move |frame, sequences| {
            sequences
                .map(frame, 50, |sequence| Some(search(sequences, sequence)))
                .into_iter()
                .flatten()
                .collect()
        }))
    }
}
