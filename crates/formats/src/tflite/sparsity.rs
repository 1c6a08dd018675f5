//! TFLite's sparse tensors: a level for each dimension of the tensor and of its blocks, in any order.

use tensor::{Result, Tensor, bail, ensure};

#[derive(Clone, Debug, PartialEq)]
pub enum Level {
    Dense(usize),
    /// Position `p` of the level above has the coordinates `indices[segments[p]..segments[p + 1]]`.
    Sparse {
        segments: Vec<usize>,
        indices: Vec<usize>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sparsity {
    /// The dimension of each level. Those of the blocks are numbered after the tensor's.
    pub traversal_order: Vec<usize>,
    /// The tensor's dimension that each of the blocks' splits.
    pub block_map: Vec<usize>,
    pub levels: Vec<Level>,
}

impl Sparsity {
    /// The size of each dimension, and its stride in the dense tensor.
    fn dimensions(&self, shape: &[usize]) -> Result<Vec<(usize, usize)>> {
        let (order, mut sorted) = (&self.traversal_order, self.traversal_order.clone());
        sorted.sort_unstable();
        let count = shape.len() + self.block_map.len();
        ensure!(
            sorted.into_iter().eq(0..count) && self.levels.len() == count && count <= 2 * shape.len(),
            "the traversal order {order:?} and its {} levels do not cover {count} dimensions",
            self.levels.len()
        );
        let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>();
        let mut dimensions =
            Vec::from_iter(shape.iter().enumerate().map(|(axis, &size)| (size, stride(axis))));
        for &axis in &self.block_map {
            let level = order.iter().position(|&own| own == dimensions.len()).map(|at| &self.levels[at]);
            let (Some(&Level::Dense(block @ 1..)), Some((size, stride))) =
                (level, dimensions[..shape.len()].get_mut(axis))
            else {
                bail!("a block must be dense, and split a dimension of the tensor")
            };
            ensure!(*size % block == 0, "blocks of {block} do not divide dimension {axis} of {shape:?}");
            let inner = (block, *stride);
            (*size, *stride) = (*size / block, stride.saturating_mul(block));
            dimensions.push(inner);
        }
        Ok(dimensions)
    }

    /// Where each of at most `count` stored values lies in the dense tensor.
    fn offsets(&self, shape: &[usize], count: usize) -> Result<Vec<usize>> {
        let (dimensions, mut offsets) = (self.dimensions(shape)?, vec![0]);
        let segments =
            |level: &Level| if let Level::Sparse { segments, .. } = level { segments.len() } else { 0 };
        let most = self.levels.iter().map(segments).fold(count, usize::max);
        for (depth, (level, &dimension)) in self.levels.iter().zip(&self.traversal_order).enumerate() {
            let ((size, stride), above) = (dimensions[dimension], std::mem::take(&mut offsets));
            match level {
                Level::Dense(stated) => {
                    ensure!(*stated == size, "level {depth} has size {stated}, where the shape gives {size}");
                    ensure!(
                        above.len() * size <= most,
                        "level {depth} has more positions than there are values"
                    );
                    offsets.extend(above.iter().flat_map(|base| (0..size).map(move |at| base + at * stride)));
                }
                Level::Sparse { segments, indices } => {
                    let ends = (segments.first(), segments.last());
                    ensure!(
                        segments.len() == above.len() + 1
                            && segments.is_sorted()
                            && ends == (Some(&0), Some(&indices.len())),
                        "the segments of level {depth} are out of order, or do not suit its indices"
                    );
                    for (base, &[start, end]) in above.iter().zip(segments.array_windows()) {
                        let own = &indices[start..end];
                        ensure!(
                            own.is_sorted_by(|a, b| a < b),
                            "the sparse indices of level {depth} are out of order"
                        );
                        ensure!(
                            own.last() < Some(&size),
                            "a sparse index of level {depth} is out of bounds for size {size}"
                        );
                        offsets.extend(own.iter().map(|at| base + at * stride));
                    }
                }
            }
        }
        Ok(offsets)
    }

    pub fn decode(&self, values: &Tensor, shape: &[usize]) -> Result<Tensor> {
        ensure!(values.dtype().is_plain() && !shape.contains(&0), "only numbers can be sparse");
        let (mut dense, size) = (Tensor::zeros(values.dtype(), shape)?, values.dtype().size());
        let (offsets, out) = (self.offsets(shape, values.len())?, dense.bytes_mut());
        ensure!(
            offsets.len() == values.len(),
            "the levels need {} values, got {}",
            offsets.len(),
            values.len()
        );
        for (offset, value) in offsets.into_iter().zip(values.bytes().chunks_exact(size)) {
            out[offset * size..][..size].copy_from_slice(value);
        }
        Ok(dense)
    }

    /// Makes the last dimension sparse, in blocks of a length that divides it. Gives the values that are kept too.
    pub fn encode(dense: &Tensor, block: usize) -> Result<(Self, Tensor)> {
        let Some((&width @ 1.., outer)) = dense.shape().split_last() else {
            bail!("it has no last dimension")
        };
        let (size, mut segments, mut indices, mut values) =
            (dense.dtype().size(), vec![0], Vec::new(), Vec::new());
        for row in dense.bytes().chunks_exact(width * size) {
            for (index, bytes) in row.chunks_exact(block * size).enumerate() {
                if bytes.iter().any(|&byte| byte != 0) {
                    indices.push(index);
                    values.extend_from_slice(bytes);
                }
            }
            segments.push(indices.len());
        }
        let mut levels = Vec::from_iter(outer.iter().copied().map(Level::Dense));
        levels.push(Level::Sparse { segments, indices });
        levels.extend((block > 1).then_some(Level::Dense(block)));
        let block_map = Vec::from_iter((block > 1).then_some(outer.len()));
        let values = Tensor::from_bytes(dense.dtype(), &[values.len() / size], &values)?;
        Ok((Self { traversal_order: (0..levels.len()).collect(), block_map, levels }, values))
    }
}
