//! Protobuf's wire format, read in place. `None` means that the bytes are malformed.

/// The tags of fields 1 and 2 where they are strings or messages.
pub const FIRST: u8 = 0x0A;
const SECOND: u8 = 0x12;

/// It takes and gives the bytes by value, so that its callers keep theirs in registers.
#[inline(never)]
fn long_varint(mut bytes: &[u8]) -> Option<(u64, &[u8])> {
    Some((prost::encoding::decode_varint(&mut bytes).ok()?, bytes))
}

#[inline(always)]
pub fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let value;
    (value, *bytes) = match **bytes {
        [small @ ..0x80, ref rest @ ..] => (small.into(), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7F) | u64::from(high) << 7, rest),
        _ => long_varint(bytes)?,
    };
    Some(value)
}

/// A length, and as many bytes.
#[inline(always)]
pub fn delimited<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = varint(bytes)?.try_into().ok()?;
    bytes.split_off(..length)
}

/// The next field of a message, which must be a string or a message with this tag.
#[inline(always)]
pub fn field<'a>(message: &mut &'a [u8], tag: u8) -> Option<&'a [u8]> {
    *message = message.strip_prefix(&[tag])?;
    delimited(message)
}

/// Calls `visit` with each key and value in the maps of features that are field `number` of an example.
#[inline]
pub fn features<'a>(
    mut example: &'a [u8],
    number: u64,
    mut visit: impl FnMut(&'a [u8], &'a [u8]),
) -> Option<()> {
    while !example.is_empty() {
        let tag = varint(&mut example)?;
        let mut map = match tag & 7 {
            0 => varint(&mut example).map(|_| &[][..]),
            1 => example.split_off(..8),
            2 => delimited(&mut example),
            5 => example.split_off(..4),
            _ => None,
        }?;
        while tag == number << 3 | 2 && !map.is_empty() {
            let entry = &mut field(&mut map, FIRST)?;
            let (key, value) = if entry.starts_with(&[FIRST]) {
                (field(entry, FIRST)?, field(entry, SECOND)?)
            } else {
                let value = field(entry, SECOND)?;
                (field(entry, FIRST)?, value)
            };
            entry.is_empty().then(|| visit(key, value))?;
        }
    }
    Some(())
}
