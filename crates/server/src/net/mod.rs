//! Sockets and connections, and the time that a client may take.

mod authority;
mod body;
mod channel;
mod connection;
mod listener;
mod polling;
pub mod tls;
mod watch;

pub use body::{Compression, inflate, read_body};
pub use channel::Channel;
pub use connection::{Connections, Protocol};
pub use listener::Listener;
pub use watch::Exchange;

/// The time that `bytes` may take to be sent or received, besides one stall. It is that of 16 KiB/s.
fn transfer_time(bytes: usize) -> std::time::Duration {
    std::time::Duration::from_millis(bytes as u64 / 16)
}
