//! Arithmetic on slices, and the thread pool. Nothing here knows of graphs.

#![allow(unsafe_code)]

mod block;
mod isa;
mod threads;

pub use block::Block;
pub use isa::Isa;
pub use threads::{RequestGuard, Threads};
