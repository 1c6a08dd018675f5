//! Where a call's time goes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::{IndexMap, IndexSet};
use ops::Work;
use runtime::{Event, Recorder, Recording};
use tensor::{DType, Result, Shape, Tensor};

use crate::{Function, Model};

/// The kernels of a call. Times are the medians of several calls.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// In the order in which they first ran.
    pub kernels: Vec<KernelProfile>,
    /// Each run of a kernel in the last call.
    pub timeline: Vec<Span>,
    /// Pairs of kernels, of which the second has read a result of the first.
    pub edges: Vec<[usize; 2]>,
    /// The runs that came after the millionth, and are in neither list.
    pub left_out: usize,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelProfile {
    /// Such as `Linear`.
    pub name: String,
    /// The model's nodes that were fused into it.
    pub nodes: String,
    /// Of its first result, when it last ran.
    pub shape: Vec<usize>,
    /// How many it was allowed, when it last ran: fewer than the model's beside other streams or slices.
    pub threads: usize,
    /// How often it ran in a call. The figures below are for all of those runs.
    pub runs: usize,
    pub time: Duration,
    /// The arithmetic that its nodes stand for, where it is counted. The kernel may get by with less.
    pub operations: u64,
    /// What it reads and writes. One that only moves data is taken to read as much as it writes.
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Span {
    /// An index into [`Profile::kernels`].
    pub kernel: usize,
    /// The thread that started it, counted from 0. Others may have helped.
    pub thread: usize,
    /// Since the call began.
    pub start: Duration,
    pub duration: Duration,
}

/// What this machine can do at most, with a model's instruction set and threads.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Peak {
    /// In `float32`.
    pub operations_per_second: f64,
    /// From main memory. Data that stays in a cache comes faster.
    pub bytes_per_second: f64,
}

impl Model {
    /// Takes about half a second, and 256 MiB meanwhile.
    pub fn measure_peak(&self) -> Peak {
        let ops::Target { isa, threads } = self.target();
        Peak {
            operations_per_second: kernels::peak::arithmetic(isa, threads),
            bytes_per_second: kernels::peak::bandwidth(isa, threads),
        }
    }
}

impl Function {
    /// Calls the function for about `duration`, and times each kernel. The inputs are as for [`Self::call`].
    pub fn profile(&self, inputs: &[Tensor], duration: Duration) -> Result<Profile> {
        const MAX_CALLS: usize = 1000;
        let (began, mut times) = (Instant::now(), IndexMap::<_, Vec<Duration>>::new());
        let mut calls = 0;
        loop {
            calls += 1;
            let (recorder, start) = (Recorder::default(), Instant::now());
            self.execute(inputs, &|| Ok(()), Some(&recorder))?;
            let recording = recorder.finish();
            let mut runs = IndexMap::<_, Vec<&Event>>::new();
            recording
                .events
                .iter()
                .for_each(|event| runs.entry(Arc::as_ptr(&event.source)).or_default().push(event));
            for (&kernel, events) in &runs {
                times.entry(kernel).or_default().push(events.iter().map(|event| event.duration).sum());
            }
            if calls < MAX_CALLS && began.elapsed() < duration {
                continue;
            }
            times.values_mut().for_each(|times| times.sort_unstable());
            let kernels =
                runs.iter().map(|(kernel, events)| summarize(events, times[kernel][times[kernel].len() / 2]));
            let mut threads = IndexSet::from([std::thread::current().id()]);
            let timeline = recording.events.iter().map(|event| Span {
                kernel: runs.get_index_of(&Arc::as_ptr(&event.source)).unwrap_or_default(),
                thread: threads.insert_full(event.thread).0,
                start: event.start - start,
                duration: event.duration,
            });
            let timeline = Vec::from_iter(timeline);
            return Ok(Profile {
                edges: edges(&recording, &timeline),
                kernels: kernels.collect(),
                timeline,
                left_out: recording.left_out,
            });
        }
    }
}

/// The kernel that last wrote each range of memory: by its start, its end and that kernel.
#[derive(Default)]
struct Writers(BTreeMap<usize, (usize, usize)>);

impl Writers {
    fn of(&self, range: &Range<usize>) -> Option<usize> {
        let (_, &(end, kernel)) = self.0.range(..=range.start).next_back()?;
        (range.start < end).then_some(kernel)
    }

    fn set(&mut self, range: &Range<usize>, kernel: Option<usize>) {
        self.0.extract_if(range.clone(), |_, _| true).for_each(drop);
        self.0.extend(kernel.filter(|_| !range.is_empty()).map(|kernel| (range.start, (range.end, kernel))));
    }
}

fn edges(recording: &Recording, timeline: &[Span]) -> Vec<[usize; 2]> {
    let (mut writers, mut edges, mut copies) =
        (Writers::default(), IndexSet::new(), recording.copies.iter().peekable());
    for (index, (Event { memory: [read, written], .. }, span)) in
        recording.events.iter().zip(timeline).enumerate()
    {
        while let Some((_, [from, to])) = copies.next_if(|copy| copy.0 == index) {
            writers.set(to, writers.of(from));
        }
        let sources =
            read.iter().filter_map(|range| writers.of(range)).filter(|&kernel| kernel != span.kernel);
        edges.extend(sources.map(|kernel| [kernel, span.kernel]));
        written.iter().for_each(|range| writers.set(range, Some(span.kernel)));
    }
    edges.into_iter().collect()
}

fn summarize(events: &[&Event], time: Duration) -> KernelProfile {
    let last = events[events.len() - 1];
    let (mut operations, mut bytes) = (0, 0);
    let shapes = |tensors: &[(DType, Shape)]| Vec::from_iter(tensors.iter().map(|(_, shape)| shape.clone()));
    let size = |tensors: &[(DType, Shape)]| {
        tensors.iter().map(|(dtype, shape)| (dtype.size() * Work::elements(shape)) as u64).sum::<u64>()
    };
    for Event { source, operands, results, memory: [read, written], .. } in events {
        let work =
            source.kernel.as_ref().and_then(|spec| ops::work(spec, &shapes(operands), &shapes(results)));
        let counted = if let Some(Work::Vector(count)) = work { count as u64 } else { 0 };
        operations += counted;
        let is_inside = |own: &Range<usize>| read.iter().any(|whole| whole.contains(&own.start));
        // A view moves nothing, unlike arithmetic that overwrites its operand.
        if counted > 0 || !written.iter().all(is_inside) {
            bytes += size(if counted > 0 { operands } else { results }) + size(results);
        }
    }
    KernelProfile {
        name: last
            .source
            .kernel
            .as_ref()
            .map_or("", |spec| spec.name.trim_start_matches("tf.").trim_start_matches("ff."))
            .into(),
        nodes: last.source.location.clone(),
        shape: last.results.first().map(|(_, shape)| shape.to_vec()).unwrap_or_default(),
        threads: last.threads,
        runs: events.len(),
        time,
        operations,
        bytes,
    }
}
