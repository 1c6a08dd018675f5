//! Status codes as clients and dashboards see them.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use hyper::StatusCode;
use tensor::{Code, Error, Result, error};

const NAMES: [(&str, u16); 17] = [
    ("OK", 200),
    ("CANCELLED", 499),
    ("UNKNOWN", 500),
    ("INVALID_ARGUMENT", 400),
    ("DEADLINE_EXCEEDED", 504),
    ("NOT_FOUND", 404),
    ("ALREADY_EXISTS", 409),
    ("PERMISSION_DENIED", 403),
    ("RESOURCE_EXHAUSTED", 429),
    ("FAILED_PRECONDITION", 400),
    ("ABORTED", 409),
    ("OUT_OF_RANGE", 400),
    ("UNIMPLEMENTED", 501),
    ("INTERNAL", 500),
    ("UNAVAILABLE", 503),
    ("DATA_LOSS", 500),
    ("UNAUTHENTICATED", 401),
];

pub fn name(code: i32) -> &'static str {
    NAMES[code as usize].0
}

pub fn name_of<T>(outcome: &Result<T>) -> &'static str {
    name(outcome.as_ref().map_or_else(|error| error.code() as i32, |_| 0))
}

pub fn http(code: Code) -> StatusCode {
    StatusCode::from_u16(NAMES[code as usize].1).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// A message may quote a request, and must fit in a header.
pub fn message(error: &Error) -> String {
    const MAX_BYTES: usize = 1024;
    match error.message() {
        text if text.len() <= MAX_BYTES => text.into(),
        text => format!("{}...TRUNCATED", &text[..text.floor_char_boundary(MAX_BYTES)]),
    }
}

pub fn panicked() -> Error {
    error!(Internal, "the server met a fault of its own, which its log shows")
}

/// Turns a panic into an answer.
pub async fn guarded<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(panicked()))
}
