//! Quotas, expiry and space by prefix.

use std::time::{Duration, Instant};

use lakecache::WarmOptions;

use super::*;

/// The bytes on disk and in memory.
fn space(rig: &Rig, prefix: &str) -> (u64, u64) {
    let row = rig.cache.space_by_prefix().into_iter().find(|row| row.prefix == prefix);
    row.map_or((0, 0), |row| (row.disk_bytes, row.memory_bytes))
}

/// Reads an object, and returns how much of it came from the origin.
async fn fetched(rig: &Rig, key: &str) -> u64 {
    rig.origin.take_sent();
    rig.whole(key).await;
    rig.cache.flush().await;
    rig.origin.take_sent()
}

async fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn space_is_reported_by_table_and_adds_up_to_what_the_disk_uses() {
    let directory = tempfile::tempdir().unwrap();
    let rig =
        Rig::on_disk(Arc::default(), directory.path(), &[SYNC_FILL, ("prefix_quotas", "lake/idle/ = 25%")])
            .await;
    for (key, size) in [("db/t/day=1/a", 2 * MIB), ("db/t/day=2/a", MIB), ("db/u/a", MIB)] {
        rig.origin.put(key, size);
    }
    rig.store.warm("db/", WarmOptions::default()).await.unwrap();
    rig.whole("db/u/a").await;
    let rows = rig.cache.space_by_prefix();
    let rows: Vec<_> = rows
        .iter()
        .map(|row| (&*row.prefix, row.objects, row.disk_bytes, row.memory_bytes, row.quota_bytes))
        .collect();
    let slot = BLOCK + 4 * KIB;
    let expected = [
        ("lake/db/t/", 2, 12 * slot, 0, None),
        ("lake/db/u/", 1, 4 * slot, MIB, None),
        ("lake/idle/", 0, 0, 0, Some(16 * MIB)),
    ];
    assert_eq!(rows, expected);
    assert!((16 * slot..17 * slot).contains(&rig.counter(Counter::DiskUsedBytes)));
}

#[tokio::test]
async fn a_prefix_keeps_to_its_quota_evicts_only_itself_and_still_hits() {
    for policy in ["lirs", "slru", "lru"] {
        let directory = tempfile::tempdir().unwrap();
        let quota = ("prefix_quotas", "lake/big/ = 4M; lake/none/ = 0");
        let settings = [
            SYNC_FILL,
            DISK_ONLY,
            ("datacache_disk_size", "12M"),
            ("datacache_eviction_policy", policy),
            quota,
        ];
        let mut rig = Rig::on_disk(Arc::default(), directory.path(), &settings).await;
        for (key, size) in [("other/a", 6 * MIB), ("big/a", 16 * MIB), ("none/a", MIB)] {
            rig.origin.put(key, size);
            rig.whole(key).await;
        }
        for _ in 0..2 {
            let refetched = fetched(&rig, "big/a").await;
            assert!(policy != "lirs" || refetched <= 13 * MIB, "{refetched}");
            assert!((3 * MIB..=4 * MIB).contains(&space(&rig, "lake/big/").0), "{policy}");
            assert_eq!((fetched(&rig, "other/a").await, space(&rig, "lake/none/").0), (0, 0), "{policy}");
            rig = rig.restart(directory.path(), &settings).await;
        }
    }
}

#[tokio::test]
async fn a_changed_quota_applies_to_what_is_cached_even_if_pinned_and_a_bad_one_changes_nothing() {
    let directories = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let both = format!("{};{}", directories[0].path().display(), directories[1].path().display());
    let rig = Rig::on_disk(Arc::default(), Path::new(&both), &[SYNC_FILL, DISK_ONLY]).await;
    rig.origin.put("t/a", 8 * MIB);
    let pin = || WarmOptions::default().with_pin(Duration::from_secs(3600));
    rig.store.warm("t/", pin()).await.unwrap();
    rig.cache.set("prefix_quotas", "lake/t/ = 3M").unwrap();
    assert!(rig.cache.set("prefix_quotas", "lake/ = 9G; lake/t/ = 1G").is_err());
    rig.cache.flush().await;
    assert!((2 * MIB..=3 * MIB).contains(&space(&rig, "lake/t/").0));
    let warmed = rig.store.warm("t/", pin()).await.unwrap();
    assert!(warmed.unstored_bytes >= 5 * MIB && space(&rig, "lake/t/").0 <= 3 * MIB, "{warmed:?}");
}

#[tokio::test]
async fn expired_data_leaves_both_tiers_whether_read_or_not() {
    for tiers in [&[][..], &[DISK_ONLY], &[("block_cache_enable", "false")]] {
        let directory = tempfile::tempdir().unwrap();
        let settings = [&[SYNC_FILL, ("prefix_expiry", "lake/short/ = 1s; lake/long/ = 1h")], tiers].concat();
        let rig = Rig::on_disk(Arc::default(), directory.path(), &settings).await;
        for key in ["short/read", "short/unread", "long/a", "other/a"] {
            rig.origin.put(key, MIB);
            rig.whole(key).await;
        }
        let object = rig.store.head("short/unread", Get::default()).await.unwrap();
        object.keep_derived(0, "a footer", 100);

        let started = Instant::now();
        while fetched(&rig, "short/read").await == 0 {
            assert!(started.elapsed() < Duration::from_secs(120), "reading keeps it cached");
        }
        wait_until("all has expired", || space(&rig, "lake/short/") == (0, 0)).await;
        assert!(object.derived::<&str>(0).is_none());
        assert_eq!([fetched(&rig, "long/a").await, fetched(&rig, "other/a").await], [0, 0]);
    }
}

#[tokio::test]
async fn the_clock_runs_on_across_restarts_and_a_copy_in_memory_shares_it() {
    let directory = tempfile::tempdir().unwrap();
    let with_rule = |rule| [SYNC_FILL, ("prefix_expiry", rule)];
    let mut rig = Rig::on_disk(Arc::default(), directory.path(), &with_rule("lake/ = 1h")).await;
    for key in ["live/a", "stopped/a"] {
        rig.origin.put(key, MIB);
        rig.whole(key).await;
    }
    tokio::time::sleep(Duration::from_secs(2)).await;
    rig = rig.restart(directory.path(), &with_rule("lake/ = 1h")).await;
    assert_eq!([fetched(&rig, "live/a").await, fetched(&rig, "stopped/a").await], [0, 0]);

    rig = rig.restart(directory.path(), &with_rule("lake/live/ = 1h; lake/stopped/ = 2s")).await;
    assert_eq!(space(&rig, "lake/stopped/"), (0, 0));
    assert_eq!((fetched(&rig, "live/a").await, space(&rig, "lake/live/").1), (0, MIB));
    rig.cache.set("prefix_expiry", "lake/live/ = 2s").unwrap();
    assert_eq!(space(&rig, "lake/live/").1, 0);
    wait_until("the disk has swept", || space(&rig, "lake/live/").0 == 0).await;
    rig.cache.close().await;
    let report = lakecache::check_directory(directory.path(), |_, _| {}).unwrap();
    assert_eq!((report.total().blocks, report.damage.len()), (0, 0));
}

#[tokio::test]
async fn a_new_rule_drops_what_was_cached_without_a_time() {
    let directory = tempfile::tempdir().unwrap();
    let rig = Rig::on_disk(Arc::default(), directory.path(), &[SYNC_FILL]).await;
    rig.origin.put("t/a", MIB);
    rig.whole("t/a").await;
    rig.cache.set("prefix_expiry", "lake/t/ = 1h").unwrap();
    wait_until("it is dropped", || space(&rig, "lake/t/") == (0, 0)).await;
    assert_eq!([fetched(&rig, "t/a").await, fetched(&rig, "t/a").await], [MIB, 0]);
}
