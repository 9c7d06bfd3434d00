//! Prefetch across the files of a table.

#![allow(clippy::single_range_in_vec_init)]

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use lakecache::{
    ByteRange, Cache, Counter, ErrorKind, FileBytes, FileLayout, Layout, ReadOptions, Result, Settings,
};
use rand::prelude::*;
use tokio::time::Instant;

use super::origin::{Fault, MockOrigin};
use super::{KIB, Rig, part};

const ROUND_TRIP: Duration = Duration::from_millis(30);
const BLOCK: u64 = 4096;
const COLUMNS: u64 = 10;
const FOOTER: Range<u64> = COLUMNS * BLOCK..COLUMNS * BLOCK + 100;

/// A format whose files have one block for each column, and then a footer.
struct BlockPerColumn;

#[async_trait]
impl FileLayout for BlockPerColumn {
    fn matches_name(&self, key: &str) -> bool {
        key.ends_with(".columns")
    }

    async fn layout(&self, file: &dyn FileBytes) -> Result<Option<Layout>> {
        let names = (0..COLUMNS).map(|number| number.to_string()).collect();
        Ok(Layout::new(file.size(), names, (0..COLUMNS).map(column).collect()))
    }
}

fn column(number: u64) -> Range<u64> {
    number * BLOCK..(number + 1) * BLOCK
}

fn table(files: usize, extension: &str, size: u64) -> (Rig, Vec<String>) {
    let settings = Settings::default().with("datacache_block_size", "4K").unwrap();
    let cache = Cache::builder(settings).prefetcher(BlockPerColumn).build().unwrap();
    let origin = Arc::<MockOrigin>::default();
    origin.state().latency = ROUND_TRIP;
    let keys: Vec<_> =
        (0..files).map(|number| format!("t/day={:03}/{number:04}.{extension}", number / 4)).collect();
    for key in &keys {
        origin.put(key, size);
    }
    (Rig { store: cache.store("s3://lake", origin.clone()), origin, cache }, keys)
}

async fn list(rig: &Rig) {
    rig.store.list("t/").try_collect::<Vec<_>>().await.unwrap();
}

/// Reads these ranges of each file, one after another, and returns how many round trips that took.
async fn scan(rig: &Rig, keys: &[String], ranges: &[Range<u64>]) -> u128 {
    let started = Instant::now();
    for key in keys {
        for range in ranges {
            assert_eq!(
                rig.read(key, range.clone()).await,
                part(&rig.origin.history(key)[0].1, range.clone())
            );
        }
    }
    started.elapsed().as_millis() / ROUND_TRIP.as_millis()
}

async fn fetched(rig: &Rig) -> u64 {
    rig.cache.flush().await;
    rig.origin.take_sent()
}

#[tokio::test(start_paused = true)]
async fn the_next_files_get_the_columns_that_the_first_ones_showed_and_no_others() {
    let (rig, keys) = table(300, "columns", FOOTER.end);
    list(&rig).await;
    assert!(scan(&rig, &keys, &[FOOTER, column(7), column(2)]).await <= 20);
    assert_eq!(fetched(&rig).await, 300 * (100 + 2 * BLOCK));

    // The next query reads another column.
    assert!(scan(&rig, &keys, &[FOOTER, column(4)]).await <= 15);
    assert_eq!(fetched(&rig).await, 300 * BLOCK);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_reads_all_footers_first_gets_data_only_where_it_then_reads_some() {
    let (rig, keys) = table(300, "columns", FOOTER.end);
    list(&rig).await;
    assert!(scan(&rig, &keys, &[FOOTER]).await <= 10);
    assert_eq!(fetched(&rig).await, 300 * 100);
    assert!(scan(&rig, &keys[200..], &[column(1)]).await <= 10);
    assert_eq!(fetched(&rig).await, 100 * BLOCK);
}

#[tokio::test(start_paused = true)]
async fn files_that_are_read_by_name_are_found_by_a_listing_of_our_own() {
    let (rig, mut keys) = table(300, "csv", 3 * BLOCK);
    keys.shuffle(&mut StdRng::seed_from_u64(1));
    assert!(scan(&rig, &keys, &[0..3 * BLOCK]).await <= 60);
    let requests = rig.requests().await;
    assert_eq!(requests.iter().filter(|line| line.starts_with("GET")).count(), 300);
    assert!(requests.len() <= 330, "{}", requests.len());
}

#[tokio::test(start_paused = true)]
async fn a_listing_fetches_nothing_and_a_pruned_scan_little() {
    let (rig, keys) = table(300, "csv", BLOCK);
    list(&rig).await;
    assert_eq!(fetched(&rig).await, 0);
    scan(&rig, &keys[40..44], &[0..BLOCK]).await;
    assert_eq!(fetched(&rig).await, 14 * BLOCK);
}

#[tokio::test(start_paused = true)]
async fn a_failed_prefetch_is_not_the_readers_error_and_a_prefetched_file_is_never_stale() {
    let (rig, keys) = table(20, "csv", BLOCK);
    list(&rig).await;
    rig.origin.state().faults.extend([None, None, Some(Fault::Fail(ErrorKind::PermissionDenied))]);
    scan(&rig, &keys[..5], &[0..BLOCK]).await;
    rig.cache.flush().await;
    assert!(rig.counter(Counter::PrefetchBytes) >= 10 * BLOCK);
    let new = rig.origin.put(&keys[6], BLOCK);
    tokio::time::sleep(ROUND_TRIP).await;
    assert_eq!(rig.get(&keys[6], Some(ByteRange::From(0))).await.unwrap(), new);
}

/// A format whose files have columns of 50 KiB, which is much less than a block, and then a footer.
struct SmallChunks;

const SMALL_CHUNKS_FOOTER: Range<u64> = 2000 * KIB..2001 * KIB;

fn small_chunk(number: u64) -> Range<u64> {
    number * 50 * KIB..(number + 1) * 50 * KIB
}

#[async_trait]
impl FileLayout for SmallChunks {
    fn matches_name(&self, key: &str) -> bool {
        key.ends_with(".columns")
    }

    async fn layout(&self, file: &dyn FileBytes) -> Result<Option<Layout>> {
        let names = (0..40).map(|number| number.to_string()).collect();
        Ok(Layout::new(file.size(), names, (0..40).map(small_chunk).collect()))
    }
}

#[tokio::test]
async fn small_chunks_are_fetched_in_fragments_which_outlast_a_restart_and_can_be_evicted() {
    let directory = tempfile::tempdir().unwrap();
    let origin = Arc::<MockOrigin>::default();
    origin.state().latency = Duration::from_millis(10);
    let keys: Vec<_> = (0..40).map(|number| format!("t/{number:04}.columns")).collect();
    keys.iter().for_each(|key| drop(origin.put(key, SMALL_CHUNKS_FOOTER.end)));
    let start = async || {
        let settings = Settings::default().with_directories([directory.path()]);
        let cache = Cache::builder(settings).prefetcher(SmallChunks).build().unwrap();
        cache.ready().await;
        Rig { store: cache.store("s3://lake", origin.clone()), origin: origin.clone(), cache }
    };
    // The second chunk lies across two blocks.
    let query = [SMALL_CHUNKS_FOOTER, small_chunk(10), small_chunk(21)];

    let rig = start().await;
    list(&rig).await;
    scan(&rig, &keys, &query).await;
    let in_whole_blocks = 40 * (3 * 256 + 209) * KIB;
    let in_fragments = 40 * (4 * 16 + 4 * 16 + 1) * KIB;
    let cold = fetched(&rig).await;
    assert!((in_fragments..in_whole_blocks / 3).contains(&cold), "{cold}");
    rig.cache.close().await;

    let rig = start().await;
    scan(&rig, &keys, &query).await;
    let last = &keys[39];
    let data = &origin.history(last)[0].1;
    let together = rig.store.get_ranges(last, &query).await.unwrap();
    assert_eq!(together, query.clone().map(|range| part(data, range)));
    assert_eq!(fetched(&rig).await, 0);

    // A read that goes past the fragments gets the whole block.
    let wider = small_chunk(21).start..small_chunk(23).end;
    let object = rig.store.head(last, Default::default()).await.unwrap();
    let object = object.with_options(ReadOptions::default().with_prefetch(false));
    assert_eq!(object.read(wider.clone()).await.unwrap(), part(data, wider));
    assert_eq!(fetched(&rig).await, 256 * KIB);

    assert_eq!(rig.store.evict("t/").await.unwrap().objects, 40);
    assert_eq!(rig.cache.disks()[0].blocks, 0);
}
