//! Column prefetch for clients that tell us nothing but the ranges that they read.
//!
//! This file does the I/O. [`learner`] decides what to fetch, [`lessons`] carries columns from one file of a
//! table to the next, and [`files`] bounds what is remembered. A file's lock is taken before the lessons'.

mod files;
#[cfg(test)]
mod fuzz;
mod learner;
mod lessons;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use lakecache::{Counter, Object, Prefetcher, join_ranges};
use parking_lot::Mutex;
use tokio::time::Instant;

use self::files::Files;
use self::learner::Learner;
use self::lessons::{Lessons, TableKey};
use crate::footer::{Outline, TAIL_BYTES};

/// A larger footer turns prefetch off for its file.
const MAX_FOOTER_BYTES: u64 = 16 << 20;

/// How many reads are kept, to be learned from, while a footer is parsed.
const MAX_EARLY_READS: usize = 256;

/// What engines read of a file's end in the hope of its whole footer.
const GUESSED_TAIL_BYTES: u64 = 256 << 10;

/// So that a client that only asks for sizes, as a sync does, costs a few tails and no more.
const MAX_UNUSED_TAILS: u32 = 16;

/// A file within both of these is fetched whole: its footer and any one chunk take half of that.
const SMALL_FILE_BLOCKS: u64 = 4;
const SMALL_FILE_BYTES: u64 = 1 << 20;

/// A reader will soon wait for a probe, so that comes in short requests, side by side.
const PROBE_PART_BYTES: u64 = 512 << 10;

/// Learns which columns of a Parquet file a client reads, and fetches them for the coming row groups.
///
/// It recognises Parquet by its bytes, once a client has read the footer. Only for a key that ends in
/// `.parquet` does it fetch the file's end unasked, in place of the HEAD that engines start with. A footer
/// that is damaged, encrypted or over 16 MiB only turns prefetch off for that file.
///
/// ```
/// use lakecache::{Cache, Settings};
/// use lakecache_parquet::ParquetPrefetcher;
///
/// let cache = Cache::builder(Settings::default()).prefetcher(ParquetPrefetcher::new()).build()?;
/// # Ok::<(), lakecache::Error>(())
/// ```
#[derive(Default)]
pub struct ParquetPrefetcher {
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    files: Files<Mutex<File>>,
    lessons: Mutex<Lessons>,
    /// Tails that were fetched for a HEAD, less two for each footer that was then read.
    unused_tails: AtomicU32,
}

enum File {
    /// The footer is being read from the cache. These reads came meanwhile.
    Opening(Vec<Range<u64>>),
    Parquet(Box<Learner>, TableKey),
    Other,
}

/// Forgets a file unless its footer has been judged, so that a later miss tries again.
struct Opening {
    shared: Arc<Shared>,
    object: Object,
    judged: bool,
}

impl ParquetPrefetcher {
    /// A prefetcher that has learned nothing.
    pub fn new() -> Self {
        Self::default()
    }
}

impl fmt::Debug for ParquetPrefetcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ParquetPrefetcher").finish_non_exhaustive()
    }
}

impl Prefetcher for ParquetPrefetcher {
    fn on_first_head(&self, key: &str) -> Option<u64> {
        let spend = |unused| (unused < MAX_UNUSED_TAILS).then_some(unused + 1);
        let guesses = key.ends_with(".parquet")
            && self.shared.unused_tails.fetch_update(Relaxed, Relaxed, spend).is_ok();
        guesses.then_some(GUESSED_TAIL_BYTES)
    }

    fn on_read(&self, object: &Object, range: Range<u64>) {
        let size = object.size();
        if range.end >= size && object.key().ends_with(".parquet") {
            let earn = |unused: u32| (unused > 0).then(|| unused.saturating_sub(2));
            let _ = self.shared.unused_tails.fetch_update(Relaxed, Relaxed, earn);
        }
        // A read up to the end is for the footer, or leaves nothing to fetch ahead.
        if range.end >= size || size <= object.block_size() {
            return;
        }
        if let Some(file) = self.shared.files.get(object.version_key()) {
            return self.shared.show(&mut file.lock(), object, range);
        }
        // Files are taken up at their first miss, so that warm ones cost nothing.
        if object.is_stored(range.clone()) || !object.is_cached(size - TAIL_BYTES..size) {
            return;
        }
        let (file, is_new) =
            self.shared.files.get_or_insert(object.version_key(), || Mutex::new(File::Opening(Vec::new())));
        self.shared.show(&mut file.lock(), object, range);
        if is_new {
            let opening = Opening { shared: self.shared.clone(), object: object.clone(), judged: false };
            tokio::spawn(opening.run(file));
        }
    }
}

impl Shared {
    fn show(&self, file: &mut File, object: &Object, range: Range<u64>) {
        match file {
            File::Opening(reads) if reads.len() < MAX_EARLY_READS => reads.push(range),
            File::Parquet(learner, table) => self.learn(learner, *table, object, range),
            _ => {}
        }
    }

    fn learn(&self, learner: &mut Learner, table: TableKey, object: &Object, range: Range<u64>) {
        if learner.is_whole_chunks(&range) {
            // Adjacent columns would look like a sequential read.
            object.stop_sequential_prefetch();
        }
        if object.size() <= SMALL_FILE_BYTES.min(SMALL_FILE_BLOCKS * object.block_size()) {
            object.prefetch(0..object.size());
            return;
        }
        let (now, version) = (Instant::now().into_std(), object.version_key());
        let recall = |column| self.lessons.lock().recall(table, version, column, now);
        let Some(guesses) = learner.read(range, now, recall) else { return };
        if let Some(columns) = learner.lesson() {
            self.lessons.lock().record(table, version, columns, now);
        }

        let probes = learner.probe();

        // Chunks that share a block, or lie in adjacent ones, are one request.
        let (block, chunks) = (object.block_size(), &learner.outline().chunks);
        let blocks =
            |&chunk: &usize| chunks[chunk].start / block * block..chunks[chunk].end.next_multiple_of(block);
        let part = PROBE_PART_BYTES.max(block);
        for range in join_ranges(probes.iter().map(blocks), 0) {
            for start in range.clone().step_by(part as usize) {
                object.prefetch(start..range.end.min(start + part).min(object.size()));
            }
        }
        let ranges = join_ranges(guesses.iter().map(blocks), 0);
        if let Some(declined) =
            ranges.iter().find(|range| !object.prefetch(range.start..range.end.min(object.size())))
        {
            let unfetched: Vec<_> =
                guesses.into_iter().filter(|&chunk| chunks[chunk].start >= declined.start).collect();
            learner.withdraw(&unfetched);
        }
    }
}

impl Opening {
    async fn run(mut self, file: Arc<Mutex<File>>) {
        let Some(judged) = self.judge().await else { return };
        let weight = if let File::Parquet(learner, _) = &judged { learner.weight() } else { 0 };
        self.shared.files.weigh(self.object.version_key(), weight);
        self.judged = true;
        let mut file = file.lock();
        if let File::Opening(reads) = std::mem::replace(&mut *file, judged) {
            reads.into_iter().for_each(|range| self.shared.show(&mut file, &self.object, range));
        }
    }

    /// `None` if the footer is not at hand.
    async fn judge(&self) -> Option<File> {
        let (object, size) = (&self.object, self.object.size());
        let outline = match Outline::locate(object, MAX_FOOTER_BYTES).await.ok()? {
            Ok(footer) if !object.is_cached(footer.clone()) => return None,
            Ok(footer) => {
                let bytes = object.peek(footer).await.ok()?;
                tokio::task::spawn_blocking(move || Outline::parse(&bytes, size)).await.ok()?
            }
            Err(flaw) => Err(flaw),
        };
        Some(match outline {
            Ok(outline) if !outline.encrypted && outline.is_disjoint() => {
                let table = TableKey::new(object.store().name(), &outline.columns);
                let stats = object.store().cache().stats();
                let cache_bytes = stats[Counter::MemQuotaBytes].max(stats[Counter::DiskQuotaBytes]);
                let learner =
                    Learner::new(outline, object.block_size(), cache_bytes, Instant::now().into_std());
                File::Parquet(Box::new(learner), table)
            }
            outline => {
                tracing::debug!(key = ?object.key(), flaw = ?outline.err(), "no column prefetch");
                File::Other
            }
        })
    }
}

impl Drop for Opening {
    fn drop(&mut self) {
        if !self.judged {
            self.shared.files.remove(self.object.version_key());
        }
    }
}
