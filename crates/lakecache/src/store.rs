//! A named origin behind the cache, addressed by raw keys. The faces are built on this.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use futures::stream::BoxStream;

use crate::cache::Shared;
use crate::counters::{Counters, Tally};
use crate::read::{Body, Download, OriginLatency};
use crate::version::{ObjectName, Version};
use crate::versions::{self, Resolved, WriteGuard};
use crate::{
    ByteRange, Cache, Counter, Error, ErrorKind, Object, ObjectInfo, Origin, ReadOptions, ResolvedOptions,
    Result, Settings, Stats,
};

/// How often a read starts again because the object changed before its first byte was sent.
pub(crate) const MAX_RESTARTS: u32 = 4;

/// A named origin behind the cache. Clones share options and counters.
#[doc(hidden)]
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Scope>);

pub(crate) struct Scope {
    pub cache: Cache,
    pub name: Arc<str>,
    pub origin: Arc<dyn Origin>,
    pub latency: Arc<OriginLatency>,
    pub options: ReadOptions,
    pub tally: Tally,
}

/// What a caller asks of an object.
#[doc(hidden)]
#[derive(Debug, Default, Clone)]
pub struct Get<'a> {
    /// Without one, the whole object.
    pub range: Option<ByteRange>,
    pub version_id: Option<&'a str>,
    /// An ETag that the caller names. If it is not ours, ours is revalidated first.
    pub etag: Option<&'a str>,
}

impl Get<'_> {
    pub(crate) fn select(&self, version: &Version) -> Result<Range<u64>> {
        let size = version.info.size;
        let Some(range) = &self.range else { return Ok(0..size) };
        range.resolve(size).ok_or_else(|| {
            let message =
                format!("the range {range:?} selects nothing of the {size} bytes of {}", version.name);
            Error::new(ErrorKind::InvalidRange, message)
        })
    }
}

/// One range of one version.
#[doc(hidden)]
#[derive(Debug)]
pub struct Reply {
    pub object: Object,
    pub range: Range<u64>,
    pub body: Body,
}

impl Store {
    pub(crate) fn new(cache: Cache, name: &str, origin: Arc<dyn Origin>, options: ReadOptions) -> Self {
        let tally = Tally { node: cache.0.counters.clone(), scope: None };

        Self(Arc::new(Scope { cache, name: name.into(), origin, latency: Arc::default(), options, tally }))
    }

    pub fn cache(&self) -> &Cache {
        &self.0.cache
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The same store with fresh counters, and with what `options` sets overridden.
    #[must_use]
    pub fn scoped(&self, options: ReadOptions) -> Self {
        let Scope { cache, name, origin, latency, options: base, tally } = &*self.0;
        Self(Arc::new(Scope {
            cache: cache.clone(),
            name: name.clone(),
            origin: origin.clone(),
            latency: latency.clone(),
            options: options.over(base),
            tally: Tally { node: tally.node.clone(), scope: Some(Arc::new(Counters::new(1))) },
        }))
    }

    /// A scoped store's own counters. Any other reports the node's.
    pub fn stats(&self) -> Stats {
        self.0.tally.scope.as_ref().map_or_else(|| self.cache().stats(), |scope| scope.stats())
    }

    pub fn count(&self, counter: Counter, amount: u64) {
        self.0.tally.add(counter, amount);
    }

    /// Reads the current version, or the one that `get` names. Returns once the first bytes are in hand.
    pub async fn get(&self, key: &str, get: Get<'_>) -> Result<Reply> {
        if let Some(reason) = self.bypass(key, &self.shared().settings.load()) {
            return Box::pin(self.pass_through(key, &get, reason, None)).await;
        }
        let mut restarts = 0;
        loop {
            let Resolved { version, flights, download } = versions::resolve(self, key, &get, true).await?;
            let object = Object::new(self.clone(), version, get.version_id);
            if let Some(reason) = object.bypass {
                return Box::pin(self.pass_through(key, &get, reason, download)).await;
            }
            let range = get.select(&object.version)?;
            match Body::started(&object, range.clone(), flights).await {
                Err(error) if error.kind() == ErrorKind::VersionChanged && restarts < MAX_RESTARTS => {
                    restarts += 1
                }
                // One request cannot straddle an overwrite, however often they come.
                Err(error) if error.kind() == ErrorKind::VersionChanged => {
                    return Box::pin(self.pass_through(key, &get, Counter::BypassChanging, None)).await;
                }
                body => return Ok(Reply { object, range, body: body? }),
            }
        }
    }

    /// Opens the current version, or the one that `get` names.
    pub async fn head(&self, key: &str, get: Get<'_>) -> Result<Object> {
        let bypass = self.bypass(key, &self.shared().settings.load());
        let version = match bypass {
            Some(_) => Box::pin(Download::head(self, self.name_of(key), get.version_id)).await?,
            None => versions::resolve(self, key, &get, false).await?.version,
        };
        Ok(Object::new(self.clone(), version, get.version_id))
    }

    /// Opens the version that a listing showed, without asking the origin.
    pub fn open_listed(&self, key: &str, info: ObjectInfo) -> Object {
        let mut object = Object::new(self.clone(), self.version_of(key, info), None);
        if object.bypass.is_none() && self.shared().versions.note_listed(&object.version) {
            // A listing does not show that a refused read would now be allowed. Only the origin can.
            object.bypass = Some(Counter::BypassRefused);
        }
        object
    }

    /// Takes note of a listing's entry: if it shows another version, ours is no longer trusted.
    pub fn observe(&self, key: &str, info: &ObjectInfo) {
        self.shared().versions.doubt_unless(&self.name_of(key), |ours| ours.is_same_version(info));
    }

    /// Call before a write, copy or delete of `key` goes to the origin.
    pub fn begin_write(&self, key: &str) -> WriteGuard {
        WriteGuard::begin(self, key)
    }

    pub fn list(&self, prefix: &str) -> BoxStream<'static, Result<(String, ObjectInfo)>> {
        self.0.origin.list(prefix)
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.0.cache.0
    }

    pub(crate) fn name_of(&self, key: &str) -> ObjectName {
        ObjectName { store: self.0.name.clone(), key: key.into() }
    }

    pub(crate) fn version_of(&self, key: &str, info: ObjectInfo) -> Arc<Version> {
        Arc::new(Version::new(self.name_of(key), info, self.shared().block_size))
    }

    pub(crate) fn options(&self) -> ResolvedOptions {
        self.0.options.resolve(&self.shared().settings.load())
    }

    /// `bucket/key`, which the path settings match. The bucket is the last segment of the store's name.
    pub(crate) fn path_of(&self, key: &str) -> String {
        let bucket = self.name().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        format!("{bucket}/{key}")
    }

    pub(crate) fn excludes(&self, key: &str, settings: &Settings) -> bool {
        !settings.exclude_paths().is_empty() && settings.exclude_paths().matches(&self.path_of(key))
    }

    /// Why reads of `key` leave the cache out, if they do.
    pub(crate) fn bypass(&self, key: &str, settings: &Settings) -> Option<Counter> {
        if !self.0.options.resolve(settings).scan {
            return Some(Counter::BypassDisabled);
        }
        self.excludes(key, settings).then_some(Counter::BypassExcluded)
    }

    /// Leaves the cache out, for a single reply of the origin: `begun`, if that has all the bytes, or a new one.
    pub(crate) async fn open_direct(
        &self,
        key: &str,
        get: &Get<'_>,
        reason: Counter,
        begun: Option<Box<Download>>,
    ) -> Result<(Object, Range<u64>, Download)> {
        self.count(reason, 1);
        let covers =
            |download: &Download| get.select(download.version()).is_ok_and(|range| download.covers(&range));
        let mut download = match begun.filter(|download| covers(download)) {
            Some(download) => *download,
            None => Download::discover(self, self.name_of(key), get.version_id, get.range.clone()).await?,
        };
        let range = get.select(download.version())?;
        download.aim(range.clone());
        let object = Object::new(self.clone(), download.version().clone(), get.version_id);
        Ok((object, range, download))
    }

    async fn pass_through(
        &self,
        key: &str,
        get: &Get<'_>,
        reason: Counter,
        begun: Option<Box<Download>>,
    ) -> Result<Reply> {
        let (object, range, download) = self.open_direct(key, get, reason, begun).await?;
        Ok(Reply { object, range, body: Body::direct(download, true) })
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("name", &self.0.name).finish_non_exhaustive()
    }
}
