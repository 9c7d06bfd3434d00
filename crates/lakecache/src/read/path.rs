//! The layers that a read passes through. A cache has one set of them.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::runtime::Handle;

use crate::advice::Advisor;
use crate::blocks::{BlockStore, memory_limit};
use crate::budget::Budget;
use crate::counters::Counters;
use crate::disk::Fault;
use crate::fetch::{Fetcher, Flight, OriginObserver};
use crate::prefetch::{FileLayout, Prefetcher};
use crate::tasks::Tasks;
use crate::version::Version;
use crate::versions::VersionTable;
use crate::{Counter, Error, Result, Settings, Stats};

/// The version that a check found, and the flights that its reply feeds.
pub(crate) type CheckAnswer = Result<(Arc<Version>, Vec<Arc<Flight>>)>;

pub(crate) struct ReadPath {
    pub prefetcher: Arc<Prefetcher>,
    pub fetcher: Fetcher,
    pub versions: Arc<VersionTable<CheckAnswer>>,
    pub blocks: Arc<BlockStore>,
    pub advisor: Advisor,
    pub budget: Arc<Budget>,
    pub tasks: Arc<Tasks>,
    pub counters: Arc<Counters>,
    pub settings: Arc<ArcSwap<Settings>>,
}

impl ReadPath {
    /// Builds the layers from the bottom up, and gives each only what it needs.
    pub fn open(
        settings: Settings,
        formats: Vec<Box<dyn FileLayout>>,
        runtime: Option<Handle>,
        disk_fault: Option<Arc<dyn Fault>>,
    ) -> Result<Self> {
        let settings = Arc::new(settings);
        let live_settings = Arc::new(ArcSwap::new(settings.clone()));
        let counters = Arc::new(Counters::new(32));
        let budget = Budget::new(settings.max_inflight_bytes());
        let tasks = Arc::new(Tasks::new(runtime));
        let blocks = Arc::new(BlockStore::open(&settings, &counters, budget.clone(), disk_fault)?);
        let ledger = blocks.memory().ledger.clone();
        let versions = Arc::new(VersionTable::new(&settings, ledger, blocks.stored_versions()));
        let fetcher = Fetcher::new(
            blocks.clone(),
            budget.clone(),
            tasks.clone(),
            live_settings.clone(),
            versions.clone(),
        );
        Ok(Self {
            prefetcher: Arc::new(Prefetcher::new(formats, tasks.clone())),
            fetcher,
            versions,
            advisor: Advisor::new(blocks.block_size),
            blocks,
            budget,
            tasks,
            counters,
            settings: live_settings,
        })
    }

    /// Takes over changed settings.
    pub fn apply(&self, settings: Arc<Settings>) {
        self.settings.store(settings.clone());
        self.budget.set_limit(settings.max_inflight_bytes());
        self.versions.set_memory_size(settings.datacache_mem_size());
        self.blocks.apply(settings);
    }

    pub fn stats(&self) -> Stats {
        let disks = self.blocks.disk_status();
        let members = self.fetcher.peers().map(|peers| peers.members()).unwrap_or_default();
        let mut stats = self.counters.stats();
        stats.set(Counter::MemQuotaBytes, memory_limit(&self.settings.load()));
        stats.set(Counter::MemUsedBytes, self.blocks.memory().ledger.used());
        stats.set(Counter::DiskQuotaBytes, disks.iter().map(|disk| disk.quota_bytes).sum());
        stats.set(Counter::DiskUsedBytes, disks.iter().map(|disk| disk.used_bytes).sum());
        stats.set(Counter::DiskIndexBytes, disks.iter().map(|disk| disk.index_bytes).sum());
        stats.set(Counter::InflightBytes, self.budget.used());
        stats.set(Counter::ClusterNodes, members.iter().filter(|node| !node.draining).count().max(1) as u64);
        stats
    }
}

/// What a fetch learns about an object goes to the version table, though neither layer knows the other.
impl OriginObserver for VersionTable<CheckAnswer> {
    fn before_request(&self) -> u64 {
        self.refusals()
    }

    fn on_success(&self, version: &Version, before: u64) {
        self.note_allowed(&version.name, before);
    }

    fn on_failure(&self, version: &Version, version_id: Option<&str>, error: &Error) {
        self.note_failure(&version.name, version_id, Some(version), error);
    }
}
