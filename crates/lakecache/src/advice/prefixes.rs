//! Finds the busiest prefixes with the Space-Saving algorithm. A new prefix replaces the least busy one and
//! inherits its count. So a prefix with more than `1 / TRACKED` of the traffic is never dropped.

use std::sync::Arc;
use std::time::Duration;

use crate::version::{ObjectName, bucket_of};

pub(super) const HALF_LIFE: Duration = Duration::from_secs(600);
const TRACKED: usize = 128;
const SHOWN: usize = 20;
const MAX_DEPTH: usize = 4;
const MAX_LENGTH: usize = 256;

/// Recent reads under one prefix. The figures are estimates, and halve every ten minutes.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct PrefixTraffic {
    /// `bucket/folder/`.
    pub prefix: String,
    /// How much was read.
    pub bytes: u64,
    /// The part of that which the cache served.
    pub hit_bytes: u64,
    /// Of all recent bytes, from 0 to 1.
    pub share: f64,
}

struct Entry {
    store: Arc<str>,
    folder: Box<str>,
    bytes: u64,
    hit_bytes: u64,
    /// The count of the entry that it replaced, which bounds its traffic from before it was tracked.
    inherited: u64,
}

#[derive(Default)]
pub(super) struct Prefixes {
    /// A hit moves an entry halfway to the front, so that the search for a busy one is short.
    entries: Vec<Entry>,
    total: u64,
}

/// The key's folder, cut above any `column=value` partition or `_delta_log`, so that a table counts as one.
pub(crate) fn report_prefix(key: &str) -> &str {
    let mut end = 0;
    for part in key.split_inclusive('/').take(MAX_DEPTH) {
        if !part.ends_with('/')
            || part.contains('=')
            || is_table_metadata(part)
            || end + part.len() > MAX_LENGTH
        {
            break;
        }
        end += part.len();
    }
    &key[..end]
}

fn is_table_metadata(folder: &str) -> bool {
    matches!(folder, "_delta_log/" | ".hoodie/")
}

impl Prefixes {
    pub fn add(&mut self, name: &ObjectName, bytes: u64, hit: bool) {
        let folder = report_prefix(&name.key);
        let found =
            self.entries.iter().position(|entry| *entry.folder == *folder && entry.store == name.store);
        let index = found.unwrap_or_else(|| {
            let inherited = self.make_room();
            let store = name.store.clone();
            let folder = folder.into();
            self.entries.push(Entry { store, folder, bytes: 0, hit_bytes: 0, inherited });
            self.entries.len() - 1
        });
        self.total += bytes;
        self.entries[index].bytes += bytes;
        self.entries[index].hit_bytes += if hit { bytes } else { 0 };
        self.entries.swap(index, index / 2);
    }

    /// Removes the least busy entry if the table is full, and returns its count.
    fn make_room(&mut self) -> u64 {
        if self.entries.len() < TRACKED {
            return 0;
        }
        let (count, index) =
            self.entries.iter().map(|entry| entry.bytes + entry.inherited).zip(0..).min().unwrap_or_default();
        self.entries.swap_remove(index);
        count
    }

    /// Halves the counts. Called once in each half-life.
    pub fn age(&mut self) {
        self.total /= 2;
        self.entries.retain_mut(|entry| {
            entry.bytes /= 2;
            entry.hit_bytes /= 2;
            entry.inherited /= 2;
            entry.bytes > 0
        });
    }

    pub fn busiest(&self) -> Vec<PrefixTraffic> {
        let mut entries: Vec<_> = self.entries.iter().filter(|entry| entry.bytes > 0).collect();
        entries.sort_by_key(|entry| (std::cmp::Reverse(entry.bytes), &entry.folder));
        let traffic = |entry: &Entry| PrefixTraffic {
            prefix: format!("{}/{}", bucket_of(&entry.store), entry.folder),
            bytes: entry.bytes,
            hit_bytes: entry.hit_bytes,
            share: entry.bytes as f64 / self.total as f64,
        };
        entries.into_iter().take(SHOWN).map(traffic).collect()
    }
}
