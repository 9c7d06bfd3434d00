//! The adapter for object_store 0.13, which the crate's root exports.

#[path = "cached_store/mod.rs"]
mod cached_store;

use std::ops::Range;

use ::object_store;
use object_store::path::Path;
use object_store::{Attributes, GetResult, GetResultPayload, ListResult, ObjectMeta};

pub use cached_store::{CachedStore, ObjectStoreOrigin, ObjectStoreSource};

use crate::{Error, ObjectInfo};

impl ObjectInfo {
    /// What an `object_store` listing or reply says of an object.
    pub fn from_meta(meta: &ObjectMeta) -> Self {
        cached_store::convert::info_of(meta)
    }
}

impl Error {
    /// The error of an `object_store`, with its kind.
    pub fn from_store(error: object_store::Error) -> Self {
        cached_store::convert::from_store(error)
    }
}

fn get_result(
    payload: GetResultPayload,
    meta: ObjectMeta,
    range: Range<u64>,
    attributes: Attributes,
) -> GetResult {
    GetResult { payload, meta, range, attributes }
}

fn list_result(common_prefixes: Vec<Path>, objects: Vec<ObjectMeta>) -> ListResult {
    ListResult { common_prefixes, objects }
}
