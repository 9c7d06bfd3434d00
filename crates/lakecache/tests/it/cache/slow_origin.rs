//! A slow request is overtaken, and throttling is outlasted.

use std::time::Duration;

use lakecache::{Counter, ErrorKind, Get};
use tokio::time::{Instant, sleep};

use super::origin::Fault;
use super::{BLOCK, KIB, LONG_TTL, MIB, Rig};

/// A cache that has seen 200 replies of 20 ms.
async fn with_history() -> Rig {
    let rig = Rig::new(&[LONG_TTL]);
    rig.origin.state().latency = Duration::from_millis(20);
    read_new_files(&rig, "old", 200).await;
    rig.requests().await;
    rig
}

async fn read_new_files(rig: &Rig, name: &str, count: usize) {
    for key in (0..count).map(|number| format!("{name}{number}")) {
        let data = rig.origin.put(&key, KIB);
        assert_eq!(rig.whole(&key).await, data);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_hangs_or_a_body_that_stalls_is_overtaken() {
    for fault in [Fault::Hang, Fault::Stall] {
        let rig = with_history().await;
        let data = rig.origin.put("a", BLOCK);
        rig.origin.inject([fault]);
        let started = Instant::now();
        assert_eq!(rig.whole("a").await, data);
        assert!(started.elapsed() < Duration::from_millis(250), "{fault:?}");
        assert_eq!((rig.requests().await.len(), rig.counter(Counter::OriginHedges)), (2, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn hedges_stay_within_their_budget_when_every_request_is_slow() {
    let rig = with_history().await;
    rig.origin.state().faults.extend([Some(Fault::Hang), None].repeat(10));
    read_new_files(&rig, "hanging", 10).await;
    rig.origin.state().latency = Duration::from_millis(400);
    read_new_files(&rig, "slow", 200).await;
    assert!(rig.counter(Counter::OriginHedges) <= rig.counter(Counter::OriginRequests) / 20);
}

#[tokio::test(start_paused = true)]
async fn throttling_is_outlasted_for_its_time_limit_and_stops_prefetch() {
    let rig = Rig::new(&[LONG_TTL]);
    let data = rig.origin.put("a", MIB);
    let object = rig.store.head("a", Get::default()).await.unwrap();
    rig.origin.state().standing_fault = Some(Fault::Throttle);
    let recover = async {
        sleep(Duration::from_millis(100)).await;
        assert!(!object.prefetch(BLOCK..MIB));
        sleep(Duration::from_secs(29)).await;
        rig.origin.state().standing_fault = None;
    };
    assert_eq!(tokio::join!(rig.read("a", 0..9), recover).0, data[..9]);
    assert!(rig.requests().await.len() < 40);

    rig.origin.state().standing_fault = Some(Fault::Throttle);
    let started = Instant::now();
    assert_eq!(rig.get("b", None).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!((30..45).contains(&started.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn a_read_of_a_whole_object_that_is_dropped_at_once_fetches_one_part() {
    let rig = Rig::new(&[LONG_TTL]);
    rig.origin.put("a", 64 * MIB);
    drop(rig.store.get("a", Get::default()).await.unwrap());
    rig.cache.flush().await;
    assert_eq!(rig.origin.take_sent(), 4 * MIB);
}
