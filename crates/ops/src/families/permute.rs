//! Transposes, and the ops that trade space for depth or for batch.

use ir::Value;
use runtime::Kernel;
use smallvec::smallvec;
use tensor::{Result, Shape, ensure, error, resolve_axis};

use super::join::{Margins, add, margins, pad};
use crate::framework::layout;
use crate::framework::operand::{self, integers, require_rank, sizes};
use crate::framework::rows;
use crate::{Bind, Builder, Dims, Extent, Fact, Primitive, Values};

op! {
    primitive tf.Transpose(x: T, perm: Tperm) -> (y: T);
}

pub(super) fn permutation(perm: &[i64], rank: usize) -> Result<Shape> {
    let order: Shape = perm.iter().filter_map(|&axis| resolve_axis(axis, rank).ok()).collect();
    let is_complete = perm.len() == rank && (0..rank).all(|axis| order.contains(&axis));
    ensure!(is_complete, "{perm:?} is not a permutation of the axes of a tensor of rank {rank}");
    Ok(order)
}

/// The operand and the order of the transpose that defines `x`, if both are certain.
pub fn transposed_from(b: &Builder, x: Value) -> Option<(Value, Shape)> {
    let (_, operands) = b.producer::<Transpose>(x)?;
    Some((operands[0], constant_order(b.fact(operands[0]), b.fact(operands[1]))?))
}

fn constant_order(x: &Fact, perm: &Fact) -> Option<Shape> {
    permutation(&perm.integers().filter(|_| perm.rank() == Some(1))?, x.rank()?).ok()
}

pub(super) fn transpose(b: &mut Builder, x: Value, order: impl IntoIterator<Item = usize>) -> Result<Value> {
    let perm = b.integers(&order.into_iter().map(|axis| axis as i64).collect::<Vec<_>>())?;
    b.op(Transpose {}, &[x, perm])
}

impl Primitive for Transpose {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(operands[0].rank().or(operands[1].count())?);
        let dims = operands[0].dims()?;
        results[0].set_shape(constant_order(operands[0], operands[1])?.iter().map(|&axis| dims[axis]))
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let Some(order) = constant_order(b.fact(operands[0]), b.fact(operands[1])) else { return Ok(None) };
        Ok(match transposed_from(b, operands[0]) {
            _ if order.is_sorted() => Some(smallvec![operands[0]]),
            Some((source, first)) => {
                Some(smallvec![transpose(b, source, order.iter().map(|&axis| first[axis]))?])
            }
            None => None,
        })
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        rows::only(0, operands, constant_order(&operands[0], &operands[1])?.first() == Some(&0))
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (perm, x) = (integers(require_rank(frame.input(1), 1, "perm")?)?, frame.take(0));
            let shape = Shape::from_slice(x.shape());
            frame.finish(layout::permute(frame, isa, x, &shape, &permutation(&perm, shape.len())?)?)
        }))
    }
}

fn divide<D: Extent>(dim: D, divisor: usize) -> Result<D> {
    dim.map(|size| {
        ensure!(
            divisor > 0 && size % divisor == 0,
            "a size of {size} is not a multiple of the block's {divisor}"
        );
        Ok(size / divisor)
    })
}

fn image_dims<D: Extent>(input: &[D], block_size: usize, data_format: &str) -> Result<[D; 4]> {
    ensure!(data_format == "NHWC", Unimplemented, "data_format {data_format} is not supported");
    ensure!(block_size >= 2, "block_size must be at least 2, got {block_size}");
    input.try_into().map_err(|_| error!(InvalidArgument, "the input must have rank 4, got shape {input:?}"))
}

/// Each op is a transpose of six axes. `$shapes` gives those axes, and the shape of the result.
macro_rules! depth_blocks {
    ($($name:ident: |[$n:ident, $h:ident, $w:ident, $c:ident], $size:ident, $block:ident| $shapes:expr;)*) => {$(
        op! {
            primitive tf.$name(input: T) -> (output: T);
            attrs { block_size: usize, data_format: String = "NHWC".into() }
        }

        impl $name {
            fn shapes<D: Extent>(&self, input: &[D]) -> Result<([D; 6], [D; 4])> {
                let [$n, $h, $w, $c] = image_dims(input, self.block_size, &self.data_format)?;
                let ($size, $block) = (self.block_size, D::of(self.block_size));
                Ok($shapes)
            }
        }

        impl Primitive for $name {
            fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
                results[0].set_shape(self.shapes(operands[0].dims()?).ok()?.1)
            }

            fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
                Ok(Kernel::new(move |frame| {
                    let x = frame.take(0);
                    let (blocks, shape) = self.shapes(x.shape())?;
                    frame.finish(layout::permute(frame, isa, x, &blocks, &[0, 1, 3, 2, 4, 5])?.reshape(&shape)?)
                }))
            }
        }
    )*};
}

depth_blocks! {
    DepthToSpace: |[n, h, w, c], size, block| {
        let c = divide(c, size.saturating_mul(size))?;
        ([n, h, w, block, block, c], [n, h.times(block), w.times(block), c])
    };
    SpaceToDepth: |[n, h, w, c], size, block| {
        let (h, w) = (divide(h, size)?, divide(w, size)?);
        ([n, h, block, w, block, c], [n, h, w, c.times(block).times(block)])
    };
}

/// The blocks along the spatial axes, and the margins of every axis.
fn spatial_blocks(
    rank: usize,
    blocks: &tensor::Tensor,
    spatial: &tensor::Tensor,
) -> Result<(Shape, Margins)> {
    let blocks = sizes(require_rank(blocks, 1, "block_shape")?)?;
    ensure!(blocks.len() < rank && !blocks.contains(&0), "block_shape {blocks:?} does not suit rank {rank}");
    let mut all = margins(spatial, blocks.len())?;
    all.insert(0, [0, 0]);
    all.resize(rank, [0, 0]);
    Ok((blocks, all))
}

op! {
    primitive tf.SpaceToBatchND(input: T, block_shape: Tblock_shape, paddings: Tpaddings) -> (output: T);
}

fn batched_shape<D: Extent>(input: &[D], blocks: &[usize], margins: &Margins) -> Result<Dims<D>> {
    let mut shape = Dims::from_slice(input);
    for (axis, &block) in (1..).zip(blocks) {
        shape[0] = shape[0].times(D::of(block));
        shape[axis] = divide(add(input[axis], D::of(margins[axis].iter().sum()))?, block)?;
    }
    Ok(shape)
}

impl Primitive for SpaceToBatchND {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_blocked(operands, &mut results[0], batched_shape)
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let x = frame.input(0);
            let (blocks, margins) = spatial_blocks(x.rank(), frame.input(1), frame.input(2))?;
            let (shape, count) = (batched_shape(x.shape(), &blocks, &margins)?, blocks.len());
            let padded = pad(frame, isa, x, &margins, &operand::zero(x.dtype())?)?;
            let mut axes: Shape = smallvec![x.shape()[0]];
            axes.extend(shape[1..].iter().zip(&blocks).flat_map(|(&size, &block)| [size, block]));
            axes.push(shape[count + 1..].iter().product());
            let order: Shape =
                (1..=count).map(|i| 2 * i).chain([0]).chain((0..=count).map(|i| 2 * i + 1)).collect();
            frame.finish(layout::permute(frame, isa, padded, &axes, &order)?.reshape(&shape)?)
        }))
    }
}

op! {
    primitive tf.BatchToSpaceND(input: T, block_shape: Tblock_shape, crops: Tcrops) -> (output: T);
}

fn unbatched_shape<D: Extent>(input: &[D], blocks: &[usize], crops: &Margins) -> Result<Dims<D>> {
    let mut shape = Dims::from_slice(input);
    for (axis, &block) in (1..).zip(blocks) {
        shape[0] = divide(shape[0], block)?;
        shape[axis] = input[axis].times(D::of(block)).map(|size| {
            let too_much = || error!(InvalidArgument, "cannot crop {:?} from a size of {size}", crops[axis]);
            size.checked_sub(crops[axis].iter().sum()).ok_or_else(too_much)
        })?;
    }
    Ok(shape)
}

impl Primitive for BatchToSpaceND {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_blocked(operands, &mut results[0], unbatched_shape)
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let x = frame.take(0);
            let (blocks, crops) = spatial_blocks(x.rank(), frame.input(1), frame.input(2))?;
            let (shape, count) = (unbatched_shape(x.shape(), &blocks, &crops)?, blocks.len());
            let whole = unbatched_shape(x.shape(), &blocks, &Margins::from_elem([0, 0], x.rank()))?;
            let rest = shape[count + 1..].iter().product();
            let axes = [&blocks, &shape[..1], &x.shape()[1..=count], &[rest]].concat();
            let spatial = (0..count).flat_map(|i| [count + 1 + i, i]);
            let order: Shape = [count].into_iter().chain(spatial).chain([2 * count + 1]).collect();
            let uncropped = layout::permute(frame, isa, x, &axes, &order)?.reshape(&whole)?;
            let start: Shape = crops.iter().map(|crop| crop[0]).collect();
            frame.finish(layout::crop(frame, isa, uncropped, &start, &shape)?)
        }))
    }
}

type BlockedShape = fn(&[crate::Dim], &[usize], &Margins) -> Result<Dims>;

fn infer_blocked(operands: &[&Fact], result: &mut Fact, shape: BlockedShape) -> Option<()> {
    let input = operands[0].dims()?;
    // The axes past the blocks keep their sizes, even where the margins are computed.
    let changed = operands[1].count()? + 1;
    result.set_shape(
        input.iter().enumerate().map(|(axis, &dim)| if axis < changed { crate::Dim::UNKNOWN } else { dim }),
    );
    let (blocks, margins) =
        spatial_blocks(input.len(), operands[1].constant()?, operands[2].constant()?).ok()?;
    result.set_shape(shape(input, &blocks, &margins).ok()?)
}

family!(Transpose, DepthToSpace, SpaceToDepth, SpaceToBatchND, BatchToSpaceND);
