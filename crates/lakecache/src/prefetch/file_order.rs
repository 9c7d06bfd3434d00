//! Predicts which files of a table a client will read next, from those that it has read. It does no I/O.
//!
//! Files are numbered in the order of the listing. Two kinds of client are followed:
//!
//! - One that reads *in order*, up or down, with any number of threads or splits. Each file that it reads
//!   moves a window ahead of it. The window grows with the files read just before, and shrinks with those
//!   that were prefetched and skipped.
//! - One that reads *by name*, in an order that a table's log gives. Once it has read a fair share of the
//!   table, the rest is prefetched, but only a few files for each that it has read. That bounds the waste.

use std::collections::{BTreeSet, VecDeque};

/// The most files that a window reaches ahead.
const MAX_WINDOW: usize = 192;

/// How many adjacent files open a window. Threads often swap two files, which looks like reading downwards.
const RUN_UPWARDS: usize = 2;
const RUN_DOWNWARDS: usize = 3;

/// A client reads the table by name once it has read this many files, and one in `MIN_SHARE` of them.
const MIN_READS_BY_NAME: usize = 4;
const MIN_SHARE: usize = 16;

/// When prefetching by name, files are chosen next to this many of the latest reads.
const RECENT_READS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Untouched,
    /// Holds the estimated bytes that were fetched.
    Prefetched(u64),
    /// Holds the number of files that had been read before it.
    Read(usize),
}

/// How much may be prefetched and unread.
pub(super) struct Limits<'a> {
    pub bytes: u64,
    /// When reading by name, the files for each file that was read.
    pub files_per_read: usize,
    /// The bytes that prefetching a file takes.
    pub cost: &'a dyn Fn(usize) -> u64,
}

pub(super) struct FileOrder {
    states: Vec<State>,
    untouched: BTreeSet<usize>,
    recent: VecDeque<usize>,
    reads: usize,
    reads_in_order: usize,
    is_read_by_name: bool,
    unread_files: usize,
    unread_bytes: u64,
}

impl FileOrder {
    pub fn new(files: usize) -> Self {
        Self {
            states: vec![State::Untouched; files],
            untouched: (0..files).collect(),
            recent: VecDeque::new(),
            reads: 0,
            reads_in_order: 0,
            is_read_by_name: false,
            unread_files: 0,
            unread_bytes: 0,
        }
    }

    /// How many files have been read.
    pub fn reads(&self) -> usize {
        self.reads
    }

    /// How many files have been read since this one first was.
    pub fn reads_since(&self, file: usize) -> usize {
        if let State::Read(before) = self.states[file] { self.reads - before - 1 } else { 0 }
    }

    /// The files that are prefetched and not yet read.
    fn unread(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.states.len()).filter(|&file| matches!(self.states[file], State::Prefetched(_)))
    }

    /// Records a read, and returns the files to prefetch now, the most urgent first.
    pub fn read(&mut self, file: usize, limits: &Limits<'_>) -> Vec<usize> {
        match self.states[file] {
            State::Read(_) => return Vec::new(),
            State::Prefetched(bytes) => {
                self.unread_files -= 1;
                self.unread_bytes -= bytes;
            }
            State::Untouched => _ = self.untouched.remove(&file),
        }
        self.states[file] = State::Read(self.reads);
        self.reads += 1;
        if self.recent.len() == RECENT_READS {
            self.recent.pop_front();
        }
        self.recent.push_back(file);

        let below = (0..file).rev();
        let above = file + 1..self.states.len();
        let upwards = self.run_length(below.clone());
        let downwards = self.run_length(above.clone());
        self.reads_in_order += usize::from(upwards > 1 || downwards > 1);
        self.is_read_by_name |= self.reads >= MIN_READS_BY_NAME
            && self.reads * MIN_SHARE >= self.states.len()
            && self.reads_in_order * 2 < self.reads;

        let window = |run: usize, least: usize| if run < least { 0 } else { (2 * run + 2).min(MAX_WINDOW) };
        let next =
            above.take(window(upwards, RUN_UPWARDS)).chain(below.take(window(downwards, RUN_DOWNWARDS)));
        let mut chosen: Vec<_> = next.filter(|&next| self.try_prefetch(next, limits)).collect();
        if self.is_read_by_name {
            self.choose_by_name(limits, &mut chosen);
        }
        chosen
    }

    /// Charges the unread files at their new cost, and returns those that still fit the limit.
    pub fn recharge(&mut self, limits: &Limits<'_>) -> Vec<usize> {
        let mut unread: Vec<_> = self.unread().collect();
        for &file in &unread {
            self.states[file] = State::Untouched;
            self.untouched.insert(file);
        }
        self.unread_files = 0;
        self.unread_bytes = 0;
        unread.retain(|&file| self.try_prefetch(file, limits));
        unread
    }

    /// Marks a file as prefetched, unless it was touched before or the limit on bytes is reached.
    pub fn try_prefetch(&mut self, file: usize, limits: &Limits<'_>) -> bool {
        if self.states[file] != State::Untouched {
            return false;
        }
        let bytes = (limits.cost)(file);
        if self.unread_bytes + bytes > limits.bytes {
            return false;
        }
        self.states[file] = State::Prefetched(bytes);
        self.untouched.remove(&file);
        self.unread_files += 1;
        self.unread_bytes += bytes;
        true
    }

    /// How many files lead up to one that was just read, itself included. A skipped prefetch counts against that.
    fn run_length(&self, before: impl Iterator<Item = usize>) -> usize {
        let mut length = 1_isize;
        let mut longest = 1;
        for file in before.take(MAX_WINDOW) {
            match self.states[file] {
                State::Read(_) => length += 1,
                State::Prefetched(_) => length -= 1,
                State::Untouched => break,
            }
            longest = longest.max(length);
        }
        longest as usize
    }

    /// Picks the next untouched file after each recent read in turn, since those reads may have started splits.
    fn choose_by_name(&mut self, limits: &Limits<'_>, chosen: &mut Vec<usize>) {
        let recent = self.recent.clone();
        for &read in recent.iter().rev().cycle() {
            let next = self.untouched.range(read..).next().or(self.untouched.first()).copied();
            match next.filter(|_| self.unread_files < self.reads * limits.files_per_read) {
                Some(next) if self.try_prefetch(next, limits) => chosen.push(next),
                _ => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// How many of the reads were not prefetched, and how many files were prefetched in vain.
    fn misses_and_waste(files: usize, reads: impl IntoIterator<Item = usize>) -> (usize, usize) {
        let mut order = FileOrder::new(files);
        let limits = Limits { bytes: u64::MAX, files_per_read: 4, cost: &|_| 1 };
        let mut misses = 0;
        for file in reads {
            misses += usize::from(order.untouched.contains(&file));
            order.read(file, &limits);
        }
        (misses, order.unread().count())
    }

    #[test]
    fn scans_in_order_miss_only_their_first_files() {
        assert_eq!(misses_and_waste(1000, 0..1000), (2, 0));
        assert_eq!(misses_and_waste(1000, (0..1000).rev()), (3, 0));
        assert_eq!(
            misses_and_waste(1000, (0..250).flat_map(|step| [0, 250, 500, 750].map(|split| split + step))),
            (8, 0)
        );
        assert_eq!(misses_and_waste(1000, (0..1000).map(|file| file ^ 1)), (4, 0));
    }

    #[test]
    fn a_scan_by_name_misses_a_small_share() {
        let mut files: Vec<_> = (0..1000).collect();
        files.shuffle(&mut StdRng::seed_from_u64(1));
        let (misses, waste) = misses_and_waste(1000, files.iter().copied());
        assert!(misses < 170 && waste == 0, "{misses}");
        assert!(misses_and_waste(1000, files[..30].iter().copied()).1 <= 12);
        assert!(misses_and_waste(1000, files[..100].iter().copied()).1 <= 450);
    }

    #[test]
    fn pruned_and_strided_scans_waste_little() {
        assert_eq!(misses_and_waste(1000, 40..44), (2, 10));
        assert_eq!(misses_and_waste(1000, (0..1000).step_by(20)).1, 0);
    }

    #[test]
    fn unread_files_keep_to_the_limit_on_bytes() {
        let mut order = FileOrder::new(100);
        let limits = Limits { bytes: 50, files_per_read: 4, cost: &|_| 10 };
        (0..20).for_each(|file| drop(order.read(file, &limits)));
        assert_eq!(order.unread().collect::<Vec<_>>(), [20, 21, 22, 23, 24]);
        assert_eq!(order.recharge(&Limits { cost: &|_| 20, ..limits }), [20, 21]);
    }
}
