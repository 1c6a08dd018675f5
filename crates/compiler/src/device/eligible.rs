//! The ops that a device could run without a new compilation for each request.

use std::ops::Range;

use hashbrown::HashSet;
use ir::{Block, Module, Op, OpData, Value};
use ops::{Builder, Contents, Dim, Effects, Fact, Target};
use tensor::Result;

use super::Placement;
use crate::legalize::has_type;

/// Fewer integers are a shape or a counter, which the host needs too.
const MAX_SMALL: usize = 16;
/// A larger table is not worth a device's memory.
const MAX_TABLE_LEN: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Computes,
    Moves,
}

/// For an op that StableHLO has: its kind, and the operands whose values decide its result's shape.
fn traits(op: &OpData) -> Option<(Kind, Range<usize>)> {
    let count = op.operands.len();
    Some(match op.name.split_once('.')?.1 {
        "Elementwise" | "MapElements" | "Real" | "Imag" | "ComplexAbs" | "Conj" | "Complex" | "Contract"
        | "Convolve" | "Pool" | "NeighborSum" | "Bucketize" | "QuantizeRows" => (Kind::Computes, 0..0),
        "Reduce" | "ArgExtreme" | "Scan" | "TopKV2" | "Fourier" | "Bilinear" | "Rescale" => {
            (Kind::Computes, 1..count)
        }
        "ConvolveBack" | "UnsortedSegments" => (Kind::Computes, 2..count),
        "Bitcast" | "Squeeze" | "Pack" | "Unpack" | "GatherNd" | "ClampIndices" | "UpdateClamped"
        | "Conform" | "DepthToSpace" | "SpaceToDepth" | "ReverseSequence" => (Kind::Moves, 0..0),
        "Reshape"
        | "ExpandDims"
        | "Transpose"
        | "ReverseV2"
        | "BroadcastTo"
        | "Tile"
        | "SplitV"
        | "Slice"
        | "StridedSlice"
        | "MatrixBandPart"
        | "BatchToSpaceND"
        | "SpaceToBatchND"
        | "MirrorPad"
        | "ResizeNearestNeighbor" => (Kind::Moves, 1..count),
        "PadV2" | "OneHot" => (Kind::Moves, 1..2),
        "Fill" | "Split" => (Kind::Moves, 0..1),
        "ConcatV2" | "GatherV2" => (Kind::Moves, count - 1..count),
        _ => return None,
    })
}

/// Those of an eligible op's operands that it is compiled for.
pub fn shaping_operands(op: &OpData) -> &[Value] {
    traits(op).and_then(|(_, range)| op.operands.get(range)).unwrap_or_default()
}

pub fn reads_only_shapes(op: &OpData) -> bool {
    matches!(&*op.name, "tf.Shape" | "tf.Size" | "ff.Sizes")
}

#[derive(Default)]
pub struct Eligible {
    pub ops: HashSet<Op>,
    /// Those that are not worth a transfer, and go to the device only if an operand is there.
    pub followers: HashSet<Op>,
}

/// What follows from the shapes of the function's arguments, and not from data.
#[derive(Default)]
struct Steady {
    dims: Vec<Dim>,
    values: HashSet<Value>,
}

impl Steady {
    fn has_dims(&self, dims: &[Dim]) -> bool {
        dims.iter().all(|dim| dim.value().is_some() || self.dims.contains(dim))
    }

    /// A model has few different ones.
    fn add_dims<'a>(&mut self, facts: impl IntoIterator<Item = &'a Fact>) {
        for &dim in facts.into_iter().flat_map(|fact| fact.dims().unwrap_or_default()) {
            self.dims.extend((!self.has_dims(&[dim])).then_some(dim));
        }
    }

    fn has_shape(&self, fact: &Fact) -> bool {
        has_type(fact.dtype) && fact.dims().is_some_and(|dims| self.has_dims(dims))
    }

    fn has_value(&self, b: &Builder, value: Value) -> bool {
        match &b.fact(value).contents {
            Contents::Constant(_) => true,
            Contents::Symbolic(elements) if self.has_dims(elements) => true,
            _ => self.values.contains(&value),
        }
    }
}

pub fn find(module: &mut Module, body: Block, placement: Placement, target: Target) -> Result<Eligible> {
    let (mut eligible, mut steady, mut arguments) =
        (Eligible::default(), Steady::default(), module[body].arguments.clone());
    Builder::inspect(module, body, target, |b, op| {
        let (data, facts) =
            (&b.module()[op], |values: &[Value]| Vec::from_iter(values.iter().map(|&value| b.fact(value))));
        let (operands, results) = (facts(&data.operands), facts(&data.results));
        steady.add_dims(facts(&std::mem::take(&mut arguments)));
        let is_pure = ops::find(&data.name).is_some_and(|def| def.effects == Effects::Pure);
        let is_size = match reads_only_shapes(data) {
            true => operands.iter().all(|fact| fact.dims().is_some_and(|dims| steady.has_dims(dims))),
            false => is_pure && data.operands.iter().all(|&operand| steady.has_value(b, operand)),
        };
        let can_run = operands.iter().all(|fact| steady.has_shape(fact))
            && results.iter().all(|fact| has_type(fact.dtype) && fact.rank().is_some())
            && shaping_operands(data).iter().all(|&operand| steady.has_value(b, operand));
        let kind = traits(data).filter(|_| can_run).map(|own| own.0);
        if is_size || kind.is_some() {
            steady.add_dims(results.iter().copied());
        }
        let is_small =
            |fact: &&Fact| !fact.dtype.is_float() && fact.count().is_some_and(|count| count <= MAX_SMALL);
        steady.values.extend(data.results.iter().filter(|_| is_size));
        let Some(kind) = kind.filter(|_| !is_size || !results.iter().all(is_small)) else { return };
        let is_lookup = data.name == "tf.GatherV2"
            && operands[0].constant().is_some_and(|table| table.len() <= MAX_TABLE_LEN);
        eligible.ops.insert(op);
        if operands.iter().chain(&results).all(is_small)
            || placement == Placement::Auto && kind == Kind::Moves && !is_lookup
        {
            eligible.followers.insert(op);
        }
    })?;
    Ok(eligible)
}
