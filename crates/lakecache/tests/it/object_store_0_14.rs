//! The adapter's tests, on object_store 0.14.

#[allow(clippy::duplicate_mod, reason = "each line of object_store gets the same tests")]
#[path = "cached_store/mod.rs"]
mod cached_store;

use lakecache::object_store_0_14::{CachedStore, object_store};
use lakecache::{Cache, Counter, Settings};

#[tokio::test]
async fn both_lines_share_one_cache() {
    use lakecache::object_store::ObjectStoreExt as _;
    use object_store::ObjectStoreExt as _;

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a"), "hello").unwrap();
    let cache = Cache::new(Settings::default().with("metadata_ttl_seconds", "3600").unwrap()).unwrap();
    let older = lakecache::object_store::local::LocalFileSystem::new_with_prefix(folder.path()).unwrap();
    let older = lakecache::CachedStore::new(&cache, "lake", older);
    let newer = object_store::local::LocalFileSystem::new_with_prefix(folder.path()).unwrap();
    let newer = CachedStore::new(&cache, "lake", newer);

    assert_eq!(older.get_range(&"a".into(), 0..5).await.unwrap(), "hello");
    assert_eq!(newer.get_range(&"a".into(), 0..5).await.unwrap(), "hello");
    assert_eq!(cache.stats()[Counter::OriginBytes], 5);
    newer.put(&"a".into(), "again".into()).await.unwrap();
    assert_eq!(older.get_range(&"a".into(), 0..5).await.unwrap(), "again");
}
