//! Decodes a request once the memory for that is granted.

use bytes::Bytes;
use formats::measure::decoded_size;
use prost::Message;
use tensor::{Result, error};

use crate::limits::Ticket;

/// `name` is that of `M` in `tensorflow.serving`.
pub fn decode<M: Message + Default>(bytes: Bytes, name: &str, ticket: &mut Ticket) -> Result<M> {
    ticket.charge(decoded_size(&bytes, name, ticket.limits().total_bytes)?)?;
    M::decode(bytes).map_err(|cause| error!(InvalidArgument, "not a valid {name}: {cause}"))
}
