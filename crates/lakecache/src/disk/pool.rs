//! The bounded queue and threads behind the reads that must wait for a device.
//!
//! A read's reply stays in the pool while a thread works on it, so a hung read can be abandoned.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;

use super::adaptor::{Adaptor, Queue, max_wait};
use super::drive::Drive;
use super::{DiskHit, DiskRead, ReadMode, read};
use crate::counters::{Counter, Counters};
use crate::host::{self, Condvar, Instant, Mutex, MutexGuard};
use crate::version::BlockKey;

const MAX_THREADS: usize = 16;
const MAX_READS: usize = 4096;
const MAX_HINTS: usize = 64;
const IDLE_THREAD_LIFE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct ReadPool {
    state: Mutex<PoolState>,
    work: Condvar,
    /// Whether reads may be diverted now, for the hit path to see without the lock.
    slow: AtomicBool,
}

#[derive(Default)]
struct PoolState {
    /// Oldest first. Those from `next_to_start` on wait for a thread.
    reads: BTreeMap<u64, Read>,
    next_to_start: u64,
    next_ticket: u64,
    /// Blocks to prefetch into the page cache, once no read is waiting for a thread.
    hints: VecDeque<BlockKey>,
    adaptor: Adaptor,
    threads: usize,
    idle_threads: usize,
    closed: bool,
}

struct Read {
    key: BlockKey,
    range: Range<u32>,
    touch: bool,
    /// `None` for a probe, or once abandoned.
    reply: Option<oneshot::Sender<DiskHit>>,
    /// After this the reader is released, to try the origin.
    deadline: Option<Instant>,
    overdue: bool,
    since: Instant,
    ahead: usize,
    ticks: u32,
}

impl PoolState {
    fn queue(&self, now: Instant) -> Queue {
        let oldest = self.reads.values().next().map_or(Duration::ZERO, |read| now.duration_since(read.since));
        Queue { reads: self.reads.len(), oldest }
    }
}

impl ReadPool {
    /// Queues a read of a block that `drive` holds, or diverts it.
    pub fn read(&self, drive: &Arc<Drive>, key: BlockKey, range: Range<u32>, mode: ReadMode) -> DiskRead {
        let now = Instant::now();
        let mut state = self.state.lock();
        let queue = state.queue(now);
        self.update_slow_flag(&state, now);
        // Checked under the lock, so that `fail_all` cannot miss this read.
        if state.closed || !drive.is_healthy() {
            return DiskRead::Miss;
        }
        if queue.reads >= MAX_READS {
            return if mode.origin_latency.is_some() { DiskRead::Diverted } else { DiskRead::Miss };
        }
        let (reply, outcome) =
            if mode.origin_latency.is_some_and(|origin| state.adaptor.diverts(queue, origin)) {
                if !state.adaptor.wants_probe(now, queue) {
                    return DiskRead::Diverted;
                }
                (None, DiskRead::Diverted)
            } else {
                let (reply, answer) = oneshot::channel();
                (Some(reply), DiskRead::Waiting(answer.map(Result::ok).boxed()))
            };
        let ticket = state.next_ticket;
        let touch = mode.touch && reply.is_some();
        state.next_ticket += 1;
        let deadline = mode.origin_latency.filter(|_| reply.is_some()).map(|origin| now + max_wait(origin));
        state.reads.insert(
            ticket,
            Read {
                key,
                range,
                touch,
                reply,
                deadline,
                overdue: false,
                since: now,
                ahead: queue.reads,
                ticks: 0,
            },
        );
        self.wake(drive, state);
        outcome
    }

    /// Notes the wait of a read that needed no thread.
    pub fn record(&self, latency: Duration) {
        self.state.lock().adaptor.record(Instant::now(), latency, 0);
    }

    pub fn is_slow(&self) -> bool {
        self.slow.load(Relaxed)
    }

    fn update_slow_flag(&self, state: &PoolState, now: Instant) {
        self.slow.store(state.adaptor.is_slow_now(now, state.queue(now)), Relaxed);
    }

    /// A hint is dropped while the disk is behind, since the read may then be diverted.
    pub fn hint(&self, drive: &Arc<Drive>, key: BlockKey) {
        let mut state = self.state.lock();
        let behind = state.adaptor.diverts(state.queue(Instant::now()), Duration::ZERO);
        if !state.closed && !behind && state.hints.len() < MAX_HINTS && !state.hints.contains(&key) {
            state.hints.push_back(key);
            self.wake(drive, state);
        }
    }

    fn wake(&self, drive: &Arc<Drive>, mut state: MutexGuard<'_, PoolState>) {
        let jobs = (state.next_ticket - state.next_to_start) as usize + state.hints.len().min(1);
        let grow = jobs > state.idle_threads && state.threads < MAX_THREADS;
        state.threads += usize::from(grow);
        drop(state);
        self.work.notify_one();
        if grow {
            let own = drive.clone();
            if host::spawn_thread("lakecache-read", move || own.pool.serve(&own)).is_err() {
                self.state.lock().threads -= 1;
                self.fail_all(&drive.counters);
            }
        }
    }

    fn serve(&self, drive: &Drive) {
        let mut state = self.state.lock();
        while !state.closed {
            let ticket = state.next_to_start;
            if let Some(read) = state.reads.get(&ticket) {
                let key = read.key;
                let range = read.range.clone();
                let touch = read.touch;
                let wanted = !read.overdue && !read.reply.as_ref().is_some_and(oneshot::Sender::is_canceled);
                state.next_to_start += 1;
                let hit = MutexGuard::unlocked(&mut state, || {
                    wanted.then(|| read::read_waiting(drive, key, range, touch))
                });
                if let (Some(read), Some(hit)) = (state.reads.remove(&ticket), hit.flatten()) {
                    let now = Instant::now();
                    state.adaptor.record(now, now.duration_since(read.since), read.ahead);
                    self.update_slow_flag(&state, now);
                    MutexGuard::unlocked(&mut state, || drop(read.reply.map(|reply| reply.send(hit))));
                }
            } else if let Some(key) = state.hints.pop_front() {
                MutexGuard::unlocked(&mut state, || read::prefetch(drive, key));
            } else {
                state.idle_threads += 1;
                let timed_out = self.work.wait_for(&mut state, IDLE_THREAD_LIFE).timed_out();
                state.idle_threads -= 1;
                if timed_out && state.next_to_start == state.next_ticket {
                    break;
                }
            }
        }
        state.threads -= 1;
    }

    /// Called on each watchdog tick. Returns how many ticks the oldest running read has lasted.
    pub fn tick(&self) -> u32 {
        let state = &mut *self.state.lock();
        self.update_slow_flag(state, Instant::now());
        let started = state.reads.range_mut(..state.next_to_start).map(|(_, read)| {
            read.ticks = read.ticks.saturating_add(1);
            read.ticks
        });
        started.max().unwrap_or(0)
    }

    /// Releases the readers that have waited too long. They retry, and the adaptor then diverts them.
    pub fn release_overdue(&self) {
        let now = Instant::now();
        let mut state = self.state.lock();
        let mut replies = Vec::new();
        for read in
            state.reads.values_mut().filter(|read| read.deadline.is_some_and(|deadline| deadline < now))
        {
            read.overdue = true;
            replies.extend(read.reply.take());
        }
        drop(state);
    }

    /// Fails every read. Those that a thread works on stay listed until it returns.
    pub fn fail_all(&self, counters: &Counters) {
        let mut state = self.state.lock();
        let failed = state.reads.values().filter(|read| read.reply.is_some() || read.overdue).count();
        let replies: Vec<_> = state.reads.values_mut().filter_map(|read| read.reply.take()).collect();
        state.reads.values_mut().for_each(|read| (read.deadline, read.overdue) = (None, false));
        let waiting = state.next_to_start;
        state.reads.split_off(&waiting);
        state.next_to_start = state.next_ticket;
        state.hints.clear();
        if !state.closed {
            counters.add(Counter::DiskReadFailures, failed as u64);
        }
        drop((state, replies));
    }

    /// Resets the latency estimate. False while one of its reads still hangs.
    pub fn restart(&self) -> bool {
        let mut state = self.state.lock();
        state.adaptor = Adaptor::default();
        state.reads.is_empty()
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.work.notify_all();
    }

    pub fn diverts(&self, origin_latency: Duration) -> bool {
        let state = self.state.lock();
        state.adaptor.diverts(state.queue(Instant::now()), origin_latency)
    }

    /// How long the reads that are queued now would hold up another.
    pub fn wait(&self) -> Duration {
        let state = self.state.lock();
        if state.reads.is_empty() {
            Duration::ZERO
        } else {
            state.adaptor.expected(state.queue(Instant::now()))
        }
    }

    /// The length of the queue, and the recent latency.
    pub fn queue_and_latency(&self) -> (u64, Duration) {
        let state = self.state.lock();
        (state.reads.len() as u64, state.adaptor.latency())
    }
}
