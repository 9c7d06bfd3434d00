//! The disk tier: blocks in checksummed slots, over one or more directories.
//!
//! Each directory is a [`drive::Drive`]: an index under one lock, one writer thread that makes every
//! change to its files, and a pool for the reads that the page cache cannot answer. No lock is held
//! across I/O, so no call but `open` waits for a device. `docs/disk.md` describes the stored format.

mod adaptor;
mod allocator;
mod check;
mod checksum;
mod device;
mod directory;
mod drive;
mod drive_set;
mod index;
mod limits;
mod log;
mod objects;
mod open;
mod placement;
mod polling;
mod pool;
mod read;
mod record;
mod scaling;
mod slot;
mod state;
mod tier;
mod volume;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;

pub use check::{CheckReport, Damage, StoredTotals, check_directory};
pub use device::{Fault, Operation};
pub(crate) use tier::DiskTier;

use crate::counters::Counters;
use crate::memory::Ledger;
use crate::settings::Settings;
use crate::usage::{Access, Usage};
use crate::version::{BlockKey, Version};

/// Gives the memory hits since its last call, oldest first.
pub(crate) type Touches = Box<dyn Fn() -> Vec<(BlockKey, Usage)> + Send + Sync>;

/// What the tier needs from the cache around it.
pub(crate) struct DiskContext {
    pub settings: Arc<Settings>,
    pub counters: Arc<Counters>,
    /// Charged for names and inline entries.
    pub ledger: Arc<Ledger>,
    /// Called on the tier's threads, outside its locks.
    pub touches: Touches,
    pub fault: Option<Arc<dyn Fault>>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct ReadMode {
    /// Whether a hit counts for the eviction order.
    pub touch: bool,
    /// The origin's recent latency. If set, the I/O adaptor may send the read there instead.
    pub origin_latency: Option<Duration>,
}

pub(crate) enum DiskRead {
    Hit(DiskHit),
    Miss,
    /// The block is stored, but the origin will answer sooner. No access was recorded.
    Diverted,
    /// Gives `None` if the block turns out to be damaged or gone, its disk is taken out, or the adaptor
    /// finds the wait too long. The caller then asks again.
    Waiting(BoxFuture<'static, Option<DiskHit>>),
}

pub(crate) struct DiskHit {
    pub bytes: Bytes,
    /// `Continued` if the read did not count for the eviction order.
    pub access: Access,
}

/// A block to store.
pub(crate) struct Fill {
    pub version: Arc<Version>,
    pub number: u32,
    pub data: Bytes,
    pub usage: Usage,
    /// Whether a warm-up asked for it.
    pub warm: bool,
    /// When its version was first cached, if it expires. Otherwise 0.
    pub cached_at_ms: u64,
    /// Called once, outside the tier's locks, also if the disk hangs.
    pub done: Box<dyn FnOnce(FillOutcome) + Send>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FillOutcome {
    Stored,
    AlreadyStored,
    /// There is no room or no disk, or the tier is closed.
    Dropped,
    Failed,
}

/// One cache directory at one moment.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DiskStatus {
    /// The directory.
    pub path: PathBuf,
    /// What its files may take.
    pub quota_bytes: u64,
    /// What its files take.
    pub used_bytes: u64,
    /// The part of that which is pinned.
    pub pinned_bytes: u64,
    /// The memory that its index takes, besides names and inline entries.
    pub index_bytes: u64,
    /// How many blocks it holds.
    pub blocks: u64,
    /// False while it is taken out.
    pub healthy: bool,
    /// How many reads wait for it.
    pub queue: u64,
    /// How long such reads have lately taken.
    pub latency: Duration,
}

#[cfg(test)]
mod tests;
