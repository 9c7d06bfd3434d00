//! One shard of the memory tier: an index, an LRU order, and the hits not yet reported to the disk tier.
//!
//! A hit only updates its entry's timestamp, since relinking a list would move cache lines between cores.
//! Entries are requeued lazily: one that reaches the cold end with a newer timestamp is moved back.
//! So the first entry whose two timestamps agree is exactly the least recently used.

use std::any::{Any, TypeId};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashTable;

use crate::usage::{Access, Pass, Usage};
use crate::version::{BlockKey, Version, VersionKey, mix};

/// Past this many unreported hits in a shard, further ones only count in memory.
const MAX_TOUCHES: usize = 1 << 14;

thread_local! {
    /// The last stamp that this thread gave. It carries the order of hits from shard to shard.
    static THREAD_TICK: Cell<u64> = const { Cell::new(0) };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Key {
    Block(BlockKey),
    Derived(VersionKey, TypeId, u64),
}

impl Key {
    pub fn bits(&self) -> u64 {
        match self {
            Self::Block(block) => block.bits(),
            Self::Derived(version, _, index) => mix(!version.bits(), *index),
        }
    }
}

pub(super) enum Value {
    Block(Bytes),
    Derived(Arc<dyn Any + Send + Sync>),
}

pub(super) struct Entry {
    pub key: Key,
    pub value: Value,
    version: Arc<Version>,
    /// When it was last used, comparable across shards.
    stamp: u64,
    /// The stamp that it is queued under.
    queued: u64,
    usage: Usage,
    /// Whether it was hit since the disk tier last asked.
    unreported: bool,
}

impl Entry {
    pub fn new(key: Key, version: Arc<Version>, value: Value, pass: Pass) -> Self {
        Self { key, value, version, stamp: 0, queued: 0, usage: Usage::new(pass), unreported: false }
    }

    fn take_touch(&mut self) -> Option<Touch> {
        let (Key::Block(block), true) = (self.key, std::mem::take(&mut self.unreported)) else { return None };
        let usage = self.usage;
        self.usage.repeated = false;
        Some(Touch { stamp: self.stamp, block, usage })
    }
}

pub(super) struct Touch {
    pub stamp: u64,
    pub block: BlockKey,
    pub usage: Usage,
}

/// Laid out so that a hit writes one cache line, which the lock before it shares.
#[derive(Default)]
#[repr(C)]
pub(super) struct Shard {
    clock: Clock,
    index: HashTable<Box<Entry>>,
    reports_touches: bool,
    unreported: Vec<Key>,
    /// Each entry's hash, by the stamp that it is queued under. No two in a shard are equal.
    queue: BTreeMap<u64, u64>,
    /// The unreported hits of entries that have since been removed.
    touches_of_removed: Vec<Touch>,
}

#[derive(Default)]
struct Clock(u64);

impl Clock {
    fn stamp(&mut self, now: u64) -> u64 {
        self.0 = self.0.max(now).max(THREAD_TICK.get()) + 1;
        THREAD_TICK.set(self.0);
        self.0
    }
}

impl Shard {
    pub fn new(reports_touches: bool) -> Self {
        Self { reports_touches, ..Self::default() }
    }

    pub fn find(&self, key: &Key) -> Option<&Entry> {
        self.index.find(key.bits(), |entry| entry.key == *key).map(Box::as_ref)
    }

    /// Adds an entry whose key is not here, and returns its stamp.
    pub fn insert(&mut self, entry: Entry, now: u64) -> u64 {
        let bits = entry.key.bits();
        let stamp = self.clock.stamp(now);
        let entry = Box::new(Entry { stamp, queued: stamp, ..entry });
        self.index.insert_unique(bits, entry, |entry| entry.key.bits());
        self.queue.insert(stamp, bits);
        stamp
    }

    /// Makes an entry the most recently used.
    pub fn refresh(&mut self, key: &Key, now: u64) -> Option<&Entry> {
        let entry = self.index.find_mut(key.bits(), |entry| entry.key == *key)?;
        entry.stamp = self.clock.stamp(now);
        Some(entry)
    }

    /// Records a read of a block.
    #[inline]
    pub fn record(&mut self, key: &Key, range: Range<u32>, now: u64) -> Option<(&Entry, Access)> {
        let entry = self.index.find_mut(key.bits(), |entry| entry.key == *key)?;
        entry.stamp = self.clock.stamp(now);
        if !entry.unreported && self.reports_touches && self.unreported.len() < MAX_TOUCHES {
            entry.unreported = true;
            self.unreported.push(entry.key);
        }
        let access = entry.usage.record(range);
        Some((entry, access))
    }

    /// The caller drops the entry, after unlocking: freeing a large buffer is slow.
    pub fn remove(&mut self, key: &Key) -> Option<Entry> {
        self.take(key.bits(), |entry| entry.key == *key)
    }

    fn take(&mut self, bits: u64, matches: impl Fn(&Entry) -> bool) -> Option<Entry> {
        let mut entry = *self.index.find_entry(bits, |entry| matches(entry)).ok()?.remove().0;
        self.queue.remove(&entry.queued);
        self.touches_of_removed.extend(entry.take_touch());
        Some(entry)
    }

    /// The stamp and hash of the least recently used entry.
    fn coldest(&mut self) -> Option<(u64, u64)> {
        loop {
            let (&queued, &bits) = self.queue.first_key_value()?;
            let entry = self.index.find_mut(bits, |entry| entry.queued == queued)?;
            if entry.stamp == queued {
                return Some((queued, bits));
            }
            entry.queued = entry.stamp;
            self.queue.pop_first();
            self.queue.insert(entry.queued, bits);
        }
    }

    pub fn coldest_stamp(&mut self) -> Option<u64> {
        self.coldest().map(|(stamp, _)| stamp)
    }

    pub fn evict(&mut self) -> Option<Entry> {
        let (stamp, bits) = self.coldest()?;
        self.take(bits, |entry| entry.queued == stamp)
    }

    pub fn remove_where(&mut self, selected: impl Fn(&Version) -> bool) -> Vec<Entry> {
        let keys = self.index.iter().filter(|entry| selected(&entry.version)).map(|entry| entry.key);
        keys.collect::<Vec<_>>().iter().filter_map(|key| self.remove(key)).collect()
    }

    /// Each block's stamp, version and number.
    pub fn blocks(&self) -> Vec<(u64, Arc<Version>, u32)> {
        let block = |entry: &Entry| match entry.key {
            Key::Block(block) => Some((entry.stamp, entry.version.clone(), block.number)),
            Key::Derived(..) => None,
        };
        self.index.iter().filter_map(|entry| block(entry)).collect()
    }

    pub fn drain_touches(&mut self, touches: &mut Vec<Touch>) {
        touches.append(&mut self.touches_of_removed);
        while let Some(key) = self.unreported.pop() {
            let entry = self.index.find_mut(key.bits(), |entry| entry.key == key);
            touches.extend(entry.and_then(|entry| entry.take_touch()));
        }
    }
}
