//! Builds images in the background, and then drops the compressed copies from memory.
//!
//! A request that waits holds no bytes: the chunk is taken from the cache when its turn comes.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};

use lakecache::{Counter, Held, Object, join_ranges};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use super::image::Image;
use crate::footer::Footer;

/// In the whole process. More are dropped, and asked for again by a later read.
const MAX_WAITING: usize = 16_384;

/// No image takes more than this share of the memory tier.
const LARGEST_SHARE: u64 = 16;

/// What a marker in the memory tier is charged.
const MARKER_WEIGHT: u64 = 64;

/// Queries come first: building gets at most half of the cores.
static TURNS: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)))
});

/// The requests that have not ended. Each one's channel closes when it does.
static WAITING: Mutex<BTreeMap<u64, watch::Receiver<()>>> = Mutex::new(BTreeMap::new());

/// Returns once every image that was asked for before has been built or given up.
#[doc(hidden)]
pub async fn pages_built() {
    let waiting: Vec<_> = WAITING.lock().values().cloned().collect();
    for mut request in waiting {
        _ = request.changed().await;
    }
}

/// Shared by all open files of one version.
/// Their readers may still need the compressed bytes, so those stay in memory until the last file is dropped.
pub(super) struct Builder {
    object: Object,
    footer: Held<Footer>,
    chunks: Mutex<Chunks>,
}

#[derive(Default)]
struct Chunks {
    requested: HashSet<usize>,
    imaged: HashSet<usize>,
    any_built: bool,
}

/// What the memory tier remembers of a chunk that has no image.
enum Marker {
    /// It was read while memory was full.
    Seen,
    /// It is damaged, or larger than its metadata says.
    Unfit,
}

struct Request {
    builder: Arc<Builder>,
    chunk: usize,
    // Dropped last, so that the compressed copies have gone by the time that anyone is told.
    _ticket: Ticket,
}

struct Ticket {
    number: u64,
    _open: watch::Sender<()>,
}

impl Builder {
    /// The version's builder. `imaged` are the chunks that the caller found images of.
    pub fn join(object: &Object, footer: &Held<Footer>, imaged: impl Iterator<Item = usize>) -> Arc<Self> {
        let builder = object.derived::<Weak<Self>>(0).and_then(|weak| weak.upgrade()).unwrap_or_else(|| {
            let builder =
                Arc::new(Self { object: object.clone(), footer: footer.clone(), chunks: Mutex::default() });
            object.keep_derived(0, Arc::downgrade(&builder), size_of::<Self>() as u64);
            builder
        });
        builder.chunks.lock().imaged.extend(imaged);
        builder
    }

    pub fn request(self: &Arc<Self>, chunk: usize) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let Some(ticket) = Ticket::new() else { return };
        if self.chunks.lock().requested.insert(chunk) {
            let request = Request { builder: self.clone(), chunk, _ticket: ticket };
            runtime.spawn(async move {
                let request = request;
                let _turn = TURNS.acquire().await;
                request.builder.build(request.chunk).await;
            });
        }
    }

    async fn build(&self, chunk: usize) {
        let range = self.footer.outline.chunks[chunk].clone();
        let Some(limit) = self.admit(chunk, &range) else { return };
        let Ok(compressed) = self.object.peek(range).await else { return };
        let footer = self.footer.clone();
        match tokio::task::spawn_blocking(move || Image::build(&footer, chunk, compressed, limit)).await {
            Ok(Some(image)) => {
                let weight = image.weight();
                self.object.keep_derived(chunk as u64, image, weight);
                let mut chunks = self.chunks.lock();
                chunks.imaged.insert(chunk);
                chunks.any_built = true;
            }
            Err(error) if error.is_cancelled() => {}
            _ => _ = self.object.keep_derived(chunk as u64, Marker::Unfit, MARKER_WEIGHT),
        }
    }

    /// The most that the chunk's image may take, if it is to be built now.
    ///
    /// When memory is full, a chunk must be read twice while the LRU still remembers it. Otherwise scans of
    /// more than fits would decompress everything twice, for images that are gone before their first use.
    fn admit(&self, chunk: usize, range: &Range<u64>) -> Option<u64> {
        let (object, slot) = (&self.object, chunk as u64);
        let (row_group, column) = self.footer.position(chunk);
        let size = self.footer.metadata.row_group(row_group).column(column).uncompressed_size() as u64;
        let stats = object.cache_stats();
        let (used, quota) = (stats[Counter::MemUsedBytes], stats[Counter::MemQuotaBytes]);
        let limit = quota / LARGEST_SHARE;
        // A store whose blocks are not cached is as fast as our own disks.
        let at_hand = !object.options().block_fill || object.is_cached_or_fetching(range.clone());
        if size > limit || !at_hand || object.derived::<Image>(slot).is_some() {
            return None;
        }
        match object.derived::<Marker>(slot).as_deref() {
            Some(Marker::Unfit) => None,
            None if used + size > quota - limit => {
                object.keep_derived(slot, Marker::Seen, MARKER_WEIGHT);
                None
            }
            _ => Some(limit),
        }
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        let Chunks { imaged, any_built: true, .. } = self.chunks.get_mut() else { return };
        // Join the ranges, so that a block is dropped if it holds only chunks that have images, or the file's magic.
        let chunks = imaged.iter().map(|&chunk| self.footer.outline.chunks[chunk].clone());
        for range in join_ranges(chunks.chain(std::iter::once(0..4)), 0) {
            self.object.forget_in_memory(range);
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.builder.chunks.lock().requested.remove(&self.chunk);
    }
}

impl Ticket {
    fn new() -> Option<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let mut waiting = WAITING.lock();
        (waiting.len() < MAX_WAITING).then(|| {
            let (number, (sender, receiver)) = (NEXT.fetch_add(1, Relaxed), watch::channel(()));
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
