//! A plain [`ObjectStore`] as the source of a read-ahead cache.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::{ObjectMeta, ObjectStore};

use super::convert::info_of;
use super::object_store;
use super::origin::ObjectStoreOrigin;
use crate::counters::{Counters, Tally};
use crate::fetch::Download;
use crate::origin::OriginClient;
use crate::version::Version;
use crate::{Body, RangeSource, Result, Settings};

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
        let version = Version::new(origin.name_of(meta.location.as_ref()), info_of(&meta), block_size);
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
