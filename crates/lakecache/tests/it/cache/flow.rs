//! Large reads, stalled readers and `max_inflight_bytes`.

use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_large_read_keeps_several_parts_in_flight() {
    let rig = Rig::new(&[]);
    let data = rig.origin.put("a", 64 * MIB);
    rig.origin.state().latency = SECOND;
    let started = Instant::now();
    assert!(rig.whole("a").await == data);
    let requests = rig.requests().await.len() as u64;
    assert_eq!(requests, 16);
    assert!(started.elapsed().as_secs() <= 1 + requests / 4, "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn many_readers_fit_a_small_budget_and_give_it_all_back() {
    let rig = Rig::new(&[("max_inflight_bytes", "2M"), DISK_ONLY, LONG_TTL]);
    let data = rig.origin.put("a", 24 * MIB);
    rig.origin.state().latency = SECOND / 100;
    let read = async |at: u64| {
        let range = at * MIB / 2..at * MIB / 2 + 3 * MIB;
        assert!(rig.read("a", range.clone()).await == part(&data, range));
    };
    let watch = async {
        loop {
            assert!(rig.counter(Counter::InflightBytes) <= 2 * MIB);
            sleep(SECOND / 300).await;
        }
    };
    tokio::select! { _ = join_all((0..40).map(read)) => {}, () = watch => {} }
    rig.cache.flush().await;
    assert_eq!(rig.counter(Counter::InflightBytes), 0);
}

#[tokio::test(start_paused = true)]
async fn stalled_readers_give_up_their_room_and_can_go_on_later() {
    let rig = Rig::new(&[("max_inflight_bytes", "16M"), ("datacache_mem_size", "4M"), LONG_TTL]);
    let data = rig.origin.put("a", 80 * MIB);
    let mut stalled = Vec::new();
    for at in 0..64 {
        let get = Get { range: Some((at * MIB..(at + 16) * MIB).into()), ..Get::default() };
        let mut body = rig.store.get("a", get).await.unwrap().body;
        let taken = body.try_next().await.unwrap().unwrap().len() as u64;
        stalled.push((body, at * MIB + taken..(at + 16) * MIB));
    }
    sleep(2 * SECOND).await;
    assert!(rig.counter(Counter::InflightBytes) <= 6 * MIB);
    assert!(rig.counter(Counter::MemUsedBytes) <= 4 * MIB);

    let other = rig.origin.put("b", 16 * MIB);
    rig.origin.state().latency = SECOND / 10;
    let started = Instant::now();
    assert!(rig.whole("b").await == other);
    assert!(started.elapsed() <= SECOND / 2, "16 parts took {:?}", started.elapsed());
    for (body, rest) in stalled.into_iter().step_by(16) {
        assert!(body.bytes().await.unwrap() == part(&data, rest));
    }
}

#[tokio::test(start_paused = true)]
async fn prefetch_stops_at_half_of_the_budget_and_reads_go_on() {
    let rig = Rig::new(&[("max_inflight_bytes", "8M")]);
    let data = rig.origin.put("a", 32 * MIB);
    let object = rig.store.head("a", Get::default()).await.unwrap();
    rig.origin.state().latency = SECOND;
    assert!(!object.prefetch(0..16 * MIB));
    assert_eq!(rig.counter(Counter::InflightBytes), 4 * MIB);
    let started = Instant::now();
    assert_eq!(object.read(30 * MIB..30 * MIB + 9).await.unwrap(), part(&data, 30 * MIB..30 * MIB + 9));
    assert_eq!(started.elapsed().as_secs(), 1);
}

#[tokio::test(start_paused = true)]
async fn memory_shrinks_to_the_hottest_blocks_and_grows_again() {
    let rig = Rig::new(&[LONG_TTL]);
    rig.origin.put("a", 32 * MIB);
    rig.whole("a").await;
    rig.read("a", 4 * MIB..7 * MIB).await;
    rig.cache.set("datacache_mem_size", "4M").unwrap();
    assert!(rig.counter(Counter::MemUsedBytes) <= 4 * MIB);
    rig.requests().await;
    rig.read("a", 4 * MIB..7 * MIB).await;
    assert_eq!(rig.requests().await, [""; 0]);
    rig.cache.set("datacache_mem_size", "40M").unwrap();
    rig.whole("a").await;
    assert!(rig.counter(Counter::MemUsedBytes) > 32 * MIB);
    rig.cache.set("disable_storage_page_cache", "true").unwrap();
    assert!(rig.counter(Counter::MemUsedBytes) < BLOCK);
}

#[tokio::test(start_paused = true)]
async fn the_table_of_versions_is_bounded_and_counts_as_memory() {
    let rig = Rig::new(&[("datacache_mem_size", "8M")]);
    for index in 0..3000 {
        let key = format!("{index:0500}");
        rig.origin.put(&key, 1);
        rig.store.head(&key, Get::default()).await.unwrap();
    }
    assert!((MIB / 2..=MIB).contains(&rig.counter(Counter::MemUsedBytes)));
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_holds_a_block_does_not_wait_for_one_that_needs_its_room() {
    let rig = Rig::new(&[("max_inflight_bytes", "256K"), ("metadata_ttl_seconds", "0")]);
    rig.origin.put("a", MIB);
    rig.origin.state().latency = 10 * SECOND;
    let read = async |(delay, start)| {
        sleep(delay * SECOND).await;
        rig.read("a", start..start + 1).await
    };
    let reads = join_all([(0, 0), (1, 0), (2, BLOCK)].map(read));
    assert!(tokio::time::timeout(100 * SECOND, reads).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_stalled_reader_whose_fetch_failed_gives_up_its_room_too() {
    let rig = Rig::new(&[("max_inflight_bytes", "4M"), ("origin_max_retries", "0"), LONG_TTL]);
    rig.origin.put("a", 8 * MIB);
    rig.store.head("a", Get::default()).await.unwrap();
    rig.origin.inject([origin::Fault::Stall]);
    let _stalled =
        rig.store.get("a", Get { range: Some((0..7 * MIB).into()), ..Get::default() }).await.unwrap();
    assert_eq!(rig.counter(Counter::InflightBytes), 2 * MIB);
    sleep(60 * SECOND).await;
    assert_eq!(rig.counter(Counter::InflightBytes), 0);
}
