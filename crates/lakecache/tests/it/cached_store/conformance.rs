//! object_store's own suite.

use lakecache::{Cache, Settings};
use object_store::integration::*;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::{Error, ObjectStore};

use super::{CachedStore, object_store};

async fn passes(settings: Settings, inner: impl ObjectStore, supports_update: bool) {
    let cache = Cache::new(settings).unwrap();
    cache.ready().await;
    let store = &CachedStore::new(&cache, "suite", inner);
    put_get_delete_list(store).await;
    get_opts(store).await;
    list_uses_directories_correctly(store).await;
    list_with_delimiter(store).await;
    list_with_offset_exclusivity(store).await;
    rename_and_copy(store).await;
    copy_if_not_exists(store).await;
    copy_rename_nonexistent_object(store).await;
    stream_get(store).await;
    put_opts(store, supports_update).await;
    put_get_attributes(store).await;
    multipart_out_of_order(store).await;
    assert!(matches!(get_nonexistent_object(store, None).await, Err(Error::NotFound { .. })));
    cache.close().await;
}

#[tokio::test]
async fn with_the_default_settings() {
    passes(Settings::default(), InMemory::new(), true).await;
}

#[tokio::test]
async fn with_4k_blocks() {
    passes(super::settings(), InMemory::new(), true).await;
}

#[tokio::test]
async fn with_the_cache_turned_off() {
    passes(Settings::default().with("datacache_enable", "false").unwrap(), InMemory::new(), true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn from_disk_alone_over_local_files() {
    let files = tempfile::tempdir().unwrap();
    let disk = tempfile::tempdir().unwrap();
    let settings =
        Settings::default().with_directories([disk.path()]).with("datacache_disk_size", "256M").unwrap();
    let settings = settings.with("disable_storage_page_cache", "true").unwrap();
    passes(settings, LocalFileSystem::new_with_prefix(files.path()).unwrap(), false).await;
}
