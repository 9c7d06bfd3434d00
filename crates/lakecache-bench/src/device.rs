//! The disk tier against its device, beside fio: hits that miss the page cache, and filling.
//!
//! fio reads the cache's own segment file, so both sides meet the same extents. For writes it gets the better
//! of direct and buffered I/O. Both sides' writes are timed until they are on the device.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use futures::future::try_join_all;
use lakecache::{Cache, Counter, Get, Object, Settings, Store, WarmOptions};
use rand::prelude::*;
use rustix::fs::{Advice, fadvise};

use crate::figures::{median, ratios, with_range};
use crate::model::ModelOrigin;

const KIB: u64 = 1 << 10;
const OBJECT_BYTES: u64 = 128 << 20;
const BLOCK_BYTES: u64 = 256 * KIB;
const READ_BYTES: [u64; 3] = [4 * KIB, 64 * KIB, 1024 * KIB];

#[derive(clap::Args)]
pub struct Args {
    /// How many objects of 128 MiB to store.
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u64).range(1..))]
    objects: u64,
    /// How many reads are under way at once.
    #[arg(long, value_delimiter = ',', default_value = "1,16")]
    depth: Vec<usize>,
    /// The length of one measurement of reads, in milliseconds.
    #[arg(long, default_value_t = 500)]
    millis: u64,
    /// Each figure is the median of this many.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
    /// Where to put the files, if not in the temporary directory.
    #[arg(long)]
    directory: Option<PathBuf>,
}

/// A cache with a disk tier alone, in a directory of its own.
struct Subject {
    store: Store,
    directory: tempfile::TempDir,
}

impl Args {
    fn folder(&self) -> Result<tempfile::TempDir> {
        Ok(tempfile::tempdir_in(self.directory.clone().unwrap_or_else(std::env::temp_dir))?)
    }

    fn bytes(&self) -> u64 {
        self.objects * OBJECT_BYTES
    }
}

impl Subject {
    async fn new(args: &Args, origin: &ModelOrigin) -> Result<Self> {
        let directory = args.folder()?;
        let settings = Settings::default()
            .with_directories([directory.path()])
            .with("datacache_disk_size", &(2 * args.bytes()).to_string())?
            .with("disable_storage_page_cache", "true")?
            // The origin here answers at once, so the adaptor would send it every read.
            .with("enable_datacache_io_adaptor", "false")?
            .with("enable_prefetch", "false")?;
        let cache = Cache::new(settings)?;
        cache.ready().await;
        Ok(Self { store: cache.store("bench", Arc::new(origin.clone())), directory })
    }

    async fn objects(&self, count: u64) -> Result<Arc<[Object]>> {
        let keys: Vec<_> = (0..count).map(|number| number.to_string()).collect();
        Ok(try_join_all(keys.iter().map(|key| self.store.head(key, Get::default()))).await?.into())
    }

    /// The one that holds the blocks.
    fn largest_file(&self) -> Result<PathBuf> {
        let files = std::fs::read_dir(self.directory.path())?.flatten();
        let largest = files.max_by_key(|file| file.metadata().map_or(0, |found| found.len()));
        Ok(largest.context("the cache wrote no file")?.path())
    }
}

pub async fn run(args: Args) -> Result<()> {
    let origin = ModelOrigin::new(args.objects, OBJECT_BYTES);
    let subject = compare_fills(&args, &origin).await?;
    let objects = subject.objects(args.objects).await?;
    let file = subject.largest_file()?;
    println!("\n| Read | Depth | lakecache, reads a second | fio | Ratio |\n|---|---|---|---|---|");
    for bytes in READ_BYTES {
        for &depth in &args.depth {
            let mut ours = Vec::new();
            let mut theirs = Vec::new();
            for seed in 0..args.rounds {
                fadvise(File::open(&file)?, 0, None, Advice::DontNeed)?;
                ours.push(read_rate(&args, (&objects, &origin), bytes, depth, seed).await?);
                let job = format!(
                    "--readonly --rw=randread --direct=1 --ioengine=libaio --bs={bytes} --iodepth={depth} \
                     --runtime={}ms",
                    args.millis
                );
                theirs.push(fio(&file, &job, "read")? / bytes as f64);
            }
            let ratio = ratios(&ours, &theirs);
            let [ours, theirs] = [ours, theirs].map(|rates| with_range(&rates, 0));
            println!("| {} KiB | {depth} | {ours} | {theirs} | {ratio} |", bytes / KIB);
        }
    }
    ensure!(subject.store.stats()[Counter::RemoteReadBytes] == 0, "some reads were not hits");
    Ok(())
}

/// Prints the table of fills, and gives a full cache.
async fn compare_fills(args: &Args, origin: &ModelOrigin) -> Result<Subject> {
    let mut ours = Vec::new();
    let mut buffered = Vec::new();
    let mut direct = Vec::new();
    let mut last = None;
    for _ in 0..args.rounds {
        drop(last.take());
        for (rates, how) in
            [(&mut buffered, "--ioengine=psync"), (&mut direct, "--ioengine=libaio --direct=1 --iodepth=16")]
        {
            let job = format!("--rw=write --bs={BLOCK_BYTES} --size={} --end_fsync=1 {how}", args.bytes());
            rates.push(fio(&args.folder()?.path().join("file"), &job, "write")?);
        }
        let subject = Subject::new(args, origin).await?;
        let started = Instant::now();
        let warmed = subject.store.warm("", WarmOptions::default()).await?;
        File::open(subject.largest_file()?)?.sync_all()?;
        ours.push(args.bytes() as f64 / started.elapsed().as_secs_f64());
        ensure!(warmed.unstored_bytes == 0, "some blocks were not stored");
        last = Some(subject);
    }
    let best: Vec<_> = buffered.iter().zip(&direct).map(|(one, other)| one.max(*other)).collect();
    let ratio = ratios(&ours, &best);
    let dropped = dropped_fills(args, origin, median(best) / 2.0).await?;
    println!("| Filling, MB/s | fio, buffered | fio, direct | Ratio | Dropped at half of fio's rate |");
    println!("|---|---|---|---|---|");
    let in_mb = |rates: Vec<f64>| with_range(&rates.iter().map(|rate| rate / 1e6).collect::<Vec<_>>(), 0);
    let [ours, buffered, direct] = [ours, buffered, direct].map(in_mb);
    println!("| {ours} | {buffered} | {direct} | {ratio} | {dropped} |");
    last.context("no round was run")
}

/// Reads everything once, at a steady rate, while fills go on behind.
async fn dropped_fills(args: &Args, origin: &ModelOrigin, bytes_per_second: f64) -> Result<String> {
    const STEP_BYTES: u64 = 4 << 20;
    let subject = Subject::new(args, origin).await?;
    let objects = subject.objects(args.objects).await?;
    let started = tokio::time::Instant::now();
    for done in (0..args.bytes()).step_by(STEP_BYTES as usize) {
        tokio::time::sleep_until(started + Duration::from_secs_f64(done as f64 / bytes_per_second)).await;
        let start = done % OBJECT_BYTES;
        let mut body = objects[(done / OBJECT_BYTES) as usize].stream(start..start + STEP_BYTES);
        while body.try_next().await?.is_some() {}
    }
    let reached = args.bytes() as f64 / started.elapsed().as_secs_f64() / 1e6;
    subject.store.cache().flush().await;
    let dropped = subject.store.stats()[Counter::DataCacheSkipWriteCounter];
    Ok(format!("{dropped} of {} blocks, at {reached:.0} MB/s", args.bytes() / BLOCK_BYTES))
}

/// No two reads share a page, so the page cache answers none of them.
async fn read_rate(
    args: &Args,
    (objects, origin): (&Arc<[Object]>, &ModelOrigin),
    bytes: u64,
    depth: usize,
    seed: u64,
) -> Result<f64> {
    let step = if bytes < BLOCK_BYTES { 2 * bytes.max(8 * KIB) } else { bytes };
    let mut places: Vec<_> = (0..args.bytes()).step_by(step as usize).collect();
    places.shuffle(&mut SmallRng::seed_from_u64(seed));
    let queue = Arc::new((places, AtomicUsize::new(0)));
    let started = Instant::now();
    let time = Duration::from_millis(args.millis);
    let readers = (0..depth).map(|_| {
        let queue = queue.clone();
        let objects = objects.clone();
        let origin = origin.clone();
        tokio::spawn(async move {
            let mut reads = 0u64;
            while started.elapsed() < time
                && let Some(place) = queue.0.get(queue.1.fetch_add(1, Relaxed))
            {
                let object = place / OBJECT_BYTES;
                let mut start = place % OBJECT_BYTES;
                let mut body = objects[object as usize].stream(start..start + bytes);
                while let Some(piece) = body.try_next().await? {
                    let range = start..start + piece.len() as u64;
                    ensure!(origin.matches(object, &range, &piece), "a read gave wrong bytes");
                    start = range.end;
                }
                reads += 1;
            }
            Ok(reads)
        })
    });
    let reads: u64 = try_join_all(readers).await?.into_iter().sum::<Result<_>>()?;
    Ok(reads as f64 / started.elapsed().as_secs_f64())
}

/// Runs one job, and gives its bytes a second in `direction`.
fn fio(file: &Path, job: &str, direction: &str) -> Result<f64> {
    let mut fio = Command::new("fio");
    fio.args(["--name=peer", "--output-format=json"]).args(job.split_whitespace());
    // fio takes a colon for the end of a name.
    fio.arg(format!("--filename={}", file.to_string_lossy().replace(':', "\\:")));
    let output = fio.output().context("this benchmark needs fio on PATH")?;
    ensure!(output.status.success(), "fio failed: {}", String::from_utf8_lossy(&output.stderr));
    let report: serde_json::Value =
        serde_json::from_slice(&output.stdout).context("fio's report is not JSON")?;
    report["jobs"][0][direction]["bw_bytes"].as_f64().context("fio's report gives no rate")
}
