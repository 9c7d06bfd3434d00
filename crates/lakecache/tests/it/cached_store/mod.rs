//! The parent module chooses the line of object_store, and its `CachedStore`.

mod conformance;
mod fill_on_write;
mod inner;
mod reads;
mod writes;

use std::sync::Arc;

use bytes::Bytes;
use lakecache::{Cache, Settings};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use rand::{RngCore, SeedableRng};

use super::{CachedStore, object_store};
use inner::Inner;

const BLOCK: u64 = 4096;

/// Small blocks, and versions that never expire during a test.
fn settings() -> Settings {
    let settings = [
        ("datacache_block_size", "4K"),
        ("datacache_mem_size", "64M"),
        ("metadata_ttl_seconds", "86400"),
        ("enable_prefetch", "false"),
    ];
    settings.into_iter().fold(Settings::default(), |all, (name, value)| all.with(name, value).unwrap())
}

fn cached() -> (CachedStore, Arc<Inner>) {
    let inner = Inner::new();
    (CachedStore::new(&Cache::new(settings()).unwrap(), "lake", inner.clone()), inner)
}

/// Writes seeded bytes, and returns them.
async fn write(store: &impl ObjectStore, key: &str, seed: u64, length: u64) -> Bytes {
    let mut data = vec![0; length as usize];
    rand::rngs::StdRng::seed_from_u64(seed).fill_bytes(&mut data);
    store.put(&key.into(), data.clone().into()).await.unwrap();
    data.into()
}

async fn read(store: &CachedStore, key: &str) -> object_store::Result<Bytes> {
    store.get(&Path::from(key)).await?.bytes().await
}
