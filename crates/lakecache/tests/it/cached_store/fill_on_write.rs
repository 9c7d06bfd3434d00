//! What is written through the store is cached.

use lakecache::{Counter, PopulateMode, ReadOptions};
use object_store::{Attribute, Attributes, PutMode, PutOptions};
use tempfile::TempDir;

use super::{object_store, *};

const MIB: u64 = 1 << 20;

struct Rig {
    cache: Cache,
    store: CachedStore,
    inner: Arc<Inner>,
    _directory: TempDir,
}

impl Rig {
    async fn new(has_disk: bool, changes: &[(&str, &str)]) -> Self {
        let directory = TempDir::new().unwrap();
        let settings = [("datacache_block_size", "64K"), ("datacache_disk_size", "64M")]
            .iter()
            .chain(changes)
            .fold(settings(), |all, (name, value)| all.with(name, value).unwrap());
        let cache = Cache::new(settings.with_directories(has_disk.then(|| directory.path()))).unwrap();
        cache.ready().await;
        let inner = Inner::new();
        Self { store: CachedStore::new(&cache, "lake", inner.clone()), cache, inner, _directory: directory }
    }

    /// Whether a read of the object, which must give `expected`, fetched nothing.
    async fn is_cached(&self, key: &str, expected: &[u8]) -> bool {
        self.cache.flush().await;
        let before = self.cache.stats()[Counter::OriginBytes];
        assert!(read(&self.store, key).await.unwrap() == expected);
        self.cache.stats()[Counter::OriginBytes] == before
    }
}

#[tokio::test]
async fn a_put_is_read_from_the_cache_at_once_with_the_origins_headers() {
    for has_disk in [false, true] {
        let Rig { store, inner, _directory, .. } = Rig::new(has_disk, &[]).await;
        let attributes = Attributes::from_iter([(Attribute::ContentType, "text/csv")]);
        store.put_opts(&"a".into(), "a,b".into(), attributes.clone().into()).await.unwrap();
        let result = store.get(&"a".into()).await.unwrap();
        assert_eq!(result.attributes, attributes);
        assert_eq!(result.meta, inner.objects.head(&"a".into()).await.unwrap());
        assert_eq!(result.bytes().await.unwrap(), "a,b");
        assert_eq!(inner.take_reads(), ["HEAD"]);
    }
}

#[tokio::test]
async fn parts_of_any_length_are_cut_into_blocks() {
    for has_disk in [false, true] {
        let rig = Rig::new(has_disk, &[]).await;
        let data = write(&rig.inner, "source", 1, 20 * MIB).await;
        let mut upload = rig.store.put_multipart(&"a".into()).await.unwrap();
        for ends in [0, 0, 1, 65_536, 200_001, 9 << 20, data.len()].windows(2) {
            upload.put_part(data.slice(ends[0]..ends[1]).into()).await.unwrap();
        }
        upload.complete().await.unwrap();
        rig.cache.flush().await;
        assert_eq!(rig.cache.stats()[Counter::MemUsedBytes] < MIB, has_disk);
        assert!(rig.is_cached("a", &data).await);
    }
}

#[tokio::test]
async fn a_refused_aborted_or_dropped_write_leaves_nothing() {
    let Rig { cache, store, inner, _directory } = Rig::new(true, &[]).await;
    let data = write(&inner, "a", 1, MIB).await;
    store.put_opts(&"a".into(), data.clone().into(), PutMode::Create.into()).await.unwrap_err();
    let mut uploads = Vec::new();
    for _ in 0..3 {
        let mut upload = store.put_multipart(&"a".into()).await.unwrap();
        upload.put_part(data.clone().into()).await.unwrap();
        uploads.push(upload);
    }
    assert!(cache.stats()[Counter::MemUsedBytes] >= 3 * MIB);
    uploads.pop();
    uploads[0].abort().await.unwrap();
    drop(uploads[1].put_part("never awaited".into()));
    uploads[1].complete().await.unwrap();
    inner.quirks.lock().loses_put_replies = true;
    store.put(&"a".into(), data.into()).await.unwrap_err();
    cache.flush().await;
    assert!(cache.stats()[Counter::MemUsedBytes] < MIB / 4);
    assert_eq!(cache.stats()[Counter::DataCacheWriteBytes], 0);
}

#[tokio::test]
async fn settings_options_and_attributes_keep_a_write_out() {
    for change in
        [("enable_fill_on_write", "false"), ("populate_datacache_mode", "never"), ("exclude_paths", "lake/a")]
    {
        let rig = Rig::new(false, &[change]).await;
        write(&rig.store, "a", 1, 100).await;
        assert_eq!(rig.cache.stats()[Counter::DataCacheWriteBytes], 0, "{change:?}");
    }
    let rig = Rig::new(false, &[]).await;
    write(&rig.store.scoped(ReadOptions::default().with_populate_mode(PopulateMode::Never)), "a", 1, 100)
        .await;
    for attribute in [(Attribute::ContentEncoding, "gzip"), (Attribute::StorageClass, "DEEP_ARCHIVE")] {
        let options = PutOptions::from(Attributes::from_iter([attribute]));
        rig.store.put_opts(&"a".into(), "text".into(), options).await.unwrap();
    }
    assert_eq!(rig.cache.stats()[Counter::DataCacheWriteBytes], 0);
}

#[tokio::test]
async fn a_write_past_the_limit_is_a_counted_skip() {
    let rig = Rig::new(true, &[("datacache_mem_size", "4M")]).await;
    let data = write(&rig.store, "a", 1, 3 * MIB).await;
    assert_eq!(rig.cache.stats()[Counter::DataCacheSkipWriteBytes], 3 * MIB);
    assert!(!rig.is_cached("a", &data).await);
}

#[tokio::test]
async fn a_bulk_load_does_not_push_out_what_is_read() {
    for has_disk in [false, true] {
        let rig = Rig::new(has_disk, &[("datacache_mem_size", "4M"), ("datacache_disk_size", "8M")]).await;
        let hot = write(&rig.inner, "hot", 0, MIB).await;
        for _ in 0..3 {
            rig.is_cached("hot", &hot).await;
        }
        for number in 1..40 {
            write(&rig.store, &format!("load/{number}"), number, MIB / 2).await;
            rig.cache.flush().await;
        }
        if has_disk {
            assert!(rig.cache.stats()[Counter::DataCacheWriteBytes] > 20 * MIB);
            rig.cache.set("datacache_mem_size", "0").unwrap();
        }
        assert!(rig.is_cached("hot", &hot).await);
    }
}

#[tokio::test]
async fn an_eviction_stops_a_fill_that_is_running() {
    let rig = Rig::new(true, &[]).await;
    write(&rig.store, "a", 1, 20 * MIB).await;
    rig.store.evict("a").await.unwrap();
    rig.cache.flush().await;
    assert_eq!(rig.store.evict("a").await.unwrap().bytes, 0);
}

#[tokio::test]
async fn an_etag_that_comes_back_with_other_bytes_does_not_serve_the_old_ones() {
    let rig = Rig::new(true, &[]).await;
    rig.inner.quirks.lock().has_one_etag = true;
    write(&rig.store, "a", 1, 100_000).await;
    let new = write(&rig.store, "a", 2, 100_000).await;
    assert!(rig.is_cached("a", &new).await);
}
