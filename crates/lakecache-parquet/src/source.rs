//! The real bytes of one open file: which reads go through its read-ahead cache, and under which options.
//!
//! Cached ranges are read directly. Read-ahead would only copy them, and would fetch the gaps between them.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lakecache::{
    Counter, Held, Object, RangeSource, ReadAheadCache, ReadAheadOptions, ReadOptions, join_ranges,
};
use parquet::errors::{ParquetError, Result};

/// How many reads of one call are under way at once.
const PARALLEL_READS: usize = 32;

pub(crate) struct Source {
    objects: Arc<Objects>,
    /// The handle as the caller gave it, which may prefetch.
    pub given: Object,
    pub read_ahead: ReadAheadCache,
}

/// The same version under two sets of options.
struct Objects {
    data: Object,
    metadata: Object,
    /// Only metadata lies past this offset. It moves down as more of the footer is read.
    data_end: AtomicU64,
}

struct ReadAheadSource(Arc<Objects>);

impl RangeSource for ReadAheadSource {
    fn size(&self) -> Option<u64> {
        Some(self.0.data.size())
    }

    fn read(&self, range: Range<u64>) -> BoxStream<'static, lakecache::Result<Bytes>> {
        let Objects { data, metadata, data_end } = &*self.0;
        if range.end > data_end.load(Relaxed) { metadata } else { data }.stream(range).boxed()
    }

    fn reserve(&self, bytes: u64) -> Option<Box<dyn Send + Sync>> {
        self.0.data.reserve(bytes)
    }

    fn reads_hole(&self, offset: u64) -> bool {
        self.0.data.reads_hole(offset)
    }
}

/// A bloom filter, or its header, as a reader asked for it.
struct Bloom(Bytes);

impl AsRef<[u8]> for Bloom {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Source {
    pub fn new(object: Object, metadata_options: ReadOptions) -> Self {
        // A reader that plans its ranges needs no prefetch.
        let data = object.with_options(ReadOptions::default().with_prefetch(false));
        let metadata = data.with_options(metadata_options);
        let options = ReadAheadOptions::from(&*data.settings());
        let objects = Arc::new(Objects { data_end: data.size().saturating_sub(1).into(), data, metadata });
        Self {
            read_ahead: ReadAheadCache::new(ReadAheadSource(objects.clone()), options),
            objects,
            given: object,
        }
    }

    /// The handle for column chunks, compressed or not.
    pub fn object(&self) -> &Object {
        &self.objects.data
    }

    pub fn size(&self) -> u64 {
        self.object().size()
    }

    pub fn limit_data_end(&self, offset: u64) {
        self.objects.data_end.fetch_min(offset, Relaxed);
    }

    /// An error that names the file.
    pub fn error(&self, cause: impl Display) -> ParquetError {
        let cause = cause.to_string();
        let cause = cause.strip_prefix("Parquet error: ").unwrap_or(&cause);
        ParquetError::General(format!("cannot read {}: {cause}", self.object().key()))
    }

    /// Begins a round of read-ahead.
    pub fn plan(&self, ranges: impl IntoIterator<Item = Range<u64>>) -> Result<()> {
        let missing = |range: &Range<u64>| {
            range.end <= self.size() && !self.object().is_cached_or_fetching(range.clone())
        };
        self.read_ahead.reset();
        match self.read_ahead.init(ranges.into_iter().filter(missing)) {
            Ok(()) => Ok(()),
            // Another plan was set concurrently, or this one has too many ranges. Reads work without it.
            Err(error) if error.kind() == lakecache::ErrorKind::Unsupported => Ok(()),
            Err(error) => Err(external(error)),
        }
    }

    pub async fn read_metadata(&self, range: Range<u64>) -> Result<Bytes> {
        let Objects { metadata, data_end, .. } = &*self.objects;
        let among_data = range.end <= data_end.load(Relaxed) && metadata.options().block_fill;
        if among_data || metadata.is_cached_or_fetching(range.clone()) {
            return metadata.read(range).await.map_err(external);
        }
        self.read_ahead.read(range).await.map_err(external)
    }

    pub async fn read_bloom(&self, range: Range<u64>) -> Result<Bytes> {
        let length = range.end - range.start;
        // A filter and its header start at one offset, and a header is under 32 bytes.
        let slot = range.start * 2 + u64::from(length < 32);
        let bloom = match self.cached_metadata::<Bloom>(&[slot]) {
            Some(bloom) if bloom.0.len() as u64 == length => bloom,
            // A copy, since a slice would keep its whole block alive.
            _ => self.keep_metadata(
                slot,
                Bloom(Bytes::copy_from_slice(&self.read_metadata(range).await?)),
                length,
            ),
        };
        Ok(Bytes::from_owner(bloom))
    }

    /// Reads ranges that lie inside the file, all at once. Nearby ones that are not planned or cached share a request.
    pub async fn read_data(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let object = self.object();
        let mut reads = Vec::new();
        let mut unplanned = Vec::new();
        for range in ranges.iter().filter(|range| !range.is_empty()) {
            if self.read_ahead.covers(range) {
                reads.push((range.clone(), false));
            } else if object.is_cached_or_fetching(range.clone()) {
                reads.push((range.clone(), true));
            } else {
                unplanned.push(range.clone());
            }
        }
        let hole = object.settings().read_ahead_hole_size_limit();
        let (joined, apart): (Vec<_>, Vec<_>) =
            unplanned.into_iter().partition(|range| object.reads_hole(range.end));
        let unplanned = join_ranges(joined, hole).into_iter().chain(join_ranges(apart, 0));
        reads.extend(unplanned.map(|range| (range, false)));
        // After this, each range lies inside the last read that starts at or before it.
        reads.sort_unstable_by_key(|(range, _)| (range.start, u64::MAX - range.end));
        reads.dedup_by(|(inner, _), (outer, _)| inner.end <= outer.end);

        let read = |(range, cached): (Range<u64>, bool)| async move {
            let bytes = if cached {
                object.read(range.clone()).await
            } else {
                self.read_ahead.read(range.clone()).await
            };
            bytes.map(|bytes| (range.start, bytes)).map_err(external)
        };
        let parts: Vec<_> = stream::iter(reads).map(read).buffered(PARALLEL_READS).try_collect().await?;
        let slice = |range: &Range<u64>| {
            if range.is_empty() {
                return Bytes::new();
            }
            let (start, bytes) = &parts[parts.partition_point(|(start, _)| *start <= range.start) - 1];
            bytes.slice((range.start - start) as usize..(range.end - start) as usize)
        };
        Ok(ranges.iter().map(slice).collect())
    }

    fn keeps_metadata(&self) -> bool {
        self.objects.metadata.options().file_metacache
    }

    /// The first of these entries that the memory tier has, counted as one hit or miss.
    pub fn cached_metadata<T: Send + Sync + 'static>(&self, slots: &[u64]) -> Option<Held<T>> {
        if !self.keeps_metadata() {
            return None;
        }
        let object = &self.objects.metadata;
        let found = slots.iter().find_map(|&slot| object.derived(slot));
        object.count(if found.is_some() { Counter::FooterCacheHits } else { Counter::FooterCacheMisses }, 1);
        found
    }

    pub fn keep_metadata<T: Send + Sync + 'static>(&self, slot: u64, value: T, weight: u64) -> Held<T> {
        let object = &self.objects.metadata;
        if self.keeps_metadata() {
            return object.keep_derived(slot, value, weight);
        }
        let uncached = ReadOptions::default().with_populate_mode(lakecache::PopulateMode::Never);
        object.with_options(uncached).keep_derived(slot, value, weight)
    }
}

fn external(error: lakecache::Error) -> ParquetError {
    ParquetError::External(Box::new(error))
}
