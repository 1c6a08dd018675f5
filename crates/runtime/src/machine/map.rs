//! Loops whose trips do not depend on each other.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use kernels::Threads;
use tensor::{DType, Object, Recycler, Result, Tensor, error};

use super::Machine;
use crate::{Block, Instruction, Kernel};

/// A shorter trip does not pay for a context on another core.
const WORTH_A_THREAD: Duration = Duration::from_micros(20);
/// Trips are started in waves, so that an error or an interrupt is noticed soon.
const WAVE_PER_THREAD: usize = 16;

impl<'a> Machine<'a> {
    /// The first trip runs alone, and its time tells whether the others should share the threads.
    pub(super) fn map(
        &mut self,
        instruction: &Instruction<Kernel>,
        [condition, body]: &'a [Block<Kernel>; 2],
    ) -> Result<()> {
        let (counter, outputs) = (instruction.results[0] as usize, &instruction.results[1..]);
        let mut columns: Vec<Vec<Option<Object>>> = vec![Vec::new(); outputs.len()];
        let mut record = |items: &mut dyn Iterator<Item = Tensor>| {
            columns.iter_mut().zip(items).for_each(|(column, item)| column.push(Some(Arc::new(item))));
        };
        let (mut trips, mut wave, mut width) = (0..i32::MAX, Vec::new(), 1);
        loop {
            wave.clear();
            for trip in trips.by_ref().take(width) {
                self.frame.registers[counter] = Tensor::scalar(trip);
                if !self.goes_on(instruction, condition)? {
                    break;
                }
                wave.push(trip);
            }
            let is_last = wave.len() < width;
            if let [trip] = wave[..] {
                self.frame.registers[counter] = Tensor::scalar(trip);
                let (start, threads) = ((trip == 0).then(Instant::now), self.frame.threads.count());
                self.block(body)?;
                record(&mut self.moving.drain(..));
                if threads > 1 && start.is_some_and(|start| start.elapsed() > WORTH_A_THREAD) {
                    width = WAVE_PER_THREAD * threads;
                }
            } else {
                self.at_once(body, counter, &wave)?
                    .into_iter()
                    .for_each(|items| record(&mut items.into_iter()));
            }
            if is_last {
                break;
            }
        }
        for (&output, column) in outputs.iter().zip(columns) {
            self.frame.registers[output as usize] =
                Tensor::from_objects(DType::Variant, &[column.len()], column)?;
        }
        Ok(())
    }

    /// The results of each trip, or the error of the first that fails.
    fn at_once(&self, body: &Block<Kernel>, counter: usize, trips: &[i32]) -> Result<Vec<Vec<Tensor>>> {
        let (executable, registers) = (self.executable, &*self.frame.registers);
        // With few trips, each leaves the idle threads to its kernels.
        let threads =
            if trips.len() < self.frame.threads.count() { self.frame.threads } else { Threads::ONE };
        // A buffer that left its context would end in another's recycler, which would grow without end.
        let export =
            |item: Tensor, recycler: &mut Recycler| item.duplicate().inspect(|_| recycler.release(item));
        let outcomes = Vec::from_iter(trips.iter().map(|_| OnceLock::new()));
        self.frame.threads.for_each(trips.len(), |index| {
            let mut arguments = registers.to_vec();
            arguments[counter] = Tensor::scalar(trips[index]);
            outcomes[index]
                .get_or_init(|| executable.run_block(body, &arguments, threads, &|| Ok(()), export));
        });
        let skipped = || Err(error!(Internal, "a trip did not run"));
        outcomes.into_iter().map(|outcome| outcome.into_inner().unwrap_or_else(skipped)).collect()
    }
}
