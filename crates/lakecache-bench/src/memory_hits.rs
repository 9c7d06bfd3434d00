//! Memory hits, beside moka.
//!
//! Both hold the same 256 KiB blocks under a byte budget, and give a read as one buffer: a slice, or a
//! copy where it straddles two blocks. lakecache is read through open objects, with its counters, advice
//! and sequential prefetch on.

use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use lakecache::{Cache, Counter, Get, Settings, WarmOptions};
use rand::prelude::*;

use crate::figures::{ratios, with_range};
use crate::model::ModelOrigin;

const BLOCK_BYTES: u64 = 256 << 10;
const OBJECT_BYTES: u64 = 128 << 20;
const READ_BYTES: u64 = 4 << 10;
const ROUNDS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// How many objects of 128 MiB to read from.
    #[arg(long, default_value_t = 16)]
    objects: u64,
    #[arg(long, default_value_t = 2)]
    threads: u64,
    /// The length of one measurement, in milliseconds. Each figure is the median of five.
    #[arg(long, default_value_t = 500)]
    millis: u64,
}

pub async fn run(args: Args) -> Result<()> {
    let origin = ModelOrigin::new(args.objects, OBJECT_BYTES);
    let budget = 2 * args.objects * OBJECT_BYTES;
    let cache = Cache::new(Settings::default().with("datacache_mem_size", &budget.to_string())?)?;
    let store = cache.store("bench", Arc::new(origin.clone()));
    store.warm("", WarmOptions::default()).await?;
    let moka = moka::sync::Cache::builder().max_capacity(budget);
    let moka = moka.weigher(|_, block: &Bytes| block.len() as u32).build();
    let mut objects = Vec::new();
    for object in 0..args.objects {
        objects.push(store.head(&object.to_string(), Get::default()).await?);
        for block in 0..OBJECT_BYTES / BLOCK_BYTES {
            let bytes = origin.bytes(object, block * BLOCK_BYTES..(block + 1) * BLOCK_BYTES);
            moka.insert((object, block), Bytes::copy_from_slice(&bytes));
        }
    }
    moka.run_pending_tasks();

    // The future is polled where it was made, as `.await` does. Moving it first would cost a tenth of a hit.
    let ours = |object: u64, range| match pin!(objects[object as usize].read(range))
        .poll(&mut Context::from_waker(Waker::noop()))
    {
        Poll::Ready(read) => read.ok(),
        Poll::Pending => None,
    };
    let theirs = |object: u64, range: Range<u64>| {
        let block = range.start / BLOCK_BYTES;
        let start = (range.start % BLOCK_BYTES) as usize;
        let first = moka.get(&(object, block))?;
        let end = start + READ_BYTES as usize;
        match end.checked_sub(first.len()) {
            None | Some(0) => Some(first.slice(start..end)),
            Some(rest) => Some([&first[start..], &moka.get(&(object, block + 1))?[..rest]].concat().into()),
        }
    };
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        rates[0].push(measure(&args, &ours) / 1e6);
        rates[1].push(measure(&args, &theirs) / 1e6);
    }
    ensure!(cache.stats()[Counter::RemoteReadBytes] == 0, "some reads were not hits");
    let ratio = ratios(&rates[0], &rates[1]);
    let [ours, theirs] = rates.map(|rates| with_range(&rates, 1));
    println!("| Million 4 KiB reads a second | lakecache | moka | Ratio |\n|---|---|---|---|");
    println!("| {} threads | {ours} | {theirs} | {ratio} |", args.threads);
    Ok(())
}

/// Reads a second, over all threads.
fn measure(args: &Args, read: &(impl Fn(u64, Range<u64>) -> Option<Bytes> + Sync)) -> f64 {
    let runtime = tokio::runtime::Handle::current();
    let work = |seed| {
        let _entered = runtime.enter();
        let mut rng = SmallRng::seed_from_u64(seed);
        let started = Instant::now();
        let mut reads = 0;
        while started.elapsed() < Duration::from_millis(args.millis) {
            for _ in 0..1024 {
                let start = rng.random_range(0..OBJECT_BYTES - READ_BYTES);
                let bytes = read(rng.random_range(0..args.objects), start..start + READ_BYTES);
                assert_eq!(bytes.map(|bytes| bytes.len() as u64), Some(READ_BYTES), "a read was no hit");
            }
            reads += 1024;
        }
        f64::from(reads) / started.elapsed().as_secs_f64()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..args.threads).map(|seed| scope.spawn(move || work(seed))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a reader failed")).sum()
    })
}
