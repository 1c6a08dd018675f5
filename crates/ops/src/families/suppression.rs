//! Non-max suppression: picking the best boxes that do not overlap better ones.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use ir::Value;
use runtime::{Frame, Kernel};
use smallvec::smallvec;
use tensor::{DType, Result, Tensor, bail, ensure, f16};

use crate::framework::operand::only;
use crate::{Bind, Builder, Composite, Dim, Extent, Fact, Primitive, Values, Work};

/// A box whose corners are in order.
#[derive(Clone, Copy)]
struct Rectangle {
    low: [f32; 2],
    high: [f32; 2],
    area: f32,
}

impl Rectangle {
    fn new([y1, x1, y2, x2]: [f32; 4]) -> Self {
        Self {
            low: [y1.min(y2), x1.min(x2)],
            high: [y1.max(y2), x1.max(x2)],
            area: ((y2 - y1) * (x2 - x1)).abs(),
        }
    }

    #[inline]
    fn intersection_over_union(&self, other: &Self) -> f32 {
        let side = |axis: usize| {
            (self.high[axis].min(other.high[axis]) - self.low[axis].max(other.low[axis])).max(0.0)
        };
        let shared = side(0) * side(1);
        if self.area <= 0.0 || other.area <= 0.0 { 0.0 } else { shared / (self.area + other.area - shared) }
    }
}

/// A box in a queue. Its score is never NaN.
#[derive(Clone, Copy)]
struct Candidate {
    score: f32,
    /// Among equal scores the higher goes first.
    precedence: i32,
    index: usize,
    /// How many of the boxes picked so far its score already allows for.
    checked: usize,
}

impl Ord for Candidate {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (self.score, self.precedence).partial_cmp(&(other.score, other.precedence)).unwrap_or(Ordering::Equal)
    }
}

impl PartialOrd for Candidate {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Candidate {}

fn iou_threshold(operand: &Tensor) -> Result<f32> {
    let threshold = only(operand, "iou_threshold")?;
    ensure!((0.0..=1.0).contains(&threshold), "iou_threshold must be in [0, 1], got {threshold}");
    Ok(threshold)
}

op! {
    primitive ff.Suppress(
        boxes: float32, scores: float32, limit: int32, overlap: float32, score: float32, sigma: float32,
    ) -> (indices: int32, kept_scores: float32, count: int32);
    attrs {
        /// Whether `boxes` is the matrix of their overlaps.
        pairwise: bool,
        /// Whether the results are padded to the limit.
        padded: bool,
        /// Whether the arithmetic on scores is that of `float16`.
        half: bool,
    }
}

impl Suppress {
    /// Builds it for any version. The thresholds that are left out have no effect.
    fn build(b: &mut Builder, operands: &[Value], pairwise: bool, padded: bool) -> Result<Values> {
        let dtype = b.dtype(operands[1]);
        ensure!(matches!(dtype, DType::F16 | DType::F32), "scores cannot be {dtype}");
        let mut operands = operands.to_vec();
        let lowest = if dtype == DType::F16 { f16::MIN.into() } else { f32::MIN };
        for neutral in [lowest, 0.0].into_iter().skip(operands.len() - 4) {
            operands.push(b.constant(Tensor::scalar(neutral)));
        }
        for index in [0, 1, 3, 4, 5] {
            let rounded = b.cast(operands[index], dtype)?;
            operands[index] = b.cast(rounded, DType::F32)?;
        }
        let results = b.op_results(Self { pairwise, padded, half: dtype == DType::F16 }, &operands)?;
        Ok(smallvec![results[0], b.cast(results[1], dtype)?, results[2]])
    }

    fn pick(
        &self,
        frame: &Frame,
        limit: usize,
        overlap: impl Fn(usize, usize) -> f32,
    ) -> Result<Vec<Candidate>> {
        let most = if self.pairwise {
            only(frame.input(3), "overlap_threshold")?
        } else {
            iou_threshold(frame.input(3))?
        };
        let least: f32 = only(frame.input(4), "score_threshold")?;
        let sigma: f32 = only(frame.input(5), "soft_nms_sigma")?;
        ensure!(sigma >= 0.0, "soft_nms_sigma cannot be negative, got {sigma}");
        let round = |x: f32| if self.half { f16::from_f32(x).to_f32() } else { x };
        let decay = round(-0.5 / sigma);

        let scores = frame.input(1).values::<f32>()?.iter().enumerate().filter(|&(_, &score)| score > least);
        let candidate = |(index, &score)| Candidate { score, precedence: -(index as i32), index, checked: 0 };
        let mut queue: BinaryHeap<_> = scores.map(candidate).collect();
        let mut picked: Vec<Candidate> = Vec::new();
        while picked.len() < limit
            && let Some(next) = queue.pop()
        {
            let mut overlaps =
                picked[next.checked..].iter().rev().map(|other| round(overlap(next.index, other.index)));
            let score = if sigma > 0.0 {
                overlaps.try_fold(next.score, |score, overlap| {
                    let weight = round(round(round(decay * overlap) * overlap).exp());
                    Some(round(score * weight)).filter(|&score| score > least)
                })
            } else {
                overlaps.all(|overlap| overlap <= most).then_some(next.score)
            };
            match score {
                Some(score) if score == next.score => picked.push(next),
                Some(score) => queue.push(Candidate { score, checked: picked.len(), ..next }),
                None => {}
            }
        }
        Ok(picked)
    }
}

impl Primitive for Suppress {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let limit = operands[2].integer().and_then(|limit| usize::try_from(limit).ok());
        let length = limit.filter(|_| self.padded).map_or(Dim::UNKNOWN, Dim::of);
        results[0].set_shape([length]);
        results[1].set_shape([length]);
        results[2].set_rank(0)
    }

    fn work(&self, operands: &[tensor::Shape], _: &[tensor::Shape]) -> Option<Work> {
        Work::scalar(operands, 10)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (boxes, count) = (frame.input(0), frame.input(1).len());
            let columns = if self.pairwise { count } else { 4 };
            ensure!(
                frame.input(1).rank() == 1 && boxes.shape() == [count, columns],
                "scores of shape {:?} do not go with boxes of shape {:?}",
                frame.input(1).shape(),
                boxes.shape()
            );
            let limit: i32 = only(frame.input(2), "max_output_size")?;
            let Ok(limit) = usize::try_from(limit) else {
                bail!("max_output_size cannot be negative, got {limit}")
            };
            let boxes = boxes.values::<f32>()?;
            let picked = if self.pairwise {
                self.pick(frame, limit, |a, b| boxes[a * count + b])?
            } else {
                let boxes: Vec<_> = boxes.as_chunks().0.iter().copied().map(Rectangle::new).collect();
                self.pick(frame, limit, |a, b| boxes[a].intersection_over_union(&boxes[b]))?
            };

            let shape = [if self.padded { limit } else { picked.len() }];
            let (mut indices, mut scores) =
                (Tensor::zeros(DType::I32, &shape)?, Tensor::zeros(DType::F32, &shape)?);
            for ((index, score), picked) in
                indices.values_mut()?.iter_mut().zip(scores.values_mut()?).zip(&picked)
            {
                (*index, *score) = (picked.index as i32, picked.score);
            }
            frame.set(1, scores);
            frame.set(2, Tensor::scalar(picked.len() as i32));
            frame.finish(indices)
        }))
    }
}

formulas! {
    NonMaxSuppression(boxes: float32, scores: float32, max_output_size: int32) -> (selected_indices: int32)
        attrs { iou_threshold: f32 = 0.5 } = |op, b| {
        let threshold = b.constant(Tensor::scalar(op.iou_threshold));
        b.op(NonMaxSuppressionV2 {}, &[boxes, scores, max_output_size, threshold])
    };
    NonMaxSuppressionV2(boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold)
        -> (selected_indices: int32)
        = |_, b| indices(b, &[boxes, scores, max_output_size, iou_threshold], false);
    NonMaxSuppressionV3(
        boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold, score_threshold: T_threshold
    ) -> (selected_indices: int32)
        = |_, b| indices(b, &[boxes, scores, max_output_size, iou_threshold, score_threshold], false);
    NonMaxSuppressionWithOverlaps(
        overlaps: float32, scores: float32, max_output_size: int32, overlap_threshold: float32,
        score_threshold: float32
    ) -> (selected_indices: int32)
        = |_, b| indices(b, &[overlaps, scores, max_output_size, overlap_threshold, score_threshold], true);
}

fn indices(b: &mut Builder, operands: &[Value], pairwise: bool) -> Result<Value> {
    Ok(Suppress::build(b, operands, pairwise, false)?[0])
}

op! {
    composite tf.NonMaxSuppressionV4(
        boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold, score_threshold: T_threshold,
    ) -> (selected_indices: int32, valid_outputs: int32);
    attrs { pad_to_max_output_size: bool = false }
}

impl Composite for NonMaxSuppressionV4 {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let results = Suppress::build(b, operands, false, self.pad_to_max_output_size)?;
        Ok(smallvec![results[0], results[2]])
    }
}

op! {
    composite tf.NonMaxSuppressionV5(
        boxes: T, scores: T, max_output_size: int32, iou_threshold: T, score_threshold: T, soft_nms_sigma: T,
    ) -> (selected_indices: int32, selected_scores: T, valid_outputs: int32);
    attrs { pad_to_max_output_size: bool = false }
}

impl Composite for NonMaxSuppressionV5 {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        Suppress::build(b, operands, false, self.pad_to_max_output_size)
    }
}

op! {
    /// Suppresses within each class, and keeps the best of all classes for each image. Where TensorFlow
    /// leaves the order of equal scores to an unstable sort, the lower class comes first.
    primitive tf.CombinedNonMaxSuppression(
        boxes: float32, scores: float32, max_output_size_per_class: int32, max_total_size: int32,
        iou_threshold: float32, score_threshold: float32,
    ) -> (nmsed_boxes: float32, nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32);
    attrs { pad_per_class: bool = false, clip_boxes: bool = true }
}

/// Queues the scores over `least`, which are few, by class. They have no precedence and are pushed one by
/// one, because that makes equal scores leave the heap in TensorFlow's order.
fn enqueue(scores: &[f32], least: f32, classes: usize) -> Vec<BinaryHeap<Candidate>> {
    const BLOCK: usize = 32;
    let mut queues = vec![BinaryHeap::new(); classes.min(scores.len())];
    let mut scan = |first: usize, scores: &[f32]| {
        let mut passed = scores.iter().rfold(0u32, |bits, &score| bits << 1 | u32::from(score > least));
        while passed != 0 {
            let at = passed.trailing_zeros() as usize;
            let candidate =
                Candidate { score: scores[at], precedence: 0, index: (first + at) / classes, checked: 0 };
            queues[(first + at) % classes].push(candidate);
            passed &= passed - 1;
        }
    };
    let (blocks, rest) = scores.as_chunks::<BLOCK>();
    for (index, block) in blocks.iter().enumerate() {
        if block.iter().fold(false, |any, &score| any | (score > least)) {
            scan(index * BLOCK, block);
        }
    }
    scan(blocks.len() * BLOCK, rest);
    queues
}

/// A box that is kept: its class, its score and its corners.
type Detection = (usize, f32, [f32; 4]);

/// Takes the best candidate of any class until `total` are kept, so that most are never looked at.
fn detect(
    mut queues: Vec<BinaryHeap<Candidate>>,
    [per_class, total]: [usize; 2],
    most_overlap: f32,
    corners: impl Fn(usize, usize) -> [f32; 4],
) -> Vec<Detection> {
    let best_of = |class: usize, queue: &BinaryHeap<Candidate>| {
        Some(Candidate { precedence: -(class as i32), index: class, ..*queue.peek()? })
    };
    let mut classes: BinaryHeap<_> =
        queues.iter().enumerate().filter_map(|(class, queue)| best_of(class, queue)).collect();
    let (mut kept, mut detections) = (vec![Vec::new(); queues.len()], Vec::new());
    while detections.len() < total
        && let Some(Candidate { index: class, .. }) = classes.pop()
        && let Some(next) = queues[class].pop()
    {
        let corners = corners(next.index, class);
        let (rectangle, kept) = (Rectangle::new(corners), &mut kept[class]);
        if !kept.iter().rev().any(|other| rectangle.intersection_over_union(other) > most_overlap) {
            kept.push(rectangle);
            detections.push((class, next.score, corners));
        }
        classes.extend(best_of(class, &queues[class]).filter(|_| kept.len() < per_class));
    }
    detections
}

impl CombinedNonMaxSuppression {
    fn run(&self, frame: &mut Frame) -> Result<()> {
        let (boxes, scores) = (frame.input(0), frame.input(1));
        let (batch, count, kinds, classes) = match (boxes.shape(), scores.shape()) {
            (&[batch, count, kinds, 4], &[images, scored, classes])
                if [batch, count] == [images, scored] && (kinds == 1 || kinds == classes) =>
            {
                (batch, count, kinds, classes)
            }
            (boxes, scores) => bail!("scores of shape {scores:?} do not go with boxes of shape {boxes:?}"),
        };
        let positive = |index: usize, name: &str| match only::<i32>(frame.input(index), name)? {
            limit @ 1.. => Ok(limit as usize),
            limit => bail!("{name} must be positive, got {limit}"),
        };
        let (per_class, total) = (positive(2, "max_output_size_per_class")?, positive(3, "max_total_size")?);
        let (most, least) = (iou_threshold(frame.input(4))?, only(frame.input(5), "score_threshold")?);
        let width = if self.pad_per_class { total.min(per_class.saturating_mul(classes)) } else { total };
        let mut out_boxes = Tensor::zeros(DType::F32, &[batch, width, 4])?;
        let mut out_scores = Tensor::zeros(DType::F32, &[batch, width])?;
        let mut out_classes = Tensor::zeros(DType::F32, &[batch, width])?;
        let mut out_counts = Tensor::zeros(DType::I32, &[batch])?;

        let (boxes, scores) = (boxes.values::<f32>()?.as_chunks::<4>().0, scores.values::<f32>()?);
        let mut images = vec![Vec::new(); if scores.is_empty() { 0 } else { batch }];
        frame.threads.for_each_chunk(&mut images, 1, scores.len() / 4, |first, images| {
            for (image, detections) in (first..).zip(images) {
                let queues = enqueue(&scores[image * count * classes..][..count * classes], least, classes);
                let corners = |index, class| boxes[(image * count + index) * kinds + class % kinds];
                *detections = detect(queues, [per_class, width], most, corners);
            }
        });

        for (image, detections) in images.into_iter().enumerate() {
            out_counts.values_mut()?[image] = detections.len() as i32;
            for (at, (class, score, corners)) in (image * width..).zip(detections) {
                let clipped =
                    corners.map(|corner| if self.clip_boxes { corner.clamp(0.0, 1.0) } else { corner });
                out_boxes.values_mut()?.as_chunks_mut().0[at] = clipped;
                (out_scores.values_mut()?[at], out_classes.values_mut()?[at]) = (score, class as f32);
            }
        }
        for (index, result) in [out_boxes, out_scores, out_classes, out_counts].into_iter().enumerate() {
            frame.set(index, result);
        }
        Ok(())
    }
}

impl Primitive for CombinedNonMaxSuppression {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let batch = operands[0].dims().and_then(|dims| dims.first().copied()).unwrap_or(Dim::UNKNOWN);
        let total = operands[3].integer().and_then(|total| usize::try_from(total).ok());
        let dims = [batch, total.filter(|_| !self.pad_per_class).map_or(Dim::UNKNOWN, Dim::of), Dim::of(4)];
        results
            .iter_mut()
            .zip([3, 2, 2, 1])
            .try_for_each(|(result, rank)| result.set_shape(dims.into_iter().take(rank)))
    }

    fn work(&self, operands: &[tensor::Shape], _: &[tensor::Shape]) -> Option<Work> {
        Work::vector(operands.get(1..2)?, 4)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| self.run(frame)))
    }
}

family! {
    Suppress, NonMaxSuppression, NonMaxSuppressionV2, NonMaxSuppressionV3, NonMaxSuppressionV4,
    NonMaxSuppressionV5, NonMaxSuppressionWithOverlaps, CombinedNonMaxSuppression,
}
