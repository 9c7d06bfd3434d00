//! Where a read-ahead cache gets its bytes: our cache, a plain `ObjectStore`, or the caller's own source.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use object_store::{GetOptions, ObjectMeta, ObjectStore};

use crate::peers::Sharing;
use crate::{Error, ErrorKind, Object, ReadOptions, Result};

/// One version of one file, read by ranges.
pub trait RangeSource: Send + Sync + 'static {
    /// The file's size, if it is known.
    fn size(&self) -> Option<u64>;

    /// The bytes of `range`, in order and in pieces of any size. It must fail rather than give another
    /// version's.
    fn read(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes>>;

    /// Claims memory for a range until the result is dropped. It never waits.
    #[doc(hidden)]
    fn reserve(&self, _bytes: u64) -> Option<Box<dyn Send + Sync>> {
        Some(Box::new(()))
    }

    /// Whether bytes that nobody wants, from `offset` on, are worth reading to save a request.
    #[doc(hidden)]
    fn reads_hole(&self, _offset: u64) -> bool {
        true
    }
}

/// Read-ahead over the cache draws on `max_inflight_bytes`.
impl RangeSource for Object {
    fn size(&self) -> Option<u64> {
        Some(Object::size(self))
    }

    fn read(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes>> {
        // Adjacent ranges would look like a sequential read, and bring bytes that are not in the plan.
        self.with_options(ReadOptions::default().with_prefetch(false)).stream(range).boxed()
    }

    fn reserve(&self, bytes: u64) -> Option<Box<dyn Send + Sync>> {
        Some(Box::new(self.store().cache().try_reserve(bytes)?))
    }

    /// A peer may hold both sides of a hole, and the hole alone would then send the read to the origin.
    fn reads_hole(&self, offset: u64) -> bool {
        !Sharing::of(self.store(), self.options())
            .is_some_and(|sharing| sharing.asks_peers(self.key(), offset))
    }
}

impl Object {
    /// Whether every block of `range` is in a tier. Unlike [`is_cached`](Self::is_cached), fetches do not count.
    #[doc(hidden)]
    pub fn is_stored(&self, range: Range<u64>) -> bool {
        self.version.blocks(&range).all(|number| self.shared().holds(self.version.block_key(number)))
    }
}

/// One version of an object in any [`ObjectStore`], with no cache between.
#[derive(Debug, Clone)]
pub struct ObjectStoreSource {
    store: Arc<dyn ObjectStore>,
    meta: Arc<ObjectMeta>,
}

impl ObjectStoreSource {
    /// Pins the version that `meta`, from a `head` or a listing, describes. After an overwrite, reads fail
    /// as [`ErrorKind::VersionChanged`], unless the store keeps old versions and `meta` names one.
    pub fn new(store: Arc<dyn ObjectStore>, meta: ObjectMeta) -> Self {
        Self { store, meta: Arc::new(meta) }
    }

    async fn get(self, range: Range<u64>) -> Result<BoxStream<'static, Result<Bytes>>> {
        let Self { store, meta } = self;
        let options = GetOptions {
            range: Some(range.into()),
            // A weak ETag never satisfies If-Match.
            if_match: meta.e_tag.clone().filter(|etag| !etag.starts_with("W/")),
            version: meta.version.clone(),
            ..GetOptions::default()
        };
        let reply = store.get_opts(&meta.location, options).await.map_err(|error| failure(&meta, error))?;
        // Some servers ignore If-Match.
        if !is_same_version(&meta, &reply.meta) {
            return Err(overwritten(&meta));
        }
        Ok(reply.into_stream().map_err(move |error| failure(&meta, error)).boxed())
    }
}

impl RangeSource for ObjectStoreSource {
    fn size(&self) -> Option<u64> {
        Some(self.meta.size)
    }

    fn read(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes>> {
        self.clone().get(range).try_flatten_stream().boxed()
    }
}

fn is_same_version(pinned: &ObjectMeta, found: &ObjectMeta) -> bool {
    // A listing and a GET may quote an ETag differently, and a GET gives whole seconds.
    let same_stamp = match (&pinned.e_tag, &found.e_tag) {
        (Some(pinned), Some(found)) => pinned.trim_matches('"') == found.trim_matches('"'),
        _ => pinned.last_modified.timestamp() == found.last_modified.timestamp(),
    };
    same_stamp && pinned.size == found.size
}

fn overwritten(meta: &ObjectMeta) -> Error {
    let message = format!("{} was overwritten since it was opened: open it again", meta.location);
    Error::new(ErrorKind::VersionChanged, message)
}

fn failure(meta: &ObjectMeta, error: object_store::Error) -> Error {
    use object_store::Error::{NotFound, PermissionDenied, Precondition, Unauthenticated};
    let kind = match error {
        Precondition { .. } => return overwritten(meta).with_source(error),
        NotFound { .. } => ErrorKind::NotFound,
        PermissionDenied { .. } | Unauthenticated { .. } => ErrorKind::PermissionDenied,
        _ => ErrorKind::Origin,
    };
    Error::new(kind, format!("cannot read {}: {error}", meta.location)).with_source(error)
}
