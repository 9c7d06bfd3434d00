//! The thread that makes every change to a drive's files: fills, eviction, reclaiming and the index file.
//!
//! Before each write, what the segments take plus [`Limits::reserve_bytes`] is within the quota, and the
//! index file is within [`Limits::log_bytes`]. That is why the files never pass the quota.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::MutexGuard;

use super::FillOutcome;
use super::device::Operation;
use super::drive::{Drive, Goal, State, TICK};
use super::index::{Index, Stored};
use super::limits::Limits;
use super::log::{FRAME_HEADER_BYTES, Log};
use super::record::{BLOCK_RECORD_BYTES, Description, MAX_DESCRIPTION_BYTES, OBJECT_RECORD_BYTES};
use super::slot::{Codec, INLINE_BYTES, Slot, stored_bytes};
use super::space::Reclaim;
use super::tier::{Shared, unix_ms};
use crate::version::BlockKey;

/// How long a change stays out of the index file. It bounds what a kill loses.
const COMMIT_INTERVAL: Duration = Duration::from_millis(250);
/// How often the eviction order is saved, so that a kill does not lose it all.
const ORDER_INTERVAL: Duration = Duration::from_secs(600);
/// How long a full file system holds the quota down before more space is tried.
const FULL_PAUSE: Duration = Duration::from_secs(2);
/// How many blocks are evicted under one hold of the lock.
const EVICTION_BATCH: usize = 1024;

pub(super) struct Writer {
    pub drive: Arc<Drive>,
    pub shared: Arc<Shared>,
    /// `None` while the index file cannot be appended to, or there is none.
    pub log: Option<Log>,
    /// What the files took when the file system was found full, and when.
    full: Option<(u64, Instant)>,
    last_commit: Instant,
    last_snapshot: Instant,
    buffer: Vec<u8>,
}

/// What a fill adds.
#[derive(Clone, Copy, Default)]
struct Need {
    slot_bytes: u64,
    record_bytes: u64,
}

impl Need {
    fn fits(self, index: &Index, limits: Limits) -> bool {
        let reserve = limits.reserve_bytes(index.snapshot_bytes() + self.record_bytes);
        index.space.needed_bytes() + self.slot_bytes + reserve <= limits.quota_bytes
            && index.charged_bytes() <= limits.memory_bytes
    }
}

impl Writer {
    pub fn new(drive: Arc<Drive>, shared: Arc<Shared>) -> Self {
        let now = Instant::now();
        Self {
            drive,
            shared,
            log: None,
            full: None,
            last_commit: now,
            last_snapshot: now,
            buffer: Vec::new(),
        }
    }

    /// Works until the drive closes or is taken out.
    pub fn serve(&mut self) {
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
    pub fn keep_house(&mut self, durable: bool, tidy: bool) -> io::Result<()> {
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

    pub fn failed(&mut self, error: &io::Error) {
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
        let state = drive.state.lock();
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
        let sparse = self.await_readers(|leased| leased == slot)?.index.space.is_sparse(slot.class);
        // Whole pages spare the kernel a read. A whole slot lets any block move in without free space.
        let padded = match sparse {
            true => self.buffer.len().next_multiple_of(super::slot::PAGE_BYTES as usize),
            false => slot.class.slot_bytes() as usize,
        };
        self.buffer.resize(padded, 0);
        self.drive.device.write(slot, grows, &self.buffer)?;
        self.drive.write_errors.store(0, Relaxed);
        Ok(())
    }

    /// Waits until none of these slots is being read. They have no block, so no new read can start.
    fn await_readers(&self, wanted: impl Fn(Slot) -> bool) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.drive.state.lock();
        while state.leases.iter().any(|&leased| wanted(leased)) {
            if !self.drive.is_healthy() {
                return Err(io::Error::other("a read hangs"));
            }
            self.drive.released.wait_for(&mut state, TICK);
        }
        Ok(state)
    }

    /// Evicts until `need` fits. Says whether it does, and whether anything was evicted.
    fn evict_for(&self, need: Need) -> (bool, bool) {
        let mut state = self.drive.state.lock();
        let limits = self.limits(&state);
        let pin_limit = state.limits.pinned_bytes();
        state.index.expire_pins(unix_ms(SystemTime::now()), pin_limit);
        let index = &mut state.index;
        let protected =
            limits.protected_bytes(index.snapshot_bytes(), index.inline_weight(), index.pinned_bytes());
        index.set_protected_limit(if self.shared.segmented { protected } else { 0 });
        let mut evicted = 0;
        while !need.fits(&state.index, limits) {
            let Some(victim) = state.index.victim() else { return (false, evicted > 0) };
            state.index.remove(victim);
            evicted += 1;
            if evicted % EVICTION_BATCH == 0 {
                MutexGuard::bump(&mut state);
            }
        }
        (true, evicted > 0)
    }

    /// Evicts the coldest inline blocks after their limit was lowered.
    fn trim_inline(&self) {
        let mut state = self.drive.state.lock();
        let (index, limit) = (&state.index, state.limits.inline_count);
        let inline = index.entries().filter(|&id| index.entry(id).slot().is_none() && !index.is_pinned(id));
        let excess: Vec<_> = inline.take(index.inline_count().saturating_sub(limit) as usize).collect();
        for id in excess {
            state.index.remove(id);
        }
    }

    /// Gives vacant slots back until the files leave room for the records of `need`, or else all of them.
    fn reclaim(&mut self, need: Option<Need>) -> io::Result<()> {
        let (drive, mut moved) = (self.drive.clone(), false);
        loop {
            let state = drive.state.lock();
            let (index, limits) = (&state.index, self.limits(&state));
            let taken = |need: Need| {
                index.space.allocated_bytes()
                    + limits.reserve_bytes(index.snapshot_bytes() + need.record_bytes)
            };
            if need.is_some_and(|need| taken(need) <= limits.quota_bytes) {
                return Ok(());
            }
            let Some(step) = index.space.next_reclaim() else { return Ok(()) };
            match step {
                Reclaim::Punch { class, ref slots } => {
                    drop(state);
                    drop(self.await_readers(|slot| slot.class == class && slots.contains(&slot.number))?);
                    let first = Slot { class, number: slots.start };
                    drive.device.punch(first, 0..slots.len() as u64 * class.slot_bytes())?;
                }
                Reclaim::Move { entry, from, to } => {
                    let (key, length) = (index.key(entry), index.entry(entry).length());
                    drop(state);
                    if !self.copy(key, length, from, to)? {
                        continue;
                    }
                    moved = true;
                }
                Reclaim::Truncate { class, slots } => {
                    drop(state);
                    // The file learns of a move before the old copy goes. If it cannot, space comes first.
                    if std::mem::take(&mut moved) {
                        let _ = self.commit(false);
                    }
                    drop(self.await_readers(|slot| slot.class == class && slot.number >= slots)?);
                    drive.device.truncate(class, slots)?;
                }
            }
            drive.state.lock().index.reclaimed(&step);
        }
    }

    /// Copies a slot with its checksums, so damage stays visible. A block that cannot be copied is dropped.
    fn copy(&mut self, key: BlockKey, length: u32, from: Slot, to: Slot) -> io::Result<bool> {
        let (device, buffer) = (&self.drive.device, &mut self.buffer);
        buffer.resize(stored_bytes(length) as usize, 0);
        let read = device.run(Operation::Read, buffer.len(), || device.read_exact(from, 0, buffer));
        let Err(error) = read.and_then(|()| self.write_buffer(to, false)) else { return Ok(true) };
        let mut state = self.drive.state.lock();
        if let Some(id) = state.index.find(key) {
            state.index.remove(id);
        }
        if is_full(&error) || error.kind() == io::ErrorKind::UnexpectedEof { Ok(false) } else { Err(error) }
    }

    fn log_is_too_long(&self, state: &State) -> bool {
        let length = state.log_bytes + FRAME_HEADER_BYTES + state.index.journal.bytes();
        length > self.limits(state).log_bytes(state.index.snapshot_bytes())
    }

    /// Brings the index file up to date, by appending the journal or with a snapshot.
    pub fn commit(&mut self, durable: bool) -> io::Result<()> {
        let drive = self.drive.clone();
        let mut state = drive.state.lock();
        if !self.shared.persistent || (state.index.len() == 0 && !self.limits(&state).has_room()) {
            drop(state);
            return self.drop_log();
        }
        let journal = &state.index.journal;
        let outdated =
            journal.needs_snapshot || (journal.reordered && self.last_snapshot.elapsed() > ORDER_INTERVAL);
        let Some(mut log) = self.log.take().filter(|_| !outdated && !self.log_is_too_long(&state)) else {
            drop(state);
            return self.snapshot();
        };
        let (promises, records) = (state.index.journal.promises, state.index.journal.take());
        drop(state);
        if !records.is_empty() {
            if !log.is_whole(&drive.device) {
                return self.snapshot();
            }
            log.append(&drive.device, &records)?;
            drive.state.lock().log_bytes = log.length();
        }
        if durable {
            log.sync(&drive.device)?;
            drive.state.lock().kept_promises = Some(promises);
        }
        self.log = Some(log);
        Ok(())
    }

    fn snapshot(&mut self) -> io::Result<()> {
        let drive = &self.drive;
        let mut state = drive.state.lock();
        let (promises, mut cursor) = (state.index.journal.promises, state.index.begin_snapshot());
        drop(state);
        let frames = std::iter::repeat_with(|| drive.state.lock().index.next_frame(&mut cursor));
        let log =
            Log::create(&drive.device, self.shared.block_size, frames.take_while(|frame| !frame.is_empty()));
        let mut state = drive.state.lock();
        state.index.end_snapshot();
        let log = self.log.insert(log?);
        (state.log_bytes, state.kept_promises) = (log.length(), Some(promises));
        self.last_snapshot = Instant::now();
        Ok(())
    }

    /// Goes on without an index file, which keeps every removal.
    pub fn drop_log(&mut self) -> io::Result<()> {
        self.log = None;
        if self.drive.state.lock().log_bytes > 0 {
            Log::remove(&self.drive.device)?;
        }
        let mut state = self.drive.state.lock();
        state.index.journal.reset();
        (state.log_bytes, state.kept_promises) = (0, Some(state.index.journal.promises));
        Ok(())
    }
}

pub(super) fn is_full(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}
