//! One directory of the tier: the state that readers, callers and its writer share, and its health.
//!
//! `state` is never held across I/O or a callback. Whoever waits for the writer waits in `state`, and not
//! in the writer's hands, so that taking a hung drive out can release them all.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::channel::oneshot;
use hashbrown::{HashMap, HashSet};
use tokio::sync::watch;

use super::device::Device;
use super::index::Index;
use super::limits::Limits;
use super::placement::Load;
use super::pool::Pool;
use super::record::{Description, Name};
use super::slot::{Slot, footprint};
use super::{DiskStatus, Fill, FillOutcome};
use crate::counters::Counters;
use crate::host::{self, Condvar, Hasher, Mutex, MutexGuard};
use crate::version::{BlockKey, ObjectName, Version, VersionKey};

/// Hangs are counted in ticks and not on the clock, so that a suspended process blames no disk.
pub(super) const TICK: Duration = Duration::from_millis(100);
const READ_PATIENCE: Duration = Duration::from_secs(3);
/// The kernel holds writers back while it catches up, so they get longer.
const WRITE_PATIENCE: Duration = Duration::from_secs(10);
/// This many failed reads in a row, or failed writes, take a drive out.
const MAX_ERRORS: u32 = 3;
/// With more names than this forgotten during the load, no loaded version counts as current.
const MAX_EARLY_FORGETS: usize = 1 << 14;

pub(super) struct Drive {
    pub device: Device,
    pub pool: Pool,
    pub counters: Arc<Counters>,
    pub state: Mutex<State>,
    /// The writer waits on this for work.
    pub work: Condvar,
    /// Signalled when a lease ends, the drive is taken out, or its writer has ended.
    pub released: Condvar,
    /// Whether the index is loaded, or there is no point in waiting for it.
    pub ready: watch::Sender<bool>,
    pub read_errors: AtomicU32,
    pub write_errors: AtomicU32,
    healthy: AtomicBool,
}

pub(super) struct State {
    pub index: Index,
    pub limits: Limits,
    /// The names forgotten while the index loads. `None` once it is loaded.
    pub early_forgets: Option<HashSet<ObjectName, Hasher>>,
    /// Whether an eviction found the drive out before it had loaded. It then comes back empty.
    missed_eviction: bool,
    pub pending: HashMap<BlockKey, Pending, Hasher>,
    pub queue: VecDeque<BlockKey>,
    /// The slots that are being read, which the writer leaves alone.
    pub leases: Vec<Slot>,
    pub waiters: Vec<Waiter>,
    /// How many of the journal's promises are durable.
    pub kept_promises: Option<u64>,
    pub log_bytes: u64,
    /// The most of the quota that the fill under way will take, and does not yet.
    pub planned_bytes: u64,
    pub closing: bool,
    pub closed: bool,
    submitted: u64,
    pending_bytes: u64,
    pending_pinned_bytes: u64,
}

/// A fill that waits for the writer, and is already a hit.
pub(super) struct Pending {
    pub fill: Fill,
    pub pinned_until_ms: u64,
}

/// What a caller waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    /// This many fills have ended and are in the index file.
    Flushed(u64),
    Durable,
    Closed,
}

pub(super) struct Waiter {
    pub goal: Goal,
    /// Whether the writer's present turn began after it came, and so serves it.
    pub served: bool,
    /// Dropped if the goal cannot be reached.
    pub reply: oneshot::Sender<()>,
}

impl State {
    pub fn holds(&self, key: BlockKey) -> bool {
        self.index.find(key).is_some() || self.pending.contains_key(&key)
    }

    /// How many fills the writer has taken from the queue.
    pub fn taken(&self) -> u64 {
        self.submitted - self.queue.len() as u64
    }

    pub fn flush_goal(&self) -> Goal {
        Goal::Flushed(self.submitted)
    }

    pub fn is_durable(&self) -> bool {
        self.kept_promises == Some(self.index.journal.promises)
    }

    pub fn take_pending(&mut self, key: BlockKey) -> Option<Pending> {
        let pending = self.pending.remove(&key)?;
        let bytes = footprint(pending.fill.data.len() as u32);
        self.pending_bytes -= bytes;
        self.pending_pinned_bytes -= if pending.pinned_until_ms > 0 { bytes } else { 0 };
        Some(pending)
    }

    /// Takes the fills that `doomed` picks. The caller ends them, outside the lock.
    fn take_fills(&mut self, doomed: impl Fn(&Fill) -> bool) -> Vec<Fill> {
        let keys: Vec<_> =
            self.pending.iter().filter(|(_, it)| doomed(&it.fill)).map(|(&key, _)| key).collect();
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

    /// Refreshes what is known of a version. Only the writer can make room, so headers that have outgrown
    /// what is free are left as they were, and the version is checked again after a restart.
    pub fn confirm(&mut self, version: &Version, description: Description<'_>) {
        let Some(stored_bytes) = self.index.description_bytes(version.key) else { return };
        let growth = description.0.len().saturating_sub(stored_bytes) as u64;
        let reserve = self.limits.reserve_bytes(self.index.snapshot_bytes() + growth);
        let fits =
            self.index.space.allocated_bytes() + self.planned_bytes + reserve <= self.limits.quota_bytes;
        if growth == 0 || fits {
            self.index.confirm(version, description);
        } else {
            self.index.forget(description.name(), None);
        }
    }

    /// Puts the loaded index to use.
    pub fn install(&mut self, index: Index) {
        self.index = index;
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
        self.index.expire_pins(unix_ms(host::time_of_day()), self.limits.pinned_bytes());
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

impl Drive {
    /// `index` is empty, and stands in until the writer has loaded the real one.
    pub fn new(device: Device, index: Index, counters: Arc<Counters>) -> Self {
        let state = State {
            index,
            limits: Limits::default(),
            early_forgets: Some(HashSet::default()),
            missed_eviction: false,
            pending: HashMap::default(),
            queue: VecDeque::new(),
            leases: Vec::new(),
            waiters: Vec::new(),
            kept_promises: None,
            log_bytes: 0,
            planned_bytes: 0,
            closing: false,
            closed: false,
            submitted: 0,
            pending_bytes: 0,
            pending_pinned_bytes: 0,
        };
        Self {
            device,
            pool: Pool::default(),
            counters,
            state: Mutex::new(state),
            work: Condvar::new(),
            released: Condvar::new(),
            ready: watch::Sender::new(false),
            read_errors: AtomicU32::new(0),
            write_errors: AtomicU32::new(0),
            healthy: AtomicBool::new(true),
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.healthy.load(Relaxed)
    }

    /// The state, unless the drive is out or closed.
    pub fn serving(&self) -> Option<MutexGuard<'_, State>> {
        Some(self.state.lock()).filter(|state| self.is_healthy() && !state.closed)
    }

    pub fn change_limits(&self, change: impl FnOnce(&mut Limits)) {
        change(&mut self.state.lock().limits);
        self.work.notify_one();
    }

    /// Queues a fill, or gives it back with its outcome.
    pub fn submit(&self, fill: Fill) -> Option<(Fill, FillOutcome)> {
        let key = fill.version.block_key(fill.number);
        let Some(mut state) = self.serving().filter(|state| !state.closing && state.limits.has_room()) else {
            return Some((fill, FillOutcome::Dropped));
        };
        if state.holds(key) {
            return Some((fill, FillOutcome::AlreadyStored));
        }
        state.pending_bytes += footprint(fill.data.len() as u32);
        state.pending.insert(key, Pending { fill, pinned_until_ms: 0 });
        state.queue.push_back(key);
        state.submitted += 1;
        drop(state);
        self.work.notify_one();
        None
    }

    /// Asks the writer for a goal. The future says whether it was reached.
    pub fn request(&self, goal: fn(&mut State) -> Goal) -> impl Future<Output = bool> + use<> {
        let (reply, answer) = oneshot::channel();
        let mut state = self.state.lock();
        let goal = goal(&mut state);
        if goal == Goal::Durable && state.is_durable() {
            let _ = reply.send(());
        } else if self.is_healthy() && !state.closed {
            state.waiters.retain(|waiter| !waiter.reply.is_canceled());
            state.waiters.push(Waiter { goal, served: false, reply });
        }
        self.work.notify_one();
        async { answer.await.is_ok() }
    }

    /// The future ends with the writer, or when the drive is out.
    pub fn close(&self) -> impl Future<Output = bool> + use<> {
        self.request(|state| {
            state.closing = true;
            Goal::Closed
        })
    }

    /// Counts a failed call against `errors`, which a call that works sets back to 0.
    pub fn blame(&self, errors: &AtomicU32, error: &io::Error) {
        tracing::debug!(directory = %self.device.path().display(), %error, "disk I/O failed");
        if errors.fetch_add(1, Relaxed) + 1 >= MAX_ERRORS {
            self.take_out(error);
        }
    }

    /// Takes the drive out if one of its calls has hung. Called every [`TICK`].
    pub fn watch(&self) {
        let patience = self.device.fault.as_ref().and_then(|fault| fault.patience());
        if TICK * self.pool.tick() > patience.unwrap_or(READ_PATIENCE) {
            self.take_out(&"a read hangs");
        }
        self.pool.release_overdue();
        if TICK * self.device.tick() > patience.unwrap_or(WRITE_PATIENCE) {
            self.take_out(&"a write hangs");
        }
    }

    /// Stops using the drive, and releases everyone who waits for it.
    pub fn take_out(&self, cause: &dyn Display) {
        if self.healthy.swap(false, Relaxed) {
            let directory = self.device.path().display();
            tracing::warn!(%directory, %cause, "disk taken out; reads go on without it until a probe succeeds");
        }
        self.release_all(FillOutcome::Failed);
    }

    pub fn bring_back(&self) {
        self.read_errors.store(0, Relaxed);
        self.write_errors.store(0, Relaxed);
        self.healthy.store(true, Relaxed);
        tracing::info!(directory = %self.device.path().display(), "disk is back in use");
    }

    pub fn release_all(&self, outcome: FillOutcome) {
        let mut state = self.state.lock();
        let (fills, waiters) = (state.take_fills(|_| true), std::mem::take(&mut state.waiters));
        state.queue.clear();
        drop(state);
        fills.into_iter().for_each(|fill| (fill.done)(outcome));
        drop(waiters);
        self.pool.abandon(&self.counters);
        self.ready.send_replace(true);
        self.released.notify_all();
    }

    pub fn load(&self, bytes: u64) -> Load {
        let read_wait = self.pool.wait();
        let Some(state) = self.serving().filter(|state| state.limits.has_room()) else {
            return Load::default();
        };
        let Limits { quota_bytes, .. } = state.limits;
        let taken =
            state.index.space.needed_bytes() + state.limits.reserve_bytes(state.index.snapshot_bytes());
        let has_room = taken + state.pending_bytes + bytes <= quota_bytes;
        Load { quota_bytes, has_room, backlog_bytes: state.pending_bytes, read_wait }
    }

    pub fn status(&self) -> DiskStatus {
        let (queue, latency) = self.pool.figures();
        let state = self.state.lock();
        DiskStatus {
            path: self.device.path().to_owned(),
            quota_bytes: state.limits.quota_bytes,
            used_bytes: state.index.space.used_bytes() + state.log_bytes,
            pinned_bytes: state.index.pinned_bytes(),
            index_bytes: state.index.heap_bytes(),
            blocks: state.index.len(),
            healthy: self.is_healthy(),
            queue,
            latency,
        }
    }
}

fn unix_ms(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis().try_into().unwrap_or(u64::MAX))
}
