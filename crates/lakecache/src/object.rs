//! A handle on one version of one object.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::cache::Shared;
use crate::read::{self, Body, Download, Purpose};
use crate::version::Version;
use crate::{
    Counter, Error, ErrorKind, Held, ObjectInfo, ReadOptions, ResolvedOptions, Result, Store, VersionKey,
};

/// An open object, pinned to one version. Every read through it gives that version's bytes, or fails
/// with [`ErrorKind::VersionChanged`] once they are neither cached nor at the origin. After the origin
/// has denied access to the object, reads ask it again and do not use what is cached.
#[derive(Clone)]
pub struct Object {
    pub(crate) store: Store,
    pub(crate) version: Arc<Version>,
    /// The version id that the caller named.
    pub(crate) version_id: Option<Arc<str>>,
    /// Why this object is never cached, if it is not.
    pub(crate) bypass: Option<Counter>,
    options: ReadOptions,
}

impl Object {
    pub(crate) fn new(store: Store, version: Arc<Version>, version_id: Option<&str>) -> Self {
        let settings = store.shared().settings.load();
        let bypass = if store.excludes(&version.name.key, &settings) {
            Some(Counter::BypassExcluded)
        } else {
            (!version.is_identifiable(settings.trust_modification_time()))
                .then_some(Counter::BypassUnversioned)
        };
        let options = store.0.options.clone();
        Self { store, version, version_id: version_id.map(Arc::from), bypass, options }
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
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        match read::from_memory(self, &range) {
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

    pub(crate) fn shared(&self) -> &Shared {
        self.store.shared()
    }

    /// Why a read that begins now leaves the cache out. Only the origin can say that a denial is over.
    #[inline]
    fn bypass_now(&self) -> Option<Counter> {
        self.bypass
            .or_else(|| self.shared().versions.is_denied(&self.version).then_some(Counter::BypassRefused))
    }

    pub(crate) fn check(&self, range: &Range<u64>) -> Result<()> {
        if range.start <= range.end && range.end <= self.size() {
            return Ok(());
        }
        let message =
            format!("the range {range:?} is not within the {} bytes of {}", self.size(), self.version.name);
        Err(Error::new(ErrorKind::InvalidRange, message))
    }

    fn body(&self, range: Range<u64>, purpose: Purpose) -> Body {
        if let Err(error) = self.check(&range) {
            return Body::failed(error);
        }
        let options = self.options();
        if options.scan {
            return Body::cached(self.clone(), range, options, purpose);
        }
        let counted = purpose == Purpose::Read;
        self.store.count(self.bypass_now().unwrap_or(Counter::BypassDisabled), u64::from(counted));
        Body::direct(Download::pinned(self, range), counted)
    }
}

/// What prefetchers and format-aware readers build on.
#[doc(hidden)]
impl Object {
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The options in force. For an object that is never cached, they say so.
    pub fn options(&self) -> ResolvedOptions {
        let settings = self.shared().settings.load();
        match self.bypass_now() {
            None => self.options.resolve(&settings),
            Some(_) => self.options.clone().with_scan_datacache(false).resolve(&settings),
        }
    }

    pub fn version_key(&self) -> VersionKey {
        self.version.key
    }

    pub fn is_cacheable(&self) -> bool {
        self.options().scan
    }

    pub fn block_size(&self) -> u64 {
        self.version.block_size
    }

    /// Whether every block of `range` is in a tier or being fetched.
    pub fn is_cached(&self, range: Range<u64>) -> bool {
        self.is_cacheable() && read::is_at_hand(self.shared(), &self.version, &range)
    }

    /// Like [`read`](Self::read), but neither counted, nor an access, nor seen by prefetchers.
    pub async fn peek(&self, range: Range<u64>) -> Result<Bytes> {
        self.body(range, Purpose::Peek).bytes().await
    }

    /// Starts to fetch the missing blocks of `range`. False if some were declined.
    pub fn prefetch(&self, range: Range<u64>) -> bool {
        crate::prefetch::fetch_ahead(self, &range)
    }

    /// Leaves this version to a prefetcher that knows its format.
    pub fn stop_sequential_prefetch(&self) {
        self.version.runs.stop();
    }

    /// A value kept by [`keep_derived`](Self::keep_derived) for this version, `T` and `index`.
    pub fn derived<T: Send + Sync + 'static>(&self, index: u64) -> Option<Held<T>> {
        let options = self.options();
        options.scan.then(|| self.shared().memory.derived(self.version.key, index, options.populate))?
    }

    /// Keeps a value of `weight` bytes in the memory tier, if this read populates and there is room.
    pub fn keep_derived<T: Send + Sync + 'static>(&self, index: u64, value: T, weight: u64) -> Held<T> {
        self.shared().memory.keep_derived((&self.version, index), value, weight, self.options().populate)
    }

    /// Drops the memory copies of the blocks that lie wholly inside `range`.
    pub fn forget_in_memory(&self, range: Range<u64>) {
        for number in self.version.blocks(&range) {
            let block = self.version.block_range(number);
            if range.start <= block.start && block.end <= range.end {
                self.shared().memory.remove(self.version.block_key(number));
            }
        }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Object").field("name", &self.version.name).field("info", self.info()).finish()
    }
}
