//! Where a call's time goes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::{IndexMap, IndexSet};
use ops::Work;
use runtime::{Event, Recorder};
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
                edges: edges(&recording.events, &timeline),
                kernels: kernels.collect(),
                timeline,
                left_out: recording.left_out,
            });
        }
    }
}

fn edges(events: &[Event], timeline: &[Span]) -> Vec<[usize; 2]> {
    let (mut writers, mut edges) = (BTreeMap::<usize, (usize, usize)>::new(), IndexSet::new());
    for (Event { memory: [read, written], .. }, span) in events.iter().zip(timeline) {
        let writer = |range: &Range<usize>| {
            writers
                .range(..=range.start)
                .next_back()
                .filter(|(_, (end, _))| range.start < *end)
                .map(|(_, own)| own.1)
        };
        edges.extend(
            read.iter()
                .filter_map(writer)
                .filter(|&kernel| kernel != span.kernel)
                .map(|kernel| [kernel, span.kernel]),
        );
        for range in written.iter().filter(|range| !range.is_empty()) {
            writers.extract_if(range.clone(), |_, _| true).for_each(drop);
            writers.insert(range.start, (range.end, span.kernel));
        }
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
    for Event { source, operands, results, .. } in events {
        let work =
            source.kernel.as_ref().and_then(|spec| ops::work(spec, &shapes(operands), &shapes(results)));
        let counted = if let Some(Work::Vector(count)) = work { count as u64 } else { 0 };
        operations += counted;
        bytes += size(if counted > 0 { operands } else { results }) + size(results);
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
