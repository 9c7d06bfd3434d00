//! The iceberg crate's storage, read through the cache.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::error::DataFusionError;
use futures::stream::BoxStream;
use iceberg::io::{
    FileIO, FileIOBuilder, FileMetadata, FileRead, FileWrite, InputFile, OutputFile, Storage, StorageConfig,
    StorageFactory,
};
use iceberg::{Error, ErrorKind, Result};
use lakecache::Object;
use serde::{Deserialize, Serialize};

use crate::error::{cache_error_kind, describe, external};
use crate::scan::Opener;
use crate::storage::Location;

/// The crate wants its storage serialisable, and never needs it to be. Without an opener, it reads nothing.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct CachedStorage(#[serde(skip)] Option<Opener>, ());

pub(super) fn file_io(opener: Opener) -> FileIO {
    FileIOBuilder::new(Arc::new(CachedStorage(Some(opener), ()))).build()
}

fn failed(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::new(ErrorKind::Unexpected, "a read failed").with_source(error)
}

fn unsupported<T>() -> Result<T> {
    Err(Error::new(ErrorKind::FeatureUnsupported, "this storage only reads a scan's files"))
}

impl CachedStorage {
    async fn open(&self, path: &str) -> Result<Object> {
        let Some(opener) = &self.0 else { return unsupported() };
        opener.open(&Location::parse(path).map_err(failed)?).await.map_err(failed)
    }
}

struct Reader(Object);

#[async_trait]
impl FileRead for Reader {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() { Ok(Bytes::new()) } else { self.0.read(range).await.map_err(failed) }
    }
}

#[async_trait]
#[typetag::serde(name = "lakecache")]
impl Storage for CachedStorage {
    async fn exists(&self, path: &str) -> Result<bool> {
        match self.open(path).await {
            Err(error) if cache_error_kind(&error) == Some(lakecache::ErrorKind::NotFound) => Ok(false),
            other => other.map(|_| true),
        }
    }

    async fn metadata(&self, path: &str) -> Result<FileMetadata> {
        Ok(FileMetadata { size: self.open(path).await?.size() })
    }

    async fn read(&self, path: &str) -> Result<Bytes> {
        let file = Reader(self.open(path).await?);
        file.read(0..file.0.size()).await
    }

    async fn reader(&self, path: &str) -> Result<Box<dyn FileRead>> {
        Ok(Box::new(Reader(self.open(path).await?)))
    }

    fn new_input(&self, path: &str) -> Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), path.to_owned()))
    }

    fn new_output(&self, _: &str) -> Result<OutputFile> {
        unsupported()
    }

    async fn write(&self, _: &str, _: Bytes) -> Result<()> {
        unsupported()
    }

    async fn writer(&self, _: &str) -> Result<Box<dyn FileWrite>> {
        unsupported()
    }

    async fn delete(&self, _: &str) -> Result<()> {
        unsupported()
    }

    async fn delete_prefix(&self, _: &str) -> Result<()> {
        unsupported()
    }

    async fn delete_stream(&self, _: BoxStream<'static, String>) -> Result<()> {
        unsupported()
    }
}

#[typetag::serde(name = "lakecache")]
impl StorageFactory for CachedStorage {
    fn build(&self, _: &StorageConfig) -> Result<Arc<dyn Storage>> {
        Ok(Arc::new(self.clone()))
    }
}

/// Our own error if that is the cause, since the crate's wording adds nothing to it.
pub(super) fn failure(error: Error) -> DataFusionError {
    let causes = std::iter::successors(std::error::Error::source(&error), |&cause| cause.source());
    match causes.filter_map(|cause| cause.downcast_ref::<DataFusionError>()).next() {
        Some(ours) if cache_error_kind(ours).is_none() => DataFusionError::Plan(describe(ours)),
        _ => external(error),
    }
}
