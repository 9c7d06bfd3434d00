//! Counters and latency histograms, for the node and for each scoped store.
//!
//! They are striped by thread, so that counting a hit writes no cache line that another core reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

macro_rules! counters {
    ($($(#[doc = $doc:literal])+ $name:ident,)+) => {
        /// A figure in [`Stats`]. Timers are nanoseconds.
        ///
        /// At rest, `BytesRead` = `DataCacheReadBytes` + `DataCacheReadPeerBytes` + `RemoteReadBytes`.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Counter {
            $($(#[doc = $doc])+ $name,)+
        }

        impl Counter {
            /// Every counter.
            pub const ALL: &[Counter] = &[$(Self::$name),+];

            /// Its name in stats and profiles.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)+
                }
            }

            /// One line on what it counts.
            pub fn meaning(self) -> &'static str {
                match self {
                    $(Self::$name => concat!($($doc),+).trim_start(),)+
                }
            }
        }
    };
}

counters! {
    /// All bytes served.
    BytesRead,
    /// Bytes served from this node's memory and disks.
    DataCacheReadBytes,
    /// Pieces of blocks served from this node's memory and disks.
    DataCacheReadCounter,
    /// Time spent on those hits. Past its first few thousand, the node times a sample and scales it.
    DataCacheReadTimer,
    /// Bytes served from memory.
    DataCacheReadMemBytes,
    /// Bytes served from disk.
    DataCacheReadDiskBytes,
    /// Bytes served from another node's cache.
    DataCacheReadPeerBytes,
    /// Reads served from another node's cache.
    DataCacheReadPeerCounter,
    /// Time spent on reads from another node.
    DataCacheReadPeerTimer,
    /// Bytes sent to other nodes for their reads.
    PeerServedBytes,
    /// Bytes served by waiting for the origin, directly or through another node.
    RemoteReadBytes,
    /// Bytes fetched and stored, counted once however many tiers took them.
    DataCacheWriteBytes,
    /// Blocks fetched and stored.
    DataCacheWriteCounter,
    /// Time from a block's arrival until it was stored.
    DataCacheWriteTimer,
    /// Bytes sent to the origin by the I/O adaptor.
    DataCacheSkipReadBytes,
    /// Reads sent to the origin by the I/O adaptor.
    DataCacheSkipReadCounter,
    /// Bytes of fills dropped for lack of room.
    DataCacheSkipWriteBytes,
    /// Fills dropped for lack of room.
    DataCacheSkipWriteCounter,
    /// Bytes of fills that failed.
    DataCacheWriteFailBytes,
    /// Fills that failed.
    DataCacheWriteFailCounter,
    /// Reads, checks and listings sent to the origin, retries included.
    OriginRequests,
    /// Object bytes that the origin sent.
    OriginBytes,
    /// Requests to the origin that repeated a failed one.
    OriginRetries,
    /// Requests to the origin that were sent to overtake a slow one.
    OriginHedges,
    /// Bytes fetched ahead by a prefetcher.
    PrefetchBytes,
    /// Prefetched bytes that were later read, each counted once.
    PrefetchUsedBytes,
    /// Footers and indexes found parsed in memory.
    FooterCacheHits,
    /// Footers and indexes that had to be parsed.
    FooterCacheMisses,
    /// Column chunks found decompressed in memory.
    PageCacheHits,
    /// Column chunks that had to be decompressed.
    PageCacheMisses,
    /// Disk reads whose checksum did not match.
    ChecksumFailures,
    /// Disk reads that failed or hung.
    DiskReadFailures,
    /// Reads served without the cache because it, or scanning through it, is turned off.
    BypassDisabled,
    /// Reads served without the cache because of `exclude_paths`.
    BypassExcluded,
    /// Reads served without the cache because the object has no ETag or version id.
    BypassUnversioned,
    /// Reads served without the cache because they carry a customer's encryption key.
    BypassEncrypted,
    /// Reads served without the cache because they ask for what only the origin knows, such as a part.
    BypassRequested,
    /// Reads served without the cache because the object changed faster than it could be read.
    BypassChanging,
    /// Reads served without the cache because the origin had refused the last one.
    BypassRefused,
    /// Reads and listings served during an outage, under `serve_stale_seconds`.
    StaleReads,
    /// The memory budget, or 0 while the memory tier is off.
    MemQuotaBytes,
    /// Memory in use, out of that budget.
    MemUsedBytes,
    /// The disk quota, over all directories.
    DiskQuotaBytes,
    /// Disk space in use, out of that quota.
    DiskUsedBytes,
    /// Memory taken by the disk index, outside the memory budget.
    DiskIndexBytes,
    /// Bytes of fetches, prefetches and unwritten fills.
    InflightBytes,
    /// Nodes in the cluster, this one included.
    ClusterNodes,
}

const COUNTERS: usize = Counter::ALL.len();

impl Counter {
    /// Whether this is a level of the whole node, not a running total.
    pub fn is_gauge(self) -> bool {
        self as usize >= Self::MemQuotaBytes as usize
    }
}

/// The counters at one moment: `stats[Counter::BytesRead]`.
#[derive(Clone, PartialEq, Eq)]
pub struct Stats([u64; COUNTERS]);

impl Stats {
    /// Each counter with its value.
    pub fn iter(&self) -> impl Iterator<Item = (Counter, u64)> + '_ {
        Counter::ALL.iter().map(|&counter| (counter, self[counter]))
    }

    pub(crate) fn set(&mut self, counter: Counter, value: u64) {
        self.0[counter as usize] = value;
    }
}

impl std::ops::Index<Counter> for Stats {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl std::fmt::Debug for Stats {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.iter().filter(|&(_, value)| value > 0)).finish()
    }
}

/// Where a read was answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    /// This node's memory.
    Memory,
    /// One of this node's disks.
    Disk,
    /// Another node.
    Peer,
    /// The origin.
    Origin,
}

/// Latencies of one tier. For peers and the origin, the time to a reply's headers.
#[derive(Debug, Clone, Default)]
pub struct Histogram {
    /// Bucket `i` counts what took more than bucket `i - 1` and at most `2^i` microseconds. The last has no bound.
    pub buckets: [u64; BUCKETS],
    /// The total of all latencies.
    pub sum: Duration,
}

const BUCKETS: usize = 26;

#[repr(align(128))]
struct Stripe {
    counters: [AtomicU64; COUNTERS],
    /// For each tier, its buckets and then the sum in nanoseconds.
    latencies: [[AtomicU64; BUCKETS + 1]; 4],
}

pub(crate) struct Counters(Box<[Stripe]>);

static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static THREAD: usize = THREADS.fetch_add(1, Relaxed);
}

impl Counters {
    /// `stripes` is a power of two.
    pub fn new(stripes: usize) -> Self {
        let stripe = |_| Stripe {
            counters: [const { AtomicU64::new(0) }; COUNTERS],
            latencies: [const { [const { AtomicU64::new(0) }; BUCKETS + 1] }; 4],
        };
        Self((0..stripes).map(stripe).collect())
    }

    fn stripe(&self) -> &Stripe {
        &self.0[THREAD.with(|thread| *thread) & (self.0.len() - 1)]
    }

    #[inline]
    pub fn add(&self, counter: Counter, amount: u64) {
        self.stripe().counters[counter as usize].fetch_add(amount, Relaxed);
    }

    /// This thread's share of a counter.
    pub fn local(&self, counter: Counter) -> u64 {
        self.stripe().counters[counter as usize].load(Relaxed)
    }

    /// Records that `times` reads took `latency` each.
    pub fn observe(&self, tier: Tier, latency: Duration, times: u64) {
        let nanos = latency.as_nanos() as u64;
        let cells = &self.stripe().latencies[tier as usize];
        let bucket = nanos.div_ceil(1000).next_power_of_two().trailing_zeros() as usize;
        cells[bucket.min(BUCKETS - 1)].fetch_add(times, Relaxed);
        cells[BUCKETS].fetch_add(nanos * times, Relaxed);
    }

    pub fn stats(&self) -> Stats {
        let total = |index: usize| self.0.iter().map(|stripe| stripe.counters[index].load(Relaxed)).sum();
        let mut stats = Stats(std::array::from_fn(total));
        // The sums are derived here, which keeps two additions off the hit path.
        let hits = stats[Counter::DataCacheReadMemBytes] + stats[Counter::DataCacheReadDiskBytes];
        stats.set(Counter::DataCacheReadBytes, hits);
        let misses = stats[Counter::DataCacheReadPeerBytes] + stats[Counter::RemoteReadBytes];
        stats.set(Counter::BytesRead, hits + misses);
        stats
    }

    pub fn histogram(&self, tier: Tier) -> Histogram {
        let total = |index: usize| {
            self.0.iter().map(|stripe| stripe.latencies[tier as usize][index].load(Relaxed)).sum()
        };
        Histogram { buckets: std::array::from_fn(total), sum: Duration::from_nanos(total(BUCKETS)) }
    }
}

/// The counters that a store's work adds to: the node's, and its own if it is scoped.
#[derive(Clone)]
pub(crate) struct Tally {
    pub node: Arc<Counters>,
    pub scope: Option<Arc<Counters>>,
}

impl Tally {
    #[inline]
    pub fn add(&self, counter: Counter, amount: u64) {
        self.node.add(counter, amount);
        if let Some(scope) = &self.scope {
            scope.add(counter, amount);
        }
    }
}
