//! What an origin says about an object, and which part of that identifies a version.

use std::time::{SystemTime, UNIX_EPOCH};

/// The size, version and headers of an object.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct ObjectInfo {
    /// The size in bytes.
    pub size: u64,
    /// The ETag as the origin wrote it, quotes and all.
    pub etag: Option<String>,
    /// The version id, in a store that keeps versions.
    pub version_id: Option<String>,
    /// When the object was written.
    pub last_modified: Option<SystemTime>,
    /// The object's other headers, such as `content-type` and user metadata, with lower-case names.
    pub headers: Vec<(String, Vec<u8>)>,
}

/// The attribute that tells one version of an object from the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Validator<'a> {
    Etag(&'a str),
    VersionId(&'a str),
    /// Whole seconds: a listing gives milliseconds and a GET does not, and both must agree.
    Modified(u64),
}

impl ObjectInfo {
    /// An object of `size` bytes, of which nothing else is known yet.
    pub fn new(size: u64) -> Self {
        Self { size, ..Self::default() }
    }

    /// The ETag without its quotes. A weak one says nothing about bytes, and counts as none.
    pub fn strong_etag(&self) -> Option<&str> {
        self.etag.as_deref().and_then(strong_etag)
    }

    /// The version id, unless it is the `null` that S3 reuses while versioning is off.
    pub(crate) fn lasting_version_id(&self) -> Option<&str> {
        self.version_id.as_deref().filter(|id| !id.is_empty() && *id != "null")
    }

    /// The strongest attribute that identifies this version.
    pub(crate) fn validator(&self) -> Option<Validator<'_>> {
        (self.strong_etag().map(Validator::Etag))
            .or_else(|| self.lasting_version_id().map(Validator::VersionId))
            .or_else(|| self.modified_seconds().map(Validator::Modified))
    }

    fn modified_seconds(&self) -> Option<u64> {
        Some(self.last_modified?.duration_since(UNIX_EPOCH).ok()?.as_secs())
    }

    /// Whether `other` describes this version, as far as this one's validator can tell.
    pub(crate) fn is_same_version(&self, other: &Self) -> bool {
        self.size == other.size
            && match self.validator() {
                Some(Validator::Etag(etag)) => other.strong_etag() == Some(etag),
                Some(Validator::VersionId(id)) => other.lasting_version_id() == Some(id),
                Some(Validator::Modified(seconds)) => other.modified_seconds() == Some(seconds),
                None => true,
            }
    }

    /// Whether both have the same modification time. Rewriting headers changes that time but not the ETag.
    pub(crate) fn has_same_time(&self, other: &Self) -> bool {
        self.modified_seconds() == other.modified_seconds()
    }

    /// Roughly what this takes on the heap.
    pub(crate) fn heap_bytes(&self) -> usize {
        let text = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let headers: usize = self.headers.iter().map(|(name, value)| 48 + name.len() + value.len()).sum();
        text(&self.etag) + text(&self.version_id) + headers
    }
}

/// An ETag without its quotes, or `None` for a weak or empty one.
pub(crate) fn strong_etag(etag: &str) -> Option<&str> {
    let etag = etag.trim();
    Some(etag.trim_matches('"')).filter(|tag| !tag.is_empty() && !etag.starts_with("W/"))
}
