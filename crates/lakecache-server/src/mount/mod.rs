//! `--mount`: another kind of storage, served as a read-only bucket.
//!
//! Every key passes `keys::is_plain` and is then appended to the mount's own prefix, so none reaches
//! outside it. Listings show only keys that pass.

mod confined;
mod directory;
mod keys;
mod listing;
mod location;
mod s3_bridge;
mod s3_lister;
mod sources;
#[cfg(test)]
mod tests;
mod walk;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use lakecache::{Error, ErrorKind, ObjectInfo, Origin, OriginReply, OriginRequest, Result, Settings};
use object_store::prefix::PrefixStore;

use crate::s3::S3Service;
pub use keys::is_plain;
pub(crate) use listing::list_objects;
use location::{Kind, Place};
pub use location::{Location, open_location};
use walk::{Entry, Lister};

/// A bucket name and the storage behind it, parsed from `BUCKET=URL`.
#[derive(Debug, Clone)]
pub struct Mount {
    bucket: String,
    url: String,
    place: Place,
    s3: Option<S3Service>,
}

impl FromStr for Mount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_name = |name: &str| {
            name.starts_with(|first: char| first.is_ascii_alphanumeric())
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter))
        };
        match text.split_once('=') {
            Some((bucket, url)) if is_name(bucket) && !url.is_empty() => {
                Ok(Self { bucket: bucket.into(), url: url.into(), place: Place::parse(url)?, s3: None })
            }
            _ => Err(invalid(
                "a mount is BUCKET=URL or BUCKET=DIRECTORY, such as lake=gs://my-bucket/tables; \
                 a bucket's name has letters, digits, dots, dashes and underscores",
            )),
        }
    }
}

impl Mount {
    /// The name under which it is served.
    pub fn bucket(&self) -> &str {
        &self.bucket
    }

    /// The URL or directory, as it was given.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Whether it is a directory of this machine.
    pub fn is_directory(&self) -> bool {
        matches!(self.place, Place::Directory(_))
    }

    /// Places an `s3://` location at the service that the AWS configuration names, and not at the origin.
    pub async fn with_s3_from_env(mut self) -> Result<Self> {
        if matches!(self.place, Place::Remote { kind: Kind::S3, .. }) {
            self.s3 = Some(S3Service::from_env(None).await?);
        }
        Ok(self)
    }

    /// Prepares it for the endpoint, without a request.
    pub(crate) fn open(&self, origin: Option<&S3Service>, settings: &Settings) -> Result<Mounted> {
        let s3 = self.s3.as_ref().or(origin);
        let source = sources::open(&self.place, s3, settings).map_err(|error| self.failed(error))?;
        let prefix = self.place.prefix();
        Ok(Mounted {
            name: format!("{}/{prefix}{}", source.name, self.bucket).into(),
            bucket: self.bucket.as_str().into(),
            prefix: prefix.into(),
            has_conditions: !matches!(self.place, Place::Remote { kind: Kind::Hdfs | Kind::Http, .. }),
            origin: source.origin,
            lister: source.lister,
        })
    }

    /// The mount as a store that can be written.
    pub fn open_store(&self, s3: &S3Service) -> Result<Location> {
        let opened = match &self.place {
            Place::Directory(root) => confined::Confined::new(root)
                .map(|store| Location { name: store.to_string(), store: Arc::new(store) }),
            remote => location::open(remote, s3),
        };
        let Location { name, store } = opened.map_err(|error| self.failed(error))?;
        let prefix = self.place.prefix();
        let path = object_store::path::Path::parse(&prefix).map_err(|error| invalid(error.to_string()))?;
        let name = format!("{name}/{prefix}{}", self.bucket);
        Ok(Location { name, store: Arc::new(PrefixStore::new(store, path)) })
    }

    fn failed(&self, error: Error) -> Error {
        Error::new(error.kind(), format!("cannot mount {} as {}: {error}", self.url, self.bucket))
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidSetting, message)
}

/// An open mount.
#[derive(Clone)]
pub(crate) struct Mounted {
    name: Arc<str>,
    bucket: Arc<str>,
    /// Empty, or ends with a slash.
    prefix: Arc<str>,
    /// Whether the store accepts its ETags in quotes in `If-Match`. If not, only the cache verifies each reply.
    has_conditions: bool,
    origin: Arc<dyn Origin>,
    lister: Arc<dyn Lister>,
}

impl Mounted {
    /// The name under which its objects are cached. The last segment is the bucket.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn origin(&self) -> Arc<dyn Origin> {
        Arc::new(self.clone())
    }

    fn full_key(&self, key: &str) -> Result<String> {
        if !keys::is_plain(key) {
            let message =
                format!("the mount {} serves no key with an empty or a dot segment: {key:?}", self.bucket);
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        Ok(format!("{}{key}", self.prefix))
    }

    /// The entries that start with `prefix` and sort after `after`, in order: every object, or one level.
    fn entries(&self, prefix: &str, after: &str, recursive: bool) -> BoxStream<'static, Result<Entry>> {
        if prefix.rsplit_once('/').is_some_and(|(folder, _)| !keys::is_plain(folder)) {
            return stream::empty().boxed();
        }
        let after = if after.is_empty() { String::new() } else { format!("{}{after}", self.prefix) };
        let own = self.prefix.len();
        walk::walk(self.lister.clone(), format!("{}{prefix}", self.prefix), after, recursive)
            .map_ok(move |entry| Entry { key: entry.key[own..].into(), info: entry.info.map(quoted) })
            .try_filter(|entry| std::future::ready(keys::is_plain(entry.name())))
            .boxed()
    }
}

/// S3 clients expect an ETag in quotes, and not every store writes them.
fn quoted(mut info: ObjectInfo) -> ObjectInfo {
    info.etag = info.etag.map(|etag| if etag.ends_with('"') { etag } else { format!("\"{etag}\"") });
    info
}

impl fmt::Debug for Mounted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mounted").field("name", &self.name).finish_non_exhaustive()
    }
}

#[async_trait]
impl Origin for Mounted {
    async fn get(&self, request: OriginRequest<'_>) -> Result<OriginReply> {
        let key = &self.full_key(request.key)?;
        let if_match = request.if_match.filter(|_| self.has_conditions);
        let reply = self.origin.get(OriginRequest { key, if_match, ..request }).await?;
        Ok(OriginReply { info: quoted(reply.info), ..reply })
    }

    async fn head(&self, key: &str, version_id: Option<&str>) -> Result<ObjectInfo> {
        self.origin.head(&self.full_key(key)?, version_id).await.map(quoted)
    }

    fn list(&self, prefix: &str) -> BoxStream<'static, Result<(String, ObjectInfo)>> {
        walk::objects(self.entries(prefix, "", true))
    }

    fn list_after(
        &self,
        prefix: &str,
        after: &str,
    ) -> Option<BoxStream<'static, Result<(String, ObjectInfo)>>> {
        Some(walk::objects(self.entries(prefix, after, true)))
    }

    fn is_local(&self) -> bool {
        self.origin.is_local()
    }
}
