//! What a read returns, and what it costs at the origin.

use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use lakecache::{ErrorKind, PopulateMode, ReadOptions};
use tokio::time::{Instant, sleep};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_cold_read_is_one_request_and_a_warm_one_none() {
    let rig = Rig::new(&[]);
    let size = 8 * MIB + 11;
    let ranges = [(5000..9000).into(), (BLOCK - 1..BLOCK + 1).into(), ByteRange::From(size - 5)];
    for range in ranges.into_iter().chain([8, 11, 12, BLOCK, MIB].map(ByteRange::Suffix)) {
        let key = format!("{range:?}");
        let expected = part(&rig.origin.put(&key, size), range.resolve(size).unwrap());
        for requests in [1, 0] {
            assert!(rig.get(&key, Some(range.clone())).await.unwrap() == expected, "{key}");
            assert_eq!(rig.requests().await.len(), requests, "{key}");
        }
        assert!(rig.origin.take_sent() < expected.len() as u64 + 2 * BLOCK, "{key}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_object_reads_whole_and_refuses_every_range() {
    let rig = Rig::new(&[]);
    rig.origin.put("empty", 0);
    for _ in 0..2 {
        for range in [(0..1).into(), ByteRange::From(0), ByteRange::Suffix(1), ByteRange::From(u64::MAX)] {
            assert_eq!(rig.get("empty", Some(range)).await.unwrap_err().kind(), ErrorKind::InvalidRange);
        }
        assert_eq!(rig.whole("empty").await, "");
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_misses_are_fetched_and_adjacent_ones_together() {
    let rig = Rig::new(&[]);
    let data = rig.origin.put("a", 10 * BLOCK);
    for block in [2, 3, 7] {
        rig.read("a", block * BLOCK..block * BLOCK + 1).await;
    }
    rig.requests().await;
    assert!(rig.whole("a").await == data);
    assert_eq!(rig.requests().await, [blocks(0..2), blocks(4..7), blocks(8..10)]);
    assert_eq!(rig.counter(Counter::DataCacheReadBytes), 3 * BLOCK);
    assert_eq!(rig.counter(Counter::RemoteReadBytes), 7 * BLOCK + 3);
    assert_eq!(rig.counter(Counter::BytesRead), 10 * BLOCK + 3);
    assert_eq!(rig.counter(Counter::DataCacheWriteBytes), 10 * BLOCK);
    assert_eq!(rig.counter(Counter::OriginBytes), rig.origin.take_sent());
}

#[tokio::test(start_paused = true)]
async fn an_object_is_cut_into_blocks_of_the_set_size() {
    let rig = Rig::new(&[("datacache_block_size", "1M")]);
    rig.origin.put("a", 12 * MIB + 1);
    rig.whole("a").await;
    assert_eq!(rig.counter(Counter::DataCacheWriteCounter), 13);
}

#[tokio::test(start_paused = true)]
async fn readers_share_one_fetch_before_the_version_is_known_even_with_no_tier() {
    for settings in [&[][..], &[DISK_ONLY]] {
        let rig = Rig::new(settings);
        let data = rig.origin.put("a", 4 * MIB);
        rig.origin.state().latency = SECOND;
        let pieces = join_all((0..32).map(|at| rig.read("a", MIB + at..MIB + at + 4096))).await;
        assert!(pieces.iter().zip(0..).all(|(piece, at)| *piece == part(&data, MIB + at..MIB + at + 4096)));
        assert_eq!(rig.requests().await, [blocks(4..5)]);
    }
}

#[tokio::test(start_paused = true)]
async fn cold_readers_of_different_ranges_each_take_one_round_trip() {
    let rig = Rig::new(&[]);
    rig.origin.put("a", 16 * MIB);
    rig.origin.state().latency = SECOND;
    let started = Instant::now();
    join_all((0..8).map(|at| rig.read("a", at * MIB..at * MIB + 10))).await;
    assert_eq!(started.elapsed().as_secs(), 1);
}

#[tokio::test(start_paused = true)]
async fn waiters_outlive_the_reader_that_began_the_fetch() {
    let rig = Rig::new(&[]);
    let data = rig.origin.put("a", BLOCK);
    rig.origin.state().latency = 10 * SECOND;
    let impatient = tokio::time::timeout(2 * SECOND, rig.whole("a"));
    let (gave_up, waited) = tokio::join!(impatient, async {
        sleep(SECOND).await;
        rig.whole("a").await
    });
    assert!(gave_up.is_err() && waited == data);
    assert_eq!(rig.requests().await.len(), 1);
}

#[test]
fn waiters_outlive_the_runtime_that_began_the_fetch() {
    let runtime =
        || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let rig = Rig::new(&[LONG_TTL]);
    let doomed = runtime();
    let data = rig.origin.put("a", BLOCK);
    rig.origin.inject([origin::Fault::Stall]);
    let reply = doomed.block_on(rig.store.get("a", Get::default())).unwrap();
    drop(doomed);
    assert!(runtime().block_on(reply.body.bytes()).unwrap() == data);
}

#[tokio::test(start_paused = true)]
async fn bytes_reach_the_reader_before_their_block_is_whole() {
    let rig = Rig::new(&[]);
    let data = rig.origin.put("a", BLOCK);
    rig.origin.state().pause_per_chunk = SECOND;
    let started = Instant::now();
    let first = rig.store.get("a", Get::default()).await.unwrap().body.try_next().await.unwrap().unwrap();
    assert!(data.starts_with(&first));
    assert_eq!(started.elapsed().as_secs(), 1);
}

#[tokio::test(start_paused = true)]
async fn memory_hits_are_not_copied() {
    let rig = Rig::new(&[]);
    rig.origin.put("a", BLOCK);
    rig.whole("a").await;
    let object = rig.store.head("a", Get::default()).await.unwrap();
    assert_eq!(object.read(7..20).await.unwrap().as_ptr(), rig.whole("a").await[7..].as_ptr());
    assert_eq!(object.read(7..BLOCK + 1).await.unwrap_err().kind(), ErrorKind::InvalidRange);
}

#[tokio::test(start_paused = true)]
async fn stores_share_the_cache_but_not_their_keys() {
    let rig = Rig::new(&[]);
    let other = Arc::new(MockOrigin::default());
    let ours = rig.origin.put("a", 100);
    let theirs = other.put("a", 100).slice(..);
    // The same key, ETag and size, so only the store's name tells the blocks apart.
    assert_eq!(rig.origin.info("a"), other.info("a"));
    let second = Rig { store: rig.cache.store("s3://other", other.clone()), origin: other, ..rig.clone() };
    assert_eq!((rig.whole("a").await, second.whole("a").await), (ours, theirs));
    assert_eq!(second.requests().await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_scoped_store_has_its_own_options_and_counters() {
    let rig = Rig::new(&[]);
    rig.origin.put("a", 2 * BLOCK);
    rig.read("a", 0..1).await;
    rig.cache.flush().await;
    let options = ReadOptions::default().with_populate_mode(PopulateMode::Never);
    let scan = Rig { store: rig.store.scoped(options), ..rig.clone() };
    for _ in 0..2 {
        scan.whole("a").await;
    }
    let stats = scan.store.stats();
    assert_eq!(
        [Counter::DataCacheReadBytes, Counter::RemoteReadBytes].map(|name| stats[name]),
        [2 * BLOCK; 2]
    );
    assert_eq!(stats[Counter::DataCacheWriteBytes], 0);
    assert_eq!(rig.counter(Counter::BytesRead), 4 * BLOCK + 1);
}

#[tokio::test(start_paused = true)]
async fn what_bypasses_the_cache_is_read_exactly_and_counted() {
    for (setting, reason) in [
        (("datacache_enable", "false"), Counter::BypassDisabled),
        (("enable_scan_datacache", "false"), Counter::BypassDisabled),
        (("exclude_paths", "lake/logs/**"), Counter::BypassExcluded),
    ] {
        let rig = Rig::new(&[setting]);
        let data = rig.origin.put("logs/a", MIB);
        assert_eq!(rig.read("logs/a", 5..10).await, part(&data, 5..10));
        let object = rig.store.head("logs/a", Get::default()).await.unwrap();
        assert_eq!(object.read(5..10).await.unwrap(), part(&data, 5..10));
        assert_eq!(rig.requests().await, ["GET 5..10", "HEAD", "GET 5..10"]);
        assert_eq!(
            [reason, Counter::RemoteReadBytes, Counter::MemUsedBytes].map(|name| rig.counter(name)),
            [2, 10, 0]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn sequential_reads_are_prefetched_from_the_third_on() {
    let rig = Rig::new(&[("enable_prefetch", "true"), LONG_TTL]);
    let data = rig.origin.put("a.csv", 32 * MIB);
    rig.origin.state().latency = SECOND;
    let started = Instant::now();
    for block in 0..128 {
        let range = block * BLOCK..(block + 1) * BLOCK;
        assert!(rig.read("a.csv", range.clone()).await == part(&data, range));
        assert_eq!(rig.counter(Counter::PrefetchBytes) > 0, block >= 2);
    }
    assert!(started.elapsed() < 10 * SECOND, "{:?} for 128 round trips", started.elapsed());
    assert_eq!(rig.origin.take_sent(), 32 * MIB);
    assert_eq!(
        [Counter::PrefetchBytes, Counter::PrefetchUsedBytes].map(|name| rig.counter(name)),
        [125 * BLOCK; 2]
    );
}

#[tokio::test]
async fn prefetched_bytes_count_as_used_once_and_only_where_they_are_read() {
    for settings in [&[][..], &[DISK_ONLY]] {
        let directory = tempfile::tempdir().unwrap();
        let rig = Rig::on_disk(Arc::default(), directory.path(), settings).await;
        rig.origin.put("a", 4 * BLOCK);
        assert!(rig.store.head("a", Get::default()).await.unwrap().prefetch(0..3 * BLOCK));
        rig.cache.flush().await;
        let reads = [
            (900..1000, 100),
            (100..200, 100),
            (900..1000, 0),
            (0..950, 800),
            (BLOCK - 10..2 * BLOCK + 5, BLOCK + 15),
            (BLOCK..2 * BLOCK, 0),
            (3 * BLOCK - 1..4 * BLOCK, 1),
        ];
        for (range, new_bytes) in reads {
            let before = rig.counter(Counter::PrefetchUsedBytes);
            rig.read("a", range.clone()).await;
            assert_eq!(rig.counter(Counter::PrefetchUsedBytes) - before, new_bytes, "{range:?}");
        }
    }
}
