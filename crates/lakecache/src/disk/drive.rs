//! One directory of the tier: the state that readers, callers and its writer share, and its health.
//!
//! `state` is never held across I/O or a callback. Whoever waits for the writer waits in `state`, and not
//! in the writer's hands, so that taking a hung drive out can release them all.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures::channel::oneshot;
use tokio::sync::watch;

use super::device::Device;
use super::index::Index;
use super::limits::Limits;
use super::placement::Load;
use super::polling::Backoff;
use super::pool::Pool;
use super::state::{Goal, State, Waiter};
use super::{DiskStatus, Fill, FillOutcome};
use crate::counters::Counters;
use crate::host::{Condvar, Mutex, MutexGuard};

/// Hangs are counted in ticks and not on the clock, so that a suspended process blames no disk.
pub(super) const TICK: Duration = Duration::from_millis(100);
const READ_PATIENCE: Duration = Duration::from_secs(3);
/// The kernel holds writers back while it catches up, so they get longer.
const WRITE_PATIENCE: Duration = Duration::from_secs(10);
/// This many failed reads in a row, or failed writes, take a drive out.
const MAX_ERRORS: u32 = 3;

pub(super) struct Drive {
    pub device: Device,
    pub pool: Pool,
    pub backoff: Backoff,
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

impl Drive {
    /// `index` is empty, and stands in until the writer has loaded the real one.
    pub fn new(device: Device, index: Index, counters: Arc<Counters>) -> Self {
        Self {
            device,
            pool: Pool::default(),
            backoff: Backoff::default(),
            counters,
            state: Mutex::new(State::new(index)),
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
        state.enqueue(key, fill);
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
        let has_room = taken + state.pending_bytes() + bytes <= quota_bytes;
        Load { quota_bytes, has_room, backlog_bytes: state.pending_bytes(), read_wait }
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
