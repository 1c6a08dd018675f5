//! The nearest of some centres to each of some points.

use ir::Value;
use kernels::tile::Operation as To;
use smallvec::smallvec;
use tensor::{DType, Result};

use super::TopKV2;
use crate::families::contraction::Einsum;
use crate::families::shape::{ExpandDims, Size};
use crate::{Builder, Composite, Values};

op! {
    /// The distances are squared, and the nearest comes first.
    composite tf.NearestNeighbors(points: float32, centers: float32, k: int64)
        -> (nearest_center_indices: int64, nearest_center_distances: float32);
}

impl Composite for NearestNeighbors {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let (points, centers) = (operands[0], operands[1]);
        let mut product = |equation: &str, x, y| b.op(Einsum { equation: equation.into() }, &[x, y]);
        let products = product("pd,cd->pc", points, centers)?;
        let (of_points, of_centers) =
            (product("pd,pd->p", points, points)?, product("cd,cd->c", centers, centers)?);

        // A point's own length does not change which centres are nearest to it.
        let doubled = b.apply_scalar(To::Mul, products, 2.0)?;
        let nearness = b.apply(To::Sub, &[doubled, of_centers])?;
        let count = b.op(Size { out_type: DType::I64 }, &[of_centers])?;
        let k = b.apply(To::Minimum, &[operands[2], count])?;
        let best = b.op_results(TopKV2 { sorted: true, index_type: DType::I64 }, &[nearness, k])?;
        let last = b.integer(1);
        let of_points = b.op(ExpandDims {}, &[of_points, last])?;
        Ok(smallvec![best[1], b.apply(To::Sub, &[of_points, best[0]])?])
    }
}
