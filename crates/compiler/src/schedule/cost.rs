//! What ops cost, by upstream's rules and by ours.

use ir::{Attribute, Block, Module, Op, OpData, Value, tf_mlrt};
use ops::families::control::Flow;
use ops::{Behavior, Work};
use tensor::{DType, Shape};

/// Whose idea of cost a pass follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CostModel {
    /// Counts elements, and splits at every chance.
    Upstream,
    /// Counts arithmetic, and splits only what our kernels would not spread over the threads themselves.
    Native,
}

/// The cost that a TFRT op states.
pub fn declared(op: &OpData) -> Option<u64> {
    op.attributes.get("_tfrt_cost").and_then(Attribute::as_int)?.try_into().ok()
}

/// Upstream's cost of each op of a function's body.
pub fn upstream(module: &Module, body: Block) -> impl Fn(Op) -> Option<u64> {
    let ranked = |value: &Value| {
        let dims = module[*value].ty.shape()?.dims()?;
        Some(dims.iter().fold(1_u64, |count, dim| count.saturating_mul(dim.unwrap_or(1) as u64)))
    };
    let largest = module[body].arguments.iter().filter_map(ranked).max().unwrap_or(1).max(1);
    move |op| {
        let op = &module[op];
        let size = |values: &[Value]| {
            values.iter().map(|value| ranked(value).unwrap_or(largest)).fold(0, u64::saturating_add)
        };
        let has_text_keys =
            || op.operands.get(1).is_some_and(|&keys| module[keys].ty.dtype() == Some(DType::String));
        let cost = declared(op).unwrap_or_else(|| match &*op.name {
            tf_mlrt::TF_AWAIT | tf_mlrt::TF_PROMISE => 1,
            _ if op.dialect() != "tf" => largest,
            "tf.GatherV2" | "tf.SparseSegmentSum" | "tf.SparseSegmentMean" | "tf.SparseSegmentSqrtN" => {
                size(&op.results)
            }
            "tf.LookupTableFindV2" => size(&op.results).saturating_mul(if has_text_keys() { 128 } else { 8 }),
            "tf.Shape" | "tf.StridedSlice" | "tf.Reshape" | "tf.ExpandDims" => 1,
            _ => size(&op.operands).saturating_add(1),
        });
        Some(cost.max(1))
    }
}

/// Plans are not specialized to batch sizes or lengths, so those are guessed, as are a loop's trips.
const GUESSED_SIZE: usize = 64;
const GUESSED_TRIPS: u64 = 32;
const DISPATCH_NANOS: u64 = 60;
const NANOS_PER_STRING: usize = 20;
const VECTOR_OPERATIONS_PER_NANO: usize = 32;
/// A kernel that takes longer than this spreads over the threads itself.
const UNSPLIT_NANOS: u64 = 1_000;

/// Nanoseconds on one core.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub total: u64,
    /// The part that more threads would not shorten.
    pub serial: u64,
}

impl Estimate {
    pub fn of_block(module: &Module, block: Block) -> Self {
        module[block].ops.iter().fold(Self::default(), |sum, &op| sum.plus(Self::of(module, op), 1))
    }

    pub fn of(module: &Module, op: Op) -> Self {
        let data = &module[op];
        let regions = data.regions.iter().map(|&region| Self::of_block(module, region));
        match Flow::of(module, op) {
            _ if super::is_constant(data) => Self::default(),
            Some(Flow::If | Flow::Case | Flow::Try | Flow::Rows) => {
                regions.max_by_key(|estimate| estimate.total).unwrap_or_default()
            }
            Some(Flow::While) => regions.fold(Self::default(), |sum, trip| sum.plus(trip, GUESSED_TRIPS)),
            None => regions.fold(Self::of_kernel(module, data), |sum, region| sum.plus(region, 1)),
        }
    }

    fn of_kernel(module: &Module, op: &OpData) -> Self {
        let (stated, results) = (stated_work(module, op), guessed_shapes(module, &op.results));
        let dtypes = || op.operands.iter().chain(&op.results).filter_map(|&value| module[value].ty.dtype());
        let elements = results.iter().map(|shape| Work::elements(shape)).fold(0, usize::saturating_add);
        let work = stated.unwrap_or(match () {
            () if dtypes().any(DType::holds_objects) => Work::Vector(elements),
            () if dtypes().any(|dtype| dtype == DType::String) => {
                Work::Scalar(elements.saturating_mul(NANOS_PER_STRING))
            }
            () => Work::Scalar(elements),
        });
        let (total, serial) = match work {
            Work::Scalar(nanos) => (nanos as u64, nanos as u64),
            Work::Vector(operations) => {
                let nanos = (operations / VECTOR_OPERATIONS_PER_NANO).max(elements / 8) as u64;
                (nanos, nanos.min(UNSPLIT_NANOS))
            }
        };
        Self { total, serial }.plus(Self { total: DISPATCH_NANOS, serial: DISPATCH_NANOS }, 1)
    }

    fn plus(self, other: Self, times: u64) -> Self {
        let add = |sum: u64, part: u64| sum.saturating_add(part.saturating_mul(times));
        Self { total: add(self.total, other.total), serial: add(self.serial, other.serial) }
    }
}

fn stated_work(module: &Module, op: &OpData) -> Option<Work> {
    let Behavior::Primitive(hooks) = &ops::find(&op.name)?.behavior else { return None };
    (hooks.work)(&op.attributes, &guessed_shapes(module, &op.operands), &guessed_shapes(module, &op.results))
}

/// The arithmetic that an op says it does.
pub fn operations(module: &Module, op: Op) -> usize {
    if let Some(Work::Vector(count)) = stated_work(module, &module[op]) { count } else { 0 }
}

fn guessed_shapes(module: &Module, values: &[Value]) -> Vec<Shape> {
    values.iter().map(|&value| guessed_shape(module, value)).collect()
}

/// Several unknown sizes are rarely all large.
pub fn guessed_shape(module: &Module, value: Value) -> Shape {
    let dims = module[value].ty.shape().and_then(|shape| shape.dims()).unwrap_or(&[None]);
    let mut guesses = [GUESSED_SIZE, GUESSED_SIZE / 4].into_iter();
    dims.iter().map(|dim| dim.or_else(|| guesses.next()).unwrap_or(2)).collect()
}
