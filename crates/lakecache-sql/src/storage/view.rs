//! A scan's reads as a read-only `ObjectStore`, for the readers that want one.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use async_trait::async_trait;
use datafusion::error::DataFusionError;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use lakecache::{ObjectInfo, ReadOptions};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use super::{File, Listing, Location, Reads};

#[derive(Clone)]
pub(crate) struct StoreView {
    reads: Arc<Reads>,
    root: String,
    options: ReadOptions,
    /// If set, the only files that exist, at these versions.
    files: Option<Arc<HashMap<String, File>>>,
    /// A folder that holds just what this listing shows.
    listed: Option<(Location, Arc<Listing>)>,
}

impl StoreView {
    /// A whole store, read as metadata, in which one folder stays as it was listed.
    #[cfg(feature = "delta")]
    pub fn of_log(reads: Arc<Reads>, folder: Location, listing: Arc<Listing>) -> Self {
        let root = folder.root.clone();
        Self { reads, root, options: ReadOptions::default(), files: None, listed: Some((folder, listing)) }
    }

    /// These files of one store, read with `options`.
    pub fn of_files(reads: Arc<Reads>, files: impl Iterator<Item = File>, options: ReadOptions) -> Self {
        let files: HashMap<_, _> = files.map(|file| (file.location.key.clone(), file)).collect();
        let root = files.values().next().map(|file| file.location.root.clone()).unwrap_or_default();
        Self { reads, root, options, files: Some(Arc::new(files)), listed: None }
    }

    fn location(&self, path: &Path) -> Location {
        Location { root: self.root.clone(), key: path.to_string() }
    }
}

impl File {
    pub fn meta(&self) -> datafusion::error::Result<ObjectMeta> {
        Ok(object_meta(self.location.path()?, &self.info))
    }
}

fn object_meta(location: Path, info: &ObjectInfo) -> ObjectMeta {
    let last_modified = info.last_modified.unwrap_or(UNIX_EPOCH).into();
    ObjectMeta { location, last_modified, size: info.size, e_tag: info.etag.clone(), version: None }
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
        let file = match (&self.files, &self.listed) {
            (Some(files), _) => files.get(&location.key).cloned(),
            (_, Some((folder, listing))) if folder.contains(&location) => {
                let root = self.reads.root(folder).await.map_err(generic)?;
                listing.get(&location.key).map(|info| File {
                    root,
                    location: location.clone(),
                    info: info.clone(),
                })
            }
            _ => self.reads.try_find(&location).await.map_err(generic)?,
        };
        let missing = || Error::NotFound { path: location.to_string(), source: "no such file".into() };
        let file = file.ok_or_else(missing)?;
        if self.files.is_some() {
            self.reads.set_current(&location);
        }
        let range = match &options.range {
            Some(range) => range.as_range(file.info.size).map_err(generic)?,
            None => 0..file.info.size,
        };
        let body = match options.head || range.is_empty() {
            true => futures::stream::empty().boxed(),
            false => {
                let object = self.reads.open(&file).with_options(self.options.clone());
                object.stream(range.clone()).map_err(generic).boxed()
            }
        };
        let meta = object_meta(path.clone(), &file.info);
        Ok(GetResult { payload: GetResultPayload::Stream(body), meta, range, attributes: Default::default() })
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (reads, folder) = (Arc::clone(&self.reads), self.location(prefix.unwrap_or(&Path::default())));
        let (folder, listed) = (folder.as_folder(), self.listed.clone());
        let list = async move {
            let listing = match listed {
                Some((listed, listing)) if listed == folder => listing,
                _ => reads.list(&folder).await?,
            };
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
        f.write_str(&self.root)
    }
}

impl fmt::Debug for StoreView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StoreView({self})")
    }
}
