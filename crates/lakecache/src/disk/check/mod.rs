//! Verifying a stopped directory: every frame of its index, and every chunk of every block that it names.
//!
//! It opens files for reading only, and shares the directory's lock with other checks but with no cache.

mod blocks;
mod frames;

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::fs::{self, File, Metadata, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::directory::FileName;
use super::index::Index;
use crate::error::{Error, ErrorKind, Result};
use crate::version::VersionKey;

/// What a cache directory holds, and what is wrong with it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct CheckReport {
    /// The stored format, unless the index's header is lost.
    pub format: Option<u32>,
    /// The block size that it was written with, unless the index's header is lost.
    pub block_size: Option<u32>,
    /// What its files take on disk.
    pub allocated_bytes: u64,
    /// What the index names, damaged or not, for each store.
    pub stores: BTreeMap<String, StoredTotals>,
    /// One entry for each file and kind of damage.
    pub damage: Vec<Damage>,
}

/// What a directory stores of one store, or of all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredTotals {
    /// Each version of an object counts.
    pub objects: u64,
    /// The blocks of those.
    pub blocks: u64,
    /// The data in those, without checksums or padding.
    pub bytes: u64,
    /// The part of that which is pinned.
    pub pinned_bytes: u64,
    /// The part of that which cannot be served.
    pub damaged_bytes: u64,
}

/// One kind of damage in one file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// Its name within the directory.
    pub file: String,
    /// What is wrong, and where.
    pub problem: String,
}

impl CheckReport {
    /// The sum over all stores.
    pub fn total(&self) -> StoredTotals {
        self.stores.values().fold(StoredTotals::default(), |sum, store| StoredTotals {
            objects: sum.objects + store.objects,
            blocks: sum.blocks + store.blocks,
            bytes: sum.bytes + store.bytes,
            pinned_bytes: sum.pinned_bytes + store.pinned_bytes,
            damaged_bytes: sum.damaged_bytes + store.damaged_bytes,
        })
    }

    fn report(&mut self, file: FileName, problem: impl Display) {
        self.damage.push(Damage { file: file.text(), problem: problem.to_string() });
    }

    fn store(&mut self, name: &[u8]) -> &mut StoredTotals {
        self.stores.entry(String::from_utf8_lossy(name).into_owned()).or_default()
    }

    /// Counts what `index` names. An object's key must follow from its description, or no read finds it.
    fn count_contents(&mut self, index: &Index, block_size: u32) {
        let mut seen = HashSet::new();
        let mut invalid = 0;
        for id in index.entries() {
            let key = index.key(id).version;
            let description = index.description(id);
            let store = self.store(description.name().store);
            let length = index.entry(id).length();
            store.blocks += 1;
            store.bytes += u64::from(length);
            store.pinned_bytes += if index.is_pinned(id) { length.into() } else { 0 };
            if seen.insert(key) {
                store.objects += 1;
                let described = description.name().to_object_name().zip(description.info());
                let derived = described.map(|(name, info)| VersionKey::new(&name, &info, block_size.into()));
                invalid += u64::from(derived != Some(key));
            }
        }
        if invalid > 0 {
            self.report(FileName::Index, format_args!("{} under a wrong key", counted(invalid, "object")));
        }
    }
}

/// Reads all that a stopped cache directory holds. `progress` gets the bytes checked so far, and in all.
///
/// Damage is part of the result. It is an error if the directory is missing, is in use, has none of a
/// cache's files, has a newer format or may not be read.
pub fn check_directory(path: &Path, progress: impl FnMut(u64, u64)) -> Result<CheckReport> {
    check(path, progress).map_err(|cause| {
        Error::new(ErrorKind::Directory, format!("cannot check {}: {cause}", path.display()))
    })
}

fn check(path: &Path, progress: impl FnMut(u64, u64)) -> io::Result<CheckReport> {
    let lock = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path)?;
    lock.try_lock_shared().map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::other("a cache is using it; stop that first"),
        TryLockError::Error(error) => error,
    })?;
    let mut files = our_files(path)?;
    let mut checked = CheckReport::default();
    if files.is_empty() {
        let index = FileName::Index.text();
        return Err(io::Error::other(format!(
            "it is not a cache directory: it has no {index} and no segment"
        )));
    }
    for (name, _) in files.extract_if(.., |(_, found)| !found.is_file()) {
        checked.report(name, "not a regular file, which stops a start until it is removed");
    }
    checked.allocated_bytes = files.iter().map(|(_, found)| found.blocks() * 512).sum();
    let open = |name: FileName| {
        let open = || File::options().read(true).custom_flags(libc::O_NOFOLLOW).open(path.join(name.text()));
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", name.text()));
        files.iter().any(|(other, _)| *other == name).then(open).transpose().map_err(named)
    };
    match open(FileName::Index)? {
        Some(file) => {
            if let Some((index, block_size)) = frames::read_index(&file, &mut checked)? {
                checked.count_contents(&index, block_size);
                blocks::verify(&index, open, &mut checked, progress)?;
            }
        }
        None if files.iter().any(|(name, _)| matches!(name, FileName::Segment(_))) => {
            checked.report(FileName::Index, "missing, so nothing in the segments can be found");
        }
        // The first run was killed before it renamed its first snapshot into place.
        None => {}
    }
    Ok(checked)
}

fn our_files(path: &Path) -> io::Result<Vec<(FileName, Metadata)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_str().and_then(FileName::parse) {
            files.push((name, entry.metadata()?));
        }
    }
    files.sort_by_key(|(name, _)| name.text());
    Ok(files)
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
