//! The passes over features. `find-bags` makes one op of each sparse lookup, by local rewrites. `merge-features`
//! then follows each concatenation and sum of lookups back towards the request, as far as it knows the ops, and
//! makes one program of all that. An op that it does not know stays, and its result is an operand.

mod bags;
mod columns;
mod merge;
mod patterns;
mod pieces;
mod ragged;

pub use bags::run as find_bags;
use ir::{Block, Module};
pub use merge::run as merge;
use ops::Declaration;
use ops::families::features::Bag;
use ops::families::gather::GatherV2;
use ops::families::repeat::OneHot;
use ops::families::segment::SortedSegments;

/// Whether a function has anything for these passes to start from.
fn looks_up(module: &Module, body: Block) -> bool {
    let names = [Bag::NAME, GatherV2::NAME, OneHot::NAME, SortedSegments::NAME];
    module[body].ops.iter().any(|&op| names.contains(&&*module[op].name))
}
