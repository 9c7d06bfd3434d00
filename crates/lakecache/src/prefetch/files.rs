//! The files that the prefetcher is following, within a limit on their memory.
//!
//! Every read looks its file up here, so a lookup takes only a shared lock. Eviction is by second chance.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;

use crate::VersionKey;

/// Outside the memory tier, since prefetch works with that turned off.
const MAX_BYTES: u64 = 32 << 20;

/// The charge for a file until its layout is known.
const ENTRY_BYTES: u64 = 512;

pub(super) struct Files<T, K = VersionKey>(RwLock<Table<T, K>>);

struct Table<T, K> {
    entries: HashMap<K, Entry<T>>,
    /// The keys of `entries`, next to be evicted first.
    order: VecDeque<K>,
    bytes: u64,
}

struct Entry<T> {
    file: Arc<T>,
    bytes: u64,
    used: AtomicBool,
}

impl<T, K> Default for Files<T, K> {
    fn default() -> Self {
        Self(RwLock::new(Table { entries: HashMap::new(), order: VecDeque::new(), bytes: 0 }))
    }
}

impl<T, K: Copy + Eq + Hash> Files<T, K> {
    pub fn get(&self, key: K) -> Option<Arc<T>> {
        let table = self.0.read();
        let entry = table.entries.get(&key)?;
        if !entry.used.load(Relaxed) {
            entry.used.store(true, Relaxed);
        }
        Some(entry.file.clone())
    }

    /// The file, and whether it is new.
    pub fn get_or_insert(&self, key: K, new: impl FnOnce() -> T) -> (Arc<T>, bool) {
        let mut table = self.0.write();
        if let Some(entry) = table.entries.get(&key) {
            return (entry.file.clone(), false);
        }
        let file = Arc::new(new());
        table.entries.insert(key, Entry { file: file.clone(), bytes: 0, used: true.into() });
        table.order.push_back(key);
        table.charge(key, ENTRY_BYTES);
        (file, true)
    }

    pub fn add_weight(&self, key: K, bytes: u64) {
        self.0.write().charge(key, bytes);
    }

    pub fn remove(&self, key: K) {
        let mut table = self.0.write();
        // Search from the back, since the file was added recently.
        if let Some(position) = table.order.iter().rposition(|other| *other == key) {
            table.order.remove(position);
            table.bytes -= table.entries.remove(&key).map_or(0, |entry| entry.bytes);
        }
    }
}

impl<T, K: Copy + Eq + Hash> Table<T, K> {
    /// Adds to a file's bytes, and evicts others to make room.
    fn charge(&mut self, key: K, bytes: u64) {
        let Some(entry) = self.entries.get_mut(&key) else { return };
        entry.bytes += bytes;
        self.bytes += bytes;
        while self.bytes > MAX_BYTES
            && self.order.len() > 1
            && let Some(oldest) = self.order.pop_front()
        {
            if oldest == key || self.entries[&oldest].used.swap(false, Relaxed) {
                self.order.push_back(oldest);
            } else {
                self.bytes -= self.entries.remove(&oldest).map_or(0, |entry| entry.bytes);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_keeps_to_its_limit_and_keeps_the_file_in_use() {
        let files = Files::<(), u32>::default();
        files.get_or_insert(0, || ());
        for key in 1..100 {
            files.get_or_insert(key, || ());
            files.add_weight(key, MAX_BYTES / 10);
            files.get_or_insert(0, || ());
            assert!(files.get(0).is_some() && files.0.read().bytes <= MAX_BYTES);
        }
        assert!(files.get(99).is_some() && files.get(80).is_none());
        (0..100).for_each(|key| files.remove(key));
        assert_eq!(files.0.read().bytes, 0);
    }
}
