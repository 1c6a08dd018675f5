//! Unary calls on the wire. `tonic`'s own reader would reserve and inflate a message outside any total.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use bytes::Bytes;
use http_body_util::StreamBody;
use hyper::HeaderMap;
use hyper::body::Frame;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use prost::Message;
use tensor::{Error, Result, bail, ensure};
use tonic::Status;

use crate::inference::Visit;
use crate::net::{Compression, inflate, read_body};
use crate::status;

/// A flag for compression, and the length.
const HEAD: usize = 5;

pub fn deadline(headers: &HeaderMap, now: Instant) -> Option<Instant> {
    let (unit, digits) = headers.get("grpc-timeout")?.as_bytes().split_last()?;
    let count: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
    let unit = match unit {
        b'H' => Duration::from_secs(3600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    now.checked_add(unit * count)
}

pub async fn read_message(request: Request, visit: &mut Visit<'_>) -> Result<Bytes> {
    let encoding =
        request.headers().get("grpc-encoding").map(|name| String::from_utf8_lossy(name.as_bytes()));
    let compression = encoding.map_or(Ok(None), |name| Compression::named(&name))?;
    let most = visit.server.settings.channel.most_received;
    let check = |length: usize| {
        ensure!(length <= most, ResourceExhausted, "Received message larger than max ({length} vs. {most})");
        Ok(HEAD + length)
    };
    let size = |start: &[u8]| {
        start
            .get(1..)
            .and_then(<[u8]>::first_chunk)
            .map(|&length| check(u32::from_be_bytes(length) as usize))
            .transpose()
    };
    let body = read_body(request.into_body(), visit, size).await?;
    ensure!(size(&body)? == Some(body.len()), Internal, "the call must hold one whole message");
    match (body[0], compression) {
        (0, _) => Ok(Bytes::from(body).slice(HEAD..)),
        (1, Some(compression)) => {
            let message = inflate(compression, &body[HEAD..], visit).await?;
            check(message.len()).map(|_| message.into())
        }
        (flag, _) => {
            bail!(Internal, "the message has the compression flag {flag}, which no grpc-encoding explains")
        }
    }
}

/// A message with its head. [`check_sent`] refuses one that is too long for that.
pub fn framed(message: &impl Message) -> Vec<u8> {
    let length = message.encoded_len();
    let mut out = Vec::with_capacity(HEAD + length);
    out.push(0);
    out.extend((length as u32).to_be_bytes());
    message.encode_raw(&mut out);
    out
}

pub fn check_sent(framed: &[u8], most: usize) -> Result<()> {
    let length = framed.len() - HEAD;
    ensure!(length <= most, ResourceExhausted, "Sent message larger than max ({length} vs. {most})");
    Ok(())
}

pub fn success(framed: Bytes) -> Response {
    let mut trailers = HeaderMap::with_capacity(1);
    trailers.insert(Status::GRPC_STATUS, HeaderValue::from_static("0"));
    let frames = [Frame::data(framed), Frame::trailers(trailers)].map(Ok::<_, Infallible>);
    let mut response = Response::new(Body::new(StreamBody::new(futures_util::stream::iter(frames))));
    response.headers_mut().insert(CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
    response
}

pub fn failure(error: &Error) -> Response {
    let mut response = Status::new((error.code() as i32).into(), status::message(error)).into_http::<Body>();
    response.headers_mut().insert("grpc-accept-encoding", HeaderValue::from_static("identity,deflate,gzip"));
    response
}
