//! Opening a cache directory at the start, and the errors that stop a start.

use std::fmt::Display;
use std::io;
use std::path::Path;

use super::directory::Directory;
use super::log::{FORMAT, stored_format};
use crate::error::{Error, ErrorKind, Result};

/// Gives the locked directory and its file system, or `None` if the tier runs without it.
pub(super) fn open_directory(path: &Path) -> Result<Option<(Directory, u64)>> {
    let open = || {
        let directory = Directory::open(path)?;
        directory.check_usable()?;
        if let Some(format) = stored_format(&directory).filter(|&format| format > FORMAT) {
            tracing::warn!(
                directory = %path.display(),
                "running without this cache directory: a newer lakecache wrote it, in format {format}; \
                 upgrade, or empty the directory"
            );
            return Ok(None);
        }
        directory.file_system().map(|file_system| Some((directory, file_system)))
    };
    open().or_else(|error| match error.kind() {
        io::ErrorKind::WouldBlock => {
            Err(unusable(path, "another cache is using it; stop that one, or choose another directory"))
        }
        _ if error.raw_os_error() == Some(libc::EIO) => {
            tracing::warn!(directory = %path.display(), %error, "running without this cache directory");
            Ok(None)
        }
        _ => Err(unusable(path, error)),
    })
}

pub(super) fn unusable(path: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::Directory, format!("cannot use the cache directory {}: {cause}", path.display()))
}
