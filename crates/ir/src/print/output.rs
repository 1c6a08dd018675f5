//! Where printed text goes: into a string, or through it into a file.

use std::{fmt, io};

const PIECE: usize = 1 << 20;
/// How much of a piece's end stays behind, since a custom syntax may take back what it has begun.
const KEPT: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Output<'a> {
    pub text: String,
    sink: Option<&'a mut dyn io::Write>,
    /// How much has gone to the sink.
    passed: usize,
    error: Option<io::Error>,
}

impl<'a> Output<'a> {
    pub fn to(sink: &'a mut dyn io::Write) -> Self {
        Self { sink: Some(sink), ..Self::default() }
    }

    pub fn position(&self) -> usize {
        self.passed + self.text.len()
    }

    pub fn rewind(&mut self, position: usize) {
        match position.checked_sub(self.passed) {
            Some(length) => self.text.truncate(length),
            None => self.error = Some(io::Error::other("a large op does not fit its own syntax")),
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.pass_on(self.text.len());
        self.error.map_or(Ok(()), Err)
    }

    fn pass_on(&mut self, length: usize) {
        let Some(sink) = &mut self.sink else { return };
        if self.error.is_none() {
            self.error = sink.write_all(&self.text.as_bytes()[..length]).err();
        }
        self.text.drain(..length);
        self.passed += length;
    }
}

impl fmt::Write for Output<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.text.push_str(text);
        if self.text.len() > PIECE {
            self.pass_on(self.text.floor_char_boundary(self.text.len() - KEPT));
        }
        Ok(())
    }
}
