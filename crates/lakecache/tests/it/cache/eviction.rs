//! What counts as an access, seen through what survives a scan, and how the two tiers work together.

use super::*;

/// Whether 4 MiB, read by `access`, is still on a 16 MiB disk after a scan of 32 MiB.
async fn survives_a_scan(settings: &[(&str, &str)], restart: bool, access: impl AsyncFn(&Rig)) -> bool {
    let directory = tempfile::tempdir().unwrap();
    let sizes = [("datacache_disk_size", "16M"), ("datacache_mem_size", "8M")];
    let settings = [&[SYNC_FILL, ("datacache_eviction_policy", "slru")], &sizes, settings].concat();
    let mut rig = Rig::on_disk(Arc::default(), directory.path(), &settings).await;
    rig.origin.put("hot", 4 * MIB);
    rig.origin.put("scan", 32 * MIB);
    access(&rig).await;
    if restart {
        rig = rig.restart(directory.path(), &settings).await;
    }
    rig.whole("scan").await;
    rig.origin.take_sent();
    rig.whole("hot").await;
    let refetched = rig.origin.take_sent();
    assert!(refetched == 0 || refetched == 4 * MIB, "{refetched}");
    refetched == 0
}

async fn twice(rig: &Rig) {
    rig.whole("hot").await;
    rig.whole("hot").await;
}

#[tokio::test]
async fn a_second_access_protects_under_slru_also_from_memory_and_across_a_restart() {
    assert!(survives_a_scan(&[DISK_ONLY], false, twice).await);
    assert!(survives_a_scan(&[], false, twice).await);
    assert!(survives_a_scan(&[], true, twice).await);
    assert!(!survives_a_scan(&[("datacache_eviction_policy", "lru")], false, twice).await);
}

#[tokio::test]
async fn one_pass_in_pieces_and_the_first_read_after_a_prefetch_do_not_protect() {
    let in_pieces = async |rig: &Rig| {
        for piece in 0..64 {
            rig.read("hot", piece * 64 * KIB..(piece + 1) * 64 * KIB).await;
        }
    };
    let prefetched = async |rig: &Rig| {
        assert!(rig.store.head("hot", Get::default()).await.unwrap().prefetch(0..4 * MIB));
        rig.cache.flush().await;
        rig.whole("hot").await;
        assert_eq!(rig.counter(Counter::PrefetchUsedBytes), 4 * MIB);
    };
    for settings in [&[][..], &[DISK_ONLY]] {
        assert!(!survives_a_scan(settings, false, in_pieces).await);
        assert!(!survives_a_scan(settings, false, prefetched).await);
    }
}

#[tokio::test]
async fn a_read_that_does_not_populate_promotes_nothing() {
    let then_without_populating = async |rig: &Rig| {
        rig.whole("hot").await;
        rig.cache.set("populate_datacache_mode", "never").unwrap();
        twice(rig).await;
        rig.cache.set("populate_datacache_mode", "auto").unwrap();
    };
    assert!(!survives_a_scan(&[], false, then_without_populating).await);
}

#[tokio::test]
async fn by_default_a_full_disk_keeps_what_is_read_from_prefetches_and_makes_room_for_a_warm_up() {
    let directory = tempfile::tempdir().unwrap();
    let settings = [SYNC_FILL, DISK_ONLY, ("datacache_disk_size", "16M")];
    let rig = Rig::on_disk(Arc::default(), directory.path(), &settings).await;
    for key in ["hot", "prefetched", "warmed"] {
        rig.origin.put(key, 13 * MIB);
    }
    twice(&rig).await;
    assert!(rig.store.head("prefetched", Get::default()).await.unwrap().prefetch(0..13 * MIB));
    rig.cache.flush().await;
    rig.origin.take_sent();
    rig.whole("hot").await;
    assert_eq!(rig.origin.take_sent(), 0);

    let warmed = rig.store.warm("warmed", lakecache::WarmOptions::default()).await.unwrap();
    rig.origin.take_sent();
    rig.whole("warmed").await;
    assert_eq!((warmed.unstored_bytes, rig.origin.take_sent()), (0, 0));
}

#[tokio::test]
async fn a_sequential_read_through_a_full_disk_prefetches_no_more_than_probation_holds() {
    for policy in ["lirs", "slru"] {
        let directory = tempfile::tempdir().unwrap();
        let disk = [("datacache_disk_size", "32M"), ("datacache_eviction_policy", policy)];
        let settings = [[SYNC_FILL, DISK_ONLY], disk].concat();
        let rig = Rig::on_disk(Arc::default(), directory.path(), &settings).await;
        rig.origin.put("hot", 31 * MIB);
        rig.origin.put("scan", 40 * MIB);
        twice(&rig).await;
        rig.cache.set("enable_prefetch", "true").unwrap();
        rig.origin.take_sent();
        for block in 0..160 {
            rig.read("scan", block * BLOCK..(block + 1) * BLOCK).await;
            rig.cache.flush().await;
        }
        assert_eq!(rig.origin.take_sent(), 40 * MIB, "{policy}");
        assert!(rig.counter(Counter::PrefetchUsedBytes) > 4 * MIB, "{policy}");
    }
}

#[tokio::test]
async fn disk_hits_move_up_to_memory() {
    let directory = tempfile::tempdir().unwrap();
    let rig = Rig::on_disk(Arc::default(), directory.path(), &[]).await;
    let data = rig.origin.put("a", 2 * BLOCK);
    rig.whole("a").await;
    let rig = rig.restart(directory.path(), &[]).await;
    for range in [0..BLOCK, BLOCK + 5..BLOCK + 10] {
        for _ in 0..3 {
            assert!(rig.read("a", range.clone()).await == part(&data, range.clone()));
        }
        let before = rig.counter(Counter::DataCacheReadMemBytes);
        rig.read("a", range.clone()).await;
        assert_eq!(rig.counter(Counter::DataCacheReadMemBytes) - before, range.end - range.start);
    }
    assert_eq!(rig.requests().await, ["HEAD"]);
}
