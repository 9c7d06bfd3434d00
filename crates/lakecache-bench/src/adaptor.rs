//! The I/O adaptor, with all data on a disk that is slowed to a stated latency and rate.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use lakecache::{Cache, Counter, Get, ReadOptions, Settings, WarmOptions};
use rand::prelude::*;

use crate::model::{Link, ModelOrigin};

const OBJECT_BYTES: u64 = 128 << 20;
const READ_BYTES: u64 = 256 << 10;
const READERS: u64 = 32;

#[derive(clap::Args)]
pub struct Args {
    /// The length of one measurement.
    #[arg(long, default_value_t = 6)]
    seconds: u64,
}

/// Milliseconds of latency, and MB a second.
type Speed = (u64, f64);

struct Figures {
    p50: Duration,
    p99: Duration,
    megabytes_per_second: f64,
    disk_share: f64,
}

pub async fn run(args: Args) -> Result<()> {
    let time = Duration::from_secs(args.seconds);
    let adaptor = ReadOptions::default();
    let disk_alone = ReadOptions::default().with_io_adaptor(false);
    let no_cache = ReadOptions::default().with_scan_datacache(false);
    println!(
        "| Disk | Origin | Reads | p50, ms | p99, ms | MB/s | From disk |\n|---|---|---|---|---|---|---|"
    );
    let mut ratios = Vec::new();
    for (disk, origin) in [((10, 5.0), (30, 1000.0)), ((5, 25.0), (30, 1000.0)), ((5, 100.0), (5, 100.0))] {
        let mut figures = Vec::new();
        let speeds = format!("{} ms, {} MB/s | {} ms, {} MB/s", disk.0, disk.1, origin.0, origin.1);
        for (label, options) in [("no cache", &no_cache), ("disk alone", &disk_alone), ("adaptor", &adaptor)]
        {
            let found = measure(disk, origin, options.clone(), time).await?;
            let [p50, p99] = [found.p50, found.p99].map(|latency| latency.as_secs_f64() * 1e3);
            let rate = found.megabytes_per_second;
            let share = found.disk_share * 100.0;
            println!("| {speeds} | {label} | {p50:.0} | {p99:.0} | {rate:.0} | {share:.0}% |");
            figures.push(found);
        }
        let against_none = |figure: &Figures| figure.p99.div_duration_f64(figures[0].p99);
        ratios.push(format!(
            "| {speeds} | {:.2}x | {:.2}x | {:.2}x |",
            against_none(&figures[2]),
            against_none(&figures[1]),
            figures[2].megabytes_per_second / figures[1].megabytes_per_second,
        ));
    }
    println!(
        "\n| Disk | Origin | p99 against no cache | Without the adaptor | Throughput against the disk alone |"
    );
    println!("|---|---|---|---|---|\n{}", ratios.join("\n"));
    Ok(())
}

/// The links slow down just as the readers start, so the time that the adaptor takes to notice counts.
async fn measure(disk: Speed, origin: Speed, options: ReadOptions, time: Duration) -> Result<Figures> {
    let directory = tempfile::tempdir()?;
    let model = ModelOrigin::new(1, OBJECT_BYTES);
    let device = Arc::new(Link::default());
    let settings = Settings::default()
        .with("datacache_disk_path", &directory.path().to_string_lossy())?
        .with("datacache_disk_size", "1G")?
        .with("disable_storage_page_cache", "true")?;
    let cache = Cache::builder(settings).disk_fault(device.clone()).build()?;
    let store = cache.store("bench", Arc::new(model.clone()));
    store.warm("", WarmOptions::default()).await?;
    let object = store.head("0", Get::default()).await?.with_options(options);
    device.limit(Duration::from_millis(disk.0), disk.1);
    model.link.limit(Duration::from_millis(origin.0), origin.1);

    let started = Instant::now();
    let readers = (0..READERS).map(|seed| {
        let object = object.clone();
        let model = model.clone();
        let mut rng = SmallRng::seed_from_u64(seed);
        tokio::spawn(async move {
            let mut latencies = Vec::new();
            while started.elapsed() < time {
                let start = rng.random_range(0..OBJECT_BYTES / READ_BYTES) * READ_BYTES;
                let asked = Instant::now();
                let found = object.read(start..start + READ_BYTES).await?;
                latencies.push(asked.elapsed());
                ensure!(model.matches(0, &(start..start + READ_BYTES), &found), "a read gave wrong bytes");
            }
            Ok(latencies)
        })
    });
    let mut latencies = try_join_all(readers).await?.into_iter().collect::<Result<Vec<_>>>()?.concat();
    let elapsed = started.elapsed();
    let stats = cache.stats();
    ensure!(
        !latencies.is_empty() && cache.disks()[0].healthy,
        "nothing was measured, or the disk was taken out"
    );
    latencies.sort();
    Ok(Figures {
        p50: latencies[latencies.len() / 2],
        p99: latencies[latencies.len() * 99 / 100],
        megabytes_per_second: stats[Counter::BytesRead] as f64 / 1e6 / elapsed.as_secs_f64(),
        disk_share: stats[Counter::DataCacheReadDiskBytes] as f64 / stats[Counter::BytesRead] as f64,
    })
}
