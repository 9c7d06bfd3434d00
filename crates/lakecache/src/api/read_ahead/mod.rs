//! Read-ahead for a reader that knows which ranges of a file it will need.
//!
//! A read that cannot be served is declined, and the caller reads those bytes itself.
//! The state's lock is never held across an await.

mod buffer;
mod file_blocks;
mod metrics;
mod options;
mod round;
mod source;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use parking_lot::Mutex;

use self::buffer::{Loader, RangeBuffer, concat};
use self::file_blocks::FileBlockCache;
pub use self::metrics::ReadAheadMetrics;
pub use self::options::ReadAheadOptions;
use self::round::{Lookup, Round};
pub use self::source::RangeSource;
use crate::{Error, ErrorKind, Result};

/// Fetches the ranges that the readers of one file are about to need, in parallel and ahead of them.
///
/// Make one for each open file, and share it between its readers. [`init`](Self::init) registers a round
/// of ranges; a read inside one starts it and those after it. Small reads outside them, such as footers,
/// share a few blocks that are counted from the end of the file.
///
/// Reads must run inside a tokio runtime. Dropping the cache ends its fetches.
///
/// ```
/// # use std::sync::Arc;
/// use lakecache::object_store::{ObjectStoreExt, memory::InMemory};
/// use lakecache::{ObjectStoreSource, ReadAheadCache, ReadAheadOptions};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let store = Arc::new(InMemory::new());
/// store.put(&"file".into(), "one two three".into()).await?;
/// let source = ObjectStoreSource::new(store.clone(), store.head(&"file".into()).await?);
///
/// let file = ReadAheadCache::new(source, ReadAheadOptions::default());
/// file.init([0..3, 8..13])?;
/// assert_eq!(file.read(0..3).await?, "one");
/// assert_eq!(file.read(8..13).await?, "three");
/// assert_eq!(file.metrics().io_count, 1);
/// # Ok(()) }
/// ```
pub struct ReadAheadCache {
    source: Arc<dyn RangeSource>,
    options: ReadAheadOptions,
    state: Mutex<State>,
}

struct State {
    round: Option<Round<Arc<RangeBuffer>>>,
    blocks: FileBlockCache<Arc<RangeBuffer>>,
    loader: Loader,
    metrics: ReadAheadMetrics,
}

/// The fetches that hold a read's bytes.
enum Found {
    Ranges(Vec<Arc<RangeBuffer>>),
    Block(Arc<RangeBuffer>),
}

impl ReadAheadCache {
    /// An empty cache over `source`.
    pub fn new(source: impl RangeSource, options: ReadAheadOptions) -> Self {
        let source: Arc<dyn RangeSource> = Arc::new(source);
        let state = State {
            round: None,
            blocks: FileBlockCache::new(source.size(), options.block_size, options.block_cache_limit),
            loader: Loader::new(source.clone()),
            metrics: ReadAheadMetrics::default(),
        };
        Self { source, options, state: Mutex::new(state) }
    }

    /// Registers a round of ranges, in any order, and does no I/O. What lies past the file's end is ignored.
    ///
    /// Fails as [`ErrorKind::Unsupported`] if a round is registered already: [`reset`](Self::reset) first.
    pub fn init(&self, ranges: impl IntoIterator<Item = Range<u64>>) -> Result<()> {
        let size = self.source.size().unwrap_or(u64::MAX);
        let ranges = ranges.into_iter().map(|range| range.start..range.end.min(size));
        let round = Round::new(ranges, &self.options, |offset| self.source.reads_hole(offset))?;
        let mut state = self.state.lock();
        if state.round.is_some() {
            let message =
                "the read-ahead cache already has a round of ranges: call reset before the next init";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        state.round = Some(round);
        Ok(())
    }

    /// Reads `range`, straight from the source if the cache declines. Any error is that of the direct read.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if let Some(bytes) = self.try_read(range.clone()).await {
            return Ok(bytes);
        }
        if range.start > range.end {
            return Err(Error::new(
                ErrorKind::InvalidRange,
                format!("the range {range:?} ends before it starts"),
            ));
        }
        let bytes = concat(self.source.read(range.clone()).try_collect().await?);
        if bytes.len() as u64 != range.end - range.start {
            let message = format!("the source gave {} bytes for the range {range:?}", bytes.len());
            return Err(Error::new(ErrorKind::InvalidRange, message));
        }
        Ok(bytes)
    }

    /// Serves `range` from the registered ranges or from a block. `None` declines: the caller reads those
    /// bytes itself.
    ///
    /// A registered range is let go once all its registered bytes have been read and a read has moved to
    /// another, or when the readers have left it far behind. Later reads inside it are declined.
    pub async fn try_read(&self, range: Range<u64>) -> Option<Bytes> {
        let found = self.find(&range);
        let bytes = match &found {
            Some(Found::Ranges(fetches)) => buffer::gather(fetches, &range).await,
            Some(Found::Block(fetch)) => buffer::gather(std::slice::from_ref(fetch), &range).await,
            None => None,
        };
        let metrics = &mut self.state.lock().metrics;
        let (count, total) = match (&bytes, &found) {
            (None, _) => (&mut metrics.read_misses, &mut metrics.read_miss_bytes),
            (_, Some(Found::Block(_))) => (&mut metrics.block_hits, &mut metrics.block_hit_bytes),
            _ => (&mut metrics.read_hits, &mut metrics.read_hit_bytes),
        };
        let length = range.end.saturating_sub(range.start);
        *count += 1;
        *total = total.saturating_add(length);
        metrics.read_count += 1;
        metrics.read_bytes = metrics.read_bytes.saturating_add(length);
        bytes
    }

    /// Starts the fetches that the read needs. They are registered under the lock, so later readers share them.
    fn find(&self, range: &Range<u64>) -> Option<Found> {
        if range.is_empty() {
            return (range.start == range.end).then(|| Found::Ranges(Vec::new()));
        }
        let State { round, blocks, loader, metrics } = &mut *self.state.lock();
        let start = |range: Range<u64>, awaited| {
            let length = range.end - range.start;
            let reservation = self.source.reserve(length)?;
            metrics.io_count += 1;
            metrics.io_bytes += length;
            Some(loader.start(range, awaited, reservation))
        };
        match round.as_mut().map_or(Lookup::Uncovered, |round| round.read(range, start)) {
            Lookup::Held(fetches) => Some(Found::Ranges(fetches)),
            Lookup::Declined => None,
            Lookup::Uncovered => {
                let block = blocks.read(range, |block| {
                    let length = block.end - block.start;
                    metrics.block_fetches += 1;
                    metrics.block_fetch_bytes += length;
                    metrics.io_count += 1;
                    metrics.io_bytes += length;
                    loader.start(block, true, Box::new(()))
                });
                block.map(Found::Block)
            }
        }
    }

    /// Whether the registered ranges cover `range`.
    pub fn covers(&self, range: &Range<u64>) -> bool {
        self.state.lock().round.as_ref().is_some_and(|round| round.covering(range).is_some())
    }

    /// Drops the registered ranges, ending the fetches that no read waits for, and keeps the blocks.
    pub fn reset(&self) {
        self.state.lock().round = None;
    }

    /// Drops the ranges and the blocks, and returns once every fetch under way has ended. Reads that were
    /// waiting are declined. The cache can be used again, and its metrics go on.
    pub async fn release_buffers(&self) {
        let loader = {
            let mut state = self.state.lock();
            state.round = None;
            state.blocks.clear();
            std::mem::replace(&mut state.loader, Loader::new(self.source.clone()))
        };
        loader.end().await;
    }

    /// What the cache has done since it was made.
    pub fn metrics(&self) -> ReadAheadMetrics {
        self.state.lock().metrics
    }
}

impl fmt::Debug for ReadAheadCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadAheadCache").field("options", &self.options).finish_non_exhaustive()
    }
}
