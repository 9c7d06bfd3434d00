//! A cache directory: its lock, and the names of our files in it.
//!
//! Only regular files with exactly these names are ever opened, changed or removed, and links are not
//! followed. The lock is on the directory itself, so deleting a file cannot lift it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::slot::{Class, SEGMENTS_PER_CLASS, Segment};
use crate::host::{self, Capacity, File, FileStatus, Folder};

/// A cache that was just dropped may still hold the lock, so a taken lock is tried again this often.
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
    pub fn text(self) -> String {
        match self {
            Self::Index => "lakecache.index".into(),
            Self::Scratch => "lakecache.index.new".into(),
            Self::Segment(Segment { class, number }) => {
                format!("lakecache-{}-{number}.segment", class.capacity())
            }
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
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
    folder: Folder,
}

impl Directory {
    /// Creates and locks it. The error is `WouldBlock` if another cache holds it.
    pub fn open(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let directory = Self { folder: Folder::new(&path), path };
        directory.lock()?;
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Locks the directory at the path, which may be a new one after a disk was replaced.
    pub fn lock(&self) -> io::Result<()> {
        for _ in 0..LOCK_ATTEMPTS {
            match self.folder.try_lock() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => host::sleep(LOCK_PAUSE),
                locked => return locked,
            }
        }
        Err(io::ErrorKind::WouldBlock.into())
    }

    pub fn unlock(&self) {
        self.folder.unlock();
    }

    /// Fails if we may not create files here, or if something that is not ours has one of our names.
    pub fn check_usable(&self) -> io::Result<()> {
        self.folder.check_access()?;
        match self.entries()?.into_iter().find(|(_, status)| !status.is_file) {
            Some((name, _)) => Err(io::Error::other(format!("{} is not a regular file", name.text()))),
            None => Ok(()),
        }
    }

    fn entries(&self) -> io::Result<Vec<(FileName, FileStatus)>> {
        let mut entries = Vec::new();
        for name in self.folder.names()?.iter().filter_map(|text| FileName::parse(text)) {
            entries.extend(existing(self.folder.status(&name.text()))?.map(|status| (name, status)));
        }
        Ok(entries)
    }

    pub fn files(&self) -> io::Result<Vec<(FileName, FileStatus)>> {
        Ok(self.entries()?.into_iter().filter(|(_, status)| status.is_file).collect())
    }

    /// What the file system says that our files take.
    pub fn allocated_bytes(&self) -> io::Result<u64> {
        Ok(self.files()?.iter().map(|(_, status)| status.allocated_bytes).sum())
    }

    pub fn file_system(&self) -> io::Result<u64> {
        self.folder.file_system()
    }

    pub fn capacity(&self) -> io::Result<Capacity> {
        self.folder.capacity()
    }

    pub fn open_file(&self, name: FileName) -> io::Result<Option<File>> {
        existing(self.folder.open(&name.text(), false))
    }

    /// Creates an empty file, in place of any that we left under that name.
    pub fn create_file(&self, name: FileName) -> io::Result<File> {
        self.remove_file(name)?;
        self.folder.open(&name.text(), true)
    }

    pub fn remove_file(&self, name: FileName) -> io::Result<()> {
        let name = name.text();
        match existing(self.folder.status(&name))? {
            Some(status) if status.is_file => existing(self.folder.remove(&name)).map(drop),
            _ => Ok(()),
        }
    }

    pub fn rename(&self, from: FileName, to: FileName) -> io::Result<()> {
        self.folder.rename(&from.text(), &to.text())
    }

    /// Makes renames and removals durable.
    pub fn sync(&self) -> io::Result<()> {
        self.folder.sync()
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
