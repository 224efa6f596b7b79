//! One error type for the whole project: a TensorFlow status code and a message.

use std::fmt::{self, Display};
use std::io;

/// TensorFlow's status codes, with its numbering.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Code {
    Cancelled = 1,
    Unknown = 2,
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    NotFound = 5,
    AlreadyExists = 6,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    FailedPrecondition = 9,
    Aborted = 10,
    OutOfRange = 11,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
    DataLoss = 15,
    Unauthenticated = 16,
}

impl Code {
    /// The code with this number. Any other number, that of success too, gives `Unknown`.
    pub fn from_number(number: impl Into<i64>) -> Self {
        use Code::*;
        #[rustfmt::skip]
        let codes = [
            Cancelled, InvalidArgument, DeadlineExceeded, NotFound, AlreadyExists, PermissionDenied, ResourceExhausted,
            FailedPrecondition, Aborted, OutOfRange, Unimplemented, Internal, Unavailable, DataLoss, Unauthenticated,
        ];
        let number = number.into();
        codes.into_iter().find(|&code| code as i64 == number).unwrap_or(Unknown)
    }
}

/// A failure. The code is the contract; the message names the cause.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<(Code, String)>);

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error with this code and message.
    #[cold]
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self(Box::new((code, message.into())))
    }

    /// The status code.
    pub fn code(&self) -> Code {
        self.0.0
    }

    /// What went wrong, outermost context first.
    pub fn message(&self) -> &str {
        &self.0.1
    }

    /// The same error, saying where it happened.
    #[cold]
    pub fn context(self, place: impl Display) -> Self {
        Self::new(self.code(), format!("{place}: {}", self.message()))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}: {}", self.code(), self.message())
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind as Kind;
        let code = match error.kind() {
            Kind::NotFound => Code::NotFound,
            Kind::AlreadyExists => Code::AlreadyExists,
            Kind::PermissionDenied => Code::PermissionDenied,
            Kind::StorageFull | Kind::OutOfMemory => Code::ResourceExhausted,
            Kind::UnexpectedEof | Kind::InvalidData => Code::DataLoss,
            Kind::TimedOut => Code::DeadlineExceeded,
            _ => Code::Unknown,
        };
        Self::new(code, error.to_string())
    }
}

/// Adds a place to the error of a [`Result`].
pub trait Context<T> {
    /// Prefixes the error, if there is one, with what `place` returns.
    fn context<D: Display>(self, place: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context<D: Display>(self, place: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| error.into().context(place()))
    }
}

/// Makes an [`Error`]: `error!(NotFound, "no signature {key}")`.
#[macro_export]
macro_rules! error {
    ($code:ident, $($message:tt)+) => {
        $crate::Error::new($crate::Code::$code, format!($($message)+))
    };
}

/// Returns an [`Error`]: `bail!(NotFound, "no signature {key}")`.
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+).into())
    };
}

/// Returns an `InvalidArgument` error unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => $crate::bail!(InvalidArgument, $($message)+),
        }
    };
}
