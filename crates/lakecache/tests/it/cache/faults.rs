//! An origin that fails, stalls or answers wrongly.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use lakecache::{ErrorKind, Operation};

use super::origin::Fault;
use super::*;

const UNAVAILABLE: Fault = Fault::Fail(ErrorKind::Unavailable);

#[tokio::test(start_paused = true)]
async fn passing_faults_cost_a_retry_whether_or_not_the_version_is_known() {
    for fault in [UNAVAILABLE, Fault::Hang, Fault::Cut, Fault::Stall, Fault::IgnoreRange, Fault::WrongRange] {
        for (known, scan) in [(false, "true"), (true, "true"), (false, "false")] {
            let rig = Rig::new(&[LONG_TTL, ("enable_scan_datacache", scan)]);
            let data = rig.origin.put("a", 2 * MIB);
            if known {
                rig.read("a", 0..1).await;
            }
            rig.origin.inject([fault, fault]);
            for _ in 0..2 {
                assert!(
                    rig.read("a", MIB + 5..2 * MIB - 5).await == part(&data, MIB + 5..2 * MIB - 5),
                    "{fault:?}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_cut_short_is_resumed_where_it_ended() {
    let rig = Rig::new(&[]);
    let data = rig.origin.put("a", 4 * BLOCK);
    rig.origin.inject([Fault::Cut]);
    assert!(rig.read("a", 0..4 * BLOCK).await == data);
    assert_eq!(rig.requests().await, [blocks(0..4), blocks(2..4)]);
}

#[tokio::test(start_paused = true)]
async fn a_cut_body_without_a_version_is_an_error_and_never_a_mixture() {
    let rig = Rig::new(&[]);
    rig.origin.state().omits_etags = true;
    rig.origin.put("a", MIB);
    rig.origin.inject([Fault::Cut]);
    assert_eq!(rig.get("a", None).await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn retries_are_bounded_and_a_failure_is_not_remembered() {
    let rig = Rig::new(&[LONG_TTL]);
    let data = rig.origin.put("a", MIB);
    for (fault, range) in [(UNAVAILABLE, 0..10), (Fault::Hang, BLOCK..BLOCK + 10)] {
        rig.origin.state().standing_fault = Some(fault);
        assert_eq!(
            rig.get("a", Some(range.clone().into())).await.unwrap_err().kind(),
            ErrorKind::Unavailable
        );
        assert_eq!(rig.requests().await.len(), 4);
        assert_eq!(rig.counter(Counter::InflightBytes), 0);
        rig.origin.state().standing_fault = None;
        assert_eq!(rig.read("a", range.clone()).await, part(&data, range));
        rig.requests().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_once_seen_is_not_covered_by_cached_blocks() {
    for kind in [ErrorKind::PermissionDenied, ErrorKind::NotFound] {
        let rig = Rig::new(&[LONG_TTL]);
        let data = rig.origin.put("a", MIB);
        rig.read("a", 0..10).await;
        rig.origin.state().standing_fault = Some(Fault::Fail(kind));
        for range in [BLOCK..BLOCK + 10, 0..10] {
            assert_eq!(rig.get("a", Some(range.into())).await.unwrap_err().kind(), kind);
        }
        let from_listing = async || rig.store.open_listed("a", rig.origin.info("a")).read(0..10).await;
        assert_eq!(from_listing().await.unwrap_err().kind(), kind);
        rig.origin.state().standing_fault = None;
        assert_eq!(from_listing().await.unwrap(), part(&data, 0..10));
        rig.requests().await;
        assert_eq!(from_listing().await.unwrap(), part(&data, 0..10));
        assert_eq!(rig.requests().await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_handle_obeys_a_denial_until_the_origin_lifts_it_but_outlives_a_delete() {
    let rig = Rig::new(&[LONG_TTL]);
    let data = rig.origin.put("a", MIB);
    let object = rig.store.head("a", Get::default()).await.unwrap();
    object.read(0..10).await.unwrap();
    // This one is allowed before the denial, and answered after it.
    rig.origin.state().latency = Duration::from_secs(1);
    assert!(object.prefetch(2 * BLOCK..3 * BLOCK));
    tokio::time::sleep(Duration::from_millis(10)).await;
    rig.origin.state().latency = Duration::ZERO;
    rig.origin.state().standing_fault = Some(Fault::Fail(ErrorKind::PermissionDenied));
    for range in [BLOCK..BLOCK + 10, 0..10, 2 * BLOCK..3 * BLOCK] {
        assert_eq!(object.read(range).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
        rig.cache.flush().await;
    }
    rig.origin.state().standing_fault = None;
    rig.requests().await;
    for expected in [&["GET 0..10"][..], &[]] {
        assert_eq!(object.read(0..10).await.unwrap(), part(&data, 0..10));
        assert_eq!(rig.requests().await, expected);
    }
    rig.origin.delete("a");
    assert_eq!(object.read(BLOCK..BLOCK + 10).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(object.read(0..10).await.unwrap(), part(&data, 0..10));
}

#[tokio::test(start_paused = true)]
async fn an_origin_that_ignores_ranges_sends_a_large_object_once_and_not_once_for_each_part() {
    const SIZE: u64 = 64 * BLOCK;
    for is_known in [false, true] {
        // A part is one block.
        let rig = Rig::new(&[LONG_TTL, ("max_inflight_bytes", "4M")]);
        let data = rig.origin.put("a", SIZE);
        if is_known {
            rig.store.head("a", Get::default()).await.unwrap();
            rig.requests().await;
        }
        rig.origin.state().standing_fault = Some(Fault::IgnoreRange);
        assert!(rig.whole("a").await == data);
        // Eight parts are sent before the first reply shows that they are outdated.
        let requests = rig.requests().await.len();
        let sent = rig.origin.take_sent();
        assert!(
            requests <= if is_known { 8 } else { 1 } && sent < 2 * SIZE,
            "{requests} requests, {sent} bytes"
        );
        assert!(rig.whole("a").await == data && rig.requests().await.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_broke_while_it_waited_for_the_next_read_costs_that_no_retry() {
    let rig = Rig::new(&[LONG_TTL, ("origin_max_retries", "0")]);
    let data = rig.origin.put("a", 4 * BLOCK);
    rig.origin.inject([Fault::IgnoreRangeAndCut]);
    for range in [0..BLOCK, BLOCK..4 * BLOCK] {
        assert!(rig.read("a", range.clone()).await == part(&data, range));
    }
    assert_eq!(rig.requests().await, [blocks(0..1), blocks(2..4)]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_fails_a_partly_cached_read_before_its_first_byte() {
    let rig = Rig::new(&[LONG_TTL]);
    rig.origin.put("a", MIB);
    rig.read("a", 0..BLOCK).await;
    rig.origin.state().standing_fault = Some(UNAVAILABLE);
    assert_eq!(rig.store.get("a", Get::default()).await.unwrap_err().kind(), ErrorKind::Unavailable);
}

struct SlowDisk(AtomicBool);

impl lakecache::Fault for SlowDisk {
    fn before(&self, _: &Path, operation: Operation, _: u64) -> std::io::Result<()> {
        if operation == Operation::Read && self.0.load(Relaxed) {
            std::thread::sleep(Duration::from_millis(2500));
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_refusal_of_a_diverted_read_is_passed_on() {
    let directory = tempfile::tempdir().unwrap();
    let disk = Arc::new(SlowDisk(AtomicBool::new(false)));
    let mut settings = Settings::default().with_directories([directory.path()]);
    for (name, value) in [DISK_ONLY, SYNC_FILL, LONG_TTL, ("datacache_disk_size", "16M")] {
        settings.set(name, value).unwrap();
    }
    let cache = Cache::builder(settings).disk_fault(disk.clone()).build().unwrap();
    let origin = Arc::<MockOrigin>::default();
    let rig = Rig { store: cache.store("s3://lake", origin.clone()), origin, cache };
    rig.cache.ready().await;
    rig.origin.put("a", BLOCK);
    rig.whole("a").await;
    disk.0.store(true, Relaxed);
    rig.origin.state().standing_fault = Some(Fault::Fail(ErrorKind::PermissionDenied));
    assert_eq!(rig.get("a", None).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
}
