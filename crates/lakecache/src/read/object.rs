//! A handle on one version of one object.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::reader::Purpose;
use super::{Body, Context, ReadPath, hit, sibling};
use crate::fetch::Target;
use crate::prefetch::{File, FileBytes, Layout, ListedFile};
use crate::version::Version;
use crate::{Counter, Held, ObjectInfo, ReadOptions, ResolvedOptions, Result, Settings, Stats, VersionKey};

/// An open object, pinned to one version. Every read through it gives that version's bytes, or fails
/// with [`VersionChanged`](crate::ErrorKind::VersionChanged) once they are neither cached nor at the origin. After the origin
/// has denied access to the object, reads ask it again and do not use what is cached.
#[derive(Clone)]
pub struct Object {
    pub(crate) context: Arc<Context>,
    pub(crate) version: Arc<Version>,
    /// The version id that the caller named.
    pub(crate) version_id: Option<Arc<str>>,
    /// Why this object is never cached, if it is not.
    pub(crate) bypass: Option<Counter>,
    options: ReadOptions,
}

impl Object {
    pub(crate) fn new(context: Arc<Context>, version: Arc<Version>, version_id: Option<&str>) -> Self {
        let settings = context.path.settings.load();
        let bypass = if context.is_excluded(&version.name.key, &settings) {
            Some(Counter::BypassExcluded)
        } else {
            (!version.is_identifiable(settings.trust_modification_time()))
                .then_some(Counter::BypassUnversioned)
        };
        let options = context.options.clone();
        Self { context, version, version_id: version_id.map(Arc::from), bypass, options }
    }

    /// The object's key within its store.
    pub fn key(&self) -> &str {
        &self.version.name.key
    }

    /// This version's size, ETag and headers.
    pub fn info(&self) -> &ObjectInfo {
        &self.version.info
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.version.info.size
    }

    /// Reads exactly `range`. A memory hit within one block makes no copy.
    #[inline]
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        match hit::from_memory(self, &range) {
            Some(bytes) => Ok(bytes),
            None => Box::pin(self.stream(range).bytes()).await,
        }
    }

    /// Reads exactly `range`, in pieces that are handed on as they arrive.
    pub fn stream(&self, range: Range<u64>) -> Body {
        self.body(range, Purpose::Read)
    }

    /// The same version, with what `options` sets overridden.
    #[must_use]
    pub fn with_options(&self, options: ReadOptions) -> Self {
        Self { options: options.over(&self.options), ..self.clone() }
    }

    pub(crate) fn path(&self) -> &ReadPath {
        &self.context.path
    }

    pub(crate) fn target(&self) -> Target<'_> {
        self.target_with(self.options())
    }

    pub(super) fn target_with(&self, options: ResolvedOptions) -> Target<'_> {
        Target {
            origin: &self.context.origin,
            version: &self.version,
            version_id: self.version_id.as_deref(),
            options,
        }
    }

    /// Why a read that begins now bypasses the cache. Only the origin can say that a denial is over.
    #[inline]
    fn bypass_now(&self) -> Option<Counter> {
        self.bypass
            .or_else(|| self.path().versions.is_denied(&self.version).then_some(Counter::BypassRefused))
    }

    fn body(&self, range: Range<u64>, purpose: Purpose) -> Body {
        if let Err(error) = self.version.check_range(&range) {
            return Body::failed(error);
        }
        let options = self.options();
        if options.scan {
            return Body::cached(self.clone(), range, options, purpose);
        }
        let counted = purpose == Purpose::Read;
        self.count(self.bypass_now().unwrap_or(Counter::BypassDisabled), u64::from(counted));
        Body::direct(self.path().fetcher.download(self.target_with(options), range), counted)
    }
}

/// For readers that know a file's format, such as those of `lakecache-parquet`.
impl Object {
    /// The options in force. For an object that is never cached, they say so.
    #[inline]
    pub fn options(&self) -> ResolvedOptions {
        let settings = self.path().settings.load();
        match self.bypass_now() {
            None => self.options.resolve(&settings),
            Some(_) => self.options.clone().with_scan_datacache(false).resolve(&settings),
        }
    }

    /// The cache's settings in force.
    pub fn settings(&self) -> Arc<Settings> {
        self.path().settings.load_full()
    }

    /// The counters and gauges of the whole cache.
    pub fn cache_stats(&self) -> Stats {
        self.path().stats()
    }

    /// Adds to a counter of the cache, and of the scoped store that opened this.
    pub fn count(&self, counter: Counter, amount: u64) {
        self.context.count(counter, amount);
    }

    /// Identifies this version among those of all objects.
    pub fn version_key(&self) -> VersionKey {
        self.version.key
    }

    /// Whether reads of this object use the cache.
    pub fn is_cacheable(&self) -> bool {
        self.options().scan
    }

    /// The unit in which the object is cached.
    pub fn block_size(&self) -> u64 {
        self.version.block_size
    }

    /// Whether all of `range` is in a tier or being fetched.
    pub fn is_cached_or_fetching(&self, range: Range<u64>) -> bool {
        self.is_cacheable() && self.path().fetcher.is_cached_or_fetching(&self.version, &range)
    }

    /// Like [`read`](Self::read), but it is not counted, is no access, and starts no prefetch.
    pub async fn peek(&self, range: Range<u64>) -> Result<Bytes> {
        self.body(range, Purpose::Peek).bytes().await
    }

    /// Starts to fetch the missing blocks of `range`. False if the budget had no room for some.
    pub fn prefetch(&self, range: Range<u64>) -> bool {
        self.path().fetcher.prefetch(self.target(), &range)
    }

    /// Like [`prefetch`](Self::prefetch), for scattered ranges. It fetches little of the blocks around them.
    pub fn prefetch_ranges(&self, ranges: &[Range<u64>]) -> bool {
        self.prefetch_sparse(ranges).is_none()
    }

    /// Says that the caller is about to read these chunks of the file, and will fetch them itself.
    /// If it goes on to other files of the table, the same columns of those are prefetched.
    pub fn announce_scan(&self, layout: &Layout, chunks: &[usize]) {
        if self.options().prefetches() {
            self.path().prefetcher.on_planned_scan(self, layout, chunks);
        }
    }

    /// A value stored by [`keep_derived`](Self::keep_derived) for this version, `T` and `index`.
    pub fn derived<T: Send + Sync + 'static>(&self, index: u64) -> Option<Held<T>> {
        let options = self.options();
        options
            .scan
            .then(|| self.path().blocks.memory().derived(self.version.key, index, options.populate))?
    }

    /// Stores a value of `weight` bytes in the memory tier, if this read populates and there is room.
    pub fn keep_derived<T: Send + Sync + 'static>(&self, index: u64, value: T, weight: u64) -> Held<T> {
        self.path().blocks.keep_derived((&self.version, index), value, weight, self.options().populate)
    }

    /// Drops the memory copies of the blocks that lie wholly inside `range`.
    pub fn forget_in_memory(&self, range: Range<u64>) {
        for number in self.version.blocks(&range) {
            let block = self.version.block_range(number);
            if range.start <= block.start && block.end <= range.end {
                self.path().blocks.memory().remove(self.version.block_key(number));
            }
        }
    }
}

#[async_trait]
impl FileBytes for Object {
    fn size(&self) -> u64 {
        self.version.info.size
    }

    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        // Metadata is often much smaller than a block.
        self.prefetch_sparse(std::slice::from_ref(&range));
        self.peek(range).await
    }
}

impl File for Object {
    fn version(&self) -> &Version {
        &self.version
    }

    fn is_cached_or_fetching(&self, range: Range<u64>) -> bool {
        Object::is_cached_or_fetching(self, range)
    }

    fn prefetch(&self, range: Range<u64>) -> bool {
        Object::prefetch(self, range)
    }

    fn prefetch_sparse(&self, ranges: &[Range<u64>]) -> Option<u64> {
        self.path().fetcher.prefetch_sparse(self.target(), ranges)
    }

    fn cache_capacity(&self) -> u64 {
        self.path().blocks.capacity_for_prefetch()
    }

    fn room_for_unread(&self) -> u64 {
        self.path().blocks.room_for_unread()
    }

    fn client_id(&self) -> u64 {
        self.context.client.id
    }

    async fn list_table_folder(&self) -> Vec<ListedFile> {
        sibling::list_table_folder(&self.context, &self.version.name).await
    }

    async fn open_sibling(&self, file: &ListedFile, range: Range<u64>) -> Option<Self> {
        sibling::open(&self.context, file, range).await
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Object").field("name", &self.version.name).field("info", self.info()).finish()
    }
}
