//! Which buckets the node serves, and from where.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use lakecache::{Cache, Counter, Error, ErrorKind, Result, Settings, Store};
use parking_lot::RwLock;

use super::error::{Code, S3Result};
use crate::S3Service;
use crate::mount::{Mount, Mounted};
use crate::settings::ServerSettings;

/// How many of the origin's buckets keep their handle. A handle holds no data, and is made again on demand.
const MAX_HANDLES: usize = 1024;

/// The buckets behind an endpoint: the mounts, and all others from the origin. Clones are the same set.
#[derive(Clone)]
pub struct Buckets(Arc<Inner>);

struct Inner {
    cache: Cache,
    service: Option<S3Service>,
    mounts: BTreeMap<String, Arc<Bucket>>,
    handles: RwLock<HashMap<String, Arc<Bucket>>>,
}

pub(super) struct Bucket {
    pub store: Store,
    pub source: Source,
}

impl Bucket {
    pub fn for_client(&self, identity: impl std::hash::Hash) -> Self {
        Self { store: self.store.for_client(identity), source: self.source.clone() }
    }
}

#[derive(Clone)]
pub(super) enum Source {
    Origin(S3Service),
    Mount(Mounted),
}

impl std::fmt::Debug for Buckets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Buckets").field("mounts", &self.0.mounts.keys()).finish_non_exhaustive()
    }
}

impl Buckets {
    /// Opens the mounts. One hides the origin's bucket of the same name.
    pub fn new(cache: Cache, service: Option<S3Service>, mounts: Vec<Mount>) -> Result<Self> {
        let settings = cache.settings();
        let service = service.map(|service| service.with_settings(&settings));
        let mut opened = BTreeMap::new();
        for mount in mounts {
            let name = mount.bucket();
            let mounted = mount.open(service.as_ref(), &settings)?;
            let store = cache.store(mounted.name(), mounted.origin());
            if opened
                .insert(name.to_owned(), Arc::new(Bucket { store, source: Source::Mount(mounted) }))
                .is_some()
            {
                return Err(Error::new(
                    ErrorKind::InvalidSetting,
                    format!("the bucket {name:?} is mounted twice"),
                ));
            }
        }
        Ok(Self(Arc::new(Inner { cache, service, mounts: opened, handles: RwLock::default() })))
    }

    /// The cached view of one bucket, unless `allowed_buckets` excludes it.
    pub fn store(&self, bucket: &str) -> Result<Store> {
        let found = self.find(bucket, "", &self.0.cache.settings()).map_err(|error| {
            let kind = if error.code == Code::AccessDenied {
                ErrorKind::PermissionDenied
            } else {
                ErrorKind::NotFound
            };
            Error::new(kind, error.message)
        });
        Ok(found?.store.clone())
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.0.cache
    }

    /// The origin, unless the node has only mounts.
    pub(crate) fn service(&self) -> Option<&S3Service> {
        self.0.service.as_ref()
    }

    /// Adds a request that names no bucket to `OriginRequests`.
    pub(crate) fn count_service_request(&self) {
        if let Some(service) = self.service() {
            self.0.cache.store(&service.name(""), service.origin("")).count(Counter::OriginRequests, 1);
        }
    }

    pub(super) fn mounted(&self) -> impl Iterator<Item = &str> {
        self.0.mounts.keys().map(String::as_str)
    }

    /// The bucket that serves `key`, if clients may reach it.
    pub(super) fn find(&self, name: &str, key: &str, settings: &Settings) -> S3Result<Arc<Bucket>> {
        if let Some(mount) = self.0.mounts.get(name) {
            return Ok(mount.clone());
        }
        let Some(service) = &self.0.service else {
            return Err(Code::NoSuchBucket
                .because(format!("no bucket {name:?} is mounted, and this node has no origin")));
        };
        check_allowed(name, key, settings)?;
        if let Some(bucket) = self.0.handles.read().get(name) {
            return Ok(bucket.clone());
        }
        let letters = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte));
        if !letters || name.len() > 255 || !name.starts_with(|first: char| first.is_ascii_alphanumeric()) {
            return Err(Code::InvalidBucketName.because(format!("{name:?} is not the name of a bucket")));
        }
        let store = self.0.cache.store(&service.name(name), service.origin(name));
        let bucket = Arc::new(Bucket { store, source: Source::Origin(service.clone()) });
        let mut handles = self.0.handles.write();
        if handles.len() >= MAX_HANDLES {
            handles.clear();
        }
        Ok(handles.entry(name.to_owned()).or_insert(bucket).clone())
    }
}

/// Applies `allowed_buckets` to one of the origin's objects.
pub(super) fn check_allowed(bucket: &str, key: &str, settings: &Settings) -> S3Result<()> {
    let allowed = settings.allowed_buckets();
    if allowed.is_empty() {
        return Ok(());
    }
    if !allowed.iter().any(|name| name == bucket) {
        return Err(Code::AccessDenied
            .because(format!("the bucket {bucket:?} is not in this node's allowed_buckets")));
    }
    if climbs_out(key) {
        return Err(Code::AccessDenied
            .because("with allowed_buckets set, a key cannot climb out of its bucket by \"..\""));
    }
    Ok(())
}

/// S3 takes `..` literally, but a proxy before the origin may resolve it.
fn climbs_out(key: &str) -> bool {
    let step = |depth: usize, segment| match segment {
        ".." => depth.checked_sub(1),
        "" | "." => Some(depth),
        _ => Some(depth + 1),
    };
    key.contains("..")
        && [&['/'][..], &['/', '\\']]
            .iter()
            .any(|separators| key.split(*separators).try_fold(0, step).is_none())
}
