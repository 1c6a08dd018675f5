//! Lets gRPC's C core, and so its Python and C++ clients, call over a Unix socket.
//!
//! It gives the socket's path, with `%2F` for each slash, as the `:authority`. That is a valid host name, but
//! the `h2` crate resets the stream. The header comes as plain text, so the signs are replaced as it is read.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

/// The name with its length, as HPACK writes it without Huffman's code.
const NAME: &[u8] = b"\x0a:authority";
const PREFACE_BYTES: usize = 24;
const FRAME_HEAD_BYTES: usize = 9;
const HEADERS: u8 = 1;

pub struct PlainAuthority<R> {
    reader: R,
    head: Vec<u8>,
    /// Of the frame's payload, or of the preface.
    remaining: usize,
    is_in_headers: bool,
    place: Place,
}

#[derive(Clone, Copy)]
enum Place {
    /// After so many bytes of the name.
    Name(usize),
    /// After the first of two bytes of the length.
    Length,
    /// Before so many bytes of the value.
    Value(usize),
}

impl<R> PlainAuthority<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader,
            head: Vec::new(),
            remaining: PREFACE_BYTES,
            is_in_headers: false,
            place: Place::Name(0),
        }
    }

    fn mend(&mut self, mut bytes: &mut [u8]) {
        loop {
            let payload;
            (payload, bytes) = bytes.split_at_mut(self.remaining.min(bytes.len()));
            self.remaining -= payload.len();
            if self.is_in_headers {
                payload.iter_mut().for_each(|byte| self.place = self.place.after(byte));
            }
            let Some(&mut byte) = bytes.split_off_first_mut() else { return };
            self.head.push(byte);
            if self.head.len() == FRAME_HEAD_BYTES {
                self.remaining = u32::from_be_bytes([0, self.head[0], self.head[1], self.head[2]]) as usize;
                (self.is_in_headers, self.place) = (self.head[3] == HEADERS, Place::Name(0));
                self.head.clear();
            }
        }
    }
}

impl Place {
    fn after(self, byte: &mut u8) -> Self {
        match (self, *byte) {
            (Self::Name(matched), byte) if matched < NAME.len() => {
                Self::Name(if byte == NAME[matched] { matched + 1 } else { usize::from(byte == NAME[0]) })
            }
            (Self::Name(_), 127) => Self::Length,
            (Self::Name(_), length @ 1..127) => Self::Value(length.into()),
            (Self::Length, more @ ..128) => Self::Value(127 + usize::from(more)),
            (Self::Name(_) | Self::Length, _) => Self::Name(0),
            (Self::Value(left), sign) => {
                *byte = if sign == b'%' { b'-' } else { sign };
                if left > 1 { Self::Value(left - 1) } else { Self::Name(0) }
            }
        }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for PlainAuthority<R> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.reader).poll_read(cx, buffer))?;
        self.mend(&mut buffer.filled_mut()[start..]);
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_authority_of_headers_changes_however_it_is_cut() {
        let stream = |authority: &str| {
            let fields = [b"\x40", NAME, b"\x07", authority.as_bytes(), b"\x40\x01k\x01%"].concat();
            let frame =
                |kind, payload: &[u8]| [&[0, 0, payload.len() as u8, kind, 0, 0, 0, 0, 1], payload].concat();
            [
                vec![b'%'; PREFACE_BYTES],
                frame(4, &[]),
                frame(0, &[NAME, b"\x01%"].concat()),
                frame(HEADERS, &fields),
            ]
            .concat()
        };
        for size in 1..99 {
            let (mut bytes, mut reader) = (stream("tmp%2Fs"), PlainAuthority::new(()));
            bytes.chunks_mut(size).for_each(|chunk| reader.mend(chunk));
            assert_eq!(bytes, stream("tmp-2Fs"));
        }
    }
}
