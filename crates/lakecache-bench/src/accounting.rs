//! What counters, latency histograms and advice together cost of hit throughput.
//!
//! Two caches hold the same data, one without accounting. They take turns in short rounds, so that the
//! machine's drift falls on both alike.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use lakecache::{Cache, Counter, Object, Settings};
use rand::prelude::*;

use crate::blank_origin;

const ROUND: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct Args {
    /// The size of the data. Up to 2048, the advice follows every block, which is its dearest case
    #[arg(long, default_value_t = 256, value_parser = clap::value_parser!(u64).range(2..))]
    mib: u64,

    /// For each row of the table
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub fn run(args: Args) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(compare(&args))
}

async fn compare(args: &Args) -> Result<()> {
    println!("| Hit | Without, ns | With, ns | Cost |\n|---|---|---|---|");
    let size = args.mib << 20;
    for on_disk in [false, true] {
        let directory = tempfile::tempdir()?;
        let mut objects = Vec::new();
        for accounting in [false, true] {
            let mut settings = Settings::default().with("datacache_mem_size", &(2 * size).to_string())?;
            if on_disk {
                settings = settings.with_directories([directory.path().join(accounting.to_string())]);
                settings.set("datacache_disk_size", &(2 * size).to_string())?;
                settings.set("disable_storage_page_cache", "true")?;
            }
            let builder = Cache::builder(settings);
            let cache = if accounting { builder } else { builder.without_accounting() }.build()?;
            let object = blank_origin::open(&cache, "table/data", size).await?;
            object.load(std::slice::from_ref(&(0..size)), None).await?;
            objects.push(object);
        }
        if !on_disk {
            measure("Memory, bytes untouched", &objects, 4 << 10, false, args).await?;
        }
        for length in [4 << 10, 64 << 10, 1 << 20] {
            measure(if on_disk { "Disk" } else { "Memory, copied once" }, &objects, length, !on_disk, args)
                .await?;
        }
        for object in objects {
            ensure!(object.store().cache().stats()[Counter::OriginBytes] == size, "some reads missed");
        }
    }
    Ok(())
}

async fn measure(name: &str, objects: &[Object], length: u64, copy: bool, args: &Args) -> Result<()> {
    let mut reader = Reader { rng: SmallRng::seed_from_u64(1), length, copy: copy.then(Vec::new) };
    for object in objects {
        // Warms the page cache, and uses up the burst that the advice allows after a calm.
        object.stream(0..object.size()).try_for_each(|_| async { Ok(()) }).await?;
        reader.rate(object, 50 * ROUND).await?;
    }
    let mut rounds = Vec::new();
    for round in 0..Duration::from_secs(args.seconds.into()).div_duration_f64(2 * ROUND) as usize {
        let mut rates = [0.0; 2];
        for side in [round % 2, 1 - round % 2] {
            rates[side] = reader.rate(&objects[side], ROUND).await?;
        }
        rounds.push(rates);
    }
    let count = rounds.len() as f64;
    let [without, with] = [0, 1].map(|side| rounds.iter().map(|rates| rates[side]).sum::<f64>() / count);
    let variance =
        rounds.iter().map(|rates| (rates[0] - rates[1] - (without - with)).powi(2)).sum::<f64>() / count;
    let cost = 100.0 * (1.0 - with / without);
    let margin = 200.0 * (variance / count).sqrt() / without;
    let [without, with] = [without, with].map(|rate| 1e9 / rate);
    println!("| {name}, {} KiB | {without:.0} | {with:.0} | {cost:.1}% ± {margin:.1} |", length >> 10);
    Ok(())
}

struct Reader {
    rng: SmallRng,
    length: u64,
    /// Where the bytes are copied to, as a socket or a decoder would.
    copy: Option<Vec<u8>>,
}

impl Reader {
    /// Random unaligned reads a second.
    async fn rate(&mut self, object: &Object, duration: Duration) -> Result<f64> {
        let started = Instant::now();
        let batch = (1 << 20) / self.length;
        let mut reads = 0;
        while started.elapsed() < duration {
            for _ in 0..batch {
                let start = self.rng.random_range(0..object.size() - self.length);
                let bytes = black_box(object.read(start..start + self.length).await?);
                if let Some(copy) = &mut self.copy {
                    copy.clear();
                    black_box(copy).extend_from_slice(&bytes);
                }
            }
            reads += batch;
        }
        Ok(reads as f64 / started.elapsed().as_secs_f64())
    }
}
