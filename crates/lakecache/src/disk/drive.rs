//! One directory of the tier: the state that readers, callers and its writer share, and its health.
//!
//! `state` is never held across I/O or a callback. Pending fills and waiters stay in `state` while the
//! writer works on them, so that they can be cancelled when the writer hangs.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures::channel::oneshot;
use tokio::sync::watch;

use super::device::{Device, is_full};
use super::index::{Index, expire};
use super::limits::Limits;
use super::placement::Load;
use super::polling::Backoff;
use super::pool::ReadPool;
use super::state::{Barrier, DriveState, Waiter};
use super::{DiskStatus, Fill, FillOutcome};
use crate::counters::Counters;
use crate::expiry::now_ms;
use crate::host::{Condvar, Instant, Mutex, MutexGuard};

/// Hangs are counted in ticks and not on the clock, so that suspending the process causes no timeout.
pub(super) const TICK: Duration = Duration::from_millis(100);
const READ_TIMEOUT: Duration = Duration::from_secs(3);
/// The kernel throttles writers during writeback, so writes get a longer time-out.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// After this many consecutive read errors, or write errors, the drive is taken offline.
const MAX_ERRORS: u32 = 3;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Drive {
    pub device: Device,
    pub pool: ReadPool,
    pub backoff: Backoff,
    pub counters: Arc<Counters>,
    pub state: Mutex<DriveState>,
    /// The writer waits on this for work.
    pub work: Condvar,
    /// Signalled when a lease ends, the drive is taken out, or its writer has ended.
    pub released: Condvar,
    /// Whether the index is loaded, or there is no point in waiting for it.
    pub ready: watch::Sender<bool>,
    pub read_errors: AtomicU32,
    pub write_errors: AtomicU32,
    healthy: AtomicBool,
    last_full_warning: Mutex<Option<Instant>>,
}

impl Drive {
    /// `index` is empty, and stands in until the writer has loaded the real one.
    pub fn new(device: Device, index: Index, counters: Arc<Counters>) -> Self {
        Self {
            device,
            pool: ReadPool::default(),
            backoff: Backoff::default(),
            counters,
            state: Mutex::new(DriveState::new(index)),
            work: Condvar::new(),
            released: Condvar::new(),
            ready: watch::Sender::new(false),
            read_errors: AtomicU32::new(0),
            write_errors: AtomicU32::new(0),
            healthy: AtomicBool::new(true),
            last_full_warning: Mutex::new(None),
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.healthy.load(Relaxed)
    }

    /// Locks the state. `None` if the drive is taken out or closed.
    pub fn lock_if_online(&self) -> Option<MutexGuard<'_, DriveState>> {
        Some(self.state.lock()).filter(|state| self.is_healthy() && !state.closed)
    }

    pub fn change_limits(&self, change: impl FnOnce(&mut Limits)) {
        change(&mut self.state.lock().limits);
        self.work.notify_one();
    }

    /// Queues a fill, or gives it back with its outcome.
    pub fn submit(&self, fill: Fill) -> Option<(Fill, FillOutcome)> {
        let key = fill.version.block_key(fill.number);
        let Some(mut state) = self.lock_if_online().filter(|state| !state.closing && state.limits.has_room())
        else {
            return Some((fill, FillOutcome::Dropped));
        };
        if state.contains(key) {
            return Some((fill, FillOutcome::AlreadyStored));
        }
        state.enqueue(key, fill);
        drop(state);
        self.work.notify_one();
        None
    }

    /// Waits for the writer to reach a barrier. The future gives false if it cannot.
    pub fn request(&self, barrier: fn(&mut DriveState) -> Barrier) -> impl Future<Output = bool> + use<> {
        let (reply, answer) = oneshot::channel();
        let mut state = self.state.lock();
        let barrier = barrier(&mut state);
        if barrier == Barrier::Durable && state.is_durable() {
            let _ = reply.send(());
        } else if self.is_healthy() && !state.closed {
            state.waiters.retain(|waiter| !waiter.reply.is_canceled());
            state.waiters.push(Waiter { barrier, served: false, reply });
        }
        self.work.notify_one();
        async { answer.await.is_ok() }
    }

    /// The future completes when the writer has ended or the drive is offline.
    pub fn close(&self) -> impl Future<Output = bool> + use<> {
        self.request(|state| {
            state.closing = true;
            Barrier::Closed
        })
    }

    /// Adds a failure to `errors`, the count of consecutive ones, and takes the drive out at the limit.
    pub fn count_error(&self, errors: &AtomicU32, error: &io::Error) {
        tracing::debug!(directory = %self.device.path().display(), %error, "disk I/O failed");
        if errors.fetch_add(1, Relaxed) + 1 >= MAX_ERRORS {
            self.take_out(error);
        }
    }

    /// Handles a failed write. A full file system lowers the quota for a while, and is no fault of the device.
    pub fn write_failed(&self, error: &io::Error) {
        if !is_full(error) {
            return self.count_error(&self.write_errors, error);
        }
        let mut state = self.state.lock();
        state.full = Some((state.index.allocator.allocated_bytes() + state.log_bytes, Instant::now()));
        drop(state);
        let mut last_warning = self.last_full_warning.lock();
        if last_warning.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) {
            *last_warning = Some(Instant::now());
            let directory = self.device.path().display();
            tracing::warn!(%directory, %error, "the file system is full; the cache keeps to the space that it has");
        }
    }

    /// Takes the drive out if one of its calls has hung. Called every [`TICK`].
    pub fn check_timeouts(&self) {
        let timeout = self.device.fault.as_ref().and_then(|fault| fault.timeout());
        if TICK * self.pool.tick() > timeout.unwrap_or(READ_TIMEOUT) {
            self.take_out(&"a read hangs");
        }
        self.pool.release_overdue();
        if TICK * self.device.tick() > timeout.unwrap_or(WRITE_TIMEOUT) {
            self.take_out(&"a write hangs");
        }
    }

    /// Removes what has expired. It does no I/O, so a slow device cannot delay it. Called every [`TICK`].
    pub fn expire(&self) {
        let mut state = self.state.lock();
        if !state.index.expiry.is_active() {
            return;
        }
        let now_ms = now_ms();
        let fills = state.take_expired_fills(now_ms);
        let mut next = state.index.expiry.begin_sweep(now_ms).then_some(0);
        while let Some(from) = next {
            next = expire::sweep(&mut state.index, now_ms, from);
            MutexGuard::bump(&mut state);
        }
        drop(state);
        fills.into_iter().for_each(|fill| (fill.done)(FillOutcome::Dropped));
    }

    /// Takes the drive offline, and wakes everyone who waits for it.
    pub fn take_out(&self, cause: &dyn Display) {
        if self.healthy.swap(false, Relaxed) {
            let directory = self.device.path().display();
            tracing::warn!(%directory, %cause, "disk taken out; reads go on without it until a probe succeeds");
        }
        self.cancel_waiting(FillOutcome::Failed);
    }

    pub fn bring_back(&self) {
        self.read_errors.store(0, Relaxed);
        self.write_errors.store(0, Relaxed);
        self.healthy.store(true, Relaxed);
        tracing::info!(directory = %self.device.path().display(), "disk is back in use");
    }

    pub fn cancel_waiting(&self, outcome: FillOutcome) {
        let mut state = self.state.lock();
        let fills = state.take_fills(|_| true);
        let waiters = std::mem::take(&mut state.waiters);
        state.queue.clear();
        drop(state);
        fills.into_iter().for_each(|fill| (fill.done)(outcome));
        drop(waiters);
        self.pool.fail_all(&self.counters);
        self.ready.send_replace(true);
        self.released.notify_all();
    }

    pub fn load(&self, bytes: u64) -> Load {
        let read_wait = self.pool.wait();
        let Some(state) = self.lock_if_online().filter(|state| state.limits.has_room()) else {
            return Load::default();
        };
        let Limits { quota_bytes, .. } = state.limits;
        let taken =
            state.index.allocator.needed_bytes() + state.limits.reserve_bytes(state.index.snapshot_bytes());
        let has_room = taken + state.pending_bytes() + bytes <= quota_bytes;
        Load { quota_bytes, has_room, backlog_bytes: state.pending_bytes(), read_wait }
    }

    pub fn status(&self) -> DiskStatus {
        let (queue, latency) = self.pool.queue_and_latency();
        let state = self.state.lock();
        DiskStatus {
            path: self.device.path().to_owned(),
            quota_bytes: state.limits.quota_bytes,
            used_bytes: state.index.allocator.used_bytes() + state.log_bytes,
            pinned_bytes: state.index.pinned_bytes(),
            index_bytes: state.index.heap_bytes(),
            blocks: state.index.len(),
            healthy: self.is_healthy(),
            queue,
            latency,
        }
    }
}
