use std::fmt;

/// TensorFlow's status codes, which are also gRPC's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Code {
    Cancelled = 1,
    Unknown = 2,
    /// The input is wrong.
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    NotFound = 5,
    PermissionDenied = 7,
    /// The input is past a stated limit, or memory ran out.
    ResourceExhausted = 8,
    FailedPrecondition = 9,
    OutOfRange = 11,
    /// The input is valid, but Ferroflow does not support it.
    Unimplemented = 12,
    Internal = 13,
    /// A server cannot take the request now, but may later.
    Unavailable = 14,
    /// A file is truncated or corrupt.
    DataLoss = 15,
}

impl Code {
    /// The code that another library means by this number, or `Unknown` if we have none like it.
    pub fn from_number(number: i32) -> Self {
        use Code::*;
        let all = [
            Cancelled,
            InvalidArgument,
            DeadlineExceeded,
            NotFound,
            PermissionDenied,
            ResourceExhausted,
            FailedPrecondition,
            OutOfRange,
            Unimplemented,
            Internal,
            Unavailable,
            DataLoss,
        ];
        all.into_iter().find(|&code| code as i32 == number).unwrap_or(Unknown)
    }
}

/// A status code and a message that names the cause.
#[derive(Clone, Debug)]
pub struct Error(Box<(Code, String)>);

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    #[cold]
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self(Box::new((code, message.into())))
    }

    /// A failed operation on the file at `path`.
    pub fn io(path: &std::path::Path, error: std::io::Error) -> Self {
        let code = match error.kind() {
            std::io::ErrorKind::NotFound => Code::NotFound,
            std::io::ErrorKind::PermissionDenied => Code::PermissionDenied,
            std::io::ErrorKind::UnexpectedEof => Code::DataLoss,
            _ => Code::FailedPrecondition,
        };
        Self::new(code, format!("{}: {error}", path.display()))
    }

    pub fn code(&self) -> Code {
        self.0.0
    }

    pub fn message(&self) -> &str {
        &self.0.1
    }

    /// Puts the place where the error arose in front of its message.
    #[cold]
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self::new(self.code(), format!("{place}: {}", self.message()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}: {}", self.code(), self.message())
    }
}

impl std::error::Error for Error {}

/// Makes an [`Error`]: `error!(NotFound, "no signature {key:?}")`.
#[macro_export]
macro_rules! error {
    ($code:ident, $($message:tt)+) => {
        $crate::Error::new($crate::Code::$code, format!($($message)+))
    };
}

/// Returns an [`Error`]. Without a code, it is `InvalidArgument`.
#[macro_export]
macro_rules! bail {
    ($code:ident, $($message:tt)+) => { return Err($crate::error!($code, $($message)+)) };
    ($($message:tt)+) => { $crate::bail!(InvalidArgument, $($message)+) };
}

/// Calls [`bail!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            $crate::bail!($($error)+)
        }
    };
}
