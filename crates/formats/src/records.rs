//! TFRecord files. A record is its length, a checksum of that, its bytes and a checksum of those.

use std::io::{BufReader, Read};
use std::path::Path;

use bytes::Bytes;
use crc32c::crc32c;
use tensor::{Result, ensure, error};

use crate::checkpoint::verify;
use crate::files;

const HEADER_BYTES: usize = 12;
/// As for any protobuf message.
const MAX_RECORD_BYTES: u64 = 2 << 30;

/// Those of an uncompressed file.
pub fn read_records(path: &Path) -> Result<impl Iterator<Item = Result<Bytes>> + use<>> {
    let mut records = Some(Records::new(BufReader::new(files::open(path)?.0)));
    Ok(std::iter::from_fn(move || {
        let mut record = Vec::new();
        let is_read = records.as_mut()?.append_next(&mut record).inspect_err(|_| records = None);
        is_read.map(|is_read| is_read.then(|| record.into())).transpose()
    }))
}

pub fn starts_record(bytes: &[u8]) -> bool {
    bytes.get(..HEADER_BYTES).is_some_and(|header| checked(header).is_ok())
}

/// What comes before the checksum.
fn checked(bytes: &[u8]) -> Result<&[u8]> {
    let (bytes, sum) = bytes.split_last_chunk().unwrap_or((&[], &[0; 4]));
    verify(crc32c(bytes), u32::from_le_bytes(*sum)).map(|()| bytes)
}

pub struct Records<R> {
    reader: R,
    count: u64,
}

impl<R: Read> Records<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, count: 0 }
    }

    /// False at the end of the file.
    pub fn append_next(&mut self, bytes: &mut Vec<u8>) -> Result<bool> {
        self.count += 1;
        let (start, count) = (bytes.len(), self.count);
        let mut append = |bytes: &mut Vec<u8>, len: u64| {
            let read = (&mut self.reader)
                .take(len)
                .read_to_end(bytes)
                .map_err(|cause| error!(DataLoss, "{cause}"))? as u64;
            ensure!(
                read == len || read == 0 && len == HEADER_BYTES as u64,
                DataLoss,
                "the file ends within a record"
            );
            Ok(read > 0)
        };
        let mut read = || {
            if !append(bytes, HEADER_BYTES as u64)? {
                return Ok(false);
            }
            let len: u64 = bytemuck::pod_read_unaligned(checked(&bytes[start..])?);
            ensure!(len <= MAX_RECORD_BYTES, ResourceExhausted, "it is over 2 GiB");
            bytes.truncate(start);
            ensure!(append(bytes, len + 4)?, DataLoss, "the file ends within a record");
            checked(&bytes[start..]).map(<[u8]>::len).map(|len| bytes.truncate(start + len)).map(|()| true)
        };
        read().map_err(|error| error.at(format_args!("record {count}")))
    }
}
