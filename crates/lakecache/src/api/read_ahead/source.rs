//! Where a read-ahead cache gets its bytes: our cache, a plain `ObjectStore`, or the caller's own source.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::{ObjectMeta, ObjectStore};

use crate::budget::Demand;
use crate::counters::{Counters, Tally};
use crate::fetch::Download;
use crate::origin::OriginClient;
use crate::version::Version;
use crate::{Body, Object, ObjectInfo, ObjectStoreOrigin, ReadOptions, Result, Settings};

/// One version of one file, read by ranges.
pub trait RangeSource: Send + Sync + 'static {
    /// The file's size, if it is known.
    fn size(&self) -> Option<u64>;

    /// The bytes of `range`, in order and in pieces of any size. It must fail rather than give another
    /// version's.
    fn read(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes>>;

    /// Claims memory for a range until the result is dropped. It never waits.
    fn reserve(&self, _bytes: u64) -> Option<Box<dyn Send + Sync>> {
        Some(Box::new(()))
    }

    /// Whether bytes that nobody wants, from `offset` on, are worth reading to save a request.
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
        Some(Box::new(self.path().budget.try_reserve(bytes, Demand::Prefetch)?))
    }

    /// A peer may have the ranges on both sides but not the hole, which would send the read to the origin.
    fn reads_hole(&self, offset: u64) -> bool {
        let peers = self.path().fetcher.peer_client(&self.context.origin, self.options());
        !peers.is_some_and(|peers| peers.asks_peers(self.key(), offset))
    }
}

/// One version of an object in any [`ObjectStore`], with no cache between.
#[derive(Clone)]
pub struct ObjectStoreSource {
    origin: Arc<OriginClient>,
    version: Arc<Version>,
}

impl ObjectStoreSource {
    /// Pins the version that `meta`, from a `head` or a listing, describes. After an overwrite, reads fail
    /// as [`VersionChanged`](crate::ErrorKind::VersionChanged), unless the store keeps old versions and `meta` names one.
    pub fn new(store: Arc<dyn ObjectStore>, meta: ObjectMeta) -> Self {
        let settings = Settings::default();
        let block_size = settings.datacache_block_size();
        let name = store.to_string();
        let tally = Tally { node: Arc::new(Counters::new(1)), scope: None };
        let origin = Arc::new(ObjectStoreOrigin::new(store));
        let origin = OriginClient::new(&name, origin, Arc::new(ArcSwap::from_pointee(settings)), tally);
        let version =
            Version::new(origin.name_of(meta.location.as_ref()), ObjectInfo::from_meta(&meta), block_size);
        Self { origin: Arc::new(origin), version: Arc::new(version) }
    }
}

impl RangeSource for ObjectStoreSource {
    fn size(&self) -> Option<u64> {
        Some(self.version.info.size)
    }

    fn read(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes>> {
        if let Err(error) = self.version.check_range(&range) {
            return Body::failed(error).boxed();
        }
        let download =
            Download::of(&self.origin, self.version.clone(), self.version.info.version_id.as_deref(), range);
        // The store has its own retries.
        Body::direct(download.without_retries(), false).boxed()
    }
}

impl fmt::Debug for ObjectStoreSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ObjectStoreSource").field(&self.version.name).finish()
    }
}
