use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::super::buffer::PARALLEL_FETCHES;
use super::*;
use crate::ObjectStoreSource;

/// Ranges of 100 bytes, too far apart to be joined.
fn apart(numbers: Range<u64>) -> Vec<Range<u64>> {
    numbers.map(|number| number * 200..number * 200 + 100).collect()
}

#[tokio::test(start_paused = true)]
async fn init_does_no_io_and_a_second_needs_a_reset() {
    let (source, cache) = open(options());
    cache.init(apart(0..3)).unwrap();
    let error = cache.init([]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("reset"), "{error}");
    cache.reset();
    cache.init(apart(0..3)).unwrap();
    assert_eq!(source.requests().await, []);
}

#[tokio::test(start_paused = true)]
async fn ranges_are_united_joined_across_holes_and_cut() {
    let (source, cache) = open(options().with_pre_buffer_limit(SIZE));
    cache
        .init([61..70, 10..30, 0..20, 40..50, 5..5, 1000..1250, 1255..1290, 1295..1310, 10_040..20_000])
        .unwrap();
    assert_served(&cache, 0..1).await;
    let expected = [0..50, 61..70, 1000..1100, 1100..1200, 1200..1290, 1295..1310, 10_040..SIZE];
    assert_eq!(source.requests().await, expected);
    assert_served(&cache, 25..45).await;
    assert_served(&cache, 1050..1260).await;
    assert_eq!(source.requests().await, []);
}

#[tokio::test(start_paused = true)]
async fn a_round_of_too_many_ranges_is_refused() {
    let cache = ReadAheadCache::new(Source::new(None, SIZE), options());
    assert!(cache.init([0..u64::MAX]).unwrap_err().to_string().contains("range_size_limit"));
}

#[tokio::test(start_paused = true)]
async fn a_read_starts_its_range_and_those_after_it_up_to_the_limit() {
    let (source, cache) = open(options());
    cache.init(apart(0..10)).unwrap();
    assert_served(&cache, 400..500).await;
    assert_eq!(source.requests().await, apart(2..5));
    assert_served(&cache, 400..500).await;
    assert_eq!(source.requests().await, []);
    assert_served(&cache, 600..700).await;
    assert_eq!(source.requests().await, apart(5..6));
}

#[tokio::test(start_paused = true)]
async fn a_range_larger_than_the_limit_starts_alone() {
    let (source, cache) = open(options().with_pre_buffer_limit(0));
    cache.init(apart(0..3)).unwrap();
    assert_served(&cache, 0..100).await;
    assert_eq!(source.requests().await, apart(0..1));
}

#[tokio::test(start_paused = true)]
async fn memory_follows_the_look_ahead_however_much_of_each_range_is_read() {
    for (length, backwards) in [(100, false), (1, false), (100, true), (1, true)] {
        let (source, cache) = open(options());
        let mut ranges = apart(0..50);
        cache.init(ranges.clone()).unwrap();
        if backwards {
            ranges.reverse();
        }
        for range in ranges {
            assert_served(&cache, range.start..range.start + length).await;
            assert!(source.reserved() <= 300);
        }
        assert_eq!(source.requests().await, apart(0..50));
    }
}

#[tokio::test(start_paused = true)]
async fn a_range_that_was_read_through_is_let_go_and_not_fetched_again() {
    let (source, cache) = open(options().with_pre_buffer_limit(SIZE));
    cache.init([0..40, 50..100, 200..300]).unwrap();
    for range in [50..100, 0..40, 200..210] {
        assert_served(&cache, range).await;
    }
    assert_eq!(source.reserved(), 100);
    assert_declined(&cache, 0..40).await;
    assert_eq!(source.requests().await, apart(0..2));
}

#[tokio::test(start_paused = true)]
async fn the_sources_budget_shortens_the_look_ahead_and_no_read_waits_for_it() {
    let source = Source::new(Some(SIZE), 200);
    let [first, second] = [(); 2].map(|()| ReadAheadCache::new(source.clone(), options()));
    first.init(apart(0..5)).unwrap();
    second.init(apart(0..5)).unwrap();
    assert_served(&first, 0..100).await;
    assert_declined(&second, 0..100).await;
    assert_eq!(source.requests().await, apart(0..2));
    drop(first);
    assert_served(&second, 200..300).await;
    assert_eq!(source.requests().await, apart(1..3));
}

#[tokio::test(start_paused = true)]
async fn a_read_waits_for_its_own_bytes_only() {
    let (source, cache) = open(options());
    source.stall_at.send_replace(30);
    cache.init(apart(0..2)).unwrap();
    assert_served(&cache, 5..25).await;
    assert_eq!(source.open_requests(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_look_ahead_keeps_a_limited_number_of_requests_open() {
    let (source, cache) = open(options().with_pre_buffer_limit(SIZE));
    source.stall_at.send_replace(100);
    cache.init(apart(0..50)).unwrap();
    assert_served(&cache, 0..100).await;
    assert_eq!(source.requests().await.len(), 1 + PARALLEL_FETCHES);
    source.stall_at.send_replace(SIZE);
    assert_eq!(source.requests().await.len(), 49 - PARALLEL_FETCHES);
}

#[tokio::test(start_paused = true)]
async fn a_failed_range_declines_and_the_caller_gets_its_own_result() {
    let (source, cache) = open(options());
    source.failing.lock().extend([0, 20]);
    cache.init(apart(0..2)).unwrap();
    assert_eq!(cache.read(10..20).await.unwrap(), content(10..20));
    assert_eq!(cache.read(20..30).await.unwrap_err().to_string(), "no 20..30");
    assert_served(&cache, 200..300).await;
    assert_eq!(source.requests().await, [0..100, 10..20, 20..30, 200..300]);
}

#[tokio::test(start_paused = true)]
async fn release_buffers_ends_every_fetch_and_declines_the_reads_that_wait() {
    let (source, cache) = open(options());
    source.stall_at.send_replace(0);
    cache.init(apart(0..3)).unwrap();
    tokio::join!(assert_declined(&cache, 0..10), assert_declined(&cache, SIZE - 8..SIZE), async {
        rest().await;
        assert_eq!(source.open_requests(), 4);
        cache.release_buffers().await;
        assert_eq!(source.open_requests(), 0);
    });
    assert_eq!(source.reserved(), 0);
    cache.init([]).unwrap();
}

#[tokio::test(start_paused = true)]
async fn dropping_the_cache_ends_every_fetch() {
    let (source, cache) = open(options());
    source.stall_at.send_replace(10);
    cache.init(apart(0..3)).unwrap();
    assert_served(&cache, 0..10).await;
    assert!(tokio::time::timeout(Duration::from_secs(1), cache.try_read(SIZE - 8..SIZE)).await.is_err());
    assert_eq!(source.open_requests(), 4);
    drop(cache);
    rest().await;
    assert_eq!((source.open_requests(), source.reserved()), (0, 0));
}

#[tokio::test]
async fn a_plain_object_store_is_pinned_to_one_version() {
    let (store, path) = (Arc::new(InMemory::new()), "file".into());
    store.put(&path, content(0..SIZE).into()).await.unwrap();
    let source = ObjectStoreSource::new(store.clone(), store.head(&path).await.unwrap());
    let cache = ReadAheadCache::new(source, options());
    assert_served(&cache, SIZE - 8..SIZE).await;

    store.put(&path, content(1..SIZE + 1).into()).await.unwrap();
    cache.init([0..10]).unwrap();
    assert_served(&cache, SIZE - 50..SIZE).await;
    assert_eq!(cache.read(0..10).await.unwrap_err().kind(), ErrorKind::VersionChanged);
}

#[tokio::test(start_paused = true)]
async fn any_reads_of_any_plan_give_the_files_bytes() {
    for seed in 0..200 {
        let mut rng = StdRng::seed_from_u64(seed);
        let limit = rng.random_range(0..1000);
        let (source, cache) = open(options().with_pre_buffer_limit(limit));
        let mut ranges = |count, longest| -> Vec<_> {
            let range = |_| {
                let start = rng.random_range(0..3000);
                start..start + rng.random_range(0..longest)
            };
            (0..count).map(range).collect()
        };
        cache.init(ranges(20, 300)).unwrap();
        source.failing.lock().extend([150, 1050]);
        for batch in ranges(30, 150).chunks(3) {
            let reads = futures::future::join_all(batch.iter().map(|range| cache.try_read(range.clone())));
            for (range, bytes) in batch.iter().zip(reads.await) {
                assert!(bytes.is_none_or(|bytes| bytes == content(range.clone())), "seed {seed}");
            }
            assert!(source.reserved() <= limit.max(300), "seed {seed}");
        }
        let metrics = cache.metrics();
        assert_eq!(metrics.read_hits + metrics.block_hits + metrics.read_misses, 30);
        assert!(source.requests().await.len() as u64 <= metrics.io_count, "seed {seed}");
    }
}
