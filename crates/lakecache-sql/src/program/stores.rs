//! The program's stores: `s3://` names the mounts and the origin's buckets, as at the endpoint, and any other
//! kind of location is opened from the environment.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;
use lakecache::{Cache, ErrorKind, ObjectStoreOrigin};
use lakecache_server::ServerSettings;
use lakecache_server::mount::{is_plain, open_location};
use lakecache_server::node::NodeArgs;
use lakecache_server::{Buckets, Mount, S3Service};
use object_store::ObjectStore;
use percent_encoding::percent_decode_str;
use tokio::sync::OnceCell;

use crate::error::{external, refuse};
use crate::storage::{Direct, LOCAL, Location, Resolver, Root};

#[derive(Clone)]
pub(super) struct Stores(Arc<StoresState>);

/// The AWS configuration is read only when a statement needs it, since that can take requests.
struct StoresState {
    cache: Cache,
    node: NodeArgs,
    mounts: Vec<Mount>,
    buckets: OnceCell<Buckets>,
    /// Writes run on query threads, so they get their own client and share no connection with fetches.
    for_writes: OnceCell<S3Service>,
}

impl Stores {
    pub async fn new(cache: Cache, node: NodeArgs) -> lakecache::Result<Self> {
        let mounts = node.mounts()?;
        let stores = Self(Arc::new(StoresState {
            cache,
            node,
            mounts,
            buckets: OnceCell::new(),
            for_writes: OnceCell::new(),
        }));
        if stores.0.node.origin.is_some() || !stores.0.mounts.is_empty() {
            stores.buckets().await?;
        }
        Ok(stores)
    }

    pub async fn buckets(&self) -> lakecache::Result<&Buckets> {
        self.0.buckets.get_or_try_init(|| self.0.node.buckets(&self.0.cache)).await
    }

    async fn service(&self) -> Result<S3Service> {
        let service = S3Service::from_env(self.0.node.origin.as_deref()).await.map_err(external)?;
        Ok(service.with_settings(&self.0.cache.settings()))
    }

    /// The S3 client for `url`. Other kinds of store never use it, and get a placeholder.
    async fn service_for(&self, url: &str) -> Result<S3Service> {
        match url.starts_with("s3://") || url.starts_with("s3a://") {
            true => self.0.for_writes.get_or_try_init(|| self.service()).await.cloned(),
            false => {
                S3Service::with_keys("http://127.0.0.1:1", "us-east-1", "unused", "unused").map_err(external)
            }
        }
    }

    fn mount(&self, root: &str) -> Option<&Mount> {
        self.0.mounts.iter().find(|mount| root.strip_prefix("s3://") == Some(mount.bucket()))
    }
}

#[async_trait]
impl Resolver for Stores {
    fn is_served(&self, root: &str) -> bool {
        let settings = self.0.cache.settings();
        let has_origin = self.0.node.origin.is_some() || self.0.mounts.is_empty();
        let allowed = settings.allowed_buckets();
        let is_allowed = |bucket: &str| allowed.is_empty() || allowed.iter().any(|name| name == bucket);
        self.mount(root).is_some() || (has_origin && root.strip_prefix("s3://").is_some_and(is_allowed))
    }

    async fn open(&self, root: &str) -> Result<Root> {
        let cached = match root.strip_prefix("s3://") {
            Some(bucket) => match self.buckets().await.and_then(|buckets| buckets.store(bucket)) {
                // `allowed_buckets` limits clients, and the caller has checked those.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    let service = self.service().await?;
                    self.0.cache.store(&service.name(bucket), service.origin(bucket))
                }
                other => other.map_err(external)?,
            },
            None => {
                let opened = open_location(root, &self.service_for(root).await?).map_err(external)?;
                self.0.cache.store(&opened.name, Arc::new(ObjectStoreOrigin::new(opened.store)))
            }
        };
        Ok(Root {
            cached,
            is_private: false,
            direct: Box::new(BackingStore {
                stores: self.clone(),
                root: root.to_owned(),
                writer: OnceCell::new(),
            }),
        })
    }
}

/// The store behind a root.
struct BackingStore {
    stores: Stores,
    root: String,
    writer: OnceCell<Arc<dyn ObjectStore>>,
}

impl BackingStore {
    /// Where the root really is. A mount's URL is percent-encoded, and our locations are so over HTTP only.
    fn location(&self) -> Result<Location> {
        let location = match self.stores.mount(&self.root).map(Mount::url) {
            Some(url) if url.contains("://") && !url.starts_with("http") => {
                Location::parse(&percent_decode_str(url).decode_utf8_lossy())
            }
            other => Location::parse(other.unwrap_or(&self.root)),
        };
        Ok(location?.as_folder())
    }
}

#[async_trait]
impl Direct for BackingStore {
    fn directory(&self) -> Option<PathBuf> {
        let location = self.location().ok().filter(|location| location.root == LOCAL)?;
        Some(format!("/{}", location.key).into())
    }

    fn check_writable(&self, file: &Location) -> Result<()> {
        if self.stores.mount(&self.root).is_some() && !is_plain(&file.key) {
            refuse!(
                "cannot write {file}: a mount serves no key that is so long, or that decodes to a dot segment"
            );
        }
        Ok(())
    }

    async fn writer(&self) -> Result<Arc<dyn ObjectStore>> {
        let open = || async {
            let opened = match self.stores.mount(&self.root) {
                Some(mount) => mount.open_store(&self.stores.service_for(mount.url()).await?),
                None => open_location(&self.root, &self.stores.service_for(&self.root).await?),
            };
            opened.map(|opened| opened.store).map_err(external)
        };
        self.writer.get_or_try_init(open).await.cloned()
    }
}
