//! What the index remembers about objects: versions, pins and evictions, through stops and kills.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use futures::executor::block_on;

use super::rig::*;
use crate::counters::Counter;
use crate::disk::*;

fn in_an_hour() -> SystemTime {
    SystemTime::now() + Duration::from_secs(3600)
}

#[test]
fn a_version_and_its_refreshed_headers_are_known_after_a_restart() {
    let mut rig = Rig::started("disk_size=8M");
    let blob = rig.store("dir//ü\n", 5000);
    let mut info = blob.version.info.clone();
    info.version_id = Some("v1".into());
    info.last_modified = Some(UNIX_EPOCH + Duration::new(1_700_000_000, 5));
    info.headers = vec![("content-type".into(), b"text/plain".to_vec()), ("x-amz-meta-a".into(), vec![0xff])];
    rig.confirm(&Arc::new(Version::new(blob.version.name.clone(), info.clone(), 256 * KIB)));
    rig.confirm(&rig.blob("no blocks", 1).version);
    rig.start();
    assert_eq!(rig.known_version(&blob.version.name), Some((info, true)));
    assert_eq!(rig.known_version(&name("no blocks")), None);
}

#[test]
fn only_the_newest_version_is_current_on_any_disk_and_a_late_fill_changes_nothing() {
    let mut rig = Rig::new(3, "disk_size=8M block_size=4K");
    rig.start();
    let old = rig.blob("a", 64 * KIB);
    let new = rig.blob_version("a", 100, "second");
    (0..12).for_each(|number| assert_eq!(rig.store_block(&old, number), FillOutcome::Stored));
    old.version.set_current(false);
    rig.store_block(&new, 0);
    (12..16).for_each(|number| assert_eq!(rig.store_block(&old, number), FillOutcome::Stored));
    rig.start();
    assert_eq!(rig.known_version(&name("a")), Some((new.version.info.clone(), true)));
    assert!(rig.has(&old), "an open handle may still read it");
}

#[test]
fn a_forget_is_kept_once_synced_and_is_free_when_it_changes_nothing() {
    let mut rig = Rig::scripted(1, "disk_size=8M");
    let blob = rig.store("a", 5000);
    rig.settle();
    rig.forget(&name("a"));
    block_on(rig.sync()).unwrap();
    rig.script.hang(Operation::Sync);
    rig.forget(&name("a"));
    rig.forget(&name("missing"));
    assert!(rig.sync().now_or_never().is_some());
    rig.kill_and_start();
    assert_eq!(rig.known_version(&name("a")), Some((blob.version.info.clone(), false)));
    assert!(rig.has(&blob));
    rig.confirm(&blob.version);
    assert!(rig.known_version(&name("a")).unwrap().1);
}

#[test]
fn while_the_index_loads_reads_miss_and_fills_forgets_and_evictions_wait() {
    let mut rig = Rig::scripted(1, "disk_size=8M");
    let [kept, forgotten, evicted] = ["kept", "forgotten", "evicted"].map(|key| rig.store(key, 5000));
    rig.stop();
    rig.script.hang(Operation::Read);
    rig.start_loading();
    rig.script.await_hanging(1);
    assert!(!rig.is_ready() && !rig.has(&kept));
    let outcome = rig.submit(&kept, 0);
    let mut eviction = rig.evict("lake", "evicted").boxed();
    rig.forget(&name("forgotten"));
    assert!((&mut eviction).now_or_never().is_none());
    rig.script.heal();
    assert_eq!(block_on(eviction).unwrap(), [(evicted.key(0), 5000)]);
    assert_eq!(outcome.recv(), Ok(FillOutcome::AlreadyStored));
    assert!(rig.has(&forgotten) && !rig.known_version(&name("forgotten")).unwrap().1);
}

#[test]
fn evicting_a_prefix_is_durable_and_takes_waiting_fills_too() {
    let mut rig = Rig::scripted(1, "disk_size=16M");
    let gone = [rig.store("orders/a", MIB + 10), rig.store("orders/b", 3000)];
    let kept = [rig.store("orders2/a", 3000), rig.store("other", 256 * KIB)];
    rig.settle();
    assert!(block_on(rig.evict("lak", "")).unwrap().is_empty(), "a store's name is no prefix");
    rig.script.hang(Operation::Write);
    let late = rig.blob("orders/late", 5000);
    let outcome = rig.submit(&late, 0);
    rig.script.await_hanging(1);
    let mut eviction = rig.evict("lake", "orders/").boxed();
    assert!((&mut eviction).now_or_never().is_none(), "it is not durable yet");
    assert_eq!(outcome.recv(), Ok(FillOutcome::Dropped));
    rig.script.heal();
    let removed = block_on(eviction).unwrap();
    assert_eq!(removed.iter().map(|&(_, length)| u64::from(length)).sum::<u64>(), MIB + 10 + 3000 + 5000);
    assert!(rig.allocated() < 300 * KIB, "the space is given back");
    rig.kill_and_start();
    assert!(gone.iter().chain([&late]).all(|blob| rig.hits(blob, PEEK) == 0));
    assert!(kept.iter().all(|blob| rig.has(blob)) && rig.known_version(&name("orders/a")).is_none());
}

#[test]
fn a_kill_keeps_what_was_stored_without_anyone_asking() {
    let mut rig = Rig::started("disk_size=8M");
    let index = rig.path().join("lakecache.index");
    let blob = rig.store("the-only-object", 5000);
    eventually("it is in the file", || {
        std::fs::read(&index).unwrap().windows(15).any(|at| at == b"the-only-object")
    });
    rig.kill_and_start();
    assert!(rig.has(&blob));
}

#[test]
fn an_index_that_is_behind_its_slots_gives_misses_and_keeps_the_quota() {
    let mut rig = Rig::started("disk_size=4M");
    let old = rig.store_many("old", 25, 130 * KIB);
    rig.stop();
    let index = rig.path().join("lakecache.index");
    let behind = std::fs::read(&index).unwrap();
    rig.start();
    block_on(rig.evict("lake", "")).unwrap();
    rig.store("new", 3 * MIB);
    rig.stop();
    std::fs::write(&index, behind).unwrap();
    rig.start();
    rig.store_many("small", 60, 32 * KIB);
    assert!(rig.allocated() <= 4 * MIB);
    assert!(old.iter().all(|blob| !rig.has(blob)));
    assert!(rig.count(Counter::ChecksumFailures) > 0);
}

#[test]
fn pins_outlast_pressure_and_restarts_for_up_to_half_of_the_quota() {
    let mut rig = Rig::started("disk_size=8M eviction_policy=lru");
    let blob = rig.store("pinned", 6 * MIB);
    assert!(!rig.pin(rig.blob("absent", 1).key(0), in_an_hour()));
    let pinned = blob.numbers().filter(|&number| rig.pin(blob.key(number), in_an_hour())).count();
    assert_eq!(pinned, 15, "4M holds 15 slots of 260K");
    assert!(rig.pin(blob.key(0), UNIX_EPOCH), "a pin is never shortened");
    block_on(rig.sync()).unwrap();
    rig.kill_and_start();
    rig.store("scan", 9 * MIB);
    rig.start();
    assert_eq!((rig.hits(&blob, PEEK), rig.status()[0].pinned_bytes), (15, 15 * 260 * KIB));
    rig.set("disk_size=4M");
    rig.store("scan again", 5 * MIB);
    assert_eq!(rig.hits(&blob, PEEK), 7, "half of the new quota");
}

#[test]
fn a_waiting_fill_can_be_pinned_and_a_pin_ends() {
    let rig = Rig::scripted(1, "disk_size=4M");
    rig.script.hang(Operation::Write);
    let blob = rig.blob("a", 512 * KIB);
    let outcomes = [rig.submit(&blob, 0), rig.submit(&blob, 1)];
    assert!(rig.pin(blob.key(0), in_an_hour()));
    assert!(rig.pin(blob.key(1), SystemTime::now() + Duration::from_millis(50)));
    rig.script.heal();
    assert!(outcomes.iter().all(|outcome| outcome.recv() == Ok(FillOutcome::Stored)));
    eventually("the short pin ends", || rig.status()[0].pinned_bytes == 260 * KIB);
    rig.store("scan", 5 * MIB);
    assert!(rig.contains(blob.key(0)) && !rig.contains(blob.key(1)));
}

#[test]
fn blocks_are_listed_hottest_first_with_their_objects_and_pins() {
    let rig = Rig::started("disk_size=4M");
    let blob = rig.store("a", MIB);
    let until = UNIX_EPOCH + Duration::from_secs(1 << 33);
    rig.pin(blob.key(1), until);
    (0..2).for_each(|_| assert!(rig.touch(blob.key(0), 0..10).is_some()));
    assert_eq!(rig.hottest_first(), [1, 0, 3, 2].map(|number| blob.key(number)));
    assert_eq!(rig.describe(blob.key(1)), Some((name("a"), blob.version.info.clone(), Some(until))));
    assert_eq!(rig.describe(blob.key(0)).unwrap().2, None);
}
