//! The thread that makes every change to a drive's files: fills, eviction, reclaiming and the index file.
//!
//! Before each write, what the segments take plus [`Limits::reserve_bytes`] is within the quota, and the
//! index file is within [`Limits::log_bytes`]. That is why the files never pass the quota.

mod commit;
mod recovery;
mod room;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use self::room::Need;
use super::FillOutcome;
use super::device::is_full;
use super::drive::Drive;
use super::index::Stored;
use super::limits::Limits;
use super::log::Log;
use super::record::{BLOCK_RECORD_BYTES, Description, MAX_DESCRIPTION_BYTES, OBJECT_RECORD_BYTES};
use super::slot::{Codec, INLINE_BYTES, PAGE_BYTES, Slot};
use super::state::{Goal, State};
use super::tier::Shared;
use crate::host::Instant;
use crate::version::BlockKey;

/// How long a change stays out of the index file. It bounds what a kill loses.
const COMMIT_INTERVAL: Duration = Duration::from_millis(250);
/// How long a full file system holds the quota down before more space is tried.
const FULL_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Writer {
    drive: Arc<Drive>,
    shared: Arc<Shared>,
    /// `None` while the index file cannot be appended to, or there is none.
    log: Option<Log>,
    /// Whether this writer has removed the index file durably, and written none since.
    log_is_gone: bool,
    /// What the files took when the file system was found full, and when.
    full: Option<(u64, Instant)>,
    last_commit: Instant,
    last_snapshot: Instant,
    buffer: Vec<u8>,
}

impl Writer {
    pub fn new(drive: Arc<Drive>, shared: Arc<Shared>) -> Self {
        let now = Instant::now();
        Self {
            drive,
            shared,
            log: None,
            log_is_gone: false,
            full: None,
            last_commit: now,
            last_snapshot: now,
            buffer: Vec::new(),
        }
    }

    /// Works until the drive closes or is taken out.
    fn serve(&mut self) {
        let drive = self.drive.clone();
        while drive.is_healthy() {
            let mut state = drive.state.lock();
            if state.queue.is_empty() && state.waiters.is_empty() && !state.closing {
                drive.work.wait_for(&mut state, COMMIT_INTERVAL.saturating_sub(self.last_commit.elapsed()));
            }
            let taken = state.taken();
            let (mut asked, mut durable) = (false, false);
            for waiter in &mut state.waiters {
                waiter.served = matches!(waiter.goal, Goal::Flushed(fills) if fills <= taken)
                    || waiter.goal == Goal::Durable;
                asked |= waiter.served;
                durable |= waiter.goal == Goal::Durable;
            }
            let next = state.queue.pop_front();
            if next.is_none() && state.closing && !asked {
                return;
            }
            drop(state);
            if asked || self.last_commit.elapsed() >= COMMIT_INTERVAL {
                let kept = self.keep_house(durable, asked || next.is_none());
                self.answer(kept);
            }
            if let Some(key) = next {
                self.fill(key);
            }
        }
    }

    fn answer(&mut self, kept: io::Result<()>) {
        let served: Vec<_> = self.drive.state.lock().waiters.extract_if(.., |waiter| waiter.served).collect();
        match kept {
            Ok(()) => served.into_iter().for_each(|waiter| waiter.reply.send(()).unwrap_or(())),
            Err(error) => self.failed(&error),
        }
    }

    /// Applies what has changed around the drive, and brings the index file up to date.
    fn keep_house(&mut self, durable: bool, tidy: bool) -> io::Result<()> {
        self.last_commit = Instant::now();
        self.full.take_if(|(_, since)| since.elapsed() > FULL_PAUSE);
        self.shared.apply_touches();
        self.trim_inline();
        let freed = self.evict_for(Need::default()).1;
        // Removals go to the file first, so that after a kill it names no slot that was given back.
        let mut committed = self.commit(durable);
        if let Err(error) = &committed
            && is_full(error)
        {
            self.failed(error);
            self.evict_for(Need::default());
            self.reclaim(None)?;
            // An index that cannot be written must not stay behind to bring removed blocks back.
            committed =
                self.commit(durable).or_else(|error| if durable { self.drop_log() } else { Err(error) });
        }
        self.reclaim((!tidy && !freed).then(Need::default))?;
        committed
    }

    fn failed(&mut self, error: &io::Error) {
        if !is_full(error) {
            return self.drive.blame(&self.drive.write_errors, error);
        }
        let state = self.drive.state.lock();
        let taken = state.index.space.allocated_bytes() + state.log_bytes;
        drop(state);
        self.full = Some((taken, Instant::now()));
        if self.shared.is_time_to_warn() {
            let directory = self.drive.device.path().display();
            tracing::warn!(%directory, %error, "the file system is full; the cache keeps to the space that it has");
        }
    }

    fn limits(&self, state: &State) -> Limits {
        let quota_bytes = state.limits.quota_bytes.min(self.full.map_or(u64::MAX, |(taken, _)| taken));
        Limits { quota_bytes, ..state.limits }
    }

    fn fill(&mut self, key: BlockKey) {
        let drive = self.drive.clone();
        let Some((version, data)) =
            drive.state.lock().pending.get(&key).map(|it| (it.fill.version.clone(), it.fill.data.clone()))
        else {
            return;
        };
        let description = Description::encode(&version.name, &version.info);
        let written = self.write(key, &data, description.len());
        let mut state = drive.state.lock();
        state.planned_bytes = 0;
        let pending = state.take_pending(key);
        let outcome = match (&written, &pending) {
            (&Ok(Ok(slot)), Some(pending)) => {
                let (description, usage) = (Description(&description), pending.fill.usage);
                let block =
                    Stored { version: &version, description, number: key.number, data: &data, slot, usage };
                state.index.insert(block);
                FillOutcome::Stored
            }
            // It was evicted, or given up for hung, while it was written.
            (&Ok(Ok(slot)), None) => {
                slot.into_iter().for_each(|slot| state.index.space.release(slot, data.len() as u32));
                FillOutcome::Dropped
            }
            (&Ok(Err(outcome)), _) => outcome,
            (Err(_), _) => FillOutcome::Failed,
        };
        if let (Some(id), Some(pending)) = (state.index.find(key), &pending) {
            state.index.pin(id, pending.pinned_until_ms);
        }
        drop((state, data));
        if let Err(error) = written {
            self.failed(&error);
        }
        if let Some(pending) = pending {
            drop(pending.fill.data);
            (pending.fill.done)(outcome);
        }
    }

    /// Makes room for a block and writes it. Gives its slot, `None` if it is to be inline, or why not.
    fn write(
        &mut self,
        key: BlockKey,
        data: &[u8],
        described: usize,
    ) -> io::Result<Result<Option<Slot>, FillOutcome>> {
        let (drive, length) = (self.drive.clone(), data.len() as u32);
        let mut state = drive.state.lock();
        state.expire_pins();
        let (index, limits) = (&state.index, self.limits(&state));
        if index.find(key).is_some() {
            return Ok(Err(FillOutcome::AlreadyStored));
        }
        let inline = length <= INLINE_BYTES && index.inline_count() < limits.inline_count;
        let record_bytes = OBJECT_RECORD_BYTES + BLOCK_RECORD_BYTES + described as u64;
        let need = match inline {
            true => Need { slot_bytes: 0, record_bytes: record_bytes + u64::from(length) },
            false => {
                Need { slot_bytes: index.space.cost(length) + index.space.segment_overhead(), record_bytes }
            }
        };
        // Nothing is evicted for a block that could never fit.
        let least = need.slot_bytes + limits.reserve_bytes(need.record_bytes) + index.pinned_bytes();
        let possible = described <= MAX_DESCRIPTION_BYTES && least <= limits.quota_bytes;
        let fits = need.fits(index, limits);
        state.planned_bytes = need.slot_bytes + 3 * need.record_bytes;
        drop(state);
        if possible && !fits {
            self.shared.apply_touches();
        }
        if !possible || !self.evict_for(need).0 {
            return Ok(Err(FillOutcome::Dropped));
        }
        if self.log_is_too_long(&drive.state.lock()) {
            self.commit(false)?;
        }
        if inline {
            return self.reclaim(Some(need)).map(|()| Ok(None));
        }
        let Some((slot, grows)) = drive.state.lock().index.space.reserve(length) else {
            return Ok(Err(FillOutcome::Dropped));
        };
        let written = self.reclaim(Some(need)).and_then(|()| {
            Codec::new(key, length).encode(data, &mut self.buffer);
            self.write_buffer(slot, grows)
        });
        if written.is_err() {
            drive.state.lock().index.space.release(slot, length);
        }
        written.map(|()| Ok(Some(slot)))
    }

    fn write_buffer(&mut self, slot: Slot, grows: bool) -> io::Result<()> {
        if !grows {
            self.commit_departures();
        }
        let sparse = self.await_readers(|leased| leased == slot)?.index.space.is_sparse(slot.class);
        // Whole pages spare the kernel a read. A whole slot lets any block move in without free space.
        let padded = match sparse {
            true => self.buffer.len().next_multiple_of(PAGE_BYTES as usize),
            false => slot.class.slot_bytes() as usize,
        };
        self.buffer.resize(padded, 0);
        self.drive.device.write(slot, grows, &self.buffer)?;
        self.drive.write_errors.store(0, Relaxed);
        Ok(())
    }
}
