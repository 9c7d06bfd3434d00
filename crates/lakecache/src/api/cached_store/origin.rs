//! Any [`ObjectStore`] as an [`Origin`], with what each kind of store cannot do worked around.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, GetResult, GetResultPayload, ObjectStore};

use super::convert::{from_store, get_range, info_of, info_with_headers, says, status_of};
use super::object_store;
use super::whole;
use crate::{ByteRange, Error, ErrorKind, ObjectInfo, Origin, OriginReply, OriginRequest, Result};

/// Up to this much of a local file is read in one call. A stream would switch threads for every 8 KiB.
const SINGLE_FILE_READ_BYTES: u64 = 16 << 20;

/// Any [`ObjectStore`] as an [`Origin`].
#[derive(Debug)]
pub struct ObjectStoreOrigin {
    store: Arc<dyn ObjectStore>,
    is_local: bool,
}

impl ObjectStoreOrigin {
    /// Reads from `store`.
    pub fn new(store: Arc<dyn ObjectStore>) -> Self {
        // The trait has no other way to tell what a store is.
        let kind = store.to_string();
        Self { is_local: kind.contains("LocalFileSystem(") || kind == "InMemory", store }
    }

    async fn get_result(&self, location: &Path, request: OriginRequest<'_>) -> Result<GetResult> {
        let options = GetOptions::new().with_if_match(request.if_match).with_version(request.version_id);
        let attempt = |range: Option<ByteRange>| {
            self.store.get_opts(location, options.clone().with_range(range.map(get_range)))
        };
        let mut result = attempt(request.range.clone()).await;
        let Some(range) = &request.range else { return result.map_err(from_store) };
        let resolve = async || {
            let size = self.head(request.key, request.version_id).await?.size;
            range.resolve(size).ok_or_else(|| outside(location, size))
        };
        // Azure has no suffix ranges.
        if matches!(range, ByteRange::Suffix(_)) && result.as_ref().is_err_and(refuses_range) {
            result = attempt(Some(ByteRange::From(resolve().await?.start))).await;
        }
        // Some HTTP servers have no ranges at all.
        if result.as_ref().is_err_and(refuses_range) {
            result = whole::get(&*self.store, location, options.clone()).await;
        }
        match result {
            Ok(result) if range.resolve(result.meta.size).is_none() => {
                Err(outside(location, result.meta.size))
            }
            Ok(result) => Ok(result),
            Err(error) => {
                if may_be_bad_range(&error) {
                    resolve().await?;
                }
                Err(from_store(error))
            }
        }
    }
}

fn refuses_range(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::NotSupported { .. })
        || says(error, "Received non-partial response").is_some()
}

/// Stores that do not speak HTTP report a range past the end as they do any other fault.
fn may_be_bad_range(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::Generic { .. })
        && status_of(error).is_none()
        && error.to_string().to_ascii_lowercase().contains("range")
}

fn outside(location: &Path, size: u64) -> Error {
    Error::new(ErrorKind::InvalidRange, format!("the range lies outside {location}, which has {size} bytes"))
}

/// The path that is exactly `key`. A store holds nothing under any other key.
fn path_of(key: &str) -> Result<Path> {
    let path = Path::parse(key).ok().filter(|path| path.as_ref() == key && !key.is_empty());
    path.ok_or_else(|| {
        Error::new(ErrorKind::NotFound, format!("{key:?} is not a path in this kind of store"))
    })
}

#[async_trait]
impl Origin for ObjectStoreOrigin {
    async fn get(&self, request: OriginRequest<'_>) -> Result<OriginReply> {
        let result = self.get_result(&path_of(request.key)?, request).await?;
        let info = info_with_headers(&result);
        let range = result.range.clone();
        let is_stream = matches!(result.payload, GetResultPayload::Stream(_));
        let body = if is_stream || range.end - range.start > SINGLE_FILE_READ_BYTES {
            result.into_stream()
        } else {
            stream::once(result.bytes()).boxed()
        };
        Ok(OriginReply { info, range, body: body.map_err(from_store).boxed() })
    }

    async fn head(&self, key: &str, version_id: Option<&str>) -> Result<ObjectInfo> {
        let options = GetOptions::new().with_head(true).with_version(version_id);
        let result = self.store.get_opts(&path_of(key)?, options).await.map_err(from_store)?;
        Ok(info_with_headers(&result))
    }

    fn is_local(&self) -> bool {
        self.is_local
    }

    /// A store lists whole segments only. For `a/b`, list `a` one level deep and descend where it matches.
    fn list(&self, prefix: &str) -> BoxStream<'static, Result<(String, ObjectInfo)>> {
        let (folder, partial) = prefix.rsplit_once('/').unwrap_or(("", prefix));
        let Ok(folder) = Path::parse(folder) else { return stream::empty().boxed() };
        let store = self.store.clone();
        let start = prefix.to_owned();
        let listing = if partial.is_empty() {
            store.list(Some(&folder))
        } else {
            let level = async move {
                let mut level = store.list_with_delimiter(Some(&folder)).await?;
                level.common_prefixes.retain(|folder| folder.as_ref().starts_with(&start));
                let below =
                    stream::iter(level.common_prefixes).flat_map(move |folder| store.list(Some(&folder)));
                Ok::<_, object_store::Error>(stream::iter(level.objects).map(Ok).chain(below))
            };
            stream::once(level).try_flatten().boxed()
        };
        let prefix = prefix.to_owned();
        listing
            .try_filter(move |meta| std::future::ready(meta.location.as_ref().starts_with(&prefix)))
            .map_ok(|meta| (meta.location.to_string(), info_of(&meta)))
            .map_err(from_store)
            .boxed()
    }
}
