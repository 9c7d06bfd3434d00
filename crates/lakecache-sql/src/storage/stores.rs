//! Opens stores, and decides who may reach them.
//!
//! Every read and write passes [`Storage::check`] or [`Storage::writable_root`], also for files that a
//! table's metadata names, so those two hold all the access rules.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::runtime::JoinSet;
use datafusion::error::Result;
use lakecache::Cache;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::listing::Listings;
use super::location::{LOCAL, Location};
use super::root::{Resolver, Root};
use crate::error::{external, refuse};
use crate::settings::SqlSettings;

/// The file of DDL in a warehouse. Its leading underscore hides it from tables.
pub(crate) const DEFINITIONS: &str = "_definitions.sql";

/// Stores that a resolver opened and that stay open. Others are opened again when they are needed.
const MAX_RESOLVED_ROOTS: usize = 1024;

/// Who runs a statement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// The owner of the process, who could read anything that it can.
    Local,
    /// A client of the MySQL server.
    Remote,
}

pub(crate) struct Storage {
    pub cache: Cache,
    pub warehouse: Option<Location>,
    pub listings: Listings,
    registered: HashMap<String, Arc<Root>>,
    resolved: Mutex<HashMap<String, Arc<Root>>>,
    resolver: Option<Box<dyn Resolver>>,
    io: Option<Handle>,
}

impl Storage {
    pub fn new(
        cache: Cache,
        stores: Vec<(String, Arc<dyn ObjectStore>)>,
        resolver: Option<Box<dyn Resolver>>,
        io: Option<Handle>,
    ) -> Result<Self> {
        let local = Arc::new(LocalFileSystem::new());
        let mut registered = HashMap::from([(LOCAL.to_owned(), Arc::new(Root::new(&cache, LOCAL, local)))]);
        for (url, store) in stores {
            let Location { root, key } = Location::parse(&url)?;
            if !key.is_empty() {
                refuse!("a store is registered by its scheme and bucket alone, as in s3://lake, not {url:?}");
            }
            registered.insert(root.clone(), Arc::new(Root::new(&cache, &root, store)));
        }
        let warehouse = match cache.settings().warehouse() {
            None => None,
            Some(text) => {
                Some(Location::parse(text).map_err(|error| error.context("warehouse"))?.as_folder())
            }
        };
        Ok(Self {
            cache,
            warehouse,
            listings: Listings::default(),
            registered,
            resolved: Mutex::default(),
            resolver,
            io,
        })
    }

    /// Fails unless `access` reaches the location. It does no I/O.
    pub fn check(&self, location: &Location, access: Access) -> Result<()> {
        if access == Access::Remote && !self.is_served(location) {
            refuse!(
                "access denied to {location}: a remote client reaches only the origin's allowed buckets, \
                 the mounts and the warehouse's tables"
            );
        }
        Ok(())
    }

    pub async fn root(&self, location: &Location, access: Access) -> Result<Arc<Root>> {
        self.check(location, access)?;
        let url = &location.root;
        if let Some(root) =
            self.registered.get(url).cloned().or_else(|| self.resolved.lock().get(url).cloned())
        {
            return Ok(root);
        }
        let Some(resolver) = &self.resolver else {
            refuse!("no store is registered for {url}: add it with SessionBuilder::with_store");
        };
        let root = Arc::new(resolver.open(url).await?);
        let mut resolved = self.resolved.lock();
        if resolved.len() >= MAX_RESOLVED_ROOTS {
            resolved.clear();
        }
        resolved.insert(url.clone(), Arc::clone(&root));
        Ok(root)
    }

    pub async fn writable_root(&self, location: &Location, access: Access) -> Result<Arc<Root>> {
        if self.cache.settings().read_only() {
            refuse!("cannot write to {location}: read_only is set");
        }
        self.root(location, access).await
    }

    fn is_served(&self, location: &Location) -> bool {
        // By name, since a mount can show the warehouse under another address.
        !location.key.split('/').any(|segment| segment.to_lowercase().starts_with(DEFINITIONS))
            && (self.warehouse.as_ref().is_some_and(|warehouse| warehouse.contains(location))
                || self.resolver.as_ref().is_some_and(|resolver| resolver.is_served(&location.root)))
    }

    /// Runs `work` beside the cache's fetches. A connection belongs to the runtime that opened it, and one
    /// opened by a busy query thread would later stall the fetches that reuse it.
    pub async fn on_io_threads<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let Some(io) = &self.io else { return work.await };
        let mut task = JoinSet::new();
        task.spawn_on(work, io);
        task.join_next().await.expect("one task was spawned").map_err(external)?
    }

    /// Runs `put`, which makes `file` appear, and drops what was known of it.
    pub async fn write(
        &self,
        root: &Root,
        file: &Location,
        put: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let guard = root.cached.begin_write(&file.key);
        let outcome = put.await.and(root.make_durable(file).await);
        self.listings.forget(file);
        outcome.map_err(|error| error.context(format!("cannot write {file}")))?;
        guard.finish().await;
        Ok(())
    }

    /// Removes files, and what is known of them.
    pub async fn delete(&self, root: &Root, files: &[Location]) -> Result<()> {
        use futures::{StreamExt, TryStreamExt};
        use object_store::ObjectStoreExt;
        let writer = &root.direct.writer().await?;
        let delete = |file: Location| async move {
            let guard = root.cached.begin_write(&file.key);
            let outcome = writer.delete(&file.path()?).await;
            guard.finish().await;
            self.listings.forget(&file);
            match outcome {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
                Err(error) => Err(external(error).context(format!("cannot delete {file}"))),
            }
        };
        futures::stream::iter(files.to_vec()).map(delete).buffer_unordered(16).try_collect().await
    }
}

impl std::fmt::Debug for Storage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Storage").field("warehouse", &self.warehouse).finish_non_exhaustive()
    }
}
