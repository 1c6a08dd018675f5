//! The instructions that start streams, and pass values between them.

use std::sync::Arc;

use tensor::{Result, Tensor, bail};

use super::{Stream, scalar_i32};
use crate::future::Cell;
use crate::scheduler::Crew;
use crate::{Action, Callee, Frame, Kernel, Program};

/// A map starts its trips in waves, which bounds their memory and lets an error end it soon.
const WAVE_PER_THREAD: usize = 16;

pub(super) struct Streams<'a, 'b> {
    pub program: &'a Program<Kernel>,
    pub crew: Crew<'a>,
    pub next_trip: &'b mut Option<i32>,
}

impl Streams<'_, '_> {
    /// Runs an instruction, or else gives what it must wait for before it is tried again.
    pub fn step(&mut self, action: &Action<Kernel>, frame: &mut Frame) -> Result<Option<Arc<Cell>>> {
        match *action {
            Action::Async(callee) => {
                let handle = Arc::<Cell>::default();
                frame.set(0, handle.clone().into_future()?);
                self.spawn(callee, frame.take_all(), Some(handle))?;
            }
            Action::MakeFutures => {
                let count = frame.results.len() / 2;
                for index in 0..count {
                    let future = Cell::into_future(Arc::default())?;
                    frame.set(index, future.clone());
                    frame.set(count + index, future);
                }
            }
            Action::Promise => {
                let value = if frame.input_count() > 1 { frame.take(1) } else { Tensor::default() };
                // The promise is dropped first, so that whoever wakes finds the future unshared.
                let cell = Cell::of(&frame.take(0))?;
                self.crew.keep(&cell, value)?;
            }
            Action::Await => {
                if let Some(cell) = first_pending((0..frame.input_count()).map(|index| frame.input(index)))? {
                    return Ok(Some(cell));
                }
                for index in 0..frame.results.len() {
                    let value = Cell::read(frame.take(index))?;
                    frame.set(index, value);
                }
            }
            Action::Map(callee) => return self.map(callee, frame),
            _ => bail!(Internal, "this instruction has nothing to do with streams"),
        }
        Ok(None)
    }

    fn spawn(&mut self, callee: Callee, arguments: Vec<Tensor>, handle: Option<Arc<Cell>>) -> Result<()> {
        let mut stream = Stream { handle, ..Stream::default() };
        stream.enter(self.program, callee, 0, arguments);
        self.crew.spawn(stream)
    }

    /// Until the map ends, each result holds the future of its list after the trips that have been started.
    fn map(&mut self, callee: Callee, frame: &mut Frame) -> Result<Option<Arc<Cell>>> {
        let (trips, lists) = (scalar_i32(frame.input(0), "number of trips")?, frame.results.len());
        if self.next_trip.is_none() {
            for list in 0..lists {
                let cell = Arc::<Cell>::default();
                cell.set(frame.take(1 + list))?;
                frame.set(list, cell.into_future()?);
            }
        }
        loop {
            let first = *self.next_trip.get_or_insert(0);
            if let Some(cell) =
                first_pending(frame.results.iter().map(|&result| &frame.registers[result as usize]))?
            {
                return Ok(Some(cell));
            }
            if first >= trips {
                break;
            }
            for trip in (first..trips).take(WAVE_PER_THREAD * self.crew.threads().count()) {
                let mut arguments = Vec::with_capacity(frame.input_count() + lists + 1);
                for list in 0..lists {
                    let next = Cell::into_future(Arc::default())?;
                    arguments.extend([std::mem::replace(frame.result(list), next.clone()), next]);
                }
                arguments.extend([Tensor::scalar(trip), Tensor::scalar(trip)]);
                arguments.extend((1 + lists..frame.input_count()).map(|index| frame.input(index).clone()));
                self.spawn(callee, arguments, None)?;
                *self.next_trip = Some(trip + 1);
            }
        }
        *self.next_trip = None;
        for list in 0..lists {
            *frame.result(list) = Cell::read(std::mem::take(frame.result(list)))?;
        }
        Ok(None)
    }
}

fn first_pending<'t>(futures: impl Iterator<Item = &'t Tensor>) -> Result<Option<Arc<Cell>>> {
    for future in futures {
        if !future.object::<Cell>()?.is_ready() {
            return Cell::of(future).map(Some);
        }
    }
    Ok(None)
}
