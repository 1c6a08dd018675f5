//! Uncompressed TFRecord files. A record is its length, a checksum of that, its bytes and a checksum of those.

use std::path::Path;

use bytes::{Buf, Bytes};
use crc32c::crc32c;
use tensor::{Result, ensure};

use crate::checkpoint::verify;
use crate::files;

pub fn read_records(path: &Path) -> Result<impl Iterator<Item = Result<Bytes>>> {
    let mut rest = Bytes::from(files::read(path)?);
    Ok(std::iter::from_fn(move || {
        rest.has_remaining().then(|| record(&mut rest).inspect_err(|_| rest.clear()))
    }))
}

fn record(rest: &mut Bytes) -> Result<Bytes> {
    let length = checked(rest, 8)?.get_u64_le();
    checked(rest, length)
}

fn checked(rest: &mut Bytes, length: u64) -> Result<Bytes> {
    ensure!(length.saturating_add(4) <= rest.len() as u64, DataLoss, "the file ends within a record");
    let bytes = rest.split_to(length as usize);
    verify(crc32c(&bytes), rest.get_u32_le()).map(|()| bytes)
}
