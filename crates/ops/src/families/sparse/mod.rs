//! Sparse tensors, each of which is three operands: the indices of its entries, their values, and its shape.

mod arithmetic;
mod fill;
mod rearrange;
mod reduce;
mod serialize;
mod sets;
mod view;

pub use arithmetic::*;
pub use fill::*;
pub use rearrange::*;
pub use reduce::*;
pub use serialize::*;
pub use sets::*;
pub(super) use view::{Sparse, set_sparse};

family! {
    SparseAdd, SparseAddGrad, SparseUnion, SparseSparseMaximum, SparseSparseMinimum, SparsePick,
    SparseDenseCwiseAdd, SparseDenseCwiseMul, SparseDenseCwiseDiv, SparseTensorDenseAdd, SparseProduct,
    SparseTensorDenseMatMul, SparseMatMul, SparseToDense, SparseFillEmptyRows, RaggedFillEmptyRows,
    SparseFillEmptyRowsGrad, RaggedFillEmptyRowsGrad, SparseReshape, SparseReorder, SparseConcat, SparseSlice,
    SparseSliceGrad, SparseSplit, ReduceToDense, ReduceToSparse, SparseReduceSum, SparseReduceMax,
    SparseReduceSumSparse, SparseReduceMaxSparse, SparseSoftmax, SerializeSparse, SerializeManySparse,
    DeserializeSparse, DeserializeManySparse, SetOperation, DenseToDenseSetOperation,
    DenseToSparseSetOperation, SparseToSparseSetOperation, SetSize, EditDistance,
}
