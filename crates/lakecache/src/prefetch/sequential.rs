//! Prefetch for sequential reads: from the third consecutive read on, a window that doubles as the run does.
//!
//! A *run* is a series of reads of one version, each of which starts where the last one ended.
//! A run begins with a miss, so random hits only read this table and never write it.
//! A race or a collision can lose a run, which costs some prefetch and nothing more.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::version::{VersionKey, mix};

const READS_BEFORE_PREFETCH: u64 = 3;
const MAX_WINDOW: u64 = 32 << 20;
const SLOTS: usize = 1024;

/// A run, packed as `tag: 44 | KiB read: 18 | reads: 2`. The tag is a hash of its version and its end.
#[derive(Debug, Clone, Copy)]
struct Run(u64);

impl Run {
    fn new(hash: u64, kibibytes: u64, reads: u64) -> Self {
        Self(hash >> 20 << 20 | kibibytes.min((1 << 18) - 1) << 2 | reads.min(READS_BEFORE_PREFETCH))
    }

    fn kibibytes(self) -> u64 {
        self.0 >> 2 & ((1 << 18) - 1)
    }

    fn reads(self) -> u64 {
        self.0 & 3
    }

    /// How far to have fetched when the run is at `end`. It moves in steps of half a window, so that
    /// requests are large however small the reads are.
    fn frontier(self, end: u64, block_size: u64) -> u64 {
        if self.reads() < READS_BEFORE_PREFETCH {
            return end;
        }
        let window = (self.kibibytes() << 10).next_power_of_two().min(MAX_WINDOW).max(block_size);
        (end + window).next_multiple_of((window / 2).max(block_size))
    }
}

/// The runs on all objects, by version and by the offset at which each ends. It needs no lock.
pub(super) struct Runs(Box<[AtomicU64; SLOTS]>);

impl Runs {
    pub fn new() -> Self {
        Self(Box::new([const { AtomicU64::new(0) }; SLOTS]))
    }

    /// Starts a run with this read, unless one ends where it does.
    pub fn begin(&self, version: VersionKey, read: &Range<u64>) {
        if self.find(version, read.end).is_none() {
            self.insert(version, read.end, (read.end - read.start).div_ceil(1024), 1);
        }
    }

    /// Continues the run that ends where this read starts, and returns what to fetch now.
    #[inline]
    pub fn advance(&self, version: VersionKey, read: &Range<u64>, block_size: u64) -> Option<Range<u64>> {
        let (slot, before) = self.find(version, read.start)?;
        slot.store(0, Relaxed);
        let kibibytes = before.kibibytes() + (read.end - read.start).div_ceil(1024);
        let frontier =
            self.insert(version, read.end, kibibytes, before.reads() + 1).frontier(read.end, block_size);
        // The range starts at the read's end, in case the budget declined some of the last one.
        (frontier > before.frontier(read.start, block_size).max(read.end)).then_some(read.end..frontier)
    }

    fn insert(&self, version: VersionKey, end: u64, kibibytes: u64, reads: u64) -> Run {
        let hash = mix(version.bits(), end);
        let run = Run::new(hash, kibibytes, reads);
        self.0[hash as usize % SLOTS].store(run.0, Relaxed);
        run
    }

    #[inline]
    fn find(&self, version: VersionKey, end: u64) -> Option<(&AtomicU64, Run)> {
        let hash = mix(version.bits(), end);
        let slot = &self.0[hash as usize % SLOTS];
        let run = Run(slot.load(Relaxed));
        (run.0 != 0 && run.0 >> 20 == hash >> 20).then_some((slot, run))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// How many MiB past its end each read fetches.
    fn leads(starts: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let runs = Runs::new();
        let version = VersionKey([7; 16]);
        let lead = |start| {
            let read = start * MIB..(start + 1) * MIB;
            let ahead = runs.advance(version, &read, MIB / 4);
            runs.begin(version, &read);
            ahead.map_or(0, |ahead| (ahead.end - read.end) / MIB)
        };
        starts.into_iter().map(lead).collect()
    }

    #[test]
    fn the_window_opens_at_the_third_read_and_doubles_to_a_limit() {
        let leads = leads(0..500);
        assert_eq!(leads[..10], [0, 0, 5, 0, 11, 0, 0, 0, 23, 0]);
        assert_eq!(leads.iter().max(), Some(&47));
    }

    #[test]
    fn interleaved_runs_are_each_followed_and_scattered_reads_are_not() {
        assert_eq!(leads([0, 100, 1, 101, 2, 102]), [0, 0, 0, 0, 5, 5]);
        assert_eq!(leads([0, 2, 4, 5, 9, 7]), [0; 6]);
    }
}
