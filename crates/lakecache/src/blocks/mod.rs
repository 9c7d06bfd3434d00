//! One store of blocks over the memory tier and the disk tier.
//!
//! It decides which tiers take a new block, and when a block moves up from disk to memory.
//! No call here waits for a device or fails a read.

mod expiry;
mod space;
mod stored_versions;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::future::BoxFuture;
use tokio::time::Instant;

use self::expiry::Expiry;
pub use self::space::PrefixSpace;
pub(crate) use self::stored_versions::StoredVersions;
use crate::budget::{Budget, Demand};
use crate::counters::{Counters, Tally};
use crate::disk::{DiskContext, DiskHit, DiskRead, DiskStatus, DiskTier, Fault, Fill, FillOutcome, ReadMode};
use crate::memory::{Frames, Held, MemoryTier};
use crate::settings::{EvictionPolicy, machine_memory_bytes};
use crate::usage::{Access, Pass, Usage};
use crate::version::{BlockKey, Version};
use crate::{Counter, Evicted, ResolvedOptions, Result, Settings, Tier, random};

/// The most bytes that are copied for a reader at once. Such a copy counts against no budget.
pub(crate) const MAX_PIECE: u32 = 256 << 10;

/// A disk read that neither counts as an access nor is diverted to the origin.
const UNCOUNTED: ReadMode = ReadMode { touch: false, origin_latency: None };

/// Bytes from one block, on their way to a reader.
pub(crate) struct Piece {
    pub bytes: Bytes,
    pub number: u32,
    pub tier: Tier,
    pub access: Access,
}

/// The answer to [`BlockStore::get`].
pub(crate) enum Lookup {
    Hit(Piece),
    /// The disk is reading the block. Pass the result to [`BlockStore::finish_disk_read`].
    Waiting(BoxFuture<'static, Option<DiskHit>>),
    /// The disk has the block, but the origin would be quicker.
    Diverted,
    Miss,
}

/// Where a new block is to be stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct FillOptions {
    pub in_memory: bool,
    pub on_disk: bool,
    /// Somebody waits for the fill, so it is not dropped for lack of room in the budget.
    pub awaited: bool,
    /// A warm-up asked for the block, so it may displace blocks that are in use.
    pub warm: bool,
}

impl FillOptions {
    pub fn for_read(options: &ResolvedOptions) -> Self {
        let populate = options.block_fill;
        Self {
            in_memory: populate,
            on_disk: populate,
            awaited: populate && !options.async_populate,
            warm: false,
        }
    }
}

pub(crate) struct BlockStore {
    pub block_size: u64,
    memory: Arc<MemoryTier>,
    disk: Option<Arc<DiskTier>>,
    expiry: Arc<Expiry>,
    /// Limits the fills that wait for the disk.
    budget: Arc<Budget>,
}

/// The memory tier's budget, or 0 while it is off.
pub(crate) fn memory_limit(settings: &Settings) -> u64 {
    let enabled = settings.datacache_enable() && !settings.disable_storage_page_cache();
    if enabled { settings.datacache_mem_size() } else { 0 }
}

impl BlockStore {
    pub fn open(
        settings: &Arc<Settings>,
        counters: &Arc<Counters>,
        budget: Arc<Budget>,
        fault: Option<Arc<dyn Fault>>,
    ) -> Result<Self> {
        let has_disk = settings.datacache_enable()
            && settings.block_cache_enable()
            && !settings.datacache_disk_path().is_empty();
        let block_size = settings.datacache_block_size();
        // The budgets can grow while the cache runs, but not usefully past the machine's memory.
        let frames = Frames::new(block_size, machine_memory_bytes());
        let memory = Arc::new(MemoryTier::new(memory_limit(settings), frames, has_disk));
        let open_disk = || {
            let hits = memory.clone();
            DiskTier::open(DiskContext {
                settings: settings.clone(),
                counters: counters.clone(),
                ledger: memory.ledger.clone(),
                touches: Box::new(move || hits.take_touches()),
                fault,
            })
        };
        let disk = has_disk.then(open_disk).transpose()?.map(Arc::new);
        let expiry = Expiry::new(memory.clone());
        expiry.set_rules(settings.prefix_expiry());
        Ok(Self { block_size, memory, disk, expiry, budget })
    }

    /// Applies changed settings.
    pub fn apply(&self, settings: Arc<Settings>) {
        self.memory.set_limit(memory_limit(&settings));
        if let Some(disk) = &self.disk {
            disk.apply(settings.clone());
        }
        self.expiry.set_rules(settings.prefix_expiry());
    }

    /// For what only memory does: buffers, derived values and sending without a copy.
    pub fn memory(&self) -> &MemoryTier {
        &self.memory
    }

    /// For what only the disk does: its life cycle, read hints and the I/O adaptor.
    pub fn disk(&self) -> Option<&DiskTier> {
        self.disk.as_deref()
    }

    pub fn stored_versions(&self) -> StoredVersions {
        StoredVersions(self.disk.clone())
    }

    pub fn disk_status(&self) -> Vec<DiskStatus> {
        self.disk().map(DiskTier::status).unwrap_or_default()
    }

    /// How much a tier can hold of blocks that have not been read yet.
    pub fn room_for_unread(&self) -> u64 {
        self.memory.limit().max(self.disk().map_or(0, DiskTier::room_for_unread))
    }

    /// The size of the larger tier, but so little that a quarter of it fits in the room for unread blocks.
    pub fn capacity_for_prefetch(&self) -> u64 {
        let disk_bytes = self.disk_status().iter().map(|disk| disk.quota_bytes).sum();
        self.memory.limit().max(disk_bytes).min(self.room_for_unread().saturating_mul(3))
    }

    /// The eviction policy and the size of the disk tier, or of the memory tier if the disks take nothing.
    pub fn last_tier(&self, settings: &Settings) -> (EvictionPolicy, u64) {
        match self.disk_status().iter().map(|disk| disk.quota_bytes).sum() {
            0 => (EvictionPolicy::Lru, memory_limit(settings)),
            quota_bytes => (settings.datacache_eviction_policy(), quota_bytes),
        }
    }

    pub fn has_tier(&self) -> bool {
        self.memory.is_enabled() || self.disk.is_some()
    }

    pub fn has_usable_disk(&self) -> bool {
        self.disk_status().iter().any(|disk| disk.healthy && disk.quota_bytes > 0)
    }

    /// Waits until the disk index is loaded.
    pub async fn ready(&self) {
        if let Some(disk) = &self.disk {
            disk.ready().await;
        }
    }

    pub fn in_memory(&self, block: BlockKey) -> bool {
        self.memory.contains(block)
    }

    pub fn on_disk(&self, block: BlockKey) -> bool {
        self.disk().is_some_and(|disk| disk.contains(block))
    }

    pub fn is_cached(&self, block: BlockKey) -> bool {
        self.in_memory(block) || self.on_disk(block)
    }

    /// Looks up the range `within` of block `number`. A hit may return only the start of that range.
    pub fn get(&self, version: &Arc<Version>, number: u32, within: Range<u32>, mode: ReadMode) -> Lookup {
        let key = version.block_key(number);
        if let Some((bytes, access)) = self.memory.read(key, within.clone(), mode.touch) {
            return Lookup::Hit(Piece { bytes, number, tier: Tier::Memory, access });
        }
        let Some(disk) = &self.disk else { return Lookup::Miss };
        let piece_end = (within.start / MAX_PIECE + 1) * MAX_PIECE;
        match disk.read(key, within.start..within.end.min(piece_end), mode) {
            DiskRead::Hit(hit) => {
                Lookup::Hit(self.finish_disk_read(version, number, within.start, hit, mode.touch))
            }
            DiskRead::Waiting(read) => Lookup::Waiting(read),
            DiskRead::Diverted => Lookup::Diverted,
            DiskRead::Miss => Lookup::Miss,
        }
    }

    /// Turns a disk hit at `offset` into a piece. With `promote`, it may copy the block to memory.
    ///
    /// A whole block is promoted at no cost. Promoting after a partial read means reading the rest too.
    /// That is done on a repeated access: always while memory has room, and otherwise with a probability of
    /// the part's share of the block. So promotion at most doubles what small random reads take from the disk.
    pub fn finish_disk_read(
        &self,
        version: &Arc<Version>,
        number: u32,
        offset: u32,
        hit: DiskHit,
        promote: bool,
    ) -> Piece {
        let DiskHit { mut bytes, access } = hit;
        if promote && self.memory.is_enabled() {
            let length = version.block_length(number);
            let taken = bytes.len() as u32;
            let mut pass = Pass::UNREAD;
            pass.advance(offset..offset + taken);
            if taken == length {
                bytes = self.promote(version, number, bytes.clone(), pass).unwrap_or(bytes);
            } else if access == Access::Repeated
                && (self.memory.has_room(length.into()) || random::below(length.into()) < u64::from(taken))
                && let Some(disk) = &self.disk
                && let DiskRead::Hit(block) = disk.read(version.block_key(number), 0..length, UNCOUNTED)
            {
                self.promote(version, number, block.bytes, pass);
            }
        }
        Piece { bytes, number, tier: Tier::Disk, access }
    }

    fn promote(&self, version: &Arc<Version>, number: u32, data: Bytes, pass: Pass) -> Option<Bytes> {
        let insert = |allowed: bool| allowed.then(|| self.memory.insert(version, number, data, pass))?;
        self.expiry.with_copy(version, self.disk(), insert)
    }

    /// Keeps a value of `weight` bytes that was derived from a version, if `cacheable` and there is room.
    pub fn keep_derived<T: Send + Sync + 'static>(
        &self,
        of: (&Arc<Version>, u64),
        value: T,
        weight: u64,
        cacheable: bool,
    ) -> Held<T> {
        let keep = |allowed| self.memory.keep_derived(of, value, weight, cacheable && allowed);
        self.expiry.with_copy(of.0, self.disk(), keep)
    }

    pub fn space_by_prefix(&self, settings: &Settings) -> Vec<PrefixSpace> {
        space::by_prefix(&self.memory, self.disk(), settings)
    }

    /// Reads a whole block, without counting an access.
    pub async fn read_whole(&self, version: &Version, number: u32) -> Option<Bytes> {
        let key = version.block_key(number);
        let whole = 0..version.block_length(number);
        if let Some((data, _)) = self.memory.read(key, whole.clone(), false) {
            return Some(data);
        }
        match self.disk()?.read(key, whole, UNCOUNTED) {
            DiskRead::Hit(hit) => Some(hit.bytes),
            DiskRead::Waiting(read) => Some(read.await?.bytes),
            DiskRead::Miss | DiskRead::Diverted => None,
        }
    }

    /// Offers a block to the tiers, and calls `done` once they have stored or dropped it.
    pub fn put(
        &self,
        block: NewBlock,
        options: FillOptions,
        tally: &Tally,
        done: impl FnOnce() + Send + 'static,
    ) {
        let NewBlock { version, number, data, usage } = block;
        let length = data.len() as u64;
        let count = fill_counter(tally.clone(), length);

        let for_memory = options.in_memory && self.memory.is_enabled();
        let insert = |allowed| {
            allowed && for_memory && self.memory.insert(&version, number, data.clone(), usage.pass).is_some()
        };
        let (in_memory, cached_at_ms) = self.expiry.with_new_block(&version, self.disk(), insert);
        if in_memory {
            count(FillOutcome::Stored);
        }

        let Some(disk) = self.disk().filter(|_| options.on_disk) else {
            if for_memory && !in_memory {
                count(FillOutcome::Dropped);
            }
            return done();
        };
        let room = self.budget.try_reserve(length, Demand::Fill);
        if room.is_none() && !options.awaited {
            count(FillOutcome::Dropped);
            return done();
        }
        let done = Box::new(move |outcome| {
            if !(in_memory && matches!(outcome, FillOutcome::Stored)) {
                count(outcome);
            }
            drop(room);
            done();
        });
        disk.fill(Fill { version, number, data, usage, warm: options.warm, cached_at_ms, done });
    }

    /// Protects a block on disk from eviction. False if it is not there, or too much is pinned already.
    pub fn pin(&self, block: BlockKey, until: SystemTime) -> bool {
        self.disk().is_some_and(|disk| disk.pin(block, until))
    }

    pub fn pinned_until(&self, block: BlockKey) -> Option<SystemTime> {
        self.disk()?.describe(block)?.2
    }

    /// Whether only a disk has the block, and that disk would answer later than the origin.
    pub fn is_slower_than(&self, block: BlockKey, origin_latency: Duration) -> bool {
        self.disk().is_some_and(|disk| disk.is_overloaded(block, origin_latency)) && !self.in_memory(block)
    }

    /// Durably removes the blocks of all objects under `prefix`, pinned or not.
    pub async fn remove_under(&self, store: &str, prefix: &str) -> Result<Evicted> {
        // The disk comes first, since its hits move up to memory.
        let on_disk = match &self.disk {
            Some(disk) => disk.evict(store, prefix).await,
            None => Ok(Vec::new()),
        };
        let mut blocks = HashMap::new();
        blocks.extend(self.memory.remove_where(|version| version.name.is_under(store, prefix)));
        blocks.extend(on_disk?);
        let objects = blocks.keys().map(|block| block.version).collect::<HashSet<_>>().len() as u64;
        Ok(Evicted { objects, bytes: blocks.into_values().map(u64::from).sum(), unreached_nodes: 0 })
    }

    /// Every block and fragment once, as its version and number: those in memory, and then those on disk.
    pub fn hottest_first(&self) -> Box<dyn Iterator<Item = (Arc<Version>, u32)> + Send + '_> {
        let in_memory = self.memory.hottest_first();
        let seen: HashSet<_> = in_memory.iter().map(|(version, number)| version.block_key(*number)).collect();
        let mut on_disk = self.disk().map(DiskTier::hottest_first).unwrap_or_default();
        on_disk.retain(|key| !seen.contains(key));
        Box::new(in_memory.into_iter().chain(on_disk.into_iter().filter_map(|key| {
            let (name, info, _) = self.disk()?.describe(key)?;
            Some((Arc::new(Version::new(name, info, self.block_size)), key.number))
        })))
    }
}

/// A whole block that is not stored yet, with the reads that it has had so far.
pub(crate) struct NewBlock {
    pub version: Arc<Version>,
    pub number: u32,
    pub data: Bytes,
    pub usage: Usage,
}

fn fill_counter(tally: Tally, length: u64) -> impl Fn(FillOutcome) + Send {
    let arrived = Instant::now();
    move |outcome| {
        let (bytes, blocks) = match outcome {
            FillOutcome::Stored => {
                tally.add(Counter::DataCacheWriteTimer, arrived.elapsed().as_nanos() as u64);
                (Counter::DataCacheWriteBytes, Counter::DataCacheWriteCounter)
            }
            FillOutcome::AlreadyStored => return,
            FillOutcome::Dropped => (Counter::DataCacheSkipWriteBytes, Counter::DataCacheSkipWriteCounter),
            FillOutcome::Failed => (Counter::DataCacheWriteFailBytes, Counter::DataCacheWriteFailCounter),
        };
        tally.add(bytes, length);
        tally.add(blocks, 1);
    }
}
