//! Counts the prefetched bytes that are really read, each once.
//!
//! The tiers report only a prefetched block's first read. So this keeps the unread parts of the blocks that are
//! partly read, in a direct-mapped table. A read of any other block costs one load, and takes no lock.
//! A block that loses its slot is no longer followed, so the count can fall a little short.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::host::Mutex;
use crate::usage::Access;
use crate::version::{BlockKey, Version};

const SLOTS: usize = 4096;
const MAX_UNREAD_RANGES: usize = 32;
/// After this many reads with no new bytes, the block is no longer tracked, so its hits stop taking the lock.
const MAX_REPEATS: u8 = 8;
const EMPTY: u64 = 0;

#[derive(Default)]
pub(crate) struct PrefetchUse(OnceLock<Table>);

struct Table {
    /// Which block each slot has. A tag changes only under its slot's lock.
    tags: Box<[AtomicU64]>,
    slots: Box<[Mutex<Unread>]>,
}

#[derive(Default)]
struct Unread {
    /// In offsets within the object.
    ranges: Vec<Range<u64>>,
    repeats: u8,
}

impl PrefetchUse {
    /// Notes a read of `range` in block `number`. Returns how many of its bytes were prefetched and not yet read.
    #[inline]
    pub fn record(&self, version: &Version, number: u32, range: &Range<u64>, access: Access) -> u64 {
        let (slot, tag) = locate(version.block_key(number));
        if access == Access::FirstAfterPrefetch {
            return self.record_first(slot, tag, version.block_range(number), range);
        }
        match self.0.get() {
            Some(table) if table.tags[slot].load(Relaxed) == tag => table.record_later(slot, tag, range),
            _ => 0,
        }
    }

    #[cold]
    fn record_first(&self, slot: usize, tag: u64, block: Range<u64>, range: &Range<u64>) -> u64 {
        if *range == block {
            return block.end - block.start;
        }
        let table = self.0.get_or_init(|| Table {
            tags: (0..SLOTS).map(|_| AtomicU64::new(EMPTY)).collect(),
            slots: (0..SLOTS).map(|_| Mutex::default()).collect(),
        });
        let mut unread = table.slots[slot].lock();
        table.tags[slot].store(tag, Relaxed);
        *unread = Unread { ranges: Vec::from([block]), repeats: 0 };
        unread.remove(range)
    }
}

impl Table {
    fn record_later(&self, slot: usize, tag: u64, range: &Range<u64>) -> u64 {
        let mut unread = self.slots[slot].lock();
        if self.tags[slot].load(Relaxed) != tag {
            return 0;
        }
        let new_bytes = unread.remove(range);
        unread.repeats += u8::from(new_bytes == 0);
        if unread.ranges.is_empty() || unread.repeats == MAX_REPEATS {
            self.tags[slot].store(EMPTY, Relaxed);
            *unread = Unread::default();
        }
        new_bytes
    }
}

impl Unread {
    /// Returns how many bytes of `read` were unread.
    fn remove(&mut self, read: &Range<u64>) -> u64 {
        let first = self.ranges.partition_point(|range| range.end <= read.start);
        let last = self.ranges.partition_point(|range| range.start < read.end);
        if first >= last {
            return 0;
        }
        let rest = [self.ranges[first].start..read.start, read.end..self.ranges[last - 1].end];
        let overlapped = self.ranges.splice(first..last, rest.into_iter().filter(|range| !range.is_empty()));
        let removed = overlapped.map(|range| range.end.min(read.end) - range.start.max(read.start)).sum();
        // Readers mostly move forward, so the first gap is the least likely to be read.
        if self.ranges.len() > MAX_UNREAD_RANGES {
            self.ranges.remove(0);
        }
        removed
    }
}

/// A block's slot and tag. Adjacent blocks of a file get adjacent slots, and so do not displace each other.
fn locate(block: BlockKey) -> (usize, u64) {
    let bits = block.version.bits().wrapping_add(block.number.into());
    (bits as usize % SLOTS, bits | 1)
}
