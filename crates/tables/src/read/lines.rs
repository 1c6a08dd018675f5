//! Text in blocks of whole lines.

use std::io::Read;

use tensor::{Result, ensure, error};

use super::{CHUNK_BYTES, Stream};

const MAX_ROW_BYTES: usize = 256 << 20;

pub struct Lines {
    text: Stream,
    rest: Vec<u8>,
    line: u64,
}

pub struct Block {
    pub bytes: Vec<u8>,
    pub first_line: u64,
}

/// Each of LF, CRLF and CR ends one.
pub fn count_lines(bytes: &[u8]) -> u64 {
    let lone_returns = memchr::memchr_iter(b'\r', bytes).filter(|&at| bytes.get(at + 1) != Some(&b'\n'));
    (memchr::memchr_iter(b'\n', bytes).count() + lone_returns.count()) as u64
}

/// It never parts a CR from its LF.
pub fn after_last_line(bytes: &[u8]) -> usize {
    memchr::memrchr2(b'\n', b'\r', bytes.strip_suffix(b"\r").unwrap_or(bytes)).map_or(0, |at| at + 1)
}

impl Lines {
    pub fn new(bytes: Stream) -> Self {
        let text =
            encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        Self { text: Box::new(text), rest: Vec::new(), line: 1 }
    }

    pub fn put_back(&mut self, block: Block) {
        (self.rest, self.line) = ([block.bytes, std::mem::take(&mut self.rest)].concat(), block.first_line);
    }

    /// `end` tells where the last whole row of some bytes ends.
    pub fn next(&mut self, end: impl Fn(&[u8]) -> usize) -> Result<Option<Block>> {
        let mut bytes = std::mem::take(&mut self.rest);
        loop {
            let (wanted, line) = (CHUNK_BYTES.max(bytes.len()), self.line);
            ensure!(
                bytes.len() < MAX_ROW_BYTES,
                ResourceExhausted,
                "row {line} is over 256 MiB, or has a quote that is not closed"
            );
            bytes.reserve(wanted);
            let read = (&mut self.text).take(wanted as u64).read_to_end(&mut bytes);
            let is_last = read
                .map_err(|cause| error!(DataLoss, "it cannot be read past row {line}: {cause}"))?
                < wanted;
            let len = if is_last { bytes.len() } else { end(&bytes) };
            if is_last || len > 0 {
                self.rest = bytes.split_off(len);
                self.line += count_lines(&bytes);
                return Ok((len > 0).then_some(Block { bytes, first_line: line }));
            }
        }
    }
}
