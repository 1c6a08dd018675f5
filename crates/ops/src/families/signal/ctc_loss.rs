//! The loss of connectionist temporal classification, and its gradient. The last class is the blank.

use runtime::Kernel;
use tensor::{Code, DType, Result, Tensor, bail, ensure};

use super::ctc::{Sequences, log_add, normalize};
use crate::{Bind, Fact, Primitive};

op! {
    primitive tf.CTCLoss(inputs: T, labels_indices: int64, labels_values: int32, sequence_length: int32)
        -> (loss: T, gradient: T);
    attrs {
        preprocess_collapse_repeated: bool = false,
        ctc_merge_repeated: bool = true,
        ignore_longer_outputs_than_inputs: bool = false,
    }
}

/// The labels of each of `batch` sequences, from a sparse matrix.
fn rows(indices: &Tensor, values: &Tensor, batch: usize) -> Result<Vec<Vec<i32>>> {
    ensure!(
        values.rank() == 1 && indices.shape() == [values.len(), 2],
        "labels must have shapes [n, 2] and [n], got {:?} and {:?}",
        indices.shape(),
        values.shape()
    );
    let (indices, _) = indices.values::<i64>()?.as_chunks::<2>();
    ensure!(indices.is_sorted_by(|a, b| a < b), "the indices of the labels are repeated or out of order");
    let mut rows = vec![Vec::new(); batch];
    for (&[row, column], &label) in indices.iter().zip(values.values()?) {
        let Some(labels) = rows.get_mut(row as usize).filter(|_| column >= 0) else {
            bail!("the label at [{row}, {column}] is outside a batch of {batch}")
        };
        labels.push(label);
    }
    Ok(rows)
}

impl CTCLoss {
    /// The loss of one sequence, and the gradient of each step's logits.
    fn of(&self, sequences: &Sequences, sequence: usize, mut labels: Vec<i32>) -> Result<(f64, Vec<f64>)> {
        let (time, classes, given) = (sequences.lengths[sequence], sequences.classes, labels.len());
        ensure!(time >= 0 && given > 0, "sequence {sequence} cannot have length {time} and {given} labels");
        let (time, blank) = (time as usize, classes - 1);
        if self.preprocess_collapse_repeated {
            labels.dedup();
        }
        while labels.pop_if(|label| i64::from(*label) >= blank as i64).is_some() {}
        if let Some(label) = labels.iter().find(|&&label| label as usize >= blank) {
            bail!("label {label} of sequence {sequence} is not in [0, {blank})");
        }
        if given > time {
            ensure!(
                self.ignore_longer_outputs_than_inputs,
                "sequence {sequence} has {given} labels for {time} steps"
            );
            return Ok((0.0, Vec::new()));
        }

        let mut odds = Vec::new();
        sequences.for_each_step(sequence, |logits| {
            normalize(logits);
            odds.extend_from_slice(logits);
        });
        let mut states: Vec<_> =
            labels.iter().flat_map(|&label| [blank, label as usize]).chain([blank]).collect();
        let forward = self.arrivals(&states, odds.chunks(classes))?;
        states.reverse();
        let backward = self.arrivals(&states, odds.chunks(classes).rev())?;
        states.reverse();
        // The probability of all paths through each state at each step.
        let through = forward.values::<f64>()?.iter().zip(backward.values::<f64>()?.iter().rev()).enumerate();
        let through = through.map(|(at, (forward, backward))| {
            let logit = at / states.len() * classes + states[at % states.len()];
            (logit, forward + odds[logit] + backward)
        });
        let total = through.clone().take(states.len()).map(|state| state.1).fold(f64::NEG_INFINITY, log_add);
        let mut gradient: Vec<_> = odds.iter().map(|odds| odds.exp()).collect();
        if total > f64::NEG_INFINITY {
            through.for_each(|(logit, share)| gradient[logit] -= (share - total).exp());
        }
        Ok((-total, gradient))
    }

    /// The log probability of reaching each state at each step, before that step's own is counted.
    fn arrivals<'a>(
        &self,
        states: &[usize],
        steps: impl ExactSizeIterator<Item = &'a [f64]>,
    ) -> Result<Tensor> {
        let mut table = Tensor::zeros(DType::F64, &[steps.len(), states.len()])?;
        let mut left = vec![f64::NEG_INFINITY; states.len()];
        for (time, (row, odds)) in table.values_mut::<f64>()?.chunks_mut(states.len()).zip(steps).enumerate()
        {
            for (at, arrival) in row.iter_mut().enumerate() {
                let is_label = at % 2 == 1;
                let stays = self.ctc_merge_repeated || !is_label;
                let skips = is_label && at > 1 && !(self.ctc_merge_repeated && states[at] == states[at - 2]);
                let sources = &left[at.saturating_sub(1 + usize::from(skips))..at + usize::from(stays)];
                *arrival = if time == 0 && at < 2 {
                    0.0
                } else {
                    sources.iter().copied().fold(f64::NEG_INFINITY, log_add)
                };
            }
            left.iter_mut().enumerate().for_each(|(at, left)| *left = row[at] + odds[states[at]]);
        }
        Ok(table)
    }
}

impl Primitive for CTCLoss {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[1].set_shape(operands[0].dims()?.iter().copied());
        results[0].set_shape([*operands[0].dims()?.get(1)?])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let sequences = Sequences::new(frame.input(0), frame.input(3), Code::InvalidArgument)?;
            let (batch, classes) = (sequences.lengths.len(), sequences.classes);
            let labels = rows(frame.input(1), frame.input(2), batch)?;
            let results = sequences.map(frame, 50, |at| Some(self.of(&sequences, at, labels[at].clone())));
            let results = results.into_iter().flatten().collect::<Result<Vec<_>>>()?;
            let losses = sequences.tensor(&[batch], results.iter().map(|result| result.0).enumerate())?;
            let slopes = results.iter().enumerate().flat_map(|(sequence, (_, gradient))| {
                let place = move |at: usize| (at / classes * batch + sequence) * classes + at % classes;
                gradient.iter().enumerate().map(move |(at, &slope)| (place(at), slope))
            });
            frame.set(1, sequences.tensor(frame.input(0).shape(), slopes)?);
            frame.finish(losses)
        }))
    }
}
