//! The prefetch policy: which bytes a reader will want next. It only asks for them, and the budget decides.
//!
//! `sequential` follows consecutive reads of any file. For a file whose format plugs in through [`FileLayout`],
//! `columns` follows the columns that are read, and `history` carries them over to the table's next file.
//! `across_files` follows a client from file to file, and fetches the next ones before it opens them.
//! A file's lock is taken before any other here.

mod across_files;
mod columns;
mod file_order;
mod files;
mod history;
mod layout;
mod sequential;
mod table_scan;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tokio::time::Instant;

use self::across_files::AcrossFiles;
use self::columns::{ColumnPredictor, Prediction};
use self::files::Files;
use self::history::{ColumnHistory, SchemaKey};
use self::layout::Formats;
pub use self::layout::{FileBytes, FileLayout, Layout};
use self::sequential::Runs;
pub(crate) use self::table_scan::ListedFile;
use crate::host::Mutex;
use crate::join_ranges;
use crate::tasks::Tasks;
use crate::version::Version;

/// How many reads are queued while a file's metadata is parsed. They are replayed afterwards.
const MAX_EARLY_READS: usize = 256;

/// How much of a file's end engines usually read to get its footer.
const TAIL_BYTES: u64 = 256 << 10;

/// Limits the footers that are fetched in vain for a client that only sends HEADs, such as a sync tool.
const MAX_UNUSED_TAILS: u32 = 16;

/// A file within both limits is fetched whole. That takes less time than a second request would.
const SMALL_FILE_BLOCKS: u64 = 4;
const SMALL_FILE_BYTES: u64 = 512 << 10;

/// Probed chunks are needed soon, so they are fetched in short parallel requests.
const PROBE_PART_BYTES: u64 = 512 << 10;

/// An open file, as the prefetcher uses it.
pub(crate) trait File: FileBytes + Clone + 'static {
    fn version(&self) -> &Version;
    fn is_cached_or_fetching(&self, range: Range<u64>) -> bool;
    /// Starts to fetch the missing blocks of `range`. False if the budget had no room for some.
    fn prefetch(&self, range: Range<u64>) -> bool;
    /// Likewise, but with few bytes around the ranges. Returns the offset from which on it declined, if it did.
    fn prefetch_sparse(&self, ranges: &[Range<u64>]) -> Option<u64>;
    /// The size of the cache, of which a scan may prefetch a quarter.
    fn cache_capacity(&self) -> u64;
    /// How much can be prefetched before the first of it is evicted unread.
    fn room_for_unread(&self) -> u64;
    /// Identifies the client that opened it.
    fn client_id(&self) -> u64;
    /// The files under its table folder, sorted by key, as far as they are known or can be listed.
    fn list_table_folder(&self) -> impl Future<Output = Vec<ListedFile>> + Send;
    /// Opens another file of its store for the same client. If that takes a request, it is one for `range`.
    fn open_sibling(&self, file: &ListedFile, range: Range<u64>)
    -> impl Future<Output = Option<Self>> + Send;
}

fn is_small(size: u64, block_size: u64) -> bool {
    size <= SMALL_FILE_BYTES.min(SMALL_FILE_BLOCKS * block_size)
}

enum FileState {
    /// The metadata is being parsed. These reads came meanwhile.
    Opening(Vec<Range<u64>>),
    Columnar {
        predictor: Box<ColumnPredictor>,
        schema: SchemaKey,
        is_read_by_chunks: bool,
    },
    Other,
}

pub(crate) struct Prefetcher {
    formats: Arc<Formats>,
    across_files: Arc<AcrossFiles>,
    tasks: Arc<Tasks>,
    runs: Runs,
    files: Files<Mutex<FileState>>,
    history: Mutex<ColumnHistory>,
    /// Tails that were fetched for a HEAD, less two for each footer that was then read.
    unused_tails: AtomicU32,
}

impl Prefetcher {
    pub fn new(formats: Vec<Box<dyn FileLayout>>, tasks: Arc<Tasks>) -> Self {
        let formats = Arc::new(Formats(formats));
        Self {
            across_files: Arc::new(AcrossFiles::new(formats.clone(), tasks.clone())),
            formats,
            tasks,
            runs: Runs::new(),
            files: Files::default(),
            history: Mutex::default(),
            unused_tails: AtomicU32::new(0),
        }
    }

    /// How much of an uncached file's end to fetch in place of a HEAD, if any.
    /// Engines ask for a file's size and then read its footer, so this saves a round trip.
    pub fn tail_for_head(&self, key: &str) -> Option<u64> {
        let spend = |unused| (unused < MAX_UNUSED_TAILS).then_some(unused + 1);
        let fetches =
            self.formats.match_name(key) && self.unused_tails.fetch_update(Relaxed, Relaxed, spend).is_ok();
        fetches.then_some(TAIL_BYTES)
    }

    /// Called at the start of each read. `is_cold` says that its first block was missing or was prefetched.
    #[inline]
    pub fn on_read(self: &Arc<Self>, file: &impl File, range: &Range<u64>, is_cold: bool) {
        let version = file.version();
        if is_cold {
            self.across_files.on_cold_read(file, range);
        }
        if !self.formats.0.is_empty() && self.follow_columns(file, range, is_cold) {
            return;
        }
        if let Some(ahead) = self.runs.advance(version.key, range, version.block_size) {
            let room = file.room_for_unread() / 4 * 3;
            file.prefetch(ahead.start..ahead.end.min(ahead.start.saturating_add(room)));
        }
        if is_cold {
            self.runs.begin(version.key, range);
        }
    }

    /// Called for a reader that fetches these chunks itself. Only the files after this one are prefetched.
    pub fn on_planned_scan(&self, file: &impl File, layout: &Layout, chunks: &[usize]) {
        let chunks: Vec<_> = chunks.iter().copied().filter(|&chunk| chunk < layout.chunks.len()).collect();
        let Some(first) = chunks.first().map(|&chunk| layout.chunks[chunk].clone()) else { return };
        if file.is_cached_or_fetching(first.clone()) && !self.across_files.is_following(file) {
            return;
        }
        let data_end = layout.chunks.iter().map(|chunk| chunk.end).max().unwrap_or(0);
        self.across_files.on_cold_read(file, &(data_end..file.size()));
        self.across_files.on_chunks_read(file, layout, &chunks);
        self.across_files.on_cold_read(file, &first);
    }

    /// Returns whether the file is read chunk by chunk. Its adjacent columns would look like a sequential read.
    #[inline(never)]
    fn follow_columns(self: &Arc<Self>, file: &impl File, range: &Range<u64>, is_cold: bool) -> bool {
        let version = file.version();
        let size = version.info.size;
        if range.end >= size && self.formats.match_name(&version.name.key) {
            let earn = |unused: u32| (unused > 0).then(|| unused.saturating_sub(2));
            let _ = self.unused_tails.fetch_update(Relaxed, Relaxed, earn);
        }
        // A read up to the end is for the footer, or leaves nothing to prefetch.
        if range.end >= size || size <= version.block_size {
            return false;
        }
        if let Some(state) = self.files.get(version.key) {
            return self.record_read(&mut state.lock(), file, range.clone());
        }
        // A file is followed from its first miss on, so that warm files cost nothing.
        if !is_cold || !file.is_cached_or_fetching(size - 1..size) {
            return false;
        }
        let (state, is_new) =
            self.files.get_or_insert(version.key, || Mutex::new(FileState::Opening(Vec::new())));
        self.record_read(&mut state.lock(), file, range.clone());
        if is_new {
            self.tasks.spawn(self.clone().open(file.clone(), state));
        }
        false
    }

    /// Parses a file's metadata, and then learns from the reads that came meanwhile.
    async fn open(self: Arc<Self>, file: impl File, state: Arc<Mutex<FileState>>) {
        let version = file.version();
        let opened = match self.formats.layout_of(&file).await {
            Ok(Some(layout)) => {
                let schema = SchemaKey::new(&version.name.store, &layout.columns);
                let now = Instant::now().into_std();
                let predictor =
                    Box::new(ColumnPredictor::new(layout, version.block_size, file.cache_capacity(), now));
                self.files.add_weight(version.key, predictor.weight());
                FileState::Columnar { predictor, schema, is_read_by_chunks: false }
            }
            Ok(None) => FileState::Other,
            // A later miss tries again.
            Err(_) => return self.files.remove(version.key),
        };
        let mut state = state.lock();
        if let FileState::Opening(reads) = std::mem::replace(&mut *state, opened) {
            for range in reads {
                self.record_read(&mut state, &file, range);
            }
        }
    }

    fn record_read(&self, state: &mut FileState, file: &impl File, range: Range<u64>) -> bool {
        match state {
            FileState::Opening(reads) if reads.len() < MAX_EARLY_READS => reads.push(range),
            FileState::Columnar { predictor, schema, is_read_by_chunks } => {
                *is_read_by_chunks |= predictor.layout().is_whole_chunks(&range);
                self.prefetch_columns(predictor, *schema, file, range);
                return *is_read_by_chunks;
            }
            _ => {}
        }
        false
    }

    fn prefetch_columns(
        &self,
        predictor: &mut ColumnPredictor,
        schema: SchemaKey,
        file: &impl File,
        range: Range<u64>,
    ) {
        let Version { key, block_size, .. } = *file.version();
        let size = file.size();
        if is_small(size, block_size) {
            file.prefetch(0..size);
            return;
        }
        let now = Instant::now().into_std();
        let columns_used_with = |column| self.history.lock().columns_used_with(schema, key, column, now);
        let Some(Prediction { read, next: predicted }) = predictor.read(range, now, columns_used_with) else {
            return;
        };
        self.across_files.on_chunks_read(file, predictor.layout(), &read);
        if let Some(columns) = predictor.scanned_columns() {
            self.history.lock().record(schema, key, columns, now);
        }
        let probes = predictor.probe();

        // Probed chunks are fetched in whole blocks, since their neighbours may be read too.
        let chunks = &predictor.layout().chunks;
        let blocks = |&chunk: &usize| {
            chunks[chunk].start / block_size * block_size..chunks[chunk].end.next_multiple_of(block_size)
        };
        let part = PROBE_PART_BYTES.max(block_size);
        for range in join_ranges(probes.iter().map(blocks), 0) {
            for start in range.clone().step_by(part as usize) {
                file.prefetch(start..range.end.min(start + part).min(size));
            }
        }
        let ranges: Vec<_> = predicted.iter().map(|&chunk| chunks[chunk].clone()).collect();
        if let Some(declined) = file.prefetch_sparse(&ranges) {
            let unfetched: Vec<_> =
                predicted.into_iter().filter(|&chunk| chunks[chunk].end > declined).collect();
            predictor.withdraw(&unfetched);
        }
    }
}
