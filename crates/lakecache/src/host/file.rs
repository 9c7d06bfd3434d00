//! An open file. The calls that only Linux has are in `system`.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

/// What the file system says of a file.
#[derive(Debug, Clone, Copy)]
pub struct Found {
    pub length: u64,
    pub allocated_bytes: u64,
    /// False for a link, a directory or a device.
    pub is_file: bool,
    /// False once an open file has been deleted.
    pub has_name: bool,
}

impl From<Metadata> for Found {
    fn from(found: Metadata) -> Self {
        let (is_file, has_name) = (found.is_file(), found.nlink() > 0);
        Self { length: found.len(), allocated_bytes: found.blocks() * 512, is_file, has_name }
    }
}

pub struct File(pub(super) fs::File);

impl File {
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.0.read_exact_at(buffer, offset)
    }

    pub fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.0.write_all_at(bytes, offset)
    }

    pub fn set_len(&self, length: u64) -> io::Result<()> {
        self.0.set_len(length)
    }

    /// After a failure the unwritten pages count as clean, so a second call proves nothing.
    pub fn sync_data(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    pub fn status(&self) -> io::Result<Found> {
        self.0.metadata().map(Found::from)
    }
}
