//! The layers that a read passes through. A cache has one set of them.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::runtime::Handle;

use super::prefetch_use::PrefetchUse;
use crate::advice::Advisor;
use crate::blocks::{BlockStore, memory_limit};
use crate::budget::Budget;
use crate::counters::Counters;
use crate::disk::Fault;
use crate::fetch::{Fetcher, Flight, OriginObserver};
use crate::prefetch::{FileLayout, Prefetcher};
use crate::tasks::Tasks;
use crate::version::{ObjectName, Version};
use crate::versions::{Clients, Folders, Listings, VersionTable};
use crate::{Counter, Error, ErrorKind, Result, Settings, Stats};

/// The version that a check found, and the flights that its reply feeds.
pub(crate) type CheckAnswer = Result<(Arc<Version>, Vec<Arc<Flight>>)>;

pub(crate) struct ReadPath {
    pub prefetcher: Arc<Prefetcher>,
    pub fetcher: Fetcher,
    pub versions: Arc<VersionTable<CheckAnswer>>,
    pub listings: Listings,
    pub folders: Arc<Folders>,
    pub clients: Clients,
    pub blocks: Arc<BlockStore>,
    pub advisor: Advisor,
    pub prefetch_use: PrefetchUse,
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
        let folders = Arc::new(Folders::default());
        let observer = Arc::new(VersionObserver { versions: versions.clone(), folders: folders.clone() });
        let fetcher =
            Fetcher::new(blocks.clone(), budget.clone(), tasks.clone(), live_settings.clone(), observer);
        Ok(Self {
            prefetcher: Arc::new(Prefetcher::new(formats, tasks.clone())),
            fetcher,
            versions,
            listings: Listings::default(),
            folders,
            clients: Clients::default(),
            advisor: Advisor::new(blocks.block_size),
            prefetch_use: PrefetchUse::default(),
            blocks,
            budget,
            tasks,
            counters,
            settings: live_settings,
        })
    }

    /// Applies changed settings.
    pub fn apply(&self, settings: Arc<Settings>) {
        self.settings.store(settings.clone());
        self.budget.set_limit(settings.max_inflight_bytes());
        self.versions.set_memory_size(settings.datacache_mem_size());
        self.blocks.apply(settings);
    }

    /// Records an error from a request that named no version.
    pub fn note_failure(&self, name: &ObjectName, version_id: Option<&str>, error: &Error) {
        self.versions.note_failure(name, version_id, None, error);
        note_denial(&self.folders, name, error);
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

/// Passes what a fetch learns about an object to the version layer. Neither layer knows the other.
struct VersionObserver {
    versions: Arc<VersionTable<CheckAnswer>>,
    folders: Arc<Folders>,
}

impl OriginObserver for VersionObserver {
    fn before_request(&self) -> u64 {
        self.versions.refusals()
    }

    fn on_success(&self, version: &Version, before: u64) {
        self.versions.note_allowed(&version.name, before);
    }

    fn on_failure(&self, version: &Version, version_id: Option<&str>, error: &Error) {
        self.versions.note_failure(&version.name, version_id, Some(version), error);
        note_denial(&self.folders, &version.name, error);
    }
}

fn note_denial(folders: &Folders, name: &ObjectName, error: &Error) {
    if error.kind() == ErrorKind::PermissionDenied {
        folders.lock().note_denial(name);
    }
}
