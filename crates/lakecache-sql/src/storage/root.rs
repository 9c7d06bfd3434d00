//! One open store, and a version of a file in it.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;
use lakecache::{Cache, ObjectInfo, ObjectStoreOrigin, Store};
use object_store::{ObjectMeta, ObjectStore};

use super::local;
use super::location::{LOCAL, Location};

/// One bucket, container, host or file system.
pub(crate) struct Root {
    pub cached: Store,
    pub direct: Box<dyn Direct>,
    /// Its credentials are for one table and known to this node alone, so other nodes cannot read from it.
    pub is_private: bool,
}

/// The ways to a store that do not lead through the cache.
#[async_trait]
pub(crate) trait Direct: Send + Sync {
    async fn writer(&self) -> Result<Arc<dyn ObjectStore>>;

    /// The directory that its keys are relative to, if it is local.
    fn directory(&self) -> Option<PathBuf>;

    /// Refuses a file that the store would not show once it is written.
    fn check_writable(&self, _file: &Location) -> Result<()> {
        Ok(())
    }
}

struct Registered(Location, Arc<dyn ObjectStore>);

#[async_trait]
impl Direct for Registered {
    async fn writer(&self) -> Result<Arc<dyn ObjectStore>> {
        Ok(Arc::clone(&self.1))
    }

    fn directory(&self) -> Option<PathBuf> {
        (self.0.root == LOCAL).then(|| "/".into())
    }
}

impl Root {
    /// `bucket/key`, as the cache's settings and reports spell it.
    pub fn cache_path(&self, key: &str) -> String {
        let bucket = self.cached.name().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        format!("{bucket}/{key}")
    }

    /// Syncs a file in a directory. Other stores are durable once they have answered.
    pub async fn make_durable(&self, file: &Location) -> Result<()> {
        let Some(directory) = self.direct.directory() else { return Ok(()) };
        Ok(local::sync(directory.join(&file.key)).await?)
    }

    pub fn new(cache: &Cache, url: &str, store: Arc<dyn ObjectStore>) -> Self {
        let name = if url == LOCAL { "file" } else { url };
        Self::named(cache, name, url, store)
    }

    /// `name` is its name in the cache, and ends with a slash and the bucket.
    pub fn private(cache: &Cache, name: &str, url: &str, store: Arc<dyn ObjectStore>) -> Self {
        Self { is_private: true, ..Self::named(cache, name, url, store) }
    }

    fn named(cache: &Cache, name: &str, url: &str, store: Arc<dyn ObjectStore>) -> Self {
        let cached = cache.store(name, Arc::new(ObjectStoreOrigin::new(Arc::clone(&store))));
        let direct = Box::new(Registered(Location { root: url.to_owned(), key: String::new() }, store));
        Self { cached, direct, is_private: false }
    }

    /// Tells it apart from the other stores that a statement reads under the same URL.
    pub(super) fn id(&self, url: &str) -> String {
        if self.is_private { self.cached.name() } else { url }.to_owned()
    }
}

/// Opens the stores that were not registered by hand.
#[async_trait]
pub(crate) trait Resolver: Send + Sync {
    /// Whether remote clients may reach this store. It does no I/O.
    fn is_served(&self, root: &str) -> bool;
    async fn open(&self, root: &str) -> Result<Root>;
}

/// One version of a file.
#[derive(Clone)]
pub(crate) struct File {
    pub root: Arc<Root>,
    pub location: Location,
    pub info: ObjectInfo,
}

impl File {
    pub fn meta(&self) -> Result<ObjectMeta> {
        Ok(object_meta(self.location.path()?, &self.info))
    }
}

pub(super) fn object_meta(location: object_store::path::Path, info: &ObjectInfo) -> ObjectMeta {
    let last_modified = info.last_modified.unwrap_or(std::time::UNIX_EPOCH).into();
    ObjectMeta { location, last_modified, size: info.size, e_tag: info.etag.clone(), version: None }
}
