//! A local directory as an origin.
//!
//! object_store's own follows a symbolic link wherever it leads. Here a link counts only if it ends inside
//! the directory, and the resolved path is then opened one segment at a time with links forbidden, so one
//! swapped in meanwhile fails too.

use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use lakecache::{Error, ErrorKind, ObjectInfo, Origin, OriginReply, OriginRequest, Result};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::walk::{Entry, Lister, Page, PageRequest};
use super::{invalid, walk};

const CHUNK_BYTES: u64 = 256 << 10;
const PAGE_ENTRIES: usize = 2000;

#[derive(Debug, Clone)]
pub(super) struct Directory {
    /// Canonical.
    root: Arc<Path>,
}

impl Directory {
    pub fn new(path: &Path) -> Result<Self> {
        let root = path.canonicalize().and_then(|root| fs::read_dir(&root).map(|_| root));
        Ok(Self { root: root.map_err(|error| invalid(error.to_string()))?.into() })
    }

    pub fn name(&self) -> String {
        format!("file://{}", self.root.display())
    }

    /// Where `key` really is.
    fn resolve(&self, key: &str) -> io::Result<PathBuf> {
        let path = self.root.join(key).canonicalize()?;
        if path.starts_with(&self.root) { Ok(path) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    /// Whether `path` is inside, or would be once it was made.
    pub fn encloses(&self, path: &Path) -> bool {
        let existing = path.ancestors().find(|above| above.symlink_metadata().is_ok());
        existing.and_then(|above| above.canonicalize().ok()).is_some_and(|real| real.starts_with(&self.root))
    }

    fn open(&self, key: &str) -> io::Result<(File, ObjectInfo)> {
        let path = self.resolve(key)?;
        let mut file = File::open(&self.root)?;
        // Without NONBLOCK, opening a named pipe would wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        for segment in path.iter().skip(self.root.iter().count()) {
            file = rustix::fs::openat(&file, segment, flags, Mode::empty())?.into();
        }
        let info = describe(&file.metadata()?).ok_or(io::ErrorKind::NotFound)?;
        Ok((file, info))
    }

    async fn open_version(&self, key: &str, version_id: Option<&str>) -> Result<(File, ObjectInfo)> {
        if version_id.is_some_and(|id| id != "null") {
            return Err(Error::new(ErrorKind::Unsupported, "a mounted directory keeps no versions"));
        }
        let this = self.clone();
        let owned = key.to_owned();
        blocking(key, move || this.open(&owned)).await
    }

    /// Whether a link leads to a folder that the path to it has passed through already.
    fn is_loop(&self, folder: &str, target: &Path) -> bool {
        let mut passed = Path::new(folder).ancestors().filter_map(|above| self.resolve(above.to_str()?).ok());
        passed.any(|above| above.starts_with(target))
    }

    /// A child's key, unless it is no file or folder of ours.
    fn child_key(&self, folder: &str, child: &fs::DirEntry) -> Option<String> {
        let key = format!("{folder}{}", child.file_name().to_str()?);
        let mut kind = child.file_type().ok()?;
        if kind.is_symlink() {
            let target = self.resolve(&key).ok().filter(|target| !self.is_loop(folder, target))?;
            kind = fs::metadata(target).ok()?.file_type();
        }
        if kind.is_dir() { Some(key + "/") } else { kind.is_file().then_some(key) }
    }

    /// A `stat` costs much more than a name, so only one page of files gets one.
    fn read_page(&self, request: &PageRequest) -> io::Result<Page> {
        let folder = request.folder();
        let mut keys = Vec::new();
        for child in fs::read_dir(self.resolve(folder)?)? {
            let key = self.child_key(folder, &child?).filter(|key| request.wants(key));
            keys.extend(key.filter(|key| request.token.as_ref().is_none_or(|last| key > last)));
            // However large the folder, only the first keys are kept.
            if keys.len() == 2 * PAGE_ENTRIES {
                keys.select_nth_unstable(PAGE_ENTRIES);
                keys.truncate(PAGE_ENTRIES + 1);
            }
        }
        keys.sort_unstable();
        let token = (keys.len() > PAGE_ENTRIES).then(|| keys[PAGE_ENTRIES - 1].clone());
        let entry = |key: String| match key.ends_with('/') {
            true => Some(Entry { key, info: None }),
            false => Some(Entry { info: Some(describe(&fs::metadata(self.root.join(&key)).ok()?)?), key }),
        };
        Ok(Page { entries: keys.into_iter().take(PAGE_ENTRIES).filter_map(entry).collect(), token })
    }
}

/// `None` for anything but a regular file.
fn describe(metadata: &Metadata) -> Option<ObjectInfo> {
    let mut info = ObjectInfo::new(metadata.len());
    // The ETag uses ctime, which no program can reset. So it catches a rewrite that restores the mtime.
    let seconds = metadata.ctime();
    let nanoseconds = metadata.ctime_nsec();
    info.etag = Some(format!("\"{:x}-{seconds:x}.{nanoseconds:x}-{:x}\"", metadata.ino(), metadata.len()));
    info.last_modified = metadata.modified().ok();
    // Every S3 object has a type. A version without headers would need a HEAD of its own in each scan.
    info.headers = vec![("content-type".into(), b"application/octet-stream".to_vec())];
    metadata.is_file().then_some(info)
}

/// `None` if the file is no longer that version: unlike an object, it can change while it is read.
fn read_chunk(file: &File, range: Range<u64>, version: &ObjectInfo) -> io::Result<Option<Bytes>> {
    let mut chunk = vec![0; (range.end - range.start) as usize];
    let read = file.read_exact_at(&mut chunk, range.start);
    if describe(&file.metadata()?).as_ref() != Some(version) {
        return Ok(None);
    }
    read.map(|()| Some(chunk.into()))
}

async fn blocking<T: Send + 'static>(
    key: &str,
    job: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let result = tokio::task::spawn_blocking(job).await.unwrap_or_else(|error| Err(error.into()));
    result.map_err(|error| {
        let is_absent = [Errno::NOTDIR, Errno::LOOP, Errno::NAMETOOLONG, Errno::NXIO].map(Some);
        let kind = match error.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            _ if is_absent.contains(&Errno::from_io_error(&error)) => ErrorKind::NotFound,
            _ => ErrorKind::Unavailable,
        };
        // A link that leads outside must not tell whether its target exists.
        let cause = if kind == ErrorKind::NotFound { "no such file".into() } else { error.to_string() };
        Error::new(kind, format!("cannot read {key:?} in the mounted directory: {cause}"))
    })
}

#[async_trait]
impl Origin for Directory {
    fn is_local(&self) -> bool {
        true
    }

    async fn get(&self, request: OriginRequest<'_>) -> Result<OriginReply> {
        let (file, info) = self.open_version(request.key, request.version_id).await?;
        let changed =
            Error::new(ErrorKind::VersionChanged, format!("{:?} changed while it was read", request.key));
        if request.if_match.is_some_and(|etag| Some(etag.trim_matches('"')) != info.strong_etag()) {
            return Err(changed);
        }
        let range =
            request.range.map_or(Some(0..info.size), |range| range.resolve(info.size)).ok_or_else(|| {
                let message =
                    format!("the range lies outside {:?}, which has {} bytes", request.key, info.size);
                Error::new(ErrorKind::InvalidRange, message)
            })?;
        let opened = Arc::new((file, info.clone()));
        let key = Arc::<str>::from(request.key);
        let end = range.end;
        let body = stream::iter(range.clone().step_by(CHUNK_BYTES as usize)).then(move |start| {
            let opened = opened.clone();
            let key = key.clone();
            let changed = changed.clone();
            let read = move || read_chunk(&opened.0, start..end.min(start + CHUNK_BYTES), &opened.1);
            async move { blocking(&key, read).await?.ok_or(changed) }
        });
        Ok(OriginReply { info, range, body: body.boxed() })
    }

    async fn head(&self, key: &str, version_id: Option<&str>) -> Result<ObjectInfo> {
        Ok(self.open_version(key, version_id).await?.1)
    }

    fn list(&self, prefix: &str) -> BoxStream<'static, Result<(String, ObjectInfo)>> {
        walk::objects(walk::walk(Arc::new(self.clone()), prefix.into(), String::new(), true))
    }
}

#[async_trait]
impl Lister for Directory {
    async fn page(&self, request: &PageRequest) -> Result<Page> {
        let this = self.clone();
        let owned = request.clone();
        match blocking(request.folder(), move || this.read_page(&owned)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Page::default()),
            page => page,
        }
    }
}
