//! Tells whether a file has changed, without reading it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Differs after a file is written, replaced, removed or given other permissions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct FileStamp {
    inode: u64,
    size: u64,
    /// The time of the last change of any kind, in seconds and nanoseconds. No program can set it.
    changed: (i64, i64),
}

impl FileStamp {
    /// Follows symbolic links, as Kubernetes' secrets need. A missing file has the default stamp.
    pub fn of(path: impl AsRef<Path>) -> Self {
        let Ok(file) = std::fs::metadata(path) else { return Self::default() };
        Self { inode: file.ino(), size: file.size(), changed: (file.ctime(), file.ctime_nsec()) }
    }
}
