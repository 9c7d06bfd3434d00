//! The cache itself, over an in-process origin. Tests without a disk run on a paused clock.

mod contents;
mod eviction;
mod faults;
mod flow;
mod model;
mod origin;
mod peers;
mod prefixes;
mod reads;
mod scans;
mod slow_origin;
mod tables;
mod versions;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use lakecache::{ByteRange, Cache, Counter, Get, Result, Settings, Store};

use self::origin::MockOrigin;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const BLOCK: u64 = 256 * KIB;

const DISK_ONLY: (&str, &str) = ("disable_storage_page_cache", "true");
const SYNC_FILL: (&str, &str) = ("enable_datacache_async_populate_mode", "false");
const LONG_TTL: (&str, &str) = ("metadata_ttl_seconds", "3600");

/// A cache in front of one store, `s3://lake`.
#[derive(Clone)]
struct Rig {
    origin: Arc<MockOrigin>,
    cache: Cache,
    store: Store,
}

impl Rig {
    fn new(settings: &[(&str, &str)]) -> Self {
        Self::over(Arc::default(), settings)
    }

    fn over(origin: Arc<MockOrigin>, changes: &[(&str, &str)]) -> Self {
        let mut settings = Settings::default();
        for (name, value) in
            [("datacache_mem_size", "64M"), ("enable_prefetch", "false"), ("metadata_ttl_seconds", "10")]
                .iter()
                .chain(changes)
        {
            settings.set(name, value).unwrap();
        }
        let cache = Cache::new(settings).unwrap();
        Self { store: cache.store("s3://lake", origin.clone()), origin, cache }
    }

    async fn on_disk(origin: Arc<MockOrigin>, directory: &Path, changes: &[(&str, &str)]) -> Self {
        let base =
            [("datacache_disk_path", directory.to_str().unwrap()), ("datacache_disk_size", "64M"), LONG_TTL];
        let rig = Self::over(origin, &[&base[..], changes].concat());
        rig.cache.ready().await;
        rig
    }

    async fn restart(self, directory: &Path, changes: &[(&str, &str)]) -> Self {
        self.cache.close().await;
        self.origin.take_log();
        Self::on_disk(self.origin, directory, changes).await
    }

    async fn get(&self, key: &str, range: Option<ByteRange>) -> Result<Bytes> {
        self.store.get(key, Get { range, ..Get::default() }).await?.body.bytes().await
    }

    async fn whole(&self, key: &str) -> Bytes {
        self.get(key, None).await.unwrap()
    }

    async fn read(&self, key: &str, range: Range<u64>) -> Bytes {
        self.get(key, Some(range.into())).await.unwrap()
    }

    /// The requests since the last call, once they have all ended.
    async fn requests(&self) -> Vec<String> {
        self.cache.flush().await;
        self.origin.take_log()
    }

    fn counter(&self, counter: Counter) -> u64 {
        self.cache.stats()[counter]
    }
}

fn part(data: &Bytes, range: Range<u64>) -> Bytes {
    data.slice(range.start as usize..range.end as usize)
}

/// How the log shows a fetch of these blocks.
fn blocks(range: Range<u64>) -> String {
    format!("GET {:?}", range.start * BLOCK..range.end * BLOCK)
}
