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
        let mut total = 0;
        // What is malformed stops the decoder at the same place.
        _ = measure(&bytes, &reflect::built_in(&format!("tensorflow.serving.{name}"))?, &mut total);
        ticket.charge(total)?;
    }
    M::decode(bytes).map_err(|cause| error!(InvalidArgument, "not a valid {name}: {cause}"))
}

/// Adds a bound on the size of the struct, whose lists may have room for twice what they hold. No request's type
/// contains itself, so the depth is that of the schema.
fn measure(mut bytes: &[u8], message: &MessageDescriptor, total: &mut usize) -> Option<()> {
    *total += match message.name() {
        "Dim" => 16,
        _ => 512,
    };
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(&mut bytes).ok()?;
        let (WireType::LengthDelimited, Some(field)) = (wire_type, message.get_field(number)) else {
            *total += 16;
            skip_field(wire_type, number, &mut bytes, DecodeContext::default()).ok()?;
            continue;
        };
        let length = usize::try_from(decode_varint(&mut bytes).ok()?).ok()?;
        let value = bytes.split_off(..length)?;
        let more = match field.kind() {
            Kind::Message(inner) => measure(value, &inner, total).map(|()| 0)?,
            Kind::Bytes => 2 * size_of::<Bytes>(),
            Kind::String => 2 * size_of::<String>() + 32 + length,
            Kind::Float | Kind::Double | Kind::Bool => 2 * length,
            Kind::Int32 | Kind::Uint32 => 8 * varints(value),
            _ => 16 * varints(value),
        };
        *total += more;
    }
    Some(())
}

fn varints(packed: &[u8]) -> usize {
    packed.iter().filter(|&&byte| byte < 0x80).count()
}
