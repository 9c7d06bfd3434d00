//! A disk tier beside one of ten times the size: its start, its memory and its hits, with 256 descriptors.
//!
//! Hits are compared on fresh samples of equal size from all over each cache, so that the larger one neither
//! gains from a hot set nor loses for not fitting in the page cache. `docs/reliability.md` gives the method.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use lakecache::{Cache, Counter, Get, Settings, Store, WarmOptions};
use rand::prelude::*;

use crate::figures::median;
use crate::footprint::{limit_descriptors, resident_mebibytes};
use crate::model::ModelOrigin;

const READ_BYTES: u64 = 4096;
const ROUNDS: usize = 7;
const WARM_READS: usize = 10_000;
const COLD_READS: usize = 500;

#[derive(clap::Args)]
pub struct Args {
    /// The blocks of the larger caches of small blocks, in thousands.
    #[arg(long, default_value_t = 1000)]
    thousands: u64,
    /// The size of the larger cache of 256 KiB blocks.
    #[arg(long, default_value_t = 20)]
    gibibytes: u64,
    /// Keep the caches here, and use them again. They take about 1.5 times that size.
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Only start this cache, so that it has a process of its own.
    #[arg(long, hide = true)]
    start: Option<String>,
}

struct Shape {
    name: String,
    objects: u64,
    object_bytes: u64,
    block_bytes: u64,
}

impl Shape {
    /// The smaller and the larger of each kind.
    fn pairs(args: &Args) -> [[Self; 2]; 3] {
        let pair = |kind: &str, objects: u64, object_bytes, block_bytes| {
            [objects.div_ceil(10), objects].map(|objects| Self {
                name: format!("{objects} {kind}"),
                objects,
                object_bytes,
                block_bytes,
            })
        };
        [
            pair("objects of 1000 blocks", args.thousands, 1000 * 4096, 4096),
            pair("objects of 700 bytes", args.thousands * 1000, 700, 4096),
            pair("objects of 64 MiB", args.gibibytes * 16, 64 << 20, 256 << 10),
        ]
    }

    fn blocks(&self) -> u64 {
        self.objects * self.object_bytes.div_ceil(self.block_bytes)
    }

    fn origin(&self) -> Arc<ModelOrigin> {
        Arc::new(ModelOrigin::new(self.objects, self.object_bytes))
    }

    fn open(&self, root: &Path, origin: Arc<ModelOrigin>) -> Result<Store> {
        let settings = Settings::default()
            .with_directories([root.join(&self.name)])
            .with("datacache_disk_size", &(2 * self.blocks() * self.block_bytes).to_string())?
            .with("datacache_block_size", &self.block_bytes.to_string())?
            .with("datacache_mem_size", &(1024 * self.objects).max(1 << 30).to_string())?
            .with("disable_storage_page_cache", "true")?
            .with("enable_prefetch", "false")?
            .with("enable_datacache_io_adaptor", "false")?
            .with("metadata_ttl_seconds", "3600")?;
        Ok(Cache::new(settings)?.store("bench", origin))
    }

    async fn fill(&self, root: &Path) -> Result<()> {
        let store = self.open(root, self.origin())?;
        store.cache().ready().await;
        if store.cache().disks()[0].blocks < self.blocks() {
            store.warm("", WarmOptions::default()).await?;
        }
        store.cache().close().await;
        Ok(())
    }

    fn drop_page_cache(&self, root: &Path) -> Result<()> {
        for entry in fs::read_dir(root.join(&self.name))? {
            let file = File::open(entry?.path())?;
            file.sync_data()?;
            #[cfg(target_os = "linux")]
            rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
        }
        Ok(())
    }

    async fn start(&self, root: &Path) -> Result<()> {
        self.drop_page_cache(root)?;
        let origin = self.origin();
        let before = resident_mebibytes()?;
        let started = Instant::now();
        let store = self.open(root, origin)?;
        store.head("0", Get::default()).await?.read(0..100).await?;
        let cache = store.cache();
        let first_read = started.elapsed().as_secs_f64() * 1000.0;
        cache.ready().await;
        let loaded = started.elapsed().as_millis();
        let grown = resident_mebibytes()? - before;
        let blocks = self.blocks();
        let stats = cache.stats();
        ensure!(cache.disks()[0].blocks == blocks, "only {} blocks were loaded", cache.disks()[0].blocks);
        let index = stats[Counter::DiskIndexBytes] / blocks;
        let names = stats[Counter::MemUsedBytes] / self.objects;
        let name = &self.name;
        let descriptors = fs::read_dir("/proc/self/fd")?.count();
        println!(
            "| {name} | {blocks} | {first_read:.1} | {loaded} | {index} | {names} | {grown:.1} | {descriptors} |"
        );
        cache.close().await;
        Ok(())
    }
}

/// A loaded cache, and the mean latency of each round of hits on it, in microseconds.
struct Subject<'a> {
    shape: &'a Shape,
    origin: Arc<ModelOrigin>,
    store: Store,
    warm: Vec<f64>,
    cold: Vec<f64>,
}

impl<'a> Subject<'a> {
    async fn open(shape: &'a Shape, root: &Path) -> Result<Self> {
        let origin = shape.origin();
        let store = shape.open(root, origin.clone())?;
        store.cache().ready().await;
        Ok(Self { shape, origin, store, warm: Vec::new(), cold: Vec::new() })
    }

    async fn round(&mut self, root: &Path, rng: &mut StdRng, sweep: &mut [u8]) -> Result<()> {
        let Shape { objects, object_bytes, .. } = *self.shape;
        let place = |_| {
            (
                rng.random_range(0..objects),
                rng.random_range(0..object_bytes.div_ceil(READ_BYTES)) * READ_BYTES,
            )
        };
        let sample: Vec<_> = (0..WARM_READS).map(place).collect();
        self.read(&sample).await?;
        // The first pass also left its part of the index in the processor's caches.
        sweep.chunks_mut(64).for_each(|line| line[0] = line[0].wrapping_add(1));
        std::hint::black_box(sweep);
        self.warm.push(self.read(&sample).await?);
        self.shape.drop_page_cache(root)?;
        self.cold.push(self.read(&sample[..COLD_READS]).await?);
        ensure!(self.store.stats()[Counter::OriginBytes] == 0, "a read of {} missed", self.shape.name);
        Ok(())
    }

    async fn read(&self, sample: &[(u64, u64)]) -> Result<f64> {
        let started = Instant::now();
        for &(object, start) in sample {
            let range = start..self.shape.object_bytes.min(start + READ_BYTES);
            let found =
                self.store.head(&object.to_string(), Get::default()).await?.read(range.clone()).await?;
            ensure!(self.origin.matches(object, &range, &found), "wrong bytes");
        }
        Ok(started.elapsed().as_secs_f64() * 1e6 / sample.len() as f64)
    }
}

pub async fn run(args: Args) -> Result<()> {
    limit_descriptors(256)?;
    let pairs = Shape::pairs(&args);
    let temporary = tempfile::tempdir()?;
    let shapes = pairs.as_flattened();
    let root = args.dir.as_deref().unwrap_or(temporary.path());
    if let Some(shape) = shapes.iter().find(|shape| args.start.as_ref() == Some(&shape.name)) {
        return shape.start(root).await;
    }
    for shape in shapes {
        shape.fill(root).await?;
    }
    println!(
        "| Cache | Blocks | First read, ms | Loaded, ms | Index, bytes a block | Names, bytes an object | Resident, MiB | Descriptors |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for shape in shapes {
        let sizes = [format!("--thousands={}", args.thousands), format!("--gibibytes={}", args.gibibytes)];
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["disk-index", "--start", &shape.name]).args(sizes).arg("--dir").arg(root);
        ensure!(command.status()?.success(), "cannot start {}", shape.name);
    }

    println!(
        "\n| Caches | From the page cache, µs | Growth | From the device, µs | Growth |\n|---|---|---|---|---|"
    );
    let mut rng = StdRng::seed_from_u64(1);
    let mut sweep = vec![0; 256 << 20];
    for [small, large] in &pairs {
        let mut subjects = [Subject::open(small, root).await?, Subject::open(large, root).await?];
        for turn in 0..2 * ROUNDS {
            subjects[turn % 2].round(root, &mut rng, &mut sweep).await?;
        }
        let compared = |[small, large]: [f64; 2]| format!("{small:.1}, {large:.1} | {:.2}x", large / small);
        let warm = compared(subjects.each_ref().map(|subject| median(subject.warm.iter().copied())));
        let cold = compared(subjects.each_ref().map(|subject| median(subject.cold.iter().copied())));
        println!("| {}, {} | {warm} | {cold} |", small.objects, large.name);
    }
    Ok(())
}
