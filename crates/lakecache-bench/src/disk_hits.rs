//! Disk hits from a hot page cache, beside foyer.
//!
//! Both hold the same data on disk alone, verify checksums, run on the same runtime and give each read
//! as one buffer. foyer is asked through its storage layer, which spares it its memory tier, and loads
//! the entries of one read at once. Each side gets the better of two numbers of readers.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use foyer::{
    BlockEngineConfig, DeviceBuilder, FsDeviceBuilder, HybridCache, HybridCacheBuilder, HybridCachePolicy,
    Load, PsyncIoEngineConfig,
};
use futures::future::try_join_all;
use lakecache::{Cache, Counter, Get, Object, Settings, WarmOptions};
use rand::prelude::*;

use crate::figures::{median, ratios, with_range};
use crate::model::ModelOrigin;

const KIB: u64 = 1 << 10;
const OBJECT_BYTES: u64 = 128 << 20;
const READ_BYTES: [u64; 3] = [4 * KIB, 64 * KIB, 1024 * KIB];
const READERS_PER_CORE: [usize; 2] = [1, 8];

#[derive(clap::Args)]
pub struct Args {
    /// How many objects of 128 MiB to read from.
    #[arg(long, default_value_t = 16)]
    objects: u64,
    /// foyer's entry sizes, in KiB. Without a value, only lakecache runs.
    #[arg(long, num_args = 0.., value_delimiter = ',', default_value = "4,16,64,256,1024")]
    entry_kib: Vec<u64>,
    /// The length of one measurement, in milliseconds. Each figure is the median of three.
    #[arg(long, default_value_t = 300)]
    millis: u64,
    /// Where to put the caches, if not in the temporary directory.
    #[arg(long)]
    directory: Option<PathBuf>,
}

trait Subject: Clone + Send + Sync + 'static {
    fn read(&self, object: u64, range: Range<u64>) -> impl Future<Output = Result<Bytes>> + Send;
}

impl Subject for Arc<[Object]> {
    async fn read(&self, object: u64, range: Range<u64>) -> Result<Bytes> {
        Ok(self[object as usize].read(range).await?)
    }
}

#[derive(Clone)]
struct Foyer {
    cache: HybridCache<u64, Bytes>,
    entry_bytes: u64,
}

impl Foyer {
    async fn filled(directory: &Path, origin: &ModelOrigin, entry_bytes: u64) -> Result<Self> {
        // An entry's header takes it into one more page.
        let entries = origin.objects * OBJECT_BYTES / entry_bytes;
        let capacity = entries * (entry_bytes + 4 * KIB) * 5 / 4 + (256 << 20);
        let device = FsDeviceBuilder::new(directory).with_capacity(capacity as usize).build()?;
        let engine = BlockEngineConfig::new(device)
            .with_block_size(64 << 20)
            .with_buffer_pool_size(64 << 20)
            .with_submit_queue_size_threshold(64 << 20);
        let memory = HybridCacheBuilder::new().with_policy(HybridCachePolicy::WriteOnInsertion).memory(1);
        let storage = memory.storage().with_io_engine_config(PsyncIoEngineConfig::new());
        let cache = storage.with_engine_config(engine).build().await?;
        for key in 0..entries {
            let object = key * entry_bytes / OBJECT_BYTES;
            let start = key * entry_bytes % OBJECT_BYTES;
            cache.insert(key, origin.bytes(object, start..start + entry_bytes));
            // It drops what does not fit its write buffer.
            if (start + entry_bytes).is_multiple_of(16 << 20) {
                cache.storage().wait().await;
            }
        }
        Ok(Self { cache, entry_bytes })
    }

    /// The part of an entry that lies in `range`, which counts through all objects.
    async fn load(&self, key: u64, range: &Range<u64>) -> Result<Bytes> {
        let Load::Entry { value, .. } = self.cache.storage().load(&key).await? else {
            bail!("foyer has no entry {key} on disk")
        };
        let base = key * self.entry_bytes;
        Ok(value
            .slice(range.start.saturating_sub(base) as usize..value.len().min((range.end - base) as usize)))
    }
}

impl Subject for Foyer {
    async fn read(&self, object: u64, range: Range<u64>) -> Result<Bytes> {
        let range = object * OBJECT_BYTES + range.start..object * OBJECT_BYTES + range.end;
        let keys = range.start / self.entry_bytes..range.end.div_ceil(self.entry_bytes);
        if keys.end - keys.start == 1 {
            return self.load(keys.start, &range).await;
        }
        Ok(try_join_all(keys.map(|key| self.load(key, &range))).await?.concat().into())
    }
}

pub async fn run(args: Args) -> Result<()> {
    ensure!(
        args.entry_kib.iter().all(|kib| kib.is_power_of_two() && *kib <= 8192),
        "entry sizes are powers of two up to 8192"
    );
    let folder = || tempfile::tempdir_in(args.directory.clone().unwrap_or_else(std::env::temp_dir));
    let origin = ModelOrigin::new(args.objects, OBJECT_BYTES);
    let directory = folder()?;
    let settings = Settings::default()
        .with("datacache_disk_path", &directory.path().to_string_lossy())?
        .with("datacache_disk_size", &(2 * args.objects * OBJECT_BYTES).to_string())?
        .with("disable_storage_page_cache", "true")?;
    let cache = Cache::new(settings)?;
    let store = cache.store("bench", Arc::new(origin.clone()));
    store.warm("", WarmOptions::default()).await?;
    let keys: Vec<_> = (0..args.objects).map(|number| number.to_string()).collect();
    let objects: Arc<[Object]> =
        try_join_all(keys.iter().map(|key| store.head(key, Get::default()))).await?.into();

    let time = Duration::from_millis(args.millis);
    println!("| Reads a second | 4 KiB | 64 KiB | 1 MiB |\n|---|---|---|---|");
    let ours = rates(&objects, directory.path(), &origin, time).await?;
    ensure!(cache.stats()[Counter::RemoteReadBytes] == 0, "some reads were not hits");
    print_row("lakecache", ours.map(|runs| with_range(&runs, 0)));
    let mut best = [[0f64; 3]; 3];
    let mut usual = None;
    for &kib in &args.entry_kib {
        let directory = folder()?;
        let foyer = Foyer::filled(directory.path(), &origin, kib * KIB).await?;
        let theirs = rates(&foyer, directory.path(), &origin, time).await?;
        foyer.cache.close().await?;
        print_row(&format!("foyer, {kib} KiB entries"), theirs.map(|runs| with_range(&runs, 0)));
        for (best, theirs) in best.iter_mut().zip(theirs) {
            if median(theirs) > median(*best) {
                *best = theirs;
            }
        }
        usual = usual.or((kib == 256).then_some(theirs));
    }
    let best = Some(best).filter(|_| !args.entry_kib.is_empty());
    for (label, theirs) in [("Against 256 KiB entries", usual), ("Against the best entry size", best)] {
        if let Some(theirs) = theirs {
            print_row(label, std::array::from_fn(|read| ratios(&ours[read], &theirs[read])));
        }
    }
    Ok(())
}

fn print_row(label: &str, cells: [String; 3]) {
    println!("| {label} | {} |", cells.join(" | "));
}

/// For each size of read, the reads a second in three runs, with the number of readers that was faster.
async fn rates(
    subject: &impl Subject,
    directory: &Path,
    origin: &ModelOrigin,
    time: Duration,
) -> Result<[[f64; 3]; 3]> {
    let cores = std::thread::available_parallelism()?.get();
    let mut best = [[0.0; 3]; 3];
    heat(directory)?;
    for (best, bytes) in best.iter_mut().zip(READ_BYTES) {
        for readers in READERS_PER_CORE.map(|readers| readers * cores) {
            let mut rounds = [0.0; 3];
            for (seed, rate) in (0..).zip(&mut rounds) {
                *rate =
                    rate_of(subject, origin, bytes, seed * 1000..seed * 1000 + readers as u64, time).await?;
            }
            if median(rounds) > median(*best) {
                *best = rounds;
            }
        }
    }
    Ok(best)
}

/// Runs one reader for each of `seeds`.
async fn rate_of(
    subject: &impl Subject,
    origin: &ModelOrigin,
    bytes: u64,
    seeds: Range<u64>,
    time: Duration,
) -> Result<f64> {
    let started = Instant::now();
    let readers = seeds.map(|seed| {
        let subject = subject.clone();
        let origin = origin.clone();
        let mut rng = SmallRng::seed_from_u64(seed);
        tokio::spawn(async move {
            let mut reads = 0u64;
            let batch = (64 * KIB / bytes).max(1);
            // The clock and the check cost a tenth of a small read, so they come once in 64 KiB.
            while !reads.is_multiple_of(batch) || started.elapsed() < time {
                let object = rng.random_range(0..origin.objects);
                let start = rng.random_range(0..=OBJECT_BYTES - bytes);
                let found = subject.read(object, start..start + bytes).await?;
                let right =
                    !reads.is_multiple_of(batch) || origin.matches(object, &(start..start + bytes), &found);
                ensure!(right, "a read gave wrong bytes");
                reads += 1;
            }
            Ok(reads)
        })
    });
    let reads: u64 = try_join_all(readers).await?.into_iter().sum::<Result<_>>()?;
    Ok(reads as f64 / started.elapsed().as_secs_f64())
}

/// Leaves a directory's files written back, and in the page cache.
fn heat(directory: &Path) -> Result<()> {
    let files = std::fs::read_dir(directory)?.map(|entry| File::open(entry?.path()));
    let files = files.collect::<Result<Vec<_>, _>>()?;
    let mut buffer = vec![0; 1 << 20];
    files.iter().try_for_each(File::sync_all)?;
    for mut file in files {
        while file.read(&mut buffer)? > 0 {}
    }
    Ok(())
}
