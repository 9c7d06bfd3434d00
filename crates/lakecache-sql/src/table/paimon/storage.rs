//! The paimon crate's storage, read through the cache: a read-only OpenDAL service that keeps keys literal.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::DataFusionError;
use opendal_core::raw::{
    OpCopier, OpCopy, OpCreateDir, OpList, OpPresign, OpRead, OpRename, OpStat, OpWrite, RpCreateDir,
    RpPresign, RpRead, RpRename, RpStat, Service, ServiceInfo, oio,
};
use opendal_core::{
    BytesRange, Capability, EntryMode, Error, ErrorKind, Metadata, OperationContext, Operator, Result,
};
use paimon::io::{FileIO, FileIOBuilder, FileIOProvider};

use crate::error::{cache_error_kind, describe, external};
use crate::scan::Opener;
use crate::storage::Location;

pub(super) fn file_io(opener: Opener) -> paimon::Result<FileIO> {
    FileIOBuilder::new("lakecache").with_provider(Arc::new(Provider(opener))).build()
}

#[derive(Debug)]
struct Provider(Opener);

#[async_trait]
impl FileIOProvider for Provider {
    async fn create(&self, path: &str) -> paimon::Result<(Operator, String)> {
        let Location { root, key } = Location::parse(path).map_err(failed)?;
        let service = Arc::new(Files { opener: self.0.clone(), root });
        Ok((Operator::from_parts(OperationContext::default(), service), key))
    }
}

fn failed(error: DataFusionError) -> Error {
    let missing = cache_error_kind(&error) == Some(lakecache::ErrorKind::NotFound);
    Error::new(if missing { ErrorKind::NotFound } else { ErrorKind::Unexpected }, describe(&error))
}

fn unsupported<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Unsupported, "this storage only reads a scan's files"))
}

fn file_metadata(size: u64) -> Metadata {
    Metadata::new(EntryMode::FILE).with_content_length(size)
}

#[derive(Debug)]
struct Files {
    opener: Opener,
    root: String,
}

impl Files {
    fn at(&self, key: &str) -> Result<At> {
        let location =
            Location::new(self.root.clone(), key.trim_start_matches('/').to_owned()).map_err(failed)?;
        Ok(At { opener: self.opener.clone(), location })
    }
}

struct At {
    opener: Opener,
    location: Location,
}

impl oio::StreamRead for At {
    async fn open(&self, range: BytesRange) -> Result<(RpRead, Box<dyn oio::ReadStreamDyn>)> {
        let object = self.opener.open(&self.location).await.map_err(failed)?;
        let range = range.to_content_range(object.size() as usize)?;
        let bytes = match range.is_empty() {
            true => bytes::Bytes::new(),
            false => {
                object.read(range.start as u64..range.end as u64).await.map_err(|e| failed(external(e)))?
            }
        };
        Ok((RpRead::new(file_metadata(object.size())), Box::new(opendal_core::Buffer::from(bytes))))
    }
}

struct Lister {
    folder: At,
    entries: Option<std::vec::IntoIter<oio::Entry>>,
}

impl oio::List for Lister {
    async fn next(&mut self) -> Result<Option<oio::Entry>> {
        if self.entries.is_none() {
            let listing =
                self.folder.opener.reads.list(&self.folder.location.as_folder()).await.map_err(failed)?;
            let files = listing.iter().filter(|(key, _)| !key.ends_with('/'));
            let entries = files.map(|(key, info)| oio::Entry::new(key, file_metadata(info.size)));
            self.entries = Some(entries.collect::<Vec<_>>().into_iter());
        }
        Ok(self.entries.as_mut().and_then(Iterator::next))
    }
}

impl Service for Files {
    type Reader = oio::StreamReader<At>;
    type Lister = oio::HierarchyLister<Lister>;
    type Writer = ();
    type Deleter = ();
    type Copier = ();

    fn info(&self) -> ServiceInfo {
        ServiceInfo::new("lakecache", "/", &self.root)
    }

    fn capability(&self) -> Capability {
        Capability {
            stat: true,
            read: true,
            read_with_suffix: true,
            list: true,
            list_with_recursive: true,
            ..Default::default()
        }
    }

    async fn stat(&self, _: &OperationContext, key: &str, _: OpStat) -> Result<RpStat> {
        let location = self.at(key)?.location;
        if !location.is_folder() {
            return Ok(RpStat::new(file_metadata(self.opener.open(&location).await.map_err(failed)?.size())));
        }
        match self.opener.reads.list(&location).await.map_err(failed)?.is_empty() {
            true => Err(Error::new(ErrorKind::NotFound, format!("there is nothing at {location}"))),
            false => Ok(RpStat::new(Metadata::new(EntryMode::DIR))),
        }
    }

    fn read(&self, _: &OperationContext, key: &str, _: OpRead) -> Result<Self::Reader> {
        Ok(oio::StreamReader::new(self.at(key)?))
    }

    fn list(&self, _: &OperationContext, key: &str, options: OpList) -> Result<Self::Lister> {
        Ok(oio::HierarchyLister::new(
            Lister { folder: self.at(key)?, entries: None },
            key,
            options.recursive(),
        ))
    }

    async fn create_dir(&self, _: &OperationContext, _: &str, _: OpCreateDir) -> Result<RpCreateDir> {
        unsupported()
    }

    fn write(&self, _: &OperationContext, _: &str, _: OpWrite) -> Result<()> {
        unsupported()
    }

    fn delete(&self, _: &OperationContext) -> Result<()> {
        unsupported()
    }

    fn copy(&self, _: &OperationContext, _: &str, _: &str, _: OpCopy, _: OpCopier) -> Result<()> {
        unsupported()
    }

    async fn rename(&self, _: &OperationContext, _: &str, _: &str, _: OpRename) -> Result<RpRename> {
        unsupported()
    }

    async fn presign(&self, _: &OperationContext, _: &str, _: OpPresign) -> Result<RpPresign> {
        unsupported()
    }
}
