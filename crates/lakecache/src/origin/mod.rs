//! The origin is where objects really live. All requests to it go through [`OriginClient`].

mod client;
mod health;
mod retry;

use std::fmt;
use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

pub(crate) use self::client::OriginClient;
pub(crate) use self::retry::Backoff;
use crate::{ByteRange, ObjectInfo, Result};

/// A source of objects. It makes one attempt at each call: the cache adds time-outs, retries what
/// fails as [`Unavailable`](crate::ErrorKind::Unavailable), and checks every reply's version itself.
#[async_trait]
pub trait Origin: fmt::Debug + Send + Sync + 'static {
    /// Reads a range, or without one the whole object. A failed `if_match` is
    /// [`VersionChanged`](crate::ErrorKind::VersionChanged), and a range that selects nothing
    /// [`InvalidRange`](crate::ErrorKind::InvalidRange).
    async fn get(&self, request: OriginRequest<'_>) -> Result<OriginReply>;

    /// Describes the object, or one version of it.
    async fn head(&self, key: &str, version_id: Option<&str>) -> Result<ObjectInfo>;

    /// Every object whose raw key starts with `prefix`.
    fn list(&self, prefix: &str) -> BoxStream<'static, Result<(String, ObjectInfo)>>;

    /// The rest of such a listing, after the key `_after`. `None` unless listings are in the order of their keys.
    fn list_after(
        &self,
        _prefix: &str,
        _after: &str,
    ) -> Option<BoxStream<'static, Result<(String, ObjectInfo)>>> {
        None
    }

    /// Whether the objects are on this machine, where a write can take less time than a read.
    /// Scans are then not inferred from pauses, and every read is checked.
    fn is_local(&self) -> bool {
        false
    }
}

/// One read of the origin.
#[derive(Debug, Clone)]
pub struct OriginRequest<'a> {
    /// The raw key.
    pub key: &'a str,
    /// Without one, the whole object.
    pub range: Option<ByteRange>,
    /// An ETag as the origin wrote it.
    pub if_match: Option<&'a str>,
    /// Without one, the current version.
    pub version_id: Option<&'a str>,
}

/// The origin's answer to a read.
pub struct OriginReply {
    /// The whole object, whatever the range.
    pub info: ObjectInfo,
    /// What `body` really holds: the whole object, if the origin ignored the range.
    pub range: Range<u64>,
    /// The bytes of `range`, in pieces of any size.
    pub body: BoxStream<'static, Result<Bytes>>,
}
