//! Ops that find, rank and regroup elements.

mod best_columns;
mod keys;
mod neighbors;
mod partition;
mod positions;
mod ranking;
mod top_k;
mod unique;

pub use best_columns::BestColumns;
pub(super) use keys::{Key, keys_of};
pub use partition::{DynamicPartition, DynamicStitch, ParallelDynamicStitch};
pub use positions::{InvertPermutation, LowerBound, SearchSorted, UpperBound, Where};
pub use top_k::{ApproxTopK, InTopK, InTopKV2, NthElement, TopK, TopKV2};
pub use unique::{Distinct, ListDiff, Unique, UniqueV2, UniqueWithCounts, UniqueWithCountsV2};

family! {
    best_columns: BestColumns;
    neighbors: NearestNeighbors;
    partition: DynamicPartition, DynamicStitch, ParallelDynamicStitch;
    positions: InvertPermutation, LowerBound, SearchSorted, UpperBound, Where;
    top_k: ApproxTopK, InTopK, InTopKV2, NthElement, TopK, TopKV2;
    unique: Distinct, ListDiff, Unique, UniqueV2, UniqueWithCounts, UniqueWithCountsV2;
}
