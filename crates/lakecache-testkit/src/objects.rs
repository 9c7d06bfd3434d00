//! What the origin holds: objects in memory or in files, and uploads under way.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, io};

use bytes::Bytes;
use http::HeaderMap;

enum Content {
    Memory(Bytes),
    File(PathBuf),
}

pub(crate) struct Object {
    content: Content,
    pub size: u64,
    pub etag: String,
    pub version_id: Option<String>,
    /// In whole seconds, as HTTP dates are.
    pub modified: SystemTime,
    pub headers: HeaderMap,
}

impl Object {
    pub fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        match &self.content {
            Content::Memory(bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            Content::File(path) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                fs::File::open(path)?.read_exact_at(&mut bytes, range.start)?;
                Ok(bytes.into())
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Upload {
    pub headers: HeaderMap,
    pub parts: BTreeMap<u32, Bytes>,
}

#[derive(Default)]
pub(crate) struct Objects {
    pub versioning: bool,
    pub buckets: BTreeSet<String>,
    pub current: BTreeMap<String, Arc<Object>>,
    pub uploads: HashMap<String, Upload>,
    versions: HashMap<(String, String), Arc<Object>>,
    last_id: u64,
}

impl Objects {
    pub fn from_directory(root: &Path) -> io::Result<Self> {
        let mut objects = Self::default();
        let mut folders = vec![(root.to_owned(), String::new())];
        while let Some((folder, prefix)) = folders.pop() {
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                let path = format!("{prefix}{}", entry.file_name().to_string_lossy());
                let metadata = fs::metadata(entry.path())?;
                if metadata.is_dir() {
                    objects.create_bucket(&path);
                    folders.push((entry.path(), path + "/"));
                    continue;
                }
                let object = Object {
                    content: Content::File(entry.path()),
                    size: metadata.len(),
                    etag: etag_of((metadata.len(), metadata.modified()?)),
                    version_id: None,
                    modified: whole_seconds(metadata.modified()?),
                    headers: HeaderMap::new(),
                };
                objects.current.insert(path, Arc::new(object));
            }
        }
        Ok(objects)
    }

    /// Makes the bucket that `path` starts with.
    pub fn create_bucket(&mut self, path: &str) {
        self.buckets.insert(path.split('/').next().unwrap_or_default().into());
    }

    pub fn next_id(&mut self) -> String {
        self.last_id += 1;
        format!("id{}", self.last_id)
    }

    pub fn get(&self, path: &str, version_id: Option<String>) -> Option<Arc<Object>> {
        match version_id {
            Some(id) => self.versions.get(&(path.into(), id)).cloned(),
            None => self.current.get(path).cloned(),
        }
    }

    pub fn put(&mut self, path: &str, data: Bytes, mut headers: HeaderMap) -> Arc<Object> {
        self.create_bucket(path);
        let given = headers.remove("etag").and_then(|etag| Some(etag.to_str().ok()?.to_owned()));
        let object = Arc::new(Object {
            size: data.len() as u64,
            etag: given.unwrap_or_else(|| etag_of(&data)),
            content: Content::Memory(data),
            version_id: self.versioning.then(|| self.next_id()),
            modified: whole_seconds(SystemTime::now()),
            headers,
        });
        if let Some(id) = &object.version_id {
            self.versions.insert((path.into(), id.clone()), object.clone());
        }
        self.current.insert(path.into(), object.clone());
        object
    }

    pub fn delete(&mut self, path: &str) {
        self.current.remove(path);
    }

    pub fn delete_version(&mut self, path: &str, id: String) {
        if self.current.get(path).is_some_and(|object| object.version_id.as_ref() == Some(&id)) {
            self.delete(path);
        }
        self.versions.remove(&(path.into(), id));
    }
}

/// As in S3, equal bytes have equal ETags. The dash marks it as no MD5, so no client checks it as one.
pub(crate) fn etag_of(content: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    format!("\"{:016x}-1\"", hasher.finish())
}

fn whole_seconds(time: SystemTime) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs())
}
