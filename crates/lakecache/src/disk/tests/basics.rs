//! Storing and reading, inline entries, and the directory.

use std::os::unix::fs::PermissionsExt;

use futures::executor::block_on;
use rand::prelude::*;

use super::rig::*;
use crate::disk::*;
use crate::error::ErrorKind;

#[test]
fn any_range_of_any_size_reads_back_also_after_a_restart() {
    for (scripted, block_size) in [(false, "4K"), (false, "256K"), (true, "256K"), (false, "2M")] {
        let mut rig = Rig::new(1, &format!("disk_size=64M block_size={block_size}"));
        rig.scripted = scripted;
        rig.start();
        let sizes = [1, 512, 513, 4095, 4096, 4097, 32 * KIB, 32 * KIB + 1, 256 * KIB + 7, 2 * MIB + 70_000];
        let blobs = sizes.map(|size| rig.store(&format!("size-{size}"), size));
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..2 {
            for blob in &blobs {
                assert!(rig.has(blob), "{}", blob.version.name);
                for _ in 0..40 {
                    assert!(rig.read_random(blob, rng.random_range(blob.numbers()), &mut rng).is_some());
                }
            }
            rig.start();
        }
        assert_eq!(rig.store_block(&blobs[3], 0), FillOutcome::AlreadyStored);
        assert!(matches!(rig.read(blobs[3].key(0), 0..4096, PEEK), DiskRead::Miss), "past the end");
    }
}

#[test]
fn a_fill_that_waits_is_a_hit_and_a_clean_stop_writes_it() {
    let mut rig = Rig::scripted(1, "disk_size=8M");
    rig.script.hang(Operation::Write);
    let blob = rig.blob("a", MIB);
    let outcomes: Vec<_> = blob.numbers().map(|number| rig.submit(&blob, number)).collect();
    assert!(rig.has(&blob) && rig.contains(blob.key(3)));
    assert_eq!(rig.touch(blob.key(3), 0..10), Some(Access::First));
    assert_eq!(rig.store_block(&blob, 1), FillOutcome::AlreadyStored);
    assert!(outcomes.iter().all(|outcome| outcome.try_recv().is_err()));
    rig.script.heal();
    block_on(rig.close());
    assert!(outcomes.iter().all(|outcome| outcome.try_recv() == Ok(FillOutcome::Stored)));
    assert_eq!(rig.store_block(&rig.blob("late", 10), 0), FillOutcome::Dropped);
    rig.start();
    assert!(rig.has(&blob));
}

#[test]
fn a_small_read_keeps_only_its_own_bytes_alive() {
    let rig = Rig::started("disk_size=8M");
    let blob = rig.store("a", 256 * KIB);
    for range in [4000..4200, 0..256 << 10] {
        let hit = match rig.read(blob.key(0), range.clone(), PEEK) {
            DiskRead::Hit(hit) => hit,
            DiskRead::Waiting(hit) => block_on(hit).unwrap(),
            _ => panic!("a miss"),
        };
        assert_eq!(Vec::from(hit.bytes).capacity(), range.len());
    }
}

#[test]
fn tiny_blocks_are_inline_up_to_a_live_limit_and_count_as_memory() {
    let mut rig = Rig::started("disk_size=8M inline_item_count_limit=10");
    let inline = rig.store_many("inline", 10, 512);
    rig.settle();
    assert_eq!(files(rig.path()).len(), 1, "only the index");
    assert!(rig.ledger.used() > 10 * 512);
    let slotted = rig.store_many("slotted", 5, 100);
    assert_eq!(files(rig.path()).len(), 2);
    rig.start();
    assert!(inline.iter().chain(&slotted).all(|blob| rig.has(blob)));

    rig.set("inline_item_count_limit=4");
    rig.settle();
    assert_eq!(
        inline.iter().map(|blob| rig.has(blob)).collect::<Vec<_>>(),
        [&[false; 6][..], &[true; 4]].concat()
    );
    assert!(slotted.iter().all(|blob| rig.has(blob)));
    block_on(rig.evict("lake", "")).unwrap();
    eventually("both runs have given their memory back", || rig.ledger.used() == 0);
}

#[test]
fn names_take_at_most_half_of_the_memory_budget() {
    let rig = Rig::started("disk_size=1G mem_size=16M");
    let blobs = rig.store_many(&"long/".repeat(4000), 600, 1000);
    rig.settle();
    assert!((7 * MIB..=8 * MIB).contains(&rig.ledger.used()), "{}", rig.ledger.used());
    assert!(!rig.has(&blobs[0]) && rig.has(&blobs[599]));
}

#[test]
fn a_directory_belongs_to_one_cache_until_it_closes() {
    let rig = Rig::started("disk_size=8M");
    let error = rig.open().err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Directory);
    assert!(error.to_string().contains(rig.path().to_str().unwrap()), "{error}");
    block_on(rig.close());
    rig.open().unwrap();
}

#[test]
fn our_files_are_private_and_other_files_stay() {
    let mut rig = Rig::started("disk_size=8M");
    rig.store("a", MIB + 5000);
    rig.stop();
    for path in files(rig.path()).into_iter().chain([rig.path().to_owned()]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    let names = ["lakecache-0512-0.segment", "lakecache-513-0.segment", "lakecache.index.bak", "notes.txt"];
    let foreign = names.map(|name| rig.path().join(name));
    foreign.iter().for_each(|path| std::fs::write(path, "mine").unwrap());
    rig.set("block_size=1M persistence_enable=false");
    rig.start();
    rig.store("a", MIB + 5000);
    rig.stop();
    assert_eq!(files(rig.path()), foreign, "without persistence nothing of ours is left");
    assert!(foreign.iter().all(|path| std::fs::read(path).unwrap() == b"mine"));
}

#[test]
fn a_link_under_one_of_our_names_is_refused_and_not_followed() {
    let rig = Rig::new(1, "disk_size=8M");
    let target = rig.root.path().join("target");
    std::fs::write(&target, "mine").unwrap();
    std::fs::create_dir(rig.path()).unwrap();
    std::os::unix::fs::symlink(&target, rig.path().join("lakecache.index")).unwrap();
    assert!(rig.open().err().unwrap().to_string().contains("lakecache.index is not a regular file"));
    assert_eq!(std::fs::read(target).unwrap(), b"mine");
}
