//! The ops, a family to a file.

mod accumulate;
pub mod activation;
pub mod arithmetic;
pub mod bincount;
pub mod check;
pub mod contraction;
pub mod control;
pub mod convolution;
mod dataflow;
pub mod elementwise;
pub mod gather;
pub mod graph;
pub mod hashing;
pub mod join;
pub mod linalg;
pub mod list;
mod number;
pub mod parsing;
pub mod permute;
pub mod pooling;
pub mod product;
pub mod ragged;
pub mod random;
pub mod reduction;
pub mod repeat;
mod rows;
pub mod scalar;
pub mod scan;
pub mod search;
pub mod segment;
pub mod shape;
pub mod slice;
mod sliding;
pub mod sparse;
pub mod state;
pub mod strings;
pub mod text;

macro_rules! tables {
    ($($($family:ident)::+),* $(,)?) => {
        pub(crate) const OPS: &[&[crate::OpDef]] = &[$($($family)::+::OPS),*];
        pub(crate) const KERNELS: &[&[Option<crate::framework::primitive::KernelDef>]] = &[$($($family)::+::KERNELS),*];
    };
}

tables! {
    activation,
    arithmetic,
    bincount,
    check,
    contraction,
    control,
    convolution,
    dataflow,
    elementwise,
    gather,
    graph,
    hashing,
    join,
    linalg,
    list,
    parsing,
    permute,
    pooling,
    ragged,
    random,
    reduction,
    repeat,
    scalar,
    scan,
    search,
    segment,
    shape,
    slice,
    sparse,
    state::files,
    state::optimizers,
    state::scatter,
    state::tables,
    state::variables,
    strings,
    text,
}
