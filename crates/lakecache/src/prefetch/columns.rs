//! Predicts which column chunks of one file will be read next. It does no I/O, and the time is passed in.
//!
//! Reads do not say which query or thread sent them, so each column is tracked on its own.
//! A *run* is a series of adjacent row groups in which the column was read, and its *front* is the last of them.
//! Threads that share a scan extend one run. Splits and other queries make their own, and a point lookup makes none.
//!
//! ```text
//! row group   0 1 2 3 4 5 6 7 8 9 ..    R read, g guessed
//! column a    R R g R R g g g g g       each R behind the front adds to the lead, and each g takes from it
//! column b    . . . . . . R . . .       no run, no guess
//! ```
//!
//! A *guess* is a prefetched chunk, and the *lead* is the prefetch distance in row groups.
//! A guess that is still unread long after it was due is wasted.
//! Prefetch stops for the whole file once too many bytes are wasted, and resumes after enough are read in runs.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::Layout;

/// Reads older than this are ignored, and unread guesses older than this count as wasted.
pub(super) const HISTORY_PERIOD: Duration = Duration::from_secs(10);

/// Row groups of lead for each read behind the front. So the lead triples with each round trip.
const GROWTH: isize = 2;

/// The minimum lead for a scan that starts at the file's first row group, since it will probably continue.
const HEAD_START: Lead = Lead { row_groups: 12, bytes: 16 << 20 };
const MAX_LEAD: Lead = Lead { row_groups: 32, bytes: 64 << 20 };

/// The most that is fetched to find a scan's columns: in bytes, and as a share of the file.
const MAX_PROBE_BYTES: u64 = 8 << 20;
const MAX_PROBE_SHARE: u64 = 32;

/// Reads this close together come from different threads: one would have waited for the origin between them.
const SIDE_BY_SIDE_MILLIS: u32 = 10;

/// How many row groups of a run are examined. It is twice the expected limit of threads in one scan.
const LONGEST_RUN: usize = 128;

/// The limit on one file's prefetched and unread bytes, absolute and as a share of the cache.
/// More than that could be evicted before it is read.
const MAX_PENDING_BYTES: u64 = 128 << 20;
const MAX_PENDING_SHARE: u64 = 4;

/// How many correctly predicted bytes make up for one wasted byte.
const WASTE_PRICE: i64 = 4;

struct Lead {
    row_groups: usize,
    bytes: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Untouched,
    Guessed,
    Wasted,
    Read,
}

#[derive(Debug, Clone, Copy, Default)]
struct Chunk {
    state: State,
    /// When it was last touched, in milliseconds since `epoch`. A wrap-around costs at most a wrong guess.
    at: u32,
    /// How much of it has been read, in bytes.
    seen: u32,
}

#[derive(Default)]
struct Column {
    reads: u64,
    /// The guessed chunks, oldest first, each with the number of reads at which it is overdue.
    guesses: VecDeque<(usize, u64)>,
    pending: u64,
}

/// The result of one read, as chunk numbers.
pub(super) struct Prediction {
    /// Those that now count as read.
    pub read: Vec<usize>,
    /// Those to prefetch.
    pub next: Vec<usize>,
}

pub(super) struct ColumnPredictor {
    layout: Layout,
    block_size: u64,
    epoch: Instant,
    now: u32,
    /// When every column was last checked for overdue guesses.
    swept: u32,
    /// The row group of the latest read.
    latest: usize,
    chunks: Vec<Chunk>,
    columns: Vec<Column>,
    pending_bytes: u64,
    pending_limit: u64,
    /// Bytes of good guesses, less `WASTE_PRICE` times the wasted bytes. Below zero nothing is guessed.
    credit: i64,
    /// The first row group has been read, and the table's history does not say which other columns to expect.
    may_probe: bool,
    /// The chunks guessed for the current read.
    guesses: Vec<usize>,
}

impl ColumnPredictor {
    pub fn new(layout: Layout, block_size: u64, cache_bytes: u64, now: Instant) -> Self {
        Self {
            chunks: vec![Chunk::default(); layout.chunks.len()],
            columns: layout.columns.iter().map(|_| Column::default()).collect(),
            layout,
            block_size,
            epoch: now,
            now: 0,
            swept: 0,
            latest: 0,
            pending_bytes: 0,
            pending_limit: MAX_PENDING_BYTES.min(cache_bytes / MAX_PENDING_SHARE),
            credit: 0,
            may_probe: false,
            guesses: Vec::new(),
        }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn weight(&self) -> u64 {
        let columns = self.columns.len()
            * (size_of::<Column>() + MAX_LEAD.row_groups.min(self.layout.row_groups()) * 16);
        self.layout.weight() + (size_of_val(&*self.chunks) + columns) as u64
    }

    /// Records a read. `None` if no further chunk now counts as read.
    ///
    /// `columns_used_with` gives the columns that were read together with a column in the table's other files.
    pub fn read(
        &mut self,
        range: Range<u64>,
        now: Instant,
        columns_used_with: impl FnOnce(usize) -> Vec<usize>,
    ) -> Option<Prediction> {
        self.advance(now);
        let touched: Vec<_> = self.layout.overlapping(range.clone()).collect();
        let mut read = Vec::new();
        let starts_file = touched.first().is_some_and(|&chunk| chunk < self.width())
            && self.columns_read(0).next().is_none();
        for chunk in touched {
            if self.record_touch(chunk, &range) {
                read.push(chunk);
            }
        }
        let &first = read.first()?;
        self.latest = first / self.width();
        if starts_file {
            let columns = columns_used_with(first % self.width());
            self.may_probe = columns.is_empty();
            let lead = self.row_groups_within(&HEAD_START, columns.iter().copied());
            columns.into_iter().for_each(|column| self.guess(column, 0..lead + 1));
        }
        let mut limits = (usize::MAX, [0; 2]);
        for &chunk in &read {
            let row_group = chunk / self.width();
            let column = chunk % self.width();
            if limits.0 != row_group {
                limits = (
                    row_group,
                    [HEAD_START, MAX_LEAD]
                        .map(|lead| self.row_groups_within(&lead, self.columns_near(row_group))),
                );
            }
            self.follow(row_group, column, limits.1);
        }
        Some(Prediction { read, next: std::mem::take(&mut self.guesses) })
    }

    /// Takes back guesses that could not be fetched, so that the next read makes them again.
    pub fn withdraw(&mut self, chunks: &[usize]) {
        for &chunk in chunks {
            self.set(chunk, State::Untouched);
            let column = chunk % self.width();
            self.columns[column].guesses.retain(|&(other, _)| other != chunk);
        }
    }

    /// If parallel threads are starting a scan, returns the smallest chunks of the first two row groups to fetch.
    /// Otherwise each thread would reveal its columns one round trip at a time.
    /// Most of these chunks go unread, so they are not tracked as guesses and never count as waste.
    pub fn probe(&mut self) -> Vec<usize> {
        let width = self.width();
        if !self.may_probe || self.layout.row_groups() < 2 {
            return Vec::new();
        }
        let is_side_by_side = |column: usize| {
            self.state(1, column) == State::Read
                && self.chunks[column].at.abs_diff(self.chunks[width + column].at) <= SIDE_BY_SIDE_MILLIS
        };
        if self.latest > 1 || !self.columns_read(0).any(is_side_by_side) {
            return Vec::new();
        }
        self.may_probe = false;
        let cost = |column: usize| self.length(column) + self.length(width + column);
        let mut columns: Vec<_> = (0..width).collect();
        columns.sort_by_key(|&column| cost(column));
        let room = (self.layout.size / MAX_PROBE_SHARE).min(MAX_PROBE_BYTES).min(self.pending_limit / 4);
        let mut chunks = Vec::new();
        let mut blocks = HashSet::new();
        for chunk in columns.into_iter().flat_map(|column| [column, width + column]) {
            let Range { start, end } = self.layout.chunks[chunk];
            if self.length(chunk) > room {
                break;
            }
            if start < end {
                blocks.extend(start / self.block_size..end.div_ceil(self.block_size));
                if blocks.len() as u64 * self.block_size > room {
                    break;
                }
                chunks.push(chunk);
            }
        }
        chunks
    }

    /// The columns in use, if the latest read was part of a scan and not a lookup.
    pub fn scanned_columns(&self) -> Option<Vec<usize>> {
        let before = if self.layout.row_groups() == 1 { 0 } else { self.latest.checked_sub(1)? };
        let scanned = self.columns_read(before).any(|column| self.state(self.latest, column) == State::Read);
        scanned.then(|| self.columns_near(self.latest).collect())
    }

    fn advance(&mut self, now: Instant) {
        self.now = now.saturating_duration_since(self.epoch).as_millis() as u32;
        if self.is_old(self.swept) {
            self.swept = self.now;
            (0..self.width()).for_each(|column| self.expire_guesses(column));
            // The queries that earned or lost the credit have ended.
            self.credit = 0;
        }
    }

    /// Records that `range` touched a chunk. True if it now counts as read, which takes half of a large chunk.
    fn record_touch(&mut self, chunk: usize, range: &Range<u64>) -> bool {
        let row_group = chunk / self.width();
        let column = chunk % self.width();
        let state = self.state(row_group, column);
        let whole = self.layout.chunks[chunk].clone();
        if state == State::Read {
            return false;
        }
        if state == State::Untouched && self.is_old(self.chunks[chunk].at) {
            self.set(chunk, State::Untouched);
            self.chunks[chunk].seen = 0;
        }
        let length = self.length(chunk);
        let part = range.end.min(whole.end).saturating_sub(range.start.max(whole.start));
        let seen = u64::from(self.chunks[chunk].seen) + part;
        if seen * 2 < length && length > self.block_size {
            self.chunks[chunk].seen = seen.try_into().unwrap_or(u32::MAX);
            return false;
        }
        self.chunks[chunk].seen = 0;
        self.set(chunk, State::Read);
        self.columns[column].reads += 1;
        let continues = row_group > 0 && self.state(row_group - 1, column) == State::Read;
        let earned = match state {
            State::Wasted => 1 + WASTE_PRICE,
            _ => i64::from(state == State::Guessed || continues),
        };
        self.credit = (self.credit + earned * length as i64).min(MAX_PENDING_BYTES as i64);
        self.expire_guesses(column);
        true
    }

    /// Counts the column's overdue guesses as waste.
    fn expire_guesses(&mut self, column: usize) {
        while let Some(&(chunk, due)) = self.columns[column].guesses.front() {
            if self.chunks[chunk].state == State::Guessed {
                if self.columns[column].reads < due && !self.is_old(self.chunks[chunk].at) {
                    return;
                }
                self.set(chunk, State::Wasted);
                self.credit -= WASTE_PRICE * self.length(chunk) as i64;
            }
            self.columns[column].guesses.pop_front();
        }
    }

    /// Guesses ahead of the run that a read belongs to.
    fn follow(&mut self, row_group: usize, column: usize, [head_start, max_lead]: [usize; 2]) {
        let later = (row_group + 1..self.layout.row_groups()).take(LONGEST_RUN);
        let front = row_group + later.take_while(|&next| self.state(next, column) == State::Read).count();
        let mut start = front;
        let mut score = 0;
        let mut unbroken = true;
        for earlier in (0..front).rev().take(LONGEST_RUN) {
            let state = self.state(earlier, column);
            if state == State::Untouched {
                break;
            }
            // An unread guess was skipped, or belongs to a slower thread.
            unbroken &= state == State::Read;
            score += if state == State::Read { GROWTH } else { -GROWTH };
            start = earlier;
        }
        if score <= 0 {
            return;
        }
        let least = if start == 0 && unbroken { head_start } else { 0 };
        let end = front + 1 + (score as usize).max(least).min(max_lead);
        self.guess(column, front + 1..end);
        if front == start + 1 {
            // A thread reads a row group's columns one by one, so expect the others in the next row group too.
            let followers: Vec<_> = self.columns_read(start).collect();
            followers.into_iter().for_each(|follower| self.guess(follower, front..end));
        }
    }

    fn guess(&mut self, column: usize, row_groups: Range<usize>) {
        for row_group in row_groups.start..row_groups.end.min(self.layout.row_groups()) {
            let chunk = row_group * self.width() + column;
            if self.credit < 0 || self.pending_bytes + self.length(chunk) > self.pending_limit {
                return;
            }
            if self.state(row_group, column) == State::Untouched && self.length(chunk) > 0 {
                self.set(chunk, State::Guessed);
                self.guesses.push(chunk);
                // It is due after the other pending guesses, with slack for threads that run unevenly.
                let Column { reads, guesses, pending } = &mut self.columns[column];
                guesses.push_back((chunk, *reads + 2 * *pending + 4));
            }
        }
    }

    /// How many row groups of these columns a lead holds. At least one.
    fn row_groups_within(&self, lead: &Lead, columns: impl Iterator<Item = usize>) -> usize {
        let bytes: u64 = columns.map(|column| self.length(column)).sum();
        ((lead.bytes.min(self.pending_limit) / bytes.max(1)) as usize).clamp(1, lead.row_groups)
    }

    fn columns_read(&self, row_group: usize) -> impl Iterator<Item = usize> + '_ {
        (0..self.width()).filter(move |&column| self.state(row_group, column) == State::Read)
    }

    /// The columns that were read in this row group or the one before.
    fn columns_near(&self, row_group: usize) -> impl Iterator<Item = usize> + '_ {
        let near = [row_group, row_group.saturating_sub(1)];
        (0..self.width())
            .filter(move |&column| near.iter().any(|&row_group| self.state(row_group, column) == State::Read))
    }

    fn state(&self, row_group: usize, column: usize) -> State {
        let chunk = &self.chunks[row_group * self.width() + column];
        if self.is_old(chunk.at) { State::Untouched } else { chunk.state }
    }

    /// All state changes go through here, which keeps the pending totals right.
    fn set(&mut self, chunk: usize, state: State) {
        let length = self.length(chunk);
        let column = chunk % self.width();
        if self.chunks[chunk].state == State::Guessed {
            self.pending_bytes -= length;
            self.columns[column].pending -= 1;
        }
        if state == State::Guessed {
            self.pending_bytes += length;
            self.columns[column].pending += 1;
        }
        self.chunks[chunk] = Chunk { state, at: self.now, ..self.chunks[chunk] };
    }

    fn is_old(&self, at: u32) -> bool {
        u128::from(self.now.wrapping_sub(at)) >= HISTORY_PERIOD.as_millis()
    }

    fn length(&self, chunk: usize) -> u64 {
        self.layout.chunks[chunk].end - self.layout.chunks[chunk].start
    }

    fn width(&self) -> usize {
        self.columns.len()
    }
}

#[test]
fn any_reads_of_any_layout_lead_to_guesses_inside_the_file() {
    use rand::prelude::*;
    let mut random = StdRng::seed_from_u64(1);
    let mut guessed = 0;
    for _ in 0..500 {
        let width = random.random_range(1..5);
        let longest = 1 << random.random_range(0..48);
        let mut size = 0;
        let mut chunk = |_| {
            let start = size + random.random_range(0..3);
            size = start + random.random_range(0..=longest);
            start..size
        };
        let chunks: Vec<_> = (0..width * 12).map(&mut chunk).collect();
        let layout = Layout::new(size + 8, vec![String::new(); width], chunks.clone()).unwrap();
        let mut now = Instant::now();
        let mut predictor = ColumnPredictor::new(layout, 512, 1 << 30, now);
        let scan = chunks.iter().step_by(2).cloned();
        for range in scan.clone().chain([0..size, size..size + 8]).chain(scan.rev()) {
            now += Duration::from_secs(2);
            let Some(Prediction { next: guesses, .. }) = predictor.read(range, now, |_| (0..width).collect())
            else {
                continue;
            };
            assert!(guesses.iter().all(|&chunk| !chunks[chunk].is_empty()));
            assert!(predictor.scanned_columns().iter().flatten().all(|&column| column < width));
            predictor.withdraw(&guesses[guesses.len() / 2..]);
            guessed += guesses.len();
        }
    }
    assert!(guessed > 0);
}
