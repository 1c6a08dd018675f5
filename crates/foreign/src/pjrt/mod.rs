//! A PJRT plugin, through its C API: one device, its buffers, and programs in StableHLO.

mod api;
mod buffer;
mod client;
mod executable;

pub use buffer::Buffer;
pub use client::Client;
pub use executable::Executable;
