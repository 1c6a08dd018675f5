//! Arithmetic on slices, and the thread pool. Nothing here knows of graphs.

#![allow(unsafe_code)]

mod threads;

pub use threads::{RequestGuard, Threads};
