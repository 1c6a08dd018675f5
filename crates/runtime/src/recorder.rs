//! When each kernel of a request ran, and on what.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use tensor::{DType, Result, Shape, Tensor};

use crate::{Frame, Kernel, Source};

/// A loop may run for ever, so later kernels are only counted.
const MAX_EVENTS: usize = 1 << 20;

#[derive(Default)]
pub struct Recorder(Mutex<Recording>);

#[derive(Default)]
pub struct Recording {
    pub events: Vec<Event>,
    pub left_out: usize,
    /// From where to where the machine itself copied a result, and after how many events.
    pub copies: Vec<(usize, [Range<usize>; 2])>,
}

pub struct Event {
    pub source: Arc<Source>,
    pub thread: ThreadId,
    /// How many it was allowed.
    pub threads: usize,
    pub start: Instant,
    pub duration: Duration,
    pub operands: Vec<(DType, Shape)>,
    pub results: Vec<(DType, Shape)>,
    /// Where the operands and the results lay, which tells whose results a kernel has read.
    pub memory: [Vec<Range<usize>>; 2],
}

fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr_range().start.addr()..bytes.as_ptr_range().end.addr()
}

impl Recorder {
    pub fn finish(self) -> Recording {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    #[cold]
    pub(crate) fn copied(&self, from: &[u8], to: &[u8]) {
        let mut recording = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let count @ ..MAX_EVENTS = recording.events.len() {
            recording.copies.push((count, [from, to].map(addresses)));
        }
    }

    #[cold]
    pub(crate) fn run(&self, kernel: &Kernel, frame: &mut Frame, source: &Arc<Source>) -> Result<()> {
        let describe = |tensor: &Tensor| (tensor.dtype(), Shape::from_slice(tensor.shape()));
        let operands = (0..frame.input_count()).map(|index| describe(frame.input(index))).collect();
        let memory = |tensor: &Tensor| addresses(tensor.bytes());
        let read = (0..frame.input_count()).map(|index| memory(frame.input(index))).collect();
        let (threads, start) = (frame.threads.count(), Instant::now());
        kernel.run(frame)?;
        let duration = start.elapsed();
        let results = (0..frame.results.len()).map(|index| describe(frame.result(index))).collect();
        let memory = [read, (0..frame.results.len()).map(|index| memory(frame.result(index))).collect()];
        let mut recording = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if recording.events.len() < MAX_EVENTS {
            let (source, thread) = (source.clone(), thread::current().id());
            recording.events.push(Event {
                source,
                thread,
                threads,
                start,
                duration,
                operands,
                results,
                memory,
            });
        } else {
            recording.left_out += 1;
        }
        Ok(())
    }
}
