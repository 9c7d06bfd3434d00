//! The thread that makes every change to a drive's files: fills, eviction, reclaiming and the index file.
//!
//! Before each write, what the segments take plus `Limits::reserve_bytes` is within the quota, and the
//! index file is within `Limits::log_bytes`. That is why the files never pass the quota.

mod evict;
mod index_file;
mod segments;
mod supervisor;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use self::evict::SpaceNeeded;
use self::index_file::IndexFile;
use self::segments::SegmentWriter;
pub(super) use self::supervisor::Supervisor;
use super::FillOutcome;
use super::device::is_full;
use super::drive::Drive;
use super::drive_set::DriveSet;
use super::index::WrittenBlock;
use super::record::{BLOCK_RECORD_BYTES, Description, MAX_DESCRIPTION_BYTES, OBJECT_RECORD_BYTES};
use super::slot::{INLINE_BYTES, Slot};
use super::state::Barrier;
use crate::host::Instant;
use crate::version::BlockKey;

/// The longest that a change waits to be written to the index file. It bounds what a kill loses.
const COMMIT_INTERVAL: Duration = Duration::from_millis(250);
/// How often the writer looks whether its files have been deleted.
const FILE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a full file system holds the quota down before more space is tried.
const FULL_PAUSE: Duration = Duration::from_secs(2);

struct Writer {
    drive: Arc<Drive>,
    drive_set: Arc<DriveSet>,
    index_file: IndexFile,
    segments: SegmentWriter,
    last_commit: Instant,
    last_file_check: Instant,
}

impl Writer {
    fn new(drive: Arc<Drive>, drive_set: Arc<DriveSet>) -> Self {
        let index_file = IndexFile::new(drive.clone(), drive_set.clone());
        let segments = SegmentWriter::new(drive.clone());
        Self {
            drive,
            drive_set,
            index_file,
            segments,
            last_commit: Instant::now(),
            last_file_check: Instant::now(),
        }
    }

    /// Works until the drive closes or is taken out.
    fn serve(&mut self) {
        let drive = self.drive.clone();
        while drive.is_healthy() && self.check_files() {
            let mut state = drive.state.lock();
            if state.queue.is_empty() && state.waiters.is_empty() && !state.closing {
                drive.work.wait_for(&mut state, COMMIT_INTERVAL.saturating_sub(self.last_commit.elapsed()));
            }
            let taken = state.taken();
            let mut asked = false;
            let mut durable = false;
            for waiter in &mut state.waiters {
                waiter.served = matches!(waiter.barrier, Barrier::Flushed(fills) if fills <= taken)
                    || waiter.barrier == Barrier::Durable;
                asked |= waiter.served;
                durable |= waiter.barrier == Barrier::Durable;
            }
            let next = state.queue.pop_front();
            if next.is_none() && state.closing && !asked {
                return;
            }
            drop(state);
            if asked || self.last_commit.elapsed() >= COMMIT_INTERVAL {
                let kept = self.maintain(durable, asked || next.is_none());
                self.reply_to_waiters(kept);
            }
            if let Some(key) = next {
                self.fill(key);
            }
        }
    }

    /// False if a segment was deleted. The drive is then taken out, and the probe that brings it back drops the
    /// blocks that were lost.
    fn check_files(&mut self) -> bool {
        if self.last_file_check.elapsed() < FILE_CHECK_INTERVAL {
            return true;
        }
        self.last_file_check = Instant::now();
        self.index_file.replace_if_deleted();
        let has_deleted_segment = self.drive.device.has_deleted_segment();
        if has_deleted_segment {
            self.drive.take_out(&"one of its files was deleted");
        }
        !has_deleted_segment
    }

    fn reply_to_waiters(&mut self, kept: io::Result<()>) {
        let served: Vec<_> = self.drive.state.lock().waiters.extract_if(.., |waiter| waiter.served).collect();
        match kept {
            Ok(()) => served.into_iter().for_each(|waiter| waiter.reply.send(()).unwrap_or(())),
            Err(error) => self.drive.write_failed(&error),
        }
    }

    /// Applies memory hits and changed limits, and commits the index. With `tidy` it also gives back every vacant slot.
    fn maintain(&mut self, durable: bool, tidy: bool) -> io::Result<()> {
        self.last_commit = Instant::now();
        self.drive.state.lock().full.take_if(|(_, since)| since.elapsed() > FULL_PAUSE);
        self.drive_set.apply_touches();
        evict::trim_inline(&self.drive);
        let freed = evict::evict_for(&self.drive, SpaceNeeded::default()).evicted_any;
        // Removals go to the file first, so that after a kill it names no slot that was given back.
        let mut committed = self.index_file.commit(durable);
        if let Err(error) = &committed
            && is_full(error)
        {
            self.drive.write_failed(error);
            evict::evict_for(&self.drive, SpaceNeeded::default());
            self.reclaim(None)?;
            // An index that cannot be written must not stay behind to bring removed blocks back.
            committed = self
                .index_file
                .commit(durable)
                .or_else(|error| if durable { self.index_file.remove() } else { Err(error) });
        }
        self.reclaim((!tidy && !freed).then(SpaceNeeded::default))?;
        committed
    }

    fn reclaim(&mut self, need: Option<SpaceNeeded>) -> io::Result<()> {
        self.segments.reclaim(&mut self.index_file, need)
    }

    fn fill(&mut self, key: BlockKey) {
        let drive = self.drive.clone();
        let Some((version, data)) =
            drive.state.lock().pending.get(&key).map(|it| (it.fill.version.clone(), it.fill.data.clone()))
        else {
            return;
        };
        let description = Description::encode(&version.name, &version.info);
        let written = self.write(key, &data, Description(&description));
        let mut state = drive.state.lock();
        state.planned_bytes = 0;
        let pending = state.take_pending(key);
        let outcome = match (&written, &pending) {
            (&Ok(Ok(slot)), Some(pending)) => {
                let description = Description(&description);
                let usage = pending.fill.usage;
                let block = WrittenBlock {
                    version: &version,
                    description,
                    number: key.number,
                    data: &data,
                    slot,
                    usage,
                    cached_at_ms: pending.fill.cached_at_ms,
                };
                state.index.insert(block);
                FillOutcome::Stored
            }
            // While it was being written, it was evicted or its write timed out.
            (&Ok(Ok(slot)), None) => {
                slot.into_iter().for_each(|slot| state.index.allocator.release(slot, data.len() as u32));
                FillOutcome::Dropped
            }
            (&Ok(Err(outcome)), _) => outcome,
            (Err(_), _) => FillOutcome::Failed,
        };
        if let (Some(id), Some(pending)) = (state.index.find(key), &pending) {
            if pending.fill.warm {
                state.index.expect_reads(id);
            }
            state.index.pin(id, pending.pinned_until_ms);
        }
        while state.index.evict_over_quota() {}
        drop((state, data));
        if let Err(error) = written {
            self.drive.write_failed(&error);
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
        description: Description<'_>,
    ) -> io::Result<Result<Option<Slot>, FillOutcome>> {
        let drive = self.drive.clone();
        let length = data.len() as u32;
        let described = description.0.len();
        let mut state = drive.state.lock();
        state.expire_pins();
        let limits = state.effective_limits();
        state.index.set_quota_limits(limits.quota_bytes, limits.drives);
        let index = &state.index;
        if index.find(key).is_some() {
            return Ok(Err(FillOutcome::AlreadyStored));
        }
        let inline = length <= INLINE_BYTES && index.inline_count() < limits.inline_count;
        // An object that expires has one more record, for its time.
        let block_records =
            1 + u64::from(state.pending.get(&key).is_some_and(|pending| pending.fill.cached_at_ms > 0));
        let record_bytes = OBJECT_RECORD_BYTES + block_records * BLOCK_RECORD_BYTES + described as u64;
        let need = match inline {
            true => SpaceNeeded { slot_bytes: 0, record_bytes: record_bytes + u64::from(length) },
            false => SpaceNeeded {
                slot_bytes: index.allocator.cost(length) + index.allocator.segment_overhead(),
                record_bytes,
            },
        };
        // Nothing is evicted for a block that could never fit.
        let least = need.slot_bytes + limits.reserve_bytes(need.record_bytes) + index.pinned_bytes();
        let possible = described <= MAX_DESCRIPTION_BYTES
            && least <= limits.quota_bytes
            && index.quota_admits(description.name(), length);
        let fits = need.fits(index, limits);
        state.planned_bytes = need.slot_bytes + 3 * need.record_bytes;
        drop(state);
        if possible && !fits {
            self.drive_set.apply_touches();
        }
        if !possible || !evict::evict_for(&self.drive, need).fits {
            return Ok(Err(FillOutcome::Dropped));
        }
        if index_file::is_too_long(&drive.state.lock()) {
            self.index_file.commit(false)?;
        }
        if inline {
            return self.reclaim(Some(need)).map(|()| Ok(None));
        }
        let Some((slot, grows)) = drive.state.lock().index.allocator.reserve(length) else {
            return Ok(Err(FillOutcome::Dropped));
        };
        let written = self.reclaim(Some(need)).and_then(|()| {
            self.segments.encode(key, data);
            self.segments.write_buffer(&mut self.index_file, slot, grows)
        });
        if written.is_err() {
            drive.state.lock().index.allocator.release(slot, length);
        }
        written.map(|()| Ok(Some(slot)))
    }
}
