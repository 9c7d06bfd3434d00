//! Converts metadata, ranges and errors between object_store's types and ours.

use std::error::Error as _;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use object_store::path::Path;
use object_store::{Attribute, Attributes, GetRange, GetResult, ListResult, ObjectMeta};

use super::object_store;
use crate::{ByteRange, Error, ErrorKind, ListingItem, ObjectInfo};

const METADATA_PREFIX: &str = "x-amz-meta-";
const HEADERS: [(Attribute, &str); 6] = [
    (Attribute::CacheControl, "cache-control"),
    (Attribute::ContentDisposition, "content-disposition"),
    (Attribute::ContentEncoding, "content-encoding"),
    (Attribute::ContentLanguage, "content-language"),
    (Attribute::ContentType, "content-type"),
    (Attribute::StorageClass, "x-amz-storage-class"),
];

/// What a listing or a reply says of an object.
pub(crate) fn info_of(meta: &ObjectMeta) -> ObjectInfo {
    ObjectInfo {
        size: meta.size,
        etag: meta.e_tag.clone(),
        version_id: meta.version.clone(),
        // object_store gives the epoch for an unknown time, which must not identify a version.
        last_modified: Some(meta.last_modified.into()).filter(|&time| time != UNIX_EPOCH),
        headers: Vec::new(),
    }
}

pub(super) fn meta_of(info: &ObjectInfo, location: &Path) -> ObjectMeta {
    ObjectMeta {
        location: location.clone(),
        last_modified: info.last_modified.unwrap_or(UNIX_EPOCH).into(),
        size: info.size,
        e_tag: info.etag.clone(),
        version: info.version_id.clone(),
    }
}

/// What a reply says of an object, with its attributes as headers.
pub(super) fn info_with_headers(result: &GetResult) -> ObjectInfo {
    let mut info = info_of(&result.meta);
    for (attribute, value) in &result.attributes {
        let name = match attribute {
            Attribute::Metadata(name) => Some(format!("{METADATA_PREFIX}{name}")),
            _ => HEADERS.iter().find(|(known, _)| known == attribute).map(|&(_, name)| name.to_owned()),
        };
        info.headers.extend(name.map(|name| (name, value.as_bytes().to_vec())));
    }
    // The map has no order, and a revalidation must not look like a change.
    info.headers.sort_unstable();
    info
}

pub(super) fn attributes_of(info: &ObjectInfo) -> Attributes {
    let attribute = |name: &str| match name.strip_prefix(METADATA_PREFIX) {
        Some(name) => Some(Attribute::Metadata(name.to_owned().into())),
        None => HEADERS.iter().find(|&&(_, known)| known == name).map(|(attribute, _)| attribute.clone()),
    };
    (info.headers.iter())
        .filter_map(|(name, value)| Some((attribute(name)?, String::from_utf8_lossy(value).into_owned())))
        .collect()
}

impl ListingItem for ObjectMeta {
    fn objects(&self) -> Vec<(Arc<str>, ObjectInfo)> {
        vec![(self.location.as_ref().into(), info_of(self))]
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.location.as_ref().len() + info_of(self).heap_bytes()
    }
}

/// A [`ListResult`] that can be cloned.
#[derive(Clone, Default)]
pub(super) struct Level {
    pub folders: Vec<Path>,
    pub objects: Vec<ObjectMeta>,
}

impl From<ListResult> for Level {
    fn from(result: ListResult) -> Self {
        Self { folders: result.common_prefixes, objects: result.objects }
    }
}

impl ListingItem for Level {
    const SPANS_PAGES: bool = true;

    fn objects(&self) -> Vec<(Arc<str>, ObjectInfo)> {
        self.objects.iter().flat_map(ObjectMeta::objects).collect()
    }

    fn size(&self) -> usize {
        let folders: usize =
            self.folders.iter().map(|folder| size_of::<Path>() + folder.as_ref().len()).sum();
        folders + self.objects.iter().map(ListingItem::size).sum::<usize>()
    }
}

pub(super) fn byte_range(range: &GetRange) -> ByteRange {
    match *range {
        GetRange::Bounded(ref range) => ByteRange::Bounded(range.clone()),
        GetRange::Offset(start) => ByteRange::From(start),
        GetRange::Suffix(length) => ByteRange::Suffix(length),
    }
}

pub(super) fn get_range(range: ByteRange) -> GetRange {
    match range {
        ByteRange::Bounded(range) => GetRange::Bounded(range),
        ByteRange::From(start) => GetRange::Offset(start),
        ByteRange::Suffix(length) => GetRange::Suffix(length),
    }
}

/// Finds the cause whose message begins with `start`, and returns the rest of that message.
/// object_store's error types are private. Only the start is matched, since a key or a reply could fake the rest.
pub(super) fn says(error: &object_store::Error, start: &str) -> Option<String> {
    causes(error).find_map(|cause| cause.to_string().strip_prefix(start).map(str::to_owned))
}

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(error.source(), |&cause| cause.source())
}

/// The HTTP status behind an error.
pub(super) fn status_of(error: &object_store::Error) -> Option<u16> {
    match says(error, "Server returned non-2xx status code: ") {
        Some(rest) => rest.get(..3)?.parse().ok(),
        // S3's answer in the wrong region.
        None => says(error, "Received redirect without LOCATION").map(|_| 301),
    }
}

fn kind_of(error: &object_store::Error) -> ErrorKind {
    use object_store::Error::*;
    match error {
        NotFound { .. } => ErrorKind::NotFound,
        PermissionDenied { .. } | Unauthenticated { .. } => ErrorKind::PermissionDenied,
        Precondition { .. } => ErrorKind::VersionChanged,
        NotSupported { .. } | NotImplemented { .. } => ErrorKind::Unsupported,
        Generic { .. } if is_refused_file(error) => ErrorKind::PermissionDenied,
        // A request for the rest of a broken body fails with its own error, wrapped in this one.
        Generic { source, .. } => match (source.downcast_ref(), status_of(error)) {
            (Some(NotSupported { .. }), _) => ErrorKind::Unavailable,
            (Some(inner), _) => kind_of(inner),
            (_, Some(401 | 403)) => ErrorKind::PermissionDenied,
            (_, Some(405 | 501)) => ErrorKind::Unsupported,
            (_, Some(416)) => ErrorKind::InvalidRange,
            (_, None | Some(408 | 429 | 500..)) => ErrorKind::Unavailable,
            (_, Some(_)) => ErrorKind::Origin,
        },
        _ => ErrorKind::Origin,
    }
}

/// The error of an `object_store`, with its kind.
pub(crate) fn from_store(error: object_store::Error) -> Error {
    let is_throttling = matches!(status_of(&error), Some(429 | 503));
    Error::new(kind_of(&error), error.to_string()).with_throttling(is_throttling).with_source(error)
}

/// The variant that the inner store would have given, so that callers can go on matching it.
pub(super) fn into_store(error: Error, location: &Path) -> object_store::Error {
    use object_store::Error::*;
    let cause = error.source().and_then(|source| source.downcast_ref());
    let unauthenticated = matches!(cause, Some(Unauthenticated { .. }));
    let kind = error.kind();
    let path = location.to_string();
    let source = Box::new(error);
    match kind {
        ErrorKind::NotFound => NotFound { path, source },
        ErrorKind::PermissionDenied if unauthenticated => Unauthenticated { path, source },
        ErrorKind::PermissionDenied => PermissionDenied { path, source },
        ErrorKind::VersionChanged => Precondition { path, source },
        ErrorKind::Unsupported => NotSupported { source },
        _ => Generic { store: "CachedStore", source },
    }
}

/// A local file's refusal comes as a generic error, but must not be taken for an outage.
fn is_refused_file(error: &object_store::Error) -> bool {
    causes(error)
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
        .any(|cause| cause.kind() == std::io::ErrorKind::PermissionDenied)
}

#[test]
fn a_status_in_the_name_of_a_file_is_no_status() {
    let source = "Unable to open file /lake/Server returned non-2xx status code: 403: I/O error".into();
    let error = object_store::Error::Generic { store: "LocalFileSystem", source };
    assert_eq!(from_store(error).kind(), ErrorKind::Unavailable);
}
