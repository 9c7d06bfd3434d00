//! The cache as a whole: its settings, its counters and its life cycle.

use std::fmt;
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::drain::{self, Drained};
use super::peer_server::OriginRegistry;
use super::write_fill::Staging;
use super::{PeerServer, Store};
use crate::advice::{Advice, PrefixTraffic};
use crate::blocks::PrefixSpace;
use crate::disk::{DiskStatus, Fault};
use crate::host::Mutex;
use crate::peers::{Member, Peers};
use crate::read::{Context, ReadPath};
use crate::{FileLayout, Histogram, Origin, ReadOptions, Result, Settings, Stats, Tier};

/// How long a clean stop waits for running fetches, before it writes what it has.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// A memory and disk cache, shared by any number of stores. Clones are handles on the same cache.
///
/// Reads need a tokio runtime with its timer enabled.
#[derive(Clone)]
pub struct Cache {
    pub(crate) path: Arc<ReadPath>,
    origins: Arc<OriginRegistry>,
    pub(super) staging: Arc<Staging>,
    /// Held across a live change, so that the layers see changes in one order.
    changing: Arc<Mutex<()>>,
}

impl Cache {
    /// Opens a cache. It serves at once, while the index of its directories loads in the background.
    ///
    /// Fails if the settings contradict each other, or if another process has one of the directories.
    pub fn new(settings: Settings) -> Result<Self> {
        Self::builder(settings).build()
    }

    /// Like [`new`](Self::new), with file formats to prefetch or a runtime of its own.
    pub fn builder(settings: Settings) -> CacheBuilder {
        CacheBuilder { settings, formats: Vec::new(), runtime: None, disk_fault: None }
    }

    /// Puts this cache in front of an origin. Equal names must mean the same data and the same access rights.
    pub fn store(&self, name: &str, origin: Arc<dyn Origin>) -> Store {
        self.origins.register(name, &origin);
        Store::new(self.clone(), Context::new(self.path.clone(), name, origin, ReadOptions::default()))
    }

    /// The settings in force.
    pub fn settings(&self) -> Arc<Settings> {
        self.path.settings.load_full()
    }

    /// Changes a live setting until the cache is dropped. A refused change changes nothing.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        let _changing = self.changing.lock();
        self.path.apply(Arc::new(self.settings().changed_live(name, value)?));
        Ok(())
    }

    /// The counters and gauges of the whole cache.
    pub fn stats(&self) -> Stats {
        self.path.stats()
    }

    /// The latencies of one tier.
    pub fn latencies(&self, tier: Tier) -> Histogram {
        self.path.counters.histogram(tier)
    }

    /// The state of each cache directory.
    pub fn disks(&self) -> Vec<DiskStatus> {
        self.path.blocks.disk_status()
    }

    /// The hit ratio that the traffic so far would have had at other sizes, and whether this size is enough.
    ///
    /// It is for the disk tier if there is one. A call may replay up to 65,536 sampled reads at each size, so on a
    /// busy cache make it from a thread that may block.
    pub fn advice(&self) -> Advice {
        let (policy, capacity_bytes) = self.path.blocks.last_tier(&self.settings());
        self.path.advisor.advice(policy, capacity_bytes)
    }

    /// The folders from which the most bytes have lately been read.
    pub fn busiest_prefixes(&self) -> Vec<PrefixTraffic> {
        self.path.advisor.busiest_prefixes()
    }

    /// What each table, and each prefix that has a quota, takes on this node. The largest come first.
    ///
    /// It looks at every cached object, so its time grows with their number.
    pub fn space_by_prefix(&self) -> Vec<PrefixSpace> {
        self.path.blocks.space_by_prefix(&self.settings())
    }

    /// Whether the disk index is loaded. Until then, what is on disk reads as a miss.
    pub fn is_ready(&self) -> bool {
        self.path.blocks.disk().is_none_or(|disk| disk.is_ready())
    }

    /// Waits until the disk index is loaded.
    pub async fn ready(&self) {
        self.path.blocks.ready().await;
    }

    /// Waits until every fetch and fill begun before this call has ended.
    pub async fn flush(&self) {
        self.path.tasks.wait_for_running().await;
        if let Some(disk) = self.path.blocks.disk() {
            disk.flush().await;
        }
    }

    /// Stops cleanly: writes pending fills and the eviction order, and releases the directories.
    /// Later reads still work, without the disk tier.
    pub async fn close(&self) {
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.path.tasks.wait_for_running()).await;
        if let Some(disk) = self.path.blocks.disk() {
            disk.close().await;
        }
    }

    /// Writes the start of `slices` to a non-blocking socket, and splices memory hits instead of copying them.
    /// Returns `None`, with nothing written, if too few of the bytes can be spliced.
    pub fn send_without_copy(
        &self,
        socket: BorrowedFd<'_>,
        slices: &[IoSlice<'_>],
    ) -> Option<io::Result<usize>> {
        self.path.blocks.memory().send(socket, slices)
    }

    /// Makes this cache a node of a cluster, or with `None` a node on its own again.
    pub fn set_peers(&self, peers: Option<Arc<dyn Peers>>) {
        self.path.fetcher.set_peers(peers);
    }

    /// What answers the requests of other nodes.
    pub fn peer_server(&self) -> PeerServer<'_> {
        PeerServer { cache: self, origins: &self.origins }
    }

    /// The nodes of the cluster. Empty without one.
    pub fn members(&self) -> Vec<Member> {
        self.path.fetcher.peers().map(|peers| peers.members()).unwrap_or_default()
    }

    /// The nodes that fell silent in the last hour without leaving the cluster, and have not come back.
    pub fn lost_members(&self) -> Vec<Member> {
        self.path.fetcher.peers().map(|peers| peers.lost_members()).unwrap_or_default()
    }

    /// Stops owning any part of the cluster's data, and hands this node's blocks to their next owners,
    /// hottest first. The node goes on serving its own readers, and can then be stopped at no cost.
    pub async fn drain(&self) -> Result<Drained> {
        let peers = drain::other_nodes(&self.path)?;
        peers.stop_owning().await;
        self.ready().await;
        self.flush().await;
        Ok(drain::hand_over_all(&self.path, &*peers).await)
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("block_size", &self.path.blocks.block_size).finish_non_exhaustive()
    }
}

/// Builds a [`Cache`].
#[must_use]
pub struct CacheBuilder {
    settings: Settings,
    formats: Vec<Box<dyn FileLayout>>,
    runtime: Option<Handle>,
    disk_fault: Option<Arc<dyn Fault>>,
}

impl CacheBuilder {
    /// Adds a file format whose columns are prefetched. Sequential reads are prefetched in any file.
    pub fn prefetcher(mut self, format: impl FileLayout) -> Self {
        self.formats.push(Box::new(format));
        self
    }

    /// Runs fetches on `runtime`, so that busy query threads cannot delay them. By default a fetch
    /// runs on the runtime of the reader that began it.
    pub fn runtime(self, runtime: Handle) -> Self {
        Self { runtime: Some(runtime), ..self }
    }

    /// Injects faults and delays into the disk tier's I/O, for tests and benchmarks.
    pub fn disk_fault(self, fault: Arc<dyn Fault>) -> Self {
        Self { disk_fault: Some(fault), ..self }
    }

    /// Opens the cache, as [`Cache::new`] does.
    pub fn build(self) -> Result<Cache> {
        self.settings.validate()?;
        let path = Arc::new(ReadPath::open(self.settings, self.formats, self.runtime, self.disk_fault)?);
        Ok(Cache { path, origins: Arc::default(), staging: Arc::default(), changing: Arc::default() })
    }
}
