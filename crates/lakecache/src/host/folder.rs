//! A directory, its lock and its file system. Links in it are not followed.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::Access;
use rustix::io::{Errno, retry_on_intr};

use super::file::{File, FileStatus};

/// The size and usage of a file system.
#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    pub block_bytes: u64,
    pub total_bytes: u64,
    pub used_bytes: u64,
    /// Without what only root may use.
    pub available_bytes: u64,
}

pub struct Folder {
    path: PathBuf,
    lock: Mutex<Option<fs::File>>,
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), lock: Mutex::new(None) }
    }

    /// Creates and locks whatever the path leads to now. The error is `WouldBlock` if another holds it.
    pub fn try_lock(&self) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        let handle = fs::File::open(&self.path)?;
        let mut held = self.lock.lock();
        let identity = |file: &fs::File| file.metadata().map(|status| (status.dev(), status.ino()));
        if held.as_ref().and_then(|held| identity(held).ok()) != Some(identity(&handle)?) {
            handle.try_lock()?;
            *held = Some(handle);
        }
        Ok(())
    }

    /// Unlocks explicitly, because a child process that was just forked shares the handle and its lock.
    pub fn unlock(&self) {
        if let Some(handle) = self.lock.lock().take() {
            let _ = handle.unlock();
        }
    }

    /// Fails if we may not create files here.
    pub fn check_access(&self) -> io::Result<()> {
        Ok(rustix::fs::access(&self.path, Access::WRITE_OK | Access::EXEC_OK)?)
    }

    /// The names of the directory's entries, without those that are not UTF-8.
    pub fn names(&self) -> io::Result<Vec<String>> {
        let names = fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().into_string().ok()));
        names.filter_map(Result::transpose).collect()
    }

    pub fn status(&self, name: &str) -> io::Result<FileStatus> {
        fs::symlink_metadata(self.path.join(name)).map(FileStatus::from)
    }

    /// With `create`, the name must be free.
    pub fn open(&self, name: &str, create: bool) -> io::Result<File> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create_new(create).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        options.open(self.path.join(name)).map(File)
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    /// Makes renames and removals durable, unless the file system has no such call for a directory.
    pub fn sync(&self) -> io::Result<()> {
        match fs::File::open(&self.path)?.sync_all() {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => Ok(()),
            synced => synced,
        }
    }

    /// Equal for the directories of one file system.
    pub fn file_system(&self) -> io::Result<u64> {
        Ok(self.path.metadata()?.dev())
    }

    pub fn capacity(&self) -> io::Result<Capacity> {
        let status = retry_on_intr(|| rustix::fs::statvfs(&self.path))?;
        let bytes = |blocks: u64| blocks.saturating_mul(status.f_frsize);
        Ok(Capacity {
            block_bytes: status.f_frsize,
            total_bytes: bytes(status.f_blocks),
            used_bytes: bytes(status.f_blocks.saturating_sub(status.f_bfree)),
            available_bytes: bytes(status.f_bavail),
        })
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_directory_that_cannot_be_synced_counts_as_synced() {
    let refusal = fs::File::open("/proc").unwrap().sync_all().unwrap_err();
    assert_eq!(refusal.raw_os_error(), Some(libc::EINVAL));
    Folder::new(Path::new("/proc")).sync().unwrap();
}
