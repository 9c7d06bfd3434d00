//! With default settings, a scan sees every change that was finished before it began, for few checks.

use std::time::Duration;

use futures::TryStreamExt;
use lakecache::{Counter, ErrorKind, Get, Store};
use tokio::time::{Instant, sleep};

use super::origin::Fault;
use super::{KIB, Rig};

const ROUND_TRIP: Duration = Duration::from_millis(30);

/// A cache that holds `count` files of the folder `t/`, whose scan is over.
async fn warm_table(count: usize, settings: &[(&str, &str)]) -> (Rig, Vec<String>) {
    let rig = Rig::new(&[&[("metadata_ttl_seconds", "auto")], settings].concat());
    rig.origin.state().latency = ROUND_TRIP;
    let keys: Vec<_> = (0..count).map(|number| format!("t/day={}/{number:05}", number / 1000)).collect();
    for key in &keys {
        put(&rig, key);
        rig.whole(key).await;
    }
    sleep(Duration::from_secs(60)).await;
    rig.requests().await;
    (rig, keys)
}

/// The object has no headers, as in many stores.
fn put(rig: &Rig, key: &str) -> bytes::Bytes {
    rig.origin.put(key, KIB)
}

async fn read(store: &Store, key: &str) -> lakecache::Result<bytes::Bytes> {
    store.get(key, Get::default()).await?.body.bytes().await
}

async fn list(store: &Store) -> lakecache::Result<usize> {
    Ok(store.list("t/").try_collect::<Vec<_>>().await?.len())
}

/// Reads the files one after another. Returns the round trips that it waited, and the requests that it caused.
async fn scan(rig: &Rig, keys: &[String]) -> (u128, Vec<String>) {
    let started = Instant::now();
    for key in keys {
        rig.whole(key).await;
    }
    let round_trips = started.elapsed().as_millis() / ROUND_TRIP.as_millis();
    let requests = rig.requests().await;
    sleep(Duration::from_secs(60)).await;
    (round_trips, requests)
}

#[tokio::test(start_paused = true)]
async fn a_change_during_a_pause_of_one_round_trip_shows_in_the_next_read() {
    let (rig, keys) = warm_table(10, &[]).await;
    list(&rig.store).await.unwrap();
    rig.whole(&keys[0]).await;
    rig.whole(&keys[1]).await;
    let new = put(&rig, &keys[2]);
    rig.origin.delete(&keys[3]);
    sleep(ROUND_TRIP).await;
    assert_eq!(rig.whole(&keys[2]).await, new);
    assert_eq!(rig.get(&keys[3], None).await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_polls_sees_each_change_and_one_that_never_pauses_lags_by_a_second_at_most() {
    let (rig, keys) = warm_table(400, &[]).await;
    for _ in 0..3 {
        let new = put(&rig, &keys[0]);
        assert_eq!(rig.whole(&keys[0]).await, new);
    }
    rig.whole(&keys[1]).await;
    let new = put(&rig, &keys[399]);
    for key in &keys[2..202] {
        rig.whole(key).await;
        sleep(Duration::from_millis(5)).await;
    }
    assert_eq!(rig.whole(&keys[399]).await, new);
}

#[tokio::test(start_paused = true)]
async fn a_long_scan_renews_its_checks_without_waiting() {
    let (rig, keys) = warm_table(900, &[]).await;
    let mut waits = 0;
    for key in &keys {
        let started = Instant::now();
        rig.whole(key).await;
        waits += usize::from(!started.elapsed().is_zero());
        sleep(Duration::from_millis(5)).await;
    }
    assert_eq!(waits, 2);
    assert!(rig.requests().await.len() <= 900 / 20);
}

#[tokio::test(start_paused = true)]
async fn the_clients_own_listing_is_the_check() {
    let (rig, keys) = warm_table(200, &[]).await;
    for expected_round_trips in [1, 0] {
        list(&rig.store).await.unwrap();
        let (round_trips, requests) = scan(&rig, &keys).await;
        assert_eq!(round_trips, expected_round_trips);
        assert_eq!(requests.iter().filter(|line| line.starts_with("LIST")).count(), 1);
        assert!(requests.len() <= 1 + 200 / 40, "{requests:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn files_read_by_name_share_one_listing_which_the_next_scan_sends_at_once() {
    let (rig, mut keys) = warm_table(200, &[]).await;
    keys.reverse();
    for expected_round_trips in [2, 1] {
        let (round_trips, requests) = scan(&rig, &keys).await;
        assert_eq!(round_trips, expected_round_trips);
        assert!(requests.len() <= 200 / 20, "{requests:?}");
    }
    assert_eq!(scan(&rig, &keys[..1]).await.1.len(), 2);
    assert_eq!(scan(&rig, &keys[..1]).await.1, ["HEAD"]);
}

#[tokio::test(start_paused = true)]
async fn a_folder_that_may_not_be_listed_is_checked_by_heads_that_are_sent_ahead() {
    let (rig, keys) = warm_table(200, &[]).await;
    rig.origin.state().list_fault = Some(ErrorKind::PermissionDenied);
    assert_eq!(scan(&rig, &keys).await.1.len(), 201);
    let (round_trips, requests) = scan(&rig, &keys).await;
    assert!(round_trips <= 20 && requests.iter().all(|line| line == "HEAD"), "{round_trips}");
}

#[tokio::test(start_paused = true)]
async fn a_huge_folder_is_listed_only_in_part_and_only_once() {
    let (rig, keys) = warm_table(40, &[]).await;
    (0..20_000).for_each(|number| _ = rig.origin.put(&format!("t/a{number}"), 0));
    for expected in [10_000, 0] {
        scan(&rig, &keys).await;
        assert_eq!(std::mem::take(&mut rig.origin.state().listed), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_right_to_read_that_is_withdrawn_shows_though_the_folder_can_be_listed() {
    let (rig, keys) = warm_table(20, &[]).await;
    scan(&rig, &keys).await;
    rig.origin.state().standing_fault = Some(Fault::Fail(ErrorKind::PermissionDenied));
    list(&rig.store).await.unwrap();
    for outcome in futures::future::join_all(keys.iter().map(|key| rig.get(key, None))).await {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::PermissionDenied);
    }
}

#[tokio::test(start_paused = true)]
async fn a_listing_from_before_a_write_through_the_cache_does_not_hide_it() {
    let (rig, keys) = warm_table(3, &[]).await;
    let scan = rig.store.begin_scan();
    list(&scan).await.unwrap();
    read(&scan, &keys[0]).await.unwrap();
    let guard = rig.store.begin_write(&keys[1]);
    let new = put(&rig, &keys[1]);
    guard.finish().await;
    assert_eq!(read(&scan, &keys[1]).await.unwrap(), new);
}

#[tokio::test(start_paused = true)]
async fn a_file_that_was_warmed_gets_its_headers_from_the_origin_and_not_from_a_listing() {
    let (rig, _) = warm_table(0, &[]).await;
    let keys: Vec<_> = (0..200).map(|number| format!("t/{number:03}")).collect();
    for key in &keys {
        put(&rig, key);
        rig.origin.set_header(key, "content-type", "text/csv");
    }
    rig.store.warm("t/", Default::default()).await.unwrap();
    sleep(Duration::from_secs(60)).await;
    let started = Instant::now();
    for key in &keys {
        assert_eq!(rig.store.head(key, Get::default()).await.unwrap().info().headers.len(), 1);
    }
    assert!(started.elapsed() < 25 * ROUND_TRIP, "{:?}", started.elapsed());
}

#[tokio::test]
async fn a_warmed_file_gets_its_headers_once_its_path_is_no_longer_immutable() {
    let directory = tempfile::tempdir().unwrap();
    let settings = [("immutable_paths", "lake/*"), ("metadata_ttl_seconds", "auto")];
    let rig = Rig::on_disk(Default::default(), directory.path(), &settings).await;
    let keys = ["t/a", "t/b", "t/c"];
    for key in keys {
        put(&rig, key);
        rig.origin.set_header(key, "content-type", "text/csv");
    }
    rig.store.warm("t/", Default::default()).await.unwrap();
    let rig = rig.restart(directory.path(), &settings).await;
    for key in keys {
        rig.whole(key).await;
    }
    rig.cache.set("immutable_paths", "").unwrap();
    let scan = rig.store.begin_scan();
    list(&scan).await.unwrap();
    for key in keys {
        assert_eq!(scan.head(key, Get::default()).await.unwrap().info().headers.len(), 1, "{key}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_explicit_scan_checks_once_and_another_client_checks_for_itself() {
    let (rig, keys) = warm_table(1, &[]).await;
    let scan = rig.store.begin_scan();
    let old = read(&scan, &keys[0]).await.unwrap();
    let new = put(&rig, &keys[0]);
    sleep(Duration::from_secs(60)).await;
    assert_eq!(read(&scan, &keys[0]).await.unwrap(), old);
    assert_eq!(rig.requests().await, ["HEAD"]);
    assert_eq!(read(&rig.store.begin_scan(), &keys[0]).await.unwrap(), new);
    let newer = put(&rig, &keys[0]);
    assert_eq!(read(&rig.store.for_client("another"), &keys[0]).await.unwrap(), newer);
}

#[tokio::test(start_paused = true)]
async fn a_callers_own_credentials_decide_on_hits_too() {
    let (rig, keys) = warm_table(1, &[]).await;
    let refusing = super::origin::MockOrigin::default();
    refusing.state().standing_fault = Some(Fault::Fail(ErrorKind::PermissionDenied));
    let stranger = rig.store.for_client("stranger").with_origin(std::sync::Arc::new(refusing));
    let data = rig.whole(&keys[0]).await;
    assert_eq!(read(&stranger, &keys[0]).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert_eq!(
        read(&rig.store.for_client("friend").with_origin(rig.origin.clone()), &keys[0]).await.unwrap(),
        data
    );
    assert_eq!(rig.counter(Counter::OriginBytes), KIB);
}

#[tokio::test(start_paused = true)]
async fn listings_are_retried_and_with_serve_stale_a_table_outlasts_an_outage() {
    let (rig, keys) = warm_table(5, &[("serve_stale_seconds", "600")]).await;
    list(&rig.store).await.unwrap();
    rig.requests().await;
    rig.origin.state().list_fault = Some(ErrorKind::Unavailable);
    rig.origin.state().standing_fault = Some(Fault::Throttle);
    sleep(Duration::from_secs(60)).await;
    assert_eq!(list(&rig.store).await.unwrap(), 5);
    assert_eq!(rig.requests().await.len(), 4);
    assert!(scan(&rig, &keys).await.0 < 200);
    assert_eq!(rig.counter(Counter::StaleReads), 6);

    rig.origin.state().list_fault = Some(ErrorKind::PermissionDenied);
    assert_eq!(list(&rig.store).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    rig.origin.state().list_fault = Some(ErrorKind::Unavailable);
    assert_eq!(list(&rig.store).await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn a_pause_in_the_middle_of_a_body_or_a_listing_ends_the_scan_too() {
    let (rig, keys) = warm_table(6, &[]).await;
    let mut body = rig.store.get(&keys[0], Get::default()).await.unwrap().body;
    rig.read(&keys[1], 0..1).await;
    let new = put(&rig, &keys[1]);
    sleep(ROUND_TRIP).await;
    body.try_next().await.unwrap();
    assert_eq!(rig.whole(&keys[1]).await, new);

    let mut listing = rig.store.list("t/");
    listing.try_next().await.unwrap();
    rig.whole(&keys[2]).await;
    let new = put(&rig, &keys[3]);
    sleep(ROUND_TRIP).await;
    listing.try_collect::<Vec<_>>().await.unwrap();
    assert_eq!(rig.whole(&keys[3]).await, new);
}

#[tokio::test(start_paused = true)]
async fn nothing_stale_is_served_once_an_outage_is_over() {
    let (rig, keys) = warm_table(1, &[("serve_stale_seconds", "3600")]).await;
    rig.origin.state().standing_fault = Some(Fault::Fail(ErrorKind::Unavailable));
    rig.whole(&keys[0]).await;
    sleep(Duration::from_secs(2)).await;
    rig.origin.state().standing_fault = None;
    let new = put(&rig, &keys[0]);
    sleep(Duration::from_secs(60)).await;
    assert_eq!(rig.whole(&keys[0]).await, new);
}

#[tokio::test(start_paused = true)]
async fn a_listing_still_serves_after_the_file_of_its_access_check_was_deleted() {
    let (rig, keys) = warm_table(200, &[]).await;
    scan(&rig, &keys).await;
    rig.origin.delete(&keys[199]);
    list(&rig.store).await.unwrap();
    assert!(scan(&rig, &keys[..199]).await.1.len() <= 10);
}

#[tokio::test(start_paused = true)]
async fn a_folder_of_several_pages_that_is_read_by_name_is_listed_as_the_scan_goes_on() {
    let (rig, mut keys) = warm_table(3500, &[]).await;
    keys.reverse();
    assert!(scan(&rig, &keys).await.1.len() <= 3500 / 20);
}

#[tokio::test(start_paused = true)]
async fn a_callers_own_credentials_get_only_the_version_that_they_were_tried_on() {
    let (rig, keys) = warm_table(1, &[("metadata_ttl_seconds", "3600")]).await;
    let new = put(&rig, &keys[0]);
    let own = rig.store.for_client("own").with_origin(rig.origin.clone());
    assert_eq!(read(&own, &keys[0]).await.unwrap(), new);
}
