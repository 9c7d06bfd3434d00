//! Keeping the index file up to date, within its share of the quota.

use std::io;
use std::time::Duration;

use super::Writer;
use crate::disk::log::{FRAME_HEADER_BYTES, Log};
use crate::disk::state::State;
use crate::host::Instant;

/// How often the eviction order is saved, so that a kill does not lose it all.
const ORDER_INTERVAL: Duration = Duration::from_secs(600);

impl Writer {
    pub(super) fn log_is_too_long(&self, state: &State) -> bool {
        let length = state.log_bytes + FRAME_HEADER_BYTES + state.index.journal.bytes();
        length > self.limits(state).log_bytes(state.index.snapshot_bytes())
    }

    /// Brings the index file up to date, by appending the journal or with a snapshot.
    pub(super) fn commit(&mut self, durable: bool) -> io::Result<()> {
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
            // An earlier process may have been killed between giving the file its name and syncing that.
            if drive.state.lock().kept_promises.is_none() {
                Log::sync_name(&drive.device)?;
            }
            drive.state.lock().kept_promises = Some(promises);
        }
        self.log = Some(log);
        Ok(())
    }

    /// Called before a slot is overwritten or given back. The file learns first that its block has left, so that
    /// a kill leaves no entry that looks like damage. If it cannot, space comes first and the checksums decide.
    pub(super) fn commit_departures(&mut self) {
        let state = self.drive.state.lock();
        let is_behind = state.index.journal.bytes() > 0 || state.index.journal.needs_snapshot;
        drop(state);
        if is_behind
            && self.log.is_some()
            && let Err(error) = self.commit(false)
        {
            self.failed(&error);
        }
    }

    fn snapshot(&mut self) -> io::Result<()> {
        self.log_is_gone = false;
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
    pub(super) fn drop_log(&mut self) -> io::Result<()> {
        self.log = None;
        if !self.log_is_gone {
            Log::remove(&self.drive.device)?;
            self.log_is_gone = true;
        }
        let mut state = self.drive.state.lock();
        state.index.journal.reset();
        (state.log_bytes, state.kept_promises) = (0, Some(state.index.journal.promises));
        Ok(())
    }
}
