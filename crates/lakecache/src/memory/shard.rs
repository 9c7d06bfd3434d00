//! One shard of the memory tier: an index, an LRU order, and the hits that the disk tier has yet to hear of.

use std::any::{Any, TypeId};
use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashTable;

use crate::policy::{EntryId, Order, Standing, Weighted};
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
    usage: Usage,
    /// Whether it was hit since the disk tier last asked.
    unreported: bool,
}

impl Entry {
    pub fn new(key: Key, version: Arc<Version>, value: Value, pass: Pass) -> Self {
        Self { key, value, version, stamp: 0, usage: Usage::new(pass), unreported: false }
    }

    fn take_touch(&mut self) -> Option<Touch> {
        let (Key::Block(block), true) = (self.key, std::mem::take(&mut self.unreported)) else { return None };
        let usage = self.usage;
        self.usage.repeated = false;
        Some(Touch { stamp: self.stamp, block, usage })
    }
}

/// The ledger does the weighing, since a buffer can outlive its entry.
impl Weighted for Entry {
    fn weight(&self) -> u64 {
        1
    }
}

pub(super) struct Touch {
    pub stamp: u64,
    pub block: BlockKey,
    pub usage: Usage,
}

pub(super) struct Shard {
    index: HashTable<EntryId>,
    order: Order<Entry>,
    tick: u64,
    reports_touches: bool,
    unreported: Vec<Key>,
    /// The unreported hits of entries that have since been removed.
    orphans: Vec<Touch>,
}

impl Shard {
    pub fn new(reports_touches: bool) -> Self {
        let (index, order) = (HashTable::new(), Order::new());
        Self { index, order, tick: 0, reports_touches, unreported: Vec::new(), orphans: Vec::new() }
    }

    pub fn find(&self, key: &Key) -> Option<EntryId> {
        self.index.find(key.bits(), |&id| self.order[id].key == *key).copied()
    }

    pub fn entry(&self, id: EntryId) -> &Entry {
        &self.order[id]
    }

    /// Returns the entry's stamp.
    pub fn insert(&mut self, entry: Entry, now: u64) -> u64 {
        let bits = entry.key.bits();
        let id = self.order.insert(entry);
        self.index.insert_unique(bits, id, |&id| self.order[id].key.bits());
        self.refresh(id, now);
        self.tick
    }

    /// Makes an entry the most recently used.
    pub fn refresh(&mut self, id: EntryId, now: u64) {
        self.tick = self.tick.max(now).max(THREAD_TICK.get()) + 1;
        THREAD_TICK.set(self.tick);
        self.order[id].stamp = self.tick;
        self.order.touch(id, false);
    }

    /// Records a read of a block.
    pub fn record(&mut self, id: EntryId, range: Range<u32>, now: u64) -> Access {
        self.refresh(id, now);
        let entry = &mut self.order[id];
        if !entry.unreported && self.reports_touches && self.unreported.len() < MAX_TOUCHES {
            entry.unreported = true;
            self.unreported.push(entry.key);
        }
        entry.usage.record(range)
    }

    /// The caller drops the entry, after unlocking: freeing a large buffer is slow.
    pub fn remove(&mut self, id: EntryId) -> Entry {
        let mut entry = self.order.remove(id);
        if let Ok(cell) = self.index.find_entry(entry.key.bits(), |&other| other == id) {
            cell.remove();
        }
        self.orphans.extend(entry.take_touch());
        entry
    }

    pub fn coldest_stamp(&self) -> Option<u64> {
        self.order.victim().map(|id| self.order[id].stamp)
    }

    pub fn evict(&mut self) -> Option<Entry> {
        self.order.victim().map(|id| self.remove(id))
    }

    pub fn remove_where(&mut self, doomed: impl Fn(&Version) -> bool) -> Vec<Entry> {
        let ids = self.order.coldest_first(Standing::Probation);
        let ids: Vec<_> = ids.filter(|&id| doomed(&self.order[id].version)).collect();
        ids.into_iter().map(|id| self.remove(id)).collect()
    }

    /// Each block's stamp, version and number.
    pub fn blocks(&self) -> Vec<(u64, Arc<Version>, u32)> {
        let block = |entry: &Entry| match entry.key {
            Key::Block(block) => Some((entry.stamp, entry.version.clone(), block.number)),
            Key::Derived(..) => None,
        };
        self.order.coldest_first(Standing::Probation).filter_map(|id| block(&self.order[id])).collect()
    }

    pub fn drain_touches(&mut self, touches: &mut Vec<Touch>) {
        touches.append(&mut self.orphans);
        while let Some(key) = self.unreported.pop() {
            touches.extend(self.find(&key).and_then(|id| self.order[id].take_touch()));
        }
    }
}
