//! Arithmetic on slices, and the thread pool. Nothing here knows of graphs.

#![allow(unsafe_code)]

mod block;
mod isa;
mod lanes;
mod math;
pub mod movement;
pub mod reduce;
#[cfg(test)]
mod samples;
mod scratch;
mod threads;
pub mod tile;

pub use block::Block;
pub use isa::Isa;
pub use threads::{RequestGuard, Threads};
