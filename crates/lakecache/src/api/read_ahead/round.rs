//! One set of registered ranges: how they are merged and split, and when each is fetched and freed. It does no I/O.

use std::collections::BTreeMap;
use std::ops::Range;

use super::ReadAheadOptions;
use crate::{Error, ErrorKind, Result, join_ranges};

const MAX_RANGES: usize = 1 << 20;

/// How many ranges a read looks ahead, however small they are.
const MAX_WINDOW: usize = 1024;

/// `F` is a handle on a range's fetch. A read clones its handles, so freeing a range never fails a read.
pub(super) struct Round<F> {
    /// Sorted and disjoint.
    entries: Vec<Entry>,
    started: BTreeMap<usize, F>,
    /// The bytes of `started`.
    held: u64,
    limit: u64,
    /// The entries of the latest read.
    latest: Range<usize>,
}

struct Entry {
    range: Range<u64>,
    /// The registered bytes that no read has asked for yet, sorted.
    unread: Vec<Range<u64>>,
    /// Whether any of it has been read. Such an entry is not fetched a second time.
    entered: bool,
}

pub(super) enum Lookup<F> {
    Held(Vec<F>),
    Declined,
    Uncovered,
}

impl Entry {
    fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    fn mark_read(&mut self, read: &Range<u64>) {
        self.entered = true;
        let first = self.unread.partition_point(|part| part.end <= read.start);
        let last = self.unread.partition_point(|part| part.start < read.end);
        if first < last {
            let rest = [self.unread[first].start..read.start, read.end..self.unread[last - 1].end];
            self.unread.splice(first..last, rest.into_iter().filter(|part| !part.is_empty()));
        }
    }
}

impl<F: Clone> Round<F> {
    /// `reads_hole` says whether a hole that starts at an offset may be read with its neighbours.
    pub fn new(
        ranges: impl IntoIterator<Item = Range<u64>>,
        options: &ReadAheadOptions,
        reads_hole: impl Fn(u64) -> bool,
    ) -> Result<Self> {
        let longest = options.range_size_limit.max(1);
        let mut entries: Vec<Entry> = Vec::new();
        for mut range in join_ranges(ranges, 0) {
            if let Some(last) = entries.last_mut()
                && range.start - last.range.end <= options.hole_size_limit
                && range.end - last.range.start <= longest
                && reads_hole(last.range.end)
            {
                last.range.end = range.end;
                last.unread.push(range);
                continue;
            }
            while !range.is_empty() {
                if entries.len() == MAX_RANGES {
                    let message = format!(
                        "a round of read-ahead is cut into more than {MAX_RANGES} ranges: \
                         register fewer, or raise range_size_limit (now {longest} bytes)"
                    );
                    return Err(Error::new(ErrorKind::Unsupported, message));
                }
                let cut = range.start..range.end.min(range.start.saturating_add(longest));
                range.start = cut.end;
                entries.push(Entry { range: cut.clone(), unread: vec![cut], entered: false });
            }
        }
        Ok(Self { entries, started: BTreeMap::new(), held: 0, limit: options.pre_buffer_limit, latest: 0..0 })
    }

    /// The adjacent entries that together hold all of `range`.
    pub fn covering(&self, range: &Range<u64>) -> Option<Range<usize>> {
        let first = self.entries.partition_point(|entry| entry.range.end <= range.start);
        let mut reached = range.start;
        for (index, entry) in self.entries.iter().enumerate().skip(first) {
            if entry.range.start > reached {
                break;
            }
            reached = entry.range.end;
            if reached >= range.end {
                return Some(first..index + 1);
            }
        }
        None
    }

    /// Records a read, and starts its entries and the look-ahead. `start` is told whether this read waits
    /// for the range, and refuses if there is no memory for it.
    pub fn read(
        &mut self,
        range: &Range<u64>,
        mut start: impl FnMut(Range<u64>, bool) -> Option<F>,
    ) -> Lookup<F> {
        let Some(needed) = self.covering(range) else { return Lookup::Uncovered };
        for index in std::mem::replace(&mut self.latest, needed.clone()) {
            if !needed.contains(&index) && self.entries[index].unread.is_empty() {
                self.release(index);
            }
        }

        let mut ahead = 0_u64;
        for index in (needed.start..self.entries.len()).take(MAX_WINDOW) {
            let entry = &self.entries[index];
            let awaited = needed.contains(&index);
            ahead += entry.len();
            if !awaited && ahead > self.limit {
                break;
            }
            let idle = !entry.entered && !self.started.contains_key(&index);
            if idle && !self.begin(index, &needed, &mut start) {
                break;
            }
        }

        self.entries[needed.clone()].iter_mut().for_each(|entry| entry.mark_read(range));
        let fetches: Option<_> = needed.map(|index| self.started.get(&index).cloned()).collect();
        fetches.map_or(Lookup::Declined, Lookup::Held)
    }

    fn begin(
        &mut self,
        index: usize,
        needed: &Range<usize>,
        start: &mut impl FnMut(Range<u64>, bool) -> Option<F>,
    ) -> bool {
        let length = self.entries[index].len();
        let awaited = needed.contains(&index);
        while self.held + length > self.limit {
            let farthest = || self.started.keys().copied().rfind(|other| !needed.contains(other));
            match self.left_behind(needed).or_else(|| farthest().filter(|_| awaited)) {
                Some(victim) => self.release(victim),
                None if awaited => break,
                None => return false,
            }
        }
        loop {
            if let Some(fetch) = start(self.entries[index].range.clone(), awaited) {
                self.started.insert(index, fetch);
                self.held += length;
                return true;
            }
            let Some(victim) = self.left_behind(needed) else { return false };
            self.release(victim);
        }
    }

    /// The entry to free when memory is short. Entries behind the read may belong to a slower reader.
    /// So they are freed only while they take more than half of the bytes held.
    fn left_behind(&self, needed: &Range<usize>) -> Option<usize> {
        let behind = || self.started.range(..needed.start).map(|(&index, _)| index);
        let bytes: u64 = behind().map(|index| self.entries[index].len()).sum();
        behind().next().filter(|_| bytes > self.held - bytes)
    }

    fn release(&mut self, index: usize) {
        if self.started.remove(&index).is_some() {
            self.held -= self.entries[index].len();
        }
    }
}
