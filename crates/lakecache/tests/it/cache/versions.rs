//! Which version a read gets, and when the origin is asked again.

use std::time::Duration;

use futures::future::join_all;
use lakecache::ErrorKind;
use tokio::time::{Instant, sleep};

use super::origin::Fault;
use super::*;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_version_is_trusted_for_the_ttl_and_revalidated_without_a_body() {
    let rig = Rig::new(&[]);
    let same = rig.origin.put("same", 1000);
    let old = rig.origin.put("changed", 1000);
    rig.origin.put("deleted", 1000);
    join_all(["same", "changed", "deleted"].map(|key| rig.whole(key))).await;
    let new = rig.origin.put("changed", 1000);
    rig.origin.delete("deleted");
    rig.origin.set_header("same", "content-type", "text/csv");
    sleep(5 * SECOND).await;
    assert_eq!(rig.whole("changed").await, old);
    sleep(5 * SECOND).await;
    assert_eq!(rig.whole("changed").await, new);
    assert_eq!(rig.get("deleted", None).await.unwrap_err().kind(), ErrorKind::NotFound);
    rig.requests().await;
    assert_eq!(rig.whole("same").await, same);
    assert_eq!(rig.requests().await, ["HEAD"]);
    assert_eq!(rig.store.head("same", Get::default()).await.unwrap().info().headers[0].1, b"text/csv");
}

#[tokio::test(start_paused = true)]
async fn an_expired_version_costs_no_second_round_trip_for_blocks_that_are_missing() {
    let rig = Rig::new(&[]);
    rig.origin.put("a", 8 * BLOCK);
    rig.read("a", 0..1).await;
    rig.requests().await;
    sleep(60 * SECOND).await;
    rig.read("a", 5 * BLOCK..6 * BLOCK).await;
    rig.read("a", 0..1).await;
    assert_eq!(rig.requests().await, [blocks(5..6)]);
}

#[tokio::test(start_paused = true)]
async fn a_version_in_use_is_refreshed_behind_its_readers() {
    let rig = Rig::new(&[]);
    rig.origin.put("a", 1000);
    rig.whole("a").await;
    rig.origin.state().latency = SECOND;
    for _ in 0..120 {
        let started = Instant::now();
        rig.whole("a").await;
        assert_eq!(started.elapsed(), Duration::ZERO);
        sleep(SECOND / 2).await;
    }
    assert_eq!(rig.requests().await[1..], ["HEAD"; 7]);
}

#[tokio::test(start_paused = true)]
async fn an_overwrite_starts_a_read_again_if_nothing_was_sent() {
    for ignores_preconditions in [false, true] {
        let rig = Rig::new(&[LONG_TTL]);
        rig.origin.state().ignores_preconditions = ignores_preconditions;
        rig.origin.put("a", 4 * MIB);
        rig.read("a", 0..MIB).await;
        let new = rig.origin.put("a", 4 * MIB);
        assert!(rig.whole("a").await == new);
    }
}

#[tokio::test(start_paused = true)]
async fn an_overwrite_aborts_a_reply_under_way_and_the_retry_works() {
    let rig = Rig::new(&[("max_inflight_bytes", "8M"), LONG_TTL]);
    rig.origin.put("a", 16 * MIB);
    let reply = rig.store.get("a", Get::default()).await.unwrap();
    let new = rig.origin.put("a", 16 * MIB);
    assert_eq!(reply.body.bytes().await.unwrap_err().kind(), ErrorKind::VersionChanged);
    assert!(rig.whole("a").await == new);
}

#[tokio::test(start_paused = true)]
async fn a_handle_keeps_its_version() {
    let rig = Rig::new(&[]);
    let old = rig.origin.put("a", 2 * BLOCK);
    let object = rig.store.head("a", Get::default()).await.unwrap();
    object.read(0..10).await.unwrap();
    rig.origin.put("a", BLOCK);
    sleep(60 * SECOND).await;
    rig.whole("a").await;
    assert_eq!(object.read(10..20).await.unwrap(), part(&old, 10..20));
    assert_eq!(object.read(BLOCK..BLOCK + 1).await.unwrap_err().kind(), ErrorKind::VersionChanged);
}

#[tokio::test(start_paused = true)]
async fn naming_another_version_revalidates_and_a_version_id_reads_the_past() {
    let rig = Rig::new(&[LONG_TTL]);
    rig.origin.state().keeps_versions = true;
    let old = rig.origin.put("a", 1000);
    rig.whole("a").await;
    let new = rig.origin.put("a", 1000);
    let read = async |get| rig.store.get("a", get).await.unwrap().body.bytes().await.unwrap();
    assert_eq!(read(Get { etag: Some("\"e1\""), ..Get::default() }).await, old);
    assert_eq!(read(Get { etag: Some("e2"), ..Get::default() }).await, new);
    assert_eq!(read(Get { version_id: Some("v1"), ..Get::default() }).await, old);
    rig.requests().await;
    assert_eq!(read(Get { version_id: Some("v2"), ..Get::default() }).await, new);
    assert_eq!(rig.requests().await, ["HEAD"]);
    assert_eq!(rig.whole("a").await, new);
}

#[tokio::test(start_paused = true)]
async fn pointer_files_and_missing_keys_are_never_trusted() {
    let rig = Rig::new(&[LONG_TTL, ("immutable_paths", "lake/**")]);
    for name in
        ["_last_checkpoint", "version-hint.text", "snapshot/LATEST", "snapshot/EARLIEST", "hoodie.properties"]
    {
        let key = format!("table/{name}");
        assert_eq!(rig.get(&key, None).await.unwrap_err().kind(), ErrorKind::NotFound);
        for _ in 0..2 {
            let data = rig.origin.put(&key, 8);
            assert_eq!(rig.whole(&key).await, data);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_ttl_a_reader_does_not_take_the_answer_to_an_earlier_question() {
    let rig = Rig::new(&[("metadata_ttl_seconds", "0")]);
    rig.origin.put("a", 1000);
    rig.origin.state().latency = 2 * SECOND;
    let late = async {
        sleep(SECOND).await;
        let new = rig.origin.put("a", 1000);
        assert_eq!(rig.whole("a").await, new);
    };
    tokio::join!(rig.whole("a"), late);

    rig.origin.put("b", 1000);
    rig.requests().await;
    join_all((0..16).map(|_| rig.whole("b"))).await;
    assert_eq!(rig.requests().await, [blocks(0..16), "HEAD".into()]);
}

#[tokio::test(start_paused = true)]
async fn an_object_without_a_version_passes_through_unless_its_time_is_trusted() {
    for (trusted, bypassed, requests) in [("false", 2, 2), ("true", 0, 1)] {
        let rig = Rig::new(&[("trust_modification_time", trusted)]);
        rig.origin.state().omits_etags = true;
        let data = rig.origin.put("a", MIB);
        for _ in 0..2 {
            assert_eq!(rig.read("a", 100..200).await, part(&data, 100..200));
        }
        assert_eq!(
            (rig.counter(Counter::BypassUnversioned), rig.requests().await.len()),
            (bypassed, requests)
        );
        let large = rig.origin.put("large", 9 * MIB);
        assert!(rig.whole("large").await == large);
    }
}

#[tokio::test(start_paused = true)]
async fn a_version_id_alone_pins_fetches() {
    let rig = Rig::new(&[]);
    rig.origin.state().omits_etags = true;
    rig.origin.state().keeps_versions = true;
    let old = rig.origin.put("a", MIB);
    let object = rig.store.head("a", Get::default()).await.unwrap();
    rig.origin.put("a", MIB);
    assert!(object.read(0..MIB).await.unwrap() == old);
}

#[tokio::test(start_paused = true)]
async fn a_write_takes_effect_even_with_a_fetch_of_the_old_version_under_way() {
    let rig = Rig::new(&[("immutable_paths", "lake/*")]);
    rig.origin.put("a", 1000);
    rig.origin.state().latency = 10 * SECOND;
    let write = async {
        sleep(SECOND).await;
        let guard = rig.store.begin_write("a");
        let new = rig.origin.put("a", 1000);
        guard.finish().await;
        new
    };
    let (_, new) = tokio::join!(rig.whole("a"), write);
    assert_eq!(rig.whole("a").await, new);
}

#[tokio::test(start_paused = true)]
async fn a_write_of_unknown_outcome_shows_whenever_it_lands() {
    let rig = Rig::new(&[LONG_TTL]);
    let old = rig.origin.put("a", 1000);
    drop(rig.store.begin_write("a"));
    assert_eq!(rig.whole("a").await, old);
    sleep(60 * SECOND).await;
    let new = rig.origin.put("a", 1000);
    assert_eq!(rig.whole("a").await, new);
    sleep(600 * SECOND).await;
    rig.requests().await;
    join_all([rig.whole("a"), rig.whole("a")]).await;
    rig.whole("a").await;
    assert_eq!(rig.requests().await, ["HEAD"]);
}

#[tokio::test(start_paused = true)]
async fn a_listing_finds_the_same_blocks_and_shows_a_newer_version() {
    let rig = Rig::new(&[LONG_TTL]);
    let data = rig.origin.put("a", 1000);
    let mut listed = rig.origin.info("a");
    listed.etag = Some("e1".into());
    listed.last_modified = listed.last_modified.map(|time| time + SECOND / 3);
    rig.whole("a").await;
    rig.requests().await;
    assert_eq!(rig.store.open_listed("a", listed).read(0..1000).await.unwrap(), data);
    assert_eq!(rig.whole("a").await, data);
    assert_eq!(rig.requests().await, [""; 0]);
    let new = rig.origin.put("a", 1000);
    rig.store.observe("a", &rig.origin.info("a"));
    assert_eq!(rig.whole("a").await, new);
}

#[tokio::test(start_paused = true)]
async fn a_stale_version_is_served_only_within_its_grace_and_never_after_a_refusal() {
    for refused in [false, true] {
        let rig = Rig::new(&[("serve_stale_seconds", "60")]);
        let data = rig.origin.put("a", 1000);
        rig.whole("a").await;
        sleep(20 * SECOND).await;
        rig.origin.state().standing_fault = Some(Fault::Fail(ErrorKind::Unavailable));
        assert_eq!(rig.whole("a").await, data);
        if refused {
            rig.origin.inject([Fault::Fail(ErrorKind::PermissionDenied)]);
        }
        let started = Instant::now();
        assert_eq!((rig.whole("a").await, started.elapsed()), (data, Duration::ZERO));
        assert_eq!(rig.counter(Counter::StaleReads), 2);
        sleep(if refused { SECOND } else { 60 * SECOND }).await;
        assert_eq!(rig.get("a", None).await.unwrap_err().kind(), ErrorKind::Unavailable);
    }
}

#[tokio::test]
async fn a_restart_revalidates_without_a_body_and_an_immutable_path_not_at_all() {
    let directory = tempfile::tempdir().unwrap();
    let settings = [("immutable_paths", "lake/fixed/*")];
    let rig = Rig::on_disk(Arc::default(), directory.path(), &settings).await;
    let data =
        ["plain", "fixed/kept", "fixed/rewritten", "changed"].map(|key| (key, rig.origin.put(key, MIB)));
    rig.origin.set_header("fixed/kept", "content-type", "text/csv");
    join_all(data.iter().map(|(key, _)| rig.whole(key))).await;
    let guard = rig.store.begin_write("fixed/rewritten");
    let rewritten = rig.origin.put("fixed/rewritten", MIB);
    let changed = rig.origin.put("changed", MIB);
    guard.finish().await;

    let rig = rig.restart(directory.path(), &settings).await;
    assert!(rig.whole("plain").await == data[0].1 && rig.whole("fixed/kept").await == data[1].1);
    assert_eq!(
        rig.store.head("fixed/kept", Get::default()).await.unwrap().info(),
        &rig.origin.info("fixed/kept")
    );
    assert_eq!(rig.requests().await, ["HEAD"]);
    assert!(rig.whole("fixed/rewritten").await == rewritten && rig.whole("changed").await == changed);
}

#[tokio::test]
async fn a_listing_that_is_seen_while_the_index_loads_invalidates_an_immutable_path() {
    let directory = tempfile::tempdir().unwrap();
    let settings = [
        ("immutable_paths", "lake/*"),
        ("datacache_disk_path", directory.path().to_str().unwrap()),
        ("datacache_disk_size", "64M"),
    ];
    let origin = Arc::<MockOrigin>::default();
    // The listing races with the load, so there are several rounds.
    for _ in 0..8 {
        let newest = origin.put("a", KIB);
        let listed = origin.info("a");
        let rig = Rig::over(origin.clone(), &settings);
        rig.store.observe("a", &listed);
        rig.cache.ready().await;
        assert!(rig.whole("a").await == newest);
        rig.cache.close().await;
    }
}
