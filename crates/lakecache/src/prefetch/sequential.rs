//! Prefetch for sequential reads: from the third consecutive read on, a window that doubles as the
//! run does.
//!
//! A run begins with a miss, so random hits only read this state and never write it. Races between
//! readers can lose an update, which costs a guess and nothing more.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::chance;

const READS_BEFORE_PREFETCH: u64 = 3;
const MAX_WINDOW: u64 = 32 << 20;

/// One run of consecutive reads, packed as `end: 44 | KiB read: 18 | reads: 2`. Zero is none.
#[derive(Debug, Clone, Copy)]
struct Run(u64);

impl Run {
    fn new(end: u64, kibibytes: u64, reads: u64) -> Self {
        Self(end << 20 | kibibytes.min((1 << 18) - 1) << 2 | reads.min(READS_BEFORE_PREFETCH))
    }

    fn ends_at(self, offset: u64) -> bool {
        self.0 != 0 && self.0 >> 20 == offset << 20 >> 20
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

/// The runs on one version: a few, since engines split a file between threads.
#[derive(Debug, Default)]
pub(crate) struct Runs {
    runs: [AtomicU64; 4],
    stopped: AtomicBool,
}

impl Runs {
    pub fn stop(&self) {
        if !self.stopped.load(Relaxed) {
            self.stopped.store(true, Relaxed);
        }
    }

    /// Starts a run with this read, unless it continued one.
    pub fn begin(&self, read: &Range<u64>) {
        if self.find(read.end).is_none() {
            let vacant = self.runs.iter().find(|run| run.load(Relaxed) == 0);
            let cell = vacant.unwrap_or_else(|| &self.runs[chance::below(self.runs.len() as u64) as usize]);
            cell.store(Run::new(read.end, (read.end - read.start).div_ceil(1024), 1).0, Relaxed);
        }
    }

    /// Continues the run that ends where this read starts, and returns what to fetch now.
    pub fn advance(&self, read: &Range<u64>, block_size: u64) -> Option<Range<u64>> {
        let (cell, before) = self.find(read.start).filter(|_| !self.stopped.load(Relaxed))?;
        let kibibytes = before.kibibytes() + (read.end - read.start).div_ceil(1024);
        let after = Run::new(read.end, kibibytes, before.reads() + 1);
        cell.store(after.0, Relaxed);
        let frontier = after.frontier(read.end, block_size);
        // From the read's end and not the old frontier, in case the budget declined some of that.
        (frontier > before.frontier(read.start, block_size).max(read.end)).then_some(read.end..frontier)
    }

    fn find(&self, end: u64) -> Option<(&AtomicU64, Run)> {
        self.runs.iter().map(|cell| (cell, Run(cell.load(Relaxed)))).find(|(_, run)| run.ends_at(end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// How many MiB past its end each read fetches.
    fn leads(runs: &Runs, starts: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let lead = |start| {
            let read = start * MIB..(start + 1) * MIB;
            let ahead = runs.advance(&read, MIB / 4);
            runs.begin(&read);
            ahead.map_or(0, |ahead| (ahead.end - read.end) / MIB)
        };
        starts.into_iter().map(lead).collect()
    }

    #[test]
    fn the_window_opens_at_the_third_read_and_doubles_to_a_limit() {
        let leads = leads(&Runs::default(), 0..500);
        assert_eq!(leads[..10], [0, 0, 5, 0, 11, 0, 0, 0, 23, 0]);
        assert_eq!(leads.iter().max(), Some(&47));
    }

    #[test]
    fn interleaved_runs_are_each_followed_and_scattered_reads_are_not() {
        assert_eq!(leads(&Runs::default(), [0, 100, 1, 101, 2, 102]), [0, 0, 0, 0, 5, 5]);
        assert_eq!(leads(&Runs::default(), [0, 2, 4, 5, 9, 7]), [0; 6]);
    }
}
