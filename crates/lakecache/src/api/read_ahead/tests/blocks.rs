use futures::future::join_all;

use super::*;

#[tokio::test(start_paused = true)]
async fn blocks_are_counted_from_the_end_and_the_first_is_short() {
    let (source, cache) = open(options());
    for range in [SIZE - 8..SIZE, SIZE - 100..SIZE, SIZE - 101..SIZE - 100, 0..4, 46..50] {
        assert_served(&cache, range).await;
    }
    assert_eq!(source.requests().await, [0..50, SIZE - 200..SIZE - 100, SIZE - 100..SIZE]);
}

#[tokio::test(start_paused = true)]
async fn concurrent_readers_wait_for_one_fetch() {
    let (source, cache) = open(options());
    source.stall_at.send_replace(0);
    let readers = join_all((1..=8).map(|reader| assert_served(&cache, SIZE - 8 * reader..SIZE)));
    tokio::join!(readers, async {
        assert_eq!(source.requests().await, [SIZE - 100..SIZE]);
        source.stall_at.send_replace(SIZE);
    });
    assert_eq!(source.requests().await, []);
}

#[tokio::test(start_paused = true)]
async fn a_block_outlives_the_reader_that_started_it() {
    let (source, cache) = open(options());
    source.stall_at.send_replace(0);
    assert!(tokio::time::timeout(Duration::from_secs(1), cache.try_read(0..4)).await.is_err());
    source.stall_at.send_replace(SIZE);
    assert_served(&cache, 0..4).await;
    assert_eq!(source.requests().await, [0..50]);
}

#[tokio::test(start_paused = true)]
async fn at_the_limit_new_blocks_are_declined_and_none_is_evicted() {
    let (source, cache) = open(options());
    for start in [50, 150, 250] {
        assert_served(&cache, start..start + 1).await;
    }
    assert_declined(&cache, 350..351).await;
    assert_served(&cache, 60..70).await;
    assert_eq!(source.requests().await, [50..150, 150..250, 250..350]);
}

#[tokio::test(start_paused = true)]
async fn reads_that_no_one_block_holds_are_declined_with_no_fetch() {
    let (source, cache) = open(options());
    for range in [50..151, 149..151, SIZE - 1..SIZE + 1, SIZE + 5..u64::MAX] {
        assert_declined(&cache, range).await;
    }
    assert_eq!(source.requests().await, []);
    assert_eq!(cache.read(149..151).await.unwrap(), content(149..151));
    assert_eq!(source.requests().await, [149..151]);
    assert!(cache.read(SIZE - 1..SIZE + 1).await.is_err());
    assert_eq!(cache.read(Range { start: 9, end: 3 }).await.unwrap_err().kind(), ErrorKind::InvalidRange);
}

#[tokio::test(start_paused = true)]
async fn a_failed_block_is_not_fetched_again_and_its_error_is_never_the_callers() {
    let (source, cache) = open(options());
    source.failing.lock().push(50);
    assert_eq!(cache.read(60..70).await.unwrap(), content(60..70));
    source.failing.lock().clear();
    assert_eq!(cache.read(80..90).await.unwrap(), content(80..90));
    assert_eq!(source.requests().await, [50..150, 60..70, 80..90]);
}

#[tokio::test(start_paused = true)]
async fn zero_for_either_setting_or_an_unknown_size_turns_blocks_off() {
    let cases = [
        (Some(SIZE), options().with_block_size(0)),
        (Some(SIZE), options().with_block_cache_limit(0)),
        (None, options()),
    ];
    for (size, options) in cases {
        let source = Source::new(size, SIZE);
        let cache = ReadAheadCache::new(source.clone(), options);
        cache.init([500..520]).unwrap();
        assert_declined(&cache, SIZE - 8..SIZE).await;
        assert_served(&cache, 500..510).await;
        assert_eq!(source.requests().await, [500..520]);
    }
}

#[tokio::test(start_paused = true)]
async fn covered_reads_never_go_to_the_blocks() {
    let (source, cache) = open(options());
    cache.init([60..70, 1060..1070]).unwrap();
    source.failing.lock().push(1060);
    assert_served(&cache, 62..64).await;
    assert_declined(&cache, 1062..1064).await;
    assert_eq!(source.requests().await, [60..70, 1060..1070]);
    assert_served(&cache, 65..75).await;
    assert_eq!(source.requests().await, [50..150]);
}

#[tokio::test(start_paused = true)]
async fn reset_keeps_the_blocks_and_release_buffers_drops_them() {
    let (source, cache) = open(options().with_block_cache_limit(100));
    for _ in 0..2 {
        cache.init([0..10]).unwrap();
        assert_served(&cache, 0..10).await;
        assert_served(&cache, SIZE - 8..SIZE).await;
        cache.reset();
    }
    assert_eq!(source.requests().await, [0..10, 0..10, SIZE - 100..SIZE]);
    cache.release_buffers().await;
    assert_served(&cache, SIZE - 8..SIZE).await;
    assert_eq!(source.requests().await, [SIZE - 100..SIZE]);
}

#[tokio::test(start_paused = true)]
async fn the_metrics_have_their_names_and_add_up() {
    let (_, cache) = open(options());
    cache.init([0..20, 25..40]).unwrap();
    for range in [0..20, 25..40, SIZE - 8..SIZE, SIZE - 30..SIZE, SIZE - 9..SIZE, 1000..1500] {
        cache.read(range).await.unwrap();
    }
    let expected = [
        ("read.count", 6),
        ("read.bytes", 582),
        ("read.hits", 2),
        ("read.hit-bytes", 35),
        ("read.misses", 1),
        ("read.miss-bytes", 500),
        ("block.hits", 3),
        ("block.hit-bytes", 47),
        ("block.fetches", 1),
        ("block.fetch-bytes", 100),
        ("io.count", 2),
        ("io.bytes", 140),
    ];
    let found: Vec<_> = cache.metrics().iter().map(|(name, value)| (name.to_owned(), value)).collect();
    assert_eq!(found, expected.map(|(name, value)| (format!("read-ahead-cache.{name}"), value)));
}
