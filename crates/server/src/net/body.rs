//! Reads and inflates a request's body, as fast as the client must send it and as far as it is paid for.

use std::io::Read;
use std::time::Instant;

use axum::body::{Body, HttpBody};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use tensor::{Result, bail, ensure, error};
use tokio::time::timeout_at;

use super::transfer_time;
use crate::inference::Visit;

/// A body may inflate to this, as upstream, or else to so many times its size.
const FREELY_INFLATED: usize = 100 << 20;
const MOST_RATIO: usize = 20;

/// `size_by_start` tells the size of a body from its first bytes, where the protocol puts it there.
pub async fn read_body(
    mut body: Body,
    visit: &mut Visit<'_>,
    size_by_start: impl Fn(&[u8]) -> Result<Option<usize>>,
) -> Result<Vec<u8>> {
    let (ticket, stall) = (&mut visit.ticket, visit.server.settings.slow_client_timeout());
    let (mut bytes, start, stated) =
        (Vec::new(), Instant::now(), body.size_hint().exact().map(|size| size as usize));
    while !body.is_end_stream() {
        let size = size_by_start(&bytes)?.or(stated);
        ticket.limits().check_size("the request", size.unwrap_or(0))?;
        let deadline = (start + transfer_time(bytes.len())).min(Instant::now()) + stall;
        let Ok(frame) = timeout_at(deadline.into(), body.frame()).await else {
            bail!(DeadlineExceeded, "the request came too slowly (--slow_client_timeout_in_ms)")
        };
        let Some(frame) = frame else { break };
        let frame = frame.map_err(|cause| error!(InvalidArgument, "the request is cut short: {cause}"))?;
        if let Some(data) = frame.data_ref() {
            ticket.limits().check_size("the request", bytes.len() + data.len())?;
            let most = size.filter(|&size| size >= bytes.len()).unwrap_or(ticket.limits().request_bytes);
            ticket.reserve(&mut bytes, data.len(), most)?;
            bytes.extend_from_slice(data);
        }
    }
    Ok(bytes)
}

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Deflate,
}

impl Compression {
    pub fn named(name: &str) -> Result<Option<Self>> {
        match &*name.to_ascii_lowercase() {
            // Some clients name the character set here, which upstream ignores.
            "" | "identity" | "utf-8" => Ok(None),
            "gzip" | "x-gzip" => Ok(Some(Self::Gzip)),
            "deflate" => Ok(Some(Self::Deflate)),
            _ => bail!(Unimplemented, "the encoding {name:?} is not supported; gzip and deflate are"),
        }
    }
}

pub async fn inflate(compression: Compression, packed: &[u8], visit: &mut Visit<'_>) -> Result<Vec<u8>> {
    let (ticket, most) = (&mut visit.ticket, FREELY_INFLATED.max(MOST_RATIO * packed.len()));
    let work = || {
        let mut reader: Box<dyn Read> = match compression {
            Compression::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Compression::Deflate => Box::new(ZlibDecoder::new(packed)),
        };
        let (mut bytes, mut piece) = (Vec::new(), [0; 32 << 10]);
        loop {
            let count = reader
                .read(&mut piece)
                .map_err(|cause| error!(InvalidArgument, "the request does not inflate: {cause}"))?;
            if count == 0 {
                return Ok(bytes);
            }
            ticket.limits().check_size("the inflated request", bytes.len() + count)?;
            ensure!(
                bytes.len() + count <= most,
                ResourceExhausted,
                "a request of {} bytes may inflate to {most} at most",
                packed.len()
            );
            ticket.reserve(&mut bytes, count, most.min(ticket.limits().request_bytes))?;
            bytes.extend_from_slice(&piece[..count]);
        }
    };
    visit.server.executor.code(64 * packed.len(), work).await
}
