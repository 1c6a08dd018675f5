//! The fallback for a primitive that only moves elements. Its own kernel runs on their positions, which shows where
//! each goes, and a gather does the same.

use ir::Value;
use tensor::{Result, Tensor, ensure, error};

use super::hlo::{Hlo, Size};
use super::source::{Source, needed};

/// The positions are written out, eight bytes each.
const MAX_LEN: usize = 1 << 22;

/// Whether the results hold only zeros and elements of the operands that share their type.
pub fn moves_elements(name: &str) -> bool {
    const NAMES: &str = "BatchToSpaceND DataFormatVecPermute DepthToSpace Diag DiagPart DynamicPartition DynamicStitch \
        MatrixDiagPartV3 MatrixDiagV3 MatrixSetDiagV3 MirrorPad Patches ResizeNearestNeighbor Reverse Roll RotateVectors \
        SpaceToBatchND SpaceToDepth StridedSliceGrad";
    NAMES.split(' ').any(|listed| listed == name)
}

pub fn lower(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let def = ops::find(&s.op.name).ok_or_else(|| error!(Unimplemented, "{} is not declared", s.op.name))?;
    let mut attributes = s.op.attributes.clone();
    attributes.remove(def.outputs[0].ty);
    // Position 0 is for the zeros.
    let (mut parts, mut operands, mut next) = (vec![h.expand(h.scalar(s.dtype(), 0.0), 0)], Vec::new(), 1);
    for (index, arg) in def.inputs_of(&attributes, s.count())?.into_iter().enumerate() {
        if arg.ty != def.outputs[0].ty {
            operands.push(s.constant(index)?);
            continue;
        }
        let x = s.x(index)?;
        let shape = Vec::from_iter(
            needed(Size::all_known(&h.sizes(x)), "the shape")?.into_iter().map(|size| size as usize),
        );
        let end = next + tensor::element_count(&shape)?;
        ensure!(end <= MAX_LEN, ResourceExhausted, "its fallback takes up to {MAX_LEN} elements");
        operands.push(Tensor::new(&shape, &Vec::from_iter(next as i64..end as i64))?);
        parts.push(h.flatten(x));
        next = end;
    }
    let all = h.concatenate(&parts, 0);
    let gather = |positions: Tensor| {
        ensure!(positions.len() <= MAX_LEN, ResourceExhausted, "its fallback gives up to {MAX_LEN} elements");
        Ok(h.take(all, h.constant(&positions), 0, 0))
    };
    ops::evaluate(def, &attributes, &operands, s.op.results.len(), s.target())?
        .into_iter()
        .map(gather)
        .collect()
}
