//! The hit ratio of each eviction policy on a trace, from the real disk tier, beside the sizing advice.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use lakecache::{Cache, Counter, Settings};

use crate::blank_origin;

const POLICIES: [&str; 3] = ["lirs", "slru", "lru"];

#[derive(clap::Args)]
pub struct Args {
    /// A CSV file of reads, with the columns key, object_size, offset and length, and no quoted fields
    trace: PathBuf,

    /// At how many of the curve's sizes to run each policy
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..))]
    sizes: u32,

    /// Run at these sizes of the disk tier instead, in KiB, and without the advice
    #[arg(long, value_delimiter = ',', conflicts_with = "sizes")]
    capacity_kib: Vec<u64>,

    /// The block size. A smaller one makes more blocks, so that the advice has to sample
    #[arg(long, default_value = "256K")]
    block_size: String,
}

struct Read {
    key: String,
    object_size: u64,
    range: Range<u64>,
}

pub fn run(args: Args) -> Result<()> {
    let trace =
        load(&args.trace).with_context(|| format!("cannot read the trace {}", args.trace.display()))?;
    let settings = Settings::default()
        .with("datacache_block_size", &args.block_size)?
        .with("disable_storage_page_cache", "true")?
        .with("enable_prefetch", "false")?
        .with("enable_datacache_io_adaptor", "false")?
        .with("enable_datacache_async_populate_mode", "false")?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let run = |policy: &str, capacity: u64| -> Result<Cache> {
        let directory = tempfile::tempdir()?;
        let settings = settings.clone().with_directories([directory.path()]);
        let settings = settings.with("datacache_eviction_policy", policy)?;
        let cache = Cache::new(settings.with("datacache_disk_size", &capacity.to_string())?)?;
        runtime.block_on(replay(&cache, &trace)).map(|()| cache)
    };

    if !args.capacity_kib.is_empty() {
        println!("| Size, KiB | Blocks held | {} |\n|---|---|---|---|---|", POLICIES.join(" | "));
        for kib in args.capacity_kib {
            let caches: Vec<_> =
                POLICIES.iter().map(|policy| run(policy, kib << 10)).collect::<Result<_>>()?;
            let blocks: u64 = caches[0].disks().iter().map(|disk| disk.blocks).sum();
            let ratios: Vec<_> = caches.iter().map(|cache| format!("{:.1}%", hit_percent(cache))).collect();
            println!("| {kib} | {blocks} | {} |", ratios.join(" | "));
        }
        return Ok(());
    }

    let advices =
        POLICIES.iter().map(|policy| Ok(run(policy, 32 << 20)?.advice())).collect::<Result<Vec<_>>>()?;
    let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    let first = &advices[0];
    let working_set = mib(first.working_set_bytes);
    println!("{} reads, sample rate {:.2}, working set {working_set:.0} MiB", trace.len(), first.sample_rate);
    println!(
        "| Size, MiB | {} |\n|---|---|---|---|",
        POLICIES.map(|policy| format!("{policy} (advice)")).join(" | ")
    );
    let step = first.curve.len().div_ceil(args.sizes as usize).max(1);
    let mut errors = POLICIES.map(|_| Vec::new());
    for index in (0..first.curve.len()).rev().step_by(step).rev() {
        let capacity = first.curve[index].capacity_bytes;
        print!("| {:.1} |", mib(capacity));
        for ((policy, advice), errors) in POLICIES.iter().zip(&advices).zip(&mut errors) {
            let real = hit_percent(&run(policy, capacity)?);
            let advised = 100.0 * advice.curve[index].hit_ratio;
            errors.push((advised - real).abs());
            print!(" {real:.1}% ({advised:.1}%) |");
        }
        println!();
    }
    for (policy, errors) in POLICIES.iter().zip(errors) {
        let mean = errors.iter().sum::<f64>() / errors.len() as f64;
        let worst = errors.into_iter().fold(0.0, f64::max);
        println!("Error of the advice for {policy}, in points: mean {mean:.1}, worst {worst:.1}");
    }
    Ok(())
}

fn hit_percent(cache: &Cache) -> f64 {
    let stats = cache.stats();
    100.0 * stats[Counter::DataCacheReadBytes] as f64 / stats[Counter::BytesRead] as f64
}

async fn replay(cache: &Cache, trace: &[Read]) -> Result<()> {
    cache.ready().await;
    let mut objects = HashMap::new();
    for read in trace {
        let name = (&read.key, read.object_size);
        if let Entry::Vacant(entry) = objects.entry(name) {
            entry.insert(blank_origin::open(cache, &read.key, read.object_size).await?);
        }
        objects[&name].stream(read.range.clone()).try_for_each(|_| async { Ok(()) }).await?;
    }
    cache.close().await;
    Ok(())
}

fn load(path: &Path) -> Result<Vec<Read>> {
    let text = std::fs::read_to_string(path)?;
    let mut lines =
        text.trim_start_matches('\u{feff}').lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let heading: Vec<_> = lines.next().context("it is empty")?.0.split(',').map(str::trim).collect();
    let parse = |line: &str| {
        let row: HashMap<_, _> = heading.iter().copied().zip(line.split(',').map(str::trim)).collect();
        let field = |name| row.get(name).with_context(|| format!("there is no {name}"));
        let number = |name| field(name)?.parse::<u64>().with_context(|| format!("bad {name}"));
        let object_size = number("object_size")?;
        let offset = number("offset")?;
        let range = offset..offset.saturating_add(number("length")?);
        ensure!(range.end <= object_size, "the read ends past the object");
        Ok(Read { key: field("key")?.to_string(), object_size, range })
    };
    let trace: Vec<_> = lines
        .map(|(line, number)| parse(line).with_context(|| format!("line {number}")))
        .collect::<Result<_>>()?;
    ensure!(trace.iter().any(|read| !read.range.is_empty()), "it has no reads");
    Ok(trace)
}
