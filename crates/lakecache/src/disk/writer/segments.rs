//! Writing blocks into slots, and giving vacant slots back to the file system.
//!
//! Before a slot is overwritten or freed, its block's removal is written to the index file, and its readers finish.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::evict::SpaceNeeded;
use super::index_file::IndexFile;
use crate::disk::allocator::Reclaim;
use crate::disk::device::{Operation, is_full};
use crate::disk::drive::{Drive, TICK};
use crate::disk::slot::{Codec, PAGE_BYTES, Slot, stored_bytes};
use crate::disk::state::DriveState;
use crate::host::MutexGuard;
use crate::version::BlockKey;

pub(super) struct SegmentWriter {
    drive: Arc<Drive>,
    buffer: Vec<u8>,
}

impl SegmentWriter {
    pub fn new(drive: Arc<Drive>) -> Self {
        Self { drive, buffer: Vec::new() }
    }

    /// Encodes a block with its checksums, for [`write_buffer`](Self::write_buffer).
    pub fn encode(&mut self, key: BlockKey, data: &[u8]) {
        Codec::new(key, data.len() as u32).encode(data, &mut self.buffer);
    }

    /// `grows` says that the slot lies past the end of its segment.
    pub fn write_buffer(&mut self, index_file: &mut IndexFile, slot: Slot, grows: bool) -> io::Result<()> {
        if !grows {
            index_file.commit_removals();
        }
        let sparse = self.await_readers(|leased| leased == slot)?.index.allocator.is_sparse(slot.class);
        // Whole pages avoid a read-modify-write. A fully written slot can later take any block without allocating.
        let padded = match sparse {
            true => self.buffer.len().next_multiple_of(PAGE_BYTES as usize),
            false => slot.class.slot_bytes() as usize,
        };
        self.buffer.resize(padded, 0);
        self.drive.device.write(slot, grows, &self.buffer)?;
        self.drive.write_errors.store(0, Relaxed);
        Ok(())
    }

    /// Waits until none of these slots is being read. They have no block, so no new read can start.
    fn await_readers(&self, wanted: impl Fn(Slot) -> bool) -> io::Result<MutexGuard<'_, DriveState>> {
        let mut state = self.drive.state.lock();
        while state.leases.iter().any(|&leased| wanted(leased)) {
            if !self.drive.is_healthy() {
                return Err(io::Error::other("a read hangs"));
            }
            self.drive.released.wait_for(&mut state, TICK);
        }
        Ok(state)
    }

    /// Reclaims vacant slots until the records of `need` fit the quota. Without `need`, it reclaims all of them.
    pub fn reclaim(&mut self, index_file: &mut IndexFile, need: Option<SpaceNeeded>) -> io::Result<()> {
        let drive = self.drive.clone();
        loop {
            let state = drive.state.lock();
            let index = &state.index;
            let limits = state.effective_limits();
            let taken = |need: SpaceNeeded| {
                index.allocator.allocated_bytes()
                    + limits.reserve_bytes(index.snapshot_bytes() + need.record_bytes)
            };
            if need.is_some_and(|need| taken(need) <= limits.quota_bytes) {
                return Ok(());
            }
            let Some(step) = index.allocator.next_reclaim() else { return Ok(()) };
            match step {
                Reclaim::Punch { class, ref slots } => {
                    drop(state);
                    index_file.commit_removals();
                    drop(self.await_readers(|slot| slot.class == class && slots.contains(&slot.number))?);
                    let first = Slot { class, number: slots.start };
                    drive.device.punch(first, 0..slots.len() as u64 * class.slot_bytes())?;
                }
                Reclaim::Move { entry, from, to } => {
                    let key = index.key(entry);
                    let length = index.entry(entry).length();
                    drop(state);
                    if !self.copy(index_file, key, length, from, to)? {
                        continue;
                    }
                }
                Reclaim::Truncate { class, slots } => {
                    drop(state);
                    index_file.commit_removals();
                    drop(self.await_readers(|slot| slot.class == class && slot.number >= slots)?);
                    drive.device.truncate(class, slots)?;
                }
            }
            drive.state.lock().index.reclaimed(&step);
        }
    }

    /// Copies a slot with its checksums, so damage stays visible. A block that cannot be copied is dropped.
    fn copy(
        &mut self,
        index_file: &mut IndexFile,
        key: BlockKey,
        length: u32,
        from: Slot,
        to: Slot,
    ) -> io::Result<bool> {
        let device = &self.drive.device;
        let buffer = &mut self.buffer;
        buffer.resize(stored_bytes(length) as usize, 0);
        let read = device.run(Operation::Read, buffer.len(), || device.read_exact(from, 0, buffer));
        let Err(error) = read.and_then(|()| self.write_buffer(index_file, to, false)) else {
            return Ok(true);
        };
        let mut state = self.drive.state.lock();
        if let Some(id) = state.index.find(key) {
            state.index.remove(id);
        }
        if is_full(&error) || error.kind() == io::ErrorKind::UnexpectedEof { Ok(false) } else { Err(error) }
    }
}
