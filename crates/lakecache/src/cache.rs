//! The cache as a whole: its parts, its settings and its life cycle.

use std::fmt;
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use tokio::runtime::Handle;

use crate::advice::{Advice, Advisor, PrefixTraffic};
use crate::counters::Counters;
use crate::disk::{DiskContext, DiskStatus, DiskTier, Fault};
use crate::host::Mutex;
use crate::memory::{Frames, MemoryTier};
use crate::peers::{Peers, Stores};
use crate::read::{Budget, Flights, Need, Relay, Reservation};
use crate::settings::machine_memory_bytes;
use crate::tasks::Tasks;
use crate::version::BlockKey;
use crate::versions::VersionTable;
use crate::{Counter, Histogram, Origin, Prefetcher, ReadOptions, Result, Settings, Stats, Store, Tier};

/// How long a clean stop waits for fetches under way, before it writes what it has.
const CLOSING_PATIENCE: Duration = Duration::from_secs(3);

/// A memory and disk cache, shared by any number of stores. Clones are handles on the same cache.
///
/// Reads need a tokio runtime with its timer enabled.
#[derive(Clone)]
pub struct Cache(pub(crate) Arc<Shared>);

/// Locks are taken in the order of these fields: versions, flights, a flight, then either tier.
pub(crate) struct Shared {
    pub versions: VersionTable,
    pub flights: Flights,
    pub relay: Relay,
    pub memory: Arc<MemoryTier>,
    pub disk: Option<Arc<DiskTier>>,
    pub budget: Arc<Budget>,
    pub tasks: Tasks,
    pub counters: Arc<Counters>,
    pub advisor: Advisor,
    pub prefetchers: Vec<Box<dyn Prefetcher>>,
    pub settings: ArcSwap<Settings>,
    pub peers: ArcSwapOption<Arc<dyn Peers>>,
    pub stores: Stores,
    pub block_size: u64,
    pub accounting: bool,
    /// Held across a live change, so that the parts see changes in one order.
    changing: Mutex<()>,
}

impl Shared {
    pub fn peers(&self) -> Option<Arc<dyn Peers>> {
        self.peers.load().as_deref().cloned()
    }

    pub fn has_tier(&self) -> bool {
        self.memory.is_enabled() || self.disk.is_some()
    }

    pub fn has_usable_disk(&self) -> bool {
        self.disk
            .as_ref()
            .is_some_and(|disk| disk.status().iter().any(|disk| disk.healthy && disk.quota_bytes > 0))
    }

    /// Whether one tier has the block: the disk, or else memory.
    pub fn keeps(&self, block: BlockKey, on_disk: bool) -> bool {
        match self.disk.as_ref().filter(|_| on_disk) {
            Some(disk) => disk.contains(block),
            None => self.memory.contains(block),
        }
    }

    /// Whether a tier has the block.
    pub fn holds(&self, block: BlockKey) -> bool {
        self.memory.contains(block) || self.disk.as_ref().is_some_and(|disk| disk.contains(block))
    }
}

fn memory_limit(settings: &Settings) -> u64 {
    let enabled = settings.datacache_enable() && !settings.disable_storage_page_cache();
    if enabled { settings.datacache_mem_size() } else { 0 }
}

impl Cache {
    /// Opens a cache. It serves at once, while the index of its directories loads behind it.
    ///
    /// Fails if the settings contradict each other, or if another process has one of the directories.
    pub fn new(settings: Settings) -> Result<Self> {
        Self::builder(settings).build()
    }

    /// Like [`new`](Self::new), with prefetchers or a runtime of its own.
    pub fn builder(settings: Settings) -> CacheBuilder {
        CacheBuilder { settings, prefetchers: Vec::new(), runtime: None, accounting: true, disk_fault: None }
    }

    /// A named origin behind this cache. Equal names mean the same data and the same access rights.
    #[doc(hidden)]
    pub fn store(&self, name: &str, origin: Arc<dyn Origin>) -> Store {
        self.0.stores.register(name, &origin);
        Store::new(self.clone(), name, origin, ReadOptions::default())
    }

    /// Writes the start of `slices` to a socket that does not block, handing over the pages of memory hits in
    /// place of a copy. `None` if there are too few of those: nothing was written.
    #[doc(hidden)]
    pub fn send_without_copy(
        &self,
        socket: BorrowedFd<'_>,
        slices: &[IoSlice<'_>],
    ) -> Option<io::Result<usize>> {
        self.0.memory.send(socket, slices)
    }

    /// The settings in force.
    pub fn settings(&self) -> Arc<Settings> {
        self.0.settings.load_full()
    }

    /// Changes a live setting until the cache is dropped. A refused change changes nothing.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        let shared = &self.0;
        let _changing = shared.changing.lock();
        let settings = Arc::new(self.settings().changed_live(name, value)?);
        shared.settings.store(settings.clone());
        shared.budget.set_limit(settings.max_inflight_bytes());
        shared.versions.set_memory_size(settings.datacache_mem_size());
        shared.memory.set_limit(memory_limit(&settings));
        if let Some(disk) = &shared.disk {
            disk.apply(settings);
        }
        Ok(())
    }

    /// The counters and gauges of the whole cache.
    pub fn stats(&self) -> Stats {
        let (shared, disks) = (&self.0, self.disks());
        let mut stats = shared.counters.stats();
        stats.set(Counter::MemQuotaBytes, memory_limit(&shared.settings.load()));
        stats.set(Counter::MemUsedBytes, shared.memory.ledger.used());
        stats.set(Counter::DiskQuotaBytes, disks.iter().map(|disk| disk.quota_bytes).sum());
        stats.set(Counter::DiskUsedBytes, disks.iter().map(|disk| disk.used_bytes).sum());
        stats.set(Counter::DiskIndexBytes, disks.iter().map(|disk| disk.index_bytes).sum());
        stats.set(Counter::InflightBytes, shared.budget.used());
        stats.set(
            Counter::ClusterNodes,
            self.members().iter().filter(|node| !node.draining).count().max(1) as u64,
        );
        stats
    }

    /// The hit ratio that the traffic so far would have had at other sizes.
    #[doc(hidden)]
    pub fn advice(&self) -> Advice {
        self.0.advisor.advice()
    }

    /// Whether the disk index is loaded. Until then, what is on disk reads as a miss.
    pub fn is_ready(&self) -> bool {
        self.0.disk.as_ref().is_none_or(|disk| disk.is_ready())
    }

    /// Waits until the disk index is loaded.
    pub async fn ready(&self) {
        if let Some(disk) = &self.0.disk {
            disk.ready().await;
        }
    }

    /// Waits until every fetch and fill begun before this call has ended.
    pub async fn flush(&self) {
        self.0.tasks.settle().await;
        if let Some(disk) = &self.0.disk {
            disk.flush().await;
        }
    }

    /// Stops cleanly: writes pending fills and the eviction order, and releases the directories.
    /// Later reads still work, without the disk tier.
    pub async fn close(&self) {
        let _ = tokio::time::timeout(CLOSING_PATIENCE, self.0.tasks.settle()).await;
        if let Some(disk) = &self.0.disk {
            disk.close().await;
        }
    }

    #[doc(hidden)]
    pub fn latencies(&self, tier: Tier) -> Histogram {
        self.0.counters.histogram(tier)
    }

    #[doc(hidden)]
    pub fn disks(&self) -> Vec<DiskStatus> {
        self.0.disk.as_ref().map(|disk| disk.status()).unwrap_or_default()
    }

    #[doc(hidden)]
    pub fn busiest_prefixes(&self) -> Vec<PrefixTraffic> {
        self.0.advisor.busiest_prefixes()
    }

    /// Room for read-ahead, out of its half of `max_inflight_bytes`.
    #[doc(hidden)]
    pub fn try_reserve(&self, bytes: u64) -> Option<Reservation> {
        self.0.budget.try_reserve(bytes, Need::Ahead)
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("block_size", &self.0.block_size).finish_non_exhaustive()
    }
}

/// Builds a [`Cache`].
#[must_use]
pub struct CacheBuilder {
    settings: Settings,
    prefetchers: Vec<Box<dyn Prefetcher>>,
    runtime: Option<Handle>,
    accounting: bool,
    disk_fault: Option<Arc<dyn Fault>>,
}

impl CacheBuilder {
    /// Adds a prefetcher, beside the one for sequential reads.
    pub fn prefetcher(mut self, prefetcher: impl Prefetcher) -> Self {
        self.prefetchers.push(Box::new(prefetcher));
        self
    }

    /// Runs fetches on `runtime`, so that busy query threads cannot delay them. By default a fetch
    /// runs on the runtime of the reader that began it.
    pub fn runtime(self, runtime: Handle) -> Self {
        Self { runtime: Some(runtime), ..self }
    }

    /// Leaves hits out of the counters and the advice, to measure what those cost.
    #[doc(hidden)]
    pub fn without_accounting(self) -> Self {
        Self { accounting: false, ..self }
    }

    #[doc(hidden)]
    pub fn disk_fault(self, fault: Arc<dyn Fault>) -> Self {
        Self { disk_fault: Some(fault), ..self }
    }

    /// Opens the cache, as [`Cache::new`] does.
    pub fn build(self) -> Result<Cache> {
        self.settings.validate()?;
        let settings = Arc::new(self.settings);
        let has_disk = settings.datacache_enable()
            && settings.block_cache_enable()
            && !settings.datacache_disk_path().is_empty();
        let block_size = settings.datacache_block_size();
        // The budgets can grow while the cache runs, but not usefully past the machine's memory.
        let frames = Frames::new(block_size, machine_memory_bytes());
        let memory = Arc::new(MemoryTier::new(memory_limit(&settings), frames, has_disk));
        let counters = Arc::new(Counters::new(32));
        let open_disk = || {
            let hits = memory.clone();
            DiskTier::open(DiskContext {
                settings: settings.clone(),
                counters: counters.clone(),
                ledger: memory.ledger.clone(),
                touches: Box::new(move || hits.take_touches()),
                fault: self.disk_fault,
            })
        };
        let disk = has_disk.then(open_disk).transpose()?.map(Arc::new);
        Ok(Cache(Arc::new(Shared {
            versions: VersionTable::new(&settings, memory.ledger.clone(), disk.clone()),
            flights: Flights::default(),
            relay: Relay::default(),
            memory,
            disk,
            budget: Budget::new(settings.max_inflight_bytes()),
            tasks: Tasks::new(self.runtime),
            counters,
            advisor: Advisor::new(block_size),
            prefetchers: self.prefetchers,
            settings: ArcSwap::new(settings),
            peers: ArcSwapOption::empty(),
            stores: Stores::default(),
            block_size,
            accounting: self.accounting,
            changing: Mutex::new(()),
        })))
    }
}
