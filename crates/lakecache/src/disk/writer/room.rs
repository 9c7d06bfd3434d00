//! Making room: evicting blocks, and giving their slots back to the file system.

use std::io;

use super::{Writer, is_full};
use crate::disk::device::Operation;
use crate::disk::drive::TICK;
use crate::disk::index::Index;
use crate::disk::limits::Limits;
use crate::disk::slot::{Slot, stored_bytes};
use crate::disk::space::Reclaim;
use crate::disk::state::State;
use crate::host::MutexGuard;

use crate::version::BlockKey;

/// How many blocks are evicted under one hold of the lock.
const EVICTION_BATCH: usize = 1024;

/// What a fill adds.
#[derive(Clone, Copy, Default)]
pub(super) struct Need {
    pub slot_bytes: u64,
    pub record_bytes: u64,
}

impl Need {
    pub fn fits(self, index: &Index, limits: Limits) -> bool {
        let reserve = limits.reserve_bytes(index.snapshot_bytes() + self.record_bytes);
        index.space.needed_bytes() + self.slot_bytes + reserve <= limits.quota_bytes
            && index.charged_bytes() <= limits.memory_bytes
    }
}

impl Writer {
    /// Waits until none of these slots is being read. They have no block, so no new read can start.
    pub(super) fn await_readers(&self, wanted: impl Fn(Slot) -> bool) -> io::Result<MutexGuard<'_, State>> {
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
    pub(super) fn evict_for(&self, need: Need) -> (bool, bool) {
        let mut state = self.drive.state.lock();
        let limits = self.limits(&state);
        state.expire_pins();
        let index = &mut state.index;
        let protected =
            limits.protected_bytes(index.snapshot_bytes(), index.inline_weight(), index.pinned_bytes());
        index.set_protected_limit(if self.shared.segmented { protected } else { 0 });
        let mut evicted = 0;
        while !need.fits(&state.index, limits) {
            // Pins keep to half of the quota, but their records and their segments' overhead can pass the rest.
            let oldest_pin =
                || state.index.entries().next().filter(|_| !Need::default().fits(&state.index, state.limits));
            let Some(victim) = state.index.victim().or_else(oldest_pin) else { return (false, evicted > 0) };
            state.index.remove(victim);
            evicted += 1;
            if evicted % EVICTION_BATCH == 0 {
                MutexGuard::bump(&mut state);
            }
        }
        (true, evicted > 0)
    }

    /// Evicts the coldest inline blocks after their limit was lowered.
    pub(super) fn trim_inline(&self) {
        let mut state = self.drive.state.lock();
        let (index, limit) = (&state.index, state.limits.inline_count);
        let inline = index.entries().filter(|&id| index.entry(id).slot().is_none() && !index.is_pinned(id));
        let excess: Vec<_> = inline.take(index.inline_count().saturating_sub(limit) as usize).collect();
        for id in excess {
            state.index.remove(id);
        }
    }

    /// Gives vacant slots back until the files leave room for the records of `need`, or else all of them.
    pub(super) fn reclaim(&mut self, need: Option<Need>) -> io::Result<()> {
        let drive = self.drive.clone();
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
                    self.commit_departures();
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
                }
                Reclaim::Truncate { class, slots } => {
                    drop(state);
                    self.commit_departures();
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
}
