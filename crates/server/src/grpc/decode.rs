//! Decodes a request once the memory for that is granted. Two bytes of a message can become hundreds.

use bytes::Bytes;
use formats::reflect;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_reflect::{Kind, MessageDescriptor};
use tensor::{Result, error};

use crate::limits::Ticket;

/// A smaller message is not worth measuring: it is decoded at once, by one of a few threads, into a few megabytes
/// at worst.
const MIN_MEASURED: usize = 16 << 10;

/// `name` is that of `M` in `tensorflow.serving`.
pub fn decode<M: Message + Default>(bytes: Bytes, name: &str, ticket: &mut Ticket) -> Result<M> {
    if bytes.len() >= MIN_MEASURED {
        let most = ticket.limits().total_bytes;
        let mut left = most;
        // What is malformed stops the decoder at the same place.
        _ = measure(&bytes, &reflect::built_in(&format!("tensorflow.serving.{name}"))?, &mut left);
        ticket.charge(most - left)?;
    }
    M::decode(bytes).map_err(|cause| error!(InvalidArgument, "not a valid {name}: {cause}"))
}

/// Takes from `left` a bound on the size of the struct, whose lists may have room for twice what they hold, and
/// stops when nothing is left. No request's type contains itself, so the depth is that of the schema.
fn measure(mut bytes: &[u8], message: &MessageDescriptor, left: &mut usize) -> Option<()> {
    *left = left.saturating_sub(if message.name() == "Dim" { 16 } else { 512 });
    while !bytes.is_empty() && *left > 0 {
        let (number, wire_type) = decode_key(&mut bytes).ok()?;
        let size = match (wire_type, message.get_field(number)) {
            (WireType::LengthDelimited, Some(field)) => {
                let length = usize::try_from(decode_varint(&mut bytes).ok()?).ok()?;
                let value = bytes.split_off(..length)?;
                match field.kind() {
                    Kind::Message(inner) => measure(value, &inner, left).map(|()| 0)?,
                    Kind::Bytes => 2 * size_of::<Bytes>(),
                    Kind::String => 2 * size_of::<String>() + 32 + length,
                    Kind::Float | Kind::Double | Kind::Bool => 2 * length,
                    Kind::Int32 | Kind::Uint32 => 8 * varints(value),
                    _ => 16 * varints(value),
                }
            }
            _ => skip_field(wire_type, number, &mut bytes, DecodeContext::default()).map(|()| 16).ok()?,
        };
        *left = left.saturating_sub(size);
    }
    Some(())
}

fn varints(packed: &[u8]) -> usize {
    packed.iter().filter(|&&byte| byte < 0x80).count()
}
