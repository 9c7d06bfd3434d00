//! The cache as an [`ObjectStore`] around any other.
//!
//! Reads go through the cache. Everything else goes to the inner store, and tells the cache what it
//! changed or saw.
//!
//! This folder is compiled once for each release line of object_store. Its parent module names the line as
//! `object_store`, and builds the structs whose fields differ between lines.

pub(super) mod convert;
mod origin;
mod read;
mod source;
mod whole;
mod write;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetRange, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions,
};

use super::{get_result, list_result, object_store};
use crate::{
    Cache, Evicted, Get, ListingItem, Object, ReadOptions, Result, Stats, Store, WarmOptions, Warmed,
};
use convert::{Level, from_store, info_of, into_store};
pub use origin::ObjectStoreOrigin;
pub use source::ObjectStoreSource;

/// An [`ObjectStore`] that reads another through a [`Cache`]. Cloning it is cheap.
///
/// A write, copy, rename or delete through it takes effect for the next read. A change made elsewhere
/// shows in the next [scan](Self::begin_scan).
#[derive(Clone)]
pub struct CachedStore {
    store: Store,
    inner: Arc<dyn ObjectStore>,
}

impl CachedStore {
    /// Puts `cache` in front of `inner`.
    ///
    /// `name` identifies the data: stores with equal names share cached blocks, also across restarts, so
    /// they must hold the same objects under the same access rights. A URL such as `s3://lake` is a good
    /// one. The `immutable_paths` and `exclude_paths` globs see its last segment as the bucket.
    pub fn new(cache: &Cache, name: &str, inner: impl ObjectStore) -> Self {
        let inner: Arc<dyn ObjectStore> = Arc::new(inner);
        Self { store: cache.store(name, Arc::new(ObjectStoreOrigin::new(inner.clone()))), inner }
    }

    /// Reads through `store`, and sends all else to `inner`, which must hold the objects of the store's origin.
    pub fn from_store(store: Store, inner: Arc<dyn ObjectStore>) -> Self {
        Self { store, inner }
    }

    /// A handle on the same data with its own options and fresh counters, for one job or one query.
    #[must_use]
    pub fn scoped(&self, options: ReadOptions) -> Self {
        Self { store: self.store.scoped(options), inner: self.inner.clone() }
    }

    /// A handle for one scan, which begins now and sees every change that was finished before this call.
    ///
    /// It checks each object at most once, however long it pauses. So use it for one query, and then drop it.
    /// Without it, scans are inferred from the pauses between reads.
    #[must_use]
    pub fn begin_scan(&self) -> Self {
        Self { store: self.store.begin_scan(), inner: self.inner.clone() }
    }

    /// A [scoped](Self::scoped) handle's own counters. Any other handle reports the whole cache's.
    pub fn stats(&self) -> Stats {
        self.store.stats()
    }

    /// Opens an object, pinned to its current version.
    pub async fn open(&self, location: &Path) -> Result<Object> {
        self.store.head(location.as_ref(), Get::default()).await
    }

    /// Opens an object, pinned to the version that a listing showed. It makes no request.
    pub fn open_listed(&self, meta: &ObjectMeta) -> Object {
        self.store.open_listed(meta.location.as_ref(), info_of(meta))
    }

    /// Fetches every object whose path starts with the text `prefix`, and returns once they are stored.
    pub async fn warm(&self, prefix: &str, options: WarmOptions) -> Result<Warmed> {
        self.store.warm(prefix, options).await
    }

    /// Removes from every tier each object whose path starts with the text `prefix`.
    pub async fn evict(&self, prefix: &str) -> Result<Evicted> {
        self.store.evict(prefix).await
    }

    /// The same store, addressed by raw keys.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// `send` is called again if it fails before its first item.
    fn listed<T: ListingItem>(
        &self,
        prefix: Option<&Path>,
        request: String,
        send: impl Fn(Arc<dyn ObjectStore>, Option<Path>) -> BoxStream<'static, object_store::Result<T>>
        + Send
        + 'static,
    ) -> BoxStream<'static, object_store::Result<T>> {
        let inner = self.inner.clone();
        let path = prefix.cloned();
        let send = move || send(inner.clone(), path.clone()).map_err(from_store).boxed();
        let folder = prefix.cloned().unwrap_or_default();
        let text = if folder.as_ref().is_empty() { String::new() } else { format!("{folder}/") };
        self.store.list_with(&text, request, send).map_err(move |error| into_store(error, &folder)).boxed()
    }
}

type Listing = BoxStream<'static, object_store::Result<ObjectMeta>>;
type Paths = BoxStream<'static, object_store::Result<Path>>;

impl fmt::Debug for CachedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachedStore").field("name", &self.store.name()).finish_non_exhaustive()
    }
}

impl fmt::Display for CachedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CachedStore({})", self.inner)
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl ObjectStore for CachedStore {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        read::get(&self.store, &*self.inner, location, options).await
    }

    /// Every range comes from one version of the object.
    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> object_store::Result<Vec<Bytes>> {
        match ranges {
            [] => Ok(Vec::new()),
            [range] if GetRange::from(range.clone()).is_valid().is_ok() => {
                Ok(vec![self.get_range(location, range.clone()).await?])
            }
            _ => self
                .store
                .get_ranges(location.as_ref(), ranges)
                .await
                .map_err(|error| into_store(error, location)),
        }
    }

    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> object_store::Result<PutResult> {
        write::put(&self.store, &*self.inner, location, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        write::put_multipart(&self.store, &*self.inner, location, options).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> object_store::Result<()> {
        write::changing(&self.store, [to], self.inner.copy_opts(from, to, options)).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> object_store::Result<()> {
        write::changing(&self.store, [from, to], self.inner.rename_opts(from, to, options)).await
    }

    fn delete_stream(&self, locations: Paths) -> Paths {
        write::deleting(self.store.clone(), &self.inner, locations)
    }

    fn list(&self, prefix: Option<&Path>) -> Listing {
        self.listed(prefix, "all".to_owned(), |inner, prefix| inner.list(prefix.as_ref()))
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> Listing {
        let offset = offset.clone();
        self.listed(prefix, format!("after {offset}"), move |inner, prefix| {
            inner.list_with_offset(prefix.as_ref(), &offset)
        })
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> object_store::Result<ListResult> {
        let levels = self.listed(prefix, "one level".to_owned(), |inner, prefix| {
            let level = async move { inner.list_with_delimiter(prefix.as_ref()).await.map(Level::from) };
            futures::stream::once(level).boxed()
        });
        let Level { folders, objects } = levels.try_collect::<Vec<_>>().await?.pop().unwrap_or_default();
        Ok(list_result(folders, objects))
    }
}
