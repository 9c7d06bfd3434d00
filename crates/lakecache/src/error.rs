//! The one error type of the crate. A fault inside the cache never becomes one: it is a counted miss.

use std::fmt;
use std::sync::Arc;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a caller that acts on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The object, or its bucket, does not exist.
    NotFound,
    /// The origin refused access.
    PermissionDenied,
    /// The object was overwritten during a read or since it was opened. Reading it afresh works.
    VersionChanged,
    /// The range lies outside the object.
    InvalidRange,
    /// The origin did not answer, or answered with a fault that may pass. The cache retries these.
    Unavailable,
    /// The origin answered with any other failure.
    Origin,
    /// A setting has an unknown name or a bad value.
    InvalidSetting,
    /// A cache directory cannot be used.
    Directory,
    /// The call does not apply here, or not in this state.
    Unsupported,
}

/// An error that says what failed and on which object, path or setting. Cloning it is cheap, since
/// every reader that waited for a fetch gets its failure.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    is_throttling: bool,
    message: Arc<str>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error whose whole text is `message`.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, is_throttling: false, message: message.into().into(), source: None }
    }

    /// Attaches the cause, which [`source`](std::error::Error::source) gives back for downcasting.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.source = Some(source.into().into());
        self
    }

    /// Marks an [`Unavailable`](ErrorKind::Unavailable) error as the origin's request to slow down, or not.
    /// The cache then retries for `origin_throttle_seconds`.
    #[must_use]
    pub fn with_throttling(self, is_throttling: bool) -> Self {
        Self { is_throttling, ..self }
    }

    /// Whether the origin asked for fewer requests.
    pub fn is_throttling(&self) -> bool {
        self.is_throttling
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
