//! Between object_store's descriptions, ranges and errors, and ours.

use std::error::Error as _;
use std::time::UNIX_EPOCH;

use object_store::path::Path;
use object_store::{Attribute, Attributes, GetRange, ObjectMeta};

use crate::{ByteRange, Error, ErrorKind, ObjectInfo};

const METADATA_PREFIX: &str = "x-amz-meta-";
const HEADERS: [(Attribute, &str); 6] = [
    (Attribute::CacheControl, "cache-control"),
    (Attribute::ContentDisposition, "content-disposition"),
    (Attribute::ContentEncoding, "content-encoding"),
    (Attribute::ContentLanguage, "content-language"),
    (Attribute::ContentType, "content-type"),
    (Attribute::StorageClass, "x-amz-storage-class"),
];

impl ObjectInfo {
    #[doc(hidden)]
    pub fn from_meta(meta: &ObjectMeta) -> Self {
        Self {
            size: meta.size,
            etag: meta.e_tag.clone(),
            version_id: meta.version.clone(),
            // The epoch is object_store's word for an unknown time, which must not identify a version.
            last_modified: Some(meta.last_modified.into()).filter(|&time| time != UNIX_EPOCH),
            headers: Vec::new(),
        }
    }

    pub(super) fn to_meta(&self, location: &Path) -> ObjectMeta {
        ObjectMeta {
            location: location.clone(),
            last_modified: self.last_modified.unwrap_or(UNIX_EPOCH).into(),
            size: self.size,
            e_tag: self.etag.clone(),
            version: self.version_id.clone(),
        }
    }

    pub(super) fn with_attributes(mut self, attributes: &Attributes) -> Self {
        for (attribute, value) in attributes {
            let name = match attribute {
                Attribute::Metadata(name) => Some(format!("{METADATA_PREFIX}{name}")),
                _ => HEADERS.iter().find(|(known, _)| known == attribute).map(|&(_, name)| name.to_owned()),
            };
            self.headers.extend(name.map(|name| (name, value.as_bytes().to_vec())));
        }
        // The map has no order, and a revalidation must not look like a change.
        self.headers.sort_unstable();
        self
    }

    pub(super) fn to_attributes(&self) -> Attributes {
        let attribute = |name: &str| match name.strip_prefix(METADATA_PREFIX) {
            Some(name) => Some(Attribute::Metadata(name.to_owned().into())),
            None => HEADERS.iter().find(|&&(_, known)| known == name).map(|(attribute, _)| attribute.clone()),
        };
        (self.headers.iter())
            .filter_map(|(name, value)| Some((attribute(name)?, String::from_utf8_lossy(value).into_owned())))
            .collect()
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

/// The HTTP status behind an error. object_store keeps the type that holds it private, but prints it.
pub(super) fn status_of(error: &object_store::Error) -> Option<u16> {
    error.to_string().split_once("non-2xx status code: ")?.1.get(..3)?.parse().ok()
}

impl Error {
    #[doc(hidden)]
    pub fn from_store(error: object_store::Error) -> Self {
        use object_store::Error::*;
        let kind = match &error {
            NotFound { .. } => ErrorKind::NotFound,
            PermissionDenied { .. } | Unauthenticated { .. } => ErrorKind::PermissionDenied,
            Precondition { .. } => ErrorKind::VersionChanged,
            NotSupported { .. } | NotImplemented { .. } => ErrorKind::Unsupported,
            Generic { .. } if is_refused_file(&error) => ErrorKind::PermissionDenied,
            Generic { .. } => match status_of(&error) {
                Some(401 | 403) => ErrorKind::PermissionDenied,
                Some(405 | 501) => ErrorKind::Unsupported,
                Some(416) => ErrorKind::InvalidRange,
                None | Some(408 | 429 | 500..) => ErrorKind::Unavailable,
                Some(_) => ErrorKind::Origin,
            },
            _ => ErrorKind::Origin,
        };
        Self::new(kind, error.to_string()).with_source(error)
    }

    /// The variant that the inner store would have given, so that callers can go on matching it.
    pub(super) fn into_store(self, location: &Path) -> object_store::Error {
        use object_store::Error::*;
        let cause = self.source().and_then(|source| source.downcast_ref());
        let unauthenticated = matches!(cause, Some(Unauthenticated { .. }));
        let (kind, path, source) = (self.kind(), location.to_string(), Box::new(self));
        match kind {
            ErrorKind::NotFound => NotFound { path, source },
            ErrorKind::PermissionDenied if unauthenticated => Unauthenticated { path, source },
            ErrorKind::PermissionDenied => PermissionDenied { path, source },
            ErrorKind::VersionChanged => Precondition { path, source },
            ErrorKind::Unsupported => NotSupported { source },
            _ => Generic { store: "CachedStore", source },
        }
    }
}

/// A local file's refusal comes as a generic error, but must not be taken for an outage.
fn is_refused_file(error: &object_store::Error) -> bool {
    std::iter::successors(error.source(), |&cause| cause.source())
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
        .any(|cause| cause.kind() == std::io::ErrorKind::PermissionDenied)
}
