//! The sorted table that a checkpoint's index is stored in, which has LevelDB's layout.

use std::collections::HashMap;

use bytes::Bytes;
use crc32c::{crc32c, crc32c_append};
use prost::encoding::{decode_varint, encode_varint};
use tensor::{Error, Result, ensure, error};

use super::{masked, verify};

const FOOTER_BYTES: usize = 48;
const MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();
/// After each block come its compression, in one byte, and its checksum.
const TRAILER_BYTES: usize = 5;
/// Snappy expands at most 22 times, and a key is stored whole every 16 entries.
const MAX_EXPANSION: usize = 32;

pub(super) fn read(file: &Bytes) -> Result<HashMap<Vec<u8>, Bytes>> {
    let footer = file.last_chunk::<FOOTER_BYTES>().filter(|footer| footer.ends_with(&MAGIC));
    let mut footer =
        &footer.ok_or_else(|| error!(DataLoss, "it is truncated, or not a checkpoint's index"))?[..];
    let (_meta_index, index) = (handle(&mut footer)?, handle(&mut footer)?);
    let (mut table, mut end) = (HashMap::new(), 0);
    for (_, value) in entries(&block(file, index)?)? {
        let (offset, size) = handle(&mut &value[..])?;
        ensure!(offset >= end, DataLoss, "its blocks overlap");
        table.extend(entries(&block(file, (offset, size))?)?);
        end = offset + size;
    }
    Ok(table)
}

/// A table of entries that are in the order of their keys, all in one block.
pub(super) fn encode(entries: impl Iterator<Item = (Vec<u8>, Vec<u8>)>) -> Result<Vec<u8>> {
    let (entries, mut file) = (Vec::from_iter(entries), Vec::new());
    let data = append_block(&mut file, &entries)?;
    let last_key = entries.last().map(|(key, _)| key.clone()).unwrap_or_default();
    let mut footer = append_block(&mut file, &[])?;
    footer.extend(append_block(&mut file, &[(last_key, data)])?);
    footer.resize(FOOTER_BYTES - MAGIC.len(), 0);
    Ok([&file[..], &footer, &MAGIC].concat())
}

/// Returns the block's handle. Each key is stored whole, so a search may start at any.
fn append_block(file: &mut Vec<u8>, entries: &[(Vec<u8>, Vec<u8>)]) -> Result<Vec<u8>> {
    let varints = |numbers: &[usize], bytes: &mut Vec<u8>| {
        numbers.iter().for_each(|&number| encode_varint(number as u64, bytes));
    };
    let (offset, mut starts, mut handle) = (file.len(), Vec::new(), Vec::new());
    for (key, value) in entries {
        starts.push((file.len() - offset) as u32);
        varints(&[0, key.len(), value.len()], file);
        file.extend(key.iter().chain(value));
    }
    ensure!(u32::try_from(file.len()).is_ok(), ResourceExhausted, "a checkpoint's index is over 4 GiB");
    starts.resize(starts.len().max(1), 0);
    file.extend(starts.iter().chain([&(starts.len() as u32)]).flat_map(|number| number.to_le_bytes()));
    varints(&[offset, file.len() - offset], &mut handle);
    file.push(0);
    file.extend(masked(crc32c(&file[offset..])).to_le_bytes());
    Ok(handle)
}

fn malformed() -> Error {
    error!(DataLoss, "it is corrupt: a block is malformed")
}

fn varint(bytes: &mut &[u8]) -> Result<usize> {
    decode_varint(bytes).ok().and_then(|number| number.try_into().ok()).ok_or_else(malformed)
}

/// A block's offset and size.
fn handle(bytes: &mut &[u8]) -> Result<(usize, usize)> {
    Ok((varint(bytes)?, varint(bytes)?))
}

fn block(file: &Bytes, (offset, size): (usize, usize)) -> Result<Bytes> {
    let parts = file.get(offset..).and_then(|rest| rest.split_at_checked(size));
    let parts = parts.and_then(|(contents, rest)| Some((contents, *rest.first_chunk::<TRAILER_BYTES>()?)));
    let (contents, [compression, checksum @ ..]) = parts.ok_or_else(malformed)?;
    verify(crc32c_append(crc32c(contents), &[compression]), u32::from_le_bytes(checksum))?;
    match compression {
        0 => Ok(file.slice_ref(contents)),
        1 if snap::raw::decompress_len(contents).is_ok_and(|length| length <= size * MAX_EXPANSION) => {
            snap::raw::Decoder::new().decompress_vec(contents).map(Bytes::from).map_err(|_| malformed())
        }
        _ => Err(malformed()),
    }
}

/// Each key is stored as the length that it shares with the one before, and the rest.
fn entries(block: &Bytes) -> Result<Vec<(Vec<u8>, Bytes)>> {
    // The block ends in offsets for binary search, and their count.
    let (body, count) = block.split_last_chunk().ok_or_else(malformed)?;
    let length = body.len().checked_sub(4 * u32::from_le_bytes(*count) as usize).ok_or_else(malformed)?;
    let (mut rest, mut key, mut entries) = (&body[..length], Vec::new(), Vec::new());
    let mut budget = length * MAX_EXPANSION;
    while !rest.is_empty() {
        let (shared, unshared, size) = (varint(&mut rest)?, varint(&mut rest)?, varint(&mut rest)?);
        key.truncate(shared);
        key.extend_from_slice(rest.split_off(..unshared).ok_or_else(malformed)?);
        budget = budget.checked_sub(key.len()).ok_or_else(malformed)?;
        entries.push((key.clone(), block.slice_ref(rest.split_off(..size).ok_or_else(malformed)?)));
    }
    Ok(entries)
}
