//! Protobuf's wire format, read in place. `None` means that the bytes are malformed.

pub enum Field<'a> {
    Varint(u64),
    Fixed64,
    Bytes(&'a [u8]),
    Fixed32([u8; 4]),
}

#[inline]
pub fn varint(bytes: &mut &[u8]) -> Option<u64> {
    match **bytes {
        [small @ ..0x80, ref rest @ ..] => {
            *bytes = rest;
            Some(small.into())
        }
        _ => prost::encoding::decode_varint(bytes).ok(),
    }
}

/// Calls `visit` with the number and the value of each field of a message.
#[inline]
pub fn fields<'a>(mut message: &'a [u8], mut visit: impl FnMut(u64, Field<'a>) -> Option<()>) -> Option<()> {
    while !message.is_empty() {
        let tag = varint(&mut message)?;
        let field = match tag & 7 {
            2 => {
                let length = varint(&mut message)?.try_into().ok()?;
                Field::Bytes(message.split_off(..length)?)
            }
            0 => Field::Varint(varint(&mut message)?),
            1 => message.split_off(..8).map(|_| Field::Fixed64)?,
            5 => Field::Fixed32(*message.split_off(..4)?.first_chunk()?),
            _ => return None,
        };
        visit(tag >> 3, field)?;
    }
    Some(())
}

/// Calls `visit` with each value of a message that has nothing but a repeated field 1 of strings or messages.
#[inline]
pub fn items<'a>(message: &'a [u8], mut visit: impl FnMut(&'a [u8]) -> Option<()>) -> Option<()> {
    fields(
        message,
        |number, field| if let (1, Field::Bytes(item)) = (number, field) { visit(item) } else { None },
    )
}

/// Calls `visit` with each key and value in the maps of features that are field `number` of an example.
#[inline]
pub fn features<'a>(example: &'a [u8], number: u64, mut visit: impl FnMut(&'a [u8], &'a [u8])) -> Option<()> {
    fields(example, |found, field| match field {
        Field::Bytes(map) if found == number => items(map, |entry| {
            let (mut key, mut value) = (None, None);
            fields(entry, |number, field| {
                match (number, field) {
                    (1, Field::Bytes(bytes)) => key = Some(bytes),
                    (2, Field::Bytes(bytes)) => value = Some(bytes),
                    _ => return None,
                }
                Some(())
            })?;
            visit(key?, value?);
            Some(())
        }),
        _ => Some(()),
    })
}
