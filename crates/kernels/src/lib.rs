//! Arithmetic on slices, and the thread pool. Nothing here knows of graphs.

#![allow(unsafe_code)]

pub mod bags;
pub mod bilinear;
mod block;
pub mod codes;
pub mod conv;
pub mod dct;
pub mod gemm;
mod isa;
mod lanes;
pub mod math;
pub mod movement;
pub mod packing;
pub mod peak;
pub mod pooling;
pub mod reduce;
#[cfg(test)]
mod samples;
mod scratch;
mod threads;
pub mod tile;
pub mod window;

pub use block::Block;
pub use isa::Isa;
pub use threads::{Helpers, RequestGuard, Threads};
