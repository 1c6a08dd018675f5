//! The memory that a request needs, found before it is decoded. Two bytes of a message can become hundreds.

use bytes::Bytes;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_reflect::{Kind, MessageDescriptor};
use tensor::Result;

use crate::reflect;

/// A smaller message is not worth measuring: it is decoded at once, by one of a few threads, into a few megabytes
/// at worst.
const MIN_MEASURED: usize = 16 << 10;

/// A bound on the bytes of the decoded message, or `most` if that is less. `name` is in `tensorflow.serving`.
pub fn decoded_size(bytes: &[u8], name: &str, most: usize) -> Result<usize> {
    let mut left = most;
    if bytes.len() >= MIN_MEASURED {
        // What is malformed stops the decoder at the same place.
        _ = measure(bytes, &reflect::built_in(&format!("tensorflow.serving.{name}"))?, &mut left);
    }
    Ok(most - left)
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
