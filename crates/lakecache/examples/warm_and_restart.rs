//! Loads a table into a cache directory, restarts the cache, and reads the table from the disk.
//!
//! `cargo run -p lakecache --example warm_and_restart`

use std::sync::Arc;

use lakecache::object_store::{ObjectStoreExt, memory::InMemory};
use lakecache::{Cache, CachedStore, Counter, Settings, WarmOptions};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let origin = Arc::new(InMemory::new());
    for day in 1..=7 {
        origin.put(&format!("sales/day={day}/part-0").into(), vec![day; 1 << 20].into()).await?;
    }
    let directory = tempfile::tempdir()?;
    let settings =
        Settings::default().with("datacache_disk_size", "64M")?.with_directories([directory.path()]);

    let cache = Cache::new(settings.clone())?;
    let warmed =
        CachedStore::new(&cache, "lake", origin.clone()).warm("sales/", WarmOptions::default()).await?;
    println!("warmed {} bytes", warmed.fetched_bytes);
    cache.close().await;

    // The store's name finds its blocks again.
    let cache = Cache::new(settings)?;
    cache.ready().await;
    let store = CachedStore::new(&cache, "lake", origin);
    store.get(&"sales/day=3/part-0".into()).await?.bytes().await?;
    println!("after a restart, {} bytes came from the disk", store.stats()[Counter::DataCacheReadDiskBytes]);
    cache.close().await;
    Ok(())
}
