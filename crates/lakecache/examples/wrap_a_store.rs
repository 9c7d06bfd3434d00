//! Reads an object from a slow store three times, and shows that only the first read fetches it.
//! The others still wait for a check of its version, unless `immutable_paths` or `metadata_ttl_seconds` is set.
//!
//! `cargo run -p lakecache --example wrap_a_store`

use std::time::{Duration, Instant};

use lakecache::object_store::throttle::{ThrottleConfig, ThrottledStore};
use lakecache::object_store::{ObjectStoreExt, memory::InMemory, path::Path};
use lakecache::{Cache, CachedStore, Counter, ReadOptions, Settings};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // This stands in for S3. Any other `ObjectStore` works the same.
    let latency = ThrottleConfig { wait_get_per_call: Duration::from_millis(30), ..Default::default() };
    let origin = ThrottledStore::new(InMemory::new(), latency);
    let path = Path::from("sales/part-0.csv");
    origin.put(&path, "day,amount\n".repeat(100_000).into()).await?;

    let cache = Cache::new(Settings::default().with("datacache_mem_size", "64M")?)?;
    let store = CachedStore::new(&cache, "lake", origin);
    for number in 1..=3 {
        // A scoped handle has counters of its own.
        let query = store.scoped(ReadOptions::default());
        let start = Instant::now();
        let bytes = query.get(&path).await?.bytes().await?;
        let fetched = query.stats()[Counter::OriginBytes];
        println!(
            "read {number}: {} bytes in {:.1?}, {fetched} from the origin",
            bytes.len(),
            start.elapsed()
        );
    }
    Ok(())
}
