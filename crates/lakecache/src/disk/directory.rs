//! A cache directory: its lock, and the names of our files in it.
//!
//! Only regular files with exactly these names are ever opened, changed or removed, and links are not
//! followed. The lock is on the directory itself, so deleting a file cannot lift it.

use std::fs::{self, File, Metadata, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;

use super::slot::{Class, SEGMENTS_PER_CLASS, Segment};

/// A cache that was just dropped may still be letting go, so a taken lock is tried again this often.
const LOCK_ATTEMPTS: u32 = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(25);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FileName {
    Index,
    /// A snapshot that is being written, or a probe.
    Scratch,
    Segment(Segment),
}

impl FileName {
    fn text(self) -> String {
        match self {
            Self::Index => "lakecache.index".into(),
            Self::Scratch => "lakecache.index.new".into(),
            Self::Segment(Segment { class, number }) => {
                format!("lakecache-{}-{number}.segment", class.capacity())
            }
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let segment = || {
            let (capacity, number) =
                text.strip_prefix("lakecache-")?.strip_suffix(".segment")?.split_once('-')?;
            let class = Class::all().find(|class| capacity.parse() == Ok(class.capacity()))?;
            let number = number.parse().ok().filter(|&number| number < SEGMENTS_PER_CLASS as u32)?;
            Some(Self::Segment(Segment { class, number }))
        };
        [Self::Index, Self::Scratch].into_iter().chain(segment()).find(|name| name.text() == text)
    }
}

pub(super) struct Directory {
    path: PathBuf,
    lock: Mutex<Option<File>>,
}

impl Directory {
    /// Creates and locks it. The error is `WouldBlock` if another cache holds it.
    pub fn open(path: &Path) -> io::Result<Self> {
        let directory = Self { path: std::path::absolute(path)?, lock: Mutex::new(None) };
        directory.lock()?;
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Locks whatever the path leads to now, which after a disk's return may be a new directory.
    pub fn lock(&self) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        let (handle, mut held) = (File::open(&self.path)?, self.lock.lock());
        let identity = |file: &File| file.metadata().map(|found| (found.dev(), found.ino()));
        if held.as_ref().and_then(|held| identity(held).ok()) == Some(identity(&handle)?) {
            return Ok(());
        }
        for _ in 0..LOCK_ATTEMPTS {
            match handle.try_lock() {
                Ok(()) => {
                    *held = Some(handle);
                    return Ok(());
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Err(io::ErrorKind::WouldBlock.into())
    }

    /// Closing the handle would not do: a child process that is just starting shares it.
    pub fn unlock(&self) {
        if let Some(handle) = self.lock.lock().take() {
            let _ = handle.unlock();
        }
    }

    /// Fails if we may not create files here, or if something that is not ours has one of our names.
    pub fn check_usable(&self) -> io::Result<()> {
        rustix::fs::access(&self.path, rustix::fs::Access::WRITE_OK | rustix::fs::Access::EXEC_OK)?;
        match self.entries()?.into_iter().find(|(_, found)| !found.is_file()) {
            Some((name, _)) => Err(io::Error::other(format!("{} is not a regular file", name.text()))),
            None => Ok(()),
        }
    }

    fn entries(&self) -> io::Result<Vec<(FileName, Metadata)>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if let Some(name) = entry.file_name().to_str().and_then(FileName::parse) {
                entries.extend(existing(entry.metadata())?.map(|found| (name, found)));
            }
        }
        Ok(entries)
    }

    /// Our files.
    pub fn files(&self) -> io::Result<Vec<(FileName, Metadata)>> {
        Ok(self.entries()?.into_iter().filter(|(_, found)| found.is_file()).collect())
    }

    /// What the file system says that our files take.
    pub fn allocated_bytes(&self) -> io::Result<u64> {
        Ok(self.files()?.iter().map(|(_, found)| found.blocks() * 512).sum())
    }

    fn options() -> OpenOptions {
        let mut options = OpenOptions::new();
        options.read(true).write(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        options
    }

    pub fn open_file(&self, name: FileName) -> io::Result<Option<File>> {
        existing(Self::options().open(self.path.join(name.text())))
    }

    /// Creates an empty file, in place of any that we left under that name.
    pub fn create_file(&self, name: FileName) -> io::Result<File> {
        self.remove_file(name)?;
        Self::options().create_new(true).open(self.path.join(name.text()))
    }

    pub fn remove_file(&self, name: FileName) -> io::Result<()> {
        let path = self.path.join(name.text());
        match existing(fs::symlink_metadata(&path))? {
            Some(found) if found.is_file() => existing(fs::remove_file(path)).map(drop),
            _ => Ok(()),
        }
    }

    pub fn rename(&self, from: FileName, to: FileName) -> io::Result<()> {
        fs::rename(self.path.join(from.text()), self.path.join(to.text()))
    }

    /// Makes renames and removals durable.
    pub fn sync(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.unlock();
    }
}

fn existing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
