//! Running a stretch of instructions on slices of a batch, each on one thread.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::thread;

use kernels::Threads;
use tensor::{Result, Shape, Tensor, ensure};

use super::{Machine, Place, Stop, Stream};
use crate::executable::Context;
use crate::{Executable, Frame, Operand, Recorder, Slicing};

/// The busiest thread may have this much more than an even share, in percent.
const IMBALANCE: usize = 12;

/// How many slices to make, if slicing pays.
pub(super) fn slice_count(slicing: &Slicing, frame: &Frame) -> Option<usize> {
    let rows = *frame.input(0).shape().first().filter(|&&rows| rows >= 2 * slicing.fewest)?;
    let threads = frame.threads.count();
    let are_equal = (1..slicing.sliced).all(|index| frame.input(index).shape().first() == Some(&rows));
    let each = rows.div_ceil(threads * slicing.most).min(rows / (threads * slicing.fewest));
    let is_even = |each: &usize| {
        rows.div_ceil(threads) * threads * 100 <= rows * (100 + IMBALANCE) && each * threads > 1
    };
    Some(each).filter(|each| are_equal && is_even(each)).map(|each| each * threads)
}

pub(super) struct Slices<'a> {
    pub executable: &'a Executable,
    pub recorder: Option<&'a Recorder>,
    pub slicing: &'a Slicing,
    /// The instruction that starts the stretch.
    pub place: Place,
    pub count: usize,
}

impl Slices<'_> {
    /// Sets the results, and says whether it could. After a failure the whole batch should run, so that the error
    /// is told in its terms.
    pub fn run(&self, frame: &mut Frame, own: &mut Context) -> Result<bool> {
        let (rows, lanes) = (frame.input(0).shape()[0], frame.threads.count().min(self.count));
        let first_row = |slice: usize| slice * (rows / self.count) + slice.min(rows % self.count);
        let allocate = |(dtype, row): &(_, Vec<usize>)| {
            frame.allocate(*dtype, &Shape::from_iter([rows].into_iter().chain(row.iter().copied())))
        };
        let mut results = self.slicing.results.iter().map(allocate).collect::<Result<Vec<_>>>()?;
        let mut rest = Vec::from_iter(
            results.iter_mut().map(|result| (result.bytes().len() / rows, result.bytes_mut())),
        );
        let targets = Vec::from_iter((0..self.count).map(|slice| {
            let len = first_row(slice + 1) - first_row(slice);
            Mutex::new(Vec::from_iter(
                rest.iter_mut().filter_map(|(width, bytes)| bytes.split_off_mut(..*width * len)),
            ))
        }));
        let inputs =
            Vec::from_iter((0..frame.input_count()).map(|index| (frame.operands[index], frame.input(index))));

        let (next, has_failed) = (AtomicUsize::new(lanes), AtomicBool::new(false));
        let run_lane = |context: &mut Context, mut slice: usize| {
            while slice < self.count && !has_failed.load(Relaxed) {
                let mut target = targets[slice].lock().unwrap_or_else(PoisonError::into_inner);
                if self
                    .run_one(context, &inputs, first_row(slice)..first_row(slice + 1), &mut target)
                    .is_err()
                {
                    has_failed.store(true, Relaxed);
                }
                slice = next.fetch_add(1, Relaxed);
            }
        };
        let (own, caller) = (Mutex::new(own), thread::current().id());
        frame.threads.for_each(lanes, |lane| match thread::current().id() == caller {
            true => run_lane(&mut own.lock().unwrap_or_else(PoisonError::into_inner), lane),
            false => self.executable.with_context(|context| run_lane(context, lane)),
        });
        drop(targets);
        frame.finish_all(results)?;
        Ok(!has_failed.into_inner())
    }

    fn run_one(
        &self,
        context: &mut Context,
        inputs: &[(Operand, &Tensor)],
        rows: std::ops::Range<usize>,
        targets: &mut [&mut [u8]],
    ) -> Result<()> {
        let mut stream =
            Stream { is_slice: true, ..context.start(&self.executable.program, self.place.function, []) };
        stream.place.instruction = self.place.instruction + 1;
        for (index, &(operand, input)) in inputs.iter().enumerate() {
            let (Operand::Register(register) | Operand::LastUse(register)) = operand else { continue };
            let mut input = input.clone();
            if index < self.slicing.sliced {
                let (mut shape, width) = (Shape::from_slice(input.shape()), input.len() / input.shape()[0]);
                shape[0] = rows.len();
                input = input.subrange(rows.start * width, &shape)?;
            }
            stream.registers[register as usize] = input;
        }
        let mut machine = Machine {
            executable: self.executable,
            context,
            threads: Threads::ONE,
            interrupt: &|| Ok(()),
            recorder: self.recorder,
            crew: None,
        };
        let stop = machine.run(&mut stream);
        context.retire(stream);
        let Stop::Returned(results) = stop else { tensor::bail!("a slice has failed") };
        for (result, target) in results.into_iter().zip(targets) {
            ensure!(result.bytes().len() == target.len(), "a slice has another shape than was planned");
            target.copy_from_slice(result.bytes());
            self.recorder.inspect(|recorder| recorder.copied(result.bytes(), target));
            context.recycler.get_mut().release(result);
        }
        Ok(())
    }
}
