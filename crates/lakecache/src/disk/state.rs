//! What a drive's lock guards: its index, the fills that wait for the writer, and who waits for them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use futures::channel::oneshot;
use hashbrown::{HashMap, HashSet};

use super::Fill;
use super::index::{Index, expire};
use super::limits::Limits;
use super::record::{Description, Name};
use super::slot::{Slot, footprint};
use crate::expiry::{now_ms, unix_ms};
use crate::host::{Hasher, Instant};
use crate::settings::Settings;
use crate::usage::Access;
use crate::version::{BlockKey, ObjectName, Version, VersionKey};

/// If more names than this are invalidated while the index loads, no loaded version counts as current.
const MAX_EARLY_FORGETS: usize = 1 << 14;

pub(super) struct DriveState {
    pub index: Index,
    pub limits: Limits,
    /// For the prefix rules of an index that is loaded later.
    settings: Arc<Settings>,
    /// What the files took when the file system was found full, and when that was.
    pub full: Option<(u64, Instant)>,
    /// The names that were invalidated while the index was loading. `None` once it is loaded.
    pub early_forgets: Option<HashSet<ObjectName, Hasher>>,
    /// Whether a prefix was evicted while the index was not loaded. The index is then cleared when it loads.
    missed_eviction: bool,
    pub pending: HashMap<BlockKey, Pending, Hasher>,
    pub queue: VecDeque<BlockKey>,
    /// The slots that are being read, which the writer leaves alone.
    pub leases: Vec<Slot>,
    pub waiters: Vec<Waiter>,
    /// How many of the journal's durable changes have been synced.
    pub synced_changes: Option<u64>,
    pub log_bytes: u64,
    /// Quota that is reserved for the fill being written.
    pub planned_bytes: u64,
    pub closing: bool,
    pub closed: bool,
    submitted: u64,
    pending_bytes: u64,
    pending_pinned_bytes: u64,
}

/// A fill that waits for the writer. Reads are served from its buffer meanwhile.
pub(super) struct Pending {
    pub fill: Fill,
    pub pinned_until_ms: u64,
}

/// A point in the work of the writer that a caller waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Barrier {
    /// The first this many fills have ended, and the index file records them.
    Flushed(u64),
    /// The removals, forgets and pins so far are synced.
    Durable,
    Closed,
}

pub(super) struct Waiter {
    pub barrier: Barrier,
    /// Whether the writer's current commit began after this request, and so covers it.
    pub served: bool,
    /// Dropped if the barrier cannot be reached.
    pub reply: oneshot::Sender<()>,
}

impl DriveState {
    pub fn new(index: Index) -> Self {
        Self {
            index,
            limits: Limits::default(),
            settings: Arc::default(),
            full: None,
            early_forgets: Some(HashSet::default()),
            missed_eviction: false,
            pending: HashMap::default(),
            queue: VecDeque::new(),
            leases: Vec::new(),
            waiters: Vec::new(),
            synced_changes: None,
            log_bytes: 0,
            planned_bytes: 0,
            closing: false,
            closed: false,
            submitted: 0,
            pending_bytes: 0,
            pending_pinned_bytes: 0,
        }
    }

    /// The limits, with the quota lowered to what a full file system allows.
    pub fn effective_limits(&self) -> Limits {
        let available = self.full.map_or(u64::MAX, |(allocated, _)| allocated);
        Limits { quota_bytes: self.limits.quota_bytes.min(available), ..self.limits }
    }

    pub fn set_prefix_rules(&mut self, settings: Arc<Settings>) {
        self.index.set_prefix_rules(&settings);
        self.settings = settings;
    }

    /// Takes the pending fills whose time is over.
    pub fn take_expired_fills(&mut self, now_ms: u64) -> Vec<Fill> {
        let is_over = |fill: &Fill| {
            let deadline = self.index.expiry.deadline((&fill.version.name).into(), fill.cached_at_ms);
            deadline.is_some_and(|deadline| deadline.due_ms <= now_ms)
        };
        let keys: Vec<_> =
            self.pending.iter().filter(|(_, pending)| is_over(&pending.fill)).map(|(&key, _)| key).collect();
        keys.into_iter().filter_map(|key| Some(self.take_pending(key)?.fill)).collect()
    }

    pub fn pending_bytes(&self) -> u64 {
        self.pending_bytes
    }

    pub fn enqueue(&mut self, key: BlockKey, fill: Fill) {
        self.pending_bytes += footprint(fill.data.len() as u32);
        self.pending.insert(key, Pending { fill, pinned_until_ms: 0 });
        self.queue.push_back(key);
        self.submitted += 1;
    }

    pub fn contains(&self, key: BlockKey) -> bool {
        self.index.find(key).is_some() || self.pending.contains_key(&key)
    }

    /// Records an access to a block that is stored or waits to be.
    pub fn access(&mut self, key: BlockKey, range: Range<u32>) -> Option<Access> {
        match self.index.find(key) {
            Some(id) => Some(self.index.access(id, range)),
            None => self.pending.get_mut(&key).map(|pending| pending.fill.usage.record(range)),
        }
    }

    /// How many fills the writer has taken from the queue.
    pub fn taken(&self) -> u64 {
        self.submitted - self.queue.len() as u64
    }

    pub fn flush_barrier(&self) -> Barrier {
        Barrier::Flushed(self.submitted)
    }

    pub fn is_durable(&self) -> bool {
        self.synced_changes == Some(self.index.journal.durable_changes)
    }

    pub fn take_pending(&mut self, key: BlockKey) -> Option<Pending> {
        let pending = self.pending.remove(&key)?;
        let bytes = footprint(pending.fill.data.len() as u32);
        self.pending_bytes -= bytes;
        self.pending_pinned_bytes -= if pending.pinned_until_ms > 0 { bytes } else { 0 };
        Some(pending)
    }

    /// Takes the fills that `selected` picks. The caller ends them, outside the lock.
    pub fn take_fills(&mut self, selected: impl Fn(&Fill) -> bool) -> Vec<Fill> {
        let keys: Vec<_> =
            self.pending.iter().filter(|(_, it)| selected(&it.fill)).map(|(&key, _)| key).collect();
        keys.into_iter().filter_map(|key| Some(self.take_pending(key)?.fill)).collect()
    }

    /// Takes the fills of the objects under `prefix`, as the first step of evicting them.
    pub fn begin_eviction(&mut self, prefix: Name<'_>) -> Vec<Fill> {
        self.missed_eviction |= self.early_forgets.is_some();
        self.take_fills(|fill| Name::from(&fill.version.name).is_under(prefix))
    }

    pub fn forget(&mut self, name: &ObjectName, except: Option<VersionKey>) {
        match &mut self.early_forgets {
            Some(names) if names.len() <= MAX_EARLY_FORGETS => drop(names.insert(name.clone())),
            Some(_) => {}
            None => self.index.forget(name.into(), except),
        }
    }

    /// Updates a version's stored headers. If they have grown and no longer fit, only the writer could make room.
    /// The old headers then stay, and the version is no longer marked current.
    pub fn confirm(&mut self, version: &Version, description: Description<'_>) {
        let Some(stored_bytes) = self.index.description_bytes(version.key) else { return };
        let growth = description.0.len().saturating_sub(stored_bytes) as u64;
        let reserve = self.limits.reserve_bytes(self.index.snapshot_bytes() + growth);
        let fits =
            self.index.allocator.allocated_bytes() + self.planned_bytes + reserve <= self.limits.quota_bytes;
        if growth == 0 || fits {
            self.index.confirm(version, description);
        } else {
            self.index.forget(description.name(), None);
        }
    }

    /// Replaces the placeholder with the loaded index, and applies what was forgotten or evicted meanwhile.
    pub fn install(&mut self, index: Index) {
        self.index = index;
        self.index.set_prefix_rules(&self.settings);
        // What expired while the cache was stopped must not be served.
        let now_ms = now_ms();
        let mut next = self.index.expiry.begin_sweep(now_ms).then_some(0);
        while let Some(from) = next {
            next = expire::sweep(&mut self.index, now_ms, from);
        }
        if self.missed_eviction {
            self.index.clear();
        }
        let names = self.early_forgets.take().unwrap_or_default();
        if names.len() > MAX_EARLY_FORGETS {
            self.index.forget_all();
        }
        names.iter().for_each(|name| self.index.forget(Name::from(name), None));
    }

    pub fn expire_pins(&mut self) {
        self.index.expire_pins(now_ms(), self.limits.pinned_bytes());
    }

    /// False if the block is not here, or pinning it would pass the limit.
    pub fn pin(&mut self, key: BlockKey, until: SystemTime) -> bool {
        let until_ms = unix_ms(until).max(1);
        let room =
            self.limits.pinned_bytes().saturating_sub(self.index.pinned_bytes() + self.pending_pinned_bytes);
        if let Some(id) = self.index.find(key) {
            let fits = self.index.is_pinned(id) || footprint(self.index.entry(id).length()) <= room;
            if fits {
                self.index.pin(id, until_ms);
            }
            return fits;
        }
        let Some(pending) = self.pending.get_mut(&key) else { return false };
        let bytes = if pending.pinned_until_ms > 0 { 0 } else { footprint(pending.fill.data.len() as u32) };
        if bytes <= room {
            self.pending_pinned_bytes += bytes;
            pending.pinned_until_ms = pending.pinned_until_ms.max(until_ms);
        }
        bytes <= room
    }
}
