//! A start from a full directory: how long the index takes to load, and how much memory it needs.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use lakecache::{Cache, Counter, Get, Settings, WarmOptions};

use crate::model::ModelOrigin;

const BLOCK_BYTES: u64 = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// How many blocks to store, in thousands.
    #[arg(long, default_value_t = 1000)]
    thousands: u64,
}

pub async fn run(args: Args) -> Result<()> {
    let blocks = args.thousands * 1000;
    println!(
        "| Blocks | Objects | First read, ms | Loaded, ms | Index, bytes a block | Names, bytes an object |"
    );
    println!("|---|---|---|---|---|---|");
    for (objects, object_bytes) in [(args.thousands, 1000 * BLOCK_BYTES), (blocks, 700)] {
        let (directory, origin) = (tempfile::tempdir()?, Arc::new(ModelOrigin::new(objects, object_bytes)));
        let settings = Settings::default()
            .with("datacache_disk_path", &directory.path().to_string_lossy())?
            .with("datacache_disk_size", &(2 * blocks * BLOCK_BYTES).to_string())?
            .with("datacache_block_size", &BLOCK_BYTES.to_string())?
            .with("datacache_mem_size", &(1024 * blocks).to_string())?
            .with("disable_storage_page_cache", "true")?;
        let cache = Cache::new(settings.clone())?;
        cache.store("bench", origin.clone()).warm("", WarmOptions::default()).await?;
        cache.close().await;
        drop(cache);

        let started = Instant::now();
        let cache = Cache::new(settings)?;
        cache.store("bench", origin).head("0", Get::default()).await?.read(0..100).await?;
        let first_read = started.elapsed().as_millis();
        cache.ready().await;
        let (loaded, stats) = (started.elapsed().as_millis(), cache.stats());
        ensure!(cache.disks()[0].blocks == blocks, "only {} blocks were loaded", cache.disks()[0].blocks);
        let (index, names) =
            (stats[Counter::DiskIndexBytes] / blocks, stats[Counter::MemUsedBytes] / objects);
        println!("| {blocks} | {objects} | {first_read} | {loaded} | {index} | {names} |");
    }
    Ok(())
}
