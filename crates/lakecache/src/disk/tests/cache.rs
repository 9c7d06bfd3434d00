//! A faulty disk under a whole cache: readers get their bytes, and the counters say how.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use super::rig::*;
use crate::{Cache, CachedStore, Counter, Object, Operation, ReadOptions, WarmOptions};

const SIZE: u64 = 2 * MIB;

/// An object that is on disk and nowhere else in the cache.
async fn stored(rig: &Rig) -> (Cache, Object, Bytes) {
    let settings = rig.settings.clone().with("datacache_disk_path", rig.path().to_str().unwrap()).unwrap();
    let settings = settings.with("disable_storage_page_cache", "true").unwrap();
    let cache = Cache::builder(settings).disk_fault(Arc::clone(&rig.script) as _).build().unwrap();
    let origin = InMemory::new();
    let data = rig.blob("a", SIZE).data;
    origin.put(&"a".into(), data.clone().into()).await.unwrap();
    let store = CachedStore::new(&cache, "lake", origin);
    store.warm("", WarmOptions::default()).await.unwrap();
    cache.flush().await;
    let object = store.open(&"a".into()).await.unwrap();
    (cache, object, data)
}

#[tokio::test]
async fn reads_of_a_stuck_disk_go_to_the_origin_and_are_not_stored_again() {
    let rig = Rig::new(1, "disk_size=8M");
    let (cache, object, data) = stored(&rig).await;
    rig.script.hang(Operation::Read);
    let read = object.read(0..SIZE).await;
    rig.script.heal();
    assert!(read.unwrap() == data);
    cache.flush().await;
    let stats = cache.stats();
    assert_eq!((stats[Counter::DataCacheSkipReadBytes], stats[Counter::RemoteReadBytes]), (SIZE, SIZE));
    assert_eq!((stats[Counter::DataCacheWriteBytes], stats[Counter::DiskReadFailures]), (SIZE, 0));
}

#[tokio::test]
async fn without_the_adaptor_a_disk_that_fails_or_hangs_is_a_counted_miss() {
    for verdict in [|| Verdict::Fail(libc::EIO), || Verdict::Hang] {
        let rig = Rig::new(1, "disk_size=8M");
        let (cache, object, data) = stored(&rig).await;
        rig.script.set(move |_, _| verdict());
        *rig.script.timeout.lock() = Some(Duration::from_millis(200));
        let read = object.with_options(ReadOptions::default().with_io_adaptor(false)).read(0..SIZE).await;
        let healthy = cache.disks()[0].healthy;
        rig.script.heal();
        assert!(read.unwrap() == data && !healthy);
        assert!(cache.stats()[Counter::DiskReadFailures] > 0);
    }
}
