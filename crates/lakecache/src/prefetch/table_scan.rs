//! One client's scan of one table: its files, its progress, and which parts of each file it reads. It does no I/O.
//!
//! Some engines read every footer before any data, so footers and data are tracked separately.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::file_order::{FileOrder, Limits};
use super::{Layout, is_small};

/// How many reads are kept, to be replayed when the list of files arrives.
const MAX_HISTORY: usize = 256;

/// The most that is prefetched of one file. The rest is left to the prefetch within files.
const MAX_FILE_BYTES: u64 = 16 << 20;
/// The same limit for a columnar file that is requested whole. Some engines drop that reply after a few bytes.
const MAX_WHOLE_COLUMNAR_BYTES: u64 = 4 << 20;
const MAX_TAIL_BYTES: u64 = 1 << 20;

/// When a table is read by name, how many files are prefetched for each that was read.
/// Tiny files, such as those of a table's log, cost little more than their requests.
const FILES_PER_READ: usize = 4;
const TINY_FILES_PER_READ: usize = 16;
const TINY_FILE_BYTES: u64 = 32 << 10;

/// The part of a file that a read is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Footer,
    Data,
}

#[derive(Clone)]
pub(crate) struct ListedFile {
    pub key: Arc<str>,
    pub size: u64,
}

/// What the client has read of the table's files so far.
#[derive(Clone, Default)]
pub(super) struct Pattern {
    /// The longest read of a file's end.
    tail_bytes: u64,
    /// How far files were read from their start without a gap. `u64::MAX` if to their end.
    head_bytes: u64,
    columns: BTreeSet<String>,
    /// How many row groups were read from the first on, rounded up to a power of two.
    row_groups: usize,
    /// The bytes of those columns and row groups, in the last file that showed them.
    column_bytes: u64,
}

impl Pattern {
    pub fn has_columns(&self) -> bool {
        self.row_groups > 0
    }

    /// What to ask for first, before the file's layout is known. It may be empty.
    pub fn first_range(&self, part: Part, size: u64, block_size: u64, is_columnar: bool) -> Range<u64> {
        if size <= block_size || (part == Part::Data && is_small(size, block_size)) {
            return 0..size;
        }
        if part == Part::Data && !self.has_columns() && (self.tail_bytes == 0 || self.head_bytes == u64::MAX)
        {
            return 0..size.min(self.head_bytes).min(if is_columnar {
                MAX_WHOLE_COLUMNAR_BYTES
            } else {
                MAX_FILE_BYTES
            });
        }
        size.saturating_sub(self.tail_bytes.max(1))..size
    }

    /// Roughly the bytes that prefetching this part of a file takes.
    fn cost(&self, part: Part, size: u64, block_size: u64) -> u64 {
        let first = self.first_range(part, size, block_size, false);
        let columns = if part == Part::Data { self.column_bytes } else { 0 };
        size.min(first.end - first.start + columns + block_size)
    }

    /// The chunks of the columns that the client reads, in the order of the row groups.
    pub fn chunks<'a>(&'a self, layout: &'a Layout) -> impl Iterator<Item = Range<u64>> + 'a {
        let is_read: Vec<_> = layout.columns.iter().map(|name| self.columns.contains(name)).collect();
        let chunks = layout.chunks.iter().take(self.row_groups.saturating_mul(is_read.len()));
        let chunks = chunks.zip(is_read.into_iter().cycle()).filter(|(_, is_read)| *is_read);
        chunks.scan(0, |bytes, (chunk, _)| {
            *bytes += chunk.end - chunk.start;
            (*bytes <= MAX_FILE_BYTES).then(|| chunk.clone())
        })
    }
}

pub(super) struct TableScan {
    pub pattern: Pattern,
    /// Sorted by key. Empty until a listing has shown them.
    files: Vec<ListedFile>,
    footers: FileOrder,
    data: FileOrder,
    history: VecDeque<(Arc<str>, Part)>,
    block_size: u64,
    max_unread_bytes: u64,
}

impl TableScan {
    pub fn new(block_size: u64, max_unread_bytes: u64) -> Self {
        Self {
            pattern: Pattern::default(),
            files: Vec::new(),
            footers: FileOrder::new(0),
            data: FileOrder::new(0),
            history: VecDeque::new(),
            block_size,
            max_unread_bytes,
        }
    }

    /// Whether several files were read, and the list of files lacks the latest.
    pub fn needs_files(&self) -> bool {
        let Some((latest, _)) = self.history.back() else { return false };
        self.position(latest).is_none() && self.history.iter().any(|(key, _)| key != latest)
    }

    /// Takes a new list of files, and returns what to prefetch for the reads so far.
    pub fn set_files(&mut self, files: Vec<ListedFile>) -> Vec<(ListedFile, Part)> {
        self.footers = FileOrder::new(files.len());
        self.data = FileOrder::new(files.len());
        self.files = files;
        let history = self.history.clone();
        let mut chosen: Vec<_> = history.iter().flat_map(|(key, part)| self.advance(key, *part)).collect();
        chosen.retain(|(file, part)| !history.iter().any(|(key, read)| *key == file.key && read == part));
        chosen
    }

    /// Records a read, and returns what to prefetch.
    pub fn read(&mut self, key: &Arc<str>, size: u64, range: &Range<u64>) -> Vec<(ListedFile, Part)> {
        // Some readers leave out the last 8 bytes, which they have read already.
        let part = if range.start > 0 && range.end + 8 >= size { Part::Footer } else { Part::Data };
        let pattern = &mut self.pattern;
        if part == Part::Footer {
            pattern.tail_bytes = pattern.tail_bytes.max(size - range.start).min(MAX_TAIL_BYTES);
        }
        if range.start <= pattern.head_bytes {
            pattern.head_bytes = pattern.head_bytes.max(if range.end >= size { u64::MAX } else { range.end });
        }
        if self.history.back().is_some_and(|(last, last_part)| last == key && *last_part == part) {
            return Vec::new();
        }
        if self.history.len() == MAX_HISTORY {
            self.history.pop_front();
        }
        self.history.push_back((key.clone(), part));
        self.advance(key, part)
    }

    /// Records that these chunks of a file were read.
    /// If the pattern changes, it returns the unread prefetched files, to be prefetched again with the new pattern.
    pub fn read_chunks(
        &mut self,
        key: &Arc<str>,
        layout: &Layout,
        chunks: &[usize],
    ) -> Vec<(ListedFile, Part)> {
        let width = layout.columns.len();
        let is_new = |&chunk: &usize| !self.pattern.columns.contains(&layout.columns[chunk % width]);
        let mut has_changed = chunks.iter().any(is_new);
        let is_passed = |file| self.data.reads_since(file) > (self.data.reads() / 2).max(8);
        if has_changed && self.position(key).is_some_and(is_passed) {
            // A new column in a file that the scan has long passed means that another query has begun.
            self.pattern = Pattern { tail_bytes: self.pattern.tail_bytes, ..Pattern::default() };
            self.history = [(key.clone(), Part::Data)].into();
            let files = std::mem::take(&mut self.files);
            self.set_files(files);
        }
        for &chunk in chunks {
            let row_group = chunk / width;
            self.pattern.columns.insert(layout.columns[chunk % width].clone());
            if row_group == self.pattern.row_groups {
                self.pattern.row_groups = (row_group + 1).next_power_of_two();
                has_changed = true;
            }
        }
        if !has_changed {
            return Vec::new();
        }
        self.pattern.column_bytes = self.pattern.chunks(layout).map(|chunk| chunk.end - chunk.start).sum();
        let cost = |file: usize| self.pattern.cost(Part::Data, self.files[file].size, self.block_size);
        let unread =
            self.data.recharge(&Limits { bytes: self.max_unread_bytes, files_per_read: 0, cost: &cost });
        unread.into_iter().map(|file| (self.files[file].clone(), Part::Data)).collect()
    }

    fn position(&self, key: &str) -> Option<usize> {
        self.files.binary_search_by(|file| (*file.key).cmp(key)).ok()
    }

    fn advance(&mut self, key: &str, part: Part) -> Vec<(ListedFile, Part)> {
        let Some(file) = self.position(key) else { return Vec::new() };
        let Self {
            ref pattern, ref files, ref mut footers, ref mut data, block_size, max_unread_bytes, ..
        } = *self;
        let cost_of = |part| move |file: usize| pattern.cost(part, files[file].size, block_size);
        let files_per_read =
            if files[file].size <= TINY_FILE_BYTES { TINY_FILES_PER_READ } else { FILES_PER_READ };
        let footer_limits = Limits { bytes: max_unread_bytes, files_per_read, cost: &cost_of(Part::Footer) };
        let data_limits = Limits { cost: &cost_of(Part::Data), ..footer_limits };
        if part == Part::Data {
            return data
                .read(file, &data_limits)
                .into_iter()
                .map(|next| (files[next].clone(), part))
                .collect();
        }
        // While the client reads the data of most files whose footers it reads, both are fetched together.
        let next_footers = footers.read(file, &footer_limits);
        let reads_data = data.reads() * 2 >= footers.reads();
        let with_part = |next: usize| {
            let with_data = reads_data && data.try_prefetch(next, &data_limits);
            (files[next].clone(), if with_data { Part::Data } else { Part::Footer })
        };
        next_footers.into_iter().map(with_part).collect()
    }
}
