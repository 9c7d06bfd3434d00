//! Prefetches the Parquet splits that a scan opens next, so that it does not wait a round trip for each.
//!
//! The plan says exactly which files, row groups and columns those are. Nothing is guessed.

use std::collections::HashMap;
use std::ops::Range;

use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::physical_plan::parquet::ParquetAccessPlan;
use datafusion::error::Result;
use lakecache::{Counter, Object, ReadOptions};
use lakecache_parquet::ParquetFile;
use object_store::path::Path;
use parking_lot::Mutex;

use super::footer::ScanFile;
use super::pruning::trusted;
use super::selection::ReadRequest;
use crate::storage::Reads;

/// The partitions of a smaller scan open most of its files at once anyway.
const MIN_SPLITS: usize = 8;

/// The window grows by this many splits with each that is read cold, up to the limit.
const WINDOW_GROWTH: usize = 4;
const MAX_WINDOW: usize = 32;

/// The most that is prefetched of one split. Its own read-ahead fetches the rest.
const MAX_SPLIT_BYTES: u64 = 2 << 20;

/// The splits of one scan, in the order in which its partitions take them.
#[derive(Debug)]
pub(super) struct NextFiles {
    splits: Vec<PartitionedFile>,
    /// The position of each file's last split.
    positions: HashMap<Path, usize>,
    progress: Mutex<Progress>,
}

#[derive(Debug)]
struct Progress {
    states: Vec<State>,
    window: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Untouched,
    Prefetched,
    Read,
}

impl NextFiles {
    pub fn new(config: &FileScanConfig) -> Self {
        let mut splits: Vec<_> = config.file_groups.iter().flat_map(|group| group.iter()).cloned().collect();
        if splits.len() < MIN_SPLITS {
            splits.clear();
        }
        let positions =
            splits.iter().enumerate().map(|(position, split)| (split.path().clone(), position)).collect();
        let progress = Progress { states: vec![State::Untouched; splits.len()], window: 0 };
        Self { splits, positions, progress: Mutex::new(progress) }
    }

    /// Records that whole chunks of `file` are being read, and returns the splits to prefetch.
    /// A warm scan gets none: the file must be missing from the cache, or have been prefetched.
    pub fn after(&self, file: &Path, is_missing: impl FnOnce() -> bool) -> Vec<&PartitionedFile> {
        let Some(&position) = self.positions.get(file) else { return Vec::new() };
        let is_missing = is_missing();
        let Progress { states, window } = &mut *self.progress.lock();
        if std::mem::replace(&mut states[position], State::Read) != State::Prefetched && !is_missing {
            return Vec::new();
        }
        *window = MAX_WINDOW.min(*window + WINDOW_GROWTH);
        let next = self.splits.iter().zip(states).skip(position + 1).take(*window);
        let untouched = next.filter(|(_, state)| **state == State::Untouched);
        untouched
            .map(|(split, state)| {
                *state = State::Prefetched;
                split
            })
            .collect()
    }
}

/// Starts to fetch what the scan will read first of `split`. Planning has cached its footer.
pub(super) async fn prefetch(
    split: &PartitionedFile,
    reads: &Reads,
    data_options: &ReadOptions,
    wanted: &ReadRequest,
) -> Result<()> {
    let Some(scanned) = split.extension::<ScanFile>() else { return Ok(()) };
    let object = reads.open(&scanned.file).with_options(data_options.clone());
    if !object.options().prefetch || !object.options().block_fill {
        return Ok(());
    }
    let file = ParquetFile::with_metadata_options(object.clone(), reads.options.clone());
    let footer = trusted(file.footer().await?)?;
    let whole = || ParquetAccessPlan::new_all(footer.num_row_groups());
    let selection =
        wanted.select(&footer, split.extension::<ParquetAccessPlan>().cloned().unwrap_or_else(whole))?;
    if !selection.has_bloom_filters && !selection.row_groups.is_empty() {
        let ranges = file.byte_ranges(&selection.row_groups, &selection.columns).await?;
        object.prefetch_ranges(&first_bytes(ranges, split_bytes(&object)));
    }
    Ok(())
}

/// A full window takes at most a quarter of memory, or of the tenth of the disk that holds unread blocks.
fn split_bytes(object: &Object) -> u64 {
    let stats = object.cache_stats();
    let room = stats[Counter::MemQuotaBytes].max(stats[Counter::DiskQuotaBytes] / 10);
    MAX_SPLIT_BYTES.min(room / 4 / MAX_WINDOW as u64)
}

fn first_bytes(ranges: Vec<Range<u64>>, mut bytes: u64) -> Vec<Range<u64>> {
    let cut = |range: Range<u64>| {
        let length = bytes.min(range.end - range.start);
        bytes -= length;
        range.start..range.start + length
    };
    ranges.into_iter().map(cut).collect()
}
