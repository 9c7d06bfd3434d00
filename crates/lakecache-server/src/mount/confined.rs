//! A mounted directory as a store that can be written, in which no link leads outside.
//!
//! Each path is resolved before object_store's own file system gets it. Unlike a read through the cache, that
//! does not hold against a local user who swaps a link in at the same moment.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions, Result,
};

use super::directory::Directory;
use super::walk;

const CONCURRENT_HEADS: usize = 16;

#[derive(Debug, Clone)]
pub(super) struct Confined {
    directory: Directory,
    files: Arc<LocalFileSystem>,
}

impl Confined {
    pub fn new(root: &std::path::Path) -> lakecache::Result<Self> {
        let files = LocalFileSystem::new_with_prefix(root).map_err(super::location::unusable)?;
        Ok(Self { directory: Directory::new(root)?, files: Arc::new(files) })
    }

    /// The file system, if `path` stays inside.
    async fn admit(&self, path: &Path) -> Result<&LocalFileSystem> {
        let directory = self.directory.clone();
        let file = self.files.path_to_filesystem(path)?;
        if tokio::task::spawn_blocking(move || directory.encloses(&file)).await? {
            return Ok(&self.files);
        }
        let source = "a symbolic link on its way does not end inside the mounted directory".into();
        Err(Error::PermissionDenied { path: path.to_string(), source })
    }

    /// What the directory's own listing shows, which follows no link out.
    fn entries(&self, prefix: Option<&Path>, recursive: bool) -> BoxStream<'static, Result<walk::Entry>> {
        let folder = prefix.filter(|path| !path.as_ref().is_empty()).map(|path| format!("{path}/"));
        let entries = walk::walk(
            Arc::new(self.directory.clone()),
            folder.unwrap_or_default(),
            String::new(),
            recursive,
        );
        entries.map_err(|error| Error::Generic { store: "mount", source: error.into() }).boxed()
    }

    /// As the file system describes it, so that its ETag is that of a read. `None` if it is gone, or is an
    /// upload under way.
    async fn describe(self, key: String) -> Result<Option<ObjectMeta>> {
        let path = Path::parse(key)?;
        if self.files.path_to_filesystem(&path).is_err() {
            return Ok(None);
        }
        match self.files.head(&path).await {
            Err(Error::NotFound { .. }) => Ok(None),
            found => found.map(Some),
        }
    }
}

impl fmt::Display for Confined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.files.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for Confined {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.admit(path).await?.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.admit(path).await?.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.admit(path).await?.get_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let admitted = paths.and_then(move |path| {
            let this = this.clone();
            async move { this.admit(&path).await.map(|_| path) }
        });
        self.files.delete_stream(admitted.boxed())
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let this = self.clone();
        let described = self.entries(prefix, true).map_ok(move |entry| this.clone().describe(entry.key));
        described.try_buffered(CONCURRENT_HEADS).try_filter_map(|found| async { Ok(found) }).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let mut entries = self.entries(prefix, false);
        let mut objects = Vec::new();
        let mut common_prefixes = Vec::new();
        while let Some(entry) = entries.try_next().await? {
            match entry.info {
                Some(_) => objects.extend(self.clone().describe(entry.key).await?),
                None => common_prefixes.push(Path::parse(entry.key)?),
            }
        }
        Ok(ListResult { common_prefixes, objects })
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.admit(from).await.and(self.admit(to).await)?.copy_opts(from, to, options).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.admit(from).await.and(self.admit(to).await)?.rename_opts(from, to, options).await
    }
}
