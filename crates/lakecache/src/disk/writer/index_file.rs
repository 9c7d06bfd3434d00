//! Keeping the index file up to date, within its share of the quota.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::disk::drive::Drive;
use crate::disk::drive_set::DriveSet;
use crate::disk::index::Snapshot;
use crate::disk::log::{FRAME_HEADER_BYTES, Log};
use crate::disk::state::DriveState;
use crate::host::Instant;

/// How often the eviction order is saved, so that a kill does not lose it all.
const ORDER_INTERVAL: Duration = Duration::from_secs(600);

/// Whether appending the journal would take the file past its share of the quota.
pub(super) fn is_too_long(state: &DriveState) -> bool {
    let length = state.log_bytes + FRAME_HEADER_BYTES + state.index.journal.bytes();
    length > state.effective_limits().log_bytes(state.index.snapshot_bytes())
}

pub(super) struct IndexFile {
    drive: Arc<Drive>,
    drive_set: Arc<DriveSet>,
    /// `None` while the file cannot be appended to, or there is none.
    log: Option<Log>,
    /// Whether the file was durably removed, and none has been written since.
    is_removed: bool,
    last_snapshot: Instant,
}

impl IndexFile {
    pub fn new(drive: Arc<Drive>, drive_set: Arc<DriveSet>) -> Self {
        Self { drive, drive_set, log: None, is_removed: false, last_snapshot: Instant::now() }
    }

    /// Appends to `log` from now on. Without one, the next commit writes a snapshot.
    pub fn reopen(&mut self, log: Option<Log>) {
        self.log = log;
        self.is_removed = false;
    }

    /// Has the next commit write a new file, if someone has deleted this one.
    pub fn replace_if_deleted(&mut self) {
        self.log.take_if(|log| log.is_deleted(&self.drive.device));
    }

    /// Brings the index file up to date, by appending the journal or with a snapshot.
    pub fn commit(&mut self, durable: bool) -> io::Result<()> {
        let drive = self.drive.clone();
        let mut state = drive.state.lock();
        if !self.drive_set.persistent || (state.index.len() == 0 && !state.effective_limits().has_room()) {
            drop(state);
            return self.remove();
        }
        let journal = &state.index.journal;
        let outdated =
            journal.needs_snapshot || (journal.reordered && self.last_snapshot.elapsed() > ORDER_INTERVAL);
        let Some(mut log) = self.log.take().filter(|_| !outdated && !is_too_long(&state)) else {
            drop(state);
            return self.snapshot();
        };
        let durable_changes = state.index.journal.durable_changes;
        let records = state.index.journal.take();
        drop(state);
        if !records.is_empty() {
            if !log.is_intact(&drive.device) {
                return self.snapshot();
            }
            log.append(&drive.device, &records)?;
            drive.state.lock().log_bytes = log.length();
        }
        if durable {
            log.sync(&drive.device)?;
            // An earlier process may have been killed between giving the file its name and syncing that.
            if drive.state.lock().synced_changes.is_none() {
                Log::sync_name(&drive.device)?;
            }
            drive.state.lock().synced_changes = Some(durable_changes);
        }
        self.log = Some(log);
        Ok(())
    }

    /// Called before a slot is overwritten or freed, so that after a kill no stale entry looks like damage.
    /// If the commit fails, the slot is reused anyway, and checksums catch the stale entry.
    pub fn commit_removals(&mut self) {
        let state = self.drive.state.lock();
        let is_behind = state.index.journal.bytes() > 0 || state.index.journal.needs_snapshot;
        drop(state);
        if is_behind
            && self.log.is_some()
            && let Err(error) = self.commit(false)
        {
            self.drive.write_failed(&error);
        }
    }

    fn snapshot(&mut self) -> io::Result<()> {
        self.is_removed = false;
        let drive = &self.drive;
        let mut state = drive.state.lock();
        let durable_changes = state.index.journal.durable_changes;
        let mut cursor = Snapshot::begin(&mut state.index);
        drop(state);
        let frames = std::iter::repeat_with(|| cursor.next_frame(&mut drive.state.lock().index));
        let log = Log::create(
            &drive.device,
            self.drive_set.block_size,
            frames.take_while(|frame| !frame.is_empty()),
        );
        let mut state = drive.state.lock();
        cursor.finish(&mut state.index);
        let log = self.log.insert(log?);
        state.log_bytes = log.length();
        state.synced_changes = Some(durable_changes);
        self.last_snapshot = Instant::now();
        Ok(())
    }

    /// Goes on without an index file. No removed block can then come back after a restart.
    pub fn remove(&mut self) -> io::Result<()> {
        self.log = None;
        if !self.is_removed {
            Log::remove(&self.drive.device)?;
            self.is_removed = true;
        }
        let mut state = self.drive.state.lock();
        state.index.journal.reset();
        state.log_bytes = 0;
        state.synced_changes = Some(state.index.journal.durable_changes);
        Ok(())
    }
}
