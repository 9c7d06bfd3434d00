//! Decompresses chunks in the background, and then drops the compressed copies from memory.
//!
//! A queued request holds no bytes. It reads the chunk from the cache when it runs.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};

use lakecache::{Counter, Held, Object, join_ranges};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use super::chunk::DecompressedChunk;
use crate::footer::Footer;

/// The limit on queued requests in the process. A dropped one is made again by a later read.
const MAX_WAITING: usize = 16_384;

/// No chunk takes more than this fraction of the memory tier.
const MAX_SIZE_DIVISOR: u64 = 16;

/// What a marker in the memory tier is charged.
const MARKER_WEIGHT: u64 = 64;

/// Queries have priority, so decompression gets at most half of the cores.
static PERMITS: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)))
});

/// The requests that have not ended. Each one's channel closes when it does.
static WAITING: Mutex<BTreeMap<u64, watch::Receiver<()>>> = Mutex::new(BTreeMap::new());

/// Waits until the chunks that earlier reads queued for the page cache are decompressed or dropped.
pub async fn pages_built() {
    let waiting: Vec<_> = WAITING.lock().values().cloned().collect();
    for mut request in waiting {
        _ = request.changed().await;
    }
}

/// One for all the open files of a version. Their layouts may point at the compressed bytes, so those stay in
/// memory until the last of these files is dropped.
pub(super) struct Decompressor {
    object: Object,
    footer: Held<Footer>,
    chunks: Mutex<Chunks>,
}

#[derive(Default)]
struct Chunks {
    requested: HashSet<usize>,
    decompressed: HashSet<usize>,
    any_built: bool,
}

/// What the memory tier remembers of a chunk that it has not decompressed.
enum Marker {
    /// It was read while memory was full.
    Seen,
    /// It is damaged, or larger than its metadata says.
    Undecodable,
}

struct Request {
    decompressor: Arc<Decompressor>,
    chunk: usize,
    // Dropped last, so that the compressed copies have gone when `pages_built` returns.
    _ticket: Ticket,
}

struct Ticket {
    number: u64,
    _open: watch::Sender<()>,
}

impl Decompressor {
    /// The version's decompressor. `decompressed` are the chunks that the caller found in the page cache.
    pub fn join(
        object: &Object,
        footer: &Held<Footer>,
        decompressed: impl Iterator<Item = usize>,
    ) -> Arc<Self> {
        let decompressor =
            object.derived::<Weak<Self>>(0).and_then(|weak| weak.upgrade()).unwrap_or_else(|| {
                let decompressor = Arc::new(Self {
                    object: object.clone(),
                    footer: footer.clone(),
                    chunks: Mutex::default(),
                });
                object.keep_derived(0, Arc::downgrade(&decompressor), size_of::<Self>() as u64);
                decompressor
            });
        decompressor.chunks.lock().decompressed.extend(decompressed);
        decompressor
    }

    pub fn request(self: &Arc<Self>, chunk: usize) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let Some(ticket) = Ticket::new() else { return };
        if self.chunks.lock().requested.insert(chunk) {
            let request = Request { decompressor: self.clone(), chunk, _ticket: ticket };
            runtime.spawn(async move {
                let request = request;
                let _permit = PERMITS.acquire().await;
                request.decompressor.build(request.chunk).await;
            });
        }
    }

    async fn build(&self, chunk: usize) {
        let range = self.footer.outline.chunks[chunk].clone();
        let Some(limit) = self.size_limit(chunk, &range) else { return };
        let Ok(compressed) = self.object.peek(range).await else { return };
        let footer = self.footer.clone();
        match tokio::task::spawn_blocking(move || DecompressedChunk::build(&footer, chunk, compressed, limit))
            .await
        {
            Ok(Some(pages)) => {
                let weight = pages.weight();
                self.object.keep_derived(chunk as u64, pages, weight);
                let mut chunks = self.chunks.lock();
                chunks.decompressed.insert(chunk);
                chunks.any_built = true;
            }
            Err(error) if error.is_cancelled() => {}
            _ => _ = self.object.keep_derived(chunk as u64, Marker::Undecodable, MARKER_WEIGHT),
        }
    }

    /// The size limit for the decompressed chunk, or `None` if it should not be decompressed now.
    ///
    /// When memory is full, a chunk must be read twice while the LRU still remembers it. Otherwise scans of
    /// more than fits would decompress everything twice, for chunks that are evicted before their first use.
    fn size_limit(&self, chunk: usize, range: &Range<u64>) -> Option<u64> {
        let object = &self.object;
        let slot = chunk as u64;
        let (row_group, column) = self.footer.position(chunk);
        let size = self.footer.metadata.row_group(row_group).column(column).uncompressed_size() as u64;
        let stats = object.cache_stats();
        let used = stats[Counter::MemUsedBytes];
        let quota = stats[Counter::MemQuotaBytes];
        let limit = quota / MAX_SIZE_DIVISOR;
        // Blocks are not cached for a local store, which is as fast as the cache.
        let is_cached = !object.options().block_fill || object.is_cached_or_fetching(range.clone());
        if size > limit || !is_cached || object.derived::<DecompressedChunk>(slot).is_some() {
            return None;
        }
        match object.derived::<Marker>(slot).as_deref() {
            Some(Marker::Undecodable) => None,
            None if used + size > quota - limit => {
                object.keep_derived(slot, Marker::Seen, MARKER_WEIGHT);
                None
            }
            _ => Some(limit),
        }
    }
}

impl Drop for Decompressor {
    fn drop(&mut self) {
        let Chunks { decompressed, any_built: true, .. } = self.chunks.get_mut() else { return };
        // The ranges are joined, so that a block is dropped if it holds only decompressed chunks and the file's magic.
        let chunks = decompressed.iter().map(|&chunk| self.footer.outline.chunks[chunk].clone());
        for range in join_ranges(chunks.chain(std::iter::once(0..4)), 0) {
            self.object.forget_in_memory(range);
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.decompressor.chunks.lock().requested.remove(&self.chunk);
    }
}

impl Ticket {
    fn new() -> Option<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let mut waiting = WAITING.lock();
        (waiting.len() < MAX_WAITING).then(|| {
            let number = NEXT.fetch_add(1, Relaxed);
            let (sender, receiver) = watch::channel(());
            waiting.insert(number, receiver);
            Self { number, _open: sender }
        })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        WAITING.lock().remove(&self.number);
    }
}
