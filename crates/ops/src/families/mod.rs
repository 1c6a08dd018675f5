//! The ops, a family to a file.

pub mod accumulate;
pub mod activation;
pub mod arithmetic;
pub mod bincount;
pub mod check;
pub mod complex;
pub mod contraction;
pub mod control;
pub mod convolution;
mod dataflow;
pub mod diagonal;
pub mod elementwise;
pub mod features;
mod filter_gradient;
pub mod foreign;
pub mod fractional;
pub mod fused;
pub mod gather;
pub mod gpurt;
pub mod gradients;
pub mod graph;
pub mod hashing;
pub mod image;
pub mod indices;
pub mod integer;
pub mod join;
mod key_map;
pub mod layers;
pub mod linalg;
pub mod list;
pub mod losses;
pub mod normalization;
mod number;
pub mod parsing;
pub mod patches;
pub mod permute;
pub mod pooling;
pub mod product;
pub mod quantization;
pub mod ragged;
pub mod random;
mod recurrent;
pub mod reduction;
pub mod reorder;
pub mod repeat;
pub mod rows;
pub mod scalar;
pub mod scan;
pub mod search;
pub mod segment;
pub mod shape;
pub mod signal;
pub mod slice;
pub mod sliding;
pub mod sparse;
pub mod state;
pub mod steps;
pub mod strings;
pub mod suppression;
pub mod text;
pub mod tfrt;
pub mod transposed;
pub mod unpooling;
mod wide;
pub mod xla;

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
    complex,
    contraction,
    control,
    convolution,
    dataflow,
    diagonal,
    elementwise,
    features,
    foreign,
    fractional,
    fused,
    gather,
    gradients,
    gpurt,
    graph,
    hashing,
    image,
    indices,
    integer,
    join,
    layers,
    linalg,
    list,
    losses,
    normalization,
    parsing,
    patches,
    permute,
    pooling,
    quantization,
    quantization::uniform,
    ragged,
    random,
    recurrent,
    reduction,
    reorder,
    repeat,
    scalar,
    scan,
    search,
    segment,
    shape,
    signal,
    slice,
    sparse,
    state::files,
    state::optimizers,
    state::scatter,
    state::tables,
    state::variables,
    steps,
    strings,
    suppression,
    text,
    tfrt,
    tfrt::print,
    tfrt::testing,
    transposed, filter_gradient,
    unpooling,
    xla,
    xla::legacy,
}
