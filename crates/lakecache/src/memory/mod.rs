//! The memory tier: one LRU over blocks and over values derived from them, such as parsed footers.
//!
//! It is sharded for hits, but has one budget and one order: eviction takes the entry with the oldest
//! stamp among the shards' coldest. So an entry may be as large as the whole budget.

mod frames;
mod held;
mod ledger;
mod shard;
#[cfg(target_os = "linux")]
mod splice;
mod system;

use std::any::TypeId;
use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

pub(crate) use self::frames::{BlockBuffer, Frames};
pub use self::held::Held;
pub(crate) use self::ledger::{Charge, Ledger};
use self::shard::{Entry, Key, Shard, Value};
use crate::host::{Mutex, MutexGuard};
use crate::usage::{Access, Pass, Usage};
use crate::version::{BlockKey, Version, VersionKey};

/// What an entry costs beside its value: its node, its index cell, its buffer's header and its
/// share of the version.
const ENTRY_OVERHEAD: u64 = 256;

/// How far an insertion moves the clock past the hits that any shard has had since the last one.
const INSERTION_TICKS: u64 = 1 << 20;

#[repr(align(128))]
struct Padded<T>(T);

pub(crate) struct MemoryTier {
    shards: Box<[Padded<Mutex<Shard>>]>,
    /// A Lamport clock. Insertions move it and hits only read it, so hits share no written cache line.
    clock: Padded<AtomicU64>,
    /// Zero while the tier is off.
    limit: AtomicU64,
    frames: Option<Arc<Frames>>,
    pub ledger: Arc<Ledger>,
}

impl MemoryTier {
    /// With `reports_touches`, hits are remembered until [`take_touches`](Self::take_touches).
    pub fn new(limit: u64, frames: Option<Arc<Frames>>, reports_touches: bool) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let shards = (cores * 4).next_power_of_two().clamp(16, 64);
        Self {
            shards: (0..shards).map(|_| Padded(Mutex::new(Shard::new(reports_touches)))).collect(),
            clock: Padded(AtomicU64::new(0)),
            limit: AtomicU64::new(limit),
            frames,
            ledger: Arc::default(),
        }
    }

    pub fn set_limit(&self, limit: u64) {
        if self.limit.swap(limit, Relaxed) > limit {
            self.make_room(0);
            system::release_free_memory();
        }
    }

    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    pub fn is_enabled(&self) -> bool {
        self.limit.load(Relaxed) > 0
    }

    /// Whether `bytes` more would evict nothing.
    pub fn has_room(&self, bytes: u64) -> bool {
        self.ledger.used() + bytes + ENTRY_OVERHEAD <= self.limit.load(Relaxed)
    }

    /// Room for a block of `length` bytes, which is not charged until it is inserted.
    pub fn buffer(&self, length: usize) -> BlockBuffer {
        BlockBuffer::new(self.frames.as_ref(), length)
    }

    /// See [`Cache::send_without_copy`](crate::Cache::send_without_copy).
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub fn send(&self, socket: BorrowedFd<'_>, slices: &[IoSlice<'_>]) -> Option<io::Result<usize>> {
        #[cfg(target_os = "linux")]
        return splice::send(self.frames.as_ref().filter(|_| self.is_enabled())?, socket, slices);
        #[cfg(not(target_os = "linux"))]
        None
    }

    pub fn contains(&self, block: BlockKey) -> bool {
        let key = Key::Block(block);
        self.is_enabled() && self.shard(&key).find(&key).is_some()
    }

    /// A part of a block, without a copy. With `touch` the read counts as an access.
    #[inline]
    pub fn read(&self, block: BlockKey, range: Range<u32>, touch: bool) -> Option<(Bytes, Access)> {
        if !self.is_enabled() {
            return None;
        }
        let key = Key::Block(block);
        let mut shard = self.shard(&key);
        let (entry, access) = match touch {
            true => shard.record(&key, range.clone(), self.now())?,
            false => (shard.find(&key)?, Access::Continued),
        };
        let Value::Block(data) = &entry.value else { return None };
        Some((data.slice(range.start as usize..range.end as usize), access))
    }

    /// Keeps a block, which must own its whole buffer. Returns it charged to the budget, or `None` if
    /// there is no room.
    pub fn insert(&self, version: &Arc<Version>, number: u32, data: Bytes, pass: Pass) -> Option<Bytes> {
        let charge = self.admit(data.len() as u64)?;
        let data = held::charged(self.in_frame(data), charge);
        self.link(Key::Block(version.block_key(number)), version, Value::Block(data.clone()), pass);
        Some(data)
    }

    pub fn derived<T: Send + Sync + 'static>(
        &self,
        of: VersionKey,
        index: u64,
        touch: bool,
    ) -> Option<Held<T>> {
        let key = Key::Derived(of, TypeId::of::<T>(), index);
        let mut shard = self.shard(&key);
        let entry = if touch { shard.refresh(&key, self.now()) } else { shard.find(&key) }?;
        let Value::Derived(value) = &entry.value else { return None };
        Held::from_any(value.clone())
    }

    /// Keeps a value if `cacheable` and there is room. A value that is not kept is the caller's own memory.
    pub fn keep_derived<T: Send + Sync + 'static>(
        &self,
        (version, index): (&Arc<Version>, u64),
        value: T,
        weight: u64,
        cacheable: bool,
    ) -> Held<T> {
        let Some(charge) = cacheable.then(|| self.admit(weight)).flatten() else {
            return Held::new(value, None);
        };
        let held = Held::new(value, Some(charge));
        let key = Key::Derived(version.key, TypeId::of::<T>(), index);
        self.link(key, version, Value::Derived(held.to_any()), Pass::UNREAD);
        held
    }

    pub fn remove(&self, block: BlockKey) {
        let key = Key::Block(block);
        let mut shard = self.shard(&key);
        let _entry = shard.remove(&key);
        drop(shard);
    }

    /// Removes all entries of the versions that `selected` picks, and returns the blocks with their lengths.
    pub fn remove_where(&self, selected: impl Fn(&Version) -> bool) -> Vec<(BlockKey, u32)> {
        let removed = self.shards.iter().flat_map(|shard| shard.0.lock().remove_where(&selected));
        let block = |entry: Entry| match (entry.key, entry.value) {
            (Key::Block(key), Value::Block(data)) => Some((key, data.len() as u32)),
            _ => None,
        };
        removed.filter_map(block).collect()
    }

    /// Every block, as its version and number.
    pub fn hottest_first(&self) -> Vec<(Arc<Version>, u32)> {
        let mut blocks: Vec<_> = self.shards.iter().flat_map(|shard| shard.0.lock().blocks()).collect();
        blocks.sort_unstable_by_key(|&(stamp, ..)| std::cmp::Reverse(stamp));
        blocks.into_iter().map(|(_, version, number)| (version, number)).collect()
    }

    /// Each version that has blocks here, with their size.
    pub fn bytes_by_version(&self) -> impl Iterator<Item = (Arc<Version>, u64)> {
        let mut versions = HashMap::new();
        for shard in &self.shards {
            let blocks = shard.0.lock().blocks();
            for (_, version, number) in blocks {
                let length = u64::from(version.block_length(number));
                versions.entry(version.key).or_insert((version, 0)).1 += length;
            }
        }
        versions.into_values()
    }

    /// The blocks that were hit since the last call, oldest first, for the disk tier's order.
    pub fn take_touches(&self) -> Vec<(BlockKey, Usage)> {
        let mut touches = Vec::new();
        self.shards.iter().for_each(|shard| shard.0.lock().drain_touches(&mut touches));
        touches.sort_unstable_by_key(|touch| touch.stamp);
        touches.into_iter().map(|touch| (touch.block, touch.usage)).collect()
    }

    /// Evicts until `bytes` more fit the budget. False if memory that cannot be evicted leaves too little room.
    pub fn make_room(&self, bytes: u64) -> bool {
        while self.ledger.used() + bytes > self.limit.load(Relaxed) {
            let stamps =
                self.shards.iter().filter_map(|shard| Some((shard.0.lock().coldest_stamp()?, shard)));
            let Some((_, shard)) = stamps.min_by_key(|&(stamp, _)| stamp) else { return false };
            let evicted = shard.0.lock().evict();
            drop(evicted);
        }
        true
    }

    /// A block from the disk moves into a frame, so that its hits too are sent without a copy.
    fn in_frame(&self, data: Bytes) -> Bytes {
        if self
            .frames
            .as_ref()
            .is_none_or(|frames| frames.frame_bytes() != data.len() || frames.contains(&data))
        {
            return data;
        }
        let mut buffer = self.buffer(data.len());
        buffer.append(&data);
        buffer.freeze()
    }

    fn admit(&self, weight: u64) -> Option<Charge> {
        let bytes = weight.saturating_add(ENTRY_OVERHEAD);
        (bytes <= self.limit.load(Relaxed) && self.make_room(bytes)).then(|| self.ledger.charge(bytes))
    }

    fn link(&self, key: Key, version: &Arc<Version>, value: Value, pass: Pass) {
        let mut shard = self.shard(&key);
        let replaced = shard.remove(&key);
        let stamp = shard.insert(Entry::new(key, version.clone(), value, pass), self.now());
        drop(shard);
        drop(replaced);
        self.clock.0.fetch_max(stamp + INSERTION_TICKS, Relaxed);
        // Two insertions may have counted on the same room, or the limit may have just shrunk.
        self.make_room(0);
    }

    fn now(&self) -> u64 {
        self.clock.0.load(Relaxed)
    }

    fn shard(&self, key: &Key) -> MutexGuard<'_, Shard> {
        // The index uses the hash's lowest and highest bits.
        self.shards[(key.bits() >> 40) as usize & (self.shards.len() - 1)].0.lock()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ObjectInfo;
    use crate::version::ObjectName;

    const COST: u64 = 1000 + ENTRY_OVERHEAD;

    fn tier(blocks: u32) -> (MemoryTier, Arc<Version>) {
        let name = ObjectName { store: "s".into(), key: "k".into() };
        let version = Arc::new(Version::new(name, ObjectInfo::new(1 << 30), 1000));
        let tier = MemoryTier::new(u64::from(blocks) * COST, None, true);
        (0..blocks).for_each(|number| assert!(insert(&tier, &version, number)));
        (tier, version)
    }

    fn insert(tier: &MemoryTier, version: &Arc<Version>, number: u32) -> bool {
        tier.insert(version, number, vec![0; 1000].into(), Pass::UNREAD).is_some()
    }

    fn kept(tier: &MemoryTier, version: &Version) -> Vec<u32> {
        (0..1000).filter(|&number| tier.contains(version.block_key(number))).collect()
    }

    #[test]
    fn the_least_recently_used_goes_first_whatever_its_shard() {
        let (tier, version) = tier(100);
        (0..10).for_each(|number| assert!(tier.read(version.block_key(number), 0..1, true).is_some()));
        tier.read(version.block_key(10), 0..1, false).unwrap();
        (100..150).for_each(|number| assert!(insert(&tier, &version, number)));
        assert_eq!(kept(&tier, &version), (0..10).chain(60..150).collect::<Vec<_>>());
    }

    #[test]
    fn an_evicted_block_counts_until_its_last_slice_is_dropped() {
        let (tier, version) = tier(2);
        let slices = [0, 1].map(|number| tier.read(version.block_key(number), 0..1, true).unwrap());
        assert!(!insert(&tier, &version, 2));
        assert_eq!((kept(&tier, &version), tier.ledger.used()), (vec![], 2 * COST));
        drop(slices);
        assert_eq!(tier.ledger.used(), 0);
    }

    #[test]
    fn an_entry_may_take_the_whole_budget_but_a_larger_one_evicts_nothing() {
        let (tier, version) = tier(100);
        tier.keep_derived((&version, 7), "too large", 100 * COST, true);
        assert_eq!(kept(&tier, &version).len(), 100);
        tier.keep_derived((&version, 7), "large", 100 * COST - ENTRY_OVERHEAD, true);
        assert_eq!(*tier.derived::<&str>(version.key, 7, true).unwrap(), "large");
        assert!(tier.derived::<String>(version.key, 7, true).is_none());
        assert!(kept(&tier, &version).is_empty());
    }

    #[test]
    fn hits_reach_the_disk_tier_once_even_after_eviction() {
        let (tier, version) = tier(2);
        for (number, range) in [(0, 0..5), (0, 0..5), (1, 0..5), (1, 5..9)] {
            tier.read(version.block_key(number), range, true);
        }
        tier.remove(version.block_key(0));
        let mut touches: Vec<_> =
            tier.take_touches().iter().map(|(key, usage)| (key.number, usage.repeated)).collect();
        touches.sort_unstable();
        assert_eq!(touches, [(0, true), (1, false)]);
        assert_eq!(tier.take_touches(), []);
    }
}
