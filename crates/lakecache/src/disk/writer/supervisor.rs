//! Runs a drive's writer: loads the index, probes a drive that was taken out until it works again, and closes it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::{Writer, is_full};
use crate::disk::FillOutcome;
use crate::disk::allocator::Geometry;
use crate::disk::device::Operation;
use crate::disk::directory::FileName;
use crate::disk::drive::Drive;
use crate::disk::drive_set::DriveSet;
use crate::disk::index::load;
use crate::disk::log::{FORMAT, Log, Replayed, stored_format};
use crate::disk::slot::{Class, PAGE_BYTES, Slot, footprint, stored_bytes};
use crate::host::Instant;

const MIN_PROBE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(30);
/// Packed slots are reclaimed as they go, so no more than this many lie vacant when a writer is killed.
const MAX_VACANT_SLOTS: u64 = 1 << 20;

pub(in crate::disk) struct Supervisor {
    drive: Arc<Drive>,
    drive_set: Arc<DriveSet>,
    writer: Writer,
}

impl Supervisor {
    pub fn new(drive: Arc<Drive>, drive_set: Arc<DriveSet>) -> Self {
        Self { writer: Writer::new(drive.clone(), drive_set.clone()), drive, drive_set }
    }

    pub fn run(mut self) {
        let drive = self.drive.clone();
        if let Err(error) = self.load() {
            drive.take_out(&error);
        }
        drive.ready.send_replace(true);
        let mut pause = MIN_PROBE_INTERVAL;
        loop {
            let since = Instant::now();
            self.writer.serve();
            if since.elapsed() > MAX_PROBE_INTERVAL {
                pause = MIN_PROBE_INTERVAL;
            }
            let mut state = drive.state.lock();
            let until = Instant::now() + pause;
            while !state.closing && !drive.work.wait_until(&mut state, until).timed_out() {}
            if state.closing {
                break;
            }
            drop(state);
            pause = MAX_PROBE_INTERVAL.min(pause * 3 / 2);
            match self.probe() {
                Ok(()) => drive.bring_back(),
                Err(error) => {
                    tracing::debug!(directory = %drive.device.path().display(), %error, "probe failed")
                }
            }
        }
        if let Err(error) = self.close() {
            tracing::warn!(directory = %drive.device.path().display(), %error, "the disk index was not saved");
        }
    }

    /// Reads the index file, and starts serving its blocks.
    fn load(&mut self) -> io::Result<()> {
        let drive = self.drive.clone();
        let drive_set = self.drive_set.clone();
        let device = &drive.device;
        let directory = drive.device.path().display();
        let mut index = drive_set.empty_index();
        let mut records = 0;
        let started = Instant::now();
        let replayed = match drive_set.persistent {
            true => Log::replay(device, drive_set.block_size, |record| {
                records += 1;
                load::replay(&mut index, record);
            })?,
            false => Log::remove(device).map(|()| Replayed::Missing)?,
        };
        match replayed {
            Replayed::Intact(log) => self.writer.index_file.reopen(Some(log)),
            Replayed::Missing => {}
            Replayed::Damaged => {
                tracing::warn!(%directory, "the disk index is damaged; the blocks that it lost will be fetched again");
                // What was lost may have said that a version is no longer current.
                index.forget_all();
            }
            Replayed::OtherBlockSize(was) => {
                tracing::warn!(%directory, was, "datacache_block_size has changed, so this directory starts empty");
            }
        }
        let files = device.run(Operation::Read, 0, || device.directory.files())?;
        let log_bytes =
            files.iter().find(|(name, _)| *name == FileName::Index).map_or(0, |(_, found)| found.length);
        let (geometry, exists) = self.open_segments(records)?;
        load::reconcile(&mut index, geometry, exists);
        let blocks = index.len();
        let mut state = drive.state.lock();
        state.install(index);
        state.log_bytes = log_bytes;
        drop(state);
        if blocks > 0 {
            tracing::info!(%directory, blocks, elapsed = ?started.elapsed(), "disk index loaded");
        }
        drive.ready.send_replace(true);
        self.release_unused_space()
    }

    /// Opens the segments, and returns a test of whether a block's slot lies within them.
    /// The test also rejects absurd slot numbers, which would make the allocator's tables huge.
    fn open_segments(&self, records: u64) -> io::Result<(Geometry, impl Fn(Slot, u32) -> bool + use<>)> {
        let device = &self.drive.device;
        let geometry = device.detect_geometry()?;
        let lengths = device.open_segments()?;

        let exists = move |slot: Slot, length: u32| {
            let (segment, offset) = slot.position();
            let end = offset + u64::from(stored_bytes(length));
            let number = u64::from(slot.number);
            let class = slot.class;
            (number < records + MAX_VACANT_SLOTS
                || (class.is_aligned() && number * class.slot_bytes() < geometry.total_bytes))
                && lengths.iter().any(|&(other, length)| other == segment && end <= length)
        };
        Ok((geometry, exists))
    }

    /// Frees the space in the files that the index does not refer to. A full file system can fail that, and
    /// is ignored, since the stored blocks can still be served.
    fn release_unused_space(&mut self) -> io::Result<()> {
        self.try_release_unused_space().or_else(|error| if is_full(&error) { Ok(()) } else { Err(error) })
    }

    fn try_release_unused_space(&mut self) -> io::Result<()> {
        let drive = self.drive.clone();
        for class in Class::all() {
            let slots = drive.state.lock().index.allocator.slots(class);
            drive.device.truncate(class, slots)?;
        }
        self.writer.maintain(false, true)?;

        // After a kill, a short block's slot may hold a longer one whose record was lost.
        let found = drive.device.run(Operation::Read, 0, || drive.device.directory.allocated_bytes())?;
        let state = drive.state.lock();
        let index = &state.index;
        if found <= index.allocator.allocated_bytes() + state.log_bytes + PAGE_BYTES {
            return Ok(());
        }
        let used = index
            .entries()
            .filter_map(|id| Some((index.entry(id).slot()?, footprint(index.entry(id).length()))));
        let short: Vec<_> = used
            .filter(|&(slot, used)| index.allocator.is_sparse(slot.class) && used < slot.class.slot_bytes())
            .collect();
        drop(state);
        short.into_iter().try_for_each(|(slot, used)| drive.device.punch(slot, used..slot.class.slot_bytes()))
    }

    /// Tries the device, and if it works brings the files back in line with the index.
    fn probe(&mut self) -> io::Result<()> {
        let drive = self.drive.clone();
        let device = &drive.device;
        let directory = &drive.device.directory;
        if !drive.pool.restart() {
            return Err(io::Error::other("a read still hangs"));
        }
        device.run(Operation::Read, 0, || {
            directory.lock()?;
            directory.check_usable()?;
            match stored_format(directory) {
                Some(format) if format > FORMAT => Err(io::Error::other("it now has a newer format")),
                _ => Ok(()),
            }
        })?;
        self.write_and_read_back().or_else(|error| if is_full(&error) { Ok(()) } else { Err(error) })?;
        self.writer.index_file.reopen(None);
        if drive.state.lock().early_forgets.is_some() {
            return self.load();
        }
        let slots =
            Class::all().map(|class| u64::from(drive.state.lock().index.allocator.slots(class))).sum();
        let (geometry, exists) = self.open_segments(slots)?;
        load::reconcile(&mut drive.state.lock().index, geometry, exists);
        self.release_unused_space()
    }

    fn write_and_read_back(&self) -> io::Result<()> {
        let device = &self.drive.device;
        let mut page = [0x5a; PAGE_BYTES as usize];
        let file = device.run(Operation::Write, page.len(), || {
            let file = device.directory.create_file(FileName::Scratch)?;
            device.directory.remove_file(FileName::Scratch)?;
            file.write_all_at(&page, 0).map(|()| file)
        })?;
        device.run(Operation::Sync, 0, || file.sync_data())?;
        device.run(Operation::Read, page.len(), || file.read_exact_at(&mut page, 0))
    }

    /// Saves the order, or without persistence removes the files.
    fn close(&mut self) -> io::Result<()> {
        let drive = self.drive.clone();
        if !drive.is_healthy() {
            return Err(io::Error::other("the disk is out"));
        }
        if !self.drive_set.persistent {
            drive.pool.close();
            // The drive stays open, with nothing in it, so that a call which hangs here is still seen.
            let empty = self.drive_set.empty_index();
            let _index = std::mem::replace(&mut drive.state.lock().index, empty);
            return Class::all().try_for_each(|class| drive.device.truncate(class, 0));
        }
        self.drive_set.apply_touches();
        let mut state = drive.state.lock();
        state.index.journal.needs_snapshot |= state.index.journal.reordered;
        drop(state);
        self.writer.maintain(true, true)?;
        self.writer.index_file.commit(true)
    }
}

/// Releases all waiters and unlocks the directory, also after a panic.
impl Drop for Supervisor {
    fn drop(&mut self) {
        let drive = &self.drive;
        drive.pool.close();
        let mut state = drive.state.lock();
        // Under the lock, so that whoever sees `closed` can open the directory.
        drive.device.directory.unlock();
        state.closed = true;
        drop(state);
        drive.cancel_waiting(FillOutcome::Dropped);
    }
}
