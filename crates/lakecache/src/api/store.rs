//! A named origin behind the cache, addressed by raw keys.

use std::fmt;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use tracing::Instrument;

use super::{Cache, WarmOptions, WriteGuard, warm};
use crate::peers::{Command, Outcome};
use crate::read::{self, Context};
use crate::versions::Client;
use crate::{
    Counter, Evicted, Get, ListingItem, Object, ObjectInfo, Origin, ReadOptions, Reply, Result, Stats, Warmed,
};

/// A named [`Origin`] behind the cache. Clones share options, counters and scans.
///
/// [`CachedStore`](crate::CachedStore), the S3 endpoint and SQL all read through this.
/// Keys are raw: `a//b` and `a/b/` are objects of their own.
#[derive(Clone)]
pub struct Store {
    cache: Cache,
    context: Arc<Context>,
}

impl Store {
    pub(super) fn new(cache: Cache, context: Context) -> Self {
        Self { cache, context: Arc::new(context) }
    }

    pub(super) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// The cache that it reads through.
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// The name that its blocks are stored under.
    pub fn name(&self) -> &str {
        self.context.store_name()
    }

    /// The same store with counters of its own, and with what `options` sets overridden.
    #[must_use]
    pub fn scoped(&self, options: ReadOptions) -> Self {
        Self::new(self.cache.clone(), self.context.scoped(options))
    }

    /// The same store for one scan, which begins now. It sees every change that was finished before this call.
    /// Each object is checked at most once through it, so use it for one query and then drop it.
    #[must_use]
    pub fn begin_scan(&self) -> Self {
        Self::new(
            self.cache.clone(),
            Context { client: Arc::new(Client::explicit()), ..Context::clone(&self.context) },
        )
    }

    /// The same store for one of many clients. Equal identities are one client, whose scans are inferred.
    #[must_use]
    pub fn for_client(&self, identity: impl Hash) -> Self {
        let client = self.context.path.clients.get(identity);
        Self::new(self.cache.clone(), Context { client, ..Context::clone(&self.context) })
    }

    /// The same store and cached bytes, for a caller with its own credentials at the origin.
    ///
    /// Before [`get`](Self::get) or [`head`](Self::head) serves an object, a HEAD through `origin` must have
    /// succeeded within the scan or the TTL. Use [`for_client`](Self::for_client) with an identity of its own too.
    #[must_use]
    pub fn with_origin(&self, origin: Arc<dyn Origin>) -> Self {
        let origin = Arc::new(self.context.origin.with_origin(origin));
        Self::new(
            self.cache.clone(),
            Context { origin, has_own_rights: true, ..Context::clone(&self.context) },
        )
    }

    /// A scoped store's own counters. Any other reports the whole cache's.
    pub fn stats(&self) -> Stats {
        self.context.tally().scope.as_ref().map_or_else(|| self.cache.stats(), |scope| scope.stats())
    }

    /// Adds to a counter, for a request that the caller sent past the cache.
    pub fn count(&self, counter: Counter, amount: u64) {
        self.context.count(counter, amount);
    }

    /// Reads the current version, or the one that `get` names. Returns once the first bytes have arrived.
    pub async fn get(&self, key: &str, get: Get<'_>) -> Result<Reply> {
        let span = tracing::debug_span!("read", store = self.name(), key, range = ?get.range);
        read::get(&self.context, key, get).instrument(span).await
    }

    /// Reads `ranges`, each cut to the object's end, from one version of it.
    pub async fn get_ranges(&self, key: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let span = tracing::debug_span!("read", store = self.name(), key, ranges = ranges.len());
        read::get_ranges(&self.context, key, ranges).instrument(span).await
    }

    /// Opens the current version, or the one that `get` names.
    pub async fn head(&self, key: &str, get: Get<'_>) -> Result<Object> {
        read::head(&self.context, key, get).await
    }

    /// Opens the version that a listing showed, without asking the origin.
    pub fn open_listed(&self, key: &str, info: ObjectInfo) -> Object {
        read::open_listed(&self.context, key, info)
    }

    /// Reports a version that the caller saw at the origin. A cached version that differs is invalidated.
    pub fn observe(&self, key: &str, info: &ObjectInfo) {
        let name = self.context.origin.name_of(key);
        self.context.path.versions.invalidate_unless(&name, |ours| ours.is_same_version(info));
    }

    /// Call this before a write, copy or delete of `key` goes to the origin.
    pub fn begin_write(&self, key: &str) -> WriteGuard {
        WriteGuard::begin(&self.context, key)
    }

    /// Every object whose key starts with `prefix`. Within a scan, this is also the check of their versions.
    pub fn list(&self, prefix: &str) -> BoxStream<'static, Result<(String, ObjectInfo)>> {
        read::list_objects(&self.context, prefix)
    }

    /// Like [`list`](Self::list), for a listing of keys under `prefix` that the caller sends in its own way.
    ///
    /// `send` makes one attempt. `request` tells this listing from others of the same prefix.
    pub fn list_with<T: ListingItem>(
        &self,
        prefix: &str,
        request: String,
        send: impl Fn() -> BoxStream<'static, Result<T>> + Send + 'static,
    ) -> BoxStream<'static, Result<T>> {
        read::list(&self.context, prefix, request, move |after| after.is_none().then(&send))
    }

    /// Loads every object under `prefix`, and returns once it is stored.
    pub async fn warm(&self, prefix: &str, options: WarmOptions) -> Result<Warmed> {
        warm::warm_prefix(&self.context, prefix, options).await
    }

    /// Removes every object under `prefix` from every tier of every node, pinned or not. That is durable on return.
    pub async fn evict(&self, prefix: &str) -> Result<Evicted> {
        let path = &self.context.path;
        path.versions.remove_under(self.name(), prefix);
        path.fetcher.cancel_fills_under(self.name(), prefix);
        self.cache.staging.cancel_fills();
        let command = || Command::Evict { store: self.name().to_owned(), prefix: prefix.to_owned() };
        let (here, elsewhere) =
            futures::join!(path.blocks.remove_under(self.name(), prefix), self.context.broadcast(command));
        let mut evicted = here?;
        for outcome in elsewhere {
            match outcome {
                Some(Outcome::Evicted(theirs)) => {
                    evicted.objects += theirs.objects;
                    evicted.bytes += theirs.bytes;
                }
                _ => evicted.unreached_nodes += 1,
            }
        }
        Ok(evicted)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("name", &self.name()).finish_non_exhaustive()
    }
}
