//! How each kind of storage is read and listed.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, StreamExt, TryStreamExt};
use lakecache::{Error, ErrorKind, ObjectInfo, ObjectStoreOrigin, Origin, Result, Settings};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};

use super::directory::Directory;
use super::invalid;
use super::location::{self, Kind, Location, Place};
use super::s3_lister::S3Lister;
use super::walk::{Entry, Lister, Page, PageRequest};
use crate::s3::S3Service;

const CONCURRENT_HEADS: usize = 16;

pub(super) struct Source {
    pub name: String,
    pub origin: Arc<dyn Origin>,
    pub lister: Arc<dyn Lister>,
}

pub(super) fn open(place: &Place, s3: Option<&S3Service>, settings: &Settings) -> Result<Source> {
    // The cache retries reads itself, so these are for listings.
    let retry = RetryConfig { max_retries: 2, ..RetryConfig::default() };
    Ok(match place {
        Place::Directory(path) => {
            let directory = Arc::new(Directory::new(path)?);
            Source { name: directory.name(), origin: directory.clone(), lister: directory }
        }
        Place::Remote { kind: Kind::S3, root, .. } => {
            let service =
                s3.ok_or_else(|| invalid("no S3 service is configured"))?.clone().with_settings(settings);
            let bucket = location::bucket_of(root).to_owned();
            let name = service.name(&bucket);
            let origin = service.origin(&bucket);
            Source { name, origin, lister: Arc::new(S3Lister { service, bucket }) }
        }
        Place::Remote { kind: Kind::Gcs, root, .. } => flat(location::gcs(root, retry)?),
        Place::Remote { kind: Kind::Azure, root, .. } => flat(location::azure(root, retry)?),
        Place::Remote { kind: Kind::Hdfs, root, .. } => tree(location::hdfs(root)?),
        Place::Remote { kind: Kind::Http, root, .. } => tree(location::http(root, retry)?),
    })
}

fn flat((name, store): (String, impl ObjectStore + PaginatedListStore)) -> Source {
    let store = Arc::new(store);
    Source { name, origin: Arc::new(ObjectStoreOrigin::new(store.clone())), lister: Arc::new(Flat(store)) }
}

fn tree(Location { name, store }: Location) -> Source {
    Source { name, origin: Arc::new(ObjectStoreOrigin::new(store.clone())), lister: Arc::new(Tree(store)) }
}

fn entries(listing: ListResult) -> Vec<Entry> {
    let object =
        |meta: ObjectMeta| Entry { info: Some(ObjectInfo::from_meta(&meta)), key: meta.location.into() };
    let folder = |path| Entry { key: format!("{path}/"), info: None };
    listing.objects.into_iter().map(object).chain(listing.common_prefixes.into_iter().map(folder)).collect()
}

/// A store of keys, which lists any prefix in order and in pages: GCS and Azure.
struct Flat<S>(Arc<S>);

impl<S: ObjectStore> Flat<S> {
    async fn find(&self, key: &str) -> Result<Option<ObjectMeta>> {
        let Ok(path) = Path::parse(key) else { return Ok(None) };
        match self.0.head(&path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => found.map(Some).map_err(Error::from_store),
        }
    }

    /// object_store lists the marker `a/` as an empty object `a`, which only a HEAD tells from a real one.
    async fn unless_marker(&self, meta: ObjectMeta) -> Result<Option<ObjectMeta>> {
        let is_real =
            meta.size > 0 || self.find(meta.location.as_ref()).await?.is_some_and(|real| real.size == 0);
        Ok(is_real.then_some(meta))
    }
}

#[async_trait]
impl<S: ObjectStore + PaginatedListStore> Lister for Flat<S> {
    async fn page(&self, request: &PageRequest) -> Result<Page> {
        let options = PaginatedListOptions {
            offset: Some(request.after.clone()).filter(|after| !after.is_empty() && request.token.is_none()),
            delimiter: (!request.recursive).then_some("/".into()),
            page_token: request.token.clone(),
            ..PaginatedListOptions::default()
        };
        let prefix = Some(request.prefix.as_str()).filter(|prefix| !prefix.is_empty());
        let mut page = self.0.list_paginated(prefix, options).await.map_err(Error::from_store)?;
        let mut listed = std::mem::take(&mut page.result.objects);
        listed.retain(|meta| request.wants(meta.location.as_ref()));
        // Its Azure client leaves out the object whose key is the prefix itself.
        if request.token.is_none() && request.prefix != request.folder() && request.wants(&request.prefix) {
            listed.retain(|meta| meta.location.as_ref() != request.prefix);
            page.result.objects.extend(self.find(&request.prefix).await?);
        }
        let checked = stream::iter(listed).map(|meta| self.unless_marker(meta)).buffered(CONCURRENT_HEADS);
        page.result.objects.extend(checked.try_collect::<Vec<_>>().await?.into_iter().flatten());
        Ok(Page { entries: entries(page.result), token: page.page_token })
    }
}

/// A store of folders, which lists one at a time and in no order: HDFS and WebDAV.
struct Tree(Arc<dyn ObjectStore>);

#[async_trait]
impl Lister for Tree {
    async fn page(&self, request: &PageRequest) -> Result<Page> {
        let Ok(folder) = Path::parse(request.folder()) else { return Ok(Page::default()) };
        match self.0.list_with_delimiter(Some(&folder)).await.map_err(Error::from_store) {
            Ok(listing) => Ok(Page { entries: entries(listing), token: None }),
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                let advice = "an HTTP server must speak WebDAV to be listed; name each object instead";
                Err(Error::new(ErrorKind::Unsupported, format!("this mount cannot list: {advice}"))
                    .with_source(error))
            }
            Err(error) => Err(error),
        }
    }
}
