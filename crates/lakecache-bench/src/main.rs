//! Benchmarks of lakecache beside its peers. Each subcommand prints its table.

mod adaptor;
mod advice;
mod blank_origin;
mod device;
mod disk_hits;
mod disk_index;
mod figures;
mod footprint;
mod many_objects;
mod memory_hits;
mod model;
mod scaling;
mod warm_scan;

use clap::Parser;

/// Benchmarks of lakecache beside its peers.
#[derive(Parser)]
enum Command {
    /// Memory hits, beside moka.
    MemoryHits(memory_hits::Args),
    /// Disk hits from a hot page cache, beside foyer.
    DiskHits(disk_hits::Args),
    /// Filling, and disk hits that miss the page cache, beside fio.
    Device(device::Args),
    /// The start, the memory and the hits of a disk tier, beside one of ten times the size.
    DiskIndex(disk_index::Args),
    /// The memory of the table of versions and of the prefetcher, over a million files.
    ManyObjects(many_objects::Args),
    /// Latency and throughput on a slow disk, with and without the I/O adaptor.
    Adaptor(adaptor::Args),
    /// The capacity and the hit throughput of two and four nodes, beside one.
    Scaling(scaling::Args),
    /// Warm Parquet scans through the page cache, beside the parquet crate on a local file.
    WarmScan(warm_scan::Args),
    /// The hit ratio of each eviction policy on a trace, beside the sizing advice.
    Advice(advice::Args),
}

fn main() -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new;
    match Command::parse() {
        Command::MemoryHits(args) => runtime()?.block_on(memory_hits::run(args)),
        Command::Device(args) => runtime()?.block_on(device::run(args)),
        Command::DiskHits(args) => runtime()?.block_on(disk_hits::run(args)),
        Command::DiskIndex(args) => runtime()?.block_on(disk_index::run(args)),
        Command::ManyObjects(args) => runtime()?.block_on(many_objects::run(args)),
        Command::Adaptor(args) => runtime()?.block_on(adaptor::run(args)),
        Command::Scaling(args) => runtime()?.block_on(scaling::run(args)),
        Command::WarmScan(args) => warm_scan::run(args),
        Command::Advice(args) => advice::run(args),
    }
}
