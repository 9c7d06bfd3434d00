//! The I/O on one directory's files, with a hook through which tests slow or fail it.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwapOption;

use super::allocator::Geometry;
use super::directory::{Directory, FileName};
use super::slot::{CLASSES, Class, PAGE_BYTES, SEGMENTS_PER_CLASS, Segment, Slot, stored_bytes};
use crate::host::{Capacity, File};

/// A kind of call to a device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// A read that may wait for the device.
    Read,
    /// A write, or a change to a file's length or name.
    Write,
    /// Making writes durable.
    Sync,
    /// Punching a hole. `Unsupported` at the start stands for a file system that cannot.
    Punch,
}

/// Injects delays and errors into the I/O of a cache directory.
pub trait Fault: Send + Sync + 'static {
    /// Called before each operation, on a thread that may block. An error takes the operation's place.
    fn before(&self, directory: &Path, operation: Operation, bytes: u64) -> io::Result<()>;

    /// Whether the page cache may answer reads. If not, each one goes through [`before`](Self::before).
    fn has_page_cache(&self, _directory: &Path) -> bool {
        false
    }

    /// How long an operation may take before the disk counts as hung, if not the usual time.
    fn timeout(&self) -> Option<Duration> {
        None
    }
}

pub(super) struct Device {
    pub directory: Directory,
    pub fault: Option<Arc<dyn Fault>>,
    /// Only the writer opens and closes these.
    segments: Box<[ArcSwapOption<File>]>,
    /// Whether this is a tmpfs. It refuses `RWF_NOWAIT`, but its reads never block.
    in_memory: AtomicBool,
    refuses_nowait: AtomicBool,
    /// 0 while the writer is in no call. Otherwise 1 plus the watchdog ticks since its call began.
    writer_ticks: AtomicU32,
}

impl Device {
    pub fn new(directory: Directory, fault: Option<Arc<dyn Fault>>) -> Self {
        let segments = (0..CLASSES * SEGMENTS_PER_CLASS).map(|_| ArcSwapOption::empty()).collect();
        Self {
            directory,
            fault,
            segments,
            in_memory: AtomicBool::new(false),
            refuses_nowait: AtomicBool::new(false),
            writer_ticks: AtomicU32::new(0),
        }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    fn before(&self, operation: Operation, bytes: usize) -> io::Result<()> {
        self.fault.as_ref().map_or(Ok(()), |fault| fault.before(self.path(), operation, bytes as u64))
    }

    /// Runs one of the writer's I/O calls, and lets [`tick`](Self::tick) detect if it hangs.
    pub fn run<T>(
        &self,
        operation: Operation,
        bytes: usize,
        call: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        self.timed(|| self.before(operation, bytes).and_then(|()| call()))
    }

    fn timed<T>(&self, call: impl FnOnce() -> T) -> T {
        self.writer_ticks.store(1, Relaxed);
        let result = call();
        self.writer_ticks.store(0, Relaxed);
        result
    }

    /// Called on each watchdog tick. Returns how many ticks the writer's running call has lasted.
    pub fn tick(&self) -> u32 {
        let older = |ticks: u32| (ticks > 0).then(|| ticks.saturating_add(1));
        self.writer_ticks.fetch_update(Relaxed, Relaxed, older).unwrap_or(0)
    }

    fn cell(&self, segment: Segment) -> &ArcSwapOption<File> {
        &self.segments[segment.class.index() * SEGMENTS_PER_CLASS + segment.number as usize]
    }

    fn register(&self, segment: Segment, file: File) -> Arc<File> {
        file.turn_off_read_ahead();
        let file = Arc::new(file);
        self.cell(segment).store(Some(file.clone()));
        file
    }

    pub fn close_segments(&self) {
        self.segments.iter().for_each(|cell| cell.store(None));
    }

    /// Opens the segments that exist, afresh, and gives their lengths.
    pub fn open_segments(&self) -> io::Result<Vec<(Segment, u64)>> {
        self.close_segments();
        self.run(Operation::Read, 0, || {
            let mut lengths = Vec::new();
            for (name, found) in self.directory.files()? {
                if let FileName::Segment(segment) = name
                    && let Some(file) = self.directory.open_file(name)?
                {
                    self.register(segment, file);
                    lengths.push((segment, found.length));
                }
            }
            Ok(lengths)
        })
    }

    /// Whether someone has deleted an open segment. Writes to it would succeed, and take space that no quota counts.
    pub fn has_deleted_segment(&self) -> bool {
        self.segments.iter().filter_map(ArcSwapOption::load_full).any(|file| self.is_deleted(&file))
    }

    pub fn is_deleted(&self, file: &File) -> bool {
        self.timed(|| file.status()).is_ok_and(|status| !status.has_name)
    }

    /// Finds out what the file system offers. It needs no free space.
    pub fn detect_geometry(&self) -> io::Result<Geometry> {
        let Capacity { block_bytes, total_bytes, .. } =
            self.run(Operation::Read, 0, || self.directory.capacity())?;
        let mut can_punch = false;
        let tried = self.run(Operation::Punch, 0, || {
            // On a full file system no file can be made, but the index can be punched past its end.
            let file = match self.directory.create_file(FileName::Scratch) {
                Err(error) if is_full(&error) => self.directory.open_file(FileName::Index)?.ok_or(error)?,
                created => created?,
            };
            self.in_memory.store(file.is_in_memory(), Relaxed);
            let punched = file.punch(file.status()?.length.next_multiple_of(PAGE_BYTES), PAGE_BYTES);
            can_punch = punched.as_ref().err().is_none_or(is_full);
            self.directory.remove_file(FileName::Scratch).and(punched)
        });
        tried.or_else(|error| match error.kind() == io::ErrorKind::Unsupported || is_full(&error) {
            true => Ok(()),
            false => Err(error),
        })?;
        let punches_holes = can_punch && block_bytes <= PAGE_BYTES;
        Ok(Geometry { total_bytes, block_bytes: block_bytes.max(PAGE_BYTES), punches_holes })
    }

    fn has_page_cache(&self) -> bool {
        self.fault.as_ref().is_none_or(|fault| fault.has_page_cache(self.path()))
    }

    /// Whether the page cache has `span` of a slot. Unlike a read, asking costs the device nothing.
    pub fn is_cached(&self, slot: Slot, span: Range<u32>) -> bool {
        let (segment, start) = slot.position();
        let Some(file) = &*self.cell(segment).load() else { return false };
        self.has_page_cache() && file.is_resident(start + u64::from(span.start), span.len()).unwrap_or(false)
    }

    /// Whether non-blocking reads work. If so, a failed [`read_cached`](Self::read_cached) starts the I/O.
    pub fn reads_without_waiting(&self) -> bool {
        !self.refuses_nowait.load(Relaxed) && self.has_page_cache()
    }

    /// Fills `buffer` if that needs no waiting.
    pub fn read_cached(&self, slot: Slot, offset: u32, buffer: &mut [u8]) -> bool {
        if !self.reads_without_waiting() {
            return false;
        }
        let (segment, start) = slot.position();
        let Some(file) = &*self.cell(segment).load() else { return false };
        if self.in_memory.load(Relaxed) {
            return file.read_exact_at(buffer, start + u64::from(offset)).is_ok();
        }
        let read = file.read_without_waiting(buffer, start + u64::from(offset));
        if read.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::Unsupported) {
            self.refuses_nowait.store(true, Relaxed);
        }
        read.is_ok_and(|read| read == buffer.len())
    }

    /// Fills `buffer`, on a thread of the pool. `UnexpectedEof` means that the slot is not there.
    pub fn read(&self, slot: Slot, offset: u32, buffer: &mut [u8]) -> io::Result<()> {
        self.before(Operation::Read, buffer.len())?;
        self.read_exact(slot, offset, buffer)
    }

    pub fn read_exact(&self, slot: Slot, offset: u32, buffer: &mut [u8]) -> io::Result<()> {
        let (segment, start) = slot.position();
        let file = self.cell(segment).load_full().ok_or(io::ErrorKind::UnexpectedEof)?;
        file.read_exact_at(buffer, start + u64::from(offset))
    }

    /// Asks the kernel to read a block into the page cache. That can block, so only the read pool calls this.
    pub fn prefetch(&self, slot: Slot, length: u32) {
        let (segment, start) = slot.position();
        if let Some(file) = self.cell(segment).load_full() {
            file.will_need(start, stored_bytes(length).into());
        }
    }

    pub fn write(&self, slot: Slot, grows: bool, stored: &[u8]) -> io::Result<()> {
        let (segment, start) = slot.position();
        self.run(Operation::Write, stored.len(), || {
            let file = match self.cell(segment).load_full() {
                Some(file) => file,
                None => self.register(segment, self.directory.create_file(FileName::Segment(segment))?),
            };
            if grows {
                // XFS answers a write past the end by allocating far more, which would pass the quota.
                file.set_len(start + slot.class.slot_bytes())?;
            }
            file.write_all_at(stored, start)
        })
    }

    /// Punches a hole at `range`, which is relative to the start of `slot` and must stay within its segment.
    pub fn punch(&self, slot: Slot, range: Range<u64>) -> io::Result<()> {
        let (segment, start) = slot.position();
        let Some(file) = self.cell(segment).load_full() else { return Ok(()) };
        self.run(Operation::Punch, 0, || file.punch(start + range.start, range.end - range.start))
    }

    /// Cuts a class down to its first `slots`, and removes the segments that this empties.
    pub fn truncate(&self, class: Class, slots: u32) -> io::Result<()> {
        let (last, length) = Slot { class, number: slots }.position();
        for number in last.number..SEGMENTS_PER_CLASS as u32 {
            let segment = Segment { class, number };
            let Some(file) = self.cell(segment).load_full() else { continue };
            self.run(Operation::Write, 0, || {
                if segment == last && length > 0 {
                    return file.set_len(length);
                }
                self.directory.remove_file(FileName::Segment(segment))?;
                self.cell(segment).store(None);
                Ok(())
            })?;
        }
        Ok(())
    }
}

pub(super) fn is_full(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}
