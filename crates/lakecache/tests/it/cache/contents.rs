//! Warming, pinning and evicting.

use std::time::Duration;

use lakecache::{ErrorKind, WarmOptions};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn warming_skips_what_is_cached_drops_no_fill_and_is_no_read() {
    let directory = tempfile::tempdir().unwrap();
    let rig = Rig::on_disk(Arc::default(), directory.path(), &[("max_inflight_bytes", "2M")]).await;
    let keys: Vec<_> = (0..20).map(|index| format!("t/{index}")).collect();
    let data: Vec<_> = keys.iter().map(|key| rig.origin.put(key, MIB + 1)).collect();
    rig.origin.put("other", MIB);
    rig.read("t/3", 0..1).await;
    rig.cache.flush().await;

    let warmed = rig.store.warm("t/", WarmOptions::default()).await.unwrap();
    let total = 20 * (MIB + 1);
    assert_eq!((warmed.objects, warmed.total_bytes, warmed.unstored_bytes), (20, total, 0));
    assert_eq!((warmed.cached_bytes, warmed.fetched_bytes), (BLOCK, total - BLOCK));
    assert_eq!((rig.counter(Counter::BytesRead), rig.origin.take_sent()), (1, total));
    for (key, data) in keys.iter().zip(data) {
        assert!(rig.whole(key).await == data);
    }
    assert_eq!(rig.origin.take_sent(), 0);
}

#[tokio::test(start_paused = true)]
async fn warming_says_what_does_not_fit_and_pins_need_a_disk() {
    let rig = Rig::new(&[("datacache_mem_size", "4M")]);
    let data = rig.origin.put("a", 10 * MIB);
    let warmed = rig.store.warm("", WarmOptions::default()).await.unwrap();
    assert!((6 * MIB..7 * MIB).contains(&warmed.unstored_bytes), "{warmed:?}");
    rig.requests().await;
    assert!(rig.read("a", 9 * MIB..10 * MIB).await == part(&data, 9 * MIB..10 * MIB));
    let refused = rig.store.warm("", WarmOptions::default().with_pin(HOUR)).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unsupported);
}

#[tokio::test]
async fn pins_hold_half_the_quota_across_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    // Under LRU only a pin keeps a block through a scan.
    let settings =
        [DISK_ONLY, SYNC_FILL, ("datacache_disk_size", "16M"), ("datacache_eviction_policy", "lru")];
    let rig = Rig::on_disk(Arc::default(), directory.path(), &settings).await;
    rig.origin.put("pinned", 12 * MIB);
    rig.origin.put("scan", 32 * MIB);
    let pinned = rig.store.warm("pinned", WarmOptions::default().with_pin(HOUR)).await.unwrap().pinned_bytes;
    assert!((7 * MIB..=8 * MIB).contains(&pinned), "{pinned}");
    let rig = rig.restart(directory.path(), &settings).await;
    rig.whole("scan").await;
    rig.origin.take_sent();
    rig.whole("pinned").await;
    assert_eq!(rig.origin.take_sent(), 12 * MIB - pinned);
}

#[tokio::test]
async fn evicting_empties_every_tier_of_one_prefix_for_good() {
    let directory = tempfile::tempdir().unwrap();
    let mut rig = Rig::on_disk(Arc::default(), directory.path(), &[]).await;
    for key in ["t/a", "t/b", "u/a"] {
        rig.origin.put(key, MIB + 1);
        rig.whole(key).await;
    }
    let evicted = rig.store.evict("t/").await.unwrap();
    assert_eq!((evicted.objects, evicted.bytes), (2, 2 * MIB + 2));
    for key in ["t/a", "t/b"] {
        rig.origin.take_sent();
        rig.whole(key).await;
        rig.whole("u/a").await;
        assert_eq!(rig.origin.take_sent(), MIB + 1);
        rig = rig.restart(directory.path(), &[]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn evicting_keeps_a_fetch_under_way_out_of_the_cache() {
    let rig = Rig::new(&[]);
    let data = rig.origin.put("a", MIB);
    rig.origin.state().pause_per_chunk = Duration::from_millis(10);
    let reply = rig.store.get("a", Get::default()).await.unwrap();
    rig.store.evict("").await.unwrap();
    assert!(reply.body.bytes().await.unwrap() == data);
    assert!(!reply.object.is_cached_or_fetching(0..1) && rig.counter(Counter::MemUsedBytes) == 0);
}
