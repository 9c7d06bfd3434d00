//! A scan's reads as a read-only `ObjectStore`, for the readers that want one.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::DataFusionError;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use super::listing::Listing;
use super::location::Location;
use super::reads::Reads;
use super::root::{File, object_meta};

/// A whole store, read as metadata, in which one folder stays as it was listed.
#[derive(Clone)]
pub(crate) struct StoreView {
    pub reads: Arc<Reads>,
    pub folder: Location,
    pub listing: Arc<Listing>,
}

impl StoreView {
    fn location(&self, path: &Path) -> Location {
        Location { root: self.folder.root.clone(), key: path.to_string() }
    }
}

fn generic(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Generic { store: "lakecache", source: error.into() }
}

fn unsupported<T>() -> Result<T> {
    Err(Error::NotSupported { source: "a scan only reads and lists files".into() })
}

#[async_trait]
impl ObjectStore for StoreView {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let location = self.location(path);
        let file = if self.folder.contains(&location) {
            let root = self.reads.root(&self.folder).await.map_err(generic)?;
            self.listing.get(&location.key).map(|info| File {
                root,
                location: location.clone(),
                info: info.clone(),
            })
        } else {
            self.reads.try_find(&location).await.map_err(generic)?
        };
        let missing = || Error::NotFound { path: location.to_string(), source: "no such file".into() };
        let file = file.ok_or_else(missing)?;
        let range = match &options.range {
            Some(range) => range.as_range(file.info.size).map_err(generic)?,
            None => 0..file.info.size,
        };
        let body = match options.head || range.is_empty() {
            true => futures::stream::empty().boxed(),
            false => self.reads.open(&file).stream(range.clone()).map_err(generic).boxed(),
        };
        let meta = object_meta(path.clone(), &file.info);
        Ok(GetResult { payload: GetResultPayload::Stream(body), meta, range, attributes: Default::default() })
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let view = self.clone();
        let folder = self.location(prefix.unwrap_or(&Path::default())).as_folder();
        let list = async move {
            let listing = if folder == view.folder { view.listing } else { view.reads.list(&folder).await? };
            let files = listing.iter().filter(|(key, _)| !key.ends_with('/'));
            let metas = files.map(|(key, info)| Ok(object_meta(Path::parse(key)?, info)));
            Ok::<_, DataFusionError>(futures::stream::iter(metas.collect::<Vec<_>>()))
        };
        futures::stream::once(list).map_err(generic).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        unsupported()
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        unsupported()
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        unsupported()
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        paths.map(|_| unsupported()).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unsupported()
    }
}

impl fmt::Display for StoreView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.folder.root)
    }
}

impl fmt::Debug for StoreView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StoreView({self})")
    }
}
